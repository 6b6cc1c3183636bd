"""The namespace's reductions and complex functions, against NumPy."""

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.array_api import _fold_plans, _folds, _formulas, _maps
from crossqueue.array_api._folds import fold_of
from crossqueue.dtypes import as_dtype


@pytest.fixture(autouse=True)
def small_shares(monkeypatch):
    """Make small arrays take several passes."""
    monkeypatch.setattr(_fold_plans, "MIN_SHARE", 4)
    monkeypatch.setattr(_fold_plans, "MAX_SHARE", 20)
    monkeypatch.setattr(_fold_plans, "GPU_GROUP", 128)
    monkeypatch.setattr(_fold_plans, "CPU_MIN_BATCHED", 512)
    _folds._passes.cache_clear()
    yield
    _folds._passes.cache_clear()


def numbers(shape, dtype="float32"):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(as_dtype(dtype))


def check(queue, name, data, **options):
    result = getattr(xp, name)(queue.array(data), **options).numpy()
    expected = np.asarray(getattr(np, name)(data, **options))
    np.testing.assert_allclose(result, expected, rtol=1e-5, strict=True)


@xq.func
def counted(places, values, visits, gain):
    for index in places:
        visits[index] += 1
    return [gain * values[index] for index in places]


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((700,), (0,)),
        ((5, 37), (1,)),
        ((45, 3), (1,)),
        ((11, 35), (0,)),
        ((301, 3), (0,)),
        ((3, 5, 4), (0, 2)),
        ((5,), ()),
    ],
)
def test_a_fold_asks_its_feed_for_each_element_once(queue, shape, axes):
    data, visits = numbers(shape), queue.zeros(shape, "int32")
    expected = 2 * data.sum(axes)
    result = queue.empty(np.shape(expected), "float32")
    fold = fold_of("sum", axes, data.dtype)
    fold.launch(queue, counted, result, fold.divisor(1), queue.array(data), visits, np.float32(2))
    np.testing.assert_array_equal(result.numpy(), expected)
    assert (visits.numpy() == 1).all()


def test_narrow_columns_with_gaps_between_their_rows(queue):
    data = numbers((300, 4), "int8")
    result = xp.sum(queue.array(data)[::-1, :3], axis=0, keepdims=True).numpy()
    np.testing.assert_array_equal(result, data[:, :3].sum(0, keepdims=True), strict=True)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", ["min", "argmax"])
def test_the_first_nan_or_else_the_first_extreme_wins(queue, name, axis):
    data = numbers((5, 131))
    data[1, [40, 77, 130]] = data[3, 77] = np.nan
    data[2], data[:, 9] = -np.inf, -np.inf
    check(queue, name, data, axis=axis)


def test_a_flat_search_counts_in_c_order_whatever_the_layout(queue):
    data = numbers((4, 150), "int16")
    assert int(xp.argmin(queue.array(data).T)) == np.argmin(data.T)


@pytest.mark.parametrize(("name", "axis"), [("var", None), ("std", 0)])
def test_a_spread_keeps_its_digits_far_from_zero(queue, name, axis):
    data = numbers((9, 70)) + np.float32(2**23)
    result = getattr(xp, name)(queue.array(data), axis=axis, correction=1).numpy()
    np.testing.assert_allclose(result, getattr(np, name)(data.astype(float), axis, ddof=1), 1e-5)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_are_added_in_float32(queue, dtype):
    data = np.array([4096, *[1] * 64], as_dtype(dtype))
    result = xp.sum(queue.array(data)).numpy()
    assert result.dtype == data.dtype and result == 4160


@pytest.mark.parametrize("name", ["all", "any", "count_nonzero"])
def test_truth(queue, name):
    data = np.zeros((3, 40), "float32")
    data[1], data[2, 39] = np.nan, 1e-30
    check(queue, name, data, axis=1)


@pytest.mark.parametrize("name", ["prod", "mean", "max"])
def test_complex_numbers(queue, name):
    check(queue, name, (1 + numbers((2, 80)) / 99).view("complex64"), axis=1)


def test_no_elements(queue):
    empty = queue.empty((0, 2), "float32")
    assert xp.prod(empty, axis=0).numpy().tolist() == [1, 1]
    assert xp.max(empty, axis=1).shape == (0,)
    assert np.isnan(xp.mean(empty).numpy())


def test_a_graph_reduces_at_each_launch(queue):
    x = queue.zeros(700, "float32")
    with queue.record() as graph:
        total = xp.sum(x)
    for value in (1, 2):
        queue.fill(x, value)
        graph.launch()
        assert float(total) == 700 * value


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "cos", "tanh", "arcsin", "arctanh"])
def test_complex_functions_on_their_cuts_and_at_the_ends_of_the_range(queue, name):
    parts = np.array([0, -0.0, 0.6, -0.8, 1, -2, 1e-30, 89, -3e38], "float32")
    z = np.stack(np.meshgrid(parts, parts), -1).view("complex64").ravel()
    function = getattr(_formulas, "c" + name.replace("arc", "a"))
    result = _maps.apply(function, z.dtype, queue.array(z)).numpy().view("float32")
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z.astype(complex)).astype(z.dtype).view("float32")
    np.testing.assert_allclose(result, expected, rtol=2e-6, atol=1e-37)
    np.testing.assert_array_equal(np.signbit(result), np.signbit(expected))
