"""A kernel that has no source: a function writes its IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from crossqueue.language.kernel import Launchable

if TYPE_CHECKING:
    from crossqueue.compiler import ir
    from crossqueue.compiler.signature import Signature
    from crossqueue.compiler.target import Target


class BuiltKernel(Launchable):
    """It is launched as any kernel is. `build` gives high-level IR for a signature and a target."""

    def __init__(
        self,
        name: str,
        parameter_names: tuple[str, ...],
        build: Callable[[Signature, Target], ir.Function],
    ) -> None:
        super().__init__(name, parameter_names)
        self.build = build
