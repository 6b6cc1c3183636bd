"""A histogram of bytes. Each group counts in local memory, and then adds its counts to the rest."""

import numpy as np

import crossqueue as xq

BINS = 256
GROUP = 128
GROUPS = 8


@xq.kernel
def histogram(item, data, counts):
    own = xq.local_array(BINS, np.int32)
    for level in range(item.local_id(0), BINS, GROUP):
        own[level] = 0
    xq.barrier()

    for i in range(item.global_id(0), len(data), item.global_range(0)):
        xq.atomic_add(own, data[i], 1)
    xq.barrier()

    for level in range(item.local_id(0), BINS, GROUP):
        xq.atomic_add(counts, level, own[level])


data = np.random.default_rng(0).normal(128, 30, 50_000).clip(0, 255).astype(np.uint8)

q = xq.Queue()
counts = q.zeros(BINS, np.int32)
q.parallel_for(xq.NDRange(GROUPS * GROUP, GROUP), histogram, q.array(data), counts)

np.testing.assert_array_equal(counts.numpy(), np.bincount(data, minlength=BINS))
print(f"The histogram on {q.device.name} equals NumPy's.")
