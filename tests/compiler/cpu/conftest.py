"""Runs CPU code with no runtime, so that a test chooses the processor and the pieces."""

import ctypes
import dataclasses
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding

import crossqueue as xq
from crossqueue.compiler.cpu import machine
from crossqueue.runtime.api import offline
from crossqueue.runtime.commands.specialise import compile_for

_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_SCRATCH_BYTES = 2**16
_EMULATOR, _ARM_TOOLS = "qemu-aarch64", "aarch64-linux-gnu-"
_ARCHITECTURES = ["x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"]


@pytest.fixture(params=_ARCHITECTURES)
def arch(request, monkeypatch):
    """Name a processor of each kind in turn, as near to the real one as this machine can run."""
    name, native = request.param, machine.native()
    wanted = machine.named(name)
    if wanted.is_arm and not native.is_arm:
        if not (shutil.which(_EMULATOR) and shutil.which(f"{_ARM_TOOLS}ld")):
            pytest.skip("install qemu-user and binutils-aarch64-linux-gnu to run Arm's code")
    elif wanted.is_arm != native.is_arm:
        pytest.skip("this machine does not run x86 code")
    elif wanted.vector_bits > native.vector_bits:
        # These widths and masks, which LLVM spells out in the instructions that this machine has.
        name, named = f"{name}-shaped", machine.named
        shaped = dataclasses.replace(wanted, cpu=native.cpu, features=native.features)
        monkeypatch.setattr(machine, "named", lambda arch: shaped if arch == name else named(arch))
    return name


@pytest.fixture
def link(arch):
    return Launch if machine.named(arch).is_arm == machine.native().is_arm else EmulatedLaunch


@pytest.fixture
def link_here():
    return Launch


def _compile_with_no_listing(*arguments, listing):
    """A listing runs LLVM's back end a second time, and goes round the cache."""
    return compile_for(*arguments)


@pytest.fixture
def prepare(arch, link):
    """Compile a kernel whose arguments are arrays, ints and reductions, and link it."""

    def prepare(size, kernel, *arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(offline, "compile_for", _compile_with_no_listing)
            binary = xq.compile(size, kernel, *arguments, backend="host", arch=arch).binary
        slots = list(np.atleast_1d(getattr(size, "global_size", size)))
        for array in arguments:
            if isinstance(array, xq.Reduction):
                slots.append(array.out)
            elif isinstance(array, np.integer):
                slots.append(int(array))
            else:
                strides = (stride // array.itemsize for stride in array.strides)
                slots += [array, *array.shape, *strides]
        return link(binary, f"xq_{kernel.name}", slots)

    return prepare


class Launch:
    """An object file, linked and given its slots: numbers, and arrays for their addresses."""

    def __init__(self, binary, entry, slots):
        self._arrays = [*slots, np.zeros(_SCRATCH_BYTES, np.uint8)]
        self._link(binary, entry)
        self.pieces = self._call([], finish=False)

    def run(self, runs=None):
        """Run some (first, last) runs of pieces, by default the later half first, and finish."""
        self._call(runs or [(self.pieces // 2, self.pieces), (0, self.pieces // 2)], finish=True)
        assert not self._arrays[-1][:64].any()

    def _link(self, binary, entry):
        self._linker = binding.create_lljit_compiler(use_jit_link=True)
        self._names = [f"{entry}_pieces", entry, f"{entry}_finish"]
        builder = binding.JITLibraryBuilder().add_object_img(binary).add_current_process()
        for name in self._names:
            builder.export_symbol(name)
        self._library = builder.link(self._linker, "kernel")

    def _call(self, runs, finish):
        count, run, end = (_CALL(self._library[name]) for name in self._names)
        slots = np.array([a.ctypes.data if isinstance(a, np.ndarray) else a for a in self._arrays])
        for first, last in runs:
            run(slots.ctypes.data, first, last)
        if finish:
            end(slots.ctypes.data, 0, 0)
        return count(slots.ctypes.data, 0, 0)

    def __del__(self):
        self._library = None  # It must go before its linker.


class EmulatedLaunch(Launch):
    """The same under QEMU, on copies of the arrays in a file. `start.s` says how it is laid out."""

    _ADDRESS, _SLOTS, _RUNS, _HEADER = 2**32, 2, 258, 4096

    def _link(self, binary, entry):
        self._folder = tempfile.TemporaryDirectory()
        Path(self._folder.name, "kernel.o").write_bytes(binary)
        aliases = [f"--defsym=kernel{end}={entry}{end}" for end in ("", "_pieces", "_finish")]
        self._tool(f"{_ARM_TOOLS}as", Path(__file__).with_name("start.s"), "-o", "start.o")
        self._tool(f"{_ARM_TOOLS}ld", "start.o", "kernel.o", *aliases, "-o", "program")

    def _tool(self, *command, **options):
        subprocess.run(command, cwd=self._folder.name, check=True, timeout=60, **options)

    def _call(self, runs, finish):
        words = sum(a.nbytes // 8 + 1 for a in self._arrays if isinstance(a, np.ndarray))
        path = Path(self._folder.name, "memory")
        memory = np.memmap(path, np.int64, "w+", shape=self._HEADER + words)
        memory[0] = finish
        memory[self._RUNS :][: 2 * len(runs) + 1] = [*np.ravel(runs).astype(int), -1]
        copies, free = [], self._HEADER
        for slot, value in enumerate(self._arrays, self._SLOTS):
            if isinstance(value, np.ndarray):
                copy = np.ndarray(value.shape, value.dtype, memory, 8 * free)
                copy[...] = value
                copies.append((value, copy))
                value, free = self._ADDRESS + 8 * free, free + value.nbytes // 8 + 1
            memory[slot] = value
        with path.open("r+b") as file:
            self._tool(_EMULATOR, "program", stdin=file)
        for array, copy in copies:
            array[...] = copy
        return int(memory[1])

    def __del__(self):
        self._folder.cleanup()
