"""The kernels of a stable least-significant-digit radix sort, and of an enumeration sort.

They move elements as unsigned words, and work out each one's key whenever they need it, so that
zeros and NaNs keep their bits. `keys` and `places` are each a destination, which may be None,
and a source.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from crossqueue import language as xq
from crossqueue.language.kernel import Const, func, kernel

_BLOCK = 256
"""The digits that a CPU works out in vectors, before it moves their elements one by one."""


class Order(NamedTuple):
    """How a word becomes a key, which ascends as an unsigned integer."""

    flip: Any
    """The bits to invert: a signed integer's highest, and for a descending order all."""
    infinity: Any
    """A float's bits for infinity, or None."""


@func
def _key(word: Any, order: Any) -> Any:
    if order.infinity is not None:
        sign = word.dtype.type(1 << (8 * word.dtype.itemsize - 1))
        magnitude = word & ~sign
        word = sign - magnitude if word >= sign else sign + magnitude
        word = sign | ~sign if magnitude > order.infinity else word
    return word ^ order.flip


@func
def _digit(word: Any, order: Any, shift: Any, bits: Any) -> Any:
    return np.uint32(_key(word, order) >> shift) & ((1 << bits) - 1)


@func
def _place(places: Any, row: Any, i: Any, shift: Any) -> Any:
    """Give the index that an element had before the first pass."""
    return places[1][row, i] if shift else places[1].dtype.type(i)


@func
def _start(ends: Any, row: Any, bucket: Any) -> Any:
    return ends[row, bucket - 1] if bucket > 0 else ends.dtype.type(0)


@kernel(unchecked=True)
def enumerate_rows(index: Any, out: Any, places: Any, x: Any, order: Any) -> None:
    """Put an element after those of its row that precede it."""
    row, i = index
    key, rank = _key(x[index], order), np.uint32(0)
    for j in range(x.shape[1]):
        other = _key(x[row, j], order)
        rank += np.uint32((other < key) | ((other == key) & (j < i)))
    out[row, rank] = x[index]
    if places is not None:
        places[row, rank] = i


@func
def _histogram(span: Any, order: Any, shift: Any, bits: Any) -> Any:
    counts = xq.private_array(1 << bits, np.int64)
    counts[:] = 0
    for word in span:
        counts[_digit(word, order, shift, bits)] += 1
    return counts


@kernel(unchecked=True)
def count_spans(
    item: Any, counts: Any, x: Any, order: Any, shift: Any, bits: Const, span: Any
) -> None:
    """Count the digits of a span, in a group of one item."""
    row, part = divmod(item.group_id(0), counts.shape[2])
    histogram = _histogram(x[row, part * span : (part + 1) * span], order, shift, bits)
    for digit in range(1 << bits):
        counts[row, digit, part] = histogram[digit]


@kernel(unchecked=True)
def scatter_spans(
    item: Any, keys: Any, places: Any, order: Any, shift: Any, ends: Any, bits: Const, span: Any
) -> None:
    """Move a span's elements to their buckets. With no `ends`, the span is a whole row.

    Each bucket's writes are combined, since buckets of one size all meet in one set of the cache.
    """
    out, x = keys
    spans = 1 if ends is None else ends.shape[1] >> bits
    row, part = divmod(item.group_id(0), spans)
    if ends is None:
        starts, total = _histogram(x[row], order, shift, bits), np.int64(0)
        for digit in range(1 << bits):
            starts[digit], total = total, total + starts[digit]
    else:
        starts = xq.private_array(1 << bits, np.int64)
        for digit in range(1 << bits):
            starts[digit] = _start(ends, row, digit * spans + part)

    line = min(64 // x.itemsize, 16)
    held = xq.private_array(1 << bits, np.uint32)
    held[:] = 0
    words = xq.private_array((1 << bits, line), x.dtype)
    indices = None if places is None else xq.private_array((1 << bits, line), places[1].dtype)
    pairs = (out, words), (None if places is None else places[0], indices)
    end, digits = min((part + 1) * span, x.shape[1]), xq.private_array(_BLOCK, np.uint8)
    for first in range(part * span, end, _BLOCK):
        block = x[row, first : min(first + _BLOCK, end)]
        for k, word in enumerate(block):
            digits[k] = _digit(word, order, shift, bits)
        for k, word in enumerate(block):
            bucket = digits[k]
            slot = held[bucket]
            if indices is not None:
                indices[bucket, slot] = _place(places, row, first + k, shift)
            words[bucket, slot], held[bucket] = word, (slot + 1) % line
            if slot == line - 1:
                _flush(pairs, row, bucket, starts[bucket], line)
                starts[bucket] += line
    for digit in range(1 << bits):
        _flush(pairs, row, digit, starts[digit], held[digit])


@func
def _flush(pairs: Any, row: Any, bucket: Any, start: Any, count: Any) -> None:
    for destination, lines in pairs:
        if destination is not None:
            for slot in range(count):
                destination[row, np.uint64(start + slot)] = lines[bucket, slot]


@kernel(unchecked=True)
def count_tiles(
    item: Any, counts: Any, x: Any, order: Any, shift: Any, bits: Const, depth: Const
) -> None:
    """Count the digits of a tile, in a group with an item for each digit."""
    own, group = item.local_id(0), item.local_range(0)
    row, part = divmod(item.group_id(0), counts.shape[2])
    first, length = part * group * depth + own, x.shape[1]
    loaded = [x[row, min(first + k * group, length - 1)] for k in range(depth)]
    histogram = xq.local_array(group, np.uint32)
    histogram[own] = 0
    xq.barrier()
    for k, word in enumerate(loaded):
        if first + k * group < length:
            xq.atomic_add(histogram, _digit(word, order, shift, bits), 1, scope="group")
    xq.barrier()
    counts[row, own, part] = histogram[own]


@func
def _rank_in_subgroup(counts: Any, digit: Any, bits: Any) -> Any:
    """Count a sub-group's digits, and give how many like this lane's it has met before."""
    mask = np.uint32 if xq.subgroup_size() <= 32 else np.uint64
    peers = ~mask(0)
    for bit in xq.unrolled(range(bits)):
        is_set = digit & (1 << bit) != 0
        voters = mask(xq.subgroup_ballot(is_set))
        peers &= voters if is_set else ~voters
    peers &= mask((1 << xq.subgroup_size()) - 1)
    lower = np.uint32((peers & ((mask(1) << mask(xq.subgroup_lane())) - 1)).bit_count())
    met = np.uint32(0)
    if lower == 0:
        met = xq.atomic_add(counts, digit, np.uint32(peers.bit_count()), scope="group")
    leader = (~peers & (peers - 1)).bit_count() % xq.subgroup_size()
    return xq.subgroup_shuffle(met, leader) + lower


@func
def _tile_of(line: Any, start: Any, first: Any, filled: Any, depth: Any) -> Any:
    """Load a lane's elements of a tile, and zeros for those past the line's end."""
    spots, zero = [first + k * xq.subgroup_size() for k in range(depth)], line.dtype.type(0)
    return [line[start + spot] if spot < filled else zero for spot in spots]


@kernel(unchecked=True)
def scatter_tiles(
    item: Any, keys: Any, places: Any, order: Any, shift: Any, ends: Any, bits: Const, depth: Const
) -> None:
    """Move a tile's elements to their buckets, in a group with an item for each digit.

    The tile is first sorted in local memory, so that neighbouring items write neighbouring
    elements. With no `ends`, it is a whole row.
    """
    (out, x), own, group = keys, item.local_id(0), item.local_range(0)
    lane, lanes, tile = xq.subgroup_lane(), xq.subgroup_size(), group * depth
    tiles = 1 if ends is None else ends.shape[1] >> bits
    row, part = divmod(item.group_id(0), tiles)
    start, first = part * tile, (own - lane) * depth + lane
    filled = np.int32(min(x.shape[1] - start, tile))
    loaded = _tile_of(x[row], start, first, filled, depth)
    if ends is not None:
        bucket = _start(ends, row, own * tiles + part)
    counts = xq.local_array((group // lanes, group), np.uint32)
    counts[:, own] = 0
    xq.barrier()

    ranks = xq.private_array(depth, np.uint32)
    for k, word in enumerate(loaded):
        # What lies past the row's end sorts last.
        digit = _digit(word, order, shift, bits)
        digit = digit if first + k * lanes < filled else np.uint32(group - 1)
        ranks[k] = _rank_in_subgroup(counts[own // lanes], digit, bits) << bits | digit
    xq.barrier()

    each = [counts[other, own] for other in range(group // lanes)]
    before = xq.group_scan(sum(each), inclusive=False)
    if ends is not None:
        offsets = xq.local_array(group, ends.dtype)
        offsets[own] = bucket - before
    for other, count in enumerate(each):
        counts[other, own], before = before, before + count
    xq.barrier()

    staged = xq.local_array(tile, x.dtype)
    for k, word in enumerate(loaded):
        ranks[k] = counts[own // lanes, ranks[k] & (group - 1)] + (ranks[k] >> bits)
        staged[ranks[k]] = word
    if places is not None:
        # With no branch between them, all the loads are in flight at once.
        earlier = [places[1].dtype.type(start + first + k * lanes) for k in range(depth)]
        if shift:
            earlier = _tile_of(places[1][row], start, first, filled, depth)
        staged_places = xq.local_array(tile, places[1].dtype)
        for k, place in enumerate(earlier):
            staged_places[ranks[k]] = place
    xq.barrier()

    for k in xq.unrolled(range(depth)):
        if (rank := own + k * group) < filled:
            word = staged[rank]
            to = rank if ends is None else offsets[_digit(word, order, shift, bits)] + rank
            if out is not None:
                out[row, to] = word
            if places is not None:
                places[0][row, to] = staged_places[rank]
