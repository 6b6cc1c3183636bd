"""The few things that each vendor's GPU spells in its own way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from crossqueue.compiler.ir import Order, Scope, Type
from crossqueue.compiler.llvm.text import LLVM_ORDERS, Builder, Features, Module, Value, unwritten
from crossqueue.compiler.target import Target
from crossqueue.errors import UnsupportedError

IndexKind: TypeAlias = Literal["thread", "block", "threads", "blocks"]


class Pointer(NamedTuple):
    """An address. It formats as an operand with its type: `ptr addrspace(1) %t3`.

    name: the operand without its type.
    space: LLVM's number for its address space.
    """

    name: str
    space: int

    @property
    def llvm_type(self) -> str:
        """The type as LLVM spells it."""
        return f"ptr addrspace({self.space})" if self.space else "ptr"

    def __str__(self) -> str:
        return f"{self.llvm_type} {self.name}"


class Access(NamedTuple):
    """An atomic access.

    op: "add", "min", "max", "and", "or", "xor", "exchange", "compare_exchange", "load" or "store".
    pointer: an element of global or local memory.
    value: the operand. A float is to be added: it has 16 bits, or is in `float_atomics`.
    expected: what "compare_exchange" compares with, and else None.
    order, scope: the memory order, and those for whom it holds.
    """

    op: str
    pointer: Pointer
    value: Value
    expected: Value | None
    order: Order
    scope: Scope


class Dialect(Target, ABC):
    """A GPU's own instructions. `GpuTarget`, which plugins see, describes the attributes."""

    calling_convention: str
    function_convention: str = ""
    global_space: int = 1
    local_space: int = 3
    private_space: int = 0
    constant_space: int | None = None
    generic_space: int = 0
    device_scope: str = ""
    group_scope: str = ""
    instructions: Features = Features()
    float_atomics: frozenset[Type] = frozenset()
    memory_model: bool = False
    max_declared_local_bytes: int | None = None
    shuffles: bool = False
    subgroups_span_rows: bool = True
    coarsens: bool = True
    partial_groups: bool = False
    range_threads: int = 256
    vector_bytes: int = 16
    max_grid: tuple[int, int, int] = (2**31 - 1, 65535, 65535)
    max_grid_threads: int = 2**63

    @abstractmethod
    def index(self, out: Builder, kind: IndexKind, axis: int) -> Value:
        """Give a uint32: the thread's place in its block, the block's in the grid, or the size of
        either. Axis 0 is x."""

    def global_index(self, out: Builder, axis: int) -> Value | None:
        """Give the thread's place in the grid as a uint64, or None. Only without `coarsens`."""
        return None

    @abstractmethod
    def barrier(self, out: Builder) -> None:
        """Wait for the block, and see its writes to local and global memory."""

    def subgroup_barrier(self, out: Builder) -> None:
        """Wait for the sub-group, and see its writes to local memory. Only without `shuffles`.

        The default is right only in kernels whose sub-groups all reach the same operations.
        """
        self.barrier(out)

    def fence(self, out: Builder) -> None:
        """Order this thread's accesses to global memory, as the whole device sees them."""
        out.do(f"fence{_scope(self.device_scope)} acq_rel")

    def scoped_fence(self, out: Builder, order: Order, scope: Scope) -> None:
        """Write an `xq.fence`. With no `memory_model`, the default is `fence`, where that does."""
        if self.memory_model:
            out.do(f"fence{self._syncscope(scope)} {LLVM_ORDERS[order]}")
        elif order == "seq_cst" or scope == "system":
            raise self._lacks(f'a "{order}" fence with the scope "{scope}"', "scoped_fence")
        else:
            self.fence(out)

    def shuffle(self, out: Builder, word: Value, lane: Value) -> Value:
        """Give another lane's uint32, or any value if a partial sub-group lacks that lane.

        `lane` is a uint32 below `subgroup_size`. The whole sub-group calls this together.
        """
        raise NotImplementedError

    def vote_any(self, out: Builder, condition: Value) -> Value | None:
        """Say whether a bool holds in any lane of the sub-group. None leaves it to shuffles."""
        return None

    def ballot(self, out: Builder, condition: Value) -> Value | None:
        """Give an unsigned integer with each lane's bool as a bit. None leaves it to shuffles."""
        return None

    def subgroup_reduce(self, out: Builder, op: str, value: Value) -> Value | None:
        """Fold over a sub-group, which may be partial. None leaves it to shuffles."""
        return None

    def atomic(
        self, out: Builder, op: str, pointer: Pointer, value: Value, expected: Value | None
    ) -> Value:
        """Make a relaxed update of 32 or 64 bits, and give the old value.

        `op` is as in `Access`. The value is an integer, or a float in `float_atomics` to add.
        """
        scope: Scope = "group" if pointer.space == self.local_space else "device"
        return self._llvm_atomic(out, Access(op, pointer, value, expected, "relaxed", scope))

    def scoped_atomic(self, out: Builder, access: Access) -> Value | None:
        """Make an access that `atomic` does not take, and give the old value, or a stored one.

        After None, the caller asks for a relaxed one to put between fences, and then uses `atomic`.
        """
        if access.value.type.bits < 32:
            return None
        if self.memory_model:
            return self._llvm_atomic(out, access)
        if access.scope == "system":
            raise self._lacks('an atomic with the scope "system"', "scoped_atomic")
        return None

    def _llvm_atomic(self, out: Builder, access: Access) -> Value:
        op, pointer, value, expected = access[:4]
        order = LLVM_ORDERS[access.order]
        how, align = f"{self._syncscope(access.scope)} {order}", value.type.bits // 8
        if op == "load":
            text = f"load atomic {value.llvm_type}, {pointer}{how}, align {align}"
            return out.value(value.type, text)
        if op == "store":
            out.do(f"store atomic {value}, {pointer}{how}, align {align}")
            return value
        if expected is not None:
            pair = out.let(f"cmpxchg {pointer}, {expected}, {value}{how} {unwritten(order)}")
            return out.value(value.type, f"extractvalue {{{value.llvm_type}, i1}} {pair}, 0")
        if value.type.is_float:
            op = "fadd"
        elif op in ("min", "max") and not value.type.is_signed:
            op = f"u{op}"
        elif op == "exchange":
            op = "xchg"
        return out.value(value.type, f"atomicrmw {op} {pointer}, {value}{how}")

    def _syncscope(self, scope: Scope) -> str:
        return _scope({"group": self.group_scope, "device": self.device_scope, "system": ""}[scope])

    def _lacks(self, what: str, method: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.backend} ({self.arch}) cannot make {what}: ask for less, or have its target "
            f"define `{method}` or set `memory_model`"
        )

    def call_math(self, out: Builder, name: str, arguments: Sequence[Value]) -> Value:
        """Call a function in `math`, on float32 or float64."""
        raise NotImplementedError

    def approximate(self, out: Builder, name: str, arguments: Sequence[Value]) -> Value:
        """Compute a function in `approximations`, on float32."""
        raise NotImplementedError

    def conclude(self, out: Builder) -> None:
        """Write what every thread is to do last, before its kernel returns."""

    def kernel_attributes(
        self, module: Module, threads: int, block: tuple[int, int, int] | None
    ) -> str:
        """Give what follows a kernel's parameters, and add any metadata that it needs.

        A block always has `threads` threads. Its shape is `block`, where that is known.
        """
        return ""


def _scope(name: str) -> str:
    return f' syncscope("{name}")' if name else ""
