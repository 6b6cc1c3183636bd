"""Loads that run ahead: `mbarrier` signals, with `cp.async` or Hopper's tensor copies."""

from __future__ import annotations

import json

from crossqueue.plugin.targets import Pointer, Type, Value
from crossqueue.plugin.tiles import (
    Arrangement,
    Block,
    Facts,
    Frame,
    Panel,
    Pipeline,
    Roles,
    TileLoad,
    Window,
    constant,
    layouts,
    views,
)
from crossqueue.plugin.tiles import operations as ops
from crossqueue_cuda.tensor_maps import MAX_BOX_BITS, MAX_RANK, TensorMap
from crossqueue_cuda.tiles import ptx
from crossqueue_cuda.tiles.mma import LANE_BITS
from crossqueue_cuda.tiles.wgmma import GROUP_BITS

MIN_ROW_BYTES = 32
MIN_ROW_BITS = 3
"""A swizzled box has at least 8 rows."""
_BY_VALUE = 'ptr byval([128 x i8]) align 64 "nvvm.grid_constant"'
_REGISTERS = 65536
_SHARES = {
    (256, False): (232, 40),
    (256, True): (216, 72),
    (512, False): (112, 32),
    (512, True): (104, 64),
}
"""The registers of a worker and of a loader, by the workers and by whether loaders copy."""
_SPARE_REGISTERS = 48
_FAR = 2**30
"""No extent of a boxed array is greater, and no tile's is so great."""


class Boxes:
    """The tensor maps that a kernel takes as further parameters."""

    def __init__(self) -> None:
        self._maps: dict[TensorMap, int] = {}

    def derived(self) -> str:
        return json.dumps(list(self._maps)) if self._maps else ""

    def map(self, frame: Frame, window: Window, box: list[int], row_bytes: int) -> Pointer:
        """Give the map whose box has some of the bits of a tile's index."""
        lengths = (1 << sum(bit in box for bit in bits) for bits in reversed(window.axes))
        stmt = window.stmt
        made = TensorMap(
            stmt.memory.slot, window.type.bits // 8, stmt.axes[::-1], (*lengths,), row_bytes
        )
        if not frame.derived:
            self._maps.clear()  # The kernel is being written anew.
        if made not in self._maps:
            self._maps[made] = len(self._maps)
            frame.derived.append(f"{_BY_VALUE} %map{self._maps[made]}")
        return Pointer(f"%map{self._maps[made]}", 0)


def corner(frame: Frame, window: Window) -> list[Value]:
    """Give a window's origin as int32s. What is far outside the array stays outside."""
    places = (frame.apply("min", frame.apply("max", each, -_FAR), _FAR) for each in window.origin)
    return [ops.convert(frame.out, "trunc", each, Type.I32) for each in places]


def moved(frame: Frame, window: Window, origin: list[Value], index: int) -> list[Value]:
    """Give an element's coordinates, innermost first."""
    places = (index >> bits.start & (1 << len(bits)) - 1 for bits in window.axes)
    return [frame.apply("add", *pair) for pair in zip(origin, places, strict=True)][::-1]


class CudaPipeline(Pipeline):
    """Barrier 0 is the block's, 1 the workers', and each later one a warpgroup's turn."""

    team_bits = GROUP_BITS

    def __init__(
        self, is_hopper: bool, moves_registers: bool, processors: int, boxes: Boxes
    ) -> None:
        self.resident_blocks = processors
        self.max_thread_bits = 9 if moves_registers else 8
        self._is_hopper = is_hopper
        self._moves_registers = moves_registers
        self._boxes = boxes

    def registers(self, workers: int) -> int:
        if self._moves_registers and (workers, False) in _SHARES:
            return _SHARES[workers, False][0]
        return _at_launch(workers + 128)

    def is_bulk(self, load: TileLoad, facts: Facts, arrangement: Arrangement) -> bool:
        inner, outer = arrangement
        return (
            self._is_hopper
            and len(load.shape) <= MAX_RANK
            and (*inner, *outer) == tuple(range(load.tile.bits))
            and 1 << len(inner) == load.shape[-1]
            and len(outer) >= MIN_ROW_BITS
            and arrangement.row_bytes(load.tile.type) >= MIN_ROW_BYTES
        )

    def start_signal(self, frame: Frame, signal: Pointer, arrivals: int) -> None:
        ptx.run(frame.out, f"mbarrier.init.shared.b64 [$0], {arrivals};", signal)

    def signals_started(self, frame: Frame) -> None:
        if self._is_hopper:
            ptx.run(frame.out, "fence.mbarrier_init.release.cluster;")

    def take_role(self, frame: Frame, roles: Roles, is_loader: bool) -> None:
        shares = _SHARES.get((roles.workers, roles.copies_by_threads))
        is_short = (
            roles.words + _SPARE_REGISTERS > _at_launch(roles.workers + roles.loaders) * 3 // 4
        )
        if self._moves_registers and shares and is_short:
            frame.attributes.add('"nvvm.minctasm"="1"')  # The assembler must know the total.
            change = "dec" if is_loader else "inc"
            ptx.run(frame.out, f"setmaxnreg.{change}.sync.aligned.u32 {shares[is_loader]};")

    def barrier(self, frame: Frame, workers: int) -> None:
        ptx.run(frame.out, f"bar.sync 1, {workers};")

    def start_turns(self, block: Block) -> None:
        last = (1 << block.bits) - (1 << GROUP_BITS)
        with block.frame.when(block.frame.test("ge", block.subgroup, last >> LANE_BITS)):
            self.pass_turn(block)

    def take_turn(self, block: Block) -> None:
        _at_turn(block, "sync", 0)

    def pass_turn(self, block: Block) -> None:
        _at_turn(block, "arrive", 1)

    def wait(self, frame: Frame, signal: Pointer, parity: Value) -> None:
        test = f"mbarrier.{'try' if self._is_hopper else 'test'}_wait.parity.shared.b64"
        text = f"{{ .reg .pred done; again: {test} done, [$0], $1; @!done bra again; }}"
        ptx.run(frame.out, text, signal, parity)

    def arrive(self, frame: Frame, signal: Pointer, condition: Value | None) -> None:
        text = "mbarrier.arrive.shared.b64 _, [$0];"
        if condition is None:
            ptx.run(frame.out, text, signal)
        else:
            ptx.run(frame.out, f"bar.warp.sync -1; @$1 {text}", signal, condition)

    def load_in_bulk(self, block: Block, window: Window, panel: Panel, full: Pointer) -> None:
        frame, size, rank = block.frame, window.type.bits // 8, len(window.axes)
        box = list(window.axes[-1][: views.log2(panel.row_bytes // size)])
        for bits in reversed(window.axes[:-1]):
            box += bits[:MAX_BOX_BITS]
            if len(bits) > MAX_BOX_BITS:
                break
        text = f"mbarrier.arrive.expect_tx.shared.b64 _, [$0], {size << window.bits};"
        ptx.run(frame.out, text, full)
        text = (
            f"cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes "
            f"[$0], [$1, {ptx.operands(3, rank)}], [$2];"
        )
        source, origin = self._boxes.map(frame, window, box, panel.row_bytes), corner(frame, window)
        for index in layouts.combinations(bit for bit in range(window.bits) if bit not in box):
            offset = frame.apply("add", constant(Type.U32, panel.offset(index)), panel.start)
            ptx.run(
                frame.out,
                text,
                block.local.at(offset),
                source,
                full,
                *moved(frame, window, origin, index),
            )

    def copy(self, frame: Frame, to: Pointer, start: Pointer, is_inside: Value) -> None:
        nbytes = ops.select(frame.out, is_inside, constant(Type.U32, 16), constant(Type.U32, 0))
        ptx.run(frame.out, "cp.async.cg.shared.global [$0], [$1], 16, $2;", to, start, nbytes)

    def arrive_after_copies(self, frame: Frame, signal: Pointer) -> None:
        ptx.run(frame.out, "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", signal)


def _at_turn(block: Block, action: str, later: int) -> None:
    frame = block.frame
    team = frame.apply("add", frame.apply("shr", block.subgroup, GROUP_BITS - LANE_BITS), later)
    team = frame.apply("and", team, (1 << block.bits - GROUP_BITS) - 1)
    ptx.run(frame.out, f"bar.{action} $0, {2 << GROUP_BITS};", frame.apply("add", team, 2))


def _at_launch(threads: int) -> int:
    return min(_REGISTERS // threads // 8 * 8, 255)
