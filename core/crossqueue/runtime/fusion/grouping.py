"""Loop fusion: which commands share a kernel, and which temporaries stay in its registers.

This is list scheduling from the last command to the first, so each comes as late as its readers
allow. A temporary that nobody holds is dropped if nothing reads it, and is otherwise computed where
it is read, through the reader's view, unless that would cost more than storing it.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence

from crossqueue.runtime._native import Formula
from crossqueue.runtime.fusion.nodes import Access, Inlined, Node, Reduction, Region, seen_through

SPARE_SLOTS = 56
"""Of a launch's slots, those for its size, its report and a reduction's own arguments."""
MAX_COST = 2000
"""The CPU's compiler gives up on vectors at a few times this."""
CHEAP = 2
"""A formula of this cost is better computed twice than stored."""
_MAX_COPIES = 4


class Group:
    """The commands of one kernel, each with its number in the batch. A reduction is the last."""

    def __init__(self, shape: tuple[int, ...], max_slots: int, *, is_closed: bool = False) -> None:
        self.shape = shape
        self.max_slots = max_slots
        self.members: list[tuple[int, Node]] = []
        self.registers: set[Region] = set()
        self.accesses: defaultdict[int, set[Access]] = defaultdict(set)
        """By memory."""
        self._is_closed = is_closed

    def clashes(self, accesses: Iterable[Access]) -> list[tuple[Access, Access]]:
        """Pair its accesses with those of an earlier command that they must follow."""
        return [
            (own, other)
            for other in accesses
            for own in self.accesses.get(other.region.memory, ())
            if (own.writes or other.writes) and _meet(own.region, other.region)
        ]

    def admits(
        self, nodes: Sequence[Node], accesses: Iterable[Access], results: Iterable[Region] = ()
    ) -> bool:
        """Say whether earlier commands, which are no reductions, can come first in its kernel.

        Their `results` would stay in its registers.
        """
        if self._is_closed or any(node.shape != self.shape for node in nodes):
            return False
        for own, other in self.clashes(accesses):
            if not (own.is_pointwise and other.is_pointwise and own.region == other.region):
                return False
        everyone = [*nodes, *(node for _, node in self.members)]
        works = [node.work for node in everyone]
        folds = isinstance(works[-1], Reduction)
        # A reduction's kernel has an index of its own, which is not the one that a user's needs.
        if folds and any(isinstance(work, Inlined) for work in works):
            return False
        regions = {region for node in everyone for region in node.regions()} - self.registers
        regions.difference_update(results)
        rank = 3 if folds else 1  # A reduction may split an axis.
        slots = sum(1 + 2 * max(len(region.shape), rank) for region in regions)
        slots += sum(2 * node.operands.count(None) for node in everyone)
        return slots <= self.max_slots and sum(work.cost for work in works) <= MAX_COST

    def defines(self, region: Region) -> bool:
        """Say whether no formula reads a region before it has a value, as it may an empty array."""
        first = next(node for _, node in self.members if region in node.operands)
        is_result = isinstance(first.work, Formula) and region not in first.operands[1:]
        return is_result or isinstance(first.work, Inlined)

    def prepend(self, number: int, node: Node, accesses: Iterable[Access]) -> None:
        self.members.insert(0, (number, node))
        for access in accesses:
            self.accesses[access.region.memory].add(access)


def grouped(
    nodes: Sequence[Node], dropped: Collection[int], alone: Collection[int], max_slots: int
) -> list[Group]:
    """Give the kernels in their order. Nobody holds the `dropped` memories, which do not yet exist.

    The commands numbered in `alone` fuse with none.
    """
    writes = Counter(x.region.memory for node in nodes for x in node.accesses() if x.writes)
    groups: list[Group] = []
    for number, node in reversed(list(enumerate(nodes))):
        memory = node.regions()[0].memory
        if not isinstance(node.work, Inlined) and memory in dropped:
            readers = [(group, x) for group in groups for x in group.accesses.get(memory, ())]
            if not readers or (writes[memory] == 1 and _inline(number, node, readers, groups)):
                continue
        _place(number, node, groups, max_slots, is_alone=number in alone)
    for memory in dropped:
        users = [(group, x) for group in groups for x in group.accesses.get(memory, ())]
        places = {(group, x.region) for group, x in users}
        if len(places) == 1 and all(x.is_pointwise for _, x in users):
            group, region = places.pop()
            if group.defines(region):
                group.registers.add(region)
    return groups


def _place(number: int, node: Node, groups: list[Group], max_slots: int, *, is_alone: bool) -> None:
    accesses = node.accesses()
    bound = next((n for n, group in enumerate(groups) if group.clashes(accesses)), len(groups))
    others = () if is_alone or isinstance(node.work, Reduction) else reversed(groups[: bound + 1])
    group = next((group for group in others if group.admits([node], accesses)), None)
    if group is None:
        groups.insert(bound, group := Group(node.shape, max_slots, is_closed=is_alone))
    group.prepend(number, node, accesses)


def _inline(
    number: int, node: Node, readers: Sequence[tuple[Group, Access]], groups: Sequence[Group]
) -> bool:
    """Compute a temporary in each kernel that reads it, if that is both right and worth it."""
    if not (isinstance(node.work, Formula) and all(access.is_pointwise for _, access in readers)):
        return False
    result, *operands = node.regions()
    if any(operand.memory == result.memory for operand in operands):
        return False
    is_cheap = node.work.cost <= CHEAP
    views = sorted({(groups.index(group), access.region) for group, access in readers}, key=str)
    # Each copy loads the operands anew, where it would have loaded the one result.
    loads = sum(operand.count() == result.count() for operand in set(operands))
    limit = _MAX_COPIES if (is_cheap and loads <= 1) or result.count() == 1 else 1
    if len(views) > limit and sum(view.count() for _, view in views) > result.count():
        return False
    copies: defaultdict[int, list[Node]] = defaultdict(list)
    for place, view in views:
        repeats = any(n > 1 and not step for n, step in zip(view.shape, view.strides, strict=True))
        copy = seen_through(node, view)
        if copy is None or (repeats and not is_cheap and result.count() > 1):
            return False
        copies[place].append(copy)
    for place, made in copies.items():
        reads = [access for copy in made for access in copy.accesses()[1:]]
        if any(x.clashes(reads) for x in groups[:place]):
            return False
        if not groups[place].admits(made, reads, [copy.regions()[0] for copy in made]):
            return False
    for place, made in copies.items():
        for copy in made:
            groups[place].prepend(number, copy, copy.accesses()[1:])
            groups[place].registers.add(copy.regions()[0])
    return True


def _meet(one: Region, other: Region) -> bool:
    (low, high), (other_low, other_high) = one.span(), other.span()
    return low < other_high and other_low < high
