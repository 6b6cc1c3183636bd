"""What the libraries share: errors, data types, and a handle that any thread and stream can use."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from nvmath.bindings import cublas, cufft, cusolver

from crossqueue.plugin import DriverError, Location, OutOfMemoryError, QueueDriver
from crossqueue.plugin.routines import Layout, Work
from crossqueue.plugin.streams import StreamContext

DATA_TYPES = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5}
DATA_TYPES["bfloat16"] = 14
"""The values of `cudaDataType`."""

_ERRORS = (cublas.cuBLASError, cufft.cuFFTError, cusolver.cuSOLVERError)


def data_type(operand: Layout) -> int:
    return DATA_TYPES[operand.dtype.name]


class Library(ABC):
    """Its methods that are named for routines give their `Work`, with no context current."""

    def __init__(self, context: StreamContext) -> None:
        self._context = context
        self._lock = threading.RLock()
        """A handle has one stream and one workspace at a time."""

    @abstractmethod
    def close(self) -> None: ...

    def checked(self, name: str) -> Callable[..., Work | None]:
        """Give a routine whose two halves each hold the lock, and raise crossqueue's errors."""

        routine = getattr(self, name)

        def prepare(operands: Sequence[Layout], **options: Any) -> Work | None:
            work: Work | None = self._call(name, routine, *operands, **options)
            if work is None:
                return None

            def enqueue(queue: QueueDriver, places: Sequence[Location]) -> None:
                # At any call a library may allocate, which would ruin another thread's capture.
                with self._context.outside_capture():
                    self._call(name, work.enqueue, queue, places)

            return Work(work.scratch_bytes, enqueue)

        return prepare

    def _call(self, name: str, function: Callable[..., Any], *given: Any, **options: Any) -> Any:
        try:
            with self._lock:
                return function(*given, **options)
        except _ERRORS as error:
            call = f"{type(error).__name__.removesuffix('Error')}'s {name}"
            if "ALLOC_FAILED" in str(error):
                raise OutOfMemoryError(f"{call} has no room: free some device memory") from error
            label, hint = str(error).partition(" ")[0], " ".join(getattr(error, "__notes__", ()))
            raise DriverError(call, label, int(error.status), hint) from error
