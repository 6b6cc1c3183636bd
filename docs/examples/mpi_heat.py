"""Heat diffusion with the grid's rows split over MPI ranks, and one device for each rank.

    mpiexec -n 4 python mpi_heat.py

Rank 0 then runs the whole grid on its own device, and checks that the two answers are equal.
"""

import numpy as np
from mpi4py import MPI

import crossqueue as xq

ROWS, COLUMNS, STEPS = 203, 160, 60


@xq.kernel
def diffuse(index, new, old):
    i, j = index[0] + 1, index[1] + 1
    around = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]
    # Products by powers of two are exact, so even unlike devices agree to the last bit.
    new[i, j] = 0.5 * old[i, j] + 0.125 * around


def simulate(queue, grid, comm):
    """Run this rank's rows of a grid whose edges keep their temperature, and give those rows."""
    inner = len(grid) - 2
    first, last = (inner * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    slab = grid[first : last + 2]  # With a halo row at each end.
    above = comm.rank - 1 if comm.rank > 0 else MPI.PROC_NULL
    below = comm.rank + 1 if comm.rank < comm.size - 1 else MPI.PROC_NULL

    old, new = queue.array(slab), queue.array(slab)
    # Every MPI library can reach host memory. A GPU-aware one could take the rows of `old`.
    edges, halos = (queue.array(slab[[0, -1]], kind="host") for _ in range(2))
    for _ in range(STEPS):
        queue.copy(edges[0], old[1])
        queue.copy(edges[1], old[-2])
        queue.wait()  # MPI knows nothing of queues.
        comm.Sendrecv(edges[0], dest=above, recvbuf=halos[1], source=below)
        comm.Sendrecv(edges[1], dest=below, recvbuf=halos[0], source=above)
        queue.copy(old[0], halos[0])
        queue.copy(old[-1], halos[1])
        queue.parallel_for((last - first, COLUMNS - 2), diffuse, new, old)
        old, new = new, old
    return old[1:-1].numpy()


def own_device(world):
    """Deal this machine's devices of the best type out to the ranks that are on it."""
    best = xq.Queue().device
    devices = [device for device in xq.devices() if device.type == best.type]
    machine = world.Split_type(MPI.COMM_TYPE_SHARED)
    return devices[machine.rank % len(devices)]


world = MPI.COMM_WORLD
if world.size > ROWS - 2:
    raise SystemExit(f"the grid has rows for at most {ROWS - 2} ranks, not {world.size}")
queue = xq.Queue(own_device(world))
grid = np.random.default_rng(0).uniform(300, 1300, (ROWS, COLUMNS)).astype("float32")

parts = world.gather(simulate(queue, grid, world))
selectors = world.gather(queue.device.selector)
if world.rank == 0:
    result = np.concatenate(parts)
    np.testing.assert_array_equal(result, simulate(queue, grid, MPI.COMM_SELF))
    print(f"Ranks on {', '.join(selectors)} give the answer of one device")
    print(f"The temperatures' standard deviation is now {result.std(dtype=float):.6f} K")
