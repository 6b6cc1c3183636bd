"""Ranges and kernels for which the usual vector code would be slow, or slow to make."""

import math
import re
import runpy

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler.frontend import merging
from crossqueue.compiler.llvm import codegen


@pytest.mark.parametrize(
    "shape",
    [(512, 1), (515, 3), (511, 3), (513, 15), (512, 16), (23, 25, 3), (512, 2, 3), (512, 0)],
)
def test_each_item_of_a_range_with_short_rows_runs_once(shape):
    @xq.kernel
    def visit(index, out, x, total):
        if x[index] < 0.25:
            return
        out[index] += x[index] + index[0] + 2 * index[-1]
        total.combine(index[-1])

    @xq.kernel
    def wave(index, out, x):
        out[index] += math.sin(x[index]) + index[-1]

    queue, x = xq.Queue("host"), np.random.default_rng(0).random(shape)
    out, total, places = np.zeros(shape), np.zeros(1, np.int64), np.indices(shape)
    queue.parallel_for(shape, visit, out, x, xq.Reduction(total, "sum"))
    queue.parallel_for(shape, wave, out, x).wait()
    visited = np.where(x < 0.25, 0, x + places[0] + 2 * places[-1])
    np.testing.assert_allclose(out, visited + np.sin(x) + places[-1])
    assert total[0] == places[-1][x >= 0.25].sum()


def test_a_kernel_is_compiled_again_only_for_another_short_row():
    @xq.kernel
    def count(index, out):
        out[index] += 1

    out, expected = np.zeros((2, 700, 40), np.int32)
    for rows, columns in [(600, 3), (700, 3), (600, 4), (600, 16), (700, 40), (5, 3), (6, 2)]:
        xq.Queue("host").parallel_for((rows, columns), count, out).wait()
        expected[:rows, :columns] += 1
    np.testing.assert_array_equal(out, expected)
    assert len(count.specialisations) == 3


def test_short_rows_need_no_masks_and_long_work_on_them_fills_vectors():
    @xq.kernel
    def darken(index, picture):
        picture[index] *= 0.5

    @xq.kernel
    def expose(index, picture):
        picture[index] = math.exp(picture[index])

    picture = np.zeros((30, 40, 3), np.float32)
    light, heavy = (
        xq.compile(picture.shape, kernel, picture, backend="host", arch="x86-64-v3").assembly
        for kernel in (darken, expose)
    )
    assert "vmulss" in light and "maskmov" not in light
    assert re.search(r"vfmadd\d+ps\s.*%ymm", heavy) and "maskmov" not in heavy


def loops(count):
    return [f"for k in range(x[i] + {n % 3}): total += x[k]" for n in range(count)]


def short_loops(count):
    return [f"for k in range(50): total += x[k + {n % 3}]" for n in range(count)]


def barriers(count):
    kept = [f"v{n} = x[i] + {n}; xq.barrier()" for n in range(count)]
    return kept + [f"total += v{n}" for n in range(count)]


def stores(count):
    return [f"out[i] += x[{n % 64}]" for n in range(3 * count)] + ["total = out[i]"]


def kernel_of(statements, folder):
    lines = ["i = item.global_id(0)", "total = 0", *statements, "out[i] = total"]
    path = folder / "heavy.py"
    path.write_text("import crossqueue as xq\ndef heavy(item, out, x):\n " + "\n ".join(lines))
    return xq.kernel(runpy.run_path(str(path))["heavy"])


@pytest.mark.parametrize(
    ("write", "right"),
    [
        (loops, lambda x: sum(np.cumsum([0, *x])[x + n % 3] for n in range(300))),
        (short_loops, lambda x: sum(x[n % 3 :][:50].sum() for n in range(300))),
        (stores, lambda x: np.resize(x, 900).sum()),
        (barriers, lambda x: 300 * x + sum(range(300))),
    ],
)
def test_a_heavy_kernel_gives_llvm_work_in_proportion(write, right, tmp_path, monkeypatch):
    jobs, run = [], codegen.run
    monkeypatch.setattr(codegen, "run", lambda job: jobs.append(job) or run(job))
    kernel = kernel_of(write(300), tmp_path)
    out, x = np.zeros(64, np.int64), np.arange(64) % 7
    xq.Queue("host").parallel_for(xq.NDRange(64, 32), kernel, out, x).wait()
    np.testing.assert_array_equal(out, right(x))
    (job,) = jobs
    assert "O2" not in job.passes and job.text.count("\n") < 100 * 300
    assert max(block.count("\n") for block in job.text.split(":\n")[2:]) < 1000


def test_too_many_branches_past_too_many_variables_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(merging, "MAX_MERGED", 1000)
    lines = [f"v{n} = x[{n}]" for n in range(40)]
    lines += [f"if x[i] > {n}: total += 1" for n in range(40)]
    kernel = kernel_of([*lines, *(f"total += v{n}" for n in range(40))], tmp_path)
    with pytest.raises(xq.CompileError, match="(?s)heavy.py.*live at each, come to over 1000"):
        xq.compile(xq.NDRange(64, 32), kernel, *np.zeros((2, 64), np.int64), backend="host")


def test_too_many_loops_for_a_gpu_are_refused_before_llvm_sees_them(tmp_path, monkeypatch):
    if "cuda" not in xq.targets():
        pytest.skip("install the CUDA plugin")
    monkeypatch.delattr(codegen, "run")
    kernel, (out, x) = kernel_of(loops(501), tmp_path), np.zeros((2, 64), np.int64)
    with pytest.raises(xq.CompileError, match="501 loops.*limit on a GPU is 500"):
        xq.compile(xq.NDRange(64, 32), kernel, out, x, backend="cuda", arch="sm_90")
