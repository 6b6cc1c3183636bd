"""The simulated driver is as strict as the other tests rely on it to be."""

import signal

import pytest

import crossqueue as xq

pytestmark = pytest.mark.backend("level_zero")

PRELUDE = """
import ctypes
from native import Native
ze = Native()
first, second = ze.devices
context = ze.context()
commands = ze.queue("list", context, first)
pool = ze.pool(context)
gate, end = ze.event(pool, 0), ze.event(pool, 1)
memory = ze.device_memory(context, first, 64)
"""

BROKEN_RULES = {
    "use after destroy: event": 'ze.call("zeEventDestroy", end); ze.barrier(commands, end)',
    "use after free": 'ze.call("zeMemFree", context, memory); ze.fill(commands, memory, 1, 1)',
    "destroyed while in use: memory": (
        'ze.fill(commands, memory, 1, 1, after=gate); ze.call("zeMemFree", context, memory)'
    ),
    "destroyed before its children": 'ze.call("zeEventPoolDestroy", pool)',
    "reset while": 'ze.barrier(commands, after=gate); ze.call("zeEventHostReset", gate)',
    "past the end": "ze.fill(commands, memory, 1, 17)",
    "another device's": 'ze.fill(ze.queue("list", context, second), memory, 1, 1)',
    "no host-visible pool": "ze.wait(ze.event(ze.pool(context, flags=0)))",
    "wrong kind of handle": 'ze.barrier(ze.queue("queue", context, first))',
    "are both used": 'ze.call("zeInit", 1); ze.list("zeDriverGet")',
    "default context is destroyed": 'ze.call("zeContextDestroy", ze.default_context())',
}


@pytest.mark.parametrize("rule", BROKEN_RULES)
def test_a_broken_rule_aborts(run_python, rule):
    result = run_python(PRELUDE + BROKEN_RULES[rule], ZE_RIG_LOG=None)
    assert result.returncode == -signal.SIGABRT
    assert rule in result.stderr


def test_the_host_cannot_read_device_memory(run_python):
    result = run_python(PRELUDE + "ctypes.string_at(memory, 4)")
    assert result.returncode == -signal.SIGSEGV


def test_both_the_rig_and_the_validation_layer_see_leaks(run_python, tmp_path):
    log = tmp_path / "log"
    result = run_python(PRELUDE, ZE_RIG_LOG=str(log), ZEL_ENABLE_BASIC_LEAK_CHECKER="1")
    assert "leak: 2 event tests/" in log.read_text()
    assert "LEAK = 2" in result.stderr


def test_the_validation_layer_sees_a_bad_parameter(run_python):
    result = run_python(PRELUDE + "ze.pool(context, flags=1 << 20)", ZE_RIG_LOG=None)
    assert "zeEventPoolCreate gave 0x7800000c" in result.stderr


def test_commands_wait_for_events_and_overtake_each_other(run_python):
    code = """
memory = ze.host_memory(context, 4)
value = ctypes.c_int32.from_address(memory.value)
value.value = 0
ze.barrier(commands, after=gate)
ze.fill(commands, memory, 1, 1)
ze.fill(commands, memory, 2, 1)
ze.barrier(commands, end)
print(ze.status("zeEventHostSynchronize", end, ctypes.c_uint64(50_000_000)), value.value)
ze.call("zeEventHostSignal", gate)
ze.wait(end)
print(value.value)
"""
    assert run_python(PRELUDE + code, ZE_RIG_LOG=None).stdout == "1 0\n1\n"


def test_sub_groups_are_filled_along_y_where_the_hardware_does_so(compile_opencl):
    source = """
__attribute__((reqd_work_group_size(6, 8, 1), intel_reqd_sub_group_size(16)))
kernel void third_lane(global uint *out) {
    uint place = get_local_id(1) * 6 + get_local_id(0);
    out[place] = intel_sub_group_shuffle(place, 2);
}
"""
    queue = xq.Queue("level_zero:0")
    kernel = xq.build_program(queue.context, compile_opencl(source))["third_lane"]
    out = queue.empty((8, 6), "uint32")
    queue.parallel_for(xq.NDRange((8, 6), (8, 6)), kernel, out)
    assert out.numpy().tolist() == [[12, 12, 14, 14, 16, 16]] * 8
