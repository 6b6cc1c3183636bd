"""Giving a value to a name, to an array's element, or to a tuple of them."""

import ast

from crossqueue.compiler.frontend import arrays
from crossqueue.compiler.frontend.conversion import hold
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.expressions import evaluate, not_indexable
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import Array, Tuple, Value, describe, numeric


def assign(unit: Unit, target: ast.expr, value: Value) -> None:
    """Assign to any target of `=` or of `for`."""
    outer = unit.descend(target)
    match target:
        case ast.Name():
            unit.frame.variables[target.id] = hold(unit, value, target.id)
        case ast.Subscript():
            element = place(unit, target)
            unit.frame.node = outer
            _store(unit, element, value)
        case ast.Tuple() | ast.List():
            for part, item in zip(target.elts, _unpack(unit, target.elts, value), strict=True):
                assign(unit, part, item)
        case _:
            raise Refusal(
                "a kernel cannot assign an attribute",
                "write results into an array that is an argument",
            )
    unit.ascend(outer)


def _store(unit: Unit, element: Array, value: Value) -> None:
    rank = len(element.shape)
    if rank and isinstance(value, Array):
        raise Refusal("a kernel cannot assign one array to another", "loop over the elements")
    if rank != 1 or not isinstance(value, Tuple):
        arrays.fill(unit, element, numeric(value, "an array's element"))
        return
    numbers = [numeric(item, "an array's element") for item in value.items]
    if len(numbers) == 1:
        arrays.fill(unit, element, numbers[0])
        return
    for part, item in zip(
        arrays.exactly(unit, element, len(numbers), "values"), numbers, strict=True
    ):
        arrays.write(unit, part, item)


def place(unit: Unit, target: ast.Subscript, is_update: bool = False) -> Array:
    """Find the element, or the view, that is to be written."""
    outer = unit.descend(target)
    whole = evaluate(unit, target.value)
    if isinstance(whole, Tuple):
        raise Refusal(
            "a tuple cannot be changed", "make a new one, or use crossqueue.private_array"
        )
    if not isinstance(whole, Array):
        raise not_indexable(whole)
    element = arrays.locate(unit, whole, evaluate(unit, target.slice))
    if is_update:
        arrays.require_element(element)
    unit.ascend(outer)
    return element


def _unpack(unit: Unit, targets: list[ast.expr], value: Value) -> tuple[Value, ...]:
    if any(isinstance(target, ast.Starred) for target in targets):
        raise Refusal("a starred name would be a list", "slice the tuple instead, as in t[1:]")
    if isinstance(value, Tuple) and len(value.items) == len(targets):
        return value.items
    if isinstance(value, Array) and value.shape:
        parts = arrays.exactly(unit, value, len(targets), "names")
        return tuple(arrays.read(unit, part) for part in parts)
    raise Refusal(
        f"{describe(value)} cannot be unpacked into {len(targets)} names",
        "give a name for each item. A range's index is a tuple only if its size is one",
    )
