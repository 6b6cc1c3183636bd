"""A launch's `custom_vjp`: the compiler's reverse pass as more custom calls, or the user's rule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from crossqueue.compiler.autodiff.derivative import Operand, Request, Reverse
from crossqueue.compiler.pipeline import lowered, translate
from crossqueue.errors import GradientError
from crossqueue.jax._calls import Launch
from crossqueue.jax._devices import default_platform, device_of
from crossqueue.jax._packing import JaxArray, Packed, buffers_of
from crossqueue.jax._primitive import Operation, for_each_example
from crossqueue.jax._rules import by_rule, is_inexact
from crossqueue.jax._steps import Step
from crossqueue.jax._tracing import Traced
from crossqueue.language.launching import Reduction
from crossqueue.runtime.gradients.rules import UsersRule


def differentiable(traced: Traced, rule: UsersRule | None) -> Any:
    """Give a launch as a function of its inputs. Arrays go by their numbers in `traced.types`."""

    def forward(*primals: Any) -> tuple[Any, Any]:
        inputs = [each.value for each in primals]
        results = traced.run(*inputs)
        # A dict's keys are static, and so can carry what is wanted to the backward pass.
        pairs = zip(traced.inputs, primals, strict=True)
        wanted = {n: None for n, each in pairs if each.perturbed and is_inexact(each.value)}
        return results, (wanted, inputs, results if rule else _witness(results))

    def backward(residuals: Any, cotangents: Sequence[Any]) -> tuple[Any, ...]:
        wanted, inputs, results = residuals
        # JAX's cotangent of a complex number is the conjugate of the gradient by its two parts.
        seeds = {
            n: jnp.conj(each)
            for n, each in zip(traced.outputs, cotangents, strict=True)
            if not isinstance(each, SymbolicZero) and is_inexact(each)
        }
        if not (wanted and seeds):
            found = {}
        elif rule:
            found = by_rule(rule, traced, wanted, [*inputs, *results], seeds)
        else:
            run = reverse_pass(tuple(wanted), tuple(seeds))
            found = dict(zip(wanted, run(results, *inputs, *seeds.values()), strict=True))
        return tuple(found[n].conj() if n in found else None for n in traced.inputs)

    @functools.cache
    def reverse_pass(wanted: tuple[int, ...], seeded: tuple[int, ...]) -> Any:
        _reverse(traced, wanted, seeded, default_platform())
        run = for_each_example(functools.partial(_run, traced, wanted, seeded))
        name = f"the gradient of kernel {traced.kernel.name}"
        return jax.jit(Operation(name, [traced.types[n] for n in wanted], run), inline=True)

    function = jax.custom_vjp(lambda *inputs: traced.run(*inputs))
    function.defvjp(forward, backward, symbolic_zeros=True)
    # A rule is Python, whose globals an eager gradient must see as they are then.
    return function if rule else jax.jit(function, inline=True)


def _witness(results: Sequence[jax.Array]) -> jax.Array:
    """Give a number that XLA cannot have without running the kernel."""
    return max(results, key=lambda each: each.size).ravel()[:1]


def _reverse(
    traced: Traced, wanted: Sequence[int], seeded: Sequence[int], platform: str
) -> Reverse:
    sources, seeds = (traced.as_arguments(each) for each in (wanted, seeded))
    reverse = traced.derivative(platform).reverse(Request(sources, seeds, sources))
    if reverse.counting is not None:
        raise GradientError(
            f"{traced.place}: the reverse pass of kernel {traced.kernel.name} must log what its "
            "loops read of their own writes, and XLA cannot allocate a log whose length only a run "
            "would tell: give the loops bounds that the arrays' shapes decide, or give the kernel "
            "a rule with @name.adjoint"
        )
    return reverse


def _run(
    traced: Traced,
    wanted: Sequence[int],
    seeded: Sequence[int],
    platform: str,
    witness: jax.Array,
    *operands: jax.Array,
) -> list[jax.Array]:
    reverse, target = _reverse(traced, wanted, seeded, platform), device_of(platform).target
    derivative, forward = traced.derivative(platform), traced.step(platform).launch
    values = dict(zip(traced.inputs, operands, strict=False))
    shadows: dict[int, Any] = dict(zip(seeded, operands[len(values) :], strict=True))
    shadows |= {traced.numbers[n]: traced.types[traced.numbers[n]] for n in reverse.overwritten}
    temporaries: dict[Any, Any] = {}
    # XLA drops a launch whose results go unused, and with it the checks that guard these passes.
    after = [witness] * bool(lowered(forward.function, target, forward.slots).sites.nbytes)

    def place_of(operand: Operand) -> tuple[dict[Any, Any], Any, Any]:
        """Give the dict that keeps an operand's array, its key there, and its type."""
        if operand.role in ("temporary", "sum"):
            length, dtype, is_zeroed = reverse.temporaries[operand.name]
            like = held = jax.ShapeDtypeStruct((length,), dtype)
            if jax.dtypes.canonicalize_dtype(dtype) != dtype:
                held = jax.ShapeDtypeStruct((length * dtype.itemsize,), "uint8")
            temporaries.setdefault(operand.name, jnp.zeros_like(held) if is_zeroed else held)
            return temporaries, operand.name, like
        assert isinstance(operand.name, int)
        number = traced.numbers[operand.name]
        kept = shadows if operand.role == "shadow" else dict(values)
        kept.setdefault(number, traced.zeros(number))
        return kept, number, traced.types[number]

    for launch in reverse.passes:
        places, arguments = [], list[object]()
        for operand in derivative.arguments(launch):
            if isinstance(operand, Operand):
                places.append(place_of(operand))
                array = JaxArray.numbered(len(places) - 1, places[-1][2])
                arguments.append(Reduction(array, "sum") if operand.role == "sum" else array)
            else:
                arguments.append(operand)
        packed = Packed.of(launch.size, launch.kernel, arguments, {})
        kernel, signature, slots = launch.kernel, packed.signature(), packed.slots
        function = translate(kernel, signature, target).function
        step = Step(Launch(kernel.name, function, signature, slots), buffers_of(signature, slots))
        arrays = step.run([kept[key] for kept, key, _ in places] + after)
        for (kept, key, _), array in zip(places, arrays, strict=False):
            kept[key] = array
    return [shadows[n] if n in shadows else traced.zeros(n) for n in wanted]
