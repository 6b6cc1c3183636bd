"""Which variables hold a value that will still be read."""

from collections.abc import Iterator

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import assigned, bodies, expressions, subexpressions, walk


class Liveness:
    """The live variables around each statement, which are looked up by `id(statement)`.

    A set of variables is an int with a bit for each, so that a step costs a few machine words.
    """

    def __init__(self, body: list[ir.Stmt]) -> None:
        self.variables: list[ir.Var] = []
        self.before: dict[int, int] = {}
        self.after: dict[int, int] = {}
        self.before_otherwise: dict[int, int] = {}
        self.reads: dict[int, list[ir.Var]] = {}
        self.writes: dict[int, int] = {}
        """What a statement assigns, with its bodies."""
        self._numbers: dict[str, int] = {}
        self._loop_heads: dict[int, int] = {}
        for stmt in reversed(list(walk(body))):
            self._summarise(stmt)
        # Each sweep carries values round one more level of loops.
        self._changed = True
        while self._changed:
            self._changed = False
            self.at_entry = self._sweep(body, 0, {})

    def bit(self, var: ir.Var) -> int:
        """Give the set that holds one variable."""
        number = self._numbers.setdefault(var.name, len(self.variables))
        if number == len(self.variables):
            self.variables.append(var)
        return 1 << number

    def members(self, bits: int) -> Iterator[ir.Var]:
        """List a set's variables."""
        while bits:
            number = bits.bit_length() - 1
            yield self.variables[number]
            bits ^= 1 << number

    def _summarise(self, stmt: ir.Stmt) -> None:
        parts = subexpressions(expressions(stmt))
        self.reads[id(stmt)] = [part for part in parts if isinstance(part, ir.Var)]
        var = assigned(stmt)
        writes = self.bit(var) if var else 0
        for body in bodies(stmt):
            for inner in body:
                writes |= self.writes[id(inner)]
        self.writes[id(stmt)] = writes

    def _sweep(self, body: list[ir.Stmt], live: int, labels: dict[str, int]) -> int:
        for stmt in reversed(body):
            self.after[id(stmt)] = live
            match stmt:
                case ir.Exit():
                    live = labels[stmt.label]
                case ir.If():
                    otherwise = self._sweep(stmt.otherwise, live, labels)
                    self.before_otherwise[id(stmt)] = otherwise
                    live = self._sweep(stmt.then, live, labels) | otherwise
                case ir.Block():
                    live = self._sweep(stmt.body, live, {**labels, stmt.label: live})
                case ir.Loop() | ir.For():
                    live = self._sweep_loop(stmt, live, {**labels, stmt.label: live})
                case _:
                    live &= ~self.writes[id(stmt)]
            for var in self.reads[id(stmt)]:
                live |= self.bit(var)
            self.before[id(stmt)] = live
        return live

    def _sweep_loop(self, loop: ir.Loop | ir.For, after: int, labels: dict[str, int]) -> int:
        known = self._loop_heads.get(id(loop), 0)
        if isinstance(loop, ir.For):
            head = (self._sweep(loop.body, known | after, labels) | after) & ~self.bit(loop.var)
        else:
            head = self._sweep(loop.body, known, labels)
        self._changed |= head != known
        self._loop_heads[id(loop)] = head
        return head
