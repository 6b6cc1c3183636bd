"""Calls of a target's own functions, and its inline assembly."""

from collections.abc import Callable, Sequence
from typing import Any

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import arrays, kinds
from crossqueue.compiler.frontend.conversion import common_kind, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.functions import kind_named
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    NONE,
    Array,
    Scalar,
    Static,
    Value,
    describe,
    is_none,
    numeric,
    python_object,
)
from crossqueue.language.targeting import Extern, asm

_Argument = ir.Expr | tuple[ir.Memory, ir.Expr]
_UNCONSTRAINED = Static("")


def call_extern(unit: Unit, function: Extern, values: Sequence[Value]) -> Value:
    """Call a function that `extern` declared."""
    if len(values) != len(function.arguments):
        raise Refusal(
            f"{function.name} is declared with {len(function.arguments)} arguments, and is called "
            f"with {len(values)}",
            "match the types that were given to extern()",
        )
    arguments = [
        _address(unit, value) if dtype is None else _number(unit, value, kinds.of_dtype(dtype))
        for value, dtype in zip(values, function.arguments, strict=True)
    ]
    result = None if function.result is None else kinds.of_dtype(function.result)
    return _emit(unit, "extern", function.name, "", result, arguments)


def _asm(
    unit: Unit,
    text: Value,
    constraints: Value = _UNCONSTRAINED,
    result_type: Value = NONE,
    *arguments: Value,
) -> Value:
    words = [python_object(value, "asm()'s text or constraints") for value in (text, constraints)]
    if not all(isinstance(word, str) for word in words):
        raise Refusal("asm() takes its text and its constraints as strings", "quote them")
    operands = [
        _address(unit, value) if isinstance(value, Array) else _number(unit, value, None)
        for value in arguments
    ]
    result = None if is_none(result_type) else _real(kind_named(result_type))
    return _emit(unit, "asm", words[0], words[1], result, operands)


def _real(kind: Kind) -> Kind:
    if kind.is_complex:
        raise Refusal("native code takes and gives no complex number", "pass its two parts")
    return kind


def _number(unit: Unit, value: Value, kind: Kind | None) -> ir.Expr:
    given = numeric(value, "this argument of native code")
    return unit.hold(scalar(unit, given, _real(kind or common_kind(given))).real)


def _address(unit: Unit, value: Value) -> _Argument:
    if not isinstance(value, Array):
        raise Refusal(
            f"a pointer argument takes an array, not {describe(value)}",
            "pass the array, or a[i:] for the address of one element",
        )
    if len(value.memories) > 1:
        raise Refusal(
            "native code cannot take an array that is chosen at run time",
            "make the call in each branch",
        )
    (memory,) = value.memories
    return memory, arrays.part_offsets(unit, value)[0]


def _emit(
    unit: Unit,
    kind: Any,
    text: str,
    constraints: str,
    result: Kind | None,
    arguments: Sequence[_Argument],
) -> Value:
    place = unit.location()
    var = unit.variable(unit.type_of(result), kind) if result else None
    unit.emit(
        ir.Foreign(var, kind, text, tuple(arguments), constraints, str(place), place.excerpt())
    )
    return Scalar(result, var) if result and var else NONE


HANDLERS: dict[Any, Callable[..., Value]] = {asm: _asm}
