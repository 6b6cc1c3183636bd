"""The tile kernels of docs/examples/tiles.py on an NVIDIA GPU, against cuBLAS, PyTorch and Triton.

    python tests/benchmarks/gpu_tiles.py [--trials] [WORD ...]

Words choose the cases whose names have one. Every side is tuned, checked, and then timed as a CUDA
graph of its launches, in turns. `--trials` shows what each of our choices took.
"""

import concurrent.futures
import contextlib
import functools
import inspect
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import gpu_tiles_triton as peers
import torch
import torch.nn.functional as F
import triton
from torch.nn.attention import SDPBackend, sdpa_kernel

import crossqueue as xq

sys.path.insert(0, str(Path(__file__).parents[2] / "docs" / "examples"))
import tiles

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
ROUNDS = 5
GRAPH_SECONDS = 0.005
FAST_SOFTMAX = xq.kernel(fastmath=True)(tiles.softmax.function)


class Case(NamedTuple):
    ours: object
    choices: dict
    arguments: tuple
    """The first is the result."""
    expected: object
    peers: dict
    """For each, the launches that it is tuned among. One that returns nothing writes the result."""


def noise(*shape, dtype=HALF):
    return torch.randn(shape, device="cuda").to(dtype)


def product(m, n, k, dtype=HALF, turned=""):
    a = noise(k, m, dtype=dtype).T if "a" in turned else noise(m, k, dtype=dtype)
    b = noise(n, k, dtype=dtype).T if "b" in turned else noise(k, n, dtype=dtype)
    c = noise(m, n, dtype=dtype)
    choices = {"rows": (128, 256), "columns": (128, 256), "depth": (64,)}
    if m <= 1024:
        choices = {
            "rows": (16, 64) if m <= 16 else (64, 128),
            "columns": (64, 128),
            "depth": (64, 128),
        }
    others = {"cuBLAS": [lambda: torch.matmul(a, b, out=c)]}
    if m == n == k >= 4096 and not turned:
        others["Triton"] = peers.products(c, a, b)
    return Case(tiles.run_product, choices, (c, a, b), lambda: a.float() @ b.float(), others)


def layer(size):
    a, b, bias, c = noise(size, size) / size**0.5, noise(size, size), noise(size), noise(size, size)
    gelu = functools.partial(F.gelu, approximate="tanh")

    def apart():
        torch.matmul(a, b, out=c)
        peers.bias_and_gelu[(size * size // 2048,)](c, bias, size, 2048)

    choices = {"rows": (128,), "columns": (128, 256), "depth": (64,)}
    expected = lambda: gelu(a.float() @ b.float() + bias)  # noqa: E731
    return Case(tiles.run_layer, choices, (c, a, b, bias), expected, {"cuBLAS + kernel": [apart]})


def product_of_bytes(size):
    a, b = (noise(size, size, dtype=torch.float8_e4m3fn) for _ in "ab")
    b, c, one = b.T, noise(size, size, dtype=BRAIN), torch.ones((), device="cuda")
    others = {"_scaled_mm": [lambda: torch._scaled_mm(a, b, one, one, out_dtype=BRAIN)]}
    choices = {"rows": (128, 256), "columns": (128, 256), "depth": (128,)}
    return Case(tiles.run_product, choices, (c, a, b), lambda: a.float() @ b.float(), others)


def attention(size, tokens, causal):
    out, q, k, v = (noise(16384 // tokens, 2048 // size, tokens, size) for _ in range(4))

    def by(backend):
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    backends = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION
    others = {
        "PyTorch": [functools.partial(by, each) for each in backends],
        "Triton": peers.attentions(out, q, k, v, causal),
    }
    choices = {"rows": (128, 256), "step": (64, 128)}
    expected = functools.partial(by, SDPBackend.EFFICIENT_ATTENTION)
    return Case(tiles.run_attention, choices, (out, q, k, v, causal), expected, others)


def fast_softmax(y, x, *, rows):
    size = xq.TileRange(x.shape, (rows, tiles.padded(x.shape[1])))
    xq.queue_for(y).parallel_for(size, FAST_SOFTMAX, y, x)


def rows(name, width, dtype):
    y, x = (noise(2**26 // width, width, dtype=dtype) for _ in "yx")
    weight = noise(width, dtype=dtype)
    choices = {"rows": tuple({max(n // tiles.padded(width), 1) for n in (1024, 2048, 4096)})}
    if "softmax" in name:
        ours = fast_softmax if "fastmath" in name else tiles.run_softmax
        arrays, kernel = (y, x), peers.softmax_kernel
        plain = lambda x: torch.softmax(x, 1)  # noqa: E731
    else:
        ours, arrays, kernel = tiles.run_rms_norm, (y, x, weight), peers.rms_norm_kernel
        plain = lambda x: F.rms_norm(x, (width,), weight.to(x.dtype), 1e-6)  # noqa: E731
    others = {"PyTorch": [lambda: plain(x)], "Triton": peers.by_rows(kernel, *arrays)}
    return Case(ours, choices, arrays, lambda: plain(x.float()), others)


def short(dtype):
    return str(dtype).removeprefix("torch.")


CASES = {
    **{
        f"product {size}³ {short(dtype)}": functools.partial(product, size, size, size, dtype)
        for size in (4096, 8192)
        for dtype in (HALF, BRAIN)
    },
    "product 1024³": functools.partial(product, 1024, 1024, 1024),
    "product 16 x 8192 x 8192": functools.partial(product, 16, 8192, 8192),
    "product 4000 x 4104 x 4072": functools.partial(product, 4000, 4104, 4072),
    "product 4096³ a.T": functools.partial(product, 4096, 4096, 4096, turned="a"),
    "product 4096³ b.T": functools.partial(product, 4096, 4096, 4096, turned="b"),
    "product 4095³ unaligned": functools.partial(product, 4095, 4095, 4095, turned=" "),
    "product with GELU 4096³": functools.partial(layer, 4096),
    "product 8192³ float8": functools.partial(product_of_bytes, 8192),
    **{
        f"attention {size} x {tokens}{' causal' * causal}": functools.partial(
            attention, size, tokens, causal
        )
        for size in (64, 128)
        for causal in (False, True)
        for tokens in (1024, 4096, 8192)
    },
    **{
        f"{name} {width} {short(dtype)}": functools.partial(rows, name, width, dtype)
        for name in ("softmax", "fastmath softmax", "rms_norm")
        for width in (128, 1000, 4096, 32768, 50257)
        for dtype in (SINGLE, BRAIN)
    },
}


def captured(launch):
    """Give the function that times a launch, in seconds."""

    def graph_of(count):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for _ in range(count):
                launch()
        return functools.partial(timed, graph, count)

    def timed(graph, count):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1000 / count

    return graph_of(min(max(int(GRAPH_SECONDS / graph_of(1)()), 1), 200))


def working(launches):
    """Give the launches that the device takes, each compiled."""
    found = []
    for launch in launches:
        with contextlib.suppress(triton.OutOfResources, xq.UnsupportedError):
            launch()
            found.append(launch)
    return found


def prepare(name):
    """Fill the disk caches, in a process of its own."""
    case = CASES[name]()
    combinations = (
        dict(zip(case.choices, each, strict=True))
        for each in itertools.product(*case.choices.values())
    )
    launch = inspect.unwrap(case.ours)
    working([functools.partial(launch, *case.arguments, **each) for each in combinations])
    working(case.peers.get("Triton", []))
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


def measure(name, shows_trials):
    case = CASES[name]()
    result, expected = case.arguments[0], case.expected().float()
    tuned, timers = xq.autotune(**case.choices)(inspect.unwrap(case.ours)), {}
    for side, launches in {"ours": [lambda: tuned(*case.arguments)], **case.peers}.items():
        candidates = [(captured(launch), launch) for launch in working(launches)]
        timers[side], launch = min(candidates, key=lambda each: each[0]())
        result.fill_(torch.nan)
        found = launch()
        error = ((result if found is None else found).float() - expected).norm() / expected.norm()
        assert error < (1e-5 if result.dtype == SINGLE else 4e-3), f"{side} is off by {error}"
    samples = [{side: timer() for side, timer in timers.items()} for _ in range(ROUNDS)]
    seconds = {side: statistics.median(each[side] for each in samples) for side in timers}
    ours = seconds.pop("ours")
    ratios = ", ".join(f"{each / ours:.2f} of {side}" for side, each in seconds.items())
    print(f"{name:30} {ours * 1e6:7.1f} µs  {ratios}", flush=True)
    for tuning in tuned.tunings if shows_trials else ():
        trials = [((*c.values(),), t * 1e6) for c, t in tuning.trials if isinstance(t, float)]
        print("    ", "  ".join(f"{choice} {each:.1f}" for choice, each in trials))


def first_calls(side):
    """In a process with empty caches, time each kernel's first call, after that of another."""
    cases = {
        "warm": rows("softmax", 256, HALF),
        "softmax": rows("softmax", 4096, BRAIN),
        "product": product(4096, 4096, 4096),
        "attention": attention(128, 1024, True),
    }
    fixed = {"rows": 128, "columns": 256, "depth": 64, "step": 128}
    for name, case in cases.items():
        chosen = {key: fixed[key] if len(case.choices) > 1 else 1 for key in case.choices}
        launch = functools.partial(inspect.unwrap(case.ours), *case.arguments, **chosen)
        launch = case.peers[side][-1 if name == "attention" else 0] if side != "ours" else launch
        torch.cuda.synchronize()
        start = time.perf_counter()
        launch()
        torch.cuda.synchronize()
        print(name, time.perf_counter() - start)


def compare_first_calls():
    def run(side):
        with tempfile.TemporaryDirectory() as folder:
            caches = dict.fromkeys(
                ("CROSSQUEUE_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), folder
            )
            command = [sys.executable, __file__, "--first-calls", side]
            lines = subprocess.check_output(
                command, env=os.environ | caches, text=True
            ).splitlines()
        return {name: float(seconds) for name, seconds in map(str.split, lines[1:])}

    runs = [(run("ours"), run("Triton")) for _ in range(3)]
    for name in runs[0][0]:
        seconds, theirs = (statistics.median(each[side][name] for each in runs) for side in (0, 1))
        share = seconds / theirs
        print(f"first call of {name:16} {seconds * 1e3:7.0f} ms  {share:.2f} of Triton's time")


def main(arguments):
    if arguments[:1] == ["--first-calls"]:
        return first_calls(arguments[1])
    words = [each for each in arguments if not each.startswith("--")] or [""]
    names = [name for name in CASES if any(word in name for word in words)]
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(min(len(names) or 1, 14), context) as pool:
        list(pool.map(prepare, names))
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__, "Triton", triton.__version__)
    with torch.cuda.stream(torch.cuda.Stream()):
        for name in names:
            measure(name, "--trials" in arguments)
    if any(word in "first calls" for word in words):
        compare_first_calls()


if __name__ == "__main__":
    main(sys.argv[1:])
