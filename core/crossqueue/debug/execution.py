"""Running a kernel for each work-item of a launch, and reporting what goes wrong."""

import ast
import bdb
import functools
import inspect
import itertools
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import numpy as np

from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.compiler.reports import error_class
from crossqueue.compiler.signature import ArgumentType, ConstType
from crossqueue.compiler.target import Target
from crossqueue.debug import evaluation
from crossqueue.debug.arithmetic import Fault
from crossqueue.debug.folding import Accumulator, Search
from crossqueue.debug.groups import Divergence, Item, Member
from crossqueue.debug.intrinsics import Running
from crossqueue.debug.memory import SOURCE, CheckedArray, watch_arguments
from crossqueue.debug.ndarrays import KernelArray
from crossqueue.debug.rewrite import rewrite
from crossqueue.errors import KernelError
from crossqueue.language import Kernel, Reduction, Tile, lending
from crossqueue.language.composites import assemble, dataclass_fields
from crossqueue.plugin.arguments import Positional, sorted_out, unpack_arguments, user_index
from crossqueue.plugin.drivers import Launch


def prepare(compiled: CompiledKernel, target: Target) -> Callable[[Launch], KernelError | None]:
    """Give the function that runs a kernel's launches, and gives their failures."""
    if isinstance(compiled.kernel, Kernel):
        interpreter = Interpreter(compiled, target)
        return lambda launch: interpreter.run(
            launch.size, unpack_arguments(compiled, launch, all_reductions=True)
        )
    function = compiled.function
    assert function is not None
    return lambda launch: evaluation.run(
        function, launch.size, launch.arguments, target.subgroup_size
    )


class Interpreter:
    """A kernel, ready to run as Python for one signature."""

    def __init__(self, compiled: CompiledKernel, target: Target) -> None:
        kernel, signature = compiled.kernel, compiled.signature
        kernel = kernel.original if isinstance(kernel, Positional) else kernel
        outline = compiled.outline
        assert outline is not None and isinstance(kernel, Kernel)
        self._function = rewrite(kernel, outline)
        self._steps = {
            node.value: rewrite(helper, outline.calls[node])
            for node, (helper, _) in outline.methods.items()
            if isinstance(node, ast.Constant)
        }
        self._misfits = outline.misfits
        self._name = kernel.name
        self._signature = signature
        self._target = target

    def run(self, size: tuple[int, ...], values: tuple[Any, ...]) -> KernelError | None:
        """Run every work-item, or up to the first failure.

        The failure is not raised here, since its traceback would keep views of memory that is
        about to be freed, for a test runner or a debugger to read.
        """
        local_size = self._signature.local_size
        is_tiled = self._signature.tile_shape is not None
        running = Running(self._target, local_size or (), self._misfits, is_tiled)
        checked = _Checked(running, self._steps)
        types = self._signature.arguments
        axes, given, named = sorted_out(self._signature, values)
        _, given_types, named_types = sorted_out(self._signature, types)
        arguments = tuple(map(checked.take, given, given_types, self._parameter_names()))
        keywords = {name: checked.take(named[name], named_types[name], name) for name in named}
        function = functools.partial(self._function, **keywords) if keywords else self._function
        watch_arguments(checked.arrays, is_tiled)
        try:
            with lending.lend(running), np.errstate(all="ignore"):
                if self._signature.ndim == 0:
                    running.turn = (0, 0, 0)
                    function(*arguments)
                elif local_size is None:
                    self._run_range(function, running, size, axes, arguments)
                else:
                    self._run_groups(function, running, size, arguments)
                for accumulator in checked.accumulators:
                    accumulator.finish()
        except bdb.BdbQuit:
            return KernelError(f"{self._name} was stopped from the debugger")
        except Exception as error:
            return error_class(str(error))(self._describe(error, running))
        return None

    def _parameter_names(self) -> Iterator[str]:
        code = self._function.__code__
        yield from code.co_varnames[bool(self._signature.ndim) : code.co_argcount]
        rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :][:1]
        for number in itertools.count() if rest else ():
            yield f"{rest[0]}[{number}]"

    def _run_range(
        self, function: Any, running: Running, size: tuple[int, ...], axes: Any, arguments: Any
    ) -> None:
        indices: Iterable[Any] = _indices(size) if self._signature.tuple_index else range(size[0])
        if axes or running.is_tiled:
            indices = (user_index(self._signature, axes, place) for place in indices)
        for number, index in enumerate(indices):
            running.turn = (number, 0, _label(index) if running.is_tiled else index)
            function(index, *arguments)

    def _run_groups(
        self, function: Any, running: Running, size: tuple[int, ...], arguments: Any
    ) -> None:
        local_size = running.local_size
        waits = inspect.isgeneratorfunction(function)
        counts = tuple(extent // step for extent, step in zip(size, local_size, strict=True))
        for number, group in enumerate(_indices(counts)):
            running.local_arrays.clear()
            members = []
            for flat, local in enumerate(_indices(local_size)):
                item = Item(size, local_size, group, local)
                members.append(Member(flat, (number, 0, item.label)))
                running.enter(members[-1])
                # A generator has not started yet. Any other function has now run to its end.
                members[-1].steps = function(item, *arguments)
            if waits:
                running.run(members, self._target.subgroup_size)

    def _describe(self, error: Exception, running: Running) -> str:
        if isinstance(error, Fault):
            problem = str(error)
        elif isinstance(error, AssertionError):
            problem = "assertion failed" + (f": {error}" if error.args else "")
        else:
            problem = f"{type(error).__name__}: {error}"
        stack = _suspended(error.steps) if isinstance(error, Divergence) else None
        places = [
            (frame.f_globals[SOURCE], line)
            for frame, line in stack or traceback.walk_tb(error.__traceback__)
            if SOURCE in frame.f_globals
        ]
        message = f"in kernel {self._name}, {running.noun} {running.turn[2]}: {problem}"
        if not places:
            return message
        source, line = places.pop()
        lines = [f"{source.filename}:{line}: {message}", f"    {source.line(line).strip()}"]
        lines += [f"  called from {source.filename}:{line}" for source, line in reversed(places)]
        return "\n".join(lines)


class _Checked:
    """Makes what a kernel sees of its arguments."""

    def __init__(self, running: Running, steps: Mapping[Any, Callable[..., Any]]) -> None:
        """`steps` apply the functions of reductions, which are numbered in their order."""
        self._running = running
        self._steps = steps
        self.arrays: list[CheckedArray] = []
        self.accumulators: list[Accumulator | Search] = []

    def take(self, value: Any, argument: ArgumentType, name: str) -> Any:
        return value if isinstance(argument, ConstType) else self.wrap(value, name)

    def wrap(self, value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            self.arrays.append(KernelArray(value, name, self._running))
            return self.arrays[-1]
        if isinstance(value, np.void):
            return KernelArray(np.array(value), name, None)
        if isinstance(value, Reduction):
            self.accumulators.append(self._accumulator(value))
            return self.accumulators[-1]
        if isinstance(value, tuple):
            names = [f"{name}.{field}" for field in getattr(value, "_fields", ())]
            names = names or [f"{name}[{number}]" for number in range(len(value))]
            return assemble(type(value), list(map(self.wrap, value, names)))
        if (fields := dataclass_fields(type(value))) is not None:
            items = [self.wrap(getattr(value, field), f"{name}.{field}") for field in fields]
            return assemble(type(value), items)
        return value

    def _accumulator(self, reduction: Reduction) -> Accumulator | Search:
        op, out = reduction.op, reduction.out
        if isinstance(op, str) and isinstance(out, tuple):
            return Search(out[0], out[1], op)
        if step := self._steps.get(len(self.accumulators)):
            op = functools.partial(step, op)
        return Accumulator(out, op, reduction.identity)


def _indices(size: tuple[int, ...]) -> Iterable[tuple[int, ...]]:
    # `itertools.product` would first fill the memory with the indices of a vast range.
    if not size or not all(size):
        return () if size else [()]
    return ((*outer, last) for outer in _indices(size[:-1]) for last in range(size[-1]))


def _label(tile: Tile) -> object:
    return tile.index[0] if len(tile.index) == 1 else tile.index


def _suspended(generator: Any) -> list[tuple[FrameType, int]]:
    """Give the frames in which a work-item waits, from the kernel's inwards."""
    frames = []
    while generator is not None:
        frames.append((generator.gi_frame, generator.gi_frame.f_lineno))
        generator = generator.gi_yieldfrom
    return frames
