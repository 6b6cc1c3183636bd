"""Modules and their kernels."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_void_p

from crossqueue.plugin import (
    ArgumentError,
    CompiledKernel,
    CompileError,
    DriverError,
    KernelDriver,
    Launch,
    ProgramDriver,
    UnsupportedError,
    check_local_bytes,
)
from crossqueue.plugin.spirv import Signature, read_signatures
from crossqueue_level_zero import api, header
from crossqueue_level_zero.api import ze
from crossqueue_level_zero.base import ContextBase
from crossqueue_level_zero.header import Result

# Without this, the compiler may address memory by unsigned 32-bit offsets from an argument, which
# large arrays and negative strides both leave.
_WIDE_OFFSETS = "-ze-opt-greater-than-4GB-buffer-required"
# Without this, float32 division and square roots are a few ULP from NumPy's. Arc and Iris GPUs do
# not report the ability, and their compiler emulates it all the same.
_EXACT_DIVISION = "-ze-fp32-correctly-rounded-divide-sqrt"


class Program(ProgramDriver):
    """A `ze_module_handle_t`."""

    context: ContextBase

    def __init__(self, context: ContextBase, handle: int) -> None:
        self.context = context
        self.handle = handle
        self._signatures: dict[str, Signature | None] = {}

    @classmethod
    def load(cls, context: ContextBase, compiled: CompiledKernel) -> Program:
        options = [_WIDE_OFFSETS, _EXACT_DIVISION]
        what = f"kernel {compiled.kernel.name}"
        return cls(context, _create_module(context, compiled.code.binary, options, what))

    @classmethod
    def build(
        cls, context: ContextBase, code: bytes, language: str | None, options: Sequence[str]
    ) -> Program:
        if language is not None and language.strip().lower() not in ("spirv", "spir-v"):
            raise ArgumentError(f"Level Zero builds the language 'spirv', not {language!r}")
        if any("\0" in option for option in options):
            raise ArgumentError(f"an option holds a NUL character: {list(options)!r}")
        signatures = read_signatures(code)
        handle = _create_module(context, code, [_WIDE_OFFSETS, *options], "the SPIR-V module")
        program = cls(context, handle)
        program._signatures = signatures
        return program

    def release(self, owned: bool) -> None:
        if owned:
            ze.zeModuleDestroy(self.handle)

    def kernel(self, name: str) -> Kernel:
        if "\0" in name:
            raise KeyError(name)
        signature = self._find_signature(name)
        description = header.KernelDesc(pKernelName=name.encode(errors="replace"))
        try:
            handle = api.create(ze.zeKernelCreate, self.handle, description)
        except DriverError as error:
            if error.code == Result.ERROR_INVALID_KERNEL_NAME:
                raise KeyError(name) from None
            if error.code == Result.ERROR_INVALID_MODULE_UNLINKED:
                raise CompileError(
                    f"kernel {name} calls a function that neither its module nor the driver "
                    "defines: check the names given to xq.extern, or link the module first"
                ) from error
            raise
        return Kernel(self, handle, name, signature)

    def wrap_kernel(self, handle: int) -> Kernel:
        """Take a kernel that others created from this module."""
        name = api.read_text(ze.zeKernelGetName, handle)
        return Kernel(self, handle, name, self._find_signature(name))

    def _find_signature(self, name: str) -> Signature | None:
        if name in self._signatures and self._signatures[name] is None:
            raise UnsupportedError(
                f"kernel {name} takes a structure, a vector, an image or several local pointers, "
                "where only numbers, global pointers and one local pointer can be passed: launch "
                "it in a native command"
            )
        return self._signatures.get(name)


def _create_module(context: ContextBase, binary: bytes, options: Sequence[str], what: str) -> int:
    description = header.ModuleDesc(
        format=header.MODULE_FORMAT_IL_SPIRV,
        inputSize=len(binary),
        pInputModule=binary,
        pBuildFlags=" ".join(options).encode(errors="replace"),
    )
    module, log = c_void_p(), c_void_p()
    try:
        ze.zeModuleCreate(context.handle, context.device.handle, description, module, log)
    except DriverError as error:
        if error.fatal:
            raise
        text = api.read_text(ze.zeModuleBuildLogGetString, log.value) if log.value else ""
        raise CompileError(
            f"{context.device.info.name} cannot build {what} ({error.name}):\n"
            f"{text.strip() or 'the driver left no log'}"
        ) from error
    finally:
        if log.value:
            ze.zeModuleBuildLogDestroy(log)
    return module.value or 0


class Kernel(KernelDriver):
    """A `ze_kernel_handle_t`."""

    holds_arguments = True

    def __init__(
        self, program: Program, handle: int, name: str, signature: Signature | None
    ) -> None:
        device = program.context.device
        self.module = program.handle
        self.handle = handle
        self.name = name
        self.parameters = signature.parameters if signature else None
        self._local = signature.local if signature else None
        self._device, limits = device, device.compute
        properties = api.query(ze.zeKernelGetProperties, handle, header.KernelProperties)
        self.max_group_size = properties.maxSubgroupSize * properties.maxNumSubgroups or None
        self._argument_count = properties.numKernelArgs - (self._local is not None)
        self._declared_local_bytes = properties.localMemSize
        self._required_group = (
            properties.requiredGroupSizeX,
            properties.requiredGroupSizeY,
            properties.requiredGroupSizeZ,
        )
        self._max_grid = (limits.maxGroupCountX, limits.maxGroupCountY, limits.maxGroupCountZ)

    def release(self, owned: bool) -> None:
        if owned:
            ze.zeKernelDestroy(self.handle)

    def allow_local_bytes(self, nbytes: int) -> None:
        if not nbytes:
            return
        if self._local is None:
            raise ArgumentError(
                f"kernel {self.name} is not known to have a parameter for its {nbytes} bytes of "
                "local memory: give it one `local` pointer, and build it with build_program"
            )
        check_local_bytes(self, self._device, self._declared_local_bytes, nbytes)

    def append(self, command_list: int, launch: Launch) -> None:
        """Append a launch, which takes its own copy of the arguments."""
        self._check(launch)
        set_argument = ze.zeKernelSetArgumentValue
        arguments: list[tuple[int, bytes | None]] = [
            (size, launch.arguments[offset : offset + size])
            for offset, size, _ in launch.parameters
        ]
        if self._local is not None:
            arguments.insert(self._local, (launch.local_bytes, None))
        groups = header.GroupCount(*launch.grid)
        ze.zeKernelSetGroupSize(self.handle, *launch.block)
        for index, argument in enumerate(arguments):
            set_argument(self.handle, index, *argument)
        ze.zeCommandListAppendLaunchKernel(command_list, self.handle, groups, None, 0, None)

    def _check(self, launch: Launch) -> None:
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
        if any(count > most for count, most in zip(launch.grid, self._max_grid, strict=True)):
            raise ArgumentError(
                f"the launch has {launch.grid} groups as (x, y, z), and the device takes at most "
                f"{self._max_grid}: use larger groups, or several launches"
            )
