"""Sending a function to another process as its source and the values that it names."""

from __future__ import annotations

import ast
import copy
import importlib
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from crossqueue.language.source import Source


class Text(NamedTuple):
    """A definition with neither decorators, annotations nor defaults, which need other names."""

    tree: ast.FunctionDef
    filename: str
    first_line: int
    lines: list[str]
    module: str
    name: str


class Values(NamedTuple):
    """What the names in a definition stood for."""

    names: dict[str, Any]
    defaults: tuple[Any, ...] | None
    keyword_defaults: dict[str, Any] | None


class _Module(NamedTuple):
    name: str

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.name,)


def take_apart(function: Callable[..., Any], source: Source) -> tuple[Text, Values]:
    """Give all that `define` and `restore` need to make the function again."""
    tree = copy.copy(source.tree)
    tree.decorator_list = []
    tree.returns = None
    tree.args = copy.deepcopy(tree.args)
    tree.args.defaults = []
    tree.args.kw_defaults = [None] * len(tree.args.kwonlyargs)
    for node in ast.walk(tree.args):
        if isinstance(node, ast.arg):
            node.annotation = None

    code = function.__code__
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    used -= {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    names = {name: function.__globals__[name] for name in sorted(used & set(function.__globals__))}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            names[name] = cell.cell_contents
        except ValueError:
            continue  # It is not assigned yet, which compiling will report.
    for name, value in names.items():
        if isinstance(value, ModuleType):
            names[name] = _Module(value.__name__)

    lines = list(source.lines[source.first_line - 1 : tree.end_lineno])
    text = Text(
        tree, source.filename, source.first_line, lines, function.__module__, function.__name__
    )
    return text, Values(names, function.__defaults__, function.__kwdefaults__)


def define(text: Text) -> tuple[FunctionType, Source]:
    """Make the function, in a namespace of its own that is still empty."""
    defined: dict[str, FunctionType] = {}
    module = compile(ast.Module([text.tree], []), text.filename, "exec", dont_inherit=True)
    exec(module, {"__name__": text.module}, defined)
    function = defined[text.tree.name]
    function.__name__ = text.name
    lines = ["\n"] * (text.first_line - 1) + text.lines
    return function, Source(function.__code__, lines, text.first_line, text.tree)


def restore(function: Callable[..., Any], values: Values) -> None:
    """Fill in the namespace and the defaults of a function that `define` made."""
    function.__globals__.update(
        (name, importlib.import_module(value.name) if isinstance(value, _Module) else value)
        for name, value in values.names.items()
    )
    function.__defaults__ = values.defaults
    function.__kwdefaults__ = values.keyword_defaults
