"""Run LLVM in a child process, where an error of a code generator's cannot end the user's."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import selectors
import signal
import subprocess
import sys
import tempfile
import threading

import llvmlite

from crossqueue.compiler.llvm import codegen
from crossqueue.compiler.llvm.codegen import Job, Output
from crossqueue.errors import CompileError

TIME_LIMIT_SECONDS = 300
_MAX_REASON = 1000


class GeneratorError(CompileError):
    """LLVM refused a module, or died on it. The text is LLVM's, for the caller to put in place."""


class _Worker:
    """A child that does one job after another, and ends when its input does."""

    def __init__(self, options: tuple[str, ...]) -> None:
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        folder = os.path.dirname(llvmlite.__path__[0])
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", codegen.__file__, folder, *options],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # The terminal's Ctrl-C is for the parent.
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, job: Job) -> Output:
        self._log.seek(0)
        self._log.truncate()
        try:
            request = memoryview(pickle.dumps(tuple(job)))
            while request:
                request = request[self._requests.write(request) :]
            with selectors.PollSelector() as selector:
                selector.register(self._replies, selectors.EVENT_READ)
                if not selector.select(TIME_LIMIT_SECONDS):
                    raise GeneratorError(f"it took more than {TIME_LIMIT_SECONDS} seconds")
            with open(self._replies.fileno(), "rb", closefd=False) as replies:
                reply = pickle.load(replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            status = self._process.wait()
            self._log.seek(0)
            reply = self._log.read().decode(errors="replace").strip()
            reply = reply or f"the code generator ended with status {status}"
        if isinstance(reply, str):
            raise GeneratorError(reply.partition("PLEASE submit")[0].strip()[:_MAX_REASON])
        return Output(*reply)

    def stop(self) -> None:
        if self.alive:
            os.killpg(self._process.pid, signal.SIGKILL)  # Its own group, with any fork of it.
        self._process.wait()
        self.abandon()

    def abandon(self) -> None:
        """Close this process's ends. After a fork, polling finds that the child is not ours."""
        self._process.poll()
        for file in (self._requests, self._replies, self._log):
            file.close()


_workers: dict[tuple[str, ...], _Worker] = {}
_lock = threading.Lock()


def run(job: Job) -> Output:
    """Do a job in a child process, which is kept for the next. A failure is a `GeneratorError`."""
    with _lock:
        worker = _workers.get(job.options)
        if worker is not None and not worker.alive:
            _workers.pop(job.options).stop()
            worker = None
        if worker is None:
            try:
                worker = _workers[job.options] = _Worker(job.options)
            except OSError as error:
                raise CompileError(f"cannot start a process to compile in: {error}") from error
        try:
            return worker.ask(job)
        except BaseException:
            # After Ctrl-C a reply is still due, and would be taken for the next job's.
            _workers.pop(job.options).stop()
            raise


@atexit.register
def _stop_workers() -> None:
    while _workers:
        _workers.popitem()[1].stop()


def _forget_workers() -> None:
    global _lock
    _lock = threading.Lock()
    while _workers:
        with contextlib.suppress(OSError):
            _workers.popitem()[1].abandon()


os.register_at_fork(after_in_child=_forget_workers)
