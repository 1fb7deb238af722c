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

# Cython's support code, such as memoryviews, is compiled once, here. A copy in each module doubles the build's time.
SUPPORT_MODULE = "blockalloc.core._cyutility"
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


def extension(name: str, sources: list[str], optimisation: str) -> Extension:
    return Extension(
        name,
        sources,
        include_dirs=sorted({str(header.parent) for header in HEADERS}),
        depends=[str(header) for header in HEADERS],
        extra_compile_args=[] if CHECKED else [optimisation, "-g0"],
    )


def extensions(sources: list[Path], optimisation: str) -> list[Extension]:
    return [extension(".".join(path.with_suffix("").parts), [str(path)], optimisation) for path in sorted(sources)]


def translated(modules: list[Extension], directives: dict[str, object]) -> list[Extension]:
    return cythonize(
        modules,
        build_dir="build/checked" if CHECKED else "build/cython",
        compiler_directives=DIRECTIVES | directives,
        shared_utility_qualified_name=SUPPORT_MODULE,
        nthreads=os.cpu_count(),
    )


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
        self.parallel = self.parallel or os.cpu_count()  # an editable install drops the options given to setup()
        super().run()
        if self.inplace:
            suffix = self.get_ext_filename("module").removeprefix("module")
            wanted = {Path(self.get_ext_filename(module.name)) for module in self.extensions}
            for module in set(PACKAGE.rglob(f"*{suffix}")) - wanted:
                module.unlink()  # it would hide a .py that is no longer compiled
            STALE_BUILD["write_manifest"](MANIFEST)


if __name__ == "__main__":  # Cython's own workers may import this file
    MANIFEST = describe_sources()
    setup(
        ext_modules=translated([extension(SUPPORT_MODULE, [], "-O2"), *extensions(CYTHON, "-O3")], C_SEMANTICS)
        + translated(extensions(PYTHON, "-O1"), PYTHON_SEMANTICS),
        cmdclass={"build_ext": BuildAndRecord},
    )
