"""The language's intrinsics, for the launch that this thread is running.

Each has the name and the parameters of the function in `crossqueue.language` that it stands for,
after a first one that says where it was called.
"""

import operator
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from crossqueue import language
from crossqueue.compiler.target import Target
from crossqueue.debug import arithmetic, groups, tiles
from crossqueue.debug.arithmetic import Fault
from crossqueue.debug.groups import GroupCursor, Meeting, Request
from crossqueue.debug.memory import CheckedArray, caller
from crossqueue.debug.ndarrays import KernelArray, contents
from crossqueue.debug.ordering import Ordering, Step, Turn
from crossqueue.debug.races import History
from crossqueue.dtypes import DType, as_array_dtype
from crossqueue.language import lending
from crossqueue.language.tiles import overlap


@dataclass(frozen=True, eq=False)
class Declaration:
    """One place in the inlined kernel that makes a local or private array."""

    name: str


class Running(GroupCursor):
    """The state of a launch, which is lent to the language while it runs."""

    def __init__(
        self,
        target: Target,
        local_size: tuple[int, ...],
        misfits: set[tuple[object, str]],
        is_tiled: bool = False,
    ) -> None:
        self.is_tiled = is_tiled
        self.misfits = misfits
        self.target = target
        self.local_size = local_size
        self.local_arrays: dict[Declaration, CheckedArray] = {}
        self.ordering = Ordering()

    def go_on_in(self, turn: Turn) -> None:
        self.turn = turn
        if self.local_size:
            self.member.turn = turn

    def subgroup_size(self) -> int:
        return self.target.subgroup_size

    def subgroup_lane(self) -> int:
        return self.member.flat % self.target.subgroup_size

    def load(self, array: CheckedArray, origin: Any, shape: Any, fill: Any) -> KernelArray:
        tile = np.full(shape, tiles.converted(contents(fill), array.dtype))
        there, here = overlap(array.shape, _origin(origin), tile.shape)
        tile[(None,) * (array.ndim - tile.ndim) + (...,)][here] = array.read_part(there, caller())
        return KernelArray(tile, "array", None)

    def store(self, array: CheckedArray, origin: Any, value: Any) -> None:
        tile = tiles.converted(contents(value), array.dtype)
        there, here = overlap(array.shape, _origin(origin), tile.shape)
        array.write_part(there, tile[(None,) * (array.ndim - tile.ndim) + (...,)][here], caller())

    def extern(self, function: Any, *arguments: Any) -> None:
        raise Fault(f"the debug backend cannot call {function.name}: {_NATIVE_REMEDY}")

    def asm(self, *arguments: Any) -> None:
        raise Fault(f"the debug backend cannot run assembly: {_NATIVE_REMEDY}")


def _origin(given: Any) -> list[int]:
    return list(map(int, contents(given if isinstance(given, tuple | list) else (given,))))


_NATIVE_REMEDY = "give it Python in a branch under `if xq.target.debug`"

_running: Callable[[], Running] = lending.lent

# Kernels on other threads may update the same element.
atomic_lock = threading.Lock()
os.register_at_fork(after_in_child=atomic_lock._at_fork_reinit)  # type: ignore[attr-defined]


def start_loop(depth: int) -> None:
    """Begin to count the passes of a loop that has a meeting in it."""
    _running().member.passes[depth:] = [0]


def count_pass(depth: int) -> None:
    _running().member.passes[depth] += 1


def _unwritten(declaration: Declaration, shape: Any, dtype: Any, space: str) -> CheckedArray:
    data = np.zeros(shape, as_array_dtype(dtype))
    array = KernelArray(data, declaration.name, _running())
    array.watch(History(), data.itemsize, space)
    return array


def local_array(declaration: Declaration, shape: Any, dtype: Any) -> CheckedArray:
    arrays = _running().local_arrays
    if declaration not in arrays:
        arrays[declaration] = _unwritten(declaration, shape, dtype, "local")
    return arrays[declaration]


def private_array(declaration: Declaration, shape: Any, dtype: Any) -> CheckedArray:
    return _unwritten(declaration, shape, dtype, "private")


def _word(given: str) -> str:
    return given.strip().lower()


def _access(
    site: str,
    array: CheckedArray,
    index: Any,
    step: Step,
    combine: Callable[..., Any],
    *operands: Any,
) -> Any:
    """Make an atomic access. `combine` gives the element's new value, or None to leave it."""
    running = _running()
    wrote = False

    def replacement(old: Any, *given: Any) -> Any:
        nonlocal wrote
        new = combine(old, *given)
        wrote = new is not None
        return new if wrote else old

    running.ordering.step = Step(*map(_word, step))
    with atomic_lock:
        old = array.atomically(site, index, replacement, *operands)
    running.go_on_in(running.ordering.finish_step(running.turn, wrote))
    running.ordering.step = Step()
    return old


def _atomic(combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda site, array, index, value, *, order="relaxed", scope="device": _access(
        site, array, index, Step("update", order, scope), combine, value
    )


def atomic_load(
    site: str, array: CheckedArray, index: Any, *, order: str = "relaxed", scope: str = "device"
) -> Any:
    return _access(site, array, index, Step("load", order, scope), lambda old: None)


def atomic_store(
    site: str,
    array: CheckedArray,
    index: Any,
    value: Any,
    *,
    order: str = "relaxed",
    scope: str = "device",
) -> None:
    _access(site, array, index, Step("store", order, scope), lambda old, new: new, value)


def atomic_compare_exchange(
    site: str,
    array: CheckedArray,
    index: Any,
    expected: Any,
    value: Any,
    *,
    order: str = "relaxed",
    scope: str = "device",
) -> Any:
    def choose(old: Any, expected: Any, new: Any) -> Any:
        return new if old.tobytes() == expected.tobytes() else None

    return _access(site, array, index, Step("update", order, scope), choose, expected, value)


def fence(site: str, scope: str = "device", *, order: str = "seq_cst") -> None:
    running = _running()
    running.go_on_in(running.ordering.fence(running.turn, _word(order), _word(scope)))


def in_one_type(fold: Callable[..., Request], dtype: DType, weak: bool) -> Callable[..., Request]:
    """Have each item give its value to a fold in the type that they all promote to."""
    convert = arithmetic.conversion(dtype, weak)
    return lambda meeting, value, *rest, **named: fold(meeting, convert(value), *rest, **named)


def barrier(meeting: Meeting) -> Request:
    return Request(meeting, None)


def group_reduce(meeting: Meeting, value: Any, op: str = "sum") -> Request:
    return Request(meeting, lambda each: groups.running(each, op, True)[-1:] * len(each), value)


def group_scan(meeting: Meeting, value: Any, op: str = "sum", inclusive: bool = True) -> Request:
    return Request(meeting, lambda each: groups.running(each, op, inclusive), value)


def group_broadcast(meeting: Meeting, value: Any, local_id: Any = 0) -> Request:
    source = groups.flat_index(local_id, _running().local_size)
    return Request(meeting, groups.exchanged, (value, source))


def subgroup_shuffle(meeting: Meeting, value: Any, lane: Any) -> Request:
    return Request(meeting, groups.exchanged, (value, int(lane)))


def subgroup_shuffle_xor(meeting: Meeting, value: Any, mask: Any) -> Request:
    return subgroup_shuffle(meeting, value, _running().subgroup_lane() ^ int(mask))


def subgroup_shuffle_up(meeting: Meeting, value: Any, delta: Any) -> Request:
    return subgroup_shuffle(meeting, value, _running().subgroup_lane() - int(delta))


def subgroup_shuffle_down(meeting: Meeting, value: Any, delta: Any) -> Request:
    return subgroup_shuffle(meeting, value, _running().subgroup_lane() + int(delta))


def subgroup_ballot(meeting: Meeting, condition: Any) -> Request:
    return Request(meeting, groups.ballot, condition)


def subgroup_any(meeting: Meeting, condition: Any) -> Request:
    return Request(meeting, lambda each: [any(each)] * len(each), condition)


def subgroup_all(meeting: Meeting, condition: Any) -> Request:
    return Request(meeting, lambda each: [all(each)] * len(each), condition)


DECLARATIONS: dict[object, Callable[..., Any]] = {
    language.local_array: local_array,
    language.private_array: private_array,
}

ATOMICS: dict[object, Callable[..., Any]] = {
    language.atomic_add: _atomic(operator.add),
    language.atomic_min: _atomic(np.minimum),
    language.atomic_max: _atomic(np.maximum),
    language.atomic_and: _atomic(operator.and_),
    language.atomic_or: _atomic(operator.or_),
    language.atomic_xor: _atomic(operator.xor),
    language.atomic_exchange: _atomic(lambda old, new: new),
    language.atomic_compare_exchange: atomic_compare_exchange,
    language.atomic_load: atomic_load,
    language.atomic_store: atomic_store,
    language.fence: fence,
}

MEETINGS: dict[object, Callable[..., Request]] = {
    language.barrier: barrier,
    language.group_reduce: group_reduce,
    language.group_scan: group_scan,
    language.group_broadcast: group_broadcast,
    language.subgroup_shuffle: subgroup_shuffle,
    language.subgroup_shuffle_xor: subgroup_shuffle_xor,
    language.subgroup_shuffle_up: subgroup_shuffle_up,
    language.subgroup_shuffle_down: subgroup_shuffle_down,
    language.subgroup_reduce: group_reduce,
    language.subgroup_scan: group_scan,
    language.subgroup_ballot: subgroup_ballot,
    language.subgroup_any: subgroup_any,
    language.subgroup_all: subgroup_all,
}
