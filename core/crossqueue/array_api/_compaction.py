"""Stream compaction: count what each span of a mask keeps, scan the counts, and then write."""

from __future__ import annotations

from typing import Any

import numpy as np

from crossqueue import language as xq
from crossqueue.array_api import _lines
from crossqueue.array_api._lines import ceil_div, packed
from crossqueue.array_api._manipulation import as_words
from crossqueue.array_api._operands import launch
from crossqueue.array_api._scans import cumulative_sum
from crossqueue.array_api._steps import one_step
from crossqueue.language.kernel import func, kernel
from crossqueue.runtime.api.array import Array

_CPU_SPAN = 1 << 15
"""The elements of one item."""
_ROUNDS, _LOADS = 4, 8
"""How often a lane of a sub-group loads, and how many loads it then has in flight."""


@one_step
def compacted(mask: Array, values: Array | None = None) -> Array:
    """Give the flat indices at which a mask is not zero, or a vector's values there. It waits."""
    queue = mask.queue if values is None else values.queue
    dtype = np.dtype(np.int64) if values is None else values.dtype
    if not mask.size:
        return queue.empty(0, dtype)
    mask = packed(mask, (mask.size,))
    if _lines.uses_groups(queue.device):
        group, lanes = _lines.GROUP, queue.device.subgroup_size
        span, count, write = lanes * _ROUNDS * _LOADS, _count_in_subgroups, _write_in_subgroups
        size = xq.NDRange(ceil_div(mask.size, span * group // lanes) * group, group)
    else:
        span, count, write = _CPU_SPAN, _count, _write
        # In groups of one item, since vectors across items would be scatters.
        size = xq.NDRange(ceil_div(mask.size, span), 1)
    counts = queue.empty(ceil_div(mask.size, span), np.int64)
    launch(queue, size, count, counts, mask, span)
    ends = cumulative_sum(counts)
    out = queue.empty(int(ends._sliced(-1)), dtype)
    if out.size:
        source = None if values is None else as_words(packed(values, mask.shape))
        launch(queue, size, write, as_words(out), mask, span, ends, source)
    return out


@kernel(unchecked=True)
def _count(item: Any, counts: Any, mask: Any, span: Any) -> None:
    part, count = item.group_id(0), np.int32(0)
    for flag in mask[part * span : (part + 1) * span]:
        count += np.int32(flag != 0)
    counts[part] = count


@kernel(unchecked=True)
def _write(item: Any, out: Any, mask: Any, span: Any, ends: Any, values: Any) -> None:
    part = item.group_id(0)
    place, end = ends[part - 1] if part else np.int64(0), ends[part]
    for i in range(part * span, min((part + 1) * span, len(mask))):
        if place == end:
            break
        # Each element is written, and most are then overwritten: a branch would be mispredicted.
        out[place] = i if values is None else values[i]
        place += np.int64(mask[i] != 0)


@func
def _flags(mask: Any, first: Any) -> Any:
    step = xq.subgroup_size()
    return [first + k * step < len(mask) and mask[first + k * step] != 0 for k in range(_LOADS)]


@kernel(unchecked=True)
def _count_in_subgroups(item: Any, counts: Any, mask: Any, span: Any) -> None:
    lane, lanes = xq.subgroup_lane(), xq.subgroup_size()
    part, count = item.global_id(0) // lanes, np.int32(0)
    for first in range(part * span + lane, (part + 1) * span, lanes * _LOADS):
        for flag in _flags(mask, first):
            count += np.int32(flag)
    count = xq.subgroup_reduce(count)
    if lane == 0 and part < len(counts):
        counts[part] = count


@kernel(unchecked=True)
def _write_in_subgroups(item: Any, out: Any, mask: Any, span: Any, ends: Any, values: Any) -> None:
    lane, lanes = xq.subgroup_lane(), xq.subgroup_size()
    part, lower = item.global_id(0) // lanes, (np.uint64(1) << np.uint64(lane)) - 1
    if part >= len(ends):
        return
    place = ends[part - 1] if part else np.int64(0)
    for start in range(part * span, min((part + 1) * span, len(mask)), lanes * _LOADS):
        flags = _flags(mask, start + lane)
        places = [min(start + lane + k * lanes, len(mask) - 1) for k in range(_LOADS)]
        loaded = places if values is None else [values[i] for i in places]
        for flag, value in zip(flags, loaded, strict=True):
            kept = xq.subgroup_ballot(flag)
            own = place + np.int64((kept & lower).bit_count())
            if flag and own < len(out):
                out[own] = value
            place += np.int64(kept.bit_count())
