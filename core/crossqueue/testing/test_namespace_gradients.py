"""A tape's gradients of array operations are those of NumPy's, by central differences."""

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.testing._slopes import check_gradients, values

pytestmark = pytest.mark.needs("fp64")
PICKS = np.array([2, 0, 2, 2, 1])


def updated(xp, a, b):
    a[1:] += a[:-1] * b
    a[:, 0] = b[0]
    a *= a
    return a


def scattered(xp, a, b):
    c = a * 2
    c[np.array([2, 0, 2])] = a * b
    c[c > 1] = 0.25
    return c


CASES = {
    "broadcasts": lambda xp, a, b: xp.tanh(a * b) / (2 + b) - a[:, :1] ** 2,
    "where": lambda xp, a, b: xp.where(a > 0, xp.sqrt(a), xp.maximum(a, b)),
    "overlaps": lambda xp, a, b: a[1:] * a[:-1] * b[::-1],
    "in place": updated,
    "sums": lambda xp, a, b: (
        xp.sum(a, axis=0) * xp.mean(b) + xp.std(a, axis=0) * xp.var(b, correction=1)
    ),
    "extremes": lambda xp, a, b: (
        xp.max(a, axis=0) * xp.min(b) + xp.prod(a, axis=0) * a[1, xp.argmax(b)]
    ),
    "scans": lambda xp, a, b: (
        xp.cumulative_sum(a, axis=1) + xp.cumulative_prod(b, include_initial=True)[1:]
    ),
    "gathers": lambda xp, a, b: a[PICKS] * xp.take(b, PICKS[:4]) + xp.sum(a[a > 0] ** 2),
    "scatters": scattered,
    "products": lambda xp, a, b: (a.T @ a) @ b + (b @ a.T) @ a + xp.vecdot(a, b)[0],
    "stacks": lambda xp, a, b: (
        xp.reshape(a, (3, 2, 2)) @ xp.reshape(b, (2, 2)) @ xp.reshape(a, (3, 2, 2))
    ),
    "shapes": lambda xp, a, b: xp.concat([xp.tril(a), xp.tile(xp.roll(b, 1), (2, 1))]) * xp.sort(b),
    "solve": lambda xp, a, b: xp.linalg.solve(a[:, :3], b[:3]) @ xp.linalg.inv(a[:, 1:]),
}


@pytest.mark.parametrize("name", CASES)
def test_real_operations(queue, name):
    case = CASES[name]
    with np.errstate(invalid="ignore"):
        check_gradients(
            queue, lambda *x: case(xp, *x), lambda *x: case(np, *x), values((3, 4)), values(4, 1)
        )


def test_a_complex_gradient_holds_that_by_each_part(queue):
    def case(xp, a, b):
        return (a @ b) * xp.conj(a[:, 0]) + xp.vecdot(a, b) + xp.prod(b) + xp.linalg.vector_norm(b)

    a, b = values((2, 3), is_complex=True), values(3, 1, is_complex=True)
    check_gradients(queue, lambda *x: case(xp, *x), lambda *x: case(np, *x), a, b)


def test_ties_share_the_gradient_and_zeros_in_a_product_give_no_nan(queue):
    x = queue.array([[0.0, 2, 3], [3, 0, 0], [3, 1, 3]])
    with xq.Tape() as tape:
        greatest, products = xp.max(x), xp.prod(x, axis=1)
    np.testing.assert_array_equal(tape.gradient(greatest, x).numpy(), (x.numpy() == 3) / 4)
    by_product = tape.gradient(products, x, seed=np.ones(3))
    assert by_product.tolist() == [[6, 0, 0], [0, 0, 0], [3, 9, 3]]


def test_clipped_values_and_norms_of_zeros_give_no_nan(queue):
    x, rows = queue.array([-2.0, 4]), queue.array([[0.0, 0], [0, 4]])
    with xq.Tape() as tape:
        root = xp.sum(xp.sqrt(xp.clip(x, 0, 9)) + xp.sqrt(xp.maximum(x, 0)))
        norms = xp.sum(sum(xp.linalg.vector_norm(rows, axis=1, ord=order) for order in (2, 3)))
    assert tape.gradient(root, x).tolist() == [0, 0.5]
    np.testing.assert_allclose(tape.gradient(norms, rows).numpy(), [[0, 0], [0, 2]])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_narrow_gradient_does_not_stall(queue, dtype):
    x, bias, scale = (queue.full(shape, 1, dtype) for shape in ((4096, 2), 2, ()))
    with xq.Tape() as tape:
        y = (x + bias) * scale
    gradients = tape.gradient(y, [bias, scale], seed=queue.full(y.shape, 1, dtype))
    assert [each.astype("float32").tolist() for each in gradients] == [[4096, 4096], 16384]


def test_an_operation_with_no_rule_is_an_error_only_on_the_gradients_path(queue):
    x = queue.array(values(4))
    with xq.Tape() as tape:
        spectrum, plain = xp.sum(abs(xp.fft.fft(x))), xp.sum(x)
    assert tape.gradient(plain, x).tolist() == [1] * 4
    with pytest.raises(xq.GradientError, match=r"gradients.py:\d+: an FFT has no derivative"):
        tape.gradient(spectrum, x)
