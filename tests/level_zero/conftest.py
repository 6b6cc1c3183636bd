import gc
import importlib.util
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent


def pytest_runtest_setup(item):
    if item.get_closest_marker("backend") and "ZE_RIG" not in os.environ:
        pytest.skip("it needs the Level Zero rigs: run tests/rigs/level_zero/check")


@pytest.fixture(scope="session")
def ze():
    """Level Zero as another library sees it."""
    spec = importlib.util.spec_from_file_location("native", HERE / "native.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Native()


@pytest.fixture
def settle():
    """Give the runtime's thread time to release what has been dropped."""

    def wait(done):
        deadline = time.monotonic() + 10
        while not done() and time.monotonic() < deadline:
            gc.collect()
            time.sleep(0.005)
        return done()

    return wait


@pytest.fixture
def run_python(tmp_path):
    """Run code in a new process, with some environment variables changed. None removes one."""

    def run(code, launcher=(), **changes):
        script = tmp_path / "script.py"
        script.write_text(code)
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        variables = os.environ | {"PYTHONPATH": path} | changes
        environment = {name: value for name, value in variables.items() if value is not None}
        return subprocess.run(
            [*launcher, sys.executable, script],
            env=environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


@pytest.fixture(scope="session")
def compile_opencl(tmp_path_factory):
    """Turn OpenCL C into SPIR-V with Intel's compiler."""

    def compile(source):
        folder = tmp_path_factory.mktemp("opencl")
        (folder / "source.cl").write_text(source)
        command = ["ocloc", "compile", "-q", "-spv_only", "-file", "source.cl", "-device", "pvc"]
        subprocess.run(command, cwd=folder, check=True)
        (binary,) = folder.glob("*.spv")
        return binary.read_bytes()

    return compile


@pytest.fixture(scope="session")
def spirv(compile_opencl):
    return compile_opencl((HERE / "kernels.cl").read_text())
