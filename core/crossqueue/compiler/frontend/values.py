"""What an expression stands for while a kernel is translated."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import kinds
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.nodes import immutable
from crossqueue.errors import one
from crossqueue.language.composites import dataclass_fields
from crossqueue.language.kernel import Func

MAX_TUPLE_ITEMS = 4096
MAX_TUPLE_DEPTH = 16
MAX_TEXT = 65536
_SEQUENCE_METHODS = ("__getitem__", "__iter__", "__reversed__", "__len__", "__bool__")


@immutable
class Scalar:
    """A number that is known only at run time. Its expressions read no memory."""

    kind: Kind
    real: ir.Expr
    imag: ir.Expr | None = None


class Literal:
    """A number that is known while compiling."""

    __slots__ = ("kind", "present")

    def __init__(self, kind: Kind, value: Any) -> None:
        self.kind = kind
        self.present = value
        """The value, for `hiding` and for those that tell it what they do with this."""

    @property
    def value(self) -> Any:
        return self.present


@dataclass(frozen=True, slots=True, eq=False)
class Static:
    """Any other object that is known while compiling: a module, a function, a dtype, None."""

    value: Any


class Case(NamedTuple):
    """What a mixed value is where a bool is true."""

    when: ir.Expr
    value: Plain


@immutable
class Mixed:
    """A number whose type depends on the path taken, or which may be None; or one of some types.

    It is `main` unless one of `others` holds, as at most one does. See `mixtures`.
    """

    main: Plain
    others: tuple[Case, ...]
    has_image: bool = False
    """Whichever case holds, `main` is its value converted to that kind."""


class Compound:
    """Values that go together, in an object that never changes."""

    __slots__ = ("cls", "depth", "items", "size")

    def __init__(self, items: tuple[Value, ...], cls: Any) -> None:
        self.items = items
        self.cls = cls
        inner = [item for item in items if isinstance(item, Compound)]
        self.size: int = len(items) + sum(max(item.size - 1, 0) for item in inner)
        self.depth: int = 1 + max((item.depth for item in inner), default=0)
        if self.size > MAX_TUPLE_ITEMS or self.depth > MAX_TUPLE_DEPTH:
            raise oversized_tuple()

    def with_items(self, items: Iterable[Value]) -> Self:
        return type(self)(tuple(items), self.cls)

    def is_like(self, other: object) -> TypeGuard[Compound]:
        return (
            type(other) is type(self)
            and self.cls == other.cls
            and len(self.items) == len(other.items)
        )

    def __eq__(self, other: object) -> bool:
        return self.is_like(other) and self.items == other.items


class Record(Compound):
    """An instance of a dataclass, with an item for each field."""

    __slots__ = ()


class Struct(Compound):
    """A structured array, or one of its elements, as an array a field. `cls` is its dtype."""

    __slots__ = ()


class Tuple(Compound):
    """A tuple, a NamedTuple or a list of values."""

    __slots__ = ()

    def __init__(self, items: tuple[Value, ...], cls: Any = tuple) -> None:
        super().__init__(items, cls)
        if cls not in (tuple, list):
            self.require_plain(*_SEQUENCE_METHODS)

    def require_plain(self, *methods: str) -> None:
        """Refuse to act as a tuple does where a NamedTuple's class would act in its own way."""
        for name in methods if self.cls is not list else ():
            # The class that `namedtuple` made has the fields, and `tuple` has the operators.
            makers = (cls for cls in self.cls.__mro__ if "_fields" in vars(cls))
            plain = tuple if name.startswith("__") else next(makers, tuple)
            if getattr(self.cls, name, None) is not getattr(plain, name, None):
                raise Refusal(
                    f"{self.cls.__name__} has its own {name}, which a kernel cannot call here",
                    "give the method another name, or make the class a dataclass",
                )


def oversized_tuple() -> Refusal:
    return Refusal(
        f"a tuple holds at most {MAX_TUPLE_ITEMS} values, nested at most {MAX_TUPLE_DEPTH} deep",
        "pass the data as an array",
    )


def oversized_text() -> Refusal:
    return Refusal(f"a string or a message has at most {MAX_TEXT} characters", "shorten it")


@immutable
class Array:
    """A view of memory. Its offset and strides count whole elements, complex or not."""

    kind: Kind
    memories: tuple[ir.Memory, ...]
    """There are several where the choice among arrays is made at run time."""
    which: ir.Expr
    """The place of the chosen one in the function's list of memories."""
    offset: ir.Expr
    shape: tuple[ir.Expr, ...]
    strides: tuple[ir.Expr, ...]
    in_words: bool = False
    """They count the memory's own numbers instead, of which an element takes several."""


class ArrayValue:
    """An array of a constant shape that nothing writes, so that it needs no memory.

    `aliasing` says how that is known. `elements` holds a `Scalar` for each.
    """

    __slots__ = ("elements", "kind", "origins", "since", "sources")

    def __init__(
        self,
        kind: Kind,
        elements: NDArray[Any],
        origins: frozenset[Hashable] = frozenset(),
        sources: frozenset[ir.Memory] = frozenset(),
        since: int = 0,
    ) -> None:
        self.kind = kind
        self.elements = elements
        self.origins = origins
        """The expressions that may have made it. A new one has none yet."""
        self.sources = sources
        """The memories that it may be a view of, whose contents it took at the time `since`."""
        self.since = since

    @property
    def shape(self) -> tuple[ir.Expr, ...]:
        return tuple(ir.Const(ir.Type.I64, extent) for extent in self.elements.shape)

    def view(self, elements: NDArray[Any], kind: Kind | None = None) -> ArrayValue:
        return ArrayValue(kind or self.kind, elements, self.origins, self.sources, self.since)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrayValue) and self._state() == other._state()

    def _state(self) -> tuple[object, ...]:
        return self.kind, self.origins, self.sources, self.elements.shape, list(self.elements.flat)


@immutable
class TileValue:
    """A view of a tile, whose flat index runs through `shape` in C order."""

    kind: Kind
    view: ir.View
    shape: tuple[int, ...]

    @property
    def tile(self) -> ir.Tile:
        assert self.view.tile is not None
        return self.view.tile


@immutable
class ItemValue:
    """The first argument of an ND-range kernel."""


@immutable
class Accumulator:
    """A `Reduction` argument."""

    combine: Callable[..., Value]
    """The translation of its method."""


@immutable
class Method:
    """A method with its object. The function takes the translation, the object and arguments."""

    name: str
    function: Callable[..., Value]
    owner: Value


@immutable
class Bound:
    """A method that is written in Python, with its object."""

    helper: Func
    owner: Value


class Slice(NamedTuple):
    """`start:stop:step` in a subscript."""

    start: Value
    stop: Value
    step: Value


class Text(NamedTuple):
    """An f-string with run-time numbers: each value, with its conversion and its format."""

    pieces: tuple[tuple[Value, str, str], ...]


@immutable
class Partial:
    """A variable that only some paths have assigned."""

    value: Value
    assigned: ir.Expr


@immutable
class Conflict:
    """What paths with no common type merge into. Only its use is an error."""

    problem: str
    remedy: str


Number: TypeAlias = Scalar | Literal
Numeric: TypeAlias = Scalar | Literal | Mixed
AnyArray: TypeAlias = Array | ArrayValue
Plain: TypeAlias = Scalar | Literal | Static
Value: TypeAlias = (
    Scalar | Literal | Static | Tuple | Array | ItemValue | Accumulator | Method | Slice | Text
    | Mixed | Partial | Conflict | ArrayValue | Record | Struct | Bound | TileValue
)  # fmt: skip

NONE = Static(None)
TRUE = Literal(kinds.BOOL, True)
FALSE = Literal(kinds.BOOL, False)


def constant(value: object) -> Value:
    """Give the value for a Python object."""
    kind = kinds.of_class(type(value))
    if kind is not None:
        return Literal(kind, kind.cls(value))
    if isinstance(value, tuple) and type(value) is not type(sys.float_info):  # It is read by name.
        return _constant_tuple(value, 1)
    return Static(value)


def _constant_tuple(value: tuple[object, ...], depth: int) -> Tuple:
    if depth > MAX_TUPLE_DEPTH:
        raise oversized_tuple()
    items: list[Value] = []
    size = 0
    for item in value:
        inner = _constant_tuple(item, depth + 1) if isinstance(item, tuple) else constant(item)
        size += max(inner.size, 1) if isinstance(inner, Tuple) else 1
        if size > MAX_TUPLE_ITEMS:
            raise oversized_tuple()
        items.append(inner)
    return Tuple(tuple(items), type(value) if hasattr(value, "_fields") else tuple)


def integer(expr: ir.Expr) -> Number:
    """Give the Python int that an int64 expression stands for."""
    if isinstance(expr, ir.Const):
        return Literal(kinds.INT, expr.value)
    return Scalar(kinds.INT, expr)


def identity(literal: Literal) -> Hashable:
    """Give what is equal only for the same number: 0.0 is not -0.0, and 1 is not 1.0."""
    value = literal.value
    return literal.kind, value if literal.kind.is_integral else np.asarray(value).tobytes()


def is_number(value: Value) -> TypeGuard[Number]:
    return isinstance(value, Scalar | Literal)


def is_none(value: Value) -> bool:
    return isinstance(value, Static) and value.value is None


def leaves(value: Value) -> Iterator[Value]:
    """Visit all that a value holds, at any depth."""
    match value:
        case Compound():
            for item in value.items:
                yield from leaves(item)
        case Partial(value=inner) | Method(owner=inner) | Bound(owner=inner):
            yield from leaves(inner)
        case _:
            yield value


def is_known(value: Value) -> bool:
    """Say whether `python_object` has an answer."""
    if isinstance(value, Tuple):
        return all(map(is_known, value.items))
    return isinstance(value, Literal | Static)


def python_object(value: Value, what: str) -> Any:
    """Give the object that a value stands for, where it must be known while compiling."""
    if isinstance(value, Literal | Static):
        return value.value
    if isinstance(value, Tuple):
        items = [python_object(item, what) for item in value.items]
        return value.cls(items) if value.cls in (tuple, list) else value.cls._make(items)
    raise Refusal(
        f"{what} must be known when the kernel is compiled, but this is {describe(value)}",
        "name one type, such as an array's dtype"
        if isinstance(value, Mixed) and isinstance(value.main, Static)
        else "use a literal, a global, or a parameter annotated crossqueue.Const",
    )


def number(value: Value, what: str) -> Number:
    """Insist on a number."""
    if isinstance(value, Scalar | Literal):
        return value
    raise Refusal(f"{what} takes a number, not {describe(value)}", remedy_for(value))


def numeric(value: Value, what: str) -> Numeric:
    """Insist on a number, whose type may depend on the path taken."""
    return value if isinstance(value, Mixed) else number(value, what)


def describe(value: Value) -> str:
    """Name a value in a message."""
    match value:
        case Scalar():
            return f"a run-time {value.kind}"
        case Literal(value=int() as big) if abs(big) >= 10**40:
            return f"an int of {big.bit_length()} bits"
        case Literal():
            return f"the {value.kind} {value.value}"
        case Static(value=None):
            return "None"
        case Static(value=np.ndarray() as held):
            return f"a NumPy array of {held.dtype} {held.shape} that is not an argument"
        case Static() if hasattr(type(value.value), "__dlpack__"):
            return f"{one(type(value.value).__name__)} that is not an argument"
        case Static():
            return f"the {type(value.value).__name__} {reprlib.repr(value.value)}"
        case Tuple():
            return f"{one(value.cls.__name__)} of {len(value.items)}"
        case Record():
            return one(value.cls.__name__)
        case Struct():
            return f"a structured array or element with the fields {', '.join(value.cls.names)}"
        case ArrayValue():
            return f"{one(str(value.kind))} array of shape {value.elements.shape}"
        case TileValue():
            return f"{one(str(value.kind))} tile of shape {value.shape}"
        case Array():
            return one(f"{len(value.shape)}-dimensional {value.kind} array")
        case ItemValue():
            return "the item of an ND-range launch"
        case Accumulator():
            return "a Reduction"
        case Method() | Bound():
            return f"the method {_method_name(value)}"
        case Slice():
            return "a slice"
        case Text():
            return "an f-string"
        case _:
            return "a value whose type depends on the path taken"


def _method_name(method: Method | Bound) -> str:
    return method.name if isinstance(method, Method) else method.helper.name


def remedy_for(value: Value) -> str:
    """Say how to get numbers out of a value that is none."""
    match value:
        case Array(shape=()) | ArrayValue(shape=()):
            return "read the one element of a 0-dimensional array as a[()]"
        case TileValue():
            return "reduce it, as in t.sum() or t.any(), or write it with crossqueue.store"
        case Array() | ArrayValue():
            return "index the array, as in a[i], or reduce it, as in a.sum()"
        case Tuple() if value.cls is tuple:
            return "unpack it, as in `row, column = index`, index it, or make it np.array(t)"
        case Tuple() if value.cls is list:
            return "index it, or make it np.array(values)"
        case Tuple() | Record():
            return f"name one of its fields, as in v.{(*field_names(value), 'x')[0]}"
        case Struct():
            return f"name one of its fields, as in p[i][{value.cls.names[0]!r}]"
        case ItemValue():
            return "ask it for an index, as in item.global_id(0), or launch over a plain range"
        case Accumulator():
            return "give it values with its combine(value) method"
        case Mixed():
            return "give it one type on every path, as in np.float32(v) or int(v)"
        case Method() | Bound():
            return f"call it, as in {_method_name(value)}(...)"
        case Static(value=None):
            return "give it a value, or test it with `is None` first"
        case Static(value=held) if hasattr(held, "__len__") and not isinstance(held, str | type):
            return (
                "pass an array as an argument of the kernel. A global may be a tuple, a list or a "
                f"NumPy array of up to {MAX_TUPLE_ITEMS} numbers"
            )
        case _:
            return "kernels compute with numbers, tuples, records and arrays"


def field_names(value: Compound) -> tuple[str, ...]:
    """Name the items of a dataclass or a NamedTuple. Other tuples' have no names."""
    return dataclass_fields(value.cls) or getattr(value.cls, "_fields", ())
