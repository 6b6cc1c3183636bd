"""Planted bugs are reported with their lines and work-items, and their correct twins are not."""

import inspect
import itertools
import random

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.debug.races import History

GROUPS = xq.NDRange(16, 8)


def place(definition, mark):
    lines, first = inspect.getsourcelines(definition.function)
    (number,) = [first + n for n, line in enumerate(lines) if line.rstrip().endswith(f"# {mark}")]
    return f"{__file__}:{number}"


def failure(queue, size, kernel, *arguments):
    with pytest.raises(xq.KernelError) as caught:
        queue.parallel_for(size, kernel, *arguments).wait()
    return str(caught.value)


def assert_reports(message, kernel, *parts):
    assert message.startswith(f"{place(kernel, 'here')}: ")
    for part in parts:
        assert part in message


@pytest.mark.parametrize(("shift", "item", "index"), [(1, 7, 8), (-9, 0, -9)])
def test_a_bad_index(debug, shift, item, index):
    @xq.kernel
    def shifted(i, x, y, shift):
        y[i] = x[i + shift]  # here

    message = failure(debug, 8, shifted, np.ones(8), np.ones(8), shift)
    assert_reports(message, shifted, f"work-item {item}:", f"x[{index}]", "shape (8,)")


def test_each_dimension_is_checked_and_nothing_is_stored(debug):
    @xq.kernel
    def spill(index, x):
        row, column = index
        x[row][column + 1] = 1  # here

    x = np.zeros((2, 3))
    assert_reports(failure(debug, (2, 3), spill, x), spill, "work-item (0, 2):", "x[0][3]")
    assert x.tolist() == [[0, 1, 1], [0, 0, 0]]


def test_a_bad_index_in_a_helper_names_the_call(debug):
    @xq.func
    def count(counts, bin):
        xq.atomic_add(counts, bin, 1)  # here

    @xq.kernel
    def histogram(i, x, counts):
        count(counts, x[i])  # call

    message = failure(debug, 3, histogram, np.uint8([0, 1, 200]), np.zeros(4, np.int32))
    assert_reports(message, count, "work-item 2:", "counts[200]")
    assert f"called from {place(histogram, 'call')}" in message


def test_a_lost_update(debug):
    @xq.kernel
    def total(i, out):
        out[0] += i  # here

    message = failure(debug, 4, total, np.zeros(1))
    assert_reports(message, total, "work-item 1: data race", "reads out[0]", "work-item 0 wrote")


def test_a_write_after_another_items_read_names_both_lines(debug):
    @xq.kernel
    def shift(i, x):
        following = x[i + 1]  # earlier
        x[i] = following  # here

    message = failure(debug, 4, shift, np.zeros(5))
    assert_reports(message, shift, "writes x[1]", f"work-item 0 read at {place(shift, 'earlier')}")


@xq.kernel
def copy(i, source, result):
    result[i] = source[i]  # here


def test_races_through_overlapping_arguments(debug):
    x = np.arange(8, dtype=np.int32)
    assert_reports(failure(debug, 7, copy, x[1:], x), copy, "data race", "through source")
    assert_reports(failure(debug, 8, copy, x[::-1], x), copy, "data race", "work-item 4:")
    # The second item's byte lies in the first item's word.
    assert_reports(failure(debug, 2, copy, x.view(np.int8), x), copy, "data race", "work-item 1:")
    same = np.lib.stride_tricks.as_strided(x, (8,), (0,))
    assert_reports(failure(debug, 8, copy, np.ones(8), same), copy, "data race", "result[1]")


def test_overlap_without_a_race(debug):
    x = np.arange(8, dtype=np.int32)
    debug.parallel_for(8, copy, x, x)
    debug.parallel_for(4, copy, x[1::2], x[::2])
    debug.parallel_for(8, copy, x.view(np.int8)[::4], x)
    debug.wait()
    assert x.tolist() == [1, 1, 3, 3, 5, 5, 7, 7]


@xq.kernel
def rotate(item, x, first: xq.Const, second: xq.Const):
    tile = xq.local_array(8, np.int64)
    lane = item.local_id(0)
    value = x[item.global_id(0)]
    for _ in range(2):
        tile[lane] = value  # write
        if first:
            xq.barrier()
        value = tile[max(lane - 1, 0)]  # read
        if second:
            xq.barrier()
    x[item.global_id(0)] = value


def test_each_barrier_of_a_tile_is_needed(debug):
    x = np.arange(16)
    debug.parallel_for(GROUPS, rotate, x, True, True).wait()
    assert x.tolist() == [0, 0, 0, 1, 2, 3, 4, 5, 8, 8, 8, 9, 10, 11, 12, 13]
    for barriers in [(False, True), (True, False)]:
        message = failure(debug, GROUPS, rotate, x, *barriers)
        assert message.startswith(place(rotate, "read"))
        assert "data race" in message and f"wrote at {place(rotate, 'write')}" in message
        assert "put a barrier" in message


def test_a_barrier_orders_one_group_only(debug):
    @xq.kernel
    def publish(item, x, y):
        if item.global_id(0) == 0:
            x[0] = 5
        xq.barrier()
        y[item.global_id(0)] = x[0]  # here

    x, y = np.zeros(1), np.zeros(16)
    debug.parallel_for(xq.NDRange(16, 16), publish, x, y).wait()
    assert (y == 5).all()
    message = failure(debug, GROUPS, publish, x, y)
    assert_reports(message, publish, "work-item 8: data race", "work-item 0 wrote")
    assert "put a barrier" not in message


def test_a_group_algorithm_is_no_barrier(debug):
    @xq.kernel
    def overwrite(item, x):
        total = xq.group_reduce(x[0], "sum")
        if item.local_id(0) == 0:
            x[0] = total  # here

    assert_reports(failure(debug, xq.NDRange(8, 8), overwrite, np.ones(1)), overwrite, "data race")


def test_atomics_race_only_with_plain_accesses(debug):
    @xq.kernel
    def count(i, counter, seen, peek: xq.Const):
        seen[i] = xq.atomic_add(counter, 0, 1)
        if peek:
            seen[i] = counter[0]  # here

    counter, seen = np.zeros(1, np.int32), np.zeros(5, np.int32)
    debug.parallel_for(5, count, counter, seen, False).wait()
    assert sorted(seen) == [0, 1, 2, 3, 4]
    assert "data race" in failure(debug, 5, count, counter, seen, True)


def test_the_history_agrees_with_comparing_every_pair():
    rng = random.Random(0)
    races = 0
    for _ in range(3000):
        history, earlier = History(), []
        weights = rng.choice([(8, 1, 1), (1, 8, 1), (1, 1, 1)])
        for group, barriers in itertools.product(range(2), range(3)):
            turns = [(group, barriers, item) for item in range(3)]
            for turn in rng.choices(turns, k=rng.choice([0, 0, 1, 1, 3])):
                (kind,) = rng.choices(["read", "update", "write"], weights)
                earlier.append((kind, turn, getattr(history, kind)(0, (turn, "x", ""))))
        for n, (kind, turn, conflict) in enumerate(earlier):
            racing = any(
                (kind != other or kind == "write")
                and (turn[0] != by[0] or (turn[1] == by[1] and turn[2] != by[2]))
                for other, by, _ in earlier[:n]
            )
            assert (conflict is not None) == racing
            if racing:
                races += 1
                break
    assert 500 < races < 2900


# The compiler refuses a barrier under a test of the item's index, so these read their tests from
# memory.
def flags(*items):
    array = np.zeros(16, np.int64)
    array[list(items)] = 1
    return array


def test_an_item_returns_before_a_barrier(debug):
    @xq.kernel
    def leave(item, done):
        if done[item.global_id(0)]:
            return
        xq.barrier()  # here

    debug.parallel_for(GROUPS, leave, flags(*range(8))).wait()
    message = failure(debug, GROUPS, leave, flags(11))
    assert_reports(message, leave, "work-item 8: divergent barrier", "work-item 11 has returned")


def test_items_wait_in_different_calls_of_a_helper(debug):
    @xq.func
    def meet():
        xq.barrier()  # here

    @xq.kernel
    def split(item, side):
        if side[item.global_id(0)]:
            meet()
        else:
            meet()  # call

    message = failure(debug, GROUPS, split, flags(3))
    assert_reports(message, meet, "work-item 3 waits at another barrier", place(split, "call"))


def test_items_wait_in_different_passes_of_a_loop(debug):
    @xq.kernel
    def stagger(item, when):
        for k in range(2):
            if k == when[item.global_id(0)]:
                xq.barrier()  # here

    debug.parallel_for(GROUPS, stagger, flags(*range(8))).wait()
    assert_reports(failure(debug, GROUPS, stagger, flags(2)), stagger, "2 is in another pass")


def test_sub_groups_may_differ_but_not_their_lanes(debug):
    @xq.kernel
    def vote(item, active, out):
        i = item.global_id(0)
        if active[i]:
            out[i] = xq.subgroup_shuffle_xor(i, 1)  # here
        xq.barrier()

    out = np.zeros(16, np.int64)
    debug.parallel_for(xq.NDRange(16, 16), vote, flags(*range(8, 16)), out).wait()
    assert out.tolist() == [0] * 8 + [9, 8, 11, 10, 13, 12, 15, 14]
    message = failure(debug, xq.NDRange(16, 16), vote, flags(*range(7)), out)
    assert_reports(message, vote, "divergent subgroup_shuffle_xor", "work-item 7 waits")


def test_local_memory_is_unwritten_in_each_group(debug):
    @xq.kernel
    def stale(item, x):
        tile = xq.local_array((2, 8), np.float32)
        if item.group_id(0) == 0:
            tile[1, item.local_id(0)] = 1.0
        xq.barrier()
        x[item.global_id(0)] = tile[1][7 - item.local_id(0)]  # here

    message = failure(debug, GROUPS, stale, np.zeros(16))
    assert_reports(message, stale, "work-item 8: read of unwritten local memory tile[1][7]")


def test_an_atomic_on_unwritten_local_memory(debug):
    @xq.kernel
    def count(item):
        counts = xq.local_array(4, np.int32)
        xq.atomic_add(counts, 2, 1)  # here

    assert_reports(failure(debug, GROUPS, count), count, "unwritten local memory counts[2]")


def test_private_memory_is_unwritten_in_each_item(debug):
    @xq.kernel
    def stale(i, x):
        own = xq.private_array(2, np.int64)
        own[i % 2] = i
        x[i] = own[0]  # here

    message = failure(debug, 2, stale, np.zeros(2))
    assert_reports(message, stale, "work-item 1: read of unwritten private memory own[0]")


def test_the_queue_works_after_a_failure(debug):
    x = np.arange(4.0)
    failure(debug, 5, copy, x, np.zeros(5))
    y = np.zeros(4)
    debug.parallel_for(4, copy, x, y).wait()
    assert (y == x).all()
