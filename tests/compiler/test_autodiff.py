"""What a reverse pass is made of. The conformance suite checks what it computes."""

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler import ir, pipeline
from crossqueue.compiler.traversal import walk

N = 64


@xq.kernel
def own_element(i, out, x, places):
    out[i] = x[i, 0] ** 2


@xq.kernel
def own_row(i, out, x, places):
    for k in range(x.shape[1]):
        out[i] += np.sin(x[i, k])


@xq.kernel
def periodic_stencil(i, out, x, places):
    out[i] = x[i - 1, 0] * x[(i + 1) % N, 0]


@xq.kernel
def one_for_all(i, out, x, places):
    out[i] = i * x[0, 0] ** 2


@xq.kernel
def gather(i, out, x, places):
    out[i] = x[places[i], 0] ** 2


@pytest.mark.parametrize(
    ("kernel", "collides"),
    [
        (own_element, False),
        (own_row, False),
        (periodic_stencil, False),
        (one_for_all, False),
        (gather, True),
    ],
)
def test_atomics_are_only_where_items_collide(kernel, collides, monkeypatch):
    queue, statements, compile_kernel = xq.Queue("host"), [], pipeline.compile_kernel

    def recording(kernel, signature, target, **options):
        if "adjoint" in kernel.name:
            statements.extend(walk(pipeline.translate(kernel, signature, target).function.body))
        return compile_kernel(kernel, signature, target, **options)

    monkeypatch.setattr(pipeline, "compile_kernel", recording)
    x, out, places = queue.full((N, 3), 0.5), queue.zeros(N), queue.zeros(N, "int64")
    with xq.Tape() as tape:
        queue.parallel_for(N, kernel, out, x, places)
    assert tape.gradient(out, x, seed=np.ones(N)).numpy().any() and statements
    assert any(isinstance(each, ir.Atomic) for each in statements) == collides
