"""Where ROCm's libraries are, and which copy of them this process is to use."""

import ctypes
import functools
import importlib.util
import os
import re
import sysconfig
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rocm.bindings.util import paths

from crossqueue.plugin import BackendUnavailableError, CompileError, loaded_libraries
from crossqueue_hip.comgr import Comgr

INSTALL = "install ROCm 6 or later, and set ROCM_PATH if it is not in /opt/rocm"
RUNTIME = "amdhip64"

# A distribution has the name with no version only in its packages for developers.
_SUFFIXES = ("", *(f".{major}" for major in range(12, 1, -1)))
_LIBRARY_FOLDERS = ("lib", "lib64", f"lib/{sysconfig.get_config_var('MULTIARCH')}")

# From a folder of libraries: in AMD's packages, its wheels and conda-forge's packages, and then
# among clang's own files, as ROCm 7, Debian and Fedora have it.
_BITCODE_FOLDERS = (
    "../amdgcn/bitcode",
    "llvm/amdgcn/bitcode",
    "amdgcn/bitcode",
    *(
        f"{llvm}/clang/*/{bitcode}"
        for llvm in ("llvm/lib", "../llvm-*/lib", "rocm/llvm/lib", "../lib")
        for bitcode in ("amdgcn/bitcode", "lib/amdgcn/bitcode")
    ),
)

_binding = threading.Lock()


def _chosen_root() -> str | None:
    return os.environ.get("ROCM_PATH") or os.environ.get("ROCM_HOME")


def _installed_folders() -> list[Path]:
    return [Path(_chosen_root() or "/opt/rocm", folder) for folder in _LIBRARY_FOLDERS]


def _in_package(package: str, folder: str) -> list[Path]:
    """Give a folder of a Python package, if that is installed, without importing it."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return []
    return [Path(root, folder) for root in (spec and spec.submodule_search_locations) or ()]


def _files(name: str) -> Iterator[Path]:
    """Give the places of a library, best first."""
    # Two runtimes share no memory and no streams, so one that is loaded goes before all others.
    yield from (Path(library.path) for library in loaded_libraries(name))
    if name == RUNTIME:
        # PyTorch's wheel will load the runtime in its own folder, whatever is loaded by then.
        beside = [] if _chosen_root() else _in_package("torch", "lib")
    else:
        beside = _runtime_folders()
    yield from (folder / f"lib{name}.so{suffix}" for folder in beside for suffix in _SUFFIXES)
    yield Path(os.fsdecode(paths.get_library_path(name)))
    for folder in _installed_folders():
        yield from (folder / f"lib{name}.so{suffix}" for suffix in _SUFFIXES)


def _runtime_folders() -> list[Path]:
    try:
        return [Path(library_path(RUNTIME)).parent]
    except OSError:
        return []


@functools.cache
def library_path(name: str) -> str:
    """Find a library such as "hiprtc", or raise the loader's `OSError`."""
    for file in _files(name):
        if file.is_absolute() and file.is_file():
            return str(file)
    failures = []
    for soname in (f"lib{name}.so{suffix}" for suffix in _SUFFIXES):
        try:
            ctypes.CDLL(soname)
        except OSError as failure:
            # One that is there, but lacks what it needs, tells the most.
            failures.append((str(failure).startswith(f"{soname}: cannot open"), failure))
        else:
            return next((library.path for library in loaded_libraries(name)), soname)
    raise min(failures, key=lambda each: each[0])[1]


@functools.cache
def bind(bindings: Any, name: str) -> ctypes.CDLL:
    """Load a library, for a module of AMD's bindings too, or raise `OSError`.

    The bindings ask `get_library_path` at their first call, and have no other way to be told.
    """
    with _binding:
        path, usual = library_path(name), paths.get_library_path
        asked = []

        def answer(wanted: str, *rest: object) -> Any:
            asked.append(wanted)
            return os.fsencode(path) if wanted == name else usual(wanted, *rest)

        paths.get_library_path = answer
        try:
            bindings.has_symbol("hipInit")
        finally:
            paths.get_library_path = usual
        # If the program has called them itself, they have chosen already.
        return ctypes.CDLL(path if name in asked else os.fsdecode(usual(name)))


@functools.cache
def comgr() -> Comgr:
    """Load ROCm's linker."""
    try:
        return Comgr(library_path("amd_comgr"))
    except OSError as failure:
        raise BackendUnavailableError(
            f"AMD's code is linked by ROCm's comgr, which did not load ({failure}): {INSTALL}"
        ) from failure


def device_library(name: str) -> str:
    """Find a bitcode library, such as "ocml". The variable is the one that hipcc reads."""
    chosen = os.environ.get("HIP_DEVICE_LIB_PATH", "").strip()
    for folder in [Path(chosen)] if chosen else _bitcode_folders():
        if (path := folder / f"{name}.bc").is_file():
            return os.path.abspath(path)
    where = chosen or "any folder that ROCm, a distribution or Triton has for it"
    raise CompileError(
        f"this kernel needs ROCm's device library {name}.bc, which is not in {where}: "
        "install rocm-device-libs, or set HIP_DEVICE_LIB_PATH"
    )


def _bitcode_folders() -> Iterator[Path]:
    system = [Path("/usr", folder) for folder in _LIBRARY_FOLDERS]
    for folder in (*_runtime_folders(), *_installed_folders(), *system):
        for pattern in _BITCODE_FOLDERS:
            yield from sorted(folder.glob(pattern), key=_numbers, reverse=True)
    # PyTorch's wheel has a runtime but no bitcode, which comes with its Triton.
    yield from _in_package("triton", "backends/amd/lib")


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", str(path))]
