"""Outlining: each statement on tiles is an LLVM function, so that compile time stays linear."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

from crossqueue.compiler import ir
from crossqueue.compiler.cpu.lanes import Lanes
from crossqueue.compiler.cpu.routines import EXACT_ROOTS
from crossqueue.compiler.cpu.tiles.elements import Elements
from crossqueue.compiler.llvm.text import Value
from crossqueue.compiler.tiles import views


class Procedure(Lanes):
    """A function that gains a parameter for each of its caller's values that it takes."""

    def __init__(
        self, caller: Lanes, locate: Callable[[ir.Tile], str], width: int = 1, mask_bits: int = 32
    ) -> None:
        super().__init__(caller.module, caller.machine, width, mask_bits)
        self._caller = caller
        self._locate = locate
        self._parameters: list[str] = []
        self._arguments: list[str] = []

    def take(self, value: Value) -> Value:
        if not value.name.startswith("%"):
            return value
        return value._replace(name=self._parameter(value.llvm_type, value.name))

    def take_pointer(self, pointer: str) -> str:
        return self._parameter("ptr", pointer)

    def elements(self, source: ir.View | ir.Tile) -> Elements:
        view = views.whole(source) if isinstance(source, ir.Tile) else source
        return Elements(self, self.take_pointer(self._locate(view.tile)) if view.tile else "", view)

    def _parameter(self, type: str, argument: str) -> str:
        name = f"%given.{len(self._parameters)}"
        self._parameters.append(f"{type} {name}")
        self._arguments.append(f"{type} {argument}")
        return name

    def finish(self, kind: str) -> None:
        """Define the function and call it. Its name is a digest, so that equal ones are one."""
        self.do("ret void")
        text = "\n".join((*self._parameters, *self._prologue, *self._lines))
        head = f"fastcc void @{kind}.{hashlib.sha256(text.encode()).hexdigest()[:16]}"
        # A call of memset or memcpy costs more than a tile's short rows do.
        attributes = f'noinline nounwind "no-builtins" {EXACT_ROOTS}'
        self.define(f"internal {head}({', '.join(self._parameters)}) {attributes}")
        self._caller.do(f"call {head}({', '.join(self._arguments)})")
