"""ROCm 7 survives a kernel's fault, and answers every later call with one of several statuses."""

import os

import pytest

pytestmark = pytest.mark.skipif("HIP_RIG_TWINS" not in os.environ, reason="needs the HIP rig")

PROGRAM = """
import ctypes, os
import crossqueue as xq
from rocm.bindings import hip

Status = hip.hipError_t
fault_at = ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamdhip64.so").rig_fault_at
queue = xq.Queue("hip")
x = queue.zeros(4, "int32")
pointer = xq.get_native(x)
queue.wait()
driver, stream = queue._device_context.driver, int(hip.hipStreamCreate()[1])

CALLS = {
    "hipPointerGetAttributes": lambda: xq.make_array("hip", pointer, 4, "int32", queue=queue),
    "hipMemGetAddressRange": lambda: driver.api.find_allocation(pointer),
    "hipStreamGetDevice": lambda: xq.make_queue("hip", stream),
    "hipModuleLoadData": lambda: driver.api.load_module(b"code"),
    "hipMalloc": lambda: driver.api.allocate(1, "device"),
    "hipStreamIsCapturing": lambda: driver.api.is_capturing(stream),
    "hipEventElapsedTime": lambda: driver.api.query_event(event),
}
event = driver.api.create_event(True)
NAMES = "LaunchFailure IllegalAddress InvalidSource InvalidValue InvalidKernelFile Unknown"
for name in NAMES.split():
    status = Status["hipError" + name]
    for call, act in CALLS.items():
        fault_at(call.encode(), int(status))
        try:
            print(call, name, "gave", act())
        except xq.Error as error:
            if not (isinstance(error, xq.DriverError) and error.fatal and error.code == status):
                print(call, name, "raised", repr(error))
        fault_at(b"", 0)

fault_at(b"hipMemsetD32Async", int(Status.hipErrorInvalidValue))
for act in (lambda: queue.fill(x, 0x01020304).wait(), lambda: xq.Queue("hip").zeros(1, "int32")):
    try:
        print("after a fault, a call gave", act())
    except xq.DriverError as error:
        print(error.fatal)
print(xq.Queue("host").full(1, 7, "int32").item())
"""


def test_each_status_of_a_fault_is_fatal_in_each_call(python):
    assert python(PROGRAM, CROSSQUEUE_DEVICE_SELECTOR="").splitlines() == ["True", "True", "7"]
