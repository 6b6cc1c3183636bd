"""Kernels as SPIR-V 1.2 in OpenCL's flavour, which the driver optimises and compiles."""

from __future__ import annotations

import re
from collections.abc import Sequence

from crossqueue.compiler.gpu.dialect import Access, IndexKind, Pointer
from crossqueue.compiler.gpu.target import GpuTarget
from crossqueue.compiler.ir import Order, Scope, Type
from crossqueue.compiler.llvm.codegen import Job, Output
from crossqueue.compiler.llvm.text import Builder, Module, Value
from crossqueue.compiler.spirv.linkage import imported_functions
from crossqueue.errors import ArgumentError

_INDICES = {
    "thread": "get_local_id",
    "block": "get_group_id",
    "threads": "get_local_size",
    "blocks": "get_num_groups",
}
_LOCAL_AND_GLOBAL_FENCE = "i32 3"
_SCOPES = {"system": "i32 0", "device": "i32 1", "group": "i32 2"}
_RELAXED = "i32 0"
_ORDERS = {"acquire": 0x2, "release": 0x4, "acq_rel": 0x8, "seq_cst": 0x10}
_LOCAL_MEMORY, _GLOBAL_MEMORY = 0x100, 0x200
_INTEL_EXTENSIONS = (
    "SPV_INTEL_subgroups",
    "SPV_INTEL_inline_assembly",
    "SPV_EXT_shader_atomic_float_add",
)
_UNFUSED_STEP = re.compile(r"= f(add|sub|mul) (?!contract )")
_TRUNCATION = re.compile(r"^  (%[\w.]+) = (trunc .* to (.+))$", re.MULTILINE)
_KERNEL = re.compile(r'^define spir_kernel void @"([^"]+)"', re.MULTILINE)
_LOCAL_ARRAY = re.compile(r'^@"([^"]+)" = internal addrspace\(3\)', re.MULTILINE)


def _mangle(name: str, parameters: str) -> str:
    """Name one of OpenCL's overloaded functions, by which LLVM knows its instruction."""
    return f"_Z{len(name)}{name}{parameters}"


class SpirvTarget(GpuTarget):
    """The code generator for any device that takes SPIR-V kernels with 64-bit addresses.

    The defaults use no extension, and make each work-item its own sub-group. `intel_subgroup_size`
    asks for Intel's sub-groups of that size, and for the other extensions of Intel's drivers.
    The other arguments are the device's limits, as in `GpuTarget`.

    The kernel `Code.entry` has one 8-byte parameter for each slot: a pointer to global memory for
    those in `Code.pointers`, and a 64-bit integer for the others. Launch exactly `Launch.grid`
    groups of `Launch.block` work-items, with no global offset.

    The device must not flush subnormal numbers, nor approximate float32 division and square roots,
    nor address memory by unsigned 32-bit offsets from an argument.

    >>> SpirvTarget("opencl", max_group_size=512).subgroup_size
    1
    """

    traits = frozenset({"device", "spirv"})
    # Those that OpenCL promises to within 4 ULP, less cosh, exp, log1p and sinh, which PoCL 7.1
    # gets wrong at the ends of their ranges.
    math = frozenset({
        "acos", "acosh", "asin", "asinh", "cbrt", "cos", "exp2", "expm1", "fmod", "hypot", "log",
        "log10", "log2", "sin",
    })  # fmt: skip
    calling_convention = "spir_kernel"
    function_convention = "spir_func"
    constant_space = 2  # OpenCL 1.2 has no other variables at program scope.
    generic_space = 4
    device_scope = "device"
    group_scope = "workgroup"
    # SPIR-V leaves this open. Intel's CPU runtime ends a sub-group with its row, and Intel's GPUs
    # may walk y first.
    subgroups_span_rows = False
    max_grid_threads = 2**32 - 1  # Intel's GPUs count a grid's work-items along an axis in 32 bits.

    def __init__(
        self,
        backend: str,
        arch: str = "spirv64",
        *,
        fp64: bool = True,
        max_group_size: int = 256,
        max_local_bytes: int = 32 * 1024,
        max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535),
        max_argument_bytes: int | None = None,
        intel_subgroup_size: int | None = None,
    ) -> None:
        if intel_subgroup_size not in (None, 8, 16, 32):
            raise ArgumentError(
                f"Intel's sub-groups hold 8, 16 or 32 work-items, not {intel_subgroup_size!r}"
            )
        self.backend = backend
        self.arch = arch
        self.fp64 = fp64
        self.max_group_size = max_group_size
        self.max_local_bytes = max_local_bytes
        self.max_argument_bytes = max_argument_bytes
        x, y, z = (min(count, 2**31 - 1) for count in max_grid)
        self.max_grid = (x, y, z)
        self.subgroup_size = intel_subgroup_size or 1
        self.shuffles = self._intel = intel_subgroup_size is not None
        self.float_atomics = frozenset({Type.F32} if self._intel else ())

    def fingerprint(self) -> str:
        return repr(self.max_grid)

    def index(self, out: Builder, kind: IndexKind, axis: int) -> Value:
        wide = self._call(out, "i64", _mangle(_INDICES[kind], "j"), f"i32 {axis}")
        return out.value(Type.U32, f"trunc i64 {wide} to i32")

    def barrier(self, out: Builder) -> None:
        self._call(out, "void", _mangle("barrier", "j"), _LOCAL_AND_GLOBAL_FENCE)

    def fence(self, out: Builder) -> None:
        self._fence(out, _ORDERS["acq_rel"] | _GLOBAL_MEMORY, "device")

    def scoped_fence(self, out: Builder, order: Order, scope: Scope) -> None:
        self._fence(out, _ORDERS[order] | _LOCAL_MEMORY | _GLOBAL_MEMORY, scope)

    def _fence(self, out: Builder, semantics: int, scope: Scope) -> None:
        # LLVM's own fence names no kind of memory in SPIR-V, and so orders none.
        name = _mangle("__spirv_MemoryBarrier", "ii")
        self._call(out, "void", name, _SCOPES[scope], f"i32 {semantics}")

    def shuffle(self, out: Builder, word: Value, lane: Value) -> Value:
        name = _mangle("intel_sub_group_shuffle", "jj")
        return Value(Type.U32, self._call(out, "i32", name, word, lane))

    def atomic(
        self, out: Builder, op: str, pointer: Pointer, value: Value, expected: Value | None
    ) -> Value:
        scope: Scope = "group" if pointer.space == self.local_space else "device"
        return self._relaxed(out, Access(op, pointer, value, expected, "relaxed", scope))

    def scoped_atomic(self, out: Builder, access: Access) -> Value | None:
        # The order of one of LLVM's atomics would hold for its own kind of memory alone.
        if access.order != "relaxed" or access.value.type.bits < 32:
            return None
        return self._relaxed(out, access)

    def _relaxed(self, out: Builder, access: Access) -> Value:
        op, pointer, value, expected, _, scope = access
        word = "j" if value.type.bits == 32 else "m"
        types, operands = f"PU3AS{pointer.space}{word}ii", (pointer, _SCOPES[scope], _RELAXED)
        # LLVM 22 writes its own atomic loads and stores as plain ones.
        if op == "load":
            name = _mangle("__spirv_AtomicLoad", types)
            return Value(value.type, self._call(out, value.llvm_type, name, *operands))
        if op == "store":
            self._call(out, "void", _mangle("__spirv_AtomicStore", types + word), *operands, value)
            return value
        if expected is None:
            return self._llvm_atomic(out, access)
        # LLVM's own cmpxchg gives a pair, and LLVM 22 may abort when it takes that apart.
        name = _mangle("__spirv_AtomicCompareExchange", f"{types}i{word}{word}")
        found = self._call(out, value.llvm_type, name, *operands, _RELAXED, value, expected)
        return Value(value.type, found)

    def call_math(self, out: Builder, name: str, arguments: Sequence[Value]) -> Value:
        first = arguments[0]
        symbol = _mangle(name, ("f" if first.type is Type.F32 else "d") * len(arguments))
        return Value(first.type, self._call(out, first.llvm_type, symbol, *arguments))

    def _call(self, out: Builder, result: str, symbol: str, *arguments: object) -> str:
        prefix = self.function_convention
        return out.call(result, symbol, *arguments, prefix=prefix, attributes="convergent nounwind")

    def kernel_attributes(
        self, module: Module, threads: int, block: tuple[int, int, int] | None
    ) -> str:
        attributes = []
        if block is not None:
            module.add(f"!9001 = !{{{', '.join(f'i32 {size}' for size in block)}}}")
            attributes.append("!reqd_work_group_size !9001")
        # Where the size does not matter, the driver knows the best one.
        if "intel_sub_group_shuffle" in str(module):
            module.add(f"!9002 = !{{i32 {self.subgroup_size}}}")
            attributes.append("!intel_reqd_sub_group_size !9002")
        return " ".join(attributes)

    def job(self, text: str) -> Job:
        # LLVM 22 takes leave to reorder for SPIR-V's `Fast`, which rules out NaN and infinity too.
        # Given leave for reciprocals, PoCL estimates a root, and makes NaN of infinity.
        text = text.replace(" contract reassoc arcp ", " contract ")
        # SPIR-V allows or forbids fused multiply-adds for a whole kernel.
        if not _UNFUSED_STEP.search(text):
            text += "!opencl.enable.FP_CONTRACT = !{}\n"
        # LLVM 22 merges a truncation and an extension into an `and` of unlike types, unless
        # something stands between them.
        text = _TRUNCATION.sub(r"  \1.cut = \2\n  \1 = freeze \3 \1.cut", text)
        # PoCL 7.1 gives all work-groups one copy of a local array that lacks Clang's prefix.
        (kernel,) = _KERNEL.findall(text)
        for array in _LOCAL_ARRAY.findall(text):
            text = text.replace(f'@"{array}"', f'@"{kernel}.{array}"')
        extensions = ",".join(f"+{name}" for name in _INTEL_EXTENSIONS)
        return Job(
            text,
            triple="spirv64v1.2-unknown-unknown",
            # LLVM's pipelines make integers of widths that SPIR-V lacks.
            passes=("sroa", "dead_code_elimination"),
            level=0,
            # Once LLVM 22 has emitted one module, it may give two things one number in the next.
            pristine=True,
            options=(f"--spirv-ext={extensions}",) if self._intel else (),
        )

    def emit(self, job: Job, untrusted: bool) -> Output:
        output = super().emit(job._replace(listing=False), untrusted)
        if job.listing:
            text = super().emit(job._replace(assembly=True), untrusted)
            output = output._replace(llvm=text.llvm, assembly=text.assembly)
        # LLVM has turned the calls that it knows into instructions.
        return output._replace(undefined=tuple(imported_functions(output.binary)))
