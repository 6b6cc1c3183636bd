"""Translating loops. A body is translated again until the types at its head stop changing."""

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias, TypeGuard

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, negation
from crossqueue.compiler.frontend import (
    assignment,
    expressions,
    iteration,
    kinds,
    merging,
    mixtures,
    names,
    sums,
)
from crossqueue.compiler.frontend.carrying import carry
from crossqueue.compiler.frontend.conversion import convert, hold
from crossqueue.compiler.frontend.iteration import Counted
from crossqueue.compiler.frontend.lifetimes import lifetimes
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.tiles import merges
from crossqueue.compiler.frontend.unit import Edge, Jumps, Landing, Unit, Unreached, Variables
from crossqueue.compiler.frontend.values import (
    Literal,
    Mixed,
    Partial,
    Scalar,
    Static,
    Tuple,
    Value,
)

Block: TypeAlias = Callable[[Unit, Sequence[ast.stmt]], None]

_MAX_GENERATED = 256
"""The items of a generator that is unrolled. One with more stays a loop."""


def loop(unit: Unit, node: ast.For | ast.While, block: Block) -> None:
    """Translate a `for` or a `while`, given the function that translates its bodies."""
    frame = unit.frame
    source = iteration.iterable(unit, node.iter) if isinstance(node, ast.For) else None
    broken = Landing(unit, "break")
    if source is not None and (items := _written_out(unit, source)) is not None:
        assert isinstance(node, ast.For)
        _unroll(unit, node, items, broken, block)
    else:
        assert not isinstance(source, Tuple)
        with unit.aliasing.repeating():
            _Repetition(unit, node, source, broken, block).translate()
    block(unit, node.orelse)
    edges = broken.close(frame.variables if frame.reachable else None)
    merging.resume(unit, edges, lifetimes(frame.tree).after[node])


def _written_out(unit: Unit, source: iteration.Iterable) -> Iterable[Value] | None:
    """Give the items of a loop that is to be unrolled."""
    if isinstance(source, Tuple):
        return source.items
    if unit.frame.collects is not None:
        return iteration.constant_items(unit, source, "a list's comprehension")
    turns = iteration.constant_turns(unit, source) if unit.frame.unrolls else None
    is_short = turns is not None and len(turns[: _MAX_GENERATED + 1]) <= _MAX_GENERATED
    return iteration.constant_items(unit, source, "this") if is_short else None


def _run_body(unit: Unit, node: ast.For | ast.While, broken: Landing, block: Block) -> list[Edge]:
    """Translate the body once, and give the paths that go on to the next iteration."""
    frame = unit.frame
    frame.loops.append(Jumps(broken, Landing(unit, "continue")))
    block(unit, node.body)
    return frame.loops.pop().continued.close(frame.variables if frame.reachable else None)


def _unroll(
    unit: Unit, node: ast.For, items: Iterable[Value], broken: Landing, block: Block
) -> None:
    frame = unit.frame
    outer = frame.scope
    live = lifetimes(frame.tree).at_head[node]
    passes = outer.outline.passes[node] = []
    for position, item in enumerate(items):
        assignment.assign(unit, node.target, item)
        frame.scope = outer.child((node, position))
        passes.append(frame.scope.outline)
        merging.resume(unit, _run_body(unit, node, broken, block), live)
        frame.scope = outer
        if not frame.reachable:
            break


class _Repetition:
    """A loop that stays one."""

    def __init__(
        self,
        unit: Unit,
        node: ast.For | ast.While,
        source: Counted | None,
        broken: Landing,
        block: Block,
    ) -> None:
        self._unit = unit
        self._node = node
        self._source = source
        self._broken = broken
        self._block = block
        self._entry = dict(unit.frame.variables)
        self._sums = unit.frame.scope.sums.setdefault(node, set())
        lives = lifetimes(unit.frame.tree)
        self._assigned = lives.assigned[node]
        # Sorted, since the order of a set would change the code from process to process.
        self._carried = sorted(self._assigned & lives.at_head[node])
        self._ended: Variables | None = None
        """The variables where the loop ends with no `break`, if it can."""

    def translate(self) -> None:
        unit, node, frame = self._unit, self._node, self._unit.frame
        patterns = self._first_patterns()
        outer_awaited, outer_missed = frame.awaited, frame.missed
        frame.awaited |= self._assigned
        returns, arrays = len(frame.returned.edges), len(unit.allocations)
        made_inside = frame.scope.made.setdefault(node, set())
        started = unit.aliasing.history()
        while True:
            frame.missed = {}
            head = merging.Merge(unit, patterns)
            statement, edges = self._pass(head)
            made_inside.update(unit.allocations[arrays:])
            edges = [carry(unit, node, edge, self._carried, made_inside) for edge in edges]
            wider = self._widened(patterns, *(edge.variables for edge in edges))
            if wider == patterns:
                break
            patterns = self._as_sums(wider, head, statement, edges) or self._next_patterns(
                patterns, wider
            )
            del frame.returned.edges[returns:], self._broken.edges[:]
        for name, use in frame.missed.items():
            if name not in outer_awaited:
                frame.node = use
                raise names.unassigned(name)
        frame.awaited, frame.missed = outer_awaited, frame.missed | outer_missed

        frame.scope.heads[node] = patterns
        frame.scope.outline.sums[node] = sorted(self._sums)
        with unit.aliasing.at(started):
            head.arrive(Edge(self._entry, unit.body))
        for edge in edges:
            head.arrive(edge, circular=True)
        unit.emit(statement)
        frame.reachable = self._ended is not None
        frame.variables = self._after(self._ended or {}, edges)

    def _first_patterns(self) -> Variables:
        for name in sorted(self._sums & self._entry.keys()):
            self._start_sum(name)
        # What an earlier pass of an outer loop found spares this one from finding it again.
        known = self._unit.frame.scope.heads.get(self._node, {})
        entering = {
            name: value if isinstance(known.get(name), Mixed) else merging.loosen(value)
            for name, value in self._carrying(self._entry)
        }
        known = {name: merges.renewed(each, entering.get(name)) for name, each in known.items()}
        return self._widened(known or entering, entering)

    def _as_sums(
        self, wider: Variables, head: merging.Merge, turn: ir.Stmt, edges: list[Edge]
    ) -> Variables | None:
        """Begin again if a variable that begins as a Python number turns out to add up halves."""
        for name, pattern in wider.items():
            first = self._entry.get(name)
            if first is None or name in self._sums or name not in head.variables:
                continue
            kinds_met = (getattr(case, "kind", None) for case in mixtures.alternatives(pattern))
            later = [edge.variables[name] for edge in edges if name in edge.variables]
            if (
                any(kind and kind.is_half for kind in kinds_met)
                and any(map(_is_python_real, mixtures.alternatives(first)))
                and sums.adds_halves([turn], head.variables[name], later)
            ):
                self._sums.add(name)
                # Other variables may have taken their types from this one's.
                self._unit.frame.scope.heads.pop(self._node, None)
                return self._first_patterns()
        return None

    def _next_patterns(self, patterns: Variables, wider: Variables) -> Variables:
        """Revise the guess that a variable which begins as a Python number stays one."""
        for name, pattern in wider.items():
            first = self._entry.get(name)
            if first is None or not isinstance(pattern, Mixed) or name in self._sums:
                continue
            cases = mixtures.alternatives(pattern)
            if isinstance(first, Literal) and not isinstance(patterns.get(name), Mixed):
                # It may well be this very constant, for as long as it is of that kind.
                later = [
                    case
                    for case in cases
                    if isinstance(case, Static) or case.kind is not first.kind
                ]
                wider[name] = mixtures.pattern([first, *later]) or pattern
        return wider

    def _start_sum(self, name: str) -> None:
        """Keep a sum of 16-bit floats in float32, where it does not stall."""
        unit = self._unit

        def widened(case: Value) -> Value:
            return convert(unit, case, kinds.FLOAT32) if _is_python_real(case) else case

        self._entry[name] = hold(unit, lift(unit, widened, self._entry[name]))

    def _carrying(self, variables: Variables) -> Iterator[tuple[str, Value]]:
        return ((name, variables[name]) for name in self._carried if name in variables)

    def _widened(self, *paths: Variables) -> Variables:
        patterns = merging.patterns_of(self._unit, paths, set(self._carried))
        return {name: merging.loosen(value) for name, value in self._carrying(patterns)}

    def _pass(self, head: merging.Merge) -> tuple[ir.Stmt, list[Edge]]:
        unit, node, frame = self._unit, self._node, self._unit.frame
        kept = {name: value for name, value in self._entry.items() if name not in self._assigned}
        frame.variables, frame.reachable = kept | head.variables, True
        label, depth = unit.name("loop"), unit.depth
        self._ended = None
        with unit.inside([]) as body:
            statement: ir.Stmt = ir.Loop(label, body)
            try:
                if isinstance(node, ast.While):
                    self._test(node, label)
                else:
                    assert self._source is not None
                    start, stop, step, _ = self._source
                    statement = ir.For(label, unit.variable(I64, "n"), start, stop, step, body)
                    self._count(node, statement, self._source.element)
            except Unreached:
                unit.depth, frame.node, frame.reachable = depth, node, False
            return statement, _run_body(unit, node, self._broken, self._block)

    def _test(self, node: ast.While, label: str) -> None:
        unit = self._unit
        holds = expressions.test(unit, node.test)
        if not isinstance(holds, Literal):
            unit.emit(ir.If(negation(holds.real), [ir.Exit(label)]))
        elif holds.value:
            return
        else:
            unit.emit(ir.Exit(label))
            unit.frame.reachable = False
        self._ended = dict(unit.frame.variables)

    def _count(self, node: ast.For, loop: ir.For, element: Callable[[ir.Expr], Value]) -> None:
        unit = self._unit
        self._ended = dict(unit.frame.variables)
        counter = loop.var
        if any(isinstance(inner, ast.Break | ast.Return) for inner in ast.walk(node)):
            # The value may be read after the loop, which its own variable must not be.
            counter = unit.variable(I64, "n")
            unit.emit(ir.Assign(counter, loop.var))
        start, stop = unit.bounds(loop.start), unit.bounds(loop.stop)
        low, high = (start[0], stop[1] - 1) if loop.step > 0 else (stop[0] + 1, start[1])
        assignment.assign(unit, node.target, element(unit.bounded(counter, low, high)))

    def _after(self, ended: Variables, edges: list[Edge]) -> Variables:
        """Know that the variables are as an iteration leaves them, if there is sure to be one."""
        if self._source is not None:
            start, stop, step, _ = self._source
            enters = self._unit.compare("lt" if step > 0 else "gt", start, stop)
            if isinstance(enters, ir.Const) and enters.value:
                for name, value in self._carrying(ended):
                    others = [edge.variables.get(name) for edge in edges]
                    if isinstance(value, Partial) and not any(map(_may_lack, others)):
                        ended[name] = value.value
                    elif isinstance(value, Mixed) and edges:
                        ended[name] = mixtures.restricted(value, others)
        return ended


def _is_python_real(value: Value) -> TypeGuard[Scalar | Literal]:
    return isinstance(value, Scalar | Literal) and value.kind.weak and not value.kind.is_complex


def _may_lack(value: Value | None) -> bool:
    return value is None or isinstance(value, Partial)
