"""`build_program` from HIP C++ and from code objects, modules that others loaded, and ocml."""

import struct

import numpy as np
import pytest

import crossqueue as xq
from crossqueue_hip.program import compile_source

pytestmark = pytest.mark.backend("hip")

SOURCE = """
extern "C" __global__ void scale(float *x, signed char offset, float factor, long count) {
    long i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) x[i] = x[i] * factor + offset;
}

extern "C" __global__ void __launch_bounds__(64) reverse(int *x) {
    __shared__ int tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[63 - threadIdx.x];
}

namespace space {
template <typename T> __global__ void store(T *x) { *x = 7; }
template __global__ void store<double>(double *);
}
"""

_built = {}


@pytest.fixture
def arch(hip):
    return hip.GetDeviceProperties(hip.GetDevice()).gcnArchName


@pytest.fixture
def code_object(arch):
    if arch not in _built:
        _built[arch] = compile_source(SOURCE.encode(), [], arch)
    return _built[arch]


def check_scale(queue, kernel):
    x = queue.array(np.arange(100, dtype="float32"))
    queue.parallel_for(xq.NDRange(128, 64), kernel, x, np.int8(-3), np.float32(2), np.int64(99))
    np.testing.assert_array_equal(x.numpy(), [*(np.arange(99) * 2 - 3), 99])


def bundle(code_objects):
    """Lay code objects out as clang-offload-bundler does."""
    names = {f"hipv4-amdgcn-amd-amdhsa--{arch}".encode(): code for arch, code in code_objects}
    header = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names))
    body = b""
    for name, code in names.items():
        header += struct.pack("<3Q", 4096 + len(body), len(code), len(name)) + name
        body += code
    return header.ljust(4096, b"\0") + body


def test_hip_source_runs(queue):
    source = "\ufeff// é\r\n" + SOURCE.replace("7", "VALUE")
    program = xq.build_program(queue.context, source, language=" HIP C++", options=["-DVALUE=9"])
    check_scale(queue, program["scale"])
    x = queue.array(np.arange(64, dtype="int32"))
    queue.parallel_for(xq.NDRange(64, 64), program["reverse"], x)
    assert x.numpy().tolist() == list(reversed(range(64)))
    y = queue.zeros(1, "float64")
    queue.parallel_for(1, program["space::store<double>"], y)
    assert y.item() == 9
    with pytest.raises(KeyError, match="missing"):
        program["missing"]


def test_code_objects_and_bundles_run(queue, arch, code_object):
    check_scale(queue, xq.build_program(queue.context, code_object)["scale"])
    bundled = bundle([("gfx900", b"another GPU's code"), (arch, code_object)])
    check_scale(queue, xq.build_program(queue.context, bundled, language="code object")["scale"])


@pytest.mark.parametrize("ownership", ["keep", "transfer"])
def test_a_foreign_module_and_its_function_are_adopted(
    hip, queue, code_object, released, ownership
):
    module = hip.ModuleLoadData(code_object)
    function = hip.ModuleGetFunction(module, b"scale")
    program = xq.make_program("hip", module, ownership=ownership)
    kernel = xq.make_kernel("hip", function, program=program)
    assert (xq.get_native(program), xq.get_native(kernel)) == (int(module), int(function))
    assert kernel.name == "scale"
    check_scale(queue, program["scale"])
    del program
    assert released("unload_module", module) == 0
    check_scale(queue, kernel)
    del kernel
    assert released("unload_module", module) == (ownership == "transfer")
    if ownership == "keep":
        hip.ModuleUnload(module)


def test_launches_that_do_not_fit_are_refused(queue, code_object):
    program = xq.build_program(queue.context, code_object)
    x = queue.zeros(128, "int32")
    for size, arguments, message in [
        (64, (), "argument"),
        (64, (x, x), "argument"),
        (64, (np.int32(1),), "argument"),
        (xq.NDRange(128, 128), (x,), "64"),
        (xq.NDRange(2**32, 64), (x,), r"2\*\*32"),
        (xq.NDRange((65537, 64), (1, 64)), (x,), "65,536 groups"),
        (xq.NDRange((65537, 1, 64), (1, 1, 64)), (x,), "65,536 groups"),
    ]:
        with pytest.raises(xq.Error, match=message):
            queue.parallel_for(size, program["reverse"], *arguments)
    # A code object does not say whether a scalar is an integer or a float.
    with pytest.raises(xq.ArgumentError, match="argument 3.*NumPy scalar"):
        queue.parallel_for(64, program["scale"], x, np.int8(0), 2, np.int64(64))
    check_scale(queue, program["scale"])


@xq.kernel
def count_groups(item, count):
    xq.atomic_add(count, 0, 1)


def test_the_most_groups_that_hip_takes_run_and_python_kernels_have_more(queue):
    source = 'extern "C" __global__ void last(int *x) { if (blockIdx.y == 65535) *x = 1; }'
    count = queue.zeros(1, "int32")
    last = xq.build_program(queue.context, source)["last"]
    queue.parallel_for(xq.NDRange((65536, 1), (1, 1)), last, count)
    queue.parallel_for(xq.NDRange((65537, 1), (1, 1)), count_groups, count)
    assert count.item() == 1 + 65537


def test_a_compile_error_has_its_log(queue):
    with pytest.raises(xq.CompileError, match="(?s)program.hip:2.*undeclared identifier 'oops'"):
        xq.build_program(queue.context, "__global__ void f(int *x) {\n*x = oops; }")


def test_bad_code_and_options_are_refused(queue, arch, code_object):
    other_arch = compile_source(b"__global__ void f() {}", [], "gfx906")
    with open("/bin/sh", "rb") as file:
        host_program = file.read()
    for code, options, message in [
        (code_object[: len(code_object) // 2], {}, "not a whole AMDGPU code object"),
        (code_object[:-8], {}, "not a whole AMDGPU code object"),
        (code_object[:20], {}, "not a whole AMDGPU code object"),
        (host_program, {}, "not a whole AMDGPU code object"),
        (other_arch, {}, "is for gfx906"),
        (bundle([("gfx906", other_arch)]), {}, "has no code for"),
        (bundle([(arch, code_object)])[:6000], {}, "whole|cut short"),
        (bundle([(arch, code_object)])[:40], {}, "cut short"),
        (b"\0\1\2 text", {}, "binary"),
        (SOURCE, {"language": "code object"}, "not a whole AMDGPU code object"),
        (SOURCE, {"language": "ptx"}, "'ptx'"),
        (SOURCE, {"options": ["--offload-arch=gfx9999"]}, "gfx9999"),
        (SOURCE, {"options": ["--no-such-option"]}, "no-such-option"),
        (SOURCE, {"options": ["-fgpu-rdc"]}, "gpu-rdc"),
        (code_object, {"options": ["-O3"]}, "takes no options"),
    ]:
        with pytest.raises((xq.CompileError, xq.ArgumentError), match=message):
            xq.build_program(queue.context, code, **options)


def test_device_libraries_can_be_called(queue):
    lane = xq.extern("__ockl_lane_u32", np.uint32)
    cospi = xq.extern("__ocml_cospi_f32", np.float32, np.float32)

    @xq.kernel
    def kernel(item, lanes, x):
        i = item.global_id(0)
        lanes[i] = lane()
        x[i] = cospi(np.float32(i))

    lanes, x = queue.empty(128, "uint32"), queue.empty(128, "float32")
    queue.parallel_for(xq.NDRange(128, 128), kernel, lanes, x)
    np.testing.assert_array_equal(lanes.numpy(), np.arange(128) % queue.device.subgroup_size)
    assert x.numpy().tolist() == [1, -1] * 64


def test_a_kernel_gets_the_local_memory_that_it_does_not_declare(queue):
    source = """
    extern "C" __global__ void mirror(int *x) {
        __shared__ int declared[64];
        extern __shared__ int given[];
        declared[threadIdx.x] = given[16000 + threadIdx.x] = x[threadIdx.x];
        __syncthreads();
        x[threadIdx.x] = given[16063 - threadIdx.x] + declared[1];
    }
    """
    mirror, size = xq.build_program(queue.context, source)["mirror"], xq.NDRange(64, 64)
    x, most = queue.array(np.arange(64, dtype="int32")), queue.device.max_local_bytes - 256
    queue.parallel_for(size, mirror, x, local_bytes=most)
    assert x.numpy().tolist() == list(range(64, 0, -1))
    with pytest.raises(xq.ArgumentError, match="declares 256 bytes of local memory"):
        queue.parallel_for(size, mirror, x, local_bytes=most + 1).wait()
