"""What each of NVIDIA's architectures has for tiles."""

from __future__ import annotations

from crossqueue.plugin.targets import Type, Value
from crossqueue.plugin.tiles import (
    Arrangement,
    Block,
    Facts,
    Frame,
    Layout,
    Multiplier,
    Registers,
    Roles,
    TileProduct,
    TileStore,
    TileUnit,
    Window,
    constant,
    layouts,
    views,
)
from crossqueue_cuda.tensor_maps import MAX_RANK
from crossqueue_cuda.tiles import copies, ptx
from crossqueue_cuda.tiles.mma import LANE_BITS, NAMES, WarpMultiplier
from crossqueue_cuda.tiles.wgmma import WarpgroupMultiplier

_MAX_STORED_ROW_BITS = 4
_BUFFERS = 2
_HALF_REGISTERS = 32
"""Half of those of each of 1,024 threads."""


class CudaUnit(TileUnit):
    """For sm_80 and later."""

    def __init__(self, generation: int, has_warpgroups: bool, processors: int) -> None:
        self._generation = generation
        self._kinds = [WarpgroupMultiplier] * has_warpgroups + [WarpMultiplier]
        self._boxes = copies.Boxes()
        self._has_stored = False
        self.pipeline = copies.CudaPipeline(
            generation == 90, has_warpgroups, processors, self._boxes
        )

    def multiplier(self, product: TileProduct) -> Multiplier:
        name = NAMES.get((product.left.type, product.tile.type))
        is_allowed = name != "tf32" or product.freedom == "fast"
        if name and is_allowed and (self._generation >= 89 or name not in ("e4m3", "e5m2")):
            for kind in self._kinds:
                if (made := kind(product)).fits:
                    return made
        return super().multiplier(product)

    def begin(self, frame: Frame, roles: Roles) -> None:
        """Left alone, the assembler takes a few registers too many for one more block to fit."""
        if roles.words == _HALF_REGISTERS and roles.workers < 1024:
            frame.attributes.add(f'"nvvm.minctasm"="{1024 // roles.workers}"')

    def uniform(self, frame: Frame, value: Value) -> Value:
        return frame.dialect.shuffle(frame.out, value, constant(Type.U32, 0))

    def publish(self, frame: Frame) -> None:
        ptx.run(frame.out, "fence.proxy.async.shared::cta;")

    def staging_bytes(self, store: TileStore, facts: Facts, layout: Layout) -> int:
        # The engine stores nothing from a negative place, which is right only for a length of 1.
        pairs = zip(facts.may_be_negative, store.shape, strict=True)
        may_straddle = any(is_signed and length > 1 for is_signed, length in pairs)
        is_plain = facts.is_boxed and not may_straddle and None not in layout
        if self._generation != 90 or not is_plain or not 1 < len(store.shape) <= MAX_RANK:
            return 0
        inner, outer = _box(store, layout)
        size, box = store.value.type.bits // 8, {*inner, *outer}
        if size << len(inner) < copies.MIN_ROW_BYTES or len(outer) < copies.MIN_ROW_BITS:
            return 0
        if not box.issuperset(layout[:LANE_BITS]):
            return 0
        warp_bits = len(layout) - LANE_BITS
        buffers = min(1 << len(store.value.bits) - len(box) - warp_bits, _BUFFERS)
        return size * buffers << len(box) + warp_bits

    def store_in_bulk(
        self, block: Block, window: Window, layout: Layout, registers: Registers, room: range
    ) -> None:
        """Each warp writes its own boxes in turn, so it waits for no other."""
        frame, out, rank = block.frame, block.frame.out, len(window.axes)
        assert isinstance(window.stmt, TileStore)
        inner, outer = _box(window.stmt, layout)
        box, warps = [*inner, *outer], layout[LANE_BITS:]
        firsts = [index for index in registers if not index & layouts.mask(box)]
        nbytes, buffers = window.type.bits // 8 << len(box), min(len(firsts), _BUFFERS)
        # A warp's share is the same for every store, since another warp may be at another store.
        share = len(room) >> len(warps)
        own = frame.apply("add", frame.apply("mul", block.subgroup, share), room.start)
        packed = Arrangement(tuple(range(len(inner))), tuple(range(len(inner), len(box))))
        origin = copies.corner(frame, window)
        for axis, bits in enumerate(window.axes):
            own_place = block.linear(layouts.along(bits, warps), block.subgroup)
            origin[axis] = frame.apply("add", origin[axis], own_place)
        leads = frame.test("eq", frame.apply("and", block.thread, (1 << LANE_BITS) - 1), 0)
        for place, is_signed in zip(origin, window.facts.may_be_negative, strict=True):
            leads = frame.apply("and", leads, frame.test("ge", place, 0)) if is_signed else leads
        text = (
            "fence.proxy.async.shared::cta; bar.warp.sync -1; "
            f"@$0 cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group "
            f"[$1, {ptx.operands(3, rank)}], [$2]; cp.async.bulk.commit_group;"
        )
        for number, first in enumerate(firsts):
            panel = packed.panel(window.type, frame.apply("add", own, number % buffers * nbytes))
            terms = [panel.terms[box.index(bit)] if bit in box else 0 for bit in range(window.bits)]
            if number == 0 or number >= buffers:
                pending = buffers - 1 if number else 0
                ptx.run(out, f"cp.async.bulk.wait_group.read {pending}; bar.warp.sync -1;")
            part = {n: value for n, value in registers.items() if n & ~layouts.mask(box) == first}
            panel._replace(terms=tuple(terms)).write(block, layout, part)
            target = self._boxes.map(frame, window, box, panel.row_bytes)
            places = copies.moved(frame, window, origin, first)
            ptx.run(out, text, leads, target, block.local.at(panel.start), *places)
        self._has_stored = True

    def finish(self, frame: Frame) -> None:
        if self._has_stored:
            ptx.run(frame.out, "cp.async.bulk.wait_group.read 0;")
        self._has_stored = False

    def derived(self) -> str:
        return self._boxes.derived()


def _box(store: TileStore, layout: Layout) -> tuple[list[int], list[int]]:
    """Give the low bits of a store's last two axes that lie within one warp."""
    *_, rows, columns = views.by_axis(store.shape)
    found = []
    for bits in (columns[: views.log2(1024 // store.value.type.bits)], rows[:_MAX_STORED_ROW_BITS]):
        ends = (bits.index(bit) for bit in layout[LANE_BITS:] if bit is not None and bit in bits)
        found.append(list(bits[: min(ends, default=len(bits))]))
    return found[0], found[1]
