"""The SPIR-V targets, with what OpenCL's drivers for CPUs need."""

from __future__ import annotations

from collections.abc import Sequence

from crossqueue.plugin import ArgumentError
from crossqueue.plugin.targets import Builder, Job, SpirvTarget, Type, Value
from crossqueue_opencl import hiding

_HAS_FP64 = {"spirv64": True, "spirv64_no_fp64": False}
_SUBGROUP_SIZE = 16
_MAX_GROUP_SIZE = 1024


class CpuDeviceTarget(SpirvTarget):
    """The driver makes loops of a group, and vectors of those, best from one item a thread."""

    coarsens = False
    range_threads = 1024
    max_grid_threads = 2**63

    def global_index(self, out: Builder, axis: int) -> Value:
        # Only from this does a driver see that neighbours' accesses make a vector.
        symbol, prefix = "_Z13get_global_idj", self.function_convention
        return Value(Type.U64, out.call("i64", symbol, f"i32 {axis}", prefix=prefix))


class IntelCpuTarget(CpuDeviceTarget):
    math = SpirvTarget.math | {"exp"}
    partial_groups = True

    def job(self, text: str) -> Job:
        return super().job(hiding.hidden(text))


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


def for_device(
    cpu_platform: str | None,
    *,
    fp64: bool,
    max_group_size: int,
    max_local_bytes: int,
    max_argument_bytes: int,
    intel_subgroup_sizes: Sequence[int],
) -> SpirvTarget:
    """Give a device's target. That of a CPU depends on the name of its platform."""
    cls: type[SpirvTarget] = SpirvTarget
    max_grid = SpirvTarget.max_grid
    if cpu_platform is not None:
        known = {"Portable Computing Language": PoclTarget, "Intel(R) OpenCL": IntelCpuTarget}
        cls, max_grid = known.get(cpu_platform, CpuDeviceTarget), (2**31 - 1, 2**31 - 1, 2**31 - 1)
    # Where Intel's CPU runtime makes no vectors of a kernel, a shuffle gives an item its own value.
    has_subgroups = _SUBGROUP_SIZE in intel_subgroup_sizes and cls is not IntelCpuTarget
    return cls(
        "opencl",
        "spirv64" if fp64 else "spirv64_no_fp64",
        fp64=fp64,
        max_grid=max_grid,
        max_group_size=min(max_group_size, _MAX_GROUP_SIZE),
        max_local_bytes=max_local_bytes,
        # For a CPU, PoCL reports the least that OpenCL allows, and takes any number.
        max_argument_bytes=None if cls is PoclTarget else max_argument_bytes,
        intel_subgroup_size=_SUBGROUP_SIZE if has_subgroups else None,
    )
