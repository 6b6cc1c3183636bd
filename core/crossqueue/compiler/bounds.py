"""The least and the greatest value that each int64 in a kernel may have.

Indices are int64, but vector units and GPUs work on int32 at twice the speed or more.
"""

from collections import Counter
from typing import TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm.operations import integer_limits
from crossqueue.compiler.traversal import assigned, operands, subexpressions, walk

Span: TypeAlias = tuple[int, int]

LOWEST, HIGHEST = integer_limits(Type.I32)
_ANY = integer_limits(Type.I64)


def fit(*spans: Span) -> bool:
    """Say whether an int32 holds all of some spans."""
    return all(low >= LOWEST and high <= HIGHEST for low, high in spans)


class Bounds:
    """Bounds that hold for each work-item that reaches an expression."""

    def __init__(self, function: ir.Function) -> None:
        self._function = function
        self._variables: dict[str, Span] = {}
        # By id, since hashing an expression visits all of it. Holding it keeps the id its own.
        self._known: dict[int, tuple[ir.Expr, Span]] = {}
        statements = [(stmt, var) for stmt in walk(function.body) if (var := assigned(stmt))]
        unseen = Counter(var.name for _, var in statements)
        so_far: dict[str, Span] = {}
        for stmt, var in statements:
            if var.type is not Type.I64:
                continue
            if isinstance(stmt, ir.For):
                self._variables[var.name] = self._counted(stmt)
                continue
            span = self.of(stmt.value) if isinstance(stmt, ir.Assign) else _ANY
            so_far[var.name] = _hull(span, so_far.get(var.name, (0, 0)))
            unseen[var.name] -= 1
            # Until its last assignment a variable may be anything, which also ends each cycle.
            if not unseen[var.name]:
                self._variables[var.name] = so_far[var.name]

    def of(self, expr: ir.Expr) -> Span:
        """Give an int64's bounds."""
        if isinstance(expr, ir.Var):
            return self._variables.get(expr.name, _ANY)
        if id(expr) not in self._known:
            for part in subexpressions([expr]):
                if part.type is Type.I64 and id(part) not in self._known:
                    low, high = self._derive(part)
                    wraps = low < _ANY[0] or high > _ANY[1]
                    self._known[id(part)] = part, _ANY if wraps else (low, high)
        return self._known[id(expr)][1]

    def fits(self, expr: ir.Expr) -> bool:
        """Say whether this is an int64 whose value an int32 holds."""
        return expr.type is Type.I64 and fit(self.of(expr))

    def is_narrow(self, expr: ir.Binary) -> bool:
        """Say whether the same operation on int32 gives the same number."""
        if not all(map(self.fits, (expr, *operands(expr)))):
            return False
        return expr.op not in ("shl", "shr") or self.of(expr.right)[1] < 32

    def _counted(self, loop: ir.For) -> Span:
        """The start is included, even for a loop that never runs."""
        starts, stops = self.of(loop.start), self.of(loop.stop)
        if loop.step > 0:
            return starts[0], max(starts[1], stops[1] - 1)
        return min(starts[0], stops[0] + 1), starts[1]

    def _derive(self, expr: ir.Expr) -> Span:
        function = self._function
        longest = HIGHEST if function.small else _ANY[1]
        match expr:
            case ir.Const(value=value):
                return int(value), int(value)
            case ir.Slot(extent=True):
                return 0, longest
            case ir.Id(kind, dim):
                group = function.local_size[dim] if function.local_size else 1
                counts = {"global": longest, "local": group, "group": longest // group}
                return 0, counts[kind] - 1
            case ir.Cast(value=value) if value.type is Type.BOOL:
                return 0, 1
            case ir.Cast(value=value) if value.type.is_integer:
                return integer_limits(value.type)
            case ir.Select(if_true=if_true, if_false=if_false):
                return _hull(self.of(if_true), self.of(if_false))
            case ir.Binary(_, op, left, right):
                return _combine(op, self.of(left), self.of(right))
        return _ANY


def _hull(one: Span, other: Span) -> Span:
    return min(one[0], other[0]), max(one[1], other[1])


def _combine(op: str, left: Span, right: Span) -> Span:
    """Bound an operation's result, before it wraps."""
    match op:
        case "add":
            return left[0] + right[0], left[1] + right[1]
        case "sub":
            return left[0] - right[1], left[1] - right[0]
        case "mul":
            products = [a * b for a in left for b in right]
            return min(products), max(products)
        case "min":
            return min(left[0], right[0]), min(left[1], right[1])
        case "max":
            return max(left[0], right[0]), max(left[1], right[1])
        case "and" if left[0] >= 0 or right[0] >= 0:
            return 0, min(high for low, high in (left, right) if low >= 0)
        case "or" | "xor" if left[0] >= 0 and right[0] >= 0:
            return 0, 2 ** max(left[1], right[1]).bit_length() - 1
        case "shl" if right[0] == right[1] and 0 <= right[0] < 64:
            return left[0] << right[0], left[1] << right[0]
        case "shr":
            count = min(max(right[0], 0), 63)
            return min(left[0], 0) >> count, max(left[1], 0) >> count
        case "div" if left[0] >= 0:
            return (0 if right[0] >= 0 else -left[1]), left[1] // max(right[0], 1)
        case "rem" if left[0] >= 0:
            return 0, min(left[1], max(-right[0], right[1], 1) - 1)
    return _ANY
