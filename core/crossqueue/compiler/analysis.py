"""Which values are uniform, linear or varying across work-items, and where control flow diverges.

Think of a row of work-items that run in step, as the lanes of a vector do. A value's *stride* is
what it grows by from one lane to the next, among the lanes that reach it together: 0 if it is
uniform, another number if it is linear (wrapping as its type does), and None if it is varying.
The answers are safe: what is called varying or divergent only may be so.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.traversal import assigned, bodies, operands, subexpressions, walk

Stride: TypeAlias = int | None
UNIFORM = 0
VARYING = None


class Analysis:
    """The strides in a function, given those of its `Id`s. One that is not listed is uniform.

    A variable has one stride throughout. Each changes at most twice on the way to the answer, so
    the time is close to linear in the function's size.
    """

    def __init__(self, function: ir.Function, ids: Mapping[ir.Id, Stride]) -> None:
        self.liveness = Liveness(function.body)
        self._ids = ids
        at_entry = self.liveness.members(self.liveness.at_entry)
        self._strides: dict[str, Stride] = {var.name: UNIFORM for var in at_entry}
        self._known: dict[int, tuple[ir.Expr, Stride]] = {}
        self._divergent: set[int] = set()
        self._targets: dict[int, dict[int, ir.Stmt]] = {}
        self._leaking: set[int] = set()
        self._readers: dict[str, list[ir.Stmt]] = defaultdict(list)
        self._pending = deque(walk(function.body))
        for stmt in self._pending:
            for var in self.liveness.reads[id(stmt)]:
                self._readers[var.name].append(stmt)
        self._find_targets(function.body, {})
        self._queued = {id(stmt) for stmt in self._pending}
        while self._pending:
            stmt = self._pending.popleft()
            self._queued.remove(id(stmt))
            self._visit(stmt)
            self._known.clear()
        self._find_leaks(function.body)

    def stride(self, expr: ir.Expr) -> Stride:
        """Give an expression's stride."""
        if isinstance(expr, ir.Var):
            return self._strides.get(expr.name, UNIFORM)
        if id(expr) not in self._known:
            for part in subexpressions([expr]):
                # Holding the object keeps its id from being used again.
                self._known[id(part)] = part, self._derive(part)
        return self._known[id(expr)][1]

    def is_uniform(self, expr: ir.Expr) -> bool:
        return self.stride(expr) == UNIFORM

    def diverges(self, stmt: ir.Stmt) -> bool:
        """Say whether lanes may part inside an `If`, `Block` or loop, and meet at its end."""
        return id(stmt) in self._divergent

    def loses_lanes(self, stmt: ir.Stmt) -> bool:
        """Say whether an `Exit` may take some lanes out past a statement's end, and not others."""
        return id(stmt) in self._leaking

    def awaited(self, stmt: ir.Stmt) -> int:
        """Give the variables that lanes will read, which wait while others run a statement."""
        liveness = self.liveness
        return liveness.after[id(stmt)] | liveness.before_otherwise.get(id(stmt), 0)

    def _find_targets(self, body: list[ir.Stmt], labels: dict[str, ir.Stmt]) -> dict[int, ir.Stmt]:
        """Note, for each statement, the outer ones that an `Exit` in it leaves."""
        found: dict[int, ir.Stmt] = {}
        for stmt in body:
            targets: dict[int, ir.Stmt] = {}
            inner = labels
            if isinstance(stmt, ir.Exit):
                targets[id(labels[stmt.label])] = labels[stmt.label]
            elif isinstance(stmt, ir.Block | ir.Loop | ir.For):
                inner = {**labels, stmt.label: stmt}
            for part in bodies(stmt):
                targets |= self._find_targets(part, inner)
            targets.pop(id(stmt), None)
            self._targets[id(stmt)] = targets
            found |= targets
        return found

    def _find_leaks(self, body: list[ir.Stmt]) -> None:
        for stmt in walk(body):
            if not self._divergent.isdisjoint(self._targets[id(stmt)]):
                self._leaking.add(id(stmt))

    def _visit(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Assign():
                self._join(stmt.var, self.stride(stmt.value))
            case ir.If():
                if not self.is_uniform(stmt.condition):
                    self._diverge(stmt)
            case ir.For():
                self._join(stmt.var, self.stride(stmt.start))
                if not (self.is_uniform(stmt.start) and self.is_uniform(stmt.stop)):
                    self._diverge(stmt)
            case ir.Collective(kind="reduce" | "broadcast"):
                self._join(stmt.result, UNIFORM)
            case _:
                if var := assigned(stmt):
                    self._join(var, VARYING)

    def _join(self, var: ir.Var, stride: Stride) -> None:
        if var.name in self._strides:
            if self._strides[var.name] in (stride, VARYING):
                return
            stride = VARYING
        self._strides[var.name] = stride
        for reader in self._readers[var.name]:
            if id(reader) not in self._queued:
                self._queued.add(id(reader))
                self._pending.append(reader)

    def _diverge(self, stmt: ir.Stmt) -> None:
        if self.diverges(stmt):
            return
        self._divergent.add(id(stmt))
        for var in self.liveness.members(self.liveness.writes[id(stmt)] & self.awaited(stmt)):
            self._join(var, VARYING)
        for target in self._targets[id(stmt)].values():
            self._diverge(target)

    def _derive(self, expr: ir.Expr) -> Stride:
        """Give the stride of an expression whose operands' strides are known."""
        match expr:
            case ir.Var():
                return self.stride(expr)
            case ir.Id():
                return self._ids.get(expr, UNIFORM)
            case ir.Load() if expr.memory.space == "private":
                return VARYING
        strides = [self._known[id(part)][1] for part in operands(expr)]
        linear = [stride for stride in strides if stride is not None]
        if len(linear) < len(strides):
            return VARYING
        if not any(linear):
            return UNIFORM
        stride = _linear_stride(expr, linear) if expr.type.is_integer else VARYING
        if stride is None:
            return VARYING
        half = 1 << (expr.type.bits - 1)
        return (stride + half) % (2 * half) - half


def _linear_stride(expr: ir.Expr, strides: list[int]) -> Stride:
    """Give the stride of an integer operation on linear values, if it has one."""
    match expr:
        case ir.Binary(op="add"):
            return strides[0] + strides[1]
        case ir.Binary(op="sub"):
            return strides[0] - strides[1]
        case ir.Binary(op="mul", right=ir.Const(value=factor)):
            return strides[0] * int(factor)
        case ir.Binary(op="mul", left=ir.Const(value=factor)):
            return strides[1] * int(factor)
        case ir.Binary(op="shl", right=ir.Const(value=count)):
            return strides[0] << int(count) % expr.type.bits
        case ir.Unary(op="neg" | "not"):
            return -strides[0]
        case ir.Select() if strides[1] == strides[2]:
            return strides[1]
        case ir.Cast() | ir.Bitcast() if expr.type.bits <= expr.value.type.bits:
            # A wider type would show where the narrow one wrapped.
            return strides[0]
        case _:
            return VARYING
