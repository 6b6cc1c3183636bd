"""The tile kernels of docs/examples/tiles.py on the CPU, beside NumPy and its BLAS.

    python tests/benchmarks/cpu_tiles.py [--only ROW ...] [--rounds N]

It prints Markdown. Both take turns on the same arrays, and ours is checked against NumPy's. Only
NumPy's products have more than one thread: for one on both sides, set CROSSQUEUE_NUM_THREADS and
OPENBLAS_NUM_THREADS to 1.
"""

import argparse
import functools
import math
import os
import runpy
import tempfile
import time
from pathlib import Path

# OpenBLAS's threads would otherwise spin for long after a call, in our time.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")

import numpy as np
from cpu import SETTLE_SECONDS, seconds_for, show_time, summary

import crossqueue as xq

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/tiles.py"))
PRODUCT_TILES = (128, 256, 64), (256, 256, 128), (256, 512, 128), (512, 512, 256)
ATTENTION_TILES = (64, 64), (128, 128), (256, 128)
PRODUCT_TARGET = 0.7


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def product(dtype):
    narrow = noise(2, 2048, 2048).astype(dtype)
    (a, b), c = narrow.astype(np.float32), np.empty((2048, 2048), np.float32)
    launches = {
        f"{rows} by {columns} by {depth}": (c.shape, (rows, columns), "product", c, *narrow, depth)
        for rows, columns, depth in PRODUCT_TILES
    }
    return c, launches, lambda: np.matmul(a, b, out=c)


def softmax():
    x, y = noise(2, 4096, 4000)

    def peer():
        np.exp(np.subtract(x, x.max(1, keepdims=True), out=y), out=y)
        return np.divide(y, y.sum(1, keepdims=True), out=y)

    return y, {f"{n} by 4096": (x.shape, (n, 4096), "softmax", y, x) for n in (1, 4)}, peer


def rms_norm():
    (x, y), weight, epsilon = noise(2, 4096, 4096), noise(4096), 1e-6

    def peer():
        scale = 1 / np.sqrt(np.vecdot(x, x)[:, None] / x.shape[1] + epsilon)
        return np.multiply(np.multiply(x, scale, out=y), weight, out=y)

    launches = {
        f"{n} by 4096": (x.shape, (n, 4096), "rms_norm", y, x, weight, epsilon) for n in (1, 4)
    }
    return y, launches, peer


def attention(causal):
    out, q, k, v = noise(4, 1, 8, 2048, 64)
    scale = 1 / math.sqrt(q.shape[3])
    hidden = np.where(np.tri(q.shape[2], dtype=bool), np.float32(0), -np.inf)

    def peer():
        for head in np.ndindex(q.shape[:2]):
            scores = (q[head] * scale) @ k[head].T
            if causal:
                scores += hidden
            scores -= scores.max(1, keepdims=True)
            out[head] = np.exp(scores, out=scores) @ v[head] / scores.sum(1, keepdims=True)
        return out

    arguments = out, q, k, v, scale
    launches = {
        f"{rows} by {step}": (q.shape, (1, 1, rows, 64), "attention", *arguments, step, causal)
        for rows, step in ATTENTION_TILES
    }
    return out, launches, peer


RACES = {
    "product": ("product, 2048³ float32", functools.partial(product, np.float32)),
    "halves": ("product, 2048³ float16, beside float32", functools.partial(product, np.float16)),
    "softmax": ("softmax, 4096 by 4000 float32", softmax),
    "rms_norm": ("RMS norm, 4096² float32", rms_norm),
    "attention": ("attention, 8 heads of 2048 by 64", functools.partial(attention, False)),
    "causal": ("the same, causal", functools.partial(attention, True)),
}


def launch(queue, shape, tile_shape, kernel, *arguments):
    queue.parallel_for(xq.TileRange(shape, tile_shape), EXAMPLE[kernel], *arguments).wait()


def race(queue, title, make, rounds):
    """Print a line for the quickest tile, as tuning would choose it."""
    out, launches, peer = make()
    expected = peer().copy()
    runs = {tile: functools.partial(launch, queue, *each) for tile, each in launches.items()}
    first_calls = {}
    for tile, run in runs.items():
        out[...] = 0
        first_calls[tile] = seconds_for(run)
        if not np.abs(out - expected).max() <= 1e-5 * np.abs(expected).max():
            raise SystemExit(f"tiles of {tile} got {title} wrong")
    samples = {name: [] for name in (*runs, "NumPy")}
    for _ in range(rounds):
        for name, run in (*runs.items(), ("NumPy", peer)):
            time.sleep(SETTLE_SECONDS)
            samples[name].append(seconds_for(run))
    times = {name: summary(each) for name, each in samples.items()}
    tile = min(runs, key=lambda tile: times[tile]["median"])
    ours, theirs = times[tile], times["NumPy"]
    ratios = (f"{theirs[kind] / ours[kind]:.2f}" for kind in ("median", "best"))
    compiling = f"{min(first_calls[name] - times[name]['median'] for name in runs):.2f} s"
    cells = title, tile, show_time(ours), show_time(theirs), *ratios, compiling
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", type=str.lower, choices=RACES, default=list(RACES))
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error(f"--rounds is {options.rounds}, and a spread needs 2 at least")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CROSSQUEUE_CACHE_DIR"] = cache
        queue = xq.Queue("host")
        print(
            f"{queue.device.name}, {len(os.sched_getaffinity(0))} processors. The float32 "
            f"product's target is {PRODUCT_TARGET} of NumPy's speed.\n"
        )
        print("| work | tile | crossqueue | NumPy | speed, by medians | by the best | compiling |")
        print("|---" * 7 + "|")
        for name in options.only:
            race(queue, *RACES[name], options.rounds)


if __name__ == "__main__":
    main()
