"""What is missing, too old, too large or damaged gives a clear error."""

import re
import subprocess

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("level_zero")

OPEN_QUEUE = """
import crossqueue as xq
try:
    xq.Queue("level_zero")
except xq.Error as error:
    print(error)
print(xq.Queue().backend)
"""


@xq.kernel
def halve(i, x):
    x[i] *= 0.5


@pytest.fixture
def explain(run_python):
    """Give the reason that Level Zero cannot be used, once the host has been seen to work."""

    def run(prelude="", **variables):
        result = run_python(
            prelude + OPEN_QUEUE, CROSSQUEUE_DEVICE_SELECTOR="*:*;!hip:*", **variables
        )
        assert result.returncode == 0, result.stderr
        assert result.stdout.endswith("\nhost\n")
        return result.stdout

    return run


def test_no_loader(explain):
    reason = explain("from crossqueue_level_zero import loader\nloader.NAME = 'libze_absent.so.1'")
    assert "loader cannot be loaded" in reason
    assert "libze1" in reason


def test_an_old_loader(explain, tmp_path):
    command = ["gcc", "-shared", "-x", "c", "-", "-o", tmp_path / "libze_loader.so.1"]
    subprocess.run(command, input=b"int zeInit(int flags) { return 0; }", check=True)
    assert "is too old" in explain(LD_LIBRARY_PATH=str(tmp_path))


def test_an_old_driver(explain):
    assert "has Level Zero 1.1, which is too old" in explain(ZE_RIG_OLD_DRIVER="1")


def test_a_device_without_spirv_is_listed_with_that_reason(run_python):
    code = """
import runpy, sys
sys.argv[1:] = ["ls"]
runpy.run_module("crossqueue", run_name="__main__")
"""
    listing = run_python(code, ZE_RIG_NO_SPIRV="1", CROSSQUEUE_DISABLE_BACKENDS="hip,opencl").stdout
    assert re.search("level_zero:0 .* without fp64", listing)
    assert re.search("Simulated GPU.* does not take SPIR-V 1.2", listing)


def test_no_driver(explain):
    reason = explain(ZE_ENABLE_ALT_DRIVERS="/absent/libze_intel_gpu.so.1")
    assert "found no GPU" in reason
    assert "libze-intel-gpu1" in reason


def test_no_device(explain):
    assert "found no GPU" in explain(ZE_RIG_NO_DEVICES="1")


def test_float64_on_a_device_without_it():
    queue = xq.Queue("level_zero:1")
    assert not queue.device.has("fp64")
    with pytest.raises(xq.Error, match="float64"):
        queue.parallel_for(4, halve, queue.array(np.ones(4)))
    x = queue.array(np.ones(4, "float32"))
    queue.parallel_for(4, halve, x)
    assert x.numpy().tolist() == [0.5] * 4


@pytest.mark.parametrize("kind", ["device", "shared", "host"])
def test_allocations_past_the_ordinary_limit_and_past_the_real_one(kind):
    queue = xq.Queue("level_zero:1")
    with pytest.raises(xq.OutOfMemoryError, match="bytes"):
        queue.empty(7 << 30, "uint8", kind=kind)
    tail = queue.empty(5 << 30, "uint8", kind=kind)[-4:]
    queue.fill(tail, 9)
    assert tail.numpy().tolist() == [9] * 4


def test_a_module_that_does_not_build_comes_with_its_log(compile_opencl):
    binary = compile_opencl("kernel void twice(global double *x) { *x *= *x; }")
    with pytest.raises(xq.CompileError, match="double is not supported on this device"):
        xq.build_program(xq.Queue("level_zero:1").context, binary)


def test_a_lost_device_fails_its_context_for_good(run_python):
    code = """
import ctypes, os, threading
import crossqueue as xq
queue = xq.Queue("level_zero:0")
ctypes.CDLL(os.environ["ZE_ENABLE_ALT_DRIVERS"]).ze_rig_lose_devices()
for use in (lambda: queue.marker().wait(), lambda: queue.zeros(4, "int32")):
    try:
        use()
    except xq.DriverError as error:
        print(error.name, error.fatal)
# The failure must have left no lock held.
other = threading.Thread(target=lambda: xq.Queue("level_zero:1").marker().wait())
other.start()
other.join(10)
assert not other.is_alive() or os._exit(1)
print(xq.Queue("host").full(1, 7, "int32").item(), flush=True)
os._exit(0)
"""
    result = run_python(code)
    assert result.stdout == "ZE_RESULT_ERROR_DEVICE_LOST True\n" * 2 + "7\n", result.stderr


def test_code_that_is_not_whole_spirv(spirv):
    context = xq.Queue("level_zero:0").context
    with pytest.raises(xq.CompileError, match="ocloc"):
        xq.build_program(context, "kernel void source() {}")
    with pytest.raises(xq.ArgumentError, match="'spirv'"):
        xq.build_program(context, spirv, language="ptx")
    for size in (4, 20, 22, 64, len(spirv) // 8 * 4, len(spirv) - 4):
        with pytest.raises(xq.CompileError, match="damaged"):
            xq.build_program(context, spirv[:size])
