"""From the launch path's key to the compiler's signature.

The first compilation imports this, so that importing crossqueue does not pay for these types.
"""

import struct
from collections.abc import Iterator
from typing import Any

from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.compiler.signature import (
    ArgumentType,
    ArrayType,
    ConstType,
    ReductionType,
    ScalarType,
    Signature,
    TupleType,
    slot_count,
)
from crossqueue.dtypes import as_dtype
from crossqueue.language.kernel import Kernel
from crossqueue.language.launching import OPERATIONS, SEARCHES
from crossqueue.runtime._native import Tag, Trait, dtype_of
from crossqueue.runtime.commands.keywords import names_of

_HEADER = struct.Struct("=QB?B?3I")


def signature_of(packed: bytes, constants: list[object]) -> Signature:
    """Read the key that the launch path made."""
    _, ndim, tuple_index, grouped, small, *local = _HEADER.unpack_from(packed)
    entries = struct.iter_unpack("4B", packed[_HEADER.size :])
    values = iter(constants)
    arguments: list[ArgumentType] = []
    steps: list[int | None] = []
    keywords: tuple[str, ...] = ()
    for entry in entries:
        if entry[0] == Tag.AXIS:
            steps.append(int.from_bytes(entry[2:3], signed=True) if entry[1] else None)
        elif entry[0] == Tag.KEYWORDS:
            keywords = names_of(_word(entry[1:]))
        else:
            arguments.append(_argument(entry, entries, values))
    if steps:
        number = ScalarType(as_dtype("int64"), weak=True)
        arguments.insert(0, TupleType((number,) * 3 * len(steps), tuple))
    known, tile_shape = tuple(filter(None, local)), None
    if grouped == Tag.TILED:
        lengths = packed[_HEADER.size - 12 : _HEADER.size]
        grouped, known, tile_shape = False, (), tuple(1 << n - 1 for n in lengths if n)
    return Signature(
        ndim,
        tuple(arguments),
        tuple_index,
        known if grouped else None,
        small,
        short_extents=() if grouped else known,
        steps=tuple(steps),
        keywords=keywords,
        tile_shape=tile_shape,
    )


def _argument(
    entry: tuple[int, ...], entries: Iterator[tuple[int, ...]], constants: Iterator[Any]
) -> ArgumentType:
    tag, first, second, traits = entry
    match tag:
        case Tag.WEAK | Tag.STRONG:
            return ScalarType(dtype_of(first), weak=tag == Tag.WEAK)
        case Tag.CONSTANT:
            return ConstType(next(constants))
        case Tag.REDUCTION:
            dtype, names = dtype_of(first), (*OPERATIONS, *SEARCHES)
            operation, ndim = divmod(second, 16)
            slots = _word(next(entries)) if traits & Trait.IDENTITY else 0
            op = names[operation] if operation < len(names) else next(constants)
            index = dtype_of(next(entries)[1]) if op in SEARCHES else None
            identities = slots // (1 + (dtype.kind == "c"))
            return ReductionType(dtype, op, ndim, bool(traits & Trait.CUT), identities, index)
        case Tag.TUPLE:
            cls = next(constants)
            items = [_argument(next(entries), entries, constants) for _ in range(first)]
            return TupleType(tuple(items), cls)
    is_records = tag == Tag.RECORDS
    boxed, ndim = divmod(second, Trait.FOR_TILES)
    dense_axis = traits // Trait.FOR_TILES - 1
    return ArrayType(
        dtype_of(_word(next(entries)) if is_records else first),
        ndim=ndim,
        layout="contiguous" if traits & Trait.CONTIGUOUS else (
            "rows" if traits & Trait.ROWS else "strided"
        ),
        aligned=bool(traits & Trait.ALIGNED),
        overlaps=bool(traits & Trait.OVERLAPS),
        grain=first if is_records else 0,
        dense_axis=None if dense_axis < 0 else dense_axis,
        boxed=bool(boxed),
    )  # fmt: skip


def _word(entry: tuple[int, ...]) -> int:
    return int.from_bytes(entry, "little")


def reductions_of(compiled: CompiledKernel) -> dict[int, int]:
    """Give each reduction's slot, with the bytes to cut its `out` to, or 0 to leave it whole."""
    found: dict[int, int] = {}
    pending, slot = list(reversed(compiled.signature.arguments)), compiled.signature.ndim
    while pending:
        argument = pending.pop()
        if isinstance(argument, TupleType):
            pending += reversed(argument.items)
            continue
        if isinstance(argument, ReductionType):
            # Only a kernel with source tells which lengths it needs.
            is_cut = argument.reach(slot, compiled.lengths) < argument.ndim
            found[slot] = argument.dtype.itemsize * (is_cut and isinstance(compiled.kernel, Kernel))
        slot += slot_count(argument)
    return found
