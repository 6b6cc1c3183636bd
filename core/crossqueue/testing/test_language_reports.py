"""`print`, `assert`, and the checks that a kernel makes while it runs."""

import inspect
from typing import NamedTuple

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._language import run


class Pair(NamedTuple):
    index: object
    value: object


def failure(queue, size, kernel, *arguments):
    """Give the message of a failed launch, which must name the line that is marked `here`."""
    with pytest.raises(xq.KernelError) as caught:
        run(queue, size, kernel, *arguments)
    lines, first = inspect.getsourcelines(kernel.function)
    line = first + next(n for n, text in enumerate(lines) if "# here" in text)
    assert str(caught.value).startswith(f"{__file__}:{line}: ")
    return str(caught.value)


def test_print_writes_what_python_does_in_the_order_of_the_items(queue, capsys):
    @xq.kernel
    def chatty(i, x, z, n):
        if i % 3 == 0:
            print("größe %s {0} \\n", i, x[i], z[i], n[i], x[i] > 1, None, (i, x[i]), Pair(i, 2))
            print(f"{i:03d} {x[i]:8.3f} {n[i]!r} {np.float16(x[i])}", "end", sep="|", end=";\n")

    x = np.linspace(-1, 3, 40, dtype=np.float32)
    arrays = x, x * (1 - 2j), np.uint64(2**64 - 1) - np.arange(40, dtype=np.uint64)
    for i in range(40):
        chatty.function(i, *arrays)
    expected = capsys.readouterr().out
    run(queue, 40, chatty, *arrays)
    assert capsys.readouterr().out == expected


@pytest.mark.needs("native_code")
def test_too_much_printing_is_cut_short_and_says_so(queue, capsys):
    @xq.kernel
    def flood(i):
        print(i)

    run(queue, 100_000, flood)
    *lines, last = capsys.readouterr().out.splitlines()
    assert len(set(map(int, lines))) == len(lines) > 20_000
    assert "the rest is lost" in last


def test_a_failed_assertion_names_its_line_item_and_values_and_the_queue_goes_on(queue):
    @xq.kernel
    def careful(index, x, limit):
        assert x[index] < limit, f"{x[index]} is over {limit}"  # here
        x[index] += 1

    x = np.arange(12, dtype=np.int32).reshape(3, 4)
    message = failure(queue, (3, 4), careful, x, 11)
    assert "work-item (2, 3): assertion failed: 11 is over 11" in message
    np.testing.assert_array_equal(run(queue, (3, 4), careful, x, 12)[0], x + 1)


def test_an_item_whose_assertion_fails_neither_hangs_its_group_nor_writes_out_of_bounds(queue):
    @xq.kernel
    def scatter(item, out, places):
        place = places[item.global_id(0)]
        assert place < len(out)  # here
        xq.barrier()
        out[place] = xq.group_reduce(1)

    places = np.arange(64)
    places[37] = 2**40
    message = failure(queue, xq.NDRange(64, 32), scatter, np.zeros(64, np.int32), places)
    assert "work-item 37: assertion failed" in message


@pytest.mark.parametrize(("row", "column", "bad"), [(3, 0, 3), (0, 4, 4), (1, -5, -5)])
def test_bounds_checks(queue, row, column, bad):
    @xq.kernel
    def poke(i, x, row, column):
        if i == 5:
            x[row][column] = x[-1, -4]  # here

    message = failure(queue, 9, poke, np.zeros((3, 4), np.float32), row, column)
    assert f"work-item 5: index {bad} is out of bounds" in message


def test_bounds_checks_cover_local_arrays_atomics_and_tuples(queue):
    @xq.kernel
    def poke(item, x, a, b, c):
        tile = xq.local_array(4, np.int32)
        tile[item.local_id(0)] = 1
        xq.barrier()
        xq.atomic_add(x, a, tile[b] + (1, 2)[c])  # here

    size, x = xq.NDRange(4, 4), np.zeros(3, np.int32)
    assert run(queue, size, poke, x, 2, 3, 1)[0].tolist() == [0, 0, 12]
    for indices, bad in (((2**40, 0, 0), 2**40), ((0, 4, 0), 4), ((0, 0, 2), 2)):
        assert f"index {bad} is out of bounds" in failure(queue, size, poke, x, *indices)


def test_what_python_would_raise_for_is_reported(queue):
    @xq.kernel
    def risky(i, x, assigns, step, power):
        if assigns:
            value = 3
        for k in range(0, 1, step): x[i] = value**power + k  # here  # fmt: skip  # noqa: E701

    x = np.zeros(1, np.int32)
    assert run(queue, 1, risky, x, True, 1, 2)[0] == 9
    assert "'value'" in failure(queue, 1, risky, x, False, 1, 2)
    assert "range()" in failure(queue, 1, risky, x, True, 0, 2)
    assert "negative" in failure(queue, 1, risky, x, True, 1, -1)


def test_a_row_of_another_length_is_not_unpacked_or_assigned(queue):
    @xq.kernel
    def unpack(i, x):
        left, right = x[i]  # here
        x[i, 0] = left + right

    @xq.kernel
    def assign(i, x):
        x[i] = 1, 2  # here

    for columns in (1, 3):
        x = np.zeros((1, columns), np.int32)
        assert "2" in failure(queue, 1, unpack, x).partition("work-item")[2]
        assert f"length {columns} does not match 2 values" in failure(queue, 1, assign, x)
