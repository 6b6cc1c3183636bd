"""From a kernel to a target's code, by named stages.

`translate` gives high-level IR. `lowered` moves arrays to registers, proves checks away, versions
loops and lowers it. The code is then found in the cache under the low-level IR's text, or else
generated.
"""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from crossqueue import forks
from crossqueue.compiler import cache, ir, passes, printing
from crossqueue.compiler.built import BuiltKernel
from crossqueue.compiler.checks.elimination import eliminate_checks
from crossqueue.compiler.checks.preconditions import MAX_STEPS
from crossqueue.compiler.compiled import CompiledKernel, Step
from crossqueue.compiler.frontend import routines, translation
from crossqueue.compiler.frontend.lengths import with_lengths
from crossqueue.compiler.frontend.translation import Translation
from crossqueue.compiler.lowering.statements import lower
from crossqueue.compiler.registers.promotion import keep_in_registers
from crossqueue.compiler.reports import Sites
from crossqueue.compiler.signature import SLOT_BYTES, Signature
from crossqueue.compiler.target import Target
from crossqueue.compiler.traversal import mapped, synchronises, touched, walk
from crossqueue.errors import ArgumentError, UnsupportedError
from crossqueue.language.kernel import Kernel, Launchable, Options

__all__ = ["Translation", "compile_kernel", "lowered", "translate"]


class Lowered(NamedTuple):
    function: ir.Function
    sites: Sites
    preconditions: tuple[Step, ...]


def translate(
    kernel: Launchable,
    signature: Signature,
    target: Target,
    options: Options | None = None,
    changing: Collection[tuple[int, str]] = (),
    slots: Sequence[int] | None = None,
) -> Translation:
    """Give a kernel's high-level IR, or raise `CompileError`.

    `changing` names globals, as guards do, whose numbers are to be hidden arguments. The short
    axes of arrays that are used as values have the lengths that `slots` give.
    """
    options = options or kernel.options
    if isinstance(kernel, Kernel):
        made = translation.translate(kernel, signature, target, options, changing, slots)
    elif target.interprets and not target.interprets_ir:
        raise UnsupportedError(
            f"kernel {kernel.name} has no Python source for {target.backend} to interpret: its "
            "target must generate code, or set `interprets_ir` and run `CompiledKernel.function`"
        )
    else:
        assert isinstance(kernel, BuiltKernel)
        made = Translation(kernel.build(signature, target))
    passes.done("translation", made.function, low=False)
    return made


def lowered(
    function: ir.Function,
    target: Target,
    slots: Sequence[int] | None = None,
    *,
    particular: bool = False,
) -> Lowered:
    """Give the IR that a target takes, for launches like one with these slots, or for any."""
    if function.tile_shape:
        from crossqueue.compiler.tiles.fusion import fuse

        function = passes.done("tile fusion", fuse(function), low=False)
    function = keep_in_registers(function, on_cpu="host" in target.traits)
    passes.done("scalar replacement", function, low=False)
    function, preconditions = eliminate_checks(
        _with_options(function), slots, particular=particular
    )
    passes.done("bounds-check elimination", function, low=False)
    if not function.tile_shape and any(isinstance(s, ir.For) for s in walk(function.body)):
        from crossqueue.compiler.checks.versioning import version_loops

        function = version_loops(function, predicts_branches="host" in target.traits)
        passes.done("loop versioning", function, low=False)
    function, sites = lower(function, target, functools.partial(routines.library, target))
    return Lowered(passes.done("lowering", function, low=True), sites, preconditions)


def _with_options(function: ir.Function) -> ir.Function:
    """An item that goes on past a failed assertion needs the checks, even if it asked for none."""
    statements = list(walk(function.body)) if function.options.unchecked else []
    asserts = any(isinstance(stmt, ir.Report) and stmt.site.is_assertion for stmt in statements)
    if not statements or (asserts and any(map(synchronises, statements))):
        return function

    def unchecked(body: list[ir.Stmt]) -> list[ir.Stmt]:
        return [
            replace(stmt, checks=False) if isinstance(stmt, ir.Index) else mapped(stmt, unchecked)
            for stmt in body
        ]

    return replace(function, body=unchecked(function.body))


def compile_kernel(
    kernel: Launchable,
    signature: Signature,
    target: Target,
    *,
    options: Options | None = None,
    slots: Sequence[int] | None = None,
    assumes: bool = True,
    particular: bool = False,
    changing: Collection[tuple[int, str]] = (),
    listing: bool = False,
) -> CompiledKernel:
    """Give a kernel's code for one signature, or raise `CompileError`.

    Given a launch's `slots`, the code has preconditions that this launch meets. If it `assumes`,
    they spare it checks. If `particular`, they also turn away a launch that could have better code.
    """
    with forks.postponed():
        made = translate(kernel, signature, target, options, changing, slots)
        if made.function.slots > target.max_slots:
            raise ArgumentError(
                f"the arguments of kernel {kernel.name} take {made.function.slots * SLOT_BYTES} "
                f"bytes, and this {target.backend} device takes {target.max_slots * SLOT_BYTES}: "
                "an array takes 8, and 16 more a dimension. Pass fewer, or put scalars in an array"
            )
        low = Lowered(made.function, Sites(kernel.name, signature.ndim), ())
        if made.outline is None:
            if slots is not None and made.hidden is not None:
                slots = [*slots, *made.hidden.first_slots]
            low = lowered(made.function, target, slots if assumes else None, particular=particular)
            if len(with_lengths(low.preconditions, made.lengths)) > MAX_STEPS:
                low = lowered(made.function, target)
        key = _key(low.function, target)
        is_cached = not (listing or target.interprets)
        code = cache.load(key) if is_cached else None
        if code is None:
            code = target.generate(low.function, listing=listing)
            if is_cached:
                cache.store(key, code)
    reads, writes = _accesses(made.function)
    sites = low.sites._replace(
        kernel=kernel.name, item="tile" if signature.tile_shape else "work-item"
    )
    return CompiledKernel(
        kernel,
        signature,
        code,
        key,
        writes,
        reads,
        guards=made.guards,
        limits=made.limits,
        preconditions=with_lengths(low.preconditions, made.lengths),
        lengths=made.lengths,
        atomics=frozenset(
            stmt.memory.slot
            for stmt in walk(low.function.body)
            if isinstance(stmt, ir.Atomic) and stmt.memory.slot in reads | writes
            if stmt.memory.space == "global"
        ),
        outline=made.outline,
        hidden=made.hidden,
        function=low.function if target.interprets and made.outline is None else None,
        report_bytes=sites.nbytes,
        read_report=sites.read,
    )


def _accesses(function: ir.Function) -> tuple[frozenset[int], frozenset[int]]:
    """Give the slots of the arrays that a high-level function may read, and may write."""
    reads: set[int] = set()
    writes = {reduction.slot for reduction in function.reductions}
    for stmt in walk(function.body):
        node = stmt.value if isinstance(stmt, ir.Assign) else stmt
        slots = {memory.slot for memory in touched(node) if memory.space == "global"}
        if not isinstance(node, ir.Store | ir.TileStore):
            reads |= slots
        if not isinstance(node, ir.Load | ir.TileLoad):
            writes |= slots
    return frozenset(reads), frozenset(writes)


def _key(function: ir.Function, target: Target) -> str:
    """Digest all that shapes the code.

    The IR stands for the source, the helpers, the globals, the signature and the options. So no
    change to any of them can be missed, and an edit that changes no code costs no compilation.
    """
    facts = (
        [_stamp(cls) for cls in type(target).__mro__],
        (str(target.backend), target.arch, sorted(target.traits), target.fp64),
        (target.subgroup_size, target.max_group_size, target.max_local_bytes),
        target.fingerprint(),
    )
    return hashlib.sha256(f"{facts!a}\n{printing.text(function)}".encode()).hexdigest()


def _stamp(cls: type) -> tuple[object, ...]:
    """Name a target's class, and the state of a plugin's file. The cache knows the core's own."""
    path = getattr(sys.modules.get(cls.__module__), "__file__", None)
    if path and cls.__module__.partition(".")[0] not in ("crossqueue", "abc"):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            return cls.__module__, cls.__qualname__, status.st_size, status.st_mtime_ns
    return cls.__module__, cls.__qualname__
