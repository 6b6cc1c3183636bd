"""Handles to and from another user of Level Zero, on the simulated driver.

The driver aborts where a handle is destroyed twice or too soon, so each test checks that as well.
"""

import ctypes
import gc
import time
from ctypes import byref, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("level_zero")

ZE = "level_zero"
DESTROY = {"list": "zeCommandListDestroy", "queue": "zeCommandQueueDestroy"}
both_kinds = pytest.mark.parametrize("kind", ["list", "queue"])
both_ownerships = pytest.mark.parametrize("ownership", ["keep", "transfer"])


@xq.kernel
def increment(i, x):
    x[i] += 1


@pytest.fixture
def check_end(ze, settle):
    """After a wrapper is dropped: a transferred handle goes, and a kept one is still ours."""

    def check(handle, ownership, destroy):
        if ownership == "transfer":
            assert settle(lambda: not ze.is_alive(handle))
        else:
            gc.collect()
            time.sleep(0.05)
            assert ze.is_alive(handle)
            ze.call(destroy, handle)

    return check


@pytest.fixture(scope="module")
def shared(ze):
    """Somebody's context over both devices, which crossqueue destroys in the end."""
    handle = ze.context()
    devices = [xq.make_device(ZE, device) for device in ze.devices]
    context = xq.make_context(ZE, handle, devices=devices, ownership="transfer")
    return SimpleNamespace(handle=handle, devices=devices, context=context)


@pytest.fixture
def gate(ze, shared):
    """An event that the test signals from the host."""
    pool = ze.pool(shared.handle)
    event = ze.event(pool)
    yield event
    ze.call("zeEventDestroy", event)
    ze.call("zeEventPoolDestroy", pool)


def test_platforms_and_devices(ze):
    platform = xq.make_platform(ZE, ze.driver)
    assert platform in xq.platforms()
    assert xq.get_native(platform) == ze.driver.value
    for handle, listed in zip(ze.devices, xq.devices(ZE), strict=True):
        assert xq.make_device(ZE, handle, platform=platform) is listed
        assert xq.get_native(listed) == handle.value


def test_sub_devices(ze):
    parts = ze.list("zeDeviceGetSubDevices", ze.devices[0])
    assert [xq.get_native(part) for part in xq.devices("level_zero:0.*")] == [
        part.value for part in parts
    ]
    device = xq.make_device(ZE, parts[1])
    assert device is xq.devices("level_zero:0.1")[0]
    queue = xq.Queue(device)
    x = queue.full(5, 2, "int32")
    queue.parallel_for(5, increment, x)
    assert x.numpy().tolist() == [3] * 5


@both_ownerships
def test_a_context(ze, settle, check_end, ownership):
    handle = ze.context()
    device = xq.make_device(ZE, ze.devices[1])
    context = xq.make_context(ZE, handle, devices=[device], ownership=ownership)
    assert xq.get_native(context) == handle.value
    queue = xq.Queue(device, context=context)
    x = queue.zeros(9, "int32")
    queue.parallel_for(9, increment, x)
    assert x.numpy().tolist() == [1] * 9
    del context, queue, x
    if ownership == "keep":
        assert settle(lambda: not ze.has_children(handle))
    check_end(handle, ownership, "zeContextDestroy")


def test_a_context_over_two_devices():
    devices = xq.devices(ZE)
    context = xq.Context(devices)
    first, second = (xq.Queue(device, context=context) for device in devices)
    x, y = first.zeros(100, "int32"), second.empty(100, "int32")
    event = first.parallel_for(100, increment, x)
    second.copy(y, x, depends_on=[event])
    second.parallel_for(100, increment, y)
    assert y.numpy().tolist() == [2] * 100


@both_kinds
@both_ownerships
def test_a_queue(ze, shared, settle, check_end, kind, ownership):
    handle = ze.queue(kind, shared.handle, ze.devices[1])
    device = shared.devices[1]
    queue = xq.make_queue(ZE, handle, context=shared.context, device=device, ownership=ownership)
    assert queue.device is device
    native = xq.get_native(queue)
    assert native == handle.value
    assert type(native).__name__ == type(handle).__name__
    x = queue.array(np.arange(50, dtype="int32"))
    for _ in range(20):
        queue.parallel_for(50, increment, x)
    assert x.numpy().tolist() == list(range(20, 70))
    del queue, x
    if ownership == "keep":
        gc.collect()
        shared.context.trim()
        assert settle(lambda: not ze.has_children(handle))
    check_end(handle, ownership, DESTROY[kind])


@both_kinds
def test_a_queue_with_no_device_inherits_its_contexts_handler(ze, kind):
    handle, errors = ze.context(), []
    device = xq.make_device(ZE, ze.devices[1])
    context = xq.make_context(
        ZE, handle, devices=[device], async_handler=errors.extend, ownership="transfer"
    )
    native = ze.queue(kind, handle, ze.devices[1])
    queue = xq.make_queue(ZE, native, context=context, ownership="transfer")
    assert queue.device is device
    queue.host_task(lambda: 1 / 0)
    queue.wait()
    assert [type(error) for error in errors] == [ZeroDivisionError]


def test_a_list_tells_its_device_and_a_command_queue_does_not(ze, shared):
    commands = ze.queue("list", shared.handle, ze.devices[1])
    with pytest.raises(xq.ArgumentError, match="belongs to the device"):
        xq.make_queue(ZE, commands, context=shared.context, device=shared.devices[0])
    queue = xq.make_queue(ZE, commands, context=shared.context, ownership="transfer")
    assert queue.device is shared.devices[1]

    handle = ze.queue("queue", shared.handle, ze.devices[1])
    with pytest.raises(xq.ArgumentError, match="device="):
        xq.make_queue(ZE, handle, context=shared.context)
    ze.call("zeCommandQueueDestroy", handle)


@both_kinds
def test_a_queue_that_only_copies_is_refused(ze, shared, kind):
    handle = ze.queue(kind, shared.handle, ze.devices[0], ordinal=0)
    with pytest.raises(xq.ArgumentError, match="group 0, which runs no kernels.* ordinal 1"):
        xq.make_queue(ZE, handle, context=shared.context, device=shared.devices[0])
    ze.call(DESTROY[kind], handle)


@both_kinds
def test_our_commands_follow_and_precede_the_owners(ze, shared, gate, kind):
    handle = ze.queue(kind, shared.handle, ze.devices[0])
    queue = xq.make_queue(
        ZE, handle, context=shared.context, device=shared.devices[0], ownership="transfer"
    )
    x = queue.zeros(4, "int32")
    queue.parallel_for(4, increment, x).wait()
    address, lists = c_void_p(xq.get_native(x)), []

    def fill(value, count, after=None):
        if kind == "list":
            return ze.fill(handle, address, value, count, after)
        lists.append(ze.regular_list(shared.handle, ze.devices[0]))
        ze.fill(lists[-1], address, value, count, after)
        ze.call("zeCommandListClose", lists[-1])
        ze.call("zeCommandQueueExecuteCommandLists", handle, 1, byref(lists[-1]), None)

    fill(10, 4, after=gate)
    event = queue.parallel_for(4, increment, x)
    fill(7, 2)
    time.sleep(0.02)
    assert not event.done
    ze.call("zeEventHostSignal", gate)
    assert x.numpy().tolist() == [7, 7, 11, 11]
    for commands in lists:
        ze.call("zeCommandListDestroy", commands)


@both_ownerships
def test_an_event(ze, shared, check_end, ownership):
    pool = ze.pool(shared.handle)
    handle = ze.event(pool)
    event = xq.make_event(ZE, handle, context=shared.context, ownership=ownership)
    assert xq.get_native(event) == handle.value
    queues = [xq.Queue(shared.devices[1], context=shared.context), xq.Queue("level_zero:0")]
    later = [queue.marker(depends_on=[event]) for queue in queues]
    time.sleep(0.02)
    assert not any(waiter.done for waiter in (event, *later))
    ze.call("zeEventHostSignal", handle)
    for queue in queues:
        queue.wait()
    assert all(waiter.done for waiter in (event, *later))
    del event, later, queues, queue
    check_end(handle, ownership, "zeEventDestroy")
    ze.call("zeEventPoolDestroy", pool)


def test_others_can_wait_for_our_event(ze, shared):
    queue = xq.Queue(shared.devices[0], context=shared.context)
    x = queue.zeros(3, "int32", kind="host")
    address = xq.get_native(x)
    event = queue.parallel_for(3, increment, x)
    ze.wait(c_void_p(xq.get_native(event)))
    assert list((ctypes.c_int32 * 3).from_address(address)) == [1, 1, 1]


@both_ownerships
def test_a_module_and_its_kernel(ze, shared, check_end, spirv, ownership):
    context = ze.context()
    wrapped = xq.make_context(ZE, context, devices=shared.devices[:1], ownership="transfer")
    module = ze.module(context, ze.devices[0], spirv)
    handle = ze.kernel(module, "scale")
    program = xq.make_program(ZE, module, context=wrapped, ownership=ownership)
    kernel = xq.make_kernel(ZE, handle, program=program, ownership=ownership)
    assert (xq.get_native(program), xq.get_native(kernel)) == (module.value, handle.value)
    queue = xq.Queue(shared.devices[0], context=wrapped)
    x = queue.array(np.arange(100, dtype="float32"))
    y = queue.zeros(100, "float32")
    with pytest.raises(xq.ArgumentError, match="takes 4 arguments"):
        queue.parallel_for(100, kernel, y, x).wait()
    queue.parallel_for(100, kernel, y, x, np.float32(3), np.int32(100))
    assert y.numpy().tolist() == list(range(0, 300, 3))
    queue.wait()
    del program, kernel, queue, x, y
    check_end(handle, ownership, "zeKernelDestroy")
    check_end(module, ownership, "zeModuleDestroy")


def test_a_program_from_spirv(spirv):
    queue = xq.Queue("level_zero:0")
    program = xq.build_program(queue.context, spirv)
    x = queue.array(np.arange(1000, dtype="float32"))
    y = queue.zeros(1000, "float32")
    queue.parallel_for(1000, program["scale"], y, x, 0.5, 1000)
    np.testing.assert_array_equal(y.numpy(), np.arange(1000) / 2)

    total = queue.zeros(1, "int64")
    queue.single_task(program["widen"], -3, 2**40, 500, total)
    assert total.item() == 2**40 + 497

    places = queue.zeros(16, "int32")
    queue.parallel_for(xq.NDRange(16, 8), program["places"], places)
    assert places.numpy().tolist() == [*range(8)] * 2

    with pytest.raises(xq.ArgumentError, match=r"groups of \(8, 1, 1\)"):
        queue.parallel_for(xq.NDRange(16, 4), program["places"], places).wait()
    with pytest.raises(xq.ArgumentError):
        queue.parallel_for(1000, program["scale"], y, 1.0, 0.5, 1000)
    with pytest.raises(xq.ArgumentError, match="local memory: give its size as local_bytes"):
        queue.parallel_for(1, program["stage"], places).wait()
    with pytest.raises(KeyError):
        program["absent"]


def test_a_local_pointer_takes_the_launchs_local_bytes(spirv):
    queue = xq.Queue("level_zero:0")
    program, out = xq.build_program(queue.context, spirv), queue.zeros(8, "int32")
    queue.parallel_for(1, program["stage"], out, local_bytes=4)
    assert out.numpy()[0] == 1
    with pytest.raises(xq.ArgumentError, match="give it one `local` pointer"):
        queue.parallel_for(xq.NDRange(8, 8), program["places"], out, local_bytes=4).wait()


@both_kinds
def test_a_native_command_lies_between_its_neighbours(ze, shared, gate, kind):
    device = shared.devices[0]
    if kind == "list":
        queue = xq.Queue(device, context=shared.context)
    else:
        handle = ze.queue(kind, shared.handle, ze.devices[0])
        queue = xq.make_queue(
            ZE, handle, context=shared.context, device=device, ownership="transfer"
        )
    commands = ze.regular_list(shared.handle, ze.devices[0])

    def fill(ih, data):
        assert ih.get_native_context() == shared.handle.value
        assert ih.get_native_device() == ze.devices[0].value
        native = ih.get_native_queue()
        assert type(native).__name__ == f"ze_command_{kind}_handle_t"
        target = c_void_p(native) if kind == "list" else commands
        ze.fill(target, c_void_p(ih.get_native_mem(data)), 40, 2, after=gate)
        if kind == "queue":
            ze.call("zeCommandListClose", commands)
            ze.call("zeCommandQueueExecuteCommandLists", c_void_p(native), 1, byref(commands), None)

    buffer = xq.Buffer(np.zeros(4, "int32"))
    queue.parallel_for(4, increment, buffer)
    event = queue.native_command(fill, buffer.read_write())
    queue.parallel_for(4, increment, buffer)
    time.sleep(0.02)
    assert not event.done
    ze.call("zeEventHostSignal", gate)
    assert buffer.numpy().tolist() == [41, 41, 2, 2]
    ze.call("zeCommandListDestroy", commands)


def test_memory_that_others_allocated(ze, shared):
    first, second = (xq.Queue(device, context=shared.context) for device in shared.devices)
    address = ze.device_memory(shared.handle, ze.devices[0], 64)
    with pytest.raises(xq.ArgumentError, match="ends after 64"):
        xq.make_array(ZE, address, (17,), "int32", queue=first)
    with pytest.raises(xq.ArgumentError, match="another device"):
        xq.make_array(ZE, address, (16,), "int32", queue=second)
    with pytest.raises(xq.ArgumentError, match="not memory of this"):
        xq.make_array(ZE, address, (16,), "int32", queue=xq.Queue("level_zero:0"))
    x = xq.make_array(ZE, address, (16,), "int32", queue=first, ownership="transfer")
    first.fill(x, 5)
    first.parallel_for(16, increment, x)
    assert x.numpy().tolist() == [6] * 16


class Producer:
    """Another library's array, which shows nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize("index", [0, 1])
def test_dlpack(index):
    queue = xq.Queue(f"level_zero:{index}")
    x = queue.zeros(6, "int32")
    assert x.__dlpack_device__() == (14, index)
    view = queue.asarray(Producer(x[::2]), copy=False)
    assert xq.get_native(view) == xq.get_native(x)
    queue.parallel_for(3, increment, Producer(x[::2])).wait()
    assert x.numpy().tolist() == [1, 0] * 3


class Tensor(ctypes.Structure):
    """DLPack's DLTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(Tensor))
def describe(array, tensor):
    tensor[0] = array.tensor
    return 0


@ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.POINTER(c_void_p))
def tell_no_stream(kind, number, stream):
    stream[0] = None
    return 0


class XpuTensor:
    """Four int32s, shown as PyTorch shows an XPU tensor: by an exchange table with no stream."""

    _name = b"dlpack_exchange_api"
    _table = (c_void_p * 7)(
        1, 0, 0, 0, 0, ctypes.cast(describe, c_void_p), ctypes.cast(tell_no_stream, c_void_p)
    )
    __dlpack_c_exchange_api__ = ctypes.PYFUNCTYPE(
        ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p
    )(("PyCapsule_New", ctypes.pythonapi))(_table, _name, None)

    def __init__(self, address, index):
        self.tensor = Tensor(address, (14, index), 1, (0, 32, 1, 0), (ctypes.c_int64 * 1)(4))


def test_a_tensor_whose_exchange_table_gives_no_stream():
    queue = xq.Queue("level_zero:1")
    x = queue.array(np.arange(4, dtype="int32"))
    queue.wait()
    tensor, out = XpuTensor(xq.get_native(x), 1), np.zeros(4, "int32")
    for _ in range(2):
        queue.parallel_for(4, increment, tensor)
    queue.copy(out, tensor).wait()
    assert out.tolist() == queue.asarray(tensor).numpy().tolist() == [2, 3, 4, 5]
    assert xq.queue_for(tensor).device is queue.device


def test_a_tensor_that_the_device_cannot_reach_is_refused_after_one_that_it_can():
    queue, other = xq.Queue("level_zero:1"), xq.Queue("level_zero:0")
    x, elsewhere, on_host = queue.empty(4, "int32"), other.empty(4, "int32"), np.zeros(4, "int32")
    for address, message in (
        (on_host.ctypes.data, "not memory of this Level Zero context"),
        (xq.get_native(elsewhere), "another device"),
    ):
        for command in (
            lambda tensor: queue.parallel_for(4, increment, tensor),
            lambda tensor: queue.fill(tensor, 0),
            lambda tensor: queue.copy(queue.empty(4, "int32"), tensor),
        ):
            command(XpuTensor(xq.get_native(x), 1)).wait()
            with pytest.raises(xq.ArgumentError, match=message):
                command(XpuTensor(address, 1)).wait()


def test_handles_of_another_context_are_refused(ze, shared, gate, spirv):
    queue = xq.Queue("level_zero:0")
    with pytest.raises(xq.ArgumentError, match="event belongs to the context"):
        xq.make_event(ZE, gate, context=queue.context)
    program = xq.build_program(queue.context, spirv)
    with pytest.raises(xq.ArgumentError, match="module belongs to the context"):
        xq.make_program(ZE, xq.get_native(program), context=shared.context)
    twin = xq.build_program(queue.context, spirv)
    with pytest.raises(xq.ArgumentError, match="kernel belongs to the module"):
        xq.make_kernel(ZE, xq.get_native(program["scale"]), program=twin)


def test_dlpack_memory_of_another_context_needs_a_queue_on_that_context(shared):
    theirs = xq.Queue(shared.devices[0], context=shared.context)
    x = theirs.zeros(6, "int32")
    queue = xq.Queue("level_zero:0")
    for command in (
        lambda: queue.parallel_for(6, increment, Producer(x)),
        lambda: queue.fill(Producer(x), 7),
        lambda: queue.copy(np.empty(6, "int32"), Producer(x)),
    ):
        with pytest.raises(xq.ArgumentError, match="not memory of this Level Zero context"):
            command().wait()
    theirs.parallel_for(6, increment, Producer(x)).wait()
    assert x.numpy().tolist() == [1] * 6


def test_memory_that_was_lent_is_freed_after_the_borrowers_commands(run_python):
    code = """
import ctypes, os, threading
import crossqueue as xq
from native import Native
ze, queue = Native(), xq.Queue("level_zero:0")
context = ctypes.c_void_p(xq.get_native(queue.context))
commands, gate = ze.queue("list", context, ze.devices[0]), ze.event(ze.pool(context))
x = queue.empty(4, "int32")
address = ctypes.c_void_p(xq.get_native(x))
ze.fill(commands, address, 1, 4, after=gate)
del x
threading.Timer(0.2, ze.call, ["zeEventHostSignal", gate]).start()
queue.context.trim()
print(ze.is_allocated(context, address), flush=True)
os._exit(0)
"""
    result = run_python(code, ZE_RIG_BLOCKING_FREE="1")
    assert result.stdout == "False\n", result.stderr


def test_a_buffer_moves_between_both_devices_and_the_host():
    data = np.arange(1000, dtype="int32")
    with xq.Buffer(data) as buffer:
        for selector in ("level_zero:0", "host", "level_zero:1", "level_zero:0", "host"):
            xq.Queue(selector).parallel_for(1000, increment, buffer)
    assert data.tolist() == list(range(5, 1005))


def test_wrong_handles_never_reach_the_driver(ze, shared):
    queue = xq.Queue("level_zero:0")
    commands = ze.queue("list", shared.handle, ze.devices[0])
    regular = ze.regular_list(shared.handle, ze.devices[0])
    native_queue, context = xq.get_native(queue), shared.context
    for message, call in {
        "null": lambda: xq.make_event(ZE, 0, context=context),
        "not a Level Zero driver": lambda: xq.make_platform(ZE, 4096),
        "not a GPU of": lambda: xq.make_device(ZE, ze.driver),
        "devices=": lambda: xq.make_context(ZE, 4096),
        "context=": lambda: xq.make_event(ZE, 4096),
        "is a ze_command_list_handle_t": lambda: xq.make_event(ZE, native_queue, context=context),
        "may be a command queue or": lambda: xq.make_queue(ZE, commands.value, context=context),
        "not immediate": lambda: xq.make_queue(ZE, regular, context=context),
        "belongs to the context": lambda: xq.make_queue(ZE, commands, context=queue.context),
    }.items():
        with pytest.raises(xq.ArgumentError, match=message):
            call()
    ze.call("zeCommandListDestroy", commands)
    ze.call("zeCommandListDestroy", regular)


def test_a_duration_is_right_when_the_clock_wraps_within_it(run_python):
    code = """
import ctypes, os, time
import crossqueue as xq
from native import Native
ze, queue = Native(), xq.Queue("level_zero:0", profiling=True)
gate = ze.event(ze.pool(ctypes.c_void_p(xq.get_native(queue.context))))
start = time.monotonic()
held = lambda ih: ze.barrier(ctypes.c_void_p(ih.get_native_queue()), after=gate)
event = queue.native_command(held)
time.sleep(0.5)
ze.call("zeEventHostSignal", gate)
print(0.1 < event.duration <= time.monotonic() - start, flush=True)
os._exit(0)
"""
    result = run_python(code, ZE_RIG_CLOCK_WRAPS_MS="50")
    assert result.stdout == "True\n", result.stderr
