"""The launches of a batch's plan, and what becomes of its arrays if one of those raises."""

from __future__ import annotations

from typing import NamedTuple

from crossqueue.errors import DependencyError, OutOfMemoryError, UnsupportedError
from crossqueue.language.kernel import Kernel
from crossqueue.runtime import _native
from crossqueue.runtime._native import BatchBase, Binding, Formula, KernelCall, Storage, View
from crossqueue.runtime.fusion.plans import planned
from crossqueue.runtime.fusion.steps import Step, name_of
from crossqueue.runtime.scheduling.submitter import Submitter
from crossqueue.runtime.support import trace

COPY = "copy"
"""The name of a formula that changes nothing."""


class Launch(NamedTuple):
    """A user's launch, with its code and its scalars as they were at the call."""

    size: int | tuple[int, ...]
    kernel: Kernel
    binding: Binding | None
    call: KernelCall
    modes: list[tuple[int, int]]
    hidden: tuple[int, ...] | None

    def is_outdated(self) -> bool:
        return bool(self.call.code.outdated()) or self.call.code.hidden_slots() != self.hidden


class _Lost(NamedTuple):
    """Stands for the commands that were to write a storage, and never ran."""

    cause: str

    def settle(self, storage: Storage) -> None:
        # As with any spoilt data, it says so once. A result with no memory must go on saying so.
        if storage.block is not None:
            storage.deferred = None
        raise DependencyError(
            f"the array was never computed, or updated, since its fused commands met {self.cause}"
        )


def run(batch: BatchBase, queue: Submitter) -> None:
    """Submit all that can be, and then raise the first error."""
    memories, errors = batch.memories, list[BaseException]()
    held, dropped = batch.held()
    memories |= held
    spoilt, steps = set(memories), []
    try:
        if not queue._records and queue._first.capturing():
            raise UnsupportedError(
                "the queue's stream began to be captured inside a `fuse` block, whose earlier "
                "commands would be captured too: begin the capture outside the block"
            )
        commands = tuple(batch.nodes[: _allocate(batch, held, errors)])
        outdated = tuple([n for n, launch in batch.launches.items() if launch.is_outdated()])
        steps = planned(commands, dropped, outdated, queue._device_context.device)[::-1]
        spoilt = {n for n, storage in held.items() if storage.block is None} if errors else set()
        while steps:
            step = steps[-1]
            if spoilt & step.memories or not _try(batch, queue, step, outdated, errors):
                spoilt |= step.writes
            for number in steps.pop().last_uses - spoilt:
                if number in memories:
                    memories.pop(number).deferred = None
    except BaseException as error:
        errors.insert(0, error)
    for step in steps:
        spoilt |= step.writes
    lost = _Lost(f"{type(errors[0]).__name__}: {errors[0]}") if errors else None
    for number, storage in memories.items():
        storage.deferred = lost if number in spoilt else None
    if errors:
        raise errors.pop(0)


def _allocate(batch: BatchBase, held: dict[int, Storage], errors: list[BaseException]) -> int:
    """Give the results their memory, and count the commands before the first that gets none.

    Only those would have run, had none been deferred.
    """
    for number, storage in held.items():
        try:
            _native.keep_promise(storage)
        except OutOfMemoryError as error:
            errors.append(error)
            return batch.promises[number][2]
    return len(batch.nodes)


def _try(
    batch: BatchBase,
    queue: Submitter,
    step: Step,
    outdated: tuple[int, ...],
    errors: list[BaseException],
) -> bool:
    try:
        for number in step.memories:
            if number not in batch.memories:
                batch.memories[number] = queue.empty(batch.promises[number][1], "uint8")._storage
        if trace.enabled and step.code is not None:
            names = [name_of(node) for _, node in step.members]
            with trace.span(step.code.name, "fusion", commands=names):
                _launch(batch, queue, step, outdated)
        else:
            _launch(batch, queue, step, outdated)
    except Exception as error:
        errors.append(error)
        return False
    return True


def _launch(batch: BatchBase, queue: Submitter, step: Step, outdated: tuple[int, ...]) -> None:
    arguments = batch.bound(step.arguments)
    number, (work, _, _) = step.members[-1]
    if isinstance(step.code, Kernel):
        queue.parallel_for(step.size, step.code, *arguments)
    elif isinstance(work, Formula):
        if work.name == COPY:
            queue.copy(*arguments)
        else:
            work(queue, tuple(arguments[1:]), arguments[0])
    elif step.passes is not None:
        step.passes(queue, step.code, *arguments)
    elif (action := batch.launches[number]).binding is None and number not in outdated:
        queue.parallel_for(action.size, action.kernel, *arguments)
    else:
        views = (argument for argument in arguments if isinstance(argument, View))
        arrays = [(slot, next(views), mode) for slot, mode in action.modes]
        launch = action.size, action.kernel, tuple(arguments), action.binding
        queue._submit_launch(*launch, action.call.moved(arrays), arrays, None)
