"""The CPU benchmark's kernels, for crossqueue."""

import math

import crossqueue as xq

TILE = 16


@xq.kernel
def triad(i, a, b, c, scale):
    a[i] = b[i] + scale * c[i]


@xq.kernel
def dot(i, x, y, total):
    total.combine(x[i] * y[i])


@xq.kernel
def stencil(index, out, u):
    i, j = index
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@xq.kernel
def functions(i, out, x):
    out[i] = math.exp(x[i]) * math.log(x[i]) + math.sin(x[i])


@xq.func
def normal_cdf(x):
    return 0.5 + 0.5 * math.erf(x * 0.7071067811865476)


@xq.kernel
def black_scholes(i, call, price, strike, years, rate, volatility):
    spread = volatility * math.sqrt(years[i])
    d1 = (math.log(price[i] / strike[i]) + (rate + 0.5 * volatility**2) * years[i]) / spread
    discounted = strike[i] * math.exp(-rate * years[i])
    call[i] = price[i] * normal_cdf(d1) - discounted * normal_cdf(d1 - spread)


@xq.kernel
def mandelbrot(index, out, limit):
    i, j = index
    cx = -2.0 + 3.0 * j / out.shape[1]
    cy = -1.5 + 3.0 * i / out.shape[0]
    x = y = 0.0
    count = 0
    while count < limit and x * x + y * y <= 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        count += 1
    out[i, j] = count


@xq.kernel
def nbody(i, pull, x):
    total = 0.0
    for j in range(len(x)):
        gap = x[j] - x[i]
        square = gap * gap + 0.01
        total += gap / (square * math.sqrt(square))
    pull[i] = total


@xq.kernel
def product(item, c, a, b):
    a_tile = xq.local_array((TILE, TILE), "float32")
    b_tile = xq.local_array((TILE, TILE), "float32")
    i, j = item.global_id(0), item.global_id(1)
    row, column = item.local_id(0), item.local_id(1)
    total = 0.0
    for start in range(0, a.shape[1], TILE):
        a_tile[row, column] = a[i, start + column]
        b_tile[row, column] = b[start + row, j]
        xq.barrier()
        for k in range(TILE):
            total += a_tile[row, k] * b_tile[k, column]
        xq.barrier()
    c[i, j] = total


def prepare(queue, name, out, *inputs):
    """Give a function that runs one kernel to its end, and leaves its result in `out`."""
    size, arguments = out.shape if out.ndim > 1 else out.size, (out, *inputs)
    if name == "dot":
        size, arguments = inputs[0].size, (*inputs, xq.Reduction(out, "sum"))
    elif name == "product":
        size = xq.NDRange(out.shape, (TILE, TILE))
    kernel = globals()[name]
    return lambda: queue.parallel_for(size, kernel, *arguments).wait()
