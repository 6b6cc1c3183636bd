"""The three ways to install. The launch path is slow to build, so each has one Python version."""

import json
import re
import shutil
import sys
import tarfile
import zipfile

import pytest

PACKAGES = {
    "crossqueue": (".", "core"),
    **{
        f"crossqueue_{name}": (f"plugins/{name}", "src")
        for name in ("host", "cuda", "hip", "level_zero")
    },
}
DEPENDENCIES = {"llvmlite", "ml-dtypes", "numpy", "pillow", "pluggy", "rich"}
OF_RICH = {"markdown-it-py", "mdurl", "pygments"}


def check_demo(python):
    output = python.run("crossqueue", "demo", "--size", "200", "--steps", "20", "-d", "host").stdout
    assert "agrees with NumPy" in output
    assert (python.folder / "heat.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def built(environment, clone, run):
    """An environment of Python 3.11, and a folder of sdists and of the wheels made from them."""
    python, source = environment("3.11"), clone()
    dist = python.folder / "dist"
    for folder, _ in PACKAGES.values():
        run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", dist, source / folder)
    shutil.rmtree(source)
    python.pip("wheel", "--no-deps", "--no-cache-dir", "-w", dist, *dist.glob("*.tar.gz"))
    return python, dist


@pytest.mark.parametrize("package", PACKAGES)
def test_what_the_distributions_hold(package, built, repository):
    (wheel,), (sdist,) = (built[1].glob(f"{package}-*{end}") for end in (".whl", ".tar.gz"))
    with zipfile.ZipFile(wheel) as archive, tarfile.open(sdist) as source:
        in_wheel, in_sdist = set(archive.namelist()), source.getnames()
    home = repository.joinpath(*PACKAGES[package])
    wanted = {
        str(path.relative_to(home))
        for pattern in ("*.py", "*.pyi", "py.typed")
        for path in home.rglob(pattern)
    }
    native = {name for name in in_wheel if name.endswith(".so")}
    assert f"{package}/py.typed" in wanted
    assert {name for name in in_wheel - native if ".dist-info/" not in name} == wanted
    assert len(native) == (package in ("crossqueue", "crossqueue_host"))
    assert wheel.name.endswith("-py3-none-any.whl") == (not native)
    for names in (in_wheel, in_sdist):
        assert any(name.endswith("/LICENSE") for name in names)


def test_wheels_run_the_demo_and_a_plugin_uninstalls_alone(built):
    python, dist = built
    python.install(*dist.glob("crossqueue-*.whl"), *dist.glob("crossqueue_host-*.whl"))
    # Without the vendors' large packages these have no device, which must cost the host nothing.
    python.install("--no-deps", *dist.glob("*-any.whl"))
    check_demo(python)

    def survey():
        report = json.loads(python.run("crossqueue", "ls", "--json").stdout)
        return {device["backend"]: "works" for device in report["devices"]} | report["unavailable"]

    states = survey()
    assert states["host"] == states["debug"] == "works"
    for backend in ("cuda", "level_zero", "host", "hip"):
        assert "plugin is not installed" not in states[backend]
        python.pip("uninstall", "--yes", f"crossqueue-{backend}")
        before, states = states, survey()
        assert {name for name in before | states if before[name] != states[name]} == {backend}
        assert "plugin is not installed" in states[backend]


def test_the_demo_runs_from_a_git_url(environment, repository):
    python, url = environment("3.12"), f"git+{repository.as_uri()}"
    python.install("--no-cache-dir", url, f"{url}#subdirectory=plugins/host")
    check_demo(python)


def test_the_core_runs_alone_and_the_host_adds_no_vendors_package(environment, clone, repository):
    python, source = environment("3.13"), clone()
    readme = (repository / "README.md").read_text()
    example = python.folder / "example.py"
    example.write_text(re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)[0])

    python.install(".", cwd=source)
    on_debug = python.run("python", example)
    assert on_debug.stderr.count("pip install ./plugins/host") == 1

    python.install("./plugins/host", cwd=source)
    shutil.rmtree(source)
    on_host = python.run("python", example)
    assert on_host.stderr == ""
    assert on_host.stdout == on_debug.stdout != ""
    check_demo(python)
    listed = json.loads(python.pip("list", "--format=json"))
    names = {entry["name"].lower().replace("_", "-") for entry in listed}
    assert names - OF_RICH == {"crossqueue", "crossqueue-host", *DEPENDENCIES}

    # The front end reads Python's own syntax trees, which change from version to version.
    python.install("pytest")
    suite = ["--pyargs", "crossqueue.testing", "--device", "host", "--cases", "1"]
    python.run("pytest", *suite, "-k", "language")
