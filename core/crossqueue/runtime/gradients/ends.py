"""What `Tape.gradient` is asked for, checked against what the tape has seen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from crossqueue.errors import GradientError
from crossqueue.runtime._native import View
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.gradients import backward
from crossqueue.runtime.gradients.backward import Seed, Source
from crossqueue.runtime.gradients.entries import Changed, Entry
from crossqueue.runtime.gradients.memory import changed_outside, shown
from crossqueue.runtime.gradients.places import Place
from crossqueue.runtime.gradients.recorder import Recorder
from crossqueue.runtime.resources import foreign


def gradients(
    recorder: Recorder,
    began: int,
    outputs: Sequence[tuple[Queue, View]],
    seeds: Sequence[Any],
    sources: Sequence[tuple[Queue, View]],
) -> list[View]:
    ends = _Ends(recorder, began)
    own = [recorder.watch.place(view) for _, view in sources]
    seeded = [ends.seed(*output, seed, own) for output, seed in zip(outputs, seeds, strict=True)]
    places = [seed.place for seed in seeded]
    wanted = [ends.source(*source, places) for source in sources]
    found = backward.gradients(list(recorder.entries), recorder.watch.allocator, seeded, wanted)
    recorder.note_gradients([view for _, view in (*outputs, *sources)], found)
    return found


class _Ends:
    def __init__(self, recorder: Recorder, began: int) -> None:
        self._recorder = recorder
        self._began = began
        self._line = recorder.line()

    def _place(self, view: View, what: str) -> Place:
        place = self._recorder.watch.place(view)
        if not place.is_inexact or place.dtype.itemsize == 1:
            raise GradientError(
                f"{self._line}: {what} is {shown(place)}, which has no gradient: use floats of 16 "
                "bits or more"
            )
        return place

    def _uses(self, place: Place) -> list[tuple[int, Entry, int]]:
        return [
            x for x in self._recorder.uses.get(place.space, ()) if x[1].places[x[2]].meets(place)
        ]

    def seed(self, queue: Queue, view: View, given: Any, sources: Sequence[Place]) -> Seed:
        recorder, place = self._recorder, self._place(view, "the output")
        writers = (entry for _, entry, n in self._uses(place) if n in entry.writes)
        is_known = any(type(x) is not Changed for x in writers) or any(map(place.meets, sources))
        if view.size and not is_known:
            raise GradientError(
                f"{self._line}: the tape never saw the output, {shown(place)}, being computed: "
                "compute it inside the `with` block, on the same thread, and with no function "
                "that falls back to NumPy"
            )
        recorder.watch.remember(queue, recorder.check_shared(queue, [view], [place]))
        if given is None and (
            view.size != 1 or (place.dtype.kind in "cV" and place.dtype.isbuiltin != 2)
        ):
            raise GradientError(
                f"{self._line}: the output, {shown(place)}, is not one real number: pass seed=, an "
                "array of its shape, or sum it inside the tape"
            )
        if given is None:
            return Seed(place, queue, queue.full(view.shape, 1, view.dtype))
        is_array = foreign.is_array(given, queue._device_context)
        seed = queue._view(given) if is_array else np.asarray(given)
        if seed.shape != view.shape and (seed.shape or view.size != 1):
            raise GradientError(
                f"{self._line}: the seed has the shape {seed.shape}, and the output has "
                f"{view.shape}: give them one shape"
            )
        if seed.dtype.kind == "c" and view.dtype.kind != "c":
            raise GradientError(f"{self._line}: the seed is complex, and the output is not")
        array = (
            queue.asarray(given)
            if is_array and seed.dtype == view.dtype
            else queue.array(given, view.dtype)
        )
        return Seed(
            place, queue, (array.copy() if array._shared_with_host else array).reshape(view.shape)
        )

    def source(self, queue: Queue, view: View, outputs: Sequence[Place]) -> Source:
        place = self._place(view, "a source")
        uses = self._uses(place)
        is_used = place.space in self._recorder.seen or any(map(place.meets, outputs))
        if view.size and not is_used and not self._is_near(place, uses):
            raise GradientError(
                f"{self._line}: no command on the tape used a source, {shown(place)}, so its "
                "gradient would be zero: pass the very array that the commands took"
            )
        for _, entry, _ in uses:
            if isinstance(entry, Changed) and entry.differs is None:
                raise changed_outside(entry.line, place)
        if view._buffer is not None or view._storage.made_at < self._began:
            return Source(place, queue)
        # It had no contents when the tape began, so it counts by those that are first read.
        reads = (time for time, entry, number in uses if number in entry.reads and entry.writes)
        return Source(place, queue, next(reads, len(self._recorder.entries)))

    def _is_near(self, place: Place, uses: Sequence[object]) -> bool:
        return bool(uses) or (
            place.space in self._recorder.uses and not self._recorder.watch.is_shared(place)
        )
