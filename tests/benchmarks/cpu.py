"""crossqueue on the CPU, beside C with OpenMP, Numba, PoCL and NumPy.

    python tests/benchmarks/cpu.py [--json FILE] [--only WORK ...] [--rounds N]

Contenders take turns on the same arrays, and each one's result is checked. A peer that is not
installed is reported as not measured. For PoCL, install pyopencl and PoCL itself, and if need be
name the folder of its .icd file in OCL_ICD_VENDORS.
"""

import argparse
import functools
import importlib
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
from rich.console import Console
from rich.table import Table

import crossqueue as xq

OURS, OPENMP, POCL, NUMPY = "crossqueue", "C, OpenMP", "PoCL", "NumPy"
NUMBA = ("Numba", "Numba, fastmath")
CONTENDERS = (OURS, OPENMP, *NUMBA, POCL, NUMPY)
PEERS = CONTENDERS[1:]

# Each row's title, its peers, and how many times faster than the best of them we aim to be.
ROWS = {
    "triad": ("triad, 2^25 float32", PEERS, 0.95),
    "dot": ("dot, 2^25 float32", PEERS, 0.95),
    "stencil": ("5-point stencil, 4096² float32", PEERS, 0.95),
    "functions": ("exp·log+sin, 2^22 float32", NUMBA, 5),
    "black_scholes": ("Black-Scholes, 2^22 float32", NUMBA, 5),
    "mandelbrot": ("Mandelbrot, 1024² float64", NUMBA, 4),
    "product": ("16² tiled product, 512² float32", (POCL,), 10),
    "launch": ("small launch and wait", NUMBA, 2),
    "first": ("first call in a process", NUMBA, 3),
    "next": ("first call of a later kernel", NUMBA, 3),
}
SETTLE_SECONDS = 0.02
"""Long enough for the last contender's threads to stop spinning."""
SAMPLE_SECONDS = 0.03
SLOW_SECONDS = 0.15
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
        right = np.abs(found - expected).max() <= np.abs(expected).max() * (
            1e-3 if name == "dot" else 1e-5
        )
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
    """Run one of the tasks below in a new process, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        settings = {"CROSSQUEUE_CACHE_DIR": cache}
        if threads:
            settings |= {"CROSSQUEUE_NUM_THREADS": str(threads), "OMP_NUM_THREADS": str(threads)}
        command = [sys.executable, __file__, "--child", task, contender, folder]
        return json.loads(subprocess.check_output(command, env=os.environ | settings))


def first_calls(prepare):
    """Time two new kernels. The first also pays for starting the compiler."""
    a, b, grid = np.zeros(256, np.float32), np.ones(256, np.float32), np.ones((9, 9), np.float32)
    smoothed = np.zeros_like(grid)
    times = [
        seconds_for(prepare("triad", a, b, b.copy(), 3.0)),
        seconds_for(prepare("stencil", smoothed, grid)),
    ]
    assert (a == 4).all() and np.allclose(smoothed[1:-1, 1:-1], 1)
    return times


def compute_bound(prepare):
    """Time a long Mandelbrot, and then the processor time that a pause costs."""
    out = np.zeros((1024, 1024), np.int32)
    run = prepare("mandelbrot", out, 1024)
    run()
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < 0.7:
        times.append(seconds_for(run))
    time.sleep(0.1)
    before = time.process_time()
    time.sleep(0.25)
    idle = (time.process_time() - before) / 0.25
    return {**summary(times), "idle_cores": idle, "sum": int(out.sum())}


def measure_first_calls(contenders, folder):
    names = [name for name in (OURS, *NUMBA) if name in contenders]
    rounds = [{name: in_child("first_calls", name, folder) for name in names} for _ in range(3)]
    return {
        work: {name: summary([times[name][which] for times in rounds]) for name in names}
        for which, work in enumerate(("first", "next"))
    }


def measure_scaling(contenders, folder):
    most = min(16, len(os.sched_getaffinity(0)))
    runs = {
        name: [in_child("compute_bound", name, folder, threads) for threads in (1, most)]
        for name in (OURS, OPENMP)
        if name in contenders
    }
    sums = [run["sum"] for pair in runs.values() for run in pair]
    if max(sums) > 1.001 * min(sums):
        raise SystemExit(f"the runs for scaling disagree: {sums}")
    speedups = {name: one["median"] / many["median"] for name, (one, many) in runs.items()}
    ratio = speedups[OURS] / speedups[OPENMP] if OPENMP in runs else None
    return {
        "threads": most,
        "runs": runs,
        "speedups": speedups,
        "ratio": ratio,
        "target": 0.9,
        "idle_cores": runs[OURS][1]["idle_cores"],
    }


def compared(title, times, peers, target):
    best = min((times[peer]["median"] for peer in peers if peer in times), default=None)
    ratio = best and best / times[OURS]["median"]
    return {"title": title, "seconds": times, "peers": peers, "ratio": ratio, "target": target}


def verdict(ratio, target):
    if ratio is None:
        return "not measured"
    return f"{ratio:.2f} ({'meets' if ratio >= target else 'misses'} {target})"


def show_time(times):
    if times is None:
        return "-"
    scale, unit = (1e6, "µs") if times["median"] < 1e-4 else (1e3, "ms")
    return f"{times['median'] * scale:.2f} {unit} ±{times['spread']:.0%}"


def show(report):
    table = Table("work", *CONTENDERS, "against", "times faster", title=report["machine"])
    table.caption = "Medians, with the interquartile range as a share of each."
    for row in report["rows"].values():
        against = {PEERS: "best peer", NUMBA: "best Numba"}.get(row["peers"], row["peers"][0])
        times = (show_time(row["seconds"].get(contender)) for contender in CONTENDERS)
        table.add_row(row["title"], *times, against, verdict(row["ratio"], row["target"]))
    console = Console(width=None if sys.stdout.isatty() else 190, markup=False, highlight=False)
    console.print(table)
    for work, target in (("triad", 0.9), ("functions", 3)):
        if row := report["rows"].get(work):
            ratio = compared("", row["seconds"], NUMBA, target)["ratio"]
            console.print(f"{row['title']}, against Numba's prange: {verdict(ratio, target)}")
    if scaling := report.get("scaling"):
        speedups = ", ".join(f"{name} {value:.2f}" for name, value in scaling["speedups"].items())
        console.print(
            f"Speed-up from 1 to {scaling['threads']} threads: {speedups}. Against OpenMP's: "
            f"{verdict(scaling['ratio'], scaling['target'])}. Idle workers use "
            f"{scaling['idle_cores']:.2%} of a core."
        )
    for peer, reason in report["not_measured"].items():
        console.print(f"{peer}: not measured ({reason})")


def measure(works, rounds, folder):
    contenders, missing = {OURS: load(OURS, folder)}, {}
    for peer in PEERS:
        try:
            contenders[peer] = load(peer, folder)
        except Exception as error:  # Each peer has its own way of being absent.
            missing[peer] = f"{type(error).__name__}: {error}"
    times = {work: race(work, contenders, rounds) for work in works if work in list(ROWS)[:-2]}
    if "first" in works:
        times |= measure_first_calls(contenders, folder)
    rows = {work: compared(ROWS[work][0], times[work], *ROWS[work][1:]) for work in times}
    processors = len(os.sched_getaffinity(0))
    machine = f"{xq.Queue('host').device.name}, {processors} processors, {platform.machine()}"
    report = {"machine": machine, "rows": rows, "not_measured": missing}
    if "scaling" in works:
        report["scaling"] = measure_scaling(contenders, folder)
    return report


def main():
    works = [*list(ROWS)[:-1], "scaling"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    parser.add_argument("--only", nargs="+", choices=works, default=works)
    parser.add_argument("--rounds", type=int, default=9, choices=range(2, 1000), metavar="N")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        task, contender, folder = options.child
        tasks = {"first_calls": first_calls, "compute_bound": compute_bound}
        print(json.dumps(tasks[task](load(contender, folder))))
        return
    with tempfile.TemporaryDirectory() as folder:
        report = measure(options.only, options.rounds, folder)
    show(report)
    if options.json:
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
