"""What only the driver of tests/rigs/cuda shows: two devices, driver 550, and a failed start."""

import os
import subprocess

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("cuda")


@pytest.fixture(autouse=True)
def _simulated(device):
    if device.name != "Simulated GPU":
        pytest.skip("the driver is not the simulated one")


def test_two_devices_are_told_apart():
    first, second = (xq.Queue(device) for device in xq.devices("cuda"))
    assert xq.make_queue("cuda", xq.get_native(second)).device is second.device
    with xq.scoped_context(first):
        assert xq.make_queue("cuda", 0, device=second.device).device is second.device
    with xq.scoped_context(second):
        assert xq.make_queue("cuda", 0).device is second.device
    with pytest.raises(xq.ArgumentError, match="on device 1"):
        xq.make_queue("cuda", xq.get_native(second), device=first.device)
    assert len(set(xq.get_native(xq.Context(xq.devices("cuda"))))) == 2


def test_memory_stays_on_its_device():
    first, second = (xq.Queue(device) for device in xq.devices("cuda"))
    x = second.array(np.arange(4, dtype="int32"))
    assert x.__dlpack_device__() == (2, 1)
    xq.make_array("cuda", xq.get_native(x), 4, "int32", queue=second)
    with pytest.raises(xq.ArgumentError, match="on device 1, which device 0 cannot reach"):
        xq.make_array("cuda", xq.get_native(x), 4, "int32", queue=first)
    with pytest.raises(xq.ArgumentError, match="is on cuda:1"):
        first.fill(x, 0)
    assert first.array(x).numpy().tolist() == [0, 1, 2, 3]


def test_ptx_that_is_newer_than_the_driver_is_explained(queue):
    ptx = ".version {}\n.target sm_90\n.address_size 64\n.visible .entry f() {{ ret; }}"
    xq.build_program(queue.context, ptx.format("8.4"))
    with pytest.raises(xq.CompileError, match="newer than this driver, which is for CUDA 12.4"):
        xq.build_program(queue.context, ptx.format("8.5"))


def test_a_library_that_is_newer_than_the_driver_is_passed_over(run_script, tmp_path):
    command = ["cc", "-shared", "-xc", os.devnull, "-Wl,-soname,libcufft.so.12"]
    subprocess.run([*command, "-o", tmp_path / "libcufft.so.12"], check=True)
    source = f"""
        import ctypes, warnings
        from crossqueue_cuda.toolkit import has_library

        ctypes.CDLL("{tmp_path}/libcufft.so.12")
        with warnings.catch_warnings(record=True) as seen:
            print(has_library("cuFFT", 13000), has_library("cuFFT", 12040), seen[0].message)
    """
    assert run_script(source).startswith("True False cuFFT is not used")


def test_what_a_second_copy_of_the_driver_made_is_refused(run_script, tmp_path):
    output = run_script(f"""
        import ctypes, shutil
        import crossqueue as xq
        from crossqueue.plugin import loaded_libraries

        queue = xq.Queue("cuda")
        ours = queue.zeros(4, "int32")
        [first] = loaded_libraries("cuda")
        second = ctypes.CDLL(shutil.copy(first.path, "{tmp_path}/libcuda.so.1"))
        context, stream, event = (ctypes.c_void_p() for _ in range(3))
        assert not second.cuInit(0)
        assert not second.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        assert not second.cuCtxSetCurrent(context)
        assert not second.cuStreamCreate(ctypes.byref(stream), 1)
        assert not second.cuEventCreate(ctypes.byref(event), 0)
        for make, handle in (
            (xq.make_context, context), (xq.make_queue, stream), (xq.make_event, event),
            (xq.make_queue, 0),
        ):
            try:
                make("cuda", handle)
            except xq.ArgumentError as error:
                print(error)
        xq.make_queue("cuda", xq.get_native(queue)).fill(ours, 3)
        assert ours.numpy().tolist() == [3] * 4
    """)
    assert output.count(f"second copy of NVIDIA's driver, {tmp_path}/libcuda.so.1") == 4


def test_a_second_copy_that_keeps_ours_from_starting_is_named(run_script, tmp_path):
    other = tmp_path / "libcuda-0123abcd.so.1"
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", other], check=True)
    source = f"""
        import ctypes
        import crossqueue as xq

        ctypes.CDLL("{other}")
        try:
            xq.Queue("cuda")
        except xq.Error as error:
            print(error)
    """
    output = run_script(source, SIMULATED_CUDA_INIT="304")
    assert "more than one copy" in output and str(other) in output


def test_a_library_that_forwards_to_the_driver_is_no_second_copy(run_script, tmp_path):
    command = ["cc", "-shared", "-xc", os.devnull, "-Wl,--no-as-needed", "-l:libcuda.so.1"]
    folders = [f"-L{folder}" for folder in os.environ["LD_LIBRARY_PATH"].split(":")]
    subprocess.run([*command, *folders, "-o", tmp_path / "libcuda.so.1.1"], check=True)
    run_script(f"""
        import ctypes
        import crossqueue as xq
        from crossqueue.plugin import loaded_libraries

        xq.Queue("cuda")
        ctypes.CDLL("{tmp_path}/libcuda.so.1.1")
        assert len(loaded_libraries("cuda")) == 2
        xq.make_queue("cuda", 0)
    """)


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"SIMULATED_CUDA_VERSION": "12020"}, "for CUDA 12.2, and CUDA 12.4 is needed"),
        ({"SIMULATED_CUDA_INIT": "100"}, "no NVIDIA GPU is visible"),
        ({"SIMULATED_CUDA_INIT": "803"}, "differ in version"),
    ],
)
def test_a_driver_that_does_not_start_is_explained(setting, reason, explain):
    explain(reason, **setting)
