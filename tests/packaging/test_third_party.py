"""A backend that the core has never heard of: docs/examples/toy_backend, and faulty ones."""

import functools
import json
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
TOY = DOCS / "examples/toy_backend"
SUITE = "crossqueue.testing"
FROZEN_TOY = Path(__file__).with_name("frozen_toy")
# The toy has the host's code generator, which is all that these files of the suite test.
OF_THE_COMPILER = [
    *(f"test_language_{name}.py" for name in ("aliasing", "arrays", "control", "exactness")),
    *(f"test_language_{name}.py" for name in ("indices", "merges", "numbers", "records", "tables")),
    *(f"test_random_{name}.py" for name in ("arrays", "fusion", "kernels", "tiles")),
    *("test_namespace_", "test_tile_", "test_float8.py"),
]

WHERE = """
import crossqueue as xq

@xq.kernel
def where(out):
    out[0] = xq.target.toy
    out[1] = xq.target.backend == "toy"

def ask(selector):
    queue = xq.Queue(selector)
    out = queue.zeros(2, "bool")
    queue.single_task(where, out)
    return queue.device.selector, *out.numpy().tolist()
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory, run):
    """Give a folder that pip has installed a project in."""

    @functools.cache
    def installed(project):
        folder = tmp_path_factory.mktemp("toy")
        source = shutil.copytree(project, folder / "source")
        options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
        run(sys.executable, "-m", "pip", "install", *options, source)
        return folder / "site"

    return installed


@pytest.fixture
def toy(installed):
    return installed(TOY)


@pytest.fixture
def python(run, tmp_path):
    def python(site, *arguments, script=None, **variables):
        if script is not None:
            (tmp_path / "script.py").write_text(WHERE + textwrap.dedent(script))
            arguments = ["script.py"]
        command = [sys.executable, *arguments]
        return run(*command, cwd=tmp_path, PYTHONPATH=str(site), **variables).stdout

    return python


@pytest.fixture
def ls(python):
    def ls(site, **variables):
        report = json.loads(python(site, "-m", "crossqueue", "ls", "--json", **variables))
        return {device["selector"] for device in report["devices"]}, report["unavailable"]

    return ls


@pytest.mark.parametrize(
    ("project", "part", "least", "gap"),
    [
        (
            FROZEN_TOY,
            [SUITE, "--cases", "2", "-k", f"not ({' or '.join(OF_THE_COMPILER)})"],
            300,
            "large_ranges",
        ),
        (
            TOY,
            [f"{SUITE}.test_{name}" for name in ("devices", "queues", "handles", "graphs")],
            40,
            "graphs",
        ),
    ],
    ids=["frozen", "current"],
)
def test_it_passes_the_conformance_suite_and_its_gaps_are_reported(
    project, part, least, gap, is_full, installed, python
):
    suite = ["-m", "pytest", "--device", "toy", "--pyargs", *([SUITE] if is_full else part)]
    output = python(installed(project), *suite, CROSSQUEUE_TEST_KERNELS="5")
    assert "devices: toy:0 (Toy accelerator)" in output
    assert int(re.findall(r"(\d+) passed", output)[-1]) > least
    assert f"toy:0 declares that it lacks {gap}" in output.partition("declared gaps")[2]


def test_a_quick_run_has_one_case_of_each_test_on_each_device(toy, python):
    def collected(*options):
        suite = ["-m", "pytest", "-q", "--co", "--pyargs", "crossqueue.testing.test_reductions"]
        output = python(toy, *suite, "--device", "toy:0;host:0", *options)
        return re.findall(r"::(\w+)\[.*?(toy:0|host:0)", output)

    every, few = collected(), collected("--cases", "1")
    assert sorted(few) == sorted(set(every)) and len(few) < len(every)


def test_it_is_in_the_enum_the_selector_the_target_and_the_listing(toy, python, ls):
    script = """
        import sys
        assert xq.Backend.TOY is xq.Backend(" Toy") == "toy" and "toy" in list(xq.Backend)
        assert "crossqueue_toy" not in sys.modules, "naming a backend does not load it"
        assert ask(None) == ask("TOY:cpu") == ask("*:*;!host:*") == ("toy:0", True, True)
        assert "toy" in xq.targets()
        assert "xq_where" in xq.compile(None, where, xq.Queue().zeros(2), backend="toy").assembly
    """
    python(toy, script=script, CROSSQUEUE_DEVICE_SELECTOR="toy:0")
    python(toy, script='assert ask("host") == ("host:0", False, False)')
    assert {"toy:0", "host:0"} <= ls(toy)[0]
    assert "Toy accelerator" in python(toy, "-m", "crossqueue", "ls")


def test_it_can_be_registered_from_code(python):
    script = """
        import crossqueue_toy, pytest
        from crossqueue.plugin import register

        before = xq.devices()
        with pytest.raises(xq.SelectorError, match="toy"):
            xq.Queue("toy")
        assert register(crossqueue_toy) is xq.Backend.TOY
        assert ask("toy") == ("toy:0", True, True)
        assert xq.devices() == before + xq.devices("toy")
        with pytest.raises(xq.ArgumentError, match="already"):
            register(crossqueue_toy)
    """
    python(TOY, script=script)


def test_it_can_be_disabled_and_is_then_not_imported(toy, python, ls):
    script = """
        import sys, pytest
        with pytest.raises(xq.BackendUnavailableError, match="CROSSQUEUE_DISABLE_BACKENDS"):
            xq.Queue("toy")
        assert "toy" not in [device.backend for device in xq.devices()] + xq.targets()
        assert ask("host") == ("host:0", False, False)
        assert "crossqueue_toy" not in sys.modules
    """
    disabled = {"CROSSQUEUE_DISABLE_BACKENDS": "Level-Zero, TOY\n"}
    python(toy, script=script, **disabled)
    assert "CROSSQUEUE_DISABLE_BACKENDS" in ls(toy, **disabled)[1]["toy"]


FAULTS = {
    # What is replaced in the toy's source, by what, and what the user must be told.
    "unparsed": ("import ctypes", "import ctypes (", "SyntaxError"),
    "lonely": ("import ctypes", "import no_such_vendor", "no_such_vendor"),
    "quitter": ("import ctypes", "raise SystemExit(3)", "SystemExit"),
    "newer": ("api_version=1", "api_version=99", "version 99"),
    "newer_hooks": (
        "def get_platforms():",
        "def describe_backend():\n    return plugin.BackendInfo(name='toy', api_version=2)\n"
        "@plugin.hookimpl\ndef get_platforms(colour):",
        "upgrade crossqueue",
    ),
    "unknown_hook": ("def get_native(", "def get_natives(", "get_natives"),
    "unknown_argument": ("def get_platforms()", "def get_platforms(colour)", "colour"),
    "incomplete": ("def get_platforms(", "def make_kernel(", "get_platforms"),
    "abstract": ("def default_context(", "def usual_context(", "default_context"),
    "mute": ("return plugin.BackendInfo(", "plugin.BackendInfo(", "return a BackendInfo"),
    "confused": ('name="toy"', 'name="other"', "'other'"),
    "crashing": ("return [Platform()]", "return 1 / 0", "ZeroDivisionError"),
    "late_quitter": ("return [Platform()]", "raise SystemExit(3)", "SystemExit"),
    "empty": ("return [Platform()]", "return []", "no device"),
    "nameless": ("info = plugin.DeviceInfo(", "facts = plugin.DeviceInfo(", "info"),
    "driverless": (
        "return [Platform()]",
        "raise plugin.BackendUnavailableError('install the driver')",
        "install the driver",
    ),
    "gpu": ("import ctypes", "import ctypes", "cannot name a backend"),
}


def test_a_faulty_plugin_costs_its_own_backend_alone(toy, python, ls, tmp_path):
    site = shutil.copytree(toy, tmp_path / "site")
    for name, (old, new, _) in FAULTS.items():
        source = (TOY / "crossqueue_toy.py").read_text()
        assert old in source
        (site / f"plugin_{name}.py").write_text(
            source.replace(old, new).replace('"toy"', repr(name))
        )
        record = site / f"plugin_{name}-1.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Name: plugin-{name}\nVersion: 1\n")
        (record / "entry_points.txt").write_text(f"[crossqueue]\n{name} = plugin_{name}\n")

    script = """
        assert ask("toy") == ("toy:0", True, True) and ask("cpu") == ("host:0", False, False)
        assert {"host", "toy"} <= set(xq.targets())
    """
    python(site, script=script)
    devices, unavailable = ls(site)
    assert devices == ls(toy)[0]
    told = {name: unavailable[name] for name in FAULTS}
    assert {name: text for name, text in told.items() if FAULTS[name][2] not in text} == {}


def test_the_guide_quotes_the_example_as_it_is():
    guide = (DOCS / "write-a-backend.md").read_text()
    quotes = re.findall(r"^```(?:py|toml)\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    source = (TOY / "crossqueue_toy.py").read_text() + (TOY / "pyproject.toml").read_text()
    words = " ".join(source.split())
    assert quotes and [quote for quote in quotes if " ".join(quote.split()) not in words] == []
