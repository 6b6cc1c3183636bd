"""Finding data races, from the accesses that each piece of memory has had.

Two accesses race if they come from different work-items, are not both reads or both atomic, and
have between them neither a barrier of their common group nor a release that the later one has
acquired. Atomics aside, that does not depend on the order in which the items ran, so one run finds
a race that any order could show.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from crossqueue.debug.ordering import Ordering, Turn
from crossqueue.language import lending

__all__ = ["Access", "Conflict", "History", "TileHistory", "Turn"]

Access: TypeAlias = tuple[Turn, str, str]
"""Who touched memory, under which name, and at which file and line."""


class Conflict(NamedTuple):
    """The earlier access of a race."""

    verb: str
    access: Access


def _ordering() -> Ordering:
    """Give that of the launch that this thread is running."""
    running = lending.lent()
    return running.ordering if running else Ordering()


def _concurrent(earlier: Turn, turn: Turn) -> bool:
    if earlier[0] == turn[0] and (earlier[1] != turn[1] or earlier[2] == turn[2]):
        return False
    return not _ordering().precedes(earlier, turn)


class _Shadow:
    """Shadow memory: like a dict from cells to accesses, but many cells are looked up at once."""

    def __init__(self, cells: range) -> None:
        self._start = cells.start
        self._numbers = np.zeros(len(cells), np.uint32)
        """Each cell's access, counted from 1."""
        self._accesses: list[Access] = []
        self._before_turn = 0
        """How many accesses came before those of the latest turn."""

    def __contains__(self, cell: int) -> bool:
        return bool(self._numbers[cell - self._start])

    def __getitem__(self, cell: int) -> Access:
        return self._accesses[int(self._numbers[cell - self._start]) - 1]

    def __setitem__(self, cells: Any, access: Access) -> None:
        if not self._accesses or self._accesses[-1][0] is not access[0]:
            self._before_turn = len(self._accesses)
            self._accesses.append(access)
        elif self._accesses[-1] != access:
            self._accesses.append(access)
        self._numbers[cells - self._start] = len(self._accesses)

    def get(self, cell: int) -> Access | None:
        return self[cell] if self._numbers[cell - self._start] else None

    def setdefault(self, cell: int, access: Access) -> Access:
        if cell not in self:
            self[cell] = access
        return self[cell]

    def fill_gaps(self, cells: NDArray[Any], access: Access) -> None:
        """Give an access to those of some cells that have none."""
        self[cells[self._numbers[cells - self._start] == 0]] = access

    def has_others(self, cells: NDArray[Any], turn: Turn) -> bool:
        """Say whether any of some cells has an access from an earlier turn."""
        if not self._accesses:
            return False
        last = self._before_turn if self._accesses[-1][0] is turn else len(self._accesses)
        numbers = self._numbers[cells - self._start]
        return bool(np.any((numbers > 0) & (numbers <= last)))


class _Sharers:
    """Accesses of a kind that many items may make at once.

    Two of them are enough to remember for a cell. Groups run one after another, so an access from
    an earlier group races with whatever any later one would, and of two from the present turns of
    this group, at least one is another item's. Once there are releases, any may be the one that
    was not released, so all are kept.
    """

    def __init__(self) -> None:
        self.first: dict[int, Access] | _Shadow = {}
        self._others: dict[int, list[Access]] = {}

    def add(self, cell: int, access: Access) -> None:
        earlier = self.first.setdefault(cell, access)[0]
        turn = access[0]
        if earlier is turn:
            return
        if _ordering().has_releases:
            others = self._others.setdefault(cell, [])
            if not others or others[-1][0] is not turn:
                others.append(access)
        elif earlier[:2] == turn[:2]:
            self._others[cell] = [access]
        elif earlier[0] == turn[0]:
            self.first[cell] = access

    def rival(self, cell: int, turn: Turn) -> Access | None:
        for access in (self.first[cell], *self._others.get(cell, ())):
            if _concurrent(access[0], turn):
                return access
        return None

    def supersede(self, cell: int) -> None:
        """Forget most of what a write has followed, since what races with that races with it."""
        self._others.pop(cell, None)


class History:
    """The accesses to some memory, which is cut into numbered cells.

    Each method notes an access, and gives the earlier one that it races with, if any.
    """

    def __init__(self) -> None:
        self._writes: dict[int, Access] | _Shadow = {}
        self._reads = _Sharers()
        self._atomics = _Sharers()
        self._atomic_reads = _Sharers()
        self._for_one_group: dict[int, Access] = {}

    def written(self, cell: int) -> bool:
        """Say whether a cell has a value, or is getting one from an atomic store."""
        return cell in self._writes or cell in self._atomics.first or _ordering().step.op == "store"

    def read(self, cell: int, access: Access) -> Conflict | None:
        self._reads.add(cell, access)
        turn = access[0]
        if cell in self._writes and _concurrent(self._writes[cell][0], turn):
            return Conflict("wrote", self._writes[cell])
        if cell in self._atomics.first and (rival := self._atomics.rival(cell, turn)):
            return Conflict("atomically updated", rival)
        return None

    def update(self, cell: int, access: Access) -> Conflict | None:
        """Note the atomic access that is the `Ordering`'s step."""
        ordering, turn = _ordering(), access[0]
        ordering.element = self, cell
        conflict = self._beyond_scope(cell, access, ordering.step.scope)
        if ordering.step.op != "load":
            self._atomics.add(cell, access)
            return conflict or self._plain_rival(cell, turn)
        self._atomic_reads.add(cell, access)
        if cell in self._writes and _concurrent(self._writes[cell][0], turn):
            return Conflict("wrote", self._writes[cell])
        return conflict

    def write(self, cell: int, access: Access) -> Conflict | None:
        turn = access[0]
        conflict = self._plain_rival(cell, turn)
        self._writes[cell] = access
        if cell in self._reads.first:
            self._reads.supersede(cell)
        if cell in self._atomics.first:
            if rival := self._atomics.rival(cell, turn):
                return Conflict("atomically updated", rival)
            self._atomics.supersede(cell)
            _ordering().forget((self, cell))
        if cell in self._atomic_reads.first and (rival := self._atomic_reads.rival(cell, turn)):
            return Conflict("atomically read", rival)
        return conflict

    def _beyond_scope(self, cell: int, access: Access, scope: str) -> Conflict | None:
        """To other groups, an access with the scope "group" is not atomic."""
        turn, rival = access[0], self._for_one_group.get(cell)
        verb = 'updated with the scope "group"'
        if scope == "group":
            if _ordering().step.op != "load":
                self._for_one_group.setdefault(cell, access)
            if not rival:
                rival, verb = self._atomics.first.get(cell), 'updated from beyond the scope "group"'
        if rival and rival[0][0] != turn[0] and _concurrent(rival[0], turn):
            return Conflict(verb, rival)
        return None

    def _plain_rival(self, cell: int, turn: Turn) -> Conflict | None:
        if cell in self._writes and _concurrent(self._writes[cell][0], turn):
            return Conflict("wrote", self._writes[cell])
        if cell in self._reads.first and (rival := self._reads.rival(cell, turn)):
            return Conflict("read", rival)
        return None


class TileHistory(History):
    """Also takes a whole tile's access at once, where it is plain that it races with nothing.

    Those methods say whether they did. If not, the cells are to be noted one by one.
    """

    _writes: _Shadow

    def __init__(self, cells: range) -> None:
        super().__init__()
        self._writes = _Shadow(cells)
        self._reads.first = self._readers = _Shadow(cells)

    def read_all(self, cells: NDArray[Any], access: Access) -> bool:
        if not self._is_plain(cells, access[0]):
            return False
        self._readers.fill_gaps(cells, access)
        return True

    def write_all(self, cells: NDArray[Any], access: Access) -> bool:
        if not self._is_plain(cells, access[0]) or self._readers.has_others(cells, access[0]):
            return False
        self._writes[cells] = access
        return True

    def _is_plain(self, cells: NDArray[Any], turn: Turn) -> bool:
        has_atomics = self._atomics.first or self._atomic_reads.first
        return not (has_atomics or _ordering().has_releases or self._writes.has_others(cells, turn))
