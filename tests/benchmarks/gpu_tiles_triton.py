"""The peers of gpu_tiles.py in Triton. Each function gives one launch for each configuration.

As Triton's tutorials advise for Hopper, products and attention load through tensor descriptors,
products take tiles in bands and may stay resident, and attention masks only the diagonal.
"""

import functools
import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def product_kernel(c, a, b, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    down, across = tl.cdiv(m, M), tl.cdiv(n, N)
    for number in tl.range(tl.program_id(0), down * across, tl.num_programs(0), flatten=True):
        top = number // (8 * across) * 8
        height, within = tl.minimum(down - top, 8), number % (8 * across)
        row, column = (top + within % height) * M, within // height * N
        total = tl.zeros((M, N), tl.float32)
        for step in range(tl.cdiv(k, K)):
            total = tl.dot(a.load([row, step * K]), b.load([step * K, column]), total)
        c.store([row, column], total.to(c.dtype))


def products(c, a, b):
    (m, k), n = a.shape, b.shape[1]
    processors = torch.cuda.get_device_properties(0).multi_processor_count

    def launch(rows, columns, warps, stages, is_resident):
        boxes = (c, [rows, columns]), (a, [rows, 64]), (b, [64, columns])
        tiles = triton.cdiv(m, rows) * triton.cdiv(n, columns)
        product_kernel[(min(tiles, processors) if is_resident else tiles,)](
            *(TensorDescriptor.from_tensor(*each) for each in boxes),
            *(m, n, k, rows, columns, 64),
            num_warps=warps,
            num_stages=stages,
        )

    shapes = (
        (128, 256, 8, 3),
        (128, 256, 8, 4),
        (256, 128, 8, 3),
        (128, 128, 4, 4),
        (128, 128, 8, 5),
    )
    return [functools.partial(launch, *each, stays) for each in shapes for stays in (False, True)]


@triton.jit
def attend(
    state, queries, k, v, head, start, stop, rows, scale, N: tl.constexpr, MASK: tl.constexpr
):
    peak, total, result = state
    for first in tl.range(start, stop, N):
        scores = tl.dot(queries, k.load([head + first, 0]).T)
        if MASK:
            scores = tl.where(rows[:, None] >= first + tl.arange(0, N)[None, :], scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.math.exp2(scores * scale - new_peak[:, None])
        decay = tl.math.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        values = v.load([head + first, 0])
        result = tl.dot(weights.to(values.dtype), values, result * decay[:, None])
        peak = new_peak
    return peak, total, result


@triton.jit
def attention_kernel(
    out,
    q,
    k,
    v,
    tokens,
    scale,
    M: tl.constexpr,
    N: tl.constexpr,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    first, head = tl.program_id(0) * M, tl.program_id(1) * tokens
    queries, rows = q.load([head + first, 0]), first + tl.arange(0, M)
    peak, total = tl.full((M,), -float("inf"), tl.float32), tl.zeros((M,), tl.float32)
    state = peak, total, tl.zeros((M, D), tl.float32)
    if CAUSAL:
        state = attend(state, queries, k, v, head, 0, first, rows, scale, N, False)
        state = attend(state, queries, k, v, head, first, first + M, rows, scale, N, True)
    else:
        state = attend(state, queries, k, v, head, 0, tokens, rows, scale, N, False)
    peak, total, result = state
    out.store([head + first, 0], (result / total[:, None]).to(out.dtype))


def attentions(out, q, k, v, causal):
    batches, heads, tokens, size = q.shape

    def launch(rows, step, warps, stages):
        boxes = (out, rows), (q, rows), (k, step), (v, step)
        attention_kernel[(tokens // rows, batches * heads)](
            *(TensorDescriptor.from_tensor(x.view(-1, size), [n, size]) for x, n in boxes),
            *(tokens, math.log2(math.e) / math.sqrt(size), rows, step, size, causal),
            num_warps=warps,
            num_stages=stages,
        )

    shapes = (64, 64, 4), (128, 64, 4), (128, 64, 8), (128, 128, 8)
    return [functools.partial(launch, *each, stages) for each in shapes for stages in (2, 3)]


@triton.jit
def softmax_kernel(y, x, count, width, R: tl.constexpr, N: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R)[:, None]
    columns = tl.arange(0, N)[None, :]
    places, inside = rows * width + columns, (rows < count) & (columns < width)
    values = tl.load(x + places, inside, -float("inf")).to(tl.float32)
    weights = tl.exp(values - tl.max(values, 1)[:, None])
    tl.store(y + places, weights / tl.sum(weights, 1)[:, None], inside)


@triton.jit
def rms_norm_kernel(y, x, weight, count, width, R: tl.constexpr, N: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R)[:, None]
    columns = tl.arange(0, N)[None, :]
    places, inside = rows * width + columns, (rows < count) & (columns < width)
    values = tl.load(x + places, inside, 0).to(tl.float32)
    scale = 1 / tl.sqrt(tl.sum(values * values, 1) / width + 1e-6)
    tl.store(
        y + places, values * scale[:, None] * tl.load(weight + columns, columns < width), inside
    )


def by_rows(kernel, *arrays):
    count, width = arrays[0].shape
    padded = triton.next_power_of_2(width)

    def launch(rows, warps):
        kernel[(triton.cdiv(count, rows),)](*arrays, count, width, rows, padded, num_warps=warps)

    heights = {max(elements // padded, 1) for elements in (1024, 4096)}
    warps = (4, 8) if padded <= 4096 else (8, 16, 32)
    return [functools.partial(launch, rows, each) for rows in heights for each in warps]


@triton.jit
def bias_and_gelu(c, bias, width, N: tl.constexpr):
    start = tl.program_id(0) * N
    places = tl.arange(0, N)
    first = tl.multiple_of(start % width, N)
    x = tl.load(c + start + places).to(tl.float32) + tl.load(bias + first + places)
    tl.store(c + start + places, x * tl.sigmoid(1.5957691216 * (x + 0.044715 * x * x * x)))
