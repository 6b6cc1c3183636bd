"""The one copy of Level Zero's loader that the plugin calls."""

import ctypes
import os

from crossqueue.plugin import ArgumentError, BackendUnavailableError, loaded_libraries

NAME = "libze_loader.so.1"


def open_library() -> ctypes.CDLL:
    """Give the loader that another library has loaded, under whichever name, or else load one."""
    path = next(filter(os.path.exists, _copies()), NAME)
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise BackendUnavailableError(
            f"the Level Zero loader cannot be loaded ({error}): install it and Intel's GPU "
            "driver, such as the packages libze1 and libze-intel-gpu1"
        ) from None


def refuse_if_copied(what: str) -> None:
    """Refuse what another library made, if that may have been through another loader.

    A loader may wrap its drivers' handles, which then mean nothing to any other.
    """
    if len(copies := _copies()) > 1:
        raise ArgumentError(
            f"{what} may come from another copy of the Level Zero loader, since this process has "
            f"{' and '.join(copies)}: have all its libraries use one, and import a library that "
            "brings its own before crossqueue's first use of a device"
        )


def _copies() -> list[str]:
    return [library.path for library in loaded_libraries("ze_loader")]
