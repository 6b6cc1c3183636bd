"""A checker for tests/recording.py: NVIDIA's assembler must accept each kernel's PTX."""

import subprocess
import tempfile
from importlib import metadata
from pathlib import Path

from crossqueue_cuda.target import PtxTarget

[PTXAS] = (file.locate() for file in metadata.files("nvidia-cuda-nvcc") if file.name == "ptxas")


def targets():
    return [PtxTarget("sm_90")]


def check(target, code, arch=None):
    """Assemble for a device of `arch`, and give the report of registers and memory."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(code.binary)
        command = [PTXAS, "-v", "-arch", arch or target.arch, "kernel.ptx"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert f"entry function '{code.entry}'" in result.stderr, result.stderr
    return result.stderr
