"""Loads, stores, atomics, and cp.async with its groups."""

import numpy as np

from .arithmetic import INTEGERS
from .memory import WINDOWS
from .parsing import TYPES, EmulationError
from .synchronization import mbarriers_at

ATOMICS = INTEGERS | {"exch": lambda old, new: new, "cas": lambda a, b, c: np.where(a == b, c, a)}


def _load(i):
    [kind], (targets, address), space = i.types, i.operands, i.has(*WINDOWS)
    dtype, targets = TYPES[kind], np.atleast_1d(targets)

    def execute(w, lanes):
        values = np.zeros((32, len(targets)), dtype)
        values[lanes] = w.memory.load(w.address(address, space)[lanes], values[0].nbytes).view(
            dtype
        )
        w.put(targets, kind, values.T, lanes)

    return execute


def _store(i):
    [kind], (address, sources), space = i.types, i.operands, i.has(*WINDOWS)
    sources = np.atleast_1d(sources)

    def execute(w, lanes):
        rows = np.ascontiguousarray(w.get(sources, kind).T[lanes]).view("u1")
        w.memory.store(w.address(address, space)[lanes], rows)

    return execute


def _atomic(i):
    [kind], combine, space = i.types, ATOMICS[i.has(*ATOMICS)], i.has(*WINDOWS)
    target, address, *sources = i.operands if i.name == "atom" else (0, *i.operands)

    def execute(w, lanes):
        addresses, values = w.address(address, space), [w.get(each, kind).T for each in sources]
        old = np.zeros_like(values[0], order="C")
        for lane in np.flatnonzero(lanes):
            one = slice(lane, lane + 1)
            old[one] = w.memory.load(addresses[one], old[one].nbytes).view(old.dtype)
            new = combine(old[one], *(each[one] for each in values))
            w.memory.store(addresses[one], np.array(new).reshape(1, -1).view("u1"))
        w.put(target, kind, old.T, lanes)

    return execute


def _copy(i):
    target, source, amount, *rest = i.operands[: -1 if "L2::cache_hint" in i.modifiers else None]

    def execute(w, lanes):
        size, targets = w.scalar(amount, lanes), w.address(target, "shared")
        sources, counts = w.address(source, "global"), w.get((*rest, amount)[0], "u32")
        if size not in ((16,) if i.has("cg") else (4, 8, 16)) or counts[lanes].max() > size:
            raise EmulationError(f"cannot copy {counts[lanes].max()} bytes of {size}")
        rows = np.zeros((32, size), "u1")
        for count in set(counts[lanes].tolist()) - {0}:
            which = lanes & (counts == count)
            rows[which, :count] = w.memory.load(sources[which], count, size)
        w.memory.spoil(targets[lanes], size)
        w.copies.add(lanes, lambda due: w.memory.store(targets[due], rows[due]))

    return execute


def _arrive_after_copies(i):
    def execute(w, lanes):
        copies = list(w.copies.copies)
        for barrier, which in mbarriers_at(w, i.operands[0], i.has("shared"), lanes):
            barrier.pending += 0 if i.has("noinc") else int(which.sum())

            def land(barrier=barrier, which=which):
                w.copies.finish(copies, which)
                barrier.update(arrivals=int(which.sum()))

            barrier.landings.append(land)

    return execute


def _group(i):
    def execute(w, lanes):
        groups = w.stores if i.has("bulk") else w.copies
        if not i.has("wait_group"):
            groups.committed += lanes
        if not i.has("commit_group"):
            kept = w.scalar(i.operands[0], lanes) if i.operands else 0
            groups.finish(groups.copies, lanes, groups.committed - kept)

    return execute


DECODERS = {
    "ld": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "cp.async.ca": _copy,
    "cp.async.cg": _copy,
    "cp.async.mbarrier.arrive": _arrive_after_copies,
    **{f"cp.async.{name}": _group for name in ("commit_group", "wait_group", "wait_all")},
    **{f"cp.async.bulk.{name}": _group for name in ("commit_group", "wait_group")},
}
