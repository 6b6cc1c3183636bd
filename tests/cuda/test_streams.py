"""What runs side by side, and what waits on the device."""

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("cuda")

ONE = xq.NDRange(1, 1)

# Raises its own flag, and says whether the other one is raised within some milliseconds.
MEET = """
__global__ void meet(volatile int *mine, volatile int *other, int *met, int patience) {
    *mine = 1;
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (!*other && now - start < patience * 1000000ull);
    *met = *other;
}
"""


@xq.kernel
def add(i, x, value):
    x[i] += value


def flags(queue):
    """Two flags, and their bare addresses, which tell the scheduler nothing."""
    array = queue.zeros(2, "int32")
    queue.wait()
    return array, *(np.uint64(xq.get_native(array) + offset) for offset in (0, 4))


@pytest.mark.parametrize("in_order", [False, True])
def test_independent_kernels_overlap_unless_in_order(in_order, device):
    queue = xq.Queue(device, in_order=in_order)
    meet = xq.build_program(queue.context, MEET)["meet"]
    results = [xq.Buffer(np.zeros(1, "int32")) for _ in range(2)]
    for result in results:
        queue.parallel_for(1, add, result, 0)
    _array, first, second = flags(queue)
    patience = 100 if in_order else 5000
    queue.parallel_for(ONE, meet, first, second, results[0], patience)
    queue.parallel_for(ONE, meet, second, first, results[1], patience)
    assert [result.numpy()[0] for result in results] == [not in_order, True]


@pytest.mark.parametrize("in_order", [False, True])
def test_a_copy_overlaps_a_kernel_unless_in_order(in_order, device):
    queue = xq.Queue(device, in_order=in_order)
    meet = xq.build_program(queue.context, MEET)["meet"]
    met = queue.zeros(1, "int32")
    # Once the kernel has started, the copy raises the flag that it waits for.
    ones = queue.full(1, 1, "int32", kind="host")
    array, first, second = flags(queue)
    queue.parallel_for(ONE, meet, first, second, met, 100 if in_order else 5000)
    while not in_order and not array[0].item():
        pass
    queue.copy(array[1:], ones)
    queue.wait()
    assert met.item() == (not in_order)


def test_a_native_commands_event_covers_its_slow_fill(cu, queue, gate):
    x = queue.zeros(1000, "int32", kind="host")
    queue.wait()
    view = np.asarray(x)

    def slow_fill(ih, x):
        gate.hold(ih.get_native_queue())
        cu.cuMemsetD32Async(ih.get_native_mem(x), 7, x.size, int(ih.get_native_queue()))

    event = queue.native_command(slow_fill, x)
    assert gate.closed
    assert not event.done
    assert not view.any()
    gate.open_soon()
    event.wait()
    assert (view == 7).all()


def test_a_dependency_across_queues_is_a_native_wait(cu, device, queue, gate):
    other = xq.Queue(device)
    buffer = xq.Buffer(np.zeros(4, "int32"))
    queue.parallel_for(4, add, buffer, 1).wait()
    gate.hold(xq.get_native(queue))
    queue.parallel_for(4, add, buffer, 1)
    event = other.parallel_for(4, add, buffer, 10)
    assert cu.bindings.cuEventQuery(int(xq.get_native(event)))[0].name == "CUDA_ERROR_NOT_READY"
    assert not event.done
    gate.open_soon()
    assert buffer.numpy().tolist() == [12] * 4


def test_an_adopted_event_holds_a_kernel_back(cu, queue, stream, gate):
    x = queue.zeros(4, "int32")
    queue.parallel_for(4, add, x, 1).wait()
    native = cu.cuEventCreate(0)
    gate.hold(stream)
    cu.cuMemsetD32Async(xq.get_native(x), 5, 4, stream)
    cu.cuEventRecord(native, stream)
    queue.parallel_for(4, add, x, 1, depends_on=[xq.make_event("cuda", native)])
    gate.open_soon()
    assert x.numpy().tolist() == [6] * 4


def test_a_duration_is_on_the_devices_clock(device):
    queue = xq.Queue(device, profiling=True)
    meet = xq.build_program(queue.context, MEET)["meet"]
    met = queue.zeros(1, "int32")
    _array, first, second = flags(queue)
    event = queue.parallel_for(ONE, meet, first, second, met, 200)
    event.wait()
    assert 0.199 < event.duration < 2


def test_running_out_of_memory_leaves_the_queue_working(device, queue):
    with pytest.raises(xq.OutOfMemoryError):
        queue.empty(2 * device.memory_bytes, "uint8")
    # The context itself takes more than is left here, so the driver is the one to refuse.
    with pytest.raises(xq.OutOfMemoryError):
        queue.empty(device.memory_bytes - 2**20, "uint8")
    assert queue.full(3, 5, "int32").numpy().tolist() == [5] * 3


def test_memory_that_the_gpu_cannot_reach_is_refused(queue):
    with pytest.raises(xq.ArgumentError, match="array"):
        queue.parallel_for(4, add, np.zeros(4, "int32"), 1)
    with pytest.raises(xq.Error, match="host"):
        queue.parallel_for(4, add, xq.Queue("host").zeros(4, "int32"), 1)
    assert queue.full(3, 5, "int32").numpy().tolist() == [5] * 3
