"""Users' own code: CUDA C++ through NVRTC, PTX and cubins."""

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from crossqueue.plugin import ArgumentError, CompileError, DriverError, Parameter, UnsupportedError
from crossqueue.plugin.streams import StreamContext, StreamKernel, StreamProgram
from crossqueue_cuda.api import parameter_place
from crossqueue_cuda.toolkit import runtime_headers, version_text

_ELF_MAGIC = b"\x7fELF"
_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_ELF_HEADER = struct.Struct("<18xH12xQQ6xHHHH2x")
_FATBIN_HEADER = struct.Struct("<6xHQ")
_CUDA_MACHINE = 190

_LANGUAGES = {
    "cuda": "cuda",
    "cudac++": "cuda",
    "c++": "cuda",
    "ptx": "ptx",
    "cubin": "cubin",
    "fatbin": "cubin",
}
_PTX_VERSION = re.compile(rb"^[ \t]*\.version[ \t]+\d+\.\d+", re.MULTILINE)
_PTX_COMMENT = re.compile(r"//[^\n]*|/\*(?:[^*]|\*(?!/))*+(?:\*/)?")
_PTX_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*\(([^()]*)\)")
_ARCH_OPTIONS = ("-arch", "--gpu-architecture")
_USE_CUDA_12 = "pip uninstall nvidia-cuda-nvrtc, which hides nvidia-cuda-nvrtc-cu12"


class Image(NamedTuple):
    """What the driver loads."""

    binary: bytes
    ptx: bytes = b""
    """The same code as PTX, which alone tells the types of its parameters."""


class CudaProgram(StreamProgram):
    """A module of the user's code."""

    def __init__(self, context: StreamContext, handle: int, ptx: bytes) -> None:
        super().__init__(context, handle)
        self._kinds = parameter_kinds(ptx)

    def kernel(self, name: str) -> StreamKernel:
        kernel = super().kernel(name)
        with self.context.outside_capture():
            kinds = self._kinds.get(self.context.api.function_name(kernel.handle))
            if kinds is not None:
                kernel.parameters = [
                    Parameter(*parameter_place(kernel.handle, index), kind)
                    for index, kind in enumerate(kinds)
                ]
        return kernel


def parameter_kinds(ptx: bytes) -> dict[str, list[Any]]:
    """Give each kernel's `Parameter.kind`s. Structs and untyped bits have none."""
    text = _PTX_COMMENT.sub(" ", ptx.decode("latin-1"))
    return {
        name: [_kind(declaration) for declaration in declarations.split(".param")[1:]]
        for name, declarations in _PTX_ENTRY.findall(text)
    }


def _kind(declaration: str) -> str | None:
    words = set(re.findall(r"\.(\w+)", declaration))
    if "[" in declaration:
        return None
    # Not every compiler marks pointers with .ptr, so a pointer is one more 64-bit integer.
    if words & {"ptr", "s64", "u64"}:
        return "word"
    if words & {"f16", "f32", "f64"}:
        return "float"
    return "int" if words & {"s8", "s16", "s32", "u8", "u16", "u32"} else None


def build_image(
    code: bytes,
    language: str | None,
    options: Sequence[str],
    capability: int,
    driver_version: int | None = None,
) -> Image:
    """Build for a device of a compute capability, such as 90, and a driver such as 12040."""
    chosen = (
        _guess(code)
        if language is None
        else _LANGUAGES.get(re.sub(r"[\s_-]", "", language.lower()))
    )
    if chosen is None:
        raise ArgumentError(f"the cuda backend builds 'cuda', 'ptx' and 'cubin', not {language!r}")
    if chosen != "cuda" and options:
        raise ArgumentError(f"{chosen} takes no options, but {list(options)} were given")
    if chosen == "cubin":
        _check_binary(code)
        return Image(code)
    # Tools write a null after PTX, and editors a byte-order mark before source.
    text = code.rstrip(b"\0").removeprefix(b"\xef\xbb\xbf")
    if b"\0" in text:
        raise CompileError(f"the code is binary, but {chosen} is text, and it is not a cubin")
    if chosen == "ptx":
        return Image(text, text)
    if driver_version is not None and nvrtc_version() // 1000 > driver_version // 1000:
        raise UnsupportedError(
            f"NVRTC is from {version_text(nvrtc_version())}, whose code a driver for "
            f"{version_text(driver_version)} cannot load: update the driver, or {_USE_CUDA_12}"
        )
    return compile_source(text, options, capability)[0]


def _guess(code: bytes) -> str:
    if code.startswith((_ELF_MAGIC, _FATBIN_MAGIC)):
        return "cubin"
    return "ptx" if _PTX_VERSION.search(code) else "cuda"


def _check_binary(code: bytes) -> None:
    """The driver is told no length, so it would read past the end of a truncated file."""
    if code.startswith(_FATBIN_MAGIC) and len(code) >= _FATBIN_HEADER.size:
        needed = sum(_FATBIN_HEADER.unpack_from(code))
    elif code.startswith(_ELF_MAGIC) and len(code) >= _ELF_HEADER.size:
        machine, segments, sections, *tables = _ELF_HEADER.unpack_from(code)
        if machine != _CUDA_MACHINE:
            raise CompileError(f"the code is an ELF file for machine {machine}, and not a cubin")
        needed = max(segments + tables[0] * tables[1], sections + tables[2] * tables[3])
    else:
        raise CompileError(f"the code is not a cubin: it starts with {code[:8]!r}")
    if len(code) < needed:
        raise CompileError(f"the cubin is cut short: it has {len(code)} of its {needed} bytes")


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status:
        raise DriverError(function.__name__, status.name, int(status))
    return results[0] if results else None


def _read(size: Callable[..., Any], contents: Callable[..., Any], program: object) -> bytes:
    # The bindings write into a bytes object, which must be fresh: Python shares the short ones.
    count = _call(size, program)
    output = bytes(count + 2)
    if count:
        _call(contents, program, output)
    return output[:count]


def nvrtc_version() -> int:
    """Load NVRTC, and give its version in the driver's form."""
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as failure:
        raise UnsupportedError(
            "CUDA C++ needs NVRTC, which did not load: pip install nvidia-cuda-nvrtc-cu12"
        ) from failure
    return int(1000 * major + 10 * minor)


def _architecture(capability: int) -> str:
    supported = _call(nvrtc.nvrtcGetSupportedArchs)
    if capability in supported:
        return f"sm_{capability}"
    oldest, version = min(supported), nvrtc_version()
    if capability < oldest:
        remedy = f", or {_USE_CUDA_12}" if version >= 13000 else ""
        raise UnsupportedError(
            f"NVRTC from {version_text(version)} compiles for compute capability {oldest / 10} or "
            f"later, and this GPU's is {capability / 10}: give PTX or a cubin{remedy}"
        )
    # For a GPU that NVRTC does not know, the driver finishes the job from an older one's PTX.
    return f"compute_{max(each for each in supported if each < capability)}"


def _full_options(options: Sequence[str], capability: int) -> list[bytes]:
    nvrtc_version()
    full = [option.strip() for option in options]
    if not any(option.startswith(_ARCH_OPTIONS) for option in full):
        full.append(f"-arch={_architecture(capability)}")
    headers = runtime_headers()
    if headers is not None:
        full.append(f"--include-path={headers}")
    return [option.encode() for option in full]


def compile_source(source: bytes, options: Sequence[str], capability: int) -> tuple[Image, str]:
    """Compile CUDA C++, and give the compiler's log too."""
    full = _full_options(options, capability)
    program = _call(nvrtc.nvrtcCreateProgram, source, b"program.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(full), full)
        log = _read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, program)
        text = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise CompileError(f"the CUDA C++ does not compile ({status.name}):\n{text}".strip())
        cubin = _read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, program)
        ptx = _read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX, program)
        return Image(cubin or ptx, ptx), text
    finally:
        _call(nvrtc.nvrtcDestroyProgram, program)
