"""`launch`, which sorts out its arguments and keeps a jitted function for each kind of call."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np

from crossqueue.dtypes import as_dtype
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.jax._gradients import differentiable
from crossqueue.jax._packing import JaxArray, Packed
from crossqueue.jax._primitive import varying_axes
from crossqueue.jax._rules import rule_of
from crossqueue.jax._scalars import Scalars
from crossqueue.jax._tracing import Call, Traced
from crossqueue.language.kernel import Launchable
from crossqueue.runtime._native import Marked, View
from crossqueue.runtime.commands.plan import mapped
from crossqueue.runtime.commands.specialise import options_of

_MAX_KEPT = 1024
_T = TypeVar("_T")

_launches: dict[Hashable, tuple[Traced, Callable[..., Any]]] = {}
_scalars: dict[Hashable, Scalars] = {}


class Output:
    """Marks an argument of `launch` as a result. What the kernel does not write of it is zero.

    >>> Output((2, 3), "float32")
    Output((2, 3), float32)
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: int | tuple[int, ...], dtype: Any) -> None:
        try:
            extents = shape if isinstance(shape, tuple | list) else (shape,)
            self.shape: tuple[int, ...] = tuple(map(operator.index, extents))
        except TypeError:
            self.shape = (-1,)
        if min(self.shape, default=0) < 0:
            raise ArgumentError(
                f"an Output's shape is made of ints from 0 up that are known while tracing, unlike "
                f"{shape!r}"
            )
        asked = as_dtype(dtype)
        self.dtype = jax.dtypes.canonicalize_dtype(asked)
        if self.dtype != asked and not any(dtype is each for each in (int, float, complex)):
            raise ArgumentError(
                f"JAX has no {asked} arrays without jax_enable_x64: set that, or use {self.dtype}"
            )

    def __repr__(self) -> str:
        return f"Output({self.shape}, {self.dtype})"


def launch(size: Any, kernel: Launchable, /, *arguments: Any, **keywords: Any) -> Any:
    """Run a kernel as `Queue.parallel_for` would, and give its `Output`, or a tuple of several.

    >>> import crossqueue as xq
    >>> @xq.kernel
    ... def square(i, out, x):
    ...     out[i] = x[i] ** 2
    >>> launch(3, square, Output(3, "float32"), jax.numpy.arange(3.0)).tolist()
    [0.0, 1.0, 4.0]
    """
    if not isinstance(kernel, Launchable):
        raise ArgumentError(
            f"{kernel!r} is not a kernel that JAX can launch: mark a function @crossqueue.kernel"
        )
    if "depends_on" in keywords:
        raise ArgumentError("XLA orders a launch by its arrays alone: leave depends_on out")
    inputs: list[Any] = []
    types: list[Any] = []
    outputs: list[int] = []

    def stand_in(value: Any) -> object:
        if isinstance(value, Output):
            outputs.append(len(types))
            types.append(value)
        elif isinstance(value, jax.Array | np.ndarray):
            inputs.append(value)
            types.append(_type_of(value, kernel))
        elif _is_other_array(value):
            raise ArgumentError(
                f"kernel {kernel.name} got {one_of_type(value)}, which JAX cannot take: convert it "
                "with jax.dlpack.from_dlpack, or launch on a queue"
            )
        else:
            return value
        return JaxArray.numbered(len(types) - 1, types[-1])

    arguments = tuple(mapped(each, stand_in) for each in arguments)
    keywords = {name: mapped(each, stand_in) for name, each in keywords.items()}
    if not outputs:
        raise ArgumentError(
            f"the launch of kernel {kernel.name} has no result: pass Output(shape, dtype) for each "
            "array that it writes"
        )
    call = Call(kernel, arguments, keywords, types, outputs)
    results = _run(call, Packed.of(size, kernel, arguments, keywords), inputs)
    return results[0] if len(results) == 1 else tuple(results)


def _run(call: Call, packed: Packed, inputs: list[Any]) -> Any:
    kernel, slots = call.kernel, packed.slots
    shapes = tuple([each.shape for each in call.types])
    kind = kernel, kernel.rule, options_of(kernel), packed.kind(), tuple(call.outputs), shapes
    is_traced = any(isinstance(each, jax.core.Tracer) for each in inputs)
    changing: tuple[int, ...] = ()
    if not is_traced:
        scalars = _scalars.get(kind) or _keep(_scalars, kind, Scalars(packed.signature(), slots))
        changing = scalars.changing(slots)
    if changing:
        inputs = [*inputs, np.array([slots[n] for n in changing], np.uint64).view(np.uint32)]
        packed = packed._replace(slots=[word * (n not in changing) for n, word in enumerate(slots)])
    key = kind, changing, tuple(packed.slots)
    if (found := _launches.get(key)) is None or found[0].changed_globals():
        traced, rule = Traced(call, packed, changing), rule_of(call, packed.signature().ndim > 0)
        found = _keep(_launches, key, (traced, differentiable(traced, rule)))
    traced, function = found
    traced.check_limits(slots)
    return function(*_varying_alike(inputs)) if is_traced else traced.run(*inputs)


def _keep(cache: dict[Hashable, _T], key: Hashable, value: _T) -> _T:
    if len(cache) >= _MAX_KEPT:
        cache.clear()
    cache[key] = value
    return value


def _type_of(array: Any, kernel: Launchable) -> Any:
    try:
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError("its mask would be ignored")
        aval = jax.typeof(array)
        as_dtype(aval.dtype)
    except TypeError as error:
        raise ArgumentError(
            f"kernel {kernel.name} cannot take this array of {array.dtype} from JAX: {error}"
        ) from None
    return aval


def _is_other_array(value: object) -> bool:
    if isinstance(value, np.generic):
        return False
    names = "__dlpack__", "__cuda_array_interface__"
    return isinstance(value, View | Marked) or any(hasattr(type(value), name) for name in names)


def _varying_alike(inputs: list[Any]) -> list[Any]:
    """Within `shard_map`, this is what sums the gradient of an array that the shards share."""
    own = [varying_axes(jax.typeof(each)) for each in inputs]
    every = frozenset().union(*own)
    return [
        jax.lax.pcast(each, tuple(every - axes), to="varying") if every - axes else each
        for each, axes in zip(inputs, own, strict=True)
    ]
