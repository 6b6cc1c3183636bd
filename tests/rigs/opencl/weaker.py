"""Has the real drivers answer as lesser devices would. As a pytest plugin, it reads OPENCL_WEAKER.

The memory and the commands stay the driver's own.
"""

import os

from crossqueue_opencl import api, header
from crossqueue_opencl.memory import USM_EXTENSION


def _number(value):
    return lambda _: value.to_bytes(8, "little")


_NO_USM = {header.DEVICE_EXTENSIONS: lambda answer: answer.replace(USM_EXTENSION.encode(), b"")}
CHANGES = {
    "usm": {header.DEVICE_SVM_CAPABILITIES: _number(0)},
    "coarse": {header.DEVICE_SVM_CAPABILITIES: _number(header.DEVICE_SVM_COARSE_GRAIN_BUFFER)}
    | _NO_USM,
    "no_addresses": {header.DEVICE_SVM_CAPABILITIES: _number(0)} | _NO_USM,
    "no_spirv": {header.DEVICE_IL_VERSION: lambda _: b"\0"},
    "no_subnormals": {header.DEVICE_SINGLE_FP_CONFIG: _number(6)},
    "no_fp64": {header.DEVICE_DOUBLE_FP_CONFIG: _number(0)},
    "few_arguments": {header.DEVICE_MAX_PARAMETER_SIZE: _number(1024)},
    "gpu": {header.DEVICE_TYPE: _number(header.DEVICE_TYPE_GPU)},
    "accelerator": {header.DEVICE_TYPE: _number(8)},
}


def weaken(*names, platform=""):
    """Change the answers of the devices whose platform's name starts so."""
    changes = {what: change for name in names for what, change in CHANGES[name].items()}
    read = api.read_bytes

    def read_bytes(function, *arguments):
        answer = read(function, *arguments)
        if function is api.cl.clGetDeviceInfo and arguments[1] in changes:
            owner = api.as_number(read(function, arguments[0], header.DEVICE_PLATFORM))
            if api.read_text(api.cl.clGetPlatformInfo, owner, header.PLATFORM_NAME).startswith(
                platform
            ):
                return changes[arguments[1]](answer)
        return answer

    api.read_bytes = read_bytes


if names := os.environ.get("OPENCL_WEAKER"):
    weaken(*names.split(","))
