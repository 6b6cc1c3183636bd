"""The decorators that mark kernels and their helpers."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, MethodType, UnionType
from typing import (
    TYPE_CHECKING,
    Any,
    NamedTuple,
    TypeAlias,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    overload,
)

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


_Rule = TypeVar("_Rule", bound=Callable[..., Any])


class Options(NamedTuple):
    """How a kernel is to be compiled."""

    unchecked: bool = False
    fastmath: bool = False


class Differentiable:
    """A kernel that can be given a derivative of one's own."""

    rule: Callable[..., Any] | None = None

    def adjoint(self, rule: _Rule) -> _Rule:
        """Give a Python function that computes the gradients of a launch, in place of the compiler.

        It takes the launch's arguments, and then the gradient of each array of floats that was
        written. It returns each argument's gradient, or None where that is zero.

        >>> @product.adjoint  # doctest: +SKIP
        ... def _(c, a, b, seed):
        ...     return None, seed @ b.T, a.T @ seed
        """
        self.rule = checked_rule(rule)
        return rule


def checked_rule(rule: _Rule) -> _Rule:
    if isinstance(rule, Launchable) or not callable(rule):
        raise ArgumentError(
            f"an adjoint is a Python function that returns gradients, and may launch kernels, "
            f"unlike {rule!r}"
        )
    return rule


class Launchable(Differentiable):
    """What queues can launch, with what the runtime keeps for it."""

    def __init__(self, name: str, parameter_names: tuple[str, ...]) -> None:
        self.name = name
        self.parameter_names = parameter_names
        self.options = Options()
        self.constants = 0
        """Bit `n` is set where parameter `n` is annotated `Const`."""
        self.constant_keywords: frozenset[str] = frozenset()
        """The keyword-only parameters that are."""
        self.bindings: dict[Any, Any] = {}
        """How the keywords of its launches have matched its parameters."""
        self.specialisations: dict[Any, Any] = {}
        """What the runtime has compiled and loaded for this kernel. It is never pickled."""
        self.latest: Any = None
        """The one of those that the launch path tries first."""
        self.changes: dict[tuple[int, str], int] = {}
        """How often each global that it reads has cost it a compilation."""
        self.derivatives: dict[Any, Any] = {}
        """What the compiler has worked out for its reverse passes."""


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


class Kernel(Definition, Launchable):
    """A Python function that queues can launch. `kernel` makes one.

    >>> @kernel
    ... def double(i, x):
    ...     x[i] *= 2
    >>> double.name
    'double'
    """

    def __init__(self, function: Callable[..., Any], source: Source | None = None) -> None:
        Definition.__init__(self, function, source)
        code = function.__code__
        Launchable.__init__(self, self.name, code.co_varnames[: code.co_argcount])
        self.constants = sum(
            1 << position
            for position, name in enumerate(code.co_varnames[: code.co_argcount])
            if _is_const(function.__annotations__.get(name), function.__globals__)
        )
        self.constant_keywords = frozenset(
            name
            for name in code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
            if _is_const(function.__annotations__.get(name), function.__globals__)
        )
        if code.co_flags & inspect.CO_VARARGS:
            rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount]
            if _is_const(function.__annotations__.get(rest), function.__globals__):
                self.constants |= -1 << code.co_argcount

    def __call__(self, *arguments: object, **keywords: object) -> None:
        raise ArgumentError(
            f"the kernel {self.name} cannot be called: launch it with "
            f"queue.parallel_for(size, {self.name}, ...), or mark it @crossqueue.func to call it "
            "from a kernel or from Python"
        )

    def _marks(self) -> dict[str, Any]:
        names = "constants", "constant_keywords", "options", "rule"
        return {name: getattr(self, name) for name in names}


class Func(Definition):
    """A helper that kernels and Python can call."""

    unfused: bool = False
    """Each of its own floating-point steps is rounded by itself, even under `fastmath`."""
    rule: Func | None = None

    def adjoint(self, rule: Callable[..., Any]) -> Func:
        """Give a helper that computes the gradients of a call, in place of the compiler.

        It takes the call's arguments, and then the gradient of the result. It returns each
        argument's gradient, or None where that is zero.

        >>> @func
        ... def rounded(x):
        ...     return round(x, 0)
        >>> @rounded.adjoint
        ... def straight_through(x, seed):
        ...     return seed
        """
        self.rule = func(rule)
        return self.rule

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _marks(self) -> dict[str, Any]:
        return {"unfused": self.unfused, "rule": self.rule}


def mismatch(
    kernel: Launchable, has_index: bool, count: int, keywords: Sequence[str], problem: object
) -> ArgumentError:
    """Give the error for a launch whose arguments do not match the kernel's parameters."""
    names: Iterable[str] = kernel.parameter_names
    if isinstance(kernel, Kernel):
        names = inspect.signature(kernel.function).parameters
    given = ["the work-item's index" if has_index else "no index"]
    given += [f"{count} argument{'s' * (count != 1)}", *(f"{name}=" for name in keywords)]
    return ArgumentError(
        f"kernel {kernel.name}({', '.join(names)}) was launched with {', '.join(given[:-1])} and "
        f"{given[-1]}: {problem}"
    )


def _is_const(annotation: object, namespace: dict[str, Any]) -> bool:
    if not isinstance(annotation, str):
        # `Const | None` is how a type checker wants a default of None to be written.
        is_union = get_origin(annotation) in (Union, UnionType)
        return annotation is Const or (is_union and Const in get_args(annotation))
    # Under `from __future__ import annotations` the name may be one that only a type checker sees.
    union = re.sub(r"\[.*|\]", "", re.sub(r"['\"\s]|(?:\w+\.)?Optional\[", "", annotation))
    names = union.split("|")
    return any(name.rpartition(".")[2] == "Const" or namespace.get(name) is Const for name in names)


@overload
def kernel(
    function: Callable[..., Any], *, unchecked: bool = ..., fastmath: bool = ...
) -> Kernel: ...
@overload
def kernel(
    *, unchecked: bool = ..., fastmath: bool = ...
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Any = None, *, unchecked: bool = False, fastmath: bool = False) -> Any:
    """Mark a function as a kernel. Its first parameter is the work-item's index.

    `unchecked` drops the checks of its indices. `fastmath` lets its arithmetic on floats be fused,
    reordered and approximated.

    >>> @kernel
    ... def saxpy(i, a, x, y):
    ...     y[i] += a * x[i]
    >>> quicker = kernel(saxpy, fastmath=True)
    """
    options = Options(unchecked, fastmath)
    for name, value in options._asdict().items():
        if not isinstance(value, int) or value not in (0, 1):
            raise ArgumentError(f"a kernel's {name} is True or False, not {value!r}")
    if function is None:
        return functools.partial(kernel, **options._asdict())
    if not isinstance(function, Kernel):
        made = Kernel(function)
    elif any(options):
        made = Kernel(function.function, function.source)
        made.constants, made.constant_keywords = function.constants, function.constant_keywords
        made.rule = function.rule
        options = Options(*map(max, options, function.options))
    else:
        return function
    made.options = Options(*map(bool, options))
    return made


def func(function: Callable[..., Any]) -> Func:
    """Mark a helper, which kernels can call, as Python still can.

    >>> @func
    ... def square(x):
    ...     return x * x
    >>> square(3)
    9
    """
    return function if isinstance(function, Func) else Func(function)
