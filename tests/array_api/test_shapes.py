"""Dtypes, creation, manipulation and indexing on the host: sweeps, and bad input."""

import array
import itertools
import random

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.dtypes import ML_NAMES, NAMES, as_dtype

CUBE = np.arange(24, dtype="float32").reshape(2, 3, 4)


@pytest.fixture(scope="module")
def q():
    return xq.Queue("host")


def check(got, expected):
    np.testing.assert_array_equal(got.numpy(), expected, strict=True)


def test_promotion_is_numpys():
    for first, second in itertools.product(map(as_dtype, NAMES), repeat=2):
        assert xp.result_type(first, second) == np.result_type(first, second)
        assert xp.can_cast(first, second) is (np.result_type(first, second) == second)
    assert xp.result_type(xp.int8, 2**70, True) == xp.int8
    assert xp.result_type(xp.bfloat16, 0.5) == xp.bfloat16
    assert xp.result_type(xp.float32, np.float64(1), 1j) == xp.complex128


def test_limits_and_kinds():
    import ml_dtypes

    for dtype in (*map(as_dtype, ML_NAMES), xp.float16, xp.complex64, xp.float64):
        ours, theirs = xp.finfo(dtype), ml_dtypes.finfo(dtype)
        for name in ("bits", "eps", "max", "min", "smallest_normal"):
            assert type(getattr(ours, name)) in (int, float)
            assert getattr(ours, name) == float(getattr(theirs, name))
    assert xp.iinfo(xp.uint64).max == 2**64 - 1
    assert xp.isdtype(xp.bfloat16, ("bool", "real floating"))
    assert not xp.isdtype(np.dtype("U3"), "numeric")
    assert list(xp.__array_namespace_info__().dtypes(kind="bool")) == ["bool"]


def test_asarray_shares_what_it_can(q):
    data, numbers = CUBE.copy(), array.array("i", [1, 2])
    shared, copied = xp.asarray(data, device=q), xp.asarray(data, device=q, copy=True)
    shared[0] = xp.asarray(numbers, device=q, copy=False)[0] = 7
    assert numbers[0] == 7
    assert (data[0] == 7).all()
    xp.asarray(copied[0, 0, 0])[...] = 1
    check(copied, CUBE)
    assert xp.asarray(shared) is xp.astype(shared, xp.float32, copy=False) is shared
    check(xp.asarray(b"ab", device=q), np.uint8([97, 98]))
    check(xp.asarray(CUBE.astype(">f4"), device=q), CUBE)
    check(xp.asarray(np.frombuffer(bytes(9), "f4", offset=1), device=q), np.zeros(2, "f4"))
    check(xp.asarray([[], []], device=q), np.empty((2, 0)))
    check(xp.full((2, 4), copied[0, 0]), np.full((2, 4), CUBE[0, 0]))


@pytest.mark.parametrize("name", ["uint8", "int64", "float16", "float32", "float64", "complex64"])
def test_arange_has_numpys_bits(q, name):
    cases = [(5,), (0,), (9, 2, -2), (3, 3), (0.5, 70, 1.7), (1, 300, 0.1), (1, 2, np.inf)]
    for arguments in cases:
        check(xp.arange(*arguments, dtype=name, device=q), np.arange(*arguments, dtype=name))


def test_linspace_has_numpys_bits(q):
    ends = [(0, 1), (0.1, -7.3), (2, 2), (0, 5e-324), (1j, 3 - 0.7j)]
    for (start, stop), num, endpoint in itertools.product(ends, (0, 1, 2, 37), (True, False)):
        got = xp.linspace(start, stop, num, endpoint=endpoint, device=q)
        check(got, np.linspace(start, stop, num, endpoint))


@pytest.mark.parametrize("k", [-(2**70), -3, -1, 0, 2, 4, 9])
def test_diagonals(q, k):
    near = max(k, -99)
    check(xp.eye(3, 4, k=k, device=q), np.eye(3, 4, near))
    check(xp.tril(q.array(CUBE * 1j).T, k=k), np.tril(CUBE.T * 1j, near))
    check(xp.triu(q.array(CUBE > 3), k=k), np.triu(CUBE > 3, near))


@pytest.mark.parametrize(
    ("call", "is_view"),
    [
        (lambda xp, x: xp.broadcast_to(x[:, :1], (5, 2, 3, x.shape[2])), True),
        (lambda xp, x: xp.broadcast_arrays(x, x[0])[1], True),
        (lambda xp, x: xp.expand_dims(x, (0, -1)), True),
        (lambda xp, x: xp.flip(x), True),
        (lambda xp, x: xp.matrix_transpose(x), True),
        (lambda xp, x: xp.moveaxis(x, (0, 2), (1, 0)), True),
        (lambda xp, x: xp.permute_dims(x, (-1, 0, 1)), True),
        (lambda xp, x: xp.reshape(x, (6, -1)), True),
        (lambda xp, x: xp.squeeze(x[:1, :1], 1), True),
        (lambda xp, x: xp.unstack(x, axis=1)[2], True),
        (lambda xp, x: xp.reshape(x, (-1,), copy=True), False),
        (lambda xp, x: xp.concat([x, x.T], axis=None), False),
        (lambda xp, x: xp.roll(x, 5), False),
        (lambda xp, x: xp.roll(x, (1, 1, 7), axis=(1, 1, 2)), False),
        (lambda xp, x: xp.tile(x, ()), False),
        (lambda xp, x: xp.tile(x, (0, 2)), False),
        (lambda xp, x: xp.tile(x, (2,) * 8), False),
        (lambda xp, x: xp.meshgrid(x[0, 0], x[0, 1], x[1, 0])[0], False),
        (lambda xp, x: xp.take(x, x[0, 0].astype("int8")), False),
    ],
)
@pytest.mark.parametrize("columns", [4, 0])
def test_views_and_copies(q, call, is_view, columns):
    data = CUBE[..., :columns].copy()
    x = q.array(data)
    got, expected = call(xp, x), call(np, data)
    check(got, expected)
    x[...] = data[...] = -1
    check(got, call(np, data) if is_view else expected)


def random_index(rng, shape):
    index, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        extent, mask = shape[axis], np.indices(shape[axis : axis + 2]).sum(0) % 2 == 0
        numbers = np.array([rng.randrange(-extent, extent) for _ in range(3)])
        parts = [int(numbers[0]), numbers[0, ...], numbers, numbers[:, None], slice(None, None, -2)]
        part = rng.choice([*parts, mask, None, True])
        axis += mask.ndim if part is mask else part is not None and part is not True
        index.append(part)
    index.insert(rng.randint(0, len(index)) if axis == len(shape) else len(index), ...)
    return tuple(index)


def test_random_indices(q):
    rng = random.Random(0)
    for _ in range(20):
        data = CUBE.copy()
        x, data = rng.choice([(x := q.array(data), data), (x[::-1].T, data[::-1].T)])
        index = random_index(rng, data.shape)
        ours = tuple(
            q.array(part) if isinstance(part, np.ndarray) and rng.random() < 0.7 else part
            for part in index
        )
        try:
            expected = data[index]
        except IndexError:
            with pytest.raises(IndexError):
                x[ours]
            continue
        check(x[ours], expected)
        data[index] = x[ours] = -np.arange(expected.size).reshape(expected.shape)
        check(x, data)


def test_an_empty_mask_fits_any_extent(q):
    x, mask = q.array(CUBE), np.zeros((2, 0), bool)
    for index in (mask, q.array(mask)):
        x[index] = 1
        check(x[index], CUBE[mask])
    check(x, CUBE)


def test_records_are_indexed_and_what_their_view_hides_is_kept(q):
    data = np.array([(n, n, n) for n in range(4)], "i2,f8,u1")
    expected, x = data.copy(), xp.asarray(data[["f0", "f2"]], device=q)
    for each in (x, expected[["f0", "f2"]]):
        each[[3, 0]] = each[[1, 2]]
        each[xp.asarray([False, True, False, False], device=q)] = (7, 8)
        each["f2"] += 5
    assert data.tolist() == expected.tolist()
    assert x[q.array([True, True, False, False])].tolist() == [(2, 7), (7, 13)]


def test_a_gather_is_checked_whatever_the_setting(q, monkeypatch):
    monkeypatch.setenv("CROSSQUEUE_CHECK_BOUNDS", "0")
    with pytest.raises(IndexError, match=f"index {2**64 - 1} is out of bounds"):
        xq.Queue("host").zeros(3)[q.array([2**64 - 1], "uint64")].numpy()


def test_a_kernels_own_bad_index_is_an_index_error():
    @xq.kernel
    def past(i, x):
        x[i + 1] = 0

    for queue in (xq.Queue("host"), xq.Queue("debug")):
        with pytest.raises(IndexError):
            queue.parallel_for(2, past, queue.zeros(2)).wait()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: xp.asarray(300, dtype=xp.uint8), OverflowError, "300"),
        (lambda x: xp.full(2, 2**70), OverflowError, "fits no integer"),
        (lambda x: xp.asarray([[1], [2, 3]]), ValueError, "inhomogeneous"),
        (lambda x: xp.asarray("text"), TypeError, "not supported"),
        (lambda x: xp.asarray([1], copy=False), ValueError, "allow a copy"),
        (lambda x: xp.asarray(x, dtype=xp.int8, copy=False), ValueError, "only by a copy"),
        (lambda x: xp.from_dlpack([1]), AttributeError, "use asarray"),
        (lambda x: xp.arange(0, 5, 0), ValueError, "steps of 0"),
        (lambda x: xp.arange(np.inf), ValueError, "end at inf"),
        (lambda x: xp.linspace(0, 1, -1), ValueError, "below 0"),
        (lambda x: xp.linspace(0, 1j, 2, dtype="f4"), TypeError, "complex"),
        (lambda x: xp.tril(x[0, 0]), ValueError, "two dimensions"),
        (lambda x: xp.finfo(xp.int8), ValueError, "iinfo"),
        (lambda x: xp.isdtype(xp.int8, "whole"), ValueError, "integral"),
        (lambda x: xp.reshape(x, (5, -1)), ValueError, "multiply to 24"),
        (lambda x: xp.reshape(x.T, (24,), copy=False), ValueError, "strides"),
        (lambda x: xp.reshape(x, (1,) * 8 + (24,)), ValueError, "at most 8"),
        (lambda x: xp.expand_dims(x, 4), IndexError, "axis 4"),
        (lambda x: xp.squeeze(x, 0), ValueError, "not 1"),
        (lambda x: xp.permute_dims(x, (0, 1)), ValueError, "each axis once"),
        (lambda x: xp.concat([]), ValueError, "nothing to join"),
        (lambda x: xp.concat([x, x.T]), ValueError, "other extents"),
        (lambda x: xp.stack([x, xp.asarray(x, device="debug")]), ValueError, "to_device"),
        (lambda x: xp.tile(x, (-1,)), ValueError, "negative"),
        (lambda x: xp.take_along_axis(x, [0]), ValueError, "as many axes"),
        (lambda x: x[:, [0, 3]], IndexError, "index 3 is out of bounds for axis 1 with size 3"),
        (lambda x: x[[0], 0, 0, 0], IndexError, "too many"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "broadcast"),
        (lambda x: x[[True]], IndexError, "mask of shape"),
        (lambda x: x[x], IndexError, "float32"),
        (lambda x: x[0.5], IndexError, "a float"),
        (lambda x: x.__setitem__([0, 2], 1), IndexError, "index 2"),
        (lambda x: x.__setitem__(2, 1), IndexError, "index 2"),
        (lambda x: x.__setitem__([0], [1, 2]), ValueError, "cannot assign"),
        (lambda x: x.__setitem__(x > 3, [1, 2]), ValueError, "cannot assign"),
        (lambda x: x.__setitem__(x > 3, None), TypeError, "not a number"),
        (lambda x: xp.broadcast_to(x, (2, 2, 3, 4)).__setitem__([0], 1), ValueError, "broadcast"),
    ],
)
def test_bad_input(q, call, error, text):
    x = q.array(CUBE)
    with pytest.raises(error, match=text) as caught:
        call(x)
    assert isinstance(caught.value, xq.Error)
    check(x, CUBE)
