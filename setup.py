"""Builds one extension from each .pyx, and from each .py that has a .pxd beside it.

BLOCKALLOC_CHECKED=1 turns Cython's bounds checks on. A build in place records its sources, so that
`import blockalloc` can tell when it is stale.
"""

import os
import runpy
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

CHECKED = os.environ.get("BLOCKALLOC_CHECKED") == "1"
PACKAGE = Path("blockalloc")
HEADERS = sorted(PACKAGE.rglob("*.h"))
CYTHON = list(PACKAGE.rglob("*.pyx"))
DECLARATIONS = list(PACKAGE.rglob("*.pxd"))
PYTHON = [path.with_suffix(".py") for path in DECLARATIONS if path.with_suffix(".py").exists()]
STALE_BUILD = runpy.run_path(str(PACKAGE / "core" / "stalebuild.py"))  # the package cannot be imported yet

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


def describe_sources() -> dict[str, object]:
    """The manifest of this build. It is taken before compiling, so that an edit made meanwhile counts as one."""
    for name in STALE_BUILD["changed_sources"]():
        if (PACKAGE / name).exists():
            (PACKAGE / name).touch()  # the compilers go by mtimes, and would pass over an older copy that was put back
    names = [str(path.relative_to(PACKAGE)) for path in sorted(CYTHON + PYTHON + DECLARATIONS + HEADERS)]
    return {name: STALE_BUILD["describe_source"](name) for name in names}


class BuildAndRecord(build_ext):
    """After a build in place, which an editable install is too, writes the manifest."""

    def run(self) -> None:
        super().run()
        if self.inplace:
            suffix = self.get_ext_filename("module").removeprefix("module")
            wanted = {source.with_suffix(suffix) for source in CYTHON + PYTHON}
            for module in set(PACKAGE.rglob(f"*{suffix}")) - wanted:
                module.unlink()  # it would hide a .py that is no longer compiled
            STALE_BUILD["write_manifest"](MANIFEST)


MANIFEST = describe_sources()

setup(
    ext_modules=extensions(CYTHON, C_SEMANTICS, "-O3") + extensions(PYTHON, PYTHON_SEMANTICS, "-O1"),
    cmdclass={"build_ext": BuildAndRecord},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
