"""What a tape follows, what it saves, and the mistakes that it refuses."""

import gc
import sys
import threading
import weakref

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp


@xq.kernel
def multiply(i, out, a, b):
    out[i] = a[i] * b[i]


def floats(queue, *numbers):
    return queue.array(numbers, "float32")


def product(a, b):
    a.queue.parallel_for(len(a), multiply, out := xp.empty_like(a), a, b)
    return out


def here(offset=0):
    return f"test_tape.py:{sys._getframe(1).f_lineno + offset}: "


def test_swapped_buffers_and_a_source_that_is_overwritten(queue):
    u, new, k = floats(queue, 1, 2), floats(queue, 0, 0), floats(queue, 2, 3)
    first = u
    with xq.Tape() as tape:
        for _ in range(4):
            queue.parallel_for(2, multiply, new, u, k)
            u, new = new, u
    for _ in range(2):
        by_k, by_first = tape.gradient(u, [k, first], seed=[1, 1])
        assert (by_k.tolist(), by_first.tolist(), u.tolist()) == ([32, 216], [16, 81], [16, 162])


def test_copies_and_fills(queue):
    x, y = floats(queue, 1, 2, 3, 4), queue.zeros((2, 4), "float32")
    with xq.Tape() as tape:
        queue.copy(y, xp.broadcast_to(x, (2, 4)))
        queue.copy(y[0, 1:], y[0, :-1])
        queue.fill(y[:, 2], 7)
    seed = np.array([[1, 2, 4, 8], [16, 32, 64, 128]], "float32")
    by_x, by_y = tape.gradient(y, [x, y], seed=seed)
    assert by_x.tolist() == [19, 32, 8, 128] and not by_y.numpy().any()
    assert seed[0].tolist() == [1, 2, 4, 8]


def test_a_seed_is_left_as_it_was(queue):
    x, k, seed = floats(queue, 1, 2), floats(queue, 3, 4), floats(queue, 1, 1)
    with xq.Tape() as tape:
        queue.parallel_for(2, multiply, x, x, k)
    assert tape.gradient(x, x, seed=seed).tolist() == [3, 4] and seed.tolist() == [1, 1]


def test_an_array_that_is_made_on_the_tape_counts_from_its_first_use(queue):
    with xq.Tape() as tape:
        x = floats(queue, 1, 2)
        square = product(x, x)
        cube = product(square, x)
    by_x, by_square = tape.gradient(cube, [x, square], seed=[1, 1])
    assert (by_x.tolist(), by_square.tolist()) == ([3, 12], [1, 2])


def test_other_devices_numpy_and_buffers(queue):
    data, other = np.array([1, 2], "float32"), xq.Queue("host")
    with xq.Buffer(data * 3) as buffer, xq.Tape() as tape:
        x, out = queue.array(data), queue.empty(2, "float32")
        queue.parallel_for(2, multiply, out, x, buffer)
        moved = out.to_device(other)
        other.parallel_for(2, multiply, moved, moved, buffer)
        by_data, by_buffer = tape.gradient(moved, [data, buffer], seed=[1, 1])
    assert (by_data.tolist(), by_buffer.tolist()) == ([9, 36], [6, 24])


def test_only_what_is_read_is_kept_and_only_what_is_overwritten_is_copied(queue):
    @xq.kernel
    def step(i, history, t, k):
        history[t + 1, i] = history[t, i] * k[i]

    x, history = floats(queue, 2, 3), queue.full((4, 2), 1, "float32")
    with xq.Tape() as tape:
        shifted = x + 1
        memory, loss = weakref.ref(shifted._storage), shifted + 1
        for t in range(3):
            queue.parallel_for(2, step, history, t, x)
    del shifted
    queue.wait()
    gc.collect()
    assert memory() is None
    kept = [value for entry in tape._recorder.entries for value in entry.values.values()]
    assert {value.view()._storage for value in kept} == {x._storage, history._storage}
    assert tape.gradient([loss, history[3]], x, seed=[[1, 1], [1, 1]]).tolist() == [13, 28]


def test_a_tape_inside_fuse_and_inside_a_graph(queue):
    x, slope = floats(queue, 1, 2), floats(queue, 0, 0)
    with xq.fuse():
        y = x + 1
        with xq.Tape() as tape:
            z = y * y + y
    assert tape.gradient(z, y, seed=[1, 1]).tolist() == [5, 7]
    seed = floats(queue, 1, 1)
    with queue.record() as graph:
        with xq.Tape() as tape:
            y = x * x
            y *= y
        queue.copy(slope, tape.gradient(y, x, seed=seed))
    x += 1
    graph.launch()
    assert slope.tolist() == [32, 108]
    with xq.Tape() as tape:
        graph.launch()
    with pytest.raises(xq.GradientError, match=here(-1) + "a graph's launch has no derivative"):
        tape.gradient(slope, x, seed=seed)


def test_only_the_run_of_a_tuned_function_that_stands_is_followed(queue):
    @xq.autotune(unused=(1, 2))
    def square(x, *, unused):
        queue.parallel_for(2, multiply, x, x, x)

    x = floats(queue, 2, 3)
    with xq.Tape() as tape:
        square(x)
    assert tape.gradient(x, x, seed=[1, 1]).tolist() == [4, 6]


def test_a_second_derivative_is_an_error(queue):
    x = floats(queue, 2)
    with xq.Tape() as outer:
        with xq.Tape() as inner:
            y = product(x, x)
        slope = inner.gradient(y, x)
    assert slope.tolist() == outer.gradient(y, x).tolist() == [4]
    with pytest.raises(xq.GradientError, match="only first derivatives"):
        outer.gradient(slope, x)
    with xq.Tape() as tape:
        y = product(x, x)
        penalised = y + tape.gradient(y, x)
    with pytest.raises(xq.GradientError, match=here(-1) + ".*only first derivatives"):
        tape.gradient(penalised, x)


def test_an_output_that_is_a_view_of_a_source(queue):
    x = floats(queue, 1, 2, 3)
    with xq.Tape() as tape:
        y = x[:0:-1]
    assert tape.gradient(y, x, seed=[5, 7]).tolist() == [0, 7, 5]


def test_what_the_tape_never_saw(queue):
    x, unused = floats(queue, 1), floats(queue, 1)
    with xq.Tape() as tape:
        y = product(x, x)
    late = product(y, y)
    with pytest.raises(xq.GradientError, match=here(1) + "the tape never saw the output"):
        tape.gradient(late, [x])
    with pytest.raises(xq.GradientError, match=here(1) + "no command on the tape used a source"):
        tape.gradient(y, [x, unused])
    with pytest.raises(xq.GradientError, match=r"int32\[1\], which has no gradient"):
        tape.gradient(y, [queue.zeros(1, "int32")])
    with pytest.raises(xq.ArgumentError, match="this is a float"):
        tape.gradient(float(y), [x])


def test_a_seed_has_the_outputs_shape(queue):
    x = floats(queue, 1, 2)
    with xq.Tape() as tape:
        y = product(x, x)
    with pytest.raises(xq.GradientError, match=here(1) + ".*is not one real number: pass seed="):
        tape.gradient(y, [x])
    for seed in (np.ones(3), floats(queue, 1), 1.0):
        with pytest.raises(xq.GradientError, match=here(1) + "the seed has the shape"):
            tape.gradient(y, [x], seed=seed)


@pytest.mark.parametrize("changed", ["source", "value", "output"])
def test_a_change_outside_the_tape(queue, changed):
    arrays = {"source": floats(queue, 2), "value": floats(queue, 3), "other": floats(queue, 5)}
    with xq.Tape() as tape:
        arrays["output"] = product(arrays["source"], arrays["value"]) + arrays["other"]
    arrays["other"] += 1
    assert tape.gradient(arrays["output"], arrays["source"]).tolist() == [3]
    arrays[changed] *= 2
    with pytest.raises(xq.GradientError, match=here(-1) + "this changes an array"):
        tape.gradient(arrays["output"], arrays["source"])


def test_another_threads_commands_are_outside_the_tape(queue):
    x = floats(queue, 2)
    with xq.Tape() as tape:
        y = product(x, x)
        (thread := threading.Thread(target=queue.fill, args=(y, 1))).start()
        thread.join()
        z = y + 1
    with pytest.raises(xq.GradientError, match="this changes an array"):
        tape.gradient(z, x)


@pytest.mark.needs("host_memory")
def test_a_change_that_numpy_makes_leaves_no_stale_gradient(queue):
    x, k = floats(queue, 2), queue.full(1, 3, "float32", kind="host")
    with xq.Tape() as tape:
        y = product(x, k)
    np.asarray(k)[:] = 100
    assert tape.gradient(y, x).tolist() == [3]
    between = np.zeros(1, "float32")
    with xq.Tape() as tape:
        queue.copy(between, x)
        between *= 2
        queue.copy(y, between)
    with pytest.raises(xq.GradientError, match=here(-1) + ".*was changed in place before this"):
        tape.gradient(y, x)


@pytest.mark.parametrize("read", [float, np.asarray, lambda y: y.queue.host_task(id, xq.read(y))])
def test_a_value_that_went_through_the_host(queue, read):
    x, constant = floats(queue, 2), floats(queue, 5)
    with xq.Tape() as tape:
        y = product(x, x)
        assert (float(constant), float(xq.detach(y)), str(y), bool(y > 1)) == (5, 4, "[4.]", True)
        early = y + xq.detach(y)
        read(y)
        late = y + 1
    assert tape.gradient(early, x).tolist() == [4]
    with pytest.raises(xq.GradientError, match=r"test_tape.py:\d+: this reads .*crossqueue.detach"):
        tape.gradient(late, x)


def test_a_failed_launch_gives_no_gradient(queue):
    @xq.kernel
    def pick(i, out, x, places):
        out[i] = x[places[i]]

    x, out = floats(queue, 1, 2), floats(queue, 0)
    with pytest.raises(xq.KernelError, match="index 1000000 is out of bounds"):
        with xq.Tape() as tape:
            queue.parallel_for(1, pick, out, x, queue.array([10**6]))
        tape.gradient(out, x).numpy()
