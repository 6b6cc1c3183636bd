"""Reads this process's memory at an address that may be wrong, without a fault."""

import ctypes
import os
import sys

_WORD = ctypes.sizeof(ctypes.c_void_p)
_write = ctypes.CDLL(None).write
_write.argtypes = (ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
_write.restype = ctypes.c_ssize_t


def _read(address: int, nbytes: int) -> bytes | None:
    """Have the kernel copy a few bytes into a pipe, since it answers a bad address by an error."""
    source, sink = os.pipe()
    try:
        return os.read(source, nbytes) if _write(sink, address, nbytes) == nbytes else None
    finally:
        os.close(source)
        os.close(sink)


def word_at(address: int) -> int | None:
    data = _read(address, _WORD)
    return None if data is None else int.from_bytes(data, sys.byteorder)


def is_readable(address: int, nbytes: int) -> bool:
    """Say whether both ends of a range can be read."""
    return not nbytes or all(_read(end, 1) for end in (address, address + nbytes - 1))
