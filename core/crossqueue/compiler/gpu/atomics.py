"""Atomic updates, including those on floats that the device has no instruction for."""

from __future__ import annotations

from crossqueue.compiler.gpu.dialect import Pointer
from crossqueue.compiler.gpu.frame import Frame
from crossqueue.compiler.llvm import operations as ops
from crossqueue.compiler.llvm.text import UNSIGNED, Value


def update(frame: Frame, op: str, pointer: Pointer, value: Value, expected: Value | None) -> Value:
    """Write an `ir.Atomic`, and give the old value."""
    out, dialect, type = frame.out, frame.dialect, value.type
    if not type.is_float or (op == "add" and type in dialect.float_atomics):
        return dialect.atomic(out, op, pointer, value, expected)
    bits = UNSIGNED[type.bits]
    if op in ("exchange", "compare_exchange"):
        expected = expected and ops.bitcast(out, expected, bits)
        old = dialect.atomic(out, op, pointer, ops.bitcast(out, value, bits), expected)
        return ops.bitcast(out, old, type)

    retry, swap, done = out.fresh("retry"), out.fresh("swap"), out.fresh("done")
    guess = frame.cell(bits, frame.load(pointer, bits, volatile=True))
    out.jump(retry)
    out.start(retry)
    old = frame.get(guess)
    new = ops.binary(out, op, ops.bitcast(out, old, type), value)
    new = ops.bitcast(out, new, bits)
    # Most updates of a minimum or a maximum change nothing, and so need not contend.
    out.branch(frame.test("eq", new, old), done, swap)
    out.start(swap)
    found = dialect.atomic(out, "compare_exchange", pointer, new, old)
    frame.set(guess, found)
    out.branch(frame.test("eq", found, old), done, retry)
    out.start(done)
    return ops.bitcast(out, old, type)
