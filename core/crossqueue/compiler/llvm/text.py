"""LLVM IR, written as text, which is several times quicker than building it as objects.

A bool is an `i1`, except in memory. Floats of 8 and 16 bits are held as their bits, in an `i8` or
an `i16`, so that no target needs to know them.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np

from crossqueue.compiler.ir import Memory, Order, Type
from crossqueue.dtypes import as_dtype

HALVES = (Type.F16, Type.BF16)
UNSIGNED = {8: Type.U8, 16: Type.U16, 32: Type.U32, 64: Type.U64}
LLVM_ORDERS = {order: order for order in get_args(Order)} | {"relaxed": "monotonic"}

_NAMES = {type: f"i{type.bits}" for type in Type} | {
    Type.BOOL: "i1",
    Type.F32: "float",
    Type.F64: "double",
}


def type_name(type: Type, width: int = 1) -> str:
    """Spell the type of a value, which is a vector if `width` is more than 1."""
    return _NAMES[type] if width == 1 else f"<{width} x {_NAMES[type]}>"


def stored_type(type: Type) -> Type:
    """Give the type that stands for another in memory."""
    return Type.U8 if type is Type.BOOL else type


def overload(type: Type, width: int = 1) -> str:
    """Spell a type as it appears in an intrinsic's name, such as `v8f32`."""
    element = {Type.F32: "f32", Type.F64: "f64"}.get(type, _NAMES[type])
    return element if width == 1 else f"v{width}{element}"


def unwritten(order: str) -> str:
    """Give the order of a `cmpxchg` that fails, and so releases nothing."""
    return {"release": "monotonic", "acq_rel": "acquire"}.get(order, order)


def struct_name(types: Iterable[Type]) -> str:
    """Spell the type in which assembly gives several results."""
    return f"{{{', '.join(map(type_name, types))}}}"


def quote(text: str) -> str:
    """Make any text a string literal, or a symbol's name once `@` is put before it."""
    data = text.encode("utf-8", "backslashreplace")
    plain = (chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in data)
    return f'"{"".join(plain)}"'


class Value(NamedTuple):
    """A register or a constant. It formats as an operand with its type: `float %t3`.

    type: that of each lane.
    name: the operand without its type.
    width: the lanes of a vector, or 1 for a scalar.
    """

    type: Type
    name: str
    width: int = 1

    @property
    def llvm_type(self) -> str:
        """The type as LLVM spells it."""
        return type_name(self.type, self.width)

    def __str__(self) -> str:
        return f"{self.llvm_type} {self.name}"


def constant(type: Type, value: bool | int | float, width: int = 1) -> Value:
    """Give a number, rounded or wrapped to the type, in each lane."""
    text = _literal(type, value)
    return Value(type, text if width == 1 else f"splat ({_NAMES[type]} {text})", width)


def _literal(type: Type, value: bool | int | float) -> str:
    if type is Type.BOOL:
        return "true" if value else "false"
    if not type.is_float:
        half = 1 << (type.bits - 1)
        return str((int(value) + half) % (2 * half) - half)
    number = float(value)
    if type is not Type.F64:
        with np.errstate(all="ignore"):
            rounded = np.array(number).astype(as_dtype(type.value))
        if type.is_narrow_float:
            return str(int(rounded.view(f"int{type.bits}")))
        number = math.copysign(math.nan, number) if math.isnan(number) else float(rounded)
    # LLVM spells a float as the bits of the double that equals it.
    return "0x" + struct.pack(">d", number).hex().upper()


def table(module: Module, memory: Memory, space: int = 0) -> str:
    """Define constant memory in an address space, and give its symbol."""
    type, symbol = stored_type(memory.type), f"@xq_table_{memory.name}"
    elements = ", ".join(str(constant(type, number)) for number in memory.contents)
    module.add(
        f"{symbol} = internal {f'addrspace({space}) ' * bool(space)}constant "
        f"[{memory.count} x {type_name(type)}] [{elements}], align {max(memory.align, 16)}"
    )
    return symbol


@dataclass(frozen=True, slots=True)
class Features:
    """What a target does in its own instructions. All else is spelt out in simpler ones.

    halves: those of float16 and bfloat16 that it converts to and from float32, subnormals too.
    minimum: the float types for which `llvm.minimum` and `llvm.maximum` are quick.
    fences: its code generator takes `llvm.arithmetic.fence`, as AMDGPU's does not.
    """

    halves: frozenset[Type] = frozenset()
    minimum: frozenset[Type] = frozenset()
    fences: bool = False


class Module:
    """The top-level entities of one module. `str` gives its text.

    features: those of the target that it is for.
    """

    def __init__(self, features: Features | None = None) -> None:
        self.features = features or Features()
        self._entities: dict[str, None] = {}

    def add(self, entity: str) -> None:
        """Add a declaration, a definition or metadata, unless the same text is already there."""
        self._entities[entity] = None

    def __str__(self) -> str:
        return "\n".join(self._entities) + "\n"


class Builder:
    """The body of one function, written from top to bottom.

    module: the one that it goes into.
    block: the label of the block that is being written.
    """

    def __init__(self, module: Module) -> None:
        self.module = module
        self.block = "entry"
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, hint: str = "t") -> str:
        """Make a name for a label or a register, without its `%`."""
        self._count += 1
        return f"{hint}.{self._count}"

    def do(self, instruction: str) -> None:
        """Write an instruction that gives no value."""
        self._lines.append(f"  {instruction}")

    def let(self, instruction: str) -> str:
        """Write an instruction, and give its register."""
        self._count += 1
        name = f"%t{self._count}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def value(self, type: Type, instruction: str, width: int = 1) -> Value:
        """Write an instruction that gives a number or a vector of them."""
        return Value(type, self.let(instruction), width)

    def alloca(self, what: str) -> str:
        """Reserve stack memory in the entry block. `what` is all that follows `alloca`."""
        name = "%" + self.fresh("stack")
        self._prologue.append(f"  {name} = alloca {what}")
        return name

    def call(
        self, result: str, symbol: str, *arguments: object, prefix: str = "", attributes: str = ""
    ) -> str:
        """Declare a function and call it. Give the register, or "" if `result` is "void".

        An argument is a `Value`, or text such as `ptr %p`. `prefix` is a calling convention.
        """
        operands = [str(argument) for argument in arguments]
        types = ", ".join(
            argument.llvm_type if isinstance(argument, Value) else operand.rpartition(" ")[0]
            for argument, operand in zip(arguments, operands, strict=True)
        )
        head = f"{prefix} {result} @{quote(symbol)}".lstrip()
        self.module.add(f"declare {head}({types}) {attributes}".rstrip())
        instruction = f"call {head}({', '.join(operands)})"
        if result == "void":
            self.do(instruction)
            return ""
        return self.let(instruction)

    def start(self, label: str) -> None:
        """Begin a block. The one before it must have ended."""
        self._lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> None:
        """End the block with a jump."""
        self.do(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str) -> None:
        """End the block with a jump to one of two labels."""
        self.do(f"br {condition}, label %{if_true}, label %{if_false}")

    def define(self, header: str) -> None:
        """Add the function to the module. `header` is all between `define` and the brace."""
        lines = (f"define {header} {{", "entry:", *self._prologue, *self._lines, "}")
        self.module.add("\n".join(lines))
