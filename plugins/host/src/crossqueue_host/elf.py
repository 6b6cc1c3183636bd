"""The little of the 64-bit ELF format that loading code safely needs."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF\x02"

_TABLES = struct.Struct("=32xQQ6xHHHH2x")
_SEGMENT = struct.Struct("=8xQ16xQ")
_SECTION = struct.Struct("=4xI16xQQI")
_SYMBOL = struct.Struct("=IBxH16x")
_SHT_SYMTAB = 2
_STB_LOCAL = 0


class Symbol(NamedTuple):
    name: str
    defined: bool


def global_symbols(image: bytes) -> Iterator[Symbol]:
    """List what a relocatable object defines for others, and what it needs from them."""
    _, table, _, _, step, count = _TABLES.unpack_from(image)
    sections = [_SECTION.unpack_from(image, table + index * step) for index in range(count)]
    for kind, offset, size, link in sections:
        if kind != _SHT_SYMTAB:
            continue
        names = sections[link][1]
        for start, info, section in _SYMBOL.iter_unpack(image[offset : offset + size]):
            if info >> 4 != _STB_LOCAL:
                name = image[names + start : image.index(b"\0", names + start)]
                yield Symbol(name.decode(), section != 0)


def is_whole(image: bytes) -> bool:
    """Say whether a shared library holds all of its segments, which dlopen takes on trust."""
    try:
        table, _, step, count, _, _ = _TABLES.unpack_from(image)
        segments = [_SEGMENT.unpack_from(image, table + index * step) for index in range(count)]
    except (struct.error, OverflowError):
        return False
    return all(offset + size <= len(image) for offset, size in segments)
