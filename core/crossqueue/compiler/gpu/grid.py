"""Lay a range out as a grid of blocks, and write the loops with which each thread walks it."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import replace

from crossqueue.compiler import ir, passes
from crossqueue.compiler.frontend.diagnostics import DeviceLimitError
from crossqueue.compiler.gpu import collectives, reductions, staging, tiling
from crossqueue.compiler.gpu.dataflow import Coarsening, Dataflow, Element
from crossqueue.compiler.gpu.dialect import Dialect, IndexKind
from crossqueue.compiler.gpu.frame import Frame
from crossqueue.compiler.gpu.graph import ALWAYS
from crossqueue.compiler.gpu.interleaving import Interleaving
from crossqueue.compiler.gpu.narrowing import narrow
from crossqueue.compiler.gpu.statements import ItemLowering
from crossqueue.compiler.gpu.survey import GpuFacts
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import UNSIGNED, Value, constant
from crossqueue.compiler.target import Code, Geometry, Resources

_REDUCING_THREADS = 256
_LINE_BYTES = 128
_MAX_BLOCK_DEPTH = 64
"""No GPU has a deeper block."""


def lower(dialect: Dialect, function: ir.Function, survey: GpuFacts) -> tuple[str, Code]:
    """Give a kernel's LLVM module, and its `Code` with no binary yet."""
    is_range = function.local_size is None and function.ndim > 0
    if exact := dialect.partial_groups and is_range and not function.reductions:
        # A driver sees neighbours' accesses only through an index of the full width.
        function = replace(function, small=False)
    function = passes.done("narrowing", narrow(function), low=True, narrowed=True)
    coarsens = dialect.coarsens and not exact
    tile = tiling.choose(dialect, function) if coarsens else Coarsening()
    geometry = replace(_geometry(dialect, function, survey, tile), exact=exact)
    frame = Frame(dialect, function, survey, geometry)
    walk = _Walk(frame)
    may_stage = coarsens and tile == Coarsening()
    if staged := may_stage and staging.choose(dialect, function, frame.geometry.threads):
        walk.blocks(staged)
    elif exact:
        walk.exact_items()
    elif is_range and not coarsens and walk.covers_range():
        walk.single_items()
    elif function.local_size is None:
        walk.items(tile)
    else:
        walk.groups(function.local_size)
    walk.reductions.finish(walk.group)
    if frame.local_bytes > dialect.max_local_bytes:
        raise DeviceLimitError(
            f"kernel {function.name} needs {frame.local_bytes} bytes of local memory, with what "
            f"its group operations and reductions take, but {dialect.backend} ({dialect.arch}) has "
            f"{dialect.max_local_bytes}: make its local arrays smaller"
        )
    geometry = replace(frame.geometry, local_bytes=frame.local_bytes * frame.asks_for_local_memory)
    resources = Resources(local_bytes=frame.local_bytes)
    code = Code(b"", frame.entry, geometry, walk.reductions.scratch_bytes, resources=resources)
    return frame.finish(), replace(code, pointers=frame.pointers)


def _geometry(
    dialect: Dialect, function: ir.Function, survey: GpuFacts, tile: Coarsening
) -> Geometry:
    block, one_row = None, False
    threads = _REDUCING_THREADS if function.reductions else dialect.range_threads
    threads = min(threads, 1 << dialect.max_group_size.bit_length() - 1)
    widest = threads, threads, threads
    if function.local_size is not None or function.ndim == 0:
        x, y, z = (*reversed(function.local_size or ()), 1, 1, 1)[:3]
        block, threads = (x, y, z), x * y * z
        may_shuffle = dialect.shuffles and (survey.communicates or bool(function.reductions))
        one_row = z > _MAX_BLOCK_DEPTH or (may_shuffle and not dialect.subgroups_span_rows)
        widest = (threads, 1, 1) if one_row else block
    x, y, z = (
        min(limit, dialect.max_grid_threads // size)
        for limit, size in zip(dialect.max_grid, widest, strict=True)
    )
    max_blocks = reductions.MAX_BLOCKS if function.reductions else 0
    return Geometry(threads, tile.items, block, (x, y, z), max_blocks, one_row=one_row)


class _Walk:
    """The loops around a kernel's body. They count in unsigned numbers of the index's width."""

    def __init__(self, frame: Frame) -> None:
        self.group = collectives.for_frame(frame)
        self.reductions = reductions.Reductions(frame, self._step)
        self._frame = frame
        self._ndim = frame.function.ndim
        self._type = UNSIGNED[frame.index_type.bits]

    def _step(self, step: ir.Routine, states: list[Value]) -> list[Value]:
        return ItemLowering(self._frame, {}, self.group, self.reductions).inline(step, states)

    def items(self, tile: Coarsening) -> None:
        """Walk a range, a tile at a time."""
        frame = self._frame
        with ExitStack() as loops:
            origins: list[Value] = []
            for axis in reversed(range(self._ndim)):
                span = frame.apply("mul", self._index("threads", axis), tile.items[axis])
                run = (tile.run, tile.rows, tile.planes)[axis]
                within = frame.apply("mul", self._index("thread", axis), run)
                start = frame.apply("mul", self._index("block", axis), span)
                start = frame.apply("add", start, within)
                step = frame.apply("mul", self._index("blocks", axis), span)
                least_span = tile.items[axis] * (frame.block[axis] if frame.block else 1)
                stop = self._extent(axis)
                origins.insert(0, self._enter(loops, axis, least_span, start, stop, step))
            if tile == Coarsening():
                self._one_item(origins)
            elif self._ndim == 1:
                self._line(tile, origins)
            else:
                self._rows(tile, origins)

    def covers_range(self) -> bool:
        return all(self._covers(axis, 1) for axis in range(self._ndim))

    def exact_items(self) -> None:
        self._one_item([self._place(axis) for axis in range(self._ndim)])

    def _place(self, axis: int) -> Value:
        frame = self._frame
        if (told := frame.dialect.global_index(frame.out, axis)) is not None:
            return cast(frame.out, told, self._type)
        first = frame.apply("mul", self._index("block", axis), self._index("threads", axis))
        return frame.apply("add", first, self._index("thread", axis))

    def single_items(self) -> None:
        """Give each thread one item, for a driver that makes vectors of neighbouring threads.

        The test for the range's end would mask every access, which costs a light kernel more than
        its work. So such a kernel has a second copy, for blocks that lie wholly within the range.
        """
        frame, place = self._frame, [self._place(axis) for axis in range(self._ndim)]
        is_whole = is_inside = constant(ir.Type.BOOL, 1)
        for axis in range(self._ndim):
            threads, extent = self._index("threads", axis), self._extent(axis)
            first = frame.apply("mul", self._index("block", axis), threads)
            fits = frame.test("le", frame.apply("add", first, threads), extent)
            is_whole = frame.apply("and", is_whole, fits)
            is_inside = frame.apply("and", is_inside, frame.test("lt", place[axis], extent))
        is_edge = None
        if tiling.is_light(frame.function):
            with frame.when(is_whole):
                self._one_item(place)
            is_edge = ops.unary(frame.out, "not", is_whole)
        with frame.when(is_edge), frame.when(is_inside):
            self._one_item(place)

    def blocks(self, staged: list[staging.Rows]) -> None:
        """Walk a line of items, with each block's threads in step so as to store together."""
        frame, threads, extent = self._frame, self._frame.geometry.threads, self._extent(0)
        start, step = (frame.apply("mul", self._index(k, 0), threads) for k in ("block", "blocks"))
        flow = Dataflow(frame.function, Coarsening(), {rows.memory.slot for rows in staged})
        flow.add_item((0, 0, 0))
        with ExitStack() as loop:
            first = self._enter(loop, 0, threads, start, extent, step)
            thread, left = self._index("thread", 0), frame.apply("sub", extent, first)
            index, is_whole = frame.apply("add", first, thread), frame.test("ge", left, threads)
            with frame.when(is_whole):
                item = Interleaving(frame, flow, [index], self._number(threads), self.reductions)
                staging.store(frame, staged, first, item.write())
                if not self._covers(0, threads):
                    frame.dialect.barrier(frame.out)
            is_ragged = ops.unary(frame.out, "not", is_whole)
            with frame.when(is_ragged), frame.when(frame.test("lt", thread, left)):
                self._one_item([index])

    def _rows(self, tile: Coarsening, origins: list[Value]) -> None:
        """Run a tile's rows at once, or at the range's edges one by one, to spare them masks."""
        frame, row = self._frame, Coarsening(tile.run, tile.runs)
        flow = Dataflow(frame.function, tile)
        usual = ALWAYS if tile == row else flow.assume_usual_rows(tile)
        flow.add_tile(tile, bounded=True)
        interleaving = Interleaving(frame, flow, origins, self._width(tile), self.reductions)
        is_usual = interleaving.condition(usual)
        with frame.when(is_usual):
            interleaving.write()
        if is_usual is None:
            return
        count = self._number(tile.rows * tile.planes)
        with ExitStack() as stack:
            stack.enter_context(frame.when(ops.unary(frame.out, "not", is_usual)))
            number = stack.enter_context(frame.stride(self._number(0), count, self._number(1)))
            place = origins[:1]
            for axis, op in zip(range(1, self._ndim), ("rem", "div"), strict=False):
                place.append(frame.apply("add", origins[axis], frame.apply(op, number, tile.rows)))
                stack.enter_context(frame.when(frame.test("lt", place[axis], self._extent(axis))))
            self._rows(row, place)

    def _width(self, tile: Coarsening) -> Value:
        return self._frame.apply("mul", self._index("threads", 0), tile.run)

    def _line(self, tile: Coarsening, origins: list[Value]) -> None:
        frame, width = self._frame, self._width(tile)
        flow = Dataflow(frame.function, tile)
        flow.add_tile(tile, bounded=False)

        # One dimension has one ragged end. Taking it item by item spares all other tiles their
        # masks, and keeps every vector within its array.
        def distance(number: Value) -> Value:
            across = frame.apply("mul", frame.apply("div", number, tile.run), width)
            return frame.apply("add", across, frame.apply("rem", number, tile.run))

        count, one, extent = self._number(tile.items[0]), self._number(1), self._extent(0)
        origin = frame.apply("add", origins[0], self._head(tile.anchor))
        last = frame.apply("add", origin, distance(frame.apply("sub", count, one)))
        is_whole = frame.test("lt", last, extent)
        with frame.when(is_whole):
            Interleaving(frame, flow, [origin], width, self.reductions).write()
        with (
            frame.when(ops.unary(frame.out, "not", is_whole)),
            frame.stride(self._number(0), count, one) as number,
            frame.when(frame.test("lt", frame.apply("add", origins[0], distance(number)), extent)),
        ):
            index = frame.apply("add", origin, distance(number))
            if tile.anchor is not None:
                # What was moved past the end takes the items before the first whole line.
                past = frame.apply("sub", index, extent)
                index = ops.select(frame.out, frame.test("lt", index, extent), index, past)
            self._one_item([index])

    def _head(self, anchor: Element | None) -> Value:
        """Count the items that come before a stream's first whole cache line."""
        if anchor is None:
            return self._number(0)
        frame, size = self._frame, anchor.memory.type.bits // 8
        element = frame.apply("div", frame.slot(anchor.memory.slot, self._type), size)
        short = frame.apply("sub", self._number(-anchor.shift), element)
        return frame.apply("min", frame.apply("rem", short, _LINE_BYTES // size), self._extent(0))

    def _one_item(self, place: list[Value]) -> None:
        ids = {("global", self._ndim - 1 - axis): index for axis, index in enumerate(place)}
        ItemLowering(self._frame, ids, self.group, self.reductions).write()

    def groups(self, local_size: tuple[int, ...]) -> None:
        """Walk an ND-range, a work-group at a time."""
        frame = self._frame
        assert frame.block is not None
        is_reshaped = frame.block[: self._ndim] != local_size[::-1]
        ids: dict[tuple[str, int], Value] = {}
        with ExitStack() as loops:
            for dim, size in enumerate(local_size):
                axis = self._ndim - 1 - dim
                if is_reshaped:
                    flat = cast(frame.out, frame.flat_index("thread"), self._type)
                    local = frame.apply("div", flat, math.prod(local_size[dim + 1 :]))
                    local = frame.apply("rem", local, size)
                else:
                    local = self._index("thread", axis)
                start, step = self._index("block", axis), self._index("blocks", axis)
                stop = frame.apply("div", self._extent(axis), size)
                group = self._enter(loops, axis, size, start, stop, step)
                ids["local", dim], ids["group", dim] = local, group
                first = frame.apply("mul", group, size, exact=True)
                ids["global", dim] = frame.apply("add", first, local, exact=True)
            ItemLowering(frame, ids, self.group, self.reductions).write()
            has_local = any(memory.space == "local" for memory in frame.function.memories)
            if has_local and not all(map(self._covers, range(3), local_size[::-1])):
                # The block's next group takes over this one's local memory.
                frame.dialect.barrier(frame.out)

    def _enter(
        self, loops: ExitStack, axis: int, span: int, start: Value, stop: Value, step: Value
    ) -> Value:
        """Open the loop along an axis, where a block covers `span` items of it or more."""
        frame = self._frame
        if not self._covers(axis, span):
            seldom = not frame.geometry.max_blocks or self._ndim > 1
            return loops.enter_context(frame.stride(start, stop, step, seldom=seldom))
        if frame.function.local_size is None:
            loops.enter_context(frame.when(frame.test("lt", start, stop)))
        return start

    def _covers(self, axis: int, span: int) -> bool:
        """Say whether the grid is never cut short along an axis."""
        geometry = self._frame.geometry
        is_bounded = self._frame.function.small and not geometry.max_blocks
        return is_bounded and geometry.max_grid[axis] * span >= 2**31 - 1

    def _index(self, kind: IndexKind, axis: int) -> Value:
        return cast(self._frame.out, self._frame.index(kind, axis), self._type)

    def _extent(self, axis: int) -> Value:
        return self._frame.slot(self._ndim - 1 - axis, self._type)

    def _number(self, number: int) -> Value:
        return constant(self._type, number)
