"""`autotune`: what it chooses, and that its trials leave no trace."""

import threading

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.runtime.api import trials, tuner
from crossqueue.testing._commands import (
    PATIENCE,
    add,
    assign,
    fail,
    increment,
    native_copy,
    refuse,
    spin_then_fill,
)


@pytest.fixture(autouse=True)
def brief_and_uncached(monkeypatch):
    monkeypatch.setattr(trials, "_BATCH_SECONDS", 1e-4)
    monkeypatch.setattr(tuner, "_MARGINS", (2.0, 1.3))
    monkeypatch.setattr(tuner, "_load", lambda *_: None)


def once(body):
    """Tune a function of no arguments over a keyword that it ignores, and give its result."""
    tuned = xq.autotune(unused=(1, 2))(lambda unused: body())
    result = tuned()
    assert len(tuned.tunings) == 1
    return result


def interprets(queue):
    return queue.device._record.target.interprets


@xq.kernel
def grouped_increment(item, x):
    x[item.global_id(0)] += 1


def tuned_increment(**choices):
    @xq.autotune(**(choices or {"group": (2, 4)}))
    def step(x, group):
        x.queue.parallel_for(xq.NDRange(x.size, group), grouped_increment, x)
        return group

    return step


@pytest.mark.parametrize("reads", [False, True])
def test_the_choice_with_least_work_wins(queue, reads):
    if interprets(queue):
        pytest.skip("an interpreter is not timed")

    @xq.autotune(rounds=(4_000_000, 1, 2_000_000), value=(7,))
    def spin(x, *, rounds, value):
        queue.single_task(spin_then_fill, x, value, rounds)
        return x.tolist() if reads else rounds

    assert spin(queue.zeros(2, "int32")) == ([7, 7] if reads else 1)
    [(chosen, tried)] = spin.tunings
    assert chosen == tried[0][0] == {"rounds": 1, "value": 7}
    assert [type(seconds) for _, seconds in tried] == [float] * 3


@pytest.mark.backend("debug")
def test_an_interpreter_takes_the_first_choice_that_it_can(queue):
    step = tuned_increment(group=(2**20, 4, 2))
    assert step(queue.empty(0, "int8")) == 4
    assert step.tunings == [({"group": 4}, [({"group": 4}, "not timed")])]


def test_a_tuning_serves_one_type_and_order_of_magnitude(queue):
    step = tuned_increment()
    for size, dtype, tunings in [
        (40, "int32", 1), (40, "int32", 1), (64, "int32", 1), (4, "int32", 2), (40, "int16", 3)
    ]:  # fmt: skip
        step(x := queue.zeros(size, dtype))
        assert x.tolist() == [1] * size
        assert len(step.tunings) == tunings


def test_a_call_can_fix_a_choice(queue):
    @xq.autotune(first=(1, 2), second=(3, 4))
    def pair(x, first, second):
        queue.fill(x, 10 * first + second)

    x = queue.zeros((), "int32")
    pair(x, 8, second=9)
    assert (x.item(), pair.tunings) == (89, [])
    for call in lambda: pair(x, first=5), lambda: pair(x, 5), lambda: pair(x, 6):
        call()
        assert x.item() % 10 == pair.tunings[-1].chosen["second"]
    assert x.item() // 10 == 6
    assert all(set(each.chosen) == {"second"} for each in pair.tunings)


def test_updates_happen_once_and_each_run_starts_from_the_same_data(queue):
    @xq.kernel
    def append(i, items, count, total):
        items[xq.atomic_add(count, 0, 1)] = 5
        total.combine(i)

    x, items, count, total = (queue.zeros(n, "int32") for n in (6, 4, 1, 1))

    def body():
        queue.parallel_for(4, increment, x[:4])
        x[2::2] += 10
        queue.copy(x[1:], x[:-1])
        queue.parallel_for(4, append, items, count, xq.Reduction(total, "sum"))
        return x * 2

    assert once(body).tolist() == [2, 2, 2, 22, 2, 20]
    assert [a.tolist() for a in (items, count, total)] == [[5] * 4, [4], [6]]


def test_memory_that_is_only_read_is_not_saved(queue, monkeypatch):
    saved, room_for = set(), trials._room_for
    monkeypatch.setattr(trials, "_room_for", lambda q, v: saved.add(v.size) or room_for(q, v))
    x, y = queue.zeros(4, "int32"), queue.full(9, 2, "int32")
    once(lambda: queue.parallel_for(4, add, x, y + 1))
    assert (saved, x.tolist()) == ({4}, [3] * 4)


def test_numpy_arrays_and_tasks_are_undone(queue):
    data, names = np.ones(8, "int32"), np.array(["a"], object)
    x = queue.zeros(4, "int32")

    def bump(array, _):
        array += 1

    def body():
        queue.copy(x, data[::2])
        queue.parallel_for(4, increment, x)
        queue.copy(data[::2], x)
        queue.host_task(bump, data, names)

    once(body)
    queue.wait()
    assert (data.tolist(), x.tolist()) == ([3, 2] * 4, [2] * 4)


@pytest.mark.needs("pageable_memory")
def test_another_librarys_array_is_undone(queue):
    class Foreign:
        def __dlpack__(self, **options):
            return data.__dlpack__(**options)

        def __dlpack_device__(self):
            return data.__dlpack_device__()

    data = np.zeros(4, "int32")
    once(lambda: queue.parallel_for(4, increment, Foreign()))
    assert data.tolist() == [1] * 4


@pytest.mark.parametrize("accesses", [False, True])
def test_a_buffer_is_undone(queue, accesses):
    def body():
        if accesses:
            with buffer.host_access() as array:
                array += 10
        queue.parallel_for(2, increment, buffer[2:])

    data = np.zeros(4, "int32")
    with xq.Buffer(data) as buffer:
        once(body)
    assert (data - 10 * accesses).tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("closes", [False, True])
def test_the_functions_own_buffer_is_undone(queue, stride, closes):
    def body():
        buffer = xq.Buffer(data)
        queue.parallel_for(4, increment, buffer)
        buffer.close() if closes else None
        del buffer
        return data.tolist()

    data = np.zeros(4 * stride, "int32")[::stride]
    assert once(body) == data.tolist() == [1] * 4


def test_graphs_native_commands_and_other_queues_are_undone(queue):
    x, y = queue.zeros(4, "int32"), queue.zeros(4, "int32")
    with queue.record() as graph:
        queue.parallel_for(4, increment, x)

    def records():
        with queue.record() as own:
            queue.parallel_for(4, increment, x)
        own.launch()

    def several():
        queue.native_command(native_copy, y, xq.read(x))
        xq.Queue(queue.device, in_order=False).parallel_for(4, add, x, y)

    for body in graph.launch, records, several:
        once(body)
    assert (x.tolist(), y.tolist()) == ([4] * 4, [2] * 4)


def test_state_that_a_trial_makes_is_updated_once(queue):
    state = []

    def body():
        state.extend([] if state else [queue.zeros(4, "int32")])
        queue.parallel_for(4, increment, state[0])

    once(body)
    assert state[0].tolist() == [1] * 4


def test_a_tuned_function_can_call_another(queue):
    x, step = queue.zeros(4, "int32"), tuned_increment()
    once(lambda: (step(x), step(x)))
    assert x.tolist() == [2] * 4


def test_a_refused_choice_is_skipped_and_undone(queue):
    @xq.autotune(size=(2**60, 4))
    def step(x, size):
        queue.parallel_for(4, increment, x)
        queue.empty(size, "int8")

    step(x := queue.zeros(4, "int32"))
    assert (x.tolist(), step.tunings[0].chosen) == ([1] * 4, {"size": 4})
    assert interprets(queue) or "OutOfMemoryError" in step.tunings[0].trials[1][1]


def test_if_all_are_refused_the_error_names_the_causes(queue):
    step = tuned_increment(group=(2**20, 2**21))
    with pytest.raises(xq.UnsupportedError, match=r"(?s)every.*group=1048576: .*group=2097152: "):
        step(queue.empty(0, "int8"))


@pytest.mark.parametrize("error", [xq.KernelError, ZeroDivisionError, KeyboardInterrupt])
def test_an_error_ends_the_tuning_and_leaves_the_data(device, error):
    queue = xq.Queue(device, async_handler=lambda errors: None)
    x, y = queue.zeros(4, "int32"), queue.zeros(4, "int32")

    def body():
        queue.parallel_for(4, increment, x)
        if error is KeyboardInterrupt:
            raise error
        queue.parallel_for(4, refuse, x) if error is xq.KernelError else queue.host_task(fail, x)
        queue.parallel_for(4, assign, y, x)
        raise xq.UnsupportedError("this must not hide the other")

    with pytest.raises(error):
        once(body)
    queue.parallel_for(4, add, x, y).wait()
    assert x.tolist() == y.tolist() == [0] * 4


def test_a_graph_and_a_task_take_the_first_choice_until_there_is_a_tuning(queue):
    x, step = queue.zeros(4, "int32"), tuned_increment()
    with queue.record() as graph:
        assert step(x) == 2
        other = threading.Thread(target=step, args=(x,))
        other.start()
        other.join(PATIENCE)
    graph.launch()
    queue.host_task(step, x).wait()
    assert (x.tolist(), step.tunings) == ([3] * 4, [])
    chosen = step(x)
    with queue.record():
        assert step(x) == chosen


def test_a_call_inside_fuse_is_tuned(queue):
    x = queue.zeros(4, "int32")
    with xq.fuse():
        x += 1
        y = once(lambda: x.__iadd__(10) * 2) + x
    assert (x.tolist(), y.tolist()) == ([11] * 4, [33] * 4)


def test_another_threads_deferred_commands_are_not_undone(queue):
    x, y = queue.zeros(4, "int32"), queue.zeros(4, "int32")
    with xq.fuse():
        y += 1
        other = threading.Thread(target=once, args=(lambda: queue.parallel_for(4, increment, x),))
        other.start()
        other.join(PATIENCE)
    assert x.tolist() == y.tolist() == [1] * 4


def test_threads_share_one_tuning(queue):
    x, step = queue.zeros(4, "int32"), tuned_increment()
    threads = [threading.Thread(target=step, args=(x,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(PATIENCE)
    assert (x.tolist(), len(step.tunings)) == ([4] * 4, 1)
