"""Random IR, with every shape of control flow, against an interpreter that has no vectors."""

import itertools
import math
import operator
import os
import random
import zlib

import numpy as np
import pytest

from crossqueue.compiler import ir
from crossqueue.compiler.cpu import CpuTarget, effort, target
from crossqueue.compiler.ir import Type

I64 = Type.I64
SEEDS = range(int(os.environ.get("CROSSQUEUE_TEST_IR_KERNELS", "16")))
SOURCE_SIZE = 8192
CELLS = 3
SOURCE = ir.Memory("source", I64, "global", slot=3)
OUTPUT = ir.Memory("output", I64, "global", slot=4)
COUNTS = ir.Memory("counts", I64, "global", slot=5)
PRIVATE = ir.Memory("own", I64, "private", count=4)
LOCAL = ir.Memory("shared", I64, "local", count=144)
TOTAL = ir.Reduction("total", I64, "sum", slot=6)
RANGES = [(1,), (37,), (64,), (3, 21), (5, 2), (2, 3, 18)]
GROUPS = [(1,), (5,), (32,), (44,), (2, 16), (3, 10), (9, 2), (12, 1), (2, 2, 8), (2, 3, 24)]


def number(value):
    return ir.Const(I64, value)


def binary(op, left, right):
    return ir.Binary(I64, op, left, number(right) if isinstance(right, int) else right)


def flat(kind, shape):
    total = ir.Id(kind, 0)
    for dim in range(1, len(shape)):
        total = binary("add", binary("mul", total, shape[dim]), ir.Id(kind, dim))
    return total


class Writer:
    """Writes kernels with no races, whose barriers all items reach."""

    def __init__(self, seed, shape, group):
        self.random = random.Random(seed)
        self.shape, self.group = shape, group
        self.variables = [ir.Var(I64, f"v{n}") for n in range(8)]
        self.flags = [ir.Var(Type.BOOL, f"f{n}") for n in range(2)]
        self.counters = []
        """These, and the variables that are assigned once, as far as they are in scope."""
        self.names = itertools.count()

    def function(self):
        body = [ir.Store(PRIVATE, number(n), number(n)) for n in range(PRIVATE.count)]
        body.append(ir.Block("all", self.body(3, ["all"], bool(self.group))))
        last = self.random.sample(self.variables, 2)
        body.append(ir.Store(OUTPUT, self.cell(0), binary("xor", *last)))
        memories = [SOURCE, OUTPUT, COUNTS, PRIVATE, *([LOCAL] if self.group else [])]
        small = self.random.random() < 0.5
        return ir.Function("random", len(self.shape), self.group, small, 7, memories, [TOTAL], body)

    def cell(self, which):
        item = flat("global", self.shape)
        if which and len(self.shape) == 1:
            return binary("add", binary("mul", item, 2), math.prod(self.shape) + which - 1)
        return binary("add", item, which * math.prod(self.shape))

    def value(self, depth=2):
        pick, kind = self.random.choice, self.random.randrange(14 if depth else 5)
        if kind < 2:
            return pick(self.variables + self.counters)
        if kind < 4:
            return number(self.random.randint(-3, 20))
        if kind == 4:
            place = pick(["global", "local", "group"] if self.group else ["global"])
            return ir.Id(place, self.random.randrange(len(self.shape)))
        inner = self.value(depth - 1)
        if kind < 8:
            op = pick(["add", "add", "sub", "mul", "xor", "min", "max"])
            return binary(op, inner, self.value(depth - 1))
        if kind == 8:
            divisor = binary("add", binary("and", self.value(0), 7), 1)
            return binary(pick(["div", "rem"]), inner, pick([3, 4, divisor]))
        if kind == 9:
            return ir.Select(I64, self.condition(0), inner, self.value(depth - 1))
        if kind == 10:
            return ir.Load(I64, PRIVATE, binary("and", inner, 3))
        if kind == 11:
            return ir.Load(I64, SOURCE, binary("and", inner, 255))
        if kind == 12:
            return ir.Cast(
                I64, ir.Cast(pick([Type.I8, Type.U8, Type.I32]), binary("mul", inner, 9))
            )
        scaled = binary("mul", flat("global", self.shape), pick([1, 1, -1, 2, -3, 5]))
        return ir.Load(I64, SOURCE, binary("add", scaled, SOURCE_SIZE // 2))

    def condition(self, depth=1):
        pick, kind = self.random.choice, self.random.randrange(10)
        if kind == 0:
            return pick(self.flags)
        if kind == 1:
            return ir.Unary(Type.BOOL, "not", self.condition(0))
        if kind < 4 and depth:
            return ir.Binary(Type.BOOL, pick(["and", "or", "xor"]), *map(self.condition, (0, 1)))
        op = pick(["lt", "ge", "ne", "gt"])
        if kind < 6:  # A guard, as at the edge of a grid.
            place = binary("mul", ir.Id("global", len(self.shape) - 1), pick([1, 1, 2, -1]))
            return ir.Compare(op, place, number(pick([-20, 0, 1, 17, 35])))
        return ir.Compare(op, self.value(depth), self.value(0))

    def body(self, depth, labels, together):
        """`together` allows barriers. No exit may then skip one, so only the last part has any."""
        body, outer = [], list(self.counters)
        for _ in range(self.random.randint(1, 4)):
            body += self.statement(depth, [] if together else labels, together)
        if together:
            body += self.statement(depth, labels[-1:], False)
        elif labels and self.random.random() < 0.3:
            body.append(ir.Exit(self.random.choice(labels)))
        self.counters = outer
        return body

    def statement(self, depth, labels, together):
        pick, kind = self.random.choice, self.random.randrange(13 if depth else 7)
        var, name = pick(self.variables), f"n{next(self.names)}"
        if together and self.random.random() < 0.6:
            return self.group_statement(depth, var, name)
        if kind == 0:
            return [ir.Assign(pick(self.flags), self.condition()), *self.once(name)]
        if kind < 3:
            return [ir.Assign(var, self.value())]
        if kind == 3:
            cell = self.cell(pick(range(1, CELLS)))
            return [ir.Store(OUTPUT, cell, binary("add", ir.Load(I64, OUTPUT, cell), self.value()))]
        if kind == 4:
            return [ir.Store(PRIVATE, binary("and", self.value(1), 3), self.value())]
        if kind == 5:
            return [ir.Combine(TOTAL, self.value())]
        if kind == 6:
            bin = binary("mul", binary("and", self.value(), 7), 1000)
            return [ir.Atomic(None, "add", COUNTS, bin, self.value(1))]
        if kind < 10:
            otherwise = self.body(depth - 1, labels, False) if kind == 9 else []
            return [ir.If(self.condition(), self.body(depth - 1, labels, False), otherwise)]
        if kind == 10:
            return [ir.Block(name, self.body(depth - 1, [*labels, name], False))]
        if kind == 11:
            counter, step = ir.Var(I64, name), pick([1, 1, 2, -1, -3])
            start = pick([number(0), ir.Id("global", len(self.shape) - 1), self.bounded()])
            stop = binary("add", start, binary("mul", self.bounded(), 1 if step > 0 else -1))
            self.counters.append(counter)
            body = self.body(depth - 1, [*labels, name], False)
            self.counters.pop()
            return [ir.Assign(var, number(1)), ir.For(name, counter, start, stop, step, body)]
        counter = ir.Var(I64, name)
        leave = ir.If(ir.Compare("ge", counter, self.bounded()), [ir.Exit(name)])
        step = ir.Assign(counter, binary("add", counter, 1))
        starts = [ir.Assign(var, self.value(1)), ir.Assign(counter, number(0))]
        self.counters.append(counter)
        body = self.body(depth - 1, [*labels, name], False)
        return [*starts, ir.Loop(name, [leave, step, *body])]

    def once(self, name):
        """Assign a new variable, whose bounds may be known, or one on each side of a branch."""
        var = ir.Var(I64, name)
        near_limit = binary("add", self.bounded(), self.random.choice([2**31 - 4, 2**31 - 2]))
        sides = [[ir.Assign(var, value)] for value in (self.value(), self.bounded(), near_limit)]
        body = self.random.choice([*sides, [ir.If(self.condition(), *sides[1:])]])
        self.counters.append(var)
        return body

    def bounded(self):
        return binary("and", self.value(1), 3)

    def group_statement(self, depth, var, name):
        pick, kind = self.random.choice, self.random.randrange(7 if depth else 4)
        items, own = math.prod(self.group), flat("local", self.group)
        if kind < 2:
            other = binary("rem", binary("add", own, self.bounded()), items)
            if kind:
                other = binary("sub", number(items - 1), own)
            read = ir.Assign(var, ir.Load(I64, LOCAL, other))
            return [ir.Store(LOCAL, own, self.value()), ir.Barrier(), read, ir.Barrier()]
        if kind == 2:
            fold = pick(["reduce", "inclusive_scan", "exclusive_scan"])
            return [ir.Collective(var, fold, self.value(), pick(["sum", "prod", "min", "max"]))]
        if kind == 3:
            vote = ir.Var(Type.BOOL, name)
            neighbour = binary("and", binary("max", binary("sub", own, 1), 0), 7)
            neighbour = binary("min", neighbour, binary("and", own, 7))
            return pick([
                [ir.Collective(var, "broadcast", self.value(), source=number(pick(range(items))))],
                [ir.Collective(var, "subgroup_shuffle", self.value(), source=neighbour)],
                [
                    ir.Collective(vote, pick(["subgroup_any", "subgroup_all"]), self.condition()),
                    ir.Assign(var, ir.Cast(I64, vote)),
                ],
            ])  # fmt: skip
        # This is uniform, though where it is read from the global index the analysis cannot tell.
        last = len(self.shape) - 1
        hidden = binary("div", ir.Id("global", last), self.group[last])
        uniform = binary("and", pick([ir.Id("group", last), hidden]), 1)
        inner = [ir.Block(name, self.body(depth - 1, [name], True))]
        if kind == 4:
            return [ir.If(ir.Compare("eq", uniform, number(0)), inner, [ir.Barrier()])]
        counter, stop = ir.Var(I64, name), binary("add", uniform, 1)
        if kind == 5:
            return [ir.For(f"{name}s", counter, number(0), stop, 1, inner)]
        step = ir.Assign(counter, binary("add", counter, 1))
        leave = ir.If(ir.Compare("gt", counter, stop), [ir.Exit(f"{name}s")])
        return [ir.Assign(counter, number(0)), ir.Loop(f"{name}s", [step, leave, *inner])]


def wrap(value, type=I64):
    half = 2 ** (type.bits - 1) if type.is_signed else 0
    return (value + half) % 2**type.bits - half


def quotient(left, right):
    return abs(left) // right * (1 if left >= 0 else -1)


OPERATIONS = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "xor", "eq", "ne", "lt", "gt", "ge"]
    },
    "and": operator.and_,
    "or": operator.or_,
    "min": min,
    "max": max,
    "sum": operator.add,
    "prod": operator.mul,
    "div": quotient,
    "rem": lambda left, right: left - quotient(left, right) * right,
}
IDENTITIES = {"sum": 0, "prod": 1, "min": 2**63 - 1, "max": -(2**63)}


class Item:
    """One work-item, as a generator that stops at barriers and collectives."""

    def __init__(self, ids, arrays):
        self.ids, self.variables = ids, {}
        self.arrays = {**arrays, "own": [0] * PRIVATE.count}

    def value(self, expr):
        match expr:
            case ir.Const():
                return expr.value
            case ir.Var():
                return self.variables.get(expr, 0)
            case ir.Id():
                return self.ids[expr.kind][expr.dim]
            case ir.Load():
                return self.arrays[expr.memory.name][self.value(expr.offset)]
            case ir.Select():
                return self.value(expr.if_true if self.value(expr.condition) else expr.if_false)
            case ir.Unary():
                return not self.value(expr.value)
            case ir.Cast():
                return wrap(self.value(expr.value), expr.type)
        return wrap(OPERATIONS[expr.op](self.value(expr.left), self.value(expr.right)))

    def run(self, body):
        """Give the label that an exit is making for, if any."""
        for stmt in body:
            label = None
            match stmt:
                case ir.Assign():
                    self.variables[stmt.var] = self.value(stmt.value)
                case ir.Store():
                    self.arrays[stmt.memory.name][self.value(stmt.offset)] = self.value(stmt.value)
                case ir.Atomic():
                    self.arrays["counts"][self.value(stmt.offset)] += self.value(stmt.value)
                case ir.Combine():
                    self.arrays["total"][0] += self.value(stmt.value)
                case ir.Barrier() | ir.Collective():
                    yield stmt
                case ir.Exit():
                    return stmt.label
                case ir.If():
                    side = stmt.then if self.value(stmt.condition) else stmt.otherwise
                    label = yield from self.run(side)
                case _:
                    label = yield from self.labelled(stmt)
            if label:
                return label
        return None

    def labelled(self, stmt):
        rounds = [0] if isinstance(stmt, ir.Block) else itertools.count()
        if isinstance(stmt, ir.For):
            rounds = range(self.value(stmt.start), self.value(stmt.stop), stmt.step)
        for count in rounds:
            if isinstance(stmt, ir.For):
                self.variables[stmt.var] = count
            if label := (yield from self.run(stmt.body)):
                return None if label == stmt.label else label
        return None


def collect(stmt, items):
    values = [item.value(stmt.value) for item in items]
    results = []
    for place, item in enumerate(items):
        peers = values[place // 8 * 8 :][:8]
        if stmt.source:
            results.append((values if stmt.kind == "broadcast" else peers)[item.value(stmt.source)])
        elif stmt.op:
            count = {"reduce": len(items), "inclusive_scan": place + 1}.get(stmt.kind, place)
            *_, last = itertools.accumulate(
                values[:count], OPERATIONS[stmt.op], initial=IDENTITIES[stmt.op]
            )
            results.append(wrap(last))
        else:
            results.append(int((all if stmt.kind == "subgroup_all" else any)(peers)))
    for item, result in zip(items, results, strict=True):
        item.variables[stmt.result] = result


def interpret(function, shape, arrays):
    size = function.local_size or (1,) * len(shape)
    for group in np.ndindex(*(n // step for n, step in zip(shape, size, strict=True))):
        items = []
        for local in np.ndindex(*size):
            place = [g * n + i for g, n, i in zip(group, size, local, strict=True)]
            items.append(Item({"global": place, "local": local, "group": group}, arrays))
        runs = [item.run(function.body) for item in items]
        while any(stops := [next(run, None) for run in runs]):
            if isinstance(stops[0], ir.Collective):
                collect(stops[0], items)


@pytest.mark.parametrize("seed", SEEDS)
def test_vectors_agree_with_one_item_at_a_time(seed, arch, link):
    seed += zlib.crc32(arch.encode())  # Each processor gets other kernels.
    choices = random.Random(seed)
    group = choices.choice(GROUPS) if seed % 2 else None
    shape = (*group[:-1], 2 * group[-1]) if group else choices.choice(RANGES)
    check(Writer(seed, shape, group).function(), shape, seed, arch, link)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_short_dimensions_as_loops_agree_too(seed, arch, link):
    seed += zlib.crc32(arch.encode())
    shape, ndim = random.Random(seed).choice([((37, 3), 1), ((19, 2, 3), 1), ((2, 21, 1), 2)])
    function = Writer(seed, shape, None).function()
    function.short_extents = shape[ndim:]
    check(function, shape, seed, arch, link)


@pytest.mark.parametrize("seed", SEEDS[::8])
@pytest.mark.parametrize("name", ["ROLLED", "LIGHT", "NONE"])
def test_code_for_heavy_kernels_agrees_too(seed, name, arch, link, monkeypatch):
    monkeypatch.setattr(target, "choose_effort", lambda function: getattr(effort, name))
    seed += zlib.crc32(f"{arch} {name}".encode())
    group = random.Random(seed).choice(GROUPS)
    shape = (*group[:-1], 2 * group[-1])
    check(Writer(seed, shape, group).function(), shape, seed, arch, link)


def check(function, shape, seed, arch, link):
    source = np.random.default_rng(seed).integers(-20, 50, SOURCE_SIZE)
    sizes = {"output": CELLS * math.prod(shape), "counts": 7001, "total": 1}
    expected = {name: [0] * size for name, size in sizes.items()}
    interpret(function, shape, {**expected, "source": source.tolist(), "shared": {}})

    found = {name: np.zeros(size, np.int64) for name, size in sizes.items()}
    code = CpuTarget("host", arch).generate(function)
    link(code.binary, code.entry, [*(*shape, 0, 0)[:3], source, *found.values()]).run()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], list(map(wrap, values)), name)
