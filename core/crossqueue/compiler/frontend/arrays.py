"""Indexing arrays, and reading and writing their elements."""

from collections.abc import Callable
from dataclasses import replace

from crossqueue.compiler import ir, reports
from crossqueue.compiler.builder import I64, ONE, ZERO
from crossqueue.compiler.frontend import integers, reporting
from crossqueue.compiler.frontend.conversion import hold, index, scalar, whole
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    Array,
    Literal,
    Mixed,
    Number,
    Numeric,
    Scalar,
    Slice,
    Tuple,
    Value,
    constant,
    describe,
    integer,
    is_none,
)


def locate(unit: Unit, array: Array, key: Value) -> Array:
    """Apply an index, a slice, or a tuple of them. An element is a view with no dimensions."""
    keys = key.items if isinstance(key, Tuple) else (key,)
    if len(keys) > len(array.shape):
        raise Refusal(
            f"{describe(array)} has {len(keys)} indices here",
            "give at most one index for each dimension, or a[()] for a 0-dimensional array",
        )
    positions, shape, strides = [], [], []
    for axis, item in enumerate(keys):
        extent, stride = array.shape[axis], array.strides[axis]
        if isinstance(item, Slice):
            position, count, step = _slice(unit, item, extent)
            shape.append(count)
            strides.append(unit.hold(unit.binary("mul", stride, step)))
        else:
            position = checked(unit, item, extent, f"axis {axis} with size ")
        positions.append(position)
    rest = at(unit, array, *positions)
    return replace(rest, shape=(*shape, *rest.shape), strides=(*strides, *rest.strides))


def at(unit: Unit, array: Array, *positions: ir.Expr) -> Array:
    """Fix an array's first axes at places that are sure to be within them."""
    count, start = len(positions), array.offset
    if not isinstance(start, ir.Address):
        start = ir.Address(start, (), (), ())
    offset = ir.Address(
        start.base,
        start.indices + positions,
        start.shape + array.shape[:count],
        start.strides + array.strides[:count],
        unit.location(),
    )
    return Array(
        array.kind, array.memories, array.which, offset, array.shape[count:], array.strides[count:]
    )


def _slice(unit: Unit, part: Slice, extent: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """Give a slice's first position, its length and its step, by Python's rules."""
    step = ONE if is_none(part.step) else index(unit, part.step, "a slice's step")
    if isinstance(part.step, Literal):
        # Any step past an array's end takes one element.
        step = ir.Const(I64, min(max(int(part.step.value), -(2**62)), 2**62))
    if not isinstance(step, ir.Const) or isinstance(part.step, Scalar | Mixed) or step == ZERO:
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
        if isinstance(value, Mixed):
            each = lift(unit, lambda case: integer(bound(case, default)), value)
            return unit.hold(index(unit, each, "a slice's bound"))
        given = unit.hold(index(unit, value, "a slice's bound"))
        from_end = unit.binary("max", unit.binary("add", given, extent), before)
        from_start = unit.binary("min", given, after)
        chosen = unit.select(unit.compare("lt", given, ZERO), from_end, from_start)
        return unit.hold(unit.bounded(chosen, int(before.value), unit.bounds(after)[1]))

    start = bound(part.start, before if rising else after)
    stop = bound(part.stop, after if rising else before)
    return start, unit.hold(integers.count_steps(unit, start, stop, step)), step


def checked(unit: Unit, item: Value, extent: ir.Expr, what: str) -> ir.Expr:
    """Give an index's place along an axis. A work-item fails if it has none."""
    value = (
        index(unit, item, "an index") if isinstance(item, Mixed) else whole(unit, item, "an index")
    )
    low, high = unit.bounds(value)
    if unit.frame.is_library or (low >= 0 and high < unit.bounds(extent)[0]):
        return value
    shown = reports.Field(int, value.type), f" is out of bounds for {what}", reports.Field(int, I64)
    place = unit.variable(I64, "index")
    unit.emit(ir.Index(place, value, extent, ir.Site(("index ", *shown), unit.location()), low < 0))
    return place


def read(unit: Unit, array: Array) -> Value:
    """Give an element's value, or the view itself if it still has dimensions."""
    if array.shape:
        return array
    type = array.memories[0].type
    results = [unit.variable(type, "element") for _ in range(1 + array.kind.is_complex)]

    def load(memory: ir.Memory, offsets: list[ir.Expr]) -> None:
        for result, offset in zip(results, offsets, strict=True):
            unit.emit(ir.Assign(result, ir.Load(type, memory, offset)))

    access(unit, array, load)
    return Scalar(array.kind, *results)


def write(unit: Unit, element: Array, value: Numeric) -> None:
    """Store a number, converted to the array's type."""
    require_element(element)
    converted = scalar(unit, value, element.kind)
    parts = [converted.real, converted.imag] if converted.imag else [converted.real]
    if len(element.memories) > 1:
        parts = [unit.hold(part) for part in parts]

    def store(memory: ir.Memory, offsets: list[ir.Expr]) -> None:
        for part, offset in zip(parts, offsets, strict=True):
            unit.emit(ir.Store(memory, offset, part))

    access(unit, element, store)


def fill(unit: Unit, view: Array, value: Numeric) -> None:
    """Store a number in each element of a view."""
    if not view.shape:
        write(unit, view, value)
        return
    value = hold(unit, scalar(unit, value, view.kind))
    loop = ir.For(unit.name("fill"), unit.variable(I64, "n"), ZERO, view.shape[0], 1, [])
    with unit.inside(loop.body):
        fill(unit, at(unit, view, loop.var), value)
    unit.emit(loop)


def exactly(unit: Unit, array: Array, count: int, what: str) -> list[Array]:
    """Give the items along an array's first axis, of which there must be so many."""
    extent = array.shape[0]

    def explain() -> reporting.Message:
        length = reporting.show(integer(extent))
        return ["an array of length ", *length, f" does not match {count} {what}"]

    matches = unit.compare("eq", extent, ir.Const(I64, count))
    reporting.check(unit, matches, explain, is_assertion=True)
    return [locate(unit, array, constant(n)) for n in range(count)]


def require_element(view: Array) -> None:
    if view.shape:
        raise Refusal(
            f"this is {describe(view)}, not one element",
            "give an index for every dimension, and loop to update a whole row",
        )


def part_offsets(unit: Unit, array: Array) -> list[ir.Expr]:
    """Give the offsets in memory of the first element, or of its two parts."""
    if not array.kind.is_complex:
        return [array.offset]
    real = unit.binary("mul", array.offset, ir.Const(I64, 2), exact=True)
    return [real, unit.binary("add", real, ONE, exact=True)]


def access(unit: Unit, element: Array, action: Callable[[ir.Memory, list[ir.Expr]], None]) -> None:
    """Run an action on whichever memory an element is in."""
    offsets = part_offsets(unit, element)
    with unit.inside([]) as body:
        action(element.memories[0], offsets)
    for memory in element.memories[1:]:
        with unit.inside([]) as chosen:
            action(memory, offsets)
        number = ir.Const(I64, unit.memories.index(memory))
        body = [ir.If(ir.Compare("eq", element.which, number), chosen, body)]
    unit.body.extend(body)


def size(unit: Unit, array: Array) -> Number:
    """Count an array's elements."""
    count: ir.Expr = ONE
    for extent in array.shape:
        count = unit.binary("mul", count, extent)
    return integer(count)
