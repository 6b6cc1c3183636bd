"""`crossqueue ls`: the devices, and why a backend has none."""

import collections
import json
from argparse import Namespace
from collections.abc import Iterable, Iterator
from typing import Any

import crossqueue as xq
from crossqueue.cli import display
from crossqueue.plugin import discovery
from crossqueue.runtime.api import routines
from crossqueue.runtime.api.platform import device_of
from crossqueue.runtime.resources import selection
from crossqueue.runtime.resources.device_context import default_context
from crossqueue.runtime.resources.inventory import FEATURES, inventory

_IN_SUMMARY = ("selector", "backend", "type", "name", "hidden")
_LIMITS = ("arch", "subgroup_size", "max_group_size", "max_local_bytes")


def run(options: Namespace) -> None:
    allowed = xq.devices()
    present, unusable, unavailable = _survey()
    chosen = selection.environment()
    report: dict[str, Any] = {
        "version": xq.__version__,
        "selector": chosen and dict(zip(("variable", "value"), chosen, strict=True)),
        "default": allowed[0].selector if allowed else None,
        "devices": [_describe(device, options.verbose or options.json) for device in present],
        "unusable": unusable,
        "unavailable": unavailable,
    }
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report, options.verbose)


def _survey() -> tuple[list[xq.Device], list[dict[str, str]], dict[str, str]]:
    """Give every device, whatever the selectors say, and the reason for each that is left out."""
    present: list[xq.Device] = []
    unusable, unavailable = [], {}
    for backend in xq.Backend:
        try:
            found = inventory(backend)
            present += _with_parts(map(device_of, found.devices))
            unusable += [
                {"backend": str(backend), "name": name, "reason": reason}
                for name, reason in found.unusable.items()
            ]
        except xq.BackendUnavailableError as error:
            unavailable[str(backend)] = str(error).removeprefix(f"{backend} is unavailable: ")
    present.sort(key=lambda each: (each.backend == "debug", selection.preference(each._record)))
    return present, unusable, unavailable | discovery.rejected()


def _with_parts(devices: Iterable[xq.Device]) -> Iterator[xq.Device]:
    for device in devices:
        yield device
        yield from _with_parts(device.sub_devices)


def _describe(device: xq.Device, limits: bool) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "selector": device.selector,
        "backend": str(device.backend),
        "type": device.type,
        "name": device.name,
        "hidden": device not in xq.devices(device.selector),
        "platform": device.platform.name,
        "uuid": device.uuid,
        "driver_version": device.driver_version,
        "compute_units": device.compute_units,
        "memory_bytes": device.memory_bytes,
        "max_allocation_bytes": device.max_allocation_bytes,
        "features": [feature for feature in FEATURES if device.has(feature)],
    }
    if limits:  # These load the device's code generator, which is slow, and may be missing.
        try:
            facts |= {name: getattr(device, name) for name in _LIMITS}
            facts["routines"] = _routines(device)
        except xq.Error as error:
            facts["problem"] = str(error)
    return facts


def _routines(device: xq.Device) -> dict[str, str]:
    record = device._record
    # A context takes a GPU's memory, so none is made for a plugin that has nothing to tell.
    has_some = record.plugin.has("get_routines")
    return routines.providers(routines.routines_of(default_context(record)) if has_some else {})


def _show(report: dict[str, Any], verbose: bool) -> None:
    rows = [
        [facts["selector"], facts["type"], facts["name"], display.size(facts["memory_bytes"]),
         _note(facts, report)]
        for facts in report["devices"]
    ]  # fmt: skip
    display.table(["selector", "type", "name", "memory", ""], rows, left=5)
    if report["selector"] and report["selector"]["value"].strip():
        effect = "is in force" if report["default"] else "matches no device: change or unset it"
        print("\n{variable}={value!r}".format(**report["selector"]), effect)
    for facts in report["devices"] if verbose else ():
        print()
        names = [name for name in facts if facts[name] != "" and name not in _IN_SUMMARY]
        details = [[name, _text(name, facts[name])] for name in names]
        display.table([facts["selector"], facts["name"]], details, left=2)
    if report["unusable"] or report["unavailable"]:
        print()
    for facts in report["unusable"]:
        print("{backend} cannot use {name}, since {reason}".format(**facts))
    for backend, reason in report["unavailable"].items():
        print(f"{backend} is unavailable: {reason}")


def _note(facts: dict[str, Any], report: dict[str, Any]) -> str:
    if facts["selector"] == report["default"]:
        return "default"
    if facts["hidden"]:
        return "hidden by the selector"
    return "only when named" if facts["backend"] == xq.Backend.DEBUG else ""


def _text(name: str, value: Any) -> str:
    if name.endswith("_bytes"):
        return f"{value:,} ({display.size(value)})"
    if name == "routines":
        ((usual, _),) = collections.Counter(value.values()).most_common(1)
        others = [f"{each}: {provider}" for each, provider in value.items() if provider != usual]
        return "\n".join([*others, f"{'the rest' if others else 'all'}: {usual}"])
    return ", ".join(value) if isinstance(value, list) else str(value)
