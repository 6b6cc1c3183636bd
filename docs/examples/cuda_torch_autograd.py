"""A fused SwiGLU, silu(gate) * x, as a PyTorch autograd function on PyTorch's own stream.

Needs an NVIDIA GPU and PyTorch. The tensors are the kernels' arguments as they are.
"""

import math

import torch

import crossqueue as xq


@xq.func
def sigmoid(v):
    return 1 / (1 + math.exp(-v))


@xq.kernel
def forward(index, gate, x, out):
    i, j = index
    out[i, j] = gate[i, j] * sigmoid(gate[i, j]) * x[i, j]


@xq.kernel
def backward(index, gate, x, grad, grad_gate, grad_x):
    i, j = index
    g = gate[i, j]
    s = sigmoid(g)
    grad_gate[i, j] = grad[i, j] * x[i, j] * s * (1 + g * (1 - s))
    grad_x[i, j] = grad[i, j] * g * s


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, x):
        ctx.save_for_backward(gate, x)
        out = torch.empty_like(x)
        xq.queue_for(x).parallel_for(x.shape, forward, gate, x, out)
        return out

    @staticmethod
    def backward(ctx, grad):
        # PyTorch calls this on a thread of its own, with the forward pass's stream current.
        gate, x = ctx.saved_tensors
        grads = torch.empty_like(gate), torch.empty_like(x)
        xq.queue_for(x).parallel_for(x.shape, backward, gate, x, grad, *grads)
        return grads


torch.manual_seed(0)
with torch.cuda.stream(torch.cuda.Stream()):
    inputs = [torch.randn(512, 1024, device="cuda", requires_grad=True) for _ in range(2)]
    ours = SwiGLU.apply(*inputs)
    theirs = torch.nn.functional.silu(inputs[0]) * inputs[1]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        torch.autograd.grad(ours.sum(), inputs), torch.autograd.grad(theirs.sum(), inputs)
    )
print("SwiGLU matches PyTorch, and so do its gradients")
