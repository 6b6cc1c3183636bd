"""CUDA graphs: those that a queue records, and those that another library captures."""

import contextlib
import gc

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("cuda")

PTX = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }"


@xq.kernel
def touch(i, x):
    x[i] += 0


@pytest.fixture
def capture(cu, stream):
    """Captures `stream` in the strict, global mode, as PyTorch does. It gives a way to replay."""

    @contextlib.contextmanager
    def capturing():
        def replay():
            cu.cuGraphLaunch(cu.cuGraphInstantiate(graph, 0), stream)
            cu.cuStreamSynchronize(stream)

        mode = cu.bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        cu.cuStreamBeginCapture(stream, mode)
        try:
            yield replay
        finally:
            graph = cu.cuStreamEndCapture(stream)

    return capturing


def test_commands_go_into_anothers_graph(cu, stream, capture):
    queue = xq.make_queue("cuda", stream)
    x, y = queue.zeros(4, "int32"), queue.zeros(4, "int32")

    def set_first(ih, y):
        cu.cuMemsetD32Async(ih.get_native_mem(y), 9, 1, int(ih.get_native_queue()))

    with capture() as replay:
        event = queue.fill(x, 3)
        queue.parallel_for(4, touch, x, depends_on=[event])
        queue.copy(y, x)
        queue.native_command(set_first, y)
    assert not y.numpy().any()
    replay()
    assert y.numpy().tolist() == [9, 3, 3, 3]
    queue.wait()


def test_other_work_leaves_a_capture_whole(device, stream, capture):
    @xq.kernel
    def first_seen_in_capture(i, x):
        x[i] *= 1

    queue = xq.make_queue("cuda", stream)
    x = queue.zeros(4, "int32")
    with capture() as replay:
        queue.fill(x, 3)
        other = xq.Queue(device, profiling=True)
        for kind in ("device", "host", "shared"):
            y = other.full(12345, 1, "int32", kind=kind)
            assert other.parallel_for(4, first_seen_in_capture, y).duration >= 0
            assert y.numpy().all()
            xq.get_native(y)
        with xq.Buffer(np.ones(4, "int32")) as buffer:
            other.fill(buffer, 2)
            other.host_task(np.sum, buffer.read()).wait()
        with other.record() as graph:
            other.fill(y, 0)
        graph.launch().wait()
        xq.build_program(other.context, PTX)["nothing"]
        del other, y, graph, buffer
        gc.collect()
        device.default_context.trim()
    replay()
    assert x.numpy().tolist() == [3] * 4


def test_what_a_graph_cannot_hold_is_refused(cu, device, stream, capture):
    queue, other = xq.make_queue("cuda", stream), xq.Queue(device)
    x = queue.zeros(4, "int32")
    buffer = xq.Buffer(np.zeros(4, "int32"))

    class Theirs:
        __cuda_array_interface__ = x.__cuda_array_interface__ | {"stream": stream}

    with capture() as replay:
        event = queue.fill(x, 3)
        for refused in (
            queue.wait,
            event.wait,
            lambda: queue.host_task(print),
            lambda: queue.fill(buffer, 1),
            lambda: other.marker(depends_on=[event]),
            lambda: other.fill(Theirs(), 1),
            lambda: xq.get_native(event),
        ):
            with pytest.raises(xq.UnsupportedError):
                refused()
    replay()
    assert x.numpy().tolist() == [3] * 4


def test_anothers_graph_keeps_our_arrays(stream, capture, collect):
    queue = xq.make_queue("cuda", stream)
    x, y = queue.full(4, 3, "int32"), queue.zeros(4, "int32")
    with capture() as replay:
        queue.copy(y, x)
    del x
    collect(seconds=0)
    others = [queue.zeros(4, "int32") for _ in range(4)]
    replay()
    assert y.numpy().tolist() == [3] * 4
    assert not any(other.numpy().any() for other in others)


def test_a_recording_is_native_and_holds_native_commands(cu, queue):
    x, y = queue.zeros(8, "int32"), queue.zeros(8, "int32")
    calls = []

    def copy(ih, source, destination):
        calls.append(int(cu.cuStreamIsCapturing(int(ih.get_native_queue()))))
        pointers = ih.get_native_mem(destination), ih.get_native_mem(source)
        cu.cuMemcpyAsync(*pointers, 32, int(ih.get_native_queue()))

    with queue.record() as graph:
        queue.native_command(copy, x, y)
        queue.fill(y[:2], -1)
    assert not y.numpy().any()
    for value in (1, 2):
        queue.fill(x, value)
        graph.launch()
        assert y.numpy().tolist() == [-1] * 2 + [value] * 6
    assert calls == [1]


def test_a_native_wait_spoils_a_recording_and_nothing_else(cu, queue):
    x = queue.zeros(4, "int32")
    with pytest.raises(xq.DriverError) as failure, queue.record():
        queue.native_command(lambda ih: cu.bindings.cuStreamSynchronize(int(ih.get_native_queue())))
    assert not failure.value.fatal
    queue.fill(x, 1)
    assert x.numpy().all()


@pytest.mark.parametrize("default", [0, 2])
def test_a_default_stream_can_record(default, device):
    queue = xq.make_queue("cuda", default, device=device)
    x = queue.zeros(4, "int32")
    with queue.record() as graph:
        queue.fill(x, 2)
    assert not x.numpy().any()
    graph.launch()
    assert x.numpy().tolist() == [2] * 4
