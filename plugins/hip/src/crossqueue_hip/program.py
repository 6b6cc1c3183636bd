"""Users' own code: HIP C++ through hipRTC, and code objects, with their kernels' signatures."""

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from rocm.bindings import hiprtc

from crossqueue.plugin import ArgumentError, CompileError, DriverError, Parameter, UnsupportedError
from crossqueue.plugin.streams import StreamContext, StreamKernel, StreamProgram, match_symbol
from crossqueue_hip import rocm
from crossqueue_hip.comgr import ComgrError

Signatures: TypeAlias = Mapping[str, Sequence[Parameter]]

_ELF_MAGIC = b"\x7fELF"
_BUNDLE_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_BUNDLE_MAGIC = b"CCOB"
_SOURCE_NAMES = ("hip", "hipc++", "c++")
_BINARY_NAMES = ("codeobject", "hsaco")
_ARCH_OPTIONS = ("--offload-arch", "--gpu-architecture", "-mcpu")


class HipProgram(StreamProgram):
    """A module whose code object was seen. HIP itself tells nothing of a kernel's signature."""

    def __init__(self, context: StreamContext, handle: int, signatures: Signatures) -> None:
        super().__init__(context, handle)
        self._signatures = signatures

    def kernel(self, name: str) -> StreamKernel:
        symbol = name if name in self._signatures else match_symbol(name, list(self._signatures))
        if symbol is None:
            raise KeyError(name)
        kernel = super().kernel(symbol)
        kernel.name = name
        kernel.parameters = self._signatures[symbol]
        return kernel


def build_code_object(
    code: bytes, language: str | None, options: Sequence[str], arch: str
) -> bytes:
    """Give a code object, which `read_signatures` must check before HIP sees it."""
    if language is None:
        is_binary = code.startswith((_ELF_MAGIC, _BUNDLE_MAGIC, _COMPRESSED_BUNDLE_MAGIC))
    else:
        name = re.sub(r"[\s_-]", "", language.lower())
        if name not in _SOURCE_NAMES + _BINARY_NAMES:
            raise ArgumentError(f"the hip backend builds 'hip' and 'code object', not {language!r}")
        is_binary = name in _BINARY_NAMES
    if not is_binary:
        # Editors write a byte-order mark before source.
        source = code.rstrip(b"\0").removeprefix(b"\xef\xbb\xbf")
        if b"\0" in source:
            raise CompileError("the code is binary, but HIP C++ is text, and it is no code object")
        return compile_source(source, options, arch)
    if options:
        raise ArgumentError(f"a code object takes no options, but {list(options)} were given")
    if code.startswith(_COMPRESSED_BUNDLE_MAGIC):
        raise CompileError("the bundle is compressed: build it with --no-offload-compress")
    return _unbundle(code, arch) if code.startswith(_BUNDLE_MAGIC) else code


def _unbundle(bundle: bytes, arch: str) -> bytes:
    try:
        code_object = rocm.comgr().unbundle(bundle, arch)
    except ComgrError as failure:
        raise CompileError(f"the offload bundle is damaged or cut short: {failure}") from None
    if code_object is None:
        raise CompileError(f"the bundle has no code for {arch}: add --offload-arch={arch}")
    return code_object


def read_signatures(code_object: bytes, arch: str) -> Signatures:
    """Give each kernel's parameters, or refuse what is no whole code object for the device.

    HIP is told no length, so it would read past the end of a truncated file.
    """
    try:
        metadata = rocm.comgr().metadata(code_object)
        built_for = metadata["amdhsa.target"].partition("--")[2]
    except (ComgrError, KeyError, TypeError):
        raise CompileError(
            f"the code is not a whole AMDGPU code object of version 4 or later: it has "
            f"{len(code_object)} bytes, and starts with {code_object[:8]!r}"
        ) from None
    # A generic target, such as gfx11-generic, is left for HIP to judge.
    if "generic" not in built_for and not set(built_for.split(":")) <= set(arch.split(":")):
        raise CompileError(
            f"the code object is for {built_for}, but the device is {arch}: "
            f"build it with --offload-arch={arch}"
        )
    return {
        kernel[".name"]: [
            _parameter(argument)
            for argument in kernel.get(".args", ())
            if not argument[".value_kind"].startswith("hidden_")
        ]
        for kernel in metadata.get("amdhsa.kernels", ())
    }


def _parameter(argument: Mapping[str, str]) -> Parameter:
    offset, size = int(argument[".offset"]), int(argument[".size"])
    return Parameter(
        offset, size, "pointer" if argument[".value_kind"] == "global_buffer" else None
    )


def compile_source(source: bytes, options: Sequence[str], arch: str) -> bytes:
    """Compile HIP C++ to a code object."""
    words = [option.strip() for option in options]
    for word in words:
        # hipRTC crashes on an architecture that it does not know.
        if any(option in word for option in _ARCH_OPTIONS):
            raise ArgumentError(f"a program is built for its device, {arch}: leave {word!r} out")
        if word == "-fgpu-rdc":
            raise ArgumentError("a program is linked by itself, so leave '-fgpu-rdc' out")
    encoded = [word.encode() for word in (*words, f"--offload-arch={arch}")]
    try:
        rocm.bind(hiprtc, "hiprtc")
    except OSError as failure:
        raise UnsupportedError(f"HIP C++ needs hipRTC ({failure}): {rocm.INSTALL}") from failure
    program = _call(hiprtc.hiprtcCreateProgram, source, b"program.hip", 0, [], [])
    try:
        (status,) = hiprtc.hiprtcCompileProgram(program, len(encoded), encoded)
        if status:
            log = _read(hiprtc.hiprtcGetProgramLogSize, hiprtc.hiprtcGetProgramLog, program)
            text = log.rstrip(b"\0").decode(errors="replace")
            raise CompileError(f"the HIP C++ does not compile ({status.name}):\n{text}".strip())
        return _read(hiprtc.hiprtcGetCodeSize, hiprtc.hiprtcGetCode, program)
    finally:
        handle = ctypes.c_void_p(int(program))
        _call(hiprtc.hiprtcDestroyProgram, ctypes.addressof(handle))


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status:
        raise DriverError(function.__name__, status.name, int(status))
    return results[0] if results else None


def _read(size: Callable[..., Any], contents: Callable[..., Any], program: object) -> bytes:
    output = bytearray(_call(size, program))
    if output:
        _call(contents, program, output)
    return bytes(output)
