"""Where paths merge, each keeps its own value and its own type."""

import math
import sys

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._language import check_kernel, run

pytestmark = pytest.mark.needs("fp64")


@xq.func
def by_if(is_first, first, second):
    value = second
    if is_first:
        value = first
    return value


@xq.func
def by_return(is_first, first, second):
    if is_first:
        return first
    return second


@xq.func
def by_loop(is_first, first, second):
    value = second
    for _ in range(int(is_first)):
        value = first
    return value


@xq.func
def by_break(is_first, first, second):
    while True:
        value = first
        if is_first:
            break
        value = second
        if not is_first:
            break
    return value


@xq.func
def by_expressions(is_first, first, second):
    pair = (first, 1) if is_first else (second, 2)
    return (pair[0], (is_first and first) or second)[int(is_first) - 1]


@xq.func
def by_extremes(is_first, first, second):
    return max(first, second) if is_first else min((second, first))


MERGES = by_if, by_return, by_loop, by_break, by_expressions, by_extremes


@pytest.mark.parametrize(
    ("first", "second", "dtype"),
    [
        (299, np.uint8(9), "int64"),
        (sys.maxsize, np.int32(-5), "int64"),
        (1_700_000_001.5, np.float32(2), "float64"),
        (0.1, np.float16(2), "float64"),
        (0.5, np.int64(2**53 + 1), "int64"),
        (np.int64(2**60 + 1), np.uint64(2**60 + 3), "int64"),
        (np.float32(0.1), np.float64(0.2), "float64"),
    ],
    ids=lambda value: value if isinstance(value, str) else repr(value),
)
def test_no_merge_changes_a_value(queue, first, second, dtype):
    @xq.kernel
    def merge(i, out, typed, x):
        for n, way in enumerate(MERGES):
            value = way(i % 2 == 0, first, x[i])
            out[n, i, 0], out[n, i, 1] = value, value // 3
            typed[n, i] = type(value) is type(first)

    out, typed = np.zeros((len(MERGES), 4, 2), dtype), np.zeros((len(MERGES), 4), bool)
    check_kernel(queue, 4, merge, out, typed, np.full(4, second))


def test_an_index_beside_a_byte_and_an_argument_beside_a_float32(queue):
    @xq.kernel
    def fill_gaps(i, labels, stamps, classes, x, default):
        labels[i] = classes[i] if classes[i] else i
        stamps[i] = (default if math.isnan(x[i]) else x[i]) + 0.1

    x = np.resize(np.float32([np.nan, 2, 3]), 300)
    classes = np.resize(np.uint8([0, 0, 7]), 300)
    check_kernel(queue, 300, fill_gaps, np.zeros(300, int), np.zeros(300), classes, x, 1.7e9 + 1.5)


@pytest.mark.parametrize("start", [None, math.inf, sys.maxsize, 1e30])
@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_a_search_that_starts_from_a_sentinel(queue, start, dtype):
    @xq.kernel
    def least(i, out, rows):
        best = start
        for value in rows[i, :i]:
            if best is None or value < best:
                best = value
        out[i] = -1 if best is None or best == start else best

    rows = np.random.default_rng(0).permutation(36).reshape(6, 6) + (
        2**60 if dtype == "int64" else 0
    )
    check_kernel(queue, 6, least, np.zeros(6, dtype), rows.astype(dtype))


def test_a_loops_first_turn_is_pythons_too(queue):
    @xq.kernel
    def fold(i, hashes, means, words, x, seed):
        h, total = seed, 0.1
        for k in range(i):
            h = h * 31 + words[k]
            total = total * 0.7 + x[k]
        hashes[i], means[i] = h, total / 3

    words, x = np.uint32([2**32 - 5] * 9), np.linspace(1, 2, 9, dtype="float32")
    check_kernel(queue, 9, fold, np.zeros(9, int), np.zeros(9), words, x, 7)


def test_a_merged_number_is_an_index_a_bound_and_a_message(queue, capsys):
    @xq.kernel
    def pick(i, out, signed, unsigned, table):
        column = unsigned[i] if signed[i] == -1 else signed[i]
        out[i] = table[column] + len(table[column:])
        for k in range(column):
            out[i] += k
        print(column, 0.1 if i else np.float32(0.1), None if i == 1 else i, f"{max(i, 0.5):.1f}")

    signed, unsigned = np.array([2, -1, -3]), np.uint64([0, 1, 2])
    check_kernel(queue, 3, pick, np.zeros(3), signed, unsigned, np.array([0.5, 1.5, 2.5]))
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == lines[3:] == ["2 0.1 0 0.5", "1 0.1 None 1.0", "-3 0.1 2 2.0"]


@pytest.mark.parametrize(("start", "problem"), [(None, "None"), (2**40, "does not fit int32")])
def test_what_python_raises_for_on_one_path_fails_only_there(queue, start, problem):
    @xq.kernel
    def last(i, out, x):
        value = start
        for k in range(3 - i):
            value = x[k]
        out[i] = value + x[0]

    out, x = np.zeros(4, "int32"), np.int32([1, 2, 3])
    check_kernel(queue, 3, last, out, x)
    with pytest.raises(xq.KernelError, match=f"work-item 3: .*{problem}"):
        run(queue, 4, last, out, x)


def test_another_items_number_arrives_with_its_own_type(queue):
    @xq.kernel
    def share(item, out, x):
        i = item.global_id(0)
        value = x[i] if i % 2 else 1000 + i
        out[0, i], out[1, i] = xq.group_broadcast(value, 2), xq.subgroup_shuffle_xor(value, 1)

    x = np.arange(8, dtype="uint8")
    out, _ = run(queue, xq.NDRange(8, 8), share, np.zeros((2, 8), int), x)
    own = np.where(x % 2, x, 1000 + np.arange(8))
    assert out[0].tolist() == [1002] * 8
    assert out[1].tolist() == own[x ^ (queue.device.subgroup_size > 1)].tolist()


def test_a_constant_past_64_bits_stays_exact_on_its_path(queue):
    @xq.kernel
    def hashed(i, out, sizes, x):
        h, least = 0xCBF29CE484222325, 10**20
        for k in range(i):
            h, least = (h ^ x[k]) * 0x100000001B3, min(least, np.float32(x[k]))
        out[i] = (h ^ (h >> 33)) % 1000, h ^ 0xFF
        sizes[i] = abs(least), -least, least + 1

    x = np.uint64([5, 2**63 + 9])
    with np.errstate(over="ignore"):
        check_kernel(queue, 3, hashed, np.zeros((3, 2), "uint64"), np.zeros((3, 3)), x)


def test_many_merged_constants_in_one_operation(queue):
    @xq.func
    def clamp(v):
        return min(max(v, 0), 1.0)

    @xq.kernel
    def blend(i, out, x):
        a, b, c = clamp(x[i]), clamp(x[7 - i]), clamp(x[i // 2])
        out[i] = np.clip(a * b + c, a * c - b, b * c + a), type(a)(2.5) / 3

    check_kernel(queue, 8, blend, np.zeros((8, 2)), np.float32([1.5, -2, 0, 0.1, 3, 0.2, 9, 0.7]))


def test_a_merged_float_saturates_when_it_is_rounded(queue):
    @xq.kernel
    def whole(i, out, x):
        high, low = (x[0], x[0]) if i else (1e30, -1e30)
        out[i] = round(high), math.floor(low), math.ceil(high), math.trunc(low), int(high)

    out, _ = run(queue, 2, whole, np.zeros((2, 5), int), np.float32([3]))
    assert out.tolist() == [[2**63 - 1, -(2**63)] * 2 + [2**63 - 1], [3] * 5]


def test_a_bound_that_can_never_win_need_not_fit(queue):
    @xq.kernel
    def bounded(i, out, x, wide):
        out[i] = max(x[i], -1), min(x[i], 300), max(wide[i] and i, -1), min(i, 2**70), max(i, -0.5)

    check_kernel(queue, 2, bounded, np.zeros((2, 5)), np.uint8([0, 9]), np.uint64([0, 9]))
