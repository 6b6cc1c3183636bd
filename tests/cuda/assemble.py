"""A checker for tests/recording.py: NVIDIA's assembler must accept each kernel's PTX."""

import re
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

from crossqueue_cuda.target import PtxTarget

[PTXAS] = (file.locate() for file in metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas")


def targets():
    return [PtxTarget("sm_90")]


def check(target, function, code):
    assemble(code.binary, code.entry, target.arch)


def assemble(ptx, entry, arch):
    """Assemble for a device of `arch`, and give the report of registers and memory."""
    # Driver 550 runs GPUs up to Hopper, but for sm_88, and takes PTX up to 8.4.
    version, target = re.search(rb"\.version (\S+)\n\.target sm_(\d+)", ptx).groups()
    assert int(target) > 90 or int(target) == 88 or float(version) <= 8.4, version
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx)
        command = [PTXAS, "-v", "-arch", arch, "kernel.ptx"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert f"entry function '{entry}'" in result.stderr, result.stderr
    return result.stderr
