"""These tests need mpi4py, an MPI library and Dask. All their processes are on this machine."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def run(tmp_path):
    """Run a script or a text, alone or as MPI ranks, and give its output. Nothing outlives it."""

    def run(script, *arguments, ranks=0, **variables):
        if isinstance(script, str):
            (tmp_path / "script.py").write_text(textwrap.dedent(script))
            script = tmp_path / "script.py"
        command = [sys.executable, script, *arguments]
        if ranks:
            # With `-m mpi4py`, one rank's exception ends all of them.
            command = [_mpiexec(), "-n", str(ranks), sys.executable, "-m", "mpi4py", *command[1:]]
        with subprocess.Popen(
            command,
            cwd=tmp_path,
            env=os.environ | {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                output, errors = process.communicate(timeout=120)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert process.returncode == 0, output + errors
        return output

    return run


def _mpiexec():
    """Prefer MPICH's launcher that only forks, and so opens no port."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    found = shutil.which("mpiexec.gforker", path=path) or shutil.which("mpiexec", path=path)
    assert found, "there is no mpiexec: run `pip install mpich`"
    return found
