"""Rewrite the instructions of LLVM's that NVIDIA's assembler, and so its driver, gets wrong."""

from __future__ import annotations

import re

_SHORT_NEGATION = re.compile(r"^\t(neg|abs|sub)\.s16 \t(%rs\d+), ([-%\w, ]+);$", re.MULTILINE)
_STORE = re.compile(r"^\t(st(?:\.[\w:]+)*\.[bus](8|16|32) \t\[[^\]]+\]), ([^;]+);$", re.MULTILINE)
_REGISTER = re.compile(r"%(rs|r|rd)\d+")
_STEP_DOWN = re.compile(r"^\tadd\.s\d+ \t(%\w+), (%\w+), -\d+;$", re.MULTILINE)
_HIGH_BOUND = re.compile(r"^\tsetp\.([lg][te])\.u(\d+) \t(%p\d+), (%\w+), -(\d+);$", re.MULTILINE)
_BITS = {"rs": 16, "r": 32, "rd": 64}


def mended(ptx: str) -> str:
    falling = {register for step in _STEP_DOWN.findall(ptx) for register in step}
    ptx = _HIGH_BOUND.sub(lambda test: _from_below(test) if test[4] in falling else test[0], ptx)
    return _STORE.sub(_narrowed_first, _SHORT_NEGATION.sub(_in_32_bits, ptx))


def _from_below(instruction: re.Match[str]) -> str:
    """CUDA 13.0's assembler unrolls a loop into an endless one, if it counts down until it wraps.

    LLVM makes those of `range(n, -1, -2)`. The counter and its bound are moved to where none wraps.
    """
    relation, bits, predicate, counter, distance = instruction.groups()
    shift = int(distance) - (relation in ("gt", "le"))
    test = f"setp.{'ge' if relation[0] == 'l' else 'lt'}.u{bits} {predicate}, %moved, {shift};"
    return f"\t{{ .reg .b{bits} %moved; add.u{bits} %moved, {counter}, {shift}; {test} }}"


def _in_32_bits(instruction: re.Match[str]) -> str:
    """CUDA 13.0's assembler forgets that a 16-bit negation wraps, and makes -32768 into 32768."""
    op, result, operands = instruction.groups()
    wide = dict(zip(("%wide0", "%wide1"), operands.split(", "), strict=False))
    steps = [f"cvt.s32.s16 {register}, {operand};" for register, operand in wide.items()]
    steps += [f"{op}.s32 %wide0, {', '.join(wide)};", f"cvt.u16.u32 {result}, %wide0;"]
    return f"\t{{ .reg .b32 %wide<2>; {' '.join(steps)} }}"


def _narrowed_first(instruction: re.Match[str]) -> str:
    """To store the low bits of a float's register, CUDA 12.4 and 13.0 round it to an integer."""
    store, bits, operands = instruction.groups()
    steps: list[str] = []

    def narrow(register: re.Match[str]) -> str:
        if (held := _BITS[register[1]]) == int(bits):
            return register[0]
        low = f"%low{len(steps)}"
        steps.append(f"cvt.u{bits}.u{held} {low}, {register[0]};")
        return low

    operands = _REGISTER.sub(narrow, operands)
    if not steps:
        return instruction[0]
    return f"\t{{ .reg .b{bits} %low<{len(steps)}>; {' '.join(steps)} {store}, {operands}; }}"
