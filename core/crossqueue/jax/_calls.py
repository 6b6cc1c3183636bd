"""A launch as the handler keeps it: compiled for its batch, loaded, and named by content."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossqueue.compiler import batching, ir, reports
from crossqueue.compiler.built import BuiltKernel
from crossqueue.compiler.pipeline import compile_kernel
from crossqueue.compiler.signature import SLOT_BYTES, Signature
from crossqueue.compiler.traversal import walk
from crossqueue.jax import _handler
from crossqueue.jax._devices import calls_of, stations_for
from crossqueue.jax._packing import ALIGNMENT
from crossqueue.runtime._native import Specialisation
from crossqueue.runtime.commands.signatures import reductions_of
from crossqueue.runtime.commands.specialise import Loaded
from crossqueue.runtime.resources.device_context import DeviceContext

_loaded: dict[tuple[DeviceContext, str], Loaded] = {}
_registered: set[tuple[str, int]] = set()


class Launch(NamedTuple):
    """A kernel's high-level IR, with the slots of one example's launch."""

    name: str
    function: ir.Function
    signature: Signature
    slots: Sequence[int]

    def index_of(self, ids: Sequence[int]) -> tuple[int, ...]:
        """Give a work-item's index within its example."""
        ndim, count = self.signature.ndim, 3 * len(self.signature.steps)
        ids = [
            n % max(size, 1) for n, size in zip(ids[len(ids) - ndim :], self.slots, strict=False)
        ]
        axes = np.array(self.slots[ndim : ndim + count], np.uint64).view(np.int64).tolist()
        return self.signature.index_of(axes, ids) if axes else tuple(ids)


class Frozen:
    """All that the handler needs for a launch on one device. `_handler.register` reads it.

    `places` has a buffer for each address slot: operand `n` as `n`, and result `n` as `~n`.
    `scratch` is one more.
    """

    def __init__(
        self,
        launch: Launch,
        axes: Sequence[batching.Axis],
        places: Mapping[int, int],
        scratch: int,
        ordinal: int,
        context: DeviceContext,
    ) -> None:
        name, function, signature, slots = self._launch = launch
        if axes and batching.takes_one_launch(function, slots[: function.ndim]):
            function, slots = batching.batched(function, slots, axes)
            axes, signature = (), replace(signature, ndim=function.ndim)
        elif axes:
            function = batching.realigned(function, axes)
        kernel = BuiltKernel(name, (), lambda *_: function)
        compiled = compile_kernel(kernel, signature, context.device.target, slots=slots)
        waits = bool(compiled.report_bytes) or context.pageable
        self.compiled, self.ordinal, self.calls = compiled, ordinal, calls_of(context, waits)
        self.stations = stations_for(context, compiled.report_bytes) if waits else None
        self.prints = compiled.report_bytes > SLOT_BYTES * reports.PRINTED_WORDS
        key = context, compiled.key
        self.loaded = _loaded.get(key) or _loaded.setdefault(key, Loaded(context, compiled))
        code = Specialisation(
            compiled, self.loaded, reductions_of(compiled), False, False, False, frozenset()
        )
        self.shape = code.shape_for(tuple(slots[: function.ndim]))
        self._lay_out(slots, axes, places, scratch)

    def _lay_out(
        self,
        slots: Sequence[int],
        loops: Sequence[batching.Axis],
        places: Mapping[int, int],
        scratch: int,
    ) -> None:
        code, shift = self.compiled.code, len(slots) - len(self._launch.slots)
        pointers = [
            (slot + shift, place, 1 if slots[slot + shift] % ALIGNMENT else ALIGNMENT)
            for slot, place in places.items()
        ]
        pointers += [(len(slots), scratch, 1)] * bool(code.scratch_bytes)
        self.pointers, self.offsets = _table(pointers), _table([[0] * len(pointers)])
        for length, strides in loops:
            row = _table([*(strides[slot] for slot in places), 0][: len(pointers)])
            offsets = self.offsets[:, None] + np.arange(length)[:, None] * row
            self.offsets = _table(offsets.reshape(-1, len(pointers)))
        count = len(slots) + bool(code.scratch_bytes) + 2 * bool(self.compiled.report_bytes)
        self.report_slot = count - 2 if self.compiled.report_bytes else -1
        self._words = np.array(slots, np.uint64).tobytes()
        self.slots, self.derived = self._words.ljust(count * SLOT_BYTES, b"\0"), _table([])
        if code.derived:
            parts = self.loaded.driver.relocations()
            self.derived = _table([p._replace(offset=len(self.slots) + p.offset) for p in parts])
            self.slots += self.loaded.driver.derive(self._words)

    def contents(self) -> bytes:
        """Give what is equal only for launches that do the same, in whichever process."""
        sites = (
            s.site for s in walk(self._launch.function.body) if isinstance(s, ir.Report | ir.Index)
        )
        messages = [(site.pieces, str(site.position)) for site in sites]
        facts = self.compiled.key, self._words, self.pointers.tolist(), messages
        return repr(facts).encode() + self.offsets.tobytes()

    def attend(self, station: int, status: int) -> None:
        """Raise a call's error, or print for it. The handler calls this on XLA's thread."""
        if status:
            raise self.calls.error("launch", status)
        assert self.stations is not None
        read: Any = self.compiled.read_report
        text, error = read(self.stations.take_report(station, self.prints), self._launch.index_of)
        print(text, end="")
        if error is not None:
            raise error


def register(frozen: Sequence[Frozen]) -> str:
    """Give the name by which the handler finds a launch on each of a platform's devices."""
    digest = hashlib.sha256(b"".join(each.contents() for each in frozen)).hexdigest()
    name = f"{frozen[0].compiled.kernel.name}:{digest[:32]}"
    for each in frozen:
        if (name, each.ordinal) not in _registered:
            _handler.register(name.encode(), each)
            _registered.add((name, each.ordinal))
    return name


def _table(rows: Any) -> NDArray[np.int64]:
    return np.ascontiguousarray(rows, np.int64)
