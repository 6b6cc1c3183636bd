"""Products by `mma.sync`: each warp multiplies blocks of 16 x 8, over 32 bytes of depth."""

from __future__ import annotations

from collections.abc import Iterable

from crossqueue.plugin.targets import Builder, Type, Value
from crossqueue.plugin.tiles import (
    Arrangement,
    Block,
    Layout,
    Multiplier,
    Operands,
    Panel,
    Registers,
    TileProduct,
    constant,
    layouts,
    views,
)
from crossqueue.plugin.tiles import operations as ops
from crossqueue_cuda.tiles import ptx

NAMES = {
    (Type.F16, Type.F32): "f16",
    (Type.BF16, Type.F32): "bf16",
    (Type.F32, Type.F32): "tf32",
    (Type.F8_E4M3, Type.F32): "e4m3",
    (Type.F8_E5M2, Type.F32): "e5m2",
    (Type.I8, Type.I32): "s8",
    (Type.U8, Type.I32): "u8",
}
"""PTX's name for the operands, by their type and that of the sums."""
LANE_BITS = 5


class WarpMultiplier(Multiplier):
    """In every fragment, a lane's two low bits step by a word, and its others by a row."""

    least_thread_bits = LANE_BITS

    def __init__(self, product: TileProduct) -> None:
        super().__init__(product)
        self.name = NAMES[self.type, product.tile.type]
        self.sum_name = "f32" if product.tile.type is Type.F32 else "s32"
        self.word_bits = views.log2(32 // self.type.bits)
        self.step_bits = self.word_bits + 3
        """Those of the depth that one instruction takes."""
        self.promotes = self.name in ("e4m3", "e5m2") and product.freedom != "fast"
        """Tensor cores keep only about 14 bits of a sum of float8's products."""

    @property
    def fits(self) -> bool:
        return self.m >= 4 and self.n >= 3 and self.k >= self.step_bits

    def lanes(self) -> Layout:
        return 1, 2, self.n, self.n + 1, self.n + 2

    def layout(self, thread_bits: int, by_rows: bool) -> Layout:
        n, m = self.n, self.m
        warps, rows, columns = (
            [*range(n + m, n + m + self.stack)],
            [*range(n + 4, n + m)],
            [*range(3, n)],
        )
        while rows or columns:
            is_tall = rows and (by_rows or len(rows) >= len(columns) - 1)
            warps.append(rows.pop(0) if is_tall else columns.pop())
        return layouts.padded([*self.lanes(), *warps], thread_bits)

    def left_layout(self, layout: Layout) -> Layout:
        return self.word_bits, self.word_bits + 1, *views.through(self.to_left, layout[2:])

    def arrangement(self, is_left: bool, is_by_depth: bool) -> Arrangement:
        """Only 16-bit operands can be transposed on their way from shared memory."""
        may_turn = self.type.bits == 16 and (is_left or self.n >= 4)
        return super().arrangement(is_left, is_by_depth or not may_turn)

    def left_words(self, out: Builder, left: Registers, first: int) -> list[Value]:
        """Pack one instruction's part of a left operand."""
        starts = (
            first | down | along for along in (0, 4 << self.word_bits) for down in (0, 8 << self.k)
        )
        groups = ([left[start | n] for n in range(1 << self.word_bits)] for start in starts)
        return [ops.repacked(out, ops.vector(out, group), Type.U32) for group in groups]

    def multiply(self, block: Block, layout: Layout, operands: Operands) -> Registers:
        out, (left, right, addend), n, type = (
            block.frame.out,
            operands,
            self.n,
            self.product.tile.type,
        )
        own, zero = layouts.indices(layout, self.product.tile.bits), constant(type, 0)
        sums = dict(addend or dict.fromkeys(own, zero))
        corners = [index for index in own if not index & (1 | 8 << n)]
        shape = f"m16n8k{1 << self.step_bits}"
        types = f"{self.sum_name}.{self.name}.{self.name}.{self.sum_name}"
        registers = ", ".join(ptx.operands(*each) for each in ((0, 4), (4, 4), (8, 2), (10, 4)))
        text = f"mma.sync.aligned.{shape}.row.col.{types} {registers};"
        half, warps = self.step_bits - 1, layout[LANE_BITS:]
        left_warps, right_warps = (views.through(to, warps) for to in (self.to_left, self.to_right))
        rows = dict.fromkeys(views.source(self.to_left, index) for index in corners)
        columns = dict.fromkeys(views.source(self.to_right, index) for index in corners)
        for k in range(0, 1 << self.k, 1 << self.step_bits):
            if isinstance(left, Panel):
                parts = [self.k + 3, half]
                a = _matrices(block, left, left_warps, self.k, 0, parts, (row | k for row in rows))
            else:
                a = {row | k: self.left_words(out, left, row | k) for row in rows}
            b = _matrices(
                block, right, right_warps, 0, n, [n + half], (c | k << n for c in columns)
            )
            for corner in corners:
                places = [corner | each for each in (0, 1, 8 << n, 8 << n | 1)]
                factors = (
                    *a[views.source(self.to_left, corner) | k],
                    *b[views.source(self.to_right, corner) | k << n],
                )
                before = [zero if self.promotes else sums[place] for place in places]
                after = ptx.run(out, text, *factors, *before, outputs=[type] * 4)
                for place, value in zip(places, after, strict=True):
                    sums[place] = (
                        block.frame.apply("add", sums[place], value) if self.promotes else value
                    )
        return sums


def _matrices(
    block: Block,
    panel: Panel,
    warps: Layout,
    across: int,
    depth: int,
    parts: list[int],
    corners: Iterable[int],
) -> dict[int, list[Value]]:
    """Load fragments, each of which is the matrices of 8 rows of 16 bytes that `parts` tell apart.

    `across` and `depth` are the lowest bits of the operand's two axes.
    """
    corners = list(corners)
    is_turned = panel.terms[depth] != panel.type.bits // 8
    first = depth if is_turned else across
    together = 2 if len(parts) == 1 and len(corners) > 1 else 1
    bits = [*parts, views.log2(corners[0] ^ corners[1])] if together == 2 else parts
    pointer = panel.pointers(
        block, (*layouts.padded([*range(first, first + 3), *bits], LANE_BITS), *warps)
    )
    count, each = 1 << len(bits), 1 << len(parts)
    found: dict[int, list[Value]] = {}
    text = (
        f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * is_turned}.shared.b16 "
        f"{ptx.operands(0, count)}, [${count}];"
    )
    for start in range(0, len(corners), together):
        words = ptx.run(block.frame.out, text, pointer(corners[start]), outputs=[Type.U32] * count)
        found |= {corners[start + n]: words[n * each :][:each] for n in range(together)}
    return found
