"""The three C functions through which a thread pool runs a kernel."""

from __future__ import annotations

import functools
from collections import Counter

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import Analysis
from crossqueue.compiler.cpu import foreign
from crossqueue.compiler.cpu.control import Body
from crossqueue.compiler.cpu.effort import Effort
from crossqueue.compiler.cpu.groups import GroupSchedule
from crossqueue.compiler.cpu.lanes import Lanes
from crossqueue.compiler.cpu.machine import Machine
from crossqueue.compiler.cpu.ranges import RangeSchedule
from crossqueue.compiler.cpu.reductions import MAX_PIECES, RUN, Reductions
from crossqueue.compiler.cpu.routines import EXACT_ROOTS, Routines
from crossqueue.compiler.cpu.schedule import MAX_STACK_BYTES, Schedule
from crossqueue.compiler.cpu.survey import CpuFacts, most_operations
from crossqueue.compiler.cpu.values import read_pointer, read_slot
from crossqueue.compiler.cpu.width import choose_width, mostly_gathers, mostly_scatters
from crossqueue.compiler.frontend.diagnostics import DeviceLimitError
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm.text import Features, Module, Value, table

BOUNDED_STACK_BYTES = 64 * 2**10
BOUNDED_STEPS = 20_000
MAX_STREAMS = 4
"""A core has few buffers in which to gather stores that pass the caches."""
MIN_REDUCED_ITEMS = 1024
"""A piece of a kernel with no loop has this many items, to pay for folding its lanes."""
MIN_FOLDED_ITEMS = 4096
"""The same, where that takes the steps of an `ir.Fold`."""

_FIRST, _LAST = Value(Type.I64, "%first"), Value(Type.I64, "%last")


def write_module(
    function: ir.Function, survey: CpuFacts, machine: Machine, effort: Effort, entry: str
) -> tuple[str, int]:
    """Give the LLVM IR of `entry`, `entry_pieces` and `entry_finish`, and its vectors' width."""
    has_lanes = effort.vectors and not function.tile_shape
    width = choose_width(function, survey.usual, machine) if has_lanes else 1
    schedule = _schedule(function, survey, machine, width)
    analysis = Analysis(schedule.function, schedule.ids)
    if width > 1 and (
        mostly_gathers(survey.usual, analysis) or mostly_scatters(survey.usual, analysis, machine)
    ):
        schedule = _schedule(function, survey, machine, 1)
    module = Module(
        Features(
            halves=frozenset([Type.F16] if machine.converts_float16 else []),
            minimum=frozenset([Type.F32, Type.F64] if machine.is_arm else []),
            fences=True,
        )
    )
    for declaration in foreign.declarations(survey.foreign):
        module.add(declaration)
    work = Lanes(module, machine, schedule.width, survey.usual.mask_bits)
    defined: set[str] = set()
    _write_work(work, schedule, analysis, effort, f"{entry}_work", defined)
    # With no optimiser, each value has a place of its own on the stack.
    is_small = effort.passes and work.stack_bytes <= BOUNDED_STACK_BYTES
    if is_small and most_operations(function.body) <= BOUNDED_STEPS:
        module.add(f"@{entry}_bounded = constant i8 1")
    _write_entry(Lanes(module, machine, 1), function, entry)

    out = Lanes(module, machine, 1)
    out.do(f"ret {_pieces(out, schedule)}")
    out.define(f"i64 @{entry}_pieces(ptr %slots) nounwind")

    out = Lanes(module, machine, 1)
    if function.reductions:
        step = Routines(out, effort, defined).step
        Reductions(out, function, step).finish(_pieces(out, schedule))
    out.do("ret void")
    out.define(f"void @{entry}_finish(ptr %slots) nounwind")
    return str(module), schedule.width


def _schedule(function: ir.Function, survey: CpuFacts, machine: Machine, width: int) -> Schedule:
    if function.tile_shape:
        from crossqueue.compiler.cpu.tiles.statements import TileSchedule  # Few kernels need it.

        return TileSchedule(function, machine)
    if function.local_size is None:
        return RangeSchedule(function, survey, machine, width)
    return GroupSchedule(function, survey, width)


def _units_per_piece(out: Lanes, schedule: Schedule, units: Value) -> Value:
    items = MIN_FOLDED_ITEMS if schedule.function.folds else MIN_REDUCED_ITEMS
    least = 1 if schedule.survey.has_loops else -(-items // schedule.items_per_unit)
    return out.math("max", out.divide_up(units, MAX_PIECES), least)


def _pieces(out: Lanes, schedule: Schedule) -> Value:
    units = schedule.units(out)
    if not schedule.function.reductions:
        return units
    return out.divide_up(units, _units_per_piece(out, schedule, units))


def _global_memories(function: ir.Function) -> list[ir.Memory]:
    return [memory for memory in function.memories if memory.space == "global"]


def _write_entry(out: Lanes, function: ir.Function, entry: str) -> None:
    """Pass the arrays on as parameters, since only those can be declared not to alias."""
    arguments = ["ptr %slots", str(_FIRST), str(_LAST)]
    with out.when(out.test("lt", _FIRST, _LAST)):
        for memory in _global_memories(function):
            arguments.append(f"ptr {read_pointer(out, function.slot_of(memory))}")
        out.do(f"call void @{entry}_work({', '.join(arguments)})")
    out.do("ret void")
    out.define(f"void @{entry}(ptr %slots, {_FIRST}, {_LAST}) nounwind")


def _reduce(body: Body, schedule: Schedule, first: Value, last: Value) -> None:
    out = body.out
    if not body.reductions.runs:
        schedule.run(body, first, last)
        return
    with out.count(first, last, RUN) as start:
        schedule.run(body, start, out.math("min", out.math("add", start, RUN), last))
        body.reductions.end_run()


def _only_streamed(function: ir.Function, schedule: Schedule, machine: Machine) -> list[ir.Memory]:
    """List the arrays that a flat range only writes, each in one statement that always runs."""
    if not machine.streams_from or function.ndim != 1 or function.local_size or schedule.width == 1:
        return []
    survey = schedule.survey
    if survey.orders:
        return []  # A release does not order stores that pass the caches.
    uses = Counter(
        use.memory
        for use in (*survey.statements, *survey.operations)
        if isinstance(use, ir.Load | ir.Store | ir.Atomic)
    )
    written = [stmt.memory for stmt in function.body if isinstance(stmt, ir.Store)]
    return [
        memory
        for memory in written
        if uses[memory] == 1
        and memory.space == "global"
        and not (memory.overlaps or survey.foreign)
    ][:MAX_STREAMS]


def _write_work(
    out: Lanes, schedule: Schedule, analysis: Analysis, effort: Effort, name: str, defined: set[str]
) -> None:
    function = schedule.function
    place = functools.partial(schedule.place, out)
    own = Routines(out, effort, defined)
    body = Body(out, function, schedule.survey, analysis, effort, place, own.call, own.step)
    slots = f"ptr noalias readonly align 8 dereferenceable({8 * max(function.slots, 1)}) %slots"
    parameters = [slots, str(_FIRST), str(_LAST)]
    for memory in function.memories:
        if memory.space == "global":
            parameter = f"%array.{memory.name}"
            # `noalias` would promise LLVM that no other thread writes the array meanwhile.
            is_shared = memory.overlaps or schedule.survey.orders
            parameters.append(f"ptr {'' if is_shared else 'noalias '}{parameter}")
            body.memories.bases[memory.name] = functools.partial(str, parameter)
        elif memory.space == "constant":
            body.memories.bases[memory.name] = functools.partial(str, table(out.module, memory))
        else:
            schedule.allocate(body, memory)
    schedule.prepare(body, own)
    body.memories.streams = {
        memory.name: out.test(
            "ge", read_slot(out, 0), out.machine.streams_from * 8 // memory.type.bits
        )
        for memory in _only_streamed(function, schedule, out.machine)
    }
    body.atomics.clear_bins()
    if function.reductions:
        units = schedule.units(out)
        size = _units_per_piece(out, schedule, units)
        with out.count(_FIRST, _LAST) as piece:
            body.reductions.reset()
            first = out.math("mul", piece, size)
            _reduce(body, schedule, first, out.math("min", out.math("add", first, size), units))
            body.reductions.save(piece)
    else:
        schedule.run(body, _FIRST, _LAST)
    body.atomics.flush_bins()
    if body.memories.streams:
        out.call("void", "llvm.x86.sse.sfence")  # Nothing else orders such stores.
    out.do("ret void")
    # Not inlining it spares optimising it twice. A probe finds the guard page under a large frame.
    attributes = f'noinline nounwind "probe-stack"="inline-asm" {EXACT_ROOTS}'
    out.define(f"internal void @{name}({', '.join(parameters)}) {attributes}")
    if out.stack_bytes > MAX_STACK_BYTES:
        raise DeviceLimitError(
            f"kernel {function.name} needs {out.stack_bytes} bytes for its local and private "
            f"arrays and for what it keeps across barriers, and a CPU thread has "
            f"{MAX_STACK_BYTES}: use smaller arrays or a smaller work-group"
        )
