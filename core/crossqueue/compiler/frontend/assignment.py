"""Giving a value to a name, to an array's element, or to a tuple of them."""

import ast

from crossqueue.compiler.frontend import arrays
from crossqueue.compiler.frontend.conversion import hold
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.expressions import evaluate, not_indexable
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import Array, Tuple, Value, describe, number


def assign(unit: Unit, target: ast.expr, value: Value) -> None:
    """Assign to any target of `=` or of `for`."""
    outer = unit.descend(target)
    match target:
        case ast.Name():
            unit.frame.variables[target.id] = hold(unit, value, target.id)
        case ast.Subscript():
            element = place(unit, target)
            unit.frame.node = outer
            arrays.write(unit, element, number(value, "an array's element"))
        case ast.Tuple() | ast.List():
            for part, item in zip(target.elts, _unpack(target.elts, value), strict=True):
                assign(unit, part, item)
        case _:
            raise Refusal(
                "a kernel cannot assign an attribute",
                "write results into an array that is an argument",
            )
    unit.ascend(outer)


def place(unit: Unit, target: ast.Subscript) -> arrays.Element:
    """Find the element that is to be written."""
    outer = unit.descend(target)
    whole = evaluate(unit, target.value)
    if isinstance(whole, Tuple):
        raise Refusal(
            "a tuple cannot be changed", "make a new one, or use crossqueue.private_array"
        )
    if not isinstance(whole, Array):
        raise not_indexable(whole)
    element = arrays.locate(unit, whole, evaluate(unit, target.slice))
    arrays.require_element(element)
    unit.ascend(outer)
    return element


def _unpack(targets: list[ast.expr], value: Value) -> tuple[Value, ...]:
    if any(isinstance(target, ast.Starred) for target in targets):
        raise Refusal("a starred name would be a list", "slice the tuple instead, as in t[1:]")
    if isinstance(value, Tuple) and len(value.items) == len(targets):
        return value.items
    remedy = "give a name for each item. A range's index is a tuple only if its size is one"
    if isinstance(value, Array):
        remedy = "read each element, as in `x, y = a[i, 0], a[i, 1]`"
    raise Refusal(f"{describe(value)} cannot be unpacked into {len(targets)} names", remedy)
