"""Runs one job again and again, with a failure at each call of each driver operation in turn."""

import collections
import contextlib
import gc
import io

import lazy_backend
import numpy as np

import crossqueue as xq
from crossqueue.testing._commands import add, eventually, increment, native_copy

OPERATIONS = (
    *("allocate", "free", "create_queue", "create_event", "load", "launch", "copy", "fill"),
    *("record", "wait_for", "query", "since", "release"),
)


@xq.kernel
def checked_sum(i, x, total):
    assert x[i] > 0
    total.combine(x[i])


def job(context, queues, other):
    """Use each operation. Whatever this reads without an error must be right."""
    if not queues:
        queues += [
            xq.Queue(context=context, profiling=True),
            xq.Queue(context=context, in_order=False),
        ]
    first, second = queues
    x, total = first.full(8, 2, "int32"), first.zeros(1, "int32")
    data = np.arange(8, dtype="int32")
    y, z = xq.Buffer(data), xq.Buffer.empty(8, "int32")
    started = first.parallel_for(8, increment, x)
    second.parallel_for(8, add, y, x, depends_on=[started])
    first.native_command(native_copy, z.write(discard=True), y.read())
    second.host_task(np.negative, z.read(), y.write())
    other.parallel_for(8, increment, z)
    second.parallel_for(8, add, y, z)
    first.parallel_for(8, checked_sum, z, xq.Reduction(total, "sum"))
    first.copy(x[::2], x[1::2])
    assert total.item() == 60
    assert started.duration >= 0
    y.close()
    assert data.tolist() == [1] * 8
    assert x.numpy().tolist() == [3] * 8


def collect_errors(queues):
    # One queue may have skipped commands for another's error.
    for queue in queues * 2:
        try:
            queue.wait()
        except* xq.Error:
            pass


def attempt(other, plan):
    """Run the job under a plan of failures and once more without, and give its counts of calls."""
    before = set(lazy_backend.live)
    context, queues = xq.Context(["lazy"]), []
    with lazy_backend.lock:
        lazy_backend.calls.clear()
        lazy_backend.planned = plan
    try:
        job(context, queues, other)
    except (xq.DriverError, xq.DependencyError) as error:
        assert plan and "INJECTED" in str(error), error
    collect_errors([*queues, other])
    context.trim()
    with lazy_backend.lock:
        counts = collections.Counter(lazy_backend.calls)
        # Releases come last, so a failure among them stays planned.
        lazy_backend.planned = {name: plan[name] for name in plan if name == "release"}
    collect_errors([*queues, other])
    job(context, queues, other)
    del context, queues
    other.marker().wait()

    def is_clean():
        gc.collect()
        return set(lazy_backend.live) <= before

    assert eventually(is_clean), (
        plan,
        [v for k, v in lazy_backend.live.items() if k not in before],
    )
    assert not lazy_backend.abuses, plan
    counts["release"] = lazy_backend.calls["release"]
    return counts


def failures(other):
    """Make each failure in turn, and yield its plan."""
    xq.devices("lazy")
    counts = attempt(other, {})
    for name in OPERATIONS:
        for number in range(1, max(counts[name], 1) + 1):
            # What fails where nobody could catch it is printed.
            with contextlib.redirect_stderr(io.StringIO()):
                made = attempt(other, {name: number})
            if made[name] >= number:
                yield name, number


if __name__ == "__main__":
    made = failures(xq.Queue("host"))
    first = next(made)
    gc.freeze()  # Each attempt runs the cycle collector, which need not search the modules again.
    print(*sorted({name for name, _ in (first, *made)}))
