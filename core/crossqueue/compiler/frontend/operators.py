"""What an operator means, given its operands: numbers, arrays, records or tuples."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from crossqueue.compiler.frontend import (
    arithmetic,
    comparison,
    kinds,
    mathematics,
    mixtures,
    records,
    tuples,
)
from crossqueue.compiler.frontend.conversion import as_python, common_kind
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.ndarrays import copying, elements, elementwise, linalg
from crossqueue.compiler.frontend.ndarrays.elements import Grid, is_array
from crossqueue.compiler.frontend.tiles import indexing as tile_indexing
from crossqueue.compiler.frontend.tiles import making, products, shaping
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    Array,
    ArrayValue,
    Literal,
    Numeric,
    Scalar,
    TileValue,
    Tuple,
    Value,
    describe,
    numeric,
)
from crossqueue.language.kernel import Func

_UNARY_METHODS = {"-": "__neg__", "+": "__pos__", "~": "__invert__", "abs": "__abs__"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}


def binary(unit: Unit, symbol: str, left: Value, right: Value) -> Value:
    """Apply a binary operator."""
    if symbol != "@" and isinstance(left, Numeric) and isinstance(right, Numeric):
        return arithmetic.binary(unit, symbol, left, right)
    name = tuples.METHODS[symbol]
    if result := _by_method(unit, f"__{name}__", f"__r{name}__", left, right):
        return result
    if not _goes_to_numpy(unit, f"__r{name}__", left, right):
        return tuples.operate(symbol, left, right)
    if symbol == "@":
        if TileValue in (type(left), type(right)):
            return products.matmul(unit, left, right)
        return linalg.HANDLERS[np.matmul](unit, left, right)
    if symbol == "**" and (function := _short_cut(left, right)):
        return elementwise.apply(unit, lambda x: mathematics.HANDLERS[function](unit, x), left)
    return elementwise.apply(unit, functools.partial(arithmetic.binary, unit, symbol), left, right)


def _short_cut(base: Value, exponent: Value) -> object:
    """Give the function that NumPy takes for an array's power, where its result differs."""
    if isinstance(base, Array | ArrayValue | TileValue) and isinstance(exponent, Literal):
        if (base.kind.dtype.kind, exponent.kind) == ("b", kinds.INT) and exponent.value == 2:
            return np.square
        if (base.kind.dtype.kind, exponent.kind) == ("f", kinds.FLOAT) and exponent.value == 0.5:
            return np.sqrt
    return None


def compare(unit: Unit, op: str, left: Value, right: Value) -> Value | None:
    """Compare arrays, or records by their own methods. Give None for other operands."""
    # A tuple has every comparison, so Python asks the other side only if it is a subclass.
    mirrored = f"__{_MIRRORED[op]}__"
    if isinstance(left, Tuple) and isinstance(right, Tuple):
        is_subclass = right.cls is not left.cls and issubclass(right.cls, left.cls)
        mirrored = mirrored if is_subclass else ""
    if result := _by_method(unit, f"__{op}__", mirrored, left, right):
        return result
    if not (is_array(left) or is_array(right)):
        return None
    return elementwise.apply(unit, functools.partial(comparison.compare, unit, op), left, right)


def unary(unit: Unit, symbol: str, value: Value) -> Value:
    """Apply -, +, ~ or abs."""
    helper = records.special(unit, value, _UNARY_METHODS[symbol])
    if helper and (result := records.operate(unit, helper, [value], "plain")):
        return result
    apply = functools.partial(arithmetic.unary, unit, symbol)
    return elementwise.apply(unit, apply, value) if is_array(value) else apply(value)


def _is_numpys(value: Value) -> bool:
    cases = mixtures.alternatives(value)
    return is_array(value) or any(
        isinstance(v, Scalar | Literal) and not v.kind.weak for v in cases
    )


def _defers(record: Value) -> bool:
    """Say whether NumPy leaves an operator to the record on its right."""
    return getattr(records.class_of(record), "__array_ufunc__", True) is None


def _goes_to_numpy(unit: Unit, reflected: str, left: Value, right: Value) -> bool:
    """One of NumPy's numbers makes an array of a NamedTuple before that is asked."""
    if is_array(left) or is_array(right):
        return True
    return _is_numpys(left) and records.special(unit, right, reflected) is not None


def _overriding(
    unit: Unit, reflected: str, left: Value, right: Value, *, is_comparison: bool
) -> Func | None:
    """Python asks a subclass on the right first, if it compares or has a method of its own."""
    parent, child = records.class_of(left), records.class_of(right)
    if parent in (None, child) or child is None or not issubclass(child, parent):
        return None
    is_own = getattr(child, reflected, None) is not getattr(parent, reflected, None)
    return records.special(unit, right, reflected) if is_own or is_comparison else None


def _by_method(unit: Unit, name: str, reflected: str, left: Value, right: Value) -> Value | None:
    if helper := _overriding(unit, reflected, left, right, is_comparison=name[2:-2] in _MIRRORED):
        if result := records.operate(unit, helper, [right, left], "reflected"):
            return result
    if (helper := records.special(unit, left, name)) and (
        result := records.operate(unit, helper, [left, right], "plain")
    ):
        return result
    if not (helper := records.special(unit, right, reflected)):
        return None
    if not _is_numpys(left) or _defers(right):
        return records.operate(unit, helper, [right, left], "reflected")
    if isinstance(right, Tuple):
        return None
    is_sequence = all(hasattr(records.class_of(right), each) for each in ("__len__", "__getitem__"))
    if is_array(left) or is_sequence:
        raise Refusal(
            f"NumPy would make an array of {describe(right)}, to go with {describe(left)}",
            f"set __array_ufunc__ = None in the class, for NumPy to call its {reflected} instead",
        )
    number = lift(unit, lambda case: as_python(unit, numeric(case, name)), left)
    return records.operate(unit, helper, [right, number], "unwrapped")


def in_place(unit: Unit, symbol: str, old: Value, operand: Value) -> Value:
    """Give what `old += operand` or its like assigns. An array is changed, and is that itself."""
    if isinstance(old, Array | ArrayValue):
        update(unit, symbol, old.kind, target := elements.in_memory(unit, old), operand)
        return old if isinstance(old, ArrayValue) else target
    if isinstance(old, TileValue):
        update_tile(unit, symbol, tile_indexing.Part(old, {}), operand)
        return old
    if isinstance(old, Tuple) and old.cls is list:
        raise Refusal("a kernel cannot change a list", f"write `a = a {symbol} b`, or use an array")
    helper = records.special(unit, old, f"__i{tuples.METHODS[symbol]}__")
    result = helper and records.operate(unit, helper, [old, operand], "plain")
    return result or binary(unit, symbol, old, operand)


def update(unit: Unit, symbol: str, kind: Kind, target: Array | Grid, operand: Value) -> None:
    """Apply an operator to a view's elements, in place."""
    if symbol == "@":
        old = target if isinstance(target, Array) else elements.read_cells(unit, kind, target)
        product = binary(unit, symbol, old, operand)
        if not isinstance(product, ArrayValue) or product.shape != elements.load(unit, old).shape:
            raise Refusal(f"@= cannot keep {describe(product)} in its array", "write `a = a @ b`")
        copying.assign(unit, target, product, _keeping(symbol, kind, lambda _, new: new))
        return
    combine = _keeping(symbol, kind, functools.partial(arithmetic.binary, unit, symbol))
    copying.assign(unit, target, operand, combine)


def update_tile(unit: Unit, symbol: str, target: tile_indexing.Part, operand: Value) -> None:
    """Apply an operator to a part of a tile, in place."""
    old = target.tile
    operation: Callable[..., Value] = functools.partial(arithmetic.binary, unit, symbol)
    if symbol == "@":
        operand, operation = binary(unit, symbol, old, operand), lambda _, new: new
        if target.masks or getattr(operand, "shape", None) != old.shape:
            raise Refusal(f"@= cannot keep {describe(operand)} in its array", "write `a = a @ b`")
    elif not (target.masks or isinstance(operand, Numeric)):
        operand = shaping.as_tile(unit, operand)
        making.broadcast(operand, old.shape)
    tile_indexing.assign(unit, target, operand, _keeping(symbol, old.kind, operation))


def _keeping(symbol: str, kind: Kind, operation: Callable[..., Value]) -> copying.Combine:
    def combine(old: Value, operand: Value) -> Numeric:
        result = numeric(operation(old, operand), symbol)
        if not np.can_cast((given := common_kind(result)).dtype, kind.dtype, "same_kind"):
            raise Refusal(
                f"{symbol}= gives {given}, which NumPy does not keep in an array of {kind}",
                f"make the array {given}, or write `a[:] = a {symbol} b` to convert",
            )
        return result

    return combine
