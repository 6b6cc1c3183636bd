"""A tape's reverse pass of a heat equation, beside one that is derived by hand, and Warp's.

    python tests/benchmarks/gradients.py [SELECTOR]

It prints Markdown. The contenders take turns, after their gradients have been compared. Warp is
left out if it is not installed.
"""

import gc
import importlib.util
import statistics
import sys
import time

import numpy as np

import crossqueue as xq
import crossqueue.array_api as xp

N, STEPS, DT = 2048, 40, 0.1
SIDES = ((1, 0), (-1, 0), (0, 1), (0, -1))
ROUNDS = 7


@xq.kernel
def diffuse(index, new, u, k):
    i, j = index
    flux = 0.0
    for di, dj in SIDES:
        there = (i + di) % N, (j + dj) % N
        flux += 0.5 * (k[index] + k[there]) * (u[there] - u[index])
    new[index] = u[index] + DT * flux


@xq.kernel
def diffuse_adjoint(index, u_bar, k_bar, new_bar, u, k):
    i, j = index
    to_u, to_k = 0.0, 0.0
    for di, dj in SIDES:
        there = (i + di) % N, (j + dj) % N
        to_u += 0.5 * (k[index] + k[there]) * (new_bar[there] - new_bar[index])
        to_k += 0.5 * (u[there] - u[index]) * (new_bar[index] - new_bar[there])
    u_bar[index] = new_bar[index] + DT * to_u
    k_bar[index] += DT * to_k


def by_hand(q, start, k, seen, steps):
    """Each contender runs the forward pass, and gives its reverse pass."""
    history = q.empty((steps + 1, N, N), k.dtype)
    q.copy(history[0], start)
    for t in range(steps):
        q.parallel_for((N, N), diffuse, history[t + 1], history[t], k)

    def reverse():
        a, b, k_bar = history[steps] - seen, xp.empty_like(k), xp.zeros_like(k)
        for t in reversed(range(steps)):
            q.parallel_for((N, N), diffuse_adjoint, b, k_bar, a, history[t], k)
            a, b = b, a
        return k_bar

    return reverse


def by_tape(q, start, k, seen, steps):
    u, new = start.copy(), xp.empty_like(start)
    with xq.Tape() as tape:
        for _ in range(steps):
            q.parallel_for((N, N), diffuse, new, u, k)
            u, new = new, u
        loss = 0.5 * xp.sum((u - seen) ** 2)
    return lambda: tape.gradient(loss, k)


def by_warp(q, start, k, seen, steps):
    import warp as wp

    wp.config.log_level = wp.LOG_WARNING
    real = wp.float64 if k.dtype == np.float64 else wp.float32
    field = wp.array2d(dtype=real)

    @wp.func
    def flux(u: field, k: field, i: int, j: int, a: int, b: int):
        return real(0.5) * (k[i, j] + k[a, b]) * (u[a, b] - u[i, j])

    @wp.kernel(module="unique")
    def step(out: field, u: field, k: field):
        i, j = wp.tid()
        total = flux(u, k, i, j, (i + 1) % N, j) + flux(u, k, i, j, (i + N - 1) % N, j)
        total += flux(u, k, i, j, i, (j + 1) % N) + flux(u, k, i, j, i, (j + N - 1) % N)
        out[i, j] = u[i, j] + real(wp.static(DT)) * total

    device = "cpu" if q.device.type == "cpu" else "cuda:0"
    own = wp.array(k.numpy(), device=device, requires_grad=True)
    history = [wp.array(start.numpy(), device=device, requires_grad=True) for _ in range(steps + 1)]
    with wp.Tape() as tape:
        for t in range(steps):
            wp.launch(step, (N, N), [history[t + 1], history[t], own], device=device)
    seed = wp.array(history[-1].numpy() - seen.numpy(), device=device)

    def reverse():
        tape.backward(grads={history[-1]: seed})
        wp.synchronize()
        return own.grad

    return reverse


def seconds(q, function):
    q.wait()
    start = time.perf_counter()
    function()
    q.wait()
    return time.perf_counter() - start


def problem(q, dtype):
    rng = np.random.default_rng(0)
    fields = rng.standard_normal((N, N)), rng.uniform(0.2, 0.5, (N, N)), rng.standard_normal((N, N))
    return [q.array(each, dtype) for each in fields]


def compare(q, dtype):
    arrays, contenders = problem(q, dtype), [by_hand, by_tape]
    contenders += [by_warp] * bool(importlib.util.find_spec("warp"))
    reverses = [each(q, *arrays, STEPS) for each in contenders]
    expected, *others = (reverse().numpy().copy() for reverse in reverses)
    for other in others:
        np.testing.assert_allclose(other, expected, rtol=0, atol=1000 * np.finfo(dtype).eps)
    rounds = [[seconds(q, reverse) for reverse in reverses] for _ in range(ROUNDS)]
    hand, ours, *warp = (statistics.median(column) for column in zip(*rounds, strict=True))
    over_warp = f"{ours / warp[0]:.3f}" if warp else ""
    print(f"| {dtype} | {1e3 * ours:.1f} ms | {ours / hand:.2f} | {over_warp} |", flush=True)


def held_bytes():
    gc.collect()
    storages = (each for each in gc.get_objects() if type(each).__name__ == "Storage")
    return sum(each.block.nbytes for each in storages if each.block)


def grow(q):
    """Time both passes together, and count the memory that the tape holds between them."""
    arrays, found = problem(q, "float32"), []
    for steps in (STEPS // 2, 5 * STEPS):
        before, reverse = held_bytes(), by_tape(q, *arrays, steps)
        nbytes = held_bytes() - before
        del reverse
        times = [seconds(q, lambda steps=steps: by_tape(q, *arrays, steps)()) for _ in range(5)]
        found.append((statistics.median(times), nbytes))
    times, memory = (many / few for few, many in zip(*found, strict=True))
    print(f"\nTen times the steps take {times:.1f} times the time and {memory:.1f} the memory.")


if __name__ == "__main__":
    queue = xq.Queue(*sys.argv[1:])
    print(f"{STEPS} steps over {N}², on {queue.device.name}\n")
    print("| | the reverse pass | over the hand-written one | over Warp's |\n|---|---|---|---|")
    for name in ("float64", "float32"):
        compare(queue, name)
    grow(queue)
