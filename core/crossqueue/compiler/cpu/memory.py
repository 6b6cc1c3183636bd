"""Loads and stores for a vector of work-items. A lane that is off touches no memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import Stride
from crossqueue.compiler.cpu.lanes import Lanes, Mask, index
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Value, constant, overload, stored_type, type_name

MAX_SHUFFLED_STRIDE = 4
"""Up to here, moving a whole run of elements and shuffling it beats a gather."""
_Given = TypeVar("_Given", Value, None)


class Line(NamedTuple):
    """The first lane's value, and what each next lane adds to it."""

    first: Value
    step: Value


class Offsets(NamedTuple):
    """The element that each lane addresses."""

    value: Value
    """The first lane's offset, or with no stride a vector of all, which may be of int32."""
    stride: Stride
    often_adjacent: bool = False
    line: Line | None = None


class Memories:
    """Reads and writes the arrays of one kernel."""

    def __init__(self, out: Lanes, small: bool, lent: frozenset[str]) -> None:
        self._out = out
        self._small = small
        self._lent = lent
        self.bases: dict[str, Callable[[], str]] = {}
        """What gives each memory's address, at the place that is being written."""
        self.streams: dict[str, Value] = {}
        """For some memories, whether this launch is to write them past the caches."""

    def locate(self, memory: ir.Memory, offsets: Offsets) -> tuple[str, Offsets]:
        """Give a memory's address, and offsets from it.

        The lanes' private arrays are interleaved, so that one index is one vector. One that is lent
        to foreign code must be in one piece.
        """
        out = self._out
        base = self.bases[memory.name]()
        if memory.space != "private" or out.width == 1:
            return base, offsets
        scale, lane_step = (1, memory.count) if memory.name in self._lent else (out.width, 1)
        value = out.math("mul", offsets.value, scale)
        if offsets.stride is not None:
            return base, Offsets(value, offsets.stride * scale + lane_step)
        return base, Offsets(out.math("add", value, out.steps(value.type, lane_step)), None)

    def load(self, memory: ir.Memory, offsets: Offsets, mask: Mask) -> Value:
        """Read elements. The result is a scalar where all lanes read one element."""
        out = self._out
        owned = self._is_owned(memory, offsets)
        base, offsets = self.locate(memory, offsets)
        access = _Access(out, base, stored_type(memory.type), self._is_small(memory))
        value = access.load(offsets, None if owned else mask)
        if memory.space == "private":
            # To LLVM, unwritten stack memory is a licence to do anything, not just any value.
            value = out.spread(out.freeze(value))
        return ops.from_memory(out, value, memory.type)

    def store(self, memory: ir.Memory, offsets: Offsets, value: Value, mask: Mask) -> None:
        """Write elements. Where lanes write one element, the last one's value stays."""
        out = self._out
        if mask and self._is_owned(memory, offsets):
            value = out.keep(mask, out.spread(value), self.load(memory, offsets, None))
            mask = None
        base, offsets = self.locate(memory, offsets)
        access = _Access(out, base, stored_type(memory.type), self._is_small(memory))
        stored, streams = ops.to_memory(out, value), self.streams.get(memory.name)
        if streams and mask is None and offsets.stride == 1 and out.width * memory.type.bits >= 128:
            access.stream_if(streams, offsets.value, out.spread(stored))
        else:
            access.store(offsets, stored, mask)

    def _is_owned(self, memory: ir.Memory, offsets: Offsets) -> bool:
        """Say whether even the lanes that are off have a valid element, which is theirs alone."""
        return memory.space == "private" and offsets.stride == 0

    def _is_small(self, memory: ir.Memory) -> bool:
        return self._small or memory.space != "global"


class _Access:
    """Chooses the instructions for one load or store."""

    def __init__(self, out: Lanes, base: str, type: Type, small: bool) -> None:
        self._out = out
        self._base = base
        self._type = type
        self._small = small
        self._has_masks = type.bits >= out.machine.masked_load_bits

    def load(self, offsets: Offsets, mask: Mask) -> Value:
        out = self._out
        if offsets.stride == 0:
            return out.load(self._address(offsets.value), self._type)
        if offsets.stride is not None and self._is_run(offsets.stride):
            return self._load_run(offsets.value, offsets.stride, mask)
        each = self._each(offsets)
        if line := self._line(offsets):
            return self._if_all_on(
                mask, lambda: self._load_line(line), lambda: self._gather(each, mask)
            )
        if not offsets.often_adjacent:
            return self._gather(each, mask)
        first, adjacent = self._adjacent(each, mask)
        return out.either(
            adjacent, lambda: self._load_run(first, 1, mask), lambda: self._gather(each, mask)
        )

    def store(self, offsets: Offsets, value: Value, mask: Mask) -> None:
        out = self._out
        if offsets.stride == 0:
            last = out.extract(value, out.last_lane(mask)) if value.width > 1 else value
            out.store(self._address(offsets.value), last)
            return
        value = out.spread(value)
        if offsets.stride is not None and self._is_run(offsets.stride):
            self._store_run(offsets.value, offsets.stride, value, mask)
            return
        each = self._each(offsets)
        if line := self._line(offsets):
            self._if_all_on(
                mask,
                lambda: self._store_line(line, value),
                lambda: self._scatter(each, value, mask),
            )
            return
        if not offsets.often_adjacent:
            self._scatter(each, value, mask)
            return
        first, adjacent = self._adjacent(each, mask)
        out.either(
            adjacent,
            lambda: self._store_run(first, 1, value, mask),
            lambda: self._scatter(each, value, mask),
        )

    def stream_if(self, wanted: Value, first: Value, value: Value) -> None:
        """Store a whole vector, past the caches if that is wanted and its address allows it."""
        out, pointer = self._out, self._address(first)
        spare = out.math("and", out.value(Type.I64, f"ptrtoint ptr {pointer} to i64"), 15)
        out.module.add("!1 = !{i32 1}")

        def stream() -> None:
            # NumPy's arrays are aligned to 16 bytes only, and so must the parts be.
            count = 128 // value.type.bits
            for lane in range(0, value.width, count):
                part = out.shuffle(value, range(lane, lane + count))
                at = out.address(pointer, value.type, index(lane))
                # Without `volatile`, LLVM would merge this with the usual store.
                out.do(f"store volatile {part}, ptr {at}, align 16, !nontemporal !1")

        out.either(
            out.math("or", ops.unary(out, "not", wanted), out.test("ne", spare, 0)),
            lambda: out.store(pointer, value),
            stream,
        )

    def _address(self, offset: Value) -> str:
        return self._out.address(self._base, self._type, offset)

    def _if_all_on(
        self, mask: Mask, whole: Callable[[], _Given], part: Callable[[], _Given]
    ) -> _Given:
        if mask is None:
            return whole()
        return self._out.either(self._out.all(None, mask), whole, part)  # type: ignore[return-value]

    def _line(self, offsets: Offsets) -> Line | None:
        """Give evenly spaced offsets as scalars, where that beats taking their vector apart."""
        if self._moves_scattered() and not self._out.machine.gathers_slowly:
            return None
        return Line(offsets.value, index(offsets.stride)) if offsets.stride else offsets.line

    def _line_addresses(self, line: Line) -> Iterator[str]:
        pointer = self._address(line.first)
        for _ in range(self._out.width):
            yield pointer
            pointer = self._out.address(pointer, self._type, line.step)

    def _load_line(self, line: Line) -> Value:
        out = self._out
        return out.assemble([out.load(at, self._type) for at in self._line_addresses(line)])

    def _store_line(self, line: Line, value: Value) -> None:
        for lane, pointer in enumerate(self._line_addresses(line)):
            self._out.store(pointer, self._out.extract(value, index(lane)))

    def _is_run(self, stride: int) -> bool:
        return abs(stride) <= (MAX_SHUFFLED_STRIDE if self._has_masks else 1)

    def _adjacent(self, each: Value, mask: Mask) -> tuple[Value, Value]:
        """Give the first lane's offset, and whether the others follow it."""
        out = self._out
        first = out.extract(out.freeze(each), index(0))
        return cast(out, first, Type.I64), out.all(mask, out.test("eq", each, out.spread(first, 1)))

    def _run(self, first: Value, stride: int, mask: Mask) -> tuple[str, list[int], list[int], Mask]:
        """Describe the run of elements that holds all lanes' own.

        Give its address, each lane's place in it, each place's lane, and the places to touch. A
        place that is no lane's has the lane `width`.
        """
        out = self._out
        lowest = min(0, stride * (out.width - 1))
        places = [lane * stride - lowest for lane in range(out.width)]
        owners = [out.width] * (out.width * abs(stride))
        for lane, place in enumerate(places):
            owners[place] = lane
        if abs(stride) > 1 or (mask and stride != 1):
            mask = out.shuffle(mask or constant(Type.BOOL, True, out.width), owners)
        return self._address(out.math("add", first, lowest)), places, owners, mask

    def _load_run(self, first: Value, stride: int, mask: Mask) -> Value:
        out, type = self._out, self._type
        pointer, places, owners, touched = self._run(first, stride, mask)
        count = len(owners)

        def whole() -> Value:
            return out.load(pointer, type, count)

        def part() -> Value:
            symbol = f"llvm.masked.load.{overload(type, count)}.p0"
            zeros = constant(type, 0, count)
            name = out.call(zeros.llvm_type, symbol, f"ptr {pointer}", touched, zeros)
            # LLVM would merge the load into a later blend with its mask, even past a store.
            return out.freeze(Value(type, name, count))

        if touched is None:
            run = whole()
        else:
            run = part() if self._has_masks else out.either(out.all(None, touched), whole, part)
        return run if stride == 1 else out.shuffle(run, places)

    def _store_run(self, first: Value, stride: int, value: Value, mask: Mask) -> None:
        out = self._out
        pointer, _, owners, touched = self._run(first, stride, mask)
        run = value if stride == 1 else out.shuffle(value, owners)

        def whole() -> None:
            out.store(pointer, run)

        def part() -> None:
            symbol = f"llvm.masked.store.{overload(run.type, run.width)}.p0"
            out.call("void", symbol, run, f"ptr {pointer}", touched)

        if touched is None:
            whole()
        elif out.machine.has_mask_registers or abs(stride) > 1:
            part()
        else:
            # Even where AVX2 has a masked store, some processors take it lane by lane.
            out.either(out.all(None, touched), whole, part)

    def _each(self, offsets: Offsets) -> Value:
        """Give each lane's offset, as an int32 if it can be: twice as many fit one gather."""
        value = cast(self._out, offsets.value, Type.I32 if self._small else Type.I64)
        return self._out.spread(value, offsets.stride or 0)

    def _pointers(self, each: Value) -> str:
        return f"<{each.width} x ptr> {self._address(each)}"

    def _gather(self, each: Value, mask: Mask) -> Value:
        out, type, width = self._out, self._type, each.width
        if mask and not self._moves_scattered():
            # Reading a valid element again is cheaper than a branch for each lane.
            each = out.keep(mask, each, out.spread(out.extract(each, out.first_lane(mask))))
            mask = None
        name = out.call(
            type_name(type, width),
            f"llvm.masked.gather.{overload(type, width)}.v{width}p0",
            self._pointers(each),
            mask or constant(Type.BOOL, True, width),
            constant(type, 0, width),
        )
        return Value(type, name, width)

    def _scatter(self, each: Value, value: Value, mask: Mask) -> None:
        out, width = self._out, each.width
        if mask and not self._moves_scattered():
            out.each_lane(mask, [each, value], None, self._store_one)
            return
        symbol = f"llvm.masked.scatter.{overload(value.type, width)}.v{width}p0"
        pointers = self._pointers(each)
        out.call("void", symbol, value, pointers, mask or constant(Type.BOOL, True, width))

    def _store_one(self, lane: list[Value]) -> None:
        offset, value = lane
        self._out.store(self._address(offset), value)

    def _moves_scattered(self) -> bool:
        return self._out.machine.has_mask_registers and self._type.bits >= 32
