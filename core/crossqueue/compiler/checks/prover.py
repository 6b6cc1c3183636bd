"""Proves that polynomials are not negative, by Fourier-Motzkin elimination with a budget.

The latest unknown of a goal is replaced by a bound on it, in terms of earlier ones, until the
answer is plain or only uniform unknowns are left. That remainder becomes a precondition.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from crossqueue.compiler.checks.polynomials import (
    FIRST_VARYING,
    Condition,
    Form,
    Polynomial,
    add,
    constant,
    latest,
    multiply,
    reduced,
    split,
    subtract,
)
from crossqueue.compiler.checks.preconditions import Preconditions
from crossqueue.compiler.ranges import Span

_BUDGET = 60
"""The steps that one question may take, so that the time stays in proportion to the kernel."""
_MAX_FACTS = 6


class Unknown(NamedTuple):
    """What is true of an unknown wherever it has a value."""

    span: Span
    facts: list[Form]
    cases: list[tuple[Condition, Form]]
    """If there are any, it is the value of one whose condition holds."""


class Prover:
    """Holds the unknowns, and the conditions on the path to the present statement."""

    def __init__(self, launch: Preconditions, *, particular: bool) -> None:
        """If `particular`, the code is not for launches in which more could have been proved."""
        self.launch = launch
        self.unknowns: dict[int, Unknown] = {}
        self._particular = particular
        self._path: list[tuple[Condition, list[int]]] = []
        self._facts: defaultdict[int, list[Form]] = defaultdict(list)
        self._in_use: list[Form] = []
        self._needed: list[Polynomial] = []
        self._missed: list[Polynomial] = []
        self._budget = 0

    def unknown(self, span: Span, number: int | None = None) -> Polynomial:
        """Make a varying unknown, or take on a uniform one."""
        number = FIRST_VARYING + len(self.unknowns) if number is None else number
        self.unknowns[number] = Unknown(span, [], [])
        return {(number,): 1}

    def about(self, unknown: Polynomial) -> Unknown:
        return self.unknowns[latest(unknown)]

    def span(self, polynomial: Polynomial) -> Span:
        least = greatest = 0
        for term, count in polynomial.items():
            low = high = count
            for number in term:
                corners = [a * b for a in (low, high) for b in self.unknowns[number].span]
                low, high = min(corners), max(corners)
            least, greatest = least + low, greatest + high
        return least, greatest

    @property
    def depth(self) -> int:
        return len(self._path)

    def assume(self, condition: Condition) -> None:
        about = []
        for given in _facts_of(condition):
            for fact in (given, *self._consequences(given)):
                about.append(latest(fact.polynomial))
                self._facts[about[-1]].append(fact)
        self._path.append((condition, about))

    def _consequences(self, fact: Form) -> Iterator[Form]:
        """Give what a fact says of earlier unknowns: `a < b` and `b <= 4` bound `a` too."""
        number = latest(fact.polynomial)
        if number < FIRST_VARYING or abs(fact.polynomial.get((number,), 0)) != 1:
            return
        for other in [*self._facts[number][-_MAX_FACTS:], *self.unknowns[number].facts]:
            total = add(fact.polynomial, other.polynomial)
            if FIRST_VARYING <= latest(total) < number and self.span(total)[0] < 0:
                yield Form(total, fact.provisos + other.provisos)

    def since(self, depth: int, most: int) -> list[Condition]:
        """Give the last few conditions that were assumed past a depth."""
        return [condition for condition, _ in self._path[max(depth, self.depth - most) :]]

    def retract(self, depth: int) -> None:
        while self.depth > depth:
            for number in self._path.pop()[1]:
                self._facts[number].pop()

    def proves(self, *goals: Polynomial) -> bool:
        """Say whether no goal can be negative here. If so, launches must meet what it took."""
        self._budget = _BUDGET
        return self._conclude(self._all(goals))

    def refutes(self, condition: Condition) -> bool:
        """Say whether a condition cannot hold here, in the same way."""
        self._budget = _BUDGET
        return self._conclude(self._refute(condition))

    def _conclude(self, is_proved: bool) -> bool:
        for polynomial in self._needed if is_proved else self._missed * self._particular:
            self.launch.assume(polynomial)
        self._needed, self._missed = [], []
        return is_proved

    def _all(self, goals: Iterable[Polynomial]) -> bool:
        needed = len(self._needed)
        if all(map(self._prove, goals)):
            return True
        del self._needed[needed:]
        return False

    def _refute(self, condition: Condition) -> bool:
        if isinstance(condition, Form):
            return self._all([subtract({}, condition.polynomial, 1), *condition.provisos])
        needed = len(self._needed)
        if (any if condition.is_all else all)(map(self._refute, condition.parts)):
            return True
        del self._needed[needed:]
        return False

    def _prove(self, goal: Polynomial) -> bool:
        low, high = self.span(goal)
        self._budget -= low < 0
        if low >= 0 or high < 0 or self._budget < 0:
            return low >= 0
        goal = reduced(goal)
        number = latest(goal)
        if number < FIRST_VARYING:
            if self.launch.holds(goal):
                self._needed.append(goal)
                return True
            if self.launch.holds(opposite := subtract({}, goal, 1)):
                self._missed.append(opposite)
        if (parts := split(goal, number)) is None:
            return False
        unknown = self.unknowns[number]
        facts = [*self._facts[number][: -_MAX_FACTS - 1 : -1], *unknown.facts]
        if any(self._eliminates(number, *parts, fact) for fact in facts):
            return True
        if unknown.cases and self._in_each_case(*parts, unknown.cases):
            return True
        ends = add({(number,): 1}, -unknown.span[0]), add({(number,): -1}, unknown.span[1])
        return number >= FIRST_VARYING and any(
            self._eliminates(number, *parts, Form(end)) for end in ends
        )

    def _eliminates(self, number: int, factor: Polynomial, rest: Polynomial, fact: Form) -> bool:
        """Prove `C * x + R >= 0` from `D * x + S >= 0`, where C and D have one sign."""
        parts = split(fact.polynomial, number)
        if parts is None or not parts[0] or any(fact is used for used in self._in_use):
            return False
        sign = _likely_sign(factor)
        if sign != _likely_sign(parts[0]):
            return False
        own, other = add({}, factor, sign), add({}, parts[0], sign)
        # |D| times the goal is at least this less |D| - 1, and the goal is a whole number.
        left = add(subtract(multiply(other, rest), multiply(own, parts[1]), 1), other)
        self._in_use.append(fact)
        is_proved = self._all([left, own, add(other, -1), *fact.provisos])
        self._in_use.pop()
        return is_proved

    def _in_each_case(
        self, factor: Polynomial, rest: Polynomial, cases: list[tuple[Condition, Form]]
    ) -> bool:
        needed, depth = len(self._needed), self.depth
        for condition, value in cases:
            self.assume(condition)
            is_proved = self._all([add(multiply(factor, value.polynomial), rest), *value.provisos])
            self.retract(depth)
            if not (is_proved or self._refute(condition)):
                del self._needed[needed:]
                return False
        return True


def _likely_sign(polynomial: Polynomial) -> int:
    return 1 if polynomial[max(polynomial)] > 0 else -1


def _facts_of(condition: Condition) -> Iterator[Form]:
    if isinstance(condition, Form):
        yield condition
    elif condition.is_all:
        for part in condition.parts:
            yield from _facts_of(part)
    elif len(condition.parts) == 2:
        # Each holds where the other does not, which is how `i != 0` shows that `i >= 1`.
        for one, other in (condition.parts, condition.parts[::-1]):
            if isinstance(one, Form) and isinstance(other, Form):
                opposite = subtract(constant(-1), other.polynomial)
                yield Form(one.polynomial, (opposite, *one.provisos, *other.provisos))
