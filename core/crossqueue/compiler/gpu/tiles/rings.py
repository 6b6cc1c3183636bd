"""Filling the stages of rings in local memory, and taking turns at them."""

from __future__ import annotations

from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.dialect import Pointer
from crossqueue.compiler.gpu.frame import Cell, word
from crossqueue.compiler.gpu.tiles import layouts
from crossqueue.compiler.gpu.tiles.block import Block
from crossqueue.compiler.gpu.tiles.panels import Panel
from crossqueue.compiler.gpu.tiles.planning import SIGNAL_BYTES, Plan, Resident, Ring
from crossqueue.compiler.gpu.tiles.windows import Window
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles.views import log2

NO_STAGE = word(0)
"""No "free" signal has this offset."""
_BATCH_BITS = 4
"""A thread that copies has so many bits' worth of words on their way at once."""


class _Stage(NamedTuple):
    panel: Panel
    full: Pointer
    free: Value
    """The signal's offset."""
    parity: Value


class Rings:
    """One kind of thread's place in each ring."""

    def __init__(self, plan: Plan, block: Block) -> None:
        self._plan = plan
        self._block = block
        self._frame = frame = block.frame
        self._places: dict[Ring, tuple[Cell, Cell]] = {
            ring: (frame.cell(ir.Type.U32, word(0)), frame.cell(ir.Type.U32, word(0)))
            for ring in plan.early_rings
        }
        multipliers = (multiplier for multiplier, _ in plan.products.values())
        self._publishes = any(multiplier.must_publish for multiplier in multipliers)

    def _next(self, resident: Resident) -> _Stage:
        frame, ring = self._frame, resident.ring
        cells = self._places[ring]
        number, parity = map(frame.get, cells)
        is_last = frame.test("eq", number, ring.stages - 1)
        frame.set(cells[0], ops.select(frame.out, is_last, word(0), frame.apply("add", number, 1)))
        frame.set(cells[1], ops.select(frame.out, is_last, frame.apply("xor", parity, 1), parity))
        start = frame.apply("add", frame.apply("mul", number, ring.nbytes), ring.start)
        full = frame.apply("add", frame.apply("mul", number, 2 * SIGNAL_BYTES), ring.signals)
        panel = resident.arrangement.panel(resident.load.tile.type, start)
        free = frame.apply("add", full, SIGNAL_BYTES)
        return _Stage(panel, self._block.local.at(full), free, parity)

    def take(self, resident: Resident) -> tuple[Panel, Value]:
        """As a worker, wait for a load. Give it, and what to `release` afterwards."""
        assert self._plan.unit.pipeline is not None
        stage = self._next(resident)
        self._plan.unit.pipeline.wait(self._frame, stage.full, stage.parity)
        if resident.ring.transport == "asynchronous":
            self.publish()
        return stage.panel, stage.free

    def release(self, resident: Resident, free: Value, *, may_be_none: bool = False) -> None:
        frame, block, pipeline = self._frame, self._block, self._plan.unit.pipeline
        assert pipeline is not None
        others = (1 << _spoken_for(resident.ring, block)) - 1
        leads = frame.test("eq", frame.apply("and", block.thread, others), 0)
        if may_be_none:
            leads = frame.apply("and", leads, frame.test("ne", free, NO_STAGE))
        pipeline.arrive(frame, block.local.at(free), leads)

    def fill_early(self, resident: Resident, window: Window) -> None:
        """As a loader, make a load once its stage is free."""
        frame, block, pipeline = self._frame, self._block, self._plan.unit.pipeline
        assert pipeline is not None
        stage, transport = self._next(resident), resident.ring.transport
        is_alone = transport == "bulk" and self._plan.roles.copies_by_threads
        with frame.when(frame.test("eq", block.thread, 0) if is_alone else None):
            pipeline.wait(frame, block.local.at(stage.free), frame.apply("xor", stage.parity, 1))
            if transport == "bulk":
                pipeline.load_in_bulk(block, window, stage.panel, stage.full)
            elif transport == "asynchronous":
                self._copy(window, stage.panel, is_asynchronous=True)
                pipeline.arrive_after_copies(frame, stage.full)
            else:
                self._copy(window, stage.panel, is_asynchronous=False)
                self.publish()
                pipeline.arrive(frame, stage.full, None)

    def fill_now(self, resident: Resident, window: Window) -> Panel:
        """As a worker, make a load that the others will see after a barrier."""
        panel = resident.arrangement.panel(resident.load.tile.type, resident.ring.start)
        self._copy(window, panel, is_asynchronous=False)
        self.publish()
        return panel

    def publish(self) -> None:
        if self._publishes:
            self._plan.unit.publish(self._frame)

    def _copy(self, window: Window, panel: Panel, *, is_asynchronous: bool) -> None:
        block, vector, pipeline = self._block, window.facts.vector_bits, self._plan.unit.pipeline
        words = max(vector + log2(window.type.bits) - 5, 0)
        batch = max(_BATCH_BITS - words, 0) + is_asynchronous
        turns = max(window.bits - vector - block.bits - batch, 0)
        threads = layouts.padded(range(vector, window.bits), block.bits)
        layout = (*threads, *range(window.bits - turns, window.bits))
        with block.turns(turns) as turn:
            if not (is_asynchronous and pipeline):
                panel.write(turn, layout, window.load(turn, layout))
                return
            with block.frame.when(turn.is_first(layout)):
                target = panel.pointers(turn, layout)
                for indices, pointer, is_inside in window.reaches(turn, layout):
                    pipeline.copy(block.frame, target(indices[0]), pointer, is_inside)


def _spoken_for(ring: Ring, block: Block) -> int:
    """Give the bits of the workers that one of them frees a stage for.

    Race checkers follow the threads that fill a stage, and would not know that one spoke for more.
    """
    return block.lane_bits if ring.transport == "bulk" else 0


def start_signals(plan: Plan, block: Block) -> None:
    """Begin a kernel that has loaders."""
    frame, pipeline, roles = block.frame, plan.unit.pipeline, plan.roles
    assert pipeline is not None
    for ring in plan.early_rings:
        with frame.when(frame.test("lt", block.thread, ring.stages)):
            full = frame.apply("mul", block.thread, 2 * SIGNAL_BYTES)
            counts = (
                1 if ring.transport == "bulk" else roles.loaders,
                roles.workers >> _spoken_for(ring, block),
            )
            for number, arrivals in enumerate(counts):
                offset = frame.apply("add", full, ring.signals + number * SIGNAL_BYTES)
                pipeline.start_signal(frame, block.local.at(offset), arrivals)
    pipeline.signals_started(frame)
    frame.dialect.barrier(frame.out)
