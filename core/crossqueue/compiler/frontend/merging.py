"""Where paths meet: the variables that carry their values, each of which stays as it is.

A *pattern* is a value with holes where the paths differ. Filling the holes with new variables
gives the merged value, and each path then assigns those variables before it leaves.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.builder import BOOL, I64, NO, YES, zero
from crossqueue.compiler.frontend import mixtures
from crossqueue.compiler.frontend.conversion import hold, scalar
from crossqueue.compiler.frontend.diagnostics import Refusal, TooLarge
from crossqueue.compiler.frontend.mixtures import HOLES, any_number, is_hole
from crossqueue.compiler.frontend.ndarrays import elements, tables
from crossqueue.compiler.frontend.tiles import making, merges
from crossqueue.compiler.frontend.unit import Edge, Unit, Unreached, Variables
from crossqueue.compiler.frontend.values import (
    AnyArray,
    Array,
    ArrayValue,
    Bound,
    Case,
    Compound,
    Conflict,
    Literal,
    Method,
    Mixed,
    Partial,
    Record,
    Scalar,
    Static,
    Text,
    TileValue,
    Tuple,
    Value,
    describe,
    identity,
    leaves,
)
from crossqueue.language.composites import dataclass_fields

RESULT = ""
"""The name under which an expression's or a function's own value is merged."""
MAX_MERGED = 1_000_000
"""Each branch costs time for every live variable, so the product of the two has a limit."""


def loosen(value: Value) -> Value:
    """Give the pattern that holds any value like this one."""
    match value:
        case Scalar() | Literal():
            return any_number(value.kind)
        case Mixed():
            return mixtures.pattern(mixtures.alternatives(value)) or value
        case Compound():
            return value.with_items(map(loosen, value.items))
        case ArrayValue():
            return value.view(np.full(value.elements.shape, any_number(value.kind), object))
        case Array():
            return _map_array(
                value, lambda e: HOLES[I64] if isinstance(e, ir.Var | ir.Address) else e
            )
        case Partial():
            return Partial(loosen(value.value), HOLES[BOOL])
        case (
            Text()
            | Method(owner=Scalar() | Mixed() | Array() | ArrayValue() | Compound())
            | Bound()
        ):
            return Conflict(
                f"{describe(value)} is kept past the branch or the loop that makes it",
                "write it where it is used",
            )
    return value


def _map_array(array: Array, change: Callable[[ir.Expr], ir.Expr]) -> Array:
    return replace(
        array,
        which=change(array.which),
        offset=change(array.offset),
        shape=tuple(map(change, array.shape)),
        strides=tuple(map(change, array.strides)),
    )


def _array_parts(array: Array) -> tuple[ir.Expr, ...]:
    return array.which, array.offset, *array.shape, *array.strides


def widen(unit: Unit, first: Value | None, second: Value | None) -> Value | None:
    """Give the pattern that holds two values or patterns. None is a variable with no value."""
    if first is second:
        return first
    if first is None or second is None or isinstance(first, Partial) or isinstance(second, Partial):
        one, other = (v.value if isinstance(v, Partial) else v for v in (first, second))
        inner = widen(unit, one, other) if one and other else one or other
        assert inner is not None
        return (
            inner
            if isinstance(inner, Conflict)
            else Partial(merges.with_holes(loosen(inner)), HOLES[BOOL])
        )
    if isinstance(first, Conflict) or _same(first, second):
        return first
    these, those = mixtures.alternatives(first), mixtures.alternatives(second)
    if these and those and (mixed := mixtures.pattern(these + those)):
        return mixed
    first, second = opened(unit, first), opened(unit, second)
    match first, second:
        case _, Conflict():
            return second
        case Compound() as c, Compound() as d if c.is_like(d):
            items = [widen(unit, x, y) or x for x, y in zip(c.items, d.items, strict=True)]
            conflicts = (item for item in items if isinstance(item, Conflict))
            return next(conflicts, None) or c.with_items(items)
        case Array() as e, Array() as f if _layout(e) == _layout(f):
            others = iter(_array_parts(f))
            array = _map_array(e, lambda part: part if part == next(others) else HOLES[I64])
            return replace(array, memories=tuple(dict.fromkeys(e.memories + f.memories)))
        case Array() as e, Array() as f if _layout(e)[:2] == _layout(f)[:2]:
            return Conflict(
                "it is a packed or a complex field on one path that leads here, and an array that "
                "is laid out otherwise on another",
                "take a .copy() on each path, and do not write it",
            )
        case (TileValue() as t, TileValue() | ArrayValue() as u) | (
            ArrayValue() as u,
            TileValue() as t,
        ):
            if either := merges.pattern(t, u):
                return either
        case (ArrayValue() as g, Array() | ArrayValue() as h) | (Array() as h, ArrayValue() as g):
            if g.kind is h.kind and (pattern := _as_values(unit, g, h)):
                return pattern
    here, there = (_describe_type(value) for value in (first, second))
    remedy = (
        "give it numbers, like tuples or like arrays on every path, and return a value from each"
    )
    if {ArrayValue, TileValue} & {type(first), type(second)}:
        remedy = "give it one dtype and one shape on every path, as in np.zeros(3, x.dtype)"
    elif all(isinstance(value, Tuple) and value.cls is list for value in (first, second)):
        remedy = "write a comprehension, or loop over crossqueue.unrolled(range(n))"
    return Conflict(f"it is {here} on one path that leads here, and {there} on another", remedy)


def _layout(array: Array) -> tuple[object, ...]:
    return array.kind, len(array.shape), array.in_words, array.memories[0].type


def opened(unit: Unit, value: Value) -> Value:
    """Give a table or a dataclass that is known while compiling as its items, which can vary."""
    if isinstance(value, Static) and (fields := dataclass_fields(type(value.value))) is not None:
        held = value.value
        items = (unit.looked_up(held, name, getattr(held, name, None)) for name in fields)
        return Record(tuple(items), type(held))
    return tables.opened(unit, value)


def _as_values(unit: Unit, value: ArrayValue, other: AnyArray) -> Value | None:
    """Give the pattern for two arrays of one shape. A view's elements are taken at the merge."""
    if isinstance(other, ArrayValue):
        shape, origins, sources = other.elements.shape, other.origins, other.sources
    elif (fixed := unit.lengths.as_value(other.shape)) is not None:
        shape, origins, sources = fixed, frozenset(), frozenset(other.memories)
    else:
        unit.aliasing.placement.fix_all_lengths()
        return None
    both = ArrayValue(value.kind, value.elements, value.origins | origins, value.sources | sources)
    return loosen(both) if shape == value.elements.shape else None


def _has_holes(pattern: ArrayValue) -> bool:
    return all(is_hole(element.real) for element in pattern.elements.flat[:1])


def _describe_type(value: Value) -> str:
    if isinstance(value, Mixed):
        value = value.main
    return f"a number ({value.kind})" if isinstance(value, Scalar | Literal) else describe(value)


def _same(first: Value, second: Value) -> bool:
    if type(first) is Literal and type(second) is Literal:
        return identity(first) == identity(second)
    if isinstance(first, Static) and isinstance(second, Static):
        a, b = first.value, second.value
        return a is b or (type(a) is type(b) and isinstance(a, str | np.dtype) and a == b)
    return isinstance(first, Method | Bound) and first == second


class Merge:
    """New variables for some patterns, and the assignments that bring each path to them."""

    def __init__(self, unit: Unit, patterns: Variables) -> None:
        self._unit = unit
        self._patterns = patterns
        self._holes: list[ir.Var] = []
        self._cases: set[ir.Var] = set()
        """Those of mixed values, which are read only on the paths that assign them."""
        self._tiles: list[TileValue] = []
        self.variables = {name: self._fill(name or "value", p) for name, p in patterns.items()}

    def _fill(self, name: str, pattern: Value) -> Value:
        def fresh(type: ir.Type) -> ir.Var:
            self._holes.append(self._unit.variable(type, name))
            return self._holes[-1]

        match pattern:
            case Scalar() if is_hole(pattern.real):
                type = self._unit.type_of(pattern.kind)
                return Scalar(pattern.kind, fresh(type), pattern.imag and fresh(type))
            case Mixed() if is_hole(pattern.others[0].when):
                first = len(self._holes)
                main: Any = self._fill(name, pattern.main)
                others = [
                    Case(fresh(BOOL), cast(Any, self._fill(name, case.value)))
                    for case in pattern.others
                ]
                self._cases.update(self._holes[first:])
                # Python's floats have 32 bits on such a device, and NumPy would give them 64.
                is_one = (
                    pattern.has_image
                    and not self._unit.target.fp64
                    and main.kind.type is ir.Type.F32
                )
                return main if is_one else Mixed(main, tuple(others), pattern.has_image)
            case Compound():
                return pattern.with_items([self._fill(name, item) for item in pattern.items])
            case ArrayValue() if _has_holes(pattern):
                filled = [self._fill(name, hole) for hole in pattern.elements.flat]
                value = pattern.view(elements.arranged(filled, pattern.elements.shape))
                value.since = self._unit.aliasing.clock
                return value
            case TileValue() if merges.is_hole(pattern):
                self._tiles.append(making.new(self._unit, pattern.kind, pattern.shape, name))
                return self._tiles[-1]
            case Array():
                return _map_array(pattern, lambda part: fresh(I64) if is_hole(part) else part)
            case Partial() if is_hole(pattern.assigned):
                return Partial(self._fill(name, pattern.value), fresh(BOOL))
        return pattern

    def _sources(self, pattern: Value, value: Value | None) -> Iterator[ir.Expr | None]:
        """Give what a value has for each hole of a pattern, in the order of `_fill`."""
        match pattern:
            case Scalar() if is_hole(pattern.real):
                if isinstance(value, Scalar | Literal):
                    number = scalar(self._unit, value, pattern.kind)
                    yield from [number.real, number.imag] if number.imag else [number.real]
                else:
                    yield from [None] * (2 if pattern.imag else 1)
            case Mixed() if is_hole(pattern.others[0].when):
                yield from mixtures.sources(self._unit, pattern, value)
            case Compound():
                value = value and opened(self._unit, value)
                for position, item in enumerate(pattern.items):
                    inner = value.items[position] if isinstance(value, Compound) else None
                    yield from self._sources(item, inner)
            case ArrayValue() if _has_holes(pattern):
                value = value and opened(self._unit, value)
                given = elements.load(self._unit, value) if isinstance(value, AnyArray) else None
                for place, hole in enumerate(pattern.elements.flat):
                    yield from self._sources(hole, given.elements.flat[place] if given else None)
            case Array():
                value = value and opened(self._unit, value)
                for position, part in enumerate(_array_parts(pattern)):
                    if is_hole(part):
                        yield _array_parts(value)[position] if isinstance(value, Array) else None
            case Partial() if is_hole(pattern.assigned):
                if isinstance(value, Partial):
                    yield from self._if_assigned(pattern.value, value)
                    yield value.assigned
                else:
                    yield from self._sources(pattern.value, value)
                    yield NO if value is None else YES

    def _if_assigned(self, pattern: Value, value: Partial) -> list[ir.Expr | None]:
        """A view that was never assigned has no elements to load."""
        unit = self._unit
        if not any(isinstance(leaf, ArrayValue) for leaf in leaves(pattern)):
            return list(self._sources(pattern, value.value))
        with unit.inside([]) as loads:
            found = list(self._sources(pattern, value.value))
        if loads:
            unit.emit(ir.If(value.assigned, loads))
        return found

    def sources(self, variables: Variables) -> list[ir.Expr | None]:
        """Give the expression that a path has for each new variable, if it has one."""
        patterns = self._patterns.items()
        return [e for name, p in patterns for e in self._sources(p, variables.get(name))]

    def _tiles_of(self, variables: Variables) -> list[TileValue | None]:
        patterns = self._patterns.items() if self._tiles else ()
        return [
            t for name, p in patterns for t in merges.sources(self._unit, p, variables.get(name))
        ]

    def _choose_tiles(self, tests: Sequence[ir.Expr], paths: Sequence[Variables]) -> None:
        for tile, *given in zip(self._tiles, *map(self._tiles_of, paths), strict=True):
            merges.choose(self._unit, tile, tests, given)

    def arrive(self, edge: Edge, circular: bool = False) -> list[ir.Expr | None]:
        """Assign the variables at a path's end. On a `circular` one, sources may read them."""
        unit = self._unit
        with unit.inside(edge.body):
            sources = self.sources(edge.variables)
            merges.arrive(unit, self._tiles, self._tiles_of(edge.variables), circular)
        moves = [(v, e) for v, e in zip(self._holes, sources, strict=True) if e and e is not v]
        if circular and len(moves) > 1:
            targets = {var.name for var, _ in moves}
            for position, (var, source) in enumerate(moves):
                is_own = isinstance(source, ir.Var) and source.name in targets
                if is_own or not isinstance(source, ir.Var | ir.Const):
                    copy = unit.variable(var.type)
                    edge.body.append(ir.Assign(copy, source))
                    moves[position] = var, copy
        edge.body.extend(ir.Assign(var, source) for var, source in moves)
        return sources

    def gather(self, edges: Sequence[Edge]) -> None:
        """Bring all the paths that there are, and so learn the bounds of integers."""
        arrivals = [self.arrive(edge) for edge in edges]
        for var, *sources in zip(self._holes, *arrivals, strict=True):
            if var.type.is_integer and any(sources) and (all(sources) or var in self._cases):
                ends = [end for source in sources if source for end in self._unit.bounds(source)]
                self._unit.bounded(var, min(ends), max(ends))

    def select(self, condition: ir.Expr, if_true: Variables, if_false: Variables) -> None:
        """Assign the variables from one of two paths that have both been taken already."""
        unit = self._unit
        self._choose_tiles([condition], [if_true, if_false])
        for var, a, b in zip(self._holes, *map(self.sources, (if_true, if_false)), strict=True):
            chosen = unit.select(condition, a, b) if a and b else a or b or zero(var.type)
            unit.body.append(ir.Assign(var, chosen))
            if var.type.is_integer:
                unit.bounded(var, *unit.bounds(chosen))

    def pick(self, position: ir.Expr, paths: Sequence[Variables]) -> None:
        """The same, from the one of many paths that a valid position names."""
        unit = self._unit
        tests = [ir.Compare("eq", position, ir.Const(I64, n)) for n in range(len(paths) - 1)]
        self._choose_tiles(tests, paths)
        for var, *given in zip(self._holes, *map(self.sources, paths), strict=True):
            some = next(filter(None, given), None) or zero(var.type)
            chosen = ir.Pick(var.type, position, tuple(each or some for each in given))
            unit.body.append(ir.Assign(var, chosen))
            if var.type.is_integer:
                unit.bounded(var, *unit.bounds(chosen))


def patterns_of(unit: Unit, paths: Sequence[Variables], names: Collection[str]) -> Variables:
    """Give the patterns that hold what several paths have under some names."""
    patterns: Variables = {}
    for name in dict.fromkeys(name for path in paths for name in path if name in names):
        pattern = paths[0].get(name)
        for path in paths[1:]:
            pattern = widen(unit, pattern, path.get(name))
        assert pattern is not None
        patterns[name] = pattern
    return patterns


def merge(unit: Unit, edges: Sequence[Edge], names: Collection[str]) -> Variables:
    """Bring paths together, and give what they share afterwards under some names."""
    if len(edges) == 1:
        return edges[0].variables
    patterns = patterns_of(unit, [edge.variables for edge in edges], names)
    unit.merged += len(patterns)
    if unit.merged > MAX_MERGED:
        raise TooLarge(
            f"the kernel's branches, times the variables that are live at each, come to over "
            f"{MAX_MERGED}",
            "keep such values in a private array, or split the kernel",
        )
    meeting = Merge(unit, patterns)
    meeting.gather(edges)
    return meeting.variables


def resume(unit: Unit, edges: Sequence[Edge], live: Collection[str]) -> None:
    """Go on after a statement, with the paths that come out of it."""
    frame = unit.frame
    frame.reachable = bool(edges)
    frame.variables = dict(merge(unit, edges, live)) if edges else {}


def either(unit: Unit, condition: ir.Expr, if_true: Value, if_false: Value) -> Value:
    """Choose without a branch between two values that have both been computed."""
    paths = {RESULT: if_true}, {RESULT: if_false}
    meeting = Merge(unit, patterns_of(unit, paths, [RESULT]))
    meeting.select(condition, *paths)
    return meeting.variables[RESULT]


def usable(value: Value, what: str) -> Value:
    """Refuse a value whose paths have no common type."""
    if isinstance(value, Conflict):
        raise Refusal(f"{what} has no one type: {value.problem}", value.remedy)
    return value


def choose(
    unit: Unit, chosen: ir.Expr, if_true: Callable[[], Value], if_false: Callable[[], Value]
) -> Value:
    """Evaluate one of two operands, or both if that is safe and cheap."""
    costly = unit.costly
    bodies: tuple[list[ir.Stmt], ...] = [], []
    edges = []
    frame, depth, node = unit.frame, unit.depth, unit.frame.node
    optional = frame.optional
    for body, operand in zip(bodies, (if_true, if_false), strict=True):
        frame.optional = optional + 1
        try:
            with unit.inside(body):
                edges.append(Edge({RESULT: hold(unit, operand())}, body))
        except Unreached:
            unit.depth, frame.node = depth, node
    frame.optional = optional
    if len(edges) == 2 and unit.costly == costly:
        unit.body += bodies[0] + bodies[1]
        result = either(unit, unit.hold(chosen), *(edge.variables[RESULT] for edge in edges))
    else:
        unit.emit(ir.If(chosen, bodies[0], bodies[1]))
        if not edges:
            raise Unreached
        result = merge(unit, edges, [RESULT])[RESULT]
    return usable(result, "this expression")
