"""Finding out what a call means."""

import ast
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable
from types import BuiltinMethodType, FunctionType
from typing import Any, TypeVar

import numpy as np

from crossqueue import language
from crossqueue.compiler.frontend import (
    arithmetic,
    arrays,
    declarations,
    foreign,
    functions,
    intrinsics,
    kinds,
    mathematics,
    operators,
    records,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.ndarrays import elements, elementwise, shaping
from crossqueue.compiler.frontend.ndarrays import members as ndarray_members
from crossqueue.compiler.frontend.tiles import members as tile_members
from crossqueue.compiler.frontend.tiles import windows
from crossqueue.compiler.frontend.unit import Unit, Variables, is_library
from crossqueue.compiler.frontend.values import (
    Array,
    ArrayValue,
    Bound,
    Method,
    Mixed,
    Numeric,
    Static,
    TileValue,
    Tuple,
    Value,
    constant,
    describe,
    python_object,
)
from crossqueue.dtypes import as_any_dtype
from crossqueue.language.kernel import Func, Kernel
from crossqueue.language.targeting import Extern, extern

_Result = TypeVar("_Result")

_HANDLERS: dict[int, Callable[..., Value]] = {
    id(function): handler
    for table in (
        *(functions, mathematics, intrinsics, declarations, foreign, ndarray_members),
        *(windows, tile_members),
    )
    for function, handler in table.HANDLERS.items()
}
_LIFTED = frozenset(map(id, (*mathematics.HANDLERS, *functions.OF_PLAIN_NUMBERS)))
_TAKE_ARRAYS = frozenset(
    map(id, (*ndarray_members.HANDLERS, *foreign.HANDLERS, len, type, isinstance, print, tuple))
) | {*map(id, (list, dataclasses.replace, *windows.HANDLERS))}
"""To all others, an array with no dimensions is a number, but for the target of an atomic."""
_SYMBOLS = {id(function): symbol for symbol, function in arithmetic.OPERATORS.items()}
ELEMENTWISE = (np.where, np.clip, np.round, np.angle, language.fma)
_PURE = (np.dtype, np.finfo, np.iinfo, np.result_type, np.promote_types, np.issubdtype, extern)
"""These are called while compiling."""
_TEXT_METHODS = ("startswith", "endswith", "lower", "upper", "strip")


def require_callable(callee: Value) -> None:
    """Refuse a call before its arguments are looked at, since they are not the trouble."""
    if isinstance(callee, Method | Bound) or _has_call(callee):
        return
    if isinstance(callee, Mixed) and isinstance(callee.main, Static):
        return  # One of some classes, as `type(v)` may give.
    if not isinstance(callee, Static) or not callable(callee.value):
        raise Refusal(f"{describe(callee)} cannot be called", "index an array with [ and ]")
    function = callee.value
    if not (id(function) in _HANDLERS or isinstance(function, Func) or _other(function)):
        raise _unknown(function)


def _has_call(callee: Value) -> bool:
    cls = records.class_of(callee)
    return cls not in (None, Extern) and any("__call__" in vars(each) for each in cls.__mro__)


def call(
    unit: Unit, node: ast.Call, callee: Value, arguments: list[Value], keywords: Variables
) -> Value:
    """Translate a call that `require_callable` has let pass."""
    if isinstance(callee, Method):
        return apply(unit, callee.name, callee.function, [callee.owner, *arguments], keywords)
    if isinstance(callee, Bound):
        return records.invoke(unit, callee.helper, [callee.owner, *arguments], keywords, "bound")
    if _has_call(callee) and (helper := records.special(unit, callee, "__call__")):
        return records.invoke(unit, helper, [callee, *arguments], keywords, "called")
    if isinstance(callee, Mixed):

        def cast(cls: Value, *values: Value) -> Value:
            require_callable(cls)
            return call(unit, node, cls, list(values), keywords)

        return lift(unit, cast, callee, *arguments)
    assert isinstance(callee, Static)
    function = callee.value
    if isinstance(function, Func):
        if is_library(function):
            arguments = _with_numbers(unit, node, arguments, keywords, 0)
        return records.invoke(unit, function, arguments, keywords, None)
    handler, name = _HANDLERS.get(id(function)) or _other(function), _name(function)
    assert handler is not None
    if unit.signature.tile_shape and (result := _on_tiles(unit, function, arguments, keywords)):
        return result
    if id(function) not in _TAKE_ARRAYS and (id(function) in _HANDLERS or _is_cast(function)):
        arguments = _with_numbers(unit, node, arguments, keywords, name.startswith("atomic_"))
    if id(function) in _LIFTED:
        handler = _lifted(handler, promotes=_promotes(function, len(arguments)))
    if not keywords and (result := _as_operator(unit, function, arguments)):
        return result
    if any(elements.is_array(v) or isinstance(v, Tuple) for v in (*arguments, *keywords.values())):
        return _on_arrays(unit, function, handler, arguments, keywords)
    return apply(unit, name, handler, arguments, keywords)


def _on_tiles(
    unit: Unit, function: Any, arguments: list[Value], keywords: Variables
) -> Value | None:
    """Translate a call that makes or takes whole tiles, if this is one."""
    if len(arguments) == 1 and isinstance(first := arguments[0], TileValue):
        if function is first.kind.cls and not keywords:
            return first  # NumPy copies only to convert.
    handler = tile_members.handler_for(function, [*arguments, *keywords.values()])
    return handler and apply(unit, _name(function), handler, arguments, keywords)


def _with_numbers(
    unit: Unit, node: ast.Call, arguments: list[Value], keywords: Variables, first: int
) -> list[Value]:
    """Read the arguments that have no dimensions, from a `first` one on."""
    for keyword in node.keywords:
        if keyword.arg in keywords and keyword.arg != "array":
            keywords[keyword.arg] = number_at(unit, keyword.value, keywords[keyword.arg])
    if len(node.args) != len(arguments) or any(isinstance(n, ast.Starred) for n in node.args):
        return arguments
    pairs = zip(node.args[first:], arguments[first:], strict=True)
    return arguments[:first] + [number_at(unit, *pair) for pair in pairs]


def number_at(unit: Unit, node: ast.expr, value: Value) -> Value:
    """Give the element of an operand that is an array with no dimensions, or else the operand."""
    number = arrays.as_number(unit, value)
    if number is not value:
        unit.frame.scope.outline.numbers.add(node)
    return number


def _as_operator(unit: Unit, function: object, arguments: list[Value]) -> Value | None:
    if all(isinstance(value, Numeric) for value in arguments):
        return None
    if function is abs and len(arguments) == 1:
        return operators.unary(unit, "abs", *arguments)
    symbol = "**" if function is pow else _SYMBOLS.get(id(function))
    return operators.binary(unit, symbol, *arguments) if symbol and len(arguments) == 2 else None


def _is_cast(function: object) -> bool:
    return isinstance(function, type) and issubclass(function, np.generic)


def _on_arrays(
    unit: Unit,
    function: Any,
    handler: Callable[..., Value],
    arguments: list[Value],
    keywords: Variables,
) -> Value:
    """Call a function that is given an array or a tuple. NumPy's own take each element."""
    name = _name(function)
    if (function is np.real or function is np.imag) and len(arguments) == 1:
        return shaping.part(unit, elements.as_array(unit, arguments[0]), function is np.imag)
    if _is_cast(function) and len(arguments) == 1 and isinstance(arguments[0], Array | ArrayValue):
        if arguments[0].shape and arguments[0].kind.cls is function and not keywords:
            return arguments[0]  # NumPy copies only to convert.
    is_elementwise = isinstance(function, np.ufunc) or any(function is f for f in ELEMENTWISE)
    if "out" in keywords:
        raise Refusal(f"in a kernel, {name}() takes no out=", "assign its result, as in a[:] = ...")
    if id(function) not in _TAKE_ARRAYS and (is_elementwise or _is_cast(function)):

        def each(*numbers: Value) -> Value:
            named = dict(zip(keywords, numbers[len(arguments) :], strict=True))
            return apply(unit, name, handler, list(numbers[: len(arguments)]), named)

        return elementwise.apply(unit, each, *arguments, *keywords.values())
    if getattr(function, "__module__", "") in ("math", "cmath") and function is not math.prod:
        if any(map(elements.is_array, arguments)):
            has_twin = hasattr(np, name)
            raise Refusal(
                f"{function.__module__}.{name}() takes numbers, not an array",
                f"use np.{name}(), or index the array" if has_twin else "index the array",
            )
    return apply(unit, name, handler, arguments, keywords)


def _lifted(handler: Callable[..., Value], *, promotes: bool) -> Callable[..., Value]:
    """Let a translation of a function of plain numbers take mixed ones."""

    @functools.wraps(handler)
    def lifted(unit: Unit, /, *arguments: Value, **keywords: Value) -> Value:
        def plainly(*values: Value) -> Value:
            named = dict(zip(keywords, values[len(arguments) :], strict=True))
            return handler(unit, *values[: len(arguments)], **named)

        return lift(unit, plainly, *arguments, *keywords.values(), promotes=promotes)

    return lifted


def _promotes(function: object, count: int) -> bool:
    is_of_math = getattr(function, "__module__", "") == "math" and function is not math.ldexp
    return function is language.fma or (
        count == 2 and (is_of_math or isinstance(function, np.ufunc))
    )


def apply(
    unit: Unit,
    name: str,
    handler: Callable[..., _Result],
    arguments: list[Any],
    keywords: Variables,
) -> _Result:
    """Call a function's translation, whose parameters after the unit are the function's own."""
    code = getattr(handler, "__wrapped__", handler).__code__
    if keywords or len(arguments) + 1 != code.co_argcount:
        try:
            inspect.signature(handler).bind(unit, *arguments, **keywords)
        except TypeError as error:
            raise Refusal(
                f"in a kernel, {name}() cannot take these arguments: {error}",
                "see the language reference for what it takes",
            ) from None
    return handler(unit, *arguments, **keywords)


def _other(function: Any) -> Callable[..., Value] | None:
    """Give the translation of a function that is known by its kind, and not by itself."""
    if isinstance(function, Extern):
        return lambda unit, *arguments: foreign.call_extern(unit, function, arguments)
    is_text_method = isinstance(function, BuiltinMethodType) and isinstance(function.__self__, str)
    if any(function is pure for pure in _PURE) or (
        is_text_method and function.__name__ in _TEXT_METHODS
    ):
        return lambda _, /, *values, **keywords: _call_now(function, values, keywords)
    if not isinstance(function, type):
        return None
    if records.is_record_class(function):
        return lambda unit, /, *values, **keywords: records.make(unit, function, values, keywords)
    return _cast_to(function) if issubclass(function, np.generic) else None


def _cast_to(cls: type) -> Callable[..., Value] | None:
    kind = kinds.of_class(cls)
    return functions.cast_to(kind) if kind and np.dtype(cls).type is cls else None


def _call_now(function: Any, arguments: tuple[Value, ...], keywords: Variables) -> Value:
    what = f"an argument of {_name(function)}()"
    objects = [python_object(value, what) for value in arguments]
    named = {name: python_object(value, what) for name, value in keywords.items()}
    try:
        return constant((as_any_dtype if function is np.dtype else function)(*objects, **named))
    except (TypeError, ValueError, SyntaxError, OverflowError) as error:
        raise Refusal(f"{_name(function)}() failed: {error}", "change its arguments") from None


def _name(function: object) -> str:
    return str(getattr(function, "__name__", getattr(function, "name", type(function).__name__)))


def _unknown(function: Any) -> Refusal:
    name = _name(function)
    module = str(getattr(function, "__module__", None) or getattr(type(function), "__module__", ""))
    owner = getattr(function, "__self__", None)
    if isinstance(function, Kernel):
        remedy = "a kernel cannot launch another: mark it @crossqueue.func to call it"
    elif any(function is each for each in (range, enumerate, zip, reversed, language.unrolled)):
        remedy = "it can stand only after `in`, or where its items are taken, as by tuple()"
    elif module.startswith(("random", "numpy.random")) or "Random" in type(owner).__name__:
        remedy = "use crossqueue.random.uniform(seed, counter), .normal or .bits"
    elif function is super:
        remedy = "name the class, as in Base.method(self)"
    elif isinstance(owner, np.ufunc):
        remedy = "reduce with sum(), prod(), min(), max(), any() or all(), or write a loop"
    elif isinstance(function, np.ufunc) or module in ("math", "cmath", "_operator"):
        remedy = "write it with the functions that the language reference lists"
    elif module.startswith("numpy"):
        remedy = (
            "write it with the functions of arrays that the language reference lists, or as a loop"
        )
    elif module == "dataclasses" or records.is_record_class(owner):
        remedy = "name the fields one by one, or spread a tuple's with *"
    elif isinstance(function, FunctionType):
        remedy = "mark it @crossqueue.func, so that it is compiled with the kernel"
    else:
        remedy = "call it outside the kernel, and pass the result as an argument"
    name = f"np.{name}" if module == "numpy" or isinstance(function, np.ufunc) else name
    return Refusal(f"a kernel cannot call {name}()", remedy)
