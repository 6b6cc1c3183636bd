"""A training step of an MLP with a SwiGLU kernel, beside the same in PyTorch, on an NVIDIA GPU.

    python tests/benchmarks/with_torch.py

It prints Markdown. Both models have the same weights, and take turns after their gradients have
been compared. A step is the forward pass, the backward pass and AdamW's update, under autocast.
"""

import copy
import math
import statistics
import time

import torch
import torch.nn.functional as F

import crossqueue as xq
import crossqueue.torch

ROUNDS, STEPS = 11, 10
SHAPES = [(8192, 1024, 2816, 8), (4096, 4096, 11008, 4), (16384, 1024, 4096, 1)]
"""Tokens, the width, the hidden width, and the blocks."""


@xq.kernel
def swiglu_kernel(index, out, gate, x):
    out[index] = gate[index] / (1 + math.exp(-gate[index])) * x[index]


@crossqueue.torch.op
def swiglu(gate: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    xq.queue_for(x).parallel_for(x.shape, swiglu_kernel, out, gate, x)
    return out


def swiglu_in_torch(gate, x):
    return F.silu(gate) * x


class Block(torch.nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate, self.up = (torch.nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = torch.nn.Linear(hidden, width, bias=False)

    def forward(self, x, activation):
        return x + self.down(activation(self.gate(x), self.up(x)))


class Trainer:
    def __init__(self, blocks, activation, mode):
        def loss(x):
            with torch.autocast("cuda", torch.bfloat16):
                for block in self.blocks:
                    x = block(x, activation)
            return x.square().mean()

        self.blocks = copy.deepcopy(blocks)
        self.loss = torch.compile(loss, fullgraph=True, dynamic=False, mode=mode)
        self.optimiser = torch.optim.AdamW(self.blocks.parameters(), 1e-5, fused=True)

    def step(self, x):
        self.optimiser.zero_grad()
        self.loss(x).backward()
        self.optimiser.step()

    def seconds(self, x):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            self.step(x)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / STEPS

    def peak_bytes(self, x):
        """Count the weights, AdamW's two moments, the input, and the most that a step adds."""
        self.optimiser.zero_grad()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        self.step(x)
        standing = 3 * sum(weight.nbytes for weight in self.blocks.parameters()) + x.nbytes
        return torch.cuda.max_memory_allocated() - before + standing


def compare(tokens, width, hidden, depth, mode):
    torch._dynamo.reset()
    torch.manual_seed(0)
    blocks = torch.nn.ModuleList(Block(width, hidden) for _ in range(depth)).cuda()
    x = torch.randn(tokens, width, device="cuda")
    trainers = [Trainer(blocks, activation, mode) for activation in (swiglu, swiglu_in_torch)]
    gradients = []
    for trainer in trainers:
        trainer.step(x)
        gradients.append(torch.cat([each.grad.ravel() for each in trainer.blocks.parameters()]))
        for _ in range(3):
            trainer.step(x)
    assert (gradients[0] - gradients[1]).norm() < 0.02 * gradients[1].norm()
    rounds = [[trainer.seconds(x) for trainer in trainers] for _ in range(ROUNDS)]
    ours, theirs = (statistics.median(column) for column in zip(*rounds, strict=True))
    # A graph's memory is in a pool that these statistics do not follow from step to step.
    peaks = [trainer.peak_bytes(x) for trainer in trainers] if mode == "default" else None
    memory = f"{peaks[0] / peaks[1]:.3f} of {peaks[1] / 2**20:.0f} MiB" if peaks else ""
    model = f"{depth} x ({width}, {hidden}), {tokens} tokens"
    print(
        f"| {model} | {mode} | {ours / theirs:.3f} of {1e3 * theirs:.2f} ms | {memory} |",
        flush=True,
    )


if __name__ == "__main__":
    print(f"On {torch.cuda.get_device_name()}, with PyTorch {torch.__version__}\n")
    print("| blocks | mode | time over PyTorch's | peak memory over PyTorch's |\n|---|---|---|---|")
    for shape in SHAPES:
        for mode in ("default", "reduce-overhead"):
            compare(*shape, mode)
