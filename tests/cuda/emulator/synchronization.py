"""Barriers, mbarriers, and exchanges between the lanes of a warp."""

from dataclasses import dataclass, field

import numpy as np

from .arithmetic import INTEGERS
from .memory import SHARED
from .parsing import EmulationError
from .warps import LANES


@dataclass
class Mbarrier:
    address: int
    count: int
    pending: int
    bytes_due: int = 0
    phase: int = 0
    landings: list = field(default_factory=list, repr=False)

    def update(self, arrivals=0, expected=0):
        self.pending -= arrivals
        self.bytes_due += expected
        if self.pending < 0 or abs(self.bytes_due) >= 2**20:
            raise EmulationError(f"too many arrivals or bytes: {self}")
        if self.pending == self.bytes_due == 0:
            self.pending, self.phase = self.count, self.phase + 1

    def has_passed(self, parity):
        """Land no more copies than it takes to end the phase."""
        while self.phase % 2 == parity and self.landings:
            self.landings.pop(0)()
        return self.phase % 2 != parity


def mbarriers_at(w, operand, space, lanes):
    """Give each mbarrier that the lanes name, with those that name it."""
    addresses = w.address(operand, space) - SHARED
    for address in sorted(set(addresses[lanes].tolist())):
        if address not in w.block.mbarriers:
            raise EmulationError(f"no mbarrier has been initialised at shared address {address}")
        yield w.block.mbarriers[address], lanes & (addresses == address)


def _initialise(i):
    def execute(w, lanes):
        addresses = w.address(i.operands[0], i.has("shared"))[lanes]
        w.memory.spoil(addresses, 8)
        counts = w.get(i.operands[1], "u32")[lanes].tolist()
        for address, count in zip((addresses - SHARED).tolist(), counts, strict=True):
            w.block.mbarriers[address] = Mbarrier(address, count, count)

    return execute


def _invalidate(i):
    def execute(w, lanes):
        for barrier, _ in mbarriers_at(w, i.operands[0], i.has("shared"), lanes):
            del w.block.mbarriers[barrier.address]

    return execute


def _arrive(i):
    arrives, expects = bool(i.has("arrive")), i.has("expect_tx")
    state, address, *amount = i.operands if arrives else (0, *i.operands)

    def execute(w, lanes):
        amounts = w.get(amount[0], "u32").tolist() if amount else [1] * 32
        for barrier, which in mbarriers_at(w, address, i.has("shared"), lanes):
            w.put(state, "s64", np.full(32, barrier.phase), which)
            for lane in np.flatnonzero(which):
                barrier.update(*((arrives, amounts[lane]) if expects else (amounts[lane], 0)))

    return execute


def _poll(i):
    target, address, phase = i.operands[:3]

    def execute(w, lanes):
        parities, failed = w.get(phase, "u32") & 1, []
        for barrier, which in mbarriers_at(w, address, i.has("shared"), lanes):
            for parity in set(parities[which].tolist()):
                passed = barrier.has_passed(parity)
                w.put(target, "pred", np.full(32, passed), which & (parities == parity))
                failed += [] if passed else [(barrier, parity, barrier.phase)]
        # One failure may be a peek. The same one again is a spin, which gives way to other warps.
        before, w.failed_poll[i] = w.failed_poll.get(i), failed
        if failed and failed == before:
            return lambda: any(barrier.has_passed(parity) for barrier, parity, _ in failed)

    return execute


def _barrier(i):
    def execute(w, lanes):
        name, *count = (w.scalar(each, lanes) for each in i.operands)
        if name > 15 or any(each % 32 for each in count):
            raise EmulationError(f"there is no barrier {name} for {count or 'all'} threads")
        barriers = w.block.barriers
        arrived = barriers[name]
        arrived[w] = arrived.get(w, False) | lanes

        def is_open():
            if barriers[name] is arrived:
                whole = {each for each, here in arrived.items() if not (each.alive & ~here).any()}
                live = {each for each in w.block.warps if each.paths}
                if 32 * len(whole) >= count[0] if count else whole >= live:
                    barriers[name] = {}
            return barriers[name] is not arrived

        return None if is_open() or i.has("arrive") else is_open

    return execute


def _warp_barrier(i):
    def execute(w, lanes):
        mask = w.scalar(i.operands[0], lanes)
        visits = w.meetings[mask] = w.meetings.get(mask, 0) + lanes
        turn, members = visits[lanes].max(), mask >> LANES & 1 == 1
        return lambda: (w.meetings[mask][members & w.alive] >= turn).all()

    return execute


def _shuffle(i):
    targets, value, other, limits, _ = i.operands
    target, valid = targets if isinstance(targets, list) else (targets, 0)
    mode = i.has("up", "down", "bfly", "idx")

    def execute(w, lanes):
        b, c = w.get(other, "s32") & 31, w.get(limits, "s32")
        segment = c >> 8 & 31
        first = LANES & segment
        last = first | c & 31 & ~segment
        sources = {"up": LANES - b, "down": LANES + b, "bfly": LANES ^ b}
        source = sources.get(mode, first | b & ~segment)
        inside = source >= last if mode == "up" else source <= last
        w.put(target, "b32", w.get(value, "b32")[np.where(inside, source, LANES)], lanes)
        w.put(valid, "pred", inside, lanes)

    return execute


def _reduce(i):
    (target, source, mask), [kind] = i.operands, i.types

    def execute(w, lanes):
        members = lanes & (w.get(mask, "u32")[:, None] >> LANES & 1 == 1)
        if i.name == "redux":
            values, combine = w.get(source, kind), INTEGERS[i.has(*INTEGERS)]
            results = [combine.reduce(values[row]) if row.any() else 0 for row in members]
        else:
            votes = members & w.get(source, "pred")
            outcomes = {"all": (votes == members).all(axis=1), "any": votes.any(axis=1)}
            results = outcomes.get(i.has(*outcomes), votes @ 2**LANES)
        w.put(target, kind, np.array(results), lanes)

    return execute


def _elect(i):
    def execute(w, lanes):
        w.put(i.operands[0][0], "b32", np.full(32, lanes.argmax()), lanes)
        w.put(i.operands[0][1], "pred", lanes.argmax() == LANES, lanes)

    return execute


DECODERS = {
    **{
        f"{a}{b}.{c}": _barrier
        for a in ("bar", "barrier")
        for b in ("", ".cta")
        for c in ("sync", "arrive")
    },
    "bar.warp.sync": _warp_barrier,
    "mbarrier.init": _initialise,
    "mbarrier.inval": _invalidate,
    "mbarrier.arrive": _arrive,
    "mbarrier.expect_tx": _arrive,
    "mbarrier.try_wait": _poll,
    "mbarrier.test_wait": _poll,
    "shfl.sync": _shuffle,
    "vote.sync": _reduce,
    "redux.sync": _reduce,
    "elect.sync": _elect,
}
