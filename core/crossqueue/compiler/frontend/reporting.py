"""`print` and failed checks, as plain atomics and stores on the report's memory."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.frontend import records
from crossqueue.compiler.frontend.builder import I64, YES, ZERO, negation
from crossqueue.compiler.frontend.diagnostics import Refusal
from crossqueue.compiler.frontend.records import Field, Site
from crossqueue.compiler.frontend.unit import KERNEL_LABEL, Unit
from crossqueue.compiler.frontend.values import (
    MAX_TEXT,
    Scalar,
    Text,
    Tuple,
    Value,
    describe,
    is_known,
    oversized_text,
    python_object,
    remedy_for,
)

MEMORY = ir.Memory("report", I64, "global", slot=ir.REPORT_SLOT)


class Shown(NamedTuple):
    """A run-time number in a message."""

    field: Field
    value: Scalar


Message: TypeAlias = list[str | Shown]


def show(value: Value, conversion: str = "s", format: str = "") -> Message:
    """Give the pieces that spell a value as `f"{value!conversion:format}"` would."""
    if isinstance(value, Text) and conversion in ("", "s") and not format:
        return [part for piece in value.pieces for part in show(*piece)]
    if isinstance(value, Tuple) and not is_known(value) and not format:
        return _show_tuple(value)
    if not (is_known(value) or isinstance(value, Scalar)):
        raise Refusal(f"a kernel cannot show {describe(value)} here", remedy_for(value))
    if any(float(digits) > MAX_TEXT for digits in re.findall(r"\d+", format)):
        raise oversized_text()
    try:
        if isinstance(value, Scalar):
            records.spell(value.kind.cls(1), conversion, format)
            return [Shown(Field(value.kind, value.real.type, conversion, format), value)]
        return [records.spell(python_object(value, "this"), conversion, format)]
    except (TypeError, ValueError, OverflowError) as error:
        raise Refusal(f"{describe(value)} cannot be shown: {error}", "change the format") from None


def _show_tuple(value: Tuple) -> Message:
    names = getattr(value.cls, "_fields", None)
    pieces: Message = [f"{value.cls.__name__}(" if names else "("]
    for position, item in enumerate(value.items):
        pieces += [", " * bool(position) + (f"{names[position]}=" if names else "")]
        pieces += show(item, "r")
    return [*pieces, ",)" if len(value.items) == 1 and not names else ")"]


def write(unit: Unit, message: Message) -> None:
    """Print a message."""
    if unit.target.interprets:
        return
    site = _add_site(unit, Site(_pieces(message)))
    size = ir.Const(I64, site.words)
    start = unit.variable(I64, "record")
    unit.emit(ir.Atomic(start, "add", MEMORY, ir.Const(I64, records.CURSOR), size))
    fits = ir.Compare("le", start, ir.Const(I64, records.PRINTED_WORDS - site.words))
    with unit.inside([]) as body:
        record = unit.hold(unit.binary("add", start, ir.Const(I64, records.PRINTED), exact=True))
        unit.emit(ir.Store(MEMORY, record, ir.Const(I64, len(unit.sites))))
        _store_record(unit, record, message)
    unit.emit(ir.If(fits, body))


def check(
    unit: Unit, holds: ir.Expr, explain: Callable[[], Message], is_assertion: bool = False
) -> None:
    """Report a failure where a condition is false. Unless `unit.stops`, the work-item goes on."""
    if holds == YES:
        return
    with unit.inside([]) as failing:
        message = explain()
        if unit.target.interprets:
            return
        place = unit.places()[-1]
        _add_site(unit, Site(_pieces(message), str(place), place.excerpt(), is_assertion))
        record = ir.Const(I64, records.FAILURE)
        earlier = unit.variable(I64, "failure")
        number = ir.Const(I64, len(unit.sites))
        unit.emit(ir.Atomic(earlier, "compare_exchange", MEMORY, record, number, expected=ZERO))
        with unit.inside([]) as first:
            _store_record(unit, record, message)
        unit.emit(ir.If(ir.Compare("eq", earlier, ZERO), first))
        if unit.stops:
            unit.emit(ir.Exit(KERNEL_LABEL))
    unit.emit(ir.If(negation(holds), failing))


def _pieces(message: Message) -> tuple[str | Field, ...]:
    return tuple(piece if isinstance(piece, str) else piece.field for piece in message)


def _add_site(unit: Unit, site: Site) -> Site:
    if site.words > records.MAX_RECORD_WORDS:
        most = records.MAX_RECORD_WORDS - records.PREAMBLE
        raise Refusal(f"a message shows at most {most} run-time numbers", "split it in several")
    unit.sites.append(site)
    return site


def _store_record(unit: Unit, record: ir.Expr, message: Message) -> None:
    parts: Sequence[ir.Expr | None] = [
        part
        for piece in message
        if isinstance(piece, Shown)
        for part in (piece.value.real, piece.value.imag)
    ]
    words: dict[int, ir.Expr] = {1 + d: ir.Id("global", d) for d in range(unit.signature.ndim)}
    words |= enumerate([_word(part) for part in parts if part is not None], records.PREAMBLE)
    for position, word in words.items():
        offset = unit.binary("add", record, ir.Const(I64, position), exact=True)
        unit.emit(ir.Store(MEMORY, offset, word))


def _word(part: ir.Expr) -> ir.Expr:
    if part.type is ir.Type.F64:
        return ir.Bitcast(I64, part)
    if part.type.is_float:
        single = part if part.type is ir.Type.F32 else ir.Cast(ir.Type.F32, part)
        part = ir.Bitcast(ir.Type.U32, single)
    return part if part.type is I64 else ir.Cast(I64, part)
