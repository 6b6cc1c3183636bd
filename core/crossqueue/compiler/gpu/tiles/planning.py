"""The choices for one tile kernel: its threads, its layouts, and what lies in local memory."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.frontend.diagnostics import DeviceLimitError
from crossqueue.compiler.gpu.alignment import Alignments
from crossqueue.compiler.gpu.dialect import Dialect
from crossqueue.compiler.gpu.tiles import assignment, layouts, pressure
from crossqueue.compiler.gpu.tiles.block import ALIGNMENT
from crossqueue.compiler.gpu.tiles.effects import Effects
from crossqueue.compiler.gpu.tiles.layouts import Layout
from crossqueue.compiler.gpu.tiles.panels import Arrangement
from crossqueue.compiler.gpu.tiles.units import Roles, TileUnit
from crossqueue.compiler.gpu.tiles.windows import Facts
from crossqueue.compiler.ranges import Ranges
from crossqueue.compiler.tiles import uses, views
from crossqueue.compiler.tiles.views import log2
from crossqueue.compiler.traversal import orders, walk

MAX_STAGES = 8
SIGNAL_BYTES = 8
_LOADERS = 128
_BOX_BYTES = 16
_ELEMENT_BITS = 4
"""With no product, a thread has so many bits' worth of the largest tile, or 4 vectors if more."""
_MOST_ELEMENT_BITS = 6
_USUAL_THREAD_BITS = 8
_SPARE_REGISTERS = 28
"""For addresses, counters, and the steps of an elementwise operation."""
_SECTOR_BYTES = 32
_LINE_BYTES = 128

Transport: TypeAlias = Literal["bulk", "asynchronous", "threads"]


@dataclass(eq=False)
class Ring:
    """Stages that some loads take in turn. No two of those are alive together."""

    nbytes: int
    transport: Transport
    is_in_loop: bool
    stages: int = 1
    start: int = 0
    signals: int = 0


@dataclass
class Resident:
    """A tile that is loaded straight to local memory, since only products read it."""

    load: ir.TileLoad
    arrangement: Arrangement
    ring: Ring
    is_early: bool = False
    """The loaders fill it. Otherwise the workers do, when they come to it."""


class Plan:
    def __init__(self, dialect: Dialect, unit: TileUnit, function: ir.Function) -> None:
        self.unit = unit
        self.function = function
        self.uses = uses.Uses(function.body)
        self.effects = Effects(function, self.uses)
        self._dialect = dialect
        self._statements = [s for s in walk(function.body) if isinstance(s, ir.TileStmt)]
        self._is_ordered = any(map(orders, walk(function.body)))
        self.facts = self._find_facts()
        """By the id of each load and store."""
        self._multipliers = {
            id(s): unit.multiplier(s) for s in self._statements if isinstance(s, ir.TileProduct)
        }
        self.residents = self._find_residents()
        self.skeleton = self._share_out_loads()
        """What the loaders run, if there are any."""
        self._peak = pressure.peak(function.body, self.uses, self.residents)
        self.thread_bits = self._count_threads()
        self.lane_bits = min(
            log2(dialect.subgroup_size if dialect.shuffles else 32), self.thread_bits
        )
        by_rows = len(self._multipliers) > 1 or any(
            isinstance(stmt, ir.TileFold) for stmt in self._statements
        )
        self.products = {
            key: (multiplier, multiplier.layout(self.thread_bits, by_rows))
            for key, multiplier in self._multipliers.items()
        }
        self.layouts = assignment.assign(
            self._statements, self.residents, self.products, self.coalesced
        )
        self.rings = list(dict.fromkeys(each.ring for each in self.residents.values()))
        self.early_rings = list(
            dict.fromkeys(e.ring for e in self.residents.values() if e.is_early)
        )
        self.staged = {
            id(stmt): nbytes
            for stmt in self._statements
            if isinstance(stmt, ir.TileStore) and (nbytes := self._staging_bytes(stmt))
        }
        """The stores that go through local memory of their own, at `staging`."""
        self.staging = range(0)

    @property
    def roles(self) -> Roles:
        by_threads = any(ring.transport != "bulk" for ring in self.early_rings)
        loaders = _LOADERS if self.skeleton else 0
        return Roles(
            1 << self.thread_bits, loaders, self._peak // 4 >> self.thread_bits, by_threads
        )

    def _find_facts(self) -> dict[int, Facts]:
        alignments = Alignments(self.function.body, always=True)
        ranges, found = Ranges.within(self.function), {}
        for stmt in self._statements:
            if isinstance(stmt, ir.TileLoad | ir.TileStore):
                size = stmt.memory.type.bits // 8
                known = min(alignments.zeros_of(stmt.origin[-1]), log2(stmt.shape[-1]))
                known = known if stmt.axes else 0
                widest = log2(max(min(self._dialect.vector_bytes, _BOX_BYTES) // size, 1))
                signs = tuple(ranges.of(each)[0] < 0 for each in stmt.origin)
                found[id(stmt)] = Facts(min(known, widest), size << known >= _BOX_BYTES, signs)
        return found

    def coalesced(self, access: ir.Stmt | None, bits: int) -> Layout:
        """Give the layout that suits a load or a store, or else any tile of so many bits."""
        row, vector = bits, range(2, 5)
        if isinstance(access, ir.TileLoad | ir.TileStore):
            line = log2(_LINE_BYTES * 8 // access.memory.type.bits)
            row, vector = log2(access.shape[-1]), range(self.facts[id(access)].vector_bits, line)
        return layouts.coalesced(bits, row, vector, self.lane_bits, self.thread_bits)

    def held(self, view: ir.View) -> Layout | None:
        """Give a layout in which the threads already have a view."""
        return layouts.of_view(view, self.layouts[view.tile]) if view.tile else None

    def store_layout(self, store: ir.TileStore) -> Layout:
        """Give the tile's own layout, unless a sub-group would then write parts of sectors."""
        best, own = self.coalesced(store, len(store.value.bits)), self.held(store.value)
        if own is None or None in store.value.bits:
            return best
        run = min([self.facts[id(store)].vector_bits, *(bit for bit in own if bit is not None)])
        while run in own[: self.lane_bits]:
            run += 1
        wanted = min(log2(_SECTOR_BYTES * 8 // store.value.type.bits), log2(store.shape[-1]))
        return own if run >= wanted or len(store.value.bits) <= self.thread_bits else best

    def _staging_bytes(self, store: ir.TileStore) -> int:
        layout = self.held(store.value)
        if (
            layout is None
            or not self.skeleton
            or self._is_ordered
            or self.effects.is_contested(store)
        ):
            return 0
        return self.unit.staging_bytes(store, self.facts[id(store)], layout)

    # What is loaded straight to local memory

    def _find_residents(self) -> dict[ir.Tile, Resident]:
        found = {}
        for load in self._statements:
            if isinstance(load, ir.TileLoad) and self.uses.span(load.tile):
                wishes = {
                    self._wish(load, reader, position)
                    for reader in self.uses.readers[load.tile]
                    for position, view in enumerate(uses.read(reader))
                    if view.tile == load.tile
                }
                if len(wishes) == 1 and (arrangement := wishes.pop()):
                    ring = Ring(pressure.nbytes(load.tile), "threads", self.uses.in_loop(load))
                    found[load.tile] = Resident(load, arrangement, ring)
        return found

    def _wish(self, load: ir.TileLoad, reader: ir.Stmt, position: int) -> Arrangement | None:
        """Say how a reader would have a loaded tile arranged."""
        view = uses.read(reader)[position]
        is_all = not view.flips and set(view.bits) == set(range(load.tile.bits))
        if not (isinstance(reader, ir.TileProduct) and position < 2 and is_all):
            return None
        multiplier = self._multipliers[id(reader)]
        by_depth = multiplier.arrangement(position == 0, True)
        is_by_depth = 0 in views.through(view, by_depth.inner[:1])
        inner, outer = multiplier.arrangement(position == 0, is_by_depth)
        return Arrangement(*(tuple(view.bits[b] or 0 for b in bits) for bits in (inner, outer)))

    def _share_out_loads(self) -> list[ir.Stmt] | None:
        """Leave to the loaders each load that they can make early, if one is in a loop."""
        early = [each for each in self.residents.values() if self._may_be_early(each.load)]
        skeleton = None
        if self.unit.pipeline and any(each.ring.is_in_loop for each in early):
            skeleton = self.effects.skeleton([each.load for each in early])
        for each in early if skeleton else ():
            each.is_early, each.ring.transport = True, self._transport(each)
        # Lists of statements that are equally deep never run together, so they share.
        rings: dict[object, Ring] = {}
        counts: Counter[object] = Counter()
        for each in self.residents.values():
            places, ring = self.uses.places[id(each.load)], each.ring
            kind = len(places), ring.nbytes, ring.transport, ring.is_in_loop, each.is_early
            counts[kind, id(places[-1][0])] += 1
            each.ring = rings.setdefault((kind, counts[kind, id(places[-1][0])]), ring)
        return skeleton

    def _may_be_early(self, load: ir.TileLoad) -> bool:
        span = self.uses.span(load.tile)
        assert span is not None
        if self.function.reductions or self._is_ordered or self.effects.is_written(load.memory):
            return False
        body, first, last = span
        return not any(map(uses.leaves, body[first : last + 1]))

    def _transport(self, resident: Resident) -> Transport:
        load, facts, pipeline = resident.load, self.facts[id(resident.load)], self.unit.pipeline
        run = log2(_BOX_BYTES * 8 // load.tile.type.bits)
        is_zero = isinstance(load.fill, ir.Const) and repr(float(load.fill.value)) == "0.0"
        if not (facts.is_boxed and is_zero) or resident.arrangement.inner[:run] != (*range(run),):
            return "threads"
        assert pipeline is not None
        return "bulk" if pipeline.is_bulk(load, facts, resident.arrangement) else "asynchronous"

    # Limits

    def _count_threads(self) -> int:
        unit, pipeline = self.unit, self.unit.pipeline if self.skeleton else None
        # A little may spill, so that a tile of all the registers can have its rows' totals too.
        if self._peak > unit.register_bytes * 17 // 16:
            raise self.refusal("registers", self._peak, unit.register_bytes * 17 // 16)
        most = pipeline.max_thread_bits if pipeline else log2(self._dialect.max_group_size)
        multipliers = self._multipliers.values()
        least = max(
            [log2(self._dialect.subgroup_size), *(m.least_thread_bits for m in multipliers)]
        )
        largest = max((tile.bits for tile in self.uses.makers), default=0)
        vector = max((each.vector_bits for each in self.facts.values()), default=0)
        own = max(_ELEMENT_BITS, min(vector + 2, 5))
        wished = max(largest - own, min(largest - 4, 6), min(largest - 2, 5))
        if vector:  # With fewer threads, each thread's own costs are shared among more elements.
            wished = min(wished, max(_USUAL_THREAD_BITS, largest - _MOST_ELEMENT_BITS))
        wished = max((each.thread_bits() for each in multipliers), default=wished)
        if len(multipliers) == 1:  # More threads pay only where they have other work to overlap.
            wished = min(wished, _USUAL_THREAD_BITS)
        wished = min(max(wished, least), most)

        def spilt(bits: int) -> int:
            own = min(unit.register_bytes // 4 >> bits, unit.max_registers)
            own = pipeline.registers(1 << bits) if pipeline else own
            return max(self._peak // 4 - (own - _SPARE_REGISTERS << bits), 0)

        choices = range(min(least, wished), most + 1)
        return min(choices, key=lambda bits: (spilt(bits), abs(bits - wished)))

    def place(self, borrowed: int) -> int:
        """Give each ring its stages and its place, and count the bytes with `borrowed` left out."""
        room = self._dialect.max_local_bytes - borrowed
        for ring in self.rings:
            ring.stages = 1
        in_loops = [ring for ring in self.early_rings if ring.is_in_loop]
        if self._pack() + sum(ring.nbytes for ring in in_loops) > room:
            self.staged.clear()
        if self._pack() > room:
            needed = self._pack() + borrowed
            raise self.refusal("local memory", needed, self._dialect.max_local_bytes)
        outside = [ring for ring in self.early_rings if not ring.is_in_loop]
        for rings in (in_loops, outside, *[in_loops] * (MAX_STAGES - 2)):
            for ring in rings:
                ring.stages += 1
            if self._pack() > room:
                for ring in rings:
                    ring.stages -= 1
        return self._pack()

    def _pack(self) -> int:
        end = 0
        for ring in self.rings:
            ring.nbytes += -ring.nbytes % (ALIGNMENT if self.unit.pipeline else _BOX_BYTES)
            ring.start, end = end, end + ring.stages * ring.nbytes
        self.staging = range(end, end + max(self.staged.values(), default=0))
        end = self.staging.stop
        for ring in self.early_rings:
            ring.signals, end = end, end + 2 * SIGNAL_BYTES * ring.stages
        return end

    def refusal(self, what: str, needed: int, limit: int) -> DeviceLimitError:
        dialect, factor = self._dialect, 1 << (-(-needed // limit) - 1).bit_length()
        read = (len(view.bits) for stmt in self._statements for view in uses.read(stmt))
        count = 1 << max([*read, *(tile.bits for tile in self.uses.makers)], default=0)
        windows = (s.shape for s in self._statements if isinstance(s, ir.TileLoad | ir.TileStore))
        shapes = self.function.tile_shape or (), *windows
        example = f"{max(count // factor, 1)} for the {count} of the largest"
        if largest := next((each for each in shapes if math.prod(each) == count), None):
            example = f"{views.shrunk(largest, factor)} for {largest}"
        return DeviceLimitError(
            f"the tiles of kernel {self.function.name} need {needed} bytes of {what}, but a block "
            f"of {dialect.backend} ({dialect.arch}) has {limit}: give each tile {factor} times "
            f"fewer elements, as in {example}"
        )
