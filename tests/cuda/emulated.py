"""A plugin for pytest that has the debug device compile PTX, and run it on the emulator.

EMULATED_ARCH=sm_90a pytest -p emulated --pyargs crossqueue.testing.test_tiles --device debug
"""

import itertools
import os

from assemble import assemble
from emulator import run, tensor_map

from crossqueue.compiler.signature import ArrayType, TupleType, slot_count
from crossqueue.debug import drivers, execution
from crossqueue.plugin.arguments import view_memory
from crossqueue_cuda.target import PtxTarget
from crossqueue_cuda.tensor_maps import parsed

PROCESSORS = 3
"""So few that each block takes several tiles."""
seeds = itertools.count()


def target(arch):
    made = PtxTarget(arch)
    made.backend, made.processors = "debug", PROCESSORS
    return made


def parameters(code, slots):
    if not code.derived:
        return slots
    numbers, maps = memoryview(slots).cast("Q"), []
    for each in parsed(code.derived):
        address, extents, strides = each.layout(numbers)
        maps.append(tensor_map(address, each.itemsize, extents, strides, each.box, each.row_bytes))
    return slots + bytes(-len(slots) % 64) + b"".join(maps)


def reachable(compiled, launch):
    """Give each array's own span, and all of whatever else has an address among the slots."""
    spans = []
    numbers = memoryview(launch.arguments).cast("q")
    arrays = dict(arrays_in(compiled.signature.arguments, compiled.signature.ndim))
    for slot, location in launch.locations.items():
        low, high = 0, max(compiled.report_bytes, compiled.code.scratch_bytes, 1024)
        if array := arrays.get(slot):
            shape = numbers[slot + 1 :][: array.ndim]
            steps = numbers[slot + 1 + array.ndim :][: array.ndim]
            size = array.grain or array.dtype.itemsize
            reaches = [(n - 1) * step * size for n, step in zip(shape, steps, strict=True)]
            low = sum(min(each, 0) for each in reaches)
            high = sum(max(each, 0) for each in reaches) + array.dtype.itemsize
            if 0 in shape:
                continue
        spans.append(view_memory(location.address + low, high - low))
    return spans


def arrays_in(arguments, slot):
    for each in arguments:
        if isinstance(each, TupleType):
            yield from arrays_in(each.items, slot)
        elif isinstance(each, ArrayType):
            yield slot, each
        slot += slot_count(each)


def prepare(compiled, target):
    code = compiled.code
    if os.environ.get("EMULATED_ASSEMBLES"):
        assert "C75" not in (report := assemble(code.binary, code.entry, target.arch)), report

    def launch(launch):
        given = launch.grid[0], launch.block[0], launch.local_bytes
        assert launch.grid[1:] == launch.block[1:] == (1, 1)
        arguments, memory = parameters(code, launch.arguments), reachable(compiled, launch)
        run(code.binary.decode(), code.entry, *given, arguments, memory, next(seeds))

    return launch


def install(arch):
    drivers.DebugTarget = lambda: target(arch)
    drivers.DebugKernel.allow_local_bytes = lambda *_: None
    execution.prepare = prepare


def pytest_configure():
    install(os.environ["EMULATED_ARCH"])
