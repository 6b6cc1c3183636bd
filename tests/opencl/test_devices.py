"""Which devices are listed, and why others are not."""

import json

import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("opencl")

LS = "from crossqueue.cli import main; import sys; sys.argv[1:] = ['ls', *{}]; main()"


def test_the_host_goes_before_opencl_for_a_cpu():
    assert [device.selector for device in xq.devices("cpu")] == ["host:0", "opencl:0", "opencl:1"]
    assert xq.Queue().backend == "host"


def test_a_device_that_is_left_out_is_listed_with_the_reason(run_python):
    weaken = "import weaker; weaker.weaken('no_spirv', 'no_addresses', platform='Intel')\n"
    weaken += "weaker.weaken('accelerator', platform='Portable')\n"
    report = json.loads(run_python(weaken + LS.format(["--json"])))
    (unusable,) = report["unusable"]
    assert "Intel" in unusable["name"]
    assert "takes no SPIR-V" in unusable["reason"] and "has no addresses" in unusable["reason"]
    types = {each["selector"]: each["type"] for each in report["devices"]}
    assert types == {"host:0": "cpu", "opencl:0": "accelerator", "debug:0": "cpu"}


def test_with_no_usable_device_the_reasons_are_the_error(run_python):
    printed = run_python("import weaker; weaker.weaken('no_subnormals')\n" + LS.format([]))
    (line,) = (line for line in printed.splitlines() if line.startswith("opencl is unavailable"))
    assert line.count("flushes subnormal") == 2


def test_with_no_driver_or_no_loader_the_remedy_is_named(run_python, tmp_path):
    assert "found no driver" in run_python(LS.format([]), OCL_ICD_VENDORS=str(tmp_path))
    absent = "from crossqueue_opencl import api; api.LOADER = 'libabsent.so'\n"
    assert "ocl-icd" in run_python(absent + LS.format([]))


def test_tracing_times_our_queues_and_spares_one_without_a_clock(run_python, tmp_path):
    run_python(
        """
import pyopencl as cl, crossqueue as xq
ours = xq.Queue("opencl:1")
context = cl.Context.from_int_ptr(xq.get_native(ours.context))
theirs = xq.make_queue("opencl", cl.CommandQueue(context))
for q in (ours, theirs):
    assert q.full(2**20, 1).numpy().all()
""",
        CROSSQUEUE_TRACE="trace.json",
    )
    events = json.loads((tmp_path / "trace.json").read_text())
    events = events["traceEvents"] if isinstance(events, dict) else events
    timed, untimed = (each["dur"] for each in events if each.get("name") == "fill")
    assert timed > 0 and untimed == 0


@pytest.mark.parametrize("memory", ["usm", "coarse"])
def test_intels_gpu_driver_builds_kernels_and_refuses_unknown_memory(run_python, tmp_path, memory):
    """In its mode without hardware, it runs nothing."""
    weaken = "import weaker; weaker.weaken('coarse')" if memory == "coarse" else ""
    printed = run_python(
        f"""{weaken}
import os, numpy as np, crossqueue as xq

@xq.kernel
def total(i, x, r):
    r.combine(x[i] / 3)

q = xq.Queue("opencl:gpu")
x = q.empty(1000, "float32")
q.parallel_for(1000, total, x[::-1], xq.Reduction(q.empty(1, "float32"), "sum"))
print(q.device.has("host_memory"), q.device.has("pageable_memory"))
address = xq.get_native(x)
for pointer, count in (np.ones(8).ctypes.data, 2), (address, 2**24):
    try:
        xq.make_array("opencl", pointer, count, "float32", queue=q)
    except xq.ArgumentError as error:
        print("refused", flush=True)
os._exit(0)
""",
        OCL_ICD_VENDORS="/etc/OpenCL/vendors/intel.icd",
        NEOReadDebugKeys="1",
        SetCommandStreamReceiver="1",
        ProductFamilyOverride="pvc",
        HardwareInfoOverride="8x8x8",
    )
    assert printed.split()[-4:] == [str(memory == "usm"), "False", "refused", "refused"]
