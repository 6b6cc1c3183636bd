"""cuFFT's transforms, with a cache of plans."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from dataclasses import dataclass

from nvmath.bindings import cufft

from crossqueue.plugin import Location, QueueDriver
from crossqueue.plugin.routines import Layout, Work
from crossqueue.plugin.streams import StreamContext
from crossqueue_cuda.libraries.library import Library

_MAX_PLANS = 32
_TYPES = {
    "FF": cufft.Type.C2C,
    "fF": cufft.Type.R2C,
    "Ff": cufft.Type.C2R,
    "DD": cufft.Type.Z2Z,
    "dD": cufft.Type.D2Z,
    "Dd": cufft.Type.Z2D,
}


@dataclass(eq=False)
class _Plan:
    """Its kernels read its tables, so it must outlive them: each `Work` holds it."""

    handle: int
    scratch_bytes: int = 0


class Fft(Library):
    def __init__(self, context: StreamContext) -> None:
        super().__init__(context)
        self._recent: dict[object, _Plan] = {}
        self._made: dict[int, weakref.ref[_Plan]] = {}

    def close(self) -> None:
        self._recent.clear()
        while self._made:
            self._context.destroy(cufft.destroy, self._made.popitem()[0])

    def fft(self, source: Layout, out: Layout, *, lengths: tuple[int, ...], inverse: bool) -> Work:
        key = lengths, _TYPES[source.dtype.char + out.dtype.char], out.shape[0]
        if key not in self._recent:
            with self._context.outside_capture():
                self._recent[key] = self._planned(*key)
        plan = self._recent[key] = self._recent.pop(key)

        def enqueue(queue: QueueDriver, places: Sequence[Location]) -> None:
            start, result, scratch = (place.address for place in places)
            cufft.set_stream(plan.handle, queue.handle)
            cufft.set_work_area(plan.handle, scratch)
            cufft.xt_exec(plan.handle, start, result, 1 if inverse else -1)

        return Work(plan.scratch_bytes, enqueue)

    def _planned(self, lengths: tuple[int, ...], kind: int, count: int) -> _Plan:
        if len(self._recent) >= _MAX_PLANS:
            del self._recent[next(iter(self._recent))]
        for handle in [handle for handle, plan in self._made.items() if plan() is None]:
            del self._made[handle]
            cufft.destroy(handle)
        plan = _Plan(cufft.create())
        self._made[plan.handle] = weakref.ref(plan)
        cufft.set_auto_allocation(plan.handle, 0)
        try:
            plan.scratch_bytes = cufft.make_plan_many64(
                plan.handle, len(lengths), list(lengths), 0, 1, 0, 0, 1, 0, kind, count
            )
        except cufft.cuFFTError as error:
            error.add_note(
                "while a graph is being recorded, a length with a prime factor over 127 cannot be "
                "planned: transform that shape once beforehand"
            )
            raise
        return plan
