"""Each elementwise function and method against NumPy, on the host."""

import base64
import itertools
import pickle

import ml_dtypes
import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.array_api._elementwise import BY_UFUNC
from crossqueue.dtypes import ML_NAMES, NAMES

STANDARD = [name for name in NAMES if name not in ML_NAMES]
ORDERING = (np.less, np.less_equal, np.greater, np.greater_equal)
ORDERING += (np.minimum, np.maximum, np.fmin, np.fmax)
# An array of "cuda:77", as the first release with pickles wrote it.
STORED = (
    "gASVwgAAAAAAAACMCmNyb3NzcXVldWWUjA9fcmVzdG9yZWRfYXJyYXmUk5SMFm51bXB5Ll9jb3JlLm11bHRpYXJy"
    "YXmUjAxfcmVjb25zdHJ1Y3SUk5SMBW51bXB5lIwHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsCSwKGlGgGjAVk"
    "dHlwZZSTlIwCaTKUiYiHlFKUKEsDjAE8lE5OTkr/////Sv////9LAHSUYolDCAEAAgADAAQAlHSUYowHY3VkYTo3"
    "N5SGlFKULg=="
)


@pytest.fixture(scope="module")
def q():
    return xq.Queue("host")


def operands(dtype):
    values = np.array([0, 1, -1, 2, -3, 5, 0.5, -0.25, 7, 1.5, 100, -0.0])
    if np.dtype(dtype).kind == "c":
        values = values + 1j * (np.roll(values, 5) % 3 + 0.1)
    values = values.astype("int64") if np.dtype(dtype).kind in "iu" else values
    return values.astype(dtype), abs(np.roll(values, 3)).astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "complex128"])
def test_each_ufunc(q, dtype):
    """Fused, they take a few compilations instead of one for each."""
    given, expected = operands(dtype), {}
    for ufunc in BY_UFUNC:
        with np.errstate(all="ignore"):
            try:
                if dtype == "complex128" and ufunc in ORDERING:
                    raise TypeError
                expected[ufunc] = ufunc(*given[: ufunc.nin])
            except TypeError:
                with pytest.raises(TypeError, match="does not take"):
                    ufunc(*map(q.array, given[: ufunc.nin]))
    arrays = [q.array(each) for each in given]
    with xq.fuse():
        got = {ufunc: ufunc(*arrays[: ufunc.nin]) for ufunc in expected}
    for ufunc, wanted in expected.items():
        assert got[ufunc].dtype == wanted.dtype, ufunc
        kept = given[0] != 0 if ufunc is np.reciprocal and wanted.dtype.kind == "i" else ...
        tolerance = 8 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
        np.testing.assert_allclose(
            got[ufunc].numpy()[kept],
            wanted[kept],
            tolerance * 30 ** (ufunc is np.power),
            err_msg=str(ufunc),
        )


def test_promotion(q):
    """An empty array has a dtype, and costs no compilation."""
    choices = [np.empty(0, name) for name in STANDARD] + [True, 1, 1.0, 1j, np.float32(1)]
    for (a, b), ufunc in itertools.product(
        itertools.product(choices, repeat=2),
        (np.add, np.divide, np.equal, lambda a, b: np.where(np.empty(0) > 0, a, b)),
    ):
        if np.ndim(a) or np.ndim(b):
            ours = [q.array(x) if np.ndim(x) else x for x in (a, b)]
            assert ufunc(*ours).dtype == ufunc(a, b).dtype, (ufunc, a, b)


def test_signed_and_unsigned_compare_exactly(q):
    a, b = np.array([-1, 2**62 + 1, 5]), np.array([2**64 - 1, 2**62, 5], "uint64")
    assert (q.array(a) < q.array(b)).tolist() == (a < b).tolist()
    assert (q.array(a) == q.array(b)).tolist() == (a == b).tolist()


def test_bfloat16_promotes_as_float16_does(q):
    x = np.array([1.5, -300, 1e30], ml_dtypes.bfloat16)
    a = q.array(x)
    assert (a * 2.0 + a).tolist() == (x * x.dtype.type(2) + x).tolist()
    assert (a + q.zeros(3, "float16")).dtype == "float32" and xp.sqrt(a).dtype == x.dtype
    assert xp.where(a > 0, a, 0).dtype == x.dtype
    a += 1
    assert a.tolist() == (x + x.dtype.type(1)).tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.sum(0),
        lambda x: x.std(1, ddof=1),
        lambda x: np.var(x, 0, None, None, 1),
        lambda x: x.cumsum(),
        lambda x: x.T.ravel(),
        lambda x: x.T.reshape(-1, 2),
        lambda x: x.flatten() - x.ravel("F"),
        lambda x: np.take(x, [True, False, True]),
        lambda x: np.mean(x, 0, dtype="int32"),
        lambda x: x.transpose(1, 0) @ x,
        lambda x: x.swapaxes(0, -1).dot(x[:, 0]),
        lambda x: x.clip(2, 9),
        lambda x: x.round() + x.round(2) + np.round(x * 9, -1),
        lambda x: x.astype("int8").mean(0, dtype="float32").round(3),
        lambda x: x[None].squeeze(),
        lambda x: x.take([1, 7]),
        lambda x: np.take(x, 1, axis=1),
        lambda x: x.argsort(None),
        lambda x: np.zeros_like(x, "int8", shape=(2,)),
        lambda x: np.outer(x, x[0]),
        lambda x: np.linalg.solve(x[:, :3], x),
        lambda x: divmod(x, 2)[1],
        lambda x: 2**x + x**2 + (x + 1) ** -1,
    ],
)
def test_numpys_spelling(q, call):
    x = np.random.default_rng(0).random((3, 4)) * 12
    got, expected = call(q.array(x)), call(x)
    assert isinstance(got, xq.Array)
    np.testing.assert_allclose(got.numpy(), expected, atol=1e-12, strict=True)


def test_a_method_refuses_what_it_cannot_do_on_the_device(q):
    x = q.array([1.0, 2.0])
    with pytest.raises(xq.ArgumentError, match="numpy.sum"):
        x.sum(where=np.array([True, False]))
    assert np.sum(x, where=np.array([True, False])) == 1


def test_arrays_of_two_devices_are_refused(q):
    with pytest.raises(ValueError, match="host:0 and debug:0"):
        q.zeros(2) + xq.Queue("debug").zeros(2)


def test_a_stored_array_opens_even_without_its_device():
    stored = base64.b64decode(STORED)
    x = pickle.loads(stored)
    assert isinstance(x, xq.Array) and x.dtype == "int16" and x.tolist() == [[1, 2], [3, 4]]


def test_a_pickle_holds_numpys_array_and_a_selector(q):
    _, (data, selector) = q.array([1, 2]).__reduce__()
    assert type(data) is np.ndarray and selector == "host:0"


def test_each_function_pickles_by_its_name():
    functions = [each for each in vars(xp).values() if isinstance(each, type(xp.add))]
    assert functions and all(pickle.loads(pickle.dumps(each)) is each for each in functions)
