"""The table of vendor calls beneath the stream drivers."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from crossqueue.plugin.drivers import MemoryKind, Parameter
from crossqueue.plugin.native import NativeCalls

if TYPE_CHECKING:
    from crossqueue.plugin.streams.drivers import StreamContext

HandleKind: TypeAlias = Literal[
    "platform", "device", "context", "stream", "event", "module", "function", "pointer"
]


class Allocation(NamedTuple):
    """The allocation that a pointer lies in.

    kind: its `MemoryKind`.
    device: the handle of the device that it was allocated on.
    end: the address just past it, where the driver tells it.
    """

    kind: MemoryKind
    device: int
    end: int | None


class StreamApi(ABC):
    """One vendor call for each method, on plain ints, which raises where the call fails.

    The drivers have made the right context current, unless a docstring says otherwise.

    backend: its name.
    native_calls: every launch goes through these, and `launch` is the address of one function. Each
        context fills in `current` for itself.
    default_streams: the stream handles that are names rather than addresses, and cannot be
        destroyed.
    """

    backend: str
    native_calls: NativeCalls
    default_streams: frozenset[int]

    @functools.cached_property
    def _made(self) -> "dict[int, tuple[HandleKind, StreamContext]]":
        """The live handles that the drivers made. A vendor cannot be asked about most of them."""
        return {}

    def second_copy(self) -> str | None:
        """If the process has another copy of the vendor's library, say which, and the remedy."""
        return None

    @abstractmethod
    def kind_of(self, source: object) -> HandleKind | None:
        """Tell a handle's kind from the type that the vendor's bindings gave it, if they did."""

    @abstractmethod
    def get_current(self) -> int:
        """Give what is current on this thread, as a value that `set_current` restores."""

    @abstractmethod
    def set_current(self, value: int) -> None:
        """Replace what is current on this thread."""

    @abstractmethod
    def exchange_capture_mode(self, mode: int) -> int:
        """Set this thread's stream-capture mode, and give the earlier one. Needs no context."""

    @abstractmethod
    def allocate(self, nbytes: int, kind: MemoryKind) -> int:
        """Allocate device memory, pinned host memory or managed memory."""

    @abstractmethod
    def free(self, pointer: int, kind: MemoryKind) -> None:
        """Free what `allocate` gave."""

    @abstractmethod
    def find_allocation(self, pointer: int) -> Allocation | None:
        """Describe any address, or give None if the driver does not know it. Needs no context."""

    @abstractmethod
    def copy(self, destination: int, source: int, nbytes: int, stream: int) -> None:
        """Enqueue a copy whose direction the pointers tell."""

    @abstractmethod
    def fill(self, destination: int, value: int, width: int, count: int, stream: int) -> None:
        """Enqueue `count` stores of an unsigned value that is 1, 2 or 4 bytes wide."""

    @abstractmethod
    def create_stream(self) -> int:
        """Make a stream that does not synchronise with the default one."""

    @abstractmethod
    def destroy_stream(self, stream: int) -> None:
        """Destroy a stream."""

    @abstractmethod
    def wait_event(self, stream: int, event: int) -> None:
        """Hold a stream's later work until an event has ended."""

    @abstractmethod
    def create_event(self, timing: bool) -> int:
        """Make an event."""

    @abstractmethod
    def destroy_event(self, event: int) -> None:
        """Destroy an event."""

    @abstractmethod
    def record_event(self, event: int, stream: int) -> None:
        """Enqueue an event."""

    @abstractmethod
    def query_event(self, event: int) -> bool:
        """Say whether an event has ended."""

    @abstractmethod
    def elapsed_milliseconds(self, start: int, end: int) -> float:
        """Give the time between two events."""

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Say whether a stream is being captured."""

    @abstractmethod
    def begin_capture(self, stream: int) -> None:
        """Start capturing in the relaxed mode, which forbids nothing to other code."""

    @abstractmethod
    def end_capture(self, stream: int) -> int:
        """Stop capturing, and give the graph."""

    @abstractmethod
    def instantiate_graph(self, graph: int) -> int:
        """Make an executable graph, which does not need `graph` afterwards."""

    @abstractmethod
    def destroy_graph(self, graph: int) -> None:
        """Destroy what `end_capture` gave."""

    @abstractmethod
    def launch_executable(self, executable: int, stream: int) -> None:
        """Enqueue an executable graph."""

    @abstractmethod
    def destroy_executable(self, executable: int) -> None:
        """Destroy an executable graph."""

    @abstractmethod
    def load_module(self, image: bytes) -> int:
        """Load code, or raise `CompileError` with the loader's log."""

    @abstractmethod
    def unload_module(self, module: int) -> None:
        """Unload a module."""

    @abstractmethod
    def find_function(self, module: int, name: str) -> int | None:
        """Give a module's kernel of this symbol name, if it has one."""

    @abstractmethod
    def function_max_threads(self, function: int) -> int:
        """Give the size of the largest block that a function can run in."""

    def function_local_bytes(self, function: int) -> int:
        """Give the local memory that a function declares, where the driver tells it."""
        return 0

    def allow_local_bytes(self, function: int, nbytes: int) -> None:
        """Let a function's launches ask for so much local memory. No limit may be lowered."""
        return

    def function_name(self, function: int) -> str:
        """Give a function's symbol name, where the driver tells it."""
        return ""

    def function_module(self, function: int) -> int | None:
        """Give the module that holds a function, where the driver tells it."""
        return None

    def function_parameters(self, function: int) -> Sequence[Parameter] | None:
        """Give a function's signature, where the driver tells it."""
        return None
