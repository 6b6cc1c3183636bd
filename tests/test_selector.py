"""The selector's grammar, on a made-up machine, against a reading of it in plain Python."""

import contextlib
import random
from types import SimpleNamespace

import pytest

import crossqueue as xq
from crossqueue.runtime.resources import selection

MACHINE = {"host": ["cpu"], "cuda": ["gpu"] * 2, "hip": ["gpu"] * 3, "level_zero": ["gpu"]}
GPUS = ["cuda:0", "cuda:1", "hip:0", "hip:1", "hip:2", "level_zero:0"]


def made_up(backend, kind, *indices):
    splits = backend == "level_zero" and len(indices) < 3
    return SimpleNamespace(
        backend=backend,
        info=SimpleNamespace(type=kind),
        plugin=SimpleNamespace(info=SimpleNamespace(generic=backend == "opencl")),
        selector=f"{backend}:{'.'.join(map(str, indices))}",
        sub_devices=[made_up(backend, kind, *indices, n) for n in range(2 * splits)],
        indices=indices,
    )


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    kinds = MACHINE | {"debug": ["cpu"]}

    def inventory(backend):
        if backend not in kinds:
            raise xq.BackendUnavailableError(f"{backend} is unavailable: no driver")
        devices = [made_up(backend.value, kind, n) for n, kind in enumerate(kinds[backend])]
        return SimpleNamespace(devices=devices)

    monkeypatch.setattr(selection, "inventory", inventory)
    for name in selection.VARIABLES:
        monkeypatch.delenv(name, raising=False)
    return kinds


def found(selector=None):
    return [device.selector for device in selection.matching(selector)]


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("", [*GPUS, "host:0"]),
        ("CUDA:GPU", ["cuda:0", "cuda:1"]),
        ("hip:0,2", ["hip:0", "hip:2"]),
        ("*:0", ["cuda:0", "hip:0", "level_zero:0", "host:0"]),
        ("*:gpu;!cuda:*", GPUS[2:]),
        ("!*:cpu", GPUS),
        ("*:0,*", [*GPUS, "host:0"]),
        ("cuda:0;cuda:1;cuda:0", ["cuda:0", "cuda:1"]),
        ("cuda:0;!cuda:0", []),
        ("*:4321", []),
        ("*:fpga", []),
        ("opencl:gpu;cuda:*", ["cuda:0", "cuda:1"]),
        (" Level-Zero : 0 . 1 ;\r\n", ["level_zero:0.1"]),
        ("*:*.*", ["level_zero:0.0", "level_zero:0.1"]),
        ("level_zero:0.1.*;!level_zero:0.1.0", ["level_zero:0.1.1"]),
        ("gpu", GPUS),
        ("cpu", ["host:0"]),
        ("*", [*GPUS, "host:0"]),
        ("debug;cpu", ["host:0", "debug:0"]),
    ],
)
def test_meaning(selector, expected, monkeypatch):
    assert found(selector) == expected
    for name in selection.VARIABLES[::-1]:
        monkeypatch.setenv(name, selector)
        assert found() == expected


@pytest.mark.parametrize(
    ("selector", "column", "words"),
    [
        ("cuda:", 5, "missing"),
        (":gpu", 0, "missing"),
        ("*:0,,2", 4, "missing"),
        ("cuda:0..0", 7, "missing"),
        ("cuda:::gpu", 5, "one colon"),
        ("*:*.0", 4, "cannot follow"),
        ("*:0.1.2.3", 8, "two levels"),
        ("hip:0; cdua:*", 7, "'cdua' is no backend. Did you mean 'cuda'"),
        ("*:acc", 2, "'acc' is no device. Did you mean"),
        ("cuda:-1", 5, "'-1'"),
    ],
)
def test_a_mistake_is_pointed_at(selector, column, words):
    with pytest.raises(xq.SelectorError) as caught:
        xq.devices(selector)
    message, line, caret = str(caught.value).splitlines()
    assert words in message
    assert (line, caret) == (f"    {selector}", f"    {' ' * column}^")


def test_our_variable_goes_before_oneapis_and_indices_do_not_shift(monkeypatch):
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", "cuda:*")
    monkeypatch.setenv("CROSSQUEUE_DEVICE_SELECTOR", "hip:1,2")
    assert found("hip:1") == ["hip:1"]
    with pytest.raises(xq.SelectorError, match="'hip:0' under CROSSQUEUE_DEVICE_SELECTOR"):
        selection.best("hip:0")


def test_a_mistake_in_a_variable_names_it(monkeypatch):
    monkeypatch.setenv("ONEAPI_DEVICE_SELECTOR", "cdua:*")
    with pytest.raises(xq.SelectorError, match="ONEAPI_DEVICE_SELECTOR is wrong"):
        xq.devices()


def test_an_empty_selection_gives_the_cause_and_never_falls_back(machine):
    del machine["cuda"]
    with pytest.raises(xq.BackendUnavailableError, match="cuda is unavailable: no driver"):
        selection.best("cuda")


def test_debug_is_the_last_resort_with_one_warning(machine):
    for name in MACHINE:
        del machine[name]
    selection._warn_of_debug.cache_clear()
    with pytest.warns(RuntimeWarning, match="CPU: host is unavailable") as caught:
        assert found() == found() == ["debug:0"]
    assert len(caught) == 1 and found("cpu") == []


def test_random_selectors_mean_what_their_terms_do():
    rng = random.Random(0)
    everything = [(name, n, kind) for name in MACHINE for n, kind in enumerate(MACHINE[name])]
    for _ in range(1000):
        words, taken, dropped = [], None, set()
        for _ in range(rng.randint(1, 4)):
            backend, negated = rng.choice([*MACHINE, "*"]), rng.random() < 0.3
            parts = rng.sample(["*", "cpu", "gpu", 0, 1, 2, 7], rng.randint(1, 3))
            matched = {
                f"{name}:{n}"
                for name, n, kind in everything
                if backend in (name, "*") and {"*", kind, n} & set(parts)
            }
            if negated:
                dropped |= matched
            else:
                taken = (taken or set()) | matched
            words += ["!" * negated, backend, ":"]
            words += [word for part in parts for word in (str(part), ",")]
            words[-1] = ";"
        spelt = (rng.choice(["", " "]) + rng.choice([word, word.upper()]) for word in words[:-1])
        text = "".join(spelt)
        expected = {*GPUS, "host:0"} if taken is None else taken
        assert sorted(found(text)) == sorted(expected - dropped), text


def test_any_text_gives_devices_or_a_selector_error():
    rng = random.Random(1)
    pieces = [*"*:;,.! 019\t\0é²\ud800", "cuda", "gpu", "9" * 30]
    valid = 0
    for _ in range(3000):
        with contextlib.suppress(xq.SelectorError):
            devices = found("".join(rng.choices(pieces, k=rng.randint(1, 6))))
            assert len(devices) == len(set(devices))
            valid += 1
    assert valid > 100
    with pytest.raises(xq.SelectorError, match="limit"):
        xq.devices("cuda:0;" * 1000)


def test_a_devices_own_backend_goes_before_a_generic_one(machine):
    machine["opencl"] = ["accelerator", "cpu", "gpu"]
    machine["debug"], machine["hip"] = ["cpu"], ["cpu"]
    gpus = ["cuda:0", "cuda:1", "level_zero:0", "opencl:2"]
    assert found() == [*gpus, "host:0", "hip:0", "opencl:1", "opencl:0"]
    assert found("accelerator") == found("opencl:fpga") == ["opencl:0"]
    assert found("opencl:gpu;debug") == ["opencl:2", "debug:0"]
    assert found("opencl:cpu;debug") == ["debug:0", "opencl:1"]
