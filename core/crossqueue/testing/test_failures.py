"""What becomes of a command's error, and of the commands after it."""

import gc
import sys

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.runtime.commands import transfers
from crossqueue.testing._commands import eventually, fail, held, increment


@pytest.mark.parametrize("command", ["host_task", "native_command"])
def test_an_event_raises_its_tasks_error(queue, command):
    event = getattr(queue, command)(fail)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError, match="on purpose"):
            event.wait()
    assert event.done
    queue.wait()


def test_a_task_that_exits_fails_like_any_other(queue):
    with pytest.raises(SystemExit):
        queue.host_task(sys.exit, 3).wait()
    assert queue.full(1, 1).item() == 1


def test_the_queue_raises_it_once(queue):
    queue.host_task(fail)
    with pytest.raises(ZeroDivisionError):
        queue.wait()
    queue.wait()


def test_several_come_as_a_group(device):
    queue = xq.Queue(device, in_order=False)
    queue.host_task(fail)
    queue.host_task(int, "text")
    with pytest.raises(ExceptionGroup) as caught:
        queue.wait()
    assert {type(error) for error in caught.value.exceptions} == {ZeroDivisionError, ValueError}


def test_the_queues_handler_goes_before_its_contexts(device):
    of_context, of_queue = [], []
    context = xq.Context([device], async_handler=of_context.append)
    for handler in (None, of_queue.append):
        queue = xq.Queue(context=context, async_handler=handler)
        queue.host_task(fail)
        queue.wait()
        queue.wait()
    assert [[type(error) for error in errors] for errors in of_context + of_queue] == [
        [ZeroDivisionError]
    ] * 2
    assert len(of_context) == 1


def test_dependents_are_skipped_until_the_error_is_collected(queue):
    x, y, z = (xq.Buffer(np.zeros(1, "int32")) for _ in range(3))
    others = xq.Queue(queue.device, in_order=False)
    others.parallel_for(1, increment, x)
    failed = queue.host_task(fail, x)
    skipped = [
        queue.parallel_for(1, increment, y),
        others.parallel_for(1, increment, x),
        others.marker(depends_on=[failed]),
    ]
    others.parallel_for(1, increment, z).wait()
    for event in skipped:
        with pytest.raises(xq.DependencyError, match="host task fail.*on purpose"):
            event.wait()
    with pytest.raises(ZeroDivisionError):
        queue.wait()
    for buffer in (x, y, z):
        queue.parallel_for(1, increment, buffer)
    others.wait()
    assert [buffer.numpy().item() for buffer in (x, y, z)] == [2, 1, 2]


def test_a_read_of_its_data_raises_it_once(queue):
    buffer, array = xq.Buffer(np.ones(1)), queue.full(1, 1)
    for data in (buffer, array):
        queue.host_task(fail, data)
        with pytest.raises(ZeroDivisionError):
            data.numpy()
        assert data.numpy().tolist() == [1]


@pytest.mark.parametrize("command", ["host_task", "native_command"])
def test_a_failed_discarding_write_loses_no_data(queue, command):
    data = np.zeros(2, "int32")
    buffer = xq.Buffer(data)
    queue.parallel_for(2, increment, buffer)
    getattr(queue, command)(fail, buffer.write(discard=True))
    with pytest.raises(ZeroDivisionError):
        buffer.close()
    assert data.tolist() == [1, 1]


def test_a_long_chain_behind_a_failure_is_skipped(queue):
    x = queue.zeros(1, "int32")
    with held(queue):
        queue.host_task(fail)
        for _ in range(2000):
            queue.parallel_for(1, increment, x)
    with pytest.raises(ZeroDivisionError):
        queue.wait()
    assert x.item() == 0


def test_an_error_that_nobody_collects_is_printed(device, capsys):
    xq.Queue(device).host_task(fail)
    printed = []

    def has_printed():
        gc.collect()
        printed.append(capsys.readouterr().err)
        return "on purpose" in "".join(printed)

    assert eventually(has_printed)


def test_an_array_made_behind_a_failure_has_its_contents(queue):
    source = queue.array(np.full(64, 3, "int32"))
    queue.array(np.full(64, 7, "int32"))  # What the pool hands out next.
    queue.host_task(fail)
    zeros = queue.zeros(64, "int32")
    copy = queue.array(source)
    skipped = queue.fill(source, 9)
    with pytest.raises(ZeroDivisionError):
        queue.wait()
    with pytest.raises(xq.DependencyError):
        skipped.wait()
    assert [set(x.numpy()) for x in (zeros, copy, source)] == [{0}, {3}, {3}]
    queue.parallel_for(64, increment, zeros)
    assert set(zeros.numpy()) == {1}


@pytest.mark.needs("native_stream")
def test_a_copy_that_fails_on_the_host_loses_no_data(queue, monkeypatch):
    if queue.device.has("pageable_memory"):
        pytest.skip("the device makes every copy itself")
    buffer, source = xq.Buffer(np.full(2, 5.5)), np.zeros(4)[::2]
    monkeypatch.setattr(transfers, "write", fail)
    with pytest.raises(ZeroDivisionError):
        queue.copy(buffer, source).wait()
    monkeypatch.undo()
    assert buffer.numpy().tolist() == [5.5, 5.5]
