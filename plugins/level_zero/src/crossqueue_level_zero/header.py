"""The constants and structures of `ze_api.h`, under its names less `ZE_`."""

import ctypes
import enum
from ctypes import c_char, c_char_p, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any, ClassVar

INIT_FLAG_GPU_ONLY = 1
INIT_DRIVER_TYPE_FLAG_GPU = 1
API_VERSION_1_2 = 0x1_0002
DEVICE_TYPE_GPU = 1
DEVICE_MODULE_FLAG_FP64 = 2
MEMORY_ACCESS_CAP_FLAG_RW = 1
MEMORY_ACCESS_CAP_FLAG_ATOMIC = 2
MEMORY_TYPE_HOST = 1
MEMORY_TYPE_DEVICE = 2
MEMORY_TYPE_SHARED = 3
COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE = 1
COMMAND_QUEUE_MODE_ASYNCHRONOUS = 2
EVENT_POOL_FLAG_HOST_VISIBLE = 1
EVENT_SCOPE_FLAG_HOST = 4
MODULE_FORMAT_IL_SPIRV = 0
DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE = 1
MEMORY_FREE_POLICIES_EXT_NAME = b"ZE_extension_memory_free_policies"
RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE = 1
RELAXED_ALLOCATION_LIMITS_EXP_NAME = b"ZE_experimental_relaxed_allocation_limits"


class Result(enum.IntEnum):
    """`ze_result_t`."""

    SUCCESS = 0
    NOT_READY = 1
    ERROR_DEVICE_LOST = 0x7000_0001
    ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002
    ERROR_OUT_OF_DEVICE_MEMORY = 0x7000_0003
    ERROR_MODULE_BUILD_FAILURE = 0x7000_0004
    ERROR_MODULE_LINK_FAILURE = 0x7000_0005
    ERROR_DEVICE_REQUIRES_RESET = 0x7000_0006
    ERROR_DEVICE_IN_LOW_POWER_STATE = 0x7000_0007
    ERROR_INSUFFICIENT_PERMISSIONS = 0x7001_0000
    ERROR_NOT_AVAILABLE = 0x7001_0001
    ERROR_DEPENDENCY_UNAVAILABLE = 0x7002_0000
    ERROR_UNINITIALIZED = 0x7800_0001
    ERROR_UNSUPPORTED_VERSION = 0x7800_0002
    ERROR_UNSUPPORTED_FEATURE = 0x7800_0003
    ERROR_INVALID_ARGUMENT = 0x7800_0004
    ERROR_INVALID_NULL_HANDLE = 0x7800_0005
    ERROR_HANDLE_OBJECT_IN_USE = 0x7800_0006
    ERROR_INVALID_NULL_POINTER = 0x7800_0007
    ERROR_INVALID_SIZE = 0x7800_0008
    ERROR_UNSUPPORTED_SIZE = 0x7800_0009
    ERROR_UNSUPPORTED_ALIGNMENT = 0x7800_000A
    ERROR_INVALID_SYNCHRONIZATION_OBJECT = 0x7800_000B
    ERROR_INVALID_ENUMERATION = 0x7800_000C
    ERROR_UNSUPPORTED_ENUMERATION = 0x7800_000D
    ERROR_INVALID_NATIVE_BINARY = 0x7800_000F
    ERROR_INVALID_KERNEL_NAME = 0x7800_0011
    ERROR_INVALID_GROUP_SIZE_DIMENSION = 0x7800_0013
    ERROR_INVALID_GLOBAL_WIDTH_DIMENSION = 0x7800_0014
    ERROR_INVALID_KERNEL_ARGUMENT_INDEX = 0x7800_0015
    ERROR_INVALID_KERNEL_ARGUMENT_SIZE = 0x7800_0016
    ERROR_INVALID_KERNEL_ATTRIBUTE_VALUE = 0x7800_0017
    ERROR_INVALID_MODULE_UNLINKED = 0x7800_0018
    ERROR_INVALID_COMMAND_LIST_TYPE = 0x7800_0019
    ERROR_OVERLAPPING_REGIONS = 0x7800_001A
    ERROR_UNKNOWN = 0x7FFF_FFFE


class Tagged(ctypes.Structure):
    """A structure that starts with its own type, which this fills in."""

    STYPE: ClassVar[int]

    def __init__(self, **fields: Any) -> None:
        super().__init__(stype=self.STYPE, **fields)


def _words(*names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint32) for name in names]


_HEAD: list[tuple[str, Any]] = [("stype", c_uint32), ("pNext", c_void_p)]
_UUID = c_uint8 * 16
_NAME = c_char * 256


class InitDriverTypeDesc(Tagged):
    STYPE = 0x2_0021
    _fields_ = (*_HEAD, *_words("flags"))


class DriverProperties(Tagged):
    STYPE = 0x1
    _fields_ = (*_HEAD, ("uuid", _UUID), *_words("driverVersion"))


class DriverExtensionProperties(ctypes.Structure):
    _fields_ = (("name", _NAME), *_words("version"))


class DeviceProperties(Tagged):
    # Version 1.2's tag, with which timerResolution is in ticks a second, not whole nanoseconds.
    STYPE = 0x2_0006
    _fields_ = (
        *_HEAD,
        *_words("type", "vendorId", "deviceId", "flags", "subdeviceId", "coreClockRate"),
        ("maxMemAllocSize", c_uint64),
        *_words("maxHardwareContexts", "maxCommandQueuePriority", "numThreadsPerEU"),
        *_words("physicalEUSimdWidth", "numEUsPerSubslice", "numSubslicesPerSlice", "numSlices"),
        ("timerResolution", c_uint64),
        *_words("timestampValidBits", "kernelTimestampValidBits"),
        ("uuid", _UUID),
        ("name", _NAME),
    )


class DeviceComputeProperties(Tagged):
    STYPE = 0x4
    _fields_ = (
        *_HEAD,
        *_words("maxTotalGroupSize", "maxGroupSizeX", "maxGroupSizeY", "maxGroupSizeZ"),
        *_words("maxGroupCountX", "maxGroupCountY", "maxGroupCountZ"),
        *_words("maxSharedLocalMemory", "numSubGroupSizes"),
        ("subGroupSizes", c_uint32 * 8),
    )


class DeviceModuleProperties(Tagged):
    STYPE = 0x5
    _fields_ = (
        *_HEAD,
        *_words("spirvVersionSupported", "flags", "fp16flags", "fp32flags", "fp64flags"),
        *_words("maxArgumentsSize", "printfBufferSize"),
        ("nativeKernelSupported", _UUID),
    )


class CommandQueueGroupProperties(Tagged):
    STYPE = 0x6
    _fields_ = (
        *_HEAD,
        *_words("flags"),
        ("maxMemoryFillPatternSize", c_size_t),
        *_words("numQueues"),
    )


class DeviceMemoryProperties(Tagged):
    STYPE = 0x7
    _fields_ = (
        *_HEAD,
        *_words("flags", "maxClockRate", "maxBusWidth"),
        ("totalSize", c_uint64),
        ("name", _NAME),
    )


class DeviceMemoryAccessProperties(Tagged):
    STYPE = 0x8
    _fields_ = (
        *_HEAD,
        *_words("hostAllocCapabilities", "deviceAllocCapabilities"),
        *_words("sharedSingleDeviceAllocCapabilities", "sharedCrossDeviceAllocCapabilities"),
        *_words("sharedSystemAllocCapabilities"),
    )


class ContextDesc(Tagged):
    STYPE = 0xD
    _fields_ = (*_HEAD, *_words("flags"))


class CommandQueueDesc(Tagged):
    STYPE = 0xE
    _fields_ = (*_HEAD, *_words("ordinal", "index", "flags", "mode", "priority"))


class CommandListDesc(Tagged):
    STYPE = 0xF
    _fields_ = (*_HEAD, *_words("commandQueueGroupOrdinal", "flags"))


class EventPoolDesc(Tagged):
    STYPE = 0x10
    _fields_ = (*_HEAD, *_words("flags", "count"))


class EventDesc(Tagged):
    STYPE = 0x11
    _fields_ = (*_HEAD, *_words("index", "signal", "wait"))


class FenceDesc(Tagged):
    STYPE = 0x12
    _fields_ = (*_HEAD, *_words("flags"))


class DeviceMemAllocDesc(Tagged):
    STYPE = 0x15
    _fields_ = (*_HEAD, *_words("flags", "ordinal"))


class HostMemAllocDesc(Tagged):
    STYPE = 0x16
    _fields_ = (*_HEAD, *_words("flags"))


class RelaxedAllocationLimitsExpDesc(Tagged):
    STYPE = 0x2_0001
    _fields_ = (*_HEAD, *_words("flags"))


class MemoryFreeExtDesc(Tagged):
    STYPE = 0x1_000A
    _fields_ = (*_HEAD, *_words("freePolicy"))


class MemoryAllocationProperties(Tagged):
    STYPE = 0x17
    _fields_ = (*_HEAD, *_words("type"), ("id", c_uint64), ("pageSize", c_uint64))


class ModuleDesc(Tagged):
    STYPE = 0x1B
    _fields_ = (
        *_HEAD,
        *_words("format"),
        ("inputSize", c_size_t),
        ("pInputModule", c_char_p),
        ("pBuildFlags", c_char_p),
        ("pConstants", c_void_p),
    )


class KernelDesc(Tagged):
    STYPE = 0x1D
    _fields_ = (*_HEAD, *_words("flags"), ("pKernelName", c_char_p))


class KernelProperties(Tagged):
    STYPE = 0x1E
    _fields_ = (
        *_HEAD,
        *_words("numKernelArgs", "requiredGroupSizeX", "requiredGroupSizeY", "requiredGroupSizeZ"),
        *_words("requiredNumSubGroups", "requiredSubgroupSize", "maxSubgroupSize"),
        *_words("maxNumSubgroups", "localMemSize", "privateMemSize", "spillMemSize"),
        ("uuid", c_uint8 * 32),
    )


class GroupCount(ctypes.Structure):
    _fields_ = _words("groupCountX", "groupCountY", "groupCountZ")
