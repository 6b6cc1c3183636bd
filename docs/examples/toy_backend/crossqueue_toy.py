"""A complete backend, for a make-believe accelerator with memory of its own.

Each of its queues is a thread that runs CPU code. docs/write-a-backend.md goes through this file.
"""

import ctypes
import functools
import itertools
import queue
import threading
import time

from crossqueue import plugin

MEMORY_BYTES = 4 * 2**30
STACK_BYTES = 32 * 2**20  # CpuTarget's code may use half of this.

_libc = ctypes.CDLL(None)
_libc.aligned_alloc.restype = ctypes.c_void_p
_libc.aligned_alloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]

_handles = itertools.count(1)
_live = {}


class Native(plugin.Resource):
    """Stands for an object of a vendor's library, which has a handle until it is destroyed."""

    def __init__(self, context=None):
        self.context = context
        self.handle = next(_handles)
        _live[self.handle] = self

    def release(self, owned):
        if owned:
            del _live[self.handle]

    @classmethod
    def find(cls, handle, context=None):
        found = _live.get(handle.value)
        if not isinstance(found, cls) or context not in (None, found.context):
            raise plugin.ArgumentError(
                f"{handle.value} is not the handle of a live {cls.__name__} in this context: "
                "pass what get_native gave for one"
            )
        return found


class Platform(Native, plugin.PlatformDriver):
    name = "Toy"

    def __init__(self):
        super().__init__()
        self.device = Device(self)

    def devices(self):
        return [self.device]

    def create_context(self, devices):
        return [Context(device) for device in devices]


class Device(Native, plugin.DeviceDriver):
    info = plugin.DeviceInfo(
        name="Toy accelerator",
        type="cpu",
        uuid="2b5e3c1e-7d0a-4c55-9a47-0f6b1d8e4a10",
        compute_units=1,
        memory_bytes=MEMORY_BYTES,
        max_allocation_bytes=MEMORY_BYTES,
        features=frozenset({"fp64", "host_memory", "shared_memory", "profiling"}),
        dlpack=(12, 0),  # DLPack sets this type aside for devices that it does not know.
    )

    def __init__(self, platform):
        super().__init__()
        self.platform = platform
        self._context = Context(self)

    def target(self):
        return get_target(None)

    def default_context(self):
        return self._context


class Context(Native, plugin.ContextDriver):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def allocate(self, nbytes, kind):
        address = _libc.aligned_alloc(64, nbytes + -nbytes % 64) if nbytes <= MEMORY_BYTES else None
        if address is None:
            raise plugin.OutOfMemoryError(f"the toy has no room for {nbytes} bytes: free some")
        return address

    def free(self, handle, kind):
        _libc.free(handle)

    def create_queue(self):
        return Queue(self)

    def create_event(self, timing):
        return Event(self)

    def load(self, compiled):
        program = Program(self, compiled)
        return program, Kernel(program, compiled.code.entry)


class Program(Native, plugin.ProgramDriver):
    """Links what CpuTarget generated, which is an ELF object with three functions."""

    def __init__(self, context, compiled):
        from llvmlite import binding

        super().__init__(context)
        builder = binding.JITLibraryBuilder().add_object_img(compiled.code.binary)
        for suffix in ("_pieces", "", "_finish"):
            builder.export_symbol(compiled.code.entry + suffix)
        self.linker = _linker()
        self.symbols = builder.add_current_process().link(self.linker, f"toy{self.handle}")


@functools.cache
def _linker():
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.create_lljit_compiler(use_jit_link=True)


class Kernel(Native, plugin.KernelDriver):
    def __init__(self, program, entry):
        super().__init__(program.context)
        self.program = program
        slots, count, symbols = ctypes.c_char_p, ctypes.c_int64, program.symbols
        self._pieces = ctypes.CFUNCTYPE(count, slots)(symbols[f"{entry}_pieces"])
        self._run = ctypes.CFUNCTYPE(None, slots, count, count)(symbols[entry])
        self._finish = ctypes.CFUNCTYPE(None, slots)(symbols[f"{entry}_finish"])

    def run(self, slots):
        self._run(slots, 0, self._pieces(slots))
        self._finish(slots)


class Event(Native, plugin.EventDriver):
    def __init__(self, context):
        super().__init__(context)
        self.ended = threading.Event()
        self.time = 0.0

    def end(self):
        self.time = time.perf_counter()
        self.ended.set()

    def query(self):
        return self.ended.is_set()

    def wait(self, timeout):
        return self.ended.wait(timeout)

    def since(self, earlier):
        return self.time - earlier.time


class Queue(Native, plugin.QueueDriver):
    def __init__(self, context):
        super().__init__(context)
        self._commands = queue.SimpleQueue()
        usual = threading.stack_size(STACK_BYTES)
        try:
            threading.Thread(target=self._serve, name="toy", daemon=True).start()
        finally:
            threading.stack_size(usual)

    def _serve(self):
        for function, *arguments in iter(self._commands.get, None):
            function(*arguments)

    def release(self, owned):
        super().release(owned)
        if owned:
            self._commands.put(None)

    def launch(self, kernel, launch):
        self._commands.put((kernel.run, launch.arguments))

    def copy(self, destination, source, nbytes):
        self._commands.put((ctypes.memmove, destination.address, source.address, nbytes))

    def fill(self, destination, pattern, count):
        data = pattern * count
        self._commands.put((ctypes.memmove, destination.address, data, len(data)))

    def record(self, event):
        event.ended.clear()
        self._commands.put((event.end,))

    def wait_for(self, event):
        self._commands.put((event.ended.wait,))


# The two hooks that every backend needs.


@plugin.hookimpl
def describe_backend():
    return plugin.BackendInfo(
        name="toy",
        api_version=1,
        description="An example, with one thread for each queue",
        lacks=frozenset({"large_ranges"}),
    )


@plugin.hookimpl
def get_platforms():
    return [Platform()]


# For xq.targets() and xq.compile(), which need no device.


@plugin.hookimpl
def get_target(arch):
    from crossqueue.plugin.targets import CpuTarget

    return CpuTarget("toy", arch)


# For native interop.


@plugin.hookimpl
def get_native(driver):
    return driver.handle


@plugin.hookimpl
def make_interop_handle(queue):
    context = queue.context
    return plugin.InteropHandles(
        queue=queue.handle, device=context.device.handle, context=context.handle
    )


@plugin.hookimpl
def make_platform(handle):
    return Platform.find(handle)


@plugin.hookimpl
def make_device(handle):
    return Device.find(handle)


@plugin.hookimpl
def make_context(handle):
    return [Context.find(handle)]


@plugin.hookimpl
def make_queue(handle, context):
    return Queue.find(handle, context)


@plugin.hookimpl
def make_event(handle, context):
    return Event.find(handle, context)


@plugin.hookimpl
def make_memory(handle, nbytes):
    plugin.check_host_memory(handle.value, nbytes)
    return "device"
