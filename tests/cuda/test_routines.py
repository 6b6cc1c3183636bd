"""NVIDIA's libraries behind the namespace: on any thread, stream and context, and in graphs."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.runtime.api import routines

pytestmark = pytest.mark.backend("cuda")


def random(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def assert_close(found, expected):
    np.testing.assert_allclose(found.numpy(), expected, 0, 1e-3 * abs(expected).max())


def check_each_library(queue, scale=1):
    a = (random(96, 96) + 9 * np.eye(96, dtype="float32")) * scale
    x = queue.array(a)
    assert_close(x @ x.T, a @ a.T)
    assert_close(xp.fft.rfftn(x), np.fft.rfftn(a))
    assert_close(xp.linalg.inv(xp.stack([x, x.T])), np.linalg.inv(np.stack([a, a.T])))
    assert_close(xp.linalg.solve(x, x[0]), np.linalg.solve(a, a[0]))


def test_the_libraries_are_there(queue):
    found = routines.providers(routines.routines_of(queue._device_context))
    assert found.pop("eig") == found.pop("eigvals") == "NumPy, through the host"
    assert set(found.values()) == {"cuBLAS", "cuSOLVER", "cuFFT"}


@pytest.mark.parametrize("count", [3, 9])
def test_eigenvalues_of_a_stack_with_the_solver_of_cuda_12_4(queue, monkeypatch, count):
    from nvmath.bindings import cusolver, cusolverDn

    monkeypatch.setattr(cusolver, "get_version", lambda: 11601)
    monkeypatch.delattr(cusolverDn, "xsyev_batched")
    a = random(count, 7, 7)
    assert_close(xp.linalg.eigvalsh(queue.array(a)), np.linalg.eigvalsh(a))


def test_threads_with_their_own_queues_and_contexts(cu, device, foreign):
    other = xq.make_context("cuda", foreign)

    def work(number):
        queue = xq.Queue(device, context=other if number % 2 else None)
        for turn in range(10):
            check_each_library(queue, 1 + number + turn)
        return cu.current()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [0] * 6


def test_a_product_and_a_transform_wait_on_their_own_stream(device, gate):
    held, free = xq.Queue(device), xq.Queue(device)
    x, y = held.full((64, 64), 1, "float32"), free.full((64, 64), 2, "float32")
    for each in (x, y) * 3:  # Loading a kernel, or allocating, could wait for the gate.
        each += 0
        xp.fft.rfft(each @ each).numpy()
    gate.hold(xq.get_native(held))
    x += 2
    late = xp.fft.rfft(x @ x)
    assert xp.fft.rfft(y @ y).numpy()[0, 0] == 4 * 64**2
    gate.open_soon()
    assert late.numpy()[0, 0] == 9 * 64**2


def test_a_graph_keeps_its_plan(queue):
    a = random(3, 1009)
    x = queue.zeros(a.shape, "float32")
    with pytest.raises(xq.DriverError, match="that shape once beforehand"), queue.record():
        xp.fft.rfft(x)
    xp.fft.irfft(xp.fft.rfft(x), n=1009)
    with queue.record() as graph:
        back = xp.fft.irfft(xp.fft.rfft(x), n=1009) @ x.T
    for n in range(2, 72):
        assert_close(xp.fft.fft(queue.array(a), n=n), np.fft.fft(a, n))
    gc.collect()
    queue.copy(x, a)
    graph.launch()
    assert_close(back, a @ a.T)
    plans = routines.routines_of(queue._device_context)._libraries["cuFFT"]._made
    assert 32 < len(plans) < 40


def test_a_librarys_first_use_may_be_recorded(run_script):
    run_script(
        """
        import crossqueue as xq
        import crossqueue.array_api as xp

        q = xq.Queue("cuda")
        x = q.full((64, 64), 1, "float32")
        with q.record() as graph:
            y = xp.fft.rfft(x @ x)
        graph.launch()
        assert y[0, :2].tolist() == [4096, 0]
        """
    )


def test_stacks_longer_than_a_batch(queue):
    a = random(70_000, 3, 3)
    a = a @ a.mT + np.eye(3, dtype="float32")
    x = queue.array(a)
    for name in ("inv", "det", "cholesky", "eigvalsh", "svdvals"):
        assert_close(getattr(xp.linalg, name)(x), getattr(np.linalg, name)(a))
    b = random(70_000, 9, 9)
    assert_close(queue.array(b) @ queue.array(b), b @ b)


def test_without_the_libraries(run_script):
    run_script(
        """
        import sys
        sys.modules["nvmath"] = None
        import crossqueue.array_api as xp

        x = xp.asarray([[2.0, 0], [0, 4]], device="cuda")
        assert (xp.linalg.inv(x) @ x).tolist() == [[1, 0], [0, 1]]
        assert xp.fft.rfft(x).tolist() == [[2, 2], [4, -4]]
        """
    )
