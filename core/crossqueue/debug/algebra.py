"""Sums, products and `np.linalg` on NumPy's arrays, in the order that compiled code takes."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossqueue.compiler import linear
from crossqueue.debug import arithmetic
from crossqueue.debug.arithmetic import Fault, gathered
from crossqueue.dtypes import DType, as_dtype


def mapped(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply a function of numbers to each element of the arrays among its operands."""
    arrays = {n: each for n, each in enumerate(operands) if isinstance(each, np.ndarray)}
    given = list(operands)
    walk = np.nditer(
        [*arrays.values(), None], ("zerosize_ok", "refs_ok"), op_dtypes=[None] * len(arrays) + ["O"]
    )
    results = walk.operands[-1]
    spread = {n: np.broadcast_to(array, results.shape) for n, array in arrays.items()}
    for position in np.ndindex(results.shape):
        for n, array in spread.items():
            given[n] = array[position]
        results[position] = function(*given)
    if not results.size:
        for n, array in arrays.items():
            given[n] = array.dtype.type(1)
    first = results.flat[0] if results.size else function(*given)
    return results.astype(np.asarray(first).dtype) if results.ndim else first


def _working(dtype: DType) -> Any:
    return np.float32 if dtype.name.endswith("float16") else dtype.type


def _total(terms: Iterable[Any], dtype: DType, operation: Any = operator.add) -> Any:
    wide = _working(dtype)
    numbers = [wide(0)] * (operation is operator.add) + [wide(term) for term in terms]
    return functools.reduce(operation, numbers) if numbers else wide(1)


def _squared(number: Any) -> Any:
    real = number.real * number.real
    return real + number.imag * number.imag if isinstance(number, np.complexfloating) else real


def _mean(line: NDArray[Any], dtype: DType) -> Any:
    return _total(gathered(line, dtype), dtype) / len(line)


def _variance(line: NDArray[Any], dtype: DType, ddof: int) -> Any:
    own = np.result_type(_working(dtype), line) if line.dtype.kind == "c" else _working(dtype)
    mean = _mean(line, np.dtype(own))
    squares = _total((_squared(each - mean) for each in line.astype(own)), dtype)
    return squares / max(len(line) - ddof, 0)


def _along(
    finish: Callable[[NDArray[Any], DType], Any], a: Any, dtype: DType, axis: Any, keepdims: bool
) -> Any:
    normalise = np.lib.array_utils.normalize_axis_tuple
    axes = sorted(range(a.ndim) if axis is None or not a.ndim else normalise(axis, a.ndim))
    kept = [n for n in range(a.ndim) if n not in axes]
    lines, convert = a.transpose(kept + axes), arithmetic.conversion(dtype)
    results = np.empty(lines.shape[: len(kept)], dtype)
    for position in np.ndindex(results.shape):
        results[position] = convert(finish(lines[(*position, ...)].ravel(), dtype))
    return (np.expand_dims(results, axes) if keepdims else results)[()]


def _reduction(function: Any, finish: Callable[[NDArray[Any], DType], Any]) -> Callable[..., Any]:
    def reduce(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
        a, dtype = np.asarray(a), None if dtype is None else as_dtype(dtype)
        return _along(finish, a, function(np.ones(1, a.dtype), dtype=dtype).dtype, axis, keepdims)

    return reduce


def _spread(function: Any, finish: Callable[[Any], Any]) -> Callable[..., Any]:
    def reduce(*arguments: Any, ddof: int = 0, **keywords: Any) -> Any:
        each = _reduction(function, lambda line, d: finish(_variance(line, d, int(ddof))))
        return each(*arguments, **keywords)

    return reduce


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    def finish(line: NDArray[Any], dtype: DType) -> Any:
        line = line if line.dtype.kind == "c" else line.astype(_working(dtype))
        if ord == 1:
            return _total(map(abs, line), dtype)
        if ord in (math.inf, -math.inf):
            return (np.max if ord > 0 else np.min)([abs(each) for each in line])
        return np.sqrt(_total(map(_squared, line), dtype))

    x = np.asarray(x)
    return _along(finish, x, np.linalg.norm(np.ones(1, x.dtype)).dtype, axis, keepdims)


def _objects(array: NDArray[Any], dtype: DType) -> NDArray[Any]:
    """NumPy's loops over objects add from the left, and round each step."""
    numbers = array.astype(dtype).astype(_working(dtype))
    return np.fromiter(numbers.flat, object, numbers.size).reshape(numbers.shape)


def _product(function: Any) -> Callable[..., Any]:
    def multiply(a: Any, b: Any, dtype: DType | None = None) -> Any:
        a, b = np.asarray(a), np.asarray(b)
        dtype = function(a, b).dtype if dtype is None else dtype
        found = function(_objects(a, dtype), _objects(b, dtype))
        if function in linear.CONTRACTIONS and dtype.kind not in "biu":
            found = found + 0  # NumPy's sums start at 0, and so are never -0.0.
        return np.asarray(found).astype(dtype)[()]

    return multiply


def _choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    return if_true if condition else if_false


def _refuse(is_zero: Any) -> None:
    if is_zero:
        raise Fault("the matrix is singular")


def _determinant(a: Any) -> Any:
    dtype = np.linalg.det(np.eye(1, dtype=np.asarray(a).dtype)).dtype
    return linear.determinant(_objects(np.asarray(a), dtype).tolist(), _choose)


def _solve(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    dtype = np.linalg.solve(np.eye(len(a), dtype=a.dtype), b).dtype
    right = _objects(b[:, None] if b.ndim == 1 else b, dtype)
    rows = linear.solution(_objects(a, dtype).tolist(), right.tolist(), _choose, _refuse)
    return np.array(rows, dtype).reshape(b.shape)


_sum = _reduction(np.sum, lambda line, dtype: _total(gathered(line, dtype), dtype))

FUNCTIONS: dict[object, Callable[..., Any]] = {
    np.sum: _sum,
    np.prod: _reduction(np.prod, lambda line, d: _total(gathered(line, d), d, operator.mul)),
    np.mean: _reduction(np.mean, _mean),
    np.var: _spread(np.var, operator.pos),
    np.std: _spread(np.std, np.sqrt),
    np.trace: lambda a, offset=0: _sum(np.diagonal(a, offset), -1),
    np.linalg.norm: _norm,
    np.linalg.det: _determinant,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda a: _solve(a, np.eye(len(a), dtype=np.asarray(a).dtype)),
    **{function: _product(function) for function in (*linear.CONTRACTIONS, *linear.SPREADS)},
}
