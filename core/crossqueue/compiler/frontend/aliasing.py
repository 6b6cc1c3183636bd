"""Alias analysis for small arrays, by speculation.

Who else holds an array matters only if it is written. So each new array is first taken to be a pure
value, and a view that merges with such values is taken to be a copy. A write that proves either
wrong has the arrays' *origins*, the expressions that make them, put in private memory, where views
and merges are exact. The kernel is then translated again.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Hashable, Iterator

from crossqueue.compiler import ir
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.values import ArrayValue
from crossqueue.compiler.traversal import touched

_WRITE_NOTHING = (
    *(ir.Assign, ir.Index, ir.If, ir.Block, ir.Loop, ir.For, ir.Exit, ir.Report),
    *(ir.TileLoad, ir.TileMap, ir.TileFold, ir.TileProduct, ir.TileItem),
)


class Placement:
    """What the translations of one kernel have found out."""

    def __init__(self) -> None:
        self.in_memory: set[Hashable] = set()
        self.fixes_all_lengths = False
        """Short axes have constant lengths from the start, so that no merge can lose them."""
        self.trees: dict[Hashable, ast.FunctionDef] = {}
        """What comprehensions stand for. Origins name their nodes, so each is made once."""
        self.is_settled = True
        """The present translation has found nothing new."""

    def fix_all_lengths(self) -> None:
        self.is_settled &= self.fixes_all_lengths
        self.fixes_all_lengths = True


class Aliasing:
    """The writes to memory so far, in the order in which they were translated."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.clock = 0
        self.guesses_layouts = False
        """A view has been read whose axes may lie in memory in any order, as then may results'."""
        self._written: dict[ir.Memory | str, int] = {}
        self._reads: list[ArrayValue] = []
        self._refusals: dict[tuple[str, str], Refusal] = {}

    def note(self, stmt: ir.Stmt) -> None:
        if isinstance(stmt, _WRITE_NOTHING):
            return
        self.clock += 1
        for memory in touched(stmt):
            self._written["overlapping" if memory.overlaps else memory] = self.clock
        if not isinstance(stmt, ir.Store | ir.TileStore | ir.Combine):
            self._written["shared"] = self.clock  # It may show other work-items' writes.

    def history(self) -> dict[ir.Memory | str, int]:
        return dict(self._written)

    @contextlib.contextmanager
    def at(self, history: dict[ir.Memory | str, int]) -> Iterator[None]:
        """Go back to an earlier time, to write code that runs then."""
        now, self._written = self._written, history
        try:
            yield
        finally:
            self._written = now

    @contextlib.contextmanager
    def repeating(self) -> Iterator[None]:
        """Translate a loop, whose next turn reads older values again, after all its writes."""
        self.clock += 1
        start, first = self.clock, len(self._reads)
        yield
        older = [value for value in self._reads[first:] if value.since < start]
        del self._reads[first:]
        for value in older:
            self.read(value)

    def unwritable(self, problem: str, remedy: str) -> frozenset[Hashable]:
        """Give the origins of a value that cannot be in memory, the same in each pass of a loop."""
        return frozenset([self._refusals.setdefault((problem, remedy), Refusal(problem, remedy))])

    def read(self, value: ArrayValue) -> None:
        """Note a use of a value, which is wrong if it stands for a view that has changed."""
        if value.sources:
            self._reads.append(value)
        for memory in value.sources:
            keys = ["overlapping" if memory.overlaps else memory]
            keys += ["shared"] * (memory.space in ("global", "local"))
            if any(self._written.get(key, 0) > value.since for key in keys):
                self.write(value)

    def write(self, value: ArrayValue) -> None:
        """Have a value be in memory next time. An origin that is a `Refusal` cannot be."""
        for origin in value.origins:
            if isinstance(origin, Refusal):
                raise origin
        self.placement.is_settled &= value.origins <= self.placement.in_memory
        self.placement.in_memory |= value.origins
