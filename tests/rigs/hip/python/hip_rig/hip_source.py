"""The optimised LLVM IR of HIP C++, which hipRTC keeps to itself when it makes a code object."""

import os
from pathlib import Path

from rocm.bindings import hiprtc

from crossqueue.compiler.llvm.codegen import binding

_BITCODE = Path(os.environ["HIP_RIG_TWINS"]).parent / "rocm/lib/amdgcn/bitcode"


def _bitcode(source, options, arch):
    words = [word.strip().encode() for word in (*options, f"--offload-arch={arch}", "-fgpu-rdc")]
    _, program = hiprtc.hiprtcCreateProgram(source, b"program.hip", 0, [], [])
    (status,) = hiprtc.hiprtcCompileProgram(program, len(words), words)
    assert not status, status
    bitcode = bytearray(hiprtc.hiprtcGetBitcodeSize(program)[1])
    hiprtc.hiprtcGetBitcode(program, bitcode)
    return bytes(bitcode)


def to_llvm(source, options, arch):
    """Give a module that holds the kernels and all that they call, and nothing else."""
    llvm = binding()
    module = llvm.parse_bitcode(_bitcode(source, options, arch), llvm.create_context())
    for function in module.functions:
        if not function.is_declaration and " amdgpu_kernel " not in str(function):
            function.visibility = "default"
            function.linkage = "internal"
    machine = llvm.Target.from_triple(module.triple).create_target_machine(arch.partition(":")[0])
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    builder.getModulePassManager().run(module, builder)
    return str(module)
