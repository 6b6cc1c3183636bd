"""Registering a function as two operators: itself, and its backward pass."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import re
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from crossqueue import __version__
from crossqueue.errors import ArgumentError, UnsupportedError, one_of_type
from crossqueue.torch._backward import Backward, replaced, tensors_in
from crossqueue.torch._constants import Constants
from crossqueue.torch._rehearsals import Fake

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
    facts = repr((code.co_names, numbers, __version__))
    digest = hashlib.sha256(code.co_code + facts.encode()).hexdigest()
    name = re.sub(r"^(?=\d)|\W", "_", f"{function.__name__}_{digest[:8]}", flags=re.ASCII)
    with _lock:
        _taken[name] += 1
        return f"crossqueue::{name}" + f"_{_taken[name]}" * (_taken[name] > 1)


class _Operator:
    def __init__(self, function: Callable[..., Any], name: str, schema: str) -> None:
        self._function = function
        self._constants = Constants(function)
        self._gradients = Backward(self._call, self._constants)
        self._devices = {"cpu", _accelerator()}
        parameters, define = schema[1 : schema.rindex(") -> ")], torch.library.custom_op
        self.forward = define(name, self._run, mutates_args=(), schema=schema)
        self.forward.register_fake(lambda *given, **named: self._rehearse(given, named)[0])
        self.forward.register_autograd(self._pull_back, setup_context=self._save)
        own = f"(Tensor?[] _seeds, bool[] _needs, {parameters}) -> Tensor[]".replace(", )", ")")
        self._backward = define(f"{name}_backward", self._apart, mutates_args=(), schema=own)
        self._backward.register_fake(lambda _, needs, /, *given, **named: _empty(needs, given))
        # A compiled graph calls these, by how many further gradients there are. They are defined
        # without `custom_op`, whose wrappers take longer than the launch.
        self._library = torch.library.Library("crossqueue", "FRAGMENT")
        self._in_place_by_count = [
            self._define_in_place(name.partition("::")[2], parameters, count)
            for count in range(parameters.count("Tensor"))
        ]

    def _define_in_place(self, name: str, parameters: str, count: int) -> Any:
        name, results = f"{name}_backward_{count}", ", ".join(["Tensor"] * count)
        own = f"(Tensor(a!) _seed, int _heir, bool[] _needs, {parameters}) -> ({results})"
        self._library.define(name + own, tags=[torch.Tag.pt2_compliant_tag])
        self._library.impl(name, self._in_place, "CompositeExplicitAutograd")
        torch.library.register_fake(
            f"crossqueue::{name}",
            lambda _, heir, needs, /, *given, **named: _without(heir, _empty(needs, given)),
            lib=self._library,
        )
        return getattr(torch.ops.crossqueue, name).default

    def _call(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Autocast is off, since the backward pass must run the same operations again."""
        if not any(map(torch.is_autocast_enabled, self._devices)):
            return self._function(*arguments, **keywords)
        with contextlib.ExitStack() as stack:
            for device in self._devices:
                stack.enter_context(torch.autocast(device, enabled=False))
            return self._function(*arguments, **keywords)

    def _run(self, /, *arguments: Any, **keywords: Any) -> Any:
        if forward_ad._current_level >= 0:  # PyTorch would take the derivative for zero.
            raise UnsupportedError(
                f"the operator {self._function.__name__} has no forward-mode derivative: use "
                "backward() or torch.autograd.grad"
            )
        inputs = [each for each in tensors_in(arguments) if not each.is_inference()]
        versions = [each._version for each in inputs]
        self._constants.before_forward()
        result = self._call(arguments, keywords)
        self._constants.after_forward()
        if versions != [each._version for each in inputs]:
            raise ArgumentError(
                f"the operator {self._function.__name__} wrote one of its inputs, which PyTorch "
                "takes to be unchanged: have it write a clone(), and return that"
            )
        return result

    def _rehearse(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, Fake]:
        with Fake() as rehearsal:
            return self._call(arguments, keywords), rehearsal

    def _save(
        self, ctx: Any, inputs: Sequence[Any], output: Any, keyword_only_inputs: Any = None
    ) -> None:
        ctx.save_for_backward(*(tensors := tensors_in(inputs)))
        ctx.set_materialize_grads(False)
        ctx.needs = [tensor.requires_grad for tensor in tensors]
        ctx.arguments = replaced(inputs, torch.Tensor, lambda _: ...)
        ctx.keywords, ctx.constants = keyword_only_inputs or {}, self._constants.now()

    def _pull_back(self, ctx: Any, *given: Any) -> Any:
        self._constants.check(ctx.constants)
        saved, needs = iter(ctx.saved_tensors), iter(ctx.needs)
        arguments = replaced(ctx.arguments, type(...), lambda _: next(saved))
        seeds = [x for each in given for x in (each if isinstance(each, list) else [each])]
        if (heir := self._heir(seeds, ctx.needs, arguments, ctx.keywords)) is None:
            gradients = self._backward(seeds, ctx.needs, *arguments, **ctx.keywords)
        else:
            seed, in_place = seeds[0].clone(), self._in_place_by_count[sum(ctx.needs) - 1]
            gradients = tensors_in(in_place(seed, heir, ctx.needs, *arguments, **ctx.keywords))
            gradients.insert(heir, seed)
        found = iter(gradients)

        def gradient(argument: object) -> object:
            return next(found) if argument is ... and next(needs) else None

        return tuple(
            list(map(gradient, each)) if isinstance(each, list) and ... in each else gradient(each)
            for each in ctx.arguments
        )

    def _heir(
        self,
        seeds: list[Any],
        needs: list[bool],
        arguments: Sequence[Any],
        keywords: dict[str, Any],
    ) -> int | None:
        """Choose a gradient that is to overwrite a clone of the seed, while a graph is traced.

        The compiler drops that clone, so an elementwise operator takes no more memory than its own.
        """
        if len(seeds) != 1 or not isinstance(seed := seeds[0], FunctionalTensor):
            return None
        if sum(needs) > len(self._in_place_by_count):
            return None
        is_elementwise = self._rehearse(arguments, keywords)[1].is_elementwise()
        wanted = [x for x, is_needed in zip(tensors_in(arguments), needs, strict=True) if is_needed]
        for number, each in enumerate(wanted if is_elementwise else ()):
            is_alike = sym_eq((*each.shape, *each.stride()), (*seed.shape, *seed.stride()))
            if each.dtype == seed.dtype and statically_known_true(is_alike):
                return number
        return None

    def _apart(
        self, seeds: list[Any], needs: list[bool], /, *arguments: Any, **keywords: Any
    ) -> list[Any]:
        return self._gradients(seeds, needs, arguments, keywords)

    def _in_place(
        self, seed: Any, heir: int, needs: list[bool], /, *arguments: Any, **keywords: Any
    ) -> Any:
        found = self._gradients([seed], needs, arguments, keywords, heir)
        if found[heir] is not seed:
            seed.copy_(found[heir])
        return _without(heir, found)


def _without(heir: int, gradients: list[Any]) -> Any:
    """Give the others as an operator returns that many."""
    others = (*gradients[:heir], *gradients[heir + 1 :])
    return others[0] if len(others) == 1 else others or None


def _empty(needs: list[bool], arguments: Sequence[Any]) -> list[Any]:
    pairs = zip(tensors_in(arguments), needs, strict=True)
    return [torch.empty_like(tensor) for tensor, is_needed in pairs if is_needed]
