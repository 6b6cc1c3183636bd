"""Runs CPU code with no runtime, so that a test chooses the processor and the pieces."""

import ctypes

import numpy as np
import pytest
from llvmlite import binding

from crossqueue.compiler.cpu import machine

_CALL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_SCRATCH_BYTES = 2**16


def runnable_architectures():
    """List this machine's own, and the older ones whose code it can run."""
    native = machine.native()
    if native.is_arm:
        return [None]
    return [None, "x86-64-v2", *(["x86-64-v3"] if native.vector_bits >= 256 else [])]


class Launch:
    """An object file, linked and given its slots. Scratch memory's address is added to them."""

    def __init__(self, binary, entry, slots):
        self._linker = binding.create_lljit_compiler(use_jit_link=True)
        names = [f"{entry}_pieces", entry, f"{entry}_finish"]
        builder = binding.JITLibraryBuilder().add_object_img(binary).add_current_process()
        for name in names:
            builder.export_symbol(name)
        self._library = builder.link(self._linker, "kernel")
        count, self._run, self._finish = (_CALL(self._library[name]) for name in names)
        self._scratch = np.zeros(_SCRATCH_BYTES, np.uint8)
        self._slots = np.array([*slots, self._scratch.ctypes.data], np.int64)
        self.pieces = count(self._slots.ctypes.data, 0, 0)

    def run(self, runs=None):
        """Run some (first, last) runs of pieces, by default the later half first, and finish."""
        for first, last in runs or [(self.pieces // 2, self.pieces), (0, self.pieces // 2)]:
            self._run(self._slots.ctypes.data, first, last)
        self._finish(self._slots.ctypes.data, 0, 0)
        assert not self._scratch[:64].any()

    def __del__(self):
        self._library = None  # It must go before its linker.


@pytest.fixture
def link():
    return Launch


@pytest.fixture
def architectures():
    return runnable_architectures()


@pytest.fixture(params=runnable_architectures())
def arch(request):
    return request.param
