"""Finds plugins, loads each when it is first needed, and routes hooks to them."""

from __future__ import annotations

import os
import re
import threading
from typing import Any

import pluggy

from crossqueue import backends, forks
from crossqueue.backends import Backend
from crossqueue.errors import (
    ArgumentError,
    BackendUnavailableError,
    SelectorError,
    UnsupportedError,
)
from crossqueue.plugin import hookspecs
from crossqueue.plugin.hookspecs import API_VERSION, BackendInfo

DISABLE_VARIABLE = "CROSSQUEUE_DISABLE_BACKENDS"


class Plugin:
    """One backend's hooks. Each has a pluggy manager to itself, so a call reaches no other."""

    def __init__(self, implementation: object) -> None:
        self._manager = pluggy.PluginManager("crossqueue")
        self._manager.register(implementation)
        for hook in ("describe_backend", "get_platforms"):
            if not self.has(hook):
                raise BackendUnavailableError(f"the plugin has no hook {hook}, which is required")
        described = self._manager.hook.describe_backend()
        if not (described and isinstance(described[0], BackendInfo)):
            raise BackendUnavailableError("the plugin's describe_backend must return a BackendInfo")
        self.info: BackendInfo = described[0]
        if not 1 <= self.info.api_version <= API_VERSION:
            raise BackendUnavailableError(
                f"the plugin is written for version {self.info.api_version} of the plugin "
                f"interface, and this crossqueue has version {API_VERSION}: upgrade crossqueue"
            )
        # Only now, since a later version may have hooks and arguments that this one does not know.
        self._manager.add_hookspecs(hookspecs)
        self._manager.check_pending()

    def has(self, hook: str, *arguments: str) -> bool:
        """Say whether the plugin has a hook, which takes these arguments."""
        caller = getattr(self._manager.hook, hook, None)
        return caller is not None and any(
            set(arguments) <= set(each.argnames) for each in caller.get_hookimpls()
        )

    def call(self, hook: str, **arguments: object) -> Any:
        with forks.postponed():  # Hooks import their drivers and targets when first called.
            results = getattr(self._manager.hook, hook)(**arguments)
        if not results:
            raise UnsupportedError(f"the {self.info.name} backend's plugin has no {hook}")
        return results[0]


_plugins: dict[str, Plugin | str] = {}
"""Each backend's plugin, or why it has none."""
_lock = threading.RLock()


def register(plugin: object) -> Backend:
    """Add a backend from code. `plugin` is a module or an object with the hooks.

    >>> backend = register(my_plugin)  # doctest: +SKIP
    """
    loaded = Plugin(plugin)
    name = loaded.info.name
    if not backends.is_valid_name(name):
        raise ArgumentError(_bad_name(name))
    with forks.postponed(), _lock:
        if name in backends.installed() or isinstance(_plugins.get(name), Plugin):
            raise ArgumentError(f"there is a backend {name!r} already: choose another name")
        _plugins[name] = loaded
        return backends.declare(name)


def load(backend: Backend) -> Plugin:
    """Give a backend's plugin, or raise `BackendUnavailableError` with the reason."""
    if backend in _disabled():
        raise BackendUnavailableError(f"{DISABLE_VARIABLE} disables it: take it out of that list")
    with forks.postponed(), _lock:
        if backend not in _plugins:
            _plugins[backend] = _load(backend)
    found = _plugins[backend]
    if isinstance(found, str):
        raise BackendUnavailableError(found)
    return found


def rejected() -> dict[str, str]:
    """Give the plugins with unusable names and the unreadable packages, each with the reason."""
    misnamed = {
        name: _bad_name(name) for name in backends.installed() if not backends.is_valid_name(name)
    }
    return misnamed | {
        f"any backend of {package}": (
            f"its entry_points.txt cannot be read ({error}): reinstall or uninstall that package"
        )
        for package, error in backends.unreadable().items()
    }


def install_command(backend: Backend) -> str:
    return f"`pip install ./plugins/{backend}` in crossqueue's source tree"


def _bad_name(name: str) -> str:
    return (
        f"{name!r} cannot name a backend: use lower-case letters, digits and underscores, "
        "and no word that selectors or crossqueue.target already have"
    )


def _disabled() -> list[Backend]:
    words = re.split(r"[,;]", os.environ.get(DISABLE_VARIABLE, ""))
    try:
        return [Backend(word) for word in words if word.strip()]
    except SelectorError as error:
        raise SelectorError(f"{DISABLE_VARIABLE}: {error}") from None


def _load(backend: Backend) -> Plugin | str:
    entries = backends.installed().get(backend, [])
    if not entries:
        return f"its plugin is not installed: run {install_command(backend)}"
    packages = " and ".join(backends.package_name(entry.dist) or entry.value for entry in entries)
    if len({entry.value for entry in entries}) > 1:
        return f"{packages} both claim this name: uninstall one"
    try:
        plugin = Plugin(entries[0].load())
    except BackendUnavailableError as error:
        return str(error)
    except (Exception, SystemExit) as error:
        return (
            f"its plugin is broken ({type(error).__name__}: {error}): "
            f"reinstall or uninstall {packages}"
        )
    if plugin.info.name != backend:
        return f"its plugin calls itself {plugin.info.name!r}: tell the authors of {packages}"
    return plugin


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
