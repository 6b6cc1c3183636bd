"""The schedule of a tile kernel, whose scalar code calls a procedure for each step on tiles."""

from __future__ import annotations

from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.control import Body
from crossqueue.compiler.cpu.lanes import index
from crossqueue.compiler.cpu.machine import Machine
from crossqueue.compiler.cpu.ranges import RangeSchedule
from crossqueue.compiler.cpu.routines import Routines
from crossqueue.compiler.cpu.schedule import MAX_STACK_BYTES
from crossqueue.compiler.cpu.survey import CpuFacts
from crossqueue.compiler.cpu.tiles.allocation import Lifetimes
from crossqueue.compiler.cpu.tiles.elements import Elements
from crossqueue.compiler.cpu.tiles.folds import write_fold
from crossqueue.compiler.cpu.tiles.maps import write_map
from crossqueue.compiler.cpu.tiles.packing import Packing
from crossqueue.compiler.cpu.tiles.procedures import Procedure
from crossqueue.compiler.cpu.tiles.products import write_product
from crossqueue.compiler.cpu.tiles.transfers import Window
from crossqueue.compiler.cpu.tiles.transposes import crossing_bits, write_transpose
from crossqueue.compiler.cpu.width import choose_width
from crossqueue.compiler.frontend.diagnostics import DeviceLimitError
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles import uses


class TileSchedule(RangeSchedule):
    """A unit is one tile."""

    def __init__(self, function: ir.Function, machine: Machine) -> None:
        packing = Packing(function.body, machine)
        self._orders = packing.orders
        self._lifetimes = Lifetimes(packing.body)
        body = [*map(_cleared, self._lifetimes.unassigned), *packing.body]
        super().__init__(replace(function, body=body), CpuFacts(body), machine, 1)

    def prepare(self, body: Body, routines: Routines) -> None:
        offsets, size = self._lifetimes.place(self._lifetimes.most_bits)
        if size > (room := MAX_STACK_BYTES - body.out.stack_bytes):
            self._refuse(size, room)
        body.tiles = _Writer(body, routines, self._orders, offsets, size).write

    def _refuse(self, size: int, room: int) -> None:
        """Raise, unless no tiles would fit. The other arrays are then to blame."""
        for bits in reversed(range(self._lifetimes.most_bits)):
            if self._lifetimes.place(bits)[1] <= room:
                raise DeviceLimitError(
                    f"kernel {self.function.name} needs {size + MAX_STACK_BYTES - room} bytes for "
                    f"the tiles that it holds at once, and a CPU thread has {MAX_STACK_BYTES}: use "
                    f"tiles of at most {1 << bits} elements"
                )


def _cleared(tile: ir.Tile) -> ir.TileMap:
    zero = ir.Var(tile.type, "zero")
    return ir.TileMap(tile, ir.Routine("clear", (), [], zero), ())


class _Writer:
    def __init__(
        self,
        body: Body,
        routines: Routines,
        orders: dict[ir.Tile, ir.View],
        offsets: dict[ir.Tile, int],
        size: int,
    ) -> None:
        self._body = body
        self._routines = routines
        self._orders = orders
        self._offsets = offsets
        self._stack = body.out.array(ir.Type.U8, size)

    def write(self, stmt: ir.TileStmt) -> None:
        body = self._body
        if isinstance(stmt, ir.TileItem):
            pointer = self._locate(stmt.value.tile) if stmt.value.tile else ""
            body.assign(stmt.var, Elements(body.out, pointer, stmt.value).read(index(0), 1))
            return
        out = self._procedure(stmt)

        def evaluate(expr: ir.Expr) -> Value:
            return out.take(body.values.evaluate(expr, None))

        match stmt:
            case ir.TileLoad() | ir.TileStore():
                base = out.take_pointer(body.memories.bases[stmt.memory.name]())
                window = Window(out, stmt, base, evaluate)
                if isinstance(stmt, ir.TileStore):
                    window.store(out.elements(stmt.value))
                else:
                    tile = out.elements(self._orders.get(stmt.tile, stmt.tile))
                    window.load(tile, evaluate(stmt.fill))
            case ir.TileMap() if uses.is_copy(stmt) and crossing_bits(
                stmt.operands[0], out.machine
            ):
                write_transpose(out, stmt.tile, stmt.operands[0])
            case ir.TileMap():
                write_map(out, stmt, list(map(evaluate, stmt.scalars)), self._routines.within(out))
            case ir.TileFold():
                write_fold(out, stmt)
            case ir.TileProduct():
                write_product(out, stmt)
        out.finish(type(stmt).__name__)

    def _procedure(self, stmt: ir.TileStmt) -> Procedure:
        caller = self._body.out
        if not (isinstance(stmt, ir.TileMap) and self._body.effort.vectors):
            return Procedure(caller, self._locate)
        survey = CpuFacts(stmt.routine.body).usual
        width = choose_width(stmt.routine.as_function(), survey, caller.machine)
        return Procedure(caller, self._locate, min(width, 1 << stmt.tile.bits), survey.mask_bits)

    def _locate(self, tile: ir.Tile) -> str:
        return self._body.out.address(self._stack, ir.Type.U8, index(self._offsets[tile]))
