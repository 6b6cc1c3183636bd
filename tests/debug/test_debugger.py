"""pdb sees a kernel's own source and variables."""

import os
import re
import subprocess
import sys

SCRIPT = """\
import numpy as np
import crossqueue as xq

SCALE = 3

@xq.func
def scaled(value):
    return value * SCALE

@xq.kernel
def running(item, x, out):
    i = item.global_id(0)
    total = 0.0
    for k in range(i):
        total += x[k]
    if i == 2:
        breakpoint()
        total += 1
    xq.barrier()
    out[i] = scaled(total)

out = np.zeros(4, np.float32)
xq.Queue("debug").parallel_for(xq.NDRange(4, 4), running, np.float32([1, 2, 3, 4]), out).wait()
print("result", out.tolist())
"""


def debug_session(tmp_path, *commands):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    return subprocess.run(
        [sys.executable, script],
        input="\n".join(commands) + "\n",
        env=os.environ | {"PYTHONBREAKPOINT": "pdb.set_trace", "CROSSQUEUE_DEVICE_SELECTOR": ""},
        capture_output=True,
        text=True,
        timeout=100,
    )


def test_breakpoint_shows_the_source_and_steps_through_it(tmp_path):
    commands = ["p total, SCALE, x[3], sorted(locals())", "p item", "p out", *["next"] * 3, "cont"]
    session = debug_session(tmp_path, *commands)
    assert "(np.float32(3.0), 3, np.float32(4.0), ['i', 'item', 'k', 'out', 'total', 'x'])" in (
        session.stdout
    )
    assert "Item(global_id=(2,), local_id=(2,), group_id=(0,))" in session.stdout
    assert "array([0., 0., 0., 0.], dtype=float32)" in session.stdout
    stops = re.findall(r"script.py\((.*)\)running\(\)", session.stdout)
    # From Python 3.13 on, the first stop is at the call of breakpoint itself.
    assert [line for line in stops if line != "17"][:3] == ["18", "19", "20"]
    assert "-> out[i] = scaled(total)" in session.stdout
    assert "result [0.0, 3.0, 12.0, 18.0]" in session.stdout


def test_step_enters_helpers_and_not_the_interpreter(tmp_path):
    session = debug_session(tmp_path, *["step"] * 30, "continue")
    assert set(re.findall(r"> .*/(\w+\.py)\(", session.stdout)) == {"script.py"}
    assert "script.py(8)scaled()" in session.stdout
    assert "result [0.0, 3.0, 12.0, 18.0]" in session.stdout


def test_quitting_fails_the_launch(tmp_path):
    session = debug_session(tmp_path, "step", "quit", "y")
    assert "KernelError: running was stopped from the debugger" in session.stderr
