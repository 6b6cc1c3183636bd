"""The scheduler against a serial run, with this device, its siblings and the host mixed."""

import pytest

import crossqueue as xq
from crossqueue.testing._random_programs import RandomProgram


@pytest.mark.parametrize("first_seed", range(0, 20, 5))
def test_random_programs_equal_their_serial_runs(device, first_seed):
    devices = list(dict.fromkeys([device, *xq.devices(device.backend)[:2], *xq.devices("host")]))
    for seed in range(first_seed, first_seed + 5):
        program = RandomProgram(seed, devices)
        for _ in range(150):
            program.step()
        program.finish()
