"""Indexing arrays, and reading and writing their elements."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import integers, reporting
from crossqueue.compiler.frontend.builder import I64, NO, ONE, YES, ZERO
from crossqueue.compiler.frontend.conversion import hold, index, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    Array,
    Literal,
    Number,
    Scalar,
    Slice,
    Tuple,
    Value,
    constant,
    describe,
    integer,
    is_none,
)

_LOST = ir.Const(I64, -(2**62))
"""The offset of a view that was taken with a bad index, by a work-item that has to go on."""


class Element(NamedTuple):
    """A view, and whether its indices were good. A work-item must not touch it otherwise."""

    view: Array
    valid: ir.Expr


def locate(unit: Unit, array: Array, key: Value) -> Element:
    """Apply an index, a slice, or a tuple of them."""
    keys = key.items if isinstance(key, Tuple) else (key,)
    if len(keys) > len(array.shape):
        raise Refusal(
            f"{describe(array)} has {len(keys)} indices here",
            "give at most one index for each dimension, or a[()] for a 0-dimensional array",
        )
    offset = array.offset
    valid: ir.Expr = YES
    if unit.check_bounds and not unit.stops and offset != ZERO:
        valid = unit.compare("ne", offset, _LOST)
    shape, strides = [], []
    for axis, item in enumerate(keys):
        extent, stride = array.shape[axis], array.strides[axis]
        if isinstance(item, Slice):
            position, count, step = _slice(unit, item, extent)
            shape.append(count)
            strides.append(unit.hold(unit.binary("mul", stride, step)))
        else:
            position, inside = checked(unit, item, extent, f"axis {axis} with size ")
            valid = unit.binary("and", valid, inside)
        distance = unit.binary("mul", position, stride, exact=True)
        offset = unit.binary("add", offset, distance, exact=True)
    shape += array.shape[len(keys) :]
    strides += array.strides[len(keys) :]
    view = Array(array.kind, array.memories, array.which, offset, tuple(shape), tuple(strides))
    return Element(view, YES if unit.stops else unit.hold(valid))


def _slice(unit: Unit, part: Slice, extent: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """Give a slice's first position, its length and its step, by Python's rules."""
    step = ONE if is_none(part.step) else index(unit, part.step, "a slice's step")
    if not isinstance(step, ir.Const) or isinstance(part.step, Scalar) or step == ZERO:
        raise Refusal(
            f"a slice's step must be a constant other than 0, not {describe(part.step)}",
            "multiply the index by the step instead",
        )
    rising = step.value > 0
    before = ZERO if rising else ir.Const(I64, -1)
    after = unit.hold(unit.binary("add", extent, before))

    def bound(value: Value, default: ir.Expr) -> ir.Expr:
        if is_none(value):
            return default
        given = unit.hold(index(unit, value, "a slice's bound"))
        from_end = unit.binary("max", unit.binary("add", given, extent), before)
        from_start = unit.binary("min", given, after)
        chosen = unit.select(unit.compare("lt", given, ZERO), from_end, from_start)
        return unit.bounded(unit.hold(chosen), int(before.value), unit.bounds(after)[1])

    start = bound(part.start, before if rising else after)
    stop = bound(part.stop, after if rising else before)
    return start, unit.hold(integers.count_steps(unit, start, stop, step)), step


def counts_from_end(item: Value) -> bool:
    return isinstance(item, Literal) and item.kind.is_integer and bool(item.value < 0)


def checked(unit: Unit, item: Value, extent: ir.Expr, what: str) -> tuple[ir.Expr, ir.Expr]:
    """Give an index's position, and whether it is good.

    It is tested only if checks were asked for, or if it is sure to be bad.
    """
    position = index(unit, item, "an index")
    counted = counts_from_end(item)
    if counted:
        position = unit.binary("add", extent, position)
    low, high = unit.bounds(position)
    if not unit.check_bounds and high >= 0 and low < unit.bounds(extent)[1]:
        return position, YES
    position = unit.hold(position)
    above, below = unit.compare("ge", position, ZERO), unit.compare("lt", position, extent)
    inside = unit.hold(unit.binary("and", above, below))

    def explain() -> reporting.Message:
        return [
            "index ",
            *reporting.show(item if counted else integer(position)),
            f" is out of bounds for {what}",
            *reporting.show(integer(extent)),
        ]

    reporting.check(unit, inside, explain)
    return position, inside


def settled(unit: Unit, element: Element) -> Element:
    """Compute an element's offset now, for one that is both read and written."""
    return Element(replace(element.view, offset=unit.hold(element.view.offset)), element.valid)


def read(unit: Unit, element: Element) -> Value:
    """Give an element's value, or the view itself if it still has dimensions."""
    array = element.view
    if array.shape:
        return replace(array, offset=unit.hold(unit.select(element.valid, array.offset, _LOST)))
    type = array.memories[0].type
    results = [unit.variable(type, "element") for _ in range(1 + array.kind.is_complex)]

    def load(memory: ir.Memory, offsets: list[ir.Expr]) -> None:
        unit.reads.add(memory.slot)
        for result, offset in zip(results, offsets, strict=True):
            unit.emit(ir.Assign(result, ir.Load(type, memory, offset)))

    access(unit, element, load, results)
    return Scalar(array.kind, *results)


def write(unit: Unit, element: Element, value: Number) -> None:
    """Store a number, converted to the array's type."""
    require_element(element)
    converted = scalar(unit, value, element.view.kind)
    parts = [converted.real, converted.imag] if converted.imag else [converted.real]
    if len(element.view.memories) > 1:
        parts = [unit.hold(part) for part in parts]

    def store(memory: ir.Memory, offsets: list[ir.Expr]) -> None:
        unit.writes.add(memory.slot)
        for part, offset in zip(parts, offsets, strict=True):
            unit.emit(ir.Store(memory, offset, part))

    access(unit, element, store)


def fill(unit: Unit, element: Element, value: Number) -> None:
    """Store a number in each element of a view."""
    if not element.view.shape:
        write(unit, element, value)
        return
    view, value = read(unit, element), hold(unit, scalar(unit, value, element.view.kind))
    assert isinstance(view, Array)
    loop = ir.For(unit.name("fill"), unit.variable(I64, "n"), ZERO, view.shape[0], 1, [])
    with unit.inside(loop.body):
        position = unit.bounded(loop.var, 0, unit.bounds(loop.stop)[1] - 1)
        fill(unit, locate(unit, view, integer(position)), value)
    unit.emit(loop)


def exactly(unit: Unit, array: Array, count: int, what: str) -> list[Element]:
    """Give the items along an array's first axis, of which there must be so many."""
    extent = array.shape[0]

    def explain() -> reporting.Message:
        length = reporting.show(integer(extent))
        return ["an array of length ", *length, f" does not match {count} {what}"]

    matches = unit.compare("eq", extent, ir.Const(I64, count))
    reporting.check(unit, matches, explain, is_assertion=True)
    return [locate(unit, array, constant(n)) for n in range(count)]


def require_element(element: Element) -> None:
    if element.view.shape:
        raise Refusal(
            f"this is {describe(element.view)}, not one element",
            "give an index for every dimension, and loop to update a whole row",
        )


def part_offsets(unit: Unit, array: Array) -> list[ir.Expr]:
    """Give the offsets in memory of the first element, or of its two parts."""
    if not array.kind.is_complex:
        return [unit.hold(array.offset) if len(array.memories) > 1 else array.offset]
    real = unit.hold(unit.binary("mul", array.offset, ir.Const(I64, 2), exact=True))
    return [real, unit.binary("add", real, ONE, exact=True)]


def access(
    unit: Unit,
    element: Element,
    action: Callable[[ir.Memory, list[ir.Expr]], None],
    results: Sequence[ir.Var] = (),
) -> None:
    """Run an action on whichever memory an element is in. At a bad index, its results are 0."""
    array = element.view
    offsets = part_offsets(unit, array)
    with unit.inside([]) as body:
        action(array.memories[0], offsets)
    for memory in array.memories[1:]:
        with unit.inside([]) as chosen:
            action(memory, offsets)
        number = ir.Const(I64, unit.memories.index(memory))
        body = [ir.If(ir.Compare("eq", array.which, number), chosen, body)]
    if element.valid == YES:
        unit.body.extend(body)
        return
    zeros: list[ir.Stmt] = [ir.Assign(result, zero(result.type)) for result in results]
    unit.emit(ir.If(element.valid, body, zeros))


def zero(type: ir.Type) -> ir.Const:
    return NO if type is ir.Type.BOOL else ir.Const(type, 0.0 if type.is_float else 0)


def size(unit: Unit, array: Array) -> Number:
    """Count an array's elements."""
    count: ir.Expr = ONE
    for extent in array.shape:
        count = unit.binary("mul", count, extent)
    return integer(count)
