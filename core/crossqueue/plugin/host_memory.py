"""For a device that reaches the host's memory, whose driver knows nothing of it."""

import ctypes
import mmap

from crossqueue.errors import ArgumentError

_ADDRESS_END = 2**63
_MS_ASYNC = 1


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
