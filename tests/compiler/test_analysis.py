"""Strides, divergence, and barriers that are sure to diverge, on hand-written IR."""

import pytest

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import UNIFORM, VARYING, Analysis
from crossqueue.compiler.divergence import find_divergent
from crossqueue.compiler.ir import Type
from crossqueue.compiler.ranges import Ranges

I64 = Type.I64
LOCAL, GLOBAL, GROUP = (ir.Id(kind, 0) for kind in ("local", "global", "group"))
N = ir.Slot(I64, 1)
A, B = ir.Var(I64, "a"), ir.Var(I64, "b")
DATA = ir.Memory("data", I64, "global", slot=2)


def operand(value):
    return ir.Const(I64, value) if isinstance(value, int) else value


def binary(op, left, right):
    return ir.Binary(I64, op, operand(left), operand(right))


def less(left, right):
    return ir.Compare("lt", operand(left), operand(right))


def assign(var, value):
    return ir.Assign(var, operand(value))


def use(value):
    return ir.Store(DATA, GLOBAL, value)


def function(*body):
    return ir.Function("kernel", 1, (16,), True, 3, [DATA], [], list(body))


def analyse(*body):
    return Analysis(function(*body), {LOCAL: 1, GLOBAL: 1})


@pytest.mark.parametrize(
    ("expr", "stride"),
    [
        (binary("mul", N, GROUP), UNIFORM),
        (binary("sub", GLOBAL, LOCAL), UNIFORM),
        (binary("sub", N, binary("mul", 3, GLOBAL)), -3),
        (binary("shl", GLOBAL, 2), 4),
        (binary("mul", GLOBAL, N), VARYING),
        (ir.Cast(Type.I8, binary("mul", GLOBAL, 255)), -1),
        (ir.Cast(I64, ir.Cast(Type.I8, GLOBAL)), VARYING),
        (ir.Load(I64, DATA, N), UNIFORM),
        (ir.Load(I64, DATA, GLOBAL), VARYING),
        (ir.Load(I64, ir.Memory("own", I64, "private", count=4), N), VARYING),
    ],
)
def test_strides_of_expressions(expr, stride):
    assert analyse().stride(expr) == stride


def test_bounds_cover_every_assignment_and_give_up_on_a_cycle():
    counter, anything = ir.Var(I64, "counter"), (-(2**63), 2**63 - 1)
    branch = ir.If(less(GLOBAL, N), [assign(A, binary("sub", LOCAL, 20))], [assign(A, 7)])
    loop = ir.For("loop", counter, LOCAL, A, -2, [assign(B, binary("add", B, 1))])
    bounds = Ranges.within(function(branch, assign(B, 0), loop))
    assert [bounds.of(var) for var in (A, counter, B)] == [(-20, 7), (-19, 15), anything]
    assert bounds.fits(binary("add", GLOBAL, 1)) and not bounds.fits(binary("add", GLOBAL, 2))
    assert bounds.of(binary("shl", GLOBAL, 33)) == anything
    assert not bounds.is_narrow(binary("shr", LOCAL, 32))


def test_a_value_varies_only_if_it_is_read_where_lanes_meet_again():
    branch = ir.If(less(GLOBAL, N), [assign(A, N), assign(B, N), use(B)])
    analysis = analyse(assign(A, 1), branch, use(A))
    assert analysis.diverges(branch)
    assert (analysis.stride(A), analysis.stride(B)) == (VARYING, UNIFORM)


@pytest.mark.parametrize(("read_after", "stride"), [(False, UNIFORM), (True, VARYING)])
def test_the_counter_of_a_loop_that_lanes_leave_one_by_one(read_after, stride):
    leave = ir.If(less(GLOBAL, A), [ir.Exit("loop")])
    loop = ir.Loop("loop", [leave, assign(A, binary("add", A, 1))])
    analysis = analyse(assign(A, 0), loop, use(A if read_after else N))
    assert analysis.diverges(loop) and analysis.loses_lanes(leave)
    assert analysis.stride(A) == stride


def test_a_uniform_break_diverges_while_other_lanes_wait_to_continue():
    skip = ir.If(less(GLOBAL, A), [ir.Exit("round")])
    leave = ir.If(less(N, A), [ir.Exit("loop")])
    loop = ir.For("loop", A, operand(0), N, 1, [ir.Block("round", [skip, leave])])
    analysis = analyse(loop)
    assert analysis.diverges(loop) and not analysis.diverges(leave)


def test_variation_travels_backwards_through_a_long_loop():
    chain = [ir.Var(I64, f"v{n}") for n in range(3000)]
    steps = [assign(var, source) for var, source in zip(chain, [*chain[1:], GLOBAL], strict=True)]
    assert analyse(ir.For("loop", A, operand(0), N, 1, steps)).stride(chain[0]) is VARYING


def early_return(condition):
    return [ir.Block("all", [ir.If(condition, [ir.Exit("all")]), ir.Barrier()])]


@pytest.mark.parametrize(
    "body",
    [
        [ir.If(less(LOCAL, 8), [ir.Barrier()])],
        [ir.If(less(GLOBAL, 1), [ir.Barrier()])],
        [assign(A, binary("rem", LOCAL, 2)), ir.If(less(A, 1), [], [ir.Barrier()])],
        [ir.If(less(0, N), [ir.If(less(LOCAL, 8), [ir.Collective(A, "reduce", N, "sum")])])],
        [ir.For("loop", A, operand(0), LOCAL, 1, [ir.Barrier()])],
        early_return(less(LOCAL, 3)),
    ],
)
def test_a_barrier_that_must_diverge_is_found(body):
    assert isinstance(find_divergent(function(*body)), ir.Barrier | ir.Collective)


@pytest.mark.parametrize(
    "body",
    [
        [ir.If(less(LOCAL, 16), [ir.Barrier()])],
        [ir.If(less(GLOBAL, 32), [ir.Barrier()])],
        [ir.If(less(LOCAL, 8), [use(N)]), ir.Barrier()],
        [ir.If(less(GROUP, N), [], [ir.If(less(8, GLOBAL), [ir.Barrier()])])],
        [assign(A, LOCAL), ir.If(less(0, N), [assign(A, 0)]), ir.If(less(A, 1), [ir.Barrier()])],
        [ir.For("loop", A, LOCAL, operand(64), 16, [ir.Barrier()])],
        [
            ir.If(
                less(LOCAL, 8), [ir.Collective(ir.Var(Type.BOOL, "c"), "subgroup_any", less(0, N))]
            )
        ],
        early_return(less(N, GLOBAL)),
    ],
)
def test_a_barrier_that_could_be_right_is_let_be(body):
    assert find_divergent(function(*body)) is None
