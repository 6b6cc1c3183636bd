"""Telling whether a loop adds 16-bit floats to a variable, by where its old value flows."""

from collections.abc import Iterable, Iterator

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import mixtures
from crossqueue.compiler.frontend.values import Scalar, Value
from crossqueue.compiler.traversal import operands, subexpressions, walk

_UNRELATED, _DERIVED, _SUMMED = range(3)


def adds_halves(body: list[ir.Stmt], before: Value, after: Iterable[Value]) -> bool:
    """Say whether a value after a turn comes from the one before, through a sum in 16 bits."""
    flow = _follow(body, dict.fromkeys(_variables(before), _DERIVED))
    return any(_level(part, flow) == _SUMMED for value in after for part in _parts(value))


def _parts(value: Value) -> list[ir.Expr]:
    return [case.real for case in mixtures.alternatives(value) if isinstance(case, Scalar)]


def _variables(value: Value) -> Iterator[ir.Var]:
    return (part for part in _parts(value) if isinstance(part, ir.Var))


def _follow(body: list[ir.Stmt], flow: dict[ir.Var, int]) -> dict[ir.Var, int]:
    """The second round is for what goes round an inner loop."""
    assignments = [stmt for stmt in walk(body) if isinstance(stmt, ir.Assign)]
    for stmt in assignments * 2:
        flow[stmt.var] = max(flow.get(stmt.var, _UNRELATED), _level(stmt.value, flow))
    return flow


def _level(root: ir.Expr, flow: dict[ir.Var, int]) -> int:
    levels: dict[int, int] = {}
    for expr in subexpressions([root]):
        given = [levels[id(part)] for part in operands(expr)]
        level = max(given, default=_UNRELATED)
        match expr:
            case ir.Var():
                level = flow.get(expr, _UNRELATED)
            case ir.Load() | ir.Compare():
                level = _UNRELATED
            case ir.Call(routine=routine) if level:
                inner = _follow(routine.body, dict(zip(routine.parameters, given, strict=True)))
                level = inner.get(routine.result, _UNRELATED)
            case ir.Cast(
                ir.Type.F16 | ir.Type.BF16, ir.Binary(op="add" | "sub") | ir.Math(name="fma")
            ) if level:
                level = _SUMMED
        levels[id(expr)] = level
    return levels[id(root)]
