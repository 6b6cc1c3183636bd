"""The suite's options, marks and fixtures. Other tests get them with `-p` and this module's name.

A test that takes `device` or `queue` runs once for each selected device.
"""

import collections
import gc
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

import crossqueue as xq
from crossqueue.compiler import passes
from crossqueue.plugin import hookspecs
from crossqueue.runtime.resources.inventory import FEATURES
from crossqueue.runtime.selection import choose

_DEVICES = pytest.StashKey[list[xq.Device]]()
_LAST_FILE = pytest.StashKey[Path]()
_GAP = "declares that it lacks"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("crossqueue")
    group.addoption(
        "--device", metavar="SELECTOR", help="the devices to test (default: all, and debug)"
    )
    group.addoption(
        "--require",
        metavar="NAMES",
        default="",
        help="backends, joined by commas, that must have a device among those tested",
    )
    group.addoption(
        "--cases", metavar="N", type=int, help="run at most so many cases of a test on a device"
    )


# Intel's driver moves shared memory in a handler of SIGSEGV, which pytest's own must not replace.
@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    for line in (
        "needs(*names): the test needs these features, hooks, or names in `BackendInfo.lacks`",
        "backend(*names): the test is for these backends' devices alone",
    ):
        config.addinivalue_line("markers", line)
    passes.verifying = True
    if "CROSSQUEUE_CACHE_DIR" not in os.environ:
        # The suite is there to test the compiler, and its kernels are of no use to anyone later.
        folder = tempfile.TemporaryDirectory(prefix="crossqueue-", ignore_cleanup_errors=True)
        os.environ["CROSSQUEUE_CACHE_DIR"] = folder.name
        config.add_cleanup(folder.cleanup)
    try:
        config.stash[_DEVICES] = _selected(config.option.device, config.option.require)
    except xq.Error as error:
        raise pytest.UsageError(str(error)) from None


def _selected(selector: str | None, required: str) -> list[xq.Device]:
    if selector is None:
        devices = list(dict.fromkeys(xq.devices() + xq.devices("debug")))
    else:
        devices = xq.devices(selector) or [choose(selector)]
    for name in filter(str.strip, required.split(",")):
        if choose(xq.Backend(name)).backend not in {device.backend for device in devices}:
            raise xq.SelectorError(f"{name} is required, and {selector!r} leaves it out")
    return devices


def pytest_report_header(config: pytest.Config) -> str:
    return f"devices: {', '.join(f'{d.selector} ({d.name})' for d in config.stash[_DEVICES])}"


def _devices_for(node: Any) -> list[xq.Device]:
    marks = list(node.iter_markers("backend"))
    devices = node.config.stash[_DEVICES]
    return [device for device in devices if all(device.backend in mark.args for mark in marks)]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "device" in metafunc.fixturenames and (devices := _devices_for(metafunc.definition)):
        metafunc.parametrize("device", devices, ids=lambda each: each.selector, indirect=True)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[Any]) -> None:
    if (most := config.option.cases) is None:
        return
    if most < 1:
        raise pytest.UsageError("--cases must be 1 or more")
    tests = collections.defaultdict(list)
    # By a checksum, since the first cases tend to be the plain ones.
    for item in sorted(items, key=lambda item: zlib.crc32(item.name.encode())):
        device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
        tests[item.parent, item.name.partition("[")[0], device].append(item)
    others = {item for cases in tests.values() for item in cases[most:]}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


def pytest_runtest_protocol(item: pytest.Item) -> None:
    # Many tests run the cycle collector, which need not search again what earlier files have left.
    if item.config.stash.get(_LAST_FILE, None) != item.path:
        item.config.stash[_LAST_FILE] = item.path
        gc.collect()
        gc.freeze()


def pytest_sessionfinish() -> None:
    gc.unfreeze()


def pytest_runtest_setup(item: pytest.Item) -> None:
    if not _devices_for(item):
        names = [name for mark in item.iter_markers("backend") for name in mark.args]
        pytest.skip(f"no device of {' or '.join(names)} is being tested")


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reasons = [str(report.longrepr[2]) for report in terminalreporter.stats.get("skipped", [])]
    gaps = collections.Counter(text.removeprefix("Skipped: ") for text in reasons if _GAP in text)
    if gaps:
        terminalreporter.section("declared gaps")
    for reason, count in sorted(gaps.items()):
        terminalreporter.line(f"{reason} (tests left out: {count})")


def _lacks(device: xq.Device, name: str) -> bool:
    if name in FEATURES:
        return not device.has(name)
    if hasattr(hookspecs, name):
        return not device._record.plugin.has(name)
    if name == "checked_memory":
        return not device._record.plugin.has("make_memory", "nbytes")
    if name == "dlpack" and device._record.info.dlpack is None:
        return True
    return name in device._record.plugin.info.lacks


@pytest.fixture
def device(request: pytest.FixtureRequest) -> xq.Device:
    """The device under test."""
    chosen: xq.Device = request.param
    for mark in request.node.iter_markers("needs"):
        for name in mark.args:
            if _lacks(chosen, name):
                pytest.skip(f"{chosen.selector} {_GAP} {name}")
    return chosen


@pytest.fixture
def queue(device: xq.Device) -> Iterator[xq.Queue]:
    """A new in-order queue on it. An error that the test left uncollected fails the test."""
    made = xq.Queue(device)
    yield made
    made.wait()
