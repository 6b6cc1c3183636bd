"""Devices, platforms and contexts."""

import gc
import pickle

import pytest

import crossqueue as xq
from crossqueue.testing._commands import eventually


def test_a_device_describes_itself(device):
    assert device.backend is xq.Backend(device.backend.value)
    assert device.type in ("cpu", "gpu")
    assert device.name.strip() and device.uuid and device.arch
    assert device.selector in repr(device) and device.name in repr(device)
    assert device.memory_bytes >= device.max_allocation_bytes > 0
    assert min(device.compute_units, device.max_group_size, device.subgroup_size) >= 1


def test_its_selector_finds_the_very_device(device):
    assert xq.devices(device.selector) == [device]
    assert xq.Queue(f" {device.selector.upper()} ").device is device
    assert pickle.loads(pickle.dumps(device)) is device


def test_its_platform_lists_it(device):
    assert device.platform.backend == device.backend
    whole = xq.devices(device.selector.split(".")[0])[0]
    assert whole in device.platform.devices


def test_an_unknown_feature_is_refused(device):
    assert device.has(" FP64 ") == device.has("fp64")
    with pytest.raises(xq.ArgumentError, match="fp46"):
        device.has("fp46")


def test_queues_share_the_default_context(device):
    first, second = xq.Queue(device), xq.Queue(device)
    assert first != second
    assert first.context == second.context == device.default_context
    assert first.backend == first.context.backend == device.backend
    assert first.context.devices == [device]


def test_a_new_context_runs_commands(device):
    context = xq.Context([device])
    queue = xq.Queue(context=context)
    assert queue.device is device and queue.context is context
    assert queue.full(3, 7, "int32").numpy().tolist() == [7, 7, 7]


def test_a_context_is_of_one_backend(device):
    if device.backend == "debug":
        with pytest.raises(xq.ArgumentError, match="at least one"):
            xq.Context([])
        return
    with pytest.raises(xq.BackendMismatchError, match="debug:0"):
        xq.Context([device, "debug"])
    with pytest.raises(xq.BackendMismatchError, match="debug:0"):
        xq.Queue("debug", context=device.default_context)


def test_a_dropped_context_takes_its_code_along(device):
    @xq.kernel
    def clear(x):
        x[0] = 0

    queue = xq.Queue(context=xq.Context([device]))
    queue.single_task(clear, queue.empty(1, "int32")).wait()
    # A backend may give every context the default one's handle.
    lasting = int(queue.context == device.default_context)
    del queue
    assert eventually(lambda: gc.collect() >= 0 and len(clear.specialisations) == lasting)
