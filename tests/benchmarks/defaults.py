"""What the default checks and rounding cost, and how compile time grows with a kernel's length.

    python tests/benchmarks/defaults.py [--device SELECTOR] [--rounds N] [GROUP ...]

Each kernel takes turns with itself under `unchecked=True, fastmath=True`, and both results are
checked against NumPy's. Times are medians by the host's clock. The tables are Markdown.
"""

import argparse
import functools
import math
import os
import statistics
import tempfile
import time

import gpu_subjects as subjects
import numpy as np

import crossqueue as xq

RANDOM = np.random.default_rng(0)
COEFFICIENTS = tuple(n / 10 for n in range(1, 13))


@xq.kernel
def gather(i, x, places, out):
    out[i] = x[places[i]]


@xq.kernel
def periodic(index, u, out):
    i, j = index
    n, m = u.shape
    around = u[i - 1, j] + u[i + 1 - n, j] + u[i, j - 1] + u[i, j + 1 - m]
    out[i, j] = 0.2 * (u[i, j] + around)


@xq.kernel
def modular(index, u, out):
    i, j = index
    n, m = u.shape
    around = u[(i - 1) % n, j] + u[(i + 1) % n, j] + u[i, (j - 1) % m] + u[i, (j + 1) % m]
    out[i, j] = 0.2 * (u[i, j] + around)


@xq.kernel
def polynomial(i, x, out):
    total = 0.0
    for coefficient in COEFFICIENTS:
        total = total * x[i] + coefficient
    out[i] = total


@xq.kernel
def enlarge(index, image, out):
    y, x = index[0] * 0.73, index[1] * 0.61
    i, j = int(y), int(x)
    down, across = np.float32(y - i), np.float32(x - j)
    upper = image[i, j] * (1 - across) + image[i, j + 1] * across
    lower = image[i + 1, j] * (1 - across) + image[i + 1, j + 1] * across
    out[index] = upper * (1 - down) + lower * down


def floats(*shape):
    return RANDOM.random(shape, np.float32)


class Contest:
    def __init__(self, queue, rounds):
        self.queue, self.rounds = queue, rounds
        self.is_gpu = queue.device.type == "gpu"

    def row(self, work, size, kernel, arguments, out, expected, other=None, repeats=4):
        """Time a kernel beside its quickest form, or beside another. `out` is among `arguments`."""
        q = self.queue
        other = other or xq.kernel(kernel, unchecked=True, fastmath=True)
        runs = [functools.partial(q.parallel_for, size, k, *arguments) for k in (kernel, other)]
        for run in runs:
            q.fill(out, 0)
            run()
            np.testing.assert_allclose(out.numpy(), expected, rtol=2e-4, err_msg=work)
        times = [], []
        for turn in range(self.rounds):
            for side in (0, 1) if turn % 2 else (1, 0):
                run, start = runs[side], time.perf_counter()
                for _ in range(repeats):
                    run()
                q.wait()
                times[side].append((time.perf_counter() - start) / repeats * 1e6)
        low, ratio, high = statistics.quantiles([a / b for a, b in zip(*times, strict=True)])
        ours, theirs = (f"{statistics.median(each):,.{2 * (repeats > 100)}f}" for each in times)
        print(f"| {work} | {ours} | {theirs} | {ratio:.2f} ({low:.2f} to {high:.2f}) |", flush=True)

    def launches(self):
        a, places = floats(64), RANDOM.permutation(64)
        x, out, on_device = map(self.queue.array, (a, a, places))
        row = functools.partial(self.row, repeats=2000)
        row("a launch that is proved", 64, subjects.add, (x, x, out, 0), out, a + a)
        row("a launch that checks", 64, gather, (x, on_device, out), out, a[places])

    def streams(self):
        q, n = self.queue, 2**27 if self.is_gpu else 2**25
        a, b = floats(2, n)
        x, y, out, total = q.array(a), q.array(b), q.empty(n, "float32"), q.empty(1, "float32")
        self.row("triad", n, subjects.triad, (x, y, out, 3.0), out, a + 3 * b)
        summed = xq.Reduction(total, "sum")
        self.row("dot", n, subjects.dot, (x, y, summed), total, (a * b).sum(dtype="float64"))
        self.row("sum", n, subjects.add_up, (x, summed), total, a.sum(dtype="float64"))

    def stencils(self):
        q, side = self.queue, 8192 if self.is_gpu else 4096
        a = floats(side, side)
        u, out = q.array(a), q.empty(a.shape, a.dtype)
        rolled = 0.2 * (a + sum(np.roll(a, by, axis) for by in (1, -1) for axis in (0, 1)))
        inner = np.pad(rolled[1:-1, 1:-1], 1)
        self.row("five-point stencil", a.shape, subjects.five_point, (u, out), out, inner)
        work = "periodic stencil, `u[i - 1]` beside `u[(i - 1) % n]`"
        self.row(work, a.shape, periodic, (u, out), out, rolled, other=modular)
        a = floats(*(384 if self.is_gpu else 256,) * 3)
        u, out = q.array(a), q.empty(a.shape, a.dtype)
        rolled = 0.4 * a + 0.1 * sum(np.roll(a, by, axis) for by in (1, -1) for axis in range(3))
        inner = np.pad(rolled[1:-1, 1:-1, 1:-1], 1)
        self.row("seven-point stencil", a.shape, subjects.seven_point, (u, out), out, inner)

    def product(self):
        q, side = self.queue, 2048 if self.is_gpu else 512
        a, b = floats(2, side, side)
        out, size = q.empty(a.shape, a.dtype), xq.NDRange(a.shape, (subjects.TILE,) * 2)
        arguments = q.array(a), q.array(b), out
        self.row("tiled product", size, subjects.tiled_product, arguments, out, a @ b)

    def data(self):
        q, n = self.queue, 2**27 if self.is_gpu else 2**23
        values = RANDOM.integers(256, size=n, dtype=np.int32)
        arguments, counts = (q.array(values), q.empty(256, "int32")), np.bincount(values)
        self.row("histogram", n, subjects.histogram, arguments, arguments[1], counts)
        size = xq.NDRange(256 * (2048 if self.is_gpu else 16), 256)
        work = "histogram in local memory"
        self.row(work, size, subjects.local_histogram, arguments, arguments[1], counts)
        rows = 2**21 if self.is_gpu else 2**18
        starts = np.append(0, RANDOM.integers(1, 32, rows).cumsum()).astype(np.int32)
        owners = np.repeat(np.arange(rows), np.diff(starts))
        columns = ((owners + RANDOM.integers(-2048, 2048, len(owners))) % rows).astype(np.int32)
        entries, x, y = floats(len(columns)), floats(rows), q.empty(rows, "float32")
        expected = np.add.reduceat(entries * x[columns], starts[:-1], dtype="float64")
        arguments = *map(q.array, (starts, columns, entries, x)), y
        self.row("CSR product", rows, subjects.csr_product, arguments, y, expected)
        arguments = q.array(x), q.array(columns), q.empty(len(columns), "float32")
        self.row("gather", len(columns), gather, arguments, arguments[2], x[columns])

    def worst(self):
        """Kernels that do little but multiply-adds, or little but compute indices."""
        q, side = self.queue, 4096 if self.is_gpu else 1024
        a = floats(side, side)
        x, out = q.array(a.ravel()), q.empty(a.size, a.dtype)
        expected = np.polyval(COEFFICIENTS, a.ravel())
        self.row("polynomial of degree 11", a.size, polynomial, (x, out), out, expected)
        expected, out = a, q.empty(a.shape, a.dtype)
        for scale in (0.73, 0.61):
            whole, part = np.divmod(np.arange(side) * scale, 1)
            first, second = (expected[whole.astype(int) + step].T for step in (0, 1))
            expected = first * (1 - part) + second * part
        self.row("bilinear resampling", a.shape, enlarge, (q.array(a), out), out, expected)

    def compiling(self):
        print("\n| lines | of | first call, ms | for each line |\n|---|---|---|---|")
        for line, counts in (
            ("s = s * 0.5 + x[(i + {}) % 64]", (1, 20, 50, 150, 500, 1500, 5000)),
            ("s = math.sin(s + {})", (1, 4, 8, 32, 128, 1024)),
        ):
            self._first_call(line.replace("{}", "7"), 1)
            for count in counts:
                ms = 1e3 * self._first_call(line, count)
                print(
                    f"| {count} | `{line.format('k')}` | {ms:,.0f} | {ms / count:.1f} |", flush=True
                )

    def _first_call(self, line, count):
        text = "@xq.kernel\ndef long(i, x, y):\n    s = x[i]\n"
        text += "".join(f"    {line.format(k)}\n" for k in range(count)) + "    y[i] = s\n"
        names = {"xq": xq, "math": math}
        exec(text, names)
        a, expected = floats(64), np.zeros(16, np.float32)
        x, y, start = self.queue.array(a), self.queue.zeros(16, "float32"), time.perf_counter()
        self.queue.parallel_for(16, names["long"], x, y).wait()
        seconds = time.perf_counter() - start
        for i in range(16):
            names["long"].function(i, a, expected)
        np.testing.assert_allclose(y.numpy(), expected, atol=1e-3)
        return seconds


def main():
    groups = ["launches", "streams", "stencils", "product", "data", "worst", "compiling"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="host")
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("groups", nargs="*", default=groups, metavar="GROUP", help=" ".join(groups))
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {unknown.pop()!r}")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CROSSQUEUE_CACHE_DIR"] = cache
        contest = Contest(xq.Queue(options.device), options.rounds)
        print(f"{contest.queue.device.name}\n")
        print(
            "| work | by default, µs | beside, µs | ratio, with its quartiles |\n|---|---|---|---|"
        )
        for group in options.groups:
            getattr(contest, group)()


if __name__ == "__main__":
    main()
