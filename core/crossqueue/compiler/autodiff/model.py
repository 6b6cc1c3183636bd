"""A kernel in normal form, with all that is known of it whatever is to be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from crossqueue.compiler import ir, passes
from crossqueue.compiler.autodiff.accesses import Accesses
from crossqueue.compiler.autodiff.activity import Flow
from crossqueue.compiler.autodiff.arguments import Sharing, arguments_of
from crossqueue.compiler.autodiff.indices import Indices
from crossqueue.compiler.autodiff.normal_form import normalised, with_short_loops_unrolled
from crossqueue.compiler.builder import IrBuilder
from crossqueue.compiler.frontend import translation
from crossqueue.compiler.frontend.adjoints import RuledHelpers
from crossqueue.compiler.liveness import Liveness
from crossqueue.compiler.ranges import Ranges
from crossqueue.compiler.signature import Signature
from crossqueue.compiler.target import Target
from crossqueue.compiler.traversal import mapped, transformed, walk
from crossqueue.language.kernel import Kernel, Options


class Model:
    def __init__(
        self,
        kernel: Kernel,
        signature: Signature,
        target: Target,
        options: Options,
        changing: Collection[tuple[int, str]],
        words: Sequence[int],
        sharing: Sharing,
    ) -> None:
        helpers = RuledHelpers()
        made = translation.translate(kernel, signature, target, options, changing, words, helpers)
        self.kernel = kernel
        self.translation = made
        self.sharing = sharing
        self.arguments = arguments_of(signature)
        self.numbers = {each.slot: number for number, each in enumerate(self.arguments)}
        self.function = passes.done(
            "unrolling", with_short_loops_unrolled(made.function), low=False
        )
        out = IrBuilder(Ranges(), "n")
        self.rules = {
            text: rule._replace(body=self._normalised(out, rule.body))
            for text, rule in helpers.rules.items()
        }
        self.indices = Indices(signature.ndim, made.known_slots)
        body = self._normalised(out, self.function.body)
        self.accesses = Accesses(out, body, self.indices, self.arguments, sharing)
        self.body = self.accesses.body
        self.statements = sum(1 for _ in walk(self.body))
        self.liveness = Liveness(self.body)
        records = [n for n, each in enumerate(self.arguments) if each.dtype.names is not None]
        self.flow = Flow(self.body, self.accesses.of, self.rules, self.numbers, records)

    def _normalised(self, out: IrBuilder, body: list[ir.Stmt]) -> list[ir.Stmt]:
        """Arguments that are the very same view become one."""
        slots: dict[int, int] = {}
        for array, twin in zip(self.arguments, self.sharing.twins, strict=True):
            first = self.arguments[twin].slot
            slots |= {array.slot + n: first + n for n in range(1 + 2 * array.ndim)}

        def memory(old: ir.Memory) -> ir.Memory:
            if old.space != "global":
                return old
            slot = slots[old.slot]
            return ir.Memory(f"array{self.numbers[slot]}_{old.type}", old.type, "global", slot)

        return normalised(out, rebound(body, memory, lambda slot: slots.get(slot, slot)))


def rebound(
    body: list[ir.Stmt], memory: Callable[[ir.Memory], ir.Memory], slot: Callable[[int], int]
) -> list[ir.Stmt]:
    """Copy statements with other memories and other slots."""

    def change(expr: ir.Expr) -> ir.Expr:
        if type(expr) is ir.Slot:
            return replace(expr, index=slot(expr.index))
        return replace(expr, memory=memory(expr.memory)) if type(expr) is ir.Load else expr

    def copied(statements: list[ir.Stmt]) -> list[ir.Stmt]:
        made = [mapped(transformed(stmt, change), copied) for stmt in statements]
        for stmt in made:
            if isinstance(stmt, ir.Store | ir.Atomic):
                stmt.memory = memory(stmt.memory)
        return made

    return copied(body)
