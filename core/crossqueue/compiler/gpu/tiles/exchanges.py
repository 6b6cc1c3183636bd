"""Moving elements among a block's threads: to another layout, and for a fold."""

from __future__ import annotations

from collections.abc import Callable

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.tiles import layouts, panels
from crossqueue.compiler.gpu.tiles.block import Block
from crossqueue.compiler.gpu.tiles.layouts import Layout, Registers
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles import views

_ROUND_BYTES = 16 * 1024
"""A larger tile passes through local memory in parts, where its layouts allow."""
_MAX_READ_BITS = 2
"""Each thread reads up to so many bits' worth of other sub-groups' totals itself."""


class Exchanges:
    def __init__(self, block: Block, shuffle: Callable[[Value, Value], Value]) -> None:
        self._block = block
        self._shuffle = shuffle
        self.is_repeated = False
        """The present statement may run again, or is under a condition."""

    def borrow(self, nbytes: int) -> int:
        """Give the offset of local memory that no thread is reading."""
        start, is_used = self._block.local.borrow(nbytes, is_repeated=self.is_repeated)
        if is_used:
            self._block.barrier()
        return start

    def viewed(
        self, registers: Registers, held: Layout, view: ir.View, wanted: Layout
    ) -> Registers:
        """Give a view of a tile in a layout."""
        sources = {n: views.source(view, n) for n in layouts.indices(wanted, len(view.bits))}
        if layouts.serves(held, view, wanted):
            return {index: registers[source] for index, source in sources.items()}
        assert view.tile is not None
        block, readers, count = self._block, views.through(view, wanted), view.tile.bits
        size = view.type.bits // 8
        free = [bit for bit in layouts.own_bits(held, count) if bit not in readers][::-1]
        rounds = layouts.mask(free[: max(count - views.log2(_ROUND_BYTES // size), 0)])
        bits = [bit for bit in range(count) if not rounds >> bit & 1]
        panel = panels.between(view.type, bits, count, held, readers, block.lane_bits)
        found: Registers = {}
        for turn in dict.fromkeys(source & rounds for source in sources.values()):
            panel = panel._replace(start=self.borrow(size << len(bits)))
            panel.write(block, held, {n: v for n, v in registers.items() if n & rounds == turn})
            block.barrier()
            taken = (index for index, source in sources.items() if source & rounds == turn)
            found |= panel.through(view).read(block, wanted, taken)
        return found

    def folded(self, op: str, registers: Registers, layout: Layout, count: int) -> Registers:
        """Fold away an index's low bits. The result is in `layouts.folded`."""
        block, frame = self._block, self._block.frame
        runs: dict[int, list[Value]] = {}
        for index, value in registers.items():
            runs.setdefault(index >> count, []).append(value)
        totals = {index: self._tree(op, values) for index, values in runs.items()}
        across = [t for t, bit in enumerate(layout) if bit is not None and bit < count]
        lanes = [t for t in across if t < block.lane_bits and frame.dialect.shuffles]
        lane = frame.apply("and", block.thread, (1 << block.lane_bits) - 1)
        for bit in lanes:
            other = frame.apply("xor", lane, 1 << bit)
            totals = {
                index: ops.fold(frame.out, op, value, self._shuffle(value, other))
                for index, value in totals.items()
            }
        if not (others := [t for t in across if t not in lanes]):
            return totals
        # What is left is a smaller fold, of one total from each sub-group.
        rest, kept = len(others), layouts.folded(layout, count)
        moved = [None if bit is None else bit + rest for bit in kept]
        held = tuple(others.index(t) if t in others else bit for t, bit in enumerate(moved))
        helpers = lanes[:rest] if rest > _MAX_READ_BITS else []
        wanted = tuple(helpers.index(t) if t in helpers else bit for t, bit in enumerate(moved))
        bits = rest + (layouts.mask(kept) | max(totals)).bit_length()
        partial = views.whole(ir.Tile(totals[0].type, "totals", bits))
        spread = self.viewed({n << rest: v for n, v in totals.items()}, held, partial, wanted)
        return self.folded(op, spread, wanted, rest)

    def _tree(self, op: str, values: list[Value]) -> Value:
        """Fold in a few chains, so that each value can be dropped soon after it is made."""
        out, chains = self._block.frame.out, values[:2]
        for number, value in enumerate(values[2:]):
            chains[number % 2] = ops.fold(out, op, chains[number % 2], value)
        return ops.fold(out, op, *chains) if chains[1:] else chains[0]
