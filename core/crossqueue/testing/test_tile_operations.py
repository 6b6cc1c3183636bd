"""NumPy's operations on tiles give NumPy's values, types and shapes."""

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.dtypes import as_dtype
from crossqueue.testing._tiles import check_operations, whole_numbers


def drawn(*shapes, dtype="float32"):
    return [whole_numbers((2, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def test_making(queue):
    def make(a):
        rows, columns = np.arange(8, dtype=np.int32), np.arange(3, 67, 2)
        filled = np.zeros((4, 32), np.int8), np.ones(128, np.float16), np.full((16, 8), a[1, 2])
        empty = np.empty_like(a)
        empty[...] = 3
        like = np.zeros_like(a), np.ones_like(a, bool), np.full_like(a, 2.5), empty
        return (
            *filled,
            *like,
            np.eye(16, dtype=np.float32),
            np.tril(a, 3),
            rows[:, None] * 100 + columns,
        )

    check_operations(queue, make, *drawn((8, 32)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_operators_broadcast(queue, dtype):
    def operate(a, row, column):
        sums = a + row, column - a, row * column, -a, abs(a), 3 - a, a * a[0, 1], a**2
        rounded = a // (abs(row) + 1), a % (abs(column) + 1)
        chosen = np.where(a < row, a, column), np.where(column >= 0, 1, a), (a == 0) | ~(row != 1)
        return *sums, *rounded, *chosen, np.maximum(a, column), np.clip(a, -1, 2), np.sign(a)

    check_operations(queue, operate, *drawn((8, 32), (32,), (8, 1), dtype=dtype))


def test_integers_wrap_and_promote(queue):
    def operate(a, b, c):
        bits = a & b, a | 3, a ^ c, ~b, a << (b & 7), c >> (b & 3), np.minimum(a, b)
        a *= 100
        a += 77
        return *bits, a, a + b, b - 5, c * 2**30, a * np.float32(0.5), (a > 0) + b

    a, b, c = (whole_numbers((2, 4, 32), each) for each in ("int8", "uint8", "int32"))
    check_operations(queue, operate, a, b, c)


def test_each_step_rounds_by_itself(queue):
    bfloat16 = as_dtype("bfloat16")

    def operate(a, b, h):
        brain = a.astype(bfloat16)
        return a * b + a, a / b, np.sqrt(abs(a)), h * h + h, h / 3, brain * brain + brain, h + a

    a, b, h = np.random.default_rng(0).normal(size=(3, 2, 4, 64)).astype(np.float32)
    check_operations(queue, operate, a, b, h.astype(np.float16))


def test_functions(queue):
    def apply(a):
        smooth = np.exp(a), np.exp2(a), np.log(abs(a)), np.tanh(a), np.sin(a), abs(a) ** 0.3
        steps = np.floor(a), np.rint(a), np.isnan(a), np.isfinite(a), np.copysign(2, a)
        return *smooth, *steps, np.hypot(a, a[0]), xq.fma(a, a, a[1]), np.minimum(a, 0)

    a = np.random.default_rng(0).normal(size=(2, 4, 32)).astype(np.float32)
    a[0, 2, :4] = np.nan, np.inf, -np.inf, 0
    check_operations(queue, apply, a, tolerance=2e-6)


def test_casts_saturate(queue):
    def cast(a):
        return a.astype(np.int8), np.uint16(a), a.astype(np.int64), a.astype(bool)

    def reference(a):
        wide = np.nan_to_num(a.astype(np.float64))
        exact = np.array([max(-(2**63), min(int(each), 2**63 - 1)) for each in wide])
        return exact.clip(-128, 127).astype("i1"), exact.clip(0, 65535).astype("u2"), exact, a != 0

    a = np.float32([0, -0.9, 2.7, -2.7, 300, -300, 7e4, 2**63, 1e30, np.inf, -np.inf, np.nan])
    check_operations(queue, cast, np.resize(a, (1, 128)), reference=reference)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((16, 32), "float32"), ((2, 1024), "float16"), ((128, 2), "int8"), ((4, 8, 16), "int32")],
    ids=str,
)
def test_reductions(queue, shape, dtype):
    def reduce(a):
        sums = a.sum(), a.sum(axis=0), np.sum(a, -1, keepdims=True), a.sum((0, -1), np.float32)
        ends = a.max(), a.min(axis=1), np.max(a, axis=0, keepdims=True)
        places = a.argmax(), a.argmin(axis=0), np.argmax(a, axis=-1)
        return *sums, *ends, *places, (a > 3).any(axis=1), np.all(a, 0), np.count_nonzero(a, 1)

    check_operations(queue, reduce, *drawn(shape, dtype=dtype))


def test_statistics_products_and_running_sums(queue):
    def reduce(a):
        moments = a.mean(), a.mean(axis=0), a.var(axis=1), np.std(a, 0, ddof=1, keepdims=True)
        norms = np.linalg.norm(a), np.linalg.norm(a, axis=1)
        running = a.cumsum(axis=0), np.cumsum(a, 1), (a > 0).cumsum()
        return *moments, *norms, *running, (a + 0.5).prod(axis=0), np.trace(a)

    check_operations(queue, reduce, *drawn((8, 64)), tolerance=1e-5)


def test_the_extremes_keep_nan_and_the_first_of_equals(queue):
    def reduce(a):
        return a.max(), a.max(axis=1), a.min(axis=0), a.argmax(axis=1), a.argmin(), a.sum(axis=1)

    (a,) = drawn((8, 64))
    a[0, 2, [40, 9]], a[:, 3], a[1, 5, 63] = np.nan, -np.inf, np.inf
    check_operations(queue, reduce, a)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_summed_in_float32(queue, dtype):
    def reduce(a):
        return a.sum(), a.sum(axis=0), a.mean(axis=0), a.cumsum(axis=0)

    def reference(a):
        return tuple(each.astype(a.dtype) for each in reduce(a.astype(np.float32)))

    (a,) = drawn((1024, 2), dtype=dtype)
    check_operations(queue, reduce, abs(a) + a.dtype.type(5), reference=reference)


def test_rearranging(queue):
    def rearrange(a, b):
        turned = a.T, a.T + a.reshape(32, 8), b.transpose(2, 0, 1), np.swapaxes(b, 0, 1)
        moved = np.moveaxis(b, 0, -1), np.flip(a), np.flip(b, 1) - b
        shaped = a.ravel(), a.T.reshape(4, -1), b.reshape(16, 16).sum(axis=0), b.T.ravel()
        spread = np.expand_dims(a, 1), np.squeeze(a[None]), np.broadcast_to(a[0], (2, 4, 32))
        return *turned, *moved, *shaped, *spread

    check_operations(queue, rearrange, *drawn((8, 32), (2, 8, 16)))


@pytest.mark.parametrize(
    "dtype", ["float32", pytest.param("float64", marks=pytest.mark.needs("fp64"))]
)
def test_a_negation_is_kept_across_a_barrier(queue, dtype):
    def negate(a):
        right, left = a[:, 16:], a[:, :16]
        negated = -right, right * -1, right / -1, -0.0 - right, np.copysign(right, -2)
        return tuple(np.concatenate((each, left), axis=1) for each in negated)

    check_operations(queue, negate, *drawn((16, 32), dtype=dtype))


def test_subscripts_and_joins(queue):
    def cut(a, n):
        k = n[0]
        parts = a[3], a[:, -1], a[k], a[:, k], a[k, 2 * k], a[8:], a[4:8, 16:24], a[..., None, :16]
        swapped = np.concatenate((-a[:, 16:], a[:, :16]), axis=1)
        rows = np.concatenate([a[:8], a[12:], a[8:12]])
        return *parts, swapped, rows, np.stack((a, 2 * a)), np.stack((a[0], a[k]), axis=-1)

    n = np.array([[5], [-3]], np.int32)
    check_operations(queue, cut, *drawn((16, 32)), n)


def test_assignment_through_subscripts(queue):
    def assign(a, n):
        k = n[0]
        a[0] = 7
        a[k] = a[2] * 2
        a[:, k] += a[:, 1]
        a[8:, 16:] = a[:8, :1]
        a[k, 2 * k] = -9
        a[4:8] *= a[12:]
        return (a,)

    n = np.array([[5], [-3]], np.int32)
    check_operations(queue, assign, *drawn((16, 32)), n)


def test_small_arrays_and_tiles_mix(queue):
    def mix(points, spin):
        offset = np.array([1, 2, spin[0, 0], 4], np.float32)
        centre = points.sum(axis=0)
        x, y, _, _ = centre
        normal = np.cross(centre[:3], offset[1:])
        moved = points @ spin + offset
        return moved, np.roll(centre, 1) * points, normal[2] * x + y, np.triu(spin), max(centre)

    check_operations(queue, mix, *drawn((64, 4), (4, 4)))


def test_absurd_tiles_are_refused_for_the_right_reason(queue):
    @xq.kernel
    def make(tile, is_range: xq.Const):
        _ = np.arange(0, 128, 0) if is_range else np.zeros((2**40, 2**40))

    for is_range, reason in ((True, r"arange\(\) fails"), (False, "is too large")):
        with pytest.raises(xq.CompileError, match=reason):
            queue.parallel_for(xq.TileRange(1, 1), make, is_range)
