"""Clean environments, far from the checkout. These tests need git, and pip's usual index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, status=0, **variables):
    """Run a command with none of this process's settings for Python or crossqueue."""
    ours = ("PYTHON", "PYTEST", "CROSSQUEUE", "ONEAPI", "GIT_", "VIRTUAL_ENV")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment |= {"CFLAGS": "-O0", "CROSSQUEUE_CACHE_DIR": os.environ["CROSSQUEUE_CACHE_DIR"]}
    result = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == status, f"{command}\n{result.stdout}\n{result.stderr}"
    return result


class Environment:
    """A virtual environment that starts with nothing in it, not even pip."""

    def __init__(self, version, folder):
        self.folder = folder
        self.python = folder / "venv/bin/python"
        run(_find_python(version, folder / "conda"), "-m", "venv", "--without-pip", folder / "venv")

    def pip(self, *arguments, cwd=None):
        command = [sys.executable, "-m", "pip", "--python", self.python, *arguments]
        return run(*command, cwd=cwd or self.folder).stdout

    def install(self, *arguments, cwd=None):
        self.pip("install", "--no-compile", *arguments, cwd=cwd)

    def run(self, program, *arguments, **options):
        return run(self.python.with_name(program), *arguments, cwd=self.folder, **options)


def _find_python(version, spare_folder):
    """Take it from PATH or from pyenv, or else install it from conda-forge."""
    pyenv = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    others = [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    # A shim may exist and not run, and Debian's Python lacks its headers until they are installed.
    probe = "import sysconfig as s; open(s.get_path('include') + '/Python.h'); "
    probe += "print(s.get_python_version())"
    for python in filter(None, [sys.executable, *others]):
        answer = subprocess.run([python, "-c", probe], capture_output=True, text=True, check=False)
        if answer.stdout.strip() == version:
            return python
    assert shutil.which("micromamba"), f"install Python {version} with its headers, or micromamba"
    run("micromamba", "create", "-qy", "-p", spare_folder, "-c", "conda-forge", f"python={version}")
    return spare_folder / "bin/python"


@pytest.fixture(scope="session", name="run")
def run_fixture():
    return run


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    return lambda version: Environment(version, tmp_path_factory.mktemp(f"python{version}-"))


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A new repository of the checkout's files as they are now, without what git ignores."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (
        ["init"],
        ["add", "."],
        ["commit", "--no-gpg-sign", "--no-verify", "-m", "All"],
    ):
        run(*git, *command, cwd=folder)
    return folder


@pytest.fixture(scope="session")
def clone(repository, tmp_path_factory):
    def make():
        folder = tmp_path_factory.mktemp("clone")
        run("git", "clone", repository, folder)
        return folder

    return make
