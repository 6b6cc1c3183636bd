"""One time step of the heat equation, as a kernel and in NumPy. Edges keep their temperature."""

from typing import Any

import numpy as np

import crossqueue as xq

RATE = 0.2
"""The explicit scheme is stable up to 0.25."""


@xq.kernel
def diffuse(index: tuple[int, int], new: Any, old: Any) -> None:
    i, j = index
    if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
        around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
        new[i, j] = RATE * around + (1 - 4 * RATE) * old[i, j]


def diffuse_in_numpy(new: Any, old: Any) -> None:
    inner = new[1:-1, 1:-1]
    np.add(old[:-2, 1:-1], old[2:, 1:-1], out=inner)
    inner += old[1:-1, :-2]
    inner += old[1:-1, 2:]
    inner *= RATE
    inner += (1 - 4 * RATE) * old[1:-1, 1:-1]
