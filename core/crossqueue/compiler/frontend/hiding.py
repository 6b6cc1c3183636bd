"""Hidden arguments: the numbers in globals that keep changing, and what is computed from them.

They stay literals to the rest of the front end, so a kernel means the same whether they are hidden
or not. Arithmetic on them alone is recorded, for Python to do again at a launch. A result that goes
into the code becomes a slot. One that the compiler looks at is pinned: the code needs that value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from crossqueue.compiler import ir
from crossqueue.compiler.compiled import Guard
from crossqueue.compiler.frontend import kinds
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.values import Literal, constant, identity


class Changing(Literal):
    """A literal that comes from hidden globals. Reading its `value` pins it."""

    __slots__ = ("hiding", "step")

    def __init__(self, hiding: Hiding, step: int, kind: Kind, value: Any) -> None:
        super().__init__(kind, value)
        self.hiding = hiding
        self.step = step

    @property
    def value(self) -> Any:
        self.pin()
        return self.present

    def pin(self) -> None:
        self.hiding.pins[self.step] = self.present

    @property
    def is_pinned(self) -> bool:
        return self.step in self.hiding.pins


class Hiding:
    """One kernel's hidden arguments. Once it is compiled, this is its `compiled.Hidden`."""

    def __init__(self, changing: Collection[tuple[int, str]], free_slots: range) -> None:
        self.sources: tuple[Guard, ...] = ()
        self.first_slots: tuple[int, ...] = ()
        self.pins: dict[int, Any] = {}
        self._changing = changing
        self._free_slots = free_slots
        self._steps: list[tuple[Kind, Callable[..., Any] | None, tuple[Literal, ...]]] = []
        self._made: dict[Hashable, Changing] = {}
        self._slots: dict[tuple[int, ir.Type, int], ir.Slot] = {}

    def source(self, holder: object, name: str, value: object) -> Changing | None:
        """Give what stands for a global, if it is a number that is to be hidden."""
        key = id(holder), name
        if key not in self._made:
            if key not in self._changing or not isinstance(number := constant(value), Literal):
                return None
            self.sources += (Guard(holder, name, value),)
            self._add(key, number, None, ())
        return self._made[key]

    def derived(
        self, result: Literal, function: Callable[..., Any], *operands: Literal
    ) -> Changing:
        """Note that a function of some literals gave a result."""
        key = function, *(v.step if isinstance(v, Changing) else identity(v) for v in operands)
        return self._made.get(key) or self._add(key, result, function, operands)

    def _add(
        self,
        key: Hashable,
        result: Literal,
        function: Callable[..., Any] | None,
        operands: tuple[Literal, ...],
    ) -> Changing:
        self._made[key] = Changing(self, len(self._steps), result.kind, result.present)
        self._steps.append((result.kind, function, operands))
        return self._made[key]

    def parts(self, number: Changing, type: ir.Type) -> list[ir.Slot] | None:
        """Give the slots of a number's parts, or None if it has to be compiled in."""
        keys = [(number.step, type, part) for part in range(1 + number.kind.is_complex)]
        if keys[0] not in self._slots:
            is_full = len(self._slots) + len(keys) > len(self._free_slots)
            if is_full or not fits_a_slot(number.present):
                return None
            for key in keys:
                self._slots[key] = ir.Slot(type, self._free_slots[len(self._slots)])
                self.first_slots += (_bits(number.present, *key[1:]),)
        return [self._slots[key] for key in keys]

    def slots(self, values: list[object]) -> tuple[int, ...] | None:
        results: list[Any] = []
        given = iter(values)
        try:
            with np.errstate(all="ignore"):
                for kind, function, operands in self._steps:
                    known = (results[v.step] if type(v) is Changing else v.value for v in operands)
                    result = next(given) if function is None else function(*known)
                    if kinds.of_class(type(result)) is not kind:
                        return None
                    results.append(kind.cls(result))
        except (ArithmeticError, TypeError, ValueError, Refusal):
            return None
        for step, pinned in self.pins.items():
            kind = self._steps[step][0]
            if identity(Literal(kind, results[step])) != identity(Literal(kind, pinned)):
                return None
        if not all(fits_a_slot(results[step]) for step, _, _ in self._slots):
            return None
        return tuple(_bits(results[step], type, part) for step, type, part in self._slots)


def fits_a_slot(value: Any) -> bool:
    return type(value) is not int or -(2**63) <= value < 2**63


def _bits(value: Any, type: ir.Type, part: int) -> int:
    if not type.is_float:
        return int(value) % (1 << type.bits)
    if isinstance(value, complex | np.complexfloating):
        value = (value.real, value.imag)[part]
    with np.errstate(over="ignore"):
        return int.from_bytes(np.array(value, kinds.of_type(type).dtype).tobytes(), "little")


def follow(result: Literal, function: Callable[..., Any], *operands: Literal) -> Literal:
    """Give the result of a function of some literals, which changes if one of them does."""
    for operand in operands:
        if isinstance(operand, Changing):
            return operand.hiding.derived(result, function, *operands)
    return result
