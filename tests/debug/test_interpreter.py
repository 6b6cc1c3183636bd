"""The interpreter accepts what the compiler accepts, and computes what compiled code computes."""

import cmath
import math

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler.frontend import mathematics

CLASSES = (bool, int, float, complex, np.bool, np.float32, np.float64)


@xq.kernel
def apply(i, functions: xq.Const, classes: xq.Const, x, values, types):
    operands = ()
    for row, cls in enumerate(classes):
        operands += (cls(x[row, i]),)
    for n, function in enumerate(functions):
        result = function(*operands)
        values[n, i] = result
        for number, cls in enumerate(CLASSES):
            if type(result) is cls:
                types[n, i] = number


def results(queue, functions, classes, x):
    shape = len(functions), x.shape[1]
    values, types = np.zeros(shape, complex), np.full(shape, -1)
    queue.parallel_for(shape[1], apply, functions, classes, x, values, types).wait()
    return values, types


@pytest.mark.parametrize("classes", [(float,), (np.float32, int)], ids=str)
def test_each_function_agrees_with_the_hosts(debug, classes):
    x = np.array([[0, 0.5, -1, -2.5, 7, 100, math.inf, math.nan], [0, 3, 0, 2, 1, 300, 5, 1]])
    host, accepted = xq.Queue("host"), []
    for function in mathematics.HANDLERS:
        # Complex functions have infinities of their own, which the language does not fix.
        if getattr(function, "__self__", None) is not cmath:
            try:
                results(debug, (function,), classes, x[:, :0])
            except xq.CompileError:
                continue
            accepted.append(function)
    assert len(accepted) > 25
    got, wanted = (results(queue, tuple(accepted), classes, x) for queue in (debug, host))
    for n, function in enumerate(accepted):
        assert (got[1][n] == wanted[1][n]).all(), function
        rtol = 1e-6 if CLASSES[got[1][n, 0]] is np.float32 else 1e-14
        np.testing.assert_allclose(got[0][n], wanted[0][n], rtol, err_msg=str(function))


def test_returns_keep_their_types_inside_an_unrolled_loop(debug):
    @xq.func
    def first_positive(values):
        for value in values:
            if value > 0:
                return value
        return np.float32(0)

    @xq.kernel
    def third(i, x, out):
        out[i] = first_positive((i, x[i])) / 3

    out = np.zeros(2)
    debug.parallel_for(2, third, np.float32([2, 2]), out).wait()
    assert out.tolist() == [float(np.float32(2) / 3), 1 / 3]


def test_constants_may_pass_64_bits(debug):
    @xq.kernel
    def constants(i, out):
        out[0] = (2**70 >> 68) + i
        out[1] = (i + 4) ** -1

    out = np.zeros(2)
    debug.parallel_for(1, constants, out).wait()
    assert out.tolist() == [4, 0.25]


def test_a_formula_of_many_terms(debug):
    source = "def long(i, x):\n    x[i] = i" + " - x[i]" * 900 + "\n"
    exec(source, namespace := {})
    x = np.array([1, 2])
    debug.parallel_for(2, xq.kernel(namespace["long"]), x).wait()
    assert x.tolist() == [-900, -1799]


@pytest.mark.parametrize("order", [enumerate, reversed])
def test_a_loop_over_an_array_is_checked(debug, order):
    @xq.kernel
    def count(i, x):
        total = 0
        for _ in order(x[1:]):
            total += 1
        x[i] = total

    with pytest.raises(xq.KernelError, match=r"writes x\[1\], which work-item 0 read"):
        debug.parallel_for(3, count, np.zeros(3)).wait()


def test_a_negative_constant_in_a_tuple_counts_from_the_end(debug):
    @xq.kernel
    def last(i, x):
        key = (i, -1)
        x[key] = 1
        x[*key] += 2
        xq.atomic_add(x, index=key, value=4)

    x = np.zeros((2, 3))
    debug.parallel_for(2, last, x).wait()
    assert x.tolist() == [[0, 0, 7]] * 2
