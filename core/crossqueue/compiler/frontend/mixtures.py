"""Numbers whose type depends on the path taken: their patterns, and how a path fills one in.

Promoting such numbers to one type would change some, so each *case* is kept, with a flag. Most
often one case is strong and the rest are Python's own, which would be converted to its type as soon
as they met it. Then its variable holds that conversion on their paths too, as their *image*. Code
that needs no more than the image reads no flag, and is the same as if there were one type.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import BOOL, NO, YES
from crossqueue.compiler.frontend import kinds
from crossqueue.compiler.frontend.conversion import cases, recast, scalar
from crossqueue.compiler.frontend.hiding import Changing, fits_a_slot, follow
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    Case,
    Literal,
    Mixed,
    Plain,
    Scalar,
    Static,
    Value,
    identity,
    is_none,
)
from crossqueue.compiler.ranges import LIMITS

MAX_CONSTANTS = 3
"""Of one kind in one mixture. More become one case with a variable."""

HOLES = {type: ir.Var(type, "") for type in ir.Type}


def is_hole(expr: ir.Expr) -> bool:
    return expr is HOLES[expr.type]


def any_number(kind: Kind) -> Scalar:
    hole = HOLES[kind.type]
    return Scalar(kind, hole, hole if kind.is_complex else None)


def alternatives(value: Value) -> list[Plain]:
    """List what a value may be, or nothing if it cannot be mixed."""
    if isinstance(value, Mixed):
        return [value.main, *(case.value for case in value.others)]
    is_class = isinstance(value, Static) and isinstance(value.value, type | np.dtype)
    if isinstance(value, Scalar | Literal | Static):
        return [value] if is_class or is_none(value) or not isinstance(value, Static) else []
    return []


def _name(value: Plain) -> object:
    """Name a value that is the same wherever it is read, or give None for one that needs a hole."""
    if isinstance(value, Scalar):
        return value if isinstance(value.real, ir.Slot) and value.imag is None else None
    if isinstance(value, Static):
        return (id(value.value),)
    is_free = isinstance(value, Changing) and not value.is_pinned and fits_a_slot(value.present)
    return None if is_free else identity(value)


def pattern(values: Sequence[Plain]) -> Plain | Mixed | None:
    """Give the pattern that holds each of some values, or None if they do not mix."""
    _pin_misfits(values)
    groups: dict[Kind | None, dict[object, Plain]] = {}
    for value in values:
        kind = None if isinstance(value, Static) else value.kind
        groups.setdefault(kind, {}).setdefault(_name(value), value)
    statics = list(groups.pop(None, {}).values())
    if not groups:
        if any(map(is_none, statics)):
            return None
        others = tuple(Case(HOLES[BOOL], each) for each in statics[1:])
        return Mixed(statics[0], others) if others else statics[0]
    if not all(map(is_none, statics)):
        return None
    main = max((kind for kind in groups if kind), key=_precedence)
    rest: list[Plain] = []
    for kind, members in groups.items():
        if kind is not None and kind is not main:
            is_open = None in members or len(members) > MAX_CONSTANTS
            rest += [any_number(kind)] if is_open else members.values()
    if not (rest := rest + statics):
        return any_number(main)
    others = tuple(Case(HOLES[BOOL], value) for value in rest)
    return Mixed(any_number(main), others, all(has_image(value, main) for value in rest))


def _pin_misfits(values: Sequence[Plain]) -> None:
    """A changing int that does not fit a type beside it must be refused, as a constant is."""
    for value in values:
        if isinstance(value, Changing) and value.kind is kinds.INT:
            for other in values:
                if not isinstance(other, Static) and other.kind.is_integer and not other.kind.weak:
                    fits = _fitting(other.kind)
                    if not follow(Literal(kinds.BOOL, fits(value.present)), fits, value).value:
                        value.pin()


@functools.cache
def _fitting(kind: Kind) -> Callable[[int], bool]:
    low, high = LIMITS[kind.type]
    return lambda number: low <= number <= high


def _precedence(kind: Kind) -> tuple[object, ...]:
    # Of two strong kinds, the wider is the likelier to come from a constant.
    return (
        not kind.weak,
        kind.is_complex,
        kind.is_float,
        not kind.is_bool,
        -kind.type.bits,
        kind.name,
    )


def has_image(value: Plain, kind: Kind) -> bool:
    """Say whether a value would be converted to a kind, if it met a number of that kind."""
    if isinstance(value, Static) or not value.kind.weak or kinds.join(value.kind, kind) is not kind:
        return False
    if not isinstance(value, Literal) or value.kind is not kinds.INT or _name(value) is None:
        return True
    low, high = LIMITS.get(kind.type, (-(2**1023), 2**1023))
    return bool(low <= value.value <= high)


def sources(unit: Unit, pattern: Mixed, value: Value | None) -> Iterator[ir.Expr | None]:
    """Give what a value has for each of a pattern's holes: the main case's, and then each flag's
    and each other case's. None is for a hole that will not be read.
    """
    given = cases(unit, value) if isinstance(value, Mixed | Scalar | Literal | Static) else []
    if isinstance(pattern.main, Scalar):
        own = value.main if isinstance(value, Mixed) and value.has_image else None
        has_own = isinstance(own, Scalar) and own.kind is pattern.main.kind
        chosen = given[-1:] if has_own else given
        chosen = (
            chosen if pattern.has_image else [c for c in given if _falls_to(c.value, pattern.main)]
        )
        yield from _parts(unit, chosen, pattern.main)
    for other in pattern.others:
        chosen = [case for case in given if _falls_to(case.value, other.value)]
        flag: ir.Expr = NO
        for case in chosen:
            flag = YES if len(chosen) == len(given) else unit.binary("or", flag, case.when)
        yield flag
        if isinstance(other.value, Scalar) and is_hole(other.value.real):
            yield from _parts(unit, chosen, other.value)


def restricted(value: Mixed, possible: Sequence[Value | None]) -> Plain | Mixed:
    """Leave out the cases of a value that is known to be one of some others."""
    found = [alternatives(each) if each else [] for each in possible]
    if not all(found):
        return value

    def is_possible(case: Plain) -> bool:
        wanted = any_number(case.kind) if isinstance(case, Scalar) and not _name(case) else case
        return any(_falls_to(each, wanted) for values in found for each in values)

    others = tuple(case for case in value.others if is_possible(case.value))
    return Mixed(value.main, others, value.has_image) if others else value.main


def by_kind(unit: Unit, value: Mixed) -> Mixed:
    """Give a value with fewer cases: the constants of each kind become one run-time number."""
    groups: dict[object, list[Case]] = {}
    for case in value.others:
        number = case.value
        is_apart = isinstance(number, Static) or not fits_a_slot(getattr(number, "present", 0))
        groups.setdefault(id(case) if is_apart else number.kind, []).append(case)  # type: ignore[union-attr]
    others = []
    for kind, (first, *rest) in groups.items():
        if rest and isinstance(kind, Kind):
            when = first.when
            for case in rest:
                when = unit.binary("or", when, case.when)
            parts = [unit.hold(p) for p in _parts(unit, [first, *rest], any_number(kind)) if p]
            first = Case(unit.hold(when), Scalar(kind, *parts))
        others.append(first)
    return Mixed(value.main, tuple(others), value.has_image)


def _falls_to(value: Plain, case: Plain) -> bool:
    if isinstance(case, Scalar) and is_hole(case.real):
        return not isinstance(value, Static) and value.kind is case.kind
    is_like = isinstance(value, Static) or isinstance(case, Static) or value.kind is case.kind
    return is_like and _name(value) == _name(case)


def _parts(unit: Unit, chosen: list[Case], hole: Scalar) -> list[ir.Expr | None]:
    parts: list[ir.Expr | None] = [None] * (1 + hole.kind.is_complex)
    for when, value in reversed(chosen):
        assert not isinstance(value, Static)
        # An int that shares a variable with others may not fit the image, and wraps as they do.
        is_known = type(value) is Literal and has_image(value, hole.kind)
        number = recast(unit, scalar(unit, value, hole.kind if is_known else value.kind), hole.kind)
        parts = [
            part if earlier is None or part is None else unit.select(when, part, earlier)
            for part, earlier in zip((number.real, number.imag), parts, strict=False)
        ]
    return parts
