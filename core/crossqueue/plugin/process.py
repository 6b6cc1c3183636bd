"""What this process has mapped: shared libraries, and readable addresses."""

import ctypes
import functools
import mmap
import os
import re
import sys
from typing import NamedTuple

from crossqueue.errors import ArgumentError

_ADDRESS_END = 2**63
_MS_ASYNC = 1
_LIBRARY_SIZE = re.compile(rb"^VmLib:.*", re.MULTILINE)


class LoadedLibrary(NamedTuple):
    """A shared library's file, and the addresses of its code."""

    path: str
    code: range


def loaded_libraries(name: str) -> tuple[LoadedLibrary, ...]:
    """List the loaded copies of a library such as "amdhip64", of any version and in any folder."""
    return _read_maps(name, _loads_so_far())


def _loads_so_far() -> object:
    """Give something that changes when a library is loaded, which is cheaper to read than maps.

    `dl_iterate_phdr` has a count, but a Python callback under its lock can deadlock with an import.
    """
    try:
        with open("/proc/self/status", "rb", buffering=0) as status:
            size = _LIBRARY_SIZE.search(status.read())
    except OSError:
        size = None
    return size and size[0], len(sys.modules)


@functools.lru_cache(8)
def _read_maps(name: str, loads_so_far: object) -> tuple[LoadedLibrary, ...]:
    try:
        with open("/proc/self/maps", "rb") as maps:
            lines = [os.fsdecode(line) for line in maps if f"/lib{name}".encode() in line]
    except OSError:
        return ()
    # auditwheel adds a hash to the name of a library that it puts in a wheel.
    mapping = re.compile(rf"(\w+)-(\w+) ..x. [^/]*(/.*/lib{name}(?:-[0-9a-f]{{8}})?\.so[^/\n]*)\n")
    found: dict[str, range] = {}
    for match in filter(None, map(mapping.fullmatch, lines)):
        start, end, path = int(match[1], 16), int(match[2], 16), match[3]
        found[path] = range(found[path].start if path in found else start, end)
    return tuple(LoadedLibrary(*each) for each in found.items())


def read_memory(address: int, nbytes: int) -> bytes | None:
    """Give up to a page from an address, or None. The kernel reads it, so a bad one is no crash.

    >>> read_memory(64, 8) is None
    True
    """
    reader, writer = os.pipe()
    try:
        return os.read(reader, os.write(writer, (ctypes.c_char * nbytes).from_address(address)))
    except OSError:
        return None
    finally:
        os.close(reader)
        os.close(writer)


def check_host_memory(address: int, nbytes: int) -> None:
    """Refuse a range that is not all memory of this process, for `make_memory`.

    >>> check_host_memory(64, 8)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    crossqueue.errors.ArgumentError: the 8 bytes at 0x40 are not all memory of this process: ...
    """
    lead = address % mmap.PAGESIZE
    pages = ctypes.c_size_t(address - lead), ctypes.c_size_t(lead + nbytes)
    # On Linux, this does nothing but check the range.
    if not 0 < address <= _ADDRESS_END - nbytes or ctypes.CDLL(None).msync(*pages, _MS_ASYNC):
        raise ArgumentError(
            f"the {nbytes} bytes at {address:#x} are not all memory of this process: "
            "check the pointer, the shape and the dtype"
        )
