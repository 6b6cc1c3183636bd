"""What a random kernel means: its source run as Python under NumPy.

This adds the language's listed exceptions to that rule, and shares no code with the compiler or
the debug backend. A work-group is a list of generators that advance in step.
"""

import ast
import functools
import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from crossqueue.testing._random_kernels import Case

_WEAK = (bool, int, float)
_ERRORS = (IndexError, ZeroDivisionError, TypeError, ValueError)
_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor",
    ast.LShift: "lshift", ast.RShift: "rshift",
}  # fmt: skip
_FOLDS: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


_misfits: list[int] = []
"""The Python ints that NumPy would have refused, and that have wrapped."""


def _convert(kind: type[Any], value: Any) -> Any:
    """Integers wrap, and a float cast to an integer saturates, NaN to 0."""
    if kind is int:
        return int(_convert(np.int64, value))
    if not issubclass(kind, np.integer):
        return kind(value)
    limits = np.iinfo(kind)
    if isinstance(value, float | np.floating):
        return kind(0 if np.isnan(value) else min(max(float(value), limits.min), limits.max))
    if type(value) is int and not limits.min <= value <= limits.max:
        _misfits.append(value)
    return np.uint64(int(value) % 2**64).astype(kind)


def _binary(name: str, left: Any, right: Any) -> Any:
    """Python's ints wrap, at 64 bits or at the type that they meet. Its floats divide by zero."""
    operation = getattr(operator, name)
    if name == "lshift" and type(left) in _WEAK and type(right) is int:
        right = min(right, 64)
    try:
        result = operation(left, right)
    except ZeroDivisionError:
        if float not in (type(left), type(right)):
            raise
        return float(operation(np.float64(left), right))
    except OverflowError:
        kind = np.result_type(left, right).type
        return operation(_convert(kind, left), _convert(kind, right))
    return _convert(int, result) if type(result) is int else result


def _ufunc(function: Any) -> Callable[..., Any]:
    def apply(*values: Any) -> Any:
        try:
            return function(*values)
        except OverflowError:
            return function(*(_convert(np.result_type(*values).type, value) for value in values))

    return apply


def _fma(a: Any, b: Any, c: Any) -> Any:
    """Find the nearest number to the exact result, among the neighbours of a close one."""
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    kind = np.dtype(type(a)).type
    largest = np.finfo(kind).max
    if (
        abs(exact)
        >= Fraction(float(largest)) + Fraction(float(largest - np.nextafter(largest, kind(0)))) / 2
    ):
        return type(a)(math.inf if exact > 0 else -math.inf)
    if exact == 0:
        return type(a)(float(a) * float(b) + float(c))
    close = kind(float(exact))
    near = [
        v
        for v in (close, *np.nextafter(close, np.array([-np.inf, np.inf], kind)))
        if np.isfinite(v)
    ]
    return type(a)(min(near, key=lambda v: (abs(Fraction(float(v)) - exact), v.tobytes()[0] & 1)))


def _wrapping(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: int(function(np.int64(x))) if type(x) is int else function(x)


def _keeping_float(function: Any) -> Callable[[Any], Any]:
    """`math` keeps its argument's float type, and gives NaN where Python raises."""
    return lambda x: function(x) if isinstance(x, np.floating) else float(function(float(x)))


def _to_integer(function: Any) -> Callable[[Any], Any]:
    def apply(x: Any) -> Any:
        if isinstance(x, float | np.floating):
            return _convert(int, float(function(float(x))) if math.isfinite(x) else x)
        return _convert(int, int(x) if function in (round, math.trunc) else function(x))

    return apply


class _Cast:
    def __init__(self, kind: type[Any]) -> None:
        self.kind = kind

    def __call__(self, value: Any) -> Any:
        return _convert(self.kind, value)


class _NumPy:
    def __getattr__(self, name: str) -> Any:
        found = getattr(np, name)
        return _Cast(found) if isinstance(found, type) else _ufunc(found)


def _exactly(index: Any) -> Any:
    """Refuse a bool, which NumPy would take for a mask, as Python's own sequences do a float."""
    if isinstance(index, bool | np.bool):
        raise TypeError("a bool is no index")
    return index


class _Array:
    """An array whose stores convert as casts do."""

    def __init__(self, data: NDArray[Any]) -> None:
        self.data = data
        self.shape = data.shape

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> Any:
        found = self.data[_exactly(index)]
        return _Array(found) if isinstance(found, np.ndarray) else found

    def __setitem__(self, index: Any, value: Any) -> None:
        place = _exactly(index)
        self.data[place] = _convert(self.data.dtype.type, value)


class _Rewrite(ast.NodeTransformer):
    """Send operators to `_binary`, and yield where the group meets."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        name = ast.Constant(_OPERATORS[type(node.op)])
        return _call("binary", name, self.visit(node.left), self.visit(node.right))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        return ast.Assign([node.target], self.visit(ast.BinOp(old, node.op, node.value)))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.USub) and not isinstance(node.operand, ast.Constant):
            return _call("negative", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = ast.unparse(node.func)
        self.generic_visit(node)
        if name.startswith(("xq.barrier", "xq.group_", "xq.subgroup_")):
            return ast.Yield(node)
        return ast.YieldFrom(node) if name.startswith("together") else node


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _identity(op: str, kind: type[Any]) -> Any:
    limits = np.iinfo(kind)
    return {"sum": 0, "prod": 1, "min": limits.max, "max": limits.min}[op]


def _fold(values: list[Any], op: str, kind: type[Any]) -> Any:
    dtype = np.dtype(kind)
    return kind(_FOLDS[op].reduce(np.array([_identity(op, kind), *values], dtype), dtype=dtype))


def _atomic(combine: Callable[..., Any]) -> Callable[..., Any]:
    def apply(array: _Array, index: Any, *operands: Any) -> Any:
        old = array[index]
        array[index] = combine(old, *(_convert(type(old), value) for value in operands))
        return old

    return apply


def _language(local_arrays: list[_Array], width: int) -> SimpleNamespace:
    """Make `xq`. A group's function gives a value, and a way from all values to the result."""

    def local_array(count: int, cast: _Cast) -> _Array:
        local_arrays.append(_Array(np.zeros(count, cast.kind)))
        return local_arrays[0]

    def group_scan(value: Any, op: str, inclusive: bool = True) -> Any:
        return value, lambda values, lane: _fold(values[: lane + inclusive], op, type(value))

    def shuffle(source: Callable[[int, int], int]) -> Any:
        def answer(operand: int, values: list[Any], item: int) -> Any:
            lanes, lane = values[item - item % width :][:width], source(item % width, operand)
            return lanes[lane] if 0 <= lane < len(lanes) else values[item]

        return lambda value, operand: (value, functools.partial(answer, int(operand)))

    def vote(fold: Callable[[list[Any]], bool]) -> Any:
        return lambda own: (own, lambda values, item: fold(values[item - item % width :][:width]))

    return SimpleNamespace(
        kernel=lambda function: function,
        func=lambda function: function,
        fma=_fma,
        local_array=local_array,
        private_array=lambda count, cast: _Array(np.zeros(count, cast.kind)),
        barrier=lambda: (None, lambda values, lane: None),
        group_broadcast=lambda value, source: (value, lambda values, lane: values[source]),
        group_reduce=lambda value, op: (value, lambda values, _: _fold(values, op, type(value))),
        group_scan=group_scan,
        subgroup_shuffle=shuffle(lambda lane, source: source),
        subgroup_shuffle_xor=shuffle(operator.xor),
        subgroup_shuffle_up=shuffle(operator.sub),
        subgroup_shuffle_down=shuffle(operator.add),
        subgroup_any=vote(any),
        subgroup_all=vote(all),
        atomic_add=_atomic(operator.add),
        atomic_min=_atomic(min),
        atomic_max=_atomic(max),
        atomic_and=_atomic(operator.and_),
        atomic_or=_atomic(operator.or_),
        atomic_xor=_atomic(operator.xor),
        atomic_exchange=_atomic(lambda old, new: new),
        atomic_compare_exchange=_atomic(lambda old, wanted, new: new if old == wanted else old),
    )


def _define(text: str, language: SimpleNamespace) -> Any:
    namespace = {
        "xq": language,
        "np": _NumPy(),
        "math": SimpleNamespace(
            sqrt=_keeping_float(np.sqrt),
            fabs=_keeping_float(np.fabs),
            floor=_to_integer(math.floor),
            ceil=_to_integer(math.ceil),
            trunc=_to_integer(math.trunc),
            isnan=math.isnan,
            isinf=math.isinf,
        ),
        "int": _Cast(int),
        "round": _to_integer(round),
        "abs": _wrapping(abs),
        "negative": _wrapping(operator.neg),
        "binary": _binary,
        "HALF_SUM": np.float32,
    }
    tree = ast.fix_missing_locations(_Rewrite().visit(ast.parse(text)))
    exec(compile(tree, "<oracle>", "exec"), namespace)
    return namespace["random_kernel"]


def _groups(size: tuple[int, ...], local_size: tuple[int, ...]) -> Iterator[list[Any]]:
    counts = tuple(extent // step for extent, step in zip(size, local_size, strict=True))
    for group in np.ndindex(counts):
        yield [
            SimpleNamespace(
                global_id=(np.multiply(group, local_size) + local).tolist().__getitem__,
                local_id=local.__getitem__,
                group_id=group.__getitem__,
                local_range=local_size.__getitem__,
                group_range=counts.__getitem__,
            )
            for local in np.ndindex(local_size)
        ]


def _advance(members: list[Any]) -> None:
    results: list[Any] = [None] * len(members)
    while True:
        requests = []
        for member, result in zip(members, results, strict=True):
            try:
                requests.append(member.send(result))
            except StopIteration:
                continue
        if not requests:
            return
        values = [value for value, _ in requests]
        results = [answer(values, lane) for lane, (_, answer) in enumerate(requests)]


class Expected(NamedTuple):
    memory: dict[str, NDArray[Any]] | None
    """It is not known after a failure that leaves work-items to go on, or not to run."""
    failures: dict[Any, str]
    """The work-items that raise, with their errors."""
    misfits: list[int]


def expected(case: Case, subgroup_size: int) -> Expected:
    """Give the memory of each array after the kernel has run. An item that raises ends there."""
    memory, arguments = case.bind(np.copy)
    arguments |= {name: _Array(arguments[name]) for name in memory}
    combined: list[Any] = []
    arguments["total"] = SimpleNamespace(
        combine=lambda value: combined.append(_convert(memory["total"].dtype.type, value))
    )
    local_arrays: list[_Array] = []
    kernel = _define(case.annotated, _language(local_arrays, subgroup_size))
    failures: dict[Any, str] = {}
    _misfits.clear()

    def attempt(name: Any, item: Any) -> Any:
        try:
            return kernel(item, **arguments)
        except _ERRORS as error:
            failures[name[0] if isinstance(name, tuple) and len(name) == 1 else name] = repr(error)

    with np.errstate(all="ignore"):
        if isinstance(case.size, int):
            for i in range(case.size):
                attempt(i, i)
        elif case.local_size is None:
            for index in itertools.product(*map(range, case.size)):
                attempt(index, index)
        else:
            for items in _groups(case.size, case.local_size):
                local_arrays.clear()
                members = [
                    attempt(tuple(map(i.global_id, range(len(case.size)))), i) for i in items
                ]
                try:
                    _advance([member for member in members if inspect.isgenerator(member)])
                except _ERRORS as error:
                    return Expected(None, {None: repr(error)}, [*_misfits])
        if case.total_op is not None:
            memory["total"][0] = _fold(combined, case.total_op, memory["total"].dtype.type)
    return Expected(memory, failures, [*_misfits])


def differences(actual: dict[str, NDArray[Any]], wanted: dict[str, NDArray[Any]]) -> list[str]:
    """Describe the first differing element of each array. Only a NaN's bits may differ."""
    found = []
    for name, right in wanted.items():
        got = actual[name]
        same = got == right
        if right.dtype.kind == "f":
            same &= np.signbit(got) == np.signbit(right)
            same |= np.isnan(got) & np.isnan(right)
        if not same.all():
            first = tuple(np.argwhere(~same)[0].tolist())
            found.append(
                f"{name} differs in {np.count_nonzero(~same)} of {same.size} elements: "
                f"at {first} it has {got[first]!r}, not {right[first]!r}"
            )
    return found
