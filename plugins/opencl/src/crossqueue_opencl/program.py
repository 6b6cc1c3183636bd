"""Programs and their kernels."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from ctypes import byref, c_char_p
from typing import Literal, NamedTuple

from crossqueue.plugin import (
    ArgumentError,
    CompiledKernel,
    CompileError,
    DriverError,
    Launch,
    Parameter,
    ProgramDriver,
    UnsupportedError,
    spirv,
)
from crossqueue.plugin.indexed import IndexedKernel
from crossqueue_opencl import api, header
from crossqueue_opencl.api import cl
from crossqueue_opencl.base import ContextBase, Counted
from crossqueue_opencl.header import Status

_LANGUAGES = {"opencl": False, "opencl c": False, "spirv": True, "spir-v": True}
"""Whether each is SPIR-V."""
_INTEGERS = {"char": 1, "short": 2, "int": 4, "long": 8}
_FLOATS = {"half": 2, "float": 4, "double": 8}


class Program(Counted, ProgramDriver):
    """A `cl_program` that has been built."""

    kind = "Program"
    context: ContextBase

    def __init__(self, context: ContextBase, handle: int) -> None:
        self.context = context
        self._signatures: dict[str, spirv.Signature | None] = {}
        self.hold(handle)

    @classmethod
    def load(cls, context: ContextBase, compiled: CompiledKernel) -> tuple[Program, Kernel]:
        options, what = context.device.build_options, f"kernel {compiled.kernel.name}"
        program = cls(context, _build(context, compiled.code.binary, True, options, what))
        try:
            handle = api.create(cl.clCreateKernel, program.handle, compiled.code.entry.encode())
            return program, Kernel(context, handle, [])
        except BaseException:
            program.release(owned=True)
            raise

    @classmethod
    def build(
        cls, context: ContextBase, code: bytes, language: str | None, options: Sequence[str]
    ) -> Program:
        if language is not None and language not in _LANGUAGES:
            raise ArgumentError(
                f"OpenCL builds the languages 'opencl' and 'spirv', not {language!r}"
            )
        if any("\0" in option for option in options):
            raise ArgumentError(f"an option holds a NUL character: {list(options)!r}")
        is_spirv = spirv.is_spirv(code) if language is None else _LANGUAGES[language]
        signatures = spirv.read_signatures(code) if is_spirv else {}
        if not is_spirv and b"\0" in code:
            raise CompileError("the code is neither SPIR-V nor text: save OpenCL C as UTF-8")
        options = options if is_spirv else ["-cl-kernel-arg-info", *options]
        program = cls(context, _build(context, code, is_spirv, options, "the program"))
        program._signatures = signatures
        return program

    def kernel(self, name: str) -> Kernel:
        if "\0" in name:
            raise KeyError(name)
        try:
            handle = api.create(cl.clCreateKernel, self.handle, name.encode(errors="replace"))
        except DriverError as error:
            if error.code == Status.INVALID_KERNEL_NAME:
                raise KeyError(name) from None
            raise
        try:
            return self.wrap_kernel(handle)
        except BaseException:
            cl.clReleaseKernel(handle)
            raise

    def wrap_kernel(self, handle: int) -> Kernel:
        """Take a kernel of this program, with what is known of its parameters."""
        name = api.read_text(cl.clGetKernelInfo, handle, header.KERNEL_FUNCTION_NAME)
        if name in self._signatures:
            signature = self._signatures[name]
            declared = None if signature is None else _listed(signature)
        else:
            try:
                declared = _declared(handle)
            except DriverError as error:
                if error.code != Status.KERNEL_ARG_INFO_NOT_AVAILABLE:
                    raise
                declared = _probed(self.handle, name)
        if declared is None or sum(each.kind == "local" for each in declared) > 1:
            raise UnsupportedError(
                f"kernel {name} takes an image, a sampler, several local pointers or, in SPIR-V, a "
                "structure or a vector, which cannot be passed: launch it in a native command"
            )
        return Kernel(self.context, handle, declared)


def _build(
    context: ContextBase, code: bytes, is_spirv: bool, options: Sequence[str], what: str
) -> int:
    device, handle = context.device, 0
    try:
        if is_spirv:
            handle = api.create(cl.clCreateProgramWithIL, context.handle, code, len(code))
        else:
            text = c_char_p(code.removeprefix(b"\xef\xbb\xbf") + b"\n")
            handle = api.create(cl.clCreateProgramWithSource, context.handle, 1, byref(text), None)
        flags = " ".join(options).encode(errors="replace")
        cl.clBuildProgram(handle, 1, api.words([device.handle]), flags, None, None)
    except DriverError as error:
        log = ""
        if handle:
            question = handle, device.handle, header.PROGRAM_BUILD_LOG
            log = api.read_text(cl.clGetProgramBuildInfo, *question)
            cl.clReleaseProgram(handle)
        raise CompileError(
            f"{device.info.name} cannot build {what} ({error.name}):\n"
            f"{log or 'the driver left no log'}"
        ) from error
    return handle


class _Declared(NamedTuple):
    """A parameter. The driver does not tell the size of a vector, a structure or a typedef."""

    kind: Literal["pointer", "int", "float", "word", "local"] | None
    size: int


def _listed(signature: spirv.Signature) -> list[_Declared]:
    declared = [_Declared(kind, size) for _, size, kind in signature.parameters]
    if signature.local is not None:
        declared.insert(signature.local, _Declared("local", 0))
    return declared


def _declared(kernel: int) -> list[_Declared] | None:
    """Give what the driver tells of each parameter, or None if one is an OpenCL object."""
    declared = []
    for index in range(api.read_number(cl.clGetKernelInfo, kernel, header.KERNEL_NUM_ARGS)):
        question = cl.clGetKernelArgInfo, kernel, index
        space = api.read_number(*question, header.KERNEL_ARG_ADDRESS_QUALIFIER)
        access = api.read_number(*question, header.KERNEL_ARG_ACCESS_QUALIFIER)
        name = api.read_text(*question, header.KERNEL_ARG_TYPE_NAME)
        if access != header.KERNEL_ARG_ACCESS_NONE or name in ("sampler_t", "queue_t"):
            return None
        if space == header.KERNEL_ARG_ADDRESS_LOCAL:
            declared.append(_Declared("local", 0))
        elif space != header.KERNEL_ARG_ADDRESS_PRIVATE:
            declared.append(_Declared("pointer", 8))
        elif size := _INTEGERS.get(name.removeprefix("unsigned ").removeprefix("u")):
            declared.append(_Declared("int", size))
        else:
            declared.append(_Declared("float" if name in _FLOATS else None, _FLOATS.get(name, 0)))
    return declared


def _probed(program: int, name: str) -> list[_Declared]:
    """Find the pointers by giving each parameter null, in a kernel that is made for this."""
    kernel = api.create(cl.clCreateKernel, program, name.encode())

    def takes_null(index: int, size: int) -> bool:
        try:
            cl.clSetKernelArg(kernel, index, size, None)
        except DriverError:
            return False
        return True

    def probed(index: int) -> _Declared:
        if takes_null(index, 16):  # Only local memory has any size.
            return _Declared("local", 0)
        return _Declared("pointer", 8) if takes_null(index, 8) else _Declared(None, 0)

    try:
        count = api.read_number(cl.clGetKernelInfo, kernel, header.KERNEL_NUM_ARGS)
        return [probed(index) for index in range(count)]
    finally:
        cl.clReleaseKernel(kernel)


class Kernel(Counted, IndexedKernel):
    """A `cl_kernel`."""

    kind = "Kernel"

    def __init__(self, context: ContextBase, handle: int, declared: Sequence[_Declared]) -> None:
        device = context.device
        limits = cl.clGetKernelWorkGroupInfo, handle, device.handle
        super().__init__(
            device,
            argument_count=api.read_number(cl.clGetKernelInfo, handle, header.KERNEL_NUM_ARGS),
            local=next((n for n, each in enumerate(declared) if each.kind == "local"), None),
            declared_local_bytes=api.read_number(*limits, header.KERNEL_LOCAL_MEM_SIZE),
            required_group=tuple(api.read_words(*limits, header.KERNEL_COMPILE_WORK_GROUP_SIZE)),
        )
        self.name = api.read_text(cl.clGetKernelInfo, handle, header.KERNEL_FUNCTION_NAME)
        self.max_group_size = api.read_number(*limits, header.KERNEL_WORK_GROUP_SIZE)
        self._set_pointer = device.memory.set_pointer
        self._declared = declared
        passed = [(kind, size) for kind, size in declared if kind != "local"]
        if declared and all(size for _, size in passed):
            self.parameters = [
                Parameter(8 * n, size, kind) for n, (kind, size) in enumerate(passed)
            ]
        self.hold(handle)

    def set_arguments(self, launch: Launch) -> None:
        for index, (size, value, is_pointer) in enumerate(self.arguments_of(launch)):
            # The driver would take any other 8 bytes for a `cl_mem`, and follow them.
            if self._declared and is_pointer != (self._declared[index].kind == "pointer"):
                wanted = "no array" if is_pointer else "an array or None"
                raise ArgumentError(f"parameter {index + 1} of kernel {self.name} takes {wanted}")
            if is_pointer:
                self._set_pointer(self.handle, index, int.from_bytes(value or b"", sys.byteorder))
            else:
                cl.clSetKernelArg(self.handle, index, size, value)
