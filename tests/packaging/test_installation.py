"""The wheels and the other ways to install. They share one build of the launch path."""

import json
import os
import re
import shutil
import sys
import sysconfig
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PLUGINS = sorted(file.parent.name for file in ROOT.glob("plugins/*/pyproject.toml"))
PACKAGES = {
    "crossqueue": (".", "core"),
    **{f"crossqueue_{name}": (f"plugins/{name}", "src") for name in PLUGINS},
}
TAGS = {
    "crossqueue": r"(cp3\d+)-\1-.*manylinux_2_17_x86_64",
    "crossqueue_host": "cp311-abi3-.*manylinux_2_17_x86_64",
}
DEPENDENCIES = {"llvmlite", "ml-dtypes", "numpy", "pillow", "pluggy", "rich"}
OF_RICH = {"markdown-it-py", "mdurl", "pygments"}


def check_demo(python):
    output = python.run("crossqueue", "demo", "--size", "200", "--steps", "20", "-d", "host").stdout
    assert "agrees with NumPy" in output
    assert (python.folder / "heat.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def pythons(is_full):
    """All the other tests run on the oldest, so the newest is the one to build for."""
    return ["3.11", "3.12", "3.13", "3.14"] if is_full else ["3.14"]


@pytest.fixture(scope="module")
def dist(pythons, is_full, clone, run, tmp_path_factory):
    """A folder of what `make wheels` builds."""
    if not shutil.which("micromamba") or sysconfig.get_platform() != "linux-x86_64":
        pytest.skip("install micromamba, on x86-64 Linux, to build wheels")
    source = clone()
    options = [] if is_full else [f"PYTHONS={' '.join(pythons)}", "CFLAGS=-O0"]
    run("make", "wheels", f"PYTHON={sys.executable}", *options, cwd=source)
    folder = (source / "dist").rename(tmp_path_factory.mktemp("wheels") / "dist")
    shutil.rmtree(source)
    return folder


# Two tests, and no more, share the build: xdist would hand a third to a worker that builds again.
def test_what_the_distributions_hold(dist, pythons, repository, run, tmp_path, subtests):
    for package in PACKAGES:
        with subtests.test(package):
            check_the_contents(package, dist, pythons, repository, run, tmp_path)


def check_the_contents(package, dist, pythons, repository, run, tmp_path):
    wheels, (sdist,) = (list(dist.glob(f"{package}-*{end}")) for end in (".whl", ".tar.gz"))
    assert len(wheels) == (len(pythons) if package == "crossqueue" else 1)
    with tarfile.open(sdist) as source:
        assert any(name.endswith("/LICENSE") for name in source.getnames())
    home = repository.joinpath(*PACKAGES[package])
    wanted = {
        str(path.relative_to(home))
        for pattern in ("*.py", "*.pyi", "py.typed")
        for path in home.rglob(pattern)
    }
    assert f"{package}/py.typed" in wanted
    for wheel in wheels:
        assert re.search(f"-{TAGS.get(package, 'py3-none-any')}", wheel.name)
        with zipfile.ZipFile(wheel) as archive:
            names = {entry.filename for entry in archive.infolist() if not entry.is_dir()}
            native = {name for name in names if name.endswith(".so")}
            libraries = [archive.extract(name, tmp_path) for name in native]
        assert {name for name in names - native if ".dist-info/" not in name} == wanted
        assert any(name.endswith("/LICENSE") for name in names)
        assert len(libraries) == (package in TAGS) + (package == "crossqueue")  # XLA's handler.
        for library in libraries:
            assert not re.search("RPATH|RUNPATH", run("readelf", "--dynamic", library).stdout)


def test_wheels_need_no_compiler_and_a_git_url_installs(
    dist, pythons, is_full, environment, repository, subtests
):
    for version in pythons:
        with subtests.test(version):
            python = environment(version)
            check_the_core_alone_and_with_the_host(python, dist, repository)
            check_the_front_end(python, repository)
            check_that_a_plugin_uninstalls_alone(python, dist)
    check_a_git_url(python, repository, with_the_core=is_full)


def check_the_core_alone_and_with_the_host(python, dist, repository):
    readme = (repository / "README.md").read_text()
    example = python.folder / "example.py"
    example.write_text(re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[0])

    python.install(*dist.glob(f"crossqueue-*-cp{python.version.replace('.', '')}-*.whl"))
    on_debug = python.run("python", example)
    assert on_debug.stderr.count("pip install ./plugins/host") == 1

    python.install(*dist.glob("crossqueue_host-*.whl"))
    on_host = python.run("python", example)
    assert on_host.stderr == ""
    assert on_host.stdout == on_debug.stdout != ""
    check_demo(python)
    listed = json.loads(python.pip("list", "--format=json"))
    names = {entry["name"].lower().replace("_", "-") for entry in listed}
    assert names - OF_RICH == {"crossqueue", "crossqueue-host", *DEPENDENCIES}


def check_the_front_end(python, repository):
    """It reads Python's syntax trees and bytecode, which change from version to version."""
    python.install("pytest")
    files = ["queues", "arrays", "keywords", "language_control", "language_records"]
    suite = [f"crossqueue.testing.test_{name}" for name in files]
    python.run("pytest", "--pyargs", *suite, "--device", "host", "--cases", "1")
    tests = [repository / f"tests/language/test_{name}.py" for name in ("sources", "refusals")]
    python.run("pytest", *tests, "--device", "host", "-k", "not notebook and not past_a_limit")


def check_that_a_plugin_uninstalls_alone(python, dist):
    # Without the vendors' large packages these have no device, which must cost the host nothing.
    python.install("--no-deps", *dist.glob("*-any.whl"))
    check_demo(python)

    def survey():
        report = json.loads(python.run("crossqueue", "ls", "--json").stdout)
        return {device["backend"]: "works" for device in report["devices"]} | report["unavailable"]

    states = survey()
    assert states["host"] == states["debug"] == "works"
    for backend in PLUGINS:
        assert "plugin is not installed" not in states[backend]
        python.pip("uninstall", "--yes", f"crossqueue-{backend}")
        before, states = states, survey()
        assert {name for name in before | states if before[name] != states[name]} == {backend}
        assert "plugin is not installed" in states[backend]


def check_a_git_url(python, repository, with_the_core):
    url = f"git+{repository.as_uri()}"
    packages = [url] * with_the_core + [f"{url}#subdirectory=plugins/host"]
    options = ["--no-compile", "--no-cache-dir", "--no-deps", "--force-reinstall"]
    python.pip("install", *options, *packages, PATH=os.environ["PATH"], CFLAGS="-O0")
    check_demo(python)


@pytest.mark.parametrize(
    ("folder", "lacking", "advice"),
    [
        (".", "compiler", "needs a working C compiler: run `apt install gcc"),
        (".", "headers", f"run `apt install python3.{sys.version_info.minor}-dev`"),
        ("plugins/host", "compiler", "needs a working C compiler: run `apt install gcc"),
    ],
    ids=["core", "headers", "host"],
)
def test_a_source_install_says_what_it_lacks(folder, lacking, advice, clone, run, tmp_path):
    variables = {"PATH": str(tmp_path), "CC": "gcc"}
    if lacking == "headers":
        compiler = tmp_path / "cc"
        compiler.write_text(
            "#!/bin/sh\n"
            'for word; do shift; case $word in -I*python3*) ;; *) set -- "$@" "$word"; esac; done\n'
            'exec cc "$@"\n'
        )
        compiler.chmod(0o755)
        variables = {"CC": str(compiler)}
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", tmp_path / "site"]
    command = [sys.executable, "-m", "pip", "install", *options, clone() / folder]
    assert advice in run(*command, status=1, **variables).stderr
