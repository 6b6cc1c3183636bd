"""A pytest plugin that compiles each kernel of a test run for other targets too.

    PYTHONPATH=tests pytest -p recording --pyargs crossqueue.testing --device host \
        --recompile tests/cuda/assemble.py

A checker is a file with `targets()`, which lists `Target`s, and `check(target, function, code)`,
which raises if the `Code` is wrong. It is called after the last test, on several threads. Each
test's kernels go to one of a checker's targets.
"""

import os
import runpy
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from crossqueue import CompileError, UnsupportedError
from crossqueue.compiler import pipeline, printing
from crossqueue.compiler.gpu.survey import GpuFacts


def pytest_addoption(parser):
    parser.addoption(
        "--recompile",
        action="append",
        default=[],
        metavar="CHECKER",
        help="compile every kernel for this file's targets, and have it check the code",
    )


def pytest_configure(config):
    if paths := config.getoption("recompile"):
        if config.getoption("numprocesses", None):
            raise pytest.UsageError("--recompile needs all tests in one process: leave out -n")
        config.pluginmanager.register(Recorder([runpy.run_path(path) for path in paths]))


class Recorder:
    def __init__(self, checkers):
        self.targets = [(checker["targets"](), checker["check"]) for checker in checkers]
        self.seen = []
        self.jobs = {}
        self.refusals, self.failures = [], []
        self.checked = 0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self):
        compile_kernel = pipeline.compile_kernel

        def recording(kernel, signature, target, **options):
            compiled = compile_kernel(kernel, signature, target, **options)
            self.seen.append((kernel, signature, options.get("options"), options.get("slots")))
            return compiled

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(pipeline, "compile_kernel", recording)
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        try:
            return (yield)
        finally:
            # A kernel's globals may be gone once the test's fixtures are.
            seen, self.seen = self.seen, []
            for launch in seen:
                for targets, check in self.targets:
                    target = targets[zlib.crc32(item.name.encode()) % len(targets)]
                    self.translate(item.nodeid, *launch, target, check)

    def translate(self, test, kernel, signature, options, slots, target, check):
        where = f"{test}: {kernel.name} for {target.backend} {target.arch}"
        try:
            function = pipeline.translate(kernel, signature, target, options, (), slots).function
            function = pipeline.lowered(function, target, slots).function
        except (CompileError, UnsupportedError, OverflowError) as error:
            self.refusals.append(f"{where}: {error}")
        else:
            self.jobs.setdefault(
                (id(target), printing.text(function)), (where, function, target, check)
            )

    def run(self, where, function, target, check):
        try:
            check(target, function, target.generate(function))
        except Exception as error:
            # Symbols and assembly that were written for the test's own device are rightly refused.
            is_fair = isinstance(error, CompileError) and GpuFacts(function).foreign
            (self.refusals if is_fair else self.failures).append(f"{where}: {error}")
            return False
        return True

    def pytest_sessionfinish(self, session, exitstatus):
        if exitstatus == pytest.ExitCode.INTERRUPTED:
            return
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            self.checked = sum(pool.map(lambda job: self.run(*job), self.jobs.values()))
        if self.checked <= len(self.refusals):
            self.failures.append("too few kernels were compiled for the check to mean anything")
        if self.failures:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("kernels compiled for other targets")
        for refusal in self.refusals:
            terminalreporter.line(f"REFUSED {' '.join(refusal.split())[:300]}")
        for failure in self.failures:
            terminalreporter.line(f"FAILED {failure}", red=True)
        terminalreporter.line(
            f"{self.checked} checked, {len(self.refusals)} refused, {len(self.failures)} failed"
        )
