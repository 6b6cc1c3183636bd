"""Tile kernels: a matrix product, a fused layer, softmax, RMS norm and flash attention."""

import math

import numpy as np

import crossqueue as xq


@xq.func
def multiply(tile, a, b, depth):
    row, column = tile.origin
    rows, columns = tile.shape
    total = np.zeros(tile.shape, np.float32)
    for k in range(0, a.shape[1], depth):
        left = xq.load(a, (row, k), (rows, depth))
        right = xq.load(b, (k, column), (depth, columns))
        total += np.matmul(left, right, dtype=np.float32)
    return total


@xq.kernel
def product(tile, c, a, b, depth: xq.Const):
    xq.store(c, tile.origin, multiply(tile, a, b, depth))


@xq.autotune(rows=(64, 128), columns=(128, 256), depth=(64, 128))
def run_product(c, a, b, *, rows, columns, depth):
    xq.queue_for(c).parallel_for(xq.TileRange(c.shape, (rows, columns)), product, c, a, b, depth)


@xq.func
def gelu(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


@xq.kernel(fastmath=True)
def layer(tile, c, a, b, bias, depth: xq.Const):
    total = multiply(tile, a, b, depth)
    total += xq.load(bias, tile.origin[1:], tile.shape[1:])
    xq.store(c, tile.origin, gelu(total))


@xq.autotune(rows=(64, 128), columns=(128, 256), depth=(64, 128))
def run_layer(c, a, b, bias, *, rows, columns, depth):
    xq.queue_for(c).parallel_for(
        xq.TileRange(c.shape, (rows, columns)), layer, c, a, b, bias, depth
    )


def padded(extent):
    """Give the least power of two that covers an extent."""
    return 1 << max(extent - 1, 0).bit_length()


@xq.kernel
def softmax(tile, y, x):
    rows = xq.load(x, tile.origin, tile.shape, fill=-np.inf).astype(np.float32)
    weights = np.exp(rows - rows.max(axis=1, keepdims=True))
    xq.store(y, tile.origin, weights / weights.sum(axis=1, keepdims=True))


@xq.autotune(rows=(1, 2, 4, 8))
def run_softmax(y, x, *, rows):
    xq.queue_for(y).parallel_for(xq.TileRange(x.shape, (rows, padded(x.shape[1]))), softmax, y, x)


@xq.kernel
def rms_norm(tile, y, x, weight, epsilon):
    rows = xq.load(x, tile.origin, tile.shape).astype(np.float32)
    mean_square = (rows * rows).sum(axis=1, keepdims=True) / x.shape[1]
    scale = 1 / np.sqrt(mean_square + epsilon)
    xq.store(y, tile.origin, rows * scale * xq.load(weight, (0,), tile.shape[1:]))


@xq.autotune(rows=(1, 2, 4, 8))
def run_rms_norm(y, x, weight, epsilon=1e-6, *, rows):
    tiles = xq.TileRange(x.shape, (rows, padded(x.shape[1])))
    xq.queue_for(y).parallel_for(tiles, rms_norm, y, x, weight, epsilon)


@xq.func
def attend(state, queries, k, v, start, step, scale, visible=None):
    """Add a block of keys to each query's running softmax, of which `peak` is the largest score."""
    peak, total, result = state
    keys = xq.load(k, (start, 0), (step, queries.shape[1]))
    scores = np.matmul(queries, keys.T, dtype=np.float32)
    if visible is not None:
        scores = np.where(visible, scores, -np.inf)
    new_peak = np.maximum(peak, scores.max(axis=1, keepdims=True) * scale)
    weights, decay = np.exp2(scores * scale - new_peak), np.exp2(peak - new_peak)
    values = xq.load(v, (start, 0), keys.shape)
    result = result * decay + np.matmul(weights.astype(v.dtype), values, dtype=np.float32)
    return new_peak, total * decay + weights.sum(axis=1, keepdims=True), result


@xq.kernel(fastmath=True)
def attention(tile, out, q, k, v, scale, step: xq.Const, causal: xq.Const):
    batch, head, first, _ = tile.origin
    rows, size = tile.shape[2:]
    queries = xq.load(q, tile.origin, (rows, size))
    k, v, tokens = k[batch, head], v[batch, head], k.shape[2]
    scale = np.float32(scale * math.log2(math.e))
    peak, total = np.full((rows, 1), -np.inf, np.float32), np.zeros((rows, 1), np.float32)
    state = peak, total, np.zeros((rows, size), np.float32)

    # Only the blocks on the diagonal, or at the ragged end, need a mask.
    unmasked = (first if causal else tokens) // step * step
    for start in range(0, unmasked, step):
        state = attend(state, queries, k, v, start, step, scale)
    for start in range(unmasked, min(first + rows, tokens) if causal else tokens, step):
        places = np.arange(step, dtype=np.int32)
        if causal:
            visible = places <= np.arange(rows, dtype=np.int32)[:, None] + (first - start)
        else:
            visible = places < np.int32(tokens - start)
        state = attend(state, queries, k, v, start, step, scale, visible)

    _, total, result = state
    xq.store(out, tile.origin, result / total)


@xq.autotune(rows=(64, 128, 256), step=(64, 128))
def run_attention(out, q, k, v, causal=False, *, rows, step):
    """The arrays' axes are the batch, the heads, the tokens and a head's size."""
    size = q.shape[3]
    tiles = xq.TileRange(q.shape, (1, 1, rows, padded(size)))
    xq.queue_for(out).parallel_for(
        tiles, attention, out, q, k, v, 1 / math.sqrt(size), step, causal
    )


def plain_softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def plain_attention(q, k, v, causal):
    scores = q @ k.swapaxes(2, 3) / math.sqrt(q.shape[3])
    if causal:
        scores = np.where(np.tri(q.shape[2], dtype=bool), scores, -np.inf)
    return plain_softmax(scores) @ v


def main():
    queue, rng = xq.Queue(), np.random.default_rng(0)

    def noise(*shape):
        return rng.normal(size=shape).astype(np.float16).astype(np.float64)

    def check(run, expected, arrays, *more):
        out = queue.empty(expected.shape, np.float16)
        run(out, *(queue.array(each.astype(np.float16)) for each in arrays), *more)
        np.testing.assert_allclose(out.numpy(), expected, rtol=2e-3, atol=2e-3)

    a, b, bias, weight = noise(100, 72), noise(72, 136), noise(136), noise(72)
    check(run_product, a @ b, (a, b))
    check(run_layer, gelu(a @ b + bias), (a, b, bias))
    check(run_softmax, plain_softmax(a), (a,))
    check(run_rms_norm, a / np.sqrt((a * a).mean(1, keepdims=True) + 1e-6) * weight, (a, weight))
    q, k, v = noise(3, 1, 2, 150, 32)
    for causal in (False, True):
        check(run_attention, plain_attention(q, k, v, causal), (q, k, v), causal)
    print(f"The tile kernels on {queue.device.name} agree with NumPy.")


if __name__ == "__main__":
    main()
