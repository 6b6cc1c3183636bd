"""CUDA C++, PTX and cubins, built and launched."""

import numpy as np
import pytest

import crossqueue as xq
from crossqueue_cuda.program import build_image

pytestmark = pytest.mark.backend("cuda")

SOURCE = """
#include <cuda_fp16.h>

extern "C" __global__ void scale(float *x, float a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= a;
}

__global__ void mixed(signed char a, double b, short c, double *out, __half d) {
    out[0] = a + b + c + __half2float(d);
}

namespace space {
template <class T> __global__ void store(T *x) { x[0] = sizeof(T); }
template __global__ void store<double>(double *);
}

__global__ void twin(int *x) { x[0] = 1; }
__global__ void twin(float *x) { x[0] = 2; }
"""
ONE = xq.NDRange(1, 1)


@pytest.fixture
def program(queue):
    return xq.build_program(queue.context, SOURCE)


@pytest.fixture
def capability(device):
    return int(device.arch.removeprefix("sm_"))


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("language", ["cuda", "ptx", "cubin"])
def test_each_language_builds_and_runs(language, named, queue, capability):
    options = ["-arch=compute_75"] if language == "ptx" else []
    built = build_image(SOURCE.encode(), None, options, capability).binary
    code = SOURCE if language == "cuda" else built
    program = xq.build_program(queue.context, code, language=language.upper() if named else None)
    x = queue.array(np.arange(100, dtype="float32"))
    queue.parallel_for(xq.NDRange(128, 64), program["scale"], x, np.float32(3), np.int32(99))
    assert x.numpy().tolist() == [*range(0, 297, 3), 99]


def test_arguments_of_mixed_sizes_are_aligned(queue, program):
    out = queue.zeros(1, "float64")
    arguments = np.int8(-3), np.float64(0.25), np.int16(1000), out, np.float16(0.5)
    queue.parallel_for(ONE, program["mixed"], *arguments)
    assert out.item() == 997.75


def test_kernels_of_cpp_go_by_their_plain_names(queue, program):
    wide, narrow = queue.zeros(1, "float64"), queue.zeros(1, "float32")
    queue.parallel_for(ONE, program["space::store<double>"], wide)
    queue.parallel_for(ONE, program["twin(float *)"], narrow)
    assert (wide.item(), narrow.item()) == (8, 2)
    with pytest.raises(xq.ArgumentError, match=r"overloaded.*twin\(float\*\) or twin\(int\*\)"):
        program["twin"]
    with pytest.raises(KeyError, match="absent"):
        program["absent"]


def test_options_reach_the_compiler(queue):
    source = "__global__ void store(int *x) { x[0] = VALUE; }"
    program = xq.build_program(queue.context, source, options=["-DVALUE=42"])
    x = queue.zeros(1, "int32")
    queue.parallel_for(ONE, program["store"], x)
    assert x.item() == 42


def test_arguments_that_do_not_fit_are_refused(queue, program):
    x = queue.full(1, 2, "float32")
    a, n = np.float32(3), np.int32(1)
    wrong = [(x, np.float64(3), n), (x, n, n), (x, a, a), (x, a, 1.0), (x, a, 2**32), (2.0, a, n)]
    for arguments in [(x, a), (x, a, n, n), (x, a, x), *wrong]:
        with pytest.raises(xq.ArgumentError):
            queue.parallel_for(ONE, program["scale"], *arguments)
    with pytest.raises(xq.Error, match="1024"):
        queue.parallel_for(xq.NDRange(2048, 2048), program["scale"], x, a, n)
    with pytest.raises(xq.ArgumentError, match="65535"):
        queue.parallel_for(xq.NDRange((70000, 1), (1, 1)), program["scale"], x, a, n)
    queue.parallel_for(ONE, program["scale"], x, a, n)
    assert x.item() == 6


def test_pythons_numbers_take_their_parameters_types_where_those_are_known(queue, capability):
    x = queue.full(1, 2, "float32")
    queue.parallel_for(ONE, xq.build_program(queue.context, SOURCE)["scale"], x, 3, 1)
    assert x.item() == 6
    cubin = build_image(SOURCE.encode(), None, [], capability).binary
    with pytest.raises(xq.ArgumentError, match="NumPy scalar"):
        queue.parallel_for(ONE, xq.build_program(queue.context, cubin)["scale"], x, 3, 1)


def test_errors_come_with_the_log(queue):
    with pytest.raises(xq.CompileError, match=r'program.cu\(2\).*"missing" is undefined'):
        xq.build_program(queue.context, "__global__ void f() {\n missing(); }")
    ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry f() { bogus; }"
    with pytest.raises(xq.CompileError, match="line 4.*bogus"):
        xq.build_program(queue.context, ptx)


def test_a_cubin_for_another_gpu_is_refused(queue, capability):
    cubin = build_image(SOURCE.encode(), None, [], 90 if capability < 90 else 75).binary
    with pytest.raises(xq.CompileError, match="NO_BINARY_FOR_GPU"):
        xq.build_program(queue.context, cubin)


def test_a_users_context_runs_both_kinds_of_kernel(foreign):
    @xq.kernel
    def count(i, x):
        x[i] = i

    queue = xq.Queue(context=xq.make_context("cuda", foreign))
    x = queue.empty(4, "float32")
    queue.parallel_for(4, count, x)
    scale = xq.build_program(queue.context, SOURCE)["scale"]
    queue.parallel_for(xq.NDRange(4, 4), scale, x, np.float32(2), np.int32(4))
    assert x.numpy().tolist() == [0, 2, 4, 6]
