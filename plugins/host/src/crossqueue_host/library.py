"""The user's own shared library as a program. docs/backends/host.md has the calling convention."""

import _ctypes
import ctypes
import os
import struct
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from crossqueue.plugin import (
    ArgumentError,
    CompileError,
    ContextDriver,
    KernelDriver,
    Launch,
    Parameter,
    UnsupportedError,
)
from crossqueue_host import elf
from crossqueue_host.api import pool
from crossqueue_host.program import HostKernel, HostProgram

_TYPES: dict[str, tuple[int, Literal["pointer", "int", "float"]]] = {
    "pointer": (8, "pointer"),
    "bool": (1, "int"),
    **{f"{sign}int{8 * size}": (size, "int") for sign in ("", "u") for size in (1, 2, 4, 8)},
    "float32": (4, "float"),
    "float64": (8, "float"),
}
_HEADER = struct.Struct("=3q3qQ8x")  # The range, the group, and the function: see pool.h.


class LibraryKernel(HostKernel):
    def __init__(self, name: str, library: ctypes.CDLL, declaration: str) -> None:
        self.parameters = _parse_parameters(name, declaration)
        self._function = _address(library, name)
        super().__init__(name, pool.xqh_library_kernel_create(), library)

    def slots(self, launch: Launch) -> bytes:
        size = (*launch.size, 1, 1, 1)[:3]
        group = (0, 0, 0) if launch.local_size is None else (*launch.local_size, 1, 1)[:3]
        # C may read a struct's padding at its end along with the last member.
        padding = bytes(-len(launch.arguments) % 8)
        return _HEADER.pack(*size, *group, self._function) + launch.arguments + padding


class LibraryProgram(HostProgram):
    def __init__(
        self, context: ContextDriver, code: bytes, language: str | None, options: Sequence[str]
    ) -> None:
        remedy = "compile it first (cc -O3 -shared -fPIC), and give the library's bytes"
        if language is not None and language.strip().lower() != "library":
            raise UnsupportedError(
                f"the host's one language is 'library', not {language!r}: {remedy}"
            )
        if options:
            raise ArgumentError(f"a host library takes no options, but got {list(options)}")
        if not code.startswith(elf.MAGIC):
            raise CompileError(f"code that starts {code[:20]!r} is no shared library: {remedy}")
        if not elf.is_whole(code):
            raise CompileError(f"the shared library is cut short at {len(code)} bytes: rebuild it")
        self._library = _open(code)
        super().__init__(context)

    def kernel(self, name: str) -> KernelDriver:
        if name in self.kernels:
            return self.kernels[name]
        if not (name.isascii() and name.isidentifier() and _address(self._library, name)):
            raise KeyError(name)
        declaration = _address(self._library, f"{name}_parameters")
        if not declaration:
            raise ArgumentError(
                f"{name} is in the library, but is not declared as a kernel: list its parameters "
                f'beside it, as in const char {name}_parameters[] = "float32, pointer";'
            )
        text = ctypes.string_at(declaration).decode(errors="replace")
        return self.kernels.setdefault(name, LibraryKernel(name, self._library, text))


def _open(code: bytes) -> ctypes.CDLL:
    # A file in memory loads where the temporary folder forbids code. The link gives it a name of
    # its own, since dlopen answers a name that it knows with the library that it already has.
    with (
        open(os.memfd_create("crossqueue-library"), "wb") as file,
        tempfile.TemporaryDirectory(prefix="crossqueue-") as folder,
    ):
        file.write(code)
        file.flush()
        path = Path(folder, "library.so")
        path.symlink_to(f"/proc/self/fd/{file.fileno()}")
        try:
            library = ctypes.CDLL(str(path))
        except OSError as error:
            log = str(error).removeprefix(f"{path}: ")
            raise CompileError(f"the shared library did not load: {log}") from None
    weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
    return library


def _address(library: ctypes.CDLL, symbol: str) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))
    except ValueError:
        return 0


def _parse_parameters(kernel: str, declaration: str) -> list[Parameter]:
    """Lay parameters out as the members of a C struct."""
    parameters = []
    offset = 0
    for word in declaration.lower().replace(",", " ").split():
        if word not in _TYPES:
            raise ArgumentError(
                f"{kernel}_parameters holds {word!r}, which is none of {', '.join(_TYPES)}. "
                "It must be an array of char, not a pointer to one"
            )
        size, kind = _TYPES[word]
        offset += -offset % size
        parameters.append(Parameter(offset, size, kind))
        offset += size
    return parameters
