"""`autotune`'s arguments, its records in the disk cache, and its progress bar."""

import dataclasses
import os
import pty
import signal
import subprocess
import sys

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler import cache
from crossqueue.runtime.api import tuner

pytestmark = pytest.mark.backend("host")

PROGRAM = """
import crossqueue as xq
from crossqueue.runtime.api import tuner

tuner.BAR_AFTER_SECONDS = {patience}
calls = []

@xq.func
def term():
    return {term}

@xq.kernel
def add(item, x):
    x[item.global_id(0)] += term() * {factor}

@xq.autotune(group={groups}, kernel=[add])
def step(x, *, group, kernel):
    calls.append(group in {{"any", "set", "of", "names"}})
    x.queue.parallel_for(xq.NDRange({size}, group), kernel, x)
    return x

assert set(step(xq.Queue("host").zeros(64, "int32")).tolist()) == {{{term} * {factor}}}
assert len(step.tunings[0].trials) == 2
print("cached" if len(calls) == 1 else "tuned", end="")
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))


def run(folder, stderr=subprocess.PIPE, **edits):
    parts = {"patience": 0, "term": 1, "factor": 1, "groups": (8, 16), "size": "64"} | edits
    (folder / "program.py").write_text(PROGRAM.format(**parts))
    result = subprocess.run(
        [sys.executable, folder / "program.py"],
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"TERM": "xterm", "FORCE_COLOR": "1"},
        text=True,
        timeout=120,
    )
    assert result.returncode == 0 and not result.stderr, result.stderr
    return result.stdout


def counted(queue):
    """Give a function that is new to this process, and the list of its calls."""
    calls = []

    @xq.autotune(value=(1, 2))
    def step(x, *_, value):
        calls.append(value)
        queue.fill(x, value)

    return step, calls


def test_another_process_uses_the_record_until_an_edit(tmp_path):
    assert [run(tmp_path), run(tmp_path)] == ["tuned", "cached"]
    edits = {}
    for edit in {"term": 2}, {"factor": 3}, {"groups": (8, 32)}, {"size": "x.size"}:
        edits |= edit
        assert run(tmp_path, **edits) == "tuned", edit


@pytest.mark.parametrize("body", [None, b"", b"7", b'["", []]', b'["", [[9, 1.0]]]', b'["", [3]]'])
def test_a_damaged_record_costs_a_tuning(queue, monkeypatch, body):
    x, names, write = queue.zeros(4), [], cache.write
    monkeypatch.setattr(cache, "write", lambda name, data: (names.append(name), write(name, data)))
    counted(queue)[0](x)
    if body is None:
        cache._path(names[-1]).write_bytes(b"damaged" * 20)
    else:
        write(names[-1], body)
    for is_tuned in True, False:
        step, calls = counted(queue)
        step(x)
        assert (len(calls) > 1) == is_tuned


def test_a_cache_that_cannot_be_written_is_no_error(queue, tmp_path):
    (tmp_path / "cache").write_text("a file")
    step, calls = counted(queue)
    step(x := queue.zeros(1))
    assert x.item() == calls[-1]


def test_a_graph_takes_a_records_choice(queue):
    x, (first, _), (second, calls) = queue.zeros(4), counted(queue), counted(queue)
    first(x)
    with queue.record():
        second(x)
    assert calls == [first.tunings[0].chosen["value"]]


@dataclasses.dataclass
class Holder:
    part: object


@pytest.mark.parametrize(
    ("one", "alike", "other"),
    [
        (1000, 1024, 100_000),
        (0.5, 7e9, 1),
        ("fast", "fast", "exact"),
        (np.zeros(600), np.ones(1000), np.zeros(600, "float32")),
        (Holder([np.zeros(40)]), Holder([np.zeros(50)]), Holder([np.zeros(4)])),
        (xq.read(np.zeros((9, 9))), np.zeros((9, 9)), np.zeros(81)),
    ],
)
def test_which_arguments_share_a_tuning(queue, one, alike, other):
    x, (step, _) = queue.zeros(1), counted(queue)
    for argument, tunings in (one, 1), (alike, 1), (other, 2):
        step(x, argument)
        assert len(step.tunings) == tunings


def test_each_device_has_its_own_tuning(queue):
    step = xq.autotune(value=(1, 2))(lambda x, value: x.queue.fill(x, value))
    step(queue.zeros(1))
    step(xq.Queue("debug").zeros(1))
    assert len(step.tunings) == 2


@pytest.mark.parametrize("delay", [0.001, 0.004, 0.01, 0.03])
def test_ctrl_c_at_any_time_leaves_the_data(queue, monkeypatch, delay):
    @xq.autotune(unused=range(tuner.MAX_COMBINATIONS))
    def step(x, unused):
        x += 1

    x = queue.zeros(4, "int32")
    x += 1
    # A background job starts with SIGINT ignored.
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    alarm = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay)
            step(x)
    finally:
        signal.signal(signal.SIGALRM, alarm)
        signal.signal(signal.SIGINT, interrupt)
    assert x.tolist() == [1] * 4
    assert queue._direct


@pytest.mark.parametrize(("patience", "is_shown"), [(0, True), (1000, False)])
def test_a_terminal_shows_a_long_tuning(tmp_path, patience, is_shown):
    reader, terminal = pty.openpty()
    with open(reader, "rb", 0) as screen, open(terminal, "wb", 0) as end:
        run(tmp_path, terminal, patience=patience)
        end.write(b"$")
        text = b""
        while not text.endswith(b"$"):
            text += screen.read(4096)
    assert b"tuning step, round 1" in text if is_shown else text == b"$"


@xq.kernel
def nothing(i, n):
    pass


@pytest.mark.parametrize(
    ("choices", "function", "message"),
    [
        ({}, None, "as keywords"),
        ({"n": ()}, lambda n: 0, "'n' are empty"),
        ({"n": 4}, lambda n: 0, "'n' are a tuple, a list or a range, not an int"),
        ({"n": "ab"}, lambda n: 0, "not a str"),
        ({"n": {1, 2}}, lambda n: 0, "not a set"),
        ({"m": (1, 2)}, lambda n: 0, "takes no keyword 'm'"),
        ({"n": (1, 2)}, lambda n, /: 0, "takes no keyword 'n'"),
        ({"n": range(10**30)}, lambda n: 0, "too many combinations"),
        ({"n": range(30), "m": range(30)}, lambda **_: 0, "900 combinations"),
        ({"n": (1, 2)}, nothing, "not a kernel"),
        ({"n": (1, 2)}, lambda n: (yield), "runs none of it"),
    ],
)
def test_bad_choices_are_refused(choices, function, message):
    with pytest.raises(xq.ArgumentError, match=message):
        xq.autotune(**choices)(function)


def test_the_decorator_needs_its_brackets():
    with pytest.raises(xq.ArgumentError, match="as keywords"):
        xq.autotune(lambda n: 0)
