"""The part of an array that a tile is loaded from or stored to, as each thread reaches it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from crossqueue.compiler import ir
from crossqueue.compiler.gpu.dialect import Pointer
from crossqueue.compiler.gpu.frame import Frame
from crossqueue.compiler.gpu.tiles import layouts
from crossqueue.compiler.gpu.tiles.block import Block
from crossqueue.compiler.gpu.tiles.layouts import Layout, Registers
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Builder, Value, constant, stored_type
from crossqueue.compiler.tiles import views

_MANY = 16


class Facts(NamedTuple):
    """What is known of a load or a store while compiling.

    vector_bits: runs of `2**vector_bits` elements are aligned, and lie wholly inside the array or
        outside.
    is_boxed: so it is for runs of 16 bytes, and the array is a whole argument.
    may_be_negative: for each int of the origin.
    """

    vector_bits: int
    is_boxed: bool
    may_be_negative: tuple[bool, ...]


class Reach(NamedTuple):
    """One access to neighbouring elements."""

    indices: list[int]
    pointer: Pointer
    is_inside: Value


class Window:
    """A load or a store, with its numbers worked out."""

    def __init__(
        self,
        frame: Frame,
        stmt: ir.TileLoad | ir.TileStore,
        facts: Facts,
        value: Callable[[ir.Expr], Value],
    ) -> None:
        self.stmt = stmt
        self.facts = facts
        self.type = stmt.memory.type
        self.axes = views.by_axis(stmt.shape)
        self.bits = sum(map(len, self.axes))
        self.origin = list(map(value, stmt.origin))
        self._frame = frame
        self._value = value

    def reaches(self, block: Block, layout: Layout) -> Iterator[Reach]:
        frame, stmt, out = self._frame, self.stmt, self._frame.out
        strides = list(map(self._value, stmt.strides))
        offset, tests = self._value(stmt.offset), []
        for axis, bits in enumerate(self.axes):
            own = block.linear(layouts.along(bits, layout))
            place = frame.apply("add", self.origin[axis], cast(out, own, Type.I64))
            offset = frame.apply("add", offset, frame.apply("mul", place, strides[axis]))
            tests.append(self._test(axis, cast(out, own, Type.I32)))

        @functools.cache
        def row(places: tuple[int, ...]) -> tuple[Pointer, Value | None]:
            if not places:
                return frame.advance(frame.array(stmt.memory), self.type, offset), None
            (pointer, is_inside), axis = row(places[:-1]), len(places) - 1
            if places[-1]:
                pointer = frame.advance(
                    pointer, self.type, frame.apply("mul", strides[axis], places[-1])
                )
            holds = tests[axis](places[-1])
            return pointer, frame.apply("and", is_inside, holds) if is_inside else holds

        width = 1 << self.vector_bits(layout)
        for first in layouts.indices(layout, self.bits)[::width]:
            pointer, is_inside = row(tuple(first >> a.start & (1 << len(a)) - 1 for a in self.axes))
            assert is_inside is not None
            yield Reach(list(range(first, first + width)), pointer, is_inside)

    def vector_bits(self, layout: Layout) -> int:
        return min([self.facts.vector_bits, *(bit for bit in layout if bit is not None)])

    def _test(self, axis: int, own: Value) -> Callable[[int], Value]:
        """Give the test of whether the thread's place along an axis, plus a constant, is inside."""
        frame, length, origin = self._frame, self.stmt.shape[axis], self.origin[axis]
        extent, is_signed = self._value(self.stmt.extents[axis]), self.facts.may_be_negative[axis]
        origin = frame.apply("max", origin, -length) if is_signed else origin

        def from_own(distance: Value) -> Value:
            within = frame.apply("min", frame.apply("max", distance, 0), length)
            return frame.apply("sub", cast(frame.out, within, Type.I32), own)

        end = from_own(frame.apply("sub", extent, origin))
        start = from_own(frame.apply("sub", constant(Type.I64, 0), origin)) if is_signed else None

        @functools.cache
        def test(place: int) -> Value:
            holds = frame.test("gt", end, place)
            return frame.apply("and", holds, frame.test("le", start, place)) if start else holds

        return test

    def fill(self) -> Value:
        assert isinstance(self.stmt, ir.TileLoad)
        return self._value(self.stmt.fill)

    def _ways(self, layout: Layout) -> Iterator[bool]:
        """Write the accesses with tests, and if they are many, without them for a tile within."""
        frame = self._frame
        if len(layouts.indices(layout, self.bits)) >> self.vector_bits(layout) < _MANY:
            yield True
            return
        is_within = constant(Type.BOOL, True)
        for origin, extent, length in zip(
            self.origin, self.stmt.extents, self.stmt.shape, strict=True
        ):
            last = frame.apply("sub", self._value(extent), length)
            holds = frame.apply("and", frame.test("ge", origin, 0), frame.test("le", origin, last))
            is_within = frame.apply("and", is_within, holds)
        within, ragged, after = (frame.out.fresh(each) for each in ("within", "ragged", "after"))
        frame.out.branch(is_within, within, ragged)
        for label in (within, ragged):
            frame.out.start(label)
            yield label is ragged
            frame.out.jump(after)
        frame.out.start(after)

    def store(self, block: Block, layout: Layout, registers: Registers) -> None:
        frame = self._frame
        with frame.when(block.is_first(layout)):
            for tests in self._ways(layout):
                for indices, pointer, is_inside in self.reaches(block, layout):
                    value = ops.vector(frame.out, [registers[index] for index in indices])
                    with frame.when(is_inside if tests else None):
                        frame.store(pointer, value)

    def load(self, block: Block, layout: Layout) -> Registers:
        frame, out = self._frame, self._frame.out
        width, fill = 1 << self.vector_bits(layout), ops.to_memory(out, self.fill())
        padding = ops.vector(out, [fill] * width)
        if self.type.bits < 32 <= width * self.type.bits:
            # As words, narrow elements stay packed until they are wanted.
            padding = ops.repacked(out, padding, Type.U32)
        pad, ways = ops.lanes(out, padding)[0], []
        for tests in self._ways(layout):
            words: list[Value] = []
            for _, pointer, is_inside in self.reaches(block, layout):
                before = out.block
                with frame.when(is_inside if tests else None):
                    loaded = ops.lanes(out, frame.load(pointer, padding.type, padding.width))
                    within = out.block
                words += (_either(out, {within: w, before: pad}) if tests else w for w in loaded)
            ways.append([(out.block, word) for word in words])
        words = [_either(out, dict(each)) for each in zip(*ways, strict=True)]
        numbers = (n for word in words for n in _unpacked(frame, word, stored_type(self.type)))
        values = (ops.from_memory(out, number, self.type) for number in numbers)
        return dict(zip(layouts.indices(layout, self.bits), values, strict=True))


def _either(out: Builder, paths: dict[str, Value]) -> Value:
    """Give the value of whichever block has led here."""
    first, *others = paths.values()
    listed = ", ".join(f"[{value.name}, %{label}]" for label, value in paths.items())
    return (
        out.value(first.type, f"phi {first.llvm_type} {listed}", first.width) if others else first
    )


def _unpacked(frame: Frame, word: Value, type: Type) -> list[Value]:
    if word.type.bits == type.bits:
        return [word]
    # Spelt so, widening the upper bfloat16 of a word is one `and`.
    parts = (frame.apply("shr", word, shift) for shift in range(0, word.type.bits, type.bits))
    return [ops.convert(frame.out, "trunc", part, type) for part in parts]
