"""Activity analysis: the values that both depend on a source and have a bearing on a seed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.accesses import Access
from crossqueue.compiler.autodiff.rules import is_flat
from crossqueue.compiler.frontend.adjoints import Rule
from crossqueue.compiler.traversal import expressions, operands, touched, walk


class Obstacle(NamedTuple):
    """A step that has no derivative."""

    what: str
    where: str = ""


class Before(NamedTuple):
    """An argument's contents before the launch."""

    number: int
    kind: str = "before"


def _after(number: int) -> Hashable:
    return number, "after"


_BITS = Obstacle("reading a float's bits as an integer's, or back,")


class Flow:
    """The graph of what flows into what, among variables' names, alias sets and arguments."""

    def __init__(
        self,
        body: list[ir.Stmt],
        accesses: Mapping[int, Access],
        rules: Mapping[str, Rule],
        numbers: Mapping[int, int],
        records: Collection[int],
    ) -> None:
        """`numbers` gives an argument's number by its slot, and `records` are structured."""
        self._forward: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._backward: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._count = len(numbers)
        self._records = records
        self._bitcasts = 0
        self.has_pointers = any(type(stmt) is ir.Foreign and touched(stmt) for stmt in walk(body))
        last: Hashable = None
        for stmt in walk(body):
            match stmt:
                case _ if id(stmt) in accesses:
                    self._access(accesses[id(stmt)])
                case ir.Assign():
                    self._join(self._sources(stmt.value), stmt.var.name)
                case ir.Combine():
                    op, number = stmt.reduction.op, numbers[stmt.reduction.slot]
                    way = [] if op == "sum" else [(Obstacle("a Reduction that is no sum"), number)]
                    self._join(self._sources(*expressions(stmt)), *way, _after(number))
                case ir.Foreign() if stmt.text in rules:
                    last = id(stmt)
                    self._join(self._sources(*expressions(stmt)[: rules[stmt.text].inputs]), last)
                case ir.Foreign():
                    call = "inline assembly" if stmt.kind == "asm" else f"the extern {stmt.text}"
                    last = Obstacle(call, f"{stmt.where}\n{stmt.excerpt}")
                    self._join(self._sources(*expressions(stmt)), last)
                    if stmt.result and stmt.result.type.is_float:
                        self._join([last], stmt.result.name)
                    for number in range(self._count) if touched(stmt) else ():
                        self._join([Before(number)], last, _after(number))
                case ir.Output() if stmt.var.type.is_float:
                    self._join([last], stmt.var.name)

    def _join(self, sources: Iterable[Hashable], *way: Hashable) -> None:
        for target in way:
            for source in sources:
                self._forward[source].append(target)
                self._backward[target].append(source)
            sources = [target]

    def _sources(self, *roots: ir.Expr) -> list[Hashable]:
        """An integer carries something only if it holds a float's bits."""
        found: list[Hashable] = []
        pending = list(roots)
        while pending:
            expr = pending.pop()
            if type(expr) is ir.Var and expr.type is not ir.Type.BOOL:
                found.append(expr.name)
            elif type(expr) is ir.Bitcast and (expr.type.is_float or expr.value.type.is_float):
                self._bitcasts += 1
                self._join(self._sources(expr.value), (_BITS, self._bitcasts))
                found.append((_BITS, self._bitcasts))
            elif not (is_flat(expr) or type(expr) is ir.Load):
                pending += (x for x in operands(expr) if x.type.is_float == expr.type.is_float)
        return found

    def _access(self, access: Access) -> None:
        stmt, number, contents = access.stmt, access.number, access.aliases
        before = [] if number is None else [Before(number)]
        self._join(before, contents)
        if isinstance(stmt, ir.Assign):
            self._join([contents] if access.follows_write else before, stmt.var.name)
            return
        sources, is_float = self._sources(stmt.value), access.memory.type.is_float
        after = [] if number is None else [_after(number)]
        if isinstance(stmt, ir.Atomic):
            if stmt.result and is_float:
                self._join(
                    [contents], Obstacle("the old value that an atomic gives"), stmt.result.name
                )
            if is_float and stmt.op not in ("add", "load"):
                self._join([*sources, *before], obstacle := Obstacle(f"atomic_{stmt.op}"))
                sources = [obstacle]
        if not is_float and number is not None and number not in self._records:
            self._join(sources, (_BITS, id(stmt)), *after)
            after = []
        for target in contents, *after:
            self._join(sources, target)

    def reached(self, wanted: Iterable[int]) -> frozenset[int]:
        """Give the arguments into which something is written that depends on some others."""
        varied = set(_closure(self._forward, map(Before, wanted)))
        return frozenset(number for number in range(self._count) if _after(number) in varied)

    def active(self, wanted: Iterable[int], seeded: Iterable[int]) -> list[Hashable]:
        varied = set(_closure(self._forward, map(Before, wanted)))
        return [x for x in _closure(self._backward, map(_after, seeded)) if x in varied]


def obstacle_among(nodes: Iterable[Hashable]) -> Obstacle | None:
    found = (node[0] if type(node) is tuple else node for node in nodes)
    return next((each for each in found if isinstance(each, Obstacle)), None)


def _closure(
    edges: Mapping[Hashable, list[Hashable]], roots: Iterable[Hashable]
) -> Iterator[Hashable]:
    pending = list(roots)
    seen = set(pending)
    while pending:
        yield (node := pending.pop())
        for other in edges.get(node, ()):
            if other not in seen:
                seen.add(other)
                pending.append(other)
