"""The state of one kernel's translation."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.compiled import Guard, Limit
from crossqueue.compiler.frontend.builder import Builder
from crossqueue.compiler.frontend.diagnostics import Place, Refusal
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.records import Site
from crossqueue.compiler.frontend.values import Array, Value
from crossqueue.compiler.outline import Outline
from crossqueue.compiler.signature import Signature
from crossqueue.compiler.target import Target
from crossqueue.errors import DeviceLimitError
from crossqueue.language.kernel import Definition, Func

MAX_DEPTH = 100
"""How deeply statements, expressions and the helpers in them may nest."""
MAX_STEPS = 200_000
"""How many statements and expressions a kernel may have, once inlined and unrolled."""

KERNEL_LABEL = "kernel"

Variables: TypeAlias = dict[str, Value]


class Edge(NamedTuple):
    """A path on its way to a merge: its variables, and the list that it ends in."""

    variables: Variables
    body: list[ir.Stmt]


class Unreached(Exception):
    """A variable was read that only a later part of the loop assigns, so it has no type yet."""


@dataclass(slots=True)
class Scope:
    """What is remembered of one copy of a body, through the passes that type enclosing loops."""

    outline: Outline = field(default_factory=Outline)
    heads: dict[ast.stmt, Variables] = field(default_factory=dict)
    arrays: dict[ast.AST, Array] = field(default_factory=dict)
    children: dict[object, Scope] = field(default_factory=dict)

    def child(self, key: object) -> Scope:
        if key not in self.children:
            self.children[key] = Scope()
        return self.children[key]


@dataclass(slots=True)
class Jumps:
    """The `break`s and `continue`s of a loop."""

    breaks: list[Edge] = field(default_factory=list)
    continues: list[Edge] = field(default_factory=list)


class Frame:
    """A function that is being inlined, or the kernel itself."""

    def __init__(self, definition: Definition, scope: Scope) -> None:
        self.definition = definition
        self.scope = scope
        self.node: ast.stmt | ast.expr = definition.source.tree
        self.variables: Variables = {}
        self.reachable = True
        self.loops: list[Jumps] = []
        self.returns: list[Edge] = []
        self.awaited: frozenset[str] = frozenset()
        """The variables that enclosing loops may yet turn out to assign."""
        self.missed: set[str] = set()
        """Those of them that were read too early."""
        function = definition.function
        self.local_names = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        self.is_library = str(function.__module__).startswith("crossqueue.language.")


class Unit(Builder):
    """A kernel on its way to IR, for one signature and one target."""

    call: Callable[..., Value]
    """Inlines one of the language's own helpers, given it and the values of its arguments."""

    def __init__(self, signature: Signature, target: Target, check_bounds: bool) -> None:
        super().__init__()
        self.signature = signature
        self.target = target
        self.check_bounds = check_bounds and not target.interprets
        self.stops = True
        """A work-item ends at a failed check. It must go on where others would wait for it."""
        self.frames: list[Frame] = []
        self.frame: Frame
        self.depth = 0
        self.steps = 0
        self.memories: list[ir.Memory] = []
        self.reductions: list[ir.Reduction] = []
        self.allocations: list[ir.Memory] = []
        """Each `private_array` call that was passed, in order."""
        self.reads: set[int] = set()
        self.writes: set[int] = set()
        self.guards: dict[tuple[int, str], Guard] = {}
        self.limits: dict[int, Limit] = {}
        self.parameters: dict[int, str] = {}
        """The names of the Python int arguments, by slot."""
        self.sites: list[Site] = []
        self.meetings: dict[int, tuple[ir.Stmt, list[Place]]] = {}
        """Where each barrier and collective was written, by the id of its statement."""

    def push(self, frame: Frame) -> None:
        self.frames.append(frame)
        self._resume()

    def pop(self) -> None:
        self.frames.pop()
        self._resume()

    def _resume(self) -> None:
        self.frame = self.frames[-1]
        definition = self.frame.definition
        self.unfused = isinstance(definition, Func) and definition.unfused

    def descend(self, node: ast.stmt | ast.expr) -> ast.stmt | ast.expr:
        """Start on a node, and give the one that was current."""
        outer, self.frame.node = self.frame.node, node
        self.depth += 1
        self.steps += 1
        if self.depth > MAX_DEPTH:
            raise too_deep()
        if self.steps > MAX_STEPS:
            raise Refusal(
                f"the kernel has over {MAX_STEPS} statements and expressions, with its helpers "
                "inlined and its loops over tuples unrolled",
                "loop over a range in place of repeating code, or split the kernel",
            )
        return outer

    def ascend(self, outer: ast.stmt | ast.expr) -> None:
        self.frame.node = outer
        self.depth -= 1

    def places(self) -> list[Place]:
        """Give the current place in each of the user's own functions, outermost first."""
        own = [frame for frame in self.frames if not frame.is_library] or self.frames
        return [Place(frame.definition, frame.node) for frame in own]

    def type_of(self, kind: Kind) -> ir.Type:
        """Give the type in which this target holds a number, or each of its parts."""
        if kind.type is not ir.Type.F64 or self.target.fp64:
            return kind.type
        if kind.weak:
            return ir.Type.F32
        raise Refusal(
            f"this needs {kind}, but the device ({self.target.arch}) has no float64",
            "use float32 data, and cast an integer with np.float32(v) before it meets a float or /",
            DeviceLimitError,
        )


def too_deep() -> Refusal:
    return Refusal(
        f"statements, expressions and helpers nest more than {MAX_DEPTH} deep here",
        "split long expressions into several statements, and flatten deep nests and elif chains",
    )
