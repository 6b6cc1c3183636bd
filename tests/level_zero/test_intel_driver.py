"""Intel's real GPU driver, with no hardware. It checks calls and builds modules, and runs nothing.

So these tests assert what the driver tells and accepts, and no kernel's result.
"""

from pathlib import Path

import pytest

pytestmark = pytest.mark.backend("level_zero")

WITHOUT_HARDWARE = Path(__file__).parents[1] / "rigs/level_zero/without_hardware"

PROGRAM = """
import os
import numpy as np
import crossqueue as xq
from native import Native

@xq.kernel
def wave(i, a, x, total):
    x[i] = np.sin(a * x[i]) / np.sqrt(x[i])
    total.combine(x[i])

@xq.kernel
def tiles(item, x, counts):
    tile = xq.local_array((8, 8), "float32")
    i, j = item.local_id(0), item.local_id(1)
    tile[i, j] = x[item.global_id(0), item.global_id(1)]
    xq.barrier()
    xq.atomic_add(counts, i, xq.group_reduce(xq.subgroup_shuffle_xor(tile[j, i], 1), "sum"))

def use(queue):
    for kind in ("device", "host", "shared"):
        x = queue.full(256, 3, "float32", kind=kind)
        queue.copy(x, np.ones(256, "float32"))
        total = queue.zeros(8, "float32")
        queue.parallel_for(256, wave, 0.5, x, xq.Reduction(total, "sum"))
        event = queue.parallel_for(xq.NDRange((16, 16), (8, 8)), tiles, x.reshape(16, 16), total)
        other = xq.Queue(queue.device, context=queue.context)
        other.copy(np.empty(256, "float32"), x, depends_on=[event]).wait()
    queue.wait()

def has_host_atomics(queue):
    x, counts = queue.empty((16, 16), "float32"), queue.empty(8, "float32", kind="host")
    try:
        queue.parallel_for(xq.NDRange((16, 16), (8, 8)), tiles, x, counts).wait()
    except xq.Error as error:
        assert "atomic" in str(error), error
        return False
    return True

(device,) = xq.devices("level_zero")
print(device.name, device.has("fp64"))
queue = xq.Queue(device, profiling=True)
use(queue)
assert has_host_atomics(queue) == (os.environ["ProductFamilyOverride"] == "bmg")
assert queue.marker().duration >= 0
queue.empty(5 << 30, "uint8") if device.has("fp64") else None

ze = Native()
handle = ze.context()
context = xq.make_context("level_zero", handle, devices=[device], ownership="transfer")
for kind in ("list", "queue"):
    native = ze.queue(kind, handle, ze.devices[0], ordinal=0)
    queue = xq.make_queue("level_zero", native, context=context, ownership="transfer")
    use(queue)
address = ze.device_memory(handle, ze.devices[0], 400)
x = xq.make_array("level_zero", address, (100,), "float32", queue=queue, ownership="transfer")

program = xq.build_program(context, open("kernels.spv", "rb").read())
queue.parallel_for(100, program["scale"], x, x, 2.0, 100).wait()
try:
    xq.build_program(context, open("double.spv", "rb").read())
except xq.CompileError as error:
    print(error)
print("accepted")
"""


@pytest.fixture
def on_intel_driver(run_python):
    def run(code, product, driver="system", **variables):
        return run_python(code, launcher=(WITHOUT_HARDWARE, driver, product), **variables)

    return run


@pytest.fixture(autouse=True)
def _modules(tmp_path, spirv, compile_opencl):
    (tmp_path / "kernels.spv").write_bytes(spirv)
    double = compile_opencl("kernel void square(global double *x) { *x *= *x; }")
    (tmp_path / "double.spv").write_bytes(double)


def test_a_data_center_gpu_under_the_validation_layer(on_intel_driver):
    result = on_intel_driver(PROGRAM, "pvc", ZEL_ENABLE_BASIC_LEAK_CHECKER="1")
    assert result.returncode == 0, result.stderr
    assert result.stdout == "Intel(R) Graphics [0x0bd5] True\naccepted\n"
    balance = [line for line in result.stderr.splitlines() if "--->" in line]
    assert len(balance) > 10
    # The leak checker does not count zeContextCreateEx.
    assert [line for line in balance if "LEAK" in line and "zeContext" not in line] == []


def test_an_arc_gpu_under_the_systems_old_loader(on_intel_driver):
    result = on_intel_driver(PROGRAM, "dg2", LD_LIBRARY_PATH=None)
    assert result.returncode == 0, result.stderr
    description, *log, end = result.stdout.splitlines()
    assert description.endswith(" False")
    assert "ouble type is not supported" in "\n".join(log)
    assert end == "accepted"


@pytest.mark.parametrize("product", ["pvc", "bmg"])
def test_a_recent_driver(on_intel_driver, product):
    code = """
assert xq.get_native(device.default_context) == ze.default_context().value
for part in device.sub_devices:
    use(xq.Queue(part))
print(len(device.sub_devices))

def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except xq.Error as error:
        return str(error)

own = xq.Queue(device)
pool = ze.pool(handle)
assert "belongs to the context" in refusal(
    xq.make_event, "level_zero", ze.event(pool), context=own.context
)
ordinary = np.zeros(4, "float32").ctypes.data
assert "not memory of" in refusal(xq.make_array, "level_zero", ordinary, (4,), "f4", queue=own)
# The driver keeps one table of allocations for all its contexts.
own.fill(xq.make_array("level_zero", address, (100,), "float32", queue=own), 1).wait()
"""
    parts = {"pvc": 2, "bmg": 0}[product]
    tiles = {"CreateMultipleSubDevices": "2", "ZE_FLAT_DEVICE_HIERARCHY": "COMPOSITE"}
    result = on_intel_driver(PROGRAM + code, product, "sid", **(tiles if parts else {}))
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith(f"True\naccepted\n{parts}\n")


def test_fills_take_no_memory_for_their_patterns(on_intel_driver):
    code = """
import resource
import crossqueue as xq
queue = xq.Queue("level_zero")
x = queue.empty(64, "int32")
peaks = []
for count in (100, 1000):
    for n in range(count):
        queue.fill(x, n % 2 * 7)
    queue.wait()
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print((peaks[1] - peaks[0]) / 1000)
"""
    result = on_intel_driver(code, "dg2")
    assert float(result.stdout) < 2, "KiB for each fill"


def test_division_is_exact_on_a_gpu_that_does_not_report_it(on_intel_driver):
    code = """
import ctypes
import numpy as np
import crossqueue as xq
from crossqueue_level_zero import program
from native import Native

create, sizes = program._create_module, []

def measured(*arguments):
    module, size = create(*arguments), ctypes.c_size_t()
    Native().call("zeModuleGetNativeBinary", ctypes.c_void_p(module), ctypes.byref(size), None)
    sizes.append(size.value)
    return module

@xq.kernel
def invert(i, x):
    x[i] = 3 / x[i]

program._create_module = measured
queue = xq.Queue("level_zero")
queue.parallel_for(8, invert, queue.empty(8, "float32"))
binary = xq.compile(8, invert, np.ones(8, "float32"), backend="level_zero", arch="dg2").binary
xq.build_program(queue.context, binary)
print(*sizes)
"""
    result = on_intel_driver(code, "dg2")
    assert result.returncode == 0, result.stderr
    # Nothing runs, so the sign is the emulation's code, which the same module otherwise lacks.
    exact, approximate = map(int, result.stdout.split())
    assert exact > 1.2 * approximate


def test_pytest_leaves_the_driver_its_handler_for_shared_memory(on_intel_driver, tmp_path):
    (tmp_path / "test_shared.py").write_text("""
def test_a_read_after_the_device_has_had_it(queue):
    x = queue.empty(4, "int32", kind="shared")
    queue.fill(x, 1)
    assert x.numpy().shape == (4,)
""")
    code = """
import pytest
options = ["-q", "-p", "crossqueue.testing.fixtures", "--device", "level_zero", "test_shared.py"]
raise SystemExit(pytest.main(options))
"""
    result = on_intel_driver(code, "pvc")
    assert "1 passed" in result.stdout, result.stderr
