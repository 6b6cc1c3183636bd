"""Find what a SPIR-V module leaves for a linker to supply."""

from collections.abc import Iterator

_HEADER_WORDS = 5
_OP_FUNCTION = 54
_OP_DECORATE = 71
_LINKAGE_ATTRIBUTES = 41
_IMPORT = 1


def imported_functions(binary: bytes) -> Iterator[str]:
    """Name the functions that a module calls and does not define."""
    words = memoryview(binary).cast("I")
    imports: dict[int, str] = {}
    position = _HEADER_WORDS
    while position < len(words):
        length, opcode = divmod(words[position], 2**16)
        operands = words[position + 1 : position + length]
        if opcode == _OP_DECORATE and operands[1] == _LINKAGE_ATTRIBUTES:
            if operands[-1] == _IMPORT:
                imports[operands[0]] = operands[2:-1].tobytes().rstrip(b"\0").decode()
        elif opcode == _OP_FUNCTION and operands[1] in imports:
            yield imports[operands[1]]
        position += length
