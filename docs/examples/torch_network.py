"""Trains a small PyTorch network whose activation is a kernel, with a sharpness that is learnt too.

It runs on PyTorch's GPU if there is one, where the model is compiled, and otherwise on the CPU.
"""

import math

import torch

import crossqueue as xq
import crossqueue.torch


@xq.kernel
def swiglu_kernel(index, out, gate, x, sharpness):
    out[index] = gate[index] / (1 + math.exp(-sharpness * gate[index])) * x[index]


@crossqueue.torch.op
def swiglu(gate: torch.Tensor, x: torch.Tensor, sharpness: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    xq.queue_for(x).parallel_for(x.shape, swiglu_kernel, out, gate, x, sharpness)
    return out


class Network(torch.nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.gate, self.up = torch.nn.Linear(2, hidden), torch.nn.Linear(2, hidden)
        self.down = torch.nn.Linear(hidden, 1)
        self.sharpness = torch.nn.Parameter(torch.tensor(1.0))

    def forward(self, points):
        return self.down(swiglu(self.gate(points), self.up(points), self.sharpness))


if __name__ == "__main__":
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    points = 4 * torch.rand(512, 2, device=device) - 2
    heights = torch.sin(2 * points[:, :1]) * torch.cos(points[:, 1:])

    network = Network(32).to(device)
    model = torch.compile(network, fullgraph=True, disable=device == "cpu")
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(400):
        optimiser.zero_grad()
        loss = torch.nn.functional.mse_loss(model(points), heights)
        loss.backward()
        optimiser.step()
    assert loss < heights.var() / 20
    sharpness = network.sharpness.item()
    print(f"The loss is {loss.item():.4f} and the sharpness {sharpness:.2f}, on {device}.")
