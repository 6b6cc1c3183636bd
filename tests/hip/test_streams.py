"""Streams, events, native commands and the current device, against the real HIP runtime."""

import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rocm.bindings import hip as bindings

import crossqueue as xq
from crossqueue_hip.queue import HipQueue

pytestmark = pytest.mark.backend("hip")

N = 1000


@xq.kernel
def increment(i, x):
    x[i] += 1


def test_a_borrowed_stream_orders_both_sides_and_outlives_its_queue(hip, device, stream, gate):
    queue = xq.make_queue("hip", stream)
    assert queue.device is device
    assert xq.get_native(queue) == int(stream)
    x = queue.zeros(N, "int32")
    queue.parallel_for(N, increment, x).wait()

    gate.hold(stream)
    hip.MemsetD32Async(xq.get_native(x), 41, N, stream)
    event = queue.parallel_for(N, increment, x)
    assert not event.done and gate.is_closed
    gate.open()
    result = np.zeros(N, "int32")
    hip.MemcpyAsync(result, xq.get_native(x), 4 * N, bindings.hipMemcpyKind(4), stream)
    hip.StreamSynchronize(stream)
    assert (result == 42).all()

    del queue, x, event
    gc.collect()
    device.default_context.trim()
    assert hip.is_live_stream(stream)


def test_a_transferred_stream_is_destroyed_after_its_work(hip, queue, gate, released):
    x = queue.zeros(N, "int32")
    queue.parallel_for(N, increment, x).wait()
    stream = hip.StreamCreateWithFlags(bindings.hipStreamNonBlocking)
    gate.hold(stream)
    xq.make_queue("hip", stream, ownership="transfer").parallel_for(N, increment, x)
    assert released("destroy_stream", stream) == 0 and gate.is_closed
    gate.open()
    assert (x.numpy() == 2).all()
    del x
    assert released("destroy_stream", stream) == 1 and not hip.is_live_stream(stream)


@pytest.mark.parametrize(("handle", "reported"), [(0, 0), (1, 0), (2, 2)])
def test_default_streams_belong_to_the_current_device(hip, device, other_device, handle, reported):
    queue = xq.make_queue("hip", handle)
    assert (queue.device, xq.get_native(queue)) == (device, reported)
    with hip.on(xq.get_native(other_device)):
        x = queue.full(N, 1, "int32")
        queue.parallel_for(N, increment, x)
        queue.parallel_for(N, increment, x)
        assert (x.numpy() == 3).all()
        assert xq.make_queue("hip", handle).device is other_device


def test_the_per_thread_stream_is_refused_on_another_thread(hip):
    queue = xq.make_queue("hip", 2)
    x = queue.zeros(N, "int32")
    with ThreadPoolExecutor(1) as pool, pytest.raises(xq.Error, match="thread"):
        pool.submit(queue.parallel_for, N, increment, x).result()


@pytest.mark.parametrize("flags", [bindings.hipEventDefault, bindings.hipEventDisableTiming])
def test_a_foreign_event_holds_a_kernel_but_not_the_host(hip, queue, stream, gate, flags):
    x = queue.zeros(N, "int32")
    queue.parallel_for(N, increment, x).wait()
    gate.hold(stream)
    hip.MemsetD32Async(xq.get_native(x), 6, N, stream)
    native = hip.EventCreateWithFlags(flags)
    hip.EventRecord(native, stream)

    adopted = xq.make_event("hip", native)
    event = queue.parallel_for(N, increment, x, depends_on=[adopted])
    time.sleep(0.05)
    assert not adopted.done and not event.done and gate.is_closed
    gate.open()
    assert (x.numpy() == 7).all()
    assert adopted.done


@pytest.mark.parametrize("ownership", ["keep", "transfer"])
def test_an_event_is_destroyed_only_if_transferred(hip, queue, stream, gate, released, ownership):
    gate.hold(stream)
    native = hip.EventCreate()
    hip.EventRecord(native, stream)
    after = queue.marker(depends_on=[xq.make_event("hip", native, ownership=ownership)])
    assert released("destroy_event", native) == 0
    gate.open()
    after.wait()
    del after
    assert released("destroy_event", native) == (ownership == "transfer")
    if ownership == "keep":
        hip.EventDestroy(native)


def test_calls_that_block_in_hip_let_python_run(queue, gate):
    """The gate's timer needs the GIL."""
    x = queue.full(N, 1, "int32")
    result = np.zeros(N, "int32")
    queue.empty(N, "int8"), queue.empty(N, "int8", kind="host")
    queue.wait()
    gate.hold(xq.get_native(queue))
    gate.open_soon()
    with ThreadPoolExecutor(1) as pool:
        freeing = pool.submit(queue.context.trim)
        queue.copy(result, x).wait()
        freeing.result()
    assert (result == 1).all()


def test_a_duration_is_on_the_devices_clock(device, gate):
    queue = xq.Queue(device, profiling=True)
    event = queue.native_command(lambda ih: gate.hold(ih.get_native_queue()))
    start = time.perf_counter()
    time.sleep(0.2)
    gate.open()
    event.wait()
    # A busy machine's stand-in may take the first timestamp late.
    assert 0.1 < event.duration < time.perf_counter() - start + 0.5


def test_a_foreign_stream_can_wait_for_our_event(hip, queue, stream, gate):
    x = queue.zeros(N, "int32")
    queue.parallel_for(N, increment, x).wait()
    gate.hold(xq.get_native(queue))
    event = queue.parallel_for(N, increment, x)
    hip.StreamWaitEvent(stream, xq.get_native(event), 0)
    gate.open_soon()
    result = np.zeros(N, "int32")
    hip.MemcpyAsync(result, xq.get_native(x), 4 * N, bindings.hipMemcpyKind(4), stream)
    hip.StreamSynchronize(stream)
    assert (result == 2).all()


def test_a_native_command_ends_when_its_work_does(hip, device, other_device, queue, gate):
    buffer = xq.Buffer(np.zeros(N, "int32"))
    queue.parallel_for(N, increment, buffer).wait()
    seen = []

    def slow_fill(ih, data):
        seen.append((hip.GetDevice(), ih.get_native_device(), ih.get_native_context()))
        gate.hold(ih.get_native_queue())
        hip.MemsetD32Async(ih.get_native_mem(data), 10, N, ih.get_native_queue())

    with hip.on(xq.get_native(other_device)):
        event = queue.native_command(slow_fill, buffer.write(discard=True))
        queue.parallel_for(N, increment, buffer)
    ordinal = xq.get_native(device)
    assert seen == [(ordinal, ordinal, [int(hip.DevicePrimaryCtxRetain(ordinal))])]
    assert not event.done and gate.is_closed
    gate.open()
    assert (buffer.numpy() == 11).all()


def test_a_queue_of_one_gpu_waits_for_another_gpu(other_device, queue, gate):
    other = xq.Queue(other_device)
    x = queue.zeros(N, "int32")
    y = other.zeros(N, "int32")
    other.parallel_for(N, increment, y).wait()
    queue.parallel_for(N, increment, x).wait()
    gate.hold(xq.get_native(queue))
    event = queue.parallel_for(N, increment, x)
    gate.open_soon()
    other.copy(y, x, depends_on=[event])
    other.parallel_for(N, increment, y)
    assert (y.numpy() == 3).all()


def test_warm_launches_go_straight_to_the_runtime(queue, monkeypatch):
    x = queue.zeros(N, "int32")
    queue.parallel_for(N, increment, x).wait()
    monkeypatch.delattr(HipQueue, "launch")
    monkeypatch.setattr("crossqueue.plugin.streams.StreamQueue.launch", None)
    # More than fit HIP's ring of packets, or the runtime's own window.
    for _ in range(20_000):
        queue.parallel_for(8, increment, x)
    assert x.numpy()[:9].tolist() == [20_001] * 8 + [1]


@pytest.mark.parametrize("on_new_thread", [False, True])
def test_no_call_changes_the_current_device(hip, device, other_device, on_new_thread):
    other = xq.get_native(other_device)

    def use():
        hip.SetDevice(other)
        queue = xq.Queue(device, profiling=True)
        x = queue.zeros(N, "int32")

        def replay():
            with queue.record() as graph:
                queue.parallel_for(N, increment, x)
            graph.launch().wait()

        steps = [
            lambda: queue.parallel_for(N, increment, x).duration,
            lambda: queue.parallel_for(N, increment, x).wait(),
            lambda: queue.native_command(lambda ih: hip.SetDevice(ih.get_native_device())),
            lambda: queue.empty(N, "int8", kind="shared"),
            lambda: xq.make_queue("hip", xq.get_native(queue)).marker().wait(),
            replay,
            x.numpy,
            device.default_context.trim,
        ]
        after = []
        for step in steps:
            step()
            after.append(hip.GetDevice())
        return after, x.numpy()

    with ThreadPoolExecutor(1) as pool:
        after, result = pool.submit(use).result() if on_new_thread else use()
    assert set(after) == {other}
    assert (result == 3).all()


def test_scoped_contexts_nest_and_restore(hip, device, other_device):
    own, other = xq.get_native(device), xq.get_native(other_device)
    with pytest.raises(ZeroDivisionError), xq.scoped_context(other_device):
        assert hip.GetDevice() == other
        with xq.scoped_context(device.default_context):
            assert hip.GetDevice() == own
        assert hip.GetDevice() == other
        raise ZeroDivisionError
    assert hip.GetDevice() == own


def test_platforms_devices_and_contexts_round_trip(hip, device):
    ordinal = hip.GetDevice()
    primary = hip.DevicePrimaryCtxRetain(ordinal)
    assert xq.make_platform("hip", xq.get_native(device.platform)) is device.platform
    assert xq.make_device("hip", ordinal) is device
    assert xq.make_context("hip", primary) == device.default_context
    assert xq.get_native(device.default_context) == [int(primary)]
    properties = hip.GetDeviceProperties(ordinal)
    assert (device.name, device.type) == (properties.name, "gpu")


def test_bad_handles_are_refused(hip, queue, other_device, stream):
    ours, program = queue.marker(), xq.build_program(queue.context, "__global__ void f() {}")
    [context], module = xq.get_native(queue.context), xq.get_native(program)
    with hip.on(int(xq.get_native(other_device))):
        assert xq.make_program("hip", module).context == queue.context
    dead = hip.StreamCreate()
    event = hip.EventCreate()
    hip.StreamDestroy(dead)
    for make, message in [
        (lambda: xq.make_queue("hip", int(dead)), "no live hip stream"),
        (lambda: xq.make_queue("hip", int(event)), "no live hip stream"),
        (lambda: xq.make_queue("hip", event), "wrong kind"),
        (lambda: xq.make_event("hip", stream), "wrong kind"),
        (lambda: xq.make_event("hip", 0), "null"),
        (lambda: xq.make_context("hip", int(event)), "no hip context"),
        (lambda: xq.make_context("hip", int(stream)), "wrong kind: stream"),
        (lambda: xq.make_event("hip", int(stream)), "wrong kind: stream"),
        (lambda: xq.make_program("hip", int(context)), "wrong kind: context"),
        (lambda: xq.make_program("hip", int(xq.get_native(ours))), "wrong kind: event"),
        (lambda: xq.make_event("hip", 0x10000), "nothing is at that address"),
        (
            lambda: xq.make_program("hip", module, context=other_device.default_context),
            "belongs to",
        ),
        (lambda: xq.make_device("hip", 99), "no device 99"),
        (lambda: xq.make_queue("hip", stream, device=other_device), "not on device"),
        (lambda: xq.make_queue("hip", stream, context=other_device.default_context), "belongs to"),
    ]:
        with pytest.raises(xq.ArgumentError, match=message):
            make()
        assert not bindings.hipPeekAtLastError()[0]


def test_many_threads_share_a_queue(queue):
    x = queue.zeros(8, "int32")
    start = threading.Barrier(4)

    def submit():
        start.wait()
        for count in range(300):
            event = queue.parallel_for(8, increment, x)
            if count % 50 == 0:
                event.wait()

    with ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(submit) for _ in range(4)]:
            future.result()
    assert (x.numpy() == 1200).all()
