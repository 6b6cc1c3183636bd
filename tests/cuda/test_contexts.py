"""The thread's current context is never changed, and the primary one is retained once."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("cuda")

PTX = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry nothing() { ret; }"


@xq.kernel
def double(i, x):
    x[i] *= 2


async def awaited(event):
    await event


def public_calls(cu, device):
    """Make every kind of call, and stop after each to give its name."""
    context = xq.Context([device])
    yield "Context"
    queue = xq.Queue(device, profiling=True)
    loose = xq.Queue(device, context=context, in_order=False)
    yield "Queue"
    for kind in ("host", "shared", "device"):
        array = queue.full(8, 1.5, "float64", kind=kind)
        yield f"full({kind})"
    event = queue.parallel_for(8, double, array)
    yield "parallel_for"
    event.wait()
    assert event.done
    assert event.duration >= 0
    yield "Event"

    asyncio.run(awaited(queue.fill(array, 0)))
    yield "await"
    queue.copy(array, np.arange(8.0))
    yield "copy"
    array.numpy()
    array[0].item()
    yield "numpy"
    array.__dlpack__(stream=1)
    assert array.__cuda_array_interface__["shape"] == (8,)
    yield "export"
    queue.asarray(array)
    xq.queue_for(array)
    yield "import"
    with xq.Buffer(np.ones(8)) as buffer:
        loose.parallel_for(8, double, buffer)
        yield "a buffer"
        with buffer.host_access():
            yield "host_access"
        queue.host_task(np.sum, buffer.read())
        yield "host_task"
        queue.wait()
    yield "write-back"

    inside = []
    queue.native_command(lambda ih: inside.append(cu.current())).wait()
    queue.host_task(lambda ih: inside.append(cu.current()), interop=True).wait()
    assert inside == xq.get_native(queue.context) * 2
    yield "native_command"
    with pytest.raises(ZeroDivisionError):
        queue.native_command(lambda ih: 1 / 0).wait()
    yield "a failed native_command"
    with queue.record() as graph:
        queue.parallel_for(8, double, array)
        yield "recording"
    graph.launch().wait()
    yield "graph"

    program = xq.build_program(queue.context, PTX)
    yield "build_program"
    kernel = program["nothing"]
    queue.parallel_for(xq.NDRange(1, 1), kernel).wait()
    yield "a native kernel"
    with pytest.raises(xq.CompileError):
        xq.build_program(queue.context, ".version 7.0\nnonsense")
    yield "a failed build_program"
    with pytest.raises(xq.OutOfMemoryError):
        queue.empty(device.memory_bytes - 4096, "uint8")
    yield "a failed allocation"

    xq.make_platform("cuda", xq.get_native(device.platform))
    xq.make_device("cuda", xq.get_native(device))
    xq.make_context("cuda", xq.get_native(queue.context)[0])
    yield "make_context"
    for stream in (xq.get_native(queue), 0, 2):
        xq.make_queue("cuda", stream).marker().wait()
        yield f"make_queue({stream})"
    assert xq.has_native_event(event)
    xq.make_event("cuda", xq.get_native(event)).wait()
    yield "make_event"
    adopted = xq.make_program("cuda", xq.get_native(program), context=queue.context)
    xq.make_kernel("cuda", xq.get_native(kernel), program=adopted)
    yield "make_kernel"
    xq.make_array("cuda", xq.get_native(array), 8, "float64", queue=queue)
    xq.make_buffer("cuda", xq.get_native(array), 8, "float64", queue=queue).numpy()
    yield "make_array"
    with xq.scoped_context(queue):
        assert [cu.current()] == xq.get_native(queue.context)
    yield "scoped_context"
    del array, graph, program, adopted, kernel
    queue.wait()
    queue.context.trim()
    yield "trim"


@contextlib.contextmanager
def only(cu, contexts):
    """Give the thread exactly this stack of contexts, and check that it is whole at the end."""
    earlier = []
    while cu.current():
        earlier.append(cu.cuCtxPopCurrent())
    for context in contexts:
        cu.cuCtxPushCurrent(context)
    try:
        yield
    finally:
        left = []
        while cu.current():
            left.append(int(cu.cuCtxPopCurrent()))
        for context in reversed(earlier):
            cu.cuCtxPushCurrent(context)
    assert left[::-1] == contexts


@pytest.mark.parametrize("thread", ["main", "new"])
@pytest.mark.parametrize("current", ["none", "primary", "foreign"])
def test_no_call_changes_the_current_context(current, thread, cu, device, foreign):
    primary = int(xq.get_native(device.default_context)[0])
    stack = {"none": [], "primary": [primary], "foreign": [primary, foreign]}[current]

    def check():
        with only(cu, stack):
            wanted = cu.current()
            for name in public_calls(cu, device):
                assert cu.current() == wanted, name

    if thread == "main":
        check()
    else:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(check).result()


def test_scopes_nest_and_restore_on_any_exit(cu, device, foreign):
    [primary] = xq.get_native(device.default_context)
    with only(cu, []):
        with xq.scoped_context(device):
            with pytest.raises(KeyError), xq.scoped_context(xq.make_context("cuda", foreign)):
                assert cu.current() == foreign
                raise KeyError
            assert cu.current() == primary
            with xq.scoped_context(device):
                cu.cuCtxSetCurrent(foreign)
            assert cu.current() == primary
            cu.cuCtxPushCurrent(foreign)
        assert cu.current() == 0


def test_the_per_thread_stream_stays_on_its_thread(device):
    queue = xq.make_queue("cuda", 2, device=device)
    queue.marker().wait()
    with ThreadPoolExecutor(1) as pool, pytest.raises(xq.Error, match="thread"):
        pool.submit(queue.marker).result()


def test_contexts_wait_for_each_other_on_the_device(queue, foreign, gate):
    other = xq.Queue(context=xq.make_context("cuda", foreign))
    other.marker().wait()
    gate.hold(xq.get_native(queue))
    called = []
    event = other.native_command(called.append, depends_on=[queue.marker()])
    assert called
    assert not event.done
    assert gate.closed
    gate.open()
    event.wait()


def test_the_primary_context_is_retained_late_and_once(device, run_script):
    run_script("""
        import ctypes, gc
        from cuda.bindings import driver
        import crossqueue as xq

        def create():
            shape = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int)
            context = ctypes.c_void_p()
            shape(driver.cuGetProcAddress(b"cuCtxCreate", 3020, 0)[1])(ctypes.byref(context), 0, 0)
            return context.value

        def active():
            return driver.cuDevicePrimaryCtxGetState(0)[2]

        device = xq.devices("cuda")[0]
        assert device.name and not active()

        own = create()
        xq.Queue(context=xq.make_context("cuda", own)).zeros(4, "int32").numpy()
        assert not active()
        driver.cuCtxPopCurrent()

        # Telling a context from the primary one must not leave the latter retained.
        driver.cuDevicePrimaryCtxRetain(0)
        another = create()
        xq.make_context("cuda", another)
        driver.cuCtxPopCurrent()
        _, primary = driver.cuDevicePrimaryCtxRetain(0)

        for _ in range(20):
            queue = xq.Queue(context=xq.Context([device]))
            xq.make_context("cuda", primary)
            with xq.scoped_context(device):
                xq.make_queue("cuda", 0).marker().wait()
            queue.native_command(lambda ih: ih.get_native_context()).wait()
            del queue
            gc.collect()

        # The context is about to go, so nothing may be left to release in the background.
        for _ in range(2):
            device.default_context.trim()
            gc.collect()
        device.default_context.trim()
        for _ in range(2):
            driver.cuDevicePrimaryCtxRelease(0)
        assert active(), "crossqueue released more than it retained"
        driver.cuDevicePrimaryCtxRelease(0)
        assert not active(), "crossqueue holds more than one retain"

        # The context is gone, so nothing may run at exit.
        import os
        os._exit(0)
    """)


def test_threads_take_turns_on_one_stream(queue):
    x = queue.zeros(8, "float64")
    inside, overlaps = [], []

    def command(ih):
        inside.append(None)
        time.sleep(0)
        overlaps.append(len(inside) > 1)
        inside.pop()

    def submit(_):
        # Each thread has its own wrapper, so only the stream itself keeps them apart.
        own = xq.make_queue("cuda", xq.get_native(queue), async_handler=lambda errors: None)
        for _ in range(200):
            own.parallel_for(8, double, x)
            own.native_command(command)
        own.wait()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(submit, range(6)))
    assert overlaps == [False] * 1200
