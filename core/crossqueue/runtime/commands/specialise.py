"""From packed arguments to a signature, and on to code that is loaded in a context."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable
from dataclasses import fields, is_dataclass, replace
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Self

import numpy as np

from crossqueue import forks
from crossqueue.compiler.compiled import CompiledKernel
from crossqueue.compiler.target import Target
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.language.kernel import Func, Kernel, Launchable, Options
from crossqueue.runtime import _native
from crossqueue.runtime._native import Binding, Mode, Specialisation, View
from crossqueue.runtime.commands.plan import SNAPSHOT
from crossqueue.runtime.resources import foreign, reports
from crossqueue.runtime.resources.device_context import DeviceContext
from crossqueue.runtime.support import forking, trace
from crossqueue.runtime.support.ownership import Key, OwnedHandle

if TYPE_CHECKING:
    from crossqueue.compiler.signature import Signature

BOUNDS_VARIABLE = "CROSSQUEUE_CHECK_BOUNDS"
MAX_SPECIALISATIONS = 1024
"""For one kernel. Past it the oldest is dropped, and would come back from the cache."""
_PARTICULAR_VARIANTS = 4
"""So many variants of one specialisation assume all that their launches allow. As many more serve
whatever launches they can, and the last assumes nothing."""
_MAX_VARIANTS = 64
_CHANGES_TO_HIDE = 2
_MAX_CONSTANT_DEPTH = 8
_EXACT = (int, str, range, np.dtype, BuiltinFunctionType)

_lock = threading.RLock()


class Loaded:
    """A compiled kernel's module and function. They are unloaded when this is dropped."""

    def __init__(self, context: DeviceContext, compiled: CompiledKernel) -> None:
        program, self.driver = context.driver.load(compiled)
        pointers = compiled.code.pointers or ()
        self.held = _native.HeldArguments(pointers) if self.driver.holds_arguments else None
        backend = context.device.backend
        key = Key(backend, "program", program.handle)
        module = OwnedHandle(key, program.release, parent=context.handle)
        key = Key(backend, "kernel", self.driver.handle)
        self._handle = OwnedHandle(key, self.driver.release, parent=module)
        # A kernel is often a global, and must not keep a context alive. The context's own
        # release unloads the code.
        module.parent = None


class _CodeCache:
    """The code that is loaded in one context."""

    def __init__(self, context: DeviceContext) -> None:
        self.programs: weakref.WeakValueDictionary[str, Loaded] = weakref.WeakValueDictionary()
        self.keys: weakref.WeakKeyDictionary[Launchable, set[Hashable]] = (
            weakref.WeakKeyDictionary()
        )
        """Those under which kernels hold it."""
        weakref.finalize(context, self._forget)

    def load(self, context: DeviceContext, compiled: CompiledKernel) -> Loaded:
        loaded = None if context.device.target.interprets else self.programs.get(compiled.key)
        if loaded is None:
            loaded = self.programs[compiled.key] = Loaded(context, compiled)
            context.recent.append(loaded)
        return loaded

    def keep(self, kernel: Launchable, key: Hashable, variants: tuple[Specialisation, ...]) -> None:
        if len(kernel.specialisations) >= MAX_SPECIALISATIONS:
            oldest = next(iter(kernel.specialisations.copy()))
            kernel.specialisations.pop(oldest, None)
            self.keys.get(kernel, set()).discard(oldest)
        kernel.specialisations[key] = variants
        self.keys.setdefault(kernel, set()).add(key)

    def _forget(self) -> None:
        """A kernel is often a global, and would keep the code of every context that ever ran it."""
        for kernel, keys in list(self.keys.items()):
            kernel.latest = None
            for key in keys:
                kernel.specialisations.pop(key, None)


_caches: weakref.WeakKeyDictionary[DeviceContext, _CodeCache] = weakref.WeakKeyDictionary()


class Uploaded(View):
    """A copy of a tiny array that the device cannot reach, for a kernel to read."""

    __slots__ = ()


class Packer(_native.PackerBase):
    """Packs and specialises kernels' arguments for one context. The native part calls all this."""

    __slots__ = ()

    _device_context: DeviceContext

    @classmethod
    def _of(cls, context: DeviceContext) -> Self:
        packer = cls()
        packer._device_context = context
        return packer

    def _import(self, value: object) -> View:
        return foreign.view_of(value, None)

    def _upload(self, view: View) -> View:
        return view

    def _on_host(self, value: object) -> object:
        return value

    def _bind(
        self, kernel: Launchable, has_index: bool, count: int, names: tuple[str, ...]
    ) -> Binding:
        with forks.postponed():
            from crossqueue.runtime.commands.keywords import bind

        return bind(kernel, has_index, count, names)

    def _constant_key(self, constants: list[object]) -> Hashable:
        return tuple(_identity(value, 0) for value in constants)

    def _specialise(
        self,
        kernel: Launchable,
        key: Hashable,
        packed: bytes,
        constants: list[object],
        slots: list[int],
    ) -> Specialisation:
        """Compile for a launch that none of the code under its key admits."""
        with forks.postponed():
            from crossqueue.runtime.commands.signatures import reductions_of, signature_of

            context = self._device_context
            context.check()
            signature, target = signature_of(packed, constants), context.device.target
            others, info = _still_current(kernel, key), context.device.info
            misses = sum(_is_alike(code, slots) for code in others)
            is_particular = misses < _PARTICULAR_VARIANTS
            with trace.span(f"compile {kernel.name}", "compile", device=context.device.selector):
                assumes = misses < 2 * _PARTICULAR_VARIANTS
                compiled = compile_for(
                    kernel, signature, target, slots, assumes=assumes, particular=is_particular
                )
                with _lock:
                    cache = _caches.get(context) or _caches.setdefault(context, _CodeCache(context))
                    code = Specialisation(
                        compiled,
                        cache.load(context, compiled),
                        reductions_of(compiled),
                        target.interprets,
                        reports.is_brief(compiled, context),
                        is_particular,
                        compiled.atomics if info.kinds_without_atomics else frozenset(),
                    )
                    cache.keep(kernel, key, (*others[1 - _MAX_VARIANTS :], code))
        return code

    def _refuse_write(self, source: object) -> ArgumentError:
        if isinstance(source, Uploaded):
            return ArgumentError(
                "it is written, but the array is in the host's memory, which this queue of "
                f"{self._device_context.device.selector} cannot reach: copy it over with "
                "queue.array(), or keep the data in a Buffer"
            )
        if isinstance(source, View) and source._mode == Mode.READ:
            return ArgumentError(
                "it is written, but is a read accessor, or is marked as read: pass it bare"
            )
        if isinstance(source, View) and source._is_snapshot:
            return ArgumentError(f"it is written, but is {SNAPSHOT}")
        return ArgumentError("it is written, but the array is read-only: pass a writable copy")

    def _refuse_atomics(self, kind: str) -> ArgumentError | None:
        device = self._device_context.device
        if kind not in device.info.kinds_without_atomics:
            return None
        return ArgumentError(
            f"the kernel uses atomics on it, which {device.selector} cannot do in {kind} memory: "
            "use an array in device memory"
        )

    def _blame(
        self,
        error: ArgumentError,
        kernel: Launchable,
        ndim: int,
        index: int,
        binding: Binding | None,
    ) -> ArgumentError:
        names = kernel.parameter_names[bool(ndim) :]
        name = repr(names[index]) if index < len(names) else f"number {index + 1}"
        if binding is not None and index >= binding.positional:
            name = repr(binding.names[index - binding.positional])
        return type(error)(f"argument {name} of kernel {kernel.name}: {error}")


def _is_alike(code: Specialisation, slots: list[int]) -> bool:
    """Say whether only its checks keep some code from serving a launch."""
    lengths = code.compiled.lengths
    return code.hidden_slots() is not None and all(a <= slots[n] <= b for n, a, b in lengths)


def _still_current(kernel: Launchable, key: Hashable) -> list[Specialisation]:
    """Give the code under a key whose globals are as they were, and count those that changed."""
    outdated = {code: code.outdated() for code in kernel.specialisations.get(key, ())}
    if len(kernel.changes) > MAX_SPECIALISATIONS:
        kernel.changes.clear()
    for name in {name for names in outdated.values() for name in names}:
        kernel.changes[name] = kernel.changes.get(name, 0) + 1
    return [code for code, names in outdated.items() if not names]


def options_of(kernel: Launchable) -> Options:
    """Give a kernel's options, as the environment overrides them."""
    value = os.environ.get(BOUNDS_VARIABLE, "").strip().lower()
    if value not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise ArgumentError(f"{BOUNDS_VARIABLE} is 1 or 0, not {value!r}")
    if not value:
        return kernel.options
    return kernel.options._replace(unchecked=value in ("0", "false", "no", "off"))


def changing_globals(kernel: Launchable) -> set[tuple[int, str]]:
    return {name for name, count in kernel.changes.copy().items() if count >= _CHANGES_TO_HIDE}


def compile_for(
    kernel: Launchable,
    signature: Signature,
    target: Target,
    slots: list[int] | None,
    *,
    assumes: bool = True,
    particular: bool = False,
    listing: bool = False,
) -> CompiledKernel:
    from crossqueue.compiler.pipeline import compile_kernel

    if (signature.steps or signature.tile_shape) and not isinstance(kernel, Kernel):
        raise ArgumentError(f"kernel {kernel.name} has no source, so its size is up to three ints")
    compiled = compile_kernel(
        kernel,
        signature,
        target,
        options=options_of(kernel),
        slots=slots,
        assumes=assumes,
        particular=particular,
        changing=changing_globals(kernel),
        listing=listing,
    )
    is_plain = not (signature.steps or signature.keywords or signature.tile_shape)
    if target.interprets and isinstance(kernel, Kernel) and not is_plain:
        from crossqueue.plugin.arguments import Positional

        return replace(compiled, kernel=Positional(kernel, signature))
    return compiled


def _identity(value: object, depth: int) -> tuple[object, object]:
    """Tell constants apart that Python finds equal, such as 1, 1.0 and True, or 0.0 and -0.0."""
    if type(value) in (type, Func):  # The commonest, since each tuple's class is a constant too.
        return type(value), value
    if isinstance(value, tuple):
        if depth == _MAX_CONSTANT_DEPTH:
            raise ArgumentError(f"a Const tuple is nested at most {_MAX_CONSTANT_DEPTH} deep")
        return type(value), tuple(_identity(item, depth + 1) for item in value)
    if isinstance(value, float | complex | np.generic):
        return type(value), (np.asarray(value).dtype, np.asarray(value).tobytes())
    if not isinstance(value, Hashable) or isinstance(value, View):
        raise ArgumentError(
            f"a Const argument is compiled in, so it cannot be {one_of_type(value)}: "
            "pass a number, a string, a tuple, a dtype or a @func"
        )
    if _compares_exactly(value):
        return type(value), value
    # A class's own == may overlook what a kernel reads, such as whether a field is 2 or 2.0.
    if not is_dataclass(value) or depth == _MAX_CONSTANT_DEPTH:
        return type(value), id(value)  # The specialisation keeps the object alive.
    state = {f.name: getattr(value, f.name, None) for f in fields(value)}
    state |= getattr(value, "__dict__", {})
    return type(value), tuple((name, _field(part, depth)) for name, part in state.items())


def _compares_exactly(value: object) -> bool:
    return isinstance(value, _EXACT) or type(value).__eq__ is object.__eq__


def _field(value: object, depth: int) -> object:
    try:
        return _identity(value, depth + 1)
    except ArgumentError:  # The kernel may never read it.
        return id(value)


@forking.in_child
def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
