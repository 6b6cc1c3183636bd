"""What a kernel's code assumes of a launch's slots, as a program that each launch runs.

The code is compiled for one launch, and may assume whatever is true of that. A later launch for
which the program fails gets code of its own.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from crossqueue.compiler import ir
from crossqueue.compiler.builder import wrapped
from crossqueue.compiler.checks import polynomials
from crossqueue.compiler.checks.polynomials import Key, Polynomial
from crossqueue.compiler.compiled import Step

MAX_STEPS = 512
_MAX_CONDITIONS = 48
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add, "mul": operator.mul, "min": min, "max": max, "floordiv": operator.floordiv,
}  # fmt: skip


class Preconditions:
    """The uniform unknowns, with their values in one launch, and what is assumed of them."""

    def __init__(self, slots: Sequence[int] | None) -> None:
        """With no slots, nothing can be assumed."""
        self._slots = slots
        self._definitions: list[tuple[Any, ...]] = []
        self._values: list[int | None] = []
        self._assumed: dict[Key, Polynomial] = {}

    def slot(self, index: int, type: ir.Type) -> int:
        """Give the unknown for an argument slot."""
        value = None if self._slots is None else int(wrapped(type, self._slots[index]).value)
        return self._define(("slot", index, type), _in_int64(value))

    def derived(self, op: str, left: Polynomial, right: Polynomial) -> int:
        """Give the unknown for "min", "max" or "floordiv" of uniform polynomials."""
        a, b = self._evaluate(left), self._evaluate(right)
        is_defined = a is not None and b is not None and (op != "floordiv" or b > 0)
        return self._define(
            (op, left, right), _OPERATIONS[op](a or 0, b or 0) if is_defined else None
        )

    def _define(self, definition: tuple[Any, ...], value: int | None) -> int:
        self._definitions.append(definition)
        self._values.append(value)
        return len(self._values) - 1

    def holds(self, polynomial: Polynomial) -> bool | None:
        """Say whether a polynomial is not negative in this launch, or None if it cannot be told."""
        value = self._evaluate(polynomial)
        if value is None or self._slots is None:
            return None
        is_new = _shape(polynomial) not in self._assumed
        return None if is_new and len(self._assumed) >= _MAX_CONDITIONS else value >= 0

    def assume(self, polynomial: Polynomial) -> None:
        """Have each launch test that a polynomial is not negative."""
        earlier = self._assumed.get(_shape(polynomial))
        if earlier is None or polynomial.get((), 0) < earlier.get((), 0):
            self._assumed[_shape(polynomial)] = polynomial

    def _evaluate(self, polynomial: Polynomial) -> int | None:
        """Take the steps that the program would, which fails where an int64 overflows."""
        total: int | None = 0
        for term, count in sorted(polynomial.items()):
            product = _in_int64(count)
            for unknown in term:
                value = self._values[unknown]
                product = None if product is None or value is None else _in_int64(product * value)
            total = None if total is None or product is None else _in_int64(total + product)
        return total

    def program(self) -> tuple[Step, ...] | None:
        """Give the steps that test all that is assumed, or None if there would be too many."""
        steps: dict[Step, int] = {}
        results: dict[int, int] = {}

        def step(op: Any, left: int, right: int = 0) -> int:
            return steps.setdefault(Step(op, left, right), len(steps))

        def unknown(number: int) -> int:
            if number not in results:
                op, left, right = self._definitions[number]
                if op == "slot":
                    results[number] = step(
                        "signed" if right.is_signed else "unsigned", left, right.bits
                    )
                else:
                    results[number] = step(op, value(left), value(right))
            return results[number]

        def value(polynomial: Polynomial) -> int:
            total = step("constant", 0)
            for term, count in sorted(polynomial.items()):
                product = step("constant", count)
                for number in term:
                    product = step("mul", product, unknown(number))
                total = step("add", total, product)
            return total

        for polynomial in self._assumed.values():
            step("require", value(polynomial))
        return tuple(steps) if len(steps) <= MAX_STEPS else None


def _shape(polynomial: Polynomial) -> Key:
    return polynomials.key({term: count for term, count in polynomial.items() if term})


def _in_int64(value: int | None) -> int | None:
    return value if value is not None and -(2**63) <= value < 2**63 else None
