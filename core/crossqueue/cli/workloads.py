"""What `crossqueue bench` measures: plain kernels, each with the same work in NumPy."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import crossqueue as xq
from crossqueue.cli import heat

TILE = 16
ESCAPE_LIMIT = 100


@dataclass(frozen=True, kw_only=True)
class Workload:
    """Work that can be repeated. `submit` fills `result`, and `in_numpy` gives the same."""

    submit: Callable[[], object]
    result: Callable[[], NDArray[Any]]
    in_numpy: Callable[[], Any]
    amount: float = 0
    unit: str = ""
    """Of the rate, which is `amount` a second."""
    may_differ: float = 0
    """The share of the elements that rounding may change by any amount."""


@xq.kernel
def _triad(i: int, a: Any, b: Any, c: Any, scale: float) -> None:
    a[i] = b[i] + scale * c[i]


@xq.kernel
def _dot(i: int, x: Any, y: Any, total: Any) -> None:
    total.combine(x[i] * y[i])


@xq.kernel
def _functions(i: int, out: Any, x: Any) -> None:
    out[i] = math.exp(x[i]) * math.log(x[i]) + math.sin(x[i])


@xq.kernel
def _mandelbrot(index: tuple[int, int], counts: Any, xs: Any, ys: Any) -> None:
    i, j = index
    cx, cy = xs[j], ys[i]
    x = y = 0.0
    count = 0
    while count < ESCAPE_LIMIT and x * x + y * y <= 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        count += 1
    counts[i, j] = count


@xq.kernel
def _product(item: Any, c: Any, a: Any, b: Any) -> None:
    a_tile = xq.local_array((TILE, TILE), np.float32)
    b_tile = xq.local_array((TILE, TILE), np.float32)
    i, j = item.global_id(0), item.global_id(1)
    y, x = item.local_id(0), item.local_id(1)
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[i, start + x]
        b_tile[y, x] = b[start + y, j]
        xq.barrier()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        xq.barrier()
    c[i, j] = total


def _numbers(count: int, *shape: int) -> NDArray[np.float32]:
    """Give `count` arrays of numbers from 1 to 2."""
    numbers = np.random.default_rng(0).random((count, *shape), np.float32)
    numbers += 1
    return numbers


def triad(q: xq.Queue, side: int) -> Workload:
    b, c = _numbers(2, side * side)
    a, out = np.empty_like(b), q.zeros(b.shape, b.dtype)
    return Workload(
        submit=functools.partial(q.parallel_for, b.size, _triad, out, q.array(b), q.array(c), 3.0),
        result=out.numpy,
        in_numpy=lambda: np.add(b, np.multiply(c, 3.0, out=a), out=a),
        amount=3 * b.nbytes / 1e9,
        unit="GB/s",
    )


def dot(q: xq.Queue, side: int) -> Workload:
    # Small whole numbers of both signs keep every partial sum exact, in any order.
    x, y = np.random.default_rng(0).integers(-3, 4, (2, side * side), np.int8).astype(np.float32)
    out = q.zeros(1, x.dtype)
    arguments = q.array(x), q.array(y), xq.Reduction(out, "sum")
    return Workload(
        submit=functools.partial(q.parallel_for, x.size, _dot, *arguments),
        result=out.numpy,
        in_numpy=lambda: x @ y,
        amount=2 * x.nbytes / 1e9,
        unit="GB/s",
    )


def stencil(q: xq.Queue, side: int) -> Workload:
    new, old = _numbers(2, side, side)
    out = q.array(new)

    def in_numpy() -> Any:
        heat.diffuse_in_numpy(new, old)
        return new

    return Workload(
        submit=functools.partial(q.parallel_for, old.shape, heat.diffuse, out, q.array(old)),
        result=out.numpy,
        in_numpy=in_numpy,
        amount=2 * old.nbytes / 1e9,
        unit="GB/s",
    )


def functions(q: xq.Queue, side: int) -> Workload:
    (x,) = _numbers(1, side * side)
    out = q.zeros(x.shape, x.dtype)
    return Workload(
        submit=functools.partial(q.parallel_for, x.size, _functions, out, q.array(x)),
        result=out.numpy,
        in_numpy=lambda: np.exp(x) * np.log(x) + np.sin(x),
        amount=x.size / 1e6,
        unit="M items/s",
    )


def mandelbrot(q: xq.Queue, side: int) -> Workload:
    side = max(side // 4, 16)
    xs, ys = (np.linspace(low, low + 3, side, dtype=np.float32) for low in (-2.1, -1.5))
    out = q.zeros((side, side), np.int32)

    def in_numpy() -> Any:
        counts = np.full(side * side, ESCAPE_LIMIT, np.int32)
        c = (xs + 1j * ys[:, np.newaxis]).ravel()
        z, inside = np.zeros_like(c), np.arange(c.size)
        for count in range(1, ESCAPE_LIMIT):
            z = z * z + c
            stays = z.real**2 + z.imag**2 <= 4
            counts[inside[~stays]] = count
            z, c, inside = z[stays], c[stays], inside[stays]
        return counts.reshape(side, side)

    arguments = out, q.array(xs), q.array(ys)
    return Workload(
        submit=functools.partial(q.parallel_for, out.shape, _mandelbrot, *arguments),
        result=out.numpy,
        in_numpy=in_numpy,
        amount=out.size / 1e6,
        unit="M items/s",
        may_differ=0.01,
    )


def product(q: xq.Queue, side: int) -> Workload:
    side = max(side // 4 // TILE, 1) * TILE
    a, b = _numbers(2, side, side)
    out, size = q.zeros(a.shape, a.dtype), xq.NDRange(a.shape, (TILE, TILE))
    return Workload(
        submit=functools.partial(q.parallel_for, size, _product, out, q.array(a), q.array(b)),
        result=out.numpy,
        in_numpy=lambda: a @ b,
        amount=2 * side**3 / 1e9,
        unit="GFLOP/s",
    )


def _copy(q: xq.Queue, side: int, to_device: bool) -> Workload:
    source, other, copied = _numbers(3, side * side)
    on_device = q.array(other if to_device else source)
    ends = (on_device, source) if to_device else (other, on_device)

    def in_numpy() -> Any:
        np.copyto(copied, source)
        return copied

    return Workload(
        submit=functools.partial(q.copy, *ends),
        result=on_device.numpy if to_device else other.copy,
        in_numpy=in_numpy,
        amount=source.nbytes / 1e9,
        unit="GB/s",
    )


def launch(q: xq.Queue, side: int) -> Workload:
    small = triad(q, 1)
    return Workload(submit=small.submit, result=small.result, in_numpy=small.in_numpy)


def launch_and_wait(q: xq.Queue, side: int) -> Workload:
    small = triad(q, 1)
    submit: Any = small.submit
    return Workload(submit=lambda: submit().wait(), result=small.result, in_numpy=small.in_numpy)


WORKLOADS: dict[str, Callable[[xq.Queue, int], Workload]] = {
    "triad": triad,
    "dot product": dot,
    "5-point stencil": stencil,
    "exp*log+sin": functions,
    "Mandelbrot": mandelbrot,
    "tiled product": product,
    "copy to device": functools.partial(_copy, to_device=True),
    "copy to host": functools.partial(_copy, to_device=False),
    "launch": launch,
    "launch and wait": launch_and_wait,
}
