"""What a `for` loop goes over: a tuple, which is unrolled, or a range and what it yields."""

import ast
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ONE, ZERO
from crossqueue.compiler.frontend import (
    arithmetic,
    arrays,
    calls,
    integers,
    kinds,
    mixtures,
    reporting,
    tuples,
)
from crossqueue.compiler.frontend.conversion import hold, index, make_tuple, scalar, whole
from crossqueue.compiler.frontend.diagnostics import Refusal, TooLarge
from crossqueue.compiler.frontend.expressions import call_arguments, called, evaluate, finished
from crossqueue.compiler.frontend.hiding import fits_a_slot
from crossqueue.compiler.frontend.lengths import MAX_SHORT
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.ndarrays import indexing, structured
from crossqueue.compiler.frontend.tiles import indexing as tile_indexing
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    MAX_TUPLE_ITEMS,
    Array,
    ArrayValue,
    Literal,
    Scalar,
    Static,
    Struct,
    TileValue,
    Tuple,
    Value,
    constant,
    describe,
    integer,
    is_known,
    numeric,
    python_object,
    remedy_for,
)
from crossqueue.language import unrolled

_LARGEST_STEP = 2**31
_BOUND = "a bound of range()"


class Counted(NamedTuple):
    """A loop over `range(start, stop, step)`, with what each of its numbers yields."""

    start: ir.Expr
    stop: ir.Expr
    step: int
    element: Callable[[ir.Expr], Value] = integer


Iterable: TypeAlias = Tuple | Counted


def iterable(unit: Unit, node: ast.expr) -> Iterable:
    """Translate what follows `in`. Iterators exist nowhere else, so none is ever used twice."""
    outer = unit.descend(node)
    result = (
        _called(unit, node) if isinstance(node, ast.Call) else _over(unit, evaluate(unit, node))
    )
    unit.ascend(outer)
    return result


def _called(unit: Unit, node: ast.Call) -> Iterable:
    callee = evaluate(unit, node.func)
    function: Any = callee.value if isinstance(callee, Static) else None
    if function is range:
        return calls.apply(unit, "range", _range, *call_arguments(unit, node))
    for builtin, handler, sources in _ADAPTERS:
        if function is builtin:
            inner = [iterable(unit, source) for source in node.args[:sources]]
            rest = ast.Call(node.func, node.args[len(inner) :], node.keywords)
            arguments, keywords = call_arguments(unit, rest)
            return calls.apply(unit, builtin.__name__, handler, [*inner, *arguments], keywords)
    return _over(unit, finished(unit, node, called(unit, node, callee)))


def constant_turns(unit: Unit, source: Counted) -> range | None:
    """Give the numbers that a loop counts, if they can be known while compiling."""
    bounds = unit.lengths.fixed(source.start, source.stop)
    return None if bounds is None else range(bounds[0], bounds[1], source.step)


def constant_items(unit: Unit, source: Iterable, what: str) -> Iterator[Value]:
    """Give what a loop yields, each item as it is asked for."""
    if isinstance(source, Tuple):
        return iter(source.items)
    turns = constant_turns(unit, source)
    if turns is None:
        unit.aliasing.placement.fix_all_lengths()
        raise Refusal(
            f"{what} needs a length that is known while compiling, or that of an argument's axis "
            f"of up to {MAX_SHORT}",
            "use a literal, a global or a crossqueue.Const parameter, or write a plain for loop",
        )
    if turns[MAX_TUPLE_ITEMS:]:
        raise TooLarge(
            f"{what} would unroll {-((turns.start - turns.stop) // turns.step)} turns, and the "
            f"limit is {MAX_TUPLE_ITEMS}",
            "write a plain for loop, perhaps round a shorter one that is unrolled",
        )
    return (hold(unit, source.element(ir.Const(I64, n))) for n in turns)


def _unrolled(unit: Unit, source: Iterable, /) -> Iterable:
    return Tuple(tuple(constant_items(unit, source, "unrolled()")))


def _over(unit: Unit, value: Value) -> Iterable:
    match value:
        case Tuple():
            return value
        case Array() | ArrayValue() | Struct() if shape := structured.shape_of(value):
            return Counted(ZERO, shape[0], 1, lambda n: indexing.row(unit, value, n))
        case TileValue():
            return Tuple(tuple(tile_indexing.rows(unit, value)))
        case Static(value=range() as known):
            return _range(unit, *map(constant, (known.start, known.stop, known.step)))
    remedy = remedy_for(value) if isinstance(value, Static) else "loop over range(n)"
    raise Refusal(f"a kernel cannot loop over {describe(value)}", remedy)


def _range(
    unit: Unit, first: Value, second: Value | None = None, third: Value | None = None, /
) -> Counted:
    given = [
        hold(unit, arrays.as_number(unit, value))
        for value in (first, second, third)
        if value is not None
    ]
    given = [*given, constant(1)][:3] if second else [constant(0), *given, constant(1)]
    if isinstance(third, Literal) and third.value == 0:
        raise Refusal("the step of range() is 0", "give it another step")
    start, stop, step = (unit.hold(index(unit, value, _BOUND)) for value in given)
    reporting.check(unit, unit.compare("ne", step, ZERO), lambda: ["the step of range() is 0"])
    if any(_may_pass_int64(unit, case) for value in given for case in mixtures.alternatives(value)):
        return _wrapping_range(unit, given)
    if isinstance(step, ir.Const) and 0 < abs(step.value) < _LARGEST_STEP:
        return Counted(start, stop, int(step.value))
    return _from_zero(unit, start, stop, step, integer)


def _may_pass_int64(unit: Unit, value: Value) -> bool:
    if isinstance(value, Scalar):
        return value.kind.is_integer and not unit.fits(value.real, I64)
    return (
        isinstance(value, Literal) and value.kind.is_integer and not fits_a_slot(int(value.present))
    )


def _wrapping_range(unit: Unit, bounds: list[Value]) -> Counted:
    """Count by the bounds' own values, though what is yielded wraps as any int does."""

    def count(*plain: Value) -> Value:
        return integer(
            integers.count_steps(unit, *(unit.hold(whole(unit, v, _BOUND)) for v in plain))
        )

    def wrapped(value: Value) -> ir.Expr:
        low = lift(unit, lambda case: integer(unit.cast(I64, whole(unit, case, _BOUND))), value)
        return unit.hold(scalar(unit, numeric(low, _BOUND), kinds.INT).real)

    start, step = wrapped(bounds[0]), wrapped(bounds[2])
    turns = unit.hold(index(unit, lift(unit, count, *bounds), _BOUND))
    return Counted(
        ZERO, turns, 1, lambda n: integer(unit.binary("add", start, unit.binary("mul", n, step)))
    )


def _from_zero(
    unit: Unit, start: ir.Expr, stop: ir.Expr, step: ir.Expr, element: Callable[[ir.Expr], Value]
) -> Counted:
    def nth(n: ir.Expr) -> Value:
        rising = unit.compare("gt", step, ZERO)
        low = unit.select(rising, start, unit.binary("add", stop, ONE))
        high = unit.select(rising, unit.binary("sub", stop, ONE), start)
        value = unit.binary("add", start, unit.binary("mul", n, step))
        is_plain = value in (n, start) or isinstance(value, ir.Const)
        return element(value if is_plain else unit.hold(ir.Within(value, low, high)))

    return Counted(ZERO, unit.hold(integers.count_steps(unit, start, stop, step)), 1, nth)


def _numbered(unit: Unit, source: Iterable) -> Counted:
    """Give the same loop over 0, 1, 2 and on. Its `stop` may still be negative."""
    if isinstance(source, Tuple):
        count = ir.Const(I64, len(source.items))
        return Counted(ZERO, count, 1, lambda n: tuples.element(unit, source, integer(n)))
    if (source.start, source.step) == (ZERO, 1):
        return source
    return _from_zero(unit, source.start, source.stop, ir.Const(I64, source.step), source.element)


def _enumerate(unit: Unit, iterable: Iterable, start: Value | None = None) -> Iterable:
    first: ir.Expr = ZERO
    if start is not None:
        index(unit, start, "enumerate()'s start")
        first = unit.hold(scalar(unit, numeric(start, "enumerate()"), kinds.INT).real)

    def pair(n: ir.Expr, item: Value) -> Value:
        return make_tuple(unit, [arithmetic.binary(unit, "+", integer(first), integer(n)), item])

    if isinstance(iterable, Tuple):
        items = enumerate(iterable.items)
        return Tuple(tuple(pair(ir.Const(I64, n), item) for n, item in items))
    inner = _numbered(unit, iterable)
    return inner._replace(element=lambda n: pair(n, inner.element(n)))


def _reversed(unit: Unit, sequence: Iterable, /) -> Iterable:
    if isinstance(sequence, Tuple):
        return Tuple(sequence.items[::-1])
    inner = _numbered(unit, sequence)
    last = unit.hold(unit.binary("sub", unit.binary("max", inner.stop, ZERO), ONE))
    return Counted(last, ir.Const(I64, -1), -1, inner.element)


def _zip(unit: Unit, *sources: Iterable, strict: Value | None = None) -> Iterable:
    is_strict = strict is not None and (not is_known(strict) or python_object(strict, "strict"))
    problem = "the arguments of zip(strict=True) differ in length"
    wholes = [source.items for source in sources if isinstance(source, Tuple)]
    if len(wholes) == len(sources):
        if is_strict and len(set(map(len, wholes))) > 1:
            raise Refusal(problem, "give it tuples of one length")
        return Tuple(tuple(map(Tuple, zip(*wholes, strict=False))))
    inner = [_numbered(unit, source) for source in sources]
    first, *others = (unit.hold(unit.binary("max", each.stop, ZERO)) for each in inner)
    count = first
    for other in others:
        if is_strict:
            reporting.check(unit, unit.compare("eq", first, other), lambda: [problem])
        count = unit.hold(unit.binary("min", count, other))
    return Counted(ZERO, count, 1, lambda n: make_tuple(unit, [each.element(n) for each in inner]))


_ADAPTERS: list[tuple[Any, Callable[..., Iterable], int | None]] = [
    (unrolled, _unrolled, 1),
    (enumerate, _enumerate, 1),
    (reversed, _reversed, 1),
    (zip, _zip, None),
]
"""Each builtin with its translation, and how many of its arguments are iterated."""
