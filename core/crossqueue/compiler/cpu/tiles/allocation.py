"""Where tiles lie on the stack: first fit over the interference graph of their lifetimes."""

from __future__ import annotations

from collections import defaultdict

from crossqueue.compiler import ir
from crossqueue.compiler.builder import ZERO
from crossqueue.compiler.cpu.lanes import CACHE_LINE
from crossqueue.compiler.cpu.tiles.elements import OVERRUN_BYTES
from crossqueue.compiler.cpu.tiles.packing import overwritten
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.tiles import uses
from crossqueue.compiler.traversal import mapped


class Lifetimes:
    """Which tiles hold a value at the same time."""

    def __init__(self, body: list[ir.Stmt]) -> None:
        self._tiles: dict[ir.Var, ir.Tile] = {}
        self._shadows: list[tuple[ir.Stmt, ir.Stmt]] = []
        self._liveness = Liveness(self._shadowed(body))
        self.unassigned = self._members(self._liveness.at_entry)
        """Those that may be read before they are assigned."""
        self._rivals: dict[ir.Tile, set[ir.Tile]] = defaultdict(set)
        for tile in self.unassigned:
            self._rivals[tile].update(self.unassigned)
        for stmt, shadow in self._shadows:
            if made := uses.made(stmt):
                for other in (*self._members(self._liveness.after[id(shadow)]), *overwritten(stmt)):
                    self._rivals[made].add(other)
                    self._rivals[other].add(made)

    @property
    def most_bits(self) -> int:
        return max((tile.bits for tile in self._tiles.values()), default=0)

    def place(self, most_bits: int) -> tuple[dict[ir.Tile, int], int]:
        """Give each tile's offset and the bytes of all, if none had more elements than so many.

        An offset is a multiple of the size. So two tiles of one size that overlap do so exactly,
        and a statement can turn the one into the other.
        """
        sizes = {
            tile: max(CACHE_LINE, tile.type.bits // 8 << min(tile.bits, most_bits))
            for tile in self._tiles.values()
        }
        offsets: dict[ir.Tile, int] = {}
        for tile in sorted(sizes, key=lambda tile: -sizes[tile]):
            offset = 0
            for start, size in sorted(
                (offsets[t], sizes[t]) for t in self._rivals[tile] & {*offsets}
            ):
                if start <= offset:
                    offset = max(offset, start + size)
            offsets[tile] = offset
        end = max((offsets[tile] + sizes[tile] for tile in sizes), default=0)
        return offsets, end + OVERRUN_BYTES

    def _shadowed(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        """Give a body in which variables stand for the tiles, as `Liveness` needs."""
        return [
            self._shadow(stmt) if isinstance(stmt, ir.TileStmt) else mapped(stmt, self._shadowed)
            for stmt in body
        ]

    def _shadow(self, stmt: ir.Stmt) -> ir.Stmt:
        read = tuple(self._variable(view.tile) for view in uses.read(stmt) if view.tile)
        made = uses.made(stmt)
        target = self._variable(made) if made else ir.Var(ir.Type.I64, "no tile")
        shadow = ir.Assign(target, ir.Pick(target.type, ZERO, read))
        self._shadows.append((stmt, shadow))
        return shadow

    def _variable(self, tile: ir.Tile) -> ir.Var:
        var = ir.Var(tile.type, f"tile {tile.name}")
        self._tiles[var] = tile
        return var

    def _members(self, live: int) -> list[ir.Tile]:
        return [self._tiles[var] for var in self._liveness.members(live) if var in self._tiles]
