"""Running an operator's function again, on a tape that follows PyTorch's own work too.

So the forward pass saves only its inputs. The last launch is not made, since its reverse needs no
results.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from crossqueue.errors import GradientError
from crossqueue.runtime._native import QueueBase, View, queue_for
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.commands.launches import KernelLaunch
from crossqueue.runtime.commands.plan import Access, Command, Plan
from crossqueue.runtime.gradients.entries import (
    Entry,
    Launched,
    Numbers,
    Opaque,
    Overwritten,
    Read,
    Step,
)
from crossqueue.runtime.gradients.places import Place
from crossqueue.runtime.gradients.recorder import Recorder
from crossqueue.runtime.gradients.rules import Ruled
from crossqueue.torch._memory import Tensors, TensorWatch, tensor_of
from crossqueue.torch._rehearsals import Trace
from crossqueue.torch._scripts import Script

_aten = torch.ops.aten
_IGNORED = {
    *(_aten.record_stream, _aten.empty_like, _aten.zeros_like, _aten.ones_like, _aten.full_like),
    *(_aten.new_empty, _aten.new_empty_strided, _aten.new_zeros, _aten.new_ones, _aten.new_full),
}
"""They read no values."""
_AUTOGRAD = torch._C.DispatchKey.AutogradFunctionality
_EXPORTS = {torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__}
_GATHERING = {torch.tensor, torch.as_tensor, torch.asarray, torch.Tensor.new_tensor}
_FILLS = {_aten.zero_, _aten.fill_}


class Replay(Recorder):
    libraries = (*Recorder.libraries, os.path.dirname(torch.__file__))

    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__(Tensors(), TensorWatch)
        self._inputs = [each.untyped_storage() for each in inputs]
        self._detached: set[int] = set()
        self.withheld: tuple[Queue, Command] | None = None
        self.trace = Trace(holds=False)
        self.script = Script(self.trace)

    def locate(self, tensor: Any) -> tuple[Place, Queue]:
        queue = queue_for(tensor)
        return self.watch.place(queue._view(tensor)), queue

    def release(self) -> None:
        """Make the launch that was withheld, since something follows it."""
        if self.withheld is not None:
            (queue, command), self.withheld = self.withheld, None
            with self.paused():
                queue._submit(command, [])

    def catch_up(self) -> None:
        """Something other than a launch is about to use the function's memory."""
        self.script.is_usable = False
        if self._follows():
            self.release()

    def detached(self, tensor: Any) -> Any:
        """The tape knows values by their memory, so only a copy can be a constant."""
        self.catch_up()
        self._detached.add(self.locate(made := tensor.clone())[0].space)
        return made

    def check_arguments(self, tensors: Iterable[Any]) -> None:
        for each in tensors:
            is_leaf = isinstance(each, torch.Tensor) and each.requires_grad and each.is_leaf
            if is_leaf and all(each.untyped_storage() is not own for own in self._inputs):
                raise GradientError(
                    f"{self.line()}: this uses a tensor that needs a gradient, and is no argument "
                    "of the operator: pass it in, or use its detach()"
                )

    def note(self, entry: Entry) -> None:
        if any(entry.places[number].space in self._detached for number in entry.writes):
            raise GradientError(
                f"{self.line()}: this writes a tensor from detach(), which the backward pass "
                "cannot follow: write the tensor itself, or a clone() of the detached one"
            )
        if entry.reads and entry.writes and not torch.is_grad_enabled():
            what = "a step under no_grad, or in an autograd.Function, within an operator"
            remedy = "use detach() for a constant, and a kernel's adjoint for a rule of your own"
            entry = Opaque(Step(entry.places, entry.reads, entry.writes), what, remedy)
        super().note(entry)

    def operation(self, *step: Any) -> Any:
        self.catch_up()
        return super().operation(*step)

    def constant(self, view: View, compute: Callable[[], Any]) -> Any:
        self.catch_up()
        return super().constant(view, compute)

    def before_command(
        self, queue: QueueBase, plan: Plan, accesses: Sequence[Access], command: Command | None
    ) -> bool:
        if not (accesses and self._follows()):
            if accesses and self.script.is_usable:
                self.script.note(cast(Queue, queue), command)
            return super().before_command(queue, plan, accesses, command)
        self.release()
        self.check_arguments(tensor_of(x.view) for x in accesses)
        super().before_command(queue, plan, accesses, command)
        is_derived = isinstance(self.entries[-1], Launched) and not self._after
        if isinstance(command, KernelLaunch) and is_derived:
            self.withheld = cast(Queue, queue), command
            arrays = [(slot, *x) for slot, x in zip(command.slots, accesses, strict=True)]
            self.trace.note(self.withheld[0], command.kernel, command.call, arrays)
        else:
            self.script.is_usable = False
        return self.withheld is not None

    def before_read(self, view: View) -> None:
        self.catch_up()
        super().before_read(view)

    def before_host_access(self, access: Access | None = None) -> None:
        self.catch_up()
        super().before_host_access(access)


class Leaving(TorchFunctionMode):  # type: ignore[misc]
    """Notes the ways out of a tensor that PyTorch's dispatcher does not see."""

    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self._replay = replay

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_gathering = function in _GATHERING and any(isinstance(x, list | tuple) for x in args)
        if (is_gathering or function in _EXPORTS) and self._replay._follows():
            for each in tree_leaves(args[function is torch.Tensor.new_tensor :]):
                if isinstance(each, torch.Tensor):
                    self._replay.before_read(queue_for(each)._view(each))
        return function(*args, **(kwargs or {}))


class Following(TorchDispatchMode):  # type: ignore[misc]
    """Notes each of PyTorch's operations as a step whose rule is PyTorch's own."""

    def __init__(self, replay: Replay) -> None:
        super().__init__()
        self._replay = replay

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        replay, kwargs = self._replay, kwargs or {}
        if not replay._follows():
            return function(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in function.tags:
            raise GradientError(
                f"{replay.line()}: {function} is random, and an operator's backward pass runs its "
                "function again: draw the numbers outside it, and pass them in"
            )
        if function.overloadpacket is _aten.detach:
            return replay.detached(args[0])
        if function.overloadpacket in _IGNORED or torch.Tag.inplace_view in function.tags:
            return function(*args, **kwargs)
        with replay.paused():
            return self._step(function, args, kwargs)

    def _step(self, function: Any, args: Any, kwargs: Any) -> Any:
        replay, watch = self._replay, self._replay.watch
        leaves, structure = tree_flatten((args, kwargs))
        inputs = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if not inputs:
            return function(*args, **kwargs)
        replay.check_arguments(inputs)
        # Some views, such as `reshape`, are now and then copies.
        if function.is_view and not self._new(result := function(*args, **kwargs), inputs):
            return result
        replay.script.is_usable = False
        given = (
            dict(zip((each.name for each in function._schema.arguments), args, strict=False))
            | kwargs
        )
        changed = tree_leaves([given.get(x.name) for x in function._schema.arguments if x.is_write])
        writes = frozenset(
            n for n, tensor in enumerate(inputs) if any(tensor is x for x in changed)
        )
        queue = queue_for(max(inputs, key=lambda tensor: not tensor.is_cpu))
        views = list(map(queue._view, inputs))
        places, reads = list(map(watch.place, views)), frozenset(range(len(inputs)))
        is_fill = function.overloadpacket in _FILLS and len(inputs) == 1
        replay.release()
        values = {
            n: watch.keep(queue_for(inputs[n]), view, places[n], view._span)
            for n, view in enumerate(() if is_fill else views)
        }
        for number in writes:
            watch.before_write(places[number], views[number]._span)
        result = function(*args, **kwargs)
        made = self._new(result, inputs)
        if is_fill:
            replay.note(Overwritten(queue, places))
        elif made or writes:
            queue = queue_for(
                max([*inputs, *(tree_leaves(result)[n] for n in made)], key=lambda x: not x.is_cpu)
            )
            places += [watch.place(queue._view(tree_leaves(result)[n])) for n in made]
            template = [... if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            rule = functools.partial(
                _pull_back, function, template, structure, sorted(writes), made
            )
            writes |= frozenset(range(len(inputs), len(places)))
            replay.note(entry := Ruled(queue, Step(places, reads, writes), str(function), rule))
            entry.values = values
        elif any(isinstance(leaf, float | complex) for leaf in tree_leaves(result)):
            replay.note(Read(places))
        return result

    def _new(self, result: Any, inputs: Sequence[Any]) -> list[int]:
        """Number those of an operation's results that are tensors with memory of their own."""
        old = [tensor.untyped_storage() for tensor in inputs]
        return [
            number
            for number, leaf in enumerate(tree_leaves(result))
            if isinstance(leaf, torch.Tensor) and all(leaf.untyped_storage() is not x for x in old)
        ]


def _pull_back(
    function: Any,
    template: list[Any],
    structure: Any,
    changed: list[int],
    made: list[int],
    tensors: Mapping[int, Any],
    seeds: list[Any],
    wanted: Numbers,
) -> list[tuple[int, Any]]:
    inputs = [tensors[number].detach() for number in range(len(tensors))]
    varied = {n: x.requires_grad_() for n, x in enumerate(inputs) if n in wanted and _is_inexact(x)}
    # The dispatcher has autograd off inside an operator.
    with torch._C._SetExcludeDispatchKeyGuard(_AUTOGRAD, False), torch.enable_grad():
        rest = iter(inputs := [x.clone() if n in changed else x for n, x in enumerate(inputs)])
        args, kwargs = tree_unflatten([next(rest) if x is ... else x for x in template], structure)
        results = tree_leaves(function(*args, **kwargs))
        outputs = filter(_is_inexact, [*(inputs[n] for n in changed), *(results[n] for n in made)])
        pairs = [
            (x, seed.to(x.device))
            for x, seed in zip(outputs, seeds, strict=True)
            if x.requires_grad
        ]
        if not pairs:
            return []
        ends, given = zip(*pairs, strict=True)
        found = torch.autograd.grad(ends, list(varied.values()), given, allow_unused=True)
    return [(n, x.resolve_conj()) for n, x in zip(varied, found, strict=True) if x is not None]


def _is_inexact(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())
