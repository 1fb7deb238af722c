"""Builds each .pyx in the package as one extension. BLOCKALLOC_CHECKED=1 turns Cython's bounds checks on."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("BLOCKALLOC_CHECKED") == "1"
HEADERS = sorted(Path("blockalloc").rglob("*.h"))

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=sorted({str(header.parent) for header in HEADERS}),
        depends=[str(header) for header in HEADERS],
        extra_compile_args=[] if CHECKED else ["-O3", "-g0"],
    )
    for source in sorted(Path("blockalloc").rglob("*.pyx"))
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives={
            "language_level": 3,
            "binding": False,  # lets CPython specialise method calls
            "embedsignature": True,
            "embedsignature.format": "clinic",
            "auto_pickle": False,
            "boundscheck": CHECKED,
            "wraparound": False,
            "cdivision": True,
            "freethreading_compatible": True,
        },
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
