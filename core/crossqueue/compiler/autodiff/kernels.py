"""Statements over a launch's slots, its shadows and some temporaries, as a kernel to launch."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.model import Model, rebound
from crossqueue.compiler.builder import I64, ONE, ZERO, IrBuilder, symbol
from crossqueue.compiler.built import BuiltKernel
from crossqueue.compiler.frontend.diagnostics import DeviceLimitError
from crossqueue.compiler.frontend.translation import MAX_PRIVATE_BYTES
from crossqueue.compiler.ranges import Ranges
from crossqueue.compiler.signature import ArrayType, Signature, slot_count
from crossqueue.compiler.target import Target
from crossqueue.compiler.traversal import parts_of, touched, walk


class Operand(NamedTuple):
    """An array that a reverse pass takes. The first three have an argument's shape and strides.

    - value: the argument's contents before the launch.
    - shadow: its gradient.
    - scratch: a copy of its value, to be overwritten.
    - temporary: one of the pass's own vectors.
    - sum: the same vector, as a `Reduction` by "sum".
    """

    role: Literal["value", "shadow", "scratch", "temporary", "sum"]
    name: Any
    """The argument's number, or the temporary's name."""


class Word(NamedTuple):
    """A number that it takes: a slot of the launch, or something that is worked out from those."""

    kind: Literal["slot", "polynomial", "grid", "first", "length", "turns"]
    of: Any = None


class Template(NamedTuple):
    kernel: BuiltKernel
    size: tuple[Word, ...]
    operands: tuple[Operand | Word, ...]


class Writer:
    """Collects one kernel's statements. Its own numbers are slots after the launch's."""

    def __init__(self, model: Model, size: Sequence[Word]) -> None:
        function = model.function
        self.out = IrBuilder(Ranges(min(len(size), 3), None, False), "r")
        self.model = model
        self.operands: dict[ir.Memory, Operand] = {}
        self.sums: dict[ir.Reduction, Operand] = {}
        self._size = tuple(size)
        self._words = [Word("slot", index) for index in range(function.slots)]
        self.ids = self._ids()

    def word(self, word: Word, *, extent: bool = False) -> ir.Slot:
        if word not in self._words:
            self._words.append(word)
        return ir.Slot(I64, self._words.index(word), extent)

    def memory(self, operand: Operand, type: ir.Type) -> ir.Memory:
        known = [m for m, each in self.operands.items() if each == operand and m.type is type]
        memory = ir.Memory(f"{operand.role}_{len(self.operands)}m", type, "global")
        self.operands.setdefault(known[0] if known else memory, operand)
        return known[0] if known else memory

    def _ids(self) -> list[ir.Expr]:
        """All dimensions but the last two share a launch's first."""
        out, shared = self.out, self._size[1:-2]
        ids: list[ir.Expr] = [ir.Id("global", dim) for dim in range(min(len(self._size), 3))]
        for word in reversed(shared):
            extent = out.hold(out.binary("max", self.word(word, extent=True), ONE))
            quotient = out.hold(out.binary("floordiv", ids[0], extent))
            ids[:1] = (
                quotient,
                out.binary("sub", ids[0], out.binary("mul", quotient, extent, True), True),
            )
        for dim, word in enumerate(self._size[:-2] if shared else ()):
            last = out.binary("sub", self.word(word, extent=True), ONE)
            ids[dim] = out.hold(ir.Within(ids[dim], ZERO, last))
        return ids

    def template(self, name: str, body: list[ir.Stmt]) -> Template:
        """Give the kernel of some statements, with only the arguments that they use."""
        nodes = [*walk(body), *parts_of(body)]
        memories = list(dict.fromkeys(memory for node in nodes for memory in touched(node)))
        arrays = dict.fromkeys(self.operands[m] for m in memories if m.space == "global")
        indices = dict.fromkeys(node.index for node in nodes if type(node) is ir.Slot)
        # An array's own slots serve for its argument's shape and strides.
        layouts: dict[int, tuple[Operand | Word, int]] = {}
        for operand in arrays:
            if isinstance(operand.name, int) and (array := self.model.arguments[operand.name]).type:
                layouts |= {array.slot + n: (operand, n) for n in range(1, 1 + 2 * array.ndim)}
        words = [self._words[index] for index in indices if index not in layouts]
        operands: tuple[Operand | Word, ...] = (*arrays, *self.sums.values(), *words)
        places = {index: layouts.get(index, (self._words[index], 0)) for index in indices}
        build = functools.partial(self._function, symbol(name), body, memories, operands, places)
        names = ["index"] * bool(self._size) + [f"operand {n}" for n in range(len(operands))]
        return Template(BuiltKernel(name, tuple(names), build), self._size, operands)

    def _function(
        self,
        name: str,
        body: list[ir.Stmt],
        memories: list[ir.Memory],
        operands: tuple[Operand | Word, ...],
        places: dict[int, tuple[Operand | Word, int]],
        signature: Signature,
        target: Target,
    ) -> ir.Function:
        private = sum(m.count * m.type.bits // 8 for m in memories if m.space == "private")
        if private > MAX_PRIVATE_BYTES:
            raise DeviceLimitError(
                f"the reverse pass of {self.model.kernel!r} keeps {private} bytes for a work-item, "
                f"which has {MAX_PRIVATE_BYTES}: carry less round its loops, or give it an adjoint"
            )
        slots, types, count = {}, {}, signature.ndim
        for operand, type in zip(operands, signature.arguments, strict=True):
            slots[operand], types[operand] = count, type
            count += slot_count(type)
        bound = {memory: memory for memory in memories}
        for memory in memories:
            if memory.space == "global":
                slot, type = slots[self.operands[memory]], types[self.operands[memory]]
                assert isinstance(type, ArrayType)
                align = 16 * type.aligned
                bound[memory] = replace(memory, slot=slot, align=align, overlaps=type.overlaps)
        reductions = {old: replace(old, slot=slots[operand]) for old, operand in self.sums.items()}
        made = rebound(body, bound.__getitem__, lambda n: slots[places[n][0]] + places[n][1])
        for stmt in walk(made):
            if isinstance(stmt, ir.Combine):
                stmt.reduction = reductions[stmt.reduction]
        return ir.Function(
            name,
            signature.ndim,
            None,
            signature.small and self.model.function.small,
            count,
            list(bound.values()),
            list(reductions.values()),
            made,
            signature.short_extents if "host" in target.traits else (),
            self.model.function.options,
        )
