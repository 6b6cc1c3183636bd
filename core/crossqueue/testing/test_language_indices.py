"""An index counts from the end if it is negative, and a bad one is reported and touches nothing."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import crossqueue as xq
from crossqueue.testing._language import check_kernel, run

GUARD = 77


@xq.kernel
def gather(i, out, x, places):
    out[i] = x[places[i]]


@xq.kernel
def scatter(i, out, places):
    out[places[i]] = 1


@xq.kernel
def shifted(i, out, x, shift):
    out[i] = x[i + shift]


def guarded(queue, count):
    """Give zeros in the middle of a larger array, and a test that the rest is as it was."""
    whole = queue.full(count + 64, GUARD, "int32")
    queue.fill(whole[32:-32], 0)
    return whole[32:-32], lambda: (np.delete(whole.numpy(), np.s_[32:-32]) == GUARD).all()


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_a_negative_index_counts_from_the_end(queue, dtype):
    x, places = np.arange(100, 150, dtype="int32"), np.arange(-50, 50).astype(dtype)
    check_kernel(queue, 100, gather, np.zeros(100, "int32"), x, places)


def test_periodic_neighbours_of_arrays_views_and_tuples(queue):
    @xq.kernel
    def around(index, out, u):
        i, j = index
        row, weights = u[i - 1], (1, 2, 3)
        out[i, j] = row[j - 2] + u[i + 1 - len(u), -j] * weights[j % 3 - 2] + u[1:][-1 - i % 3, j]

    u = np.arange(5 * 70, dtype="int32").reshape(5, 70)
    check_kernel(queue, u.shape, around, np.zeros_like(u), u)


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [("int32", 40), ("int32", -41), ("int32", -(2**31)), ("uint8", 255), ("int64", 2**32 + 1),
     ("int64", -(2**32)), ("int64", -(2**63)), ("uint64", 2**64 - 1)],
)  # fmt: skip
def test_a_bad_index_is_reported_and_touches_nothing(queue, dtype, bad):
    out, is_intact = guarded(queue, 40)
    places = np.arange(40).astype(dtype)
    places[39] = bad
    with pytest.raises(
        xq.KernelError, match=rf"work-item 39: index {bad} is out of bounds.*\b40\b"
    ):
        queue.parallel_for(40, scatter, out, queue.array(places)).wait()
    assert is_intact() and out.numpy().tolist() == [1] * 39 + [0]


def test_a_launch_that_is_too_large_stops_at_the_end_and_leaves_no_trace(queue):
    out, is_intact = guarded(queue, 70)
    x = queue.array(np.arange(200, dtype="int32"))
    for size, fails in ((70, False), (71, True), (70, False), (100, True), (3, False)):
        if fails:
            with pytest.raises(xq.KernelError, match="is out of bounds"):
                queue.parallel_for(size, shifted, out, x, 1).wait()
        else:
            queue.parallel_for(size, shifted, out, x, 1).wait()
        assert is_intact() and out.numpy().tolist() == list(range(1, 71))


def test_what_is_proved_at_one_launch_is_not_trusted_at_the_next(queue):
    kernel, x = xq.kernel(shifted.function), np.arange(20, dtype="int32")
    shifts = (0, 4, -3, 5, -20, -21, 2**63 - 1, -(2**63), 2**32, 1)
    for size, shift in itertools.product((16, 1, 0), shifts):
        out = np.zeros(16, "int32")
        if size == 0 or -20 <= shift <= 20 - size:
            check_kernel(queue, size, kernel, out, x, shift)
        else:
            with pytest.raises(xq.KernelError, match="is out of bounds"):
                run(queue, size, kernel, out, x, shift)


def test_an_inner_loop_over_data_wraps_and_fails_where_python_does(queue):
    @xq.kernel
    def sparse(row, y, starts, columns, x):
        total = 1
        for k in range(starts[row], starts[row + 1]):
            total = total * 3 + x[columns[k]] - columns[k - 1]
        y[row] = total

    starts, x = np.arange(0, 100, 3, dtype="int32"), np.arange(50, dtype="int32")
    columns, y = (np.arange(99, dtype="int32") * 7) % 50, np.zeros(33, "int32")
    columns[::10] -= 50
    check_kernel(queue, 33, sparse, y, starts, columns, x)
    with pytest.raises(xq.KernelError, match="work-item 32: index 98 is out of bounds"):
        run(queue, 33, sparse, y, starts, columns[:-1], x)
    columns[31] = 50
    with pytest.raises(xq.KernelError, match="work-item 10: index 50 is out of bounds"):
        run(queue, 33, sparse, y, starts, columns, x)
    with pytest.raises(xq.KernelError, match="index -50 is out of bounds"):
        run(queue, 1, sparse, y, starts, columns, x[:0])


def test_a_bad_index_among_barriers_hangs_nothing(queue):
    @xq.kernel
    def search(item, out, x, places):
        i = item.global_id(0)
        k = places[i]
        while x[k] == 0:  # What a failed item reads must not keep it here,
            k += 1
        xq.barrier()
        while xq.group_reduce(x[places[i] + 1], "min") == 0:  # nor its group here.
            xq.barrier()
        out[places[i]] = 1

    (out, is_intact), places = guarded(queue, 64), np.arange(64)
    places[37] = 70
    arguments = out, queue.full(65, 1, "int32"), queue.array(places)
    with pytest.raises(xq.KernelError, match="work-item 37: index 70 is out of bounds"):
        queue.parallel_for(xq.NDRange(64, 32), search, *arguments).wait()
    assert is_intact()
    queue.parallel_for(xq.NDRange(32, 32), search, *arguments).wait()


def test_a_graph_reports_the_launch_that_failed_and_goes_on(queue):
    (out, is_intact), places = guarded(queue, 8), queue.array(np.arange(8))
    with queue.record() as graph:
        for _ in range(3):
            queue.parallel_for(8, scatter, out, places)
    for bad in (8, -9, 2**40):
        good = [graph.launch() for _ in range(3)]
        queue.fill(places[7:], bad)
        failed = graph.launch()
        for event in good:
            event.wait()
        with pytest.raises(xq.KernelError, match=f"scatter, work-item 7: index {bad} is out"):
            failed.wait()
        queue.fill(places[7:], -1)
    graph.launch().wait()
    assert is_intact() and out.numpy().all()


def test_of_many_launches_in_flight_the_one_that_failed_is_blamed(queue):
    out, good, bad = queue.zeros(4, "int32"), queue.array(np.arange(4)), queue.full(4, 4)
    events = [queue.parallel_for(4, scatter, out, bad if n == 290 else good) for n in range(300)]
    events[289].wait()
    with pytest.raises(xq.DependencyError):
        events[299].wait()
    with pytest.raises(xq.KernelError, match="index 4 is out of bounds"):
        events[290].wait()
    for _ in range(300):
        queue.parallel_for(4, scatter, out, good)
    queue.wait()


@pytest.mark.needs("native_code")
def test_a_million_bad_indices_are_one_error(queue):
    out, is_intact = guarded(queue, 4)
    with pytest.raises(xq.KernelError, match=r"work-item (\d+): index \1 is out of bounds"):
        queue.parallel_for(2**20, scatter, out, queue.array(np.arange(2**20))).wait()
    assert is_intact()


@pytest.mark.needs("native_code")
@pytest.mark.parametrize(
    ("unchecked", "variable", "checks"),
    [(False, "", True), (True, "", False), (True, "1", True), (False, "0", False)],
)
def test_checks_can_be_dropped_and_negative_indices_stay(
    queue, monkeypatch, unchecked, variable, checks
):
    monkeypatch.setenv("CROSSQUEUE_CHECK_BOUNDS", variable)
    kernel = xq.kernel(unchecked=unchecked)(gather.function)
    whole, out = queue.array(np.arange(8, dtype="int32")), queue.zeros(2, "int32")
    event = queue.parallel_for(2, kernel, out, whole[:4], queue.array([-1, 5]))
    if checks:
        with pytest.raises(xq.KernelError, match="index 5"):
            event.wait()
    assert_array_equal(out.numpy(), [3, 0 if checks else 5])
