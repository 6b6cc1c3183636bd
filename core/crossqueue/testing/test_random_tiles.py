"""Seeded random tile kernels leave what CPython and NumPy leave, running their source.

CROSSQUEUE_TEST_KERNELS is how many to run, and CROSSQUEUE_TEST_SEED the first one's seed.
"""

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._random_seeds import in_batches
from crossqueue.testing._random_tiles import TILES, make_tile_case
from crossqueue.testing._tiles import run_plainly, run_tiles

# The remedy where the compiler cannot follow which tiles share memory.
DESIGNED_REFUSAL = ".copy()"


def report(case, problem):
    lines = (f"{number:4} {line}" for number, line in enumerate(case.source.splitlines(), 1))
    return "\n".join(
        [
            f"seed {case.seed}, {', '.join(case.layouts)} arguments; to run it alone, "
            f"set CROSSQUEUE_TEST_SEED={case.seed} CROSSQUEUE_TEST_KERNELS=1",
            problem,
            *lines,
        ]
    )


@in_batches(default_count=8, size=4)
def test_random_tile_kernels_agree_with_numpy(queue, batch):
    reports, refused = [], []
    for case in map(make_tile_case, batch):
        right = run_plainly(TILES, case.kernel, *case.arguments)[0]
        try:
            got = run_tiles(queue, TILES, case.kernel, *case.arguments)[0]
        except xq.Error as error:
            remedy = str(error).splitlines()[-1]
            is_designed = isinstance(error, xq.CompileError) and DESIGNED_REFUSAL in remedy
            (refused if is_designed else reports).append(report(case, str(error)))
            continue
        if wrong := np.flatnonzero((got != right).any(axis=(0, 2, 3, 4))).tolist():
            reports.append(report(case, f"these differ: {', '.join(f'v{n}' for n in wrong)}"))
    if len(refused) > 1 + len(batch) // 2:
        reports += refused
    if reports:
        pytest.fail("\n\n".join(reports), pytrace=False)
