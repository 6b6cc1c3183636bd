import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import crossqueue as xq

RIG = Path(__file__).parents[1] / "rigs" / "opencl"


def pytest_runtest_setup(item):
    if item.get_closest_marker("backend") and "OPENCL_RIG" not in os.environ:
        pytest.skip("it needs the OpenCL rig: run tests/rigs/opencl/check")


@pytest.fixture(scope="session")
def cl():
    import pyopencl

    return pyopencl


@pytest.fixture
def theirs(cl, device):
    """One of each of pyopencl's objects, in a context of its own."""
    native = cl.Device.from_int_ptr(xq.get_native(device))
    context = cl.Context([native])
    queue = cl.CommandQueue(context)
    source = "kernel void add(global int *x, int term) { x[get_global_id(0)] += term; }"
    program = cl._cl._Program(context, source)
    program._build(b"")
    return SimpleNamespace(
        platform=native.platform,
        device=native,
        context=context,
        queue=queue,
        event=cl.enqueue_marker(queue),
        program=program,
        kernel=cl.Kernel(program, "add"),
        buffer=cl.Buffer(context, cl.mem_flags.READ_WRITE, 64),
        svm=cl.SVMAllocation(context, 64, 64, cl.svm_mem_flags.READ_WRITE),
    )


@pytest.fixture
def run_python(tmp_path):
    """Run code in a new process, with some environment variables changed, and give its output."""

    def run(code, **changes):
        script = tmp_path / "script.py"
        script.write_text(code)
        path = os.pathsep.join(filter(None, [str(RIG), os.environ.get("PYTHONPATH")]))
        result = subprocess.run(
            [sys.executable, script],
            env=os.environ | {"PYTHONPATH": path} | changes,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
