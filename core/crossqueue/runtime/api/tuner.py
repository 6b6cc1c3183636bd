"""Autotuning by racing: interleaved rounds that drop the losers, and a record of the winner."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import itertools
import json
import math
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from crossqueue import forks
from crossqueue.compiler import cache
from crossqueue.errors import (
    ArgumentError,
    CompileError,
    OutOfMemoryError,
    UnsupportedError,
    one_of_type,
)
from crossqueue.language.kernel import Definition, Launchable
from crossqueue.runtime.api.trials import NothingRuns, Trial
from crossqueue.runtime.resources.inventory import DeviceRecord
from crossqueue.runtime.scheduling import scopes

MAX_COMBINATIONS = 512
BAR_AFTER_SECONDS = 1.0
_MARGINS = (2.0, 1.3, 1.15, 1.08, 1.05, 1.03, 1.03)
"""After each round, a combination stays if its best time is within this of the leader's median."""
_RERUN_SECONDS = 3.0
"""No round begins so long after the end of the first."""
_REFUSALS = (CompileError, UnsupportedError, OutOfMemoryError)
_LAZY = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction

Choice: TypeAlias = dict[str, Any]


class Tuning(NamedTuple):
    """What was found for one kind of call."""

    chosen: Choice
    trials: list[tuple[Choice, float | str]]
    """Each combination with its seconds, or with why it was refused. The chosen one is first."""


class _Record(NamedTuple):
    """A tuning as the cache holds it, with combinations by their numbers."""

    launched: str
    """A digest of the winner's devices and kernels."""
    trials: list[tuple[int, float | str]]

    @property
    def winner(self) -> int:
        return self.trials[0][0]


class Tuner:
    """One function's choices, and its tunings so far."""

    def __init__(self, function: Callable[..., Any], choices: Mapping[str, Sequence[Any]]) -> None:
        if isinstance(function, Launchable) or not callable(function):
            shown = "a kernel" if isinstance(function, Launchable) else one_of_type(function)
            raise ArgumentError(f"autotune takes a function that launches kernels, not {shown}")
        self._function = function
        self._name = getattr(function, "__name__", type(function).__name__)
        if any(is_kind(function) for is_kind in _LAZY):
            raise ArgumentError(f"a call of {self._name} runs none of it: tune a plain function")
        self._choices = {name: _checked(name, values) for name, values in choices.items()}
        if (count := math.prod(map(len, self._choices.values()))) > MAX_COMBINATIONS:
            raise ArgumentError(
                f"the choices make {count} combinations, and autotune takes {MAX_COMBINATIONS} at "
                "most: give fewer values, or one keyword whose values are tuples"
            )
        self._positions = self._find_parameters()
        self.first_position = min(self._positions.values(), default=sys.maxsize)
        self.tunings: list[Tuning] = []
        self._chosen: dict[str, Choice] = {}
        self._busy: set[str] = set()
        self._locks: dict[int, threading.RLock] = {}
        """By process, since a forked child may inherit one that is held."""

    def _find_parameters(self) -> dict[str, int]:
        """Check the choices' names, and give the places of those that can come by position."""
        signature = inspect.signature(self._function)
        for name in self._choices:
            try:
                signature.bind_partial(**{name: None})
            except TypeError:
                raise ArgumentError(
                    f"{self._name}{signature} takes no keyword {name!r}: add that parameter, or "
                    "take it out of autotune's choices"
                ) from None
        return {
            each.name: position
            for position, each in enumerate(signature.parameters.values())
            if each.name in self._choices and each.kind is each.POSITIONAL_OR_KEYWORD
        }

    def fixed_by(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Choice:
        """Give the choices that a call makes itself."""
        fixed = {name: args[at] for name, at in self._positions.items() if at < len(args)}
        return fixed | {name: keywords[name] for name in self._choices if name in keywords}

    def first_choice(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Choice:
        fixed = self.fixed_by(args, keywords)
        return {name: values[0] for name, values in self._choices.items() if name not in fixed}

    def call(
        self,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        facts: Callable[[object], object],
        remember: Callable[[Choice], None],
    ) -> Any:
        """Make a call whose choice is not at hand, and tell that choice if it is to last."""
        run = functools.partial(self._function, *args, **keywords)
        fixed = self.fixed_by(args, keywords)
        free = {name: values for name, values in self._choices.items() if name not in fixed}
        given = [*enumerate(args), *sorted(keywords.items())]
        call = [(name, facts(value)) for name, value in given], fixed
        key = _text(call)
        if math.prod(map(len, free.values())) == 1:
            self._chosen[key] = {name: values[0] for name, values in free.items()}
        if key not in self._chosen:
            options = [dict(zip(free, x, strict=True)) for x in itertools.product(*free.values())]
            name = f"tuning {self._identity(facts)} {key}"
            record, thread = _load(name, len(options)), scopes.local.thread
            # Inside a task or a host access, a wait for a trial or for the lock might never end.
            if not (thread.recording or thread.scopes):
                lock = self._locks.setdefault(os.getpid(), threading.RLock())
                with lock, contextlib.suppress(NothingRuns):
                    if key not in self._chosen and key not in self._busy:
                        try:
                            self._busy.add(key)
                            results = self._tune(run, options, key, name, record)
                        finally:
                            self._busy.discard(key)
                        if results:
                            remember(self._chosen[key])
                            return results[0]
            if key not in self._chosen:
                return run(**options[record.winner if record else 0])
        remember(self._chosen[key])
        return run(**self._chosen[key])

    def _identity(self, facts: Callable[[object], object]) -> str:
        """Describe the function. Those that one `def` makes may differ in their closures."""
        function, closure = inspect.unwrap(self._function), []
        for cell in getattr(function, "__closure__", None) or ():
            with contextlib.suppress(ValueError):  # It is empty.
                if not isinstance(cell.cell_contents, list | dict):
                    closure.append(facts(cell.cell_contents))
        defaults = [getattr(function, name, None) for name in ("__defaults__", "__kwdefaults__")]
        return _text((function, defaults, closure, self._choices))

    def _tune(
        self,
        run: Callable[..., object],
        options: list[Choice],
        key: str,
        name: str,
        record: _Record | None,
    ) -> list[object]:
        """Choose. Give the call's result too, if the run that checked a record could stand."""
        results = record and _confirm(functools.partial(run, **options[record.winner]), record)
        if record is None or results is None:
            record = self._race(run, options)
            cache.write(name, json.dumps(record).encode())
        trials = [(dict(options[number]), outcome) for number, outcome in record.trials]
        self.tunings.append(Tuning(trials[0][0], trials))
        self._chosen[key] = options[record.winner]
        return results or []

    def _race(self, run: Callable[..., object], options: list[Choice]) -> _Record:
        times: dict[int, list[float]] = {number: [] for number in range(len(options))}
        launched: dict[int, str] = {}
        refusals: dict[int, Exception] = {}
        racing, deadline = list(times), math.inf
        with _progress(self._name) as show:
            for turn, margin in enumerate(_MARGINS):
                for done, number in enumerate(racing):
                    show(turn, done, len(racing))
                    attempt = functools.partial(run, **options[number])
                    try:
                        with Trial() as trial:
                            trial.run(attempt)
                            launched[number] = _launched(trial)
                            if any(device.target.interprets for device in trial.devices):
                                # An interpreter's times would be long, and would say nothing.
                                return _Record(launched[number], [(number, "not timed")])
                            times[number].append(trial.seconds(attempt))
                    except _REFUSALS as error:
                        # Its frames would keep the trial's memory from the next.
                        refusals[number] = error.with_traceback(None)
                        del times[number]
                racing = [number for number in racing if number in times] or list(times)
                if not racing:
                    raise self._all_refused(options, refusals)
                medians = {number: statistics.median(each) for number, each in times.items()}
                winner = min(racing, key=medians.__getitem__)
                # Each round goes the other way, so that a drift of the clocks favours nobody.
                racing = [n for n in racing[::-1] if min(times[n]) <= margin * medians[winner]]
                deadline = min(deadline, time.monotonic() + _RERUN_SECONDS)
                if len(racing) == 1 or time.monotonic() > deadline:
                    break
        trials: list[tuple[int, float | str]] = [
            *sorted(medians.items(), key=lambda each: (each[0] != winner, each[1])),
            *((number, f"{type(error).__name__}: {error}") for number, error in refusals.items()),
        ]
        return _Record(launched[winner], trials)

    def _all_refused(self, options: list[Choice], refusals: dict[int, Exception]) -> Exception:
        causes: dict[str, list[str]] = {}
        for number, error in refusals.items():
            shown = ", ".join(f"{name}={value!r}" for name, value in options[number].items())
            causes.setdefault(f"{type(error).__name__}: {error}", []).append(shown)
        lines = [f"every choice for {self._name} was refused"]
        for cause, (first, *others) in causes.items():
            lines.append(f"{first}{f' and {len(others)} more' * bool(others)}: {cause}")
        return type(next(iter(refusals.values())))("\n".join(lines))


def _checked(name: str, values: Any) -> tuple[Any, ...]:
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if isinstance(values, str | bytes) or not isinstance(values, Sequence):
        raise ArgumentError(
            f"the choices for {name!r} are a tuple, a list or a range, not {one_of_type(values)}"
        )
    if not values:
        raise ArgumentError(f"the choices for {name!r} are empty: give at least one")
    if values[MAX_COMBINATIONS:]:
        raise ArgumentError(
            f"the choices for {name!r} make too many combinations: give {MAX_COMBINATIONS} at most"
        )
    return tuple(values)


def _load(name: str, count: int) -> _Record | None:
    with contextlib.suppress(TypeError, ValueError):
        record = _Record(*json.loads(cache.read(name) or b""))
        if record.trials and all(number in range(count) for number, _ in record.trials):
            return record
    return None


def _confirm(run: Callable[[], object], record: _Record) -> list[object] | None:
    """Give None if a record is out of date, which only a run of its winner can tell."""
    with contextlib.suppress(*_REFUSALS), Trial() as trial:
        result = trial.run(run)
        if _launched(trial) == record.launched:
            return [result] if trial.keep() else []
    return None


def _launched(trial: Trial) -> str:
    """Digest source rather than code, which differs among sizes of one order of magnitude."""
    parts = {_text(device) for device in trial.devices}
    for compiled in trial.kernels:
        constants = sorted({f"{name}={_text(value)}" for _, name, value in compiled.guards})
        parts.add(_text((compiled.kernel, compiled.kernel.options, constants)))
    return hashlib.sha256(ascii(sorted(parts)).encode()).hexdigest()


def _text(value: Any) -> str:
    """Describe a value in words that are the same in every process."""
    if isinstance(value, Definition):
        value = value.function
    if isinstance(value, FunctionType):
        value = value.__code__
    if isinstance(value, CodeType):
        code = value.co_name, value.co_code.hex(), value.co_consts, value.co_names
        return hashlib.sha256(_text(code).encode(errors="surrogatepass")).hexdigest()
    if isinstance(value, functools.partial):
        value = value.func, value.keywords.keys()
    if isinstance(value, DeviceRecord):
        value = str(value.backend), value.info.name, value.info.compute_units
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, tuple | list):
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, set | frozenset):
        return _text(sorted(map(_text, value)))
    shown = repr(value)
    return getattr(value, "name", type(value).__name__) if " at 0x" in shown else shown


@contextlib.contextmanager
def _progress(name: str) -> Iterator[Callable[[int, int, int], None]]:
    """Give a function that shows a round's progress, once tuning has kept a terminal waiting."""
    start = time.monotonic()
    is_terminal = getattr(sys.stderr, "isatty", bool)()
    with contextlib.ExitStack() as stack:

        @functools.cache
        def updater() -> Callable[..., None]:
            with forks.postponed():
                from rich.console import Console
                from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

            bar = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                MofNCompleteColumn(),
                console=Console(stderr=True),
                auto_refresh=False,  # Its thread would disturb the trials.
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            return functools.partial(stack.enter_context(bar).update, bar.add_task(""))

        def show(turn: int, done: int, total: int) -> None:
            if is_terminal and time.monotonic() - start >= BAR_AFTER_SECONDS:
                title = f"tuning {name}, round {turn + 1}"
                updater()(description=title, completed=done, total=total, refresh=True)

        yield show
