"""`Reduction` arguments: a named operation for each element, or one fold for all of them."""

import ast
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import BOOL, I64, negation, zero
from crossqueue.compiler.frontend import arrays, kinds
from crossqueue.compiler.frontend.conversion import common_kind, scalar, working
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.ndarrays import elements, tables
from crossqueue.compiler.frontend.unit import Scope, Unit, Unreached
from crossqueue.compiler.frontend.values import (
    NONE,
    Accumulator,
    Array,
    ArrayValue,
    Numeric,
    Scalar,
    Static,
    Tuple,
    Value,
    describe,
    leaves,
    numeric,
)
from crossqueue.compiler.ranges import LIMITS
from crossqueue.compiler.registers.promotion import keep_in_registers
from crossqueue.compiler.signature import ReductionType, slot_count
from crossqueue.compiler.tidying import eliminate_dead_code
from crossqueue.compiler.traversal import touched, walk
from crossqueue.language import launching
from crossqueue.language.kernel import Func

_FLAG = ir.Type.I32
"""Vectors of bools are slow to carry round a loop."""
_SHORT = ir.Type.I32
_PLAIN = (ir.Assign, ir.If, ir.Block, ir.Loop, ir.For, ir.Exit)
_as_helper = functools.cache(Func)


def received(unit: Unit, argument: ReductionType, slot: int, name: str) -> Accumulator:
    """Give the value of a reduction whose slots start at `slot`."""
    kind = kinds.of_dtype(argument.dtype)
    if kind.is_complex and isinstance(argument.op, str) and argument.op != "sum":
        raise Refusal(
            f"a Reduction of {kind} can only be a sum, not {argument.op!r}",
            "reduce the parts, or their abs()",
        )
    if kind.is_float8:
        raise Refusal(
            f"a Reduction's `out` cannot be of {kind}",
            "reduce into an array of float32, and cast the result",
        )
    if argument.index is not None:
        search = _Search(unit, argument, slot, name)
        return Accumulator(lambda unit, _, value, index=None: search.combine(unit, value, index))
    own = _Argument(unit, argument, slot, name)
    return Accumulator(lambda unit, _, value, index=None: own.combine(unit, value, index))


class _Argument:
    """A reduction of numbers or of arrays. Which, the kernel's first `combine` may have to tell."""

    def __init__(self, unit: Unit, argument: ReductionType, slot: int, name: str) -> None:
        self._argument = argument
        self._slot = slot
        self._name = name
        self._outline = unit.frame.scope.outline
        self._number = len({r.op if isinstance(r.op, ir.Fold) else r.slot for r in unit.reductions})
        self._kind = kinds.of_dtype(argument.dtype)
        self._width = 1 + self._kind.is_complex
        self._first_identity = slot + 1 + 2 * argument.ndim
        self._extents = [ir.Slot(I64, slot + 1 + n, extent=True) for n in range(argument.ndim)]
        self._shape: tuple[int, ...] | None = None
        self._parts: list[ir.Reduction] = []
        unit.lengths.declare(slot, argument.ndim, None)
        self._is_whole = argument.ndim > 1 or argument.identities > 1
        self._declare(unit, self._whole(unit) if self._is_whole else (), None)

    def _whole(self, unit: Unit) -> tuple[int, ...]:
        return elements.required_shape(unit, self._extents) if self._extents else (1,)

    def combine(self, unit: Unit, value: Value, index: Value | None) -> Value:
        if index is not None:
            raise Refusal(
                f"the Reduction {self._name!r} takes one value at a time, and no index",
                "pass a tuple for an array; for an index, use Reduction((value, index), 'argmin')",
            )
        op = self._argument.op
        kind = working(self._kind) if isinstance(op, str) else self._kind
        shape, parts = _split(unit, value, kind, "combine()")
        if self._shape is None:
            self._check(unit, shape)
            self._declare(unit, shape, None if isinstance(op, str) else self._step(unit, shape))
            self._shape = shape
        elif bool(shape) != bool(self._shape):
            raise Refusal(
                f"the Reduction {self._name!r} is given both numbers and arrays",
                "give it one or the other: a number goes to out[0], and an array to all of out",
            )
        self._check(unit, shape)
        if isinstance(op, str):
            for reduction, part in zip(self._parts, parts, strict=True):
                unit.emit(ir.Combine(reduction, part))
        else:
            unit.emit(ir.Combine(self._parts[0], parts[0], (*parts[1:], ir.Const(_FLAG, 1))))
        return NONE

    def _check(self, unit: Unit, shape: tuple[int, ...]) -> None:
        if shape and self._argument.is_cut:
            raise Refusal(
                f"the Reduction {self._name!r} is given an array of shape {shape}, but its `out` "
                f"has over {launching.MAX_RESULT_LENGTH} elements, or some that are not aligned",
                "pass a shorter `out` of the same shape, or use atomics",
            )
        if (shape or self._is_whole) and shape != (whole := self._whole(unit)):
            raise Refusal(
                f"the Reduction {self._name!r} is given {_shown(shape)}, but its "
                f"{'identity' if not shape and len(whole) == 1 else '`out`'} has the shape {whole}",
                "give the two one shape",
            )

    def _declare(self, unit: Unit, shape: tuple[int, ...], step: ir.Routine | None) -> None:
        """Give the function a reduction for each part of each element, in place of earlier ones."""
        argument, type, width = self._argument, unit.type_of(self._kind), self._width
        count = math.prod(shape) * width
        starts = [
            self._first_identity + n % ((argument.identities or 1) * width) for n in range(count)
        ]
        op: Any = argument.op
        if not isinstance(op, str):
            neutral = (*[zero(type)] * count, zero(_FLAG))
            start: list[ir.Const | ir.Slot] = [ir.Slot(type, n) for n in starts]
            start.append(ir.Const(_FLAG, 1))
            op = ir.Fold(step or _unless_empty(unit, neutral), neutral, tuple(start))
        made = []
        for number, (*place, part) in enumerate(np.ndindex(*shape, width)):
            axes = enumerate(place, self._slot + 1 + argument.ndim)
            strides = tuple((slot, at * width) for slot, at in axes if at)
            own = starts[number] if argument.identities and isinstance(op, str) else None
            name = self._parts[number].name if number < len(self._parts) else unit.name(self._name)
            made.append(ir.Reduction(name, type, op, self._slot, part, strides, own))
        self._parts = _exchanged(unit, self._parts, made)

    def _step(self, unit: Unit, shape: tuple[int, ...]) -> ir.Routine:
        """Translate the function, for two values of a shape."""
        kind, op = self._kind, self._argument.op
        name = getattr(op, "__name__", "")
        count = math.prod(shape) * self._width
        left, right = ([unit.variable(unit.type_of(kind), s) for _ in range(count)] for s in "ab")
        helper = _as_helper(launching.applied_to_arrays if shape else launching.applied)
        operands = [_joined(side, kind, shape) for side in (left, right)]
        scope, allocated = Scope(("reduction", self._slot)), len(unit.allocations)
        with unit.inside([]) as body:
            try:
                result = unit.helpers(unit, helper, [Static(op), *operands], {}, scope)
            except Unreached:
                raise Refusal(f"{name} never returns", "have it return one value for two") from None
            given, parts = _split(unit, result, kind, f"a Reduction by {name}")
        del unit.allocations[allocated:]
        if kind.is_integral and any(map(_is_float, leaves(result))):
            raise Refusal(
                f"{name} returns floats, which the {kind} `out` of the Reduction {self._name!r} "
                "would round at each step",
                "pass an `out` of floats",
            )
        if given != shape:
            raise Refusal(
                f"the Reduction {self._name!r} combines {_shown(shape)}, but {name} returns "
                f"{_shown(given)}",
                "have it return a value like each of the two that it takes",
            )
        # An interpreter finds the translation under this argument's number among the reductions.
        number = ast.Constant(self._number)
        self._outline.calls[number], self._outline.methods[number] = (
            scope.outline,
            (helper, "plain"),
        )
        results = [unit.variable(part.type, "result") for part in parts]
        body = _only_computing(unit, name, [*body, *map(ir.Assign, results, parts)], results)
        neutral = [zero(var.type) for var in left]
        return _unless_empty(unit, [*neutral, zero(_FLAG)], (left, right, results), body)


def _exchanged(unit: Unit, old: list[ir.Reduction], new: list[ir.Reduction]) -> list[ir.Reduction]:
    first = unit.reductions.index(old[0]) if old else len(unit.reductions)
    unit.reductions[first : first + len(old)] = new
    return new


def _shown(shape: tuple[int, ...]) -> str:
    return f"an array of shape {shape}" if shape else "a number"


def _is_float(value: Value) -> bool:
    if isinstance(value, Array | ArrayValue):
        return value.kind.is_float
    return isinstance(value, Numeric) and common_kind(value).is_float


def _split(
    unit: Unit, value: Value, kind: Kind, what: str
) -> tuple[tuple[int, ...], list[ir.Expr]]:
    """Give the shape of a number or an array, and each part of each of its elements."""
    value = tables.opened(unit, value)
    if isinstance(value, Array | ArrayValue) and not value.shape:
        value = arrays.as_number(unit, value)
    if isinstance(value, Array | ArrayValue | Tuple):
        numbers = elements.load(unit, elements.as_array(unit, value, kind)).elements
    else:
        numbers = elements.arranged([numeric(value, what)], ())
    scalars = [scalar(unit, number, kind) for number in numbers.flat]
    return numbers.shape, [part for each in scalars for part in (each.real, each.imag) if part]


def _joined(parts: Sequence[ir.Expr], kind: Kind, shape: tuple[int, ...]) -> Value:
    width = 1 + kind.is_complex
    numbers = [Scalar(kind, *parts[n : n + width]) for n in range(0, len(parts), width)]
    return ArrayValue(kind, elements.arranged(numbers, shape)) if shape else numbers[0]


def _only_computing(
    unit: Unit, name: str, body: list[ir.Stmt], results: list[ir.Var]
) -> list[ir.Stmt]:
    """Move a step's arrays to registers, and refuse it if it then does more than compute."""
    # These stand for the step's caller, so that the results are not dropped as unused.
    kept = [ir.Combine(unit.reductions[0], var) for var in results]
    body, used = eliminate_dead_code([*body, *kept])
    own = [memory for memory in unit.memories if memory.name in used]
    function = ir.Function(name, 0, None, False, unit.slots, own, [], body)
    body = keep_in_registers(function, on_cpu=False).body[: -len(kept)]
    for stmt in walk(body):
        if touched(stmt.value if isinstance(stmt, ir.Assign) else stmt):
            problem, remedy = "keeps an array in memory", "index its arrays and tables by constants"
        elif isinstance(stmt, ir.Index | ir.Report) and getattr(stmt, "checks", True):
            verb = "prints" if getattr(stmt, "kind", "") == "print" else "can fail"
            problem = f"{verb} at {stmt.site.position}" if stmt.site.position else verb
            remedy = "print and check in the kernel, and use indices that are sure to be good"
        elif isinstance(stmt, (*_PLAIN, ir.Index)):
            continue
        else:
            problem, remedy = "uses other work-items or native code", "do that in the kernel"
        raise Refusal(f"a Reduction's op may only compute, but {name} {problem}", remedy)
    return body


def _unless_empty(
    unit: Unit,
    neutral: Sequence[ir.Const],
    variables: Sequence[list[ir.Var]] = (),
    body: Sequence[ir.Stmt] = (),
) -> ir.Routine:
    """Make a step whose states end in a flag, so that its body never gets one that has no value.

    The identity thus comes in once, as in `functools.reduce`, and never meets itself.
    """
    left, right, results = variables or (
        [unit.variable(part.type, side) for part in neutral[:-1]] for side in "abc"
    )
    has_left, has_right, has_any = (unit.variable(_FLAG, "has") for _ in range(3))

    def choice(flag: ir.Var, then: Sequence[ir.Stmt], other: list[ir.Var]) -> list[ir.Stmt]:
        is_set = ir.Compare("ne", flag, zero(_FLAG))
        return [ir.If(is_set, list(then), list(map(ir.Assign, results, other)))]

    whole = choice(has_right, choice(has_left, body, right), left)
    whole.append(ir.Assign(has_any, ir.Binary(_FLAG, "or", has_left, has_right)))
    parameters = (*left, has_left, *right, has_right)
    return ir.Routine(unit.name("fold"), parameters, whole, *results, has_any)


class _Search:
    """An "argmin" or an "argmax", whose state is a value and its index.

    A CPU's vectors are quickest with indices as wide as the values. So while all that it is given
    fit an int32, the state has that too, and the step only derives the wide index from it.
    """

    def __init__(self, unit: Unit, argument: ReductionType, slot: int, name: str) -> None:
        assert argument.index is not None
        self._kind = kind = kinds.of_dtype(argument.dtype)
        self._index_kind = kinds.of_dtype(argument.index)
        if not self._index_kind.is_integer:
            raise Refusal(
                f"the index of an {argument.op!r} is an integer, not {self._index_kind}",
                "pass the pair (value, index), with an array of integers second",
            )
        self._is_least = argument.op == "argmin"
        self._type = ir.Type.U8 if kind.is_bool else unit.type_of(working(kind))
        self._on_cpu = "host" in unit.target.traits
        self._is_short = self._on_cpu and self._type.bits < self._index_kind.type.bits == 64
        self._written: list[ir.Combine] = []
        fold, last_slot = self._fold(unit), slot + slot_count(argument) - 1
        self._parts = [
            ir.Reduction(unit.name(name), unit.type_of(kind), fold, slot),
            ir.Reduction(unit.name(name), self._index_kind.type, fold, last_slot),
        ]
        unit.reductions += self._parts

    def combine(self, unit: Unit, value: Value, index: Value | None) -> Value:
        if index is None:
            raise Refusal(
                "an 'argmin' or an 'argmax' needs each value's index",
                "pass both, as in combine(x[i], i)",
            )
        number, place = (numeric(arrays.as_number(unit, v), "combine()") for v in (value, index))
        if not common_kind(place).is_integer:
            raise Refusal(
                f"an index must be an integer, not {describe(place)}",
                "pass the value first, as in combine(x[i], i)",
            )
        given = unit.cast(self._type, scalar(unit, number, working(self._kind)).real)
        others = [unit.hold(scalar(unit, place, self._index_kind).real)]
        low, high = unit.bounds(others[0])
        if self._is_short and LIMITS[_SHORT][0] <= low and high < LIMITS[_SHORT][1]:
            others.append(unit.cast(_SHORT, others[0]))
        elif self._is_short:
            self._widen(unit)
        self._written.append(ir.Combine(self._parts[0], given, tuple(others)))
        unit.emit(self._written[-1])
        return NONE

    def _widen(self, unit: Unit) -> None:
        self._is_short = False
        fold = self._fold(unit)
        self._parts = _exchanged(unit, self._parts, [replace(r, op=fold) for r in self._parts])
        for stmt in self._written:
            stmt.reduction, stmt.others = self._parts[0], stmt.others[:1]

    def _fold(self, unit: Unit) -> ir.Fold:
        """Keep the better of two values: NaN first, and of equals the one with the lower index."""
        low, high = (-math.inf, math.inf) if self._type.is_float else LIMITS[self._kind.type]
        types = [self._index_kind.type, *[_SHORT] * self._is_short]
        neutral = [ir.Const(self._type, high if self._is_least else low)]
        neutral += (ir.Const(type, LIMITS[type][1]) for type in types)
        left, right, results = ([unit.variable(c.type, side) for c in neutral] for side in "abc")
        (a, *_, i), (b, *_, j), (best, *_, place) = left, right, results
        both, either = (functools.partial(ir.Binary, BOOL, op) for op in ("and", "or"))
        wins: ir.Expr = ir.Compare("lt" if self._is_least else "gt", b, a)
        ties: ir.Expr = ir.Compare("eq", b, a)
        if a.type.is_float:
            wins = both(negation(ir.Compare("ge" if self._is_least else "le", b, a)), _equals(a, a))
            ties = either(ties, negation(_equals(b, b)))
        takes = unit.variable(BOOL, "takes")
        body: list[ir.Stmt] = [
            ir.Assign(takes, either(wins, both(ties, ir.Compare("lt", j, i)))),
            ir.Assign(best, ir.Select(a.type, takes, b, a)),
            ir.Assign(place, ir.Select(i.type, takes, j, i)),
        ]
        if self._is_short:
            is_empty, wide = _equals(place, neutral[2]), ir.Cast(types[0], place)
            body.append(ir.Assign(results[1], ir.Select(types[0], is_empty, neutral[1], wide)))
        elif self._on_cpu and 64 in (a.type.bits, i.type.bits):
            # Few vectors hold a contender, and the others need no more than this test.
            contends = negation(ir.Compare("gt" if self._is_least else "lt", b, a))
            body = [ir.Assign(best, a), ir.Assign(place, i), ir.If(contends, body, rare=True)]
        return ir.Fold(ir.Routine(unit.name("fold"), (*left, *right), body, *results), (*neutral,))


def _equals(left: ir.Expr, right: ir.Expr) -> ir.Expr:
    return ir.Compare("eq", left, right)
