"""The compiler is imported while a GPU's driver starts, and at no other time."""

import subprocess
import sys


def test_only_a_slow_start_imports_the_compiler_and_no_thread_is_left():
    script = """
import sys, threading, time
from crossqueue.compiler import warming

with warming.meanwhile():
    while "llvmlite.binding" not in sys.modules:
        time.sleep(0.01)
assert hasattr(sys.modules["llvmlite.binding"], "parse_assembly")
assert threading.active_count() == 1

del sys.modules["crossqueue.compiler.gpu.target"]
warming._PATIENCE_SECONDS = 600
with warming.meanwhile():
    pass
assert "crossqueue.compiler.gpu.target" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
