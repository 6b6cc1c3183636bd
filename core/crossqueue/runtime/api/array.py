"""Arrays: memory with a shape, ordered by what commands read and write."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.errors import ArgumentError, BackendUnavailableError, SelectorError, one_of_type
from crossqueue.language.launching import as_int, held_number
from crossqueue.runtime import _native
from crossqueue.runtime._native import View
from crossqueue.runtime.api import export
from crossqueue.runtime.api.operators import Operators
from crossqueue.runtime.api.platform import Device, chosen_device, device_of
from crossqueue.runtime.commands import transfers
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.resources.device_context import on_host
from crossqueue.runtime.scheduling import scopes, waiting
from crossqueue.runtime.scheduling.host_access import wait_for_array

MAX_BYTES = 2**62
_HOST_PROTOCOLS = ("__array_struct__", "__array_interface__")


class Shaped(View):
    """What arrays and buffers share."""

    __slots__ = ()

    def __len__(self) -> int:
        if self.ndim == 0:
            raise ArgumentError(f"{one_of_type(self)} of no dimensions has no len()")
        return self.shape[0]

    def __eq__(self, other: object) -> bool:
        # Python's own answer, that `count[0] == 0` is never true, would be a wrong one.
        if other is not self and isinstance(other, View | complex | float | int | np.generic):
            raise ArgumentError(
                f"== does not compare the elements of {one_of_type(self)}: "
                "compare its .numpy(), or use `is`"
            )
        return other is self or NotImplemented

    __hash__ = View.__hash__

    def __reduce__(self) -> Any:
        raise ArgumentError(f"{one_of_type(self)} cannot be pickled: send its .numpy()")


class Exportable(View):
    """A placed view that other libraries can take."""

    __slots__ = ()

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        return export.to_dlpack(self._placed(), stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return export.dlpack_device(self._placed())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        view = self._placed()
        if not on_host(view):
            raise ArgumentError(
                f"NumPy cannot reach the memory of {foreign.home_of(view).device.selector}: "
                "copy it with .numpy()"
            )
        if copy:
            wait_for_array(view, exports=True)
        else:
            export.share_with_host(view, is_loan=True)
        array = _native.ndarray_of(view, not export.is_readonly(view), True)
        return np.array(array, dtype=dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name in _HOST_PROTOCOLS and self._buffer is None and on_host(self):
            if name == "__array_interface__":
                return export.host_interface(self._placed())
            # NumPy asks for this first. Unlike the other, it tells when the export ends.
            if self.dtype.kind != "V" and self.dtype.isbuiltin != 2:
                return self.__array__().__array_struct__
        return export.device_interface(self, name)

    def _placed(self) -> View:
        return self


class Array(Operators, Shaped, Exportable):  # type: ignore[misc]
    """Memory of one device, with a shape. Queues make arrays, which compute as NumPy's do.

    >>> import crossqueue as xq
    >>> x = xq.Queue().array([[1, 2], [3, 4]])
    >>> (x.T[0] * 2).numpy()
    array([2, 6])
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise ArgumentError("an Array comes from a queue: use queue.array() or queue.empty()")

    @property
    def device(self) -> Device:
        return device_of((self._context or foreign.home_of(self)).device)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def numpy(self) -> NDArray[Any]:
        """Wait for the last write, and give a copy in the host's memory."""
        waiting.refuse_if_recording("reading an array")
        wait_for_array(self)
        return transfers.read(self)

    def item(self) -> Any:
        """Wait for the last write, and give the one element as a Python number."""
        if self.size != 1:
            raise ArgumentError(
                f"item() needs one element, and the array has {self.size}: index it, or use numpy()"
            )
        return self.numpy().item()

    def tolist(self) -> Any:
        """Wait for the last write, and give the elements as nested lists of Python's numbers."""
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if on_host(self) or copy is False:
            return super().__array__(dtype, copy)
        array = np.asarray(self.numpy(), dtype)
        if not copy:
            array.flags.writeable = False  # A write to it would be lost.
        return array

    def __bool__(self) -> bool:
        # A record's item is a tuple, which is true whatever it holds.
        return bool(np.array(self.item(), self.dtype)[()])

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise ArgumentError(
                f"only an integer array of no dimensions stands for an int, not {self.dtype} "
                f"{self.shape}: use int(array)"
            )
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> Any:
        return restored, (self.numpy(), self.device.selector)

    @scopes.showing()
    def __repr__(self) -> str:
        details = f"dtype={self.dtype}, device={self.device.selector!r}"
        details += f", kind={self.kind!r}" * (self.kind != "device")
        if self.size > np.get_printoptions()["threshold"] or not self.size:
            details = f"shape={self.shape}, {details}"
        return f"Array({self._text(', ', 'Array(')}, {details})"

    @scopes.showing()
    def __str__(self) -> str:
        return (
            self._text(" ", "") if self.ndim or scopes.local.thread.recording else str(self.numpy())
        )

    @scopes.showing()
    def __format__(self, spec: str) -> str:
        if spec and self.ndim:
            raise ArgumentError(f"only an array of no dimensions takes the format {spec!r}")
        return format(self.item(), spec) if spec else str(self)

    def _text(self, separator: str, prefix: str) -> str:
        """Of a large array, only the elements that are shown come to the host."""
        if scopes.local.thread.recording:
            return "..."
        options = np.get_printoptions()
        is_cut = self.size > options["threshold"]
        edges = self._edges(options["edgeitems"]) if is_cut else self.numpy()
        return np.array2string(
            edges, separator=separator, prefix=prefix, threshold=0 if is_cut else None
        )

    def _edges(self, count: int, axis: int = 0) -> NDArray[Any]:
        """Give each axis's ends, and between them one element more, which NumPy leaves out."""
        if axis == self.ndim or on_host(self):
            wait_for_array(self)
            return transfers.read(self, copy=False)
        if self.shape[axis] <= 2 * count:
            return self._edges(count, axis + 1)
        before = (slice(None),) * axis
        ends = slice(count + 1), slice(self.shape[axis] - count, None)
        parts = [self._sliced((*before, end))._edges(count, axis + 1) for end in ends]
        return np.concatenate(parts, axis)

    def _snapshot(self) -> Array:
        queue = self.queue
        if _native.may_defer(queue):
            element: Array = self.copy()
        else:
            element = queue._empty_for_host((), self.dtype, "device")
            # A read of one element must not wait for the queue's tasks, or meet their errors.
            if (scopes.active or queue._failures) and not queue._records:
                queue = type(queue)(queue.device, context=queue.context)
            event = queue.copy(element, self)
            if self._shared_with_host and not queue._records:
                event.wait()
        element._is_snapshot = True
        return element


def restored(data: NDArray[Any], selector: str) -> Array:
    """Open a pickled array: on its device, or on the best one where there is no such device."""
    try:
        device = chosen_device(selector)
    except (SelectorError, BackendUnavailableError):
        device = chosen_device(None)
    return device.default_queue.array(data)


# Pickles hold this name, so it must stay whatever becomes of the module.
restored.__module__, restored.__qualname__ = "crossqueue", "_restored_array"


def checked_shape(shape: Any, itemsize: int) -> tuple[tuple[int, ...], int]:
    """Give a shape as a tuple, and the bytes that it takes."""
    shape = held_number(shape)
    try:
        extents = tuple(map(as_int, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise ArgumentError(f"a shape is an int or a tuple of ints, not {shape!r}") from None
    if any(not 0 <= extent < MAX_BYTES * 2 for extent in extents):
        raise ArgumentError(f"the shape {extents} has an extent below 0, or past 2**63")
    return extents, math.prod(extents) * itemsize


_native.completions.array_class = Array
_native.completions.checked_shape = checked_shape
