"""Clean environments, far from the checkout. These tests need git, micromamba and pip's index.

CROSSQUEUE_TEST_PACKAGING=full tests every Python, and runs all of the suite on the toy backends.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, status=0, **variables):
    """Run a command with none of this process's settings for Python or crossqueue."""
    ours = ("PYTHON", "PYTEST", "CROSSQUEUE", "ONEAPI", "GIT_", "VIRTUAL_ENV", "MAKE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment |= {"CROSSQUEUE_CACHE_DIR": os.environ["CROSSQUEUE_CACHE_DIR"]}
    result = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True, timeout=1800
    )
    assert result.returncode == status, f"{command}\n{result.stdout}\n{result.stderr}"
    return result


class Environment:
    """A virtual environment that starts with nothing in it, not even pip. It is all of its PATH."""

    def __init__(self, version, folder):
        self.version, self.folder = version, folder
        self.python = folder / "venv/bin/python"
        channel = ["--override-channels", "--channel", "conda-forge"]
        run("micromamba", "create", "-y", "-p", folder / "conda", *channel, f"python={version}")
        run(folder / "conda/bin/python", "-m", "venv", "--without-pip", folder / "venv")

    def pip(self, *arguments, **variables):
        command = [sys.executable, "-m", "pip", "--python", self.python, *arguments]
        variables.setdefault("PATH", str(self.python.parent))
        return run(*command, cwd=self.folder, **variables).stdout

    def install(self, *arguments):
        self.pip("install", "--no-compile", "--only-binary=:all:", *arguments)

    def run(self, program, *arguments):
        return run(program, *arguments, cwd=self.folder, PATH=str(self.python.parent))


@pytest.fixture(scope="session")
def is_full():
    return os.environ.get("CROSSQUEUE_TEST_PACKAGING") == "full"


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
