"""Which tiles may be one array in Python, though they are two variables.

A tile's views name its variable, so a write through one is seen by all. But where paths merge, and
for a subscript that is known only at run time, a copy stands for the array itself. That is right
unless one of the two is written while the other is still wanted, which is refused.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.frontend.diagnostics import Refusal, SourceLocation, explain


class _Write(NamedTuple):
    tile: ir.Tile
    holders: dict[ir.Tile, str]
    places: list[SourceLocation]


class Sharing:
    def __init__(self) -> None:
        self.in_c_order: set[ir.Tile] = set()
        """Those that NumPy is sure to lay out as they are here, so that a reshape is a view."""
        self._ages: dict[ir.Tile, int] = {}
        self._sources: dict[ir.Tile, list[tuple[ir.Tile, bool]]] = defaultdict(list)
        self._writes: list[_Write] = []
        self._lent: dict[ir.Tile, str] = {}

    def add(self, tile: ir.Tile) -> ir.Tile:
        self._ages[tile] = len(self._ages)
        return tile

    def copied(self, copy: ir.Tile, source: ir.Tile, *, round_a_loop: bool = False) -> None:
        self._sources[copy].append((source, round_a_loop))

    def lend(self, tile: ir.Tile, what: str) -> None:
        """Note that a copy that is no tile stands for a view of one."""
        self._lent[tile] = what

    def written(
        self, tile: ir.Tile, holders: dict[ir.Tile, str], places: list[SourceLocation]
    ) -> None:
        """Note a write, and the tiles that may be read after it, with their names."""
        self._writes.append(_Write(tile, holders, places))

    def check(self) -> None:
        """Raise `CompileError` for a write that would miss a copy."""
        origins = self._origins() if self._writes else {}
        for tile, holders, places in self._writes:
            others = {each: repr(name) for each, name in holders.items() if each != tile}
            for other, name in (others | self._lent).items():
                if origins[tile] & origins[other]:
                    refusal = Refusal(
                        f"the compiler cannot tell whether this tile shares memory with {name}",
                        "take a .copy() of one of the two, or write `a = a + b` for `a += b`",
                    )
                    raise explain(refusal, places)

    def _origins(self) -> dict[ir.Tile, set[tuple[ir.Tile, bool]]]:
        """Give the tiles that each may be, and whether as they were made in an earlier turn."""
        found = {tile: {(tile, False)} for tile in self._ages}
        is_growing = True
        while is_growing:
            is_growing = False
            for copy, sources in self._sources.items():
                more = {
                    (tile, is_old or (round_a_loop and self._ages[tile] >= self._ages[copy]))
                    for source, round_a_loop in sources
                    for tile, is_old in found[source]
                }
                is_growing |= not more <= found[copy]
                found[copy] |= more
        return found
