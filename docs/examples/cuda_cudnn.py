"""A cuDNN softmax inside the task graph: after a Python kernel, and before a host task.

Needs an NVIDIA GPU and `pip install nvidia-cudnn-cu13`.
"""

import ctypes
from pathlib import Path

import numpy as np
import nvidia.cudnn

import crossqueue as xq

NCHW, FLOAT, ACCURATE, PER_INSTANCE = 0, 0, 1, 0

cudnn = ctypes.CDLL(Path(nvidia.cudnn.__path__[0]) / "lib" / "libcudnn.so.9")
cudnn.cudnnGetErrorString.restype = ctypes.c_char_p
handle, layout = ctypes.c_void_p(), ctypes.c_void_p()


def check(status):
    if status != 0:
        raise RuntimeError(cudnn.cudnnGetErrorString(status).decode())


@xq.kernel
def cool(index, logits, temperature):
    i, j = index
    logits[i, j] /= temperature


def softmax(ih, x, y):
    """Enqueue a softmax of each row. The queue's context is current."""
    px, py = (ctypes.c_void_p(ih.get_native_mem(accessor)) for accessor in (x, y))
    one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))
    check(cudnn.cudnnSetStream(handle, ctypes.c_void_p(ih.get_native_queue())))
    check(cudnn.cudnnSetTensor4dDescriptor(layout, NCHW, FLOAT, *x.shape, 1, 1))
    check(
        cudnn.cudnnSoftmaxForward(handle, ACCURATE, PER_INSTANCE, one, layout, px, zero, layout, py)
    )


def compare(probabilities, expected):
    np.testing.assert_allclose(probabilities, expected, rtol=1e-4)
    print("softmax(logits / 2) matches NumPy")


q = xq.Queue("cuda", in_order=False)
with xq.scoped_context(q):
    check(cudnn.cudnnCreate(ctypes.byref(handle)))
check(cudnn.cudnnCreateTensorDescriptor(ctypes.byref(layout)))

values = np.random.default_rng(0).standard_normal((64, 1000), "float32")
expected = np.exp(values / 2) / np.exp(values / 2).sum(axis=1, keepdims=True)

# The queue keeps no order of its own here: the buffers give it.
logits, probabilities = xq.Buffer(values), xq.Buffer.empty(values.shape, "float32")
q.parallel_for(logits.shape, cool, logits, 2.0)
q.native_command(softmax, logits.read(), probabilities.write(discard=True))
q.host_task(compare, probabilities.read(), expected)
q.wait()

check(cudnn.cudnnDestroyTensorDescriptor(layout))
with xq.scoped_context(q):
    check(cudnn.cudnnDestroy(handle))
