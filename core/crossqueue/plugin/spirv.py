"""Read the signatures of the kernels in a SPIR-V module, which drivers seldom tell."""

from __future__ import annotations

import array
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from crossqueue.errors import CompileError
from crossqueue.plugin.drivers import Parameter

__all__ = ["Signature", "is_spirv", "read_signatures"]

_MAGIC = 0x0723_0203
_HEADER_WORDS = 5
_OP_ENTRY_POINT = 15
_OP_TYPE_INT = 21
_OP_TYPE_FLOAT = 22
_OP_TYPE_POINTER = 32
_OP_TYPE_FUNCTION = 33
_OP_FUNCTION = 54
_OP_FUNCTION_END = 56
_KERNEL_MODEL = 6
_GLOBAL_STORAGE = (0, 5)  # UniformConstant and CrossWorkgroup.
_LOCAL_STORAGE = 4


class _Type(NamedTuple):
    size: int
    kind: Literal["pointer", "int", "float", "local"]


class Signature(NamedTuple):
    """What a kernel takes.

    parameters: those that a launch passes.
    local: the place among all parameters of one more, a pointer to local memory.
    """

    parameters: Sequence[Parameter]
    local: int | None


def is_spirv(code: bytes) -> bool:
    """Say whether code starts as a SPIR-V binary does."""
    return int.from_bytes(code[:4], "little") == _MAGIC


def read_signatures(binary: bytes) -> dict[str, Signature | None]:
    """Give each kernel's signature, or None if it takes what a `Signature` cannot hold.

    A driver's compiler may crash on a module that is cut short, so that is refused here.
    """
    names: list[tuple[str, int]] = []
    types: dict[int, _Type] = {}
    function_types: dict[int, Sequence[int]] = {}
    functions: dict[int, Sequence[int]] = {}
    opcode = None
    for opcode, operands in _instructions(binary):
        match operands:
            case [model, function, *name] if opcode == _OP_ENTRY_POINT and model == _KERNEL_MODEL:
                text = array.array("I", name).tobytes().partition(b"\0")[0]
                names.append((text.decode(errors="replace"), function))
            case [result, bits, *_] if opcode in (_OP_TYPE_INT, _OP_TYPE_FLOAT) and bits >= 8:
                types[result] = _Type(bits // 8, "int" if opcode == _OP_TYPE_INT else "float")
            case [result, storage, _] if opcode == _OP_TYPE_POINTER and storage in _GLOBAL_STORAGE:
                types[result] = _Type(8, "pointer")
            case [result, storage, _] if opcode == _OP_TYPE_POINTER and storage == _LOCAL_STORAGE:
                types[result] = _Type(0, "local")
            case [result, _, *parameters] if opcode == _OP_TYPE_FUNCTION:
                function_types[result] = parameters
            case [_, result, _, type] if opcode == _OP_FUNCTION and type in function_types:
                functions[result] = function_types[type]
    if opcode != _OP_FUNCTION_END or any(function not in functions for _, function in names):
        raise _damaged("it ends before its functions do")
    if not names:
        raise CompileError(
            "the SPIR-V module has no kernel: give one that was compiled for OpenCL or SYCL, and "
            "not a shader"
        )
    return {name: _lay_out([types.get(n) for n in functions[function]]) for name, function in names}


def _instructions(binary: bytes) -> Iterator[tuple[int, list[int]]]:
    if not is_spirv(binary):
        raise CompileError(
            f"this is no SPIR-V binary, since it starts with {binary[:16]!r}: "
            "compile source code first, as with `ocloc compile -spv_only`"
        )
    if len(binary) % 4:
        raise _damaged(f"its {len(binary)} bytes are not a whole number of words")
    words = memoryview(binary).cast("I")
    position = _HEADER_WORDS
    while position < len(words):
        length, opcode = divmod(words[position], 2**16)
        if not length or position + length > len(words):
            raise _damaged(f"the instruction at byte {4 * position} has a wrong length")
        yield opcode, words[position + 1 : position + length].tolist()
        position += length


def _lay_out(types: list[_Type | None]) -> Signature | None:
    parameters = []
    end, local = 0, None
    for index, type in enumerate(types):
        if type is None or (type.kind == "local" and local is not None):
            return None
        if type.kind == "local":
            local = index
            continue
        offset = end + -end % type.size
        parameters.append(Parameter(offset, type.size, type.kind))
        end = offset + type.size
    return Signature(parameters, local)


def _damaged(reason: str) -> CompileError:
    return CompileError(f"the SPIR-V module is damaged, since {reason}: check it with spirv-val")
