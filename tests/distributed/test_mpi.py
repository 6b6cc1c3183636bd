"""Arrays as mpi4py's buffers, and the example that splits a stencil over ranks."""

from pathlib import Path

import numpy as np
import pytest

import crossqueue as xq

EXAMPLE = Path(__file__).parents[2] / "docs/examples/mpi_heat.py"


@pytest.fixture(scope="module")
def expected_spread():
    grid = np.random.default_rng(0).uniform(300, 1300, (203, 160)).astype("float32")
    for _ in range(60):
        around = grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]
        grid[1:-1, 1:-1] = 0.5 * grid[1:-1, 1:-1] + 0.125 * around
    return grid[1:-1].std(dtype=float)


@pytest.mark.needs("native_code", "host_memory")
@pytest.mark.parametrize("ranks", [2, 4])
def test_the_split_stencil_equals_one_device_and_numpy(run, device, ranks, expected_spread):
    selector = f"{device.backend}:*"
    output = run(EXAMPLE, ranks=ranks, CROSSQUEUE_DEVICE_SELECTOR=selector)
    dealt = [each.selector for each in xq.devices(selector) * ranks][:ranks]
    assert f"Ranks on {', '.join(dealt)} give" in output
    assert f" {expected_spread:.6f} K" in output


@pytest.mark.backend("host")
def test_arrays_go_straight_into_mpi4py(run):
    script = """
        import time
        import numpy as np
        from mpi4py import MPI
        import crossqueue as xq

        @xq.kernel
        def count(i, x, start):
            x[i] = start + i

        comm, q = MPI.COMM_WORLD, xq.Queue("host")
        other = 1 - comm.rank
        for kind in ("device", "host", "shared"):
            for dtype in ("uint8", "int64", "float32", "complex128"):
                mine, theirs = q.zeros(10, dtype, kind), q.zeros((3, 10), dtype, kind)
                # The write is still pending when MPI asks for the array.
                slow = q.host_task(time.sleep, 0.02)
                q.parallel_for(10, count, mine, 100 * comm.rank, depends_on=[slow])
                comm.Sendrecv(mine, other, recvbuf=theirs[1], source=other)
                wanted = np.pad([100 * other + np.arange(10)], ((1, 1), (0, 0)))
                np.testing.assert_array_equal(theirs.numpy(), wanted)
                comm.Allreduce(MPI.IN_PLACE, mine)
                np.testing.assert_array_equal(mine.numpy(), 100 + 2 * np.arange(10))

        def exchange(outgoing, incoming):
            comm.Sendrecv(outgoing, other, recvbuf=incoming, source=other)

        a, b = xq.Buffer.empty(10, "int64"), xq.Buffer.empty(10, "int64")
        q.parallel_for(10, count, a, 100 * comm.rank)
        q.host_task(exchange, a.read(), b.write(discard=True))
        np.testing.assert_array_equal(b.numpy(), 100 * other + np.arange(10))

        try:
            comm.Bcast(theirs[:, 0])
        except BufferError as error:
            refusals = comm.gather("contiguous" in str(error))
            if comm.rank == 0:
                print(refusals)
    """
    assert run(script, ranks=2) == "[True, True]\n"
