"""Giving a value to a name, to a part of an array, or to a tuple of them."""

import ast
from collections.abc import Callable
from typing import TypeAlias

from crossqueue.compiler.frontend import arrays, functions, members, operators
from crossqueue.compiler.frontend.conversion import hold
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.expressions import SYMBOLS, evaluate, not_indexable
from crossqueue.compiler.frontend.ndarrays import copying, elements, indexing, structured
from crossqueue.compiler.frontend.ndarrays.elements import Grid
from crossqueue.compiler.frontend.tiles import indexing as tile_indexing
from crossqueue.compiler.frontend.tiles.indexing import Part
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    Array,
    ArrayValue,
    Record,
    Struct,
    TileValue,
    Tuple,
    Value,
    constant,
    describe,
    field_names,
)

_Place: TypeAlias = Callable[[], Array | Struct | Grid | Part]


def assign(unit: Unit, target: ast.expr, value: Value) -> None:
    """Assign to any target of `=` or of `for`."""
    outer = unit.descend(target)
    match target:
        case ast.Name():
            unit.frame.variables[target.id] = hold(unit, value, target.id)
        case ast.Subscript():
            view = _place(unit, target)()
            unit.frame.node = outer
            if isinstance(view, Part):
                tile_indexing.assign(unit, view, value)
            else:
                copying.assign(unit, view, value)
        case ast.Tuple() | ast.List():
            for part, item in zip(target.elts, _unpack(unit, target.elts, value), strict=True):
                assign(unit, part.value if isinstance(part, ast.Starred) else part, item)
        case _:
            assert isinstance(target, ast.Attribute)
            raise _unchangeable(evaluate(unit, target.value), target.attr)
    unit.ascend(outer)


def _unchangeable(owner: Value, name: str) -> Refusal:
    remedy = "write results into an array that is an argument"
    if isinstance(owner, Record | Tuple) and name in field_names(owner):
        new = "dataclasses.replace(v, " if isinstance(owner, Record) else "v._replace("
        remedy = f"make a new one, with {new}{name}=...), or write into an array, as in v.{name}[:]"
    elif elements.is_array(owner) and name in ("real", "imag"):
        remedy = f"write into the view, as in z.{name}[...] = x"
    elif isinstance(owner, Struct):
        remedy = f"name the field in a subscript, as in p[i][{name!r}] = x"
    return Refusal("a kernel cannot assign an attribute", remedy)


def update(unit: Unit, node: ast.AugAssign) -> None:
    """Translate `+=` and its like."""
    symbol, target = SYMBOLS[type(node.op)], node.target
    if isinstance(target, ast.Subscript):
        _update_part(unit, symbol, _place(unit, target), node.value)
    elif isinstance(target, ast.Attribute):
        owner = evaluate(unit, target.value)
        old = members.attribute(unit, owner, target.attr)
        is_open = isinstance(owner, Record) and not owner.cls.__dataclass_params__.frozen
        if not (is_open and target.attr in field_names(owner) and elements.is_array(old)):  # type: ignore[arg-type]
            raise _unchangeable(owner, target.attr)
        operators.in_place(unit, symbol, old, evaluate(unit, node.value))
    else:
        new = operators.in_place(unit, symbol, evaluate(unit, target), evaluate(unit, node.value))
        assign(unit, target, elements.adopted(unit, new, node))


def _update_part(unit: Unit, symbol: str, place: _Place, node: ast.expr) -> None:
    view = place()
    if isinstance(view, Struct):
        raise Refusal(f"{symbol}= is not defined for {describe(view)}", "update one of its fields")
    if isinstance(view, Part):
        operators.update_tile(unit, symbol, view, evaluate(unit, node))
    elif not isinstance(view, Array):
        kind = view.flat[0].kind if view.size else None
        old = kind and elements.read_cells(unit, kind, view)
        before = unit.aliasing.clock
        operand = evaluate(unit, node)
        if unit.aliasing.clock != before:
            view = place()  # The operand may have changed the array of indices.
        if old:
            copy = elements.stored(unit, old, (unit.frame.node, "gathered"))
            operators.update(unit, symbol, old.kind, copy, operand)
            assert not isinstance(view, Part)
            copying.assign(unit, view, copy)
    elif view.shape:
        operators.update(unit, symbol, view.kind, view, evaluate(unit, node))
    else:
        number = arrays.read(unit, view)
        copying.assign(unit, view, operators.binary(unit, symbol, number, evaluate(unit, node)))


def _place(unit: Unit, target: ast.Subscript) -> _Place:
    """Evaluate a subscript's parts, and give the function that finds what they name."""
    outer = unit.descend(target)
    whole = evaluate(unit, target.value)
    if isinstance(whole, Tuple):
        raise Refusal(
            f"a {'list' if whole.cls is list else 'tuple'} cannot be changed",
            "make a new one, or use an array, such as np.zeros(3)",
        )
    if not isinstance(whole, Array | ArrayValue | Struct | TileValue):
        raise not_indexable(whole)
    key = evaluate(unit, target.slice)
    unit.ascend(outer)

    def find() -> Array | Struct | Grid | Part:
        outer = unit.descend(target)
        view: Array | Struct | Grid | Part
        if isinstance(whole, TileValue):
            view = tile_indexing.part(unit, whole, key)
        else:
            view = indexing.target(unit, whole, key)
        unit.ascend(outer)
        return view

    return find


def _unpack(unit: Unit, targets: list[ast.expr], value: Value) -> tuple[Value, ...]:
    star = next((n for n, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
    if star is not None:
        items = functions.items_of(unit, value, "a starred name")
        if (end := len(items) - len(targets) + star + 1) >= star:
            return *items[:star], Tuple(items[star:end], list), *items[end:]
    elif isinstance(value, Tuple) and len(value.items) == len(targets):
        return value.items
    elif isinstance(value, TileValue) and value.shape[0] == len(targets):
        return tuple(tile_indexing.rows(unit, value))
    elif isinstance(value, Array | ArrayValue | Struct) and (shape := structured.shape_of(value)):
        if not isinstance(value, ArrayValue) or len(value.elements) == len(targets):
            arrays.require_length(unit, shape[0], len(targets), "names")
            return tuple(indexing.item(unit, value, constant(n)) for n in range(len(targets)))
    elif isinstance(value, Struct) and len(value.items) == len(targets):
        return tuple(arrays.as_number(unit, item) for item in value.items)
    raise Refusal(
        f"{describe(value)} cannot be unpacked into {len(targets)} names",
        "give a name for each item. A range's index is a tuple only if its size is one",
    )
