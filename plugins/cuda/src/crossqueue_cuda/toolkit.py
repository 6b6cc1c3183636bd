"""The toolkit's libraries, which must not be of a later major release of CUDA than the driver.

NVIDIA's pathfinder takes CUDA 13's wherever those are installed, and else CUDA 12's.
"""

import functools
import re
import warnings
from pathlib import Path

from cuda import pathfinder

_CUDA_13 = 13000
# The version in the name of each library's file, in CUDA 12.
_MAJORS_IN_CUDA_12 = {"cuBLAS": 12, "cuFFT": 11, "cuSOLVER": 11}


def version_text(version: int) -> str:
    """Spell a version as the driver gives it, such as 12040."""
    return f"CUDA {version // 1000}.{version % 1000 // 10}"


@functools.cache
def has_library(library: str, driver_version: int) -> bool:
    """Load a library such as "cuBLAS", and say whether there is one that this driver can run."""
    try:
        path = pathfinder.load_nvidia_dynamic_lib(library.lower()).abs_path or ""
    except pathfinder.DynamicLibNotFoundError:
        return False
    major = re.search(r"\.so\.(\d+)[.\d]*$", path)
    if major and int(major[1]) > _MAJORS_IN_CUDA_12[library] and driver_version < _CUDA_13:
        warnings.warn(
            f"{library} is not used, since {path} needs driver 580, and this one is for "
            f"{version_text(driver_version)}: pip uninstall nvidia-{library.lower()}, and "
            f"pip install nvidia-{library.lower()}-cu12",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    return True


def runtime_headers() -> str | None:
    """Give the folder of cuda_fp16.h and its kin: those of NVRTC's release, if it is a wheel's."""
    nvrtc = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path or "")
    of_cuda_12 = nvrtc.parent.parent.parent / "cuda_runtime/include"
    if nvrtc.parent.parent.name == "cuda_nvrtc" and of_cuda_12.is_dir():
        return str(of_cuda_12)
    found: str | None = pathfinder.find_nvidia_header_directory("cudart")
    return found
