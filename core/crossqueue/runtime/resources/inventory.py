"""The platforms and devices that each backend has, whatever the selectors say."""

from __future__ import annotations

import functools
import threading

from crossqueue import forks
from crossqueue.backends import Backend
from crossqueue.compiler.target import Target
from crossqueue.errors import BackendUnavailableError, Error
from crossqueue.plugin import discovery
from crossqueue.plugin.drivers import DeviceDriver, DeviceInfo, PlatformDriver
from crossqueue.runtime.support import forking

FEATURES = (
    *("fp64", "host_memory", "shared_memory", "pageable_memory"),
    *("profiling", "native_stream", "graphs"),
)


class PlatformRecord:
    """One installed driver. Users see it as a `Platform`."""

    def __init__(self, inventory: Inventory, driver: PlatformDriver) -> None:
        self.inventory = inventory
        self.driver = driver


class DeviceRecord:
    """One device. Users see it as a `Device`."""

    def __init__(
        self, platform: PlatformRecord, driver: DeviceDriver, indices: tuple[int, ...] | None
    ) -> None:
        self.platform = platform
        self.driver = driver
        self.indices = indices
        self.info = driver.info
        self._target: Target | None = None
        self.plugin = platform.inventory.plugin
        self.backend = platform.inventory.backend
        self.selector = f"{self.backend}:{'.'.join(map(str, indices or ['unlisted']))}"

    def has(self, feature: str) -> bool:
        return feature in self.info.features

    @property
    def target(self) -> Target:
        if self._target is None:
            with forks.postponed():
                self._target = self.driver.target()
        return self._target

    @functools.cached_property
    def sub_devices(self) -> tuple[DeviceRecord, ...]:
        return tuple(
            self.platform.inventory.device(driver, self.indices and (*self.indices, index))
            for index, driver in enumerate(self.driver.sub_devices())
        )


class Inventory:
    """All that one backend has, whatever the selectors say."""

    def __init__(self, backend: Backend, plugin: discovery.Plugin) -> None:
        self.backend = backend
        self.plugin = plugin
        self.forked = False
        self._platforms: dict[int, PlatformRecord] = {}
        self._devices: dict[int, DeviceRecord] = {}
        self.platforms = [self.platform(driver) for driver in plugin.call("get_platforms")]
        drivers = [driver for each in self.platforms for driver in each.driver.devices()]
        self.devices = [self.device(driver, (index,)) for index, driver in enumerate(drivers)]
        self.unusable = {
            name: why for each in self.platforms for name, why in each.driver.unusable().items()
        }

    def platform(self, driver: PlatformDriver) -> PlatformRecord:
        return self._platforms.setdefault(driver.handle, PlatformRecord(self, driver))

    def device(self, driver: DeviceDriver, indices: tuple[int, ...] | None) -> DeviceRecord:
        if not isinstance(driver.info, DeviceInfo):
            raise TypeError(f"a device's info must be a DeviceInfo, not {driver.info!r}")
        platform = self.platform(driver.platform)
        return self._devices.setdefault(driver.handle, DeviceRecord(platform, driver, indices))

    def find_device(self, driver: DeviceDriver) -> DeviceRecord:
        """Give the listed device or sub-device with a driver's handle, or else an unlisted one."""
        level = self.devices
        while level and driver.handle not in self._devices:
            level = [part for device in level for part in device.sub_devices]
        return self._devices.get(driver.handle) or self.device(driver, None)


_inventories: dict[Backend, Inventory | str] = {}
_lock = threading.RLock()


def inventory(backend: Backend) -> Inventory:
    """Find a backend's devices, once, or raise `BackendUnavailableError` with the reason."""
    found = _inventories.get(backend)
    if found is None:
        try:
            plugin = discovery.load(backend)
        except BackendUnavailableError as error:
            raise BackendUnavailableError(f"{backend} is unavailable: {error}") from None
        with forks.postponed(), _lock:
            found = _inventories.get(backend) or _take_inventory(backend, plugin)
            _inventories[backend] = found
    if isinstance(found, str):
        raise BackendUnavailableError(f"{backend} is unavailable: {found}")
    return found


def _take_inventory(backend: Backend, plugin: discovery.Plugin) -> Inventory | str:
    try:
        found = Inventory(backend, plugin)
    except Error as error:
        return str(error)
    except (Exception, SystemExit) as error:
        return f"its plugin is broken ({type(error).__name__}: {error}): reinstall or uninstall it"
    if found.devices:
        return found
    reasons = "; ".join(
        f"{name} cannot be used, since {why}" for name, why in found.unusable.items()
    )
    return reasons or "its driver found no device"


@forking.in_child
def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    for backend, found in _inventories.items():
        if isinstance(found, Inventory) and not found.plugin.info.survives_fork:
            found.forked = True
            _inventories[backend] = forking.LOST
