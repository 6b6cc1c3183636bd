"""Random array programs give NumPy's bits, whether they run eagerly, fused, or from a graph."""

import contextlib
import operator
import random

import numpy as np

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.runtime.fusion import rows
from crossqueue.testing._random_seeds import in_batches

NAMES, LENGTH = 5, 24
BINARY = (operator.add, operator.sub, operator.mul)
IN_PLACE = (operator.iadd, operator.isub, operator.imul)
VIEWS = (
    lambda x: x,
    lambda x: x,
    lambda x: x,
    lambda x: x[::-1],
    lambda x: x[..., ::-1],
    lambda x: x.T,
    lambda x: x[1:],
    lambda x: x[:-1],
    lambda x: x[..., ::2],
    lambda x: x[..., 1::2],
    lambda x: x[..., :1],
    lambda x: x[-1, ...],
    lambda x: x[None, 0, ...],
)


@xq.kernel
def own(index, out, x, gain=1):
    out[index] = out[index] - x[index] * gain


@xq.kernel
def previous(index, out, x):
    i, j = index
    out[i, j] = x[i, j] + x[i, j - 1]


@xq.kernel
def mirrored(index, out, x):
    i, j = index
    out[out.shape[0] - 1 - i, j] = x[i, j]


def launch(kernel, out, x, **keywords):
    if isinstance(out, xq.Array):
        out.queue.parallel_for(out.shape, kernel, out, x, **keywords)
    else:
        for index in np.ndindex(out.shape):
            kernel.function(index, out, x, **keywords)


def step(rng, looks, folds):
    """Give a function that changes a list of arrays, which may be NumPy's or ours."""
    a, b, c = (rng.randrange(NAMES) for _ in range(3))
    u, v, w = (rng.choice(VIEWS) for _ in range(3))
    f, g, h, number = *rng.choices(BINARY, k=2), rng.choice(IN_PLACE), rng.randint(1, 3)
    axis, kernel = rng.choice((None, 0, -1)), rng.choice((own, own, previous, mirrored))

    def expression(x, m):
        x[a] = g(w(f(u(x[b]), v(x[c]))), number)

    def twice(x, m):
        t = f(u(x[b]), number)
        x[a] = m.where(v(t) > w(t), v(t), -x[c])

    def pieces(x, m):
        t = m.empty_like(x[b])
        u(t)[...] = f(u(x[b]), number)
        if axis is None:
            t[...] = x[c]
        x[a] = (v(t) if axis is None else v(u(t))) + 1

    def view(x, m):
        x[a] = u(x[b])

    def reshaped(x, m):
        x[a] = m.reshape(u(x[b]) + number, (2, -1)) - 1

    def update(x, m):
        h(u(x[a]), f(v(x[b]), number) if number > 1 else v(x[b]))

    def assignment(x, m):
        u(x[a])[...] = v(x[b]) if number > 1 else number

    def swap(x, m):
        first, last = (0,) * x[a].ndim, (-1,) * x[b].ndim
        x[a][first], x[b][last] = x[b][last], x[a][first]

    def reduction(x, m):
        t = f(u(x[b]), x[c])
        x[a] = t - m.max(t, axis=axis, keepdims=True)

    def along_rows(x, m):
        t = f(x[b], u(x[c]))
        name = ("argmin", "min", "sum" if t.dtype.kind == "i" else "max")[number - 1]
        found = m.astype(getattr(m, name)(t, axis=-1), t.dtype) * number
        if axis is None:
            x[a] = g(v(t), found if kernel is previous else found[:, None])
        else:
            h(x[a][:, :1] if axis else x[a], found[:, None])

    def user(x, m):
        out, source = u(x[a]), v(x[b]) if number > 1 else w(x[b] * x[c])
        if m is np and (out.shape != source.shape or np.shares_memory(out, source)):
            raise ValueError("it would race")
        launch(kernel, out, source, **({"gain": number} if kernel is own and axis else {}))

    def export(x, m):
        if m is np or x[a].device.has("pageable_memory"):
            np.asarray(u(x[a]))[...] = number
        else:
            u(x[a])[...] = np.full((), number)

    def look(x, m):
        x.append(np.array(u(x[a])))

    others = (twice, pieces, view, reshaped, assignment, swap, reduction) + (export, look) * looks
    choices = (expression, update, user) * 3 + others + (along_rows,) * (30 if folds else 1)
    return rng.choice(choices)


def fresh(dtype, shape):
    values = np.random.default_rng(0).integers(-9, 9, (NAMES, *shape))
    return [
        each.astype(dtype) / dtype(7) if dtype is np.float32 else each.astype(dtype)
        for each in values
    ]


def run(steps, arrays, namespace):
    with np.errstate(all="ignore"):
        for change in steps:
            change(arrays, namespace)
    return arrays


def program(seed, dtype, shape, looks, folds):
    """Keep the steps that NumPy takes, and that leave matrices of finite values."""
    rng, steps = random.Random(seed), []
    while len(steps) < LENGTH // (1 + 2 * folds):
        candidate = step(rng, looks, folds)
        with contextlib.suppress(ValueError, IndexError, TypeError):
            arrays = run([*steps, candidate], fresh(dtype, shape), np)[:NAMES]
            if all(x.ndim == 2 and x.size > 3 and np.isfinite(x).all() for x in arrays):
                steps.append(candidate)
    return steps


def check(queue, seed, shape, folds):
    dtype, recorded = (np.int32, np.float32)[seed % 2], seed % 3 == 0
    steps = program(seed, dtype, shape, not recorded, folds)
    expected = run(steps, fresh(dtype, shape), np)
    fused = queue.record if recorded else xq.fuse
    for scope in (fused,) if folds else (contextlib.nullcontext, fused):
        arrays = [queue.array(each) for each in fresh(dtype, shape)]
        with scope() as graph:
            run(steps, arrays, xp)
        if graph is not None:
            graph.launch()
        for got, wanted in zip(arrays, expected, strict=True):
            np.testing.assert_array_equal(np.asarray(got), wanted, f"seed {seed}", strict=True)


@in_batches(3, 3)
def test_random_array_programs(queue, batch):
    for seed in batch:
        check(queue, seed, (4, 6), folds=False)


@in_batches(2, 2)
def test_random_programs_of_rows(queue, batch, monkeypatch):
    if queue.device.type == "cpu" and queue.backend != "debug":
        monkeypatch.setattr(rows, "lanes_of", lambda _: rows.Lanes(queue.device.subgroup_size, 32))
    for seed in batch:
        check(queue, seed, ((12, 12), (3, 37), (9, 9), (2, 140), (5, 4))[seed % 5], folds=True)
