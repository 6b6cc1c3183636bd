"""Finding data races, from the accesses that each piece of memory has had.

Two accesses race if they come from different work-items, are not both reads or both atomic, and
have no barrier of their common group between them. That does not depend on the order in which
the items ran, so one run finds a race that any order could show.
"""

from typing import NamedTuple, TypeAlias

Turn: TypeAlias = tuple[int, int, object]
"""What one work-item does between two barriers: its group's number, how many barriers the group
has passed, and the item's index. In a range kernel each item is a group."""

Access: TypeAlias = tuple[Turn, str, str]
"""Who touched memory, under which name, and at which file and line."""


class Conflict(NamedTuple):
    """The earlier access of a race."""

    verb: str
    access: Access


def _concurrent(earlier: Turn, turn: Turn) -> bool:
    return earlier is not turn and (earlier[0] != turn[0] or earlier[1] == turn[1])


class _Sharers:
    """Accesses of a kind that many items may make at once.

    Two of them are enough to remember for a cell. Groups run one after another, so an access from
    an earlier group races with whatever any later one would, and of two from the present turns of
    this group, at least one is another item's.
    """

    def __init__(self) -> None:
        self.first: dict[int, Access] = {}
        self._second: dict[int, Access] = {}

    def add(self, cell: int, access: Access) -> None:
        earlier = self.first.setdefault(cell, access)[0]
        turn = access[0]
        if earlier is not turn and earlier[0] == turn[0]:
            (self._second if earlier[1] == turn[1] else self.first)[cell] = access

    def rival(self, cell: int, turn: Turn) -> Access | None:
        for access in (self.first[cell], self._second.get(cell)):
            if access is not None and _concurrent(access[0], turn):
                return access
        return None


class History:
    """The accesses to some memory, which is cut into numbered cells.

    Each method notes an access, and gives the earlier one that it races with, if any.
    """

    def __init__(self) -> None:
        self._writes: dict[int, Access] = {}
        self._reads = _Sharers()
        self._atomics = _Sharers()

    def written(self, cell: int) -> bool:
        return cell in self._writes or cell in self._atomics.first

    def read(self, cell: int, access: Access) -> Conflict | None:
        self._reads.add(cell, access)
        turn = access[0]
        if cell in self._writes and _concurrent(self._writes[cell][0], turn):
            return Conflict("wrote", self._writes[cell])
        if cell in self._atomics.first and (rival := self._atomics.rival(cell, turn)):
            return Conflict("atomically updated", rival)
        return None

    def update(self, cell: int, access: Access) -> Conflict | None:
        self._atomics.add(cell, access)
        return self._plain_rival(cell, access[0])

    def write(self, cell: int, access: Access) -> Conflict | None:
        turn = access[0]
        conflict = self._plain_rival(cell, turn)
        self._writes[cell] = access
        if cell in self._atomics.first and (rival := self._atomics.rival(cell, turn)):
            return Conflict("atomically updated", rival)
        return conflict

    def _plain_rival(self, cell: int, turn: Turn) -> Conflict | None:
        if cell in self._writes and _concurrent(self._writes[cell][0], turn):
            return Conflict("wrote", self._writes[cell])
        if cell in self._reads.first and (rival := self._reads.rival(cell, turn)):
            return Conflict("read", rival)
        return None
