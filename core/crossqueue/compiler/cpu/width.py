"""How many work-items a vector holds."""

from collections import Counter

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import VARYING, Analysis
from crossqueue.compiler.cpu.lanes import CACHE_LINE
from crossqueue.compiler.cpu.machine import Machine
from crossqueue.compiler.cpu.memory import MAX_SHUFFLED_STRIDE
from crossqueue.compiler.cpu.survey import CpuFacts, is_long_loop, rounds
from crossqueue.compiler.traversal import assigned, bodies, expressions, subexpressions, walk

PRIVATE_BYTES_PER_VECTOR = 256 * 2**10
"""Vectors are made narrower until their lanes' private arrays fit this."""
LONG_CHAIN = 40
"""From this many operations on, a processor cannot overlap one vector's work with the next's."""
OPERATIONS_PER_GATHER = 5
"""With fewer than this for each, gathering costs more than vectors save."""
SLOW_OPERATION = 10
"""What a division, a root or a branch on data costs in scalar code."""


def choose_width(function: ir.Function, survey: CpuFacts, machine: Machine) -> int:
    """Take a register of 32-bit lanes, or two to hide latency or to fill a cache line.

    float64 takes two registers at the smaller width already.
    """
    if survey.may_spin:
        return 1
    width = machine.vector_bits // 32
    has_latency = survey.has_loops or survey.size >= LONG_CHAIN or function.reductions
    if (has_latency or width * 4 < CACHE_LINE) and not survey.has_float64:
        width *= 2
    private = sum(m.count * m.type.bits // 8 for m in function.memories if m.space == "private")
    while width > 1 and private * width > PRIVATE_BYTES_PER_VECTOR:
        width //= 2
    return width


def mostly_gathers(survey: CpuFacts, analysis: Analysis) -> bool:
    """Say whether each work-item walks a stretch of its own, such as a row, and does little else.

    Scalar code reads such a stretch in order, and LLVM can make vectors along it.
    """
    loops = (stmt for stmt in survey.statements if is_long_loop(stmt))
    innermost = [loop for loop in loops if not any(map(is_long_loop, walk(bodies(loop)[0])))]
    outside = _beyond_indexing(survey)
    for loop in innermost:
        if not isinstance(loop, ir.For):
            return False
        body = CpuFacts(loop.body)
        gathers = _count_gathers(loop.var, body, analysis)
        if body.size - _spare_offsets(body, loop) - gathers >= gathers * OPERATIONS_PER_GATHER:
            return False
        outside -= _beyond_indexing(body)
    return bool(innermost) and outside < LONG_CHAIN and not survey.has_barriers


def _spare_offsets(body: CpuFacts, loop: ir.For) -> int:
    """Count the steps of offsets that no pass changes, so that more axes weigh no more than two."""
    changing = {loop.var, *map(assigned, body.statements)}
    total = 0
    for use in (*body.statements, *body.operations):
        if isinstance(use, ir.Load | ir.Store):
            steps = [part for part in subexpressions([use.offset]) if isinstance(part, ir.Binary)]
            fixed = sum(changing.isdisjoint(subexpressions([step])) for step in steps)
            total += max(fixed - 1, 0)
    return total


def _beyond_indexing(survey: CpuFacts) -> int:
    """Give a size that leaves out the work on indices, such as a test of a loop's two ends."""
    indexing = (ir.Type.I64, ir.Type.U64, ir.Type.BOOL)
    return survey.size - sum(part.type in indexing for part in survey.operations)


def mostly_scatters(survey: CpuFacts, analysis: Analysis, machine: Machine) -> bool:
    """Say whether each work-item writes a short record, such as a pixel, and computes little.

    Vectors across such items would be put together and taken apart lane by lane.
    """
    widest = MAX_SHUFFLED_STRIDE if machine.has_mask_registers else 1
    costs: Counter[str] = Counter()

    def visit(body: list[ir.Stmt], times: int) -> None:
        for stmt in body:
            for use in (stmt, *subexpressions(expressions(stmt))):
                if not isinstance(use, ir.Load | ir.Store):
                    costs["work"] += times * _work(use)
                elif (stride := analysis.stride(use.offset)) is VARYING or abs(stride) > widest:
                    costs["stores" if isinstance(use, ir.Store) else "loads"] += times
            repeats = len(rounds(stmt) or ()) if isinstance(stmt, ir.For) else 1
            for inner in bodies(stmt):
                visit(inner, times * repeats)

    if survey.has_barriers or any(map(is_long_loop, survey.statements)):
        return False
    visit(survey.body, 1)
    lost = costs["stores"] * OPERATIONS_PER_GATHER + costs["loads"]
    return costs["stores"] > 0 and costs["work"] < lost


def _work(part: ir.Stmt | ir.Expr) -> int:
    """Give what scalar code pays for a part. It steps indices along for next to nothing."""
    match part:
        case ir.Unary(op="sqrt") | ir.Binary(op="div" | "rem"):
            return SLOW_OPERATION
        case ir.Compare():
            return 0 if part.left.type is ir.Type.I64 else SLOW_OPERATION
        case ir.Unary() | ir.Binary() | ir.Cast() | ir.Math():
            return part.type not in (ir.Type.I64, ir.Type.BOOL)
    return 0


def _count_gathers(counter: ir.Var, body: CpuFacts, analysis: Analysis) -> int:
    """Count the accesses that move on with a loop, and whose lanes are scattered."""
    moving = {counter}

    def moves(expr: ir.Expr) -> bool:
        return any(isinstance(part, ir.Var) and part in moving for part in subexpressions([expr]))

    for stmt in body.statements:
        if isinstance(stmt, ir.Assign) and moves(stmt.value):
            moving.add(stmt.var)
    return sum(
        analysis.stride(use.offset) is VARYING and moves(use.offset)
        for use in (*body.statements, *body.operations)
        if isinstance(use, ir.Load | ir.Store)
    )
