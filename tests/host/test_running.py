"""The pool as a program sees it: threads, memory, linking, signals, fork and exit."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import scipy.special

import crossqueue as xq
from crossqueue.compiler.pipeline import compile_kernel
from crossqueue.compiler.signature import ArrayType, Signature
from crossqueue.plugin import RAN_INLINE
from crossqueue_host import api, hooks

pytestmark = pytest.mark.backend("host")

PRELUDE = """
import os, pathlib, signal, threading, time
import numpy as np
import crossqueue as xq

@xq.kernel
def count(i, x, n):
    for _ in range(n):
        x[i] = x[i] * 0.5 + 1

@xq.kernel
def spin(flag):
    while xq.atomic_add(flag, 0, 0) == 0:
        pass

def workers():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "crossqueue-host\\n"]

def status(task, field):
    return (task / "status").read_text().partition(f"\\n{field}:")[2].split()[0]
"""


def run(tmp_path, body, threads=""):
    script = tmp_path / "script.py"
    script.write_text(PRELUDE + textwrap.dedent(body))
    environment = os.environ | {"CROSSQUEUE_NUM_THREADS": threads}
    # From 3.12 on, Python warns of any fork in a process that has threads.
    command = [sys.executable, "-W", "ignore:This process", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=100)


def test_threads_start_late_block_signals_and_go_to_sleep(tmp_path):
    body = """
        q = xq.Queue("host")
        print(q.device.compute_units, len(workers()))
        q.parallel_for(4096, count, np.zeros(4096), 50_000).wait()
        while len(workers()) < 3 or any(status(task, "State") != "S" for task in workers()):
            time.sleep(0.05)
        spent = lambda: [(task / "schedstat").read_text() for task in workers()]
        before = spent()
        time.sleep(0.2)
        blocked = [int(status(task, "SigBlk"), 16) >> signal.SIGINT - 1 & 1 for task in workers()]
        print(blocked, spent() == before)
    """
    result = run(tmp_path, body, threads=" 3\r\n")
    assert (result.stdout, result.stderr) == ("3 0\n[1, 1, 1] True\n", "")


def test_the_default_size_follows_the_affinity(tmp_path):
    body = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        q, x = xq.Queue("host"), np.zeros(4096)
        q.parallel_for(4096, count, x, 1000).wait()
        print(q.device.compute_units, len(workers()), set(x.tolist()))
    """
    assert run(tmp_path, body).stdout == "1 1 {2.0}\n"


@pytest.mark.parametrize("value", ["0", "-2", "many", "2.5", "99999999999"])
def test_a_bad_thread_count_is_named(value, monkeypatch):
    monkeypatch.setenv("CROSSQUEUE_NUM_THREADS", value)
    with pytest.raises(xq.BackendUnavailableError, match=f"CROSSQUEUE_NUM_THREADS is '{value}'"):
        api.start()


def test_the_fall_back_to_debug_names_a_bad_thread_count(tmp_path):
    body = """
        os.environ["CROSSQUEUE_DISABLE_BACKENDS"] = "cuda,hip,level_zero"
        print(xq.Queue().backend)
    """
    result = run(tmp_path, body, threads="0")
    assert result.stdout == "debug\n"
    assert "CROSSQUEUE_NUM_THREADS is '0'" in result.stderr and "pip install" not in result.stderr


def test_ctrl_c_fork_and_exit(tmp_path):
    body = """
        q, flag, x = xq.Queue("host"), np.zeros(1, "int32"), np.zeros(4096)
        q.parallel_for(4096, count, x, 1).wait()
        pending = q.single_task(spin, q.asarray(flag, copy=False))
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            pending.wait()
        except KeyboardInterrupt:
            print("interrupted", pending.done, flush=True)

        if os.fork() == 0:
            y = np.zeros(4096, "float32")
            q.parallel_for(4096, count, x, 1).wait()
            xq.Queue("host").parallel_for(4096, count, y, 2).wait()
            print("child", set(x.tolist()), set(y.tolist()), flush=True)
            raise SystemExit(0)
        print(os.wait()[1])

        flag[0] = 1
        q.parallel_for(4096, count, q.asarray(x, copy=False), 50_000)
        raise SystemExit(7)
    """
    result = run(tmp_path, body)
    assert (result.stdout, result.stderr) == ("interrupted False\nchild {1.5} {1.5}\n0\n", "")
    assert result.returncode == 7


@xq.kernel
def spin(i, flag):
    while xq.atomic_add(flag, 0, 0) == 0:
        pass


@pytest.mark.timeout(60, method="thread")
def test_a_kernel_that_was_quick_but_may_be_slow_never_runs_inline(host, flags):
    flags[0] = 1
    for _ in range(50):
        host.parallel_for(1, spin, flags).wait()
    flags[0] = 0
    event = host.parallel_for(1, spin, xq.unordered(flags))
    assert not event.done
    flags[0] = 1
    event.wait()


@xq.kernel
def stamp(i, out):
    out[i] += 1


def test_a_short_kernel_runs_before_its_launch_returns():
    device = hooks.get_platforms()[0].device
    context = device.default_context()
    out = np.zeros(8, "int64")
    signature = Signature(1, (ArrayType(out.dtype, 1, "contiguous", False, False),))
    program, kernel = context.load(compile_kernel(stamp, signature, device.target()))
    queue, event = context.create_queue(), context.create_event(False)
    slots = np.array([8, out.ctypes.data, 8, 1], "uint64").tobytes()
    statuses = []
    for _ in range(100):
        statuses.append(api.pool.xqh_submit(queue.handle, kernel.handle, slots, len(slots)))
        queue.record(event)
        assert event.wait(60)
    for driver in (event, queue, program):
        driver.release(True)
    assert statuses[0] != RAN_INLINE and RAN_INLINE in statuses and set(out.tolist()) == {100}


def test_kernels_with_one_name_stay_apart(host):
    def make(value):
        @xq.kernel
        def same_name(i, out):
            out[i] = value

        return same_name

    kernels, out = [make(1), make(2)], np.zeros((3, 1))
    for kernel, row in zip([*kernels, kernels[0]], out, strict=True):
        host.parallel_for(1, kernel, row).wait()
    assert out.ravel().tolist() == [1, 2, 1]


def test_externs_come_from_libm_and_a_missing_one_is_an_error(host):
    def calling(name):
        function = xq.extern(name, np.float64, np.float64)

        @xq.kernel
        def apply(i, x):
            x[i] = function(x[i])

        return apply

    x = np.arange(5.0)
    with pytest.raises(xq.CompileError, match="no_such_function"):
        host.parallel_for(5, calling("no_such_function"), x)
    host.parallel_for(5, calling("j0"), x).wait()
    np.testing.assert_allclose(x, scipy.special.j0(np.arange(5.0)), rtol=1e-14)


@pytest.mark.parametrize("count", [1, 16383, 16385, 3_000_001])
def test_copies_and_fills_stop_at_their_ends(host, count):
    for value in (np.uint8(7), np.uint16(0x0102), np.uint32(0x01020304)):
        first, second = host.zeros(count + 2, value.dtype), host.zeros(count + 2, value.dtype)
        host.fill(first[1:-1], value)
        host.copy(second[1:-1], first[1:-1])
        expected = np.pad(np.full(count, value), 1)
        assert np.array_equal(first.numpy(), expected) and np.array_equal(second.numpy(), expected)


@pytest.mark.parametrize("distance", [0, 1, 16, 31, 32, 4095])
def test_copies_at_any_distance_within_a_page(host, distance):
    memory = np.random.default_rng(0).integers(0, 256, 2**19, "uint8")
    expected, target = memory.copy(), slice(2**18 + distance, 2**18 + distance + 100_001)
    expected[target] = expected[:100_001]
    host.copy(memory[target], memory[:100_001]).wait()
    assert np.array_equal(memory, expected)


def test_an_absurd_allocation_is_an_error(host):
    for count in (2**44, 2**61):
        with pytest.raises(xq.OutOfMemoryError):
            host.empty(count, "uint8")
    assert host.full(3, 5, "int8").numpy().tolist() == [5, 5, 5]
