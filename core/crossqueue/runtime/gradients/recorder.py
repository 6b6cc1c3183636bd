"""Turning one thread's commands into a tape's entries, as they are submitted."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

from crossqueue import errors
from crossqueue.compiler.autodiff.derivative import Derivative
from crossqueue.errors import GradientError
from crossqueue.language.kernel import Kernel
from crossqueue.runtime._native import Mode, QueueBase, Storage, Submission, View
from crossqueue.runtime.api import fusing
from crossqueue.runtime.api.program import NativeLaunch
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.api.tasks import Task
from crossqueue.runtime.commands.launches import KernelLaunch
from crossqueue.runtime.commands.plan import Access, Command, Plan, mapped
from crossqueue.runtime.commands.specialise import changing_globals, options_of
from crossqueue.runtime.commands.transfers import Copy, Fill
from crossqueue.runtime.gradients.entries import (
    Changed,
    Entry,
    Launched,
    Numbers,
    Opaque,
    Overwritten,
    Read,
    Step,
)
from crossqueue.runtime.gradients.memory import Allocator
from crossqueue.runtime.gradients.places import Place
from crossqueue.runtime.gradients.rules import Hole, PullBack, Ruled, UsersRule
from crossqueue.runtime.gradients.watching import Watch
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.scheduling import scopes, submitter

_PACKAGE = os.path.dirname(errors.__file__) + os.sep
_SUITE = os.path.join(_PACKAGE, "testing")
_DETACH = "or give it crossqueue.detach(x) to treat its input as a constant"


class Recorder:
    """An `Observer`. Another that was there first is told of everything too."""

    libraries: tuple[str, ...] = (_PACKAGE, contextlib.__file__)
    """The code whose lines are not the program's."""

    def __init__(self, allocator: Allocator, watch: type[Watch] = Watch) -> None:
        self.entries: list[Entry] = []
        self.uses: dict[int, list[tuple[int, Entry, int]]] = {}
        """Each space's: by the entry's place on the tape, the entry, and the array's number."""
        self.watch = watch(allocator, self)
        self.seen: set[int] = set()
        """Spaces that were used, though perhaps by no entry."""
        self.is_paused = False
        self._thread: int | None = None
        self._outer: scopes.Observer | None = None
        self._recording = 0
        self._after: list[Callable[[], None]] = []
        self._changes: set[Place] = set()

    def start(self) -> None:
        if self._thread is not None:
            raise GradientError("the tape is recording already: end that `with` block first")
        fusing.engine()()
        thread = scopes.local.thread
        self._outer, self._recording, self._thread = (
            thread.observer,
            thread.recording,
            threading.get_ident(),
        )
        submitter.observe(self)

    def stop(self) -> None:
        submitter.observe(self._outer)
        self._thread = self._outer = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        was_paused, self.is_paused = self.is_paused, True
        try:
            yield
        finally:
            self.is_paused = was_paused

    def line(self) -> str:
        frame = sys._getframe(1)
        while (
            frame.f_back
            and (name := frame.f_code.co_filename).startswith(self.libraries)
            and not name.startswith(_SUITE)
        ):
            frame = frame.f_back
        return f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def note(self, entry: Entry) -> None:
        entry.line = self.line()
        self._append(entry)
        self._changes.clear()

    def _append(self, entry: Entry) -> None:
        for number, place in enumerate(entry.places):
            self.uses.setdefault(place.space, []).append((len(self.entries), entry, number))
        self.entries.append(entry)

    def _follows(self) -> bool:
        """A task's own work is the task's, and a graph that is being recorded runs nothing."""
        thread = scopes.local.thread
        is_own = thread.recording <= self._recording and all(x.is_block for x in thread.scopes)
        return is_own and not self.is_paused

    def tape(self) -> scopes.OperationTape | None:
        return self if self._follows() else self._outer.tape() if self._outer else None

    def before_command(
        self, queue: QueueBase, plan: Plan, accesses: Sequence[Access], command: Command | None
    ) -> bool:
        if accesses and self._follows():
            with self.paused():
                self._note_command(cast(Queue, queue), plan, accesses, command)
        return self._outer is not None and self._outer.before_command(
            queue, plan, accesses, command
        )

    def after_command(self, submission: Submission) -> None:
        if self._outer is not None:
            self._outer.after_command(submission)
        if self._after and self._follows():
            steps, self._after = self._after, []
            with self.paused():
                for step in steps:
                    step()

    def before_host_access(self, access: Access | None = None) -> None:
        if self._outer is not None:
            self._outer.before_host_access(access)
        if access is not None:
            self._note_read(access.view)

    def before_read(self, view: View) -> None:
        if self._outer is not None:
            self._outer.before_read(view)
        self._note_read(view)

    def _note_read(self, view: View) -> None:
        if view.dtype.kind not in "biu" and self._follows() and not scopes.local.thread.is_showing:
            self.note(Read([self.watch.place(view)]))

    def written(self, view: View) -> None:
        """Some thread is submitting a command that writes watched memory."""
        if (
            self._thread != threading.get_ident()
            and (place := self.watch.place(view)) not in self._changes
        ):
            self.watch.spoil(place, line := self.line())
            (change := Changed(place)).line = line
            self._append(change)
            self._changes.add(place)

    def shared(self, storage: Storage) -> None:
        with self.paused():
            self.watch.share(storage)

    def check_shared(
        self, queue: Queue, views: Sequence[View], places: Sequence[Place]
    ) -> list[tuple[View, Place]]:
        """Note that others may have changed some arrays, and give all that are to be remembered."""
        found = self.watch.compare(queue, places)
        for _, place, differs in found:
            self.note(Changed(place, differs))
        return [*((view, place) for view, place, _ in found), *zip(views, places, strict=True)]

    def _note_command(
        self, queue: Queue, plan: Plan, accesses: Sequence[Access], command: Command | None
    ) -> None:
        watch, views = self.watch, [view._as(View, 0) for view, _ in accesses]
        places = [watch.place(view) for view in views]
        reads, writes = (
            frozenset([n for n, x in enumerate(accesses) if x.mode & mode])
            for mode in (Mode.READ, Mode.WRITE)
        )
        self._after = []
        if any(map(watch.is_shared, places)):
            shared = self.check_shared(queue, views, places)
            self._after.append(lambda: watch.remember(queue, shared))
        step, stored = Step(places, reads, writes), [view._span for view in views]
        rule = getattr(getattr(command, "kernel", command), "rule", None)
        if rule is not None and isinstance(command, KernelLaunch | NativeLaunch | Task):
            ruled = Ruled(queue, step, plan.name, _users_rule(queue, rule, command))
            self.keep(ruled, queue, views, reads)
            self._after.append(lambda: self.keep(ruled, queue, views, writes - reads))
            self.note(ruled)
        elif isinstance(command, Copy | Fill):
            self.note(Overwritten(queue, places[::-1]))
        elif isinstance(command, KernelLaunch) and (found := _derivative(command, queue, places)):
            self.note(launched := Launched(queue, step, found))
            loaded, stored = found.footprints
            for n in found.reads:
                launched.values[n] = watch.keep(queue, views[n], places[n], loaded[n])
        else:
            if isinstance(command, Task) and command.kind != "native":
                self.note(Read([places[n] for n in reads if places[n].is_inexact]))
            self.note(Opaque(step, *_without_derivative(plan, command)))
        for number in writes:
            watch.before_write(places[number], stored[number])

    def keep(self, entry: Ruled, queue: Queue, views: Sequence[View], numbers: Numbers) -> None:
        for n in numbers:
            entry.values[n] = self.watch.keep(queue, views[n], entry.places[n], views[n]._span)

    def operation(
        self,
        name: str,
        inputs: Sequence[Any],
        compute: Callable[[], Any],
        pull_back: PullBack | None,
        saved: Numbers,
    ) -> Any:
        """Note as one step all that makes some new arrays. They are numbered after the inputs."""
        with self.paused():
            queue, watch = inputs[0].queue, self.watch
            places, reads = list(map(watch.place, inputs)), frozenset(range(len(inputs)))
            watch.remember(queue, self.check_shared(queue, inputs, places))
            self.seen.update(place.space for place in places)
            result = compute()
            views = [*inputs, *(result if isinstance(result, tuple | list) else [result])]
            places += map(watch.place, views[len(inputs) :])
            writes = frozenset(range(len(inputs), len(views)))
            if pull_back is None:
                self.note(
                    Opaque(Step(places, reads, writes), name, f"write it as a kernel, {_DETACH}")
                )
            elif any(places[n].is_inexact for n in writes):
                entry = Ruled(queue, Step(places, reads, writes), name, pull_back, Allocator())
                self.note(entry)
                self.keep(entry, queue, views, saved)
        return result

    def note_gradients(self, ends: Sequence[View], gradients: Sequence[View]) -> None:
        """Note that gradients from this tape depend on its outputs and sources."""
        if self._thread == threading.get_ident():
            places = [self.watch.place(view) for view in (*ends, *gradients)]
            reads, writes = frozenset(range(len(ends))), frozenset(range(len(ends), len(places)))
            remedy = f"a tape takes only first derivatives, {_DETACH}"
            self.note(Opaque(Step(places, reads, writes), "a gradient", remedy))

    def constant(self, view: View, compute: Callable[[], Any]) -> Any:
        """Have a function make a new array of a view's values, and note no step."""
        self.seen.add(self.watch.place(view).space)
        with self.paused():
            outer = self.tape()
            return outer.constant(view, compute) if outer else compute()


def _derivative(launch: KernelLaunch, queue: Queue, places: Sequence[Place]) -> Derivative | None:
    kernel, signature = launch.kernel, launch.call.code.compiled.signature
    if not isinstance(kernel, Kernel) or signature.local_size or signature.tile_shape:
        return None
    slots = memoryview(launch.call.slots).cast("q").tolist()
    for slot, place in zip(launch.slots, places, strict=True):
        slots[slot] = (place.space << 64) + place.address
    target = queue._device_context.device.target
    return Derivative(
        kernel, signature, target, slots, options_of(kernel), changing_globals(kernel)
    )


def _users_rule(
    queue: Queue, rule: Callable[..., Any], command: KernelLaunch | NativeLaunch | Task
) -> UsersRule:
    """The command's accesses are in the order of its arguments."""
    numbers, constants = itertools.count(), 0
    names: Sequence[str] = ()
    if isinstance(command, KernelLaunch):
        constants = (command.binding or command.kernel).constants >> bool(command.call.size)
        names = command.binding.names if command.binding else ()

    def hole(value: object) -> object:
        return Hole(next(numbers)) if foreign.is_array(value, queue._device_context) else value

    arguments = [
        x if constants >> n & 1 else mapped(x, hole) for n, x in enumerate(command.arguments)
    ]
    if next(numbers) != len(command.accesses):
        raise GradientError(
            f"the adjoint of {command.name} cannot be matched with its arrays: pass each of them, "
            "and each tuple of them, once"
        )
    return UsersRule(rule, arguments, names)


def _without_derivative(plan: Plan, command: Command | None) -> tuple[str, str]:
    if isinstance(command, Task):
        return f"the {plan.name}", f"pass it adjoint=, {_DETACH}"
    if isinstance(command, NativeLaunch):
        return f"the native kernel {plan.name}", f"give it a rule with its .adjoint, {_DETACH}"
    if not isinstance(command, KernelLaunch):
        return "a graph's launch", "submit its commands themselves inside the tape"
    if not isinstance(command.kernel, Kernel):
        return f"the reverse pass {plan.name}", "a tape takes only first derivatives of kernels"
    kind = "a tile" if command.call.code.compiled.signature.tile_shape else "an ND-range"
    return f"{plan.name}, {kind} kernel,", f"give it a rule with @{plan.name}.adjoint, {_DETACH}"
