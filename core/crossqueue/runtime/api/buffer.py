"""Buffers and accessors: data that the runtime places and orders."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from crossqueue.dtypes import as_array_dtype
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.runtime import _native
from crossqueue.runtime._native import Indexed, Mode, View
from crossqueue.runtime.api import leases
from crossqueue.runtime.api.array import Exportable, Shaped, checked_shape
from crossqueue.runtime.commands.plan import Access, placed
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.resources.buffer_state import BufferState
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.scheduling import scopes, waiting
from crossqueue.runtime.scheduling.host_access import HostAccess, wait_for_array

_MODES = {"read": Mode.READ, "write": Mode.WRITE, "read_write": Mode.READ | Mode.WRITE}


class Accessor(Exportable):
    """A buffer, and what a command does with it. A task gets it bound to the data."""

    __slots__ = ("_origin",)

    _origin: View

    def __init__(self) -> None:
        raise ArgumentError("an Accessor comes from buffer.read(), .write() or .read_write()")

    def _placed(self) -> View:
        if self._buffer is not None:
            raise ArgumentError(
                "an accessor has memory only inside a task: pass it to a command, "
                "or use buffer.host_access()"
            )
        if not hasattr(self, "_origin"):
            raise ArgumentError("the accessor's task has returned, and its memory may have moved")
        return self

    def __repr__(self) -> str:
        modes = "|".join(mode.name.lower() for mode in Mode if self._mode & mode)
        return f"<Accessor {self.dtype} {self.shape}: {modes}>"


class Buffer(Shaped, Indexed):
    """Data for any queue of any backend. The runtime adds the copies and the dependencies.

    Indexing gives a sub-buffer, which is ordered and moved as its whole.

    >>> import crossqueue as xq
    >>> data = np.zeros(3)
    >>> with Buffer(data) as buffer:
    ...     _ = xq.Queue().fill(buffer[1:], 7)
    >>> data
    array([0., 7., 7.])
    """

    __slots__ = ()

    _buffer: BufferState

    def __new__(cls, array: NDArray[Any]) -> Self:
        if not isinstance(array, np.ndarray):
            raise ArgumentError(
                f"a Buffer is made from a NumPy array, not {one_of_type(array)}: "
                "use np.asarray() or .numpy() first, or Buffer.empty()"
            )
        if foreign.is_masked(array):
            raise ArgumentError("a masked array's mask would be ignored: pass array.filled()")
        elements = _native.view_of_ndarray(array)
        leases.settle_others(elements)
        flags = array.flags
        in_place = flags.c_contiguous and flags.aligned and not foreign.hides_fields(elements)
        if not in_place:
            wait_for_array(elements)
        home = _native.view_of_ndarray(array if in_place else np.array(array, order="C"))
        state = BufferState(array.nbytes, home._storage)
        state.readonly = not flags.writeable
        # A replica must take downloads, though no kernel may write a read-only buffer.
        home._storage.readonly = False
        if not in_place:
            state.original = array
        return leases.leased(cls._over(state, 0, array.shape, None, array.dtype), elements)

    def __init__(self, array: NDArray[Any]) -> None:
        pass

    @classmethod
    def empty(cls, shape: Any, dtype: Any = "float64") -> Self:
        """Make a buffer with no contents. It takes memory only where it is used."""
        dtype = as_array_dtype(dtype)
        extents, nbytes = checked_shape(shape, dtype.itemsize)
        return cls._over(BufferState(nbytes, None), 0, extents, None, dtype)

    def read(self) -> Accessor:
        return self._accessor(Mode.READ)

    def write(self, discard: bool = False) -> Accessor:
        """Say that a command writes. With `discard`, it needs none of the earlier contents."""
        return self._accessor(Mode.WRITE | Mode.DISCARD if discard else Mode.WRITE)

    def read_write(self) -> Accessor:
        return self._accessor(Mode.READ | Mode.WRITE)

    def host_access(self, mode: str | None = None) -> AbstractContextManager[NDArray[Any]]:
        """Lend the data as a NumPy array, and hold later commands back meanwhile.

        `mode` is "read_write", or "read", which lets other readers run and keeps devices' copies.
        """
        name = "read" if mode is None and self._buffer.readonly else mode or "read_write"
        flags = _MODES.get(str(name).strip().lower())
        if flags is None:
            raise ArgumentError(f"mode is one of {', '.join(_MODES)}, not {mode!r}")
        self._accessor(flags)
        waiting.refuse_if_recording("a host access to a buffer")
        if (observer := scopes.local.thread.observer) is not None:
            observer.before_host_access(Access(self, flags))
        return HostAccess(self, flags, _lend)

    def numpy(self) -> NDArray[Any]:
        """Wait for the last write, and give a copy of the data."""
        with self.host_access("read") as array:
            return array.copy()

    def close(self) -> None:
        """Wait for all that uses the buffer, write the data back to its array, and free it."""
        if self._is_part:
            raise ArgumentError("a sub-buffer cannot be closed: close the whole buffer")
        if not self._buffer.closed:
            waiting.refuse_if_recording("closing a buffer")
            leases.close(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        raise ArgumentError("a Buffer's data may be anywhere: use .numpy() or .host_access()")

    def __repr__(self) -> str:
        return f"<Buffer {self.dtype} {self.shape}: {self._buffer.describe()}>"

    def _accessor(self, mode: int) -> Accessor:
        self._buffer.check_usable()
        if mode & Mode.WRITE and self._buffer.readonly:
            raise ArgumentError("the buffer's array is read-only: make it from a writable copy")
        return self._as(Accessor, mode)


def _lend(access: HostAccess) -> NDArray[Any]:
    state, writes = access.state, bool(access.mode & Mode.WRITE)
    access.raise_failure()
    state.bring(None, access.mode)
    if writes:
        state.commit(None, succeeded=True)
    return _native.ndarray_of(placed(access.view, None), writes)


def bound(view: View, mode: int, context: DeviceContext) -> Accessor:
    """Give a buffer's accessor over its replica in a context, for a task to use."""
    accessor = placed(view, context)._as(Accessor, mode)
    accessor._origin = view
    return accessor
