"""A kernel's launch as work for the scheduler, where the launch path could not take it."""

from __future__ import annotations

from crossqueue.plugin.drivers import Launch, Location, Parameter
from crossqueue.runtime import foreign
from crossqueue.runtime._native import Call, Mode, View
from crossqueue.runtime.lane import Lane
from crossqueue.runtime.place import Place
from crossqueue.runtime.work import Work, location, merged, placed, producers_of


def kernel_work(call: Call, place: Place) -> Work:
    compiled = call.code.compiled
    views = {slot: foreign.view_of(source, None) for slot, source, _ in call.arrays}
    uses = [
        (views[slot], views[slot]._mode | (Mode.WRITE if writes else Mode.READ))
        for slot, _, writes in call.arrays
    ]
    work = Work(
        compiled.kernel.name,
        uses=merged(uses),
        producers=producers_of(place, views.values()),
        resources=[call.code],
    )
    if not call.runs:
        return work
    report = place.pool.allocate(compiled.report_bytes, "device") if compiled.report_bytes else None

    def launch(lane: Lane) -> None:
        scratch = compiled.code.scratch_bytes
        trailing = [lane.scratch(scratch)] if scratch else []
        trailing += [report.handle] if report is not None else []
        if not call.launch_on(lane, tuple(trailing)):
            lane.driver.launch(call.code.loaded.driver, _describe(call, views, trailing, place))

    work.action = launch
    if report is not None:
        work.checks = [(compiled, report)]
    return work


def _describe(call: Call, views: dict[int, View], trailing: list[int], place: Place) -> Launch:
    from crossqueue.compiler.signature import SLOT_BYTES  # See `signatures`.

    arguments = call.arguments(tuple(trailing))
    count = len(arguments) // SLOT_BYTES
    locations = {slot: location(placed(view, place), place) for slot, view in views.items()}
    for slot, handle in enumerate(trailing, count - len(trailing)):
        locations[slot] = Location(handle, 0, "device")
    parameters = [
        Parameter(slot * SLOT_BYTES, SLOT_BYTES, "pointer" if slot in locations else None)
        for slot in range(count)
    ]
    grid, block = call.geometry
    local_size = call.code.compiled.signature.local_size
    return Launch(call.size, grid, block, arguments, parameters, locations, local_size)
