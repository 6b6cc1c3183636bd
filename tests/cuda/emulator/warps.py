"""Registers, divergence and scheduling.

A decoder turns an instruction into a function of a warp and a mask of lanes. If those lanes must
then wait, that function returns a condition, which the scheduler polls.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from .memory import WINDOWS
from .parsing import LOCAL_STRIDE, SPECIALS, TYPES, EmulationError

LANES = np.arange(32)
ALL = np.ones(32, bool)
MAX_JUMPS = 1_000_000
ALIGNED = {"ldmatrix", "stmatrix", "mma", "wgmma"}
MASKED = {"shfl", "vote", "redux", "elect"}
# Any other modifier is refused, since to ignore it could give a wrong answer.
MODIFIERS = re.compile(
    r"r[nzmp]i?|rna|ftz|sat|satfinite|relu|approx|full|NaN|lo|hi|wide|[lr]|wrap|clamp|ls|hs|"
    r"(eq|ne|lt|le|gt|ge)u?|num|nan|and|or|xor|add|min|max|exch|cas|noftz|to|v[248]|x[124]|"
    r"global|shared(::\w+)?|local|param(::entry)?|const|nc|c[agsv]|volatile|relaxed|acquire|"
    r"release|acq_rel|cta|gpu|sys|L[12]::\w+|sync|aligned|warp|idx|up|down|bfly|all|any|ballot|"
    r"m\d+n\d+(k\d+)?|row|col|trans|async|bulk|tensor|tile|[1-5]d|read|noinc|parity|"
    r"mbarrier(::complete_tx::bytes)?|(bulk|commit|wait)_group|wait_all|init|inval|arrive|"
    r"expect_tx|(try|test)_wait|fence|mma_async"
)
IGNORED = {"fence", "membar", "prefetch", "setmaxnreg", "nanosleep"}


@dataclass(eq=False)
class Path:
    """Lanes of a warp that are at one instruction."""

    counter: int
    lanes: np.ndarray
    condition: object = None
    waits_at: object = None


class Groups:
    """A warp's asynchronous copies of one kind. Each thread commits its own groups."""

    def __init__(self):
        self.committed, self.copies = np.zeros(32, int), []

    def add(self, lanes, finish):
        self.copies.append((lanes.copy(), self.committed.copy(), finish))

    def finish(self, copies, lanes, before=np.inf):
        for unfinished, group, finish in copies:
            if (due := unfinished & lanes & (group < before)).any():
                finish(due)
                unfinished &= ~due
        self.copies = [each for each in self.copies if each[0].any()]


class Warp:
    def __init__(self, block, index, grid, threads):
        self.block, self.memory, self.index = block, block.memory, index
        thread = 32 * index + LANES
        file = np.repeat(np.array(block.kernel.initial, "u8")[:, None], 32, axis=1)
        self.views = {k: file.view(t)[:, :: 8 // t.itemsize] for k, t in TYPES.items()}
        values = [0, LANES, index, 2**LANES - 1, thread, 0, 0, threads, 1, 1]
        for slot, value in zip(
            range(len(SPECIALS)), [*values, block.index, 0, 0, grid, 1, 1], strict=True
        ):
            file[slot] = value
        self.views["s64"][block.kernel.local_symbols] += thread * LOCAL_STRIDE
        self.alive = thread < threads
        self.paths, self.jumps = [Path(0, self.alive.copy())], 0
        self.copies, self.stores = Groups(), Groups()
        self.failed_poll = {}  # By instruction.
        self.meetings = {}  # How often each lane has come to bar.warp.sync, by mask.
        # The checks of wgmmas, the count of those at each commit, and the last to write each slot.
        self.products, self.product_groups, self.in_flight = [], [], {}

    def get(self, slot, kind):
        """Read a register as 32 lanes, or a list of them as rows. The result may be a view."""
        if kind == "pred":
            return self.views[kind][slot] != 0 if slot >= 0 else self.views[kind][~slot] == 0
        if kind.endswith("x2"):
            half = TYPES[kind[:-2]]
            return self.views[f"b{16 * half.itemsize}"][slot].copy().view(half).reshape(32, 2).T
        return self.views[kind][slot]

    def put(self, slot, kind, value, lanes):
        if kind.endswith("x2"):
            kind = f"b{16 * value.itemsize}"
            value = np.ascontiguousarray(value.T).view(TYPES[kind])[:, 0]
        elif kind[1:] in ("8", "16", "32") and kind[0] in "bus":
            # A register may be wider than the instruction's type, and the value is then extended.
            value, kind = value.astype(TYPES[kind], copy=False), "s64"
        view = self.views[kind]
        view[slot] = (
            value if lanes is ALL else np.where(lanes, value.astype(view.dtype), view[slot])
        )

    def scalar(self, slot, lanes, kind="u32"):
        values = self.views[kind][slot][lanes]
        if (values != values[0]).any():
            raise EmulationError(f"an operand must be the same in all lanes, but is {values}")
        return int(values[0])

    def address(self, operand, space):
        """Give each lane's generic address."""
        addresses = self.views["s64"][operand.slot] + operand.offset
        return (addresses & 0xFFFFFFFF) + WINDOWS[space] if space in WINDOWS else addresses

    def advance(self):
        """Run until every lane waits or has left, and say whether any moved."""
        moved = False
        while True:
            ready = {}
            for path in list(self.paths):
                if path.condition and not self._blamed(path.waits_at, path.condition):
                    continue
                path.condition = None
                if (first := ready.setdefault(path.counter, path)) is not path:
                    first.lanes = first.lanes | path.lanes
                    self.paths.remove(path)
            if not any(self._follow(ready[counter], ready) for counter in sorted(ready)):
                return moved
            moved = True

    def _follow(self, path, stops):
        """Run a path until it branches, waits or meets another. False if it cannot start."""
        code, start = self.block.kernel.code, path.counter
        present = ALL if path.lanes.all() else path.lanes
        while path.counter == start or path.counter not in stops:
            lanes, path.waits_at = present, (instruction := code[path.counter])
            if present is not ALL and (self._members(instruction) & self.alive & ~present).any():
                return path.counter != start
            path.counter += 1
            if instruction.guard is not None:
                lanes = present & self.get(instruction.guard, "pred")
                if not lanes.any():
                    continue
                lanes = ALL if lanes.all() else lanes
            if instruction.name in ("bra", "ret", "exit"):
                path.lanes = present & ~lanes
                self._blamed(instruction, self._jump, instruction, lanes)
                break
            if condition := self._blamed(instruction, self._execute, instruction, lanes):
                path.condition = condition
                break
        return True

    def _members(self, instruction):
        if instruction.name in MASKED:
            return self.get(instruction.operands[-1], "u32") >> LANES & 1 == 1
        return instruction.name in ALIGNED

    def _jump(self, instruction, lanes):
        self.paths = [path for path in self.paths if path.lanes.any()]
        self.jumps += 1
        if self.jumps > MAX_JUMPS:
            raise EmulationError(f"no end after {MAX_JUMPS} jumps")
        if instruction.name == "bra":
            self.paths.append(Path(instruction.operands[0], lanes))
        else:
            self.alive = self.alive & ~lanes

    def _execute(self, instruction, lanes):
        if instruction.execute is None:
            instruction.execute = self.block.decode(instruction)
        if lanes is not ALL and instruction.name in ALIGNED:
            raise EmulationError("all 32 lanes must execute this")
        if self.in_flight and not self.in_flight.keys().isdisjoint(instruction.slots):
            if instruction.name == "mov" and list not in map(type, instruction.operands):
                # LLVM copies sums between wgmmas, and the assembler coalesces such copies.
                target, source = instruction.operands
                self.in_flight.pop(target, None)
                if source in self.in_flight:
                    self.in_flight[target] = self.in_flight[source]
            elif instruction.name != "wgmma":
                raise EmulationError("a register belongs to a wgmma that was not waited for")
        return instruction.execute(self, lanes)

    def _blamed(self, instruction, function, *arguments):
        try:
            return function(*arguments)
        except Exception as error:
            problem = error if isinstance(error, EmulationError) else f"not modelled: {error!r}"
            place = f"block {self.block.index}, warp {self.index}, {instruction.where}"
            raise EmulationError(f"{problem}\n  in {place}") from error


class Block:
    def __init__(self, kernel, decoders, memory, index, grid, threads):
        self.kernel, self.decoders, self.memory, self.index = kernel, decoders, memory, index
        self.barriers, self.mbarriers = defaultdict(dict), {}
        self.unfinished = []  # The TMA instructions that nobody has waited for.
        self.warps = [Warp(self, each, grid, threads) for each in range(-(-threads // 32))]

    def decode(self, instruction):
        if instruction.name in IGNORED:
            return lambda warp, lanes: None
        names = [name for name in self.decoders if f"{instruction.opcode}.".startswith(f"{name}.")]
        others = set(instruction.modifiers) - set(instruction.types)
        if not names or not all(map(MODIFIERS.fullmatch, others)):
            raise EmulationError(f"unknown instruction {instruction.opcode}")
        return self.decoders[max(names, key=len)](instruction)

    def run(self, order):
        while live := [warp for warp in self.warps if warp.paths]:
            if not sum(warp.advance() for warp in order.sample(live, len(live))):
                places = "".join(
                    f"\n  warp {warp.index} ({path.lanes.sum()} lanes) waits at "
                    + (path.waits_at or self.kernel.code[path.counter]).where
                    for warp in live
                    for path in warp.paths
                )
                states = "".join(f"\n  {each}" for each in self.mbarriers.values())
                raise EmulationError(f"deadlock in block {self.index}:{places}{states}")
        if self.unfinished:
            raise EmulationError(f"block {self.index} did not wait for {self.unfinished[0].where}")
