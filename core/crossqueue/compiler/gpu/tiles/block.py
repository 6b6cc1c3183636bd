"""The threads that work on a tile together, and their local memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from crossqueue.compiler.gpu.dialect import Pointer
from crossqueue.compiler.gpu.frame import Frame, word
from crossqueue.compiler.gpu.tiles.layouts import Layout
from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm.text import Value, quote

ALIGNMENT = 1024
"""Swizzled rows repeat with this period, and hardware takes their addresses as they are."""
_SMALL_BYTES = 512


class LocalMemory:
    """One array of bytes. What is reserved comes first, and then what each statement borrows."""

    def __init__(self, frame: Frame, reserved: int) -> None:
        self._frame = frame
        self._start = Pointer(f"@{quote(f'{frame.entry}_tiles')}", frame.dialect.local_space)
        self._reserved = reserved
        self.nbytes = reserved

    def at(self, offset: Value | int) -> Pointer:
        place = word(offset) if isinstance(offset, int) else offset
        return self._frame.advance(self._start, Type.U8, place)

    def borrow(self, nbytes: int, *, is_repeated: bool) -> tuple[int, bool]:
        """Give the offset of some bytes, and whether threads may still be reading them."""
        is_used = self.nbytes > self._reserved
        if nbytes <= _SMALL_BYTES and not (is_repeated or is_used):
            start = self._reserved
            self._reserved = self.nbytes = start + nbytes + -nbytes % 16
            return start, False
        start = self._reserved + -self._reserved % (ALIGNMENT if nbytes >= ALIGNMENT // 4 else 16)
        self.nbytes = max(self.nbytes, start + nbytes)
        return start, is_repeated or is_used

    def declare(self) -> int:
        """Add the array to the module, and give the bytes that a launch must ask for."""
        dialect, name = self._frame.dialect, self._start.name
        if not self.nbytes:
            return 0
        space, module = f"addrspace({dialect.local_space}) global", self._frame.out.module
        if dialect.max_declared_local_bytes is None:
            module.add(f"{name} = internal {space} [{self.nbytes} x i8] undef, align 128")
            return 0
        module.add(f"{name} = external {space} [0 x i8], align {ALIGNMENT}")
        return self.nbytes


class Block(NamedTuple):
    """`2**bits` threads, numbered from 0, of which each `2**lane_bits` can shuffle.

    subgroup: the thread's number without its lane's bits, in a form that is known not to vary by
        lane.
    """

    frame: Frame
    thread: Value
    bits: int
    lane_bits: int
    subgroup: Value
    barrier: Callable[[], None]
    local: LocalMemory

    def linear(self, terms: Sequence[int], number: Value | None = None) -> Value:
        """Xor those of some terms whose bits are set in the thread's number, or in another."""
        frame, number = self.frame, number or self.thread
        by_shift: dict[int, int] = defaultdict(int)
        for bit, term in enumerate(terms):
            for to in range(term.bit_length()):
                by_shift[to - bit] |= (term >> to & 1) << bit
        total = word(0)
        for shift, bits in by_shift.items():
            if bits:
                part = frame.apply("and", number, bits)
                part = (
                    frame.apply("shl" if shift > 0 else "shr", part, abs(shift)) if shift else part
                )
                total = part if total == word(0) else frame.apply("xor", total, part)
        return total

    def place(self, layout: Layout) -> Value:
        """Give the bits of an index that the thread decides."""
        return self.linear([0 if bit is None else 1 << bit for bit in layout])

    def is_first(self, layout: Layout) -> Value | None:
        """Say whether no lower thread holds the same elements. None stands for true."""
        repeats = sum(1 << bit for bit, decided in enumerate(layout) if decided is None)
        return (
            self.frame.test("eq", self.frame.apply("and", self.thread, repeats), 0)
            if repeats
            else None
        )

    @contextmanager
    def turns(self, bits: int) -> Iterator[Block]:
        """Loop `2**bits` times, as if there were so many times more threads."""
        frame = self.frame
        if not bits:
            yield self
            return
        with frame.stride(word(0), word(1 << bits), word(1)) as turn:
            thread = frame.apply("or", self.thread, frame.apply("shl", turn, self.bits))
            yield self._replace(thread=thread, bits=self.bits + bits)
