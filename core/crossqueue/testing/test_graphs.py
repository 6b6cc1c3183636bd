"""Recorded graphs."""

import gc

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._commands import add, fail, held, increment, native_copy, slow_fill


def test_recording_runs_nothing_and_each_launch_runs_all(queue):
    x, y = queue.zeros(4, "int32"), queue.zeros(4, "int32")
    with queue.record() as graph:
        queue.parallel_for(4, increment, x)
        queue.fill(x[::2], 10)
        queue.copy(y[1:], y[:-1])
        queue.parallel_for(4, add, y, x)
    assert not x.numpy().any()
    for _ in range(2):
        graph.launch()
    assert y.numpy().tolist() == [20, 12, 11, 12]


def test_a_graph_freezes_values_and_keeps_arguments_alive(queue):
    step = 2

    @xq.kernel
    def bump(i, x, term, factor):
        x[i] += step * factor * term[i]

    x, term = queue.zeros(1, "int32"), queue.full(1, 5, "int32")
    with queue.record() as graph:
        queue.parallel_for(1, bump, x, term, 3)
    step = 100
    del term, bump
    gc.collect()
    queue.full(1, 0, "int32")
    graph.launch()
    assert x.item() == 30


def test_a_launch_follows_its_dependencies(queue):
    x = queue.array(np.zeros(2, "int32"))
    with queue.record() as graph:
        queue.parallel_for(2, increment, x)
    graph.launch(depends_on=[slow_fill(xq.Queue(queue.device), x, 5)])
    with held(xq.Queue(queue.device)) as task:
        assert not graph.launch(depends_on=[task]).done
    assert x.numpy().tolist() == [7, 7]


def test_buffers_are_ordered_and_moved_at_each_launch(queue):
    x, y = xq.Buffer(np.ones(2, "int32")), xq.Buffer(np.zeros(2, "int32"))
    with queue.record() as graph:
        queue.parallel_for(2, add, y, x)
    graph.launch()
    with x.host_access() as array:
        array[:] = 10
    graph.launch()
    assert y.numpy().tolist() == [11, 11]


def test_reductions_and_checks_work_at_each_launch(queue):
    @xq.kernel
    def total(i, x, result):
        assert x[i] < 3, "too large"
        result.combine(x[i])

    x, out = queue.zeros(100, "int32"), queue.zeros(1, "int32")
    with queue.record() as graph:
        queue.parallel_for(100, increment, x)
        queue.parallel_for(100, total, x, xq.Reduction(out, "sum"))
    for expected in (100, 200):
        graph.launch()
        assert out.item() == expected
    with pytest.raises(xq.KernelError, match="too large"):
        graph.launch().wait()


@pytest.mark.needs("graphs")
def test_a_native_command_is_called_once(queue):
    x, y, calls = queue.zeros(2, "int32"), queue.zeros(2, "int32"), []
    with queue.record() as graph:
        queue.parallel_for(2, increment, x)
        queue.native_command(lambda *given: calls.append(native_copy(*given)), y, x)
    for _ in range(3):
        graph.launch()
    assert y.numpy().tolist() == [3, 3] and len(calls) == 1


def test_a_wait_or_a_host_task_in_a_recording_raises(queue):
    x, buffer = queue.zeros(1, "int32"), xq.Buffer.empty(1)
    with queue.record() as graph:
        event = queue.parallel_for(1, increment, x)
        for call in (queue.wait, event.wait, x.numpy, buffer.numpy, graph.launch):
            with pytest.raises(xq.UnsupportedError):
                call()
        with pytest.raises(xq.UnsupportedError, match="cannot be recorded"):
            queue.host_task(print)
    graph.launch()
    assert x.item() == 1


def test_an_abandoned_recording_leaves_the_queue_working(queue):
    x = queue.zeros(1, "int32")
    with pytest.raises(ZeroDivisionError), queue.record() as graph:
        queue.parallel_for(1, increment, x)
        fail()
    with pytest.raises(xq.UnsupportedError, match="not complete"):
        graph.launch()
    queue.parallel_for(1, increment, x)
    assert x.item() == 1


def test_copies_read_their_sources_last_write_at_each_launch(queue):
    x, y = queue.array(np.zeros(2, "int32")), queue.array(np.zeros(2, "int32"))
    with queue.record() as graph:
        queue.copy(y, x)
        z = queue.array(y)
        with pytest.raises(xq.UnsupportedError, match="recorded"):
            queue.array(y, "float32")
    for value in (5, 6):
        with held(xq.Queue(queue.device)) as task:
            xq.Queue(queue.device).fill(x, value, depends_on=[task])
            assert not graph.launch().done
        assert z.numpy().tolist() == [value] * 2


def test_a_dependency_on_another_graphs_command_is_refused(queue):
    x, other = queue.zeros(1, "int32"), xq.Queue(queue.device)
    with queue.record() as graph, other.record():
        event = queue.fill(x, 1)
        queue.parallel_for(1, increment, x, depends_on=[event])
        with pytest.raises(xq.UnsupportedError, match="another graph"):
            other.fill(x, 3, depends_on=[event])
    graph.launch()
    assert x.item() == 2


def test_commands_say_what_they_read_and_write(queue):
    x, y, buffer = queue.zeros(4, "int32"), queue.zeros(6, "int32"), xq.Buffer.empty(2, "int32")
    with queue.record() as graph:
        queue.parallel_for(4, add, x, y)
        queue.copy(buffer, y[:2])
        queue.fill(y[::2], 7)
    assert str(graph).splitlines() == [
        "add(read write int32[4], read int32[6]) over (4,)",
        "copy(buffer int32[2], int32[2])",
        "fill(int32[3], 7)",
    ]
    lengths = [
        [[view.shape[0] for view in views] for views in (command.reads, command.writes)]
        for command in graph._commands
    ]
    assert lengths == [[[4, 6], [4]], [[2], [2]], [[], [3]]]


def test_a_read_follows_the_first_launch_of_a_graph_that_needs_scratch_memory(device):
    @xq.kernel
    def slow_sum(i, x, total):
        for j in range(len(x)):
            total.combine(x[j] // (j + 1))

    # A new context has no idle memory, so its pool looks at the queues for some.
    queue = xq.Queue(context=xq.Context([device]))
    n = 8 if device.backend == "debug" else 2000
    x, total = queue.array(np.arange(1, n + 1, dtype="int32")), queue.zeros(1, "int32")
    with queue.record() as graph:
        queue.parallel_for(n, slow_sum, x, xq.Reduction(total, "sum"))
    busy = queue.zeros(2, "int32")
    slow_fill(queue, busy, 1)
    graph.launch()
    assert total.numpy().tolist() == [n * n]
