"""The rigs notice the faults that they are there for."""

import dataclasses

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler import pipeline
from crossqueue.compiler.signature import ArrayType, Signature
from crossqueue_hip.target import AmdgpuTarget

code_objects = pytest.importorskip("hip_rig.code_objects", reason="needs the HIP rig")


@xq.kernel
def reverse(item, x, waits: xq.Const):
    i = item.local_id(0)
    tile = xq.local_array(128, np.int32)
    tile[i] = x[i]
    if waits:
        xq.barrier()
    x[i] = tile[127 - i]


@pytest.mark.backend("hip")
@pytest.mark.parametrize("waits", [True, False])
def test_a_missing_barrier_gives_a_wrong_answer(queue, waits):
    x = queue.array(np.arange(128, dtype="int32"))
    queue.parallel_for(xq.NDRange(128, 128), reverse, x, waits)
    assert (x.numpy().tolist() == list(range(127, -1, -1))) == waits


@xq.kernel
def clear(i, x):
    x[i] = 0


def test_a_code_object_that_does_not_fit_its_kernel_is_noticed():
    target = AmdgpuTarget("gfx90a")
    signature = Signature(1, (ArrayType(np.dtype("int32"), 1, "contiguous", True, False),))
    function = pipeline.lowered(
        pipeline.translate(clear, signature, target).function, target, [1, 0, 1, 1]
    ).function
    code = target.generate(function)
    code_objects.check(target, function, code)
    for arguments in [
        (AmdgpuTarget("gfx1201"), function, code),
        (target, dataclasses.replace(function, slots=function.slots + 1), code),
        (target, function, dataclasses.replace(code, scratch_bytes=64)),
        (target, function, dataclasses.replace(code, entry="other")),
        (target, function, dataclasses.replace(code, llvm="addrspace(3) global [4 x float]")),
    ]:
        with pytest.raises(AssertionError):
            code_objects.check(*arguments)
