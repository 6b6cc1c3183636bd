"""The code generator for CPUs."""

from __future__ import annotations

from crossqueue.compiler import ir, passes, printing
from crossqueue.compiler.cpu import foreign, machine
from crossqueue.compiler.cpu.collectives import SUBGROUP_SIZE
from crossqueue.compiler.cpu.counters import separate_counters
from crossqueue.compiler.cpu.effort import choose_effort, lower_effort
from crossqueue.compiler.cpu.entries import write_module
from crossqueue.compiler.cpu.folding import fold_short_dimensions
from crossqueue.compiler.cpu.reductions import scratch_bytes
from crossqueue.compiler.cpu.sinking import sink_stores
from crossqueue.compiler.cpu.survey import CpuFacts
from crossqueue.compiler.llvm import codegen
from crossqueue.compiler.target import Code, Resources, Target
from crossqueue.errors import CompileError


class CpuTarget(Target):
    """Makes relocatable ELF objects for this machine, or for a processor that LLVM names `arch`.

    An object has three C functions, each of which takes the row of argument slots:

    - `int64_t ENTRY_pieces(const uint64_t *slots)` counts the pieces of work;
    - `void ENTRY(const uint64_t *slots, int64_t first, int64_t last)` runs some of them, on any
      thread, and may use 16 MiB of its stack for arrays;
    - `void ENTRY_finish(const uint64_t *slots)` is called once after all, even if there are none.

    It also has the symbol `ENTRY_bounded` if a work-item is sure to be short and to need little
    stack, so that any thread can afford to run it.

    >>> CpuTarget("host", "x86-64-v3").arch
    'x86-64-v3'
    """

    traits = frozenset({"host"})
    max_inlined = 400
    subgroup_size = SUBGROUP_SIZE
    max_local_bytes = 256 * 2**10

    def __init__(self, backend: str, arch: str | None = None) -> None:
        self.backend = backend
        self._machine = machine.native() if arch is None else machine.named(arch)
        self.arch = self._machine.cpu if arch is None else arch.strip().lower()
        self.vector_lanes = self._machine.vector_bits // 32

    def fingerprint(self) -> str:
        return f"{self._machine} LLVM {codegen.binding().llvm_version_info}"

    def generate(self, function: ir.Function, *, listing: bool = False) -> Code:
        # With no prefix, a kernel named memset would take the place of the C library's.
        entry = f"xq_{function.name}"
        source = printing.text(function) if listing else ""
        local_bytes = sum(
            m.count * m.type.bits // 8 for m in function.memories if m.space == "local"
        )
        for_lanes = sink_stores, separate_counters, fold_short_dimensions
        for rewrite in () if function.tile_shape else for_lanes:
            function = passes.done(rewrite.__name__, rewrite(function), low=True)
        survey, effort = CpuFacts(function.body), choose_effort(function)
        text, width = write_module(function, survey, self._machine, effort, entry)
        while lower := lower_effort(effort, text):
            effort = lower
            text, width = write_module(function, survey, self._machine, effort, entry)
        job = codegen.Job(
            text,
            self._machine.triple,
            self._machine.cpu,
            self._machine.features,
            passes=effort.passes,
            unroll=False,
            vectorize=width == 1,
            level=effort.level,
            relocation="pic",
            code_model="small",
            listing=listing,
        )
        output = self._run_apart(job, survey.foreign) if survey.foreign else codegen.run(job)
        return Code(
            output.binary,
            entry,
            scratch_bytes=scratch_bytes(function),
            llvm=output.llvm,
            assembly=output.assembly,
            ir=source,
            resources=Resources(local_bytes=local_bytes),
        )

    def _run_apart(self, job: codegen.Job, statements: list[ir.Foreign]) -> codegen.Output:
        """Compile a kernel that holds the user's own text, on which LLVM might end the process."""
        from crossqueue.compiler.llvm import isolation  # Few kernels need a child process.

        for stmt in statements:
            if stmt.kind == "extern" and self._machine.triple == machine.native().triple:
                foreign.check_symbol(stmt)
        try:
            return isolation.run(job)
        except isolation.GeneratorError as error:
            suspects = [stmt for stmt in statements if stmt.kind == "asm"] or statements
            places = ", ".join(dict.fromkeys(stmt.where for stmt in suspects))
            excerpts = "\n".join(dict.fromkeys(stmt.excerpt for stmt in suspects))
            raise CompileError(
                f"{places}: this {suspects[0].kind} does not compile for {self.arch}: check its "
                f"text, its constraints and its types.\n{excerpts}\n{error}"
            ) from None
