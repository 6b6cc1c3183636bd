"""Products, solvers and Fourier transforms, against NumPy's."""

import threading

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.array_api import _matmul_kernels
from crossqueue.dtypes import as_dtype


def numbers(shape, dtype="float32"):
    """Give small whole numbers, whose sums are exact in any order."""
    parts = np.random.default_rng(shape).integers(-3, 4, (2, *shape))
    dtype = as_dtype(dtype)
    return (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert not found._shared_with_host
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((3, 4), (4, 5), "float32"),
        ((2, 1, 3, 2), (3, 2, 4), "complex64"),
        ((9, 5), (5, 11), "float16"),
        ((3, 40), (40,), "int32"),
        ((4,), (2, 4, 3), "bool"),
        ((3, 0), (0, 2), "float32"),
    ],
)
def test_products(queue, left, right, dtype):
    a, b = numbers(left, dtype), numbers(right, dtype)
    assert_close(xp.matmul(queue.array(a), queue.array(b.T).T), a @ b)


@pytest.mark.parametrize("dtype", ["int32", "complex64", "bool", "float16"])
def test_the_portable_product_with_ragged_edges(queue, dtype):
    a, b = numbers((2, 66, 19), dtype), numbers((19, 59), dtype)
    out, right = queue.empty((2, 66, 59), dtype), xp.broadcast_to(queue.array(b), (2, 19, 59))
    _matmul_kernels.multiply(queue, out, queue.array(a), right)
    assert_close(out, a @ b)


def test_contractions(queue):
    a, b = numbers((2, 3, 4), "complex64"), numbers((4, 3), "complex64")
    x, y = queue.array(a), queue.array(b)
    assert_close(xp.vecdot(x, y.T), np.vecdot(a, b.T))
    assert_close(xp.tensordot(x, y, axes=([1, 2], [1, 0])), np.tensordot(a, b, ([1, 2], [1, 0])))


def test_a_recorded_product_reads_its_operands_at_each_launch(queue):
    a = queue.zeros((3, 3), "float32")
    with queue.record() as graph:
        squared = xp.matmul(a, a)
        with pytest.raises(xq.UnsupportedError, match="linalg.inv would wait"):
            xp.linalg.inv(a)
    for value in (1, 2):
        queue.fill(a, value)
        graph.launch()
        assert (squared.numpy() == 3 * value**2).all()


def test_solvers_keep_single_precision(queue):
    a, b = numbers((2, 3, 3)) + 9 * np.eye(3, dtype="float32"), numbers((3,))
    x = queue.array(a)
    assert_close(xp.linalg.solve(x, queue.array(b)), np.linalg.solve(a, b))
    assert_close(xp.linalg.inv(x[1].T), np.linalg.inv(a[1].T))
    assert_close(xp.linalg.cholesky(x), np.linalg.cholesky(a))
    assert_close(xp.linalg.det(x[0]), np.linalg.det(a[0]))
    assert_close(xp.linalg.slogdet(x).logabsdet, np.linalg.slogdet(a).logabsdet)
    assert_close(xp.linalg.eigh(x).eigenvalues, np.linalg.eigvalsh(a))
    assert_close(xp.linalg.svd(x).S, np.linalg.svdvals(a))
    assert_close(xp.matmul(*xp.linalg.qr(x)), a)
    assert xp.linalg.eig(x).eigenvectors.dtype == np.complex64


def test_what_is_composed_on_the_device(queue):
    a = numbers((4, 3))
    x = queue.array(a)
    assert_close(xp.linalg.pinv(x), np.linalg.pinv(a))
    assert_close(xp.linalg.cross(x, x[::-1]), np.cross(a, a[::-1]))
    assert_close(xp.fft.fftfreq(5, dtype="float32", device=queue), np.fft.fftfreq(5).astype("f"))
    for order in (0, 2, 3):
        assert_close(xp.linalg.vector_norm(x, ord=order), np.linalg.vector_norm(a, ord=order))


def test_a_bad_matrix_raises_from_the_call_and_the_queue_goes_on(queue):
    ones = queue.full((2, 3, 3), 1, "float32")
    with pytest.raises(xq.errors.LinAlgError, match="is singular"):
        xp.linalg.solve(ones, ones)
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        xp.linalg.cholesky(ones)
    assert xp.linalg.det(ones).numpy().tolist() == [0, 0]
    assert (ones.numpy() == 1).all()


def test_transforms(queue):
    a = numbers((4, 6))
    x = queue.array(a)
    spectrum = xp.fft.rfftn(x, s=(5, 6), axes=(0, 1))
    assert_close(spectrum, np.fft.rfftn(a, (5, 6), (0, 1)))
    assert_close(xp.fft.irfftn(spectrum)[:4], a)
    assert_close(xp.fft.ifft(x.T, n=3, norm="ortho"), np.fft.ifft(a.T, 3, norm="ortho"))


def test_products_and_transforms_return_at_once_and_keep_their_turn(queue):
    x, gate = queue.zeros((4, 4), "float32"), threading.Event()
    queue.host_task(gate.wait, 30)
    try:
        queue.fill(x, 1)
        product, spectrum = xp.matmul(x, x), xp.fft.rfft(x)
        queue.fill(x, 2)
    finally:
        gate.set()
    assert (product.numpy() == 4).all()
    assert spectrum.numpy().tolist() == [[4, 0, 0]] * 4


@xq.kernel
def overrun(i, x):
    x[i, 9] = 1


def test_a_failure_follows_the_data_through_a_routine(queue):
    x = queue.array(np.eye(2, dtype="float32"))
    for operation in (xp.fft.rfft, xp.linalg.inv, lambda a: xp.matmul(a, a)):
        queue.parallel_for(1, overrun, x)
        with pytest.raises(xq.KernelError):
            operation(x).numpy()
