"""What the compiler decided about a kernel's source, for a backend that interprets it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from crossqueue.dtypes import DType


@dataclass(slots=True)
class Outline:
    """One copy of a function's body, or of a loop's. Keys are nodes of its `Source.tree`."""

    values: dict[ast.expr, object] = field(default_factory=dict)
    """The Python objects that expressions stand for while compiling: at least each name and
    attribute that reads a global or a closure, and each called function."""
    calls: dict[ast.Call, Outline] = field(default_factory=dict)
    """The helpers that were inlined. `values[node.func]` is the helper."""
    passes: dict[ast.For, list[Outline]] = field(default_factory=dict)
    """The body of each loop over a tuple, once for each element."""
    sums: dict[ast.stmt, list[str]] = field(default_factory=dict)
    """The variables that become float32 before a loop, if they are Python's numbers."""
    folds: dict[ast.AST, tuple[DType, bool]] = field(default_factory=dict)
    """The type in which a group's values are folded, and whether it is Python's own."""
    misfits: set[tuple[object, str]] = field(default_factory=set)
    """Of the whole kernel: the ints that fail where they are used as a type, with its name."""
