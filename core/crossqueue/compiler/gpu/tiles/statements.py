"""One tile's statements, as each thread runs them. All threads compute the same scalars."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.collectives import Collectives
from crossqueue.compiler.gpu.frame import Cell
from crossqueue.compiler.gpu.reductions import Reductions
from crossqueue.compiler.gpu.statements import ItemLowering
from crossqueue.compiler.gpu.tiles import elementwise, flight, layouts, pressure
from crossqueue.compiler.gpu.tiles.block import ALIGNMENT, Block
from crossqueue.compiler.gpu.tiles.exchanges import Exchanges
from crossqueue.compiler.gpu.tiles.flight import Flight
from crossqueue.compiler.gpu.tiles.layouts import Layout, Registers
from crossqueue.compiler.gpu.tiles.panels import Panel
from crossqueue.compiler.gpu.tiles.planning import Plan
from crossqueue.compiler.gpu.tiles.products import Multiplier, Operands
from crossqueue.compiler.gpu.tiles.rings import NO_STAGE, Rings
from crossqueue.compiler.gpu.tiles.windows import Window
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles import uses, views
from crossqueue.compiler.traversal import assigned, orders

_ONCE = (ir.Store, ir.Atomic, ir.Combine, ir.Foreign, ir.Output)


class Role(ItemLowering):
    def __init__(
        self,
        plan: Plan,
        block: Block,
        rings: Rings,
        ids: Mapping[tuple[str, int], Value],
        group: Collectives,
        reductions: Reductions,
    ) -> None:
        super().__init__(block.frame, ids, group, reductions)
        self._plan = plan
        self._block = block
        self._rings = rings

    def _window(self, stmt: ir.TileLoad | ir.TileStore) -> Window:
        return Window(self._frame, stmt, self._plan.facts[id(stmt)], self._value)

    def _early_loads(self, loop: ir.For) -> list[tuple[ir.Assign, ir.Expr]]:
        return []


class Loader(Role):
    """Runs ahead of the workers, through what their early loads depend on."""

    def write(self) -> None:
        self._run(self._plan.skeleton or [])

    def _statement(self, stmt: ir.Stmt) -> None:
        if isinstance(stmt, ir.TileLoad):
            self._rings.fill_early(self._plan.residents[stmt.tile], self._window(stmt))
        else:
            super()._statement(stmt)


class Worker(Role):
    def write_tile(self, is_repeated: bool) -> None:
        """`is_repeated` says that the block may go on to another."""
        plan, frame = self._plan, self._frame
        self._is_repeated = is_repeated
        self._turns: list[ir.TileProduct] = []
        """The present loop's products, if teams take turns at them."""
        self._has_turn = False
        self._block = self._block._replace(
            barrier=functools.partial(self._meet, self._block.barrier)
        )
        self._exchanges = Exchanges(self._block, self._group.shuffle)
        self._values: dict[ir.Tile, Registers] = {}
        self._variables: dict[ir.Tile, dict[int, Cell]] = {
            tile: {index: frame.cell(tile.type) for index in layouts.indices(layout, tile.bits)}
            for tile, layout in plan.layouts.items()
            if not plan.uses.span(tile)
        }
        self._panels: dict[ir.Tile, Panel] = {}
        self._awaited: list[ir.Tile] = []
        """Early loads that nothing has read yet. Waiting late leaves longer runs of plain code."""
        self._stages: dict[ir.Tile, Value] = {}
        """What to release for each early load."""
        self._late: dict[ir.Tile, Cell] = {}
        """The same, for those that the next turn of their loop releases."""
        self._flight: Flight | None = None
        self._lagging: dict[int, Flight] = {}
        """By the id of a loop's body, what is in flight at its start and at its end."""
        self._is_filling = False
        """Some thread may not have finished its part of a load to local memory."""
        self.write()

    # Order

    def _body(self, body: list[ir.Stmt], then: str) -> None:
        self._flight = lagging = self._lagging.get(id(body))
        for position, stmt in enumerate(body):
            if self._flight and not self._flight.allows(stmt):
                self._land()
            if not isinstance(stmt, ir.Assign | ir.TileLoad):
                self._finish_filling()
            if isinstance(stmt, ir.Exit):
                then = self._exits[stmt.label]
                break
            for tile in [each for each in self._awaited if uses.reads(stmt, each)]:
                self._awaited.remove(tile)
                self._panels[tile], self._stages[tile] = self._rings.take(
                    self._plan.residents[tile]
                )
            self._exchanges.is_repeated = self._is_repeated or self._plan.uses.in_loop(stmt)
            self._statement(stmt)
            self._release_after(body, position)
        self._finish_filling()
        if not lagging:
            self._land()
        self._flight = None
        self._set_turn(bool(self._turns))
        self._out.jump(then)

    def _count(self, loop: ir.For) -> None:
        if found := flight.lagging(self._plan, loop):
            cells = {tile: self._frame.cell(Type.U32, NO_STAGE) for tile in found[1]}
            self._late |= cells
            releases = [functools.partial(self._release_late, tile) for tile in cells]
            self._lagging[id(loop.body)] = Flight(found[0], [*releases])
        self._turns = flight.in_turns(self._plan, loop)
        self._set_turn(bool(self._turns))
        super()._count(loop)
        self._set_turn(False)
        self._turns = []

    def _after_last_turn(self, loop: ir.For) -> None:
        self._flight = self._lagging.get(id(loop.body))
        self._land()

    def _set_turn(self, is_wanted: bool) -> None:
        """Wait for the team's turn at the matrix units, or pass it on."""
        pipeline = self._plan.unit.pipeline
        if pipeline and is_wanted != self._has_turn:
            (pipeline.take_turn if is_wanted else pipeline.pass_turn)(self._block)
            self._has_turn = is_wanted

    def _meet(self, barrier: Callable[[], None]) -> None:
        self._set_turn(False)  # The others may need it to get here.
        barrier()

    def _release_late(self, tile: ir.Tile) -> None:
        free = self._frame.get(self._late[tile])
        self._rings.release(self._plan.residents[tile], free, may_be_none=True)

    def _release_after(self, body: list[ir.Stmt], position: int) -> None:
        for tile, free in list(self._stages.items()):
            span = self._plan.uses.span(tile)
            if span and span[0] is body and span[2] == position:
                del self._stages[tile]
                release = functools.partial(self._rings.release, self._plan.residents[tile], free)
                if tile in self._late:
                    self._frame.set(self._late[tile], free)
                elif self._flight:
                    self._flight.releases.append(release)
                else:
                    release()

    def _land(self, *, is_followed: bool = False) -> None:
        """Wait for the product in flight, but not for its next turn if that has followed it."""
        if self._flight is None:
            return
        (product, releases), self._flight = self._flight, None
        multiplier = self._plan.products[id(product)][0]
        if is_followed:
            multiplier.wait(self._block, {}, 1)
        else:
            self._set(product.tile, multiplier.wait(self._block, self._get(product.tile), 0))
        for release in releases:
            release()

    def _finish_filling(self) -> None:
        if self._is_filling:
            self._is_filling = False
            self._block.barrier()

    def _statement(self, stmt: ir.Stmt) -> None:
        block, plan = self._block, self._plan
        writes = isinstance(stmt, (*_ONCE, ir.TileStore))
        is_fenced = orders(stmt) or (writes and plan.effects.is_contested(stmt))
        if is_fenced:
            block.barrier()
        match stmt:
            case ir.TileLoad():
                self._load(stmt)
            case ir.TileStore():
                self._store(stmt)
            case ir.TileMap():
                self._map(stmt)
            case ir.TileFold():
                self._fold(stmt)
            case ir.TileProduct():
                self._product(stmt)
            case ir.TileItem():
                self._assign(stmt.var, self._read(stmt.value, layouts.padded((), block.bits))[0])
            case ir.Store(memory=ir.Memory(space="private")):
                super()._statement(stmt)
            case _ if writes:
                self._once(stmt)
            case _:
                super()._statement(stmt)
        if is_fenced:
            block.barrier()

    def _once(self, stmt: ir.Stmt) -> None:
        """Have the first thread run a statement, and tell the others its result."""
        frame, block = self._frame, self._block
        with frame.when(frame.test("eq", block.thread, 0)):
            super()._statement(stmt)
        if var := assigned(stmt):
            panel = Panel(var.type, self._exchanges.borrow(8), ())
            everyone = layouts.padded((), block.bits)
            panel.write(block, everyone, {0: self._value(var)})
            block.barrier()
            self._assign(var, panel.read(block, everyone, [0])[0])

    # Tiles in registers

    def _get(self, tile: ir.Tile) -> Registers:
        if tile not in self._variables:
            return self._values[tile]
        return {index: self._frame.get(cell) for index, cell in self._variables[tile].items()}

    def _set(self, tile: ir.Tile, registers: Registers, layout: Layout | None = None) -> None:
        if layout is not None:
            own = self._plan.layouts[tile]
            registers = self._exchanges.viewed(registers, layout, views.whole(tile), own)
        self._values[tile] = registers
        for index, cell in self._variables.get(tile, {}).items():
            self._frame.set(cell, registers[index])

    def _read(self, view: ir.View, layout: Layout) -> Registers:
        if view.tile:
            held = self._plan.layouts[view.tile]
            return self._exchanges.viewed(self._get(view.tile), held, view, layout)
        frame, bits = self._frame, views.through(view, layout)
        own, varying = self._block.place(bits), layouts.mask(bits)
        own = frame.apply("xor", own, view.flips & varying)._replace(type=Type.I32)
        place = functools.cache(lambda source: frame.apply("add", own, source & ~varying, True))
        return {n: place(views.source(view, n)) for n in layouts.indices(layout, len(view.bits))}

    def _load(self, stmt: ir.TileLoad) -> None:
        plan, tile = self._plan, stmt.tile
        if (resident := plan.residents.get(tile)) is None:
            self._set(tile, self._window(stmt).load(self._block, plan.layouts[tile]))
        elif resident.is_early:
            self._awaited.append(tile)
        else:
            self._land()
            if not self._is_filling:
                self._block.barrier()
            self._panels[tile] = self._rings.fill_now(resident, self._window(stmt))
            self._is_filling = True

    def _store(self, stmt: ir.TileStore) -> None:
        plan, window = self._plan, self._window(stmt)
        if id(stmt) in plan.staged and (layout := plan.held(stmt.value)) is not None:
            registers = self._read(stmt.value, layout)
            plan.unit.store_in_bulk(self._block, window, layout, registers, plan.staging)
        else:
            layout = plan.store_layout(stmt)
            window.store(self._block, layout, self._read(stmt.value, layout))

    def _map(self, stmt: ir.TileMap) -> None:
        tile, layout = stmt.tile, self._plan.layouts[stmt.tile]
        operands = [self._read(view, layout) for view in stmt.operands]
        scalars, indices = list(map(self._value, stmt.scalars)), layouts.indices(layout, tile.bits)
        rows = [(*(each[index] for each in operands), *scalars) for index in indices]
        call = functools.partial(self._call, inlining="")
        results = elementwise.mapped(self._frame, call, stmt.routine, rows)
        self._set(tile, dict(zip(indices, results, strict=True)))

    def _fold(self, stmt: ir.TileFold) -> None:
        plan, view = self._plan, stmt.value
        count, layout = len(view.bits) - stmt.tile.bits, plan.held(view)
        if layout is None or None in view.bits:
            layout = plan.coalesced(None, len(view.bits))
        totals = self._exchanges.folded(stmt.op, self._read(view, layout), layout, count)
        self._set(stmt.tile, totals, layouts.folded(layout, count))

    # Products

    def _product(self, stmt: ir.TileProduct) -> None:
        plan, block = self._plan, self._block
        multiplier, layout = plan.products[id(stmt)]
        left_layout = multiplier.left_layout(layout)
        sides: dict[bool, Panel | Registers] = {}
        for is_left, view in ((True, stmt.left), (False, stmt.right)):
            if view.tile in self._panels:
                sides[is_left] = self._panels[view.tile].through(view)
            elif is_left and left_layout is not None:
                sides[is_left] = self._read(view, left_layout)
        is_prompt = not multiplier.is_asynchronous or len(sides) < 2
        if is_prompt:
            self._land()
        addend = self._read(stmt.addend, layout) if stmt.addend else None
        sides |= self._staged(multiplier, [side for side in (True, False) if side not in sides])
        right = sides[False]
        assert isinstance(right, Panel)
        if self._turns and stmt is self._turns[-1]:
            self._set_turn(True)
        sums = multiplier.multiply(block, layout, Operands(sides[True], right, addend))
        if self._turns and stmt is self._turns[0]:
            self._set_turn(False)
        is_behind = self._flight is not None and self._flight.product is not stmt
        if is_prompt or is_behind or plan.layouts[stmt.tile] != layout:
            sums = multiplier.wait(block, sums, 0)
            self._land()
            self._set(stmt.tile, sums, layout)
        else:
            self._land(is_followed=True)
            self._set(stmt.tile, sums)
            self._flight = Flight(stmt, [])

    def _staged(self, multiplier: Multiplier, sides: list[bool]) -> dict[bool, Panel]:
        """Put a product's left or right operands in local memory, from registers."""
        plan, product, parts, end = self._plan, multiplier.product, [], 0
        for is_left in sides:
            view = product.left if is_left else product.right
            layout = plan.held(view)
            if layout is None or None in view.bits:
                layout = plan.coalesced(None, len(view.bits))
            depth = multiplier.arrangement(is_left, True).inner
            arrangement = multiplier.arrangement(is_left, 0 in views.through(view, depth))
            parts.append((is_left, arrangement, end, layout, self._read(view, layout)))
            end += pressure.nbytes(ir.Tile(view.type, "", len(view.bits)))
            end += -end % ALIGNMENT
        start, found = self._exchanges.borrow(end) if parts else 0, {}
        for is_left, arrangement, offset, layout, registers in parts:
            found[is_left] = arrangement.panel(multiplier.type, start + offset)
            found[is_left].write(self._block, layout, registers)
        if parts:
            self._rings.publish()
            self._block.barrier()
        return found
