"""The code generator for the host."""

import functools

from crossqueue.plugin import Target


@functools.cache
def host_target(arch: str | None) -> Target:
    """Give the target for one of LLVM's processor names, or for this machine's processor."""
    from crossqueue.plugin.targets import CpuTarget  # Listing devices must not load LLVM.

    return CpuTarget("host", arch)
