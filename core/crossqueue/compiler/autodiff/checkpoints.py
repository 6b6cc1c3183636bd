"""Logarithmic checkpointing: a loop's states from the last to the first, in a fixed space.

A stack holds some earlier states. To reach a turn, the loop runs on from the latest, and leaves a
new one halfway there, again and again, or after every turn once they all fit. So n turns take
about n log n steps. Where a stack is too short it takes longer, and is still right.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from crossqueue.compiler import ir
from crossqueue.compiler.autodiff.replay import State, repeat
from crossqueue.compiler.builder import I64, ONE, ZERO, IrBuilder, zero

_DEPTHS = 20, 64
_BYTES = 4096


class Checkpoints:
    """Where nothing reads a state, slicing takes all of this away."""

    def __init__(self, out: IrBuilder, first: State, carried: Mapping[str, ir.Type]) -> None:
        nbytes = sum(type.bits // 8 for type in carried.values()) + 8
        self._depth = min(max(_BYTES // nbytes, _DEPTHS[0]), _DEPTHS[1])
        self._out = out
        self._carried = carried
        self._turns = self._stack(I64)
        self._stacks = {name: self._stack(type) for name, type in carried.items()}
        self._top = out.variable(I64, "top")
        out.emit(ir.Assign(self._top, ZERO))
        self._push(ZERO, first)

    def _stack(self, type: ir.Type) -> ir.Memory:
        return ir.Memory(self._out.name("checkpoints"), type, "private", count=self._depth)

    def _push(self, turn: ir.Expr, state: State) -> None:
        self._out.emit(ir.Store(self._turns, self._top, turn))
        for name, stack in self._stacks.items():
            self._out.emit(ir.Store(stack, self._top, state.get(name) or zero(stack.type)))

    def _peek(self, stack: ir.Memory) -> ir.Expr:
        return self._out.hold(ir.Load(stack.type, stack, self._top))

    def _state(self) -> State:
        return {name: self._peek(stack) for name, stack in self._stacks.items()}

    def before(self, turn: ir.Expr, advance: Callable[[ir.Expr | None, State], None]) -> State:
        """Give the state before a turn, which is the one before the last that was asked for."""
        out, top = self._out, self._top

        def step(op: Any, left: ir.Expr, right: ir.Expr | int) -> ir.Expr:
            right = ir.Const(I64, right) if isinstance(right, int) else right
            return out.hold(ir.Binary(I64, op, left, right))

        is_past = ir.Compare("gt", self._peek(self._turns), turn)
        out.emit(ir.Assign(top, step("sub", top, ir.Cast(I64, is_past))))
        is_short = ir.Compare("lt", self._peek(self._turns), turn)
        loop = ir.Loop(out.name("loop"), [])
        with out.inside(loop.body):
            start, state = self._peek(self._turns), self._state()
            left, free = step("sub", turn, start), step("sub", ir.Const(I64, self._depth - 1), top)
            far = out.select(
                ir.Compare("eq", free, ONE), left, step("shr", step("add", left, 1), 1)
            )
            stop = step("add", start, out.select(ir.Compare("le", left, free), ONE, far))
            repeat(out, (start, stop, 1), state, self._carried, advance)
            out.emit(ir.Assign(top, step("add", top, 1)))
            self._push(stop, state)
            out.emit(ir.If(ir.Compare("ge", stop, turn), [ir.Exit(loop.label)]))
        out.emit(ir.If(is_short, [loop]))
        return self._state()
