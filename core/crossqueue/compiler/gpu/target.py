"""The base class of a GPU's code generator."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING

from crossqueue.compiler import ir, printing
from crossqueue.compiler.gpu.dialect import Dialect
from crossqueue.compiler.gpu.survey import GpuFacts
from crossqueue.compiler.llvm import codegen, isolation
from crossqueue.compiler.llvm.codegen import Job, Output
from crossqueue.compiler.llvm.isolation import GeneratorError
from crossqueue.compiler.target import Code
from crossqueue.errors import CompileError

if TYPE_CHECKING:
    from crossqueue.compiler.gpu.tiles.units import TileUnit

MAX_LOOPS = 500
"""LLVM's time grows with the square of a kernel's loops, and is about ten seconds here."""


class GpuTarget(Dialect):
    """Compiles the whole language for a GPU. A subclass gives `index`, `barrier` and `job`.

    Each slot is one 8-byte parameter of the kernel: a pointer for an address, and else an `i64`.
    A method that takes `out` writes LLVM IR through it.

    backend, arch, traits: a subclass sets these, as any `Target` does.
    calling_convention: and this, a kernel's, such as "ptx_kernel".
    function_convention: that of a function that a kernel calls.
    global_space, local_space, private_space: LLVM's numbers for these address spaces.
    constant_space: that of tables, if not `global_space`. Constant memory is slow for varying
        indices.
    generic_space: the address space in which a foreign function takes pointers.
    device_scope, group_scope: LLVM's `syncscope` for the whole device, and for a block. "" is the
        whole system.
    instructions: the `Features` that need not be spelt out.
    float_atomics: the float types that `atomic` can add. A compare-and-swap loop does all else on
        floats.
    memory_model: LLVM's own atomics and fences keep every order and scope here.
    max_declared_local_bytes: where code can declare less than `max_local_bytes`. A kernel with more
        has one external array, whose size each launch gives: `Geometry.local_bytes`.
    shuffles: `shuffle` works. Without it, work-items exchange values in local memory.
    subgroups_span_rows: a block of any shape is cut into sub-groups in its flat order. If not, only
        blocks of one row shuffle.
    coarsens: a thread may take several items of a range, or pass them through local memory. Clear
        it where the driver makes vectors of neighbouring threads, as a CPU's does.
    partial_groups: the last group along an axis may be short, so that a range kernel with no
        reduction needs no test for its range's end. It is for a driver that has `global_index`, and
        a `NativeCalls.launch` that takes `Operand.GLOBAL_SIZES`.
    range_threads: the threads in a block of a range kernel that has no reduction. It is a power of
        two.
    vector_bytes: the widest load or store. With 0, none is a vector.
    max_grid: the most blocks along x, y and z.
    max_grid_threads: the most threads along one axis of a grid.
    isolated: LLVM runs in a child process for every kernel, and not only for foreign code.
    """

    isolated: bool = True

    @abstractmethod
    def job(self, text: str) -> Job:
        """Say how to link, optimise and emit a module."""

    def emit(self, job: Job, untrusted: bool) -> Output:
        """Do a job, which is `untrusted` if it has the user's own symbols or assembly.

        This and `link` raise `GeneratorError`, to which the caller adds the place in the source.
        """
        apart = self.isolated or untrusted or job.options or job.pristine
        return isolation.run(job) if apart else codegen.run(job)

    def link(self, output: Output) -> bytes:
        """Turn what LLVM emitted into what the driver loads."""
        return output.binary

    def provides(self, symbol: str) -> bool:
        """Say whether the driver defines a function that the module only declares."""
        return False

    def tile_unit(self) -> TileUnit:
        """Give a new object that knows the GPU's matrix instructions and asynchronous copies."""
        from crossqueue.compiler.gpu.tiles.units import TileUnit

        return TileUnit()

    def generate(self, function: ir.Function, *, listing: bool = False) -> Code:
        survey = GpuFacts(function)
        if survey.loops > MAX_LOOPS:
            raise CompileError(
                f"kernel {function.name} has {survey.loops} loops, with its helpers inlined, and "
                f"the limit on a GPU is {MAX_LOOPS}: split it, or merge the loops that are alike"
            )
        text, code = self._lower(function, survey)
        job = self.job(text)._replace(listing=listing)
        try:
            output = self.emit(job, untrusted=bool(survey.foreign))
            for symbol in output.undefined:
                if not self.provides(symbol):
                    raise GeneratorError(f"it has no function {symbol!r}")
            binary = self.link(output)
        except GeneratorError as error:
            raise self._refusal(function, survey.foreign, str(error)) from None
        source = printing.text(function) if listing else ""
        return replace(code, binary=binary, llvm=output.llvm, assembly=output.assembly, ir=source)

    def _lower(self, function: ir.Function, survey: GpuFacts) -> tuple[str, Code]:
        # A process that finds all its kernels in the disk cache never pays for these imports.
        if function.tile_shape is None:
            from crossqueue.compiler.gpu import grid

            return grid.lower(self, function, survey)
        from crossqueue.compiler.gpu.tiles import kernel

        return kernel.lower(self, self.tile_unit(), function, survey)

    def _refusal(
        self, function: ir.Function, foreign: list[ir.Foreign], reason: str
    ) -> CompileError:
        problem = f"{self.backend} ({self.arch}) cannot compile kernel {function.name}: {reason}"
        if not foreign:
            return CompileError(f"{problem}\nThis is a fault in crossqueue: please report it")
        named = [call for call in foreign if repr(call.text) in reason]
        places = "\n".join(dict.fromkeys(f"{c.where}\n{c.excerpt}" for c in named or foreign))
        return CompileError(
            f"{places}\n{problem}\nCheck the name or text, the types and the constraints, and "
            "keep code for other targets under a test of xq.target"
        )
