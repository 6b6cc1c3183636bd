"""What is special to tiles on CPUs: each kind of vector unit, views in vectors, and the stack."""

import re

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler import ir
from crossqueue.compiler.cpu import CpuTarget
from crossqueue.compiler.frontend.diagnostics import DeviceLimitError
from crossqueue.compiler.ir import Type
from crossqueue.compiler.tiles import uses, views
from crossqueue.dtypes import as_dtype

WIDENED = {
    Type.F32: Type.F32,
    Type.F64: Type.F64,
    Type.F16: Type.F32,
    Type.I8: Type.I32,
    Type.U8: Type.U8,
    Type.I64: Type.I64,
}
FOLDS = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def numbers(values):
    return tuple(ir.Const(Type.I64, int(value)) for value in values)


class Program:
    """Random statements on tiles, beside what NumPy makes of them. Each result is stored."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.body, self.memories, self.arrays, self.expected, self.tiles = [], [], [], [], {}

    def pick(self, choices):
        return list(choices)[self.random.integers(len(choices))]

    def window(self, type, bits):
        """Make an array, and give a statement's fields for a tile that may hang over its edges."""
        cuts = np.sort(self.random.integers(0, bits + 1, self.pick([0, 1, 1, 2])))
        shape = tuple(int(2**n) for n in np.diff([0, *cuts, bits]))
        origin = [self.pick([0] * 12 + [1, 1, -1, -3, 2]) for _ in shape]
        extents = [max(0, n + self.pick([0] * 6 + [3, 3, -1])) for n in shape]
        if self.random.random() < 0.05:
            origin[0] = self.pick([-(2**63), 2**63 - 1, extents[0]])
        step = self.pick([1, 1, 1, 2])
        whole = self.random.integers(0, 4, (*extents[:-1], extents[-1] * step))
        whole = whole.astype(as_dtype(type.value))
        self.memories.append(
            ir.Memory(f"m{len(self.arrays)}", type, "global", len(self.arrays) + 1)
        )
        self.arrays.append(whole)
        self.expected.append(whole.copy())
        array = self.expected[-1][..., ::step]
        strides = [stride // array.itemsize for stride in array.strides]
        places = map(numbers, (extents, strides, origin))
        return array, origin, shape, (self.memories[-1], *numbers([0]), *places, shape, ())

    def load(self, type, bits):
        array, origin, shape, fields = self.window(type, bits)
        tile = ir.Tile(type, f"t{len(self.tiles)}", bits)
        self.body.append(ir.TileLoad(tile, *fields, ir.Const(type, 5)))
        self.tiles[tile] = xq.load(array, origin, shape, 5).ravel()
        return tile

    def view(self, type, count, tile=None):
        """Give a view and its elements."""
        if not tile and self.random.random() < 0.4:
            view = views.whole(self.load(type, count))
        else:
            tile = tile or self.load(type, max(0, count + self.pick([-2, -1, 0, 0, 0, 1])))
            bits = [*range(tile.bits), *[None] * (count - tile.bits)]
            bits = np.roll(bits, self.random.integers(16)).tolist()
            if self.random.random() < 0.3:
                self.random.shuffle(bits)
            flips = self.random.integers(2**tile.bits) * (self.random.random() < 0.3)
            view = ir.View(tile, tuple(bits[:count]), int(flips))
        return view, self.tiles[view.tile][[views.source(view, n) for n in range(2**count)]]

    def store(self, stmt, elements):
        self.tiles[stmt.tile] = elements.ravel()
        array, origin, shape, fields = self.window(stmt.tile.type, stmt.tile.bits)
        view, elements = self.view(stmt.tile.type, stmt.tile.bits, stmt.tile)
        self.body += stmt, ir.TileStore(view, *fields)
        xq.store(array, origin, elements.reshape(shape))

    def result(self, type, bits, *operands):
        """Give a new tile, or one that the statement reads too."""
        fitting = [v.tile for v in operands if (v.type, v.tile.bits) == (type, bits)]
        return self.pick([ir.Tile(type, f"t{len(self.tiles)}", bits), *fitting])

    def copy(self):
        type, bits = self.pick([*WIDENED, Type.BOOL]), self.pick(range(11))
        view, elements = self.view(type, bits)
        self.store(uses.copy(self.result(type, bits, view), view), elements)

    def fold(self):
        type, bits = self.pick([*WIDENED.values(), Type.BOOL]), self.pick(range(13))
        op, kept = self.pick(FOLDS), self.pick(range(bits + 1))
        view, elements = self.view(type, bits)
        folded = FOLDS[op].reduce(elements.reshape(2**kept, -1), 1, elements.dtype)
        self.store(ir.TileFold(self.result(type, kept, view), op, view), folded)

    def product(self):
        narrow, stack = self.pick(WIDENED), self.pick([0, 0, 1, 2])
        type, (rows, columns, depth) = (
            WIDENED[narrow],
            self.random.integers(0, 8 - stack, 3).tolist(),
        )
        left, a = self.view(narrow, stack + rows + depth)
        right, b = self.view(narrow, stack + depth + columns)
        addend, c = self.view(type, stack + rows + columns)
        total = np.matmul(
            a.reshape(2**stack, -1, 2**depth), b.reshape(2**stack, 2**depth, -1), dtype=c.dtype
        )
        tile = self.result(type, stack + rows + columns, left, right, addend)
        addend, c = self.pick([(addend, c), (None, 0)])
        stmt = ir.TileProduct(tile, left, right, addend, rows, columns, depth)
        self.store(stmt, total.ravel() + c)


@pytest.mark.parametrize("seed", range(2))
def test_statements_take_any_views_and_edges(arch, link, seed):
    program = Program(seed)
    for _ in range(3):
        program.copy()
        program.fold()
        program.product()
    slots = [1, *program.arrays]
    function = ir.Function(
        "views", 1, None, True, len(slots), program.memories, [], program.body, tile_shape=(1,)
    )
    code = CpuTarget("host", arch).generate(function)
    link(code.binary, code.entry, slots).run()
    for found, expected in zip(program.arrays, program.expected, strict=True):
        np.testing.assert_array_equal(found, expected)


@xq.kernel
def multiply(tile, c, a, b):
    left, right = xq.load(a, (0, 0), tile.shape), xq.load(b, (0, 0), tile.shape)
    xq.store(c, tile.origin, left @ right)


@pytest.mark.parametrize(
    ("name", "instruction", "accumulators"),
    [
        ("x86-64-v3", r"vfmadd\d+ps.*(%ymm\d+)", 12),
        ("x86-64-v4", r"vfmadd\d+ps.*(%zmm\d+)", 24),
        ("neoverse-v2", r"fmla\s+(v\d+)\.4s", 24),
    ],
)
def test_a_product_fuses_and_keeps_a_block_in_registers(name, instruction, accumulators):
    arrays = np.zeros((3, 64, 64), np.float32)
    size = xq.TileRange((64, 64), (64, 64))
    assembly = xq.compile(size, multiply, *arrays, backend="host", arch=name).assembly
    assert len(set(re.findall(instruction, assembly))) >= accumulators
    assert not re.search(r"mm\d+, -?\d*\(%rsp\)|str\s+q\d+, \[sp", assembly), "a vector is spilt"


@pytest.mark.parametrize("length", [1, 2, 4, 64])
def test_a_map_branches_at_any_width(arch, link, length):
    @xq.kernel
    def branchy(tile, y, x):
        values = xq.load(x, tile.origin, tile.shape)
        quotients = values.astype(np.int64) // (np.arange(tile.shape[0]) + 1)
        xq.store(y, tile.origin, np.sin(values) + quotients % 7)

    x = np.geomspace(1e-3, 1e15, 64)[np.arange(64) * 27 % 64].astype(np.float32)
    y, size = np.zeros_like(x), xq.TileRange(64, length)
    binary = xq.compile(size, branchy, y, x, backend="host", arch=arch).binary
    link(binary, "xq_branchy", [*size.counts, y, 64, 1, x, 64, 1]).run()
    quotients = x.astype(np.int64) // (np.arange(64) % length + 1)
    np.testing.assert_allclose(y, np.sin(x) + quotients % 7, atol=1e-5)


@xq.kernel
def eight_at_once(tile, y, x):
    a, b = xq.load(x, (0,), tile.shape), xq.load(x, (1,), tile.shape)
    c, d = xq.load(x, (2,), tile.shape), xq.load(x, (3,), tile.shape)
    e, f = xq.load(x, (4,), tile.shape), xq.load(x, (5,), tile.shape)
    g, h = xq.load(x, (6,), tile.shape), xq.load(x, (7,), tile.shape)
    xq.store(y, (0,), a + b + c + d + e + f + g + h)


@xq.kernel
def ten_in_turn(tile, y, x):
    a = xq.load(x, (0,), tile.shape) + xq.load(x, (1,), tile.shape)
    b = xq.load(x, (2,), tile.shape) + xq.load(x, (3,), tile.shape)
    c = xq.load(x, (4,), tile.shape) + xq.load(x, (5,), tile.shape)
    d = xq.load(x, (6,), tile.shape) + xq.load(x, (7,), tile.shape)
    e = xq.load(x, (8,), tile.shape) + xq.load(x, (9,), tile.shape)
    y[0] = a.sum() + b.sum() + c.sum() + d.sum() + e.sum()


def test_dead_tiles_leave_their_room_to_others():
    y = np.zeros(1)
    xq.Queue("host").parallel_for(xq.TileRange(1, 2**18), ten_in_turn, y, np.ones(10))
    assert y[0] == 55


def test_the_limit_of_the_stack_names_a_size_that_fits():
    queue, y, x = xq.Queue("host"), np.zeros(1), np.ones(10)
    with pytest.raises(DeviceLimitError, match=f"has {16 * 2**20}: .* at most {2**17} elements"):
        queue.parallel_for(xq.TileRange(1, 2**18), eight_at_once, y, x)
    queue.parallel_for(xq.TileRange(1, 2**17), eight_at_once, y, x)
    assert y[0] == 8
