"""Builds the thread pool. All else is declared in pyproject.toml."""

from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, PlatformError

POOL = Path("src/crossqueue_host/pool")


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


# A plain C library, which ctypes loads. It is declared as an extension only to have it built, and
# as one for the stable ABI so that one wheel serves every Python.
pool = Extension(
    "crossqueue_host._pool",
    sorted(map(str, POOL.glob("*.c"))),
    depends=sorted(map(str, POOL.glob("*.h"))),
    extra_compile_args=["-std=c11", "-O2", "-pthread", "-fvisibility=hidden"],
    extra_link_args=["-pthread"],
    py_limited_api=True,
)

setup(
    ext_modules=[pool],
    cmdclass={"build_ext": CheckedBuild},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
