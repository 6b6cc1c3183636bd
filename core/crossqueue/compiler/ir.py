"""The typed, structured form of a kernel: what one work-item does.

Python's and NumPy's rules are spelt out before this form: tuples and complex numbers are split into
scalars, and each conversion is a `Cast`. Both operands of an operation have one type. Expressions
have no effects, though `Load` sees the statements before it. A variable is zero until it is
assigned.

Floats of 8 and 16 bits are only held, loaded, stored, selected, cast and bit-cast: their arithmetic
is float32's, with a cast after each step.

In a tile kernel the work-item is the tile, whichever threads a target gives it. Tiles are variables
too, at both levels. Each statement on them reads all its operands before it assigns.

There are two levels. The *high* one is the same for all targets. It has the nodes in `HIGH_NODES`,
floordiv and mod, and any `Math`, and a `Load` there is the whole value of an `Assign`. Lowering
gives the *low* one, which a target generates code from. `verifier` checks both.
"""

from __future__ import annotations

from dataclasses import field
from enum import StrEnum
from functools import cached_property
from typing import Literal, NamedTuple, Protocol, TypeAlias

from crossqueue.compiler.nodes import immutable, mutable
from crossqueue.language.kernel import Options


class Type(StrEnum):
    """A scalar type, under NumPy's name. A bool takes one byte in memory, true if not zero."""

    BOOL = "bool"
    I8 = "int8"
    I16 = "int16"
    I32 = "int32"
    I64 = "int64"
    U8 = "uint8"
    U16 = "uint16"
    U32 = "uint32"
    U64 = "uint64"
    F8_E4M3 = "float8_e4m3fn"
    F8_E5M2 = "float8_e5m2"
    F16 = "float16"
    BF16 = "bfloat16"
    F32 = "float32"
    F64 = "float64"

    @cached_property
    def bits(self) -> int:
        """The width in memory."""
        return 8 if self is Type.BOOL else int(self.value.lstrip("abfilnotu").partition("_")[0])

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_narrow_float(self) -> bool:
        """Whether this is a float whose arithmetic is float32's."""
        return self.is_float and self.bits < 32

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.value

    @cached_property
    def is_signed(self) -> bool:
        """Whether this is a signed integer type."""
        return self.value.startswith("int")


Freedom: TypeAlias = Literal["", "fuse", "fast"]
"""What a step on floats may do in place of rounding by itself: nothing; fuse into a multiply-add
with another that may; or that, be reordered and be approximated, but keep NaN and infinity."""


Order: TypeAlias = Literal["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
"""C++'s memory orders. No access may be moved or merged across one that is not relaxed."""

Scope: TypeAlias = Literal["group", "device", "system"]
"""Those for whom an access is atomic, and for whom its order holds."""


class Position(Protocol):
    """A place in the source. As a string it is the file and the line."""

    def excerpt(self) -> str:
        """Quote the line, with carets under the place."""


class Piece(Protocol):
    """A part of a message that is spelt from run-time int64 words."""

    @property
    def words(self) -> int: ...

    def read(self, words: list[int]) -> str: ...


class Site(NamedTuple):
    """The message of a `print` or of a check."""

    pieces: tuple[str | Piece, ...]
    position: Position | None = None
    is_assertion: bool = False
    """What it tests may be all that keeps later indices good."""


@immutable
class Memory:
    """An array as a run of elements. A complex array is a run of its parts."""

    name: str
    """Unique in the function, and made of ASCII letters, digits and underscores."""
    type: Type
    space: Literal["global", "local", "private", "constant"]
    slot: int = -1
    """Where global memory's address is. Memories with one slot never share bytes."""
    count: int = 0
    """Its elements, unless it is global. Local and private ones start with any value."""
    align: int = 0
    """A power of two that divides the address, where more than the element's size is known."""
    overlaps: bool = False
    """It may share bytes with other memory that has this flag, and with none that lacks it."""
    contents: tuple[bool | int | float, ...] = field(default=(), compare=False, repr=False)
    """The elements of constant memory, which is only loaded."""


@immutable
class Reduction:
    """An accumulator over all work-items, whose result replaces the value at a slot's address."""

    name: str
    type: Type
    op: Literal["sum", "prod", "min", "max"] | Fold
    """As the `Binary` operations add, mul, min and max. On bool, "or" and "and" as in NumPy."""
    slot: int
    offset: int = 0
    """Elements past the address: 1 for the imaginary part of a complex sum."""
    strides: tuple[tuple[int, int], ...] = ()
    """More of them, in an array: for each pair, the int64 in that slot times that number."""
    start: int | None = None
    """The slot of one more value, of `type`. A `Fold` has its own."""

    @property
    def working_type(self) -> Type:
        """The type of the values that are combined, which is rounded to `type` only at the end."""
        return Type.F32 if self.type.is_narrow_float else self.type


@immutable
class Const:
    type: Type
    value: bool | int | float


@immutable
class Var:
    """A work-item's own variable. Its name is unique, of ASCII letters, digits and underscores."""

    type: Type
    name: str


@immutable
class Slot:
    """The low bytes of an argument slot."""

    type: Type
    index: int
    extent: bool = False
    """It is an extent: not negative, and below 2**31 in a `small` function."""
    multiple_of: int = 1


@immutable
class Id:
    """A work-item's place. `dim` counts from the slowest dimension.

    The range's extents are the first slots, and a group's are constants. A sub-group is a run of
    `Target.subgroup_size` items of a group, in the order of their flat local index.
    """

    kind: Literal["global", "local", "group"]
    dim: int
    type: Type = Type.I64


@immutable
class Unary:
    """neg and abs wrap on integers. not is bitwise, and takes bool too. The rest take floats.

    sqrt is correctly rounded where the device can do so, and rint rounds halves to even.
    """

    type: Type
    op: Literal["neg", "abs", "not", "sqrt", "floor", "ceil", "trunc", "rint"]
    value: Expr
    freedom: Freedom = ""


@immutable
class Binary:
    """An operation on two values of its own type. Integers wrap.

    - div and rem on integers truncate, and never get a divisor of 0 or an overflowing pair from
      a work-item that reaches them. On floats there is only div.
    - floordiv and mod are NumPy's on integers: they round down, and give 0 for a divisor of 0.
    - shl and shr get a count below the type's width. shr is arithmetic on signed types.
    - min and max on floats give NaN if either side is NaN, and either zero for 0.0 and -0.0.
    - and, or and xor take integers and bool. copysign takes floats.
    - mulhi is the upper half of an unsigned product.
    """

    type: Type
    op: Literal[
        "add", "sub", "mul", "div", "rem", "mulhi", "and", "or", "xor", "shl", "shr",
        "min", "max", "copysign", "floordiv", "mod",
    ]  # fmt: skip
    left: Expr
    right: Expr
    exact: bool = False
    """On integers: the result does not wrap, as in the offset of a valid index."""
    freedom: Freedom = ""


@immutable
class Compare:
    """With a NaN on either side only ne is true."""

    op: Literal["eq", "ne", "lt", "le", "gt", "ge"]
    left: Expr
    right: Expr
    type: Type = Type.BOOL


@immutable
class Select:
    """Both sides are evaluated."""

    type: Type
    condition: Expr
    if_true: Expr
    if_false: Expr


@immutable
class Cast:
    """Integers wrap. A float saturates to an integer, NaN to 0. To bool is `!= 0`."""

    type: Type
    value: Expr


@immutable
class Bitcast:
    type: Type
    value: Expr


@immutable
class Math:
    """One of C's math functions, on float32 or float64.

    At the low level it is fma, one in `Target.math`, or if "fast" one in `Target.approximations`.
    """

    type: Type
    name: str
    arguments: tuple[Expr, ...]
    freedom: Freedom = ""
    position: Position | None = field(default=None, compare=False, repr=False)


class Routine:
    """A function of numbers alone, which is translated once however often it is called.

    It touches no memory, cannot fail, and ends whatever its arguments are.
    """

    def __init__(
        self, name: str, parameters: tuple[Var, ...], body: list[Stmt], result: Var, *others: Var
    ) -> None:
        self.name = name
        self.parameters = parameters
        self.body = body
        self.result = result
        self.results = result, *others
        """Only a `Fold`'s step has several."""

    def as_function(self) -> Function:
        """Give its body as a kernel with no range and no arguments, for what takes a whole one."""
        return Function(self.name, 0, None, False, 0, [], [], self.body)


@immutable
class Fold:
    """An associative and commutative operation on *states*, which are rows of numbers.

    The reductions that have it as their `op` store the first numbers of the last state, in order.
    """

    step: Routine
    """It makes one state of two. Unlike other routines it may read slots, and is never called."""
    neutral: tuple[Const, ...]
    """The state of no values, with which a step changes nothing."""
    start: tuple[Const | Slot, ...] = ()
    """One more state, if any, which is folded in once."""


@immutable
class Call:
    """At the low level, only a target with a `max_inlined` gets one."""

    type: Type
    routine: Routine
    arguments: tuple[Expr, ...]


@immutable
class Address:
    """An offset by axis: `base`, and each index times its stride. The indices are valid."""

    base: Expr
    indices: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    position: Position | None = field(default=None, compare=False, repr=False)
    type: Type = Type.I64


@immutable
class Within:
    """An int64 `value`, with a promise that it is from `low` to `high`."""

    value: Expr
    low: Expr
    high: Expr
    type: Type = Type.I64


@immutable
class Pick:
    """The choice that a valid int64 `index` names. `registers` removes these, before the checks."""

    type: Type
    index: Expr
    choices: tuple[Expr, ...]


@immutable
class Load:
    """`offset` is an int64 count of elements, which may be negative."""

    type: Type
    memory: Memory
    offset: Expr


Expr: TypeAlias = (
    Const | Var | Slot | Id | Unary | Binary | Compare | Select | Cast | Bitcast | Math | Call
    | Address | Within | Pick | Load
)  # fmt: skip


@mutable
class Assign:
    var: Var
    value: Expr


@mutable
class Index:
    """Turn an int64 or uint64 index into its place along an axis, as Python does.

    Only this statement assigns `var`, which is read only while `value` would give the same. The
    site's message is spelt from `value` and `extent`.
    """

    var: Var
    value: Expr
    extent: Expr
    site: Site
    wraps: bool = True
    """It may be negative, and then counts from the end."""
    checks: bool = True
    """It may be out of bounds, and then the work-item fails."""


@mutable
class Report:
    """Print a message, or with it fail the launch.

    A work-item that fails ends, unless the kernel has barriers or collectives.
    """

    kind: Literal["print", "fail"]
    site: Site
    words: tuple[Expr, ...] = ()


@mutable
class Store:
    memory: Memory
    offset: Expr
    value: Expr


@mutable
class Atomic:
    """An access to a 32 or 64 bit element of global or local memory, giving its old value.

    compare_exchange compares bits, and stores `value` if they equal `expected`. load ignores
    `value`, and store has no result. add takes 16-bit floats too.
    """

    result: Var | None
    op: Literal[
        "add", "min", "max", "and", "or", "xor", "exchange", "compare_exchange", "load", "store",
    ]  # fmt: skip
    memory: Memory
    offset: Expr
    value: Expr
    expected: Expr | None = None
    order: Order = "relaxed"
    scope: Scope = "device"


@mutable
class Fence:
    """Order the work-item's accesses before this with those after it. It is not relaxed."""

    order: Order
    scope: Scope


@mutable
class Combine:
    """Give a reduction a value. For a `Fold`, that and `others` are a state."""

    reduction: Reduction
    value: Expr
    others: tuple[Expr, ...] = ()


@mutable
class If:
    condition: Expr
    then: list[Stmt]
    otherwise: list[Stmt] = field(default_factory=list)
    rare: bool = False
    """`then` is for failures and odd values, so it is worth proving that it never runs."""


@mutable
class Block:
    """A body that `Exit` can leave: what `continue` and `return` become."""

    label: str
    body: list[Stmt]


@mutable
class Loop:
    """Repeat the body until an `Exit` leaves it."""

    label: str
    body: list[Stmt]


@mutable
class For:
    """Count an int64 `var` from `start` towards `stop`, as `range` does.

    The bounds are evaluated once. `step` is not 0. Only this statement assigns `var`, and only
    its body reads it.
    """

    label: str
    var: Var
    start: Expr
    stop: Expr
    step: int
    body: list[Stmt]


@mutable
class Exit:
    """Go on after the enclosing `Block`, `Loop` or `For` with this label. It ends its list."""

    label: str


@mutable
class Barrier:
    """Wait for the whole group, and see its writes to local and global memory."""

    where: str = ""
    """The file and line, for messages."""


@mutable
class Collective:
    """An operation that the whole group reaches (or the whole sub-group, for sub-group kinds).

    - reduce, inclusive_scan and exclusive_scan fold `value` with `op`, in flat local order.
    - broadcast gives the `value` of the item whose flat local index is `source`.
    - subgroup_shuffle gives the `value` of the lane `source`, which may differ from item to item.
    - subgroup_any and subgroup_all vote on a bool, and subgroup_ballot gives the votes as the
      bits of a uint64.
    - subgroup_reduce and the sub-group's scans fold as the group's do.

    A `source` is an int64 within its group or sub-group.
    """

    result: Var
    kind: Literal[
        "reduce", "inclusive_scan", "exclusive_scan", "broadcast",
        "subgroup_shuffle", "subgroup_any", "subgroup_all", "subgroup_ballot",
        "subgroup_reduce", "subgroup_inclusive_scan", "subgroup_exclusive_scan",
    ]  # fmt: skip
    value: Expr
    op: Literal["sum", "prod", "min", "max"] | None = None
    source: Expr | None = None
    where: str = ""


@mutable
class Foreign:
    """Call a symbol that only the target has, or run its inline assembly, once a work-item.

    A `Memory` with an offset stands for that element's address. Where the symbol or the text is
    wrong, the target raises `CompileError` with `where`.
    """

    result: Var | None
    kind: Literal["extern", "asm"]
    text: str
    arguments: tuple[Expr | tuple[Memory, Expr], ...]
    constraints: str = ""
    where: str = ""
    excerpt: str = ""
    """The line at `where`, with carets under the call."""
    outputs: tuple[Type, ...] = ()
    """In place of `result`, the types of assembly's two or more results."""


@mutable
class Output:
    """Take one of the `outputs` of the `Foreign` that the work-item has just run."""

    var: Var
    number: int


@immutable
class Tile:
    """A variable of `2**bits` elements in a row. Only the statements on it give them a shape."""

    type: Type
    name: str
    bits: int


@immutable
class View:
    """A tile's elements in another order, with some left out or repeated.

    Extents are powers of two, so a transpose, a broadcast or a slice only moves the bits of the
    flat index. Bit k of an element's index here is bit `bits[k]` of its index in the tile, or if
    that is None, changes nothing. The index is then xored with `flips`. No bit is named twice.
    """

    tile: Tile | None
    """With None, each element is that index itself, as an int32."""
    bits: tuple[int | None, ...]
    flips: int = 0

    @property
    def type(self) -> Type:
        return self.tile.type if self.tile else Type.I32


@mutable
class TileLoad:
    """Fill a tile, in C order of `shape`, from an array's elements from `origin` on.

    The array is `offset` elements into the memory, and has `extents` and `strides`. Wherever it has
    no element, the tile gets `fill`. If the array is dense along some axis, that is the last.

    axes: for a whole argument that is `ArrayType.boxed`, its axis for each of the tile's.
    """

    tile: Tile
    memory: Memory
    offset: Expr
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    origin: tuple[Expr, ...]
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    fill: Expr


@mutable
class TileStore:
    """The reverse of `TileLoad`. What lies outside the array is left out."""

    value: View
    memory: Memory
    offset: Expr
    extents: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    origin: tuple[Expr, ...]
    shape: tuple[int, ...]
    axes: tuple[int, ...]


@mutable
class TileMap:
    """Set each element to a routine's result for the operands' elements, and then the scalars."""

    tile: Tile
    routine: Routine
    operands: tuple[View, ...]
    scalars: tuple[Expr, ...] = ()


@mutable
class TileFold:
    """Fold each run of neighbouring elements to one, in any order. `op` is a `Reduction`'s.

    Both have one type, which is no narrow float.
    """

    tile: Tile
    op: Literal["sum", "prod", "min", "max"]
    value: View


@mutable
class TileProduct:
    """Multiply two stacks of matrices, and add a third, in any order and with fused steps.

    All are in C order. `left` and `right` have one type, and are cast to the tile's, which is the
    addend's too and is neither a bool nor a narrow float. The lengths are given as bits.

    freedom: if "fast", float32 may lose its low bits first, and float8 be added with fewer.
    """

    tile: Tile
    left: View
    right: View
    addend: View | None
    row_bits: int
    column_bits: int
    depth_bits: int
    freedom: Freedom = ""


@mutable
class TileItem:
    """Take the one element of a view that has no bits."""

    var: Var
    value: View


TileStmt: TypeAlias = TileLoad | TileStore | TileMap | TileFold | TileProduct | TileItem

Stmt: TypeAlias = (
    Assign | Index | Report | Store | Atomic | Combine | If | Block | Loop | For | Exit | Barrier
    | Fence | Collective | Foreign | Output | TileStmt
)  # fmt: skip

HIGH_NODES = (Address, Within, Pick, Index, Report)


@mutable
class Function:
    """A kernel for one signature and one target."""

    name: str
    """The Python name, made safe as a symbol."""
    ndim: int
    local_size: tuple[int, ...] | None
    small: bool
    """The item count, and every valid offset in bytes, fit an int32."""
    slots: int
    """How many slots the range and the arguments take. Scratch memory's address comes next."""
    memories: list[Memory]
    """At the low level, a kernel that reports has the global memories of `REPORT_SLOTS` too."""
    reductions: list[Reduction]
    body: list[Stmt]
    short_extents: tuple[int, ...] = ()
    """The range's last extents, if they are known. Only a CPU's target is told them."""
    options: Options = field(default_factory=Options)
    tile_shape: tuple[int, ...] | None = None
    """That of a `TileRange`, for which the range counts tiles."""

    @property
    def folds(self) -> dict[Fold, list[Reduction]]:
        """Each fold, with the reductions that store it."""
        found: dict[Fold, list[Reduction]] = {}
        for reduction in self.reductions:
            if isinstance(reduction.op, Fold):
                found.setdefault(reduction.op, []).append(reduction)
        return found

    def slot_of(self, memory: Memory) -> int:
        """Give the slot of global memory's address."""
        if memory.slot not in REPORT_SLOTS:
            return memory.slot
        return self.slots + bool(self.reductions) + REPORT_SLOTS.index(memory.slot)


REPORT_SLOTS = (-2, -3)
"""These stand for the last two slots, which follow that of scratch memory if there is any."""
