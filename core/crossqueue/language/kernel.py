"""The decorators that mark kernels and their helpers."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable
from types import FunctionType, UnionType
from typing import TYPE_CHECKING, Any, TypeAlias, Union, cast, get_args, get_origin

from crossqueue.errors import ArgumentError
from crossqueue.language import pickling
from crossqueue.language.source import Source, capture

if TYPE_CHECKING:
    Const: TypeAlias = Any
else:

    class Const:
        """Annotates a kernel's parameter as a compile-time value: each value gets its own code.

        >>> @kernel
        ... def power(i, x, n: Const):
        ...     x[i] = x[i] ** n
        """

        def __class_getitem__(cls, _):
            return cls


class Definition:
    """A Python function together with its source."""

    function: Callable[..., Any]
    name: str
    source: Source

    def __init__(self, function: Callable[..., Any], source: Source | None = None) -> None:
        decorator = f"@crossqueue.{type(self).__name__.lower()}"
        if not isinstance(function, FunctionType):
            raise ArgumentError(f"{decorator} takes a function made with def, not {function!r}")
        if hasattr(function, "__wrapped__"):
            raise ArgumentError(
                f"{function.__name__} is wrapped by another decorator, which cannot be compiled: "
                f"put {decorator} directly above the def"
            )
        functools.update_wrapper(cast(Any, self), function, updated=())
        self.function = function
        self.name = function.__name__
        self.source = source or capture(function)

    def __repr__(self) -> str:
        place = f"{self.source.filename}:{self.source.first_line}"
        return f"<{type(self).__name__.lower()} {self.name} at {place}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The values travel as state, after the object exists, since helpers may name each other.
        text, values = pickling.take_apart(self.function, self.source)
        return _rebuild, (type(self), text), (values, self._marks())

    def __setstate__(self, state: tuple[pickling.Values, dict[str, Any]]) -> None:
        pickling.restore(self.function, state[0])
        vars(self).update(state[1])

    def _marks(self) -> dict[str, Any]:
        return {}


def _rebuild(cls: type[Definition], text: pickling.Text) -> Definition:
    return cls(*pickling.define(text))


class Kernel(Definition):
    """A Python function that queues can launch. `kernel` makes one.

    >>> @kernel
    ... def double(i, x):
    ...     x[i] *= 2
    >>> double.name
    'double'
    """

    constants: int
    """Bit `n` is set where the function's parameter `n` is annotated `Const`."""
    specialisations: dict[Any, Any]
    """What the runtime has compiled and loaded for this kernel. It is never pickled."""
    latest: Any
    """The one of those that the launch path tries first."""

    def __init__(self, function: Callable[..., Any], source: Source | None = None) -> None:
        super().__init__(function, source)
        code = function.__code__
        self.constants = sum(
            1 << position
            for position, name in enumerate(code.co_varnames[: code.co_argcount])
            if _is_const(function.__annotations__.get(name), function.__globals__)
        )
        if code.co_flags & inspect.CO_VARARGS:
            rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
            if _is_const(function.__annotations__.get(rest), function.__globals__):
                self.constants |= -1 << code.co_argcount
        self.specialisations = {}
        self.latest = None

    def __call__(self, *arguments: object, **keywords: object) -> None:
        raise ArgumentError(
            f"the kernel {self.name} cannot be called: launch it with "
            f"queue.parallel_for(size, {self.name}, ...), or mark it @crossqueue.func to call it "
            "from a kernel or from Python"
        )

    def _marks(self) -> dict[str, Any]:
        return {"constants": self.constants}


class Func(Definition):
    """A helper that kernels inline, and that Python can call."""

    unfused: bool = False
    """Each of its own floating-point steps is rounded by itself."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def _marks(self) -> dict[str, Any]:
        return {"unfused": self.unfused}


def _is_const(annotation: object, namespace: dict[str, Any]) -> bool:
    if not isinstance(annotation, str):
        # `Const | None` is how a type checker wants a default of None to be written.
        is_union = get_origin(annotation) in (Union, UnionType)
        return annotation is Const or (is_union and Const in get_args(annotation))
    # Under `from __future__ import annotations` the name may be one that only a type checker sees.
    union = re.sub(r"\[.*|\]", "", re.sub(r"['\"\s]|(?:\w+\.)?Optional\[", "", annotation))
    names = union.split("|")
    return any(name.rpartition(".")[2] == "Const" or namespace.get(name) is Const for name in names)


def kernel(function: Callable[..., Any]) -> Kernel:
    """Mark a function as a kernel. Its first parameter is the work-item's index.

    >>> @kernel
    ... def saxpy(i, a, x, y):
    ...     y[i] += a * x[i]
    """
    return function if isinstance(function, Kernel) else Kernel(function)


def func(function: Callable[..., Any]) -> Func:
    """Mark a helper, which is inlined in kernels and can still be called from Python.

    >>> @func
    ... def square(x):
    ...     return x * x
    >>> square(3)
    9
    """
    return function if isinstance(function, Func) else Func(function)
