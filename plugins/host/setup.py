"""Checks for a compiler before the pool is built. All else is declared in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError


class CheckedBuild(build_ext):
    """Says what to install, where the compiler's own error would not."""

    def build_extensions(self) -> None:
        self.mkpath(self.build_temp)
        probe = Path(self.build_temp, "probe.c")
        probe.write_text("#include <pthread.h>\n")
        try:
            self.compiler.compile([str(probe)], self.build_temp)
        except CompileError:
            raise PlatformError(
                "building crossqueue-host needs a working C compiler: run `apt install gcc "
                "libc6-dev` or `dnf install gcc`, or install a wheel from `make wheels`"
            ) from None
        super().build_extensions()


setup(cmdclass={"build_ext": CheckedBuild})
