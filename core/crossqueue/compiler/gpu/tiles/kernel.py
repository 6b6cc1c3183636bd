"""A whole tile kernel: its two kinds of thread, and the order in which blocks take tiles."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from crossqueue.compiler import ir, passes
from crossqueue.compiler.gpu import collectives, reductions
from crossqueue.compiler.gpu.dialect import Dialect
from crossqueue.compiler.gpu.frame import Frame
from crossqueue.compiler.gpu.narrowing import narrow
from crossqueue.compiler.gpu.statements import ItemLowering
from crossqueue.compiler.gpu.survey import GpuFacts
from crossqueue.compiler.gpu.tiles.block import ALIGNMENT, Block, LocalMemory
from crossqueue.compiler.gpu.tiles.flight import in_turns
from crossqueue.compiler.gpu.tiles.planning import Plan
from crossqueue.compiler.gpu.tiles.rings import Rings, start_signals
from crossqueue.compiler.gpu.tiles.statements import Loader, Worker
from crossqueue.compiler.gpu.tiles.streaming import stream
from crossqueue.compiler.gpu.tiles.units import TileUnit
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import UNSIGNED, Value
from crossqueue.compiler.target import Code, Geometry, Resources
from crossqueue.compiler.tiles.views import log2
from crossqueue.compiler.traversal import walk

_BAND = 8
"""Products' tiles are taken in bands so many high, so that neighbours share the last cache."""


def lower(
    dialect: Dialect, unit: TileUnit, function: ir.Function, survey: GpuFacts
) -> tuple[str, Code]:
    """Give a tile kernel's LLVM module, and its `Code` with no binary yet."""
    function = passes.done("streaming", stream(function, unit.register_bytes), low=True)
    function = passes.done("narrowing", narrow(function), low=True, narrowed=True)
    plan, borrowed = Plan(dialect, unit, function), 0
    # What the statements borrow is known once they are written, and may cost the rings a stage.
    while True:
        reserved = plan.place(borrowed)
        kernel = _Kernel(dialect, plan, survey, reserved)
        frame, local = kernel.frame, kernel.local
        declared = frame.local_bytes + -frame.local_bytes % ALIGNMENT
        if (total := local.nbytes + declared) <= dialect.max_local_bytes:
            break
        borrowed = total - reserved
    geometry = replace(frame.geometry, local_bytes=local.declare())
    scratch, resources = kernel.reductions.scratch_bytes, Resources(local_bytes=total)
    code = Code(b"", frame.entry, geometry, scratch, resources=resources, derived=unit.derived())
    return frame.finish(), replace(code, pointers=frame.pointers)


class _Kernel:
    def __init__(self, dialect: Dialect, plan: Plan, survey: GpuFacts, reserved: int) -> None:
        function, roles, unit = plan.function, plan.roles, plan.unit
        threads = roles.workers + roles.loaders
        max_blocks = reductions.MAX_BLOCKS if function.reductions else 0
        if unit.pipeline and roles.loaders:
            max_blocks = unit.pipeline.resident_blocks
        widest = min(dialect.max_grid[0], dialect.max_grid_threads // threads)
        geometry = Geometry(
            threads, (1, 1, 1), (threads, 1, 1), (widest, 1, 1), max_blocks, flat=True
        )
        self._plan = plan
        self.frame = frame = Frame(dialect, function, survey, geometry)
        self.local = LocalMemory(frame, reserved)
        self._group = collectives.for_frame(frame)
        self.reductions = reductions.Reductions(frame, self._step)
        self._is_repeated = bool(
            max_blocks or roles.loaders or not function.small or widest < 2**31 - 1
        )
        thread = frame.index("thread", 0)
        subgroup = frame.apply("shr", thread, plan.lane_bits)
        barrier = functools.partial(dialect.barrier, frame.out)
        if plan.products:
            subgroup = unit.uniform(frame, subgroup)
        else:
            unit.begin(frame, roles)
        block = Block(
            frame, thread, plan.thread_bits, plan.lane_bits, subgroup, barrier, self.local
        )
        if unit.pipeline and roles.loaders:
            start_signals(plan, block)
            with frame.when(frame.test("ge", subgroup, roles.workers >> plan.lane_bits)):
                unit.pipeline.take_role(frame, roles, True)
                own = frame.apply("and", thread, roles.loaders - 1)
                with frame.when(None if roles.copies_by_threads else frame.test("eq", own, 0)):
                    self._load(block._replace(thread=own, bits=log2(roles.loaders)))
                frame.out.do("ret void")
                frame.out.start(frame.out.fresh("never"))
            unit.pipeline.take_role(frame, roles, False)
            barrier = functools.partial(unit.pipeline.barrier, frame, roles.workers)
            block = block._replace(barrier=barrier)
            if any(in_turns(plan, s) for s in walk(function.body) if isinstance(s, ir.For)):
                unit.pipeline.start_turns(block)
        self._work(block)

    def _step(self, step: ir.Routine, states: list[Value]) -> list[Value]:
        return ItemLowering(self.frame, {}, self._group, self.reductions).inline(step, states)

    def _load(self, block: Block) -> None:
        rings = Rings(self._plan, block)
        with self._tiles() as ids:
            Loader(self._plan, block, rings, ids, self._group, self.reductions).write()

    def _work(self, block: Block) -> None:
        rings = Rings(self._plan, block)
        with self._tiles() as ids:
            worker = Worker(self._plan, block, rings, ids, self._group, self.reductions)
            worker.write_tile(self._is_repeated)
        self._plan.unit.finish(self.frame)
        self.reductions.finish(self._group)

    @contextmanager
    def _tiles(self) -> Iterator[dict[tuple[str, int], Value]]:
        """Loop over the block's tiles, and give each one's index."""
        frame, plan = self.frame, self._plan
        type = UNSIGNED[frame.index_type.bits]
        counts = [frame.slot(dim, type) for dim in range(frame.function.ndim)]
        number, step = (cast(frame.out, frame.index(k, 0), type) for k in ("block", "blocks"))
        uneven = plan.effects.uneven_dimensions() if frame.geometry.max_blocks else set()
        with ExitStack() as loops:
            if self._is_repeated:
                total = functools.reduce(functools.partial(frame.apply, "mul"), counts)
                if uneven:
                    # Where work grows along a dimension, a tile from each end is a fair share.
                    number, step = (frame.apply("mul", each, 2) for each in (number, step))
                number = loops.enter_context(frame.stride(number, total, step))
                if uneven:
                    stop = frame.apply("min", frame.apply("add", number, 2), total)
                    number = loops.enter_context(frame.stride(number, stop, ops.like(number, 1)))
            places = self._places(number, counts, in_bands=bool(plan.products) and not uneven)
            for dim in uneven:
                half = frame.apply("shr", places[dim], 1)
                is_odd = frame.test("ne", frame.apply("and", places[dim], 1), 0)
                from_end = frame.apply("sub", frame.apply("sub", counts[dim], 1), half)
                places[dim] = ops.select(frame.out, is_odd, half, from_end)
            yield {("global", dim): place for dim, place in enumerate(places)}

    def _places(self, number: Value, counts: list[Value], *, in_bands: bool) -> list[Value]:
        frame = self.frame
        places: list[Value] = []

        def split(whole: Value, count: Value) -> tuple[Value, Value]:
            cell = frame.cell(whole.type, whole)
            # Often one tile covers an axis, and a division would be much of a small kernel.
            with frame.when(frame.test("ne", count, 1)):
                frame.set(cell, frame.apply("div", whole, count))
            quotient = frame.get(cell)
            return quotient, frame.apply("sub", whole, frame.apply("mul", quotient, count))

        for count in reversed(counts[1:]):
            number, place = split(number, count)
            places.insert(0, place)
        places.insert(0, number)
        if in_bands and len(counts) > 1:
            (row, column), (down, across) = places[-2:], counts[-2:]
            top = frame.apply("and", row, -_BAND)
            within = frame.apply(
                "add", frame.apply("mul", frame.apply("sub", row, top), across), column
            )
            column, row = split(within, frame.apply("min", frame.apply("sub", down, top), _BAND))
            places[-2:] = frame.apply("add", top, row), column
        return places
