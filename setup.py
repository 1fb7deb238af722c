"""Builds one extension from each .pyx, and from each .py that has a .pxd beside it.

BLOCKALLOC_CHECKED=1 turns Cython's bounds checks on.
"""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("BLOCKALLOC_CHECKED") == "1"
PACKAGE = Path("blockalloc")
HEADERS = sorted(PACKAGE.rglob("*.h"))

DIRECTIVES = {
    "language_level": 3,
    "binding": False,  # lets CPython specialise method calls
    "auto_pickle": False,
    "freethreading_compatible": True,
}
C_SEMANTICS = {
    "embedsignature": True,
    "embedsignature.format": "clinic",
    "boundscheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
}
# A compiled .py keeps Python's meaning. Its annotations are for mypy, and its .pxd gives Cython the types.
PYTHON_SEMANTICS = {"annotation_typing": False, "infer_types": True, "nonecheck": True}


def extensions(sources: list[Path], directives: dict[str, object], optimisation: str) -> list[Extension]:
    modules = [
        Extension(
            ".".join(source.with_suffix("").parts),
            [str(source)],
            include_dirs=sorted({str(header.parent) for header in HEADERS}),
            depends=[str(header) for header in HEADERS],
            extra_compile_args=[] if CHECKED else [optimisation, "-g0"],
        )
        for source in sorted(sources)
    ]
    build_dir = "build/checked" if CHECKED else "build/cython"
    return cythonize(modules, build_dir=build_dir, compiler_directives=DIRECTIVES | directives)


setup(
    ext_modules=extensions(list(PACKAGE.rglob("*.pyx")), C_SEMANTICS, "-O3")
    + extensions(
        [path for path in PACKAGE.rglob("*.py") if path.with_suffix(".pxd").exists()], PYTHON_SEMANTICS, "-O1"
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
