"""IEEE rounding in each direction, and fused multiply-add with one rounding."""

from fractions import Fraction

import numpy as np


def rounded(exact, dtype, mode):
    if dtype.itemsize < 4 < exact.itemsize:  # ml_dtypes would round twice, by way of float32.
        single = exact.astype("f4")
        exact = _to_odd(single, exact - single)
    nearest = exact.astype(dtype)
    if mode in (None, "rn"):
        return nearest
    return _directed(nearest, exact - nearest.astype(exact.dtype), mode)


def fused(a, b, c, dtype, mode):
    """Give a * b + c of float64 arrays that hold values of `dtype`."""
    product = a * b
    total = product + c
    if dtype.itemsize < 8:  # The product is exact, and Knuth's two-sum gives the sum's error.
        part = total - product
        return rounded(_to_odd(total, (product - (total - part)) + (c - part)), dtype, mode)
    error = np.zeros(32)
    for lane in np.flatnonzero(np.isfinite(total)):
        if exact := Fraction(a[lane]) * Fraction(b[lane]) + Fraction(c[lane]):
            total[lane] = float(exact)
            error[lane] = np.sign(exact - Fraction(total[lane]))
    return total if mode in (None, "rn") else _directed(total, error, mode)


def _directed(nearest, error, mode):
    up = {"rp": True, "rm": False, "rz": nearest < 0}[mode]
    step = np.nextafter(nearest, np.where(up, np.inf, -np.inf).astype(nearest.dtype))
    return np.where(np.where(up, error > 0, error < 0), step, nearest)


def _to_odd(nearest, error):
    """Round to odd, after which rounding to a narrower type is as if done once."""
    even = nearest.view(f"u{nearest.itemsize}") & 1 == 0
    step = np.nextafter(nearest, np.copysign(np.inf, error).astype(nearest.dtype))
    return np.where(even & (abs(error) > 0) & np.isfinite(nearest), step, nearest)
