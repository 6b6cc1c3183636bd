"""Programs and kernels in a vendor's own language."""

from __future__ import annotations

import math
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from crossqueue.backends import Backend
from crossqueue.errors import (
    ArgumentError,
    ArgumentOverflowError,
    BackendMismatchError,
    one_of_type,
)
from crossqueue.language.kernel import Differentiable
from crossqueue.language.launching import NDRange, as_int, extents
from crossqueue.plugin.drivers import KernelDriver, Launch, Parameter, ProgramDriver
from crossqueue.runtime._native import HeldArguments, View
from crossqueue.runtime.api.platform import Context
from crossqueue.runtime.commands.plan import (
    Command,
    Plan,
    described,
    location,
    opaque_access,
    placed,
)
from crossqueue.runtime.resources import foreign
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.resources.native_queue import NativeQueue
from crossqueue.runtime.support.ownership import Key, OwnedHandle

_GROUP_SIZE = 256
_POINTER_BYTES = 8
_FLOAT_FORMATS = {2: "e", 4: "f", 8: "d"}

_held: weakref.WeakValueDictionary[Key, HeldArguments] = weakref.WeakValueDictionary()
"""By handle, since several objects may wrap one kernel."""
_holding = threading.Lock()


class _NoSuchKernelError(ArgumentError, KeyError):
    __str__ = Exception.__str__


class Module(NamedTuple):
    """A program as it is loaded in one context."""

    driver: ProgramDriver
    handle: OwnedHandle


class Program:
    """A loaded module of native code. `program["name"]` is one of its kernels.

    >>> program = xq.build_program(q.context, source)  # doctest: +SKIP
    >>> q.parallel_for(n, program["scale"], x, np.float32(2))  # doctest: +SKIP
    """

    def __init__(self, context: Context, modules: dict[DeviceContext, Module]) -> None:
        self._context = context
        self._modules = modules
        self._kernels: dict[str, dict[DeviceContext, Function]] = {}
        self._rules: dict[str, Callable[..., Any] | None] = {}

    @property
    def context(self) -> Context:
        return self._context

    @property
    def backend(self) -> Backend:
        return self._context.backend

    def __getitem__(self, name: str) -> NativeKernel:
        if not isinstance(name, str):
            raise ArgumentError(f"a program's kernels are found by name, not by {name!r}")
        name = name.strip()
        if name not in self._kernels:
            self._kernels[name] = {
                device_context: self._find(device_context, name) for device_context in self._modules
            }
        return NativeKernel(self, self._kernels[name])

    def _find(self, device_context: DeviceContext, name: str) -> Function:
        module = self._modules[device_context]
        try:
            driver = module.driver.kernel(name)
        except KeyError:
            raise _NoSuchKernelError(
                f"the program has no kernel {name!r}: check the name, and that it is exported"
            ) from None
        key = Key(self.backend, "kernel", driver.handle)
        return Function(driver, OwnedHandle(key, driver.release, parent=module.handle))

    @property
    def _first(self) -> Module:
        return next(iter(self._modules.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and _key(self._first) == _key(other._first)

    def __hash__(self) -> int:
        return hash(_key(self._first))

    def __repr__(self) -> str:
        return f"<Program {self._first.driver.handle:#x} in {self._context!r}>"


class Function(NamedTuple):
    """A kernel as it is loaded in one context."""

    driver: KernelDriver
    handle: OwnedHandle


class NativeKernel(Differentiable):
    """A function of a `Program`, for `parallel_for` and `single_task`."""

    def __init__(self, program: Program, functions: dict[DeviceContext, Function]) -> None:
        self._program = program
        self._functions = functions
        self._first = next(iter(functions.values()))

    @property
    def program(self) -> Program:
        return self._program

    @property
    def backend(self) -> Backend:
        return self._program.backend

    @property
    def name(self) -> str:
        return self._first.driver.name

    @property
    def rule(self) -> Callable[..., Any] | None:
        return self._program._rules.get(self.name)

    @rule.setter
    def rule(self, rule: Callable[..., Any] | None) -> None:
        self._program._rules[self.name] = rule

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NativeKernel) and _key(self._first) == _key(other._first)

    def __hash__(self) -> int:
        return hash(_key(self._first))

    def __repr__(self) -> str:
        return f"<NativeKernel {self.name} of {self.backend}>"


def _key(loaded: Module | Function) -> Key:
    return loaded.handle.record.key


class NativeLaunch(Command):
    """A launch of a native kernel, whose arrays count as written unless they are marked."""

    def __init__(
        self,
        native: NativeQueue,
        size: Any,
        kernel: NativeKernel,
        arguments: Sequence[object],
        local_bytes: object,
    ) -> None:
        context = native.context
        self._native = native
        self.name = kernel.name
        self.size = size
        self.kernel = kernel
        self._function = _function_in(context, kernel)
        declared = self._function.driver.parameters
        if declared is not None and len(declared) != len(arguments):
            raise ArgumentError(
                f"the kernel {kernel.name} takes {len(declared)} arguments, "
                f"and got {len(arguments)}"
            )
        self.arguments = list(arguments)
        block = bytearray()
        parameters = []
        views: dict[int, View] = {}
        for index, value in enumerate(arguments):
            parameter = None if declared is None else declared[index]
            kind: str | None
            try:
                if foreign.is_array(value, context):
                    self.arguments[index] = views[index] = _checked_view(value, native)
                    data, kind = _address(views[index], context), "pointer"
                else:
                    data, kind = _scalar(value, parameter)
                parameter = _fitted(parameter, data, kind, len(block))
            except ArgumentError as error:
                raise type(error)(f"argument {index + 1} of kernel {self.name}: {error}") from None
            parameters.append(parameter)
            block += bytes(parameter.offset - len(block)) + data
        self.accesses = [opaque_access(view) for view in views.values()]
        locations = {n: location(placed(view, context), context) for n, view in views.items()}
        whole, local, grid, group = _geometry(size, self._function.driver, context)
        self._launch = Launch(
            whole,
            grid,
            group,
            bytes(block),
            parameters,
            locations,
            local,
            _checked_local_bytes(local_bytes, context),
        )
        self._function.driver.allow_local_bytes(self._launch.local_bytes)

    def with_arrays(self, change: Callable[[View], View]) -> NativeLaunch:
        arguments = [change(each) if isinstance(each, View) else each for each in self.arguments]
        return NativeLaunch(
            self._native, self.size, self.kernel, arguments, self._launch.local_bytes
        )

    def _lower(self, context: DeviceContext) -> Plan:
        driver, launch = self._function.driver, self._launch
        if not math.prod(launch.size):
            return Plan(self.name)
        turn: AbstractContextManager[None] = nullcontext()
        if driver.holds_arguments:
            with _holding:
                turn = _held.setdefault(_key(self._function), HeldArguments())

        def call(native: NativeQueue) -> None:
            with turn:
                native.driver.launch(driver, launch)

        return Plan(self.name, [call], resources=[self.kernel])

    def __str__(self) -> str:
        arrays = ", ".join(described(*access) for access in self.accesses)
        return f"{self.name}({arrays}) over {self._launch.size}"


def with_numbers(
    kernel: NativeKernel, arguments: tuple[object, ...], number: Callable[[object], object]
) -> tuple[object, ...]:
    """Read the arrays of no dimensions that are given for what are surely not pointers."""
    declared = kernel._first.driver.parameters
    if declared is None or len(declared) != len(arguments):
        return arguments
    taken = list(arguments)
    for index, (value, parameter) in enumerate(zip(arguments, declared, strict=True)):
        is_typed = parameter.kind in ("int", "float")
        if (is_typed or parameter.size != _POINTER_BYTES) and not isinstance(value, np.generic):
            held = taken[index] = number(value)
            if is_typed and isinstance(held, np.generic):
                taken[index] = held.item()
    return tuple(taken)


def _checked_local_bytes(value: object, context: DeviceContext) -> int:
    limit = context.device.target.max_local_bytes
    try:
        count = as_int(value)
    except TypeError:
        raise ArgumentError(f"local_bytes is an int, not {value!r}") from None
    if not 0 <= count <= limit:
        raise ArgumentError(
            f"local_bytes is from 0 to {limit}, the max_local_bytes of {context.device.selector}, "
            f"not {count}"
        )
    return count


def _function_in(context: DeviceContext, kernel: NativeKernel) -> Function:
    function = kernel._functions.get(context)
    if function is None:
        error = BackendMismatchError if kernel.backend != context.device.backend else ArgumentError
        raise error(
            f"the kernel {kernel.name} is loaded in {kernel.program.context!r}, which is not this "
            f"queue's context on {context.device.selector}: build the program for queue.context"
        )
    return function


def _checked_view(value: object, native: NativeQueue) -> View:
    view = foreign.view_of(value, native)
    native.context.check_reach(placed(view, native.context))
    if not view._contiguous:
        raise ArgumentError(
            f"a native kernel gets only an array's address, so strides of {view.strides} would be "
            "lost: pass a copy in C order, from queue.array()"
        )
    return view


def _address(view: View, device_context: DeviceContext) -> bytes:
    return struct.pack("P", location(placed(view, device_context), device_context).address)


def _scalar(value: object, parameter: Parameter | None) -> tuple[bytes, str | None]:
    """Give a value's bytes and kind. Python's own numbers take the parameter's size."""
    if isinstance(value, np.generic):
        return value.tobytes(), {"f": "float", "i": "int", "u": "int"}.get(value.dtype.kind)
    if value is None:
        return struct.pack("P", 0), "pointer"
    if isinstance(value, bytes):
        return value, None
    if not isinstance(value, int | float):
        raise ArgumentError(
            f"{one_of_type(value)} is not a number, an array, a buffer, bytes or None"
        )
    if parameter is None or parameter.kind is None:
        raise ArgumentError(
            f"the driver does not tell this parameter's type, which {value!r} would have to take: "
            "pass a NumPy scalar, such as np.int32(n)"
        )
    try:
        if isinstance(value, int) and parameter.kind != "float":
            return value.to_bytes(parameter.size, "little", signed=value < 0), None
        return struct.pack(_FLOAT_FORMATS[parameter.size], value), "float"
    except (OverflowError, KeyError):
        raise ArgumentOverflowError(
            f"{value!r} does not fit the parameter's {parameter.size} bytes"
        ) from None


def _fitted(parameter: Parameter | None, data: bytes, kind: Any, end: int) -> Parameter:
    if parameter is None:
        alignment = math.gcd(len(data), 16)
        return Parameter(end + -end % alignment, len(data), kind)
    fitting = ("pointer", "int") if parameter.kind == "word" else (parameter.kind or kind,)
    if len(data) != parameter.size or (kind and kind not in fitting):
        raise ArgumentError(
            f"the parameter is {_named(parameter.kind, parameter.size)}, "
            f"and the argument is {_named(kind, len(data))}"
        )
    return parameter._replace(kind=parameter.kind or kind)


def _named(kind: str | None, size: int) -> str:
    kind = "pointer or an int" if kind == "word" else kind
    return f"{'an' if kind == 'int' else 'a'} {kind or 'value'} of {size} bytes"


def _geometry(
    size: Any, driver: KernelDriver, device_context: DeviceContext
) -> tuple[Any, Any, Any, Any]:
    """Give the global and local sizes, the grid and the block. They cover the range exactly."""
    limit = min(
        device_context.device.target.max_group_size,
        driver.max_group_size or device_context.device.target.max_group_size,
    )
    local = size.local_size if isinstance(size, NDRange) else None
    whole = (
        size.global_size
        if local
        else extents(1 if size is None else size, "a native kernel's size")
    )
    if local is None:
        room = min(limit, _GROUP_SIZE)
        block = []
        for extent, most in zip(reversed(whole), (room, room, 64), strict=False):
            block.append(next(n for n in range(min(room, most), 0, -1) if extent % n == 0))
            room //= block[-1]
    elif math.prod(local) > limit:
        raise ArgumentError(
            f"a work-group of {local} has {math.prod(local)} items, and this kernel's limit on "
            f"{device_context.device.selector} is {limit}"
        )
    else:
        block = list(reversed(local))
    grid = [extent // step for extent, step in zip(reversed(whole), block, strict=True)]
    return whole, local, (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
