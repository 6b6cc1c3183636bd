"""The reductions' types, accuracy, layouts and errors."""

import random

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.array_api._statistics import sum_of_products


@pytest.fixture(scope="module")
def queue():
    return xq.Queue("host")


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("sum", "bool", {}),
        ("sum", "uint8", {}),
        ("sum", "int32", {"dtype": "int8"}),
        ("sum", "float32", {"dtype": "int16"}),
        ("sum", "int8", {"dtype": "bool"}),
        ("sum", "float32", {"dtype": "complex128"}),
        ("prod", "int16", {}),
        ("min", "uint64", {}),
        ("max", "bool", {}),
        ("argmin", "bool", {}),
        ("argmax", "complex64", {}),
        ("mean", "int8", {}),
        ("mean", "float16", {}),
        ("var", "complex128", {"correction": 0.5}),
        ("std", "uint16", {"keepdims": True}),
    ],
)
def test_types_are_numpys(queue, name, dtype, options):
    data = np.random.default_rng(0).uniform(0, 99, 150)
    data = (data + 1j * data[::-1] if "complex" in dtype else data).astype(dtype)
    result = getattr(xp, name)(queue.array(data), **options).numpy()
    expected = np.asarray(getattr(np, name)(data, **options))
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(result, expected, 4 * np.finfo(result.dtype).eps, strict=True)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize("seed", range(16))
def test_any_axes_of_any_layout(queue, seed):
    rng = random.Random(seed)
    shape = rng.sample([1, 2, 3, 17, 40, 150], rng.randint(2, 4))
    data = np.random.default_rng(seed).integers(-99, 99, shape)
    index = tuple(slice(None, None, rng.choice([1, 1, -1, 2])) for _ in shape)
    order = rng.sample(range(len(shape)), len(shape))
    view, data = xp.permute_dims(queue.array(data)[index], order), data[index].transpose(order)
    axes = tuple(rng.sample(range(-len(shape), 0), rng.randint(1, len(shape))))
    np.testing.assert_array_equal(xp.sum(view, axis=axes).numpy(), data.sum(axes), strict=True)


@pytest.mark.parametrize("axis", [(), (0, 2, 4, 6)])
def test_eight_axes_that_do_not_merge(queue, axis):
    data = np.arange(3**8).reshape((3,) * 8)
    index = (slice(2),) * 8
    result = xp.max(queue.array(data)[index], axis=axis)
    np.testing.assert_array_equal(result.numpy(), data[index].max(axis))


@pytest.mark.parametrize("shape", [(2**25,), (2**25, 2), (2**20, 40)])
def test_long_float32_sums_do_not_drift(queue, shape):
    x = xp.broadcast_to(queue.array(np.float32(0.1)), shape)
    np.testing.assert_allclose(xp.sum(x, axis=0).numpy(), shape[0] * 0.1, rtol=5e-7)


@pytest.mark.backend("host")
@pytest.mark.parametrize("lanes", [4, 8, 16])
def test_large_sums_with_each_width_of_vector(queue, monkeypatch, lanes):
    monkeypatch.setattr(queue.device._record.target, "vector_lanes", lanes)
    for shape, axis in ((40, 30011 + lanes), 1), ((2**20 + lanes + 1,), 0), ((9000 + lanes, 3), 0):
        data = np.random.default_rng(lanes).integers(-99, 99, shape)
        np.testing.assert_array_equal(queue.array(data).sum(axis).numpy(), data.sum(axis))


def test_a_spread_at_its_limits(queue):
    x = queue.array([[1, 2], [1, np.inf], [-1e300, 1e300], [1e300, 1e300]])
    np.testing.assert_array_equal(xp.var(x, axis=1).numpy(), [0.25, np.nan, np.inf, 0])
    assert np.isnan(xp.std(x, axis=1, correction=2).numpy()).all()


def test_the_mean_of_no_complex_numbers_is_nan_in_both_parts(queue):
    result = complex(xp.mean(queue.empty(0, "complex64")))
    assert np.isnan(result.real) and np.isnan(result.imag)


def test_a_sum_of_products_broadcasts_and_conjugates(queue):
    a, b = np.arange(6).reshape(2, 3) * (1 + 2j), np.arange(3, dtype="int8")
    result = sum_of_products(queue.array(a), queue.array(b), a.dtype, -1, conjugate=True)
    np.testing.assert_array_equal(result.numpy(), np.vecdot(a, b), strict=True)


@pytest.mark.parametrize(
    ("name", "options", "error", "text"),
    [
        ("min", {}, ValueError, r"min has no value.*\(2, 0\)"),
        ("argmax", {"axis": 1}, ValueError, "argmax has no value"),
        ("argmin", {"axis": (0,)}, TypeError, "an axis is an int"),
        ("sum", {"axis": 2}, np.exceptions.AxisError, "axis 2"),
        ("all", {"axis": (0, -2)}, ValueError, "twice"),
        ("prod", {"dtype": "U1"}, TypeError, "not supported"),
        ("var", {"correction": "1"}, TypeError, "correction is an int or a float"),
    ],
)
def test_bad_arguments(queue, name, options, error, text):
    with pytest.raises(error, match=text) as caught:
        getattr(xp, name)(queue.empty((2, 0), "float32"), **options)
    assert isinstance(caught.value, xq.Error)
