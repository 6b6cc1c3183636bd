"""Which copy of ROCm is used, and what is refused where a process has two."""

import os
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif("HIP_RIG_TWINS" not in os.environ, reason="needs the HIP rig")

LIB = Path(os.environ.get("ROCM_PATH", ""), "lib")

START = """
import math
import numpy as np
import crossqueue as xq

def runtimes():
    return {line.split()[-1] for line in open("/proc/self/maps") if "libamdhip64" in line}

@xq.kernel
def exponentiate(i, x):
    x[i] = math.exp(x[i])
"""

# As PyTorch's wheel does, this loads the runtime in its own folder.
TORCH = """
import ctypes, os
hip = ctypes.CDLL(os.path.dirname(__file__) + "/lib/libamdhip64.so")

def make(call, *arguments):
    handle = ctypes.c_void_p()
    assert not getattr(hip, call)(ctypes.byref(handle), *arguments)
    return handle.value

class Tensor:
    def __init__(self):
        self.pointer = make("hipMalloc", ctypes.c_size_t(16))
        assert not hip.hipMemset(ctypes.c_void_p(self.pointer), 0, ctypes.c_size_t(16))

    def __dlpack_device__(self):
        return 10, 0

    def __dlpack__(self, **options):
        import numpy
        capsule = numpy.zeros(4, "float32").__dlpack__()
        contents = ctypes.pythonapi["PyCapsule_GetPointer"]
        contents.restype = ctypes.POINTER(ctypes.c_uint64)
        words = contents(ctypes.py_object(capsule), b"dltensor")
        words[0], words[1] = self.pointer, 10
        return capsule
"""

SHARING = """
x = torch.Tensor()
queue.parallel_for(4, exponentiate, x)
assert queue.array(x).numpy().tolist() == [1] * 4
xq.make_queue("hip", torch.make("hipStreamCreate")).marker().wait()
assert len(runtimes()) == 1, runtimes()
"""


@pytest.fixture
def run(python, tmp_path):
    def run(program, **changes):
        (tmp_path / "script.py").write_text(START + program)
        path = f"{tmp_path}:{os.environ['PYTHONPATH']}"
        start = f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r})"
        return python(start, PYTHONPATH=path, CROSSQUEUE_DEVICE_SELECTOR="", **changes)

    return run


@pytest.fixture
def torch(tmp_path):
    """A package whose runtime is AMD's own file, which the rig's front does not use."""
    folder = tmp_path / "torch/lib"
    folder.mkdir(parents=True)
    for library in LIB.glob("*.so*"):
        target = LIB / "libamdhip64.so.6" if "amdhip64" in library.name else library
        (folder / library.name).symlink_to(target)
    (tmp_path / "torch/__init__.py").write_text(TORCH)
    (tmp_path / "triton/backends/amd").mkdir(parents=True)
    (tmp_path / "triton/backends/amd/lib").symlink_to(LIB / "amdgcn/bitcode")


def test_a_runtime_that_is_loaded_goes_before_rocm_path(run, torch):
    run("import torch\nqueue = xq.Queue('hip:0')" + SHARING)


def test_pytorchs_runtime_is_used_before_pytorch_is_imported(run, torch):
    run("queue = xq.Queue('hip:0')\nimport torch" + SHARING, ROCM_PATH="")


def test_what_a_second_runtime_made_is_refused(run, torch):
    program = """
queue = xq.Queue("hip:0")
ours = queue.zeros(4, "float32")
import torch
assert len(runtimes()) == 2
x = torch.Tensor()
for act in [
    lambda: queue.parallel_for(4, exponentiate, x),
    lambda: queue.copy(ours, x),
    lambda: queue.asarray(x).numpy(),
    lambda: xq.make_array("hip", x.pointer, 4, "float32", queue=queue),
    lambda: xq.make_queue("hip", torch.make("hipStreamCreate")),
    lambda: xq.make_queue("hip", 0),
    lambda: xq.make_event("hip", torch.make("hipEventCreate")),
    lambda: ours.__dlpack__(stream=0),
]:
    try:
        print("accepted:", act())
    except (xq.ArgumentError, BufferError) as error:
        print(error)

from rocm.bindings import hip
xq.make_event("hip", hip.hipEventCreate()[1])
xq.make_queue("hip", xq.get_native(queue)).parallel_for(4, exponentiate, ours)
assert ours.numpy().tolist() == [1] * 4
"""
    lines = run(program).splitlines()
    assert len(lines) == 8
    for line in lines:
        assert "second copy" in line and "libamdhip64.so.6" in line and "import" in line, lines


def test_a_distributions_layout_is_found(run, tmp_path):
    folder = tmp_path / "usr/lib/x86_64-linux-gnu"
    folder.mkdir(parents=True)
    # These are copied, since a link would lead back to the rig's layout.
    for name in ("libamdhip64.so.6", "libamd_comgr.so.2", "libhiprtc.so.6"):
        shutil.copy(LIB / name, folder)
    for library in LIB.glob("lib*.so*"):
        if not library.name.startswith(("libamdhip64.", "libamd_comgr.", "libhiprtc.")):
            (folder / library.name).symlink_to(library)
    clang = tmp_path / "usr/lib/llvm-21/lib/clang/21"
    clang.mkdir(parents=True)
    (clang / "amdgcn").symlink_to(LIB / "amdgcn")
    program = """
from crossqueue_hip import rocm
from rocm.bindings import hiprtc
assert xq.Queue("hip:0").full(1, 7, "int32").item() == 7
assert rocm.comgr().knows("gfx942")
rocm.bind(hiprtc, "hiprtc")
assert not hiprtc.hiprtcVersion()[0]
print(*runtimes(), rocm.device_library("ocml"))
"""
    output = run(program, ROCM_PATH="", LD_LIBRARY_PATH=str(folder))
    assert output.split() == [f"{folder}/libamdhip64.so.6", f"{clang}/amdgcn/bitcode/ocml.bc"]
    program = "xq.Queue('hip:0')\nprint(*runtimes())"
    assert run(program, ROCM_PATH=str(tmp_path / "usr")) == f"{folder}/libamdhip64.so.6\n"
