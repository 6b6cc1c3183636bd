"""The decorators that mark kernels and their helpers."""

from collections.abc import Callable
from typing import Any


class Kernel:
    """A Python function that queues can launch."""

    function: Callable[..., Any]
    name: str
    constants: int
    """Bit `n` is set where the function's parameter `n` is annotated `Const`."""
    specialisations: dict[Any, Any]
    """What the runtime has compiled and loaded for this kernel. It is never pickled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = function.__name__
        self.constants = 0
        self.specialisations = {}


def kernel(function: Callable[..., Any]) -> Kernel:
    """Mark a function as a kernel."""
    return Kernel(function)
