"""A PTX interpreter, which runs tensor-core kernels where there is no GPU.

It takes the least convenient schedule that PTX allows, so that races show:

- A warp runs alone for as long as it can, in an order that the seed gives.
- Shared memory starts as NaNs. So does the target of an asynchronous load, from when it is
  issued until a thread waits for it.
- It is an error to change what a wgmma or a TMA store reads, or to use a wgmma's sums, before
  the wait that covers it.

Fences do nothing, and approximate instructions are rounded correctly. Tensor cores sum in float64
and round once an instruction. There are no calls, clusters or textures.
"""

import random

import numpy as np

from . import arithmetic, matrices, synchronization, tma, transfers
from .memory import Memory
from .parsing import EmulationError, parse
from .tma import tensor_map
from .warps import Block

__all__ = ["EmulationError", "run", "tensor_map"]

MODULES = arithmetic, matrices, synchronization, tma, transfers
DECODERS = {name: each for module in MODULES for name, each in module.DECODERS.items()}


def run(ptx, entry, grid, threads, shared_bytes, parameters, memory, seed=0):
    """Run `grid` blocks of `threads`, each with `shared_bytes` of dynamic shared memory.

    `parameters` is the kernel's parameter buffer. Global addresses are those of the host, and
    must lie in the arrays of `memory`.

    >>> run(ptx, "double", 1, 32, 0, struct.pack("Q", x.ctypes.data), [x])  # doctest: +SKIP
    """
    kernel, order = parse(ptx, entry), random.Random(seed)
    if len(parameters) < kernel.sizes["param"]:
        raise EmulationError(f"{entry} takes {kernel.sizes['param']} bytes, not {len(parameters)}")
    if threads != (kernel.threads or threads):
        raise EmulationError(f"{entry} needs {kernel.threads} threads, not {threads}")
    with np.errstate(all="ignore"):
        for index in order.sample(range(grid), grid):
            spaces = Memory(kernel, threads, shared_bytes, parameters, memory)
            Block(kernel, DECODERS, spaces, index, grid, threads).run(order)
