"""Handles to and from the driver: who destroys them, when, and which ones are refused."""

import ctypes
import weakref

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("cuda")

PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry nothing() { ret; }
"""
ONE = xq.NDRange(1, 1)
NON_BLOCKING = 1


class Stream:
    destroy = "cuStreamDestroy"

    def create(self, cu):
        return cu.cuStreamCreate(NON_BLOCKING)

    def wrap(self, handle, queue, **options):
        return xq.make_queue("cuda", handle, **options)

    def use(self, wrapper, queue, after):
        return wrapper.marker(depends_on=[after])

    def check(self, cu, handle):
        cu.cuStreamSynchronize(handle)


class Event:
    destroy = "cuEventDestroy"

    def create(self, cu):
        return cu.cuEventCreate(0)

    def wrap(self, handle, queue, **options):
        return xq.make_event("cuda", handle, **options)

    def use(self, wrapper, queue, after):
        return queue.marker(depends_on=[wrapper])

    def check(self, cu, handle):
        cu.cuEventQuery(handle)


class Module:
    destroy = "cuModuleUnload"

    def create(self, cu):
        module = cu.cuModuleLoadData(PTX)
        cu.cuModuleGetFunction(module, b"nothing")
        return module

    def wrap(self, handle, queue, **options):
        return xq.make_program("cuda", handle, **options)

    def use(self, wrapper, queue, after):
        return queue.parallel_for(ONE, wrapper["nothing"])

    def check(self, cu, handle):
        cu.cuModuleGetFunction(handle, b"nothing")


class Memory:
    destroy = "cuMemFree"

    def create(self, cu):
        return cu.cuMemAlloc(64)

    def wrap(self, handle, queue, **options):
        return xq.make_array("cuda", handle, 16, "float32", queue=queue, **options)

    def use(self, wrapper, queue, after):
        return queue.fill(wrapper, 0)

    def check(self, cu, handle):
        cu.cuMemsetD8Async(handle, 0, 64, 0)
        cu.cuStreamSynchronize(0)


class PinnedMemory(Memory):
    destroy = "cuMemFreeHost"

    def create(self, cu):
        return cu.cuMemHostAlloc(64, 0)


class ManagedMemory(Memory):
    def create(self, cu):
        return cu.cuMemAllocManaged(64, 1)


class BufferMemory(Memory):
    def wrap(self, handle, queue, **options):
        return xq.make_buffer("cuda", handle, 16, "float32", queue=queue, **options)

    def use(self, wrapper, queue, after):
        # A buffer that was written would wait when it is dropped.
        return queue.copy(queue.empty(16, "float32"), wrapper)


each_kind = pytest.mark.parametrize(
    "kind",
    [Stream(), Event(), Module(), Memory(), PinnedMemory(), ManagedMemory(), BufferMemory()],
    ids=lambda kind: type(kind).__name__,
)


@each_kind
def test_a_kept_handle_outlives_its_wrapper(kind, cu, queue, primary, spy, collect):
    handle = kind.create(cu)
    destroyed = spy(kind.destroy)
    kind.use(kind.wrap(handle, queue), queue, queue.marker()).wait()
    queue.wait()
    assert not collect(lambda: int(handle) in destroyed, seconds=0.1)
    kind.check(cu, handle)
    getattr(cu, kind.destroy)(handle)


@each_kind
def test_a_transferred_handle_goes_once_after_its_work(kind, cu, queue, gate, spy, collect):
    handle = kind.create(cu)
    destroyed = spy(kind.destroy)
    wrapper = kind.wrap(handle, queue, ownership="transfer")
    gate.hold(xq.get_native(queue))
    event = kind.use(wrapper, queue, queue.marker())
    del wrapper
    assert not collect(lambda: int(handle) in destroyed, seconds=0.05)
    assert gate.closed
    assert not event.done

    gate.open()
    event.wait()
    queue.wait()
    del event
    assert collect(lambda: int(handle) in destroyed)
    assert destroyed.count(int(handle)) == 1


@each_kind
def test_a_second_transfer_is_refused(kind, cu, queue, primary):
    handle = kind.create(cu)
    first = kind.wrap(handle, queue, ownership="transfer")
    with pytest.raises(xq.ArgumentError, match="transfer"):
        kind.wrap(handle, queue, ownership="transfer")
    kind.use(first, queue, queue.marker()).wait()


@pytest.mark.parametrize("ownership", ["keep", "transfer"])
def test_a_context_is_destroyed_only_if_transferred(ownership, cu, device, new_gate, spy, collect):
    handle = cu.new_context(device)
    destroyed = spy("cuCtxDestroy")
    queue = xq.Queue(context=xq.make_context("cuda", handle, ownership=ownership))
    assert xq.get_native(queue.context) == [int(handle)]
    array = queue.zeros(4, "int32")
    with cu.pushed(handle):
        gate = new_gate()
        gate.hold(xq.get_native(queue))
    event = queue.fill(array, 0)
    del queue, array
    assert not collect(lambda: bool(destroyed), seconds=0.05)
    assert gate.closed

    gate.open()
    event.wait()
    del event
    if ownership == "keep":
        assert not collect(lambda: bool(destroyed), seconds=0.1)
        with cu.pushed(handle):
            cu.cuMemAlloc(64)
        cu.cuCtxDestroy(handle)
    assert collect(lambda: bool(destroyed))
    assert destroyed == [int(handle)]


@pytest.mark.parametrize("dropped", ["before", "after"])
def test_a_kept_context_may_be_destroyed_by_its_owner(dropped, cu, device, spy, collect, capfd):
    def use(handle):
        queue = xq.Queue(context=xq.make_context("cuda", handle))
        x = queue.full(4, 7, "int32")
        queue.parallel_for(ONE, xq.build_program(queue.context, PTX)["nothing"])
        assert x.numpy().tolist() == [7] * 4
        queue.wait()
        return queue, x

    handle = cu.new_context(device)
    old = use(handle)
    if dropped == "before":
        del old
        collect(seconds=0.05)
    cu.cuCtxDestroy(handle)

    # The new context, and its memory, are likely to get the old ones' addresses.
    handle = cu.new_context(device)
    queue, x = use(handle)
    pointer, freed = xq.get_native(x), spy("cuMemFree")
    old = None
    assert not collect(lambda: pointer in freed, seconds=0.05)
    assert x.numpy().tolist() == [7] * 4
    cu.cuCtxDestroy(handle)
    del queue, x
    collect(seconds=0.05)
    assert capfd.readouterr().err == ""


@each_kind
def test_an_owner_lives_until_the_work_has_ended(kind, cu, queue, gate, collect):
    class Owner:
        pass

    owner = Owner()
    alive = weakref.ref(owner)
    wrapper = kind.wrap(kind.create(cu), queue, owner=owner)
    gate.hold(xq.get_native(queue))
    kind.use(wrapper, queue, queue.marker())
    del wrapper, owner
    assert not collect(lambda: alive() is None, seconds=0.03)
    gate.open_soon()
    assert collect(lambda: alive() is None)


def test_the_primary_context_cannot_be_transferred(primary):
    with pytest.raises(xq.ArgumentError, match="transfer"):
        xq.make_context("cuda", primary, ownership="transfer")


@pytest.mark.parametrize("ownership", ["keep", "transfer"])
def test_a_kernel_keeps_its_module(ownership, cu, queue, primary, spy, collect):
    module = cu.cuModuleLoadData(PTX)
    function = cu.cuModuleGetFunction(module, b"nothing")
    unloaded = spy("cuModuleUnload")
    program = xq.make_program("cuda", module, ownership="transfer")
    kernel = xq.make_kernel("cuda", function, program=program, ownership=ownership)
    del program
    assert not collect(lambda: int(module) in unloaded, seconds=0.05)
    assert xq.get_native(kernel) == int(function)
    queue.parallel_for(ONE, kernel).wait()
    queue.wait()
    del kernel
    assert collect(lambda: int(module) in unloaded)


def test_native_handles_are_the_drivers_own(cu, device, queue, primary):
    assert xq.get_native(device) == int(cu.cuCtxGetDevice())
    assert int(cu.cuStreamGetCtx(int(xq.get_native(queue)))) == primary
    event = queue.marker()
    event.wait()
    cu.cuEventQuery(int(xq.get_native(event)))
    assert xq.make_device("cuda", cu.cuCtxGetDevice()) is device
    assert xq.make_platform("cuda", xq.get_native(device.platform)) is device.platform
    assert xq.make_context("cuda", primary) == device.default_context
    assert xq.make_queue("cuda", ctypes.c_void_p(xq.get_native(queue))) == queue
    assert queue.__cuda_stream__() == (0, xq.get_native(queue))


@pytest.mark.parametrize("handle", [0, 1, 2])
def test_default_streams_work_and_are_never_destroyed(handle, primary, spy, collect):
    destroyed = spy("cuStreamDestroy")
    queue = xq.make_queue("cuda", handle, ownership="transfer")
    assert xq.get_native(queue.context) == [primary]
    assert queue.array(np.arange(3)).numpy().tolist() == [0, 1, 2]
    del queue
    assert not collect(lambda: not {0, 1, 2}.isdisjoint(destroyed), seconds=0.05)


def test_the_default_stream_is_the_current_contexts(cu, primary, foreign):
    ours = xq.make_queue("cuda", 0)
    with cu.pushed(foreign):
        theirs = xq.make_queue("cuda", 0)
    assert xq.get_native(theirs.context) == [foreign]
    assert theirs != ours
    assert xq.make_queue("cuda", 1) == ours


@pytest.mark.parametrize("make", [xq.make_context, xq.make_event, xq.make_program])
def test_a_null_handle_is_refused(make, device):
    with pytest.raises(xq.ArgumentError, match="null"):
        make("cuda", 0)


@pytest.mark.parametrize("make", [xq.make_context, xq.make_queue, xq.make_event, xq.make_program])
def test_what_is_plainly_no_handle_is_refused(make, cu, queue, primary):
    array = queue.zeros(4, "int32")
    for value in (-1, 7, 2**64 + 4096, 0x10001, int(xq.get_native(array))):
        with pytest.raises(xq.ArgumentError):
            make("cuda", value)


def test_a_handle_of_another_kind_is_refused(cu, device, queue, primary):
    with pytest.raises(xq.ArgumentError, match="stream.*wrong kind: event"):
        xq.make_queue("cuda", cu.cuEventCreate(0))
    with pytest.raises(xq.ArgumentError, match="event.*wrong kind: stream"):
        xq.make_event("cuda", xq.get_native(queue))
    with pytest.raises(xq.ArgumentError, match="stream.*wrong kind: device"):
        xq.make_queue("cuda", xq.get_native(device))
    with pytest.raises(xq.ArgumentError, match="module.*wrong kind: context"):
        xq.make_program("cuda", primary)
    with pytest.raises(xq.ArgumentError, match="no device 999"):
        xq.make_device("cuda", 999)
    with pytest.raises(xq.BackendMismatchError):
        xq.get_native(queue, "host")


def test_a_bare_number_of_another_kind_is_refused(cu, queue, primary, foreign):
    event, program = queue.marker(), xq.build_program(queue.context, PTX)
    stream, module = int(xq.get_native(queue)), int(xq.get_native(program))
    for make, value, message in [
        (xq.make_queue, int(primary), "wrong kind: context"),
        (xq.make_queue, module, "wrong kind: module"),
        (xq.make_event, stream, "wrong kind: stream"),
        (xq.make_event, module, "wrong kind: module"),
        (xq.make_program, int(xq.get_native(event)), "wrong kind: event"),
        (xq.make_context, int(cu.cuStreamCreate(NON_BLOCKING)), "no live cuda context"),
        (xq.make_context, int(cu.cuEventCreate(0)), "no live cuda context"),
        (xq.make_event, 0x10000, "nothing is at that address"),
    ]:
        with pytest.raises(xq.ArgumentError, match=message):
            make("cuda", value)
    with cu.pushed(foreign), pytest.raises(xq.ArgumentError, match="wrong kind: context"):
        xq.make_queue("cuda", foreign)


def test_our_own_module_tells_its_context(cu, queue, foreign):
    program = xq.build_program(queue.context, PTX)
    with cu.pushed(foreign):
        assert xq.make_program("cuda", xq.get_native(program)).context == queue.context
    with pytest.raises(xq.ArgumentError, match="module.*belongs to the context"):
        xq.make_program("cuda", xq.get_native(program), context=xq.make_context("cuda", foreign))


class Mislabelled:
    """Says that it is in the GPU's memory, but the driver has never heard of it."""

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, **options):
        capsule = np.zeros(4, "int32").__dlpack__()
        contents = ctypes.pythonapi["PyCapsule_GetPointer"]
        contents.restype = ctypes.POINTER(ctypes.c_uint64)
        contents(ctypes.py_object(capsule), b"dltensor")[1] = 2
        return capsule


@xq.kernel
def clear(i, x):
    x[i] = 0


def test_an_array_that_the_driver_does_not_know_is_refused(queue):
    ours = queue.empty(4, "int32")
    for act in (
        lambda x: queue.parallel_for(4, clear, x),
        lambda x: queue.copy(ours, x),
        lambda x: queue.fill(x, 0),
    ):
        with pytest.raises(xq.ArgumentError, match="not memory that NVIDIA CUDA allocated"):
            act(Mislabelled())


def test_a_stream_of_another_context_is_refused(cu, device, foreign):
    with cu.pushed(foreign):
        stream = cu.cuStreamCreate(NON_BLOCKING)
    with pytest.raises(xq.ArgumentError, match=f"belongs to the context {foreign:#x}"):
        xq.make_queue("cuda", stream, context=device.default_context)
    assert xq.get_native(xq.make_queue("cuda", stream).context) == [foreign]


def test_a_function_of_another_module_is_refused(cu, device, primary):
    function = cu.cuModuleGetFunction(cu.cuModuleLoadData(PTX), b"nothing")
    other = xq.build_program(device.default_context, PTX)
    with pytest.raises(xq.ArgumentError, match="belongs to the module"):
        xq.make_kernel("cuda", function, program=other)


def test_memory_is_checked_against_its_allocation(cu, queue, primary):
    pointer = int(cu.cuMemAlloc(64))
    assert xq.make_array("cuda", pointer + 32, 8, "int32", queue=queue).shape == (8,)
    with pytest.raises(xq.ArgumentError, match="needs 36 bytes.*ends after 32"):
        xq.make_array("cuda", pointer + 32, 9, "int32", queue=queue)
    pageable = np.zeros(8)
    with pytest.raises(xq.ArgumentError, match="cannot reach"):
        xq.make_array("cuda", pageable.ctypes.data, 8, "float64", queue=queue)
    with pytest.raises(xq.ArgumentError, match="null"):
        xq.make_array("cuda", 0, 8, "float64", queue=queue)
