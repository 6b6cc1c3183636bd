"""Recovers a plate's conductivity from its temperatures at two times. It writes conductivity.png.

Only the forward step is written. A tape gives the gradient, through two buffers that are swapped.
"""

import sys

import numpy as np
from PIL import Image

import crossqueue as xq
import crossqueue.array_api as xp

DT = 0.1
SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1))


@xq.kernel
def diffuse(index, new, u, k):
    (i, j), n = index, len(u)
    flux = 0.0
    for di, dj in SIDES:
        there = (i + di) % n, (j + dj) % n
        flux += 0.5 * (k[index] + k[there]) * (u[there] - u[index])
    new[index] = u[index] + DT * flux


def simulate(start, k, steps):
    u, new = start.copy(), xp.empty_like(start)
    for _ in range(steps):
        u.queue.parallel_for(u.shape, diffuse, new, u, k)
        u, new = new, u
    return u


def misfit(k, start, seen, steps):
    """Many conductivities fit one experiment, so a rough one costs a little."""
    roughness = sum(xp.sum(xp.diff(k, axis=axis) ** 2) for axis in (0, 1))
    return xp.sum((simulate(start, k, steps) - seen) ** 2) + 0.003 * roughness


def fit(start, seen, steps, rounds):
    """Descend with momentum. Give the conductivity, and each round's loss."""
    k, velocity, losses = xp.full_like(start, 0.3), xp.zeros_like(start), []
    for _ in range(rounds):
        with xq.Tape() as tape:
            loss = misfit(k, start, seen, steps)
        velocity = 0.9 * velocity - 0.05 * tape.gradient(loss, k)
        k = xp.clip(k + velocity, 0.05, 1)
        losses.append(float(loss))
    return k, losses


if __name__ == "__main__":
    q, rng = xq.Queue(), np.random.default_rng(0)
    n, steps, rounds = (6, 2, 6) if "--small" in sys.argv else (96, 8, 200)
    y, x = np.mgrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    ring, spot = abs(np.hypot(x + 0.2, y) - 0.45) < 0.12, np.hypot(x - 0.6, y - 0.55) < 0.22
    truth = q.array(0.3 + 0.3 * ring - 0.2 * spot, "float32")
    start = q.array(rng.standard_normal((n, n)), "float32")
    seen = simulate(start, truth, steps)

    k, losses = fit(start, seen, steps, rounds)
    assert losses[-1] < losses[0] / 2
    fields = np.hstack([0.3 + seen.numpy() / 6, truth.numpy(), k.numpy()])
    picture = Image.fromarray(np.uint8(255 * np.clip(fields / 0.7, 0, 1)))
    picture.resize((9 * n, 3 * n), Image.Resampling.NEAREST).save("conductivity.png")
    print(f"The misfit fell from {losses[0]:.3g} to {losses[-1]:.3g}, on {q.device.name}.")
