"""Kernels as AMDGPU code objects: LLVM emits an object, and ROCm's linker finishes it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from crossqueue.plugin import ArgumentError, Code, CompileError, Resources
from crossqueue.plugin.targets import (
    Builder,
    Features,
    GeneratorError,
    GpuTarget,
    IndexKind,
    Job,
    Module,
    Output,
    Type,
    Value,
)
from crossqueue_hip import rocm
from crossqueue_hip.comgr import ComgrError

ARCHITECTURES = (
    "gfx900", "gfx902", "gfx904", "gfx906", "gfx908", "gfx909", "gfx90a", "gfx90c", "gfx942",
    "gfx950", "gfx1010", "gfx1011", "gfx1012", "gfx1013", "gfx1030", "gfx1031", "gfx1032",
    "gfx1033", "gfx1034", "gfx1035", "gfx1036", "gfx1100", "gfx1101", "gfx1102", "gfx1103",
    "gfx1150", "gfx1151", "gfx1152", "gfx1153", "gfx1200", "gfx1201", "gfx1250", "gfx1251",
)  # fmt: skip

_LOCAL_KIB = {"gfx950": 160, "gfx1250": 320, "gfx1251": 320}
_TRIPLE = "amdgcn-amd-amdhsa"
_CODE_OBJECT_VERSION = 500  # The newest that ROCm 6.0 loads.
_MODES = re.compile(r"(:(sramecc|xnack)[+-])*$")
_INLINE_ASSEMBLY = re.compile(r'\bcall [^"\n]* asm ')
_UNREADABLE_LIBRARY = "bitcode parsing error"

# Linking takes time, so a library is linked only where it may be called. ockl calls ocml.
_LIBRARIES = {"ockl": re.compile('@"__ockl_'), "ocml": re.compile('@"__oc[km]l_')}

# Where HIP puts a grid's sizes among the hidden arguments: uint32 counts, then uint16 sizes.
_BLOCK_COUNTS = 0
_BLOCK_SIZES = 12


class AmdgpuTarget(GpuTarget):
    """The code generator for one architecture, such as "gfx942"."""

    backend = "hip"
    traits = frozenset({"device", "hip", "hiplike"})
    # The rest of ocml would break the promise of 4 ULP and C's special values. Its erfc, lgamma
    # and tgamma are allowed more; sin, cos and tan lose 9 bits at some huge float64 arguments; and
    # expm1 and log1p lose the sign of a zero.
    math = frozenset({
        "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cosh", "erf", "exp",
        "exp2", "fmod", "hypot", "log", "log10", "log2", "pow", "sinh", "tanh",
    })  # fmt: skip
    max_grid_threads = 2**32 - 1
    calling_convention = "amdgpu_kernel"
    private_space = 5
    device_scope = "agent"
    group_scope = "workgroup"
    instructions = Features(halves=frozenset({Type.F16}))
    # Unless it is promised coarse-grained memory, LLVM makes these compare-and-swap loops wherever
    # the instruction could be wrong on host or shared memory.
    float_atomics = frozenset({Type.F32, Type.F64})
    memory_model = True
    shuffles = True

    def __init__(self, arch: str) -> None:
        # Code that names no modes, as in "gfx90a:xnack-", runs in all of them.
        self.arch = _MODES.sub("", arch.strip().lower()) if isinstance(arch, str) else arch
        if self.arch not in ARCHITECTURES:
            raise ArgumentError(
                f"{arch!r} is not an AMD architecture that crossqueue compiles for: "
                f"use one of {', '.join(ARCHITECTURES)}"
            )
        major, minor, stepping = int(self.arch[3:-2]), int(self.arch[-2]), int(self.arch[-1], 16)
        self._isa_version = 1000 * major + 100 * minor + stepping
        self.subgroup_size = 64 if major == 9 else 32
        self.max_local_bytes = _LOCAL_KIB.get(self.arch, 64) * 1024

    def fingerprint(self) -> str:
        try:
            ocml = os.stat(rocm.device_library("ocml"))
        except CompileError:
            return "no device libraries"
        return f"ocml {ocml.st_size} {ocml.st_mtime_ns}"

    def index(self, out: Builder, kind: IndexKind, axis: int) -> Value:
        if kind in ("thread", "block"):
            unit = "workitem" if kind == "thread" else "workgroup"
            return Value(Type.U32, out.call("i32", f"llvm.amdgcn.{unit}.id.{'xyz'[axis]}"))
        hidden = out.call("ptr addrspace(4)", "llvm.amdgcn.implicitarg.ptr")
        offset = _BLOCK_COUNTS + 4 * axis if kind == "blocks" else _BLOCK_SIZES + 2 * axis
        field = out.let(f"getelementptr inbounds i8, ptr addrspace(4) {hidden}, i64 {offset}")
        if kind == "blocks":
            return out.value(Type.U32, f"load i32, ptr addrspace(4) {field}, align 4")
        size = out.value(Type.U16, f"load i16, ptr addrspace(4) {field}, align 2")
        return out.value(Type.U32, f"zext {size} to i32")

    def barrier(self, out: Builder) -> None:
        # The instruction alone orders no memory.
        out.do('fence syncscope("workgroup") release')
        out.call("void", "llvm.amdgcn.s.barrier")
        out.do('fence syncscope("workgroup") acquire')

    def shuffle(self, out: Builder, word: Value, lane: Value) -> Value:
        byte_address = out.value(Type.U32, f"shl {lane}, 2")
        return Value(Type.U32, out.call("i32", "llvm.amdgcn.ds.bpermute", byte_address, word))

    def ballot(self, out: Builder, condition: Value) -> Value:
        type, mask = Type(f"uint{self.subgroup_size}"), f"i{self.subgroup_size}"
        return Value(type, out.call(mask, f"llvm.amdgcn.ballot.{mask}", condition))

    def vote_any(self, out: Builder, condition: Value) -> Value:
        return out.value(Type.BOOL, f"icmp ne {self.ballot(out, condition)}, 0")

    def call_math(self, out: Builder, name: str, arguments: Sequence[Value]) -> Value:
        first = arguments[0]
        symbol = f"__ocml_{name}_f{first.type.bits}"
        return Value(first.type, out.call(first.llvm_type, symbol, *arguments))

    def kernel_attributes(
        self, module: Module, threads: int, block: tuple[int, int, int] | None
    ) -> str:
        size = f'"amdgpu-flat-work-group-size"="{threads},{threads}"'
        attributes = f'{size} "uniform-work-group-size"="true"'
        if block is None:
            return attributes
        shape = ", ".join(f"i32 {extent}" for extent in block)
        return f"{attributes} !reqd_work_group_size !{{{shape}}}"

    def job(self, text: str) -> Job:
        if not rocm.comgr().knows(self.arch):
            raise CompileError(f"the installed ROCm does not know {self.arch}: install a newer one")
        names = [name for name, mark in _LIBRARIES.items() if mark.search(text)]
        return Job(
            text + _version_flag() + (self._controls() if names else ""),
            triple=_TRIPLE,
            cpu=self.arch,
            libraries=tuple(map(rocm.device_library, names)),
            relocation="pic",
        )

    def _controls(self) -> str:
        """Define the constants by which the device libraries choose their code."""
        values = {
            "ISA_version": f"i32 {self._isa_version}",
            "ABI_version": f"i32 {_CODE_OBJECT_VERSION}",
            "wavefrontsize64": f"i8 {int(self.subgroup_size == 64)}",
            "wavefrontsize_log2": f"i32 {self.subgroup_size.bit_length() - 1}",
            "correctly_rounded_sqrt32": "i8 1",
            "daz_opt": "i8 0",
            "finite_only_opt": "i8 0",
            "unsafe_math_opt": "i8 0",
        }
        return "".join(
            f"@__oclc_{name} = linkonce_odr hidden addrspace(4) constant {value}\n"
            for name, value in values.items()
        )

    def emit(self, job: Job, untrusted: bool) -> Output:
        if _INLINE_ASSEMBLY.search(job.text):
            return self._emit_with_rocm(job)  # llvmlite has no assembler for AMDGPU.
        try:
            return super().emit(job, untrusted)
        except GeneratorError as failure:
            if _UNREADABLE_LIBRARY not in str(failure):
                raise
        # An LLVM may not read the bitcode of a later one.
        try:
            return self._emit_with_rocm(job)
        except GeneratorError as failure:
            raise CompileError(
                f"ROCm's device libraries, {' and '.join(job.libraries)}, cannot be used "
                f"({failure}): install rocm-device-libs again, or set HIP_DEVICE_LIB_PATH"
            ) from None

    def _emit_with_rocm(self, job: Job) -> Output:
        """Give the whole module to ROCm's own LLVM."""
        text = f'target triple = "{_TRIPLE}"\n{job.text}'
        options = ["-O3", "-nogpulib", f"-mcode-object-version={_CODE_OBJECT_VERSION // 100}"]
        for path in job.libraries:
            options += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", path]
        request = (text.encode(), self.arch, options)
        try:
            binary = rocm.comgr().run_isolated("object", *request)
            if not job.listing:
                return Output(binary, ())
            return Output(
                binary, (), text, rocm.comgr().run_isolated("assembly", *request).decode()
            )
        except ComgrError as failure:
            raise GeneratorError(str(failure)) from None

    def link(self, output: Output) -> bytes:
        try:
            return rocm.comgr().run("link", output.binary, self.arch, ["-Wl,--no-undefined"])
        except ComgrError as failure:
            raise GeneratorError(str(failure)) from None

    def measure(self, code: Code) -> Resources:
        (kernel,) = rocm.comgr().metadata(code.binary)["amdhsa.kernels"]
        return Resources(
            registers=int(kernel[".vgpr_count"]),
            spill_bytes=4 * int(kernel[".vgpr_spill_count"]),
            stack_bytes=int(kernel[".private_segment_fixed_size"]),
            local_bytes=int(kernel[".group_segment_fixed_size"]),
        )


def _version_flag() -> str:
    # The number keeps clear of the lowering's own metadata.
    return (
        "!llvm.module.flags = !{!1000000}\n"
        f'!1000000 = !{{i32 1, !"amdhsa_code_object_version", i32 {_CODE_OBJECT_VERSION}}}\n'
    )
