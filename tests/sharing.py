"""A pytest plugin by which slow devices share the conformance suite out.

    PYTHONPATH=tests pytest -p sharing --share 2/3 --pyargs crossqueue.testing --device opencl:1

Each device runs all tests of the runtime, which compile little, and its share of the others' cases.
With RIG_WHOLE=1 it runs them all.
"""

import os
import zlib

import pytest

RUNTIME = {
    *("arrays", "buffers", "devices", "exchange", "failures", "graphs", "handles", "host_memory"),
    *("lifetime", "nesting", "order", "queues", "tasks", "tiny_arrays"),
}
FAULTS_OF_DRIVERS = {
    "test_a_long_loop_adds_and_multiplies_in_its_order",
    "test_the_least_integer_is_its_own_negation_whatever_uses_it",
    "test_a_negation_is_kept_across_a_barrier",
    "test_sums_from_loops_whose_lengths_differ_between_items",
    "test_in_a_graph",
}


def pytest_addoption(parser):
    parser.addoption("--share", metavar="K/N", help="run the K-th of N shares; 0/1 for none")


def share_of(item, count):
    device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
    name = item.name.replace(device.selector, "") if device else item.name
    return zlib.crc32(name.encode()) % count + 1


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.option.share is None:
        return
    own, count = map(int, config.option.share.split("/"))
    if own and os.environ.get("RIG_WHOLE") == "1":
        return
    others = {
        item
        for item in items
        if item.path.stem.removeprefix("test_") not in RUNTIME
        and not (own and item.originalname in FAULTS_OF_DRIVERS)
        and share_of(item, count) != own
    }
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]
