"""Kernels whose arguments are set one by one before a launch, as Level Zero's and OpenCL's are."""

from __future__ import annotations

from typing import NamedTuple

from crossqueue.errors import ArgumentError
from crossqueue.plugin.drivers import DeviceDriver, KernelDriver, Launch, check_local_bytes

__all__ = ["Argument", "IndexedKernel"]


class Argument(NamedTuple):
    """One argument, as the driver is to be given it.

    size: its bytes, or those of local memory.
    value: None for local memory.
    is_pointer: the value is an address in global memory.
    """

    size: int
    value: bytes | None
    is_pointer: bool


class IndexedKernel(KernelDriver):
    """Checks a launch against what the driver tells of a kernel, and lists its arguments.

    argument_count: all its parameters, a pointer to local memory included.
    local: the number of that pointer, whose size a launch gives as `local_bytes`, or None.
    declared_local_bytes: the local memory that its code has.
    required_group: the (x, y, z) that it was compiled for, or zeros.
    """

    holds_arguments = True

    def __init__(
        self,
        device: DeviceDriver,
        *,
        argument_count: int,
        local: int | None,
        declared_local_bytes: int,
        required_group: tuple[int, ...],
    ) -> None:
        self._device = device
        self._argument_count = argument_count - (local is not None)
        self._local = local
        self._declared_local_bytes = declared_local_bytes
        self._required_group = required_group

    def allow_local_bytes(self, nbytes: int) -> None:
        if not nbytes:
            return
        if self._local is None:
            raise ArgumentError(
                f"kernel {self.name} is not known to have a parameter for its {nbytes} bytes of "
                "local memory: give it one `local` pointer, and build it with build_program"
            )
        check_local_bytes(self, self._device, self._declared_local_bytes, nbytes)

    def arguments_of(self, launch: Launch) -> list[Argument]:
        """Give all the arguments in their order, or raise `ArgumentError`."""
        if len(launch.parameters) != self._argument_count:
            raise ArgumentError(
                f"kernel {self.name} takes {self._argument_count} arguments, but "
                f"{len(launch.parameters)} were given"
            )
        self.allow_local_bytes(launch.local_bytes)
        if self._local is not None and not launch.local_bytes:
            raise ArgumentError(
                f"kernel {self.name} takes a pointer to local memory: give its size as local_bytes"
            )
        if all(self._required_group) and launch.block != self._required_group:
            raise ArgumentError(
                f"kernel {self.name} was compiled for groups of {self._required_group} as "
                f"(x, y, z), not {launch.block}: launch it with an NDRange of that local size"
            )
        arguments = [
            Argument(size, launch.arguments[offset : offset + size], kind == "pointer")
            for offset, size, kind in launch.parameters
        ]
        if self._local is not None:
            arguments.insert(self._local, Argument(launch.local_bytes, None, False))
        return arguments
