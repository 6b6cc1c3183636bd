"""Platforms, devices and contexts, which name each other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn, TypeAlias

from crossqueue.backends import Backend
from crossqueue.errors import ArgumentError, BackendMismatchError
from crossqueue.runtime import _native
from crossqueue.runtime.resources import selection
from crossqueue.runtime.resources.device_context import (
    DeviceContext,
    default_context,
    device_context_of,
)
from crossqueue.runtime.resources.inventory import FEATURES, DeviceRecord, PlatformRecord, inventory

AsyncHandler: TypeAlias = Callable[[list[BaseException]], object]


class Platform:
    """One installed driver and its devices.

    >>> import crossqueue as xq
    >>> xq.Queue().device.platform in xq.platforms()
    True
    """

    def __init__(self, record: PlatformRecord) -> None:
        self._record = record

    @property
    def backend(self) -> Backend:
        return self._record.inventory.backend

    @property
    def name(self) -> str:
        return self._record.driver.name

    @property
    def devices(self) -> list[Device]:
        """Its devices, less those that the environment's selector hides."""
        found = selection.matching(self.backend)
        return [device_of(record) for record in found if record.platform is self._record]

    def __repr__(self) -> str:
        return f"<Platform {self.backend}: {self.name}>"


class Device:
    """A CPU or a GPU. There is one object for each, so `is` compares them.

    >>> import crossqueue as xq
    >>> xq.Queue().device.type in ("cpu", "gpu")
    True
    """

    def __init__(self, record: DeviceRecord) -> None:
        self._record = record
        self._default_context: Context | None = None

    @property
    def backend(self) -> Backend:
        return self._record.backend

    @property
    def platform(self) -> Platform:
        return platform_of(self._record.platform)

    @property
    def name(self) -> str:
        return self._record.info.name

    @property
    def type(self) -> str:
        """One of "cpu", "gpu" and "accelerator"."""
        return self._record.info.type

    @property
    def selector(self) -> str:
        """What selects this device alone, such as "cuda:0". None can for an unlisted handle."""
        return self._record.selector

    @property
    def uuid(self) -> str:
        return self._record.info.uuid

    @property
    def arch(self) -> str:
        """The architecture that kernels are compiled for, such as "sm_90"."""
        return self._record.target.arch

    @property
    def driver_version(self) -> str:
        return self._record.info.driver_version

    @property
    def compute_units(self) -> int:
        return self._record.info.compute_units

    @property
    def memory_bytes(self) -> int:
        return self._record.info.memory_bytes

    @property
    def max_allocation_bytes(self) -> int:
        return self._record.info.max_allocation_bytes

    @property
    def max_group_size(self) -> int:
        """The most work-items that a work-group can have."""
        return self._record.target.max_group_size

    @property
    def max_local_bytes(self) -> int:
        """The most local memory that a work-group can have."""
        return self._record.target.max_local_bytes

    @property
    def subgroup_size(self) -> int:
        return self._record.target.subgroup_size

    @property
    def sub_devices(self) -> list[Device]:
        """The parts that the device can be split into, if any."""
        return list(map(device_of, self._record.sub_devices))

    @property
    def default_context(self) -> Context:
        """The context that queues share unless given another: the vendor's primary one, if any."""
        context = default_context(self._record)
        self._default_context = self._default_context or Context._over([context])
        return self._default_context

    @property
    def default_queue(self) -> _native.PublicQueue:
        """The in-order queue, in its default context, that all who ask for it share."""
        return _native.completions.default_queue(self)

    def has(self, feature: str) -> bool:
        """Say whether the device has "fp64", or another feature that the manual lists."""
        name = str(feature).strip().lower()
        if name not in FEATURES and name not in self._record.info.features:
            raise ArgumentError(f"{feature!r} is no feature: ask for one of {', '.join(FEATURES)}")
        return name in self._record.info.features

    def __repr__(self) -> str:
        return f"<Device {self.selector}: {self.name}>"


class Context:
    """Some devices of one platform. `async_handler` gets the errors of queues that have none.

    >>> import crossqueue as xq
    >>> context = Context(xq.devices()[:1], async_handler=print)
    >>> xq.Queue(context=context).device is context.devices[0]
    True
    """

    def __init__(
        self,
        devices: Device | str | Iterable[Device | str],
        async_handler: AsyncHandler | None = None,
    ) -> None:
        self._async_handler = checked_handler(async_handler)
        chosen = checked_devices(devices)
        inventory(chosen[0].backend)
        records = [device._record for device in chosen]
        drivers = records[0].platform.driver.create_context([each.driver for each in records])
        self._device_contexts = tuple(
            device_context_of(device, driver, created=True)
            for device, driver in zip(records, drivers, strict=True)
        )

    @classmethod
    def _over(
        cls, device_contexts: Sequence[DeviceContext], async_handler: AsyncHandler | None = None
    ) -> Context:
        context = cls.__new__(cls)
        context._device_contexts = tuple(device_contexts)
        context._async_handler = async_handler
        return context

    @property
    def devices(self) -> list[Device]:
        return [device_of(device_context.device) for device_context in self._device_contexts]

    @property
    def platform(self) -> Platform:
        return platform_of(self._device_contexts[0].device.platform)

    @property
    def backend(self) -> Backend:
        return self.platform.backend

    def trim(self) -> None:
        """Give idle pooled memory back to the driver, and release what has been dropped."""
        _native.forget_streams()
        _native.accesses.sweep()
        for device_context in self._device_contexts:
            device_context.recent.clear()
            device_context.pool.trim()

    def _device_context(self, device: Device) -> DeviceContext:
        for device_context in self._device_contexts:
            if device_context.device is device._record:
                return device_context
        mismatch = BackendMismatchError if device.backend != self.backend else ArgumentError
        raise mismatch(f"{device.selector} is not in {self!r}: give one of the context's devices")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and self._device_contexts == other._device_contexts

    def __hash__(self) -> int:
        return hash(self._device_contexts)

    def __reduce__(self) -> NoReturn:
        raise ArgumentError("a Context cannot be pickled: make one in each process")

    def __repr__(self) -> str:
        return f"<Context of {', '.join(device.selector for device in self.devices)}>"


_platforms: dict[PlatformRecord, Platform] = {}
_devices: dict[DeviceRecord, Device] = {}


def platform_of(record: PlatformRecord) -> Platform:
    return _platforms.get(record) or _platforms.setdefault(record, Platform(record))


def device_of(record: DeviceRecord) -> Device:
    return _devices.get(record) or _devices.setdefault(record, Device(record))


def context_of(device_context: DeviceContext) -> Context:
    if device_context.is_default:
        return device_of(device_context.device).default_context
    return Context._over([device_context])


def chosen_device(device: Device | str | None) -> Device:
    """Give a device as it is, or the best one that a selector matches."""
    return device if isinstance(device, Device) else device_of(selection.best(device))


def checked_devices(devices: Device | str | Iterable[Device | str]) -> list[Device]:
    several = isinstance(devices, Iterable) and not isinstance(devices, str)
    chosen = list(dict.fromkeys(map(chosen_device, devices if several else [devices])))  # type: ignore[arg-type]
    if not chosen:
        raise ArgumentError("a context needs at least one device")
    first = chosen[0]
    for device in chosen:
        if device.platform is not first.platform:
            mismatch = BackendMismatchError if device.backend != first.backend else ArgumentError
            raise mismatch(
                f"a context's devices are of one platform, but {first.selector} and "
                f"{device.selector} are not: use a context for each, and a Buffer between them"
            )
    return chosen


def checked_handler(handler: AsyncHandler | None) -> AsyncHandler | None:
    if handler is not None and not callable(handler):
        raise ArgumentError(f"async_handler must be callable with a list, and {handler!r} is not")
    return handler
