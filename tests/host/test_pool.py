"""The thread pool's stress program, under the sanitizers."""

import functools
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
POOL = HERE.parents[1] / "plugins/host/src/crossqueue_host/pool"
WARNINGS = ["-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror"]


@pytest.fixture(scope="module")
def stress_program(tmp_path_factory):
    @functools.cache
    def build(sanitizer):
        program = tmp_path_factory.mktemp("pool") / "stress"
        checks = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"] if sanitizer else []
        sources = [HERE / "stress.c", *POOL.glob("*.c")]
        options = ["-std=c11", "-O1", "-g", "-pthread", f"-I{POOL}", *WARNINGS, *checks]
        subprocess.run(["cc", *options, *sources, "-o", program], check=True)
        return program

    return build


@pytest.mark.parametrize(("threads", "processors"), [(1, 1), (2, 2), (5, 2), (16, 16)])
@pytest.mark.parametrize("sanitizer", ["address,undefined", "thread", None])
def test_stress(stress_program, sanitizer, threads, processors):
    # The sanitizers' own runtimes do not survive a fork with threads running.
    fork = [] if sanitizer else ["fork"]
    command = [stress_program(sanitizer), str(threads), str(processors), *fork]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout, result.stderr) == (0, "passed\n", "")
