"""The disk cache: what it keeps, and all that can go wrong with it."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from crossqueue.compiler import cache
from crossqueue.compiler.target import Code, Geometry

CODE = Code(b"\x7fELF\n\0\xff\n", "xq_é", Geometry(256, (4, 1, 1), (8, 8, 1), (9, 8, 7), 5), 64)

PRELUDE = """
import os, random, sys
from crossqueue.compiler import cache
from crossqueue.compiler.target import Code

def code_of(key):
    return Code(random.Random(key).randbytes(30_000), key)
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSQUEUE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files(root):
    return sorted(path for path in root.rglob("*") if not path.is_dir())


def start(script, *arguments):
    command = [sys.executable, "-c", PRELUDE + script, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize("key", ["0f3a", "", "../../up", "é\0\udc80", "k" * 9999], ids=range(5))
def test_an_entry_comes_back_under_its_key_alone(key, root):
    assert cache.load(key) is None
    cache.store(key, CODE)
    assert cache.load(key) == CODE
    assert cache.load(key + "x") is None
    (entry,) = files(root.parent)
    assert entry.is_relative_to(cache.directory())
    assert cache.usage() == (1, entry.stat().st_size)


def test_the_folder_follows_the_environment(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    monkeypatch.setenv("CROSSQUEUE_CACHE_DIR", " ~/my kernels\n")
    assert cache.directory().parent == Path("/home/ada/my kernels")
    monkeypatch.setenv("CROSSQUEUE_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", "/fast")
    assert cache.directory().parent == Path("/fast/crossqueue")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache.directory().parent == Path("/home/ada/.cache/crossqueue")


def test_entries_are_private_whatever_the_umask(root):
    before = os.umask(0)
    try:
        cache.store("key", CODE)
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in sorted(root.rglob("*"))] == [0o700] * 2 + [
        0o600
    ]


def test_an_entry_that_another_user_could_have_written_is_a_miss(root, monkeypatch):
    cache.store("key", CODE)
    (entry,) = files(root)
    entry.chmod(0o666)
    assert cache.load("key") is None
    entry.chmod(0o600)
    assert cache.load("key") == CODE

    ours, other = cache.directory(), os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    ours.rename(cache.directory())
    assert cache.load("key") is None


def test_any_damage_is_a_miss_that_the_next_store_mends(root):
    cache.store("other", Code(b"other", "other"))
    (other,) = files(root)
    cache.store("key", CODE)
    (entry,) = set(files(root)) - {other}
    good = entry.read_bytes()
    cut = [good[:length] for length in range(len(good))]
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    for damaged in [*cut, *flipped, good + b"\0", bytes(len(good)), other.read_bytes()]:
        entry.write_bytes(damaged)
        assert cache.load("key") is None
    cache.store("key", CODE)
    assert cache.load("key") == CODE


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: path.symlink_to(path)])
def test_something_else_in_an_entrys_place_is_a_miss(make, root):
    cache.store("key", CODE)
    (entry,) = files(root)
    entry.unlink()
    make(entry)
    assert cache.load("key") is None
    cache.store("key", CODE)
    assert cache.load("key") == (None if make is os.mkdir else CODE)
    assert not list(root.rglob("*.part"))


def test_a_folder_that_cannot_be_made_keeps_nothing(root):
    root.write_text("a file")
    cache.store("key", CODE)
    assert (cache.load("key"), cache.usage()) == (None, (0, 0))
    cache.clear()
    assert root.read_text() == "a file"


def test_a_full_disk_leaves_no_file(root):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
cache.store("key", code_of("key"))
print(cache.load("key"))
"""
    assert start(script).communicate()[0] == "None\n"
    assert files(root) == []


def test_a_writer_killed_half_way_leaves_the_old_entry(root, monkeypatch):
    cache.store("key", CODE)
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
cache.store("key", code_of("key"))
"""
    with start(script) as writer:
        assert writer.wait() == -signal.SIGXFSZ
    (part,) = root.rglob("*.part")
    assert part.stat().st_size == 1000
    assert cache.load("key") == CODE
    assert cache.usage()[0] == 1

    cache.store("key", CODE)
    assert part.exists(), "a writer that is still at work keeps its file"
    os.utime(part, (0, time.time() - 7200))
    cache.store("key", CODE)
    assert not part.exists()


def test_processes_race_to_store_evict_and_clear_and_some_are_killed():
    script = """
cache.MAX_BYTES = 64 * 70_000
codes = {str(key): code_of(str(key)) for key in range(150)}
choose, hits = random.Random(sys.argv[1]), 0
print("ready", flush=True)
while hits < int(sys.argv[2]):
    key = choose.choice(list(codes))
    found = cache.load(key)
    assert found in (None, codes[key])
    hits += found is not None
    cache.store(key, codes[key])
    if choose.random() < 0.005:
        cache.clear()
"""
    racers = [start(script, str(seed), "150" if seed < 2 else "1000000000") for seed in range(4)]
    try:
        assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 4
        assert [racer.wait(60) for racer in racers[:2]] == [0, 0]
        assert [racer.poll() for racer in racers[2:]] == [None, None]
    finally:
        for racer in racers:
            racer.kill()
            racer.communicate()
    for key in map(str, range(150)):
        assert cache.load(key) in (None, Code(random.Random(key).randbytes(30_000), key))


def test_another_compilers_entry_is_a_miss(tmp_path, monkeypatch):
    copy = tmp_path / "site" / "crossqueue"
    ignore = shutil.ignore_patterns("__pycache__", "testing")
    shutil.copytree(Path(cache.__file__).parent.parent, copy, ignore=ignore)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    script = 'print(cache.load("key") is not None); cache.store("key", code_of("key"))'
    found = [start(script).communicate()[0] for _ in range(2)]
    with (copy / "compiler" / "ir.py").open("a") as source:
        source.write("# A later version.\n")
    assert [*found, start(script).communicate()[0]] == ["False\n", "True\n", "False\n"]


def test_the_size_is_bounded_and_what_is_in_use_stays(root, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 64 * 3 * 4096)
    cache.store("in use", CODE)
    (in_use,) = files(root)
    cache.store("idle", CODE)
    for key in range(1000):
        cache.store(str(key), CODE)
        assert cache.load("in use") == CODE
        # The clock of some file systems would not move between these steps.
        for path in set(in_use.parent.iterdir()) - {in_use}:
            os.utime(path, (0, path.stat().st_mtime - 1))
    assert cache.usage()[0] == 64 * 3
    assert cache.load("idle") is None
    cache.store("huge", Code(bytes(3 * 4096), "huge"))
    assert (cache.load("huge"), cache.usage()[0]) == (None, 64 * 3)


def test_clearing_removes_entries_and_nothing_else(root):
    cache.store("key", CODE)
    (entry,) = files(root)
    others = sorted([root / "notes.txt", entry.with_name("notes.txt")])
    for path in others:
        path.write_text("mine")
    cache.clear()
    assert (files(root), cache.usage()) == (others, (0, 0))
