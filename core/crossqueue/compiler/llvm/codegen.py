"""Parse, link, optimise and emit a module.

This file is also the program of the child process in `isolation`. So that the child starts
quickly, it imports nothing of crossqueue.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import threading
from typing import Any, BinaryIO, NamedTuple

_lock = threading.RLock()
# A fork must not take this lock: it goes on to wait, in `forks`, for threads that need it.
os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


class Job(NamedTuple):
    """A module, and how to turn it into code.

    text: LLVM IR, with no triple and no data layout.
    triple, cpu, features, relocation, code_model: those of LLVM's target machine.
    assembly: the binary is assembly text, as PTX is, and not an object file.
    libraries: paths of bitcode. What the module needs of it is linked in, and made internal.
    passes: in order, "O1" to "O3" for LLVM's pipelines, or NAME for llvmlite's `add_NAME_pass`.
    unroll: a pipeline unrolls loops.
    vectorize: a pipeline runs LLVM's own vectorisers.
    level: the optimisation level of instruction selection and what follows it.
    listing: the `Output` is to have its texts.
    options: LLVM's command-line options. They are global, so only a child process takes them.
    pristine: the code generator keeps state from one module to the next, so the child process does
        the job in a fork of itself.
    """

    text: str
    triple: str
    cpu: str = ""
    features: str = ""
    assembly: bool = False
    libraries: tuple[str, ...] = ()
    passes: tuple[str, ...] = ("O3",)
    unroll: bool = True
    vectorize: bool = False
    level: int = 3
    relocation: str = "default"
    code_model: str = "default"
    listing: bool = False
    options: tuple[str, ...] = ()
    pristine: bool = False


class Output(NamedTuple):
    """What LLVM made of a `Job`.

    binary: an object file, or assembly text if the job asked for that.
    undefined: the functions, intrinsics aside, that the optimised module declares and does not
        define.
    llvm, assembly: the optimised module and its assembly, filled in only for a listing.
    """

    binary: bytes
    undefined: tuple[str, ...]
    llvm: str = ""
    assembly: str = ""


@functools.cache
def binding() -> Any:
    """Give `llvmlite.binding`, with its targets ready."""
    import llvmlite.binding as llvm

    with _lock:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        llvm.initialize_native_asmparser()
    return llvm


def run(job: Job) -> Output:
    """Do a job in this process. Bad IR raises RuntimeError, and a code generator's error aborts."""
    with _lock, contextlib.ExitStack() as stack:
        llvm = binding()
        # Types and constants live as long as their context, so each job has its own.
        context = stack.enter_context(llvm.create_context())
        machine = _machine(
            job.triple, job.cpu, job.features, job.level, job.relocation, job.code_model
        )
        with machine.target_data as layout:
            header = f'target datalayout = "{layout}"\ntarget triple = "{job.triple}"\n'
            module = stack.enter_context(llvm.parse_assembly(header + job.text, context))
        module.verify()
        if job.libraries:
            _link(module, job.libraries, context)
        _optimise(module, machine, job)
        undefined = tuple(
            f.name for f in module.functions if f.is_declaration and not _is_intrinsic(f)
        )
        text = str(module) if job.listing else ""
        if job.assembly:
            assembly = machine.emit_assembly(module)
            return Output(assembly.encode(), undefined, text, assembly if job.listing else "")
        assembly = ""
        if job.listing:
            with module.clone() as copy:  # Emitting changes a module.
                assembly = machine.emit_assembly(copy)
        return Output(machine.emit_object(module), undefined, text, assembly)


def _is_intrinsic(function: Any) -> bool:
    """LLVM accepts any name that looks like one, but gives attributes only to those it knows."""
    return function.name.startswith("llvm.") and b"nounwind" in b" ".join(function.attributes)


@functools.lru_cache(maxsize=16)
def _machine(
    triple: str, cpu: str, features: str, level: int, relocation: str, code_model: str
) -> Any:
    target = binding().Target.from_triple(triple)
    return target.create_target_machine(cpu, features, level, relocation, code_model)


def _link(module: Any, paths: tuple[str, ...], context: Any) -> None:
    own = {value.name for value in _definitions(module)}
    wanted = {f.name: str(f.global_value_type) for f in module.functions if f.is_declaration}
    for path in paths:
        with open(path, "rb") as file:
            library = binding().parse_bitcode(file.read(), context)
        with contextlib.closing(library):
            library.triple = module.triple
            library.data_layout = module.data_layout
            for function in library.functions:
                if not function.is_declaration:
                    _offer(function, wanted)
            module.link_in(library)
    for value in _definitions(module):
        if value.name not in own and not value.name.startswith("llvm."):
            value.visibility = "default"
            value.linkage = "internal"


def _offer(function: Any, wanted: dict[str, str]) -> None:
    """Ready a library's function for linking. `wanted` has the types that callers expect."""
    name = function.name
    if name in wanted and wanted[name] != (actual := str(function.global_value_type)):
        # The linker would accept this, and the optimiser would then drop the call.
        raise RuntimeError(f"{name!r} has the type {actual}, not {wanted[name]}")
    # The linker leaves out a definition of this kind unless something refers to it.
    if function.linkage.name == "external":
        function.linkage = "linkonce_odr"


def _definitions(module: Any) -> list[Any]:
    values = (*module.functions, *module.global_variables)
    return [value for value in values if not value.is_declaration]


def _optimise(module: Any, machine: Any, job: Job) -> None:
    llvm = binding()
    for name in job.passes:
        level = {"O1": 1, "O2": 2, "O3": 3}.get(name)
        with llvm.create_pipeline_tuning_options(level or 2) as tuning:
            tuning.loop_unrolling = job.unroll
            tuning.loop_vectorization = tuning.slp_vectorization = job.vectorize
            tuning.loop_interleaving = job.vectorize
            with llvm.create_pass_builder(machine, tuning) as builder:
                if level:
                    passes = builder.getModulePassManager()
                else:
                    passes = llvm.create_new_module_pass_manager()
                    getattr(passes, f"add_{name}_pass")()
                try:
                    passes.run(module, builder)
                finally:
                    # Closing a pass manager frees nothing: its first base class hides this method.
                    llvm.NewPassManager._dispose(passes)
                    passes.detach()


def _serve(llvmlite_folder: str, *options: str) -> None:
    """Answer each pickled job with its output or an error's text, until the input ends."""
    import resource
    import signal

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # The parent may ignore it.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.path.append(llvmlite_folder)
    for option in options:
        binding().set_option("crossqueue", option)
    binding()
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            job = Job(*pickle.load(sys.stdin.buffer))
            if not job.pristine:
                _answer(job, replies)
            elif (fork := os.fork()) == 0:
                _answer(job, replies)
                break
            elif os.waitpid(fork, 0)[1]:
                os._exit(1)
    os._exit(0)


def _answer(job: Job, replies: BinaryIO) -> None:
    try:
        reply: object = tuple(run(job))
    except (RuntimeError, OSError) as error:
        reply = str(error)
    pickle.dump(reply, replies)
    replies.flush()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
