"""Builds the launch path. All else is declared in pyproject.toml."""

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

launch_path = Extension(
    "crossqueue.runtime._native",
    ["core/crossqueue/runtime/_native.pyx"],
    include_dirs=[numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")],
    extra_compile_args=["-O2", "-g0"],
)

setup(ext_modules=cythonize([launch_path], build_dir="build"))
