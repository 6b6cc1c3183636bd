"""What `fuse` and `record` make of commands, and when they must let them go."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.runtime import _native
from crossqueue.runtime.fusion import batch, rows
from crossqueue.testing._commands import add, eventually, fail, held

VALUES = np.arange(24, dtype="int32").reshape(4, 6) % 7
GAIN = 2


@xq.kernel
def scale(index, out, x, offset=0):
    out[index] = x[index] * GAIN + offset + x.shape[0]


@xq.kernel
def look_up(i, out, table, places):
    out[i] = table[places[i]]


def commands(graph):
    return [line.partition("(")[0] for line in str(graph).splitlines()]


def fuses_kernels(queue):
    return not queue.device._record.target.interprets


def test_a_chain_is_one_kernel_that_touches_only_its_operands_and_its_result(queue):
    a, b = queue.array(VALUES), queue.array(VALUES[0])
    with queue.record() as graph:
        y = xp.where(a * b > 6, a - 1, -b).T[::2] * 3
    assert str(graph).count("int32") == 3 and len(commands(graph)) == 1
    for shift in range(2):
        a += shift
        graph.launch()
        x = VALUES + shift
        expected = np.where(x * VALUES[0] > 6, x - 1, -VALUES[0]).T[::2] * 3
        assert y.tolist() == expected.tolist()


@pytest.mark.parametrize("scope", [contextlib.nullcontext, xq.fuse])
def test_only_a_fused_chain_allocates_its_result_and_nothing_else(queue, scope):
    pool, a = queue._device_context.pool, queue.full(1 << 10, 3, "int32")
    gc.collect()
    queue.context.trim()
    before = pool.idle_bytes(False) + pool.idle_bytes(True)
    with scope():
        y = (a * a + 1) * (a - 1) + a
    dropped = pool.idle_bytes(False) + pool.idle_bytes(True) - before
    assert (dropped < a.nbytes) == (scope is xq.fuse)
    assert set(y.tolist()) == {23}


def test_an_empty_array_that_is_dropped_gets_no_memory(queue):
    pool, a = queue._device_context.pool, queue.full(1 << 10, 3, "int32")
    gc.collect()
    queue.context.trim()
    before = pool.idle_bytes(False) + pool.idle_bytes(True)
    with xq.fuse():
        with pytest.raises(xq.OutOfMemoryError):
            queue.empty(1 << 47, "uint8")
        y = xp.empty_like(a)
        queue.parallel_for(a.size, scale, y, a)
        y = y - a
    dropped = pool.idle_bytes(False) + pool.idle_bytes(True) - before
    assert (dropped < a.nbytes) == fuses_kernels(queue) and set(y.tolist()) == {1027}


def test_each_launch_of_a_graph_makes_its_arrays_anew_and_keeps_an_empty_one(queue):
    x, first, given = queue.array([1, 2]), queue.array(True), np.array([10, 20])

    def change():
        before = xp.empty_like(x)
        found = xp.where(first, 0, x - xp.where(first, 0, before))
        before[...] = x
        return found

    with queue.record() as graph:
        total, other = xp.zeros(2, dtype="int64", device=x.device), xp.asarray(given, device=queue)
        total += x
        other += x
        assigned = xp.empty_like(x)
        assigned[[1, 0]] = given
        changed = (
            change() if fuses_kernels(queue) else None
        )  # A debugger objects to its first read.
    given[:] = 0
    for _ in range(3):
        x *= 2
        graph.launch()
        first[...] = False
    assert (total.tolist(), other.tolist(), assigned.tolist()) == ([8, 16], [18, 36], [20, 10])
    assert changed is None or changed.tolist() == [4, 8]


def test_updates_join_the_reduction_that_follows_them(queue):
    x, r, p = (queue.array(VALUES.ravel() + n) for n in range(3))
    with queue.record() as graph:
        x += 2 * p
        r -= p
        norm = xp.sum(r * r)
    assert len(commands(graph)) == 1
    graph.launch()
    assert x.tolist() == (3 * VALUES.ravel() + 4).tolist() and norm.item() == 24


def test_a_short_reduction_fuses_with_what_uses_it(queue):
    points, centres = queue.array(VALUES[:, :3]), queue.array(VALUES.reshape(8, 3)[::-1] - 1)
    with queue.record() as graph:
        nearest = xp.argmin(xp.sum((points[:, None] - centres) * points[:, None], axis=2), axis=1)
    assert len(commands(graph)) == 1
    graph.launch()
    a, b = points.numpy()[:, None], centres.numpy()
    assert nearest.tolist() == ((a - b) * a).sum(2).argmin(1).tolist()


@pytest.mark.parametrize("shape", [(5, 12), (2, 3, 37), (520,)])
def test_lanes_keep_a_row_while_it_is_reduced_and_used(queue, monkeypatch, shape):
    if queue.device.type == "cpu":
        monkeypatch.setattr(rows, "lanes_of", lambda _: rows.Lanes(queue.device.subgroup_size, 32))

    def work(m, x, gains):
        powers = m.exp(x - m.max(x, axis=-1, keepdims=True))
        shares = powers / m.sum(powers, axis=-1, keepdims=True) * gains
        return shares, m.argmax(shares, axis=-1), 1 / m.std(shares, axis=-1)

    a = np.random.default_rng(0).normal(0, 1, shape).astype("float32")
    x, gains = queue.array(a), queue.array(a.reshape(-1, shape[-1])[0])
    with queue.record() as graph:
        results = work(xp, x, gains)
    assert len(commands(graph)) == 1 and str(graph).count("float32") == 4
    graph.launch()
    for found, expected in zip(results, work(np, a, gains.numpy()), strict=True):
        np.testing.assert_allclose(found.numpy(), expected, rtol=1e-5)


def test_a_long_row_updates_the_total_that_its_lanes_all_read(queue):
    def work(m, x, totals):
        totals += m.sum(x, axis=1)
        x -= totals[:, None]
        return x, totals, x * m.all(x < -1200, axis=1, keepdims=True)

    given = np.arange(1800, dtype="float32").reshape(3, 600) % 5, np.array([0, 9, 3], "float32")
    results = xq.fuse(work)(xp, *map(queue.array, given))
    assert [x.tolist() for x in results] == [x.tolist() for x in work(np, *given)]


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_reduction_may_read_no_array(queue, axis):
    @xq.fuse
    def work(value):
        x = queue.empty((3, 20), "int32")
        x[...] = value
        return xp.sum(x, axis=axis), xp.sum(xp.prod(queue.empty((50, 0), "int32"), axis=1))

    for value in 3, 4:
        total, count = work(value)
        assert total.tolist() == np.full((3, 20), value).sum(axis).tolist() and count.item() == 50


def test_a_users_kernel_fuses_with_the_expressions_around_it(queue):
    a = queue.array(VALUES)
    with queue.record() as graph:
        out = xp.empty_like(a)
        queue.parallel_for(a.shape, scale, out, a * a + 1, offset=5)
        y = out - a
    if fuses_kernels(queue):
        assert commands(graph) == ["fused_multiply_add_scale_subtract"]
        assert str(graph).count("int32") == 3
    graph.launch()
    assert y.tolist() == ((VALUES**2 + 1) * 2 + 9 - VALUES).tolist()


@pytest.mark.backend("host")
def test_an_empty_array_may_be_read(queue):
    with xq.fuse():
        t = queue.empty(3, "int32")
        t *= 0
        y, t = t + 1, queue.empty(3, "int32") * 0 + 2
    assert y.tolist() == [1] * 3 and t.tolist() == [2] * 3


def test_a_deferred_launch_keeps_the_globals_of_its_call(queue, monkeypatch):
    a, outs = queue.array(VALUES), [queue.empty(VALUES.shape, "int32") for _ in range(5)]
    with xq.fuse():
        for gain, out in enumerate(outs):
            monkeypatch.setitem(globals(), "GAIN", gain)
            queue.parallel_for(a.shape, scale, out, a + 1)
    assert [x.tolist() for x in outs] == [((VALUES + 1) * n + 4).tolist() for n in range(5)]


def test_a_deferred_launch_has_an_event(queue, device):
    a, out = queue.array(VALUES), queue.empty(VALUES.shape, "int32")
    other = xq.Queue(device)
    with xq.fuse():
        event = queue.parallel_for(a.shape, scale, out, a + 1)
        other.marker(depends_on=[event]).wait()
        assert event.done and queue._batch is None


def test_a_wrong_launch_raises_at_once_and_a_failed_one_names_its_kernel(queue):
    a, out = queue.array(VALUES[0]), queue.zeros(6, "int32")
    with xq.fuse():
        with pytest.raises(xq.ArgumentError, match="snapshot"):
            queue.parallel_for(1, scale, a[0][None], a)
        queue.parallel_for(6, look_up, out, a + 1, a * 2)
    with pytest.raises(xq.KernelError, match="look_up"):
        queue.wait()


def test_an_exception_leaves_what_came_before_it_done(queue):
    a = queue.array(VALUES)
    with pytest.raises(ValueError, match="broadcast"), xq.fuse():
        a += 1
        y = a * 2
        a += a.T
    assert queue._batch is None
    assert a.tolist() == (VALUES + 1).tolist() and y.tolist() == (2 * VALUES + 2).tolist()


def test_a_result_that_gets_no_memory_says_so_and_spares_the_rest(queue):
    a = queue.array(VALUES)
    huge = xp.broadcast_to(a[0, 0, ...], (queue.device.max_allocation_bytes,))
    with pytest.raises(xq.OutOfMemoryError), xq.fuse():
        first = a + 1
        a += 1
        lost = huge + first[0, 0, ...]
        a += 1
    with pytest.raises(xq.DependencyError, match="never computed.*OutOfMemoryError"):
        lost[:2].numpy()
    assert a.tolist() == first.tolist() == (VALUES + 1).tolist()


def test_an_update_whose_temporary_gets_no_memory_says_so_once(queue):
    a, b = queue.array(VALUES), queue.array(VALUES)
    huge = xp.broadcast_to(a[0, 0, ...], (queue.device.max_allocation_bytes,))
    with pytest.raises(xq.OutOfMemoryError), xq.fuse():
        t = xp.exp(huge.astype("float32"))
        a[0] = t[:6] + t[1:7]
        del t
        b += 1
    with pytest.raises(xq.DependencyError, match="or updated"):
        a.numpy()
    assert a.tolist() == VALUES.tolist() and b.tolist() == (VALUES + 1).tolist()


def test_the_end_of_a_block_leaves_other_threads_commands_alone(queue):
    a = queue.array(VALUES)
    with xq.fuse():
        a += 1
        thread = threading.Thread(target=xq.fuse(int))
        thread.start()
        thread.join()
        assert queue._batch is not None


def test_a_failure_skips_no_command_that_is_apart_from_it(queue, device):
    a, b, other = queue.array(VALUES), queue.array(VALUES), xq.Queue(device)
    event = other.host_task(fail, b)
    eventually(lambda: event.done)
    with xq.fuse():
        a += 1
        b += 1
    with pytest.raises(ZeroDivisionError):
        other.wait()
    assert a.tolist() == (VALUES + 1).tolist()
    with contextlib.suppress(xq.DependencyError):
        queue.wait()


def test_a_block_keeps_few_of_the_arrays_that_a_loop_drops(queue, monkeypatch):
    monkeypatch.setattr(batch, "MAX_ORPHAN_BYTES", 0)
    total, alive = queue.zeros(VALUES.shape, "int32"), weakref.WeakSet()
    with xq.fuse():
        for _ in range(12):
            part = queue.array(VALUES)
            alive.add(part._storage)
            total += part
            assert len(alive) <= 5
    assert total.tolist() == (12 * VALUES).tolist()


def test_many_launches_with_temporaries_fit_their_kernels(queue):
    a, out = queue.full((2, 2, 2), 3, "int32"), queue.zeros((2, 2, 2), "int32")
    with xq.fuse():
        for _ in range(90):
            queue.parallel_for(a.shape, add, out, a * a)
    assert set(out.numpy().flat) == {810}


def test_a_graph_records_operations_on_another_queues_arrays(queue, device):
    x, given = xq.Queue(device).zeros(2, "int32"), np.ones(2, "int32")
    with queue.record() as graph:
        x += given
        y = x[0] * 2
    given[:] = 9
    for _ in range(3):
        graph.launch()
    assert x.tolist() == [3, 3] and y.item() == 6 and x.queue != queue


def test_recordings_may_end_in_any_order(queue, device):
    x, other = queue.zeros(2, "int32"), xq.Queue(device)
    with contextlib.ExitStack() as first, contextlib.ExitStack() as second:
        first.enter_context(xq.Queue(device).record())
        second.enter_context(other.record())
        first.close()
        assert x.queue is other
    assert x.queue is queue and xp.zeros(1, device=device).queue is device.default_queue


@pytest.mark.needs("make_memory")
def test_an_array_over_a_known_address_sees_its_owners_commands(queue):
    a, addresses = queue.array(VALUES), []
    queue.native_command(lambda ih, x: addresses.append(ih.get_native_mem(x)), a).wait()
    alias = xq.make_array(queue.backend, addresses[0], a.shape, a.dtype, queue=queue, owner=a)
    with xq.fuse():
        a += 1
        assert alias.tolist() == (VALUES + 1).tolist()


@pytest.mark.parametrize("reader", ["queue", "thread", "task", "graph", "buffer", "dlpack"])
def test_whatever_needs_the_memory_follows_the_deferred_commands(queue, device, reader):
    a, out, other = queue.array(VALUES), queue.empty(VALUES.shape, "int32"), xq.Queue(device)
    with other.record() as graph:
        other.copy(out, a)
    seen = []
    with xq.fuse():
        a += 1
        assert queue._batch is not None
        match reader:
            case "queue":
                other.copy(out, a)
            case "thread":
                thread = threading.Thread(target=lambda: seen.append(a.numpy()))
                thread.start()
                thread.join()
            case "task":
                other.host_task(lambda x: seen.append(x.numpy()), a)
            case "graph":
                graph.launch()
            case "buffer":
                other.copy(out := xq.Buffer.empty(a.shape, a.dtype), a)
            case "dlpack":
                seen.append(np.from_dlpack(a, device="cpu", copy=True))
        a *= 2
    other.wait()
    assert (seen[0] if seen else out.numpy()).tolist() == (VALUES + 1).tolist()
    assert a.tolist() == (2 * VALUES + 2).tolist()


def test_a_task_sees_none_of_the_commands_that_follow_it(queue, device):
    a, other, seen = queue.array(VALUES), xq.Queue(device), []
    with xq.fuse():
        with held(other):
            other.host_task(lambda x: seen.append(x.numpy()), a)
            a += 1
        other.wait()
    assert seen[0].tolist() == VALUES.tolist() and a.tolist() == (VALUES + 1).tolist()


@pytest.mark.needs("pageable_memory")
@pytest.mark.parametrize("export", [np.asarray, np.from_dlpack])
def test_memory_that_numpy_holds_is_current_until_it_lets_go(queue, export):
    a = queue.array(VALUES)
    with xq.fuse():
        y = a * 2
        view = export(a)
        view += 1
        a += 1
        assert view.tolist() == (VALUES + 2).tolist()
        del view
        a += 1
        assert queue._batch is not None
    assert y.tolist() == (2 * VALUES).tolist()


def test_a_long_block_is_cut_into_kernels_that_fit(queue, monkeypatch):
    monkeypatch.setattr(batch, "MAX_COMMANDS", 100)
    parts = [queue.full(3, n, "int32") for n in range(110)]
    with xq.fuse():
        total = sum(parts)
    assert total.tolist() == [sum(range(110))] * 3


@pytest.mark.parametrize("scope", [contextlib.nullcontext, xq.fuse])
def test_each_step_rounds_to_its_own_dtype(queue, scope):
    x = np.linspace(-70, 70, 64).astype("float16")
    a = queue.array(x)
    with scope():
        y = (a * a * 1.1 + a).astype("int16").astype("uint8") + 200
        small, wide = queue.full(2, 100, "int8"), queue.full(2, 100, "int32")
        small += wide
        z = small + wide
    assert y.tolist() == ((x * x * 1.1 + x).astype("int16").astype("uint8") + 200).tolist()
    assert z.tolist() == [44, 44]


def test_a_decorated_function_runs_at_each_call(queue):
    calls = []

    @xq.fuse
    def shifted(x, by):
        calls.append(_native.may_defer(queue))
        return x + by

    a = queue.array(VALUES)
    assert [shifted(a, n)[0, 0].item() for n in range(3)] == [0, 1, 2] and calls == [True] * 3
    assert shifted.__name__ == "shifted" and not _native.may_defer(queue)
    with pytest.raises(xq.ArgumentError, match="a function"):
        xq.fuse(a)
