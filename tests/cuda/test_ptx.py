"""The PTX that kernels become. None of this needs a GPU."""

import math
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing.test_built_kernels import look_up
from crossqueue_cuda import target as ptx_target
from crossqueue_cuda.mending import mended
from crossqueue_cuda.program import nvrtc_version
from crossqueue_cuda.target import PtxTarget

HERE = Path(__file__).parent
assemble = runpy.run_path(HERE / "assemble.py")["assemble"]
subjects = SimpleNamespace(**runpy.run_path(HERE.parent / "benchmarks" / "gpu_subjects.py"))


def zeros(shape, dtype="float32"):
    """Give an array that is aligned, as a device's are."""
    nbytes = math.prod(np.atleast_1d(shape)) * np.dtype(dtype).itemsize
    room = np.zeros(nbytes + 16, "uint8")
    return room[-room.ctypes.data % 16 :][:nbytes].view(dtype).reshape(shape)


def compiled(size, kernel, *arguments, arch="sm_90", device=None):
    """Give a kernel's PTX, which the assembler has accepted with nothing spilt."""
    code = xq.compile(size, kernel, *arguments, backend="cuda", arch=arch)
    assert " 0 bytes spill stores" in assemble(code.binary, code.entry, device or arch)
    return code.assembly


def accesses(ptx, kind):
    """List the bytes in each load ("ld") or store ("st") of global memory."""
    found = re.findall(rf"{kind}\.global(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx)
    return [int(count or 1) * int(bits) // 8 for count, bits in found]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "complex64"])
def test_the_triad_moves_16_bytes_at_a_time(dtype):
    ptx = compiled(64, subjects.triad, *(zeros(64, dtype) for _ in range(3)), 3.0)
    assert accesses(ptx, "ld").count(16) == 2
    assert accesses(ptx, "st").count(16) == 1


@pytest.mark.parametrize("width", [3, 4])
def test_a_block_stores_its_small_matrices_together(width):
    ptx = compiled(999, subjects.small_products, *(zeros((999, width, width)) for _ in range(3)))
    assert re.findall(r"\.shared .*\[(\d+)\];", ptx) == [str(256 * 4 * width * width)]
    assert ptx.count("bar.sync") == 1


def test_a_staged_row_may_hold_what_a_failure_would_report():
    @xq.kernel
    def look_up(i, rows, found, picks, table):
        for k in range(6):
            rows[6 * i + k] = i
        found[i] = table[picks[i] + 1]

    ptx = compiled(600, look_up, *(zeros(size, "int64") for size in (3600, 600, 600, 9)))
    assert ptx.count("bar.sync") == 1


def test_overlapping_arrays_still_move_16_bytes_at_a_time():
    a = zeros(64)
    ptx = compiled(64, subjects.triad, a, zeros(64), a, 3.0)
    assert accesses(ptx, "ld").count(16) == 2
    assert accesses(ptx, "st").count(16) == 1


def test_unaligned_views_have_many_loads_in_flight():
    ptx = compiled(64, subjects.triad, *(zeros(65)[1:] for _ in range(3)), 3.0)
    assert set(accesses(ptx, "ld")) == {4}
    assert max(len(accesses(part, "ld")) for part in ptx.split("st.global")) >= 8


@pytest.mark.parametrize(("kernel", "ndim"), [("five_point", 2), ("seven_point", 3)])
def test_a_guarded_stencil_shares_loads_and_makes_them_all_first(kernel, ndim):
    shape = (16,) * ndim
    ptx = compiled(shape, getattr(subjects, kernel), zeros(shape), zeros(shape))
    # Rows at the range's edges run one at a time, in a copy of the code.
    loads = max((accesses(part, "ld") for part in ptx.split("st.global")), key=len)
    items = 4 * (accesses(ptx, "st").count(16) - 1)
    assert items >= 8
    assert items / 4 < len(loads) <= 1.5 * items


def test_a_loop_with_a_square_root_loads_for_four_passes_at_once():
    ptx = compiled(64, subjects.n_body, zeros((64, 4)), zeros((64, 3)))
    assert accesses(ptx.partition("sqrt.rn")[0], "ld").count(16) >= 4


def test_float32_code_has_no_double_instruction():
    @xq.kernel
    def halve(i, x):
        x[i] = x[i] * 0.5 + math.exp(x[i]) / 3 + i

    assert "f64" not in compiled(64, halve, zeros(64))
    assert "f64" in compiled(64, halve, zeros(64, "float64"))


def test_no_16_bit_negation_reaches_the_assembler():
    @xq.kernel
    def negate(i, x, out):
        out[i] = np.int64(-x[i]) * abs(x[i]) * (7 - x[i]) * (x[i] - x[0])

    ptx = compiled(64, negate, zeros(64, "int16"), zeros(64, "int64"))
    assert set(re.findall(r"(neg|abs|sub)\.s(16|32) %wide", ptx)) == {
        (op, "32") for op in ("neg", "abs", "sub")
    }
    assert not re.search(r"(neg|abs|sub)\.s16", ptx)


@pytest.mark.parametrize("gap", ["u1", "u2", "u4"])
def test_no_store_is_narrower_than_its_register(gap):
    @xq.kernel
    def scale(i, p):
        for name in ("half", "single", "double"):
            p[i][name] *= 2.5

    fields = [("gap", gap), ("double", "f8"), ("single", "f4"), ("half", "f2"), ("rest", "u2")]
    ptx = compiled(64, scale, zeros(64, np.dtype(fields)))
    stores = set(re.findall(r"st\.[\w.]+\.b(\d+) \t\[.*\], \{?%([a-z]+)", ptx))
    assert (str(8 * np.dtype(gap).itemsize), "low") in stores
    assert {pair for pair in stores if pair[1] != "low"} <= {
        ("16", "rs"),
        ("32", "r"),
        ("64", "rd"),
    }


@pytest.mark.parametrize("kind", ["", ".volatile", ".release.gpu", ".param", ".shared::cta"])
def test_a_narrow_store_is_mended_in_any_address_space(kind):
    assert mended(f"\tst{kind}.b16 \t[%rd1+2], %r3;") == (
        f"\t{{ .reg .b16 %low<1>; cvt.u16.u32 %low0, %r3; st{kind}.b16 \t[%rd1+2], %low0; }}"
    )


@pytest.mark.parametrize("relation", ["lt", "le", "gt", "ge"])
@pytest.mark.parametrize("bound", [-1, -3, -(2**15)])
def test_a_falling_counters_high_bound_is_moved_and_means_the_same(relation, bound):
    test = f"\tsetp.{relation}.u16 \t%p1, %rs1, {bound};"
    assert mended(test) == test
    pattern = r"add.u16 %moved, %rs1, (\d+); setp.(\w\w).u16 %p1, %moved, (\d+);"
    shift, moved, limit = re.search(
        pattern, mended(f"\tadd.s16 \t%rs1, %rs1, -2;\n{test}")
    ).groups()
    counters = np.arange(2**16, dtype=np.uint16)
    np.testing.assert_array_equal(
        getattr(counters + int(shift), f"__{moved}__")(int(limit)),
        getattr(counters, f"__{relation}__")(bound + 2**16),
    )


def test_a_root_is_taken_only_after_the_test_that_guards_it():
    @xq.kernel
    def count(i, x, out):
        out[i] = sum(1 for each in x if each > i and 2 < math.sqrt(each - i) < 3)

    ptx = compiled(64, count, zeros(64), zeros(64))
    steps = re.findall(r"setp\.\w+\.f32|@!?%p\d+ bra|sqrt\.rn", ptx)
    roots = [n for n, step in enumerate(steps) if step == "sqrt.rn"]
    assert roots and all("setp" in steps[n - 2] and "bra" in steps[n - 1] for n in roots)


def test_small_ranges_count_in_32_bits():
    @xq.kernel
    def row_sums(i, x, out):
        total = 0.0
        for k in range(x.shape[1]):
            total += x[i, k]
        out[i] = total

    wide = r"setp\.\w+\.[sub]64|mul\.lo\.s64|mad\.lo\.s64"
    assert not re.search(wide, compiled(8, row_sums, zeros((8, 8)), zeros(8)))
    assert re.search(wide, compiled(2**31 + 8, row_sums, zeros((8, 8)), zeros(8)))


@pytest.mark.parametrize("name", ["my_kernel", "add", "sin", "malloc", "WARP_SZ", "_", "größe"])
def test_a_kernel_may_have_any_name(name):
    def kernel(i, x):
        x[i] = math.sin(x[i])

    kernel.__name__ = kernel.__qualname__ = name
    ptx = compiled(8, xq.kernel(kernel), zeros(8))
    assert not name.isascii() or f".entry xq_{name}(" in ptx


@xq.kernel
def everything(item, x, halves, brains, counts, total):
    i = item.global_id(0)
    tile = xq.local_array(40, "float64")
    tile[item.local_id(0)] = math.tanh(x[i])
    xq.barrier()
    xq.atomic_add(tile, 0, xq.group_scan(x[i], "max"))
    xq.atomic_min(counts, 0, xq.subgroup_any(x[i] > 0))
    xq.atomic_add(x, 1, xq.subgroup_shuffle(tile[3], 2))
    halves[i], brains[i] = brains[i], np.maximum(halves[i], np.float32(x[i]))
    total.combine(x[i])


@pytest.mark.parametrize(
    ("arch", "version"),
    [("sm_50", "6.0"), ("sm_61", "6.0"), ("sm_75", "6.3"), ("sm_80", "7.0"), ("sm_120", "8.7")],
)
def test_each_architecture_gets_the_oldest_ptx_that_has_it(arch, version):
    arrays = (zeros(40, dtype) for dtype in ("float64", "float16", ml_dtypes.bfloat16, "int64"))
    arguments = *arrays, xq.Reduction(zeros(1), "sum")
    ptx = compiled(xq.NDRange(40, 40), everything, *arguments, arch=arch, device="sm_120")
    assert f".version {version}\n.target {arch}\n" in ptx


def test_architectures():
    assert PtxTarget(" SM_90 ").arch == "sm_90"
    assert PtxTarget.for_capability(8, 6).arch == "sm_86"
    assert PtxTarget.for_capability(19, 0).arch == "sm_121"
    for wrong in ("sm_91", "gfx90a", "", 90):
        with pytest.raises(xq.ArgumentError, match=f"{wrong!r} is not a CUDA architecture.*sm_90"):
            PtxTarget(wrong)


def test_libdevice_is_looked_for_only_when_a_kernel_calls_it(monkeypatch, tmp_path):
    from cuda import pathfinder

    def missing(name):
        raise pathfinder.BitcodeLibNotFoundError(name)

    @xq.kernel
    def wave(i, x, curved: xq.Const):
        x[i] = math.cos(x[i]) if curved else math.sqrt(x[i])

    monkeypatch.setenv("CROSSQUEUE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(pathfinder, "find_bitcode_lib", missing)
    ptx_target._libdevice.cache_clear()
    assert "sqrt.rn.f32" in compiled(8, wave, zeros(8), False)
    with pytest.raises(xq.CompileError, match="pip install nvidia-nvvm"):
        compiled(8, wave, zeros(8), True)


def calling(function):
    @xq.kernel
    def foreign(i, x):
        x[i] = function(x[i])

    return foreign


def test_foreign_code():
    @xq.kernel
    def foreign(i, x):
        x[i] = xq.asm("ex2.approx.f32 $0, $1; // é\n", "=f,f", np.float32, rsqrt(x[i])) + clock()

    rsqrt = xq.extern("__nv_rsqrtf", np.float32, np.float32)
    clock = xq.extern("llvm.nvvm.read.ptx.sreg.clock", np.int32)
    ptx = compiled(8, foreign, zeros(8))
    assert all(part in ptx for part in ("rsqrt.approx", "ex2.approx.f32", "%clock"))


@pytest.mark.parametrize(
    ("symbol", "result"),
    [
        ("no_such_function", np.float32),
        ("__nv_no_such_function", np.float32),
        ("__nv_expf", np.float64),
        ("llvm.no.such.intrinsic", np.float32),
        ("llvm.amdgcn.rsq.f32", np.float32),
        ("llvm.sqrt.f32", np.int32),
        ("xq_foreign", np.float32),
    ],
)
def test_a_wrong_symbol_is_refused_with_its_place(symbol, result):
    with pytest.raises(xq.CompileError, match=r"(?s)test_ptx\.py.*x\[i\] = function.*\^"):
        compiled(8, calling(xq.extern(symbol, result, np.float32)), zeros(8))


@pytest.mark.parametrize(
    ("text", "constraints"), [("mov.b32 $0, $1;", "=x,x"), ("mov.b32 $0, $7;", "=f,f"), ("", "f")]
)
def test_wrong_assembly_is_refused_with_its_place(text, constraints):
    @xq.kernel
    def foreign(i, x):
        x[i] = xq.asm(text, constraints, np.float32, x[i])

    with pytest.raises(xq.CompileError, match=r"test_ptx\.py"):
        compiled(8, foreign, zeros(8))


def test_local_memory_that_collectives_push_past_the_limit_is_refused():
    @xq.kernel
    def full(item, x):
        tile = xq.local_array(227 * 256, "float32")
        tile[item.local_id(0)] = x[0]
        x[0] = xq.group_reduce(tile[1], "sum")

    with pytest.raises(xq.CompileError, match="232448"):
        compiled(xq.NDRange(64, 64), full, zeros(8))


@pytest.mark.parametrize(("count", "calls"), [(8, 0), (80, 80)])
def test_only_a_long_kernel_calls_its_math_functions(count, calls):
    def waves(i, x, steps: xq.Const):
        for k in steps:
            x[i] = math.sin(x[i] + k)

    ptx = compiled(64, xq.kernel(waves), zeros(64), tuple(range(count)))
    assert len(re.findall(r"call.uni.*\s*xq_routine_sin", ptx)) == calls


def test_a_table_keeps_a_kernel_in_tiles_and_off_the_stack():
    kernel = look_up(np.arange(100, dtype="float32"))
    ptx = compiled(64, kernel, zeros(64), zeros(64, "int32"))
    assert accesses(ptx, "ld").count(16) == accesses(ptx, "st").count(16) == 1
    assert ".global .align 16 .b8 xq_table_table[400]" in ptx and ".local" not in ptx


@xq.kernel
def ordered(item, flags, wide, halves, brains):
    own, staged = item.local_id(0), xq.local_array(32, np.int32)
    xq.atomic_store(staged, own, 1, order="release")
    xq.atomic_add(flags, 0, xq.atomic_load(flags, 1, order="acquire"), order="acq_rel")
    xq.atomic_min(wide, 0, xq.subgroup_reduce(flags[own]), order="seq_cst", scope="system")
    xq.fence("group", order="release")
    xq.atomic_add(halves, own, xq.subgroup_ballot(staged[0]) & 1)
    xq.atomic_add(brains, own, 1)


def ordered_ptx(arch):
    dtypes = "int32", "int64", "float16", ml_dtypes.bfloat16
    arrays = (zeros(32, dtype) for dtype in dtypes)
    return compiled(xq.NDRange(32, 32), ordered, *arrays, arch=arch, device=max(arch, "sm_75"))


def test_orders_scopes_and_folds_are_single_instructions():
    ptx = ordered_ptx("sm_90")
    for instruction in (
        "st.release.cta.shared.b32", "ld.acquire.gpu.global.b32", "atom.acq_rel.gpu.global.add.u32",
        "fence.sc.sys", "atom.acquire.sys.global.min.s64", "fence.acq_rel.cta", "redux.sync.add",
        "vote.sync.ballot", "add.noftz.f16", "add.noftz.bf16",
    ):  # fmt: skip
        assert instruction in ptx
    assert ".nc" not in ptx and ".cas" not in ptx


@pytest.mark.parametrize(("arch", "loops"), [("sm_70", 2), ("sm_75", 1)])
def test_older_devices_swap_words_in_place_of_adding_halves(arch, loops):
    ptx = ordered_ptx(arch)
    assert len(re.findall(r"atom\S*\.cas\.b32", ptx)) == loops and "redux" not in ptx


def test_a_scope_that_a_device_lacks_is_refused():
    with pytest.raises(xq.UnsupportedError, match='sm_60.* an atomic with the scope "system"'):
        ordered_ptx("sm_60")


def test_a_groups_runs_of_neighbours_move_16_bytes_at_a_time():
    example = runpy.run_path(HERE.parents[1] / "docs" / "examples" / "scan.py")
    size, tile = xq.NDRange(example["GROUP"], example["GROUP"]), zeros(example["TILE"], "int32")
    state = zeros(1, "uint32"), (zeros(1, "uint32"), zeros((1, 2), "int32"))
    ptx = compiled(size, example["scan_tiles"], zeros(tile.size, "int32"), tile, *state)
    assert accesses(ptx, "ld").count(16) == accesses(ptx, "st").count(16) == len(example["ROWS"])


@xq.kernel(unchecked=True)
def sum_runs(item, out, x, gap: xq.Const):
    row, total = item.group_id(0), np.float32(0)
    for first in range(item.local_id(0) * gap, x.shape[1] - 3, 64 * gap):
        total += x[row, first] + x[row, first + 1] + x[row, first + 2] + x[row, first + 3]
    out[item.global_id(0)] = total


@pytest.mark.parametrize(("gap", "widths"), [(4, {16}), (6, {8}), (5, {4})])
def test_a_loops_runs_are_loaded_as_widely_as_they_are_aligned(gap, widths):
    ptx = compiled(xq.NDRange(128, 64), sum_runs, zeros(128), zeros((2, 4096)), gap)
    assert set(accesses(ptx, "ld")) == widths


@xq.kernel
def hoard(item, x, private: xq.Const, local: xq.Const):
    own, shared = xq.private_array(private, np.float32), xq.local_array(local, np.float32)
    for n in range(int(x[0])):
        own[n if private > 1 else 0] = shared[n] = x[n]
    xq.barrier()
    x[item.global_id(0)] = own[int(x[1]) if private > 1 else 0] + shared[int(x[2])]


@pytest.mark.parametrize(("private", "local"), [(1, 64), (64, 232_448 // 4)])
def test_resources_are_the_assemblers(private, local):
    size = xq.NDRange(32, 32)
    code = xq.compile(size, hoard, zeros(64), private, local, backend="cuda", arch="sm_90")
    registers = int(re.search(r"(\d+) registers", assemble(code.binary, code.entry, "sm_90"))[1])
    # NVRTC's assembler may be of another release than this one.
    found = code.resources
    assert abs(found.registers - registers) <= 4
    assert found == xq.Resources(found.registers, 0, 256 * (private > 1), 4 * local)
    assert (".extern .shared" in code.assembly) == (4 * local > 48 * 1024)
    assert code.ir.startswith("kernel hoard(") and "barrier" in code.ir


def test_local_memory_and_resources_follow_the_architecture():
    arguments = xq.NDRange(32, 32), hoard, zeros(64), 1
    with pytest.raises(xq.UnsupportedError, match=r"sm_86\) has 101376"):
        xq.compile(*arguments, 26_000, backend="cuda", arch="sm_86")
    # NVRTC 12 cannot assemble for the one, and NVRTC 13 for the other.
    unknown = "sm_110" if nvrtc_version() < 13000 else "sm_60"
    code = xq.compile(*arguments, 64, backend="cuda", arch=unknown)
    assert code.resources == xq.Resources(local_bytes=256)
