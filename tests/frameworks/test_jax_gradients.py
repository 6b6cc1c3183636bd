"""The gradients of kernels under JAX, against JAX's own of the same arithmetic."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import crossqueue as xq
from crossqueue.jax import Output, launch

pytestmark = [pytest.mark.backend("host", "cuda"), pytest.mark.usefixtures("jax_platform")]

GAIN = 2.0
FAILURES = jax.errors.JaxRuntimeError, ValueError


def numbers(*shapes):
    random = np.random.default_rng(0)
    return [jnp.asarray(random.standard_normal(shape, np.float32)) for shape in shapes]


def over_first(kernel):
    return lambda x, *rest: launch(x.shape, kernel, Output(x.shape, x.dtype), x, *rest)


def pulled_back(function, *arguments):
    """Give the results, and the gradients for seeds that differ from element to element."""
    results, pull = jax.vjp(function, *arguments)
    seeds = jax.tree.map(lambda r: jnp.cos(jnp.arange(r.size)).reshape(r.shape) * r, results)
    return results, pull(jax.tree.map(lambda seed, r: seed.astype(r.dtype), seeds, results))


def agree(ours, theirs, *arguments, tolerance=2e-5):
    found, expected = (
        jax.jit(pulled_back, static_argnums=0)(f, *arguments) for f in (ours, theirs)
    )
    for one, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert one.dtype == other.dtype
        one, other = np.complex128(one), np.complex128(other)
        assert_allclose(one, other, tolerance, tolerance * abs(other).max())


@xq.kernel
def swiglu_kernel(i, out, gate, x, beta):
    out[i] = gate[i] / (1 + np.exp(-beta * gate[i])) * x[i]


swiglu = over_first(swiglu_kernel)


def own_swiglu(gate, x, beta):
    return gate * jax.nn.sigmoid(beta * gate) * x


@xq.kernel
def diffuse_kernel(index, new, u, conductivity):
    i, j = index
    around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
    new[i, j] = u[i, j] + conductivity[i, j] * (around - 4 * u[i, j])


def diffuse(u, conductivity):
    inside = tuple(range(1, n - 1) for n in u.shape)
    return launch(inside, diffuse_kernel, Output(u.shape, u.dtype), u, conductivity)


def own_diffuse(u, conductivity):
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    return jnp.pad(u[1:-1, 1:-1] + conductivity[1:-1, 1:-1] * (around - 4 * u[1:-1, 1:-1]), 1)


@xq.kernel
def gather_kernel(i, out, x, places):
    out[i] = x[places[i]] ** 2


def gather(x, places=(3, 0, 3, -1, 3)):
    return launch(len(places), gather_kernel, Output(len(places), x.dtype), x, np.array(places))


@xq.kernel
def moments_kernel(i, total, squares, x):
    total.combine(np.sin(x[i]))
    squares[i] = x[i] * x[i]


def moments(x):
    total = xq.Reduction(Output((), x.dtype), "sum")
    return launch(x.shape, moments_kernel, total, Output(x.shape, x.dtype), x)


@xq.kernel
def horner_kernel(index, out, x, coefficients):
    for k in range(coefficients.shape[0]):
        out[index] = out[index] * x[index] + coefficients[k]


@xq.kernel
def cube_kernel(i, out, x):
    out[i] = x[i] * x[i] * np.conj(x[i]) + 1


@xq.kernel
def keyword_kernel(i, out, pair, *, scale, bias):
    out[i] = pair[0][i] * pair[1][i] * scale[i] + bias[i] ** 2


def with_keywords(x, y, z):
    return launch(x.shape, keyword_kernel, Output(x.shape, x.dtype), (x, y), scale=z, bias=x)


CASES = {
    "elementwise, with a scalar": (swiglu, own_swiglu, (5, 40), (5, 40), ()),
    "one array twice": (lambda x: swiglu(x, x, 1.5), lambda x: own_swiglu(x, x, 1.5), (33,)),
    "a stencil": (diffuse, own_diffuse, (9, 12), (9, 12)),
    "a gather": (gather, lambda x: x[np.array([3, 0, 3, -1, 3])] ** 2, (6,)),
    "a sum": (moments, lambda x: (jnp.sin(x).sum(), x * x), (700,)),
    "one result of two": (lambda x: moments(x)[1], lambda x: x * x, (700,)),
    "an output that is read": (
        over_first(horner_kernel),
        lambda x, c: jnp.polyval(c, x, unroll=1),
        (9,),
        (20,),
    ),
    "keywords": (with_keywords, lambda x, y, z: x * y * z + x * x, (8,), (8,), (8,)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_gradient(name):
    ours, theirs, *shapes = CASES[name]
    agree(ours, theirs, *(jnp.tanh(each) for each in numbers(*shapes)))


def test_complex_numbers_follow_jaxs_convention():
    real, imaginary = numbers(7, 7)
    agree(over_first(cube_kernel), lambda x: x * x * x.conj() + 1, real + 1j * imaginary)


def test_narrow_floats():
    (x,) = numbers(6)
    agree(gather, CASES["a gather"][1], x.astype("bfloat16"), tolerance=2e-2)


def test_without_jit():
    arguments = numbers(9, 9, ())
    for wanted in (0, 2):
        ours, theirs = (jax.grad(lambda *a, f=f: f(*a).sum(), wanted) for f in (swiglu, own_swiglu))
        assert_allclose(ours(*arguments), theirs(*arguments), 1e-5)


def test_through_a_scan_with_checkpoints():
    def steps(step):
        return lambda u, k: jax.lax.fori_loop(0, 5, jax.checkpoint(lambda _, u: step(u, k / 9)), u)

    agree(steps(diffuse), steps(own_diffuse), *numbers((9, 12), (9, 12)))


@pytest.mark.parametrize(
    "name", ["elementwise, with a scalar", "a stencil", "an output that is read"]
)
def test_with_vmap_in_both_orders(name):
    ours, theirs, first, *rest = CASES[name]
    arguments, axes = [jnp.tanh(x) for x in numbers((3, *first), *rest)], (0, *[None] * len(rest))
    agree(jax.vmap(ours, axes), jax.vmap(theirs, axes), *arguments)
    found, expected = (
        jax.jit(jax.vmap(lambda *a, f=f: pulled_back(f, *a)[1], axes))(*arguments)
        for f in (ours, theirs)
    )
    for one, other in zip(found, expected, strict=True):
        assert_allclose(one, other, 1e-4, 1e-4)


def test_a_jacobian():
    (x,) = numbers(6)
    assert_allclose(jax.jacrev(gather)(x), jax.jacrev(CASES["a gather"][1])(x), 1e-6)


def test_a_failed_check_is_an_error_though_only_the_gradient_is_used():
    @xq.kernel
    def shifted(i, out, x, table, places):
        out[i] = 2 * x[i] + table[places[i]]  # The reverse pass has no use for this load.

    x, slope = jnp.ones(2), jax.jit(jax.grad(lambda *given: over_first(shifted)(*given).sum()))
    assert slope(x, x, jnp.array([1, 0])).tolist() == [2, 2]
    with pytest.raises(FAILURES, match="in kernel shifted, work-item 1: index 9 is out of bounds"):
        slope(x, x, jnp.array([1, 9])).block_until_ready()


def test_a_gradient_has_the_globals_of_its_launch(monkeypatch):
    @xq.kernel
    def amplify(i, out, x):
        out[i] = GAIN * x[i]

    x = jnp.ones(2)
    _, earlier = jax.vjp(over_first(amplify), x)
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    _, later = jax.vjp(over_first(amplify), x)
    assert [pull(x)[0].tolist() for pull in (earlier, later)] == [[2, 2], [5, 5]]


def test_what_has_no_derivative_is_an_error_only_on_the_gradients_path():
    @xq.kernel
    def peak(i, largest, tripled, x):
        xq.atomic_max(largest, 0, x[i])
        tripled[i] = 3 * x[i]

    def loss(x, which):
        return launch(x.shape, peak, Output(1, x.dtype), Output(x.shape, x.dtype), x)[which].sum()

    assert jax.grad(loss)(jnp.ones(2), 1).tolist() == [3, 3]
    with pytest.raises(xq.GradientError, match=r"gradients.py:\d+: in peak: .* no derivative"):
        jax.grad(loss)(jnp.ones(2), 0)


def test_a_log_of_unknown_length_is_refused():
    @xq.kernel
    def shrink(i, out, x):
        out[i] = x[i]
        while out[i] > 1:
            out[i] *= out[i] / 100

    with pytest.raises(xq.GradientError, match=r"py:\d+: .* whose length only a run would tell"):
        jax.grad(lambda x: over_first(shrink)(x).sum())(jnp.full(2, 50.0))


def test_other_derivatives_are_refused():
    def loss(x):
        return swiglu(x, x, 1.0).sum()

    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(loss, (jnp.ones(2),), (jnp.ones(2),))
    for second in (jax.hessian(loss), jax.grad(lambda x: jax.grad(loss)(x).sum())):
        with pytest.raises(xq.UnsupportedError, match="swiglu_kernel.* second derivative"):
            second(jnp.ones(2))


# Rules


@dataclasses.dataclass
class Settings:
    gain: float


def tiled_product():
    @xq.kernel
    def product(tile, c, pair, settings):
        left, right = xq.load(pair[0], (0, 0), (16, 16)), xq.load(pair[1], (0, 0), (16, 16))
        xq.store(c, (0, 0), np.exp(settings.gain * (left @ right)))

    def function(a, b):
        settings = Settings(0.1)
        c = Output((a.shape[0], b.shape[1]), a.dtype)
        result = launch(xq.TileRange(c.shape, (16, 16)), product, c, (a, b), settings)
        settings.gain = 7.0
        return result

    return product, function


def test_a_rule_of_ones_own():
    product, function = tiled_product()
    a, b = numbers((2, 5, 7), (7, 3))
    with pytest.raises(xq.GradientError, match=r"py:\d+: kernel product .*adjoint"):
        jax.grad(lambda a: function(a, b).sum())(a[0])

    @product.adjoint
    def _(c, pair, settings, seed):
        inner = seed * c * settings.gain
        return None, (inner @ pair[1].T, pair[0].T @ inner), None

    with jax.default_matmul_precision("highest"):
        agree(jax.vmap(function, (0, None)), lambda a, b: jnp.exp(0.1 * a @ b), a, b)


def test_a_rule_gets_what_a_tape_would_give_it(queue):
    @xq.kernel
    def norm(i, total, x, *, gain):
        total.combine(gain * x[i] ** 2)

    @norm.adjoint
    def _(total, x, seed, *, gain):  # It is not the true one.
        return None, gain * seed * total + x

    def function(x):
        return launch(2, norm, xq.Reduction(Output((), "float32"), "sum"), gain=3.0, x=x)

    x, total = queue.array(np.float32([1, 2])), queue.zeros((), "float32")
    with xq.Tape() as tape:
        queue.parallel_for(2, norm, xq.Reduction(total, "sum"), gain=3.0, x=x)
    (expected,) = tape.gradient(total, [x])
    assert jax.grad(function)(jnp.array([1.0, 2.0])).tolist() == expected.tolist() == [46, 47]


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        (lambda c: (None, None), "must return 3 gradients"),
        (lambda c: (None, c, None), "must return 2 gradients"),
        (
            lambda c: (None, (c, None), None),
            r"float32\[5, 3\] as the gradient of .* argument 'pair'",
        ),
    ],
)
def test_a_rule_that_does_not_fit(gradients, message):
    product, function = tiled_product()
    product.adjoint(lambda c, *_: gradients(c))
    with pytest.raises(xq.GradientError, match=message):
        jax.eval_shape(jax.grad(lambda a, b: function(a, b).sum()), *numbers((5, 7), (7, 3)))
