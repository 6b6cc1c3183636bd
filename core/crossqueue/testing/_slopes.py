"""Gradients by central differences of NumPy's results, to check a tape's against."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import crossqueue as xq

_STEP = 1e-6


def slopes(function: Callable[..., Any], inputs: Sequence[Any], seed: Any) -> list[NDArray[Any]]:
    """Differentiate the real part of `sum(conj(seed) * function(*inputs))`, by each part."""
    found = []
    for number, given in enumerate(inputs):
        found.append(slope := np.zeros_like(given))
        for index in np.ndindex(given.shape):
            for unit in (1, 1j)[: 1 + np.iscomplexobj(given)]:
                for sign in (1, -1):
                    moved = [each.copy() for each in inputs]
                    moved[number][index] += sign * unit * _STEP
                    slope[index] += sign * unit * np.vdot(seed, function(*moved)).real / (2 * _STEP)
    return found


def check_gradients(
    queue: xq.Queue, on_device: Callable[..., Any], in_numpy: Callable[..., Any], *inputs: Any
) -> None:
    arrays = [queue.array(each) for each in inputs]
    with xq.Tape() as tape:
        result = on_device(*arrays)
    expected = np.asarray(in_numpy(*(each.copy() for each in inputs)))
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-9, atol=1e-12)
    seed = values(expected.shape, 99, is_complex=np.iscomplexobj(expected))
    gradients = tape.gradient(result, arrays, seed=seed)
    for gradient, slope in zip(gradients, slopes(in_numpy, inputs, seed), strict=True):
        np.testing.assert_allclose(gradient.numpy(), slope, rtol=2e-6, atol=2e-7, strict=True)


def values(shape: Any, seed: int = 0, *, is_complex: bool = False) -> NDArray[Any]:
    """Give numbers from 0.5 to 1.5, of either sign."""
    rng = np.random.default_rng(seed)
    parts = [rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape) for _ in range(2)]
    return np.array(parts[0] + 1j * parts[1] if is_complex else parts[0])
