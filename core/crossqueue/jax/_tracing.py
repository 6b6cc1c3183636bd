"""A launch as it was when JAX traced it, with its kernel's globals of that time."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from crossqueue.compiler.autodiff.derivative import Derivative
from crossqueue.compiler.compiled import Guard, Limit, look_up
from crossqueue.compiler.pipeline import translate
from crossqueue.errors import ArgumentError, ArgumentOverflowError, CompileError, GradientError
from crossqueue.jax._calls import Launch
from crossqueue.jax._devices import default_platform, device_of
from crossqueue.jax._packing import Packed, buffers_of, numbers_in, signed
from crossqueue.jax._primitive import Operation, for_each_example
from crossqueue.jax._scalars import loading
from crossqueue.jax._steps import Step
from crossqueue.language.kernel import Kernel, Launchable
from crossqueue.runtime.commands.specialise import options_of


class Call(NamedTuple):
    """A call of `launch`, with a `JaxArray` for each array. They are numbered as they were met."""

    kernel: Launchable
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    types: Sequence[Any]
    outputs: Sequence[int]


class Traced:
    """`run` takes the inputs, and last the words of the `changing` slots if there are any."""

    def __init__(self, call: Call, packed: Packed, changing: Sequence[int]) -> None:
        self.kernel, self.arguments, self.keywords, _, self.outputs = call
        self.types = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in call.types]
        self.inputs = [n for n in range(len(self.types)) if n not in self.outputs]
        self._signature, self._slots, self._changing = packed.signature(), packed.slots, changing
        self._buffers = buffers_of(self._signature, self._slots)
        self.numbers = list(self._buffers.values())
        """Those of the arrays in the order of their slots, which is how a `Derivative` counts."""
        self._guards: list[Guard] = []
        self._limits: list[Limit] = []
        self._steps: dict[str, tuple[Step, set[int]]] = {}
        self._derivatives: dict[str, Derivative] = {}
        self.read_outputs = set(self.outputs) & self.step(default_platform()).read
        results, name = [self.types[n] for n in self.outputs], f"kernel {self.kernel.name}"
        self.run = jax.jit(Operation(name, results, for_each_example(self._forward)), inline=True)

    @property
    def place(self) -> str:
        if not isinstance(self.kernel, Kernel):
            return self.kernel.name
        return f"{self.kernel.source.filename}:{self.kernel.source.first_line}"

    def changed_globals(self) -> list[str]:
        return [name for holder, name, value in self._guards if look_up(holder, name) is not value]

    def _require_unchanged(self) -> None:
        if names := self.changed_globals():
            raise ArgumentError(
                f"kernel {self.kernel.name} reads {names[0]!r}, which has changed since JAX traced "
                "its launch: pass the value as an argument, or trace again after jax.clear_caches()"
            )

    def check_limits(self, slots: Sequence[int]) -> None:
        for slot, low, high, parameter, dtype in self._limits:
            if not low <= (value := signed(slots[slot])) <= high:
                raise ArgumentOverflowError(
                    f"argument {parameter!r} of kernel {self.kernel.name} is used as {dtype}, "
                    f"which cannot hold {value}: pass a NumPy scalar of a wider type"
                )

    def step(self, platform: str) -> Step:
        """Translate the kernel for a platform, once."""
        if platform not in self._steps:
            self._require_unchanged()
            kernel, signature, slots = self.kernel, self._signature, list(self._slots)
            target, buffers = device_of(platform).target, dict(self._buffers)
            made = translate(kernel, signature, target, options_of(kernel), (), slots)
            self._guards += made.guards
            self._limits += made.limits
            self.check_limits(slots)
            function = made.function
            if changing := self._changing:
                function = loading(function, changing)
                buffers[changing[0]], slots[changing[0]] = len(self.types), 1  # It is not aligned.
            step = Step(Launch(kernel.name, function, signature, slots), buffers, self.outputs)
            for number in sorted(set(step.written) - set(self.outputs)):
                raise ArgumentError(
                    f"argument {self.name_of(number)} of kernel {kernel.name}: it is written, but "
                    "JAX's arrays never change: pass an Output for the kernel to write"
                )
            self._steps[platform] = step, self._overwritten(step, platform)
        return self._steps[platform][0]

    def _overwritten(self, step: Step, platform: str) -> set[int]:
        """Give the outputs that need not start as zeros."""
        found = {number for number in step.reductions if self.types[number].size == 1}
        # These errors matter only to a gradient.
        with contextlib.suppress(GradientError, CompileError):
            covered = () if self._changing else self.derivative(platform).covered
            found |= {self.numbers[n] for n in covered} - set(step.reductions)
        return found - step.read

    def derivative(self, platform: str) -> Derivative:
        if platform not in self._derivatives:
            self._require_unchanged()
            kernel, signature, target = self.kernel, self._signature, device_of(platform).target
            if not isinstance(kernel, Kernel) or signature.local_size or signature.tile_shape:
                raise GradientError(
                    f"{self.place}: kernel {kernel.name} is no range kernel, so the compiler "
                    "derives no reverse pass for it: give it a rule with @name.adjoint"
                )
            slots = list(map(signed, self._slots))
            made = Derivative(kernel, signature, target, slots, options_of(kernel))
            self._guards += made._model.translation.guards
            self._derivatives[platform] = made
        return self._derivatives[platform]

    def as_arguments(self, numbers: Collection[int]) -> frozenset[int]:
        return frozenset(n for n, number in enumerate(self.numbers) if number in numbers)

    def name_of(self, number: int) -> str:
        """Name the argument that holds an array."""
        names = self.kernel.parameter_names[bool(self._signature.ndim) :]
        for place, argument in enumerate(self.arguments):
            if number in numbers_in(argument):
                return repr(names[place]) if place < len(names) else f"number {place + 1}"
        return next(repr(name) for name, x in self.keywords.items() if number in numbers_in(x))

    def zeros(self, number: int) -> jax.Array:
        return jnp.zeros_like(self.types[number])

    def _forward(self, platform: str, *inputs: jax.Array) -> list[jax.Array]:
        step, overwritten = self.step(platform), self._steps[platform][1]
        given = iter(inputs)
        arrays = [
            next(given) if n in self.inputs else each if n in overwritten else self.zeros(n)
            for n, each in enumerate(self.types)
        ]
        arrays = step.run([*arrays, *given])
        return [arrays[number] for number in self.outputs]
