"""Which devices exist under the environment's selector, and which of them a selector chooses."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator

from crossqueue.backends import Backend
from crossqueue.errors import ArgumentError, BackendUnavailableError, SelectorError
from crossqueue.runtime.resources.inventory import DeviceRecord, inventory
from crossqueue.runtime.resources.selector import EVERYTHING, Term, parse

VARIABLES = ("CROSSQUEUE_DEVICE_SELECTOR", "ONEAPI_DEVICE_SELECTOR")


class UnavailableSelectorError(SelectorError, BackendUnavailableError):
    """A selection is empty because its backends are unavailable."""


def matching(selector: str | None) -> list[DeviceRecord]:
    """List the devices that a selector matches, the best first."""
    return _Selection(selector).found()


def best(selector: str | None) -> DeviceRecord:
    """Give the best device that a selector matches, or raise with the cause."""
    selection = _Selection(selector)
    found = selection.found()
    if not found:
        raise selection.failure()
    return found[0]


def preference(device: DeviceRecord) -> tuple[int, bool]:
    """Rank a device for the default choice: by its type, and then a vendor's own backend first."""
    return ("gpu", "cpu", "accelerator").index(device.info.type), device.plugin.info.generic


def environment() -> tuple[str, str] | None:
    """Give the variable that limits the devices, and its value."""
    for name in VARIABLES:
        if name in os.environ:
            return name, os.environ[name]
    return None


class _Selection:
    def __init__(self, selector: str | None) -> None:
        if not isinstance(selector, str | None):
            raise ArgumentError(
                f'a device is chosen by a Device or a selector such as "cuda:0", not {selector!r}'
            )
        self.selector = selector or ""
        self.variable, self.value = environment() or ("", "")
        self.asked = parse(self.selector)
        self.allowed = parse(self.value, self.variable)
        self.problems: dict[Backend, str] = {}

    def found(self) -> list[DeviceRecord]:
        # A selector that only discards leaves the choice, of `debug` too, to the other.
        asked = [term for term in self.asked if not term.discards]
        allowed = [term for term in self.allowed if not term.discards]
        discards = [term for term in self.asked + self.allowed if term.discards]
        filters = [terms for terms in (asked, allowed) if terms] or [[EVERYTHING]]
        found = [
            device
            for backend in Backend
            if all(any(term.covers(backend) for term in terms) for terms in filters)
            and not any(term.covers(backend) and term.path == ("*",) for term in discards)
            for root in self._roots(backend)
            for device in _matches(root, filters, discards)
        ]
        if not found and not self.asked and not self.allowed:
            found = self._roots(Backend.DEBUG)
            _warn_of_debug(self.problems.get(Backend.HOST, ""))
        return sorted(found, key=preference)

    def _roots(self, backend: Backend) -> list[DeviceRecord]:
        try:
            return list(inventory(backend).devices)
        except BackendUnavailableError as error:
            self.problems[backend] = str(error)
            return []

    def failure(self) -> SelectorError:
        limits = [f"the selector {self.selector!r}"] if self.asked else []
        limits += [f"{self.variable}={self.value!r}"] if self.allowed else []
        lines = [f"no device matches {' under '.join(limits)}" if limits else "there is no device"]
        problems = list(self.problems.values())
        present = [device.selector for backend in Backend for device in self._roots(backend)]
        lines += [*problems, f"this machine has: {', '.join(present) or 'none'}"]
        return (UnavailableSelectorError if problems else SelectorError)("\n  ".join(lines))


def _matches(
    device: DeviceRecord, filters: list[list[Term]], discards: list[Term]
) -> Iterator[DeviceRecord]:
    """Give the device, or the sub-devices that stand in for it, as far as all filters allow."""
    indices = device.indices or ()

    def applying(terms: list[Term]) -> list[Term]:
        return [term for term in terms if term.matches(device.backend, device.info.type, indices)]

    if applying(discards):
        return
    matched = [applying(terms) for terms in filters]
    if all(matched) and any(len(term.path) == len(indices) for terms in matched for term in terms):
        yield device
    if any(len(term.path) > len(indices) for terms in filters for term in terms):
        for part in device.sub_devices:
            yield from _matches(part, filters, discards)


@functools.cache
def _warn_of_debug(problem: str) -> None:
    warnings.warn(
        "no backend has a device, so kernels will run as slow Python on the debug backend. "
        f"For native speed on the CPU: {problem}",
        RuntimeWarning,
        stacklevel=6,
    )
