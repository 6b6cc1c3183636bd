"""Where ROCm's libraries are."""

import functools
import os
from pathlib import Path

from rocm.bindings.util.paths import get_library_path

from crossqueue.plugin import BackendUnavailableError, CompileError
from crossqueue_hip.comgr import Comgr

INSTALL = "install ROCm 6 or later, and set ROCM_PATH if it is not in /opt/rocm"

# Beside the runtime in AMD's packages, in its Python wheels, and in conda-forge's packages.
_BITCODE_FOLDERS = ("../amdgcn/bitcode", "llvm/amdgcn/bitcode", "amdgcn/bitcode")


def library_path(name: str) -> str:
    """Give the file that AMD's bindings load, which is a bare name if they leave it to dlopen."""
    return os.fsdecode(get_library_path(name))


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
    runtime = Path(library_path("amdhip64"))
    beside = runtime.parent if runtime.is_absolute() else Path("/opt/rocm/lib")
    folders = [chosen] if chosen else [os.path.normpath(beside / f) for f in _BITCODE_FOLDERS]
    for folder in folders:
        path = Path(folder, f"{name}.bc")
        if path.is_file():
            return str(path.absolute())
    raise CompileError(
        f"this kernel needs ROCm's device library {name}.bc, which is not in "
        f"{' or '.join(folders)}: install rocm-device-libs, or set HIP_DEVICE_LIB_PATH"
    )
