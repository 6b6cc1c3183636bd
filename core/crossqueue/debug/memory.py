"""Arrays that check each access."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.debug import arithmetic
from crossqueue.debug.arithmetic import Fault
from crossqueue.debug.races import Access, Conflict, History, Turn


class Cursor:
    """Tells a launch's arrays which work-item is running."""

    turn: Turn = (0, 0, ())


class CheckedArray:
    """What a kernel sees of an array. `numpy()` gives all of it, unchecked, for a debugger."""

    __slots__ = (
        "_cell", "_convert", "_cursor", "_data", "_fresh", "_history", "_steps", "_width",
        "dtype", "name", "ndim", "shape",
    )  # fmt: skip

    def __init__(self, data: NDArray[Any], name: str, cursor: Cursor) -> None:
        self.name = name
        self.shape: tuple[int, ...] = data.shape
        self.ndim = data.ndim
        self.dtype = data.dtype
        self._data = data
        self._cursor = cursor
        self._convert = arithmetic.conversion(data.dtype)
        self._history: History | None = None
        self._fresh = ""
        self._cell = 0
        self._width = 1
        self._steps = (0,) * data.ndim

    def watch(self, history: History, cell_bytes: int, fresh: str = "") -> None:
        """Note each access in a history. `fresh` names a space that starts unwritten."""
        self._history = history
        self._fresh = fresh
        self._cell = self._data.ctypes.data // cell_bytes
        self._width = self._data.itemsize // cell_bytes
        self._steps = tuple(stride // cell_bytes for stride in self._data.strides)

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def itemsize(self) -> int:
        return self._data.itemsize

    @property
    def T(self) -> CheckedArray:
        return self._view(self._data.T)

    def numpy(self) -> NDArray[Any]:
        return self._data.copy()

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return self._loads(range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return self._loads(reversed(range(len(self))))

    def _loads(self, indices: Iterable[int]) -> Iterator[Any]:
        loop = sys._getframe(1)
        site = f"{loop.f_code.co_filename}:{loop.f_lineno}"
        del loop
        for index in indices:
            yield load(self, index, site)

    def __repr__(self) -> str:
        return repr(self._data)

    def __getitem__(self, index: Any) -> Any:
        # Kernels call `load`. This is for a debugger's prompt, whose reads must not count.
        return self.numpy()[index]

    def __setitem__(self, key: tuple[Any, str], value: Any) -> None:
        index, site = key
        cell = self._locate(index)
        if cell is None:
            self._view(self._data[index], self._element(index))._fill(value, site)
            return
        if value is None:
            raise Fault("an element takes a number, not None")
        if self._history is not None:
            self._note(self._history.write, "writes", cell, index, site)
        self._data[index] = self._convert(value)

    def _fill(self, value: Any, site: str) -> None:
        values = value if isinstance(value, tuple) else (value,)
        if len(values) not in (1, len(self)):
            raise Fault(f"an array of length {len(self)} does not match {len(values)} values")
        for index, item in zip(range(len(self)), itertools.cycle(values)):
            self[index, site] = item

    def atomically(self, site: str, index: Any, combine: Callable[..., Any], *operands: Any) -> Any:
        """Replace an element by `combine(element, *operands)`, and give its old value."""
        cell = self._locate(index)
        assert cell is not None and self._history is not None
        self._check_written(cell, index)
        self._note(self._history.update, "atomically updates", cell, index, site)
        old = self._data[index]
        self._data[index] = combine(old, *map(self._convert, operands))
        return old

    def _locate(self, index: Any) -> int | None:
        """Check an index, and give its element's first cell, or None if it names a part."""
        if type(index) is int:
            if self.ndim == 1 and 0 <= index < self.shape[0]:
                return self._cell + index * self._steps[0]
        elif type(index) is tuple and len(index) == 2 == self.ndim:
            row, column = index
            if type(row) is int is type(column):
                if 0 <= row < self.shape[0] and 0 <= column < self.shape[1]:
                    return self._cell + row * self._steps[0] + column * self._steps[1]
        return self._locate_any(index)

    def _locate_any(self, index: Any) -> int | None:
        parts = index if isinstance(index, tuple) else (index,)
        whole = len(parts) == self.ndim
        cell = self._cell
        for part, extent, step in zip(parts, self.shape, self._steps, strict=False):
            if type(part) is slice:
                whole = False
                continue
            position = operator.index(part)
            position += extent if position < 0 else 0
            if not 0 <= position < extent:
                raise Fault(self._out_of_bounds(index, part))
            cell += position * step
        return cell if whole else None

    def _out_of_bounds(self, index: Any, part: Any) -> str:
        return (
            f"index {part} is out of bounds: {self._element(index)} lies outside the shape "
            f"{self.shape}"
        )

    def _view(self, data: NDArray[Any], label: str = "") -> CheckedArray:
        view = CheckedArray(data, label or f"{self.name}.T", self._cursor)
        if self._history is not None:
            view.watch(self._history, data.itemsize // self._width, self._fresh)
        return view

    def _check_written(self, cell: int, index: Any) -> None:
        if self._fresh and self._history is not None and not self._history.written(cell):
            remedy = "write it first"
            if self._fresh == "local":
                remedy += ", with a barrier between if another work-item does so"
            raise Fault(f"read of unwritten {self._fresh} memory {self._element(index)}: {remedy}")

    def _note(
        self,
        note: Callable[[int, Access], Conflict | None],
        verb: str,
        cell: int,
        index: Any,
        site: str,
    ) -> None:
        access = (self._cursor.turn, self.name, site)
        conflict = note(cell, access)
        if self._width > 1:
            for other in range(cell + 1, cell + self._width):
                conflict = conflict or note(other, access)
        if conflict is not None:
            raise Fault(self._race(verb, index, conflict))

    def _race(self, verb: str, index: Any, conflict: Conflict) -> str:
        (group, _, item), name, site = conflict.access
        through = "" if name == self.name else f" through {name}"
        remedy = "give each work-item its own elements, or use atomics or a Reduction"
        if group == self._cursor.turn[0]:
            remedy = f"put a barrier between the two, or {remedy}"
        return (
            f"data race: it {verb} {self._element(index)}, which work-item {item} {conflict.verb}"
            f"{through} at {site}: {remedy}"
        )

    def _element(self, index: Any) -> str:
        parts = index if isinstance(index, tuple) else (index,)
        shown = (":" if type(part) is slice else str(part) for part in parts)
        return f"{self.name}[{', '.join(shown) or '()'}]"


def load(array: Any, index: Any, site: str) -> Any:
    """Give `array[index]`, of an array or a tuple."""
    if type(array) is not CheckedArray:
        if type(index) is not slice and not -len(array) <= index < len(array):
            raise Fault(f"index {index} is out of bounds for a tuple of {len(array)}")
        return array[index]
    cell = array._locate(index)
    if cell is None:
        return array._view(array._data[index], array._element(index))
    if array._history is not None:
        if array._fresh:
            array._check_written(cell, index)
        array._note(array._history.read, "reads", cell, index, site)
    return array._data[index]


def hold(array: CheckedArray, index: Any, site: str) -> tuple[CheckedArray, Any, str, Any]:
    """Do the half of `array[index] += value` that comes before the value is worked out."""
    return array, index, site, load(array, index, site)


def update(
    held: tuple[CheckedArray, Any, str, Any], operation: arithmetic.Operation, value: Any
) -> None:
    """Do the other half."""
    array, index, site, old = held
    array[index, site] = operation(old, value)


def watch_arguments(arrays: Sequence[CheckedArray]) -> None:
    """Look for races in the arrays that may be written, and in those that overlap them."""
    written = [array._data for array in arrays if array._data.flags.writeable]
    exposed = [
        array for array in arrays if any(np.may_share_memory(array._data, w) for w in written)
    ]
    shared = [
        array
        for pair in itertools.combinations(exposed, 2)
        if np.may_share_memory(pair[0]._data, pair[1]._data)
        for array in pair
    ]
    for array in exposed:
        array.watch(History(), array.dtype.itemsize)
    # Views of one block may have different types, so a cell is the most that all have whole.
    history = History()
    cell_bytes = math.gcd(*(n for a in shared for n in (a.dtype.itemsize, a._data.ctypes.data)))
    for array in shared:
        array.watch(history, cell_bytes)
