"""Arrays and streams shared with PyTorch, CuPy and JAX.

Each test of ordering has a control, `ordered=False`, which hides the stream from the exchange and
must then see stale values. That shows that the test would notice if the ordering were missing.
"""

import ctypes

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("cuda")
with_control = pytest.mark.parametrize("ordered", [True, False], ids=["ordered", "control"])

N = 1024


@xq.kernel
def copy(i, destination, source):
    destination[i] = source[i]


@xq.kernel
def add(i, x, value):
    x[i] += value


class Torch:
    def __init__(self, torch, default):
        self.stream = torch.cuda.default_stream() if default else torch.cuda.Stream()
        self.handle = self.stream.cuda_stream
        self.on_stream = lambda: torch.cuda.stream(self.stream)
        self.zeros = lambda n: torch.zeros(n, device="cuda")
        self.pointer = torch.Tensor.data_ptr
        self.from_dlpack = torch.from_dlpack
        self.from_interface = lambda array: torch.as_tensor(array, device="cuda")
        self.on_native = lambda handle: torch.cuda.stream(torch.cuda.ExternalStream(handle))
        self.add = torch.add


class Cupy:
    def __init__(self, cupy, default):
        self.stream = cupy.cuda.Stream.null if default else cupy.cuda.Stream(non_blocking=True)
        self.handle = self.stream.ptr
        self.on_stream = lambda: self.stream
        self.zeros = lambda n: cupy.zeros(n, "float32")
        self.pointer = lambda array: array.data.ptr
        self.from_dlpack = cupy.from_dlpack
        self.from_interface = cupy.asarray
        self.on_native = lambda handle: cupy.cuda.Stream.from_external(
            xq.make_queue("cuda", handle)
        )
        self.add = cupy.add


class Unordered:
    """An array that ignores the consumer's stream."""

    def __init__(self, array):
        self.array = array
        self.__dlpack_device__ = array.__dlpack_device__

    def __dlpack__(self, *, stream=None, **options):
        return self.array.__dlpack__(stream=-1, **options)


class Interface:
    """An array that has the CUDA array interface alone."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


@pytest.fixture(params=["torch", "torch-default", "cupy", "cupy-default"])
def library(request):
    """A library, on its own or the default stream. Its kernels are loaded, which would wait."""
    name, _, default = request.param.partition("-")
    chosen = {"torch": Torch, "cupy": Cupy}[name](request.getfixturevalue(name), bool(default))
    with chosen.on_stream():
        x = chosen.zeros(N)
        x += 1
        (x + 0).tolist()
        yield chosen


@pytest.fixture
def out(queue):
    """An array of zeros, with both kernels compiled for it."""
    x, y = queue.zeros(N, "float32"), queue.zeros(N, "float32")
    queue.parallel_for(N, copy, x, y)
    queue.parallel_for(N, add, x, 0).wait()
    return x


def unordered_view(queue, pointer):
    return xq.make_array("cuda", pointer, N, "float32", queue=queue)


def release(gate, ordered):
    """A control reads while the gate is shut. Either way, the host has not waited so far."""
    assert gate.closed
    if ordered:
        gate.open_soon()


@with_control
@pytest.mark.parametrize("route", ["argument", "asarray"])
def test_a_kernel_follows_a_slow_producer(route, ordered, library, queue, out, gate):
    theirs = library.zeros(N)
    library.stream.synchronize()
    gate.hold(library.handle)
    theirs += 1
    source = theirs if ordered else unordered_view(queue, library.pointer(theirs))
    queue.parallel_for(N, copy, out, queue.asarray(source) if route == "asarray" else source)
    release(gate, ordered)
    assert (out.numpy() == ordered).all()


@with_control
def test_the_producers_stream_follows_a_slow_kernel(ordered, library, queue, out, gate):
    theirs = library.zeros(N)
    library.stream.synchronize()
    gate.hold(xq.get_native(queue))
    target = theirs if ordered else unordered_view(queue, library.pointer(theirs))
    queue.parallel_for(N, add, target, 1)
    result = theirs + 0
    release(gate, ordered)
    assert result.tolist() == [ordered] * N


@with_control
def test_an_export_follows_a_slow_kernel(ordered, library, queue, out, gate):
    gate.hold(xq.get_native(queue))
    queue.parallel_for(N, add, out, 1)
    theirs = library.from_dlpack(out if ordered else Unordered(out))
    result = theirs + 0
    release(gate, ordered)
    assert result.tolist() == [ordered] * N
    assert library.pointer(theirs) == xq.get_native(out)


@with_control
def test_the_array_interface_is_followed_on_import(ordered, library, queue, out, gate):
    theirs = library.zeros(N)
    library.stream.synchronize()
    gate.hold(library.handle)
    theirs += 1
    source = Interface(theirs, version=3, stream=(library.handle or 1) if ordered else None)
    queue.parallel_for(N, copy, out, source)
    release(gate, ordered)
    assert (out.numpy() == ordered).all()


@with_control
def test_the_array_interface_follows_a_slow_kernel(ordered, library, queue, out, gate):
    early = Interface(out)
    gate.hold(xq.get_native(queue))
    queue.parallel_for(N, add, out, 1)
    release(gate, ordered)
    theirs = library.from_interface(Interface(out) if ordered else early)
    assert (theirs + 0).tolist() == [ordered] * N
    assert library.pointer(theirs) == xq.get_native(out)


def test_a_library_works_on_accessors_in_a_native_command(library, queue, gate):
    def double(ih, x, y):
        with library.on_native(ih.get_native_queue()):
            x, y = library.from_dlpack(x), library.from_dlpack(y)
            library.add(x, x, out=y)

    x, y = xq.Buffer(np.zeros(N, "float32")), xq.Buffer.empty(N, "float32")

    def submit():
        queue.parallel_for(N, add, x, 1)
        queue.native_command(double, x.read(), y.write(discard=True))
        return queue.parallel_for(N, add, y, 100)

    submit().wait()
    gate.hold(xq.get_native(queue))
    assert not submit().done
    gate.open_soon()
    assert y.numpy().tolist() == [104] * N


def test_a_librarys_stream_is_borrowed_and_left_working(library, gate, spy, collect):
    destroyed = spy("cuStreamDestroy")
    theirs = library.zeros(N)
    queue = xq.make_queue("cuda", library.stream)
    assert xq.get_native(queue) == library.handle
    assert xq.queue_for(theirs) == queue
    queue.parallel_for(N, add, theirs, 0).wait()
    gate.hold(library.handle)
    theirs += 1
    queue.parallel_for(N, add, theirs, 10)
    theirs += 100
    release(gate, ordered=True)
    assert theirs.tolist() == [111] * N
    del queue
    assert not collect(lambda: library.handle in destroyed, seconds=0.05)
    assert (theirs + 0).tolist() == [111] * N


def test_libraries_run_on_our_stream(torch, cupy, queue, out, gate):
    tensor, array = torch.from_dlpack(out), cupy.from_dlpack(out)

    def each_adds():
        queue.parallel_for(N, add, out, 1)
        with torch.cuda.stream(torch.cuda.ExternalStream(xq.get_native(queue))):
            tensor.mul_(2)
        with cupy.cuda.Stream.from_external(queue):
            cupy.add(array, 3, out=array)

    each_adds()
    queue.wait()
    gate.hold(xq.get_native(queue))
    each_adds()
    release(gate, ordered=True)
    queue.wait()
    assert (out.numpy() == 15).all()


def test_strides_types_and_gradients_are_no_obstacle(torch, cupy, queue):
    @xq.kernel
    def copy2d(index, destination, source):
        i, j = index
        destination[i, j] = source[i, j]

    source = torch.arange(48.0, device="cuda").reshape(6, 8).requires_grad_()
    destination = torch.zeros(4, 6, device="cuda", dtype=torch.bfloat16)
    queue.parallel_for((4, 6), copy2d, destination, source[:, ::2].T)
    assert destination.tolist() == source[:, ::2].T.tolist()

    array = cupy.zeros((4, 6), "float64")
    queue.parallel_for((4, 6), copy2d, array[::-1], destination)
    assert array[::-1].tolist() == destination.tolist()


def test_a_tensor_on_the_cpu_is_refused(torch, queue):
    with pytest.raises(xq.ArgumentError, match="array"):
        queue.parallel_for(4, add, torch.zeros(4), 1)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "complex128"])
def test_each_type_goes_both_ways(dtype, torch, queue):
    theirs = torch.tensor([0, 1, 1], device="cuda", dtype=getattr(torch, dtype))
    ours = queue.array(theirs)
    assert (ours.dtype.name, ours.numpy().tolist()) == (dtype, [0, 1, 1])
    back = torch.from_dlpack(ours)
    assert (back.dtype, back.tolist()) == (theirs.dtype, [0, 1, 1])


def test_pinned_and_managed_memory_go_both_ways(torch, cupy, queue):
    pinned = torch.arange(4.0).pin_memory()
    ours = queue.empty(4, "float32", kind="shared")
    queue.copy(ours, pinned)
    theirs = cupy.from_dlpack(ours)
    queue.parallel_for(4, add, theirs, 1)
    assert theirs.tolist() == [1, 2, 3, 4]
    assert queue.asarray(theirs).kind == "shared"
    assert torch.from_dlpack(queue.array(theirs, kind="host")).tolist() == [1, 2, 3, 4]


def test_a_lazily_conjugated_tensor_is_refused(torch, queue):
    with pytest.raises(xq.ArgumentError, match="resolve_conj"):
        queue.parallel_for(4, add, torch.ones(4, dtype=torch.complex64, device="cuda").conj(), 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_jax_array_is_only_read(dtype, jax, queue):
    theirs = jax.numpy.ones(4, dtype)
    assert queue.array(theirs).numpy().tolist() == [1] * 4
    with pytest.raises(xq.ArgumentError, match="read-only"):
        queue.parallel_for(4, add, theirs, 1)


def test_an_export_outlives_its_array(torch, queue, collect):
    tensor = torch.from_dlpack(queue.full(N, 1, "float32"))
    collect(seconds=0.02)
    others = [queue.full(N, 2, "float32") for _ in range(8)]
    queue.wait()
    assert tensor.tolist() == [1] * N
    assert tensor.data_ptr() not in map(xq.get_native, others)


@with_control
def test_jax_follows_a_slow_kernel(ordered, jax, queue, out, gate):
    plus_half = jax.jit(lambda x: x + np.float32(0.5))
    plus_half(jax.dlpack.from_dlpack(out)).block_until_ready()
    gate.hold(xq.get_native(queue))
    queue.parallel_for(N, add, out, 1)
    release(gate, ordered)
    result = plus_half(jax.dlpack.from_dlpack(out if ordered else Unordered(out)))
    assert (np.asarray(result) == ordered + 0.5).all()


@with_control
def test_a_kernel_follows_slow_jax(ordered, jax, queue, out):
    # No gate reaches JAX's stream, so it counts to 500 in a large array, in place.
    steps = 500
    count = jax.jit(lambda x: jax.lax.fori_loop(0, steps, lambda _, v: v + 1, x), donate_argnums=0)
    theirs = count(jax.numpy.zeros(2**27, "float32")).block_until_ready()
    queue.parallel_for(N, copy, out, theirs).wait()
    pointer = theirs.unsafe_buffer_pointer()
    theirs = count(theirs)
    queue.parallel_for(N, copy, out, theirs if ordered else unordered_view(queue, pointer))
    assert (out.numpy() == 2 * steps).all() == ordered
    assert theirs.unsafe_buffer_pointer() == pointer


def test_launches_work_inside_torchs_graph(torch, device):
    @xq.kernel
    def first_seen_in_capture(i, x):
        x[i] *= 2

    x = torch.zeros(N, device="cuda")
    bystander = xq.Queue(device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x += 1
        queue = xq.queue_for(x)
        queue.parallel_for(N, first_seen_in_capture, x)
        for _ in range(200):
            queue.parallel_for(N, add, x, 1)
        # None of these is in the graph, and none may spoil its capture.
        bystander.zeros(12345679, "uint8")
        bystander.marker().wait()
        xq.Queue(device).marker().wait()
    assert not x.any()
    graph.replay()
    graph.replay()
    assert x.tolist() == [(202 + 1) * 2 + 200] * N
    queue.wait()


def test_a_reduction_works_inside_torchs_graph(torch, device):
    @xq.kernel
    def total(i, x, result):
        result.combine(x[i])

    x, result = torch.ones(100_000, device="cuda"), torch.zeros(1, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        xq.queue_for(x).parallel_for(len(x), total, x, xq.Reduction(result, "sum"))
    for value in (2, 3):
        x.fill_(value)
        graph.replay()
        assert result.item() == 100_000 * value


def test_a_kernel_cublas_and_a_kernel_share_torchs_stream(torch, gate):
    @xq.kernel
    def shift(index, x, value):
        i, j = index
        x[i, j] += value

    from cuda.pathfinder import load_nvidia_dynamic_lib

    cublas = ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)
    handle = ctypes.c_void_p()
    assert cublas.cublasCreate_v2(ctypes.byref(handle)) == 0
    n = 64
    one, zero = ctypes.byref(ctypes.c_double(1)), ctypes.byref(ctypes.c_double(0))

    def square(ih, a, c):
        a, c = (ctypes.c_void_p(ih.get_native_mem(x)) for x in (a, c))
        assert cublas.cublasSetStream_v2(handle, ctypes.c_void_p(ih.get_native_queue())) == 0
        assert cublas.cublasDgemm_v2(handle, 0, 0, n, n, n, one, a, n, a, n, zero, c, n) == 0

    start = np.random.default_rng(0).random((n, n))
    with torch.cuda.stream(torch.cuda.Stream()):
        a = torch.tensor(start, device="cuda")
        c = torch.zeros_like(a)
        queue = xq.make_queue("cuda", torch.cuda.current_stream())

        def submit():
            queue.parallel_for((n, n), shift, a, 1)
            queue.native_command(square, a, c)
            return queue.parallel_for((n, n), shift, c, -5)

        submit().wait()
        gate.hold(xq.get_native(queue))
        assert not submit().done
        release(gate, ordered=True)
        np.testing.assert_allclose(c.cpu().numpy(), (start + 2) @ (start + 2) - 5)
    assert cublas.cublasDestroy_v2(handle) == 0
