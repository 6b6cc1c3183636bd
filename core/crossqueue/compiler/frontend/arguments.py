"""What a kernel's parameters stand for, given the signature of a launch."""

import inspect
import math

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ONE, ZERO
from crossqueue.compiler.frontend import kinds, parameters
from crossqueue.compiler.frontend.conversion import make_tuple
from crossqueue.compiler.frontend.diagnostics import DeviceLimitError, Refusal
from crossqueue.compiler.frontend.receiving import argument_value
from crossqueue.compiler.frontend.tiles import windows
from crossqueue.compiler.frontend.unit import Unit, Variables
from crossqueue.compiler.frontend.values import (
    ItemValue,
    Scalar,
    Value,
)
from crossqueue.compiler.signature import (
    slot_count,
)
from crossqueue.language.kernel import Kernel, mismatch


def receive(unit: Unit, kernel: Kernel) -> Variables:
    """Give each of the kernel's parameters its value."""
    signature, code = unit.signature, kernel.function.__code__
    values = [_index(unit)] if signature.ndim else []
    keywords: Variables = {}
    own = int(bool(signature.steps))
    slot = signature.ndim + sum(map(slot_count, signature.arguments[:own]))
    count = len(signature.arguments) - own - len(signature.keywords)
    for position, argument in enumerate(signature.arguments[own:]):
        if position >= count:
            name = signature.keywords[position - count]
        elif len(values) < code.co_argcount:
            name = code.co_varnames[len(values)]
        else:
            name = f"number {len(values)}"
        try:
            value = argument_value(unit, argument, slot, name)
        except Refusal as refusal:
            refusal.problem = f"argument {name!r}: {refusal.problem}"
            raise
        if position >= count:
            keywords[name] = value
        else:
            values.append(value)
        slot += slot_count(argument)
    try:
        return parameters.bind(unit, kernel, values, keywords)
    except TypeError as error:
        raise mismatch(kernel, bool(signature.ndim), count, signature.keywords, error) from None


def require_plain(kernel: Kernel) -> None:
    """Refuse a generator, even if its `yield` is in a branch that is never translated."""
    if kernel.function.__code__.co_flags & inspect.CO_GENERATOR:
        raise Refusal("a kernel cannot use `yield`", "write results into an array")


def _index(unit: Unit) -> Value:
    signature, target = unit.signature, unit.target
    if signature.local_size is not None:
        if math.prod(signature.local_size) > target.max_group_size:
            raise Refusal(
                f"a work-group of {signature.local_size} has {math.prod(signature.local_size)} "
                f"items, but {target.backend} ({target.arch}) allows {target.max_group_size}",
                "give the NDRange a smaller local size",
                DeviceLimitError,
            )
        return ItemValue()
    ids: list[ir.Expr] = [ir.Id("global", dim) for dim in range(signature.ndim)]
    ids = _along_axes(unit, ids)
    if signature.tile_shape is not None:
        return windows.first_argument(unit, ids, signature.tile_shape)
    parts: list[Value] = [Scalar(kinds.INT, part) for part in ids]
    return make_tuple(unit, parts) if signature.tuple_index else parts[0]


def _along_axes(unit: Unit, ids: list[ir.Expr]) -> list[ir.Expr]:
    """Work out what `Signature.index_of` does."""
    signature = unit.signature
    if not signature.steps:
        return ids
    slots = [signature.ndim + 3 * axis for axis in range(len(signature.steps))]
    first, *places = ids
    if shared := slots[1 : len(slots) - len(places)]:
        for slot in reversed(shared):
            length = unit.hold(unit.binary("max", ir.Slot(I64, slot + 1, extent=True), ONE))
            quotient = unit.hold(unit.binary("floordiv", first, length))
            rest = unit.binary("sub", first, unit.binary("mul", quotient, length, True), True)
            places.insert(0, _place(unit, rest, slot))
            first = quotient
        first = _place(unit, first, slots[0])
    indices = []
    for slot, step, place in zip(slots, signature.steps, (first, *places), strict=True):
        if step is not None:
            stride = ir.Const(I64, step) if step else _number(unit, slot + 2)
            distance = unit.binary("mul", place, stride, True)
            place = unit.hold(unit.binary("add", distance, _number(unit, slot), True), "index")
        indices.append(place)
    return indices


def _place(unit: Unit, value: ir.Expr, slot: int) -> ir.Expr:
    """Tell the prover what it could not work out: a place lies within its axis."""
    last = unit.binary("sub", ir.Slot(I64, slot + 1, extent=True), ONE)
    return unit.hold(ir.Within(value, ZERO, last))


def _number(unit: Unit, slot: int) -> ir.Expr:
    return unit.cast(I64, ir.Slot(ir.Type.I32 if unit.signature.small else I64, slot))
