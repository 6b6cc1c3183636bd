"""Fixtures that reach CUDA behind crossqueue's back, to see what it did."""

import contextlib
import ctypes
import functools
import gc
import importlib
import os
import subprocess
import sys
import textwrap
import threading
import time

import pytest

import crossqueue as xq

# JAX would take most of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Streams that share a hardware channel can wait for each other, which would hide a missing
# dependency. More channels make a context slower to create, so scripts do without them.
os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")

# Spins until flags[0] is set. After five seconds it gives up, and sets flags[1].
HOLD = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry hold(.param .u64 flags)
{
    .reg .u64 address, start, now;
    .reg .u32 flag;
    .reg .pred p;
    ld.param.u64 address, [flags];
    mov.u64 start, %globaltimer;
again:
    ld.volatile.u32 flag, [address];
    setp.ne.u32 p, flag, 0;
    @p ret;
    mov.u64 now, %globaltimer;
    sub.u64 now, now, start;
    setp.lt.u64 p, now, 5000000000;
    @p bra again;
    st.volatile.u32 [address + 4], 1;
    ret;
}
"""


def imported(name):
    module = pytest.importorskip(name)
    gc.freeze()  # The tests collect often, and these libraries have a great many objects.
    return module


class Driver:
    """The driver's calls, checked, and without their status."""

    def __init__(self):
        self.bindings = importlib.import_module("cuda.bindings.driver")

    def __getattr__(self, name):
        def checked(*arguments):
            status, *results = getattr(self.bindings, name)(*arguments)
            assert not status, f"{name} failed with {status!r}"
            return results[0] if len(results) == 1 else tuple(results)

        return checked

    def current(self):
        return int(self.cuCtxGetCurrent())

    @contextlib.contextmanager
    def pushed(self, context):
        self.cuCtxPushCurrent(context)
        try:
            yield
        finally:
            self.cuCtxPopCurrent()

    def new_context(self, device):
        # The bindings' own differs between CUDA 12 and 13, and the latter's needs a newer driver.
        shape = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_uint, ctypes.c_int)
        create = shape(int(self.cuGetProcAddress(b"cuCtxCreate", 3020, 0)[0]))
        assert not create(ctypes.byref(ctypes.c_void_p()), 0, int(xq.get_native(device)))
        return self.cuCtxPopCurrent()


class Gate:
    """Holds streams up until it is opened, so that no test depends on how fast the GPU is."""

    def __init__(self, cu):
        self._cu = cu
        self._address = int(cu.cuMemHostAlloc(8, 3))
        self._flags = (ctypes.c_int * 2).from_address(self._address)
        self._flags[:] = [0, 0]
        self._module = cu.cuModuleLoadData(HOLD)
        self._function = cu.cuModuleGetFunction(self._module, b"hold")
        self._timers = []

    def hold(self, stream):
        arguments = ((self._address,), (ctypes.c_void_p,))
        self._cu.cuLaunchKernel(self._function, 1, 1, 1, 1, 1, 1, 0, int(stream), arguments, 0)

    @property
    def closed(self):
        """False too if the host waited for a stream that was held, until the kernel gave up."""
        return not any(self._flags)

    def open(self):
        self._flags[0] = 1

    def open_soon(self):
        assert self.closed
        self._timers.append(threading.Timer(0.1, self.open))
        self._timers[-1].start()

    def free(self):
        for timer in self._timers:
            timer.join()
        self.open()
        self._cu.cuCtxSynchronize()
        self._cu.cuModuleUnload(self._module)
        self._cu.cuMemFreeHost(self._address)


@pytest.fixture(scope="session")
def cu():
    return Driver()


@pytest.fixture
def primary(cu, device):
    """The primary context, which is current during the test."""
    [handle] = xq.get_native(device.default_context)
    with cu.pushed(int(handle)):
        yield handle


@pytest.fixture(scope="session")
def foreign(cu):
    """A context of the user's own, on the first device."""
    return int(cu.new_context(xq.devices("cuda")[0]))


@pytest.fixture
def collect(device):
    """Collects garbage and lets crossqueue act on it, until a condition holds or time is up."""

    def run(condition=lambda: False, seconds=5.0):
        deadline = time.monotonic() + seconds
        while True:
            gc.collect()
            device.default_context.trim()
            if condition() or time.monotonic() > deadline:
                return condition()
            time.sleep(0.01)

    return run


@pytest.fixture
def new_gate(cu, collect):
    """Makes a gate in the current context."""
    # Freeing earlier tests' memory would wait for a held stream.
    collect(seconds=0)
    return lambda: Gate(cu)


@pytest.fixture
def stream(cu, primary):
    """A stream of another library's."""
    handle = int(cu.cuStreamCreate(1))
    yield handle
    cu.cuStreamDestroy(handle)


@pytest.fixture
def gate(primary, new_gate):
    made = new_gate()
    yield made
    made.free()


@pytest.fixture
def spy(cu, monkeypatch):
    """Gives the growing list of the handles that a driver call receives."""

    def watch(name):
        handles = []
        real = getattr(cu.bindings, name)

        @functools.wraps(real)
        def watched(handle):
            handles.append(int(handle))
            return real(handle)

        monkeypatch.setattr(cu.bindings, name, watched)
        return handles

    return watch


@pytest.fixture
def run_script(tmp_path):
    """Runs Python in a new process, which must end with status 0, and gives its output."""

    def run(source, **environment):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        dropped = "DEVICE_SELECTOR", "MAX_CONNECTIONS"
        inherited = {k: v for k, v in os.environ.items() if not k.endswith(dropped)}
        result = subprocess.run(
            [sys.executable, script],
            env=inherited | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert "crossqueue:" not in result.stderr, result.stderr
        return result.stdout

    return run


@pytest.fixture
def explain(run_script):
    """Checks that `crossqueue ls` and a refusal both give a reason, and that the host works."""
    source = """
        import subprocess, sys
        import crossqueue as xq

        subprocess.run([sys.executable, "-m", "crossqueue", "ls"], check=True)
        queue = xq.Queue()
        assert queue.backend == "host" and queue.full(1, 7, "int32").item() == 7
        try:
            xq.Queue("cuda")
        except xq.Error as error:
            print(error)
    """

    def check(reason, **environment):
        output = run_script(source, COLUMNS="400", **environment)
        assert output.count(reason) == 2, output

    return check


@pytest.fixture(scope="session")
def torch():
    torch = imported("torch")
    # An earlier test's graph may be garbage in a cycle. Collected during a capture, it ruins that.
    torch.compiler.config.force_cudagraph_gc = True
    return torch


@pytest.fixture(scope="session")
def cupy():
    return imported("cupy")


@pytest.fixture(scope="session")
def jax():
    return imported("jax")
