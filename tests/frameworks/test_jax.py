"""Kernels under `jax.jit` and `jax.vmap`, against JAX's own answers and NumPy's."""

import concurrent.futures
import dataclasses
import os
import re
import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import crossqueue as xq
from crossqueue.jax import Output, launch

pytestmark = [pytest.mark.backend("host", "cuda"), pytest.mark.usefixtures("jax_platform")]

GAIN = 2.0
FAILURES = jax.errors.JaxRuntimeError, ValueError


def numbers(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).standard_normal(shape, np.float32))


def like(x):
    return Output(x.shape, x.dtype)


@xq.kernel
def axpy_kernel(i, out, a, x, y):
    out[i] = a * x[i] + y[i]


def axpy(a, x, y):
    return launch(x.shape, axpy_kernel, like(x), a, x, y)


@xq.kernel
def gather_kernel(i, out, x, places):
    out[i] = x[places[i]]


def gather(x, places):
    return launch(places.shape, gather_kernel, Output(places.shape, x.dtype), x, places)


@xq.kernel
def dot_kernel(i, total, x, y):
    total.combine(x[i] * y[i])


def dot(x, y):
    return launch(x.shape, dot_kernel, xq.Reduction(Output((), x.dtype), "sum"), x, y)


@xq.kernel
def flip_kernel(item, out, x):
    staged = xq.local_array(8, np.float32)
    i, own = item.global_id(0), item.local_id(0)
    staged[own] = x[i]
    xq.barrier()
    out[i] = staged[7 - own] + item.group_id(0) * item.global_range(0)


@xq.kernel
def product_kernel(tile, c, a, b):
    row, column = tile.origin
    total = np.zeros(tile.shape, np.float32)
    for k in range(0, a.shape[1], 32):
        left, right = xq.load(a, (row, k), (64, 32)), xq.load(b, (k, column), (32, 64))
        total += np.matmul(left, right, dtype=np.float32)
    xq.store(c, tile.origin, total)


def product(a, b):
    c = Output((a.shape[0], b.shape[1]), "float32")
    return launch(xq.TileRange(c.shape, (64, 64)), product_kernel, c, a, b)


@xq.kernel
def histogram_kernel(i, counts, places):
    xq.atomic_add(counts, places[i] % 5, 1)


@xq.kernel
def places_kernel(index, out, x):
    i, j, k = index
    out[i, j, k] = x[k] + 100 * i + 10 * j


@xq.kernel
def task_kernel(out, x):
    out[0], out[1] = x[0] + x[1], x[0] * x[1]


@pytest.mark.parametrize("a", [3, 0.5, np.float32(1.5), True, np.array(2, np.int32)], ids=repr)
def test_a_launch_gives_its_output(a):
    x, y = numbers(7, 33), numbers(7, 33, seed=1)
    expected = a * np.asarray(x) + np.asarray(y)
    result = axpy(a, x, y)
    assert result.dtype == x.dtype and result.devices() == x.devices()
    assert_allclose(result, expected, 1e-6, 1e-6)
    assert_allclose(jax.jit(axpy)(a, x.T.T, np.asarray(y)), expected, 1e-6, 1e-6)


def test_changing_numbers_compile_no_more_in_eager_calls():
    @xq.kernel
    def mix(item, out, x, turns, numbers):
        gain, flag, small, turn = numbers
        total = 0.0
        for _ in range(turns):
            xq.barrier()
            total += gain * x[item.global_id(0)]
        out[item.global_id(0)] = (total if flag else small) + turn.imag + (np.int8(0) + turns)

    def function(n):
        given = n / 3, n % 2 == 0, np.int8(-n), complex(0, n)
        return launch(xq.NDRange(16, 8), mix, like(x), x, n, given)

    x, events = numbers(16), []
    function(0), function(1)
    jax.monitoring.register_event_duration_secs_listener(
        note := lambda name, *_, **__: events.append(name)
    )
    results = [function(n) for n in range(6)]
    jax.monitoring.unregister_event_duration_listener(note)
    assert [name for name in events if "compile" in name] == []
    for n, result in enumerate(results):
        assert_allclose(result, (-n if n % 2 else n * n / 3 * x) + 2 * n, 1e-5, 1e-5)
    with pytest.raises(xq.ArgumentError, match="cannot hold 128"):
        function(128)


def test_no_python_runs_in_a_jitted_call():
    x = numbers(100)
    function = jax.jit(lambda x: dot(axpy(2.0, x, x), gather(x, jnp.arange(100))))
    expected, seen = function(x).block_until_ready(), []
    assert "callback" not in function.lower(x).as_text()
    sys.setprofile(lambda frame, event, _: seen.append(frame.f_code.co_filename))
    try:
        result = function(x).block_until_ready()
    finally:
        sys.setprofile(None)
    assert result == expected
    assert [name for name in seen if name.startswith(os.path.dirname(xq.__file__))] == []


def test_tuples_records_constants_and_keywords():
    class Pair(NamedTuple):
        low: object
        high: object

    @dataclasses.dataclass
    class Field:
        values: object
        scale: float

    @xq.kernel
    def split(i, out, field, power: xq.Const, *, signs, shift=0):
        out.low[i] = field.values[i] * field.scale + shift
        out.high[i] = field.values[i] ** power
        signs[i] = field.values[i] > 0

    def function(x):
        signs = Output(9, bool)
        return launch(9, split, Pair(like(x), like(x)), Field(x, 3.0), 2, signs=signs, shift=x[0])

    x = numbers(9)
    low, high, signs = jax.jit(function)(x)
    assert_allclose(low, 3 * x + x[0], 1e-6, 1e-6)
    assert_allclose(high, x**2, 1e-6)
    assert_array_equal(signs, x > 0)


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64", "uint8", "float64"])
def test_element_types(dtype):
    with jax.enable_x64(dtype == "float64"):
        x = jnp.arange(40).astype(dtype) * (1 + 2j if dtype == "complex64" else 1)
        rows = jnp.stack([x, x[::-1]])
        assert_array_equal(jax.vmap(axpy, (None, 0, None))(2, rows, x), 2 * rows + x, strict=True)


@xq.kernel
def mark_kernel(i, out):
    out[i] = 1


@xq.kernel
def mark_some_kernel(i, out):
    if i % 2:
        out[i] = 1


@xq.kernel
def count_kernel(i, out):
    out[i] += 1


@pytest.mark.parametrize(
    ("size", "kernel", "written"),
    [
        (range(5, 900, 3), mark_kernel, slice(5, 900, 3)),
        (999, mark_kernel, slice(999)),
        (0, mark_kernel, slice(0)),
        (1000, mark_some_kernel, slice(1, None, 2)),
        (1000, count_kernel, slice(None)),
    ],
)
def test_an_output_starts_as_zeros(size, kernel, written):
    def turn(_, row):  # XLA gives each turn's output the memory of the last turn's rubbish.
        out = launch(size, kernel, Output(1000, "float32"))
        return None, axpy(row, out, out)

    expected = np.zeros((3, 1000))
    expected[:, written] = 8
    assert_array_equal(jax.lax.scan(turn, None, jnp.full(3, 7.0))[1], expected)


def test_an_output_that_is_overwritten_is_not_zeroed_first():
    def text(size):
        return jax.jit(lambda: launch(size, mark_kernel, Output(9, int))).lower().as_text()

    assert "broadcast" not in text(9) and "broadcast" in text(8)


def test_reductions():
    @xq.kernel
    def summarise(i, least, total, x):
        least.combine(x[i], i)
        total.combine(x[i])

    x = numbers(50_000)
    least = xq.Reduction((Output((), "float32"), Output(1, "int32")), "argmin")
    total = xq.Reduction(Output(100, "float32"), "sum")
    value, index, sums = launch(x.size, summarise, least, total, x)
    assert (value, index[0]) == (x.min(), x.argmin())
    assert_allclose(sums, np.r_[np.sum(np.float64(x)), np.zeros(99)], 1e-4)
    assert dot(x[:0], x[:0]) == 0


def test_tiles():
    a, b = numbers(200, 96).astype("float16"), numbers(96, 136, seed=1).astype("float16")
    function = jax.jit(product)
    for left in (a, -a[::-1]):  # A description of the first array's memory must not be kept.
        assert_allclose(function(left, b), np.float32(left) @ np.float32(b), 1e-4, 1e-4)


def test_within_loops():
    def by(step):
        def function(x):
            x = jax.lax.scan(lambda x, a: (step(a, x, x), None), x, jnp.linspace(-0.5, 0.5, 6))[0]
            return jax.lax.while_loop(lambda x: jnp.sum(x * x) < 1e6, lambda x: step(1, x, x), x)

        return jax.jit(function)(numbers(300))

    assert_allclose(by(axpy), by(lambda a, x, y: a * x + y), 1e-5)


def test_a_long_chain_follows_its_arguments():
    """On a GPU, XLA captures this into a graph."""

    @jax.jit
    def chain(x):
        for _ in range(8):
            x = axpy(dot(x, x) * 0, x, x + 1)
        return x

    rows = [numbers(5000, seed=seed) for seed in range(5)]
    for x, result in zip(rows, [chain(x) for x in rows], strict=True):
        assert_allclose(result, x + 8, 1e-6, 1e-5)


@pytest.mark.backend("cuda")
def test_a_launch_follows_its_arrays_to_the_cpu():
    x = jax.device_put(numbers(50), jax.devices("cpu")[0])
    value, slope = jax.jit(jax.value_and_grad(lambda x: dot(x, x)))(x)
    assert value.devices() == x.devices()
    assert_allclose([value, *slope], [x @ x, *(2 * x)], 1e-5)


def test_with_jaxs_debugging_aids():
    with jax.debug_nans(), pytest.raises(FloatingPointError):
        axpy(np.inf, jnp.zeros(3), jnp.zeros(3))
    with jax.disable_jit():
        assert axpy(2.0, jnp.ones(3), jnp.ones(3)).tolist() == [3, 3, 3]


def test_threads_share_no_scratch_memory_and_no_report(jax_platform):
    function = jax.jit(lambda x, places: dot(gather(x, places), x))
    count = 40_000

    def work(number):
        with jax.default_device(jax.devices(jax_platform)[0]):
            x, places = jnp.full(count, float(number)), jnp.arange(count)
            for _ in range(20):
                if number % 2:
                    with pytest.raises(FAILURES, match=f"index {count + number} "):
                        function(x, places.at[5].set(count + number)).block_until_ready()
                else:
                    assert function(x, places) == count * number**2

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_globals_are_those_of_the_trace(monkeypatch):
    @xq.kernel
    def amplify(i, out, x):
        out[i] = GAIN * x[i]

    def function(x):
        return launch(x.shape, amplify, like(x), x)

    x = jnp.ones((1, 2))
    traced = jax.jit(function).trace(x)
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    assert traced.lower().compile()(x).tolist() == [[2, 2]]
    assert function(x).tolist() == [[5, 5]]


def test_outputs_that_start_alike_are_apart():
    @xq.kernel
    def two(i, first, second):
        first[i] += 1
        second[i] += first[i] + 1

    results = launch(50, two, Output(50, int), Output(50, int))
    assert_array_equal(results, [[1] * 50, [2] * 50])


def test_a_kernel_prints(capfd):
    @xq.kernel
    def show(i, out, x):
        print(f"{i} has {x[i]}")

    for value in (1, 2):
        launch(range(1, 3), show, Output(1, int), jnp.arange(3) * value).block_until_ready()
    assert capfd.readouterr().out == "1 has 1\n2 has 2\n1 has 2\n2 has 4\n"


# vmap


@xq.kernel
def fold_kernel(i, result, x):
    if i % 3:
        result.combine(x[i])


def folded(x, op):
    return launch(x.shape[0], fold_kernel, xq.Reduction(Output(1, x.dtype), op), x)


EXAMPLES = {
    "a row": (lambda x: axpy(x[0], x, x), (37,)),
    "a matrix": (lambda x: axpy(2.0, x, x), (6, 20)),
    "five dimensions": (lambda x: axpy(2.0, x, x), (2, 3, 2, 3, 2)),
    "three indices": (
        lambda x: launch((2, 3, 5), places_kernel, Output((2, 3, 5), float), x),
        (5,),
    ),
    "a range": (lambda x: launch(range(1, 30, 2), axpy_kernel, like(x), 2.0, x, x), (33,)),
    "a single task": (lambda x: launch(None, task_kernel, like(x), x), (2,)),
    "groups": (lambda x: launch(xq.NDRange(24, 8), flip_kernel, like(x), x), (24,)),
    "a gather": (lambda x: gather(x, jnp.argsort(x) - 5), (19,)),
    "atomics": (lambda x: launch(21, histogram_kernel, Output(5, int), (x * 9).astype(int)), (21,)),
    "few tiles": (lambda x: product(x.astype("float16"), x.T.astype("float16")), (72, 40)),
    "many tiles": (lambda x: product(x.astype("float16"), x.T.astype("float16")), (768, 8)),
    "a short sum": (lambda x: dot(x, x), (9, 11)),
    "a short maximum": (lambda x: folded(-abs(x), "max"), (30,)),
    "a fold": (lambda x: folded(x, np.logaddexp), (1027,)),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_vmap_gives_what_each_example_gives(name):
    function, shape = EXAMPLES[name]
    x, alone = numbers(2, 3, *shape), jax.jit(function)
    expected = np.array([[alone(each) for each in row] for row in x])
    nested = jax.jit(jax.vmap(jax.vmap(function), 1, 1))
    lowered = nested.lower(x)
    assert_allclose(lowered.compile()(x), expected, 1e-5, 1e-5)
    assert lowered.as_text().count("@crossqueue") == 1 and "while" not in lowered.as_text()


def test_work_groups_and_atomics():
    x = numbers(24)
    expected = x.reshape(3, 8)[:, ::-1] + 24 * np.arange(3)[:, None]
    assert_allclose(EXAMPLES["groups"][0](x), expected.ravel(), 1e-6)
    counts = launch(24, histogram_kernel, Output(5, int), jnp.arange(24) ** 2)
    assert_array_equal(counts, np.bincount(np.arange(24) ** 2 % 5))


@pytest.mark.parametrize("length", [21, 300_001])
def test_vmap_with_arguments_that_it_does_not_map(length):
    """A long reduction has a launch for each example."""

    def nested(f):
        f = jax.vmap(jax.vmap(f, (None, 1, None)), (None, None, 0), 1)
        return jax.jit(jax.vmap(f, (0, None, None)))(numbers(2), x, y)

    x, y = numbers(length, 3), numbers(2, length, seed=1)
    results = nested(lambda a, x, y: dot(axpy(a, x, y), y))
    assert_allclose(results, nested(lambda a, x, y: jnp.sum((a * x + y) * y)), 1e-4)


def test_vmap_over_nothing():
    assert jax.vmap(axpy)(jnp.ones(0), jnp.ones((0, 3)), jnp.ones((0, 3))).shape == (0, 3)
    assert jax.vmap(axpy)(jnp.ones(2), jnp.ones((2, 0)), jnp.ones((2, 0))).shape == (2, 0)
    unmapped = jax.vmap(lambda _: axpy(1.0, jnp.ones(2), jnp.ones(2)))(jnp.ones(3))
    assert unmapped.tolist() == [[2, 2]] * 3


# Errors


def test_a_failed_check_is_an_error_and_the_next_call_is_well():
    x, function = numbers(2, 8), jax.jit(jax.vmap(gather))
    with pytest.raises(FAILURES) as raised:
        function(x, jnp.array([[0, 1, 2], [3, 4, 8]])).block_until_ready()
    assert re.search(
        r"test_jax.py:\d+: in kernel gather_kernel, work-item 2: index 8 is out of bounds for axis "
        r"0 with size 8\n +out\[i\] = x\[places\[i\]\]",
        str(raised.value),
    )
    places = jnp.array([[0, 1, 2], [3, 4, -1]])
    assert_array_equal(function(x, places), jnp.take_along_axis(x, places, 1))


def test_a_range_past_an_array_is_an_error():
    with pytest.raises(FAILURES, match="work-item 40: index 40 is out of bounds"):
        launch(range(30, 50, 10), mark_kernel, Output(40, int)).block_until_ready()


def test_a_failed_assertion_ends_a_loop():
    @xq.kernel
    def halve(i, out, x):
        assert x[i] % 2 == 0, f"{x[i]} is odd"
        out[i] = x[i] // 2

    def turn(_, x):
        return launch(1, halve, like(x), x)

    assert jax.lax.fori_loop(0, 3, turn, jnp.array([24]))[0] == 3
    with pytest.raises(FAILURES, match="assertion failed: 3 is odd"):
        jax.lax.fori_loop(0, 5, turn, jnp.array([24])).block_until_ready()


@xq.kernel
def power_kernel(i, out, x, n: xq.Const):
    out[i] = x[i] ** n


@xq.kernel
def mark_both(i, out, x):
    out[i] = x[i] = 1


MISUSES = {
    "'x' of kernel mark_both: it is written": lambda x: launch(3, mark_both, like(x), x),
    "has no result": lambda x: launch(3, count_kernel, x),
    "is not a kernel": lambda x: launch(3, print, like(x)),
    "a Const argument is compiled in": lambda x: launch(3, power_kernel, like(x), x, x[0]),
    "a size is an int": lambda x: launch(x.argmax(), mark_kernel, like(x)),
    "an Output's shape": lambda x: Output(x.argmax(), float),
    r"unlike \(2, -1\)": lambda x: Output((2, -1), float),
    "jax_enable_x64": lambda x: Output(3, "float64"),
    "a list is not a number": lambda x: axpy(1.0, x, [1.0, 2.0, 3.0]),
    "got an Array, which JAX cannot take": lambda x: axpy(1.0, x, xq.Queue().zeros(3)),
    "cannot take this array of key": lambda x: axpy(jax.random.key(0), x, x),
    "its mask": lambda x: axpy(1.0, x, np.ma.zeros(3)),
    "cannot hold 300": lambda x: axpy(300, x.astype("int8"), x.astype("int8")),
    "was launched with": lambda x: launch(3, mark_kernel, like(x), x),
    "depends_on": lambda x: launch(3, mark_kernel, like(x), depends_on=[]),
}


@pytest.mark.parametrize("message", MISUSES)
def test_a_misuse_is_named_while_tracing(message):
    with pytest.raises(xq.ArgumentError, match=message):
        jax.eval_shape(MISUSES[message], jnp.ones(3))


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad])
def test_a_tracer_on_a_queue_is_named(queue, transform):
    def function(x):
        for use in (
            lambda: queue.parallel_for(1, axpy_kernel, queue.zeros(1), 1.0, x, x),
            lambda: queue.copy(queue.zeros(x.shape, x.dtype), x),
            lambda: queue.fill(x, 0),
            lambda: queue.asarray(x),
            lambda: xq.queue_for(x),
        ):
            with pytest.raises(
                xq.ArgumentError, match=r"float32.* JAX tracer.*crossqueue.jax.launch"
            ):
                use()
        return x.sum()

    transform(function)(jnp.ones((1, 1)))


# Other processes

SCRIPT = """
import pathlib, pickle, sys
import crossqueue as xq
assert "jax" not in sys.modules
import jax, jax.numpy as jnp
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from crossqueue.jax import Output, launch

saved, events, x = pathlib.Path("saved"), [], jnp.ones(4)
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

@xq.kernel
def amplify(i, out, x):
    out[i] = GAIN * x[i]

@xq.kernel
def weigh(i, out, w, x):
    out[i] = w[i] * x[i]

def function(x):
    return launch(x.shape, amplify, Output(x.shape, x.dtype), x)

for GAIN in map(float, sys.argv[1:]):
    jax.clear_caches()
    events.clear()
    compiled = jax.jit(function).lower(x).compile()
    print(any("cache_hits" in event for event in events), compiled(x).tolist()[0])
    if not saved.exists():
        saved.write_bytes(pickle.dumps(serialize(compiled)))
    loaded = deserialize_and_load(*pickle.loads(saved.read_bytes()), execution_devices=[x.device])
    try:
        print(loaded(x).tolist()[0])
    except jax.errors.JaxRuntimeError as error:
        print(error)

if len(devices := jax.devices()) == 2:
    mesh = jax.make_mesh((2,), ("a",), (jax.sharding.AxisType.Auto,))
    sharded = jax.shard_map(function, mesh=mesh, in_specs=jax.P("a"), out_specs=jax.P("a"))
    y = jax.device_put(jnp.arange(4.0), jax.NamedSharding(mesh, jax.P("a")))
    assert jax.jit(sharded)(y).tolist() == function(y).tolist() == (GAIN * y).tolist()

    def loss(w, y):  # Each shard uses all of `w`.
        part = lambda w, y: launch(2, weigh, Output(2, y.dtype), w, y)
        specs = jax.P(), jax.P("a")
        return jax.shard_map(part, mesh=mesh, in_specs=specs, out_specs=specs[1])(w, y).sum()

    assert jax.jit(jax.grad(loss))(jnp.ones(2), y).tolist() == [2, 4]

for _ in range(20):  # These are under way at exit.
    x = function(jnp.ones(2**20))
"""


def test_executables_from_other_processes(jax_platform, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    settings = {
        "JAX_PLATFORMS": "cpu" if jax_platform == "cpu" else "",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }

    def run(*gains):
        command = [sys.executable, "script.py", *gains]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    assert run("2") == ["False 2.0", "2.0"]
    other, unknown, *same = run("3", "2")
    assert "this process has not compiled the launch amplify" in unknown
    assert [other, *same] == ["False 3.0", "True 2.0", "2.0"]
