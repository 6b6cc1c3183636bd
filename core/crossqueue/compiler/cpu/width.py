"""How many work-items a vector holds."""

from crossqueue.compiler import ir
from crossqueue.compiler.analysis import VARYING, Analysis
from crossqueue.compiler.cpu.lanes import CACHE_LINE
from crossqueue.compiler.cpu.machine import Machine
from crossqueue.compiler.cpu.survey import Survey

PRIVATE_BYTES_PER_VECTOR = 256 * 2**10
"""Vectors are made narrower until their lanes' private arrays fit this."""
LONG_CHAIN = 40
"""From this many operations on, a processor cannot overlap one vector's work with the next's."""
MAX_VECTOR_SIZE = 4000
"""Past this many operations, vector code would take LLVM minutes."""
OPERATIONS_PER_GATHER = 4
"""With fewer than this for each, gathering costs more than vectors save."""


def choose_width(function: ir.Function, survey: Survey, machine: Machine) -> int:
    """Take a register of 32-bit lanes, or two to hide latency or to fill a cache line.

    float64 takes two registers at the smaller width already.
    """
    if survey.may_spin or survey.size > MAX_VECTOR_SIZE:
        return 1
    width = machine.vector_bits // 32
    has_latency = survey.has_loops or survey.size >= LONG_CHAIN or function.reductions
    if (has_latency or width * 4 < CACHE_LINE) and not survey.has_float64:
        width *= 2
    private = sum(m.count * m.type.bits // 8 for m in function.memories if m.space == "private")
    while width > 1 and private * width > PRIVATE_BYTES_PER_VECTOR:
        width //= 2
    return width


def mostly_gathers(survey: Survey, analysis: Analysis) -> bool:
    """Say whether each work-item walks a stretch of its own, as in a sparse row, and does little.

    Scalar code reads such a stretch in order, and does not wait for the longest in a vector.
    """
    loops = [stmt for stmt in survey.statements if isinstance(stmt, ir.Loop | ir.For)]
    inner = [(loop, body) for loop in loops if not (body := Survey(loop.body)).has_loops]
    for loop, body in inner:
        if not isinstance(loop, ir.For) or analysis.stride(loop.start) is not VARYING:
            return False
        gathers = sum(
            isinstance(part, ir.Load) and analysis.stride(part.offset) is VARYING
            for part in body.operations
        )
        if body.size - gathers >= gathers * OPERATIONS_PER_GATHER:
            return False
    return bool(inner)
