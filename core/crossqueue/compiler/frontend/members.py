"""The attributes and methods of numbers, arrays, tuples, items and reductions."""

from collections.abc import Callable

from crossqueue.compiler import ir
from crossqueue.compiler.builder import I64, ZERO
from crossqueue.compiler.frontend import (
    arithmetic,
    functions,
    kinds,
    names,
    records,
    tuples,
)
from crossqueue.compiler.frontend.conversion import (
    as_python,
    convert,
    hold,
    make_tuple,
)
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.ndarrays import members as ndarray_members
from crossqueue.compiler.frontend.tiles import members as tile_members
from crossqueue.compiler.frontend.unit import Unit
from crossqueue.compiler.frontend.values import (
    Accumulator,
    Array,
    ArrayValue,
    ItemValue,
    Literal,
    Method,
    Mixed,
    Number,
    Record,
    Scalar,
    Static,
    Struct,
    TileValue,
    Tuple,
    Value,
    constant,
    describe,
    field_names,
    integer,
    remedy_for,
)
from crossqueue.language import formulas
from crossqueue.language.kernel import Func

_Members = dict[str, Callable[..., Value]]


def attribute(unit: Unit, owner: Value, name: str) -> Value:
    """Give `owner.name`."""
    attributes: _Members = {}
    methods: _Members = {}
    match owner:
        case Static():
            return records.member(unit, owner, name) or names.attribute(unit, owner, name)
        case Mixed():
            return _of_mixed(unit, owner, name)
        case Tuple() | Record():
            fields = field_names(owner)
            if name in fields:
                if isinstance(owner, Tuple):
                    owner.require_plain(name)
                return owner.items[fields.index(name)]
            if found := records.member(unit, owner, name):
                return found
            attributes = dict.fromkeys(fields, attribute)
            methods = {"_replace": records.replaced} if fields and isinstance(owner, Tuple) else {}
        case Array() | ArrayValue():
            attributes, methods = ndarray_members.ATTRIBUTES, ndarray_members.METHODS
        case TileValue():
            attributes, methods = tile_members.ATTRIBUTES, tile_members.METHODS
        case Struct():
            attributes, methods = ndarray_members.SHARED_ATTRIBUTES, ndarray_members.SHARED_METHODS
        case Scalar() | Literal():
            attributes, methods = _PARTS, _NUMBER_METHODS
            if not owner.kind.weak:
                attributes, methods = _STRONG_ATTRIBUTES, _STRONG_METHODS
            if owner.kind.is_integer:
                methods = methods | (_INT_METHODS if owner.kind.weak else _INTEGER_METHODS)
        case ItemValue():
            methods = _ITEM_METHODS
        case Accumulator():
            methods = {"combine": owner.combine}
    if name in attributes:
        return attributes[name](unit, owner)
    if name in methods:
        return Method(name, methods[name], hold(unit, owner))
    known = [*attributes, *methods]
    remedy = f"use one of {', '.join(known)}" if known else "index it or unpack it"
    if name == "bit_length":
        remedy = "as in NumPy, only Python's int has it: write int(v).bit_length()"
    if isinstance(owner, Struct) and name in owner.cls.names:
        remedy = f"as in NumPy, name a field in a subscript: p[i][{name!r}]"
    if isinstance(owner, Tuple) and owner.cls is list and hasattr(list, name):
        remedy = "a kernel's lists cannot change: write a comprehension, or use an array"
    if isinstance(owner, ArrayValue) and name in ("x", "y", "z"):
        remedy = (
            "index it. If it was a NamedTuple, one of NumPy's numbers on the left of an operator "
            "made it an array, as in Python: set __array_ufunc__ = None in the class"
        )
    if name in _ITEM_METHODS:
        remedy = "launch over a crossqueue.NDRange, for the first parameter to be an item"
    raise Refusal(f"in a kernel, {describe(owner)} has no attribute {name!r}", remedy)


def _of_mixed(unit: Unit, owner: Mixed, name: str) -> Value:
    if name == "astype" and isinstance(owner.main, Scalar):
        return Method(name, _STRONG_METHODS[name], owner)
    # Python would raise for a number of its own, so only the image's answer can be meant.
    if (
        owner.has_image
        and name in _STRONG_ATTRIBUTES | _STRONG_METHODS
        and name not in _PARTS | _NUMBER_METHODS
    ):
        return attribute(unit, owner.main, name)
    if name in _PARTS or not isinstance(attribute(unit, owner.main, name), Method):
        return lift(unit, lambda case: attribute(unit, case, name), owner)

    def call(unit: Unit, owner: Mixed) -> Value:
        def plainly(case: Value) -> Value:
            method = attribute(unit, case, name)
            assert isinstance(method, Method)
            return method.function(unit, method.owner)

        return lift(unit, plainly, owner)

    if name == "view":
        raise Refusal(f"the bits of {describe(owner)} cannot be read", remedy_for(owner))
    return Method(name, call, owner)


def _part(which: int) -> Callable[[Unit, Number], Value]:
    def part(unit: Unit, value: Number) -> Value:
        whole = convert(unit, value, kinds.INT) if value.kind is kinds.BOOL else value
        return arithmetic.parts(whole)[which]

    return part


def _conjugate(unit: Unit, value: Number) -> Value:
    return (
        functions.conjugate(unit, value) if value.kind.is_complex else _PARTS["real"](unit, value)
    )


def _counter(formula: Func) -> Callable[[Unit, Number], Value]:
    def count(unit: Unit, value: Number) -> Value:
        if isinstance(value, Literal):
            return constant(getattr(value.value, formula.name)())
        counted = unit.call(formula, arithmetic.enter(unit, value, value.kind))
        return arithmetic.leave(unit, counted, kinds.INT)

    return count


_INTEGER_METHODS: _Members = {"bit_count": _counter(formulas.bit_count)}
_INT_METHODS = _INTEGER_METHODS | {"bit_length": _counter(formulas.bit_length)}
_PARTS: _Members = {"real": _part(0), "imag": _part(1)}
_STRONG_ATTRIBUTES = _PARTS | {"dtype": lambda _, value: Static(value.kind.dtype)}
_NUMBER_METHODS: _Members = {"conjugate": _conjugate}
_STRONG_METHODS: _Members = _NUMBER_METHODS | {
    "astype": lambda unit, value, dtype: convert(unit, value, functions.kind_named(dtype)),
    "view": functions.bitcast,
    "item": as_python,
}


def _by_dimension(expression: Callable[[Unit, int], ir.Expr]) -> Callable[..., Value]:
    def method(unit: Unit, _: ItemValue, d: Value | None = None) -> Value:
        ndim = unit.signature.ndim
        if d is None and ndim == 1:
            d = integer(ZERO)
        if d is None or (isinstance(d, Literal) and d.value not in range(ndim)):
            raise Refusal(
                f"the launch has {ndim} dimension{'s' * (ndim > 1)}, and this names "
                f"{'none' if d is None else describe(d)}",
                f"give a dimension from 0 to {ndim - 1}",
            )
        each: list[Value] = [integer(expression(unit, dim)) for dim in range(ndim)]
        return tuples.element(unit, make_tuple(unit, each), d)

    return method


def _local_range(unit: Unit, dim: int) -> ir.Expr:
    assert unit.signature.local_size is not None
    return ir.Const(I64, unit.signature.local_size[dim])


def _group_range(unit: Unit, dim: int) -> ir.Expr:
    count = unit.binary("div", unit.extent(dim), _local_range(unit, dim))
    return unit.bounded(count, 1, unit.bounds(count)[1])


_ITEM_METHODS: _Members = {
    "global_id": _by_dimension(lambda unit, dim: ir.Id("global", dim)),
    "local_id": _by_dimension(lambda unit, dim: ir.Id("local", dim)),
    "group_id": _by_dimension(lambda unit, dim: ir.Id("group", dim)),
    "global_range": _by_dimension(Unit.extent),
    "local_range": _by_dimension(_local_range),
    "group_range": _by_dimension(_group_range),
}
