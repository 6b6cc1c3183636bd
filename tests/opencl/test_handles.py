"""pyopencl's objects as handles, and what is refused."""

import ctypes
import gc
import itertools
import os
import runpy
from pathlib import Path

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._commands import eventually, increment

pytestmark = pytest.mark.backend("opencl")

KINDS = ["platform", "device", "context", "queue", "event", "program", "kernel"]


def make(kind, handle, theirs):
    options = {"program": xq.make_program("opencl", theirs.program)} if kind == "kernel" else {}
    return getattr(xq, f"make_{kind}")("opencl", handle, **options)


@pytest.mark.filterwarnings("ignore:Non-empty compiler output")
def test_the_example(device, monkeypatch, capsys):
    monkeypatch.setenv("CROSSQUEUE_DEVICE_SELECTOR", device.selector)
    runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/opencl_pyopencl.py"))
    assert device.platform.name in capsys.readouterr().out


@pytest.mark.parametrize("kind", KINDS)
def test_each_object_makes_the_round_trip(kind, theirs):
    native = getattr(theirs, kind)
    for given in (native, native.int_ptr, ctypes.c_void_p(native.int_ptr)):
        assert xq.get_native(make(kind, given, theirs)) == native.int_ptr


def test_their_kernel_runs_on_their_queue_and_memory(theirs, device):
    q = xq.make_queue("opencl", theirs.queue)
    assert q.device is device and q.context == xq.make_context("opencl", theirs.context)
    x = xq.make_array("opencl", theirs.svm, 16, "int32", queue=q)
    q.fill(x, 5)
    q.parallel_for(16, make("kernel", theirs.kernel, theirs), x, np.int32(2))
    q.parallel_for(16, increment, x)
    assert x.numpy().tolist() == [8] * 16


def test_an_object_of_another_kind_is_refused(theirs):
    for wanted, kind in itertools.product(KINDS, [*KINDS, "buffer", "svm"]):
        native = getattr(theirs, kind)
        address = native.svm_ptr if kind == "svm" else native.int_ptr
        for given in (native, address) if wanted != kind else ():
            with pytest.raises(xq.ArgumentError, match="cl_"):
                make(wanted, given, theirs)


def test_what_is_no_object_is_not_followed(theirs):
    data = np.full(512, 8, "int64")
    for kind, address in itertools.product(KINDS, (1, 4096, 2**63, data.ctypes.data)):
        with pytest.raises(xq.ArgumentError, match="is no cl_"):
            make(kind, address, theirs)


def test_an_array_that_is_longer_than_its_allocation_is_refused(theirs):
    with pytest.raises(xq.ArgumentError, match="allocation has 64"):
        xq.make_array(
            "opencl", theirs.svm, 17, "int32", queue=xq.make_queue("opencl", theirs.queue)
        )


def test_their_programs_parameters_are_checked_though_it_keeps_no_names(cl, theirs):
    source = "kernel void k(global long *x, local long *y, long z) { *y = z; *x = *y; }"
    program = cl._cl._Program(theirs.context, source)
    program._build(b"")
    q, kernel = xq.make_queue("opencl", theirs.queue), xq.make_program("opencl", program)["k"]
    x = q.zeros(1, "int64")
    with pytest.raises(xq.ArgumentError, match="pointer|array"):
        q.single_task(kernel, np.int64(64), np.int64(3), local_bytes=8).wait()
    q.single_task(kernel, x, np.int64(3), local_bytes=8)
    assert x.item() == 3


def test_a_cl_mem_is_no_array(theirs):
    q = xq.make_queue("opencl", theirs.queue)
    for given in (theirs.buffer, theirs.buffer.int_ptr):
        with pytest.raises(xq.ArgumentError, match="cl_mem.*SVM"):
            xq.make_array("opencl", given, 4, "int32", queue=q)


@pytest.mark.parametrize("kind", ["queue", "event", "program"])
def test_an_object_of_another_context_is_refused(kind, theirs, queue):
    with pytest.raises(xq.ArgumentError, match="belongs to the context"):
        getattr(xq, f"make_{kind}")("opencl", getattr(theirs, kind), context=queue.context)


def test_what_cannot_serve_is_refused(cl, theirs, device):
    unordered = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    with pytest.raises(xq.ArgumentError, match="out of order"):
        xq.make_queue("opencl", cl.CommandQueue(theirs.context, properties=unordered))
    with pytest.raises(xq.ArgumentError, match="not been built"):
        xq.make_program("opencl", cl._cl._Program(theirs.context, "kernel void k() {}"))
    other = xq.build_program(xq.make_context("opencl", theirs.context), "kernel void add() {}")
    with pytest.raises(xq.ArgumentError, match="of this program"):
        xq.make_kernel("opencl", theirs.kernel, program=other)
    (elsewhere,) = (each for each in xq.devices("opencl") if each is not device)
    with pytest.raises(xq.ArgumentError, match="not in the context"):
        xq.make_context("opencl", theirs.context, devices=[elsewhere])


def test_an_object_of_pyopencls_cannot_be_transferred(theirs):
    with pytest.raises(xq.ArgumentError, match="releases its own handle"):
        xq.make_queue("opencl", theirs.queue, ownership="transfer")


@pytest.mark.parametrize("kind", ["event", "program", "queue"])
@pytest.mark.parametrize("ownership", ["keep", "transfer"])
def test_references_are_counted(cl, theirs, kind, ownership):
    from crossqueue_opencl.api import cl as raw

    theirs.queue.finish()
    native = getattr(theirs, kind)
    what = getattr(cl, {"queue": "command_queue"}.get(kind, kind) + "_info").REFERENCE_COUNT
    before = native.get_info(what)
    if ownership == "transfer":
        getattr(raw, f"clRetain{type(native).__name__.lstrip('_')}")(native.int_ptr)
    wrapper = getattr(xq, f"make_{kind}")("opencl", native.int_ptr, ownership=ownership)
    assert native.get_info(what) > before
    del wrapper
    assert eventually(lambda: gc.collect() >= 0 and native.get_info(what) <= before)
    assert native.get_info(what) >= 1


def test_a_kept_handle_outlives_its_makers_reference(cl, theirs):
    q = xq.make_queue("opencl", (gone := cl.CommandQueue(theirs.context)).int_ptr)
    del gone
    assert q.full(3, 7).numpy().tolist() == [7, 7, 7]


def test_a_native_command_enqueues_through_pyopencl(cl, theirs):
    def add(ih, x):
        memory = cl.SVM((ctypes.c_char * x.nbytes).from_address(ih.get_native_mem(x)))
        assert ih.get_native_context() == theirs.context.int_ptr
        theirs.kernel(
            cl.CommandQueue.from_int_ptr(ih.get_native_queue()), (4,), None, memory, np.int32(10)
        )

    q = xq.Queue(context=xq.make_context("opencl", theirs.context), in_order=False)
    x = q.full(4, 1, "int32")
    q.native_command(add, x)
    q.parallel_for(4, increment, x)
    assert x.numpy().tolist() == [12] * 4


def test_a_sub_device_that_others_made_runs_kernels(cl, theirs, device):
    part, *_ = theirs.device.create_sub_devices([cl.device_partition_property.EQUALLY, 1])
    context = cl.Context([part])
    native = cl.CommandQueue(context)
    own = xq.Queue(xq.make_device("opencl", part))
    assert own.device is not device and own.device.compute_units == 1
    for q in own, xq.make_queue("opencl", native.int_ptr):
        x = q.zeros(5, "int32")
        q.parallel_for(5, increment, x)
        assert x.numpy().tolist() == [1] * 5


def test_a_failed_event_is_an_error(cl, theirs):
    gate = cl.UserEvent(theirs.context)
    event = xq.make_event("opencl", gate)
    assert not event.done
    gate.set_status(cl.status_code.OUT_OF_RESOURCES)
    with pytest.raises(xq.DriverError, match="CL_OUT_OF_RESOURCES"):
        event.wait()


@pytest.mark.parametrize("is_late", [False, True])
def test_a_command_that_follows_a_failed_event_is_an_error(cl, theirs, is_late):
    q, gate = xq.make_queue("opencl", theirs.queue), cl.UserEvent(theirs.context)
    x = q.zeros(4, "int32")
    q.parallel_for(4, increment, x).wait()
    if not is_late:
        gate.set_status(cl.status_code.OUT_OF_RESOURCES)
    with pytest.raises(xq.DriverError, match="a command failed"):
        event = q.parallel_for(4, increment, x, depends_on=[xq.make_event("opencl", gate)])
        if is_late:
            gate.set_status(cl.status_code.OUT_OF_RESOURCES)
        event.wait()


def test_a_queue_whose_context_was_released_works_or_is_refused(cl, theirs, device):
    native = cl.CommandQueue(cl.Context([theirs.device]))
    if device.platform.name.startswith("Intel"):
        with pytest.raises(xq.ArgumentError, match="has been released"):
            xq.make_queue("opencl", native)
    else:
        assert xq.make_queue("opencl", native).full(1, 7).item() == 7


def test_an_event_outlives_its_queue(cl, theirs):
    event = cl.enqueue_marker(gone := cl.CommandQueue(theirs.context))
    gone.finish()
    del gone
    assert xq.make_event("opencl", event).done


def test_interrupted_waits_leave_nothing_held(run_python, device):
    printed = run_python(f"""
import random, signal, pyopencl as cl, crossqueue as xq
from crossqueue.testing._commands import increment

q = xq.Queue({device.selector!r})
x, context = q.zeros(1, "int32"), cl.Context.from_int_ptr(xq.get_native(q.context))
random.seed(0)
signal.signal(signal.SIGALRM, signal.default_int_handler)
for _ in range(1500):
    gate = cl.UserEvent(context)
    event = q.parallel_for(1, increment, x, depends_on=[xq.make_event("opencl", gate)])
    try:
        # It comes again, in case a finaliser has swallowed the first.
        signal.setitimer(signal.ITIMER_REAL, random.uniform(5e-5, 2e-4), 5)
        event.wait()  # Only an interrupt can end this.
    except KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0)
        gate.set_status(cl.command_execution_status.COMPLETE)
    q.wait()
print(x.item())
""")
    assert printed == "1500\n"


def test_an_object_of_a_driver_that_another_library_loaded_is_refused(run_python):
    vendors = Path(os.environ["OCL_ICD_VENDORS"])
    code = f"""
import ctypes, crossqueue as xq
driver, platform = ctypes.CDLL({(vendors / "pocl.icd").read_text().strip()!r}), ctypes.c_void_p()
driver.clGetExtensionFunctionAddress.restype = ctypes.CFUNCTYPE(ctypes.c_int)
list_platforms = driver.clGetExtensionFunctionAddress(b"clIcdGetPlatformIDsKHR")
assert list_platforms(1, ctypes.byref(platform), None) == 0
try:
    xq.make_platform("opencl", platform)
except xq.ArgumentError as error:
    print(error)
"""
    assert "a copy of a driver" in run_python(
        code, OCL_ICD_VENDORS=str(vendors / "intel-ocl-cpu.icd")
    )
