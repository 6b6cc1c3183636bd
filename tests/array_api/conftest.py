"""A simulated library for the host, which holds the core to the layouts that it promises."""

import ctypes
import math

import numpy as np
import pytest
from scipy.linalg import get_lapack_funcs

from crossqueue.plugin.routines import Routine, Work
from crossqueue.runtime.api import routines


def matmul(a, b, out):
    assert out.ndim == 3 and out.flags.c_contiguous
    for x in (a, b):
        step, down, across = (stride // x.itemsize for stride in x.strides)
        assert step >= 0
        assert (across == 1 and down >= x.shape[2]) or (down == 1 and across >= x.shape[1])
    out[...] = a.astype(np.promote_types(a.dtype, "f")) @ b


def fft(source, out, *, lengths, inverse):
    axes, norm = range(1, out.ndim), "forward" if inverse else "backward"
    assert len(lengths) == len(axes) <= 3 and source.flags.c_contiguous and out.flags.c_contiguous
    assert source.ctypes.data % np.promote_types(source.dtype, "F").itemsize == 0
    if out.dtype.kind == "f":
        out[...] = np.fft.irfftn(source, lengths, axes, norm)
        again = np.fft.rfftn(out, lengths, axes) / math.prod(lengths)
        np.testing.assert_allclose(again, source, atol=1e-3, err_msg="it is not Hermitian")
        source[...] = np.nan
    else:
        function = np.fft.rfftn if source.dtype.kind == "f" else np.fft.fftn
        out[...] = (np.fft.ifftn if inverse else function)(source, lengths, axes, norm)


def lapack(name, a):
    return get_lapack_funcs(name, (a,))


def gesv(a, pivots, b=None):
    a[...], swaps, info = lapack("getrf", a)(a)
    pivots[...] = swaps + 1
    if b is not None:
        b[...], _ = lapack("getrs", a)(a, swaps, b)
    return info


def potrf(a):
    a[...], info = lapack("potrf", a)(a, lower=True, clean=False)
    return info


def heev(a, values, *, vectors):
    values[...], found = np.linalg.eigh(a)
    a[...] = found if vectors else np.nan


def gesvd(a, values, u=None, vh=None):
    assert a.shape[0] >= a.shape[1]
    left, values[...], right = np.linalg.svd(a)
    a[...] = np.nan
    if u is not None:
        u[...], vh[...] = left[:, : u.shape[1]], right


def geqrf(a, factors):
    a[...], factors[...], _, _ = lapack("geqrf", a)(a)


def ungqr(q, factors):
    q[...], _, _ = lapack("ungqr" if q.dtype.kind == "c" else "orgqr", q)(q, factors)


def for_each_matrix(function):
    def call(*operands, **options):
        for *parts, info in zip(*operands[:-1], operands[-1][:, None], strict=True):
            assert all(part.flags.f_contiguous for part in parts)
            info[0] = function(*parts, **options) or 0

    return call


def over(place, layout):
    assert place.address % layout.dtype.itemsize == 0
    reach = sum((n - 1) * step for n, step in zip(layout.shape, layout.strides, strict=True))
    memory = (ctypes.c_char * (reach + layout.dtype.itemsize)).from_address(place.address)
    return np.ndarray(layout.shape, layout.dtype, memory, 0, layout.strides)


def as_routine(function):
    def prepare(layouts, **options):
        def enqueue(queue, places):
            function(*map(over, places[:-1], layouts), **options)

        return Work(0, enqueue)

    return Routine("simulated", prepare)


@pytest.fixture
def library(queue, monkeypatch):
    """The device's routines, which a test may replace: on the host, the simulated ones."""
    found = dict(routines.routines_of(queue._device_context))
    if queue.backend == "host":
        found = {each.__name__: as_routine(each) for each in (matmul, fft)}
        for each in (gesv, potrf, heev, gesvd, geqrf, ungqr):
            found[each.__name__] = as_routine(for_each_matrix(each))
    assert len(found) == 8, "install crossqueue-cuda[libraries]"
    monkeypatch.setitem(routines._given, queue._device_context, found)
    return found
