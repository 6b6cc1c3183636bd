"""Translating expressions."""

import ast
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from crossqueue.compiler.builder import negation
from crossqueue.compiler.frontend import (
    arrays,
    calls,
    comparison,
    comprehensions,
    functions,
    kinds,
    members,
    merging,
    names,
    operators,
    records,
    reporting,
    tuples,
    unsupported,
)
from crossqueue.compiler.frontend.conversion import condition, hold, make_tuple, truth
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.lifting import lift
from crossqueue.compiler.frontend.ndarrays import elements, indexing, tables
from crossqueue.compiler.frontend.tiles import indexing as tile_indexing
from crossqueue.compiler.frontend.unit import Unit, Variables
from crossqueue.compiler.frontend.values import (
    FALSE,
    MAX_TEXT,
    NONE,
    TRUE,
    Array,
    ArrayValue,
    Literal,
    Mixed,
    Number,
    Numeric,
    Scalar,
    Slice,
    Static,
    Struct,
    Text,
    TileValue,
    Tuple,
    Value,
    constant,
    describe,
    is_known,
    is_none,
    is_number,
    leaves,
    oversized_text,
    python_object,
    remedy_for,
)

SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|",
    ast.BitXor: "^", ast.MatMult: "@", ast.USub: "-", ast.UAdd: "+", ast.Invert: "~",
}  # fmt: skip
_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_LONGEST_CHAIN = 8
"""How many operators of a long sum go into one IR expression."""

_Operand = Callable[[], Value]


def evaluate(unit: Unit, node: ast.expr) -> Value:
    """Write the statements that an expression needs, and give its value."""
    outer = unit.descend(node)
    translate = _EXPRESSIONS.get(type(node))
    if translate is None:
        raise unsupported.syntax(node)
    value = finished(unit, node, translate(unit, node))
    unit.ascend(outer)
    return value


def finished(unit: Unit, node: ast.expr, value: Value) -> Value:
    """Give what an expression stands for, once a new array has a home and a table is read."""
    if unit.target.interprets:
        unit.frame.scope.outline.tables.pop(node, None)  # It may be from a loop's first pass.
    if type(value) is Static and (table := tables.opened(unit, value)) is not value:
        if unit.target.interprets:
            unit.frame.scope.outline.tables[node] = copy.deepcopy(value.value)
        value = table
    elif type(value) is ArrayValue or type(value) is Struct:
        value = elements.adopted(unit, value, node)
    if unit.signature.tile_shape:
        unit.frame.operands += ((node, v.tile) for v in leaves(value) if type(v) is TileValue)
    if type(value) is Tuple and not (isinstance(node, ast.Name) and value.cls is list):
        unit.steps += value.size // 8  # Much that is done with a tuple takes time for each item.
    if unit.target.interprets:
        _note_value(unit, node, value)
    return value


def consumed(unit: Unit, node: ast.expr) -> Value:
    """Evaluate what is about to give up all its items, and so may be a generator."""
    if not comprehensions.is_lazy(node):
        return evaluate(unit, node)
    outer = unit.descend(node)
    items = comprehensions.listed(unit, node)
    unit.ascend(outer)
    return items


def _note_value(unit: Unit, node: ast.expr, value: Value) -> None:
    outline = unit.frame.scope.outline
    if is_known(value):
        outline.values[node] = python_object(value, "this")
    else:
        outline.values.pop(node, None)


def test(unit: Unit, node: ast.expr) -> Number:
    """Give an expression's truth. Since no more is needed, its operands' types are not joined."""
    outer = unit.descend(node)
    if isinstance(node, ast.BoolOp):
        result = _test_all(unit, node.values, isinstance(node.op, ast.And))
    else:
        result = _truth(unit, evaluate(unit, node))
    unit.ascend(outer)
    return result


def _truth(unit: Unit, value: Value) -> Number:
    return truth(unit, arrays.as_number(unit, value))


def _test_all(unit: Unit, nodes: Sequence[ast.expr], is_and: bool) -> Number:
    deciding = FALSE if is_and else TRUE
    result = test(unit, nodes[0])
    for node in nodes[1:]:
        if isinstance(result, Literal):
            if result.value == deciding.value:
                break
            result = test(unit, node)
            continue
        going_on = result.real if is_and else negation(result.real)
        chosen = merging.choose(
            unit, going_on, functools.partial(test, unit, node), lambda: deciding
        )
        result = truth(unit, chosen)
    return result


def _conditional(unit: Unit, node: ast.IfExp) -> Value:
    holds = test(unit, node.test)
    if isinstance(holds, Literal):
        return evaluate(unit, node.body if holds.value else node.orelse)
    return merging.choose(
        unit, holds.real, lambda: evaluate(unit, node.body), lambda: evaluate(unit, node.orelse)
    )


def _short_circuit(unit: Unit, first: Value, second: _Operand, is_and: bool) -> Value:
    """Give `first and second()`, or `first or second()`."""
    first = hold(unit, first)
    holds = _truth(unit, first)
    node = unit.descend(unit.frame.node)
    if isinstance(holds, Literal):
        value = second() if holds.value == is_and else first
    else:
        going_on = holds.real if is_and else negation(holds.real)
        if isinstance(first, Scalar) and first.kind.is_bool:
            first = Literal(first.kind, first.kind.cls(not is_and))  # Or it would not be the value.
        value = merging.choose(unit, going_on, second, lambda: first)
    unit.ascend(node)
    return value


def _boolean(unit: Unit, node: ast.BoolOp, position: int = 0) -> Value:
    value = evaluate(unit, node.values[position])
    if position == len(node.values) - 1:
        return value
    rest = functools.partial(_boolean, unit, node, position + 1)
    return _short_circuit(unit, value, rest, isinstance(node.op, ast.And))


def _comparison(unit: Unit, node: ast.Compare) -> Value:
    def rest(position: int, left: Value) -> Value:
        op, operand = node.ops[position], node.comparators[position]
        is_last = position == len(node.ops) - 1
        if isinstance(op, ast.In | ast.NotIn) and isinstance(operand, ast.Set):
            right: Value = make_tuple(unit, spread(unit, operand.elts))
        else:
            right = evaluate(unit, operand) if is_last else hold(unit, evaluate(unit, operand))
        holds = _compare(unit, op, left, right)
        if is_last:
            return holds
        return _short_circuit(unit, holds, lambda: rest(position + 1, right), True)

    return rest(0, evaluate(unit, node.left))


def _compare(unit: Unit, op: ast.cmpop, left: Value, right: Value) -> Value:
    if type(op) in _COMPARISONS and is_number(left) and is_number(right):
        return comparison.compare(unit, _COMPARISONS[type(op)], left, right)
    if type(op) in _COMPARISONS and not (is_none(left) or is_none(right)):
        if result := operators.compare(unit, _COMPARISONS[type(op)], left, right):
            return result
    if Mixed in (type(left), type(right)) and not isinstance(op, ast.In | ast.NotIn):
        promotes = type(op) in _COMPARISONS
        return lift(unit, functools.partial(_compare, unit, op), left, right, promotes=promotes)
    if isinstance(op, ast.Eq | ast.NotEq):
        holds = tuples.equal(unit, left, right)
    elif isinstance(op, ast.In | ast.NotIn):
        holds = tuples.contains(unit, right, arrays.as_number(unit, left))
    elif isinstance(op, ast.Is | ast.IsNot):
        holds = TRUE if _identical(left, right) else FALSE
    else:
        odd = right if is_number(left) else left
        raise Refusal(f"{describe(left)} and {describe(right)} have no order", remedy_for(odd))
    return _negate(unit, holds) if isinstance(op, ast.NotEq | ast.NotIn | ast.IsNot) else holds


def _identical(left: Value, right: Value) -> bool:
    if isinstance(left, Static) and isinstance(right, Static):
        return left.value is right.value
    if is_none(left) or is_none(right):
        return False
    if isinstance(left, Literal) and isinstance(right, Literal):
        if left.kind is right.kind is kinds.BOOL:
            return left.value is right.value
    raise Refusal(
        f"`is` cannot tell {describe(left)} from {describe(right)} in a kernel",
        "use ==. Keep `is` for None, and for members of an Enum that is no IntEnum",
    )


def _negate(unit: Unit, holds: Numeric) -> Number:
    if isinstance(holds := truth(unit, holds), Literal):
        return FALSE if holds.value else TRUE
    return Scalar(kinds.BOOL, negation(condition(unit, holds)))


def _unary(unit: Unit, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return _negate(unit, test(unit, node.operand))
    return operators.unary(unit, SYMBOLS[type(node.op)], evaluate(unit, node.operand))


def _binary(unit: Unit, node: ast.BinOp) -> Value:
    # A generated formula may have thousands of terms, each one level deeper in the tree.
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    value = evaluate(unit, chain[-1].left)
    for count, link in enumerate(reversed(chain), 1):
        unit.frame.node = link
        value = operators.binary(unit, SYMBOLS[type(link.op)], value, evaluate(unit, link.right))
        if link is not node and type(value) is ArrayValue:
            value = elements.adopted(unit, value, link)
        if unit.target.interprets:
            _note_value(unit, link, value)
        if count % _LONGEST_CHAIN == 0:
            value = hold(unit, value)
    return value


def spread(unit: Unit, nodes: Sequence[ast.expr]) -> list[Value]:
    """Evaluate the items of a tuple or of a call, some of which may be starred."""
    values: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(evaluate(unit, node))
            continue
        items = functions.items_of(unit, consumed(unit, node.value), "*")
        values += (tables.opened(unit, item) for item in items)
    return values


def _subscript(unit: Unit, node: ast.Subscript) -> Value:
    whole, key = evaluate(unit, node.value), evaluate(unit, node.slice)
    if isinstance(whole, Array | ArrayValue | Struct):
        return indexing.item(unit, whole, key)
    if isinstance(whole, TileValue):
        return tile_indexing.item(unit, whole, key)
    if isinstance(whole, Tuple):
        return tuples.element(unit, whole, key)
    helper = records.special(unit, whole, "__getitem__")
    if helper and (result := records.operate(unit, helper, [whole, key], "plain")):
        return result
    raise not_indexable(whole)


def not_indexable(value: Value) -> Refusal:
    remedy = remedy_for(value)
    if isinstance(value, Numeric):
        remedy = "check the order of the arguments, and the number of indices"
    return Refusal(f"{describe(value)} cannot be indexed", remedy)


def _slice(unit: Unit, node: ast.Slice) -> Value:
    bounds = node.lower, node.upper, node.step
    return Slice(*(hold(unit, evaluate(unit, bound)) if bound else NONE for bound in bounds))


def called(unit: Unit, node: ast.Call, callee: Value) -> Value:
    """Translate a call, given what is called."""
    calls.require_callable(callee)
    function = callee.value if isinstance(callee, Static) else None
    if result := comprehensions.folded(unit, node, function):
        return result
    if (function is tuple or function is list) and len(node.args) == 1 and not node.keywords:
        if not isinstance(node.args[0], ast.Starred):
            return calls.call(unit, node, callee, [consumed(unit, node.args[0])], {})
    return calls.call(unit, node, callee, *call_arguments(unit, node))


def call_arguments(unit: Unit, node: ast.Call) -> tuple[list[Value], Variables]:
    """Evaluate what a call passes by position, and by name."""
    arguments = spread(unit, node.args)
    keywords = {}
    for keyword in node.keywords:
        if keyword.arg is None:
            raise Refusal("a kernel cannot pass **keywords", "name each argument")
        keywords[keyword.arg] = evaluate(unit, keyword.value)
    return arguments, keywords


def _named(unit: Unit, node: ast.NamedExpr) -> Value:
    if unit.frame.optional:
        raise Refusal(
            "this := is in an operand that may be skipped, or in a comprehension",
            "assign it in a statement of its own",
        )
    value = hold(unit, evaluate(unit, node.value), node.target.id)
    unit.frame.variables[node.target.id] = value
    return value


def _formatted(unit: Unit, node: ast.JoinedStr) -> Value:
    pieces = []
    for part in node.values:
        if not isinstance(part, ast.FormattedValue):
            pieces.append((evaluate(unit, part), "", ""))
            continue
        value = functions.shown(unit, evaluate(unit, part.value))
        layout = evaluate(unit, part.format_spec) if part.format_spec else Static("")
        conversion = chr(part.conversion) if part.conversion > 0 else ""
        pieces.append((value, conversion, python_object(layout, "a format")))
    text = Text(tuple(pieces))
    message = reporting.show(text)
    words = [piece for piece in message if isinstance(piece, str)]
    if sum(map(len, words)) + len(message) > MAX_TEXT:
        raise oversized_text()
    return Static("".join(words)) if len(words) == len(message) else text


_EXPRESSIONS: dict[type[ast.expr], Callable[[Unit, Any], Value]] = {
    ast.Constant: lambda _, node: constant(node.value),
    ast.Name: names.load,
    ast.Attribute: lambda unit, node: members.attribute(
        unit, evaluate(unit, node.value), node.attr
    ),
    ast.Tuple: lambda unit, node: make_tuple(unit, spread(unit, node.elts)),
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.UnaryOp: _unary,
    ast.BinOp: _binary,
    ast.BoolOp: _boolean,
    ast.Compare: _comparison,
    ast.IfExp: _conditional,
    ast.Call: lambda unit, node: called(unit, node, evaluate(unit, node.func)),
    ast.List: lambda unit, node: make_tuple(unit, spread(unit, node.elts), list),
    ast.ListComp: comprehensions.listed,
    ast.NamedExpr: _named,
    ast.JoinedStr: _formatted,
}
