"""Translating statements, and the bodies of helpers."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import (
    assignment,
    expressions,
    functions,
    loops,
    merging,
    parameters,
    reporting,
    unsupported,
)
from crossqueue.compiler.frontend.conversion import condition, hold
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.expressions import evaluate
from crossqueue.compiler.frontend.lifetimes import lifetimes
from crossqueue.compiler.frontend.merging import RESULT
from crossqueue.compiler.frontend.unit import (
    CallFrame,
    Edge,
    Landing,
    Scope,
    Unit,
    Unreached,
    Variables,
)
from crossqueue.compiler.frontend.values import (
    NONE,
    Literal,
    Value,
    describe,
    is_none,
    python_object,
)
from crossqueue.language.kernel import Func, Kernel


def block(unit: Unit, nodes: Sequence[ast.stmt]) -> None:
    """Translate statements, up to the first that nothing can reach."""
    frame, depth = unit.frame, unit.depth
    for node in nodes:
        if not frame.reachable:
            return
        outer, frame.statement, frame.operands = unit.descend(node), node, []
        translate = _STATEMENTS.get(type(node))
        if translate is None:
            raise unsupported.syntax(node)
        try:
            translate(unit, node)
        except Unreached:
            frame.reachable = False
        unit.depth, frame.node = depth, outer


def inline(
    unit: Unit, helper: Func, arguments: list[Value], keywords: Variables, scope: Scope
) -> Value:
    """Translate a call of a helper, and give what it returns."""
    if any(frame.definition is helper for frame in unit.frames):
        raise Refusal(
            f"{helper.name} calls itself, and a kernel cannot have recursion",
            "write a loop, with a crossqueue.private_array as its stack if it needs one",
        )
    try:
        bound = parameters.bind(unit, helper, [hold(unit, v) for v in arguments], keywords)
    except TypeError as error:
        raise Refusal(
            f"this call does not fit {parameters.heading(helper)}: {error}", "match its parameters"
        ) from None
    variables = {name: hold(unit, value, name) for name, value in bound.items()}
    frame = CallFrame(helper, scope, Landing(unit, "return"))
    frame.variables = variables
    return body(unit, frame)


def body(unit: Unit, frame: CallFrame) -> Value:
    """Translate the statements of a frame that has its arguments, and give what they return."""
    unit.push(frame)
    block(unit, frame.tree.body)
    edges = frame.returned.close({RESULT: NONE} if frame.reachable else None)
    if not edges:
        unit.pop()
        raise Unreached
    result = merging.merge(unit, edges, [RESULT])[RESULT]
    unit.pop()
    return merging.usable(result, f"the result of {frame.tree.name}")


def _return(unit: Unit, node: ast.Return) -> None:
    frame = unit.frame
    value = hold(unit, evaluate(unit, node.value)) if node.value else NONE
    is_lambda = frame.definition.function.__code__.co_name == "<lambda>"
    is_kernel = isinstance(frame.definition, Kernel) and not frame.is_comprehension
    if is_kernel and not is_none(value) and not is_lambda:
        raise Refusal(
            f"a kernel returns nothing, but this is {describe(value)}",
            "store the result in an array that is an argument, or combine it into a Reduction",
        )
    frame.returned.jump({RESULT: value})
    frame.reachable = False


def _if(unit: Unit, node: ast.If) -> None:
    holds = expressions.test(unit, node.test)
    if isinstance(holds, Literal):
        block(unit, node.body if holds.value else node.orelse)
        return
    frame = unit.frame
    if frame.collects is not None:
        raise Refusal(
            "this list's length would depend on a test that is made at run time",
            "give every item a value, as in `x if c else 0`, or pass a generator to sum(), min(), "
            "max(), any() or all()",
        )
    branch = ir.If(holds.real, [], [])
    unit.emit(branch)
    before, edges = frame.variables, []
    for source, side in ((node.body, branch.then), (node.orelse, branch.otherwise)):
        frame.variables, frame.reachable = dict(before), True
        with unit.inside(side):
            block(unit, source)
        if frame.reachable:
            edges.append(Edge(frame.variables, side))
    merging.resume(unit, edges, lifetimes(frame.tree).after[node])


def _assign(unit: Unit, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is None:
        return
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    is_unpacked = len(targets) == 1 and isinstance(targets[0], ast.Tuple | ast.List)
    value = (expressions.consumed if is_unpacked else evaluate)(unit, node.value)
    if len(targets) > 1:
        value = hold(unit, value)
    for target in targets:
        assignment.assign(unit, target, value)


def _assert(unit: Unit, node: ast.Assert) -> None:
    holds = expressions.test(unit, node.test)
    if unit.frame.is_library and isinstance(holds, Literal) and not holds.value and node.msg:
        problem = python_object(evaluate(unit, node.msg), "the message")
        raise Refusal(problem, "change the arguments")

    def explain() -> reporting.Message:
        if node.msg is None:
            return ["assertion failed"]
        unit.frame.optional += 1
        message = reporting.show(functions.shown(unit, evaluate(unit, node.msg)))
        unit.frame.optional -= 1
        return ["assertion failed: ", *message]

    reporting.check(unit, condition(unit, holds), explain, is_assertion=True)


def _jump(unit: Unit, node: ast.Break | ast.Continue) -> None:
    frame = unit.frame
    jumps = frame.loops[-1]
    (jumps.broken if isinstance(node, ast.Break) else jumps.continued).jump(frame.variables)
    frame.reachable = False


_STATEMENTS: dict[type[ast.stmt], Callable[[Unit, Any], object]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: assignment.update,
    ast.Expr: lambda unit, node: evaluate(unit, node.value),
    ast.If: _if,
    ast.For: lambda unit, node: loops.loop(unit, node, block),
    ast.While: lambda unit, node: loops.loop(unit, node, block),
    ast.Break: _jump,
    ast.Continue: _jump,
    ast.Return: _return,
    ast.Assert: _assert,
    ast.Pass: lambda *_: None,
}
