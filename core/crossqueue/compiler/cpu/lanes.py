"""The pieces that vector code is written from: stack cells, masks, shuffles and simple loops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from crossqueue.compiler.cpu.machine import Machine
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.text import Builder, Module, Value, constant, stored_type, type_name

Mask: TypeAlias = Value | None
"""The lanes that are switched on, of which there is one at least. None stands for all of them."""

CACHE_LINE = 64
_MASK_TYPES = {32: (Type.I32, Type.F32), 64: (Type.I64, Type.F64)}


def index(number: int) -> Value:
    return constant(Type.I64, number)


class Cell(NamedTuple):
    """A variable on the stack, which LLVM will move into registers."""

    pointer: str
    type: Type
    width: int
    is_mask: bool = False
    which: Cell | None = None
    """If there is an array of copies at `pointer`, the number of the one in use."""


class Lanes(Builder):
    """The body of a function whose vectors have `width` lanes. A width of 1 is scalar code.

    With no mask registers, a comparison fills each lane with ones or zeros. LLVM packs and unpacks
    a vector of bools wherever it crosses a branch, which can cost more than the work. So there
    masks are held and combined as *filled* lanes of `mask_bits`, and are bools only where used.
    """

    def __init__(self, module: Module, machine: Machine, width: int, mask_bits: int = 32) -> None:
        super().__init__(module)
        self.machine = machine
        self.width = width
        self.stack_bytes = 0
        self._fills_masks = width > 1 and not machine.has_mask_registers
        self._filled_type, self._disguise = _MASK_TYPES[mask_bits]
        self._filled: dict[Value, Value] = {}
        self._notes: dict[Value, tuple[Value | None, Value | None]] = {}

    def cell(self, type: Type, width: int = 1) -> Cell:
        return Cell(self.alloca(type_name(type, width)), type, width)

    def mask_cell(self) -> Cell:
        """Make a cell for a bool in each lane, which lives across branches."""
        if not self._fills_masks:
            return self.cell(Type.BOOL, self.width)
        return self.cell(self._filled_type, self.width)._replace(type=Type.BOOL, is_mask=True)

    def cell_of(self, value: Value) -> Cell:
        """Make a cell, and put a value in it."""
        is_mask = value.type is Type.BOOL and value.width > 1
        cell = self.mask_cell() if is_mask else self.cell(value.type, value.width)
        self.set(cell, value)
        return cell

    def copies(self, cell: Cell, count: int, which: Cell) -> Cell:
        """Make a cell like another, which stays in memory and has a value for each `which`."""
        type = self._held_type(cell)
        self.stack_bytes += count * cell.width * type.bits // 8
        array = self.alloca(f"[{count} x {type_name(type, cell.width)}]")
        return cell._replace(pointer=array, which=which)

    def _held_type(self, cell: Cell) -> Type:
        return self._filled_type if cell.is_mask else cell.type

    def _pointer(self, cell: Cell) -> str:
        if not cell.which:
            return cell.pointer
        held = type_name(self._held_type(cell), cell.width)
        return self.let(f"getelementptr {held}, ptr {cell.pointer}, {self.get(cell.which)}")

    def get(self, cell: Cell) -> Value:
        type = self._held_type(cell)
        text = f"load {type_name(type, cell.width)}, ptr {self._pointer(cell)}"
        value = self.value(type, text, cell.width)
        return self._flags(value) if cell.is_mask else value

    def set(self, cell: Cell, value: Value) -> None:
        self.do(f"store {self._fill(value) if cell.is_mask else value}, ptr {self._pointer(cell)}")

    def _fill(self, flags: Value) -> Value:
        if flags in self._filled:
            return self._filled[flags]
        filled = self.spread(ops.convert(self, "sext", flags, self._filled_type))
        if not flags.name.startswith("%"):
            return filled
        # The fence is no instruction. It keeps LLVM from turning the lanes back into bools.
        hidden = ops.intrinsic(self, "arithmetic.fence", ops.bitcast(self, filled, self._disguise))
        return self.freeze(ops.bitcast(self, hidden, filled.type))

    def _flags(self, filled: Value) -> Value:
        flags = self.test("lt", filled, 0)
        self._filled[flags] = filled
        return flags

    def freeze(self, value: Value) -> Value:
        """Turn poison, which spreads through all that uses it, into just any value."""
        return self.value(value.type, f"freeze {value}", value.width)

    def array(self, type: Type, count: int) -> str:
        """Reserve elements on the stack."""
        self.stack_bytes += count * type.bits // 8
        return self.alloca(f"[{count} x {type_name(stored_type(type))}], align {CACHE_LINE}")

    def address(self, base: str, type: Type, offset: Value) -> str:
        """Give an element's address, which need not be valid, or a vector of them."""
        return self.let(f"getelementptr {type_name(stored_type(type))}, ptr {base}, {offset}")

    def load(self, pointer: str, type: Type, width: int = 1) -> Value:
        stored = stored_type(type)
        text = f"load {type_name(stored, width)}, ptr {pointer}, align {type.bits // 8}"
        return ops.from_memory(self, self.value(stored, text, width), type)

    def store(self, pointer: str, value: Value) -> None:
        self.do(f"store {ops.to_memory(self, value)}, ptr {pointer}, align {value.type.bits // 8}")

    def math(self, op: str, left: Value, right: Value | int) -> Value:
        """Do one step of arithmetic, with the right side as wide as the left."""
        return ops.binary(self, op, left, self._like(left, right))

    def logic(self, op: str, left: Value, right: Value) -> Value:
        """Give "and", "or" or "xor" of bools in each lane. Either side may be a scalar."""
        if left.width == right.width == 1:
            return self.math(op, left, right)
        if not self._fills_masks:
            return self.math(op, self.spread(left), right)
        if op == "and" and left.width == 1:
            # As in `count < limit and ...`. A branch costs less than a broadcast.
            filled = self._fill(right)
            chosen = f"select {left}, {filled}, {ops.like(filled, 0)}"
            flags = self._flags(self.value(filled.type, chosen, filled.width))
        else:
            flags = self._flags(self.math(op, self._fill(left), self._fill(right)))
        (left_all, left_none), (right_all, right_none) = self._noted(left), self._noted(right)
        if op == "and" and left_all and right_all:
            self.note(flags, self.math("and", left_all, right_all), None)
        if op == "or" and left_none and right_none:
            self.note(flags, None, self.math("and", left_none, right_none))
        return flags

    def invert(self, flags: Value) -> Value:
        inverse = self.logic("xor", flags, ops.like(flags, True))
        self.note(inverse, *self._noted(flags)[::-1])
        return inverse

    def note(self, flags: Value, all_true: Value | None, all_false: Value | None) -> None:
        """Record scalars that say whether every lane, on or off, is true, and whether false."""
        self._notes[flags] = all_true, all_false

    def _noted(self, flags: Value) -> tuple[Value | None, Value | None]:
        if flags.width == 1:
            return flags, ops.unary(self, "not", flags)
        return self._notes.get(flags, (None, None))

    def test(self, op: str, left: Value, right: Value | int) -> Value:
        return ops.compare(self, op, left, self._like(left, right))

    def divide_up(self, count: Value, size: Value | int) -> Value:
        """Count the runs of `size` that hold `count` things."""
        return self.math("div", self.math("add", self.math("sub", count, 1), size), size)

    def _like(self, model: Value, other: Value | int) -> Value:
        if isinstance(other, int):
            return ops.like(model, other)
        return ops.splat(self, other, model.width)

    def spread(self, value: Value, stride: int = 0) -> Value:
        """Give every lane's value, from the first lane's and a stride. A vector stays as it is."""
        if value.width == self.width:
            return value
        vector = ops.splat(self, value, self.width)
        if stride == 0:
            return vector
        return self.math("add", vector, self.steps(value.type, stride))

    def steps(self, type: Type, stride: int = 1) -> Value:
        """Give the constant 0, stride, 2 * stride and so on."""
        return self.numbers(type, range(0, stride * self.width, stride))

    def numbers(self, type: Type, numbers: Iterable[int]) -> Value:
        """Give a constant with a number for each lane."""
        parts = [constant(type, number) for number in numbers]
        if len(parts) == 1:
            return parts[0]
        return Value(type, f"<{', '.join(map(str, parts))}>", len(parts))

    def shuffle(self, value: Value, places: Iterable[int], filler: Value | None = None) -> Value:
        """Pick lanes. Places past the value's width are the filler's lanes."""
        picks = self.numbers(Type.I32, places)
        if picks.width == 1:
            return self.extract(value, picks)
        text = f"shufflevector {value}, {filler or ops.like(value, 0)}, {picks}"
        return self.value(value.type, text, picks.width)

    def extract(self, value: Value, lane: Value) -> Value:
        if value.width == 1:
            return value
        return self.value(value.type, f"extractelement {value}, {lane}")

    def assemble(self, lanes: list[Value]) -> Value:
        """Make a vector of scalars."""
        vector = Value(lanes[0].type, "poison", len(lanes))
        for place, lane in enumerate(lanes):
            vector = self.value(
                lane.type, f"insertelement {vector}, {lane}, i32 {place}", len(lanes)
            )
        return vector

    def fold(self, value: Value, step: Callable[[Value, Value], Value], width: int = 1) -> Value:
        """Combine lanes pairwise, until there are `width` at most."""
        while value.width > width:
            half = value.width // 2
            value = step(
                self.shuffle(value, range(half)), self.shuffle(value, range(half, 2 * half))
            )
        return value

    def keep(self, mask: Mask, value: Value, otherwise: Value) -> Value:
        """Give a value in the lanes that are on. Unlike `and`, this stops the others' poison."""
        return value if mask is None else ops.select(self, mask, value, otherwise)

    def within(self, mask: Mask, condition: Value) -> Value:
        """Give the lanes that are on and meet a condition."""
        if mask and self._fills_masks:
            return self.logic("and", mask, condition)
        return self.keep(mask, condition, ops.like(condition, False))

    def first_lanes(self, count: Value) -> Value:
        """Give the mask of the first `count` lanes. The count is not negative."""
        narrow = ops.convert(self, "trunc", self.math("min", count, self.width), Type.I32)
        return self.test("lt", self.steps(Type.I32), narrow)

    def bits(self, mask: Mask) -> Value:
        """Give a mask as a number."""
        if mask is None:
            return constant(Type.U32, 2**self.width - 1)
        packed = self.let(f"bitcast {mask} to i{mask.width}")
        if mask.width == 32:
            return Value(Type.U32, packed)
        return self.value(Type.U32, f"zext i{mask.width} {packed} to i32")

    def any(self, mask: Value) -> Value:
        return self.test("ne", self.bits(self._in_one_register(mask, "or")), 0)

    def all(self, mask: Mask, condition: Value) -> Value:
        """Say whether a condition holds in each lane that is on."""
        if mask:
            return ops.unary(self, "not", self.any(self.within(mask, self.invert(condition))))
        if known := self._noted(condition)[0]:
            return known
        holds = self._in_one_register(condition, "and")
        return self.test("eq", self.bits(holds), 2**holds.width - 1)

    def _in_one_register(self, flags: Value, op: str) -> Value:
        if not self._fills_masks or flags.width != self.width:
            return flags
        width = self.machine.vector_bits // self._filled_type.bits
        return self.test("lt", self.fold(self._fill(flags), partial(self.math, op), width), 0)

    def first_lane(self, mask: Mask) -> Value:
        return self._zeros("cttz", self.bits(mask))

    def last_lane(self, mask: Mask) -> Value:
        return self.math("xor", self._zeros("ctlz", self.bits(mask)), 31)

    def _zeros(self, intrinsic: str, bits: Value) -> Value:
        return Value(Type.U32, self.call("i32", f"llvm.{intrinsic}.i32", bits, "i1 true"))

    def enter(self, label: str) -> None:
        """Go on in a block that others jump to as well."""
        self.jump(label)
        self.start(label)

    def cut_block(self) -> None:
        """Go on in a new block, which LLVM cannot join to this one. It costs no instruction."""
        label = self.fresh("cut")
        self.do(f'callbr void asm sideeffect "", ""() to label %{label} []')
        self.start(label)

    def leave_unless(self, condition: Value, label: str, rarely: bool = False) -> None:
        """Go on if a condition holds, which it may be expected to do `rarely`, or else jump."""
        rest = self.fresh("rest")
        if rarely:
            self._branch_mostly(ops.unary(self, "not", condition), label, rest)
        else:
            self.branch(condition, rest, label)
        self.start(rest)

    def _branch_mostly(self, condition: Value, usual: str, rare: str) -> None:
        self.module.add('!0 = !{!"branch_weights", i32 50, i32 1}')
        self.do(f"br {condition}, label %{usual}, label %{rare}, !prof !0")

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        end = self.fresh("endif")
        self.leave_unless(condition, end)
        yield
        self.enter(end)

    def either(
        self, condition: Value, usual: Callable[[], Value | None], rare: Callable[[], Value | None]
    ) -> Value:
        """Branch, and give the value of the side that ran, or the condition if they give none."""
        labels = self.fresh("usual"), self.fresh("rare")
        end = self.fresh("endif")
        self._branch_mostly(condition, *labels)
        incoming = []
        for label, side in zip(labels, (usual, rare), strict=True):
            self.start(label)
            value = side() or condition
            incoming.append(f"[{value.name}, %{self.block}]")
            self.jump(end)
        self.start(end)
        return self.value(value.type, f"phi {value.llvm_type} {', '.join(incoming)}", value.width)

    @contextlib.contextmanager
    def count(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Loop upwards over a range."""
        counter = self.cell_of(start)
        head, end = self.fresh("count"), self.fresh("counted")
        self.enter(head)
        current = self.get(counter)
        self.leave_unless(self.test("lt", current, stop), end)
        yield current
        self.set(counter, self.math("add", current, step))
        self.jump(head)
        self.start(end)

    def each_lane(
        self,
        mask: Mask,
        values: list[Value],
        result: Type | None,
        action: Callable[[list[Value]], Value | None],
    ) -> Value | None:
        """Run scalar code for each lane that is on, in their order, and gather what it gives."""
        if self.width == 1:
            return action(values)
        spilled = {value: self._spill(value) for value in values if value.width > 1}
        results = self._spill(constant(result, 0, self.width)) if result else ""
        remaining = self.cell_of(self.bits(mask))
        head = self.fresh("lane")
        self.enter(head)
        bits = self.get(remaining)
        lane = self._zeros("cttz", bits)
        scalars = [
            self.load(self.address(spilled[value], value.type, lane), value.type)
            if value in spilled
            else value
            for value in values
        ]
        given = action(scalars)
        if result and given:
            self.store(self.address(results, result, lane), given)
        rest = self.math("and", bits, self.math("sub", bits, 1))
        self.set(remaining, rest)
        self.leave_unless(self.test("eq", rest, 0), head)
        return self.load(results, result, self.width) if result else None

    def _spill(self, vector: Value) -> str:
        place = self.array(vector.type, vector.width)
        self.store(place, vector)
        return place
