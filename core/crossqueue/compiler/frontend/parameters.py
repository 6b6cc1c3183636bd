"""Matching arguments with a function's parameters."""

import inspect

from crossqueue.compiler.frontend.unit import Unit, Variables, is_library
from crossqueue.compiler.frontend.values import Tuple, Value, constant
from crossqueue.language.kernel import Definition

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def bind(
    unit: Unit, definition: Definition, arguments: list[Value], keywords: Variables
) -> Variables:
    """Give each parameter its value, or raise `TypeError` as Python would."""
    code = definition.function.__code__
    is_plain = not (keywords or code.co_kwonlyargcount or code.co_flags & _VARIADIC)
    if is_plain and len(arguments) == code.co_argcount:
        return dict(zip(code.co_varnames, arguments, strict=False))
    signature = inspect.signature(definition.function)
    given = signature.bind(*arguments, **keywords).arguments
    variables: Variables = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            raise TypeError(f"**{name} would be a dict, which a kernel cannot have")
        if parameter.kind is parameter.VAR_POSITIONAL:
            variables[name] = Tuple(given.get(name, ()))
        elif name in given:
            variables[name] = given[name]
        else:
            variables[name] = constant(parameter.default)
            _guard_default(unit, definition, parameter)
    return variables


def _guard_default(unit: Unit, definition: Definition, parameter: inspect.Parameter) -> None:
    function = definition.function
    if is_library(definition):
        return
    if parameter.kind is parameter.KEYWORD_ONLY:
        unit.guard(function, "__kwdefaults__", function.__kwdefaults__)
        unit.guard(function.__kwdefaults__, parameter.name, parameter.default)
    else:
        unit.guard(function, "__defaults__", function.__defaults__)


def heading(definition: Definition) -> str:
    """Give a function's name with those of its parameters."""
    return f"{definition.name}({', '.join(inspect.signature(definition.function).parameters)})"
