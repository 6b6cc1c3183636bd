"""Registering a function as two operators: itself, and its backward pass."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ParamSpec, TypeVar, overload

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.runtime._native import completions
from crossqueue.runtime.api.platform import chosen_device, device_of
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.resources import foreign
from crossqueue.torch._constants import Constants
from crossqueue.torch._replay import gradients

_P = ParamSpec("_P")
_T = TypeVar("_T")

_taken: Counter[str] = Counter()
_lock = threading.Lock()


@overload
def op(function: Callable[_P, _T], /) -> Callable[_P, _T]: ...
@overload
def op(*, cast_inputs: Any = None) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]: ...
def op(function: Any = None, /, *, cast_inputs: Any = None) -> Any:
    """Make a PyTorch operator of a function that allocates tensors and launches kernels.

    Its parameters and its result are annotated. Its shapes and its backward pass are derived.
    Under autocast it takes its floats as they come, or as `cast_inputs`.

    >>> @op  # doctest: +SKIP
    ... def swiglu(gate: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    ...     out = torch.empty_like(x)
    ...     xq.queue_for(x).parallel_for(x.shape, swiglu_kernel, out, gate, x)
    ...     return out
    """
    if function is None:
        return functools.partial(op, cast_inputs=cast_inputs)
    if not hasattr(function, "__code__"):
        raise ArgumentError(f"op takes a function made with def, not {one_of_type(function)}")
    try:
        schema = torch.library.infer_schema(function, mutates_args=())
    except ValueError as error:
        raise ArgumentError(f"{function.__name__} cannot be an operator: {error}") from None
    operator = _Operator(function, _name_for(function), schema).forward
    for device in {"cpu", _accelerator()} if cast_inputs is not None else ():
        operator.register_autocast(device, cast_inputs)
    operator.__doc__, operator.__name__ = function.__doc__, function.__name__
    return operator


def _accelerator() -> str:
    return str(getattr(torch.accelerator.current_accelerator(), "type", "cpu"))


def _name_for(function: Any) -> str:
    """PyTorch's caches go by the name, and a second operator of a name replaces the first."""
    code = function.__code__
    numbers = [each for each in code.co_consts if not hasattr(each, "co_code")]
    digest = hashlib.sha256(code.co_code + repr((code.co_names, numbers)).encode()).hexdigest()
    name = re.sub(r"^(?=\d)|\W", "_", f"{function.__name__}_{digest[:8]}", flags=re.ASCII)
    with _lock:
        _taken[name] += 1
        return f"crossqueue::{name}" + f"_{_taken[name]}" * (_taken[name] > 1)


def tensors_in(values: object) -> list[Any]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


class _Operator:
    def __init__(self, function: Callable[..., Any], name: str, schema: str) -> None:
        self._function = function
        self._constants = Constants(function)
        self._devices = {"cpu", _accelerator()}
        parameters = schema[1 : schema.rindex(") -> ")]
        own = ", ".join(filter(None, ["Tensor?[] _seeds", "bool[] _needs", parameters]))
        define = functools.partial(torch.library.custom_op, mutates_args=())
        self.forward = define(name, self._run, schema=schema)
        self._backward = define(f"{name}_backward", self._gradients, schema=f"({own}) -> Tensor[]")
        self.forward.register_fake(self._rehearse)
        self.forward.register_autograd(self._pull_back, setup_context=self._save)
        self._backward.register_fake(_empty_gradients)

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Autocast is off, since the backward pass must run the same operations again."""
        with contextlib.ExitStack() as stack:
            for device in filter(torch.is_autocast_enabled, self._devices):
                stack.enter_context(torch.autocast(device, enabled=False))
            return self._function(*arguments, **keywords)

    def _run(self, *arguments: Any, **keywords: Any) -> Any:
        inputs = [x for x in arguments if isinstance(x, torch.Tensor) and not x.is_inference()]
        versions = [each._version for each in inputs]
        result = self._call(arguments, keywords)
        if versions != [each._version for each in inputs]:
            raise ArgumentError(
                f"the operator {self._function.__name__} wrote one of its inputs, which PyTorch "
                "takes to be unchanged: have it write a clone(), and return that"
            )
        return result

    def _rehearse(self, *arguments: Any, **keywords: Any) -> Any:
        with _rehearsal():
            return self._call(arguments, keywords)

    def _save(
        self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None
    ) -> None:
        ctx.save_for_backward(*(tensors := tensors_in(inputs)))
        ctx.set_materialize_grads(False)
        ctx.needs = [tensor.requires_grad for tensor in tensors]
        ctx.arguments = tree_map_only(torch.Tensor, lambda _: ..., tuple(inputs))
        ctx.keywords, ctx.constants = keyword_only_inputs or {}, self._constants.now()

    def _pull_back(self, ctx: Any, *seeds: Any) -> Any:
        self._constants.check(ctx.constants)
        saved = iter(ctx.saved_tensors)
        arguments = tree_map_only(type(...), lambda _: next(saved), ctx.arguments)
        found = iter(self._backward(tree_leaves(seeds), ctx.needs, *arguments, **ctx.keywords))
        needs = iter(ctx.needs)

        def gradient(argument: object) -> object:
            if isinstance(argument, list | tuple) and any(each is ... for each in argument):
                return [gradient(each) for each in argument]
            return next(found) if argument is ... and next(needs) else None

        return tuple(map(gradient, ctx.arguments))

    def _gradients(
        self, seeds: list[Any], needs: list[bool], *arguments: Any, **keywords: Any
    ) -> list[Any]:
        return gradients(
            lambda given: tensors_in(self._call(given, keywords)), arguments, seeds, needs
        )


def _empty_gradients(seeds: list[Any], needs: list[bool], *arguments: Any, **_: Any) -> list[Any]:
    pairs = zip(tensors_in(arguments), needs, strict=True)
    return [torch.empty_like(tensor) for tensor, is_needed in pairs if is_needed]


@contextlib.contextmanager
def _rehearsal() -> Iterator[None]:
    """Fake tensors have no memory, so for a block this thread's commands do nothing."""
    thread, outer = threading.get_ident(), None
    with _lock:
        known = completions.rehearsals or {}
        outer, completions.rehearsals = known.get(thread), known | {thread: _queue_for_fake}
    try:
        yield
    finally:
        with _lock:
            rest = (completions.rehearsals or {}).items()
            completions.rehearsals = {k: v for k, v in rest if outer or k != thread} or None


def _queue_for_fake(tensor: Any) -> Queue:
    if not isinstance(tensor, torch.Tensor) or tensor.device.type in ("cpu", "meta"):
        return chosen_device("host").default_queue
    kind, number = map(int, tensor.__dlpack_device__())
    return device_of(foreign.find_device((kind, number))).default_queue
