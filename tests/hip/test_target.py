"""Compiling for AMD GPUs, which needs ROCm and no device."""

import math
import os
import re
from pathlib import Path

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler.llvm import codegen, isolation
from crossqueue_hip import rocm
from crossqueue_hip.target import ARCHITECTURES, AmdgpuTarget

code_objects = pytest.importorskip("hip_rig.code_objects", reason="needs the HIP rig")

X = np.zeros(256, "float32")


def compile_for(arch, kernel, *arguments, size=256):
    return xq.compile(size, kernel, *(arguments or [X]), backend="hip", arch=arch)


@xq.kernel
def everything(item, x, wide, counts):
    i = item.global_id(0)
    tile = xq.local_array(300, np.float32)
    tile[i] = x[i]
    xq.barrier()
    x[i] = xq.subgroup_shuffle_xor(tile[255 - i], 1) + math.exp(x[i])
    if xq.subgroup_any(x[i] > 0):
        xq.atomic_add(wide, 0, math.log(wide[i]))
        xq.atomic_max(counts, 0, xq.subgroup_size())


@xq.kernel
def fill_local_memory(item, x):
    tile = xq.local_array(320 * 256, np.float32)
    tile[item.local_id(0)] = x[0]
    xq.barrier()
    x[0] = tile[int(x[1])]


def test_gfx1250_compiles_as_far_as_the_linker_which_is_too_old(monkeypatch):
    monkeypatch.setattr(type(rocm.comgr()), "knows", lambda comgr, arch: True)
    monkeypatch.setattr(AmdgpuTarget, "link", lambda target, output: output.binary)
    monkeypatch.setattr(AmdgpuTarget, "fingerprint", lambda target: "not linked")
    assembly = compile_for("gfx1250", fill_local_memory, size=xq.NDRange(256, 256)).assembly
    assert ".wavefront_size: 32" in assembly and ".group_segment_fixed_size: 327680" in assembly


def test_every_listed_architecture_compiles_and_links():
    arguments = (X, X.astype("float64"), X.astype("int32"))
    for arch in ARCHITECTURES:
        try:
            compiled = compile_for(arch, everything, *arguments, size=xq.NDRange(256, 256))
        except xq.CompileError as error:
            # These are newer than the rig's ROCm.
            assert arch in ("gfx950", "gfx1153", "gfx1250", "gfx1251")
            assert f"does not know {arch}" in str(error)
            continue
        _, kernel = code_objects.read(compiled.binary)
        assert kernel[".group_segment_fixed_size"] == 1200
        assert kernel[".wavefront_size"] == (64 if arch.startswith("gfx9") else 32)
        assert "s_barrier" in compiled.assembly


@xq.kernel
def mark(i, x):
    if xq.target.hip and xq.target.hiplike and xq.target.device and not xq.target.cuda:
        x[i] = 1234.0 if xq.target.arch == "gfx90a" else 2.0


def test_an_architecture_may_name_its_modes_in_any_case():
    compiled = compile_for(" GFX90A:sramecc+:xnack- ", mark)
    assert "0x449a4000" in compiled.assembly  # 1234.0
    assert "global_store_dwordx4" in compiled.assembly


@pytest.mark.parametrize("arch", ["gfx9999", "sm_90", "", "gfx942:turbo+", "gfx803"])
def test_an_unknown_architecture_is_refused(arch):
    with pytest.raises(xq.ArgumentError, match="not an AMD architecture.*gfx942"):
        compile_for(arch, mark)


@xq.kernel
def update(i, x, counts):
    xq.atomic_add(x, i // 2, x[0])
    xq.atomic_max(counts, i // 2, counts[0])


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])
def test_atomics_that_pcie_lacks_are_loops(arch):
    """These GPUs' own instructions would drop updates to host and shared memory."""
    assembly = compile_for(arch, update, X, X.astype("int32")).assembly
    assert set(re.findall(r"global_atomic_([a-z]+)", assembly)) == {"cmpswap"}


def with_assembly(text, constraints):
    @xq.kernel
    def kernel(i, x):
        x[i] = xq.asm(text, constraints, np.float32, math.atan(x[i]))

    return kernel


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1201"])
def test_inline_assembly_is_assembled(arch):
    compiled = compile_for(arch, with_assembly("v_ceil_f32 $0, $1", "=v,v"))
    assert "v_ceil_f32" in compiled.assembly
    elf, kernel = code_objects.read(compiled.binary)
    assert elf["e_flags"] & 0xFF == code_objects.ARCHITECTURES[arch][0]
    assert kernel[".max_flat_workgroup_size"] == 256 and not kernel[".uses_dynamic_stack"]


def with_extern(name, argument_type=np.float32):
    function = xq.extern(name, np.float32, argument_type)

    @xq.kernel
    def kernel(i, x):
        x[i] = function(x[i])

    return kernel


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (with_assembly("v_nonsense $0, $1", "=v,v"), "invalid instruction"),
        (with_assembly("v_ceil_f32 $0, $1", "=q,q"), "constraint"),
        (with_extern("__ocml_nonsense_f32"), "no function '__ocml_nonsense_f32'"),
        (with_extern("llvm.nvvm.sin.approx.f"), "llvm.nvvm.sin.approx.f"),
    ],
)
def test_a_failure_inside_llvm_is_an_exception(kernel, message):
    with pytest.raises(xq.CompileError, match=f"(?s)test_target.py.*{message}"):
        compile_for("gfx90a", kernel)
    assert compile_for("gfx90a", with_extern("__ocml_j0_f32")).binary.startswith(b"\x7fELF")


def test_only_math_needs_the_device_libraries(monkeypatch, tmp_path):
    monkeypatch.setenv("HIP_DEVICE_LIB_PATH", os.fspath(tmp_path))
    assert compile_for("gfx1201", mark).binary.startswith(b"\x7fELF")
    with pytest.raises(xq.CompileError, match="ocml.bc.*install rocm-device-libs"):
        compile_for("gfx1201", with_extern("__ocml_j1_f32"))


def test_damaged_device_libraries_are_named(monkeypatch, tmp_path):
    (tmp_path / "ocml.bc").write_bytes(b"not bitcode")
    monkeypatch.setenv("HIP_DEVICE_LIB_PATH", os.fspath(tmp_path))
    with pytest.raises(xq.CompileError, match="(?s)ocml.bc, cannot be used.*rocm-device-libs"):
        compile_for("gfx1201", with_extern("__ocml_y0_f32"))


def test_device_libraries_too_new_for_llvmlite_go_to_rocms_llvm(monkeypatch):
    def refuse(job):
        raise isolation.GeneratorError("LLVM bitcode parsing error\nUnknown attribute kind (200)")

    monkeypatch.setattr(isolation, "run", refuse)
    _, kernel = code_objects.read(compile_for("gfx90a", with_extern("__ocml_y1_f32")).binary)
    assert kernel[".wavefront_size"] == 64


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1201"])
def test_the_device_libraries_find_each_of_their_constants(arch):
    defined = AmdgpuTarget(arch).job('@"__ockl_"').text
    for name in ("ocml", "ockl"):
        library = codegen.binding().parse_bitcode(Path(rocm.device_library(name)).read_bytes())
        wanted = [each.name for each in library.global_variables if each.is_declaration]
        assert wanted and [each for each in wanted if f"@{each} = " not in defined] == []


@xq.kernel
def hoard(item, x):
    own, shared = xq.private_array(500, np.float32), xq.local_array(20_000, np.float16)
    for n in range(int(x[0])):
        own[n] = shared[n] = x[n]
    xq.barrier()
    x[item.global_id(0)] = own[int(x[1])] + shared[int(x[2])]


def test_local_memory_that_a_group_function_tips_over_is_the_devices_limit():
    @xq.kernel
    def brim(item, x):
        shared, i = xq.local_array(2**14, np.float32), item.local_id(0)
        shared[i] = xq.group_reduce(x[i], "sum")
        x[i] = shared[i]

    with pytest.raises(xq.UnsupportedError, match="with what its group operations"):
        compile_for("gfx942", brim, size=xq.NDRange(256, 256))


def test_resources_are_the_code_objects():
    compiled = compile_for("gfx942", hoard, size=xq.NDRange(64, 64))
    _, kernel = code_objects.read(compiled.binary)
    stack = kernel[".private_segment_fixed_size"]
    assert compiled.resources == xq.Resources(kernel[".vgpr_count"], 0, stack, 40_000)
    assert stack >= 2000


def test_an_acquire_drops_the_cache_and_assembly_gives_several_results():
    @xq.kernel
    def receive(i, x):
        value = xq.atomic_load(x, 0, order="acquire")
        text = "v_floor_f32 $0, $2\nv_fract_f32 $1, $2"
        x[i], x[i + 1] = xq.asm(text, "=&v,=v,v", (np.float32, np.float32), value)

    assembly = compile_for("gfx942", receive, size=1).assembly
    assert re.search(r"global_load_dword .* sc1\n(.*\n)*\s*buffer_inv sc1", assembly)
    assert "v_floor_f32" in assembly and "v_fract_f32" in assembly
