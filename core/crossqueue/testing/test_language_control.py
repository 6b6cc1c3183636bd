"""Statements, helpers, tuples and arrays mean what they mean in Python."""

import collections
import dataclasses
import enum
import math
import operator
import sys
import types
from typing import NamedTuple

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._language import check_kernel, run

N = 37
VALUES = np.random.default_rng(0).integers(-20, 20, N, np.int32)


def table(columns):
    return np.zeros((N, columns), np.int64)


def test_branches_and_short_circuits(queue):
    @xq.kernel
    def branches(i, out, x):
        v = x[i]
        if v < -10:
            kind = 0
        elif -10 <= v < 0 or v == 7:
            kind = 1
        elif not v:
            return
        else:
            kind = 2
        out[i, 0] = kind
        out[i, 1] = i + 1 < len(x) and x[i + 1] > v
        out[i, 2] = v % 3 or i % 4 or -1
        out[i, 3] = (v > 0 and i) if i % 2 else (5 if v in (1, 2, i) else 6)
        out[i, 4] = 0 < i < len(x) - 1 > x[i + 1] + 30
        if (double := 2 * v) > 10 and double not in [12, 14]:
            out[i, 5] = double
        # A test needs no common type, in which 256 would have wrapped to 0.
        if np.uint8(1 + i) and 256 * i:
            out[i, 6] = 1

    check_kernel(queue, N, branches, table(7), VALUES)


def test_loops_with_jumps_and_else(queue):
    @xq.kernel
    def loops(i, out, x):
        total = 0
        for j in range(i):
            if x[j] % 3 == 0:
                continue
            for k in range(j, -1, -2):
                if x[k] > 15:
                    break
                total += k
            else:
                total += 1000
                if x[j] == x[i]:
                    break
        else:
            total = -total
        out[i, 0] = total

        n, steps = i + 1, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
            if steps == 20:
                break
        else:
            steps += 100
        out[i, 1] = steps

        a, b, c = 0, 1, 2
        while True:
            a, b, c = b, c, a + b
            if c > i:
                break
        out[i, 2] = a * 10000 + b * 100 + c

        for j in range(3):
            last = j + i
            j = 10
        out[i, 3] = last + j
        for j in range(i):
            if j:
                out[i, 4] += earlier * j  # noqa: F821
            earlier = x[j]
            out[i, 5] += earlier

    check_kernel(queue, N, loops, table(6), VALUES)


def test_what_a_loop_can_go_over(queue):
    known = range(9, 2, -3)

    @xq.kernel
    def loops(i, out, x):
        step = int(x[i]) or 1
        for k in range(i - 18, 3 * step, step):
            out[i, 0] = out[i, 0] * 3 % 1009 + k
        for n, k in enumerate(range(i, 0, -5), 2):
            out[i, 1] += n * k
        for k in reversed(range(1, i, 3)):
            out[i, 2] = out[i, 2] * 2 + k
        for k, v in zip(range(i - 5), x, strict=False):
            out[i, 3] += k * v
        for dy, dx in [(0, 1), (2, 3), (i, 5)]:
            if dy == i:
                continue
            if dx > i:
                break
            out[i, 4] += dy * 7 + dx
        for k in known:
            out[i, 5] = out[i, 5] * 10 + k
        for k in range(2**62, -(2**63), -(2**62) - i):
            out[i, 6] ^= k
        for _ in ():
            out[i, 6] = 0

    check_kernel(queue, N, loops, table(7), VALUES)


@xq.func
def search(x, wanted, start=0, *, missing=-1):
    for k in range(start, len(x)):
        if x[k] == wanted:
            return k
    return missing


@xq.func
def ordered(a, b):
    if b < a:
        return b, a
    return a, b


@xq.func
def twice(function, value, *extra):
    return function(function(value, *extra), *extra)


@xq.func
def bump(row, column):
    if column < 0:
        return
    row[column] += 1


def test_helpers(queue):
    add = xq.func(lambda value, amount: value + amount)

    @xq.kernel
    def calls(i, out, x, offset=3):
        out[i, 0] = search(x, i - 18)
        out[i, 1] = search(x, x[i], missing=99, start=i + 1)
        out[i, 2], out[i, 3] = ordered(x[i], x[-1])
        out[i, 4] = twice(add, x[i], offset)
        out[i, 5] = i % 2 and search(x, search(x, i))
        bump(out[i], x[i] % 8 - 2)

    check_kernel(queue, N, calls, table(6), VALUES)


class Particle(NamedTuple):
    position: object
    mass: object = 2


def test_tuples(queue):
    weights = (3, 1, 4, 1, 5)

    @xq.kernel
    def tuples(i, out, x):
        point = (i, x[i]) + (7,) * 2
        (a, b), c = point[:2], point[-1]
        best = Particle(mass=a, position=b) if i % 2 else Particle(c)
        out[i, 0] = best.position * 100 + best[1]
        out[i, 1] = weights[i % 5] + (a, c, -a)[i % 3]
        out[i, 2] = sum(point) + max(weights) + min(a, c, 20) + len(point)
        out[i, 3] = (point[:2] == (2, x[2])) + 2 * all(point) + 4 * any((0, i > 3))
        (out[i, 4:], out[i, 5:])[i % 2][0] = 1

    check_kernel(queue, N, tuples, table(6), VALUES)


def test_tuples_as_arguments(queue):
    @xq.kernel
    def step(i, particle, settings):
        scale, (shift, absent) = settings
        if absent is None:
            particle.position[i] = particle.position[i] * scale + shift * particle.mass[i]

    particle = Particle(queue.array(VALUES), queue.full(N, 5, "int32"))
    queue.parallel_for(N, step, particle, (2, (np.int32(3), None)))
    np.testing.assert_array_equal(particle.position.numpy(), VALUES * 2 + 15)


@pytest.mark.parametrize("size", [(5,), (3, 19), (2, 3, 5)])
def test_a_tuple_size_gives_a_tuple_index(queue, size):
    @xq.kernel
    def number(index, out):
        flat = 0
        for position, extent in zip(index, out.shape, strict=True):
            flat = flat * extent + position
        out[index] = flat + 1000 * out.ndim + 10000 * out.size

    check_kernel(queue, size, number, np.zeros(size, np.int32))


def test_views_of_arrays(queue):
    @xq.kernel
    def views(i, out, x, grid):
        out[i, 0] = grid[i % 4][i % 6] + grid.T[i % 6, -1] + grid[-2, 1:][-1]
        for v in x[i - 10 : 2 * i - 20]:
            out[i, 1] = out[i, 1] * 3 + v
        for v in x[i - 20 :: -7]:
            out[i, 2] = out[i, 2] * 3 + v
        out[i, 3] = len(x[i::5]) + grid[:, i % 6][2]
        source, other = x, grid[i % 4]
        for _ in range(i % 3):
            source, other = other, source
        out[i, 4] = source[1] * 100 + len(other)

    check_kernel(queue, N, views, table(5), VALUES, np.arange(24, dtype=np.int32).reshape(4, 6))


def test_a_single_task_and_a_zero_dimensional_array(queue):
    @xq.kernel
    def total(out, x):
        for v in x:
            out[()] += v

    out = queue.zeros((), "int32")
    queue.single_task(total, out, queue.array(VALUES)[::-2])
    assert out.item() == VALUES[::-2].sum()


def test_an_item_sees_its_own_accesses_in_order_through_overlapping_arguments(queue):
    @xq.kernel
    def overlapping(i, a, b, out):
        before = b[i]
        a[i] = before + 1
        b[i] *= 2
        out[i] = a[i] - before

    x, out = queue.array(VALUES), queue.zeros(N, "int32")
    queue.parallel_for(N, overlapping, x, queue.array(VALUES), out)
    assert (out.numpy() == 1).all()
    queue.parallel_for(N, overlapping, x, x, out)
    np.testing.assert_array_equal(out.numpy(), VALUES + 3)


def test_private_arrays(queue):
    @xq.kernel
    def median(i, out, x):
        window = xq.private_array((1, 5), x.dtype)[0]
        for k in range(5):
            value, place = x[(i + k) % len(x)], k
            while place and window[place - 1] > value:
                window[place] = window[place - 1]
                place -= 1
            window[place] = value
        out[i] = window[2]

    out, _ = run(queue, N, median, np.zeros_like(VALUES), VALUES)
    np.testing.assert_array_equal(out, np.median([np.roll(VALUES, -k) for k in range(5)], axis=0))


class Mode(enum.Enum):
    ADD = "add"
    SCALE = "scale"


def test_const_arguments_choose_code_while_compiling(queue):
    @xq.kernel
    def update(i, x, mode: xq.Const, amounts: xq.Const, dtype: xq.Const = None):
        value = x[i] if dtype is None else dtype(x[i])
        if mode is Mode.ADD or mode == "add":
            x[i] = value + amounts
        else:
            x[i] = value * amounts[0] * amounts[1]

    x = queue.array(VALUES)
    queue.parallel_for(N, update, x, Mode.ADD, 1)
    queue.parallel_for(N, update, x, "add", 2)
    queue.parallel_for(N, update, x, Mode.SCALE, (4, 5), np.int8)
    np.testing.assert_array_equal(x.numpy(), (VALUES + 3).astype(np.int8) * 4 * 5)


LEVEL = 5


def test_a_change_to_anything_compiled_in_is_seen_at_the_next_launch(queue, monkeypatch):
    module = types.ModuleType("settings")
    module.value = 1
    options = dataclasses.make_dataclass("Options", ["value"])(2)
    enclosed = 3
    helper = xq.func(lambda: LEVEL)

    @xq.kernel
    def read(out):
        out[0], out[1], out[2], out[3] = module.value, options.value, enclosed, helper()
        out[4] = abs(-7)

    def launched():
        out = queue.zeros(5, "int32")
        queue.single_task(read, out)
        return out.numpy().tolist()

    assert launched() == [1, 2, 3, 5, 7]
    monkeypatch.setitem(globals(), "LEVEL", 10)
    assert launched() == [1, 2, 3, 10, 7]
    module.value = 11
    assert launched() == [11, 2, 3, 10, 7]
    options.value = 12
    assert launched() == [11, 12, 3, 10, 7]
    enclosed = 13
    assert launched() == [11, 12, 13, 10, 7]
    helper = xq.func(lambda: -LEVEL)
    assert launched() == [11, 12, 13, -10, 7]
    monkeypatch.setitem(globals(), "abs", xq.func(lambda value: value))
    assert launched() == [11, 12, 13, -10, -7]


def test_a_changed_default_is_seen_at_the_next_launch(queue):
    @xq.func
    def total(first=1, *, second=10):
        return first + second

    @xq.kernel
    def read(i, out):
        out[i] = total()

    assert run(queue, 1, read, VALUES)[0][0] == 11
    total.function.__defaults__ = (2,)
    assert run(queue, 1, read, VALUES)[0][0] == 12
    total.function.__kwdefaults__["second"] = 20
    assert run(queue, 1, read, VALUES)[0][0] == 22


def test_a_changed_attribute_of_an_enums_member_is_seen_at_the_next_launch(queue):
    member = enum.Enum("Material", ["STEEL"]).STEEL

    @xq.kernel
    def read(i, out):
        out[i] = member.density + member.value

    for member.density in (7, 8):
        check_kernel(queue, N, read, VALUES)


def test_const_may_be_optional_or_mark_all_the_other_arguments(queue):
    @xq.kernel
    def pick(i, out, first: xq.Const | None, second: "xq.Const | None", *rest: xq.Const):
        out[i] = len((1,) * first + (1,) * second + (1,) * rest[0] * rest[1])

    for counts in ((1, 2, 3, 4), (1, 2, 3, 5)):
        check_kernel(queue, N, pick, VALUES, *counts)


def test_const_objects_that_are_equal_but_not_alike_get_their_own_code(queue):
    @dataclasses.dataclass(frozen=True)
    class Options:
        gain: float
        offset: int = dataclasses.field(default=0, compare=False)

    @xq.kernel
    def scale(i, out, options: xq.Const):
        out[i] = np.uint8(100 + i) * options.gain + options.offset

    for options in (Options(3), Options(np.float32(3)), Options(3, 5), Options(3)):
        check_kernel(queue, N, scale, VALUES, options)
    assert len(scale.specialisations) == 3


def test_rows_are_unpacked_assigned_and_filled(queue):
    @xq.kernel
    def rotate(i, points, blocks):
        x, y, z = points[i]
        points[i] = y, z, x + points.itemsize
        blocks[i] = x
        blocks[i, ::-2, 1:] = (z + i) / np.float32(2) if i % 2 else 7
        blocks[i, 1, : i % 3] = (y,)
        (a, b), _, last = blocks[i]
        last[:] = b, a
        for left, right in blocks[i]:
            points[i, 0] += left * right

    points = np.stack([VALUES, VALUES[::-1], VALUES % 7], axis=1).astype(np.int16)
    check_kernel(queue, N, rotate, points, np.zeros((N, 3, 2), np.float32))


def test_replace_operator_functions_and_other_small_friends(queue):
    span = collections.namedtuple("Span", "low high")

    @xq.kernel
    def apply(i, out, x, operations: xq.Const):
        for n, operation in enumerate(operations):
            out[i, n] = operation(x[i], i % 3 + 1)
        out[i, -3], out[i, -2] = span(i, 0)._replace(high=x[i])
        out[i, -1] = math.prod(out.shape) + sys.float_info.mant_dig

    operations = (operator.add, operator.floordiv, operator.pow, operator.xor, operator.lt)
    check_kernel(queue, N, apply, table(8), VALUES, operations)


def test_names_need_not_be_ascii_or_unknown_to_c(queue):
    @xq.kernel
    def größe(索引, données, exp):
        Δ = données[索引] * exp
        données[索引] = Δ

    @xq.kernel
    def memset(i, double, entry):
        double[i] += entry

    check_kernel(queue, N, größe, VALUES, 3)
    check_kernel(queue, N, memset, VALUES, 3)


@pytest.mark.needs("large_ranges")
def test_the_last_index_of_a_range_past_32_bits(queue):
    @xq.kernel
    def last(i, out):
        if i >= 2**31:
            out[i - 2**31] = i

    (out,) = run(queue, 2**31 + 8, last, np.zeros(8, np.int64))
    assert out.tolist() == list(range(2**31, 2**31 + 8))


@xq.func
def side():
    return 1 if xq.target.host else 2


def test_a_branch_for_another_target_is_dropped_before_it_is_typed(queue):
    backend = str(queue.backend)

    @xq.kernel
    def facts(i, out):
        out[0] = xq.target.host + xq.target.device
        out[1] = side() == 1 + xq.target.device
        out[2] = xq.target.backend == backend and len(xq.target.arch) > 0
        out[3] = xq.target.hiplike == (xq.target.cuda or xq.target.hip)
        if xq.target.backend == "elsewhere" or (i == 0 and xq.target.arch.startswith("?")):
            out[0] = [xq.asm("nonsense")]

    assert run(queue, 1, facts, np.zeros(4, np.int32))[0].tolist() == [1] * 4
    assert side() == 1


@pytest.mark.parametrize("dtype", ["float32", "int8", "int64"])
def test_a_load_in_a_branch_is_not_moved_past_a_store(queue, dtype):
    @xq.kernel
    def swap(i, x, skips, turns):
        carried = x.dtype.type(-1)
        for _ in range(turns):
            if skips[i]:
                x[i] += 1
            else:
                x[i], carried = carried, x[i]

    x, skips = np.arange(37).astype(dtype), np.arange(37) % 5 == 0
    np.testing.assert_array_equal(run(queue, 37, swap, x, skips, 2)[0], x + 2 * skips)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_loop_that_counts_down_in_steps_ends_at_a_constant(queue, dtype):
    @xq.kernel
    def count(i, x, starts):
        for stop, step in ((-1, -2), (3, -3), (-7, -4)):
            for _ in range(starts[i], stop, step):
                x[i] = 0.5 * x[i] + 1

    check_kernel(queue, 24, count, np.zeros(24, np.float32), np.arange(-3, 21, dtype=dtype))


@pytest.mark.backend("host", "cuda", "hip")
def test_a_targets_own_functions(queue):
    @xq.kernel
    def count(i, x):
        if xq.target.cuda:
            x[i] = xq.asm("add.s32 $0, $1, 1;", "=r,r", np.int32, x[i])
            x[i] = xq.extern("__nv_abs", np.int32, np.int32)(x[i])
        elif xq.target.hip:
            x[i] = xq.extern("__ocml_fabs_f32", np.float32, np.float32)(x[i] + 1)
        else:
            x[i] = xq.extern("abs", np.int32, np.int32)(xq.asm("", "=r,0", np.int32, x[i] + 1))

    np.testing.assert_array_equal(run(queue, N, count, VALUES)[0], abs(VALUES + 1))
