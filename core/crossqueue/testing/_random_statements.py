"""Random statements for random kernels: control flow, stores, helpers and barriers.

The kernels have no races. An item writes only its own elements, updates shared ones with
operations whose order does not matter, and reads other items' only between barriers.
"""

import functools
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from crossqueue.testing._random_expressions import (
    FLOATS,
    INTEGERS,
    OPERATORS,
    STRONG,
    Expressions,
    Kind,
    Scope,
    Value,
    cast,
    is_float,
    join,
    result_kind,
    spelt,
)

ATOMIC_KINDS: list[Kind] = [np.int32, np.uint32, np.int64, np.uint64]
COMMUTING = ["add", "min", "max", "and", "or", "xor"]
FOLDS = ["sum", "prod", "min", "max"]

_WIDE_FLOATS: list[Kind] = [np.float32, np.float64, float]
_MAX_NESTING = 4
_STATEMENTS_A_HELPER = 7


@dataclass(frozen=True)
class Shared:
    """The arrays that several items may write."""

    counters_op: str
    counters_kind: Kind
    tiles: dict[str, Kind]
    """Rows with an element for each item of the group. A range kernel has none."""
    group_size: int


@dataclass(frozen=True)
class StatementPosition:
    """Where in a function a statement goes."""

    scope: Scope
    lines: list[str]
    returns: list[Kind] | None
    """The types that a helper has returned so far. A kernel has None."""
    together: bool
    """The whole group comes here, and may still meet at a barrier."""
    may_return: bool = True
    may_break: bool = False
    nesting: int = 0
    uniform: tuple[str, ...] = ()
    """Integers that are the same for the whole group."""

    def write(self, text: str) -> None:
        self.lines.append("    " * (self.nesting + 1) + text)

    def inner(self) -> "StatementPosition":
        return replace(self, scope=self.scope.branch(), nesting=self.nesting + 1)

    def alone(self) -> "StatementPosition":
        """Give the same place for control flow that differs, which must come back to it."""
        if not self.together:
            return self
        return replace(self, together=False, may_return=False, may_break=False)


class Statements:
    """Writes the body of a kernel, and the helpers that it calls."""

    def __init__(self, random: Random, shared: Shared, budget: int, risk: float) -> None:
        self.helpers: list[str] = []
        self.rows = 0
        """How many rows of `integers` and `floats` are in use."""
        self._random = random
        self._shared = shared
        self._budget = budget
        self._names = 0
        self._helpers_left = budget // _STATEMENTS_A_HELPER
        self._write = Expressions(random, self._call, risk)

    def body(self, place: StatementPosition) -> None:
        spare = self._budget // 4 if place.together else 0
        while self._budget > spare:
            self._statement(place)
        self._statement(replace(place, together=False))
        self._record_variables(place, set(), "=")

    def _block(self, place: StatementPosition) -> None:
        earlier = set(place.scope.variables)
        for _ in range(self._random.randint(1, 3)):
            self._statement(place)
        self._record_variables(place, earlier, "+=")

    def _record_variables(
        self, place: StatementPosition, earlier: set[str], assignment: str
    ) -> None:
        for name, kind in place.scope.variables.items():
            if name.startswith("v") and name not in earlier:
                self._record(place, Value(name, kind), assignment)

    def _statement(self, place: StatementPosition) -> None:
        self._budget -= 1
        forms = {
            self._define: 4, self._assign: 5, self._store: 3, self._observe: 2, self._swap: 1,
            self._atomic: 1, self._combine: 1, self._private: 1, self._default: 1,
        }  # fmt: skip
        if self._budget > 0 and place.nesting < _MAX_NESTING:
            forms |= {self._if: 5, self._loop: 4}
        if place.together and self._budget > 0:
            forms |= {self._exchange: 9, self._collective: 3, self._call_together: 1}
            forms |= {self._subgroup: 2}
        (form,) = self._random.choices(list(forms), list(forms.values()))
        form(place)

    def _name(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def _bind(self, place: StatementPosition, value: Value) -> str:
        name = self._name("v")
        place.write(f"{name} = {value.text}")
        place.scope.variables[name] = value.kind
        return name

    def _define(self, place: StatementPosition) -> None:
        self._bind(place, self._write.value(place.scope, self._random.randint(1, 3)))

    def _assign(self, place: StatementPosition) -> None:
        scope = place.scope
        names = [name for name in scope.variables if name.startswith("v")]
        if not names:
            return self._define(place)
        name = self._random.choice(names)
        old, value = Value(name, scope.variables[name]), self._write.value(scope)
        symbol = self._random.choice(["+", "+", "-", "^", "|", "//", "", "", ""])
        kind = result_kind(OPERATORS[symbol], old, value) if symbol else None
        if kind is None:
            symbol, kind = "", value.kind
        if name in scope.fixed:
            # A loop's variable may change its type, within reason. See `_accumulator` for halves.
            if is_float(old.kind) and name not in scope.sums:
                return self._define(place)
            if is_float(old.kind):
                value = cast(value, self._random.choice(_WIDE_FLOATS))
            elif (
                is_float(join(old.kind, kind))
                or kind is np.uint64
                or kind in (bool, np.bool)
                or self._random.random() < 0.5
            ):
                symbol, value = "" if old.kind in (bool, np.bool) else symbol, cast(value, old.kind)
                kind = old.kind
            kind = old.kind if is_float(old.kind) else join(old.kind, kind)
        place.write(f"{name} {symbol}= {self._write.operand(symbol, value).text}")
        scope.variables[name] = kind

    def _swap(self, place: StatementPosition) -> None:
        kinds = place.scope.variables
        names = [name for name in kinds if name.startswith("v") and name not in place.scope.fixed]
        if len(names) < 2:
            return self._define(place)
        a, b = self._random.sample(names, 2)
        place.write(f"{a}, {b} = {b}, {a}")
        kinds[a], kinds[b] = kinds[b], kinds[a]

    def _default(self, place: StatementPosition) -> None:
        """Write a variable that is a constant on one path."""
        value, name = self._write.value(place.scope), self._name("v")
        constant = self._write.literal(value.kind, merges=True)
        place.write(f"{name} = {constant.text}")
        place.write(f"if {self._write.condition(place.scope)}:")
        place.inner().write(f"{name} = {value.text}")
        place.scope.variables[name] = join(constant.kind, value.kind)

    def _store(self, place: StatementPosition) -> None:
        name = self._random.choice([name for name in place.scope.grids if name.startswith("out")])
        element = Value(self._write.own(place.scope, name), place.scope.grids[name])
        value = self._write.value(place.scope)
        symbol = self._random.choice(["", "", "+"])
        place.write(f"{element.text} {symbol}= {value.text}")

    def _observe(self, place: StatementPosition) -> None:
        self._record(place, self._write.value(place.scope), "+=")

    def _record(self, place: StatementPosition, value: Value, assignment: str) -> None:
        """Put a value where the test sees all its bits."""
        array = "floats" if is_float(value.kind) else "integers"
        text = cast(value, np.int64).text if value.kind is np.uint64 else value.text
        place.write(f"{self._write.own(place.scope, array, self.rows)} {assignment} {text}")
        self.rows += 1

    def _atomic(self, place: StatementPosition) -> None:
        scope, kind = place.scope, self._shared.counters_kind
        if self._random.random() < 0.6:
            return self._count(place, "counters", self._shared.counters_op, kind)
        op = self._random.choice([*COMMUTING, "exchange", "compare_exchange"])
        operands = self._write.typed(scope, kind).text
        if op == "compare_exchange":
            expected = self._random.choice(["cells[index]", self._write.typed(scope, kind).text])
            operands = f"{expected}, {operands}"
        self._bind(place, Value(f"xq.atomic_{op}(cells, index, {operands})", kind))

    def _count(self, place: StatementPosition, array: str, op: str, kind: Kind) -> None:
        position = self._write.index(place.scope, f"len({array})")
        value = self._write.typed(place.scope, kind)
        place.write(f"xq.atomic_{op}({array}, {position}, {value.text})")

    def _combine(self, place: StatementPosition) -> None:
        value = self._write.typed(place.scope, self._shared.counters_kind)
        place.write(f"total.combine({value.text})")

    def _private(self, place: StatementPosition) -> None:
        scope = place.scope
        names = [name for name in scope.tables if name.startswith("private")]
        if names:
            name = self._random.choice(names)
            position = self._write.index(scope, f"len({name})")
            return place.write(f"{name}[{position}] = {self._write.value(scope).text}")
        name, counter, kind = self._name("private"), self._name("k"), self._random.choice(STRONG)
        place.write(f"{name} = xq.private_array({self._random.randint(1, 5)}, {spelt(kind)})")
        place.write(f"for {counter} in range(len({name})):")
        inner = place.inner()
        inner.scope.variables[counter] = int
        inner.write(f"{name}[{counter}] = {self._write.value(inner.scope).text}")
        scope.tables[name] = kind

    def _uniform(self, place: StatementPosition, extent: int) -> str:
        terms = self._random.sample(place.uniform, self._random.randint(1, 2))
        return f"({' + '.join(terms)}) % {extent}"

    def _chosen(self, place: StatementPosition) -> StatementPosition:
        """Choose whether a compound statement is for the whole group, where it can be."""
        return place if self._random.random() < 0.5 else place.alone()

    def _condition(self, place: StatementPosition) -> str:
        if place.together:
            return f"{self._uniform(place, self._random.randint(2, 3))} == 1"
        return self._write.condition(place.scope)

    def _if(self, place: StatementPosition) -> None:
        place = self._chosen(place)
        place.write(f"if {self._condition(place)}:")
        then, otherwise = place.inner(), place.inner()
        self._block(then)
        ends = [otherwise] if self._exit(then) else [then, otherwise]
        if self._random.random() < 0.5:
            place.write("else:")
            self._block(otherwise)
            if len(ends) == 2 and self._exit(otherwise):
                ends = [then]
        for name in list(place.scope.variables):
            first, last = ends[0].scope.variables[name], ends[-1].scope.variables[name]
            place.scope.variables[name] = join(first, last)

    def _exit(self, place: StatementPosition) -> bool:
        """Perhaps end a branch with a jump, and say whether it did."""
        roll = self._random.random()
        if place.may_break and roll < 0.5:
            place.write(self._random.choice(["break", "continue"]))
        elif place.may_return and roll > (0.88 if place.returns is None else 0.5):
            self._return(place)
        else:
            return False
        return True

    def _return(self, place: StatementPosition) -> None:
        if place.returns is None:
            return place.write("return")
        value = self._write.value(place.scope)
        place.returns.append(value.kind)
        place.write(f"return {value.text}")

    def _loop(self, place: StatementPosition) -> None:
        place = self._chosen(place)
        for name, kind in place.scope.variables.items():
            if name.startswith("v") and is_float(kind) and name not in place.scope.fixed:
                if self._random.random() < 0.3:
                    place.scope.variables[name] = kind = self._random.choice(_WIDE_FLOATS)
                    place.write(f"{name} = {spelt(kind)}({name})")
                    place.scope.sums.add(name)
        total = self._accumulator(place) if self._random.random() < 0.5 else None
        inner = self._loop_head(place)
        place.scope.sums &= place.scope.fixed
        if total is not None:
            self._record(inner, total, "+=")
            term = cast(self._write.value(inner.scope), total.kind).text
            scaled = f"{total.text} = {total.text} * 3 + {term}"
            inner.write(self._random.choice([f"{total.text} += {term}"] * 2 + [scaled]))
            kind = np.float32 if total.kind is np.float16 else total.kind
            inner.scope.variables[total.text] = place.scope.variables[total.text] = kind
            inner.scope.fixed.add(total.text)
        self._block(inner)
        if self._budget > 0 and inner.nesting < _MAX_NESTING and self._random.random() < 0.5:
            self._if(inner)
            self._statement(inner)
        for name, kind in place.scope.variables.items():
            place.scope.variables[name] = join(kind, inner.scope.variables[name])
        if self._random.random() < 0.15:
            place.write("else:")
            self._observe(place.inner())

    def _accumulator(self, place: StatementPosition) -> Value:
        """Start a weak variable, which the loop to come makes strong.

        Only here does a loop add halves to one, and the oracle is told so by a mark.
        """
        name, kind = self._name("v"), self._random.choice(INTEGERS + FLOATS * 2)
        start = self._random.choice(["n", *(["0", "1", "0.1"] if is_float(kind) else ["0", "7"])])
        place.write(f"{name} = HALF_SUM({start})" if kind is np.float16 else f"{name} = {start}")
        return Value(name, kind)

    def _loop_head(self, place: StatementPosition) -> StatementPosition:
        counter = self._name("k")
        inner = replace(place.inner(), may_break=True)
        if place.together:
            inner = replace(inner, uniform=(*place.uniform, counter))
            count = self._uniform(place, 4)
        else:
            count = self._write.position(place.scope, self._random.randint(3, 5))
        count = self._random.choice([count, count, str(self._random.randint(1, 3))])
        form = self._random.choice(["up", "from", "down", "window", "stride", "while", "forever"])
        starts = ["n", *place.scope.coordinates]
        if form in ("while", "forever"):
            place.write(f"{counter} = 0")
            test = f"{counter} < {count}"
            place.write(f"while {test if form == 'while' else True}:")
            if form == "forever":
                inner.write(f"if not {test}:")
                inner.inner().write("break")
            inner.write(f"{counter} += 1")
        else:
            start = self._random.choice(place.uniform if place.together else starts)
            bounds = {
                "up": count,
                "from": f"-1, {count}, 2",
                "down": f"{count}, 0, -1",
                "window": f"{start}, {start} + {count}",
                "stride": f"{start} % 3, 5, {count} + 1",
            }
            place.write(f"for {counter} in range({bounds[form]}):")
        inner.scope.fixed |= set(inner.scope.variables)
        inner.scope.variables[counter] = int
        return inner

    def _exchange(self, place: StatementPosition) -> None:
        """Have each item write its element of a tile, and then read any."""
        name, kind = self._random.choice(list(self._shared.tiles.items()))
        place.write(f"{name}[lane] = {self._write.value(place.scope).text}")
        place.write("xq.barrier()")
        if kind in ATOMIC_KINDS and self._random.random() < 0.5:
            self._count(place, name, self._random.choice(COMMUTING), kind)
            place.write("xq.barrier()")
        place.scope.tables[name] = kind
        position = self._write.index(place.scope, self._shared.group_size)
        self._bind(place, Value(f"{name}[{position}]", kind))
        self._statement(place.alone())
        del place.scope.tables[name]
        place.write("xq.barrier()")

    def _collective(self, place: StatementPosition) -> None:
        value = self._write.value(place.scope)
        if value.kind is not int and value.kind not in INTEGERS:
            # A fold of floats depends on its order.
            source = self._uniform(place, self._shared.group_size)
            text = f"xq.group_broadcast({value.text}, {source})"
        else:
            form = self._random.choice(["reduce({})", "scan({})", "scan({}, inclusive=False)"])
            text = "xq.group_" + form.format(
                f"{cast(value, value.kind).text}, {self._random.choice(FOLDS)!r}"
            )
        self._bind(place, Value(text, value.kind))

    def _subgroup(self, place: StatementPosition) -> None:
        form = self._random.choice(["", "_xor", "_up", "_down", "any", "all"])
        if form in ("any", "all"):
            value = Value(f"bool(xq.subgroup_{form}({self._write.condition(place.scope)}))", bool)
        else:
            own = self._write.value(place.scope)
            lane = self._write.position(place.scope, self._random.choice([3, 9, 70]))
            lane = self._random.choice([lane, self._uniform(place, 6), "1"])
            value = Value(f"xq.subgroup_shuffle{form}({own.text}, {lane})", own.kind)
        self._bind(place, value)

    def _call_together(self, place: StatementPosition) -> None:
        self._bind(place, self._call(place.scope, True) or self._write.value(place.scope))

    def _call(self, scope: Scope, together: bool = False) -> Value | None:
        """Write a helper, and a call of it. It gets all that its statements may name."""
        if not self._helpers_left:
            return None
        self._helpers_left -= 1
        name = self._name("together" if together else "helper")
        values = {self._name("v"): self._write.value(scope, 1) for _ in range(2)}
        variables: dict[str, Kind] = {"limit": float, "n": int}
        passed = [*variables, *scope.tables, *scope.grids]
        passed += ["index", "integers", "floats", "counters", "cells", "total"]
        passed += ["lane", "group", *self._shared.tiles] if together else []
        variables |= {parameter: value.kind for parameter, value in values.items()}
        inner = Scope(variables, dict(scope.tables), scope.grids, [])
        lines = ["@xq.func", f"def {name}({', '.join([*values, *passed])}):"]
        returns: list[Kind] = []
        place = StatementPosition(inner, lines, returns, together, uniform=("n", "group"))
        if together:
            self._exchange(place)
        self._if(place)
        self._block(place)
        self._return(place)
        self.helpers.append("\n".join(lines))
        arguments = ", ".join([*(value.text for value in values.values()), *passed])
        return Value(f"{name}({arguments})", functools.reduce(join, returns))
