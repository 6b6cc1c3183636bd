"""Elementwise operations: NumPy's rules for their dtypes, and the formula for each set of those."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from crossqueue.array_api._maps import update
from crossqueue.array_api._operands import PYTHON_NUMBERS, array_on, common_shape, queue_of
from crossqueue.array_api._types import float16, float32, is_ml_dtype, kind_of, narrowed
from crossqueue.dtypes import DType
from crossqueue.errors import ArgumentError, ArgumentOverflowError
from crossqueue.runtime._native import Formula, OperationBase
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.queue import Queue

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_COMPLEX_COST = 8
"""What a complex formula costs, as a multiple of the real one."""


class Operation(OperationBase):
    """One of the namespace's elementwise functions.

    `ufunc` gives its dtypes, and is what a kernel calls, unless `functions` has another under
    NumPy's letter for the kind of the last operand's dtype. None there says that it needs an order.
    """

    def __init__(
        self, name: str, ufunc: Any, cost: int, functions: Mapping[str, Any] | None = None
    ) -> None:
        self.__name__ = self.__qualname__ = name
        self.__module__ = "crossqueue.array_api"  # Where a pickle finds it.
        self.ufunc = ufunc
        self._cost = cost
        self._functions = functions or {}
        self._formulas: dict[tuple[Any, ...], Formula] = {}
        self.__doc__ = f"Give NumPy's `{ufunc.__name__}` of each element."

    @property
    def __signature__(self) -> inspect.Signature:
        names = ["x"] if self.ufunc.nin == 1 else ["x1", "x2"]
        return inspect.Signature(
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        )

    def __repr__(self) -> str:
        return f"<elementwise function {self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    def _call(self, operands: Sequence[object], out: Array | None) -> Array:
        """The native part leaves all but its plain cases to this."""
        queue = queue_of(out, *operands)
        taken = [_operand(queue, operand) for operand in operands]
        formula = self._formula(queue, taken)
        if out is not None:
            _check_cast(formula, out.dtype)
            update(formula, out, _with_scalars(formula, taken))
            return out
        try:
            return formula(queue, _with_scalars(formula, taken))
        except ArgumentOverflowError:
            if self.ufunc not in _COMPARISONS or formula.operand_types[0].kind not in "iu":
                raise
        # An int that no element can equal is on one side of them all.
        shape = common_shape(*(np.shape(operand) for operand in taken))
        return queue.full(shape, self.ufunc(*(x if type(x) is int else np.int8(0) for x in taken)))

    def _formula(self, queue: Queue, operands: Sequence[Any]) -> Formula:
        types = [type(x) if type(x) in PYTHON_NUMBERS else x.dtype for x in operands]
        key = (queue._device_context.has_fp64, *[getattr(x, "num", x) for x in types])
        if key not in self._formulas:
            *inputs, output = self._dtypes(queue, types)
            kind = kind_of(inputs[-1])
            cost = self._cost * (_COMPLEX_COST if kind == "c" else 1)
            may_fail = self.ufunc is np.power and kind == "i"
            function = self._functions.get(kind, self.ufunc)
            if function is None:
                raise ArgumentError(
                    f"{self.__name__} does not take complex numbers, which have no order: use "
                    "their abs() or their .real"
                )
            self._formulas[key] = Formula(self.__name__, function, inputs, output, cost, may_fail)
        return self._formulas[key]

    def _dtypes(self, queue: Queue, types: Sequence[Any]) -> list[DType]:
        """bfloat16 promotes as float16 does, and the two together give float32.

        Where there is an 8-bit float, ml_dtypes decides.
        """
        strong = [each for each in types if isinstance(each, np.dtype)]
        half = float16
        swaps: dict[Any, DType] = {bool: np.dtype(bool)}
        extras = list(filter(is_ml_dtype, strong))
        if all(each.itemsize == 2 for each in extras):
            for each in extras:
                half, swaps[each] = (float32, float32) if float16 in strong else (each, float16)
        try:
            found = self._resolved([swaps.get(each, each) for each in types])
        except TypeError as error:
            shown = " and ".join(getattr(each, "__name__", str(each)) for each in types)
            raise ArgumentError(f"{self.__name__} does not take {shown}: {error}") from None
        found = [half if each == float16 else each for each in found]
        return [each if each in strong else narrowed(each, queue) for each in found]

    def _resolved(self, types: Sequence[Any]) -> Sequence[DType]:
        if len(types) != self.ufunc.nin:
            raise TypeError(f"it has {self.ufunc.nin} operand{'s' * (self.ufunc.nin > 1)}")
        if not any(isinstance(each, np.dtype) for each in types):
            types = [np.dtype(each) for each in types]
        return tuple(self.ufunc.resolve_dtypes((*types, None)))


class Choice(Operation):
    """A function whose result is one of its operands, but for the first `conditions` of them."""

    def __init__(
        self, name: str, function: Any, others: Mapping[str, Any] | None = None, conditions: int = 0
    ) -> None:
        super().__init__(name, function, 2, others)
        self._conditions = conditions

    def _resolved(self, types: Sequence[Any]) -> Sequence[DType]:
        choices = types[self._conditions :]
        dtype = np.result_type(*(each() if isinstance(each, type) else each for each in choices))
        return [np.dtype(bool)] * self._conditions + [dtype] * (len(choices) + 1)


def _operand(queue: Queue, value: Any) -> Any:
    if isinstance(value, np.generic) and kind_of(value.dtype) in "biufc":
        return value
    for number in PYTHON_NUMBERS:
        if isinstance(value, number):
            return number(value)
    return array_on(queue, value)


def _check_cast(formula: Formula, dtype: DType) -> None:
    given, wanted = (float16 if is_ml_dtype(each) else each for each in (formula.dtype, dtype))
    if not np.can_cast(given, wanted, "same_kind"):
        raise ArgumentError(
            f"{formula.name} gives {formula.dtype} here, which an array of {dtype} cannot take in "
            "place: assign the result to a name, or convert it with astype"
        )


def _with_scalars(formula: Formula, operands: Sequence[Any]) -> tuple[Any, ...]:
    made = []
    for operand, dtype in zip(operands, formula.operand_types, strict=True):
        try:
            made.append(operand if isinstance(operand, Array) else dtype.type(operand))
        except OverflowError:
            raise ArgumentOverflowError(
                f"{operand} does not fit {dtype}, in which {formula.name} computes here: convert "
                "the array to a wider dtype"
            ) from None
    return tuple(made)
