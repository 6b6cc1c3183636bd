"""Intel's real GPU driver, with no hardware. It checks calls and builds modules, and runs nothing.

So these tests assert what the driver tells and accepts, and no kernel's result.
"""

import pytest

pytestmark = pytest.mark.backend("level_zero")

PROGRAM = """
import ctypes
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

(device,) = xq.devices("level_zero")
print(device.name, device.has("fp64"))
queue = xq.Queue(device, profiling=True)
use(queue)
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
    def run(code, product, **variables):
        return run_python(
            code,
            NEOReadDebugKeys="1",
            SetCommandStreamReceiver="1",
            ProductFamilyOverride=product,
            HardwareInfoOverride={"pvc": "8x8x8", "dg2": "8x4x16"}[product],
            ZE_ENABLE_ALT_DRIVERS="libze_intel_gpu.so.1",
            **variables,
        )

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
