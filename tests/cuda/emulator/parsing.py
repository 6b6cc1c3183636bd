"""Parses a PTX entry, and gives each register, constant and symbol a slot in one register file."""

import math
import re
from collections import ChainMap, namedtuple
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

TYPES = {
    **{f"{k}{n}": np.dtype(f"{'ui'[k == 's']}{n // 8}") for k in "bus" for n in (8, 16, 32, 64)},
    **{f"f{n}": np.dtype(f"f{n // 8}") for n in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "tf32": np.dtype("f4"),
    "pred": np.dtype("u1"),
}
SPECIALS = ["_", "%laneid", "%warpid", "%lanemask_lt"]
SPECIALS += [f"%{name}.{axis}" for name in ("tid", "ntid", "ctaid", "nctaid") for axis in "xyz"]
RESERVED = 1024  # The driver keeps the start of shared memory.
LOCAL_STRIDE = 1 << 20  # Between the local memories of two threads.
STATEMENT = re.compile(r"\s*([{}]|[\w$]+\s*:(?!:)|\.(?:loc|file)\s.*|[^;]+;)")
VARIABLE = r"\.(param|shared|local|global|const)\s+(?:\.align (\d+)\s+)?\.(\w+)\s[^;,=\[]*?"
VARIABLE += r"([\w$]+)\s*(?:\[(\d*)\])?\s*(?:=\s*\{?([^;}]*)\}?\s*)?[;,]"

Address = namedtuple("Address", "slot offset coordinates")


class EmulationError(Exception):
    """The kernel did something that PTX forbids, or that is not modelled."""


class Instruction:
    """An operand is a slot (inverted for `!p`), a list of them, an `Address` or a label's index."""

    def __init__(self, line, text):
        self.where = f"line {line}: {' '.join(text.split())}"
        pattern = r"(?:@(\S+)\s+)?([\w.:]+)(.*);"
        self.guard, self.opcode, self.operands = re.match(pattern, text, re.S).groups()
        self.name, *self.modifiers = self.opcode.split(".")
        self.types = [each for each in self.modifiers if each.removesuffix("x2") in TYPES]
        self.slots, self.execute = set(), None

    def has(self, *choices):
        """Give the first modifier that is among the choices, less any `::` suffix, or None."""
        return next((m for each in self.modifiers if (m := each.split("::")[0]) in choices), None)


@dataclass
class Kernel:
    threads: int | None = None
    code: list = field(default_factory=list)
    initial: list = field(default_factory=list)
    """Each slot's bits at the start."""
    sizes: dict = field(default_factory=lambda: {"param": 0, "shared": RESERVED, "local": 0})
    local_symbols: list = field(default_factory=list)
    tables: list = field(default_factory=list)
    """The module's global and constant variables."""

    def slot(self, bits=0xFFF5FFF5FFF5FFF5):
        self.initial.append(bits % 2**64)
        return len(self.initial) - 1

    def declare(self, text, scope):
        # Dynamic shared memory has no length, and follows the rest.
        found = sorted(re.finditer(VARIABLE, text), key=lambda each: each[5] == "")
        for space, align, kind, name, count, values in (each.groups() for each in found):
            dtype, count = TYPES[kind], 1 if count is None else int(count or 0)
            if space in self.sizes:
                address = self.sizes[space] + -self.sizes[space] % int(align or dtype.itemsize)
                self.sizes[space] = address + count * dtype.itemsize
            else:
                numbers = [_bits(each.strip(), kind) for each in (values or "0").split(",")]
                numbers += [0] * (count - len(numbers))
                self.tables.append(np.array(numbers, "u8").astype(f"u{dtype.itemsize}"))
                address = self.tables[-1].ctypes.data
            scope[name] = self.slot(address)
            self.local_symbols += [scope[name]] * (space == "local")

    def operand(self, text, scope, instruction):
        text = text.strip()
        if text[0] == "{" or "|" in text:
            return [
                self.operand(each, scope, instruction)
                for each in re.split("[,|]", text.strip("{}"))
            ]
        if text[0] == "[":
            base, offset, rest = re.match(r"\[([^+,]+)\+?([^,]*),?(.*)\]", text, re.S).groups()
            coordinates = rest and self.operand(rest, scope, instruction)
            return Address(
                self.operand(base, scope, instruction), int(offset or "0", 0), coordinates
            )
        if text[0] == "!":
            return ~self.operand(text[1:], scope, instruction)
        if text[0] in "-0123456789":
            return self.slot(_bits(text, (instruction.types or ["b64"])[-1]))
        if text not in scope:
            raise EmulationError(f"{text} is not declared, at {instruction.where}")
        instruction.slots.add(scope[text])
        return scope[text]


def _bits(text, kind):
    if text[:2].lower() in ("0f", "0d"):
        return int(text[2:], 16)
    if "." in text:
        return int.from_bytes(TYPES[kind].type(text).tobytes(), "little")
    return int(text.rstrip("U"), 0) % 2**64


def parse(ptx, entry):
    text = re.sub(r"//[^\n]*|/\*.*?\*/", lambda m: "\n" * m[0].count("\n"), ptx, flags=re.S)
    head = re.search(rf"\.entry\s+{re.escape(entry)}\s*\(([^)]*)\)([^{{]*)\{{", text)
    if not head:
        raise EmulationError(f"the PTX has no entry named {entry}")
    kernel, scopes = Kernel(), []
    scope = ChainMap({}, {name: kernel.slot() for name in SPECIALS})
    if required := re.search(r"\.reqntid([\d\s,]+)", head[2]):
        kernel.threads = math.prod(map(int, required[1].split(",")))
    kernel.declare(head[1] + ",", scope)
    variables = re.findall(r"^(?:\.\w+ )?\.(?:shared|global|const)\s[^;]*;", text, re.M)
    position, line = head.end(), text.count("\n", 0, head.end()) + 1
    while len(scope.maps) > 1:
        match = STATEMENT.match(text, position)
        statement, position = match[1], match.end()
        line += match[0].count("\n")
        if statement in "{}":
            scope = scope.new_child() if statement == "{" else scope.parents
        elif statement.endswith(":"):
            scope[statement[:-1].strip()] = len(kernel.code)
        elif statement.startswith(".reg"):
            for name, count in re.findall(r"[\s,]([%\w$]+)(?:<(\d+)>)?", statement):
                for suffix in range(int(count)) if count else [""]:
                    scope[f"{name}{suffix}"] = kernel.slot()
        elif statement.startswith((".shared", ".local")):
            variables.append(statement)
        elif statement.startswith(".param"):
            raise EmulationError(f"calls are not modelled, at line {line}: {statement}")
        elif statement[0] != ".":
            kernel.code.append(Instruction(line - statement.count("\n"), statement))
            scopes.append(scope)
    kernel.declare("\n".join(variables), scope)
    for each, scope in zip(kernel.code, scopes, strict=True):
        texts = re.findall(r"\[[^\]]*\]|\{[^}]*\}|[^,\s][^,]*", each.operands)
        each.operands = [kernel.operand(text, scope, each) for text in texts]
        each.guard = each.guard and kernel.operand(each.guard, scope, each)
        if each.name == "bra":
            each.slots.clear()  # A label's index is no slot.
    kernel.code.append(Instruction(line, "ret;"))
    kernel.code[-1].operands = []
    return kernel
