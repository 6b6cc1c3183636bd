"""What the core builds on a plugin's routines: with NVIDIA's libraries, and with simulated ones."""

import itertools
import json

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.array_api import _matmul_kernels
from crossqueue.cli import main
from crossqueue.dtypes import as_dtype
from crossqueue.plugin.routines import NAMES, Routine
from crossqueue.runtime.api import routines

pytestmark = pytest.mark.backend("host", "cuda")

LAPACK_TYPES = ("float32", "float64", "complex64", "complex128")


def random(shape, dtype):
    real, imaginary = np.random.default_rng(shape).normal(0, 1, (2, *shape))
    dtype = as_dtype(dtype)
    return (real + 1j * imaginary if dtype.kind == "c" else real).astype(dtype)


def assert_close(found, expected, dtype=None):
    dtype = found.dtype if dtype is None else np.dtype(dtype)
    tolerance = {"d": 1e-10, "f": 3e-4}.get(dtype.char.lower(), 3e-2)
    assert found.shape == np.shape(expected)
    scale = np.abs(expected).max(initial=1)
    np.testing.assert_allclose(np.asarray(found).astype("D"), expected, 0, tolerance * scale)


@pytest.fixture
def only_routines(library, monkeypatch):
    for module, name in (routines, "solve"), (routines, "submit"), (_matmul_kernels, "multiply"):
        monkeypatch.delattr(module, name)


VIEWS = [
    lambda x: x[0, :5, :5],
    lambda x: x[0, 1:6, 2:7].T,
    lambda x: x[:, 1:6, :5],
    lambda x: x[::-1, 4::-1, :10:2],
    lambda x: x[:, None, :5, :5].mT,
    lambda x: x[1, 3, 1:6],
    lambda x: x[1, :5, 3],
    lambda x: x.__array_namespace__().broadcast_to(x[0, 0, :5], (3, 5, 5)),
]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", *LAPACK_TYPES])
def test_products_of_any_views(queue, only_routines, dtype):
    a = random((3, 6, 10), dtype)
    x, a = queue.array(a), a.astype("D")
    for left, right in itertools.product(VIEWS, repeat=2):
        assert_close(left(x) @ right(x), left(a) @ right(a))


def test_products_of_stacks(queue, only_routines):
    for left, right in [
        ((9, 1, 2, 3), (4, 3, 5)),
        ((7, 4, 3), (3, 2)),
        ((3, 1), (1, 4)),
        ((130, 70), (70, 150)),
    ]:
        a, b = random(left, "float32"), random(right, "float32")
        assert_close(queue.array(a) @ queue.array(b), a @ b)


@pytest.mark.parametrize("dtype", LAPACK_TYPES)
@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (2, 2, 4, 4), (2, 260, 260)])
def test_square_matrices(queue, only_routines, dtype, shape):
    n = shape[-1]
    a = (random(shape, dtype) / n + np.eye(n, dtype=dtype))[..., ::-1, :]
    x, wide = queue.array(a), a.astype("D")
    for right in ((n,), (n, 3)):
        b = random(right, dtype)
        assert_close(xp.linalg.solve(x, b), np.linalg.solve(wide, b))
    assert_close(xp.linalg.inv(x.mT), np.linalg.inv(wide.mT))
    assert_close(xp.linalg.det(x), np.linalg.det(wide))
    for found, expected in zip(xp.linalg.slogdet(x), np.linalg.slogdet(wide), strict=True):
        assert_close(found, expected)
    # Only one triangle is read.
    positive = (a @ a.conj().mT + np.eye(n)).astype(dtype)
    lower, upper = np.tril(positive) + np.triu(a, 1), np.triu(positive) + np.tril(a, -1)
    factor = np.linalg.cholesky(positive)
    assert_close(xp.linalg.cholesky(queue.array(lower)), factor)
    assert_close(xp.linalg.cholesky(queue.array(upper), upper=True), factor.conj().mT)
    values, vectors = map(np.asarray, xp.linalg.eigh(queue.array(lower)))
    assert_close(values, np.linalg.eigvalsh(positive))
    assert_close(xp.linalg.eigvalsh(queue.array(lower)), values)
    assert_close(vectors * values[..., None, :] @ vectors.conj().mT, positive)
    np.testing.assert_array_equal(x.numpy(), a)


@pytest.mark.parametrize("dtype", LAPACK_TYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (2, 7, 2), (4, 4), (1, 3), (3, 1)])
def test_oblong_matrices(queue, only_routines, dtype, shape):
    a, k = random(shape, dtype), min(shape[-2:])
    x = queue.array(a)
    assert_close(xp.linalg.svdvals(x), np.linalg.svdvals(a))
    for full in (True, False):
        u, s, vh = map(np.asarray, xp.linalg.svd(x, full_matrices=full))
        q, r = map(np.asarray, xp.linalg.qr(x, mode="complete" if full else "reduced"))
        assert_close(u[..., :k] * s[..., None, :] @ vh[..., :k, :], a)
        assert_close(q @ r, a)
        assert not np.tril(r, -1).any()
        for basis in (u, vh.mT, q):
            products = basis.conj().mT @ basis
            assert_close(products, np.broadcast_to(np.eye(basis.shape[-1]), products.shape))


@pytest.mark.parametrize("stack", [(), (3,)])
def test_bad_matrices(queue, library, stack):
    a = np.broadcast_to(np.eye(4, dtype="float32"), (*stack, 4, 4)).copy()
    a.reshape(-1, 4, 4)[-1] = 1
    x = queue.array(a)
    with pytest.raises(np.linalg.LinAlgError, match="is singular"):
        xp.linalg.solve(x, x)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        xp.linalg.cholesky(x)
    assert xp.linalg.det(x).tolist() == np.linalg.det(a).tolist()
    assert [y.tolist() for y in xp.linalg.slogdet(x)] == [y.tolist() for y in np.linalg.slogdet(a)]
    for function in (xp.linalg.svd, xp.linalg.eig):
        with pytest.raises(np.linalg.LinAlgError, match="look for NaN"):
            function(x * np.nan)


def test_a_determinant_may_overflow_on_its_way(queue, only_routines):
    x = queue.array(np.diag(np.array([1e30, 1e30, 1e-30, 1e-30], "float32")))
    assert_close(xp.linalg.det(x), 1.0)


@pytest.mark.parametrize("pivot", [np.inf, -np.inf, -1e-320, 1e-320j])
def test_a_determinant_keeps_the_sign_of_an_extreme_pivot(queue, only_routines, pivot):
    a = np.array([[pivot]])
    for found, expected in zip(
        xp.linalg.slogdet(queue.array(a)), np.linalg.slogdet(a), strict=True
    ):
        np.testing.assert_allclose(found.numpy(), expected)


@pytest.mark.parametrize("dtype", LAPACK_TYPES)
def test_transforms(queue, only_routines, dtype):
    a = random((3, 4, 2, 5), dtype)
    x = queue.array(a)
    for name in ["fft", "ifft", "irfft", *(["rfft"] if a.dtype.kind != "c" else [])]:
        for n, axis, norm in (None, -1, "backward"), (3, 1, "ortho"), (1, 0, "forward"):
            found = getattr(xp.fft, name)(x, n=n, axis=axis, norm=norm)
            assert_close(found, getattr(np.fft, name)(a, n, axis, norm))
        for s, axes in (None, None), ((7, 2), (3, 0)), ((1, 4, 5), (0, 1, 2)):
            expected = getattr(np.fft, f"{name}n")(a, s, axes)
            assert_close(getattr(xp.fft, f"{name}n")(x, s=s, axes=axes), expected)
        assert_close(getattr(xp.fft, name)(x[0, 0, 0, 1:]), getattr(np.fft, name)(a[0, 0, 0, 1:]))
    np.testing.assert_array_equal(x.numpy(), a)


def test_the_default_takes_what_a_routine_declines(queue, library):
    library.update(
        dict.fromkeys(("matmul", "fft", "gesv", "ungqr"), Routine("", lambda *_, **__: None))
    )
    a = random((3, 3), "float32")
    x = queue.array(a)
    assert_close(x @ x, a @ a)
    assert_close(xp.fft.fftn(x), np.fft.fftn(a))
    assert_close(xp.linalg.inv(x), np.linalg.inv(a))
    assert_close(xp.linalg.qr(x).R, np.linalg.qr(a).R)


def test_a_library_with_no_room_gets_the_idle_memory(queue, library):
    real, pool = library["matmul"], queue._device_context.pool

    def prepare(layouts):
        if pool.idle_bytes(queue.backend == "host") >= 1 << 20:
            raise xq.OutOfMemoryError("no room")
        return real.prepare(layouts)

    library["matmul"] = real._replace(prepare=prepare)
    x = queue.full((2, 2), 3, "float32")
    queue.empty(1 << 20)
    with pytest.raises(xq.OutOfMemoryError):
        prepare(())
    assert ((x @ x).numpy() == 18).all()


def test_routines_among_deferred_commands(queue, only_routines):
    def work(x):
        y = (x + 1) @ (x * 2).T
        x += 1
        return xp.fft.irfft(xp.linalg.inv(y - x) * 3)

    a = random((4, 4), "float64")
    found = xq.fuse(work)(queue.array(a))
    assert_close(found, np.fft.irfft(np.linalg.inv((a + 1) @ (a * 2).T - (a + 1)) * 3))


def test_a_recorded_product(queue, library):
    x = queue.zeros((2, 2), "float32")
    with queue.record() as graph:
        product = xp.matmul(x, x)
    for value in (3, 4):
        queue.fill(x, value)
        graph.launch()
        assert (product.numpy() == 2 * value**2).all()


@pytest.mark.backend("host")
def test_ls_says_what_does_the_work(capsys):
    assert main(["ls", "--json"]) == 0
    listed = {each["selector"]: each for each in json.loads(capsys.readouterr().out)["devices"]}
    assert listed["host:0"]["routines"] == dict.fromkeys(NAMES, "NumPy")
    assert main(["ls", "--verbose"]) == 0
    text = capsys.readouterr().out
    assert "matmul: a portable kernel" in text and "the rest: NumPy, through the host" in text
