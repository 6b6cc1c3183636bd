"""The disk cache of generated code, and of what `autotune` chose.

An entry is one file: a checksum and a body, which for code is a line of JSON and the binary. It is
written under another name and then renamed, so processes need no lock. Whatever goes wrong here
costs a compilation or a tuning, no more.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from crossqueue.compiler.target import Code, Geometry, Resources

DIRECTORY_VARIABLE = "CROSSQUEUE_CACHE_DIR"
MAX_BYTES = 512 * 2**20

_SHELVES = 64
"""Folders, each with an equal part of `MAX_BYTES`, so that a store never lists the whole cache."""
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 32
_ABANDONED_SECONDS = 3600
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16}\.part)?")


def directory() -> Path:
    """Give this user's folder of entries, which need not exist yet."""
    root = os.environ.get(DIRECTORY_VARIABLE, "").strip()
    if not root:
        base = os.environ.get("XDG_CACHE_HOME", "")
        root = os.path.join(base if os.path.isabs(base) else "~/.cache", "crossqueue")
    # The root may be shared with other users, or hold other files.
    return Path(os.path.expanduser(root), f"kernels-{os.geteuid()}")


def load(key: str) -> Code | None:
    """Give the code that this version of the compiler stored under `key`, if it is intact."""
    body = read(key)
    return None if body is None else _decode(body)


def store(key: str, code: Code) -> None:
    """Keep `code` under `key`, which names its kernel, signature, options and target."""
    write(key, _encode(code))


def read(key: str) -> bytes | None:
    """Give the body of the entry under `key`, if it is intact."""
    path = _path(key)
    try:
        data = _read_private(path)
        checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, body):
            return None
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # The least recently used entries go first.
    return body


def write(key: str, body: bytes) -> None:
    """Make an entry, if there is room and the folder can be written."""
    path = _path(key)
    room = MAX_BYTES // _SHELVES - _on_disk(_CHECKSUM_BYTES + len(body))
    if room < 0:
        return
    part = path.with_suffix(f".{os.urandom(8).hex()}.part")
    try:
        path.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        _shrink(path.parent, room)
        # No fsync: the checksum catches what a power cut leaves.
        with open(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(_checksum(path, body) + body)
        part.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            part.unlink()


def usage() -> tuple[int, int]:
    """Count the entries, and their bytes."""
    sizes = [status.st_size for path, status in _all_files() if not path.suffix]
    return len(sizes), sum(sizes)


def clear() -> None:
    """Remove every entry and no other file, or raise `OSError`."""
    for path, _ in _all_files():
        path.unlink(missing_ok=True)


@functools.cache
def _compiler_version() -> bytes:
    """Digest the compiler's source: an install from git keeps its version number as it changes."""
    package = Path(__file__).parent.parent
    digest = hashlib.sha256(sys.modules["crossqueue"].__version__.encode())
    for path in sorted(package.glob("compiler/**/*.py")):
        with contextlib.suppress(OSError):
            digest.update(path.read_bytes())
    return digest.digest()


def _path(key: str) -> Path:
    digest = hashlib.sha256(_compiler_version() + key.encode(errors="surrogatepass")).digest()
    return directory() / f"{digest[0] % _SHELVES:02x}" / digest.hex()


def _checksum(path: Path, body: bytes) -> bytes:
    """It covers the name too, so that one kernel's file cannot stand in for another's."""
    return hashlib.sha256(path.name.encode() + body).digest()


def _encode(code: Code) -> bytes:
    fields = dataclasses.asdict(code)
    del fields["binary"]
    return json.dumps(fields).encode() + b"\n" + code.binary


def _decode(body: bytes) -> Code:
    header, _, binary = body.partition(b"\n")
    fields = json.loads(header)
    geometry = fields.pop("geometry")
    for name, value in geometry.items():
        if isinstance(value, list):
            geometry[name] = tuple(value)
    if fields["pointers"] is not None:
        fields["pointers"] = tuple(fields["pointers"])
    resources = Resources(**fields.pop("resources"))
    return Code(binary, geometry=Geometry(**geometry), resources=resources, **fields)


def _read_private(path: Path) -> bytes:
    """Read a file that no other user can have written, since its contents will be run."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        status = os.fstat(file.fileno())
        private = status.st_uid == os.geteuid() and not status.st_mode & 0o022
        if private and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES // _SHELVES:
            return file.read()
    return b""


def _on_disk(nbytes: int) -> int:
    return -(-nbytes // _BLOCK_BYTES) * _BLOCK_BYTES


def _shrink(shelf: Path, room: int) -> None:
    """Keep the most recently used files that fit in `room`, but none that a killed writer left."""
    for path, status in sorted(_files(shelf), key=lambda file: -file[1].st_mtime_ns):
        abandoned = bool(path.suffix) and time.time() - status.st_mtime > _ABANDONED_SECONDS
        if not abandoned:
            room -= _on_disk(status.st_size)
        if abandoned or room < 0:
            path.unlink(missing_ok=True)


def _all_files() -> Iterator[tuple[Path, os.stat_result]]:
    for shelf in range(_SHELVES):
        yield from _files(directory() / f"{shelf:02x}")


def _files(shelf: Path) -> Iterator[tuple[Path, os.stat_result]]:
    try:
        names = os.listdir(shelf)
    except OSError:
        return
    for name in filter(_OUR_FILES.fullmatch, names):
        try:
            status = os.lstat(shelf / name)
        except OSError:
            continue  # Another process has removed it.
        if not stat.S_ISDIR(status.st_mode):
            yield shelf / name, status
