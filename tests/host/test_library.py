"""Shared libraries as programs."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("host")

WRITES_A_NUMBER = """
const char answer_parameters[] = "pointer";
void answer(const void *part, int *const *out) { **out = %s; }
"""


@pytest.mark.parametrize(
    "size", [(1,), (1023,), (1025,), (100_003,), (3, 5000), (5000, 3), (7, 11, 130), (0,), (4, 0)]
)
def test_a_range_is_covered_once(host, program, size):
    out = np.zeros(size, "int64")
    host.parallel_for(size, program["mark"], out).wait()
    firsts = np.unique(out) - 1
    assert (out.ravel()[firsts] == firsts + 1).all() and (firsts >= 0).all()
    assert min(out.size, 256) <= len(firsts) <= 1024


@pytest.mark.parametrize(
    ("size", "group"), [((96,), (32,)), ((12, 20), (3, 4)), ((4, 6, 10), (2, 3, 5))]
)
def test_each_call_of_an_nd_range_is_one_group(host, program, size, group):
    out = np.zeros(size, "int64")
    host.parallel_for(xq.NDRange(size, group), program["mark"], out).wait()
    corners = [index // step * step for index, step in zip(np.indices(size), group, strict=True)]
    np.testing.assert_array_equal(out, np.ravel_multi_index(corners, size) + 1)


def test_arguments_are_laid_out_as_a_c_struct(host, program):
    out = np.zeros(5)
    host.single_task(program["echo"], -3, 0.1, 65535, 1.5, out, -70000).wait()
    assert out.tolist() == [-3, 0.1, 65535, 1.5, -70000]


@pytest.mark.parametrize(
    "arguments",
    [
        (1, 1.0, 1, 1.0, np.zeros(5)),
        (1, 1.0, 1, 1.0, 2.5, 1),
        (1000, 1.0, 1, 1.0, np.zeros(5), 1),
        (1, np.zeros(5), 1, 1.0, np.zeros(5), 1),
    ],
    ids=["too few", "float for pointer", "too large", "array for float"],
)
def test_arguments_that_do_not_fit_are_refused(host, program, arguments):
    with pytest.raises(xq.ArgumentError, match="echo"):
        host.single_task(program["echo"], *arguments)


def test_only_declared_functions_are_kernels(program):
    for name in ("absent", "gate\0", "gâte", ""):
        with pytest.raises((KeyError, xq.ArgumentError)):
            program[name]
    for name in ("undeclared", "usleep"):
        with pytest.raises(xq.ArgumentError, match=f"{name}_parameters"):
            program[name]
    with pytest.raises(xq.ArgumentError, match="'float'"):
        program["mistyped"]


def test_a_native_kernel_takes_a_rule(host, compile_library):
    source = """
    const char cube_parameters[] = "pointer, pointer";
    void cube(const void *part, double *const *a) { *a[0] = *a[1] * *a[1] * *a[1]; }
    """
    cube = xq.build_program(host.context, compile_library(source))["cube"]
    x, out = host.array([2.0]), host.zeros(1)

    def gradient():
        with xq.Tape() as tape:
            host.single_task(cube, xq.write(out), xq.read(x))
            loss = out * x
        return tape.gradient(loss, x)

    with pytest.raises(xq.GradientError, match="cube.* has no"):
        gradient()
    cube.adjoint(lambda out, x, seed: (None, 3 * x * x * seed))
    assert gradient().tolist() == [32]


def test_libraries_with_equal_names_stay_apart(host, compile_library):
    codes = [compile_library(WRITES_A_NUMBER % number) for number in (1, 2)]
    programs = [xq.build_program(host.context, code) for code in codes]
    out = np.zeros((2, 1), "int32")
    for built, row in zip(programs, out, strict=True):
        host.single_task(built["answer"], row).wait()
    assert out.tolist() == [[1], [2]]


def test_bad_libraries_are_refused(host, library, compile_library):
    unresolved = compile_library("int nowhere(void);" + WRITES_A_NUMBER % "nowhere()")
    for code, message in [
        (b"void kernel(void) {}", "no shared library"),
        (library[:40], "cut short"),
        (library[:5000], "cut short"),
        (unresolved, "nowhere"),
    ]:
        with pytest.raises(xq.CompileError, match=message):
            xq.build_program(host.context, code)
    with pytest.raises(xq.UnsupportedError, match="'cuda'"):
        xq.build_program(host.context, library, language="cuda")
    with pytest.raises(xq.ArgumentError, match="-O3"):
        xq.build_program(host.context, library, options=["-O3"])


@pytest.mark.parametrize("name", ["host_blas", "host_library"])
def test_the_examples_that_call_native_code(name, capsys):
    runpy.run_path(str(Path(__file__).parents[2] / f"docs/examples/{name}.py"))
    assert "with NumPy" in capsys.readouterr().out
