"""Arrays that check each access."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from crossqueue.debug import arithmetic, tiles
from crossqueue.debug.arithmetic import Fault
from crossqueue.debug.races import Access, Conflict, History, TileHistory, Turn
from crossqueue.dtypes import numbers_in

SOURCE = "_xq_source"
"""The global under which a rewritten function has its `Source`."""


def caller() -> str:
    """Give the file and the line of the kernel's code that is running."""
    frame = sys._getframe(1)
    while frame.f_back is not None and SOURCE not in frame.f_globals:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Cursor:
    """Tells a launch's arrays which work-item is running."""

    turn: Turn = (0, 0, ())
    is_tiled = False

    @property
    def noun(self) -> str:
        """What messages call a work-item."""
        return "tile" if self.is_tiled else "work-item"


class CheckedArray:
    """An array that checks each access. `numpy()` gives all of it, unchecked, for a debugger."""

    __slots__ = (
        "_cell", "_cell_bytes", "_convert", "_cursor", "_data", "_fresh", "_history", "_steps",
        "_whole_name", "_width", "dtype", "name", "ndim", "shape",
    )  # fmt: skip

    def __init__(self, data: NDArray[Any], name: str, cursor: Cursor | None) -> None:
        """One with no cursor is never watched."""
        self.name = self._whole_name = name
        self.shape: tuple[int, ...] = data.shape
        self.ndim = data.ndim
        self.dtype = data.dtype
        self._data = data
        self._cursor = cursor or Cursor()
        self._convert = arithmetic.conversion(data.dtype)
        self._history: History | None = None
        self._fresh = ""
        self._cell = 0
        self._cell_bytes = self._width = 1
        self._steps = (0,) * data.ndim

    def watch(self, history: History, cell_bytes: int, fresh: str = "") -> None:
        """Note each access in a history. `fresh` names a space that starts unwritten."""
        self._history = history
        self._fresh = fresh
        self._cell_bytes = cell_bytes = math.gcd(cell_bytes, _finest(self._data))
        self._cell = self._data.ctypes.data // cell_bytes
        self._width = self._data.itemsize // cell_bytes
        self._steps = tuple(stride // cell_bytes for stride in self._data.strides)

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def itemsize(self) -> int:
        return self._data.itemsize

    def numpy(self) -> NDArray[Any]:
        return self._data.copy("K")

    def read(self, site: str) -> NDArray[Any]:
        """Give a copy of all the elements, each of which counts as read."""
        if self._history is not None and not self._note_all(site, is_write=False):
            for name in self.dtype.names or ():
                load(self, name, site, as_view=True).read(site)
            for index in () if self.dtype.names else np.ndindex(self.shape):
                load(self, index, site)
        return self._data.copy("K")

    def read_part(self, part: tuple[slice, ...], site: str) -> NDArray[Any]:
        """Give the elements in some slices, which lie within the shape."""
        view = self._part(part)
        if not view._note_all(site, is_write=False):
            for index in _indices_in(part):
                load(self, index, site)
        return view._data

    def write_part(self, part: tuple[slice, ...], values: NDArray[Any], site: str) -> None:
        """Write an array of this one's type to some slices, which lie within the shape."""
        if self._part(part)._note_all(site, is_write=True):
            self._data[part] = values
            return
        for index, value in zip(_indices_in(part), np.ravel(values), strict=True):
            self[index, site] = value

    def _note_all(self, site: str, is_write: bool) -> bool:
        """Note an access to all the elements at once, or else say that they must go one by one."""
        history = self._history
        if not isinstance(history, TileHistory) or self.dtype.names:
            return history is None
        cells = self._cell + np.arange(self._width)
        for extent, step in zip(self.shape[::-1], self._steps[::-1], strict=True):
            cells = np.add.outer(np.arange(extent) * step, cells).ravel()
        note = history.write_all if is_write else history.read_all
        return note(cells, (self._cursor.turn, self._whole_name, site))

    def rearranged(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Self | None:
        """Give the view that a function gives of NumPy's array, or None if that is a copy."""
        data = change(self._data)
        return (
            self._view(data, f"a view of {self.name}")
            if np.may_share_memory(data, self._data)
            else None
        )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.read(caller()), dtype)

    def __bool__(self) -> bool:
        return bool(self.read(caller()))

    def __index__(self) -> int:
        return operator.index(self.read(caller()))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return self._loads(range(len(self)) if self.ndim else self.dtype.names or ())

    def __reversed__(self) -> Iterator[Any]:
        return self._loads(reversed(range(len(self))))

    def _loads(self, indices: Iterable[int | str]) -> Iterator[Any]:
        site = caller()
        return (load(self, index, site) for index in indices)

    def __str__(self) -> str:
        return str(self._data)

    def __format__(self, specification: str) -> str:
        return format(self._data, specification)

    def __repr__(self) -> str:
        return repr(self._data)

    def __getitem__(self, index: Any) -> Any:
        # Kernels call `load`. This is for a debugger's prompt, whose reads must not count.
        return self.numpy()[index]

    def __setitem__(self, key: tuple[Any, str], value: Any) -> None:
        index, site = key
        cell = self._locate(index)
        if cell is None or isinstance(value, CheckedArray | tuple | list):
            self._assign(_plain(index, site), value, site)
            return
        if value is None:
            raise Fault("an element takes a number, not None")
        if self._history is not None:
            self._note(self._history.write, "writes", cell, index, site)
        self._data[index if type(index) is int else _plain(index, site)] = self._convert(value)

    def _assign(self, index: tuple[Any, ...], value: Any, site: str) -> None:
        """Write a part that may have many elements, once all of the value is read."""
        is_advanced = any(isinstance(part, np.ndarray) for part in index)
        view = self if is_advanced else self._part(index)
        if names := view.dtype.names:
            value = _read(value, site)
            if isinstance(value, np.ndarray) and value.dtype.names:
                value = tuple(value[name] for name in value.dtype.names)
            fields = value if isinstance(value, tuple) else (value,) * len(names)
            for name, field in zip(names, fields, strict=True):
                view._assign((name,), field, site)
            return
        if value is None:
            raise Fault("an element takes a number, not None")
        numbers = tiles.converted(_read(value, site), view.dtype)
        shape = view._places(index).shape if is_advanced else view.shape
        while numbers.ndim > len(shape) and len(numbers) == 1:
            numbers = numbers[0]
        try:
            spread = np.broadcast_to(numbers, shape)
        except ValueError:
            if isinstance(value, tuple) and numbers.ndim == 1 and shape:
                raise Fault(
                    f"an array of length {shape[-1]} does not match {len(value)} values"
                ) from None
            raise Fault(
                f"the shape {numbers.shape} does not broadcast to the shape {shape}"
            ) from None
        if spread.size and not is_advanced and view._note_all(site, is_write=True):
            view._data[...] = spread
            return
        places = view._places(index if is_advanced else (...,))
        for place, number in zip(places.flat, spread.flat, strict=True):
            view[place, site] = number

    def _places(self, index: tuple[Any, ...]) -> NDArray[Any]:
        """Give the full index of each element that a subscript names."""
        try:
            axes = [
                np.broadcast_to(n, self.shape)[index] for n in np.indices(self.shape, sparse=True)
            ]
        except IndexError as error:
            raise Fault(f"{error}, in {self.name}") from None
        shape = axes[0].shape if axes else ()
        places = list(zip(*(axis.ravel().tolist() for axis in axes), strict=True)) if axes else [()]
        return np.fromiter(places, object, len(places)).reshape(shape)

    def _part(self, index: tuple[Any, ...]) -> Self:
        if len(index) == 1 and isinstance(index[0], str):
            return self._view(self._data[index[0]], f"{self.name}[{index[0]!r}]")
        try:
            data = self._data[index if any(part is ... for part in index) else (*index, ...)]
        except IndexError as error:
            raise Fault(f"{error}, in {self.name}") from None
        return self._view(data, self._element(index))

    def atomically(self, site: str, index: Any, combine: Callable[..., Any], *operands: Any) -> Any:
        """Replace an element by `combine(element, *operands)`, and give its old value."""
        cell = self._locate(index)
        assert cell is not None and self._history is not None
        self._check_written(cell, index)
        self._note(self._history.update, "atomically updates", cell, index, site)
        old = self._data[index := _plain(index, site)]
        self._data[index] = combine(old, *map(self._convert, operands))
        return old

    def _locate(self, index: Any) -> int | None:
        """Check an index, and give its element's first cell, or None if it names a part."""
        if self.dtype.names:
            self._locate_any(index)
            return None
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
        if any(each is None or each is ... or _selects(each) for each in parts):
            return None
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

    def _view(self, data: NDArray[Any], label: str) -> Self:
        view = type(self)(data, label, self._cursor)
        view._whole_name = self._whole_name
        if self._history is not None:
            view.watch(self._history, self._cell_bytes, self._fresh)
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
        noun = self._cursor.noun
        remedy = f"give each {noun} its own elements, or use atomics or a Reduction"
        if group == self._cursor.turn[0]:
            remedy = f"put a barrier between the two, or {remedy}"
        return (
            f"data race: it {verb} {self._element(index)}, which {noun} {item} {conflict.verb}"
            f"{through} at {site}: {remedy}"
        )

    def _element(self, index: Any) -> str:
        parts = index if isinstance(index, tuple) else (index,)
        shown = (
            ":" if type(part) is slice else "..." if part is ... else str(part) for part in parts
        )
        return f"{self.name}[{', '.join(shown) or '()'}]"


def _selects(part: Any) -> bool:
    """Say whether a part of a subscript is a field's name, or an array of indices."""
    return isinstance(part, str | list) or (
        isinstance(part, CheckedArray | np.ndarray) and part.ndim > 0
    )


def _indices_in(part: tuple[slice, ...]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(each.start, each.stop) for each in part))


def _read(value: Any, site: str) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_read(item, site) for item in value)
    return value.read(site) if isinstance(value, CheckedArray) else value


def _plain(index: Any, site: str) -> tuple[Any, ...]:
    """Give a subscript as a tuple that NumPy takes."""
    return tuple(
        np.asarray(_read(part, site))[()] if isinstance(part, CheckedArray | list) else part
        for part in (index if isinstance(index, tuple) else (index,))
    )


def _finest(data: NDArray[Any]) -> int:
    """Give the bytes that each number, or each part of a complex one, has a whole number of."""
    sizes = (
        n for at, each in numbers_in(data.dtype) for n in (at, each.itemsize >> (each.kind == "c"))
    )
    return math.gcd(data.itemsize, *sizes, *data.strides)


def load(array: Any, index: Any, site: str, as_view: bool = False) -> Any:
    """Give `array[index]`, of an array or a tuple."""
    if not isinstance(array, CheckedArray):
        is_sequence = isinstance(array, tuple | list) and type(index) is not slice
        if is_sequence and not -len(array) <= index < len(array):
            raise Fault(f"index {index} is out of bounds for a tuple of {len(array)}")
        return array[index]
    cell = array._locate(index)
    if cell is None:
        parts = index if isinstance(index, tuple) else (index,)
        index = _plain(index, site)
        if any(isinstance(part, np.ndarray) for part in index):
            places = array._places(index)
            for place in places.flat:
                load(array, place, site)
            return type(array)(array._data[index], "array", None)
        view = array._part(index)
        if view.ndim and any(isinstance(part, CheckedArray) for part in parts):
            return type(array)(view.read(site), "array", None)
        is_number = not (as_view or view.ndim or view.dtype.names or any(p is ... for p in index))
        return load(view, (), site) if is_number else view
    if array._history is not None:
        if array._fresh:
            array._check_written(cell, index)
        array._note(array._history.read, "reads", cell, index, site)
    return array._data[index if type(index) is int else _plain(index, site)]


def hold(array: CheckedArray, index: Any, site: str) -> tuple[CheckedArray, Any, str, Any]:
    """Do the half of `array[index] += value` that comes before the value is worked out."""
    return array, index, site, load(array, index, site)


def update(
    held: tuple[CheckedArray, Any, str, Any], operation: arithmetic.Operation, value: Any
) -> None:
    """Do the other half."""
    array, index, site, old = held
    array[index, site] = operation(old, value)


def _history(arrays: Sequence[CheckedArray], cell_bytes: int, is_tiled: bool) -> History:
    if not is_tiled:
        return History()
    ends = [end for array in arrays for end in np.lib.array_utils.byte_bounds(array._data)]
    return TileHistory(range(min(ends) // cell_bytes, max(ends) // cell_bytes + 1))


def watch_arguments(arrays: Sequence[CheckedArray], is_tiled: bool = False) -> None:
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
        array.watch(_history([array], _finest(array._data), is_tiled), array.dtype.itemsize)
    # Views of one block may have different types, so a cell is the most that all have whole.
    cell_bytes = math.gcd(*(n for a in shared for n in (_finest(a._data), a._data.ctypes.data)))
    for block in _blocks(shared):
        history = _history(block, cell_bytes, is_tiled)
        for array in block:
            array.watch(history, cell_bytes)


def _blocks(arrays: Sequence[CheckedArray]) -> list[list[CheckedArray]]:
    """Group arrays so that each group's addresses are one stretch, with no other's in it."""
    blocks: list[list[CheckedArray]] = []
    end = 0
    for array in sorted(arrays, key=lambda each: np.lib.array_utils.byte_bounds(each._data)):
        low, high = np.lib.array_utils.byte_bounds(array._data)
        if low >= end:
            blocks.append([])
        blocks[-1].append(array)
        end = max(end, high)
    return blocks
