"""The IR as text. Two functions that print alike give the same code."""

import math
from collections.abc import Iterator
from typing import assert_never

from crossqueue.compiler import ir
from crossqueue.compiler.traversal import routines

_AXIS = ("", "of ", "by ")


def text(function: ir.Function) -> str:
    """Give a function in a form that reads like Python."""
    lines = [
        f"kernel {function.name}(ndim={function.ndim}, local_size={function.local_size}, "
        f"small={function.small}, slots={function.slots}, {function.options}):"
    ]
    if function.short_extents:
        lines.append(f"    short_extents {function.short_extents}")
    if function.tile_shape:
        lines.append(f"    tile_shape {function.tile_shape}")
    for m in function.memories:
        lines.append(
            f"    {m.space} {m.name}: {m.type}(slot={m.slot}, count={m.count}, align={m.align}, "
            f"overlaps={m.overlaps})"
        )
        if m.contents:
            lines.append(
                "        " + ", ".join(expression(ir.Const(m.type, v)) for v in m.contents)
            )
    for r in function.reductions:
        op = r.op.step.name if isinstance(r.op, ir.Fold) else r.op
        more = f", strides={r.strides}" * bool(r.strides)
        more += f", start={r.start}" * (r.start is not None)
        lines.append(f"    {op} {r.name}: {r.type}(slot={r.slot}, offset={r.offset}{more})")
    for fold in function.folds:
        states = _call("neutral", *fold.neutral), _call("start", *fold.start)
        lines.append(f"    fold {fold.step.name}: {', '.join(states)}")
    lines += _lines(function.body, "    ")
    for routine in routines(function.body, function.folds):
        parameters = ", ".join(f"{var.name}: {var.type}" for var in routine.parameters)
        results = ", ".join(var.name for var in routine.results)
        lines.append(f"routine {routine.name}({parameters}) -> {results}:")
        lines += _lines(routine.body, "    ")
    return "\n".join([*lines, ""])


def expression(expr: ir.Expr) -> str:
    """Give an expression. A variable's type is shown where it is assigned."""
    match expr:
        case ir.Var():
            return expr.name
        case ir.Const():
            is_negative_nan = expr.value != expr.value and math.copysign(1, expr.value) < 0
            return f"{'-' * is_negative_nan}{expr.value!r}:{expr.type}"
        case ir.Binary():
            name = _marked(expr.op, "exact" if expr.exact else expr.freedom)
            return f"{name}({expression(expr.left)}, {expression(expr.right)})"
        case ir.Compare():
            return _call(expr.op, expr.left, expr.right)
        case ir.Unary():
            return _call(_marked(expr.op, expr.freedom), expr.value)
        case ir.Select():
            return _call("select", expr.condition, expr.if_true, expr.if_false)
        case ir.Cast():
            return _call(expr.type, expr.value)
        case ir.Bitcast():
            return _call(f"bitcast.{expr.type}", expr.value)
        case ir.Math():
            return _call(_marked(f"math.{expr.name}", expr.freedom), *expr.arguments)
        case ir.Call():
            return _call(expr.routine.name, *expr.arguments)
        case ir.Address():
            axes = zip(expr.indices, expr.shape, expr.strides, strict=True)
            parts = [
                " ".join(
                    f"{word}{expression(part)}" for word, part in zip(_AXIS, axis, strict=True)
                )
                for axis in axes
            ]
            return f"address({', '.join([expression(expr.base), *parts])})"
        case ir.Within():
            return _call("within", expr.value, expr.low, expr.high)
        case ir.Pick():
            return _call("pick", expr.index, *expr.choices)
        case ir.Load():
            return _element(expr.memory, expr.offset)
        case ir.Id():
            return f"{expr.kind}_id({expr.dim}):{expr.type}"
        case ir.Slot():
            multiple = f", multiple_of={expr.multiple_of}" * (expr.multiple_of != 1)
            return f"{'extent' if expr.extent else 'slot'}({expr.index}{multiple}):{expr.type}"
    assert_never(expr)


def _marked(name: str, mark: str) -> str:
    return f"{name}.{mark}" if mark else name


def _call(name: str, *arguments: ir.Expr | None) -> str:
    return f"{name}({', '.join([expression(part) for part in arguments if part is not None])})"


def _element(memory: ir.Memory, offset: ir.Expr) -> str:
    return f"{memory.name}[{expression(offset)}]"


def _into(var: ir.Var | None) -> str:
    return f"{var.name}: {var.type} = " if var else ""


def _lines(body: list[ir.Stmt], indent: str) -> Iterator[str]:
    for stmt in body:
        yield indent + heading(stmt)
        if isinstance(stmt, ir.If):
            yield from _lines(stmt.then, indent + "    ")
            if stmt.otherwise:
                yield indent + "else:"
                yield from _lines(stmt.otherwise, indent + "    ")
        elif isinstance(stmt, ir.Block | ir.Loop | ir.For):
            yield from _lines(stmt.body, indent + "    ")


def heading(stmt: ir.Stmt) -> str:
    match stmt:
        case ir.Assign():
            return _into(stmt.var) + expression(stmt.value)
        case ir.Index():
            name = "index" + ".wraps" * stmt.wraps + ".checks" * stmt.checks
            return _into(stmt.var) + _call(name, stmt.value, stmt.extent)
        case ir.Report():
            return _call(stmt.kind, *stmt.words)
        case ir.Store():
            return f"{_element(stmt.memory, stmt.offset)} = {expression(stmt.value)}"
        case ir.Atomic():
            name = f"{_element(stmt.memory, stmt.offset)}.atomic_{stmt.op}"
            if (stmt.order, stmt.scope) != ("relaxed", "device"):
                name += f".{stmt.order}.{stmt.scope}"
            value = None if stmt.op == "load" else stmt.value
            return _into(stmt.result) + _call(name, stmt.expected, value)
        case ir.Fence():
            return f"fence.{stmt.order}.{stmt.scope}"
        case ir.Combine():
            return _call(f"{stmt.reduction.name}.combine", stmt.value, *stmt.others)
        case ir.If():
            return f"if {'rarely ' * stmt.rare}{expression(stmt.condition)}:"
        case ir.Block():
            return f"block {stmt.label}:"
        case ir.Loop():
            return f"loop {stmt.label}:"
        case ir.For():
            bounds = f"{expression(stmt.start)}, {expression(stmt.stop)}, {stmt.step}"
            return f"loop {stmt.label} for {stmt.var.name} in range({bounds}):"
        case ir.Exit():
            return f"exit {stmt.label}"
        case ir.Barrier():
            return "barrier"
        case ir.Collective():
            name = f"{stmt.kind}.{stmt.op}" if stmt.op else stmt.kind
            return _into(stmt.result) + _call(name, stmt.value, stmt.source)
        case ir.Foreign():
            arguments = [
                f"&{_element(*part)}" if isinstance(part, tuple) else expression(part)
                for part in stmt.arguments
            ]
            parts = ", ".join([ascii(stmt.text), ascii(stmt.constraints), *arguments])
            outputs = f" -> {', '.join(stmt.outputs)}" if stmt.outputs else ""
            return f"{_into(stmt.result)}{stmt.kind}({parts}){outputs}"
        case ir.Output():
            return f"{_into(stmt.var)}output({stmt.number})"
    return _on_tiles(stmt)


def _view(view: ir.View) -> str:
    bits = ",".join("_" if bit is None else str(bit) for bit in view.bits)
    return f"{view.tile.name if view.tile else 'index'}<{bits}>" + f"^{view.flips}" * bool(
        view.flips
    )


def _window(stmt: ir.TileLoad | ir.TileStore) -> str:
    parts = [_call(name, *getattr(stmt, name)) for name in ("origin", "extents", "strides")]
    place = _element(stmt.memory, stmt.offset)
    return f"window({place}, {', '.join(parts)}, shape={stmt.shape}, axes={stmt.axes})"


def _on_tiles(stmt: ir.TileStmt) -> str:
    match stmt:
        case ir.TileStore():
            return f"{_window(stmt)} = {_view(stmt.value)}"
        case ir.TileItem():
            return _into(stmt.var) + _view(stmt.value)
        case ir.TileLoad():
            value = f"{_window(stmt)} or {expression(stmt.fill)}"
        case ir.TileMap():
            given = [*map(_view, stmt.operands), *map(expression, stmt.scalars)]
            value = f"map {stmt.routine.name}({', '.join(given)})"
        case ir.TileFold():
            value = f"{stmt.op}({_view(stmt.value)})"
        case ir.TileProduct():
            given = [_view(view) for view in (stmt.left, stmt.right, stmt.addend) if view]
            lengths = (1 << stmt.row_bits, 1 << stmt.column_bits, 1 << stmt.depth_bits)
            value = f"{_marked('product', stmt.freedom)}({', '.join(given)}, {lengths})"
        case _:
            assert_never(stmt)
    return f"{stmt.tile.name}: {stmt.tile.type}[{1 << stmt.tile.bits}] = {value}"
