"""Turning a refusal into a message with the file, the line, a caret and a remedy."""

import ast
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from crossqueue.errors import CompileError, UnsupportedError
from crossqueue.language.kernel import Definition

_SHOWN_COLUMNS = 120
_SHOWN_CALLERS = 4


class DeviceLimitError(CompileError, UnsupportedError):
    """A kernel is sound, but needs more than this device has."""


class ConstantOverflowError(CompileError, OverflowError):
    """A constant does not fit the type that it is used as. NumPy raises OverflowError."""


class Refusal(Exception):
    """Something that a kernel cannot do. Whoever catches it knows where the compiler stood."""

    def __init__(self, problem: str, remedy: str, error: type[CompileError] = CompileError) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy
        self.error = error


class TooLarge(Refusal):
    """The kernel passes a limit of size, whichever path is taken."""


class Misfit(Refusal):
    """A constant does not fit a type."""

    def __init__(self, problem: str, remedy: str, value: object, dtype: str) -> None:
        super().__init__(problem, remedy, ConstantOverflowError)
        self.value = value
        self.dtype = dtype


class SourceLocation(NamedTuple):
    """A node of a function's source."""

    definition: Definition
    node: ast.stmt | ast.expr

    def __str__(self) -> str:
        return f"{self.definition.source.filename}:{self.node.lineno}"

    def excerpt(self) -> str:
        """Quote the line, with carets under the node."""
        line = self.definition.source.line(self.node.lineno).encode()
        one_line = self.node.end_lineno == self.node.lineno
        start, end = self.node.col_offset, self.node.end_col_offset if one_line else None
        before, marked = (part.decode(errors="ignore") for part in (line[:start], line[start:end]))
        after = line[end:].decode(errors="ignore") if end else ""
        before = before.lstrip().replace("\t", " ")
        if len(before) > _SHOWN_COLUMNS:
            before = "..." + before[-_SHOWN_COLUMNS // 2 :]
        text = marked + after
        if len(text) > _SHOWN_COLUMNS:
            text = text[:_SHOWN_COLUMNS] + "..."
        carets = "^" * max(1, _width(marked[:_SHOWN_COLUMNS]))
        return f"    {before}{text}\n    {' ' * _width(before)}{carets}"


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(unicodedata.combining(letter) > 0 for letter in text)


def explain(refusal: Refusal, places: Sequence[SourceLocation]) -> CompileError:
    """Make the error for a refusal, given the calls that led to it, outermost first."""
    *callers, place = places
    lines = [f"{place}: in {place.definition.name}: {refusal.problem}", place.excerpt()]
    lines.append(refusal.remedy[0].upper() + refusal.remedy[1:] + ".")
    for caller in reversed(callers[-_SHOWN_CALLERS:]):
        lines.append(f"  called from {caller}, in {caller.definition.name}")
    return refusal.error("\n".join(lines))
