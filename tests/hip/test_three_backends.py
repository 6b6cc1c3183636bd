"""One buffer through HIP, Level Zero and the host, in one process."""

import numpy as np
import pytest

import crossqueue as xq


@xq.kernel
def sign(i, x):
    """Append a digit that says where this ran, so that the result spells the route."""
    if xq.target.hip:
        digit = 1
    elif xq.target.spirv:
        digit = 2
    else:
        digit = 3
    x[i] = x[i] * 10 + digit


def test_a_buffer_moves_between_vendors_with_no_wait():
    found = {name: xq.devices(name) for name in ("hip", "level_zero", "host")}
    if not all(found.values()):
        pytest.skip("needs HIP, Level Zero and host devices")
    queues = {
        "1": xq.Queue(found["hip"][0]),
        "other 1": xq.Queue(found["hip"][-1]),
        "2": xq.Queue(found["level_zero"][0]),
        "3": xq.Queue(found["host"][0]),
    }
    route = ["1", "2", "3", "2", "1", "other 1", "3", "1"]
    data = np.arange(10_000, dtype="int64")
    with xq.Buffer(data) as buffer:
        for stop in route:
            queues[stop].parallel_for(data.size, sign, buffer)
    np.testing.assert_array_equal(data, np.arange(10_000) * 10**8 + 12_321_131)
