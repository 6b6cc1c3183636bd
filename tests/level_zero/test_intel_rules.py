"""Where Intel's GPUs and drivers do what the specification only allows, as the rig does too."""

import threading
from ctypes import c_void_p

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("level_zero")


@xq.kernel
def count(i, counts):
    xq.atomic_add(counts, i % 2, 1)


@pytest.mark.parametrize("group", [(8, 6), (4, 9)])
def test_a_scan_where_the_hardware_walks_y_first(group):
    @xq.kernel
    def scan(item, x):
        i, j = item.global_id(0), item.global_id(1)
        x[i, j] = xq.group_scan(x[i, j], "sum")

    queue = xq.Queue("level_zero:0")
    values = np.random.default_rng(0).integers(0, 1000, group, "int32")
    x = queue.array(values)
    queue.parallel_for(xq.NDRange(group, group), scan, x)
    np.testing.assert_array_equal(x.numpy().ravel(), values.cumsum())


@pytest.mark.parametrize("same_queue", [True, False])
def test_an_upload_follows_a_download_to_the_same_memory(ze, same_queue):
    first = xq.Queue("level_zero:0")
    second = first if same_queue else xq.Queue("level_zero:0")
    pool = ze.pool(c_void_p(xq.get_native(first.context)))
    gate = ze.event(pool)
    x, y = first.array(np.full(8, 7, "int32")), second.array(np.ones(8, "int32"))
    # A copy waits for a NumPy array to be done with, but not for one of the host backend.
    between = xq.Queue("host").array(np.zeros(8, "int32"))
    threading.Timer(0.1, ze.call, ["zeEventHostSignal", gate]).start()
    first.native_command(lambda ih: ze.barrier(c_void_p(ih.get_native_queue()), after=gate))
    second.copy(y, between, depends_on=[first.copy(between, x)])
    uploaded = y.numpy().tolist()
    ze.call("zeEventDestroy", gate)
    ze.call("zeEventPoolDestroy", pool)
    assert uploaded == [7] * 8


@pytest.mark.parametrize(("index", "kind"), [(0, "host"), (1, "shared"), (1, "device")])
def test_atomics_on_memory_that_has_them(index, kind):
    queue = xq.Queue(f"level_zero:{index}")
    counts = queue.array(np.zeros(2, "int32"), kind=kind)
    queue.parallel_for(9, count, counts)
    assert counts.numpy().tolist() == [5, 4]


def test_atomics_on_host_memory_without_them_are_refused():
    queue = xq.Queue("level_zero:1")
    # The launch that goes before must not make a way round the check.
    queue.parallel_for(9, count, queue.array(np.zeros(2, "int32")))
    counts = queue.array(np.zeros(2, "int32"), kind="host")
    with pytest.raises(xq.Error, match="atomic"):
        queue.parallel_for(9, count, counts).wait()


@pytest.mark.parametrize("profiling", [False, True])
def test_events_outlive_the_list_that_signalled_them(ze, settle, profiling):
    context = xq.Context("level_zero:0")
    queue = xq.Queue(context=context, profiling=profiling)
    handle = c_void_p(xq.get_native(queue))
    x = queue.empty(4, "uint8")
    for _ in range(8):
        queue.fill(x, 1)
    queue.wait()  # This looks at the last event alone.
    del queue, x
    assert settle(lambda: not ze.is_alive(handle))
    # The next queue takes the same events from the pool.
    queue = xq.Queue(context=context, profiling=profiling)
    xq.get_native(queue)
    x = queue.empty(4, "uint8")
    for value in range(8):
        queue.fill(x, value)
    assert x.numpy().tolist() == [7] * 4
