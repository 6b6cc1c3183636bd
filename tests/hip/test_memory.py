"""The three kinds of memory, others' pointers, and DLPack as ROCm's libraries speak it."""

import ctypes

import numpy as np
import pytest
from rocm.bindings import hip as bindings

import crossqueue as xq

pytestmark = pytest.mark.backend("hip")

N = 1000
CPU, ROCM, ROCM_HOST = 1, 10, 11
Memory = bindings.hipMemoryType


@xq.kernel
def increment(i, x):
    x[i] += 1


def read(hip, pointer, stream):
    result = np.zeros(N, "int32")
    hip.MemcpyAsync(result, pointer, result.nbytes, bindings.hipMemcpyKind(4), stream)
    hip.StreamSynchronize(stream)
    return result


def words_of(capsule):
    """Give a DLTensor, which starts with its address and its device."""
    prototype = ctypes.PYFUNCTYPE(
        ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p
    )
    return prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")


@pytest.mark.parametrize(
    ("kind", "native"),
    [
        ("device", Memory.hipMemoryTypeDevice),
        ("host", Memory.hipMemoryTypeHost),
        ("shared", Memory.hipMemoryTypeManaged),
    ],
)
def test_each_kind_is_hips_own_and_round_trips(hip, queue, kind, native):
    x = queue.empty(N, "int32", kind=kind)
    queue.fill(x, -2).wait()
    attributes = hip.PointerGetAttributes(xq.get_native(x))
    assert (attributes.type, attributes.device) == (native, hip.GetDevice())
    view = xq.make_array("hip", xq.get_native(x) + 4, N - 1, "int32", queue=queue)
    assert view.kind == kind
    queue.parallel_for(N - 1, increment, view).wait()
    assert x.numpy().tolist() == [-2] + [-1] * (N - 1)


@pytest.mark.parametrize("ownership", ["keep", "transfer"])
def test_others_memory_is_freed_only_if_transferred(hip, queue, released, ownership):
    for pointer in (hip.Malloc(4 * N), hip.HostMalloc(4 * N, 0), hip.MallocManaged(4 * N, 1)):
        x = xq.make_array("hip", pointer, N, "int32", queue=queue, ownership=ownership)
        queue.fill(x, 3)
        queue.parallel_for(N, increment, x)
        assert (x.numpy() == 4).all()
        del x
        assert bool(released("free", pointer)) == (ownership == "transfer")
        assert (bindings.hipMemGetAddressRange(pointer)[0] == 0) == (ownership == "keep")


def test_a_buffer_over_others_memory_is_written_back_there(hip, queue, other_device, stream):
    pointer = hip.Malloc(4 * N)
    hip.MemsetD32Async(pointer, 40, N, xq.get_native(queue))
    with xq.make_buffer("hip", pointer, N, "int32", queue=queue) as buffer:
        queue.parallel_for(N, increment, buffer)
        xq.Queue(other_device).parallel_for(N, increment, buffer)
    assert (read(hip, pointer, stream) == 42).all()


def test_registered_host_memory_is_reachable(hip, queue):
    data = np.zeros(N, "int32")
    hip.HostRegister(data.ctypes.data, data.nbytes, 0)
    x = xq.make_array("hip", data.ctypes.data, N, "int32", queue=queue)
    queue.parallel_for(N, increment, x).wait()
    hip.HostUnregister(data.ctypes.data)
    assert (data == 1).all()


def test_unreachable_memory_is_refused(hip, queue, other_device):
    pageable = np.zeros(N, "int32")
    elsewhere = xq.Queue(other_device).empty(N, "int32")
    for pointer, count, message in [
        (pageable.ctypes.data, N, "cannot reach"),
        (int(xq.get_native(elsewhere)), N, "cannot reach"),
        (int(hip.Malloc(4 * N)), N + 1, "allocation ends"),
    ]:
        with pytest.raises(xq.ArgumentError, match=message):
            xq.make_array("hip", pointer, count, "int32", queue=queue)


def test_the_pool_reuses_memory_and_trim_returns_it(hip, queue):
    queue.context.trim()
    free = hip.MemGetInfo()[0]
    for _ in range(3):
        queue.empty(2**26, "uint8")
    assert free - 2**27 < hip.MemGetInfo()[0] <= free - 2**26
    queue.context.trim()
    assert hip.MemGetInfo()[0] > free - 2**26


def test_running_out_of_memory_is_survived(hip, queue):
    free, _ = hip.MemGetInfo()
    held = queue.empty(free // 3 * 2, "uint8")
    with pytest.raises(xq.OutOfMemoryError):
        queue.empty(held.size, "uint8")
    assert queue.full(N, 7, "int32").numpy().sum() == 7 * N
    del held
    queue.context.trim()


def test_dlpack_names_rocm(hip, queue):
    assert queue.empty(N, "int32").__dlpack_device__() == (ROCM, hip.GetDevice())
    assert queue.empty(N, "int32", kind="host").__dlpack_device__() == (CPU, 0)
    assert not hasattr(queue.empty(N, "int32"), "__cuda_array_interface__")


@pytest.mark.parametrize("consumer", ["own", 0, None])
def test_an_export_makes_the_consumers_stream_wait(hip, queue, stream, gate, consumer):
    x = queue.zeros(N, "int32")
    pointer = xq.get_native(x)
    queue.parallel_for(N, increment, x).wait()
    gate.hold(xq.get_native(queue))
    queue.parallel_for(N, increment, x)
    number = int(stream) if consumer == "own" else consumer
    capsule = x.__dlpack__(stream=number)
    assert gate.is_closed
    gate.open_soon()
    assert (read(hip, pointer, number or 0) == 2).all()
    assert words_of(capsule)[0] == pointer


def test_others_pinned_memory_is_a_kernels_argument(hip, queue):
    data = np.ctypeslib.as_array((ctypes.c_int32 * N).from_address(int(hip.HostMalloc(4 * N, 0))))
    data[:] = 1

    class Pinned:
        def __dlpack_device__(self):
            return ROCM_HOST, 0

        def __dlpack__(self):
            capsule = data.__dlpack__()
            words_of(capsule)[1] = ROCM_HOST
            return capsule

    queue.parallel_for(N, increment, Pinned()).wait()
    assert (data == 2).all()


class Producer:
    """Another library's array, written on that library's stream, as DLPack has it on ROCm."""

    def __init__(self, hip, array, stream):
        self._hip, self._array, self._stream = hip, array, stream

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, *, stream=None, **options):
        assert stream not in (1, 2)
        if stream != -1:
            event = self._hip.EventCreate()
            self._hip.EventRecord(event, self._stream)
            self._hip.StreamWaitEvent(stream or 0, event, 0)
        return self._array.__dlpack__(stream=-1, **options)


@pytest.mark.parametrize("handle", [None, 0, 2])
def test_a_kernel_runs_after_a_slow_producer(hip, queue, stream, gate, handle):
    x = queue.zeros(N, "int32")
    queue.parallel_for(N, increment, x).wait()
    consumer = queue if handle is None else xq.make_queue("hip", handle)
    gate.hold(stream)
    hip.MemsetD32Async(xq.get_native(x), 20, N, stream)
    gate.open_soon()
    consumer.parallel_for(N, increment, Producer(hip, x, stream)).wait()
    assert (read(hip, xq.get_native(x), stream) == 21).all()
