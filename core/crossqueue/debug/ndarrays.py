"""NumPy's operations on whole arrays, for arrays that check each access."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from crossqueue.compiler.frontend.ndarrays.members import HANDLERS, METHOD_NAMES
from crossqueue.debug import algebra, arithmetic, tiles
from crossqueue.debug.memory import CheckedArray, caller
from crossqueue.dtypes import DType, as_dtype

Function = Callable[..., Any]
_VIEWS = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.reshape, np.ravel, np.diagonal, np.diag),
    *(np.flip, np.expand_dims, np.squeeze, np.broadcast_to),
)


def contents(value: Any) -> Any:
    """Read the arrays in an argument."""
    if isinstance(value, tuple | list):
        return (
            [contents(item) for item in value]
            if type(value) is list
            else tuple(map(contents, value))
        )
    return value.read(caller()) if isinstance(value, CheckedArray) else value


def owned(value: Any, dtype: DType | None = None) -> Any:
    """Give a new array as the work-item's own, in the type that the compiler gave it."""
    if isinstance(value, KernelArray) and dtype is not None and value.dtype.names is None:
        value = value if value.dtype == dtype else contents(value)
    if type(value) is not np.ndarray:
        return value
    return KernelArray(value if dtype is None else value.astype(dtype, copy=False), "array", None)


def elementwise(function: Function, whole: Function | None = None) -> Function:
    """Let a function of numbers take arrays too, and tuples and lists for them.

    In a tile kernel, `whole` takes its place for arrays.
    """

    def apply(*operands: Any, **keywords: Any) -> Any:
        given = (*operands, *keywords.values())
        if not any(isinstance(each, CheckedArray | tuple | list) for each in given):
            return function(*operands, **keywords)

        at_once = whole if tiles.is_running() else None

        def each(*numbers: Any) -> Any:
            named = dict(zip(keywords, numbers[len(operands) :], strict=True))
            return (at_once or function)(*numbers[: len(operands)], **named)

        read = map(contents, given)
        arrays = (np.asarray(v) if isinstance(v, tuple | list) else v for v in read)
        return owned(each(*arrays) if at_once else algebra.mapped(each, *arrays))

    return apply


def _either(function: Function) -> Function:
    """Make elementwise a function that does the same with numbers and with NumPy's arrays."""
    return elementwise(function, function)


def _on_contents(function: Function) -> Function:
    def apply(*arguments: Any, **keywords: Any) -> Any:
        named = {name: contents(value) for name, value in keywords.items()}
        if named.get("dtype") is not None:
            named["dtype"] = as_dtype(named["dtype"])
        return owned(function(*map(contents, arguments), **named))

    return apply


def _viewing(function: Function) -> Function:
    def apply(a: Any, *arguments: Any, **keywords: Any) -> Any:
        if isinstance(a, CheckedArray):
            view = a.rearranged(lambda data: function(data, *arguments, **keywords))
            if view is not None:
                return view
        return owned(function(contents(a), *arguments, **keywords))

    return apply


def _array(object: Any, dtype: Any = None, *, copy: Any = True) -> Any:
    wanted = None if dtype is None else as_dtype(dtype)
    if isinstance(object, CheckedArray) and not copy and (dtype is None or wanted == object.dtype):
        return object
    return owned(
        np.array(contents(object)) if wanted is None else tiles.converted(contents(object), wanted)
    )


def casting(cls: type[Any], convert: Function) -> Function:
    """Give a call of a number's class, which leaves an array of that type as it is."""
    each = elementwise(convert, lambda array: tiles.converted(array, np.dtype(cls))[()])

    def cast(*given: Any) -> Any:
        is_one = given and isinstance(given[0], CheckedArray) and given[0].dtype.type is cls
        return given[0] if is_one and given[0].ndim else each(*given)

    return cast


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return owned(np.full(shape, contents(_array(fill_value, dtype))))


def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Any:
    like = _array(a, copy=False)
    filled = contents(_array(fill_value, like.dtype if dtype is None else dtype))
    return owned(np.full_like(like.numpy(), filled, filled.dtype))


def _of_number(number: int) -> Function:
    return lambda shape, dtype=None: _full(shape, number, float if dtype is None else dtype)


def _like(number: int) -> Function:
    return lambda a, dtype=None: _full_like(a, number, dtype)


FUNCTIONS: dict[object, Function] = {
    **{function: _on_contents(tiles.FUNCTIONS.get(function, function)) for function in HANDLERS},
    **{function: _viewing(function) for function in (*_VIEWS, np.real, np.imag)},
    np.array: _array,
    np.asarray: functools.partial(_array, copy=False),
    np.astype: _array,
    np.full: _full,
    np.full_like: _full_like,
    **{each: _of_number(n) for each, n in ((np.empty, 0), (np.zeros, 0), (np.ones, 1))},
    **{each: _like(n) for each, n in ((np.empty_like, 0), (np.zeros_like, 0), (np.ones_like, 1))},
}


def _method(function: Function) -> Any:
    return lambda *arguments, **keywords: function(*arguments, **keywords)


def _binary(operation: Function, reflected: bool = False) -> Function:
    def method(self: KernelArray, other: Any) -> Any:
        if getattr(other, "__array_ufunc__", True) is None and not isinstance(other, CheckedArray):
            return NotImplemented
        return operation(other, self) if reflected else operation(self, other)

    return method


_raised = elementwise(arithmetic.power, tiles.power)


def _power(base: KernelArray, exponent: Any) -> Any:
    """NumPy takes an array's square root, which differs at -0.0 and at -infinity."""
    if base.dtype.kind == "f" and type(exponent) is float and exponent == 0.5:
        return _either(np.sqrt)(base)
    return _raised(base, exponent)


class KernelArray(CheckedArray):
    """What a kernel sees of an array, with NumPy's operators and methods."""

    __slots__ = ()
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    T = property(FUNCTIONS[np.transpose])
    real = property(FUNCTIONS[np.real])
    imag = property(FUNCTIONS[np.imag])
    astype = _method(_array)
    __neg__ = _either(arithmetic.negate)
    __pos__ = _either(operator.pos)
    __invert__ = _either(operator.invert)
    __abs__ = _either(abs)
    __matmul__ = _binary(FUNCTIONS[np.matmul])
    __rmatmul__ = _binary(FUNCTIONS[np.matmul], reflected=True)

    def reshape(self, first: Any, *rest: Any) -> Any:
        return FUNCTIONS[np.reshape](self, (first, *rest) if rest else first)

    def transpose(self, *axes: Any) -> Any:
        return FUNCTIONS[np.transpose](self, *([axes] if len(axes) > 1 else axes))

    def copy(self) -> Any:
        return owned(contents(self).copy())

    def flatten(self) -> Any:
        return owned(contents(self).flatten())

    def fill(self, value: Any) -> None:
        self[..., caller()] = value

    def item(self) -> Any:
        return self.flatten().tolist()[0]

    def tolist(self) -> Any:
        data = contents(self)
        return (data.view(np.int64) if data.dtype == np.uint64 else data).tolist()

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return elementwise(arithmetic.clip, tiles.ELEMENTWISE[np.clip])(self, min, max)

    def round(self, decimals: Any = None) -> Any:
        return elementwise(arithmetic.to_decimals, tiles.ELEMENTWISE[np.round])(self, decimals)

    def conjugate(self) -> Any:
        return elementwise(np.conjugate)(self) if self.dtype.kind == "c" else self

    conj = conjugate


for _name, _op in arithmetic.OPERATORS.items():
    _operation = elementwise(arithmetic.BINARY[_op], tiles.wrapping(getattr(operator, _name)))
    setattr(KernelArray, f"__{_name.rstrip('_')}__", _binary(_operation))
    setattr(KernelArray, f"__r{_name.rstrip('_')}__", _binary(_operation, reflected=True))
KernelArray.__pow__ = _binary(_power)  # type: ignore[operator]
KernelArray.__rpow__ = _binary(_raised, reflected=True)  # type: ignore[attr-defined]
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(KernelArray, f"__{_name}__", _binary(_either(getattr(operator, _name))))
for _name in METHOD_NAMES:
    setattr(KernelArray, _name, _method(FUNCTIONS[getattr(np, _name)]))


def in_place(operation: arithmetic.Operation, old: Any, operand: Any) -> Any:
    """Give what `old += operand` or its like assigns."""
    new = operation(old, operand)
    if not isinstance(old, CheckedArray):
        return new
    old[..., caller()] = new
    return old


def class_of(value: Any) -> type:
    """Give `type(value)`, for which a checked array is NumPy's."""
    return np.ndarray if isinstance(value, CheckedArray) else type(value)
