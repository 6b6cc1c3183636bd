"""The one walk over the IR, which every pass uses to visit it and to rewrite it.

What a node holds is read from its fields' annotations, so none of a new node can be missed.
"""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar, get_args

from crossqueue.compiler import ir

Names: TypeAlias = Mapping[ir.Var, ir.Var] | Mapping[ir.Id, ir.Var] | Mapping[ir.Var, ir.Expr]
Change: TypeAlias = Callable[[ir.Expr], ir.Expr]
_Node = TypeVar("_Node", bound=ir.Expr | ir.Stmt)


class _Layout:
    """The fields of one class of node, by what they hold."""

    def __init__(self, cls: Any) -> None:
        types = {field.name: str(field.type) for field in fields(cls)}
        self.names = list(types)
        self.operands = [name for name, type in types.items() if "Expr" in type]
        self.bodies = [name for name, type in types.items() if "Stmt" in type]
        self.target = next((name for name, type in types.items() if type.startswith("Var")), "")
        self.is_flat = all(types[name] == "Expr" for name in self.operands)

    def getter(self, names: list[str], is_flat: bool) -> Callable[[Any], tuple[Any, ...]]:
        if not is_flat:
            return lambda node: tuple(_within([getattr(node, name) for name in names]))
        if len(names) == 1:
            get = attrgetter(*names)
            return lambda node: (get(node),)
        return attrgetter(*names) if names else lambda node: ()


def _within(values: Iterable[Any]) -> list[ir.Expr]:
    found = []
    for value in values:
        if type(value) in _EXPRESSIONS:
            found.append(value)
        elif type(value) is tuple:
            found += _within(value)
    return found


# Tables are several times quicker than a `match`, and every pass spends much of its time here.
_EXPRESSIONS = frozenset(get_args(ir.Expr))
_LAYOUTS = {cls: _Layout(cls) for cls in (*_EXPRESSIONS, *get_args(ir.Stmt))}
_OPERANDS = {cls: each.getter(each.operands, each.is_flat) for cls, each in _LAYOUTS.items()}
_BODIES = {cls: each.getter(each.bodies, True) for cls, each in _LAYOUTS.items()}


def operands(expr: ir.Expr) -> tuple[ir.Expr, ...]:
    """Give the expressions that one is made of."""
    return _OPERANDS[type(expr)](expr)


def expressions(stmt: ir.Stmt) -> tuple[ir.Expr, ...]:
    """Give the expressions that a statement itself evaluates, without those of its bodies."""
    return _OPERANDS[type(stmt)](stmt)


def bodies(stmt: ir.Stmt) -> tuple[list[ir.Stmt], ...]:
    """Give the lists of statements that are directly inside a statement."""
    return _BODIES[type(stmt)](stmt)


def assigned(stmt: ir.Stmt) -> ir.Var | None:
    """Give the variable that a statement itself assigns."""
    name = _LAYOUTS[type(stmt)].target
    return getattr(stmt, name) if name else None


def touched(node: ir.Stmt | ir.Expr) -> tuple[ir.Memory, ...]:
    """Give the memories that a node itself reads or writes."""
    if isinstance(node, ir.Foreign):
        return tuple(part[0] for part in node.arguments if isinstance(part, tuple))
    return (node.memory,) if hasattr(node, "memory") else ()


def synchronises(stmt: ir.Stmt) -> bool:
    """Say whether other work-items must come to a statement too."""
    return type(stmt) is ir.Barrier or type(stmt) is ir.Collective


def orders(stmt: ir.Stmt) -> bool:
    """Say whether a statement is a fence, or an atomic that orders other accesses too."""
    return type(stmt) is ir.Fence or (type(stmt) is ir.Atomic and stmt.order != "relaxed")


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
    opened: list[ir.Expr] = []
    pending: list[ir.Expr | None] = [*roots]  # None follows the operands of one that is opened.
    pending.reverse()
    while pending:
        expr = pending.pop()
        if expr is None:
            yield opened.pop()
        elif (key := id(expr)) not in seen:
            seen.add(key)
            if parts := _OPERANDS[type(expr)](expr):
                opened.append(expr)
                pending.append(None)
                pending += parts[::-1]
            else:
                yield expr


def parts_of(body: list[ir.Stmt]) -> Iterator[ir.Expr]:
    """Visit each expression of some statements, at every depth."""
    return subexpressions(expr for stmt in walk(body) for expr in expressions(stmt))


def routines(body: list[ir.Stmt], folds: Iterable[ir.Fold] = ()) -> list[ir.Routine]:
    """List the routines that some statements and folds run, directly or not."""
    used = (stmt.reduction.op for stmt in walk(body) if type(stmt) is ir.Combine)
    found = list(dict.fromkeys(op.step for op in (*folds, *used) if isinstance(op, ir.Fold)))
    found += dict.fromkeys(stmt.routine for stmt in walk(body) if type(stmt) is ir.TileMap)
    pending = [*(step.body for step in found), body]
    while pending:
        for part in parts_of(pending.pop()):
            if type(part) is ir.Call and part.routine not in found:
                found.append(part.routine)
                pending.append(part.routine.body)
    return found


def usual(body: list[ir.Stmt]) -> list[ir.Stmt]:
    """Give statements without their rare branches, to judge what they cost."""
    return [
        part
        for stmt in body
        for part in (
            usual(stmt.otherwise) if type(stmt) is ir.If and stmt.rare else [mapped(stmt, usual)]
        )
    ]


def fresh_names(body: list[ir.Stmt], hint: str) -> Iterator[str]:
    """Give names that no variable of a body has."""
    used = (*parts_of(body), *map(assigned, walk(body)))
    taken = {var.name for var in used if isinstance(var, ir.Var)}
    yield from (name for n in itertools.count() if (name := f"{hint}_{n}") not in taken)


def mapped(stmt: _Node, change: Callable[[list[ir.Stmt]], list[ir.Stmt]]) -> _Node:
    """Give a statement with a function applied to each of its bodies."""
    names = _LAYOUTS[type(stmt)].bodies
    if not names:
        return stmt
    made = copy.copy(stmt)
    for name in names:
        setattr(made, name, change(getattr(stmt, name)))
    return made


def rewritten(stmt: _Node, names: Names) -> _Node:
    """Give a statement that reads and assigns other variables. Its bodies stay as they are."""
    return transformed(stmt, _renaming(names)) if names else stmt


def renamed(body: list[ir.Stmt], names: Names, suffix: str = "") -> list[ir.Stmt]:
    """Copy statements with other variables, and with a suffix on the labels that they define."""
    labels = {stmt.label for stmt in walk(body) if isinstance(stmt, ir.Block | ir.Loop | ir.For)}
    change = _renaming(names)

    def copied(statements: list[ir.Stmt]) -> list[ir.Stmt]:
        made = [mapped(transformed(stmt, change), copied) for stmt in statements]
        for stmt in made:
            if isinstance(stmt, ir.Block | ir.Loop | ir.For | ir.Exit) and stmt.label in labels:
                stmt.label += suffix
        return made

    return copied(body)


def transformed(stmt: _Node, change: Change) -> _Node:
    """Copy a statement, with a function applied to its own expressions and to what it assigns."""
    made = with_operands(stmt, lambda part: changed(part, change))
    name = _LAYOUTS[type(stmt)].target
    if name and (var := getattr(made, name)):
        setattr(made, name, change(var))
    return made


def changed(root: ir.Expr, change: Change) -> ir.Expr:
    """Apply a function to each part of an expression, operands first."""
    if not operands(root):
        return change(root)
    known: dict[int, ir.Expr] = {}
    for expr in subexpressions([root]):
        made = expr
        if any(known[id(part)] is not part for part in operands(expr)):
            made = with_operands(expr, lambda part: known[id(part)])
        known[id(expr)] = change(made)
    return known[id(root)]


def with_operands(node: _Node, change: Change) -> _Node:
    """Copy a node, with a function applied to each expression that it directly holds."""

    def apply(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(apply, value))
        return change(value) if type(value) in _EXPRESSIONS else value

    cls: Any = type(node)
    layout = _LAYOUTS[cls]
    values = [
        apply(getattr(node, name)) if name in layout.operands else getattr(node, name)
        for name in layout.names
    ]
    made: _Node = cls(*values)
    return made


def _renaming(names: Mapping[Any, ir.Expr]) -> Change:
    return lambda expr: names.get(expr, expr) if isinstance(expr, ir.Var | ir.Id) else expr
