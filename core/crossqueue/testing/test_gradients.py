"""The compiler's reverse passes, and one's own rules, beyond what the random kernels reach."""

import math

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.testing._commands import native_copy
from crossqueue.testing._slopes import check_gradients, values

pytestmark = pytest.mark.needs("fp64")


def check_kernel(queue, size, kernel, shape, *inputs, **keywords):
    """The kernel's first array is a new one of zeros. Python runs its function for the answer."""

    def on_device(*arrays):
        out = queue.zeros(shape, inputs[0].dtype)
        queue.parallel_for(size, kernel, out, *arrays, **keywords)
        return out

    def in_python(*arrays):
        out = np.zeros(shape, inputs[0].dtype)
        for index in np.ndindex(size) if isinstance(size, tuple) else range(size):
            kernel.function(index, out, *arrays, **keywords)
        return out

    check_gradients(queue, on_device, in_python, *inputs)


def test_small_linear_algebra(queue):
    @xq.kernel
    def algebra(i, out, m, v):
        out[i] = np.linalg.solve(m[i], np.cross(v[i], m[i, 0])) * np.linalg.det(m[i])

    check_kernel(queue, 2, algebra, (2, 3), values((2, 3, 3)), values((2, 3), 1))


def test_four_dimensions_and_keywords(queue):
    @xq.kernel
    def lean(index, out, x, w, *, gain):
        n, c, i, j = index
        out[index] = gain * w[c] * x[index] * x[n - 1, c, i, (j + 1) % 3] + math.frexp(x[index])[0]

    shape = 2, 2, 2, 3
    check_kernel(queue, shape, lean, shape, values(shape), values(2, 1), gain=3.0)


def test_complex_numbers(queue):
    @xq.kernel
    def twist(i, out, z):
        out[i] = np.exp(z[i]) / z[i - 1] + abs(z[0])

    check_kernel(queue, 4, twist, 4, values(4, is_complex=True))


def test_records(queue):
    @xq.kernel
    def energy(i, out, bodies):
        out[i] = bodies[i]["mass"] * np.sum(bodies[i]["speed"] ** 2) * bodies[i]["count"]

    dtype = np.dtype([("count", "i4"), ("mass", "f4"), ("speed", "f8", 2)])
    bodies, out = queue.array(np.array([(2, 3, (4, 5)), (1, 2, (0, -1))], dtype)), queue.empty(2)
    with xq.Tape() as tape:
        queue.parallel_for(2, energy, out, bodies.copy())
    gradient = tape.gradient(out, bodies, seed=[1, 10]).numpy()
    assert gradient["mass"].tolist() == [82, 10] and gradient["count"].tolist() == [0, 0]
    assert gradient["speed"].tolist() == [[48, 60], [0, -40]]


@xq.kernel
def in_a_variable(i, out, rate, turns):
    x = 0.5
    for _ in range(turns[i]):
        x = math.sin(x) * 0.999 + rate[i] * x * 0.001
    out[i] = x


@xq.kernel
def in_memory(i, out, rate, turns):
    out[i], left = 0.5, turns[i]
    while left > 0:
        out[i], left = math.sin(out[i]) * 0.999 + rate[i] * out[i] * 0.001, left - 1


@pytest.mark.parametrize("kernel", [in_a_variable, in_memory], ids=lambda each: each.name)
def test_a_loop_of_any_length(queue, kernel):
    counts = [0, 1, 63, 64, 65, 150 if queue.backend == "debug" else 20_011]
    rate, out = queue.full(6, 0.7), queue.empty(6)
    with xq.Tape() as tape:
        queue.parallel_for(6, kernel, out, rate, queue.array(counts))
    expected = []
    for count in counts:
        x, slope = 0.5, 0.0
        for _ in range(count):
            slope = slope * (math.cos(x) * 0.999 + 0.0007) + x * 0.001
            x = math.sin(x) * 0.999 + 0.0007 * x
        expected.append(slope)
    np.testing.assert_allclose(tape.gradient(out, rate, seed=np.ones(6)).numpy(), expected, 1e-9)


def test_many_groups_of_a_stencil_a_gather_and_a_sum(queue):
    @xq.kernel
    def mix(index, out, u, table, picks, w):
        i, j = index
        near = u[i, (j + 1) % u.shape[1]] * u[i - 1, j]
        out[index] = near + table[picks[index]] * w[0]

    shape = (5, 9) if queue.backend == "debug" else (67, 301)
    u, seed, picks = values(shape), values(shape, 1), np.arange(math.prod(shape)).reshape(shape) % 7
    table = values(7, 2)
    sources, out = [queue.array(x) for x in (u, table, [3.0])], queue.empty(shape)
    with xq.Tape() as tape:
        queue.parallel_for(shape, mix, out, *sources[:2], queue.array(picks), sources[2])
    by_u = np.roll(seed * np.roll(u, 1, 0), 1, 1) + np.roll(seed * np.roll(u, -1, 1), -1, 0)
    expected = by_u, 3 * np.bincount(picks.ravel(), seed.ravel()), [np.sum(seed * table[picks])]
    for gradient, answer in zip(tape.gradient(out, sources, seed=seed), expected, strict=True):
        np.testing.assert_allclose(gradient.numpy(), answer, rtol=1e-9, atol=1e-10)


def test_sums_from_loops_whose_lengths_differ_between_items(queue):
    """Intel's CPU runtime makes no vectors of this reverse pass."""

    @xq.kernel
    def pick(i, out, x, w):
        total = -0.15
        for turn in range(i % 4):
            terms = np.zeros(4)
            for k in range(4):
                terms[k] = w[k] * x[i]
            total += terms[turn % 4]
        out[i] = total * total

    check_kernel(queue, 20, pick, 20, values(20), values(4, 1))


def test_an_element_that_all_items_write_counts_once(queue):
    @xq.kernel
    def same(i, out, x):
        out[0] = 2 * x[0]

    if queue.backend == "debug":
        pytest.skip("it takes this for a race")
    x, out = queue.array([3.0]), queue.empty(1)
    with xq.Tape() as tape:
        queue.parallel_for(100, same, out, x)
    assert tape.gradient(out, x).tolist() == [2]


def test_the_reverse_pass_has_the_globals_that_the_launch_had(queue):
    @xq.kernel
    def scale(i, x):
        x[i] *= factor

    x = queue.array([1.0])
    with xq.Tape() as tape:
        for factor in (2.0, 3.0, 5.0, 7.0, 11.0):  # noqa: B007
            queue.parallel_for(1, scale, x)
    factor = 0.0
    assert tape.gradient(x, x).tolist() == [2310]


def test_a_helpers_rule_replaces_its_derivative(queue):
    @xq.func
    def quantised(v, levels, offset=0.5):
        return np.floor(v * levels) / levels + offset, v[0] * v[1]

    @xq.kernel
    def apply(i, out, x):
        if x[i, 0] > 0:
            coarse, product = quantised(x[i], 4)
            out[i] = 10 * coarse[1] + product

    x, out = queue.array([[0.3, 0.6], [-1, 1]]), queue.zeros(2)

    def gradient():
        with xq.Tape() as tape:
            queue.parallel_for(2, apply, out, x)
        return tape.gradient(out, x, seed=[1, 1]).tolist()

    assert gradient() == [[0.6, 0.3], [0, 0]]

    @quantised.adjoint
    def clipped(v, levels, offset, seed):
        return np.clip(seed[0], -levels, levels) + seed[1] * v[::-1], None, None

    assert gradient() == [[0.6, 4.3], [0, 0]]

    quantised.adjoint(lambda v, levels, offset, seed: (seed[1], None, None))
    with pytest.raises(xq.CompileError, match="the adjoint of quantised gives .* as the gradient"):
        gradient()


@pytest.mark.backend("host", "cuda")
def test_an_extern_needs_a_rule(queue):
    cube_root = xq.extern("__nv_cbrt" if queue.backend == "cuda" else "cbrt", float, float)

    @xq.func
    def root(v):
        return cube_root(v)

    @xq.kernel
    def apply(i, out, x, y):
        out[i] = root(x[i]) * y[i]

    x, y, out = queue.array([8.0]), queue.array([6.0]), queue.empty(1)
    with xq.Tape() as tape:
        queue.parallel_for(1, apply, out, x, y)
    assert tape.gradient(out, y).tolist() == [2]
    with pytest.raises(xq.GradientError, match=r"(?s)py:\d+: in apply: the extern.*cube_root\(v\)"):
        tape.gradient(out, x)

    @root.adjoint
    def _(v, seed):
        return seed / (3 * root(v) ** 2)

    with xq.Tape() as tape:
        queue.parallel_for(1, apply, out, x, y)
    assert tape.gradient(out, x).tolist() == [0.5]


@xq.kernel
def by_bits(i, out, x, counter):
    out[i] = (x[i].view(np.int64) + 1).view(np.float64)


@xq.kernel
def by_atomic_max(i, out, x, counter):
    xq.atomic_max(out, 0, x[i])


@xq.kernel
def by_ticket(i, out, x, counter):
    out[xq.atomic_add(counter, 0, 1)] = x[i]


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [(by_bits, "bits"), (by_atomic_max, "atomic_max"), (by_ticket, "old value")],
)
def test_a_step_with_no_derivative_is_an_error(queue, kernel, cause):
    x, out = queue.array([1.0, 2.0]), queue.zeros(2)
    with xq.Tape() as tape:
        queue.parallel_for(2, kernel, out, x, queue.zeros(1, "int32"))
    with pytest.raises(xq.GradientError, match=rf"(?s){cause}.*launched from .*gradients.py:\d+"):
        tape.gradient(out, x, seed=[1, 1])


def test_a_reduction_that_is_no_sum_is_an_error_and_one_of_arrays_is_not(queue):
    @xq.kernel
    def survey(i, x, total, greatest):
        total.combine(x[i] ** 2)
        greatest.combine(x[i, 0])

    x, total, greatest = queue.array([[1.0, 2], [3, 4]]), queue.empty(2), queue.empty(1)
    with xq.Tape() as tape:
        queue.parallel_for(2, survey, x, xq.Reduction(total, "sum"), xq.Reduction(greatest, "max"))
    assert tape.gradient(total, x, seed=[1, 10]).tolist() == [[2, 40], [6, 80]]
    with pytest.raises(xq.GradientError, match="a Reduction that is no sum"):
        tape.gradient(greatest, x)


def test_a_group_kernel_takes_a_rule(queue):
    @xq.kernel
    def normalise(item, out, x, *, gain):
        i = item.global_id(0)
        out[i] = gain * x[i] / xq.group_reduce(x[i], "sum")

    def forward(x):
        out = queue.empty(4)
        queue.parallel_for(xq.NDRange(4, 4), normalise, out, x, gain=2.0)
        x[...] = 0
        return out

    x = queue.array(abs(values(4)))
    with xq.Tape() as tape:
        out = forward(x)
    with pytest.raises(xq.GradientError, match=r"py:\d+: normalise, an ND-range kernel, has no"):
        tape.gradient(out, x, seed=np.ones(4))

    @normalise.adjoint
    def _(out, x, seed, *, gain):
        return None, (gain * seed - xp.sum(seed * out)) / xp.sum(x)

    check_gradients(queue, forward, lambda x: 2 * x / x.sum(), abs(values(4)))

    for rule, problem in (
        (lambda out, x, seed, gain: (None, seed[:2]), r"gives float64\[2\] as the gradient"),
        (lambda out, x, seed, gain: (seed,), "must return 2 gradients"),
        (lambda out, x, gain: None, "must take the 2 arguments"),
    ):
        normalise.adjoint(rule)
        with xq.Tape() as tape:
            out = forward(x)
        with pytest.raises(xq.GradientError, match=problem):
            tape.gradient(out, x, seed=np.ones(4))


def test_a_tile_kernel_takes_a_rule(queue):
    @xq.kernel
    def cube(tile, out, x):
        xq.store(out, tile.origin, xq.load(x, tile.origin, tile.shape) ** 3)

    cube.adjoint(lambda out, x, seed: (None, 3 * x * x * seed))

    def forward(x):
        queue.parallel_for(xq.TileRange(x.shape, (8,)), cube, out := xp.empty_like(x), x)
        return out

    check_gradients(queue, forward, lambda x: x**3, values(5))


def test_a_task_takes_a_rule(queue):
    def square(out, x):
        queue.copy(out, x.numpy() ** 2)

    def forward(x):
        out = xp.empty_like(x)
        queue.host_task(
            square, xq.write(out), xq.read(x), adjoint=lambda out, x, seed: (None, 2 * x * seed)
        )
        return out * x

    check_gradients(queue, forward, lambda x: x**3, values(3))


def test_a_native_command_takes_a_rule(queue):
    def forward(x):
        out = xp.empty_like(x)
        queue.native_command(
            native_copy, xq.write(out), xq.read(x), adjoint=lambda out, x, seed: (None, seed)
        )
        return out * x

    check_gradients(queue, forward, np.square, values(3))
