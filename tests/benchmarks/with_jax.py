"""What a kernel costs within `jax.jit`, beside the same work in JAX, on JAX's default device.

    python tests/benchmarks/with_jax.py [WORD ...]

It prints Markdown. Both sides take turns, after their results have been compared. A time is that
of one call of the jitted function and a wait for it. With words, only the rows that have one of
them in their names are run.
"""

import os
import statistics
import sys
import time

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import numpy as np

import crossqueue as xq
from crossqueue.jax import Output, launch

ROUNDS = 21
ROUND_SECONDS = 0.01
STEPS = 100
SMALL, LARGE = 1024, 2**24


@xq.kernel
def swiglu_kernel(i, out, gate, x):
    out[i] = gate[i] / (1 + np.exp(-gate[i])) * x[i]


@xq.kernel
def dot_kernel(i, total, x, y):
    total.combine(x[i] * y[i])


@xq.kernel
def gather_kernel(i, out, x, places):
    out[i] = x[places[i]]


def mapping(kernel):
    return lambda x, y: launch(x.shape, kernel, Output(x.shape, x.dtype), x, y)


def dot(x, y):
    return launch(x.shape, dot_kernel, xq.Reduction(Output((), x.dtype), "sum"), x, y)


SWIGLU = mapping(swiglu_kernel), lambda gate, x: jax.nn.silu(gate) * x
DOT = dot, lambda x, y: jnp.sum(x * y)
GATHER = mapping(gather_kernel), lambda x, places: x[places]
UNCHECKED = mapping(xq.kernel(gather_kernel, unchecked=True)), GATHER[1]


def once(function):
    return function


def in_a_row(function):
    """Each step's result is returned, so that XLA must store its own too."""

    def steps(x, y):
        results = [x]
        for _ in range(10):
            results.append(jax.lax.optimization_barrier(function(results[-1], y)))
        return results[1:]

    return steps


def scanned(function):
    return lambda x, y: jax.lax.fori_loop(0, STEPS, lambda _, x: function(x, y), x)


def pulled_back(function):
    def both(x, y):
        result, pull = jax.vjp(function, x, y)
        return result, pull(y)

    return both


def noise(*shape):
    return tuple(jnp.asarray(np.random.default_rng(0).uniform(1, 1.2, (2, *shape)), "float32"))


def shuffled(count):
    return noise(count)[0], jnp.asarray(np.random.default_rng(0).permutation(count), "int32")


ROWS = {
    f"SwiGLU of {SMALL}": (SWIGLU, once, lambda: noise(SMALL)),
    f"SwiGLU of {SMALL}, 10 in a row": (SWIGLU, in_a_row, lambda: noise(SMALL)),
    f"SwiGLU of {SMALL}, a loop of {STEPS}": (SWIGLU, scanned, lambda: noise(SMALL)),
    f"SwiGLU of {SMALL}, with its vjp": (SWIGLU, pulled_back, lambda: noise(SMALL)),
    f"SwiGLU of {SMALL}, vmap of 8": (SWIGLU, jax.vmap, lambda: noise(8, SMALL)),
    f"dot product of {SMALL}": (DOT, once, lambda: noise(SMALL)),
    f"checked gather of {SMALL}": (GATHER, once, lambda: shuffled(SMALL)),
    f"unchecked gather of {SMALL}": (UNCHECKED, once, lambda: shuffled(SMALL)),
    "large SwiGLU": (SWIGLU, once, lambda: noise(LARGE)),
    "large SwiGLU, with its vjp": (SWIGLU, pulled_back, lambda: noise(LARGE)),
    "large SwiGLU, vmap of 4096": (SWIGLU, jax.vmap, lambda: noise(4096, LARGE // 4096)),
    "large dot product": (DOT, once, lambda: noise(LARGE)),
    "large dot product, vmap of 4096": (DOT, jax.vmap, lambda: noise(4096, LARGE // 4096)),
}


def seconds_for(function, arguments, calls):
    start = time.perf_counter()
    for _ in range(calls):
        jax.block_until_ready(function(*arguments))
    return (time.perf_counter() - start) / calls


def race(functions, arguments):
    ours, theirs = (jax.tree.leaves(function(*arguments)) for function in functions)
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(one, other, 1e-3)
    calls = 1 + int(ROUND_SECONDS / seconds_for(functions[0], arguments, 3))
    return [[seconds_for(each, arguments, calls) for each in functions] for _ in range(ROUNDS)]


def main():
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}\n")
    print("| work | crossqueue | JAX | ratio, with its quartiles |\n|---|---|---|---|")
    for name, (pair, transform, arguments) in ROWS.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            rounds = race([jax.jit(transform(each)) for each in pair], arguments())
            ours, theirs = np.median(rounds, 0) * 1e6
            low, ratio, high = statistics.quantiles([one / other for one, other in rounds])
            times = f"{ours:.1f} µs | {theirs:.1f} µs"
            print(f"| {name} | {times} | {ratio:.2f} ({low:.2f} to {high:.2f}) |", flush=True)


if __name__ == "__main__":
    main()
