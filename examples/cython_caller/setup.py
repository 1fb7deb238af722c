from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

import blockalloc

extension = Extension(
    "blocksum", ["blocksum.pyx"], extra_compile_args=["-O3", "-fopenmp"], extra_link_args=["-fopenmp"]
)
# Cython finds handle.pxd on sys.path by itself, except in an editable install.
setup(py_modules=[], ext_modules=cythonize([extension], include_path=[str(Path(blockalloc.__file__).parent.parent)]))
