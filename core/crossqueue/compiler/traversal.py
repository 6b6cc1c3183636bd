"""Ways to visit the IR, and to rewrite it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

from crossqueue.compiler import ir

Names: TypeAlias = Mapping[ir.Var, ir.Var] | Mapping[ir.Id, ir.Var]
_Change: TypeAlias = Callable[[ir.Expr], ir.Expr]
_Statement = TypeVar("_Statement", bound=ir.Stmt)
# A table is several times quicker than a `match`, and every pass spends much of its time here.
_OPERANDS: dict[type, Callable[[Any], tuple[ir.Expr, ...]]] = {
    **dict.fromkeys((ir.Const, ir.Var, ir.Slot, ir.Id), lambda leaf: ()),
    **dict.fromkeys((ir.Unary, ir.Cast, ir.Bitcast), lambda expr: (expr.value,)),
    **dict.fromkeys((ir.Binary, ir.Compare), attrgetter("left", "right")),
    ir.Select: attrgetter("condition", "if_true", "if_false"),
    ir.Math: attrgetter("arguments"),
    ir.Load: lambda load: (load.offset,),
}


def operands(expr: ir.Expr) -> tuple[ir.Expr, ...]:
    """Give the expressions that one is made of."""
    return _OPERANDS[type(expr)](expr)


def expressions(stmt: ir.Stmt) -> tuple[ir.Expr, ...]:
    """Give the expressions that a statement itself evaluates, without those of its bodies."""
    match stmt:
        case ir.Assign() | ir.Combine():
            return (stmt.value,)
        case ir.Store():
            return stmt.offset, stmt.value
        case ir.Atomic():
            return stmt.offset, stmt.value, *([stmt.expected] if stmt.expected else [])
        case ir.If():
            return (stmt.condition,)
        case ir.For():
            return stmt.start, stmt.stop
        case ir.Collective():
            return stmt.value, *([stmt.source] if stmt.source else [])
        case ir.Foreign():
            return tuple(part[1] if isinstance(part, tuple) else part for part in stmt.arguments)
        case _:
            return ()


def bodies(stmt: ir.Stmt) -> tuple[list[ir.Stmt], ...]:
    """Give the lists of statements that are directly inside a statement."""
    match stmt:
        case ir.If():
            return stmt.then, stmt.otherwise
        case ir.Block() | ir.Loop() | ir.For():
            return (stmt.body,)
        case _:
            return ()


def assigned(stmt: ir.Stmt) -> ir.Var | None:
    """Give the variable that a statement itself assigns."""
    match stmt:
        case ir.Assign() | ir.For():
            return stmt.var
        case ir.Atomic() | ir.Collective() | ir.Foreign():
            return stmt.result
        case _:
            return None


def walk(body: list[ir.Stmt]) -> Iterator[ir.Stmt]:
    """Visit statements at every depth, in the order in which they are written."""
    pending = body[::-1]
    while pending:
        stmt = pending.pop()
        yield stmt
        for inner in reversed(bodies(stmt)):
            pending.extend(reversed(inner))


def subexpressions(roots: Iterable[ir.Expr]) -> Iterator[ir.Expr]:
    """Visit each object in some expressions once, operands first, with no recursion."""
    seen: set[int] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        expr, opened = pending.pop()
        if opened:
            yield expr
        elif id(expr) not in seen:
            seen.add(id(expr))
            if parts := operands(expr):
                pending.append((expr, True))
                pending += [(part, False) for part in parts[::-1]]
            else:
                yield expr


def fresh_names(body: list[ir.Stmt], hint: str) -> Iterator[str]:
    """Give names that no variable of a body has."""
    parts = subexpressions(expr for stmt in walk(body) for expr in expressions(stmt))
    used = (*parts, *map(assigned, walk(body)))
    taken = {var.name for var in used if isinstance(var, ir.Var)}
    yield from (name for n in itertools.count() if (name := f"{hint}_{n}") not in taken)


def substitute(root: ir.Expr, names: Names) -> ir.Expr:
    """Give an expression that reads other variables."""
    return _changed(root, _renaming(names)) if names else root


def rewritten(stmt: _Statement, names: Names) -> _Statement:
    """Give a statement that reads and assigns other variables. Its bodies stay as they are."""
    return transformed(stmt, _renaming(names)) if names else stmt


def transformed(stmt: _Statement, change: _Change) -> _Statement:
    """Apply a function to a statement's own expressions, operands first, and to what it assigns."""
    parts = (*expressions(stmt), assigned(stmt))
    known = {id(part): _changed(part, change) for part in parts if part}
    return replace(stmt, **_changed_fields(stmt, known))


def _renaming(names: Mapping[Any, ir.Var]) -> _Change:
    return lambda expr: names.get(expr, expr) if isinstance(expr, ir.Var | ir.Id) else expr


def _changed(root: ir.Expr, change: _Change) -> ir.Expr:
    known: dict[int, ir.Expr] = {}
    for expr in subexpressions([root]):
        is_same = all(known[id(part)] is part for part in operands(expr))
        known[id(expr)] = change(expr if is_same else replace(expr, **_changed_fields(expr, known)))
    return known[id(root)]


def _changed_fields(node: ir.Expr | ir.Stmt, known: dict[int, ir.Expr]) -> dict[str, Any]:
    def change(value: object) -> object:
        return (
            tuple(map(change, value)) if isinstance(value, tuple) else known.get(id(value), value)
        )

    return {field.name: change(getattr(node, field.name)) for field in fields(node)}
