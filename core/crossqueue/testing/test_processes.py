"""Exit, fork and Ctrl-C, each in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

from crossqueue.testing._commands import PATIENCE

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import crossqueue as xq
from crossqueue.testing._commands import fail, held, increment, slow_fill
queue = xq.Queue(sys.argv[1])
"""


@pytest.fixture
def run(device):
    def run(code):
        command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(code)]
        return subprocess.run(
            [*command, device.selector], capture_output=True, text=True, timeout=2 * PATIENCE
        )

    return run


def test_pending_work_finishes_at_exit_and_the_status_stands(run):
    result = run("""
        x = xq.Buffer(np.zeros(2, "int32"))
        queue.host_task(time.sleep, 0.1)
        queue.parallel_for(2, increment, x)
        queue.host_task(print, x.read())
        xq.Queue(queue.device).host_task(fail)
        queue.parallel_for(2, increment, x)
        sys.exit(3)
    """)
    assert (result.returncode, result.stdout) == (3, "[1 1]\n")
    assert result.stderr.count("ZeroDivisionError: on purpose") == 1


def test_a_forked_child_works_or_is_told_why_not(run, device):
    result = run("""
        x = queue.zeros(1, "int32")
        queue.parallel_for(1, increment, x).wait()
        with held(queue) as pending:
            if os.fork() == 0:
                try:
                    pending.wait()
                except xq.DependencyError as error:
                    print("forked" in str(error))
                try:
                    queue.parallel_for(1, increment, x)
                    xq.Queue(queue.device).host_task(print, x.item()).wait()
                except xq.BackendUnavailableError as error:
                    print("spawn" in str(error))
                sys.stdout.flush()
                os._exit(0)
            os.wait()
        queue.parallel_for(1, increment, x)
        print(x.item())
    """)
    child = "2" if device._record.plugin.info.survives_fork else "True"
    assert (result.returncode, result.stdout.split()) == (0, ["True", child, "2"]), result.stderr


def test_ctrl_c_abandons_a_wait_and_no_command(run):
    result = run("""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = xq.Buffer(np.zeros(1, "int32"))
        with held(queue):
            event = queue.parallel_for(1, increment, x)
            for wait in (event.wait, queue.wait, x.numpy):
                try:
                    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
                    wait()
                except KeyboardInterrupt:
                    print("interrupted")
            queue.parallel_for(1, increment, x)
        print(x.numpy())
    """)
    assert (result.stdout, result.stderr) == ("interrupted\n" * 3 + "[2]\n", "")
    assert result.returncode == 0


@pytest.mark.backend("host")
def test_pending_work_finishes_in_a_child_of_multiprocessing(run):
    result = run("""
        import multiprocessing

        def work():
            queue.host_task(time.sleep, 0.1)
            queue.host_task(print, "finished")
            queue.host_task(fail)

        child = multiprocessing.get_context("fork").Process(target=work)
        child.start()
        child.join()
        print(child.exitcode)
    """)
    assert result.stdout == "finished\n0\n"
    assert result.stderr.count("ZeroDivisionError: on purpose") == 1


def test_the_exit_waits_for_a_tasks_host_access_and_for_no_daemon_thread(run):
    result = run("""
        x, inside = xq.Buffer(np.zeros(1, "int32")), threading.Event()

        def task():
            with x.host_access() as array:
                inside.set()
                time.sleep(0.2)
                array[0] = 5

        def submit_for_ever(own):
            while True:
                own.host_task(time.sleep, 0.02)
                time.sleep(0.01)

        xq.Queue(queue.device).host_task(task)
        inside.wait()
        queue.host_task(print, x.read())
        threading.Thread(target=submit_for_ever, args=[xq.Queue(queue.device)], daemon=True).start()
    """)
    assert (result.returncode, result.stdout, result.stderr) == (0, "[5]\n", "")


@pytest.mark.backend("host")
def test_ctrl_c_in_the_last_statement_of_a_host_access_ends_it(run):
    result = run("""
        import ctypes, functools

        class Long:
            # An operator that, like NumPy's, returns with the signal still pending.
            __neg__ = staticmethod(
                functools.partial(ctypes.CDLL(None).kill, os.getpid(), signal.SIGINT)
            )

        signal.signal(signal.SIGINT, signal.default_int_handler)
        x = xq.Buffer(np.zeros(1, "int32"))
        try:
            with x.host_access() as array:
                array[0] = 4
                -Long()
        except KeyboardInterrupt:
            print(x.numpy())
    """)
    assert (result.stdout, result.stderr) == ("[4]\n", "")


@pytest.mark.backend("debug")
def test_one_ctrl_c_stops_a_kernel_that_runs_as_python(run):
    result = run("""
        @xq.kernel
        def spin(i, x):
            while x[0] == 0:
                pass

        signal.signal(signal.SIGINT, signal.default_int_handler)
        queue.parallel_for(1, spin, queue.full(1, 1)).wait()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            queue.parallel_for(1, spin, queue.zeros(1, "int64")).wait()
        except KeyboardInterrupt:
            print(queue.full(1, 5).item())
    """)
    assert (result.stdout, result.stderr) == ("5\n", "")


@pytest.mark.backend("host", "debug")
def test_a_forked_child_computes_nothing_from_what_was_pending(run):
    result = run("""
        x, y, table = queue.zeros(1), queue.zeros(1), queue.zeros(1)
        queue.wait()
        with held(queue):
            queue.copy(x, table)
            if os.fork() == 0:
                queue.copy(y, x)
                queue.parallel_for(1, increment, table)
                try:
                    y.item()
                except xq.DependencyError as error:
                    print("forked" in str(error), table.item(), flush=True)
                os._exit(0)
        os.wait()
    """)
    assert (result.stdout, result.stderr) == ("True 1.0\n", "")


def test_ctrl_c_while_fused_commands_compile_loses_none_of_them(run):
    result = run("""
        from crossqueue.runtime.fusion import running

        def planned(*arguments, plan=running.planned):
            signal.raise_signal(signal.SIGINT)
            return plan(*arguments)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        running.planned = planned
        x = queue.zeros(1, "int32")
        for _ in range(2):
            try:
                with xq.fuse():
                    x += 2 * x + 1
            except KeyboardInterrupt:
                print(x.item())
    """)
    assert (result.stdout, result.stderr) == ("1\n4\n", "")
