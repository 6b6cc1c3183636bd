"""The types of the launch path. Its source, in `native/`, says what each name is for.

The module imports none of the runtime. It holds and returns objects of the classes that complete
its own, and so this file names them.
"""

import enum
from collections import deque
from collections.abc import Callable, Iterable, Sequence, Sized
from contextlib import AbstractContextManager
from typing import Any, Self, SupportsIndex, TypeAlias, TypeVar

from numpy.typing import DTypeLike, NDArray

from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.dtypes import DType
from crossqueue.errors import KernelError
from crossqueue.language.kernel import Kernel, Launchable
from crossqueue.language.launching import NDRange
from crossqueue.language.tiles import TileRange
from crossqueue.plugin.drivers import EventDriver, Location, MemoryKind, QueueDriver
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.platform import Device
from crossqueue.runtime.api.program import NativeKernel
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands.plan import Access
from crossqueue.runtime.resources.buffer_state import BufferState
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.resources.native_queue import Call, NativeQueue
from crossqueue.runtime.resources.timeline import Timeline
from crossqueue.runtime.scheduling.event import Event
from crossqueue.runtime.scheduling.scopes import Held
from crossqueue.runtime.support.failures import Failure, FailureLog
from crossqueue.runtime.support.ownership import ReleaseNode

PublicQueue: TypeAlias = Queue

_F = TypeVar("_F", bound=Callable[..., Any])
_T = TypeVar("_T")
_V = TypeVar("_V", bound=View)
_E = TypeVar("_E", bound=EventBase)
_DependsOn: TypeAlias = Iterable[Event] | Event | None
_Shape: TypeAlias = int | Sequence[int]
_Launches: TypeAlias = list[tuple[object, Kernel, tuple[object, ...]]]

class State(enum.IntEnum):
    HELD = 0
    ISSUED = 1
    DONE = 2
    RECORDED = 3

class Mode(enum.IntEnum):
    READ = 1
    WRITE = 2
    DISCARD = 4
    UNORDERED = 8
    ASSUMED = 16

class Tag(enum.IntEnum):
    WEAK = 0
    STRONG = 1
    ARRAY = 2
    CONSTANT = 3
    TUPLE = 4
    REDUCTION = 5
    RECORDS = 6
    AXIS = 7
    KEYWORDS = 8
    TILED = 2

class Trait(enum.IntEnum):
    CONTIGUOUS = 1
    ROWS = 2
    ALIGNED = 4
    OVERLAPS = 8
    CUT = 16
    IDENTITY = 32
    FOR_TILES = 16

# interrupts.pxi

def uninterrupted(function: _F) -> _F: ...
def insistent(function: _F) -> _F: ...
def interruptible(function: Callable[..., _T], *arguments: object) -> _T: ...
def allow_interrupt() -> None: ...
def note_collection(phase: str, details: object) -> None: ...
def is_collecting() -> bool: ...
def in_runtime() -> bool: ...
def count_scopes(scopes: int, hidden_scopes: int) -> None: ...

# submissions.pxi

class Completions:
    event_class: type[EventBase]
    array_class: type[ArrayBase]
    start_joins: Callable[[list[Submission]], None]
    find_queue: Callable[[object], tuple[Queue, bool]]
    names_streams: Callable[[tuple[int, int]], bool]
    default_queue: Callable[[Device], Queue]
    checked_shape: Callable[[object, int], tuple[tuple[int, ...], int]]
    element_bytes: Callable[[object, DType], bytes]
    copy_kernels: tuple[Kernel, Kernel, Callable[[DeviceContext, View, View], _Launches]]
    fill_kernels: tuple[Kernel, Kernel]
    held_commands: Sized
    has_failures: Callable[[], bool]
    may_have_failures: bool
    formula_kernel: Callable[[Formula, int, Sequence[int], Sequence[DType]], Kernel]
    new_batch: Callable[[Any], BatchBase]
    batch_lock: AbstractContextManager[object]
    forks_postponed: Callable[[], AbstractContextManager[object]]
    rehearsals: dict[int, Any] | None
    defer_launch: Callable[[Any, Any, Launchable, tuple[object, ...], Binding | None], Any]

completions: Completions

def rehearsal() -> Any: ...
def tick() -> int: ...
def catch_up() -> None: ...

class RecordedEvent:
    driver: EventDriver
    def __init__(
        self, driver: EventDriver, pool: list[EventDriver] | None, owner: object = None
    ) -> None: ...

class Submission:
    state: int
    native: Timeline | None
    mark: RecordedEvent | None
    position: int
    submitted: int
    order: int
    wanted: bool
    shared: bool
    initialises: bool
    causes: tuple[Failure, ...] | None
    failure: Failure | None
    log: FailureLog | None
    held: Held | None
    after: list[Submission] | None
    reports: list[Report] | None
    finish: Callable[[Submission], None] | None
    timing: tuple[RecordedEvent, RecordedEvent] | float | None
    shown: tuple[int, float] | None
    def tainted(self) -> bool: ...
    def is_suspect(self) -> bool: ...
    def inherit(self, earlier: list[Submission], when: int) -> bool: ...
    def subscribe(self, waiter: Callable[[], object]) -> bool: ...
    def settle(self, state: State = ...) -> Sequence[Callable[[], object]]: ...

class PendingSet:
    def put(self, submission: Submission) -> None: ...
    def submissions(self) -> list[Submission]: ...

# timeline.pxi

class DeviceContextBase:
    number: int
    pageable: bool
    has_fp64: bool
    dlpack_type: int
    dlpack_id: int
    max_held_bytes: int
    fill_widths: int
    fills_any_memory: bool
    trusted: set[type] | None
    fault: BaseException | None
    captured_reports: Any
    idle_events: list[EventDriver]

busy_queues: set[Timeline]

class TimelineBase:
    exposed: bool
    listed: bool
    stale: bool
    thread: int
    alias: int
    scratch_address: int
    scratch_bytes: int
    idle_reports: list[Report]
    opened_reports: list[Report] | None
    graph_reports: Any
    in_flight: int
    tail: Submission | None
    def attach(self, context: DeviceContextBase, driver: QueueDriver | None) -> None: ...
    def give_way(self) -> None: ...
    def take_back(self) -> None: ...
    def read_calls(self) -> None: ...
    def forget_parent(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...
    def is_current(self) -> bool: ...
    def capturing(self) -> bool: ...
    def record(self, mark: RecordedEvent | None = None) -> RecordedEvent: ...
    def wait_for(self, mark: RecordedEvent) -> None: ...
    def mark_tail(self) -> None: ...
    def push(
        self,
        submission: Submission,
        keep: list[object] | None,
        recorded: RecordedEvent | None = None,
    ) -> None: ...
    def cover(self, submission: Submission) -> Submission | None: ...
    def abort(self, new_failure: Callable[[], Failure]) -> None: ...
    def is_hurried(self) -> bool: ...
    def sweep(self) -> None: ...
    def keep_up(self) -> None: ...

def await_native(submission: Submission, timeout: float = -1) -> bool: ...

# ordering.pxi and uses.pxi

class Hazards:
    after: list[Submission]
    unrelated: list[Submission]

class AccessMap:
    def forget(self, low: int, high: int) -> None: ...
    def sweep(self) -> None: ...
    def hazards(self, use: Use, mode: int = 0) -> Hazards: ...
    def enter(self, submission: Submission, uses: Sequence[Use]) -> list[Hazards]: ...

accesses: AccessMap

class Marked:
    _array: object
    _mode: int
    def __init__(self, array: object, mode: int) -> None: ...

class Use:
    low: int
    high: int
    mode: int
    buffer: BufferState | None
    produced_by: Submission | None
    keep: object
    is_foreign: bool
    synchronous: bool
    made_at: int
    made_on: int
    def __init__(self, view: View, mode: int) -> None: ...
    def meets(self, other: Use) -> bool: ...
    def covers(self, other: Use) -> bool: ...
    def announce(self, may_let_go: bool) -> bool: ...

# memory.pxi and views.pxi

def dtype_of(code: int) -> DType: ...

class Storage:
    handle: int
    kind: MemoryKind
    context: DeviceContext | None
    owner: object
    block: PoolBlock | None
    readonly: bool
    synchronous: bool
    tensor: Any
    checked_in: int
    device: tuple[int, int] | None
    stream: int | None
    produced_by: Submission | None
    queue: QueueBase | None
    deferred: Any
    promised_bytes: int
    exports: int
    made_at: int
    watchers: list[Callable[[], Any]] | None
    def __init__(
        self,
        handle: int,
        kind: str,
        context: DeviceContext | None,
        owner: object,
        readonly: bool = False,
    ) -> None: ...
    def is_private(self) -> bool: ...
    def shared_with(self, context: DeviceContext, kind: str) -> Storage: ...

class Replica:
    storage: Storage
    valid: bool
    arrival: Submission | None
    def __init__(self, storage: Storage, valid: bool) -> None: ...

class BufferStateBase:
    low: int
    high: int
    produced_by: Submission | None
    replicas: list[Replica]
    readonly: bool
    last_write: int
    last_read: int
    doubled: bool
    refusal: str | None
    def find(self, context: DeviceContext | None) -> Replica | None: ...
    def written_at(self, written: Replica) -> None: ...

class View:
    _buffer: BufferState | None
    _lease: object
    _offset: int
    _mode: int
    _is_part: bool
    _is_snapshot: bool
    @classmethod
    def _over(
        cls,
        memory: Storage | BufferState,
        offset: int,
        shape: Sequence[int],
        strides: Sequence[int] | None,
        dtype: DType,
        mode: int = 0,
    ) -> Self: ...
    def _as(self, cls: type[_V], mode: int) -> _V: ...
    @property
    def _storage(self) -> Storage: ...
    @property
    def _context(self) -> DeviceContext | None: ...
    @property
    def _readonly(self) -> bool: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def _contiguous(self) -> bool: ...
    @property
    def _span(self) -> tuple[int, int]: ...

class Indexed(View):
    def __getitem__(self, index: object) -> Self: ...

class ArrayBase(Indexed):
    @property
    def queue(self) -> Queue: ...
    @property
    def kind(self) -> MemoryKind: ...
    @property
    def T(self) -> Self: ...
    def reshape(self, *shape: _Shape) -> Self: ...
    def _restrided(
        self,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        offset: int = 0,
        dtype: DType | None = None,
    ) -> Self: ...
    def _sliced(self, index: object) -> Self: ...
    @property
    def _shared_with_host(self) -> bool: ...

def view_of_ndarray(array: NDArray[Any]) -> View: ...
def ndarray_of(view: View, writable: bool, lends: bool = False) -> NDArray[Any]: ...

# pool.pxi

class PoolBlock:
    node: ReleaseNode
    nbytes: int
    on_host: bool
    exported: bool
    def __init__(
        self, node: ReleaseNode, handle: int, nbytes: int, size_class: int, on_host: bool
    ) -> None: ...
    def is_idle(self) -> bool: ...

class PoolBase:
    dropped: dict[int, deque[PoolBlock]]
    returned: list[PoolBlock]
    returned_bytes: int
    max_returned_bytes: int
    max_returned: int
    max_allocation: int
    streams: bool
    overfull: bool
    def idle_bytes(self, on_host: bool) -> int: ...
    def excess(self, on_host: bool) -> int: ...
    def set_limit(self, on_host: bool, nbytes: int) -> None: ...
    def allocate(self, context: DeviceContext, nbytes: int, kind: MemoryKind) -> Storage: ...
    def take_oldest(self, blocks: deque[PoolBlock]) -> PoolBlock | None: ...

# dlpack.pxi and producers.pxi

def view_of_capsule(capsule: object) -> View: ...
def note_if_pinned(view: View, array: object) -> int: ...
def view_by_exchange(array: object) -> View | None: ...
def capsule_of(
    view: View, device: tuple[int, int], versioned: bool, readonly: bool, copied: bool
) -> object: ...
def queue_for(array: object) -> Queue: ...
def forget_streams() -> None: ...

# arguments.pxi, launch.pxi and strided.pxi

class Binding:
    positional: int
    names: tuple[str, ...]
    constants: int
    def __init__(
        self,
        order: tuple[int, ...],
        positional: int,
        names: tuple[str, ...],
        number: int,
        constants: int,
    ) -> None: ...

class PackerBase:
    _order: int
    _peeks: bool
    def _view(self, value: object) -> View: ...
    def _prepare(
        self,
        size: object,
        kernel: Launchable,
        arguments: tuple[object, ...],
        binding: Binding | None,
    ) -> tuple[KernelCall, list[tuple[int, View, int]]]: ...
    def _pack(
        self,
        size: object,
        kernel: Launchable,
        arguments: tuple[object, ...],
        keywords: dict[str, object] | None = None,
    ) -> tuple[bytes, list[object], list[int]]: ...

class HeldArguments:
    def __init__(self, pointers: Iterable[int] = ()) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *failure: object) -> None: ...

class Specialisation:
    fusible: Any
    compiled: CompiledKernel
    def __init__(
        self,
        compiled: CompiledKernel,
        loaded: object,
        reductions: dict[int, int],
        interpreted: bool,
        is_brief: bool,
        is_particular: bool,
        atomics: frozenset[int],
    ) -> None: ...
    def hidden_slots(self) -> tuple[int, ...] | None: ...
    def outdated(self) -> list[tuple[int, str]]: ...
    def shape_for(self, size: tuple[int, ...]) -> tuple[list[int], list[int], list[int]] | None: ...

class ReportLayout(enum.IntEnum):
    BRIEF_BYTES = 128
    PRINT_CURSOR = 0
    FAILED_SITE = 3

class RangedKernel:
    kernel: Launchable
    report_bytes: int
    def read_report(self, memory: bytes) -> tuple[str, KernelError | None]: ...

class Report:
    locations: tuple[Location, ...]
    host: int
    kernels: tuple[tuple[int, CompiledKernel | RangedKernel], ...]
    def __init__(
        self,
        locations: tuple[Location, ...],
        host: int,
        keep: object,
        fetches: tuple[CopyCall, ...] = (),
    ) -> None: ...
    def is_quiet(self) -> bool: ...

class DriverCall:
    def __call__(self, native: NativeQueue) -> None: ...

class CopyCall(DriverCall):
    def __init__(self, destination: Location, source: Location, nbytes: int) -> None: ...

class FillCall(DriverCall):
    def __init__(self, destination: Location, pattern: bytes, count: int) -> None: ...

class FetchCall(DriverCall):
    idle: list[Report]
    def __init__(
        self,
        kernels: tuple[tuple[int, CompiledKernel | RangedKernel], ...],
        new_report: Callable[[], Report],
    ) -> None: ...

class KernelCall(DriverCall):
    code: Specialisation
    size: tuple[int, ...]
    runs: bool
    slots: bytes
    def moved(self, arrays: Sequence[tuple[int, View, int]]) -> KernelCall: ...
    def placed(self, locations: dict[int, Location]) -> KernelCall: ...

def simplified(first: View, second: View) -> tuple[View, View]: ...
def copy_launches(context: DeviceContext, destination: View, source: View) -> _Launches: ...
def fill_launches(context: DeviceContext, destination: View, element: bytes) -> _Launches: ...
def element_of(value: object, view: View) -> bytes: ...
def fill_width(context: DeviceContextBase, view: View, address: int, element: bytes) -> int: ...

# queue.pxi

class EventBase:
    _submission: Submission
    _on_host: bool
    _mark: RecordedEvent | None
    def wait(self) -> None: ...

def event_of(submission: Submission, context: DeviceContext, cls: type[_E]) -> _E: ...

class QueueBase(PackerBase):
    _natives: list[NativeQueue]
    _direct: bool
    _records: bool
    _batch: Any
    def _call_directly(
        self, function: Callable[[Any], None], reads: tuple[View, ...], updates: tuple[View, ...]
    ) -> bool: ...
    _profiling: bool
    _tail: Submission | None
    _pending: PendingSet
    _failures: FailureLog
    def _attach(self, native: NativeQueue, in_order: bool, failures: FailureLog) -> None: ...
    def _append(self, submission: Submission) -> Submission | None: ...
    def _let_go(self) -> None: ...
    def _set_recording(self, records: bool) -> None: ...
    def _settle(self) -> None: ...
    def _queue_after(self, after: list[Submission]) -> NativeQueue: ...
    def parallel_for(
        self,
        size: SupportsIndex | range | Sequence[SupportsIndex | range] | NDRange | TileRange,
        kernel: Launchable | NativeKernel,
        /,
        *args: object,
        depends_on: _DependsOn = None,
        **keywords: object,
    ) -> Event: ...
    def single_task(
        self,
        kernel: Launchable | NativeKernel,
        /,
        *args: object,
        depends_on: _DependsOn = None,
        **keywords: object,
    ) -> Event: ...
    def copy(self, dst: object, src: object, *, depends_on: _DependsOn = None) -> Event: ...
    def fill(self, dst: object, value: object, *, depends_on: _DependsOn = None) -> Event: ...
    def empty(self, shape: _Shape, dtype: DTypeLike = ..., kind: str = ...) -> Array: ...
    def zeros(self, shape: _Shape, dtype: DTypeLike = ..., kind: str = ...) -> Array: ...
    def full(
        self, shape: _Shape, value: object, dtype: DTypeLike | None = None, kind: str = ...
    ) -> Array: ...
    def _empty_for_host(self, shape: _Shape, dtype: DTypeLike, kind: str) -> Array: ...
    def wait(self) -> None: ...

class GraphBase:
    _accesses: list[Access]
    _calls: list[Call] | None
    _scratch_bytes: int
    _report_count: int
    _idle_reports: list[Report] | None
    _keep: object
    def launch(self, depends_on: _DependsOn = ()) -> Event: ...

# deferral.pxi and formulas.pxi

def enter_fusion(entries: list[None]) -> None: ...
def leave_fusion(entries: list[None]) -> int: ...
def recorded_queue() -> Queue | None: ...
def may_defer(queue: QueueBase) -> bool: ...
def keep_promise(storage: Storage) -> None: ...
def settle_view(view: View) -> None: ...
def is_deferrable(view: View) -> bool: ...
def launch_operation(queue: QueueBase, size: Any, kernel: Kernel, *arguments: Any) -> None: ...
def end_if_shared(queue: QueueBase, event: Event, arguments: tuple[object, ...]) -> None: ...

class Passing(enum.IntEnum):
    AS_NUMBER = 256
    AS_RESULT = 257

class Formula:
    name: str
    function: Any
    operand_types: tuple[DType, ...]
    dtype: DType
    cost: int
    def __init__(
        self,
        name: str,
        function: Any,
        operand_types: Sequence[DType],
        dtype: DType,
        cost: int,
        may_fail: bool = False,
    ) -> None: ...
    def __call__(
        self, queue: QueueBase, operands: tuple[Any, ...], out: View | None = None
    ) -> Array: ...

class OperationBase:
    def __call__(self, *operands: object) -> Array: ...
    def into(self, destination: Array, *operands: object) -> Array: ...

def merged_axes(
    views: list[View], merges: bool
) -> tuple[int | tuple[int, ...], list[View], list[int]]: ...
def same_elements(one: View, other: View) -> bool: ...
def may_overlap(one: View, other: View) -> bool: ...
def is_entangled(out: View, operand: View) -> bool: ...
def repeats(view: View) -> bool: ...
def shapes_differ(shapes: Iterable[tuple[int, ...]]) -> Exception: ...
def broadcast(view: _V, shape: tuple[int, ...]) -> _V: ...

# batch.pxi

class BatchBase:
    nodes: list[tuple[Any, bytes]]
    launches: dict[int, Any]
    memories: dict[int, Storage]
    promises: dict[int, tuple[object, int, int]]
    threads: set[int]
    runner: int
    def __init__(self, max_commands: int, max_orphan_bytes: int) -> None: ...
    def clear(self) -> None: ...
    def held(self) -> tuple[dict[int, Storage], frozenset[int]]: ...
    def bound(self, arguments: tuple[object, ...]) -> list[Any]: ...

def decoded(command: bytes) -> tuple[tuple[int, ...], list[Any]]: ...
def defer_launch(
    queue: QueueBase, work: object, shape: Any, arguments: tuple[object, ...], launch: object
) -> Any: ...
def defer_reduction(
    queue: QueueBase, work: object, array: View, shape: Any, dtype: DType, divisor: object
) -> Array | None: ...
