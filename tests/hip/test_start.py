"""What users see where ROCm is missing, too old, or has no device."""

import os
import subprocess

import pytest

PROGRAM = """
import crossqueue as xq
assert xq.Queue("host").full(3, 1, "int32").numpy().sum() == 3
try:
    xq.Queue("hip")
except xq.Error as error:
    print(error)
"""


def rocm_with(folder, source):
    (folder / "lib").mkdir()
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "lib/libamdhip64.so"]
    subprocess.run(command, input=source.encode(), check=True)
    return str(folder)


def test_a_runtime_that_does_not_load(python, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so").write_text("not a library")
    output = python(PROGRAM, ROCM_PATH=str(tmp_path), CROSSQUEUE_DEVICE_SELECTOR="")
    assert "HIP runtime did not load" in output and "install ROCm 6" in output


def test_a_runtime_that_is_too_old(python, tmp_path):
    folder = rocm_with(tmp_path, "int hipRuntimeGetVersion(int *v) { *v = 50731921; return 0; }")
    output = python(PROGRAM, ROCM_PATH=folder, CROSSQUEUE_DEVICE_SELECTOR="")
    assert "HIP 5.7 is too old" in output and "install ROCm 6" in output


@pytest.mark.skipif("HIP_RIG_TWINS" not in os.environ, reason="needs the HIP rig")
class TestOnTheRig:
    def test_no_rocm(self, python, tmp_path):
        program = PROGRAM + (
            "try:\n"
            "    xq.compile(1, xq.kernel(lambda i: None), backend='hip')\n"
            "except xq.Error as error:\n"
            "    print(error)\n"
        )
        script = tmp_path / "script.py"
        script.write_text(program)
        output = python(
            f"import runpy; runpy.run_path({str(script)!r})",
            ROCM_PATH=str(tmp_path),
            CROSSQUEUE_DEVICE_SELECTOR="",
        )
        assert "HIP runtime did not load" in output and "comgr, which did not load" in output

    @pytest.mark.parametrize("change", [{"HIP_RIG_ARCHS": ""}, {"CUDA_VISIBLE_DEVICES": "-1"}])
    def test_no_device(self, python, change):
        output = python(PROGRAM, CROSSQUEUE_DEVICE_SELECTOR="", **change)
        assert "no AMD GPU is visible" in output and "CUDA_VISIBLE_DEVICES" in output

    def test_a_gpu_that_we_cannot_compile_for_still_has_memory(self, python):
        program = (
            "import crossqueue as xq\n"
            "queue = xq.Queue('hip')\n"
            "print(queue.full(3, 2, 'int32').numpy())\n"
            "try:\n"
            "    queue.parallel_for(1, xq.kernel(lambda i: None))\n"
            "except xq.UnsupportedError as error:\n"
            "    print(error)\n"
        )
        output = python(program, HIP_RIG_ARCHS="gfx940")
        assert output.startswith("[2 2 2]\n") and "cannot run kernels: 'gfx940" in output
