"""The common commands go from the call to the driver with no Python frame."""

import gc
import sys

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._commands import add, slow_fill

pytestmark = pytest.mark.backend("host")


def frames_within(call):
    """Name the Python functions that a call enters."""
    entered = []
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(None)
    return [code.co_qualname for code in entered if code is not call.__code__]


@xq.kernel
def gather(i, out, x, places):
    out[i] = x[places[i]]


def calls(q, other):
    x, y, cube, data = q.zeros(8), q.zeros(8), q.zeros((4, 4, 4, 4)), np.zeros(8)
    buffer, inside = xq.Buffer.empty(8), (slice(1, -1),) * 4
    places = q.zeros(8, "int32")
    with q.record() as graph:
        q.parallel_for(8, gather, x, y, places)
        q.parallel_for(8, add, x, y)
        q.fill(y, 1)
        q.copy(y, x)
    return {
        "launch": lambda: q.parallel_for(8, add, x, y),
        "launch on a buffer": lambda: q.parallel_for(8, add, buffer, y),
        "launch on NumPy's array": lambda: q.parallel_for(8, add, data, y),
        "launch with checks": lambda: q.parallel_for(8, gather, x, y, places),
        "wait": lambda: (q.parallel_for(8, add, x, y).wait(), q.wait()),
        "depends_on": lambda: other.fill(y, 0, depends_on=[q.fill(x, 0)]),
        "fill": lambda: q.fill(x, 1.5),
        "strided fill": lambda: q.fill(x[::2], 1.5),
        "copy": lambda: q.copy(x, y),
        "strided copy": lambda: q.copy(cube[inside], q.empty((2, 2, 2, 2))),
        "zeros": lambda: q.zeros((2, 4), "float32"),
        "empty": lambda: q.empty(8),
        "view": lambda: cube[1:, 0, ..., None],
        "queue_for": lambda: (xq.queue_for(x), xq.queue_for(data)),
        "graph": lambda: graph.launch(),
    }


def test_the_common_calls_run_no_python(host):
    # Now and then a call wakes the housekeeper, or makes an event for the pool.
    found = {
        name: min((frames_within(call) for _ in range(20)), key=len)
        for name, call in calls(host, xq.Queue("host")).items()
    }
    assert {name: frames for name, frames in found.items() if frames} == {}
    assert frames_within(lambda: host.host_task(int))


def test_following_another_queues_pending_work_runs_no_python(host):
    other, x, y = xq.Queue("host"), host.zeros(8, "int32"), host.zeros(8, "int32")
    found = []
    for _ in range(5):
        pending = slow_fill(host, x, 1)
        frames = frames_within(lambda: other.parallel_for(8, add, y, x))
        found += [] if pending.done else [frames]
        other.wait()  # Its events go back to the pool.
    assert [] in found and y.numpy().tolist() == [5] * 8


def test_watching_the_cycle_collector_runs_no_python():
    # A frame there lets another thread in, which `ast.parse` does not survive before 3.11.8.
    xq.Buffer(np.zeros(1)).close()
    frames = min((frames_within(lambda: gc.collect()) for _ in range(5)), key=len)
    assert set(frames) <= {"_xla_gc_callback"}  # JAX's own, if another test has imported that.
