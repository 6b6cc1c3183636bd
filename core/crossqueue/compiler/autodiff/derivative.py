"""The reverse pass of one launch, as data: some more launches, and what they take.

Each array has a *shadow* of the same shape and strides, which holds its gradient. A reverse pass
finds in the shadows the gradients by the contents after the launch, and leaves those by the
contents before it. Arguments go by their numbers among the launch's arrays and reductions.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, TypeVar

from crossqueue import forks
from crossqueue.compiler import ir
from crossqueue.compiler.autodiff import logs, strategy
from crossqueue.compiler.autodiff.accesses import Access
from crossqueue.compiler.autodiff.activity import Obstacle, obstacle_among
from crossqueue.compiler.autodiff.adjoints import Adjoint, additions
from crossqueue.compiler.autodiff.arguments import arguments_of, sharing_of
from crossqueue.compiler.autodiff.collisions import footprint
from crossqueue.compiler.autodiff.indices import Launch
from crossqueue.compiler.autodiff.kernels import Operand, Template, Word
from crossqueue.compiler.autodiff.model import Model
from crossqueue.compiler.autodiff.rules import adjoint_type
from crossqueue.compiler.autodiff.strategy import Request, Strategy
from crossqueue.compiler.built import BuiltKernel
from crossqueue.compiler.compiled import look_up
from crossqueue.compiler.signature import Signature
from crossqueue.compiler.target import Target
from crossqueue.dtypes import DType, as_dtype
from crossqueue.errors import GradientError
from crossqueue.language.kernel import Kernel, Options

__all__ = ["Derivative", "Operand", "Pass", "Request", "Reverse", "Temporary"]

_MAX_CACHED = 64
_MAX_EVEN_LOG = 1 << 27
"""A longer log is counted first, since few of its words may be used."""
_ORDER = Obstacle("the old value that an atomic gives, which may differ from run to run,")
_T = TypeVar("_T")
_Span: TypeAlias = tuple[int, int]


class Pass(NamedTuple):
    """A launch. With a size of None it is a single task."""

    kernel: BuiltKernel
    size: tuple[int, ...] | None
    operands: tuple[Operand | int | Word, ...]
    """`Derivative.arguments` turns the words into ints."""


class Temporary(NamedTuple):
    length: int
    dtype: DType
    is_zeroed: bool = False


class Reverse(NamedTuple):
    """What to launch, in order. Only a shadow that is `overwritten` may begin as garbage."""

    passes: tuple[Pass, ...]
    temporaries: dict[Hashable, Temporary]
    """By their operands' names."""
    shadows: frozenset[int]
    updated: frozenset[int]
    """The shadows that are written."""
    overwritten: frozenset[int]
    spent: frozenset[int]
    """The shadows that are left as they were, and are to be taken for zeros."""
    scratch: tuple[tuple[int, ...], ...]
    """Each set of copies must overlap as its arguments do. Every pass needs them afresh."""
    counting: Pass | None
    """If there is one it comes first, and leaves the length of the "log" in the "total"."""


class _Code(NamedTuple):
    templates: list[Template]
    logged: set[Access]
    counting: Template | None


class _Shared:
    """What the launches of one model have in common."""

    def __init__(self, model: Model) -> None:
        self.model = model
        layouts = (range(x.slot + 1, x.slot + 1 + 2 * x.ndim) for x in model.arguments)
        numbers = (form.index for form, _ in model.indices.uniforms if isinstance(form, ir.Slot))
        self.decisive = sorted({*numbers, *(slot for each in layouts for slot in each)})
        """The slots that a strategy depends on."""
        self.codes: dict[Hashable, _Code] = {}
        self.reverses: dict[Hashable, Reverse] = {}
        self.covered: dict[Hashable, frozenset[int]] = {}
        self.footprints: dict[Hashable, tuple[list[_Span], list[_Span]]] = {}
        self.reached: dict[Hashable, frozenset[int]] = {}
        self.reads: frozenset[int] | None = None


def _kept(cache: dict[Any, _T], key: Hashable, value: _T) -> _T:
    if len(cache) >= _MAX_CACHED:
        cache.clear()
    cache[key] = value
    return value


class Derivative:
    """That of one launch of a range kernel, with the globals as they are now.

    `slots` are signed. Their addresses matter only where the signature says that arrays overlap.
    """

    def __init__(
        self,
        kernel: Kernel,
        signature: Signature,
        target: Target,
        slots: Sequence[int],
        options: Options,
        changing: Collection[tuple[int, str]] = (),
    ) -> None:
        if (rank := len(signature.steps)) > signature.ndim:
            rest = slots[signature.ndim :]
            slots, signature = [*rest[1 : 3 * rank : 3], *rest], replace(signature, ndim=rank)
        sharing = sharing_of(arguments_of(signature), slots)
        key = signature, id(target), options, sharing
        for shared in (known := kernel.derivatives.get(key, ())):
            if self._adopt(shared, slots):
                return
        with forks.postponed():
            shared = _Shared(Model(kernel, signature, target, options, changing, slots, sharing))
        _kept(kernel.derivatives, key, (*known[-8:], shared))
        made = shared.model.translation
        self._set_up(shared, slots, made.hidden.first_slots if made.hidden else ())

    def _adopt(self, shared: _Shared, slots: Sequence[int]) -> bool:
        made = shared.model.translation
        if any(look_up(guard.holder, guard.name) is not guard.value for guard in made.guards):
            return False
        if not all(low <= slots[slot] <= high for slot, low, high in made.lengths):
            return False
        hidden = (
            made.hidden.slots([look_up(*x[:2]) for x in made.hidden.sources]) if made.hidden else ()
        )
        if hidden is not None:
            self._set_up(shared, slots, hidden)
        return hidden is not None

    def _set_up(self, shared: _Shared, slots: Sequence[int], hidden: Sequence[int]) -> None:
        self._shared, self._model = shared, shared.model
        given = slots[: shared.model.function.slots - len(hidden)]
        self._words = [*given, *(word - (word >> 63 << 64) for word in hidden)]
        self._facts = tuple([self._words[slot] for slot in shared.decisive])

    @property
    def reads(self) -> frozenset[int]:
        """The arguments whose values some reverse pass may need."""
        if self._shared.reads is None:
            model = self._model
            every = frozenset(n for n, x in enumerate(model.arguments) if x.dtype.kind not in "biu")
            launch, request = Launch(model.indices, self._words), Request(every, every)
            with forks.postponed():
                active = set(model.flow.active(every, every))
                code = self._code(
                    strategy.choose(model, launch, request, active), active, every, strict=False
                )
            operands = (x for each in code.templates for x in each.operands if type(x) is Operand)
            self._shared.reads = frozenset(_numbers(operands, "value", "scratch"))
        return self._shared.reads

    @property
    def covered(self) -> frozenset[int]:
        """The arguments of which every element is overwritten."""
        if (found := self._shared.covered.get(self._facts)) is None:
            found = strategy.covered(self._model, Launch(self._model.indices, self._words))
            _kept(self._shared.covered, self._facts, found)
        return found

    @property
    def footprints(self) -> tuple[list[_Span], list[_Span]]:
        """The bytes of each argument that may be loaded, and stored, from its first element."""
        if (found := self._shared.footprints.get(self._facts)) is None:
            model, launch, found = self._model, Launch(self._model.indices, self._words), ([], [])
            is_told = not model.rules and not model.flow.has_pointers
            accesses = model.accesses.of.values() if is_told else ()
            for array, twin in zip(model.arguments, model.sharing.twins, strict=True):
                own = [each for each in accesses if each.number == twin]
                found[0].append(
                    footprint(launch, array, [x for x in own if type(x.stmt) is not ir.Store])
                )
                found[1].append(footprint(launch, array, [x for x in own if not x.is_load]))
            _kept(self._shared.footprints, self._facts, found)
        return found

    def reached(self, wanted: frozenset[int]) -> frozenset[int]:
        """Give the arguments into which something is written that depends on some others."""
        if (found := self._shared.reached.get(wanted)) is None:
            twins = self._model.sharing.twins
            firsts = self._model.flow.reached(twins[n] for n in wanted)
            found = frozenset(n for n, twin in enumerate(twins) if twin in firsts)
            _kept(self._shared.reached, wanted, found)
        return found

    def reverse(self, request: Request) -> Reverse:
        """Give a reverse pass, or raise `GradientError` for a step on its way that has none."""
        if (found := self._shared.reverses.get((request, self._facts))) is None:
            with forks.postponed():
                found = _kept(self._shared.reverses, (request, self._facts), self._reverse(request))
        return found

    def arguments(self, launch: Pass) -> list[Operand | int]:
        return [self._words[x.of] if isinstance(x, Word) else x for x in launch.operands]

    def _refusal(self, obstacle: Obstacle) -> GradientError:
        kernel = self._model.kernel
        place, _, excerpt = (
            obstacle.where or f"{kernel.source.filename}:{kernel.source.first_line}"
        ).partition("\n")
        return GradientError(
            f"{place}: in {kernel.name}: {obstacle.what} has no derivative, and the gradient "
            f"depends on it\n{excerpt}{chr(10) * bool(excerpt)}Give the kernel, or a helper round "
            "that step, a rule with @name.adjoint."
        )

    def _code(
        self, chosen: Strategy, active: Collection[Hashable], seeded: Collection[int], strict: bool
    ) -> _Code:
        """What is logged may need more to be, such as the lengths of the loops round it."""
        model, logged = self._model, set[Access]()
        while True:
            templates, missing = [], set[Access]()
            for over_elements in (True, False)[not chosen.is_apart :]:
                adjoint = Adjoint(
                    model, chosen, active, seeded, logged, over_elements=over_elements
                )
                template, needed = adjoint.write()
                templates += [template] if template else []
                missing |= needed
            if not missing:
                break
            if strict and not all(each.is_load for each in missing):
                raise self._refusal(_ORDER)
            logged |= missing
        templates += additions(model, chosen, adjoint.sums)
        if not logged:
            return _Code(templates, logged, None)
        (log, missing), (count, _) = (
            logs.recording(model, logged, counts=x) for x in (False, True)
        )
        if missing and strict:
            raise self._refusal(_ORDER)
        return _Code([log, *templates], logged, count)

    def _reverse(self, request: Request) -> Reverse:
        model, launch = self._model, Launch(self._model.indices, self._words)
        twins, groups = model.sharing
        request = Request(*(frozenset(twins[n] for n in each) for each in request))
        nodes = model.flow.active(request.wanted, request.seeded)
        if obstacle := obstacle_among(nodes):
            raise self._refusal(obstacle)
        results = {groups[n] for n in request.seeded if model.arguments[n].type is None}
        if any(
            groups[n] in results and model.arguments[n].type
            for n in request.wanted | request.seeded
        ):
            raise self._refusal(Obstacle("a Reduction into memory that is an argument too"))
        chosen = strategy.choose(model, launch, request, active := set(nodes))
        key = chosen, request.wanted, request.seeded
        code = self._shared.codes.get(key) or _kept(
            self._shared.codes, key, self._code(chosen, active, request.seeded, strict=True)
        )
        items, turns = math.prod(launch.size), logs.most_turns(launch, code.logged)
        if turns is None or turns * items > _MAX_EVEN_LOG:
            turns = -1
        evaluation = _Evaluation(model, launch, chosen, turns)
        passes = tuple(map(evaluation.of, code.templates)) if items else ()
        count = evaluation.of(code.counting) if items and code.counting and turns < 0 else None
        operands = {
            x for each in (*passes, count) if each for x in each.operands if type(x) is Operand
        }
        shadows, copied = _numbers(operands, "shadow"), _numbers(operands, "scratch")
        updated = {x.number for x, _ in chosen.ways} | {
            x.number for x, how in chosen.takes if how != "read"
        }
        return Reverse(
            passes,
            {x.name: evaluation.temporary(x) for x in operands if x.role in ("temporary", "sum")},
            frozenset(shadows),
            frozenset(shadows & updated),
            frozenset(x.number for x in chosen.gathered if x.overwrites and items),
            chosen.spent,
            tuple(
                tuple(n for n in copied if groups[n] == group)
                for group in {groups[n] for n in copied}
            ),
            count,
        )


def _numbers(operands: Any, *roles: str) -> set[int]:
    return {each.name for each in operands if each.role in roles}


class _Evaluation:
    """Works out, for one launch, the numbers that the templates name."""

    def __init__(self, model: Model, launch: Launch, chosen: Strategy, turns: int) -> None:
        self._model, self._launch, self._turns = model, launch, turns
        self._grid = strategy.grid_of(model, launch, chosen.gathered)

    def of(self, template: Template) -> Pass:
        size = [self._number(word) for word in template.size]
        size[:-2] = [math.prod(size[:-2])] if len(size) > 2 else []
        operands = (
            self._number(x) if type(x) is Word and x.kind != "slot" else x
            for x in template.operands
        )
        return Pass(template.kernel, tuple(size) or None, tuple(operands))

    def _number(self, word: Word) -> int:
        match word.kind:
            case "slot":
                return self._launch.words[int(word.of)]
            case "polynomial":
                return self._launch.number(word.of)
            case "grid":
                return self._grid[int(word.of)]
            case "turns":
                return self._turns
        number, type = int(word.of[0]), ir.Type(word.of[1])
        low, high = (
            8 * end // type.bits for end in self._model.arguments[number].span(self._launch.words)
        )
        return low if word.kind == "first" else high - low

    def temporary(self, operand: Operand) -> Temporary:
        items = math.prod(self._launch.size)
        match operand.name:
            case "log":
                return Temporary(max(items * self._turns, 1), as_dtype("uint64"))
            case "starts":
                return Temporary(items if self._turns < 0 else 1, as_dtype("int64"))
            case "total":
                return Temporary(1, as_dtype("int64"), True)
            case "staging", number, ir.Type() as type:
                length = self._number(Word("length", (number, type)))
                return Temporary(length, as_dtype(adjoint_type(type).value), True)
            case _, ir.Type() as type:
                return Temporary(1, as_dtype(type.value))
        raise AssertionError(operand)
