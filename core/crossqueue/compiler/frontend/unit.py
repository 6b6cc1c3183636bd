"""The state of one kernel's translation."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from crossqueue.compiler import ir
from crossqueue.compiler.builder import IrBuilder
from crossqueue.compiler.compiled import Guard, Limit
from crossqueue.compiler.frontend.aliasing import Aliasing, Placement
from crossqueue.compiler.frontend.diagnostics import (
    DeviceLimitError,
    Refusal,
    SourceLocation,
    TooLarge,
)
from crossqueue.compiler.frontend.hiding import Hiding
from crossqueue.compiler.frontend.kinds import Kind
from crossqueue.compiler.frontend.lengths import Lengths
from crossqueue.compiler.frontend.tiles.sharing import Sharing
from crossqueue.compiler.frontend.values import Array, Value, constant
from crossqueue.compiler.outline import Outline
from crossqueue.compiler.ranges import Ranges
from crossqueue.compiler.signature import Signature, slot_count
from crossqueue.compiler.target import Target
from crossqueue.language import builtin
from crossqueue.language.kernel import Definition, Func, Options

MAX_DEPTH = 100
"""How deeply statements, expressions and the helpers in them may nest."""
MAX_STEPS = 100_000
"""How many statements and expressions a kernel may have, once inlined and unrolled."""

KERNEL_LABEL = "kernel"

Variables: TypeAlias = dict[str, Value]
Helpers: TypeAlias = Callable[["Unit", Func, list[Value], Variables, "Scope"], Value]


class Edge(NamedTuple):
    """A path on its way to a merge: its variables, and a list for the last things that it does."""

    variables: Variables
    body: list[ir.Stmt]


class Landing:
    """The end of the statements that are still to be written here, which paths may jump to."""

    def __init__(self, builder: IrBuilder, hint: str) -> None:
        self.label = builder.name(hint)
        self.edges: list[Edge] = []
        self._builder = builder
        self._body = builder.body
        self._start = len(builder.body)

    def jump(self, variables: Variables) -> None:
        """End the current path with a jump. What it must assign first is known only later."""
        self.edges.append(Edge(variables, []))
        self._builder.body += ir.Block("", self.edges[-1].body), ir.Exit(self.label)

    def close(self, variables: Variables | None) -> list[Edge]:
        """Give all the paths that land here, with the current one if it has `variables`."""
        body = self._body
        if variables is None and len(self.edges) == 1 and body[-1] == ir.Exit(self.label):
            variables = self.edges.pop().variables
            del body[-2:]
        if not self.edges:
            return [] if variables is None else [Edge(variables, body)]
        block = ir.Block(self.label, body[self._start :])
        del body[self._start :]
        self._builder.emit(block)
        return self.edges if variables is None else [*self.edges, Edge(variables, block.body)]


class Unreached(Exception):
    """A path ends within an expression.

    It called a helper that never returns, or it read a variable that only a later part of the loop
    assigns, and which therefore has no type in this pass.
    """


@dataclass(slots=True)
class Scope:
    """What is remembered of one copy of a body, through the passes that type enclosing loops."""

    key: Hashable = ()
    """Names the same copy in each translation of the kernel."""
    outline: Outline = field(default_factory=Outline)
    heads: dict[ast.stmt, Variables] = field(default_factory=dict)
    made: dict[ast.stmt, set[ir.Memory]] = field(default_factory=dict)
    """The private memory that each loop's turns use anew, which its `heads` may name."""
    sums: dict[ast.stmt, set[str]] = field(default_factory=dict)
    """The variables in which each loop adds up 16-bit floats."""
    arrays: dict[Hashable, Array] = field(default_factory=dict)
    children: dict[object, Scope] = field(default_factory=dict)

    def child(self, key: Hashable) -> Scope:
        if key not in self.children:
            self.children[key] = Scope((self.key, key))
        return self.children[key]


class Jumps(NamedTuple):
    """Where a loop's `break` and `continue` go."""

    broken: Landing
    continued: Landing


class CallFrame:
    """A function that is being inlined, or the kernel itself."""

    def __init__(self, definition: Definition, scope: Scope, returned: Landing) -> None:
        self.definition = definition
        self.scope = scope
        self.tree = definition.source.tree
        self.node: ast.stmt | ast.expr = self.tree
        self.statement: ast.stmt = self.tree
        self.operands: list[tuple[ast.expr, ir.Tile]] = []
        """The tiles that parts of that statement have given."""
        self.collects: list[Value] | None = None
        """Where it stands for a list's comprehension, the items so far."""
        self.variables: Variables = {}
        self.reachable = True
        self.loops: list[Jumps] = []
        self.returned = returned
        self.optional = 0
        """How many operands that may be skipped the current node is in."""
        self.awaited: frozenset[str] = frozenset()
        """The variables that enclosing loops may yet turn out to assign."""
        self.missed: dict[str, ast.Name] = {}
        """Those of them that were read too early."""
        function = definition.function
        self.local_names = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        self.is_library = is_library(definition)

    @property
    def is_comprehension(self) -> bool:
        return self.tree is not self.definition.source.tree

    @property
    def unrolls(self) -> bool:
        """Whether its short loops are written out, as a generator's and `sum`'s are."""
        return self.is_comprehension or self.definition.function.__module__ == builtin.__name__


def is_library(definition: Definition) -> bool:
    """Say whether a helper is the language's own, which never changes."""
    return str(definition.function.__module__).startswith("crossqueue.language.")


class Unit(IrBuilder):
    """A kernel on its way to IR, for one signature and one target."""

    def __init__(
        self,
        signature: Signature,
        target: Target,
        options: Options,
        helpers: Helpers,
        body: Callable[[Unit, CallFrame], Value],
        changing: Collection[tuple[int, str]] = (),
        slots: Sequence[int] | None = None,
        placement: Placement | None = None,
    ) -> None:
        """`helpers` translates a call of a helper, given the arguments by position and by name,
        and `body` a frame's statements. `slots` are those of the launch that is being compiled for.
        """
        super().__init__(Ranges(signature.ndim, signature.local_size, signature.small))
        self.signature = signature
        self.target = target
        self.helpers = helpers
        self.inlined = body
        self.lengths = Lengths(slots)
        self.aliasing = Aliasing(placement or Placement())
        self.sharing = Sharing()
        self.tables: dict[int, Value] = {}
        """What stands for each list and NumPy array that was compiled in, by its id."""
        self.allowed: ir.Freedom = "fast" if options.fastmath else ""
        self.slots = signature.ndim + sum(map(slot_count, signature.arguments))
        self.hiding = Hiding(changing, range(self.slots, target.max_slots))
        self.frames: list[CallFrame] = []
        self.frame: CallFrame
        self.depth = 0
        self.steps = 0
        self.merged = 0
        self.memories: list[ir.Memory] = []
        self.reductions: list[ir.Reduction] = []
        self.allocations: list[ir.Memory] = []
        """Each private array that was made, in order."""
        self.declarations: dict[ir.Memory, list[SourceLocation]] = {}
        self.guards: dict[tuple[int, str], Guard] = {}
        self.limits: dict[int, Limit] = {}
        self.parameters: dict[int, str] = {}
        """The names of the Python int arguments, by slot."""
        self.misfits: set[tuple[object, str]] = set()
        """The constants that fail a work-item when they are used as a type, with its name."""
        self.sync_points: dict[int, tuple[ir.Stmt, list[SourceLocation]]] = {}
        """Where each barrier and collective was written, by the id of its statement."""

    def emit(self, statement: ir.Stmt) -> None:
        super().emit(statement)
        self.aliasing.note(statement)

    def hold(self, expr: ir.Expr, hint: str = "t") -> ir.Expr:
        held = super().hold(expr, hint)
        if held is not expr and not expr.type.is_float:
            self.lengths.definitions[held] = expr
        return held

    def call(self, helper: Func, *arguments: Value) -> Value:
        """Call one of the language's own helpers."""
        return self.helpers(self, helper, list(arguments), {}, Scope())

    def extent(self, dim: int) -> ir.Expr:
        """Give the range's size in one dimension, which is not 0 where a work-item runs."""
        return ir.Slot(ir.Type.I64, dim, extent=True)

    def group_size(self, name: str) -> tuple[int, ...]:
        """Give the work-group's shape, for a function that needs one."""
        if self.signature.tile_shape is not None:
            raise Refusal(
                f"{name}() is for work-groups, and the compiler arranges a tile's threads itself",
                "use NumPy's operations on tiles, or launch over crossqueue.NDRange",
            )
        if self.signature.local_size is None:
            raise Refusal(
                f"{name}() needs a work-group, and this launch has none",
                "launch the kernel over crossqueue.NDRange(global_size, local_size), and take an "
                "item as its first parameter",
            )
        return self.signature.local_size

    def guard(self, holder: object, name: str, value: object) -> None:
        """Have each launch test that a look-up still gives the object that was compiled in."""
        self.guards[id(holder), name] = Guard(holder, name, value)

    def looked_up(self, holder: object, name: str, value: object) -> Value:
        """Give the value of a global or of an attribute, such that a change to it is seen."""
        if not self.frame.is_library:
            if hidden := self.hiding.source(holder, name, value):
                return hidden
            self.guard(holder, name, value)
        return constant(value)

    def declare(self, memory: ir.Memory) -> ir.Const:
        """Add a memory to the function, and give its place among them."""
        self.memories.append(memory)
        return ir.Const(ir.Type.I64, len(self.memories) - 1)

    def push(self, frame: CallFrame) -> None:
        self.frames.append(frame)
        self._resume()

    def pop(self) -> None:
        self.frames.pop()
        if self.frames:
            self._resume()

    def _resume(self) -> None:
        self.frame = self.frames[-1]
        definition = self.frame.definition
        self.freedom = "" if isinstance(definition, Func) and definition.unfused else self.allowed

    def descend(self, node: ast.stmt | ast.expr) -> ast.stmt | ast.expr:
        """Start on a node, and give the one that was current."""
        outer, self.frame.node = self.frame.node, node
        self.depth += 1
        self.steps += 1
        if self.depth > MAX_DEPTH:
            raise too_deep()
        self.spend(0)
        return outer

    def spend(self, steps: int) -> None:
        """Count work that is about to be done, and refuse too much."""
        self.steps += steps
        if max(self.steps, self.names) > MAX_STEPS:
            raise TooLarge(
                f"the kernel has over {MAX_STEPS} statements and expressions, with its helpers "
                "inlined, its loops unrolled and its arrays' operations written out",
                "loop over a range in place of repeating code, or split the kernel",
            )

    def ascend(self, outer: ast.stmt | ast.expr) -> None:
        self.frame.node = outer
        self.depth -= 1

    def places(self) -> list[SourceLocation]:
        """Give the current place in each of the user's own functions, outermost first."""
        own = [frame for frame in self.frames if not frame.is_library] or self.frames
        own = [a for a, b in itertools.pairwise(own) if not b.is_comprehension] + own[-1:]
        return [SourceLocation(frame.definition, frame.node) for frame in own]

    def location(self) -> SourceLocation:
        """Give the last of `places`."""
        frame = next((each for each in reversed(self.frames) if not each.is_library), self.frame)
        return SourceLocation(frame.definition, frame.node)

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
    return TooLarge(
        f"statements, expressions and helpers nest more than {MAX_DEPTH} deep here",
        "split long expressions into several statements, and flatten deep nests and elif chains",
    )
