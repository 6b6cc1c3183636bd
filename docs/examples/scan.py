"""Prefix sums of any length: scan each group, scan the groups' totals, and add those back."""

import numpy as np

import crossqueue as xq

GROUP = 64


@xq.kernel
def scan_groups(item, values, totals):
    i = item.global_id(0)
    running = xq.group_scan(values[i] if i < len(values) else 0, "sum")
    if i < len(values):
        values[i] = running
    if item.local_id(0) == GROUP - 1:
        totals[item.group_id(0)] = running


@xq.kernel
def add_earlier_groups(i, values, totals):
    if i >= GROUP:
        values[i] += totals[i // GROUP - 1]


def scan(q, values):
    """Replace each value by the sum of all up to it."""
    groups = -(-values.size // GROUP)
    totals = q.empty(groups, values.dtype)
    q.parallel_for(xq.NDRange(groups * GROUP, GROUP), scan_groups, values, totals)
    if groups > 1:
        scan(q, totals)
        q.parallel_for(values.size, add_earlier_groups, values, totals)


numbers = np.random.default_rng(0).integers(-1000, 1000, 10_000, dtype=np.int32)

q = xq.Queue()
sums = q.array(numbers)
scan(q, sums)

np.testing.assert_array_equal(sums.numpy(), np.cumsum(numbers))
print(f"The prefix sums on {q.device.name} equal NumPy's.")
