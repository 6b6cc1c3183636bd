"""Modules and their kernels."""

from __future__ import annotations

from collections.abc import Sequence
from ctypes import c_void_p

from crossqueue.plugin import (
    ArgumentError,
    CompiledKernel,
    CompileError,
    DriverError,
    Launch,
    ProgramDriver,
    UnsupportedError,
)
from crossqueue.plugin.indexed import IndexedKernel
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


class Kernel(IndexedKernel):
    """A `ze_kernel_handle_t`."""

    def __init__(
        self, program: Program, handle: int, name: str, signature: Signature | None
    ) -> None:
        device = program.context.device
        self.module = program.handle
        self.handle = handle
        self.name = name
        self.parameters = signature.parameters if signature else None
        properties = api.query(ze.zeKernelGetProperties, handle, header.KernelProperties)
        super().__init__(
            device,
            argument_count=properties.numKernelArgs,
            local=signature.local if signature else None,
            declared_local_bytes=properties.localMemSize,
            required_group=(
                properties.requiredGroupSizeX,
                properties.requiredGroupSizeY,
                properties.requiredGroupSizeZ,
            ),
        )
        self.max_group_size = properties.maxSubgroupSize * properties.maxNumSubgroups or None
        limits = device.compute
        self._max_grid = (limits.maxGroupCountX, limits.maxGroupCountY, limits.maxGroupCountZ)

    def release(self, owned: bool) -> None:
        if owned:
            ze.zeKernelDestroy(self.handle)

    def append(self, command_list: int, launch: Launch) -> None:
        """Append a launch, which takes its own copy of the arguments."""
        arguments = self.arguments_of(launch)
        if any(count > most for count, most in zip(launch.grid, self._max_grid, strict=True)):
            raise ArgumentError(
                f"the launch has {launch.grid} groups as (x, y, z), and the device takes at most "
                f"{self._max_grid}: use larger groups, or several launches"
            )
        ze.zeKernelSetGroupSize(self.handle, *launch.block)
        for index, (size, value, _) in enumerate(arguments):
            ze.zeKernelSetArgumentValue(self.handle, index, size, value)
        groups = header.GroupCount(*launch.grid)
        ze.zeCommandListAppendLaunchKernel(command_list, self.handle, groups, None, 0, None)
