"""Inline PTX, which LLVM passes on unread, so that no instruction can make it end the process."""

from __future__ import annotations

from collections.abc import Sequence

from crossqueue.plugin.targets import Builder, Pointer, Type, Value

_CONSTRAINTS = {"i1": "b", "i32": "r", "float": "f", "i64": "l"}


def address(out: Builder, pointer: Pointer) -> Value:
    """Give a pointer as a number: of 32 bits for shared memory."""
    type, name = (Type.U32, "i32") if pointer.space == 3 else (Type.U64, "i64")
    return out.value(type, f"ptrtoint {pointer} to {name}")


def operands(first: int, count: int) -> str:
    return "{" + ", ".join(f"${number}" for number in range(first, first + count)) + "}"


def run(
    out: Builder,
    text: str,
    *inputs: Value | Pointer,
    outputs: Sequence[Type] = (),
    tied: Sequence[Value] = (),
) -> list[Value]:
    """Write PTX that may touch memory. The outputs are numbered first, and then the inputs.

    If the outputs are `tied` to values, they start as those.
    """
    given = [address(out, each) if isinstance(each, Pointer) else each for each in inputs]
    names = [Value(type, "").llvm_type for type in outputs]
    rules = [f"={_CONSTRAINTS[name]}" for name in names]
    rules += [_CONSTRAINTS[each.llvm_type] for each in given]
    rules += [*map(str, range(len(tied))), "~{memory}"]
    result = f"{{{', '.join(names)}}}" if len(names) > 1 else "".join(names) or "void"
    arguments = ", ".join(map(str, [*given, *tied]))
    call = f'call {result} asm sideeffect "{text}", "{",".join(rules)}"({arguments}) convergent'
    if not outputs:
        out.do(call)
        return []
    whole = out.let(call)
    if len(outputs) == 1:
        return [Value(outputs[0], whole)]
    return [
        out.value(type, f"extractvalue {result} {whole}, {n}") for n, type in enumerate(outputs)
    ]
