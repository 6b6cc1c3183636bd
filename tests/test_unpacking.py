"""What the compiler and an interpreting backend are told of a launch."""

import struct
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.debug import execution
from crossqueue.plugin.arguments import unpack_arguments
from crossqueue.runtime.commands.signatures import signature_of
from crossqueue.testing._commands import increment

PACKED = np.dtype([("tag", "u1"), ("inner", [("z", "c16"), ("v", "f4", (2, 2))]), ("id", "i4")])
PAIR = np.dtype([("a", "f8"), ("b", "f8")])


def round_trip(*arguments):
    key, constants, slots = xq.Queue("debug")._pack(1, increment, arguments)
    signature = signature_of(key, constants)
    compiled = SimpleNamespace(signature=signature, writes=frozenset(), lengths=())
    launch = SimpleNamespace(arguments=struct.pack(f"{len(slots)}Q", *slots))
    return signature.arguments, unpack_arguments(compiled, launch)


@pytest.mark.parametrize(
    ("dtype", "offset", "index", "grain", "layout"),
    [
        (PACKED, 0, np.s_[:], 1, "contiguous"),
        (PAIR, 0, np.s_[:, 1:], 16, "rows"),
        (PAIR, 4, np.s_[::-1, ::2], 4, "strided"),
    ],
)
def test_an_array_of_records(dtype, offset, index, grain, layout):
    memory = (np.arange(1000) % 50).astype("u1")
    array = np.ndarray((3, 4), dtype, memory, offset)[index]
    (seen,), (unpacked,) = round_trip(array)
    assert (seen.dtype, seen.grain, seen.layout) == (dtype, grain, layout)
    assert unpacked.__array_interface__["data"][0] == array.ctypes.data
    assert np.array_equal(unpacked, array)


def test_a_structured_scalar():
    record = np.array((1, (2 + 3j, [[4, 5], [6, 7]]), 8), PACKED)[()]
    (seen,), (unpacked,) = round_trip(record)
    assert seen.cls == PACKED
    assert [item.dtype for item in seen.items] == ["u1", "c16", "f4", "f4", "f4", "f4", "i4"]
    assert isinstance(unpacked, np.void) and unpacked == record


@pytest.mark.parametrize("options", [{}, {"frozen": True}, {"slots": True}], ids=str)
def test_a_dataclass_is_rebuilt_without_its_constructor(options):
    @dataclass(**options)
    class Doubling:
        value: Any
        rest: Any

        def __post_init__(self):
            object.__setattr__(self, "value", 2 * self.value)

    class Pair(NamedTuple):
        first: Any
        second: Any

    given = Doubling(1, Pair(Doubling(2.5, None), (np.int8(3),)))
    (seen,), (unpacked,) = round_trip(given)
    assert seen.cls is Doubling and seen.items[1].cls is Pair
    assert unpacked == given


def prepare_plainly(compiled, target):
    """Run launches as a third party's interpreting backend would."""

    def run(launch):
        arguments = unpack_arguments(compiled, launch)
        for index in np.ndindex(launch.size):
            is_tuple = compiled.signature.tuple_index
            compiled.kernel.function(index if is_tuple else index[0], *arguments)

    return run


@xq.kernel
def weigh(index, out, base=0, gain=1, *, bias):
    out[index] = base + gain * (sum(index) if isinstance(index, tuple) else index) + bias


@pytest.mark.parametrize(
    "size", [6, range(5, 0, -2), (range(1, 3), 2), (2, range(1, 3), 2, 2, range(3, 0, -2))], ids=str
)
def test_a_backend_that_knows_neither_gets_keywords_and_ranges(monkeypatch, size):
    shape = (6,) * (len(size) if isinstance(size, tuple) else 1)
    out, expected = np.zeros(shape), np.zeros(shape)
    xq.Queue("debug").parallel_for(size, weigh, expected, gain=10, bias=1)
    monkeypatch.setattr(execution, "prepare", prepare_plainly)
    monkeypatch.setattr(execution, "Interpreter", None)
    xq.Queue("debug").parallel_for(size, xq.kernel(weigh.function), out, gain=10, bias=1)
    assert expected.any() and np.array_equal(out, expected)


@xq.kernel
def gram(tile, out, x, *, gain):
    block = xq.load(x, tile.origin, tile.shape, fill=1).reshape(4, -1)
    xq.store(out, (*tile.index, 0, 0), gain * np.matmul(block, block.T, dtype=np.float32))


@pytest.mark.parametrize("tile_shape", [(128,), (4, 32), (2, 1, 4, 2, 8)], ids=str)
def test_a_backend_that_knows_no_tiles_runs_them_as_numpy(monkeypatch, tile_shape):
    tiles = xq.TileRange(tuple(n + 1 for n in tile_shape), tile_shape)
    x = np.random.default_rng(0).integers(-4, 5, tiles.shape).astype(np.float16)
    out, expected = np.zeros((2, *tiles.counts, 4, 4))
    xq.Queue("debug").parallel_for(tiles, gram, expected, x, gain=10)
    monkeypatch.setattr(execution, "prepare", prepare_plainly)
    monkeypatch.setattr(execution, "Interpreter", None)
    xq.Queue("debug").parallel_for(tiles, xq.kernel(gram.function), out, x, gain=10)
    assert expected.any() and np.array_equal(out, expected)


def test_pytorchs_dtypes_are_known_by_name():
    class Theirs(str):
        __module__ = "torch"

    Theirs.__name__ = "dtype"
    queue = xq.Queue("debug")
    for name in ("bool", "bfloat16", "complex64"):
        assert queue.empty(1, Theirs(f"torch.{name}")).dtype.name == name
    with pytest.raises(xq.ArgumentError, match=r"torch\.qint8.* is not supported"):
        queue.empty(1, Theirs("torch.qint8"))
