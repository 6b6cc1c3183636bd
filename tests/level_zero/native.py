"""Level Zero as another library would use it, with no part of crossqueue but its structures."""

import ctypes
import os
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p

from crossqueue_level_zero import header

COMPUTE = 1


class ze_command_queue_handle_t(c_void_p):
    pass


class ze_command_list_handle_t(c_void_p):
    pass


class Native:
    """Each method makes or uses an object, and checks the result."""

    def __init__(self):
        self.library = ctypes.CDLL("libze_loader.so.1")
        count, self.driver = c_uint32(1), c_void_p()
        gpus = byref(header.InitDriverTypeDesc(flags=1))
        is_new = hasattr(self.library, "zeInitDrivers")
        if not is_new or self.status("zeInitDrivers", byref(count), byref(self.driver), gpus):
            self.call("zeInit", 1)
            (self.driver,) = self.list("zeDriverGet")
        self.devices = self.list("zeDeviceGet", self.driver)

    def status(self, name, *arguments):
        return getattr(self.library, name)(*arguments)

    def call(self, name, *arguments):
        status = self.status(name, *arguments)
        assert status == 0, f"{name} gave {status:#x}"

    def create(self, name, *arguments, kind=c_void_p):
        handle = kind()
        self.call(name, *arguments, byref(handle))
        return handle

    def list(self, name, *arguments):
        count, handles = c_uint32(8), (c_void_p * 8)()
        self.call(name, *arguments, byref(count), handles)
        return [c_void_p(handle) for handle in handles[: count.value]]

    def context(self):
        return self.create("zeContextCreate", self.driver, byref(header.ContextDesc()))

    def default_context(self):
        self.library.zeDriverGetDefaultContext.restype = c_void_p
        return c_void_p(self.library.zeDriverGetDefaultContext(self.driver))

    def queue(self, kind, context, device, ordinal=COMPUTE):
        """Make a "list" that is immediate, or a command "queue"."""
        name, cls = {
            "list": ("zeCommandListCreateImmediate", ze_command_list_handle_t),
            "queue": ("zeCommandQueueCreate", ze_command_queue_handle_t),
        }[kind]
        description = header.CommandQueueDesc(ordinal=ordinal, mode=2)
        return self.create(name, context, device, byref(description), kind=cls)

    def regular_list(self, context, device):
        description = byref(header.CommandListDesc(commandQueueGroupOrdinal=COMPUTE))
        kind = ze_command_list_handle_t
        return self.create("zeCommandListCreate", context, device, description, kind=kind)

    def pool(self, context, flags=1):
        description = byref(header.EventPoolDesc(flags=flags, count=8))
        return self.create("zeEventPoolCreate", context, description, 0, None)

    def event(self, pool, index=0):
        description = byref(header.EventDesc(index=index, signal=4, wait=4))
        return self.create("zeEventCreate", pool, description)

    def device_memory(self, context, device, nbytes):
        description = byref(header.DeviceMemAllocDesc())
        size = (c_size_t(nbytes), c_size_t(64))
        return self.create("zeMemAllocDevice", context, description, *size, device)

    def host_memory(self, context, nbytes):
        size = (c_size_t(nbytes), c_size_t(64))
        return self.create("zeMemAllocHost", context, byref(header.HostMemAllocDesc()), *size)

    def module(self, context, device, binary):
        description = header.ModuleDesc(inputSize=len(binary), pInputModule=binary)
        module = c_void_p()
        self.call("zeModuleCreate", context, device, byref(description), byref(module), None)
        return module

    def kernel(self, module, name):
        description = header.KernelDesc(pKernelName=name.encode())
        return self.create("zeKernelCreate", module, byref(description))

    def fill(self, commands, address, value, count, after=None):
        """Append a fill with an int32, and no barrier."""
        pattern = (byref(ctypes.c_int32(value)), c_size_t(4), c_size_t(4 * count))
        waits = (0, None) if after is None else (1, byref(after))
        self.call("zeCommandListAppendMemoryFill", commands, address, *pattern, None, *waits)

    def barrier(self, commands, signal=None, after=None):
        waits = (0, None) if after is None else (1, byref(after))
        self.call("zeCommandListAppendBarrier", commands, signal, *waits)

    def wait(self, event):
        self.call("zeEventHostSynchronize", event, c_uint64(20 * 10**9))

    def is_allocated(self, context, address):
        properties = header.MemoryAllocationProperties()
        self.call("zeMemGetAllocProperties", context, address, byref(properties), None)
        return properties.type != 0

    def is_alive(self, handle):
        return self._count_children(handle) >= 0

    def has_children(self, handle):
        return self._count_children(handle) > 0

    def _count_children(self, handle):
        return ctypes.CDLL(os.environ["ZE_ENABLE_ALT_DRIVERS"]).ze_rig_count_children(handle)
