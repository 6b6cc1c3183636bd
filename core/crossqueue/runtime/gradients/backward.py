"""A gradient from a tape: forwards for what depends on the sources, and then backwards."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from crossqueue.runtime._native import View
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.gradients.entries import Changed, Entry, Numbers, Read
from crossqueue.runtime.gradients.memory import Allocator
from crossqueue.runtime.gradients.places import Intervals, Place
from crossqueue.runtime.gradients.shadows import Shadows


class Source(NamedTuple):
    place: Place
    queue: Queue
    start: int = 0
    """It counts by its contents before the entry with this number."""


class Seed(NamedTuple):
    place: Place
    queue: Queue
    gradient: View


def gradients(
    entries: Sequence[Entry],
    allocator: Allocator,
    seeds: Sequence[Seed],
    sources: Sequence[Source],
    *,
    allows_last_reads: bool = True,
) -> list[View]:
    """The host's reads after an output's last step are harmless, if it cannot write outputs."""
    starting: dict[int, list[int]] = defaultdict(list)
    for number, source in enumerate(sources):
        starting[source.start].append(number)
    active: dict[int, Intervals] = defaultdict(Intervals)
    wanted: list[Numbers] = []
    for time, entry in enumerate(entries):
        for number in starting.get(time, ()):
            place = sources[number].place
            active[place.space].set(place.low, place.high, True)
        wanted.append(_follow(entry, active))

    ends = [seed.place for seed in seeds] + [source.place for source in sources]
    shadows = Shadows(allocator, itertools.chain(ends, *(entry.places for entry in entries)))
    for seed in seeds:
        shadows.add(*seed)
    results: dict[int, View] = {}

    def read(time: int) -> None:
        for number in (numbers := starting.get(time, [])):
            place, queue, _ = sources[number]
            is_last = time == 0 and not any(
                place.meets(sources[n].place) for n in numbers if n > number
            )
            results[number] = shadows.read(place, queue, is_last=is_last)

    read(len(entries))
    has_begun = not allows_last_reads
    for time, entry in reversed(list(enumerate(entries))):
        seeded = frozenset(
            [number for number in entry.writes if shadows.is_live(entry.places[number])]
        )
        if wanted[time] and (seeded or (has_begun and type(entry) is Read)):
            entry.reverse(wanted[time], seeded, shadows)
        has_begun = has_begun or (bool(seeded) and type(entry) is not Changed)
        if time in starting:
            read(time)
    return [results[number] for number in range(len(sources))]


def _follow(entry: Entry, active: dict[int, Intervals]) -> Numbers:
    """Give the entry's arrays that depend on a source, and note which do after it."""
    places, found = entry.places, []
    for number, place in enumerate(places):
        if (own := active[place.space]) and own.meets(place.low, place.high):
            found.append(number)
    if wanted := frozenset(found):
        reached = entry.reached(wanted)
        for number in entry.covered:
            if (place := places[number]).is_dense and number not in reached:
                active[place.space].set(place.low, place.high, False)
        for number in reached:
            active[places[number].space].set(places[number].low, places[number].high, True)
    return wanted
