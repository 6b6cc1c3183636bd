"""Products by Hopper's `wgmma`: four warps multiply 64 rows, straight out of shared memory."""

from __future__ import annotations

from collections.abc import Callable

from crossqueue.plugin.targets import Type, Value
from crossqueue.plugin.tiles import (
    Block,
    Layout,
    Operands,
    Panel,
    Registers,
    constant,
    layouts,
    views,
)
from crossqueue.plugin.tiles import operations as ops
from crossqueue_cuda.tiles import ptx
from crossqueue_cuda.tiles.mma import LANE_BITS, WarpMultiplier

GROUP_BITS = 7
_ROW_BITS = 6
_MAX_COLUMN_BITS = 8
_PROMOTED_BITS = 7
"""Where sums are promoted, each is of a part this wide and this deep."""
_SWIZZLES = {128: 1, 64: 2, 32: 3}


class WarpgroupMultiplier(WarpMultiplier):
    least_thread_bits = GROUP_BITS
    must_publish = True

    @property
    def is_asynchronous(self) -> bool:
        return not self.promotes

    @property
    def fits(self) -> bool:
        return super().fits and self.m >= _ROW_BITS and not self.stack

    def thread_bits(self) -> int:
        return GROUP_BITS + min(self.m - _ROW_BITS, 2)

    def layout(self, thread_bits: int, by_rows: bool) -> Layout:
        n = self.n
        return layouts.padded(
            [*self.lanes(), *range(n + 4, n + self.m), *range(n - 1, 5, -1)], thread_bits
        )

    def _descriptors(
        self, block: Block, panel: Panel, groups: Layout, across: int, depth: int
    ) -> tuple[Callable[[int], Value], bool]:
        """Give the function from an index to its descriptor, and whether the operand is transposed.

        `across` and `depth` are the lowest bits of its two axes.
        """
        frame, size, row = block.frame, self.type.bits // 8, panel.row_bytes
        is_turned = panel.terms[depth] != size
        # Each 8 rows are one block. The leading offset is to the next part of rows that were cut.
        leading = row << self.k if is_turned else 16
        terms = [0] * (GROUP_BITS - LANE_BITS) + panel.terms_of(groups)
        offset = frame.apply("add", block.linear(terms, block.subgroup), panel.start)
        start = frame.apply(
            "shr", frame.apply("and", ptx.address(frame.out, block.local.at(offset)), 2**18 - 1), 4
        )
        low = frame.apply("add", start, leading >> 4 << 16)
        high = constant(Type.U32, _SWIZZLES[row] << 30 | 8 * row >> 4)

        def descriptor(index: int) -> Value:
            words = [frame.apply("add", low, panel.offset(index) >> 4), high]
            return ops.repacked(frame.out, ops.vector(frame.out, words), Type.U64)

        return descriptor, is_turned

    def multiply(self, block: Block, layout: Layout, operands: Operands) -> Registers:
        frame, n, type = block.frame, self.n, self.product.tile.type
        (left, right, addend), groups = operands, layout[GROUP_BITS:]
        widest = _PROMOTED_BITS if self.promotes else _MAX_COLUMN_BITS
        width = min([n, widest, *(bit for bit in groups if bit is not None)])
        within = layouts.combinations([0, n + 3, *range(3, width)])
        own = layouts.indices(layout, self.product.tile.bits)
        b, b_turns = self._descriptors(block, right, views.through(self.to_right, groups), 0, n)
        turns = [b_turns]
        if isinstance(left, Panel):
            a, a_turns = self._descriptors(
                block, left, views.through(self.to_left, groups), self.k, 0
            )
            turns.insert(0, a_turns)

        def factors(corner: int, k: int) -> list[Value]:
            row, column = views.source(self.to_left, corner), views.source(self.to_right, corner)
            first = (
                [a(row | k)]
                if isinstance(left, Panel)
                else self.left_words(frame.out, left, row | k)
            )
            return [*first, b(column | k << n)]

        steps, sums = range(0, 1 << self.k, 1 << self.step_bits), dict(addend or {})
        corners = [index for index in own if not index & within[-1]]
        if not self.promotes:
            given = {corner: [factors(corner, k) for k in steps] for corner in corners}
            for corner in corners:
                places = [corner | each for each in within]
                before = [sums[place] for place in places] if addend else []
                ends = corner == corners[0], corner == corners[-1]
                after = self._start(block, width, turns, given[corner], before, *ends)
                sums.update(zip(places, after, strict=True))
            return sums
        count = 1 << _PROMOTED_BITS - self.step_bits
        for first in range(0, len(steps), count):
            for corner in corners:
                some = [factors(corner, k) for k in steps[first : first + count]]
                part = self._start(block, width, turns, some, [], True, True)
                for each, value in self._after(
                    block, dict(zip(within, part, strict=True)), 0
                ).items():
                    total = sums.get(corner | each, constant(type, 0))
                    sums[corner | each] = frame.apply("add", total, value)
        return sums

    def _start(
        self,
        block: Block,
        width: int,
        turns: list[bool],
        steps: list[list[Value]],
        before: list[Value],
        is_first: bool,
        is_last: bool,
    ) -> list[Value]:
        """Start a chain of instructions on one block of sums, in one piece of assembly."""
        count, types = 1 << width - 1, f"{self.sum_name}.{self.name}.{self.name}"
        options = ", 1, 1" * (self.sum_name == "f32")
        options += "".join(f", {int(each)}" for each in turns) * (self.type.bits == 16)
        lines, place = ["wgmma.fence.sync.aligned;"] * is_first, count
        for number, step in enumerate(steps):
            a = ptx.operands(place, 4) if len(step) > 2 else f"${place}"
            place, adds = place + len(step), int(bool(number or before))
            lines.append(
                f"wgmma.mma_async.sync.aligned.m64n{1 << width}k{1 << self.step_bits}.{types} "
                f"{ptx.operands(0, count)}, {a}, ${place - 1}, {adds}{options};"
            )
        lines += ["wgmma.commit_group.sync.aligned;"] * is_last
        inputs, outputs = (
            (each for step in steps for each in step),
            [self.product.tile.type] * count,
        )
        return ptx.run(block.frame.out, "\\0A".join(lines), *inputs, outputs=outputs, tied=before)

    def wait(self, block: Block, sums: Registers, later: int) -> Registers:
        return sums if self.promotes else self._after(block, sums, later)

    def _after(self, block: Block, sums: Registers, later: int) -> Registers:
        """The sums pass through the wait, so that LLVM moves no use of them before it."""
        values = list(sums.values())
        text, types = f"wgmma.wait_group.sync.aligned {later};", [each.type for each in values]
        return dict(
            zip(sums, ptx.run(block.frame.out, text, outputs=types, tied=values), strict=True)
        )
