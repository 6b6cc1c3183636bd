"""The 8-bit floats, against ml_dtypes: every value, and every boundary of their rounding."""

import ctypes
import pickle

import ml_dtypes
import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.dtypes import FLOAT8_NAMES, as_dtype
from crossqueue.testing._language import run

E4M3, E5M2 = FLOAT8 = tuple(map(as_dtype, FLOAT8_NAMES))
INTEGERS = [np.dtype(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]
each_type = pytest.mark.parametrize("dtype", FLOAT8, ids=FLOAT8_NAMES)


@pytest.fixture(autouse=True)
def _quiet_numpy():
    with np.errstate(all="ignore"):
        yield


def every(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def boundaries(dtype):
    """Give each 8-bit float and each tie between two, with their neighbours in a wider type."""
    points = [np.array([464, 480, 61440, 65536, 1e30, 1e-40, 1e300, 1e-300, np.inf, np.nan])]
    for narrow in FLOAT8:
        steps = every(narrow)[:128].astype("float64")
        points += [steps, (steps[:-1] + steps[1:]) / 2]
    exact = np.concatenate(points).astype(dtype)
    near = np.concatenate([exact, np.nextafter(exact, 0), np.nextafter(exact, np.inf)])
    return np.concatenate([near, -near])


def assert_same(got, expected, signed_nans=True):
    """Compare bits. A NaN that has been through a processor's arithmetic may have any."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    words = f"u{got.itemsize}"
    differs = got.view(words) != expected.view(words)
    if not signed_nans:
        differs &= ~(np.isnan(got) & np.isnan(expected))
    assert not differs.any(), (got[differs], expected[differs])


@xq.kernel
def convert(i, outs, sources):
    for row, source in zip(outs, sources):  # noqa: B905
        for out in row:
            out[i] = source[i]


def converted(queue, sources, dtypes):
    """Give each source, repeated to the longest's length, with a list of its conversions."""
    size = max(map(len, sources))
    sources = [np.resize(source, size) for source in sources]
    outs = tuple(tuple(queue.empty(size, dtype) for dtype in dtypes) for _ in sources)
    queue.parallel_for(size, convert, outs, tuple(map(queue.array, sources)))
    return [(x, [out.numpy() for out in row]) for x, row in zip(sources, outs, strict=True)]


def rounded_once(source, dtype):
    """Before 0.7, ml_dtypes rounds a float64 twice. Rounding to odd first makes that harmless."""
    if source.dtype != "float64":
        return source.astype(dtype)
    with np.errstate(all="ignore"):
        near = source.astype("float32")
    bits = near.view("uint32") - (abs(near) > abs(source))
    return (bits | ((near < source) | (near > source))).view("float32").astype(dtype)


def test_narrowing(queue):
    floats = [boundaries(np.dtype("float32"))]
    floats += [boundaries(np.dtype("float64"))] * queue.device.has("fp64")
    finite = floats[0][abs(floats[0]) < 2**31].astype("int64")
    whole = np.concatenate([finite, finite + 1, [-(2**63), 2**63 - 1, 2**40]])
    sources = [*floats, *(whole.astype(dtype) for dtype in ("bool", *INTEGERS))]
    for source, results in converted(queue, sources, FLOAT8):
        for got in results:
            assert_same(got, rounded_once(source, got.dtype), source.dtype != "float64")


def test_narrowing_every_half(queue):
    halves = [every(as_dtype(name)) for name in ("float16", "bfloat16")]
    if queue.device.backend == "debug":
        halves = [half[::16] for half in halves]
    for source, results in converted(queue, halves, FLOAT8):
        for got in results:
            assert_same(got, source.astype(got.dtype), signed_nans=False)


def test_widening(queue):
    names = ["bool", "float16", "bfloat16", "float32"] + ["float64"] * queue.device.has("fp64")
    dtypes = [*FLOAT8, *map(as_dtype, names), *INTEGERS]
    for source, results in converted(queue, list(map(every, FLOAT8)), dtypes):
        for got in results:
            if got.dtype.kind in "iu":
                limits = np.iinfo(got.dtype)
                numbers = np.nan_to_num(source.astype("float64")).tolist()
                assert got.tolist() == [int(min(max(v, limits.min), limits.max)) for v in numbers]
            else:
                assert_same(got, source.astype(got.dtype), got.itemsize in (1, 4))


@each_type
def test_moves_keep_every_bit(queue, dtype):
    @xq.kernel
    def move(item, out, words, x, given):
        i = item.global_id(0)
        shared, own = xq.local_array(32, x.dtype), xq.private_array(2, x.dtype)
        shared[i % 32] = own[i % 2] = x[i]
        xq.barrier()
        out[0, i] = shared[31 - i % 32]
        out[1, i] = own[i % 2] if i % 3 else given
        out[2, i] = np.uint8(i).view(x.dtype)
        out[3, i] = np.where(x[i], x.dtype.type(-0.3), x[i])
        words[i] = x[i].view(np.int8)

    x = every(dtype)
    out, words = queue.empty((4, 256), dtype), queue.empty(256, "int8")
    queue.parallel_for(xq.NDRange(256, 32), move, out, words, queue.array(x), x[0xFD])
    mirrored, chosen = x.reshape(8, 32)[:, ::-1].ravel(), np.where(np.arange(256) % 3, x, x[0xFD])
    assert_same(out.numpy(), np.stack([mirrored, chosen, x, np.where(x, dtype.type(-0.3), x)]))
    assert_same(words.numpy(), x.view("int8"))


@each_type
def test_arithmetic_rounds_each_step(queue, dtype):
    def steps(a, b):
        total = 0.0
        for _ in range(3):
            total += a
        plain = a + b, a - b, a * b, a / b, a * b + a, a * 0.3, a + 17, -a, abs(a), a**3, total
        others = a < b, a == b, np.isnan(a), a + np.int8(19), a * np.float16(3), a + np.float32(b)
        named = np.sqrt(a), np.isfinite(a), np.isinf(a), np.deg2rad(a), np.clip(a, -1, 0.3)
        return (*plain, *named, np.sign(a), *others, a + ml_dtypes.bfloat16(b), a + other)

    @xq.kernel
    def compute(i, outs, x, y, step: xq.Const):
        for out, value in zip(outs, step(x[i], y[i])):  # noqa: B905
            assert value.dtype == out.dtype
            out[i] = value

    other = ml_dtypes.float8_e5m2(3)
    x = np.tile(every(dtype), 4)
    y = np.random.default_rng(0).permutation(x)
    expected = [np.array(c) for c in zip(*map(steps, x, y), strict=True)]
    outs = tuple(queue.empty(x.size, each.dtype) for each in expected)
    queue.parallel_for(x.size, compute, outs, queue.array(x), queue.array(y), xq.func(steps))
    for out, right in zip(outs, expected, strict=True):
        assert_same(out.numpy(), right, signed_nans=False)


def test_printing(queue, capfd):
    @xq.kernel
    def show(a, b):
        print(a, f"{b}")

    queue.single_task(show, E4M3.type(448), E5M2.type(-0.375)).wait()
    assert capfd.readouterr().out == "448 -0.375\n"


def add_atomically(i, x):
    xq.atomic_add(x, 0, x[1])


def add_a_row(i, x):
    x[0] = x[1:].sum()


def add_in_group(item, x):
    x[0] = xq.group_reduce(x[1])


@pytest.mark.parametrize("function", [add_atomically, add_a_row, add_in_group])
def test_kernels_refuse_sums_in_no_fixed_order(queue, function):
    size = xq.NDRange(1, 1) if function is add_in_group else 1
    with pytest.raises(xq.CompileError, match="float8_e5m2"):
        run(queue, size, xq.kernel(function), np.zeros(4, E5M2))


def test_a_reduction_is_refused(queue):
    @xq.kernel
    def add_up(i, total):
        total.combine(i)

    with pytest.raises(xq.CompileError, match="cannot be of float8_e4m3fn"):
        queue.parallel_for(4, add_up, xq.Reduction(queue.empty(1, E4M3), "sum"))


@each_type
def test_arrays(queue, dtype):
    data = every(dtype).reshape(16, 16)
    x = queue.array(data)
    assert_same(pickle.loads(pickle.dumps(x)).numpy(), data)
    assert f"[0.5, 0.5], dtype={dtype}" in repr(queue.full(2, 0.49, dtype.name))
    out, expected = queue.zeros((16, 16), dtype), np.zeros((16, 16), dtype)
    queue.copy(out[::2], x.T[::-2])
    queue.fill(out[1::2, ::3], dtype.type(-3))
    expected[::2], expected[1::2, ::3] = data.T[::-2], -3
    assert_same(out.numpy(), expected)
    assert not any(hasattr(x, name) for name in ("__array_interface__", "__cuda_array_interface__"))


@each_type
def test_buffers_and_fields(queue, dtype):
    @xq.kernel
    def swap(i, x, records):
        x[i], records[i]["value"] = records[i]["value"], x[i]

    data = every(dtype)
    records = np.zeros(256, [("tag", "uint8"), ("value", dtype)])
    records["value"] = data[::-1]
    buffer, held = xq.Buffer(data.copy()), queue.array(records)
    queue.parallel_for(256, swap, buffer, held)
    assert_same(buffer.numpy(), data[::-1])
    assert_same(held.numpy()["value"], data)


@pytest.mark.parametrize(("dtype", "code"), [(E4M3, 10), (E5M2, 12)], ids=FLOAT8_NAMES)
def test_dlpack(queue, dtype, code):
    x = queue.array(every(dtype))

    class Foreign:
        def __dlpack__(self, **options):
            return x[::2].__dlpack__(max_version=(1, 1), dl_device=(1, 0))

        def __dlpack_device__(self):
            return 1, 0

    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    capsule = Foreign().__dlpack__()
    managed = ctypes.string_at(pointer_of(capsule, b"dltensor_versioned"), 56)
    assert np.frombuffer(managed[:8], "uint32").tolist() == [1, 1]
    assert list(managed[52:]) == [code, 8, 1, 0]
    assert_same(queue.array(Foreign()).numpy(), every(dtype)[::2])


@each_type
def test_the_namespace_makes_and_moves_them(queue, dtype):
    data = every(dtype).reshape(16, 16)
    x, made = queue.array(data), {"dtype": getattr(xp, dtype.name), "device": queue}
    assert_same(xp.asarray([1, 0.3, 1e9], **made).numpy(), np.array([1, 0.3, 1e9], dtype))
    assert_same(xp.arange(0, 40, 1.3, **made).numpy(), np.arange(0, 40, 1.3, dtype))
    assert_same(xp.eye(3, **made).numpy(), np.eye(3, dtype=dtype))
    assert_same(xp.astype(x, xp.float32).numpy(), data.astype("float32"))
    assert_same(
        xp.concat([x, x.T])[[17, 2], ::-1].numpy(), np.vstack([data, data.T])[[17, 2], ::-1]
    )
    assert_same(x[x > 1].numpy(), data[data > 1])
    assert xp.isdtype(dtype, "real floating") and xp.finfo(x).max == ml_dtypes.finfo(dtype).max


@each_type
def test_the_namespace_computes_element_by_element(queue, dtype):
    def steps(n, x):
        mixed = [x + n.astype(x, as_dtype(name)) for name in ("float16", "bfloat16")]
        return x * 0.3, n.where(n.isfinite(x), x, 1), n.nextafter(x, x[::-1]), *mixed

    data = every(dtype)
    with xq.fuse():
        results = steps(xp, queue.array(data))
    for got, expected in zip(results, steps(np, data), strict=True):
        assert_same(got.numpy(), expected, signed_nans=False)


@each_type
def test_the_namespace_says_to_cast_first(queue, dtype):
    x = queue.full((4, 4), 1, dtype)
    for call in (
        *(xp.sum, xp.max, xp.argmin, xp.mean, xp.sort, xp.unique_values, xp.linalg.inv, xp.fft.fft),
        *(lambda x: x @ x, lambda x: xp.vecdot(x, x), lambda x: xp.cumulative_sum(x[0])),
    ):
        with pytest.raises(xq.ArgumentError, match=f"do not take {dtype}.*cast it first"):
            call(x)
    assert xp.sum(x, dtype="float32").item() == 16


def test_pytorchs_tensors(queue):
    torch = pytest.importorskip("torch")
    for dtype in FLOAT8:
        own = getattr(torch, dtype.name)
        tensor = torch.arange(256, dtype=torch.uint8).view(own)
        x = queue.array(tensor)
        assert queue.empty(1, own).dtype == dtype
        assert_same(x.numpy(), every(dtype))
        back = torch.from_dlpack(x.__dlpack__(dl_device=(1, 0)))
        assert back.dtype == own and back.view(torch.uint8).tolist() == list(range(256))


def test_ptx_calls_no_library():
    if "cuda" not in xq.targets():
        pytest.skip("it needs the CUDA plugin")
    arrays = tuple(np.zeros(4, dtype) for dtype in (*FLOAT8, "float64", "int64", "float16"))
    outs = tuple(tuple(map(np.copy, arrays)) for _ in arrays)
    code = xq.compile(4, convert, outs, arrays, backend="cuda", arch="sm_90")
    assert "st.global" in code.assembly and "call" not in code.assembly
