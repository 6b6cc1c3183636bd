"""The end of each pass over the IR, where tests have its result verified."""

from crossqueue.compiler import ir

verifying = False
"""`crossqueue.testing` sets this."""


def done(stage: str, function: ir.Function, *, low: bool, narrowed: bool = False) -> ir.Function:
    """Give back what a pass made."""
    if verifying:
        from crossqueue.compiler.verifier import verify

        verify(function, stage, low=low, narrowed=narrowed)
    return function
