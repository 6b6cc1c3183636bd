"""What the compiler decided about a kernel's source, for a backend that interprets it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import TypeAlias

from crossqueue.compiler.signature import ScalarType

Joined: TypeAlias = "ScalarType | tuple[Joined, ...] | None"
"""The type of a value where paths merge. None stands for anything that is no number."""


@dataclass(slots=True)
class Outline:
    """One copy of a function's body, or of a loop's. Keys are nodes of its `Source.tree`."""

    values: dict[ast.expr, object] = field(default_factory=dict)
    """The Python objects that expressions stand for while compiling: at least each name and
    attribute that reads a global or a closure, each called function, and each constant index."""
    negatives: dict[ast.expr, tuple[bool, ...]] = field(default_factory=dict)
    """Which items of a tuple that is only partly known are negative constants."""
    calls: dict[ast.Call, Outline] = field(default_factory=dict)
    """The helpers that were inlined. `values[node.func]` is the helper."""
    passes: dict[ast.For, list[Outline]] = field(default_factory=dict)
    """The body of each loop over a tuple, once for each element."""
    variables: dict[ast.stmt, dict[str, Joined]] = field(default_factory=dict)
    """The variables' types after an `if` or a loop. In a pass, the loop's own node gives those
    after the pass, where `continue` merges."""
    heads: dict[ast.stmt, dict[str, Joined]] = field(default_factory=dict)
    """The variables' types at the top of a `while` or a loop over a range."""
    results: dict[ast.AST, Joined] = field(default_factory=dict)
    """The type of a conditional expression, an `and`, an `or`, a `min`, a `max` or a tuple's item
    that is chosen at run time, and under the `FunctionDef`, of what the function returns."""
