"""crossqueue on the CPU, beside C with OpenMP, Numba, PoCL and NumPy.

    python tests/benchmarks/cpu.py [--only ROW ...] [--rounds N] [--json FILE]

It prints Markdown. Contenders take turns on the same arrays, and each one's result is checked. A
peer that is not installed is reported as not measured. For PoCL, install pyopencl and PoCL itself,
and if need be name the folder of its .icd file in OCL_ICD_VENDORS.
"""

import argparse
import compileall
import functools
import importlib
import itertools
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# OpenBLAS's threads would otherwise spin for long after a call, in the next contender's time.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")

import numpy as np

import crossqueue as xq

OURS, OPENMP, POCL, NUMPY = "crossqueue", "C, OpenMP", "PoCL", "NumPy"
NUMBA = ("Numba", "Numba, fastmath")
CONTENDERS = (OURS, OPENMP, *NUMBA, POCL, NUMPY)
PEERS = CONTENDERS[1:]

# Each row's title, its peers, and how many times faster than the best of them we aim to be.
RACES = {
    "triad": ("triad, 2^25 float32", PEERS, 0.95),
    "dot": ("dot, 2^25 float32", PEERS, 0.95),
    "stencil": ("5-point stencil, 4096² float32", PEERS, 0.95),
    "functions": ("exp·log+sin, 2^22 float32", NUMBA, 5),
    "black_scholes": ("Black-Scholes, 2^22 float32", NUMBA, 5),
    "mandelbrot": ("Mandelbrot, 1024² float64", NUMBA, 4),
    "product": ("16² tiled product, 512² float32", (POCL,), 10),
    "launch": ("small launch and wait", NUMBA, 2),
}
FIRST_CALLS = ("first call of a process's first kernel", "first call of a later kernel")
SCALED = {"nbody": "N-body, 2^14 float32", "mandelbrot": "Mandelbrot, 1024² float64"}
SCALED_THREADS = 16
MAX_LOAD = 0.15
SETTLE_SECONDS = 0.02
"""Long enough for the last contender's threads to stop spinning."""
SAMPLE_SECONDS = 0.03
SLOW_SECONDS = 0.1
"""A contender that takes longer than this is timed three times only."""


def arguments_of(work):
    """Give the output, and then the inputs."""
    generator = np.random.default_rng(1)

    def uniform(shape, low=0.0, high=1.0):
        return low + (high - low) * generator.random(shape, np.float32)

    def zeros(shape):
        return np.zeros(shape, np.float32)

    match work:
        case "triad" | "launch":
            size = 2**25 if work == "triad" else 256
            return zeros(size), uniform(size), uniform(size), 3.0
        case "dot":
            return zeros(1), uniform(2**25, -1, 1), uniform(2**25, -1, 1)
        case "stencil":
            return zeros((4096, 4096)), uniform((4096, 4096))
        case "functions":
            return zeros(2**22), uniform(2**22, 0.5, 5)
        case "black_scholes":
            inputs = uniform(2**22, 5, 30), uniform(2**22, 1, 100), uniform(2**22, 0.25, 10)
            return zeros(2**22), *inputs, 0.02, 0.3
        case "mandelbrot":
            return np.zeros((1024, 1024), np.int32), 256
        case "nbody":
            return zeros(2**14), uniform(2**14, -1, 1)
        case "product":
            return zeros((512, 512)), uniform((512, 512)), uniform((512, 512))


def kernels(name):
    return importlib.import_module(f"cpu_kernels.with_{name}")


def load(contender, folder):
    """Give a contender's `prepare(name, out, *inputs)`."""
    if contender == OURS:
        return functools.partial(kernels("crossqueue").prepare, xq.Queue("host"))
    if contender == OPENMP:
        return functools.partial(kernels("openmp").prepare, kernels("openmp").build(folder))
    if contender == POCL:
        return functools.partial(kernels("pocl").prepare, kernels("pocl").build())
    if contender == NUMPY:
        return kernels("numpy").prepare
    return functools.partial(kernels("numba").prepare, contender != NUMBA[0])


def right_answer(name, out, *inputs):
    expected = np.zeros(out.shape)
    wide = [value.astype(float) if isinstance(value, np.ndarray) else value for value in inputs]
    kernels("numpy").prepare(name, expected, *wide)()
    return expected.astype(out.dtype)


def check(name, contender, found, expected):
    if name == "mandelbrot":
        # A fused multiply-add changes the fate of a few points at the set's edge.
        right = np.mean(found == expected) > 0.999
    else:
        tolerance = 1e-3 if name in ("dot", "nbody") else 1e-5  # These are long sums in float32.
        right = np.abs(found - expected).max() <= tolerance * np.abs(expected).max()
    if not right:
        raise SystemExit(f"{contender} got {name} wrong")


def seconds_for(run, repeats=1):
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    return (time.perf_counter() - start) / repeats


def summary(samples):
    low, _, high = statistics.quantiles(samples, n=4, method="inclusive")
    median = statistics.median(samples)
    return {"median": median, "spread": (high - low) / median, "best": min(samples)}


def race(work, contenders, rounds):
    """Check each contender's result, and then time them in turn."""
    name = "triad" if work == "launch" else work
    out, *inputs = arguments_of(work)
    expected = right_answer(name, out, *inputs)
    runs, estimates = {}, {}
    for contender, prepare in contenders.items():
        if run := prepare(name, out, *inputs):
            out[...] = 0
            run()
            check(name, contender, out, expected)
            runs[contender], estimates[contender] = run, seconds_for(run)
    samples = {contender: [] for contender in runs}
    for turn in range(rounds):
        for contender, run in runs.items():
            if estimates[contender] > SLOW_SECONDS:
                samples[contender] += [seconds_for(run)] if turn < 3 else []
                continue
            time.sleep(SETTLE_SECONDS)
            repeats = max(1, int(SAMPLE_SECONDS / estimates[contender]))
            estimates[contender] = seconds_for(run, max(1, repeats // 4))
            samples[contender].append(seconds_for(run, repeats))
    return {contender: summary(times) for contender, times in samples.items()}


def in_child(task, contender, folder, threads=None):
    """Run one of `CHILD_TASKS` in a new process, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"CROSSQUEUE_CACHE_DIR": cache}
        if threads:
            settings |= {"CROSSQUEUE_NUM_THREADS": str(threads), "OMP_NUM_THREADS": str(threads)}
        command = [sys.executable, __file__, "--child", task, contender, folder]
        return json.loads(subprocess.check_output(command, env=os.environ | settings))


def first_calls(prepare, folder):
    """Time two new kernels. The first also pays for starting the compiler."""
    a, b, grid = np.zeros(256, np.float32), np.ones(256, np.float32), np.ones((9, 9), np.float32)
    smoothed = np.zeros_like(grid)
    times = [
        seconds_for(prepare("triad", a, b, b.copy(), 3.0)),
        seconds_for(prepare("stencil", smoothed, grid)),
    ]
    assert (a == 4).all() and np.allclose(smoothed[1:-1, 1:-1], 1)
    return times


def compute_bound(prepare, folder):
    """Time each of `SCALED`, and then the processor time that a pause costs."""
    figures = {}
    for name in SCALED:
        out, *inputs = arguments_of(name)
        run = prepare(name, out, *inputs)
        run()
        check(name, "a run for scaling", out, np.load(Path(folder, f"{name}.npy")))
        times, start = [], time.perf_counter()
        while len(times) < 3 or time.perf_counter() - start < 0.5:
            times.append(seconds_for(run))
        figures[name] = summary(times)
    time.sleep(0.05)
    before = time.process_time()
    time.sleep(0.25)
    return {**figures, "idle_cores": (time.process_time() - before) / 0.25}


CHILD_TASKS = {task.__name__: task for task in (first_calls, compute_bound)}


def show_time(times):
    scale, unit = (1e6, "µs") if times["median"] < 1e-4 else (1e3, "ms")
    value = times["median"] * scale
    return (
        f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit} ±{times['spread']:.0%}"
    )


def row(title, cells, result, target, met, **figures):
    """Give a line of the table. `met` is None where it cannot be told."""
    verdict = "not measured" if met is None else "met" if met else "missed"
    line = {"title": title, "cells": cells, "result": result, "target": target, "verdict": verdict}
    return line | figures


def compared(title, times, peers, target):
    cells = {contender: show_time(figures) for contender, figures in times.items()}
    present = [peer for peer in peers if peer in times]
    against = {PEERS: "the best peer", NUMBA: "Numba"}.get(peers, peers[0])
    goal = f"{target} times {against}"
    if not present:
        return row(title, cells, f"{against} is missing", goal, None, seconds=times)
    ratio = min(times[peer]["median"] for peer in present) / times[OURS]["median"]
    return row(
        title, cells, f"{ratio:.2f} times", goal, ratio >= target, seconds=times, ratio=ratio
    )


def first_call_rows(contenders, folder):
    names = [name for name in (OURS, *NUMBA) if name in contenders]
    rounds = [{name: in_child("first_calls", name, folder) for name in names} for _ in range(3)]
    for which, title in enumerate(FIRST_CALLS):
        times = {name: summary([turn[name][which] for turn in rounds]) for name in names}
        yield compared(title, times, NUMBA, 3)


def scaling_rows(contenders, folder):
    most = min(SCALED_THREADS, len(os.sched_getaffinity(0)))
    for work in SCALED:
        np.save(Path(folder, f"{work}.npy"), right_answer(work, *arguments_of(work)))
    runs = {
        name: [in_child("compute_bound", name, folder, threads) for threads in (1, most)]
        for name in (OURS, OPENMP)
        if name in contenders
    }
    for work, title in SCALED.items():
        times = {name: [run[work] for run in pair] for name, pair in runs.items()}
        gains = {name: one["median"] / many["median"] for name, (one, many) in times.items()}
        cells = {
            name: f"{gains[name]:.1f} ({' to '.join(map(show_time, pair))})"
            for name, pair in times.items()
        }
        ratio = gains[OURS] / gains[OPENMP] if OPENMP in gains else None
        result = "OpenMP is missing" if ratio is None else f"{ratio:.2f} times"
        met = ratio and ratio >= 0.9
        if most < SCALED_THREADS:
            result, met = f"{result}, with only {most} processors", None
        title = f"speed-up from 1 to {most} threads: {title}"
        goal = f"0.9 times OpenMP's, at {SCALED_THREADS}"
        yield row(title, cells, result, goal, met, seconds=times, ratio=ratio)
    idle = {name: many["idle_cores"] for name, (_, many) in runs.items()}
    cells = {name: f"{share:.2%}" for name, share in idle.items()}
    # The sleeping thread's own system calls take a little.
    yield row("idle workers' use of a core", cells, cells[OURS], "none", idle[OURS] < 0.005)


def import_rows(contenders, folder):
    code = (
        "import time, numpy; start = time.perf_counter(); import crossqueue;"
        "print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-c", code]
    times = summary([float(subprocess.check_output(command)) for _ in range(7)])
    cells = {OURS: show_time(times)}
    met = times["median"] <= 0.05
    yield row("import, beyond NumPy", cells, cells[OURS], "50 ms at most", met, seconds=times)


def growth_rows(contenders, folder):
    out, x = arguments_of("functions")
    sizes = [4 * 10**power for power in range(1, 7)]
    runs = [contenders[OURS]("functions", out[:size], x[:size]) for size in sizes]
    samples = [[] for _ in sizes]
    for _ in range(15):
        for size, run, times in zip(sizes, runs, samples, strict=True):
            run()
            times.append(seconds_for(run, min(200, sizes[-1] // size)))
    check("functions", OURS, out[: sizes[-1]], right_answer("functions", out, x)[: sizes[-1]])
    times = list(map(summary, samples))
    pairs = list(itertools.pairwise(times))
    steps = [large["median"] / small["median"] for small, large in pairs]
    spreads = [(small["spread"] + large["spread"]) / 2 for small, large in pairs]
    figures = list(zip(steps, spreads, strict=True))
    cells = {OURS: ", ".join(f"{step:.2f} ±{spread:.0%}" for step, spread in figures)}
    title = "cost of each tenfold range, from 40 to 4,000,000: exp·log+sin"
    worst, spread = max(figures)
    result = f"{worst:.2f} times ±{spread:.0%} at worst"
    yield row(title, cells, result, "10 times at most", worst <= 10, seconds=times, ratio=worst)


OTHER_ROWS = {
    "first": first_call_rows,
    "scaling": scaling_rows,
    "import": import_rows,
    "growth": growth_rows,
}


def others_seconds():
    """Give the processor time that all other programs have had, up to a constant."""
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def measure(works, rounds, folder):
    contenders, missing = {OURS: load(OURS, folder)}, {}
    for peer in PEERS:
        try:
            contenders[peer] = load(peer, folder)
        except Exception as error:  # Each peer has its own way of being absent.
            missing[peer] = " ".join(f"{type(error).__name__}: {error}".split())
    for package in ("crossqueue", "crossqueue_host"):
        # pip gives a package its bytecode, unless the install is editable.
        compileall.compile_dir(importlib.import_module(package).__path__[0], quiet=2)
    rows, start, others = [], time.perf_counter(), others_seconds()
    for work in works:
        print(f"measuring {work}", file=sys.stderr)
        if work in RACES:
            title, peers, target = RACES[work]
            rows.append(compared(title, race(work, contenders, rounds), peers, target))
        else:
            rows += OTHER_ROWS[work](contenders, folder)
    processors = len(os.sched_getaffinity(0))
    machine = f"{xq.Queue('host').device.name}, {processors} processors, {platform.machine()}"
    busy = max(0, others_seconds() - others) / (time.perf_counter() - start)
    return {"machine": machine, "load": busy, "rows": rows, "missing": missing}


def show(report):
    print(
        f"{report['machine']}. Medians, each with its interquartile range as a share of it. "
        '"Numba" in a target is the faster of its two modes.\n'
    )
    lines = [["work", *CONTENDERS, "result", "target", ""], ["---"] * (len(CONTENDERS) + 4)]
    for line in report["rows"]:
        cells = (line["cells"].get(contender, "") for contender in CONTENDERS)
        lines.append([line["title"], *cells, line["result"], line["target"], line["verdict"]])
    for line in lines:
        print(f"| {' | '.join(line)} |")
    if report["load"] > MAX_LOAD:
        print(
            f"\nOther programs kept {report['load']:.1f} processors busy meanwhile. That slows "
            "OpenMP and Numba most, so run this again on an idle machine."
        )
    for peer, reason in report["missing"].items():
        print(f"\n{peer} was not measured ({reason}).")


def main():
    works = [*RACES, *OTHER_ROWS]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", type=str.lower, choices=works, default=works)
    parser.add_argument("--rounds", type=int, default=7, help="turns for each contender")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error(f"--rounds is {options.rounds}, and a spread needs 2 at least")
    if options.child:
        task, contender, folder = options.child
        print(json.dumps(CHILD_TASKS[task](load(contender, folder), folder)))
        return
    with tempfile.TemporaryDirectory() as folder:
        report = measure(options.only, options.rounds, folder)
    show(report)
    if options.json:
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
