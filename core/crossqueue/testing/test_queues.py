"""Launches, events and the order of commands."""

import asyncio
import concurrent.futures
import time

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._commands import PATIENCE, add, assign, fail, held, increment, slow_fill


def test_commands_run_in_order(queue):
    x, y = queue.zeros(4, "int32"), queue.zeros(4, "int32")
    slow_fill(queue, x, 2)
    for _ in range(200):
        queue.parallel_for(4, add, y, x)
    assert y.numpy().tolist() == [400] * 4


def test_an_empty_range_runs_nothing(queue):
    x = queue.zeros((2, 2), "int32")
    queue.parallel_for((2, 0), increment, x).wait()
    assert not x.numpy().any()


def test_a_size_may_be_a_numpy_integer_or_a_list(queue):
    x = queue.zeros(3, "int32")
    queue.parallel_for(np.int64(3), increment, x)
    queue.parallel_for([2], increment, x)
    assert x.numpy().tolist() == [2, 2, 1]


@pytest.mark.parametrize("source", ["queue", "out of order", "context", "backend"])
def test_depends_on_orders_any_two_queues(queue, source):
    first = {
        "queue": lambda: xq.Queue(queue.device),
        "out of order": lambda: xq.Queue(queue.device, in_order=False),
        "context": lambda: xq.Queue(context=xq.Context([queue.device])),
        "backend": lambda: xq.Queue("debug"),
    }[source]()
    x, y = first.zeros(4, "int32"), queue.zeros(4, "int32")
    between = np.zeros(4, "int32")
    copied = first.copy(between, x, depends_on=[slow_fill(first, x, 7)])
    queue.copy(y, between, depends_on=[copied])
    assert y.numpy().tolist() == [7] * 4


def test_a_kernel_waits_natively_for_another_queue(queue):
    other = xq.Queue(queue.device)
    x, y = queue.array(np.zeros(4, "int32")), queue.array(np.zeros(4, "int32"))
    event = queue.parallel_for(4, assign, y, x, depends_on=[slow_fill(other, x, 5)])
    assert "held" not in repr(event)
    assert y.numpy().tolist() == [5] * 4


def test_a_held_command_does_not_block_its_submitter(queue):
    x = queue.zeros(4, "int32")
    with held(xq.Queue(queue.device)) as task:
        event = queue.parallel_for(4, increment, x, depends_on=[task])
        later = queue.parallel_for(4, add, x, x)
        assert not event.done and not later.done
    assert x.numpy().tolist() == [2] * 4


def test_a_held_command_freezes_its_scalars_and_globals(queue):
    step = 5

    @xq.kernel
    def bump(i, x):
        x[i] += step

    x = queue.zeros(1, "int32")
    with held(queue):
        queue.parallel_for(1, bump, x)
        step = 100
        queue.parallel_for(1, bump, x)
    assert x.item() == 105


def test_an_event_waits_for_no_later_command(queue):
    x = queue.zeros(4, "int32")
    event = slow_fill(queue, x, 1)
    with held(queue) as later:
        event.wait()
        assert event.done and not later.done


def test_an_out_of_order_queue_passes_a_held_command(device):
    queue = xq.Queue(device, in_order=False)
    x = queue.zeros(4, "int32")
    with held(queue) as task:
        queue.parallel_for(4, increment, x).wait()
        marker = queue.marker()
        assert not task.done and not marker.done
    queue.wait()
    assert marker.done and x.numpy().tolist() == [1] * 4


def test_wait_covers_all_of_an_out_of_order_queue(device):
    queue = xq.Queue(device, in_order=False)
    events = [slow_fill(queue, queue.empty(1, "int32"), 1) for _ in range(3)]
    events += [queue.parallel_for(1, increment, queue.zeros(1, "int32")) for _ in range(20)]
    queue.wait()
    assert all(event.done for event in events)


def test_await_lets_other_coroutines_run(queue):
    x = queue.zeros(2, "int32")

    async def main():
        with held(queue):
            waiter = asyncio.ensure_future(slow_fill(queue, x, 3))
            await asyncio.sleep(0.01)
            assert not waiter.done()
        await waiter
        assert x.numpy().tolist() == [3, 3]
        with pytest.raises(ZeroDivisionError):
            await queue.host_task(fail)

    asyncio.run(main())


@pytest.mark.needs("profiling")
def test_a_profiling_queue_times_its_commands(device):
    queue = xq.Queue(device, profiling=True)
    x = queue.empty(4, "int32")
    events = [slow_fill(queue, x, 1), queue.fill(x, 2), queue.host_task(int)]
    assert events[0].duration > 0
    assert all(0 <= event.duration < 60 for event in events)


def test_other_queues_tell_no_duration(queue):
    with pytest.raises(xq.UnsupportedError, match="profiling=True"):
        _ = queue.marker().duration


def test_many_threads_submit_to_one_queue(queue):
    x = queue.zeros(8, "int32")
    shared = xq.Buffer(np.zeros(8, "int32"))

    def submit(number):
        own = xq.Queue(queue.device)
        for turn in range(100):
            event = queue.parallel_for(8, increment, x)
            own.parallel_for(8, increment, shared)
            if turn % 25 == number:
                event.wait()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(submit, range(4)))
    assert x.numpy().tolist() == shared.numpy().tolist() == [400] * 8


def test_the_first_launch_may_come_from_a_new_thread(device):
    @xq.kernel
    def triple(i, x):
        x[i] *= 3

    def launch():
        queue = xq.Queue(device)
        x = queue.full(2, 2, "int32")
        queue.parallel_for(2, triple, x)
        return x.numpy().tolist()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(launch).result() == [6, 6]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q, x: q.parallel_for(-1, increment, x), "-1"),
        (lambda q, x: q.parallel_for(2.0, increment, x), "2.0"),
        (lambda q, x: q.parallel_for(None, increment, x), "None"),
        (lambda q, x: q.parallel_for((1,) * 9, increment, x), "1 to 8 dimensions"),
        (lambda q, x: q.parallel_for(2**70, increment, x), "items"),
        (lambda q, x: q.parallel_for(increment, 2, x), "order"),
        (lambda q, x: q.parallel_for(2, fail, x), "@crossqueue.kernel"),
        (lambda q, x: q.parallel_for(2, increment), "increment"),
        (lambda q, x: q.parallel_for(2, increment, x, x), "increment"),
        (lambda q, x: q.parallel_for(2, increment, [1, 2]), "'x' of kernel increment: a list"),
        (lambda q, x: q.parallel_for(2, add, x, 2**64), "'term'.*64"),
        (lambda q, x: q.parallel_for(2, increment, x, depends_on=[1]), "int"),
        (lambda q, x: q.host_task("text"), "function"),
    ],
)
def test_a_bad_call_is_named_and_costs_nothing(queue, call, message):
    x = queue.zeros(2, "int32")
    with pytest.raises(xq.ArgumentError, match=message):
        call(queue, x)
    queue.parallel_for(2, increment, x)
    assert x.numpy().tolist() == [1, 1]


def test_an_array_out_of_reach_is_refused(queue):
    x = xq.Queue("debug").zeros(2, "int32")
    if queue.device.has("pageable_memory"):
        queue.parallel_for(2, increment, x)
        assert x.numpy().tolist() == [1, 1]
        return
    for array, where in [(x, "on debug:0"), (np.zeros(2, "int32"), "host's memory")]:
        with pytest.raises(xq.ArgumentError, match=rf"{where}.*queue\.array"):
            queue.parallel_for(2, increment, array)


def test_markers_do_not_list_the_whole_history(device):
    queue = xq.Queue(device, in_order=False)
    with held(queue) as gate:
        for _ in range(200):
            queue.host_task(int, depends_on=[gate])
            marker = queue.marker()
        assert len(marker._submission.after) < 40 and not marker.done
        queue.host_task(fail)
        last = [queue.marker() for _ in range(2)][-1]
    with pytest.raises(xq.DependencyError):
        last.wait()
    with pytest.raises(ZeroDivisionError):
        queue.wait()
    assert marker.done


def test_an_await_inside_ones_own_host_access_raises(queue):
    x = xq.Buffer(np.zeros(1, "int32"))

    async def main():
        with x.host_access():
            event = queue.parallel_for(1, increment, x)
            with pytest.raises(xq.DependencyError, match="never end.*host access"):
                await event
            another = asyncio.ensure_future(event)
            await asyncio.sleep(0.01)
        await another

    asyncio.run(asyncio.wait_for(main(), PATIENCE))
    assert x.numpy().tolist() == [1]


@pytest.mark.needs("native_stream")
def test_a_copy_through_the_host_is_not_overtaken_on_a_visible_stream(queue):
    x = queue.zeros(2, "int32")
    xq.get_native(queue)
    late = xq.Queue("debug").host_task(time.sleep, 0.05)
    source = xq.Queue("debug").array(np.arange(4, dtype="int32"))
    copied = queue.copy(x, source[::2], depends_on=[late])
    assert late.done and (copied.done or queue.device.has("pageable_memory"))
    assert x.numpy().tolist() == [0, 2]
