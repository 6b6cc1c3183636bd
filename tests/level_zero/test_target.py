"""The SPIR-V target: with no device, with the user's own symbols, and for other plugins."""

import itertools
import subprocess

import numpy as np
import pytest

import crossqueue as xq

on_the_rig = pytest.mark.backend("level_zero")

X = np.ones(64, "float32")
popcount = xq.extern("_Z8popcountj", "uint32", "uint32")
absent = xq.extern("no_such_function", "float32", "float32")


@xq.kernel
def saxpy(i, a, x, y):
    y[i] += a * x[i]


def compile_saxpy(x=X, **options):
    return xq.compile(64, saxpy, 2.0, x, x.copy(), backend="level_zero", **options)


@pytest.mark.parametrize("arch", [None, "pvc", " DG2 "])
def test_compiling_needs_no_device(arch):
    compiled = compile_saxpy(arch=arch)
    assert compiled.binary[:8] == bytes.fromhex("03022307 00020100")
    assert "OpEntryPoint Kernel" in compiled.assembly
    assert "spir_kernel" in compiled.llvm
    assert ("OpCapability Float64" in compiled.assembly) <= (arch != " DG2 ")


def test_bad_architectures_and_types_are_refused():
    with pytest.raises(xq.ArgumentError, match="'sm_90' is not .* pvc, dg2"):
        compile_saxpy(arch="sm_90")
    with pytest.raises(xq.Error, match="float64"):
        compile_saxpy(np.ones(64), arch="dg2")


def test_a_failure_in_llvm_is_an_exception():
    # LLVM knows this name as an instruction, and aborts on the missing operand.
    broken = xq.extern("_Z7barrierj", None)

    @xq.kernel
    def dies(i, x):
        broken()

    with pytest.raises(
        xq.CompileError, match=r"(?s)test_target.py:\d+.*cannot compile kernel dies"
    ):
        xq.compile(64, dies, X, backend="level_zero")
    assert compile_saxpy().binary


def test_an_unknown_function_is_refused():
    @xq.kernel
    def calls(i, x):
        x[i] = absent(x[i])

    with pytest.raises(xq.CompileError, match="has no function 'no_such_function'"):
        xq.compile(64, calls, X, backend="level_zero")


@on_the_rig
def test_an_opencl_function():
    @xq.kernel
    def count(i, x):
        if xq.target.spirv:
            x[i] = popcount(x[i])

    values = np.random.default_rng(0).integers(0, 2**32, 100, "uint32")
    queue = xq.Queue("level_zero:1")
    x = queue.array(values)
    queue.parallel_for(100, count, x)
    np.testing.assert_array_equal(x.numpy(), np.bitwise_count(values))


@on_the_rig
@pytest.mark.parametrize(("instruction", "builds"), [("add", True), ("frobnicate", False)])
def test_inline_assembly_reaches_intels_assembler(tmp_path, instruction, builds):
    text = f"{instruction} (M1, 16) $0(0,0)<1> $1(0,0)<1;1,0> 0x1:d"

    @xq.kernel
    def successor(i, x):
        x[i] = xq.asm(text, "=rw,rw", "int32", x[i])

    compiled = xq.compile(64, successor, np.ones(64, "int32"), backend="level_zero")
    (tmp_path / "module.spv").write_bytes(compiled.binary)
    command = ["ocloc", "compile", "-spirv_input", "-file", "module.spv", "-device", "pvc"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode == 0) == builds, result.stdout


@on_the_rig
def test_the_target_runs_with_no_extension_as_another_plugin_would_take_it(run_python):
    code = """
import numpy as np
import crossqueue as xq
from crossqueue.plugin.targets import SpirvTarget
from crossqueue_level_zero.device import Device

class Plain(SpirvTarget):
    def generate(self, function, *, listing=False):
        code = super().generate(function, listing=True)
        assert "OpExtension" not in code.assembly
        return code

Device.target = lambda device: Plain("level_zero")

@xq.kernel
def together(item, x, out, total):
    i = item.global_id(0)
    out[i] = xq.group_scan(xq.subgroup_shuffle(x[i], 0), "sum")
    xq.atomic_add(total, 0, x[i])

queue = xq.Queue("level_zero:0")
values = np.arange(60, dtype="float32")
out, total = queue.zeros(60, "float32"), queue.zeros(1, "float32")
queue.parallel_for(xq.NDRange(60, 20), together, queue.array(values), out, total)
print(np.array_equal(out.numpy(), values.reshape(3, 20).cumsum(1).ravel()), total.item())
"""
    result = run_python(code)
    assert result.stdout == "True 1770.0\n", result.stderr


INTEGERS = tuple(np.dtype(f"{kind}{size}").type for size in (1, 2, 4, 8) for kind in "iu")


@on_the_rig
def test_each_chain_of_three_integer_casts():
    @xq.kernel
    def chains(i, x, out):
        n = 0
        for first in INTEGERS:
            for second in INTEGERS:
                for third in INTEGERS[::2]:
                    out[i, n] = third(second(first(x[i])))
                    n += 1

    values = np.random.default_rng(0).integers(-(2**63), 2**63, 32)
    queue = xq.Queue("level_zero:0")
    out = queue.empty((32, 256), "int64")
    queue.parallel_for(32, chains, queue.array(values), out)
    types = itertools.product(INTEGERS, INTEGERS, INTEGERS[::2])
    expected = [values.astype(a).astype(b).astype(c) for a, b, c in types]
    np.testing.assert_array_equal(out.numpy().T, expected)


@on_the_rig
def test_groups_that_run_at_once_have_their_own_local_memory():
    @xq.kernel
    def mirror(item, x):
        tile = xq.local_array(32, "int32")
        tile[item.local_id(0)] = x[item.global_id(0)]
        xq.barrier()
        x[item.global_id(0)] = tile[31 - item.local_id(0)]

    values = np.arange(2**20, dtype="int32")
    queue = xq.Queue("level_zero:0")
    x = queue.array(values)
    for _ in range(20):
        queue.parallel_for(xq.NDRange(values.size, 32), mirror, x)
    np.testing.assert_array_equal(x.numpy(), values)
