"""Kernels as PTX, which the driver compiles for the device."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from crossqueue.plugin import ArgumentError, Code, CompileError, Resources
from crossqueue.plugin.targets import (
    Access,
    Builder,
    Features,
    GpuTarget,
    IndexKind,
    Job,
    Module,
    Order,
    Output,
    Scope,
    Type,
    Value,
)
from crossqueue_cuda import atomics
from crossqueue_cuda.mending import mended

if TYPE_CHECKING:
    from crossqueue.plugin.tiles import TileUnit

# The architectures that LLVM knows. For each it writes the oldest version of PTX that has it, so
# any driver that can run the device accepts the code.
_GENERATIONS = (
    50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121,
)  # fmt: skip
_ARCHITECTURES = (
    *(f"sm_{number}" for number in _GENERATIONS),
    *(f"sm_{number}a" for number in _GENERATIONS if number >= 90),
)
_PTX_WITH_SYNCED_SHUFFLES = 60
_PTX_WITH_TANH = 70
_PTX_WITH_TILES = 84
# The KiB of shared memory that a block may ask for, from CUDA's programming guide.
_LOCAL_KIB = {
    70: 96, 72: 96, 75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 90: 227, 100: 227, 101: 227,
    103: 227, 110: 227, 120: 99, 121: 99,
}  # fmt: skip

_REGISTERS = {"thread": "tid", "block": "ctaid", "threads": "ntid", "blocks": "nctaid"}
_INSTRUCTIONS = ("div", "rsqrt", "sqrt")
_SPELT = {"exp2": "ex2.approx.ftz.f32", "tanh": "tanh.approx.f32"}
_WHOLE_WARP = "i32 -1"  # Lanes that a partial warp lacks count as having exited.


class PtxTarget(GpuTarget):
    """The code generator for one architecture, such as "sm_90"."""

    backend = "cuda"
    traits = frozenset({"device", "cuda", "hiplike"})
    # libdevice's erfc, lgamma and tgamma are documented to pass 4 ULP, so they are left out.
    math = frozenset({
        "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "cos", "cosh", "erf",
        "exp", "exp2", "expm1", "fmod", "hypot", "log", "log10", "log1p", "log2", "pow", "sin",
        "sinh", "tan", "tanh",
    })  # fmt: skip
    approximations = frozenset(
        {*_INSTRUCTIONS, "cos", "exp", "exp2", "log", "log10", "log2", "sin"}
    )
    max_inlined = 4000  # A call costs a GPU registers, so only long kernels make any.
    subgroup_size = 32
    calling_convention = "ptx_kernel"
    device_scope = "device"
    group_scope = "block"
    max_declared_local_bytes = 48 * 1024
    shuffles = True
    isolated = False

    def __init__(self, arch: str = "sm_75") -> None:
        self.arch = arch.strip().lower() if isinstance(arch, str) else arch
        if self.arch not in _ARCHITECTURES:
            raise ArgumentError(
                f"{arch!r} is not a CUDA architecture: use one of {', '.join(_ARCHITECTURES)}"
            )
        self._generation = generation = int(re.sub(r"\D", "", self.arch))
        self.max_local_bytes = _LOCAL_KIB.get(generation, 48) * 1024
        self.instructions = Features(
            halves=frozenset({Type.F16, Type.BF16} if generation >= 80 else {Type.F16}),
            fences=True,
            minimum=frozenset({Type.F32} if generation >= 80 else ()),
        )
        if generation >= 75:
            self.approximations |= {"tanh"}
        self.processors = 0
        """The device's multiprocessors, if it is known."""
        self.has_warpgroups = self.arch == "sm_90a"
        """Whether code may use what only Hopper has."""
        self.float_atomics = frozenset({Type.F32, Type.F64} if generation >= 60 else {Type.F32})

    @classmethod
    def for_capability(cls, major: int, minor: int) -> PtxTarget:
        """Give the newest target that a device can run, even one that is newer than them all."""
        usable = [number for number in _GENERATIONS if number <= 10 * major + minor]
        return cls(f"sm_{max(usable, default=10 * major + minor)}")

    def fingerprint(self) -> str:
        return f"{self.processors} {self.has_warpgroups}"

    def tile_unit(self) -> TileUnit:
        if self._generation < 80:
            return super().tile_unit()
        from crossqueue_cuda.tiles.unit import CudaUnit

        return CudaUnit(self._generation, self.has_warpgroups, self.processors)

    def index(self, out: Builder, kind: IndexKind, axis: int) -> Value:
        register = f"llvm.nvvm.read.ptx.sreg.{_REGISTERS[kind]}.{'xyz'[axis]}"
        return Value(Type.U32, out.call("i32", register))

    def barrier(self, out: Builder) -> None:
        out.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", "i32 0")

    def fence(self, out: Builder) -> None:
        if self._generation >= 70:
            super().fence(out)
        else:
            out.call("void", "llvm.nvvm.membar.gl")

    def scoped_fence(self, out: Builder, order: Order, scope: Scope) -> None:
        atomics.fence(out, order, scope, self._generation)

    def scoped_atomic(self, out: Builder, access: Access) -> Value | None:
        if self._generation < 70:
            return super().scoped_atomic(out, access)
        return atomics.instruction(out, access, self._generation)

    def ballot(self, out: Builder, condition: Value) -> Value:
        name = "llvm.nvvm.vote.ballot.sync"
        return Value(Type.U32, out.call("i32", name, _WHOLE_WARP, condition))

    def subgroup_reduce(self, out: Builder, op: str, value: Value) -> Value | None:
        if self._generation < 80 or value.type not in (Type.I32, Type.U32) or op == "prod":
            return None
        name = "add" if op == "sum" else op if value.type.is_signed else f"u{op}"
        total = out.call("i32", f"llvm.nvvm.redux.sync.{name}", value, _WHOLE_WARP)
        return Value(value.type, total)

    def shuffle(self, out: Builder, word: Value, lane: Value) -> Value:
        name = "llvm.nvvm.shfl.sync.idx.i32"
        return Value(Type.U32, out.call("i32", name, _WHOLE_WARP, word, lane, "i32 31"))

    def vote_any(self, out: Builder, condition: Value) -> Value:
        return Value(Type.BOOL, out.call("i1", "llvm.nvvm.vote.any.sync", _WHOLE_WARP, condition))

    def call_math(self, out: Builder, name: str, arguments: Sequence[Value]) -> Value:
        first = arguments[0]
        symbol = f"__nv_{name}f" if first.type is Type.F32 else f"__nv_{name}"
        return Value(first.type, out.call(first.llvm_type, symbol, *arguments))

    def approximate(self, out: Builder, name: str, arguments: Sequence[Value]) -> Value:
        if name in _SPELT:
            code = f'asm "{_SPELT[name]} $0, $1;", "=f,f"'
            return out.value(Type.F32, f"call float {code}({arguments[0]}) memory(none) nounwind")
        symbol = f"llvm.nvvm.{name}.approx.ftz.f" if name in _INSTRUCTIONS else f"__nv_fast_{name}f"
        return Value(Type.F32, out.call("float", symbol, *arguments))

    def kernel_attributes(
        self, module: Module, threads: int, block: tuple[int, int, int] | None
    ) -> str:
        # Either bound keeps the assembler to as many registers as such a block can have.
        if block is None:
            return f'"nvvm.maxntid"="{threads}"'
        return f'"nvvm.reqntid"="{",".join(map(str, block))}"'

    def job(self, text: str) -> Job:
        is_hoppers = self.has_warpgroups and ("wgmma." in text or "setmaxnreg." in text)
        version = _PTX_WITH_SYNCED_SHUFFLES if self._generation < 70 else 0
        if self._generation == 75 and "tanh.approx" in text:
            version = _PTX_WITH_TANH
        if 80 <= self._generation <= 90 and ("mbarrier." in text or "mma.sync" in text):
            version = _PTX_WITH_TILES
        return Job(
            text,
            triple="nvptx64-nvidia-cuda",
            cpu="sm_90a" if is_hoppers else self.arch,
            features=f"+ptx{version}" if version else "",
            assembly=True,
            libraries=(_libdevice(),) if '@"__nv_' in text else (),
        )

    def emit(self, job: Job, untrusted: bool) -> Output:
        output = super().emit(job, untrusted)
        ptx = mended(output.binary.decode())
        return output._replace(binary=ptx.encode(), assembly=ptx if job.listing else "")

    def measure(self, code: Code) -> Resources:
        from crossqueue_cuda.resources import measure

        return measure(code)

    def provides(self, symbol: str) -> bool:
        return symbol in ("vprintf", "malloc", "free", "__assertfail")


@functools.cache
def _libdevice() -> str:
    from cuda import pathfinder

    try:
        return str(pathfinder.find_bitcode_lib("device"))
    except RuntimeError as error:
        raise CompileError(
            "this kernel's math needs NVIDIA's libdevice, which was not found: "
            f"pip install nvidia-nvvm\n{error}"
        ) from error
