"""Compares a tile kernel with the same source, run as plain Python under NumPy."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import crossqueue as xq
from crossqueue.dtypes import as_dtype


class Viewed(NamedTuple):
    """An argument that is a view. Those of one `base` share memory, all of which is compared."""

    base: NDArray[Any]
    view: Callable[[Any], Any]


def whole_numbers(shape: tuple[int, ...], dtype: Any = "float32", seed: int = 0) -> NDArray[Any]:
    """Give small numbers, the same each time, whose sums and products are exact in any order."""
    dtype, generator = as_dtype(dtype), np.random.default_rng([seed, *shape])
    if dtype.kind == "b":
        return generator.random(shape) < 0.2
    return generator.integers(0 if dtype.kind == "u" else -4, 5, shape).astype(dtype)


def _placed(arguments: tuple[Any, ...], place: Callable[[Any], Any]) -> tuple[list[Any], list[Any]]:
    """Give the arguments with their arrays put somewhere else, and those arrays."""
    bases: dict[int, Any] = {}

    def move(argument: Any) -> Any:
        if isinstance(argument, Viewed):
            return argument.view(move(argument.base))
        if not isinstance(argument, np.ndarray):
            return argument
        if id(argument) not in bases:
            bases[id(argument)] = place(argument)
        return bases[id(argument)]

    return list(map(move, arguments)), list(bases.values())


def run_tiles(
    queue: xq.Queue, tiles: xq.TileRange, kernel: xq.Kernel, *arguments: Any
) -> list[NDArray[Any]]:
    """Launch a kernel on copies of the NumPy arrays among its arguments, and give those back."""
    sent, arrays = _placed(arguments, queue.array)
    queue.parallel_for(tiles, kernel, *sent).wait()
    return [each.numpy() for each in arrays]


def run_plainly(tiles: xq.TileRange, kernel: xq.Kernel, *arguments: Any) -> list[NDArray[Any]]:
    """Do as `run_tiles` does, by a Python loop over the kernel's function."""
    own, arrays = _placed(arguments, np.copy)
    with np.errstate(all="ignore"):
        for index in np.ndindex(tiles.counts):
            kernel.function(xq.Tile.at(index, tiles.tile_shape), *own)
    return arrays


def assert_same(got: NDArray[Any], right: Any, what: str = "", tolerance: float = 0) -> None:
    """Compare two arrays' values, whatever their types."""
    assert got.shape == right.shape, what
    if right.dtype.kind in "biu":
        np.testing.assert_array_equal(got, right, what)
    else:
        ours, theirs = got.astype(np.float64), right.astype(np.float64)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=what)


def check_tiles(queue: xq.Queue, tiles: xq.TileRange, kernel: xq.Kernel, *arguments: Any) -> None:
    """Check that a tile kernel leaves its arrays as a Python loop over its function does."""
    expected = run_plainly(tiles, kernel, *arguments)
    for n, got in enumerate(run_tiles(queue, tiles, kernel, *arguments)):
        assert_same(got, expected[n], f"array {n}")


@xq.kernel
def _apply(
    tile: Any, helper: xq.Const, shapes: xq.Const, like: xq.Const, inputs: Any, outputs: Any
) -> None:
    (i,) = tile.index
    tiles: tuple[Any, ...] = ()
    for n, array in enumerate(inputs):
        tiles += (xq.load(array, (i,) + (0,) * len(shapes[n]), shapes[n]),)
    for n, result in enumerate(helper(*tiles)):
        dtype, shape = like[n]
        assert result.dtype == dtype, f"result {n} is {result.dtype}, not {dtype}"
        if shape:
            assert result.shape == shape, f"result {n} has the shape {result.shape}, not {shape}"
            xq.store(outputs[n], (i,) + (0,) * len(shape), result)
        else:
            outputs[n][i] = result


def check_operations(
    queue: xq.Queue,
    function: Callable[..., tuple[Any, ...]],
    *inputs: NDArray[Any],
    tolerance: float = 0,
    reference: Callable[..., tuple[Any, ...]] | None = None,
) -> None:
    """Check the values, types and shapes that a function of tiles gives, against NumPy's.

    Each input has a tile at each index of its first axis. The answers are those of calling the
    function in Python, or of calling `reference`.
    """
    with np.errstate(all="ignore"):
        own = zip(*map(np.copy, inputs), strict=True)
        rows = [copy.deepcopy((reference or function)(*row)) for row in own]
    expected = [np.array(column) for column in zip(*rows, strict=True)]
    like = tuple((column.dtype, column.shape[1:]) for column in expected)
    shapes = tuple(array.shape[1:] for array in inputs)
    outputs = tuple(queue.zeros(column.shape, column.dtype) for column in expected)
    arrays = tuple(map(queue.array, inputs))
    tiles = xq.TileRange(len(rows), 1)
    queue.parallel_for(tiles, _apply, xq.func(function), shapes, like, arrays, outputs).wait()
    for n, (got, right) in enumerate(zip(outputs, expected, strict=True)):
        assert_same(got.numpy(), right, f"result {n}", tolerance)
