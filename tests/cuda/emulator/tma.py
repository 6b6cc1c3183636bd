"""The Tensor Memory Accelerator: tensor maps, and tiled copies between global and shared memory."""

import struct

import numpy as np

from .memory import swizzled
from .parsing import EmulationError
from .synchronization import mbarriers_at

MAGIC = b"TMAP"
FORMAT = struct.Struct("<4s4BQ5Q5Q5H22x")


def tensor_map(address, itemsize, extents, strides_in_bytes, box, swizzle_bytes):
    """Stand in for cuTensorMapEncodeTiled. Axes go innermost first, and that one has no stride.

    >>> len(tensor_map(4096, 2, [512, 100], [1024], [64, 8], 128))
    128
    """
    rank, strides = len(extents), list(strides_in_bytes)
    row = box[0] * itemsize if len(box) else 0
    rules = {
        f"rank {rank} must be 1 to 5": 1 <= rank <= 5,
        f"rank {rank} does not fit strides {strides} and box {box}": len(strides) + 1
        == len(box)
        == rank,
        f"item size {itemsize} must be 1, 2, 4 or 8": itemsize in (1, 2, 4, 8),
        f"address {address:#x} must be a multiple of 16": address % 16 == 0,
        f"extents {extents} must be 1 to 2**32": all(0 < each <= 2**32 for each in extents),
        f"strides {strides} must be multiples of 16, from 0 and below 2**40": all(
            each % 16 == 0 and 0 <= each < 2**40 for each in strides
        ),
        f"box {box} must have sides of 1 to 256": all(0 < each <= 256 for each in box),
        f"the box's row of {row} bytes must be a multiple of 16": row % 16 == 0,
        f"swizzle {swizzle_bytes} must be 0, 32, 64 or 128": swizzle_bytes in (0, 32, 64, 128),
        f"the box's row of {row} bytes must fit the swizzle": row <= (swizzle_bytes or row),
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise ValueError(f"invalid tensor map: {'; '.join(broken)}")
    axes = [n for each in (extents, [itemsize, *strides], box) for n in (*each, *[0] * (5 - rank))]
    return FORMAT.pack(MAGIC, rank, itemsize, swizzle_bytes, 0, address, *axes)


def _box(w, lane, tensor, shared, is_load):
    """Give the item size, and each item's shared address, global address and being in bounds."""
    encoded = w.memory.load(w.address(tensor, None)[[lane]], FORMAT.size, 64)
    magic, rank, itemsize, swizzle, _, address, *axes = FORMAT.unpack(encoded.tobytes())
    corner = w.get(tensor.coordinates, "s32")[:, lane].tolist()
    if magic != MAGIC or rank != len(corner):
        raise EmulationError(f"this is no tensor map of rank {len(corner)}")
    if corner[0] * itemsize % 16 or (min(corner) < 0 and not is_load):
        raise EmulationError(f"a box of {itemsize}-byte items cannot start at {corner}")
    extents, strides, box = (np.array(axes[start : start + rank]) for start in (0, 5, 10))
    if box[0] * itemsize < swizzle:
        raise EmulationError(f"rows shorter than their swizzle of {swizzle} are not modelled")
    start = w.address(shared, "shared")[[lane]]
    w.memory.check_alignment(start, 128)
    indices = np.indices(box[::-1]).reshape(rank, -1)[::-1].T + corner
    inside = ((indices >= 0) & (indices < extents)).all(axis=1)
    places = swizzled(start + itemsize * np.arange(len(indices)), swizzle)
    return itemsize, places, (address + indices @ strides)[inside], inside


def _load(i, w, lane):
    shared, tensor, mbarrier = i.operands[:3]
    itemsize, places, addresses, inside = _box(w, lane, tensor, shared, is_load=True)
    [(barrier, _)] = mbarriers_at(w, mbarrier, "shared", np.arange(32) == lane)
    rows = np.zeros((len(places), itemsize), "u1")
    rows[inside] = w.memory.load(addresses, itemsize)
    w.memory.spoil(places, itemsize)

    def land():
        w.memory.store(places, rows)
        w.block.unfinished.remove(i)
        barrier.update(expected=-rows.size)

    barrier.landings.append(land)


def _store(i, w, lane):
    itemsize, places, addresses, inside = _box(w, lane, *i.operands[:2], is_load=False)
    rows, check = w.memory.watch(places[inside], itemsize)
    w.memory.load(addresses, itemsize)  # A stray box is this instruction's fault, not the wait's.

    def finish(_):
        check(i)
        w.memory.store(addresses, rows)
        w.block.unfinished.remove(i)

    w.stores.add(np.arange(32) == lane, finish)


def _copy(i):
    def execute(w, lanes):
        for lane in np.flatnonzero(lanes):
            (_store if i.has("bulk_group") else _load)(i, w, lane)
            w.block.unfinished.append(i)

    return execute


DECODERS = {"cp.async.bulk.tensor": _copy}
