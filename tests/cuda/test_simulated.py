"""What only the simulated driver of tests/rigs/cuda shows: two devices, and a failed start."""

import numpy as np
import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("cuda")


@pytest.fixture(autouse=True)
def _simulated(device):
    if device.name != "Simulated GPU":
        pytest.skip("the driver is not the simulated one")


def test_two_devices_are_told_apart():
    first, second = (xq.Queue(device) for device in xq.devices("cuda"))
    assert xq.make_queue("cuda", xq.get_native(second)).device is second.device
    with xq.scoped_context(first):
        assert xq.make_queue("cuda", 0, device=second.device).device is second.device
    with xq.scoped_context(second):
        assert xq.make_queue("cuda", 0).device is second.device
    with pytest.raises(xq.ArgumentError, match="on device 1"):
        xq.make_queue("cuda", xq.get_native(second), device=first.device)
    assert len(set(xq.get_native(xq.Context(xq.devices("cuda"))))) == 2


def test_memory_stays_on_its_device():
    first, second = (xq.Queue(device) for device in xq.devices("cuda"))
    x = second.array(np.arange(4, dtype="int32"))
    assert x.__dlpack_device__() == (2, 1)
    xq.make_array("cuda", xq.get_native(x), 4, "int32", queue=second)
    with pytest.raises(xq.ArgumentError, match="on device 1, which device 0 cannot reach"):
        xq.make_array("cuda", xq.get_native(x), 4, "int32", queue=first)
    with pytest.raises(xq.ArgumentError, match="is on cuda:1"):
        first.fill(x, 0)
    assert first.array(x).numpy().tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"SIMULATED_CUDA_VERSION": "12040"}, "for CUDA 12.4, and CUDA 13.0 is needed"),
        ({"SIMULATED_CUDA_INIT": "100"}, "no NVIDIA GPU is visible"),
        ({"SIMULATED_CUDA_INIT": "803"}, "differ in version"),
    ],
)
def test_a_driver_that_does_not_start_is_explained(setting, reason, explain):
    explain(reason, **setting)
