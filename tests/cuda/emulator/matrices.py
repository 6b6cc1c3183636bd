"""Tensor cores: ldmatrix, stmatrix, mma.sync and wgmma.

Fragments are laid out as in the PTX ISA, and descriptors as in CuTe's canonical GMMA layouts.
A register holds 8 rows of 16 bytes, of which lane 4 * row + n has word n.
"""

import re

import numpy as np

from .memory import SHARED, swizzled
from .parsing import TYPES, EmulationError
from .warps import ALL


def _matrix(words, rows, kind):
    """Join registers into a matrix. They go down its rows first, and then along them."""
    tiles = words.reshape(-1, rows // 8, 8, 4).transpose(1, 2, 0, 3)
    return _numbers(np.ascontiguousarray(tiles).reshape(rows, -1), kind)


def _numbers(raw, kind):
    raw = raw.view("u4") & 0xFFFFE000 if kind == "tf32" else raw
    return raw.view(TYPES[kind]).astype("f8")


def _get_sums(w, slots, kind):
    if kind == "f16":
        return _matrix(w.get(slots, "b32"), 16, kind)
    return w.get(slots, kind).reshape(-1, 2, 2, 8, 4).transpose(1, 3, 0, 4, 2).reshape(16, -1)


def _put_sums(w, slots, kind, sums, saturates):
    if kind == "f16":
        sums, kind = sums.astype("f2").view("u4").reshape(2, 8, -1, 4).transpose(2, 0, 1, 3), "b32"
    else:
        sums = sums.reshape(2, 8, -1, 4, 2).transpose(2, 0, 4, 1, 3)
    if kind == "s32":
        sums = (sums.clip(-(2**31), 2**31 - 1) if saturates else sums).astype("i8")
    w.put(slots, kind, sums.reshape(-1, 32), ALL)


def _move_matrices(i):
    slots, address = i.operands if i.name == "ldmatrix" else i.operands[::-1]
    slots, space = np.atleast_1d(slots), i.has("shared")
    axes = (0, 2, 1) if i.has("trans") else (0, 1, 2)

    def turned(raw):
        return np.ascontiguousarray(raw.view("u2").reshape(-1, 8, 8).transpose(axes))

    def execute(w, lanes):
        addresses = w.address(address, space)[: 8 * len(slots)]
        if i.name == "ldmatrix":
            w.put(
                slots, "b32", turned(w.memory.load(addresses, 16)).view("u4").reshape(-1, 32), ALL
            )
        else:
            w.memory.store(addresses, turned(w.get(slots, "b32")).view("u1").reshape(-1, 16))

    return execute


def _mma(i):
    (d, a, b, c), (d_kind, a_kind, b_kind, c_kind) = map(np.atleast_1d, i.operands), i.types
    if not re.search(r"m16n8k\d+\.row\.col", i.opcode) or d_kind == "f64":
        raise NotImplementedError("this shape or type")
    saturates = i.has("satfinite")

    def execute(w, lanes):
        product = _matrix(w.get(a, "b32"), 16, a_kind) @ _matrix(w.get(b, "b32"), 8, b_kind).T
        _put_sums(w, d, d_kind, product + _get_sums(w, c, c_kind), saturates)

    return execute


def _described(w, slot, first, count, kind, transposed):
    """Read `count` rows along M or N, of 32 bytes along K. Also give the check of `watch`."""
    descriptor = w.scalar(slot, ALL, "u64")
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * 16 for shift in (0, 16, 32))
    span = (16, 128, 64, 32)[descriptor >> 62]
    if descriptor >> 49 & 7:
        raise EmulationError(f"the base offset in descriptor {descriptor:#x} is not modelled")
    if transposed:
        along, down = (stride, leading) if span == 16 else (leading, stride)
        k, byte = np.arange(16)[:, None], np.arange(2 * first, 2 * (first + count), 16)
        offsets = byte // span * along + byte % span + k // 8 * down + k % 8 * span
    else:
        row, second = np.arange(first, first + count)[:, None], leading if span == 16 else 16
        offsets = row // 8 * stride + row % 8 * span + np.array([0, second])
    raw, check = w.memory.watch(SHARED + swizzled(start + offsets.ravel(), span), 16)
    numbers = _numbers(raw, kind).reshape(len(offsets), -1)
    return numbers.T if transposed else numbers, check


def _wgmma(i):
    """Multiply now. The wait checks that it would have made no difference to multiply then."""
    (d, a, b, keep, *flags), (d_kind, a_kind, b_kind) = i.operands, i.types
    columns, in_registers = int(re.search(r"m64n(\d+)k", i.opcode)[1]), isinstance(a, list)

    def execute(w, lanes):
        values = [w.scalar(each, ALL, "s32") for each in flags]
        (a_sign, b_sign), turns = values[:2] or (1, 1), values[2:] or [0]
        right, check_b = _described(w, b, 0, columns, b_kind, turns[-1])
        if in_registers:
            if not w.in_flight.keys().isdisjoint(a):
                raise EmulationError("A is the result of a wgmma that was not waited for")
            words = w.get(a, "b32")
            left = _matrix(words, 16, a_kind)

            def check_a(reader):
                if (w.get(a, "b32") != words).any():
                    raise EmulationError(f"A's registers changed while read by {reader.where}")
        else:
            left, check_a = _described(w, a, w.index % 4 * 16, 16, a_kind, turns[0])
        sums = left @ right.T * (a_sign * b_sign)
        if w.scalar(keep, ALL, "pred"):
            sums += _get_sums(w, d, d_kind)
        _put_sums(w, d, d_kind, sums, i.has("satfinite"))
        w.in_flight |= dict.fromkeys(d, len(w.products))
        w.products.append([(check_a, i), (check_b, i)])

    return execute


def _wait(i):
    def execute(w, lanes):
        kept, warpgroup = w.scalar(i.operands[0], ALL), w.block.warps[w.index // 4 * 4 :][:4]
        if len(warpgroup) < 4:
            raise EmulationError(f"a warpgroup has 4 warps, not {len(warpgroup)}")
        count = w.product_groups[-kept - 1] if kept < len(w.product_groups) else 0
        w.in_flight = {slot: index for slot, index in w.in_flight.items() if index >= count}

        # A wgmma is the whole warpgroup's, so one thread may release a stage after its own wait.
        def is_complete():
            if any(len(warp.products) < count for warp in warpgroup):
                return False
            for checks in (each for warp in warpgroup for each in warp.products[:count]):
                while checks:
                    check, reader = checks.pop()
                    check(reader)
            return True

        return is_complete

    return execute


DECODERS = {
    "ldmatrix": _move_matrices,
    "stmatrix": _move_matrices,
    "mma.sync": _mma,
    "wgmma.mma_async": _wgmma,
    "wgmma.fence": lambda i: lambda w, lanes: None,
    "wgmma.commit_group": lambda i: lambda w, lanes: w.product_groups.append(len(w.products)),
    "wgmma.wait_group": _wait,
}
