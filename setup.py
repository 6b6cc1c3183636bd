"""Builds the launch path and XLA's handler. All else is declared in pyproject.toml."""

import os
import sys
from pathlib import Path

import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

PYTHON = f"python3.{sys.version_info.minor}"
# A header, what is missing if it does not compile, and the packages of Debian and of Fedora.
NEEDS = [
    ("stdlib.h", "a working C compiler", "gcc libc6-dev", "gcc"),
    ("Python.h", "Python's C headers", f"{PYTHON}-dev", f"{PYTHON}-devel"),
]


class CheckedBuild(build_ext):
    """Says what to install, where the compiler's own error would not."""

    def build_extensions(self) -> None:
        self.mkpath(self.build_temp)
        probe = Path(self.build_temp, "probe.c")
        for header, missing, debian, fedora in NEEDS:
            probe.write_text(f"#include <{header}>\n")
            try:
                self.compiler.compile([str(probe)], self.build_temp)
            except CompileError:
                raise PlatformError(
                    f"building crossqueue needs {missing}: run `apt install {debian}` or "
                    f"`dnf install {fedora}`, or install a wheel from `make wheels`"
                ) from None
        super().build_extensions()


# A level in CFLAGS stands: -O0 builds much faster.
optimise = [] if "-O" in os.environ.get("CFLAGS", "") else ["-O3"]

launch_path = Extension(
    "crossqueue.runtime._native",
    ["core/crossqueue/runtime/_native.pyx"],
    include_dirs=[numpy.get_include()],
    define_macros=[
        ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"),
        ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION"),
    ],
    extra_compile_args=[*optimise, "-fno-plt", "-g0"],
)

xla_handler = Extension(
    "crossqueue.jax._handler",
    ["core/crossqueue/jax/_handler.pyx"],
    extra_compile_args=[*optimise, "-g0"],
)

setup(
    ext_modules=[launch_path, xla_handler],
    cmdclass={"build_ext": CheckedBuild},
    include_package_data=False,
    options={"build_ext": {"cython_c_in_temp": True}},
)
