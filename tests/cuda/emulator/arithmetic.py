"""Instructions that compute each lane's result from its own registers."""

import operator

import ml_dtypes
import numpy as np

from .memory import WINDOWS
from .parsing import TYPES
from .rounding import fused, rounded

LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
ORDERS = {name: getattr(operator, name) for name in ("eq", "lt", "le", "gt", "ge")}
ORDERS |= {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
ORDERS |= {"ne": lambda a, b: (a < b) | (a > b), "num": lambda a, b: (a == a) & (b == b)}
INTEGERS = LOGIC | {
    "add": np.add,
    "sub": np.subtract,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "not": np.invert,
    "rem": np.fmod,
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "popc": np.bitwise_count,
    "clz": lambda a: np.array([8 * a.itemsize - each.bit_length() for each in a.tolist()]),
    "brev": lambda a: np.array([int(f"{x:0{8 * a.itemsize}b}"[::-1], 2) for x in a.tolist()], "u8"),
}
FLOATS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "min": lambda a, b: np.where(a == b, np.where(np.signbit(a), a, b), np.fmin(a, b)),
    "max": lambda a, b: np.where(a == b, np.where(np.signbit(a), b, a), np.fmax(a, b)),
    "copysign": lambda a, b: np.copysign(b, a),
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
AS_FMA = {
    "fma": lambda a, b, c: (a, b, c),
    "mad": lambda a, b, c: (a, b, c),
    "add": lambda a, b: (a, np.ones_like(a), b),
    "sub": lambda a, b: (a, np.ones_like(a), -b),
    "mul": lambda a, b: (a, b, np.full_like(a, -0.0)),
}
TO_INTEGRAL = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def _lanewise(i, function, result, *kinds):
    target, *sources = i.operands
    pairs = list(zip(sources, kinds, strict=False))
    return lambda w, lanes: w.put(target, result, function(*[w.get(*p) for p in pairs]), lanes)


def _is_float(kind):
    return kind.startswith(("f", "bf", "e", "tf"))


def _flush(i):
    def flush(x):
        if i.name == "cvt" and x.itemsize != 4:
            return x
        return np.where(abs(x) < ml_dtypes.finfo(x.dtype).tiny, x * x.dtype.type(0), x)

    return flush if i.has("ftz") else lambda x: x


def _clamp(i):
    if i.has("sat"):
        return lambda x: np.fmin(np.fmax(x, 0), 1).astype(x.dtype)
    return (lambda x: np.maximum(x, np.zeros_like(x))) if i.has("relu") else lambda x: x


def _floating(i):
    [kind], mode, flush, clamp = i.types, i.has("rz", "rm", "rp"), _flush(i), _clamp(i)
    dtype, keeps_nan = TYPES[kind.removesuffix("x2")], i.has("NaN")

    def compute(*values):
        values = [flush(each).astype("f8") for each in values]
        if i.name in ("fma", "mad") or (mode and i.name in AS_FMA):
            return clamp(flush(fused(*AS_FMA[i.name](*values), dtype, mode)))
        exact = FLOATS[i.name](*values)
        if keeps_nan:
            exact = np.where(np.isnan(values).any(axis=0), np.nan, exact)
        return clamp(flush(rounded(exact, dtype, mode)))

    return _lanewise(i, compute, kind, kind, kind, kind)


def _arithmetic(i):
    [kind] = i.types
    if _is_float(kind):
        return _floating(i)
    if i.has("sat", "relu"):
        raise NotImplementedError("integer saturation")
    if i.name not in ("mul", "mad"):
        return _lanewise(i, INTEGERS[i.name], kind, kind, kind)
    bits, high = int(kind[1:]), i.has("hi")
    result = f"{kind[0]}{2 * bits}" if i.has("wide") else kind

    def multiply(a, b, c=0):
        if high:
            return (a.astype(object) * b.astype(object) >> bits).astype(a.dtype) + c
        return a.astype(TYPES[result]) * b + c

    return _lanewise(i, multiply, result, kind, kind, result)


def _shift(i):
    [kind], shift = i.types, np.left_shift if i.name == "shl" else np.right_shift
    return _lanewise(i, lambda a, n: shift(a, np.minimum(n, 64).astype(a.dtype)), kind, kind, "u32")


def _funnel_shift(i):
    def shift(low, high, count):
        both = high.astype("u8") << 32 | low
        count = np.minimum(count, 32) if i.has("clamp") else count & 31
        return both << count >> 32 if i.has("l") else both >> count

    return _lanewise(i, shift, *["u32"] * 4)


def _extract(i):
    def extract(a, start, length):
        bits = 8 * a.itemsize
        start, length = start & 255, length & 255
        above = (bits - np.minimum(start + length, bits)).astype(a.dtype)
        return np.where(
            length == 0, 0, a << above >> above >> np.minimum(start, bits).astype(a.dtype)
        )

    return _lanewise(i, extract, i.types[0], i.types[0], "u32", "u32")


def _insert(i):
    def insert(a, b, start, length):
        mask = ~(~np.zeros_like(a) << (length & 255)) << (start & 255)
        return b & ~mask | a << (start & 255) & mask

    return _lanewise(i, insert, *i.types * 3, "u32", "u32")


def _permute(i):
    def permute(low, high, selector):
        places = np.arange(4, dtype="u8")[:, None]
        nibbles = selector >> 4 * places & 15
        chosen = (high.astype("u8") << 32 | low) >> 8 * (nibbles & 7) & 255
        return (np.where(nibbles & 8, (chosen >> 7) * 255, chosen) << 8 * places).sum(axis=0)

    return _lanewise(i, permute, *["u32"] * 4)


def _compare(i):
    [kind], order, flush = i.types, i.modifiers[0], _flush(i)
    targets, a, b, *other = i.operands
    unordered = order == "nan" or (order != "num" and order.endswith("u"))
    test, combine = ORDERS.get(order.removesuffix("u")), LOGIC.get(i.has(*LOGIC))

    def execute(w, lanes):
        x, y = flush(w.get(a, kind)), flush(w.get(b, kind))
        holds = False if order == "nan" else test(x, y)
        holds = holds | (x != x) | (y != y) if unordered else holds
        results = holds if holds.ndim == 2 else np.array([holds, ~holds])
        results = combine(results, w.get(other[0], "pred")) if combine else results
        w.put(targets, "pred", results if isinstance(targets, list) else results[0], lanes)

    return execute


def _move(i):
    [kind], (target, source) = i.types, i.operands
    parts = target if isinstance(target, list) else source
    if not isinstance(parts, list):
        return lambda w, lanes: w.put(target, kind, w.get(source, kind), lanes)
    bits = int(kind[1:]) // len(parts)
    part, shifts = f"b{bits}", bits * np.arange(len(parts), dtype="u8")[:, None]
    if parts is target:
        return _lanewise(i, lambda whole: whole >> shifts, part, kind)
    return _lanewise(i, lambda each: (each << shifts).sum(axis=0), kind, part)


def _convert(i):
    (result, source), flush, clamp = i.types, _flush(i), _clamp(i)
    dtype, mode = TYPES[result.removesuffix("x2")], i.has("rz", "rm", "rp")
    integral, finite = TO_INTEGRAL.get(i.has(*TO_INTEGRAL)), i.has("satfinite")
    if dtype.kind in "iu" and not _is_float(source) and not i.has("sat"):
        return _lanewise(i, lambda x: x, result, source)

    def convert(x, low=None):
        x = x if low is None else np.array([low, x])
        x = flush(x).astype("f8") if _is_float(source) else x.astype(np.longdouble)
        x = integral(x) if integral else x
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            # NaN becomes 0, or the top bit alone if either type has 64 bits.
            nan = (limits.min or 2 ** (limits.bits - 1)) if "64" in result + source else 0
            x = np.where(x != x, nan, x).astype(np.longdouble)
            return np.clip(x, limits.min, limits.max).astype(dtype)
        if finite:
            x = np.clip(x, -(most := float(ml_dtypes.finfo(dtype).max)), most)
        if result == "tf32":
            bits = x.astype("f4").view("u4")
            half = 0 if mode else 0x1000 if i.has("rna") else 0xFFF + (bits >> 13 & 1)
            return clamp(np.where(x != x, np.nan, (bits + half & 0xFFFFE000).view("f4")))
        return clamp(flush(rounded(x, dtype, mode)))

    return _lanewise(i, convert, result, source, source)


def _convert_address(i):
    start = WINDOWS.get(i.has(*WINDOWS), 0) * (-1 if i.has("to") else 1)
    return _lanewise(i, lambda address: address + start, "s64", "s64")


DECODERS = dict.fromkeys([*INTEGERS, *FLOATS, *AS_FMA], _arithmetic) | {
    "shl": _shift,
    "shr": _shift,
    "shf": _funnel_shift,
    "bfe": _extract,
    "bfi": _insert,
    "prmt": _permute,
    "setp": _compare,
    "selp": lambda i: _lanewise(i, lambda a, b, p: np.where(p, a, b), *i.types * 3, "pred"),
    "mov": _move,
    "cvt": _convert,
    "cvta": _convert_address,
}
