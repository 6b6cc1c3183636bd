"""Routines as LLVM functions: one for a vector of work-items, and one for uniform arguments."""

from __future__ import annotations

import functools
from dataclasses import replace

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import Analysis
from crossqueue.compiler.builder import ZERO
from crossqueue.compiler.cpu.control import Body
from crossqueue.compiler.cpu.effort import Effort
from crossqueue.compiler.cpu.lanes import Lanes, Mask
from crossqueue.compiler.cpu.survey import CpuFacts
from crossqueue.compiler.llvm.text import Value, type_name

EXACT_ROOTS = '"reciprocal-estimates"="none"'
"""The estimate of `1 / sqrt(x)` that `fastmath` would allow is NaN at infinity and at 0."""
MAX_INLINED_STEP = 200
"""Beside more operations than these, a call costs little."""


class Routines:
    """Writes the calls in one function, and each routine when it is first called."""

    def __init__(self, out: Lanes, effort: Effort, defined: set[str] | None = None) -> None:
        self._out = out
        self._effort = effort
        self._defined = set() if defined is None else defined

    def within(self, out: Lanes) -> Routines:
        """Give the writer of the calls in another function of the module."""
        return Routines(out, self._effort, self._defined)

    def call(self, routine: ir.Routine, arguments: list[Value], mask: Mask) -> Value:
        out, width = self._out, max((value.width for value in arguments), default=1)
        symbol = self._symbol(routine, width, is_step=False)
        if width > 1:
            arguments = [self._for_all_lanes(value, mask) for value in arguments]
        type = routine.result.type
        text = f"call fastcc {type_name(type, width)} {symbol}({', '.join(map(str, arguments))})"
        return out.value(type, text, width)

    def step(self, routine: ir.Routine, arguments: list[Value], is_hot: bool) -> list[Value]:
        """Run a fold's step in all lanes."""
        out, width = self._out, self._out.width
        symbol, type = self._symbol(routine, width, is_step=True), _struct(routine, width)
        is_short = CpuFacts(routine.body).size <= MAX_INLINED_STEP
        given = ", ".join(["ptr %slots", *map(str, arguments)])
        state = out.let(
            f"call fastcc {type} {symbol}({given}){' alwaysinline' * (is_hot and is_short)}"
        )
        return [
            out.value(var.type, f"extractvalue {type} {state}, {number}", width)
            for number, var in enumerate(routine.results)
        ]

    def _symbol(self, routine: ir.Routine, width: int, *, is_step: bool) -> str:
        symbol = f"@{'step' if is_step else 'routine'}.{routine.name}.{width}"
        if symbol not in self._defined:
            self._defined.add(symbol)
            self._define(routine, symbol, width, is_step)
        return symbol

    def _for_all_lanes(self, value: Value, mask: Mask) -> Value:
        """A routine has no mask, so the lanes that are off repeat one that is on."""
        out = self._out
        if mask is None or value.width == 1:
            return out.spread(value)
        return out.keep(mask, value, out.spread(out.extract(value, out.first_lane(mask))))

    def inline(self, routine: ir.Routine, arguments: list[Value]) -> list[Value]:
        """Write a routine's body for all lanes. An argument that they share may be a scalar."""
        out = self._out
        # What is in private memory is varying, and in local uniform. LLVM keeps both in registers.
        inputs = [
            ir.Memory(f"in_{n}", type, "private" if width == out.width else "local", count=1)
            for n, (type, _, width) in enumerate(arguments)
        ]
        outputs = [
            ir.Memory(f"out_{n}", var.type, "private", count=1)
            for n, var in enumerate(routine.results)
        ]
        body: list[ir.Stmt] = [
            ir.Assign(var, ir.Load(var.type, memory, ZERO))
            for var, memory in zip(routine.parameters, inputs, strict=True)
        ]
        body += routine.body
        body += (ir.Store(m, ZERO, var) for m, var in zip(outputs, routine.results, strict=True))
        function = replace(routine.as_function(), memories=inputs + outputs, body=body)
        survey, analysis = CpuFacts(body), Analysis(function, {})
        writer = Body(
            out, function, survey, analysis, self._effort, _no_place, self.call, self.step
        )
        places = {memory: out.array(memory.type, out.width) for memory in function.memories}
        for memory, place in places.items():
            writer.memories.bases[memory.name] = functools.partial(str, place)
        for memory, argument in zip(inputs, arguments, strict=True):
            out.store(places[memory], argument)
        writer.write(None)
        return [out.load(places[memory], memory.type, out.width) for memory in outputs]

    def _define(self, routine: ir.Routine, symbol: str, width: int, is_step: bool) -> None:
        out = Lanes(self._out.module, self._out.machine, width, CpuFacts(routine.body).mask_bits)
        parameters = [
            Value(var.type, f"%passed_{n}", width) for n, var in enumerate(routine.parameters)
        ]
        results = self.within(out).inline(routine, parameters)
        given = ", ".join(["ptr %slots"] * is_step + list(map(str, parameters)))
        type, result = results[0].llvm_type, results[0].name
        if is_step:
            type, result = _struct(routine, width), "poison"
            for number, part in enumerate(results):
                result = out.let(f"insertvalue {type} {result}, {part}, {number}")
        out.do(f"ret {type} {result}")
        attributes = f"{'noinline ' * (not is_step)}nounwind {EXACT_ROOTS}"
        out.define(f"internal fastcc {type} {symbol}({given}) {attributes}")


def _struct(routine: ir.Routine, width: int) -> str:
    return f"{{{', '.join(type_name(var.type, width) for var in routine.results)}}}"


def _no_place(id: ir.Id) -> Value:
    raise AssertionError(f"a routine has no {id}")
