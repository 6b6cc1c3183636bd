"""A context, a stream, memory, a module and an event made with cuda-python, and then adopted.

Needs an NVIDIA GPU, and cuda-bindings 13 with its driver.
"""

import numpy as np
from cuda.bindings import driver

import crossqueue as xq

PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry add_index(.param .u64 x)
{
    .reg .u64 address;
    .reg .u32 i;
    ld.param.u64 address, [x];
    mov.u32 i, %tid.x;
    mad.wide.u32 address, i, 4, address;
    red.add.u32 [address], i;
    ret;
}
"""
N = 256


def check(result):
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(status.name)
    return values[0] if values else None


# Somebody else's code sets all this up, and starts a fill on its stream.
check(driver.cuInit(0))
native_context = check(driver.cuCtxCreate(None, 0, 0))
stream = check(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
module = check(driver.cuModuleLoadData(PTX))
pointer = check(driver.cuMemAlloc(4 * N))
filled = check(driver.cuEventCreate(0))
check(driver.cuMemsetD32Async(pointer, 1000, N, stream))
check(driver.cuEventRecord(filled, stream))


@xq.kernel
def negate(i, x):
    x[i] = -x[i]


# A handle is borrowed unless it is transferred. Then crossqueue destroys it, after its last use.
context = xq.make_context("cuda", native_context)
q = xq.Queue(context=context)
program = xq.make_program("cuda", module, context=context, ownership="transfer")
event = xq.make_event("cuda", filled, context=context, ownership="transfer")
x = xq.make_array("cuda", pointer, N, "int32", queue=q, ownership="transfer")

q.parallel_for(xq.NDRange(N, N), program["add_index"], x, depends_on=[event])
q.parallel_for(N, negate, x)

np.testing.assert_array_equal(x.numpy(), -(1000 + np.arange(N)))
print("the result matches NumPy")
check(driver.cuStreamDestroy(stream))
