"""One process has one loader, one way of finding drivers and one default context for each."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("level_zero")


@xq.kernel
def increment(i, x):
    x[i] += 1


@pytest.fixture
def _vendored(tmp_path):
    """A copy of the loader under another name, as a wheel would carry it."""
    copy = tmp_path / "libze_loader-0123abcd.so.1"
    original = Path(os.environ["ZE_RIG"], "loader", "libze_loader.so.1")
    copy.write_bytes(original.read_bytes().replace(b"libze_loader.so.1\0", b"libze_loader.ab.1\0"))
    shutil.copymode(original, copy)


def test_every_device_has_the_drivers_default_context(ze):
    handle = ze.default_context()
    for device in (*xq.devices("level_zero"), *xq.devices("level_zero:0.*")):
        assert xq.get_native(device.default_context) == handle.value
        assert xq.make_context("level_zero", handle, devices=[device]) == device.default_context
    assert xq.get_native(xq.Context("level_zero:0")) != handle.value


def test_a_list_of_the_default_context_needs_no_context_of_ours(ze):
    handle = ze.queue("list", ze.default_context(), ze.devices[1])
    queue = xq.make_queue("level_zero", handle, ownership="transfer")
    assert queue.context == xq.devices("level_zero:1")[0].default_context
    address = ze.device_memory(ze.default_context(), ze.devices[1], 16)
    x = xq.make_array("level_zero", address, (4,), "int32", queue=queue, ownership="transfer")
    queue.copy(x, np.arange(4, dtype="int32"))
    queue.parallel_for(4, increment, x)
    assert x.numpy().tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["device", "shared"])
def test_the_default_context_does_not_open_one_gpus_memory_to_another(run_python, kind):
    code = f"""
import numpy as np
import crossqueue as xq

@xq.kernel
def clear(i, x):
    x[i] = 0

first, second = xq.Queue("level_zero:0"), xq.Queue("level_zero:1")
x = first.array(np.arange(4, dtype="int32"), kind={kind!r})
try:
    second.parallel_for(4, clear, x).wait()
except xq.ArgumentError as error:
    print("cannot reach" in str(error))
y = second.array(x)
first.fill(x, 7)
second.copy(y[:2], x[:2])
second.copy(x[2:], y[2:])
print(x.numpy(), y.numpy())
"""
    result = run_python(code, ZE_RIG_LOG=None)
    assert result.stdout == "True\n[7 7 2 3] [7 7 2 3]\n", result.stderr


@pytest.mark.parametrize("intercept", ["0", "1"])
def test_the_default_context_outlives_crossqueue(run_python, tmp_path, intercept):
    # A loader that intercepts gives that context without the wrapper that its other calls need.
    code = """
import numpy as np
import crossqueue as xq
for device in (*xq.devices("level_zero"), *xq.devices("level_zero:0.*")):
    print(xq.Queue(device).array(np.arange(3)).numpy())
"""
    log = tmp_path / "log"
    result = run_python(code, ZE_ENABLE_LOADER_INTERCEPT=intercept, ZE_RIG_LOG=str(log))
    assert (result.returncode, result.stdout) == (0, "[0 1 2]\n" * 4), result.stderr
    assert not log.exists()


@pytest.mark.usefixtures("_vendored")
def test_a_loader_that_is_already_loaded_is_the_one_used(run_python):
    code = """
import ctypes, pathlib
ctypes.CDLL("./libze_loader-0123abcd.so.1")
import crossqueue as xq
print(xq.Queue("level_zero:0").full(1, 7, "uint8").item())
print("libze_loader.so" in pathlib.Path("/proc/self/maps").read_text())
"""
    result = run_python(code, ZE_ENABLE_VALIDATION_LAYER=None)
    assert result.stdout == "7\nFalse\n", result.stderr


@pytest.mark.usefixtures("_vendored")
def test_others_handles_are_refused_beside_a_second_loader(run_python):
    code = """
import ctypes
import crossqueue as xq
from native import ze_command_list_handle_t
ZE, queue = "level_zero", xq.Queue("level_zero:0")
context = queue.context
ctypes.CDLL("./libze_loader-0123abcd.so.1")
for call in (
    lambda: xq.make_context(ZE, 4096, devices=[queue.device]),
    lambda: xq.make_queue(ZE, ze_command_list_handle_t(4096), context=context),
    lambda: xq.make_event(ZE, 4096, context=context),
    lambda: xq.make_program(ZE, 4096, context=context),
    lambda: xq.make_array(ZE, 4096, (1,), "int32", queue=queue),
):
    try:
        call()
    except xq.ArgumentError as error:
        print("libze_loader-0123abcd.so.1" in str(error), "libze_loader.so.1" in str(error))
print(xq.make_queue(ZE, xq.get_native(queue)) == queue)
"""
    result = run_python(code)
    assert result.stdout == "True True\n" * 5 + "True\n", result.stderr
