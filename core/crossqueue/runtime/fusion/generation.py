"""Code generation for formulas: the source of one kernel or helper, line by line.

The text holds only names that are made here. Functions and types reach it as its globals.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

from crossqueue.dtypes import DType
from crossqueue.language.kernel import Const, Func, Kernel, Options
from crossqueue.language.source import Source
from crossqueue.runtime import _native
from crossqueue.runtime._native import Formula, Passing

_MAX_KEPT = 1024


class Value(NamedTuple):
    text: str
    dtype: DType
    is_list: bool = False
    """It has an element for each of the function's `places`."""


class Writer:
    """Writes a function whose first parameter is an index of so many axes.

    One that works on several elements at once has a sequence of them, named `places`.
    """

    def __init__(self, rank: int = 0, first: str = "index") -> None:
        self._rank = rank
        self._parameters = [first]
        self._globals: dict[Hashable, str] = {}
        self._lines = [f"{self.axes(-1)} = index"] if rank else []

    def axes(self, mask: int) -> str:
        """Spell the index along some of the axes."""
        return ", ".join(f"i{axis}" for axis in range(self._rank) if mask >> axis & 1) or "()"

    def parameter(self, *, is_constant: bool = False) -> str:
        name = f"p{len(self._parameters)}"
        self._parameters.append(name + ": Const" * is_constant)
        return name

    def name(self, value: Any) -> str:
        return self._globals.setdefault(value, f"g{len(self._globals)}")

    def add(self, statement: str) -> None:
        self._lines.append(statement)

    def kept(self, expression: str, dtype: DType, *, is_list: bool = False) -> Value:
        """Evaluate an expression here, into a new variable."""
        value = Value(f"v{len(self._lines)}", dtype, is_list)
        self.add(f"{value.text} = {expression}")
        return value

    def listed(self, expression: str, dtype: DType) -> Value:
        """Evaluate an expression of `k` for each of the places."""
        return self.kept(f"[{expression} for k in range(len(places))]", dtype, is_list=True)

    def spread(self, value: Value) -> Value:
        return value if value.is_list else self.listed(value.text, value.dtype)

    def applied(self, formula: Formula, operands: Sequence[Value], stored: DType) -> Value:
        """The result is cast as a store would cast it, so that fusion changes no bit."""
        texts = [
            self._cast(operand.text + "[k]" * operand.is_list, operand.dtype, dtype)
            for operand, dtype in zip(operands, formula.operand_types, strict=True)
        ]
        call = f"{self.name(formula.function)}({', '.join(texts)})"
        text = self._cast(self._cast(call, None, formula.dtype), formula.dtype, stored)
        return (self.listed if any(x.is_list for x in operands) else self.kept)(text, stored)

    def _cast(self, text: str, given: DType | None, dtype: DType) -> str:
        is_same = given is not None and given == dtype
        return text if is_same else f"{self.name(dtype.type)}({text})"

    def kernel(self, name: str) -> Kernel:
        return cast(Kernel, _defined(Kernel, name, self._text(), tuple(self._globals)))

    def helper(self, name: str) -> Func:
        return cast(Func, _defined(Func, name, self._text(), tuple(self._globals)))

    def _text(self) -> str:
        return (
            "\n    ".join([f"def generated({', '.join(self._parameters)}):", *self._lines]) + "\n"
        )


@functools.lru_cache(_MAX_KEPT)
def _defined(
    cls: type[Kernel | Func], name: str, text: str, values: tuple[Hashable, ...]
) -> Kernel | Func:
    names: dict[str, Any] = {f"g{number}": value for number, value in enumerate(values)}
    names |= {"__name__": __name__, "Const": Const}
    exec(compile(text, f"<{name}>", "exec", dont_inherit=True), names)
    function = names["generated"]
    function.__name__ = name
    made = cls(function, Source(function.__code__, text.splitlines(keepends=True), 1))
    if isinstance(made, Kernel):
        made.options = Options(unchecked=True)
    return made


def _formula_kernel(
    formula: Formula, rank: int, passing: Sequence[int], dtypes: Sequence[DType]
) -> Kernel:
    """Give the kernel of a formula by itself. Its result comes first, and then its operands."""
    writer = Writer(rank)
    result = f"{writer.parameter()}[{writer.axes(passing[0])}]"
    operands = []
    for how, dtype in zip(passing[1:], dtypes[1:], strict=True):
        text = result if how == Passing.AS_RESULT else writer.parameter()
        operands.append(
            Value(text if how >= Passing.AS_NUMBER else f"{text}[{writer.axes(how)}]", dtype)
        )
    writer.add(f"{result} = {writer.applied(formula, operands, formula.dtype).text}")
    return writer.kernel(formula.name)


_native.completions.formula_kernel = _formula_kernel
