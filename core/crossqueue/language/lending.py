"""How an interpreter supplies the operations that otherwise exist only in compiled code."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from crossqueue.errors import UnsupportedError


class _Lender(threading.local):
    implementation: Any = None


_lender = _Lender()


@contextlib.contextmanager
def lend(implementation: Any) -> Iterator[None]:
    """Send this thread's calls of intrinsics to the methods of an object, for a `with` block.

    Each method has its intrinsic's name, and gets all its arguments by position. The object's
    `target` is the compiler's `Target` that `crossqueue.target` describes meanwhile.
    """
    earlier = _lender.implementation
    _lender.implementation = implementation
    try:
        yield
    finally:
        _lender.implementation = earlier


def lent() -> Any:
    """Give the object that is lent to this thread, or None."""
    return _lender.implementation


def call(name: str, *arguments: Any) -> Any:
    """Run an intrinsic that was called from Python."""
    if _lender.implementation is None:
        raise UnsupportedError(
            f"crossqueue.{name}() works only inside a kernel: launch one on a queue, or on "
            'Queue("debug") to run it as Python'
        )
    return getattr(_lender.implementation, name)(*arguments)
