"""Mixes threads, queues, tasks, dropped references and driver failures, and looks for leaks.

python tests/soak/soak.py --device cuda --commands 1000000
"""

import argparse
import collections
import concurrent.futures
import faulthandler
import gc
import itertools
import os
import sys
import threading
import time
from pathlib import Path

import injection
import numpy as np

import crossqueue as xq
from crossqueue.runtime.support import ownership
from crossqueue.testing._commands import add, eventually, increment
from crossqueue.testing._random_programs import RandomProgram

THREADS = 3
ROUNDS = 4
STEPS = 100
DROPPED = 50
ALLOWED_GROWTH = 16 << 20


def work(seeds, devices, shared, commands, burst):
    """Run random programs, and launches on a shared queue with arrays that are dropped."""
    queue, counter = shared
    submitted = increments = 0
    while submitted < commands:
        program = RandomProgram(next(seeds), devices)
        for _ in range(STEPS):
            program.step()
        total = queue.zeros(64, "int32")
        for value in range(DROPPED):
            queue.parallel_for(64, add, total, queue.full(64, value, "int32"))
            for _ in range(burst):
                queue.parallel_for(1, increment, counter)
                queue.parallel_for(64, increment, total)
        program.finish()
        np.testing.assert_array_equal(total.numpy(), sum(range(DROPPED)) + DROPPED * burst)
        submitted += program.submitted + DROPPED * 2 * (1 + burst)
        increments += DROPPED * burst
    return submitted, increments


def inject(device, stop):
    count = 0
    while not stop.is_set():
        for _ in injection.failures(xq.Queue(device)):
            count += 1
            if stop.wait(0.2):
                break
    return count


def one_round(seeds, devices, commands, burst):
    queue = xq.Queue(devices[0])
    shared, stop = (queue, queue.zeros(1, "int32")), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(THREADS + 1) as pool:
        injected = pool.submit(inject, devices[0], stop)
        try:
            jobs = [
                pool.submit(work, seeds, devices, shared, commands / THREADS, burst)
                for _ in range(THREADS)
            ]
            submitted, increments = np.sum([job.result() for job in jobs], axis=0)
        finally:
            stop.set()
    assert shared[1].item() == increments
    return submitted, injected.result()


def held_handles(devices):
    """Count the queues and allocations that the core holds once all has been dropped."""
    for _ in range(3):
        time.sleep(0.05)
        gc.collect()
        for device in devices:
            device.default_context.trim()
    counts, records = collections.Counter(), list(ownership._roots)
    while records:
        record = records.pop()
        counts[record.key.kind] += 1
        records += record.children
    return counts


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="host")
    parser.add_argument("--commands", type=int, default=1_000_000)
    parser.add_argument("--burst", type=int, default=1, help="pairs of launches a dropped array")
    options = parser.parse_args()
    devices = list(dict.fromkeys([xq.Queue(options.device).device, *xq.devices("host")]))
    # Threads are to change places often, and collections to be quick.
    sys.setswitchinterval(1e-4)
    next(injection.failures(xq.Queue(devices[0])))
    gc.collect()
    gc.freeze()
    seeds, start = itertools.count(), time.monotonic()
    total, failures, states = 0, 0, []
    for _ in range(ROUNDS):
        faulthandler.dump_traceback_later(60 + options.commands / 2000, exit=True)
        submitted, injected = one_round(seeds, devices, options.commands / ROUNDS, options.burst)
        total, failures = total + submitted, failures + injected
        # On a busy machine, other threads can take a second to let go.
        eventually(lambda: not held_handles(devices).keys() & {"queue", "memory"})
        states.append((held_handles(devices), resident_bytes()))
        print(f"{total:>9,} commands: {states[-1][1] >> 20} MiB, {dict(states[-1][0])}", flush=True)
    (handles, memory), (last_handles, last_memory) = states[1], states[-1]
    for kind in ("queue", "memory", "context", "graph"):
        assert last_handles[kind] <= handles[kind], f"{kind} handles leak"
    # Events are pooled, so their number follows the most commands that were ever in flight.
    assert last_handles["event"] <= 2 * handles["event"] + 64, "events leak"
    assert last_memory - memory < ALLOWED_GROWTH, "memory grows"
    print(
        f"{total:,} commands on {devices[0].name} and {failures} injected failures, "
        f"in {time.monotonic() - start:.0f} s: all results right, and nothing leaked"
    )


if __name__ == "__main__":
    main()
