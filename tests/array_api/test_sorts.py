"""Scans, sorts, searches and sets on the host, over more dtypes and sizes than conformance has."""

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.array_api import _lines, _scans
from crossqueue.array_api._searching import compress
from crossqueue.dtypes import FLOAT8_NAMES, NAMES, as_dtype
from crossqueue.testing.test_namespace_sorts import check, check_sorts, check_unique, sample

pytestmark = pytest.mark.backend("host")


@pytest.mark.parametrize("name", [name for name in NAMES if name not in FLOAT8_NAMES])
def test_each_dtype_is_scanned_sorted_and_searched(queue, name):
    data = sample(300, name)
    array, exact = queue.array(data), data.astype("float32") if name == "bfloat16" else data
    order = np.argsort(exact, stable=True)
    check(xp.argsort(array), order)
    check(xp.searchsorted(queue.array(data[order]), array), np.searchsorted(exact[order], exact))
    finite = np.where(np.isfinite(exact), exact, exact.dtype.type(1)).astype(data.dtype)
    if name.endswith("float16"):
        expected = np.cumsum(finite, dtype="float32").astype(data.dtype)
    else:
        expected = np.cumsum(finite)
    check(xp.cumulative_sum(queue.array(finite)), expected)


def test_long_lines_are_shared_among_threads(queue):
    rng = np.random.default_rng(0)
    data = rng.standard_normal(300_001, "float32")
    check_sorts(queue, data, 0)
    check(compress(queue.array(data), queue.array(data > 1)), data[data > 1])
    check(xp.cumulative_sum(queue.array(data)), np.cumsum(data))
    whole = rng.integers(-(2**62), 2**62, data.size)
    check(xp.cumulative_sum(queue.array(whole)), np.cumsum(whole))


def test_tiles_that_run_at_once_give_the_same_bits_each_time(queue, monkeypatch):
    monkeypatch.setattr(_lines, "uses_groups", lambda _: True)
    monkeypatch.setattr(_lines, "GROUP", 16)
    monkeypatch.setattr(_scans, "_TILE_BYTES", 16)
    data = np.random.default_rng(0).standard_normal(300_001, "float32")
    runs = [xp.cumulative_sum(queue.array(data)).numpy() for _ in range(5)]
    np.testing.assert_allclose(runs[0], np.cumsum(data, dtype="float64"), atol=0.01)
    assert len({run.tobytes() for run in runs}) == 1


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.T,
        lambda x: x[::-1, 1::2, ::-2],
        lambda x: x[:, :0],
        lambda x: x.reshape(2, 2, 1, 3, 2, 1, 5, 1).T,
        lambda x: (np if isinstance(x, np.ndarray) else xp).broadcast_to(x[:, :1], (4, 3, 5)),
    ],
)
def test_views(queue, view):
    whole = sample((4, 6, 5), "int64")
    data, array = view(whole), view(queue.array(whole))
    for axis in range(-data.ndim, 0):
        check(xp.sort(array, axis=axis), np.sort(data, axis))
        check(xp.argsort(array, axis=axis), np.argsort(data, axis, stable=True))
        options = {"axis": axis, "include_initial": True}
        check(xp.cumulative_prod(array, **options), np.cumulative_prod(data, **options))
        counts = np.arange(data.shape[axis]) % 3
        check(xp.repeat(array, counts, axis=axis), np.repeat(data, counts, axis))
    for got, expected in zip(xp.nonzero(array), np.nonzero(data), strict=True):
        check(got, expected)
    check_unique(array, data)


def test_no_dimensions(queue):
    data = np.array(3)
    array = queue.array(data)
    check(xp.cumulative_sum(array), np.cumulative_sum(data))
    check(xp.repeat(array, 2), np.repeat(data, 2))
    check(compress(array, queue.array(True)), data[True])
    check_unique(array, data)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize(
    ("given", "wanted"),
    [("float32", "int8"), ("int64", "bool"), ("int8", "float64"), ("complex64", "float32")],
)
def test_a_scan_casts_first(queue, given, wanted):
    data = np.array([0, 100.5, 100.5, -3.5]).astype(given)
    check(xp.cumulative_sum(queue.array(data), dtype=wanted), np.cumulative_sum(data, dtype=wanted))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_a_sum_of_halves_does_not_stall(queue, name):
    assert xp.cumulative_sum(queue.array(np.ones(4096, as_dtype(name)))).numpy()[-1] == 4096


def test_integers_of_any_two_types_compare_exactly(queue):
    signed, unsigned = np.array([-1, 2**62 + 1]), np.array([2**62, 2**64 - 1], "uint64")
    assert xp.isin(queue.array(signed), unsigned).numpy().tolist() == [False, False]
    assert xp.searchsorted(queue.array(unsigned), signed).numpy().tolist() == [0, 1]
    small = queue.array(np.array([1, 44], "uint8"))
    assert [xp.searchsorted(small, value).item() for value in (-1, 2, 300, 1.5)] == [0, 1, 2, 1]
    assert not xp.isin(300, small).item()


def test_complex_sets(queue):
    data = sample(40, "complex64")
    array = queue.array(data)
    check_unique(array, data)
    check(xp.isin(array, array[:9]), (data[:, None] == data[:9]).any(1))
    check(xp.unique_counts(array).counts, np.unique_all(data).counts)
    check(xp.unique_inverse(array).inverse_indices, np.unique_all(data).inverse_indices)


def test_any_byte_but_zero_is_true(queue):
    flags = np.arange(256, dtype="uint8").view(bool)
    check(xp.nonzero(queue.array(flags))[0], np.arange(1, 256))


def test_records_are_moved(queue):
    data = np.array([(n, n / 2) for n in range(6)], [("a", "int32"), ("b", "float32")])
    array, mask = queue.array(data), data["a"] % 2 == 0
    check(compress(array, mask), data[mask])
    check(compress(array.reshape(3, 2), mask[:3]), data.reshape(3, 2)[mask[:3]])
    check(xp.repeat(array, data["a"].copy()), np.repeat(data, data["a"]))


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (xp.cumulative_sum, ValueError, "name one, with axis="),
        (lambda x: xp.cumulative_sum(x, axis=0.0), TypeError, "an axis is an int"),
        (lambda x: xp.sort(x, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda x: xp.diff(x, n=-1), ValueError, "0 or more, not -1"),
        (lambda x: xp.diff(x, prepend=x[:1]), ValueError, "cannot join"),
        (lambda x: xp.nonzero(x[0, 0, ...]), ValueError, "no dimensions"),
        (lambda x: compress(x, np.ones(3, bool)), IndexError, r"mask of shape \(3,\)"),
        (lambda x: xp.searchsorted(x, 1), ValueError, "in a vector"),
        (lambda x: xp.searchsorted(x[0], 1, side="up"), ValueError, "not 'up'"),
        (lambda x: xp.searchsorted(x[0], 1, sorter=[0]), ValueError, "as argsort gives"),
        (lambda x: xp.searchsorted(x[0], 2**70), OverflowError, str(2**70)),
        (lambda x: xp.repeat(x, 1.5), TypeError, "must be an int"),
        (lambda x: xp.repeat(x, -1), ValueError, "not -1"),
        (lambda x: xp.repeat(x, [1, 2], axis=1), ValueError, "one integer or 3"),
        (lambda x: xp.repeat(x, [3, -1], axis=0), ValueError, "from -1 to 3"),
        (lambda x: xp.repeat(x, [2**63 - 1, 2**63 - 1, 3], axis=1), ValueError, "their sum"),
        (lambda x: xp.isin(x, xq.Queue("debug").array([1])), ValueError, "move one"),
    ],
)
def test_bad_input(queue, call, kind, text):
    with pytest.raises(kind, match=text) as caught:
        call(queue.array(np.arange(6).reshape(2, 3)))
    assert isinstance(caught.value, xq.Error)


@pytest.mark.parametrize(
    "call", [xp.nonzero, xp.unique_values, lambda x: compress(x, x), lambda x: xp.repeat(x, x)]
)
def test_a_shape_that_depends_on_data_is_not_recorded(queue, call):
    array = queue.array([True, False])
    with pytest.raises(xq.UnsupportedError, match="shape depends on"), queue.record():
        call(array)


def test_a_number_before_unsigned_differences_widens_them():
    x = np.array([5, 2], "uint8")
    found = xp.diff(xp.asarray(x, device="host"), prepend=0)
    np.testing.assert_array_equal(found.numpy(), np.diff(x, prepend=0), strict=True)
