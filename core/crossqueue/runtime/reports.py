"""Brings back what kernels printed, and the checks that failed in them."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.plugin.drivers import Location
from crossqueue.runtime._native import Step, Storage
from crossqueue.runtime.lane import Lane
from crossqueue.runtime.pool import host_storage

if TYPE_CHECKING:
    from crossqueue.runtime.scheduler import Command


class Reports:
    """The reports of one command's kernels. Calling it, once the command has ended, reads them."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._checks = command.work.checks
        self._copies: list[tuple[CompiledKernel, Storage]] = []

    def clear(self, lane: Lane) -> None:
        for compiled, report in self._checks:
            lane.driver.fill(Location(report.handle, 0, "device"), b"\0", compiled.report_bytes)

    def fetch(self, lane: Lane) -> None:
        """Copy them to the host. A graph's next run may clear the originals at any time."""
        pinned = lane.place.device.has("host_memory")
        for compiled, report in self._checks:
            nbytes = compiled.report_bytes
            copy = lane.place.pool.allocate(nbytes, "host") if pinned else host_storage(nbytes)
            self._copies.append((compiled, copy))
            source = Location(report.handle, 0, "device")
            lane.driver.copy(Location(copy.handle, 0, copy.kind), source, nbytes)

    def __call__(self, step: Step) -> None:
        for compiled, copy in self._copies:
            assert compiled.read_report is not None
            text, error = compiled.read_report(ctypes.string_at(copy.handle, compiled.report_bytes))
            if error is not None and step.failure is None:
                self._command.note_failure(error)
            if text:
                print(text, end="")
