"""The SPIR-V targets, with what OpenCL's drivers for CPUs need."""

from __future__ import annotations

from crossqueue.plugin import ArgumentError
from crossqueue.plugin.targets import Builder, SpirvTarget

_HAS_FP64 = {"spirv64": True, "spirv64_no_fp64": False}


class CpuDeviceTarget(SpirvTarget):
    """The driver makes loops of a group, and vectors of those, best from one item a thread."""

    coarsens = False
    range_threads = 1024


class PoclTarget(CpuDeviceTarget):
    def conclude(self, out: Builder) -> None:
        """Have PoCL run a kernel with barriers by continuation-based synchronisation.

        Its usual method gets barriers under conditions wrong, with no error. It takes the other
        for a kernel with a barrier in a loop of two exits. This is one, which no launch enters.
        """
        if "barrier" not in str(out.module):
            return
        first, second, after = (out.fresh(name) for name in ("first", "second", "after"))
        for axis, block, following in (0, None, first), (1, first, second), (2, second, first):
            if block is not None:
                out.start(block)
                self.barrier(out)
            is_empty = out.let(f"icmp eq {self.index(out, 'blocks', axis)}, 0")
            out.do(f"br i1 {is_empty}, label %{following}, label %{after}")
        out.start(after)


def for_architecture(arch: str | None) -> SpirvTarget:
    """Give the target for a name, with the least limits that OpenCL allows a device."""
    name = "spirv64" if arch is None else str(arch).strip().lower()
    if name not in _HAS_FP64:
        raise ArgumentError(f"{arch!r} is no OpenCL architecture: use {' or '.join(_HAS_FP64)}")
    return SpirvTarget("opencl", name, fp64=_HAS_FP64[name], max_argument_bytes=1024)
