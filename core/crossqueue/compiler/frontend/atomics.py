"""Atomics and fences."""

from collections.abc import Callable
from typing import Any

from crossqueue import language
from crossqueue.compiler import ir
from crossqueue.compiler.builder import zero
from crossqueue.compiler.frontend import arrays
from crossqueue.compiler.frontend.conversion import scalar
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    NONE,
    Array,
    ArrayValue,
    Scalar,
    Static,
    Value,
    describe,
    numeric,
    python_object,
)
from crossqueue.language.atomics import ORDERS, SCOPES

_RELAXED, _SEQUENTIAL, _DEVICE = Static("relaxed"), Static("seq_cst"), Static("device")
_ORDERS = {"load": ("relaxed", "acquire", "seq_cst"), "store": ("relaxed", "release", "seq_cst")}


def _word(given: Value, role: str, name: str, choices: tuple[str, ...]) -> Any:
    word = python_object(given, f"the {role} of {name}")
    if not isinstance(word, str) or word.strip().lower() not in choices:
        raise Refusal(
            f"{name} cannot have the {role} {word!r}", f"use one of {', '.join(map(repr, choices))}"
        )
    return word.strip().lower()


def _scope(unit: Unit, given: Value, name: str) -> ir.Scope:
    scope: ir.Scope = _word(given, "scope", name, SCOPES)
    if scope == "group" and unit.signature.local_size is None:
        raise Refusal(
            f'{name} has the scope "group", but this launch has no work-groups',
            'use the scope "device", or launch with an NDRange',
        )
    return scope


def _shared_array(array: Value, op: str) -> Array:
    name = f"atomic_{op}()"
    own = Refusal(f"{name} is for arrays that work-items share", "use the element directly")
    if isinstance(array, ArrayValue):
        raise own
    if not isinstance(array, Array):
        raise Refusal(
            f"{name} takes an array, not {describe(array)}",
            f"pass the array and the index apart, as in atomic_{op}(a, i, ...)",
        )
    kind = array.kind
    takes_floats = op not in ("and", "or", "xor")
    is_wide = kind.type.bits >= 32 or (op == "add" and kind.is_half)
    if not (is_wide and (kind.is_integer or (takes_floats and kind.is_float))):
        halves = ", or float16 or bfloat16" * (op == "add")
        raise Refusal(
            f"{name} cannot {'read' if op == 'load' else 'update'} an array of {kind}",
            f"use integers{' or floats' * takes_floats} of 32 or 64 bits{halves}",
        )
    if any(memory.space not in ("global", "local") for memory in array.memories):
        raise own
    return array


def _atomic(
    unit: Unit, op: Any, given: Value, key: Value, order: Value, scope: Value, *operands: Value
) -> Value:
    name, array = f"atomic_{op}()", _shared_array(given, op)
    ordering = _word(order, "order", name, _ORDERS.get(op, ORDERS)), _scope(unit, scope, name)
    kind, type = array.kind, unit.type_of(array.kind)
    element = arrays.locate(unit, array, key)
    arrays.require_element(element)
    numbers = [unit.hold(scalar(unit, numeric(v, name), kind).real) for v in operands]
    value = numbers.pop() if numbers else zero(type)
    expected = numbers.pop() if numbers else None
    old = None if op == "store" else unit.variable(type, "old")

    def update(memory: ir.Memory, offsets: list[ir.Expr]) -> None:
        unit.emit(ir.Atomic(old, op, memory, offsets[0], value, expected, *ordering))

    arrays.access(unit, element, update)
    return Scalar(kind, old) if old else NONE


def _update(op: str) -> Callable[..., Value]:
    return lambda unit, array, index, value, *, order=_RELAXED, scope=_DEVICE: _atomic(
        unit, op, array, index, order, scope, value
    )


def _load(
    unit: Unit, array: Value, index: Value, *, order: Value = _RELAXED, scope: Value = _DEVICE
) -> Value:
    return _atomic(unit, "load", array, index, order, scope)


def _compare_exchange(
    unit: Unit,
    array: Value,
    index: Value,
    expected: Value,
    value: Value,
    *,
    order: Value = _RELAXED,
    scope: Value = _DEVICE,
) -> Value:
    return _atomic(unit, "compare_exchange", array, index, order, scope, expected, value)


def _fence(unit: Unit, scope: Value = _DEVICE, *, order: Value = _SEQUENTIAL) -> Value:
    name = "fence()"
    unit.emit(ir.Fence(_word(order, "order", name, ORDERS[1:]), _scope(unit, scope, name)))
    return NONE


HANDLERS: dict[Any, Callable[..., Value]] = {
    language.atomic_add: _update("add"),
    language.atomic_min: _update("min"),
    language.atomic_max: _update("max"),
    language.atomic_and: _update("and"),
    language.atomic_or: _update("or"),
    language.atomic_xor: _update("xor"),
    language.atomic_exchange: _update("exchange"),
    language.atomic_store: _update("store"),
    language.atomic_load: _load,
    language.atomic_compare_exchange: _compare_exchange,
    language.fence: _fence,
}
