"""Our recordings as HIP graphs, and our launches under somebody else's capture."""

import numpy as np
import pytest
from rocm.bindings import hip as bindings

import crossqueue as xq
from crossqueue_hip.api import HipApi

pytestmark = pytest.mark.backend("hip")

N = 1000
GLOBAL_MODE = bindings.hipStreamCaptureMode.hipStreamCaptureModeGlobal


@xq.kernel
def add(i, x, amount):
    x[i] += amount


@xq.kernel
def total(i, x, result):
    result.combine(x[i])


def test_a_recording_is_one_native_graph(hip, queue, monkeypatch):
    launches = []
    launch = HipApi.launch_executable
    monkeypatch.setattr(
        HipApi, "launch_executable", lambda *arguments: launches.append(launch(*arguments))
    )
    x, y, summed = (queue.zeros(size, "int32") for size in (N, N, 1))
    halves = queue.zeros(N, "int16")
    calls = []

    def fill(ih, array):
        calls.append(hip.StreamIsCapturing(ih.get_native_queue()))
        hip.MemsetD32Async(ih.get_native_mem(array), 5, N // 2, ih.get_native_queue())

    with queue.record() as graph:
        queue.native_command(fill, x)
        queue.parallel_for(N, add, x, 1)
        queue.parallel_for(N, add, x, 10)
        queue.fill(halves[1:-2], -2)
        queue.copy(y, x)
        queue.parallel_for(N, total, y, xq.Reduction(summed, "sum"))
    assert not x.numpy().any()
    for _ in range(3):
        graph.launch()

    expected = np.repeat([16, 33], N // 2)
    np.testing.assert_array_equal(y.numpy(), expected)
    assert summed.item() == expected.sum()
    assert halves.numpy().tolist() == [0] + [-2] * (N - 3) + [0, 0]
    assert calls == [bindings.hipStreamCaptureStatus.hipStreamCaptureStatusActive]
    assert len(launches) == 3


def test_a_graph_waits_for_its_dependencies_and_survives_being_dropped(device, queue, gate):
    x = queue.zeros(N, "int32")
    with queue.record() as graph:
        queue.parallel_for(N, add, x, 1)
    other = xq.Queue(device)
    gate.hold(xq.get_native(other))
    event = graph.launch(depends_on=[other.fill(x, 7)])
    del graph
    assert not event.done and gate.is_closed
    gate.open()
    assert (x.numpy() == 8).all()


def test_an_empty_recording_launches(queue):
    with queue.record() as graph:
        pass
    event = graph.launch()
    event.wait()
    assert event.done


def test_a_ruined_recording_leaves_the_queue_working(queue):
    x = queue.zeros(N, "int32")
    with pytest.raises(xq.Error, match="(?i)capture"), queue.record():
        queue.native_command(lambda ih: bindings.hipStreamSynchronize(ih.get_native_queue()))
    with queue.record() as graph:
        queue.parallel_for(N, add, x, 1)
    graph.launch()
    queue.parallel_for(N, add, x, 2)
    assert (x.numpy() == 3).all()


def test_launches_go_into_a_foreign_capture(hip, stream, gate):
    queue = xq.make_queue("hip", stream)
    x, summed = queue.zeros(N, "int32"), queue.zeros(1, "int32")
    queue.parallel_for(N, add, x, 0).wait()
    gate.hold(stream)
    earlier = queue.parallel_for(N, add, x, 1)

    hip.StreamBeginCapture(stream, GLOBAL_MODE)
    # None of these may ruin the capture: polling a command that the stream took before it began,
    # a first load, and an allocation.
    assert not earlier.done
    gate.open()
    earlier.wait()
    queue.parallel_for(N, add, x, 10)
    queue.parallel_for(N, total, x, xq.Reduction(summed, "sum"))
    queue.empty(12345, "int8")
    executable = hip.GraphInstantiateWithFlags(hip.StreamEndCapture(stream), 0)

    assert (x.numpy() == 1).all()
    for _ in range(2):
        hip.GraphLaunch(executable, stream)
    hip.StreamSynchronize(stream)
    assert (x.numpy() == 21).all()
    assert summed.item() == 21 * N


def test_another_queue_waits_for_what_came_before_a_foreign_capture(hip, queue, stream, gate):
    borrowed = xq.make_queue("hip", stream)
    x, y = queue.zeros(N, "int32"), queue.zeros(N, "int32")
    queue.wait()
    gate.hold(stream)
    earlier = borrowed.fill(x, 5)

    hip.StreamBeginCapture(stream, GLOBAL_MODE)
    gate.open_soon()
    queue.copy(y, x, depends_on=[earlier]).wait()
    hip.GraphDestroy(hip.StreamEndCapture(stream))
    assert (y.numpy() == 5).all()
