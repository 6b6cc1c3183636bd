"""Translating a whole kernel, for one signature and one target."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.builder import symbol
from crossqueue.compiler.compiled import Guard, Hidden, Length, Limit
from crossqueue.compiler.frontend import arguments, routines, statements
from crossqueue.compiler.frontend.aliasing import Placement
from crossqueue.compiler.frontend.diagnostics import DeviceLimitError, Refusal, explain
from crossqueue.compiler.frontend.unit import (
    KERNEL_LABEL,
    CallFrame,
    Helpers,
    Landing,
    Scope,
    Unit,
    too_deep,
)
from crossqueue.compiler.outline import Outline
from crossqueue.compiler.registers.propagation import propagate
from crossqueue.compiler.signature import Signature
from crossqueue.compiler.target import Target
from crossqueue.compiler.tidying import eliminate_dead_code
from crossqueue.errors import CompileError
from crossqueue.language.kernel import Kernel, Options

MAX_PRIVATE_BYTES = 64 * 1024


class Translation(NamedTuple):
    """A kernel's high-level IR, and what else was learnt from its source."""

    function: ir.Function
    guards: tuple[Guard, ...] = ()
    limits: tuple[Limit, ...] = ()
    hidden: Hidden | None = None
    outline: Outline | None = None
    """Only a target that interprets gets one."""
    lengths: tuple[Length, ...] = ()
    known_slots: Mapping[int, int] = MappingProxyType({})
    """The extents and the strides that follow from those."""


def translate(
    kernel: Kernel,
    signature: Signature,
    target: Target,
    options: Options,
    changing: Collection[tuple[int, str]],
    slots: Sequence[int] | None,
    own_helpers: Helpers | None = None,
) -> Translation:
    """Turn a kernel into IR, or raise `CompileError`. It begins again while `aliasing` asks."""
    placement, hidden = Placement(), () if target.interprets else changing
    while True:
        helpers, placement.is_settled = own_helpers or routines.Helpers(), True
        unit = Unit(signature, target, options, helpers, statements.body, hidden, slots, placement)
        try:
            made = _attempt(unit, kernel, options)
        except CompileError:
            if placement.is_settled:
                raise
        else:
            if placement.is_settled:
                return made


def _attempt(unit: Unit, kernel: Kernel, options: Options) -> Translation:
    signature, target = unit.signature, unit.target
    scope = Scope()
    frame = CallFrame(kernel, scope, Landing(unit, "return"))
    frame.returned.label = KERNEL_LABEL
    unit.push(frame)
    try:
        frame.variables = arguments.receive(unit, kernel)
        statements.block(unit, kernel.source.tree.body)
        arguments.require_plain(kernel)
        body, used = eliminate_dead_code([ir.Block(KERNEL_LABEL, unit.body)])
    except Refusal as refusal:
        raise explain(refusal, unit.places()) from None
    except RecursionError:
        raise explain(too_deep(), unit.places()) from None
    memories = [m for m in unit.memories if m.space == "global" or m.name in used]
    function = ir.Function(
        symbol(kernel.name),
        signature.ndim,
        signature.local_size,
        signature.small,
        unit.slots + len(unit.hiding.first_slots),
        memories,
        unit.reductions,
        body,
        signature.short_extents if "host" in target.traits else (),
        options,
        signature.tile_shape,
    )
    unit.sharing.check()
    _check_memory(unit, memories)
    if unit.sync_points:
        _check_meetings(unit, function)
    if known := unit.lengths.known_slots():
        function = propagate(function, known, {})
    scope.outline.misfits = unit.misfits
    return Translation(
        function,
        tuple(unit.guards.values()),
        tuple(unit.limits.values()),
        unit.hiding if unit.hiding.sources else None,
        scope.outline if target.interprets else None,
        tuple(unit.lengths.assumed.values()),
        known,
    )


def _check_memory(unit: Unit, memories: list[ir.Memory]) -> None:
    target = unit.target
    limits = {
        "local": (target.max_local_bytes, f"a work-group of {target.backend} ({target.arch})"),
        "private": (MAX_PRIVATE_BYTES, "a work-item"),
    }
    for space, (limit, owner) in limits.items():
        own = [memory for memory in memories if memory.space == space]
        total = sum(memory.count * memory.type.bits // 8 for memory in own)
        if total > limit:
            refusal = Refusal(
                f"the {space} arrays take {total} bytes, but {owner} has {limit}",
                "make them smaller, or keep the data in an array that is an argument",
                DeviceLimitError,
            )
            raise explain(refusal, unit.declarations[max(own, key=lambda memory: memory.count)])


def _check_meetings(unit: Unit, function: ir.Function) -> None:
    from crossqueue.compiler.divergence import find_divergent  # Most kernels have no barrier.

    if meeting := find_divergent(function):
        what = "barrier" if isinstance(meeting, ir.Barrier) else "group operation"
        refusal = Refusal(
            f"this {what} is divergent: only some items of a work-group reach it",
            "move it out of the branch or the loop that depends on the item's index, and replace "
            "an early return by a test round the work",
        )
        raise explain(refusal, unit.sync_points[id(meeting)][1])
