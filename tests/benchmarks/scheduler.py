"""What the runtime's ordering costs, and whether that grows with the number of commands.

python tests/benchmarks/scheduler.py [--device SELECTOR]
"""

import argparse
import itertools
import os
import statistics
import time
from pathlib import Path

import numpy as np

import crossqueue as xq

SIZE = 64
ROUNDS = 11


@xq.kernel
def accumulate(i, total, x, y):
    total[i] += x[i] * y[i]


def operands(make):
    return [make(np.full(SIZE, value, "int32")) for value in (0, 1, 2)]


def microseconds(queues, arguments, count):
    """Time `count` launches that take turns on some queues, and check their result."""
    before = arguments[0].numpy()
    launches = itertools.islice(itertools.cycle(queue.parallel_for for queue in queues), count)
    total, x, y = arguments
    start = time.perf_counter()
    for launch in launches:
        launch(SIZE, accumulate, total, x, y)
    for queue in queues:
        queue.wait()
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(total.numpy(), before + 2 * count)
    return seconds / count * 1e6


def resident_mebibytes():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    queue = xq.Queue(parser.parse_args().device)
    other = xq.Queue(queue.device)
    cases = {
        "three arrays": ([queue], operands(queue.array)),
        "three buffers": ([queue], operands(xq.Buffer)),
        "three buffers, two queues in turn": ([queue, other], operands(xq.Buffer)),
    }
    times = {name: [] for name in cases}
    for _ in range(ROUNDS + 1):
        for name, case in cases.items():
            times[name].append(microseconds(*case, 4000))
    print(f"{queue.device.name}\n\n| kernel with | µs | range | ratio |\n|---|---|---|---|")
    base = statistics.median(times["three arrays"][1:])
    for name, (_, *samples) in times.items():
        median, low, high = statistics.median(samples), min(samples), max(samples)
        print(f"| {name} | {median:.2f} | {low:.2f} to {high:.2f} | {median / base:.2f} |")

    print("\n| kernel with | commands | µs | resident MiB |\n|---|---|---|---|")
    for name, case in cases.items():
        for count in (100_000, 1_000_000):
            cost = microseconds(*case, count)
            print(f"| {name} | {count:,} | {cost:.2f} | {resident_mebibytes():.1f} |", flush=True)


if __name__ == "__main__":
    main()
