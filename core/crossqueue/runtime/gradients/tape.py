"""`Tape` and `detach`."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from crossqueue import forks
from crossqueue.errors import ArgumentError, one_of_type
from crossqueue.runtime import _native
from crossqueue.runtime._native import View, queue_for
from crossqueue.runtime.api.array import Array
from crossqueue.runtime.api.buffer import Buffer
from crossqueue.runtime.api.platform import chosen_device
from crossqueue.runtime.api.queue import Queue
from crossqueue.runtime.scheduling import scopes


class Tape:
    """Follows this thread's commands for a `with` block, and then gives their gradients.

    >>> import crossqueue as xq
    >>> x = xq.Queue().array([1.0, 2.0], "float32")
    >>> with Tape() as tape:
    ...     loss = (x * x).sum()
    >>> tape.gradient(loss, [x])[0].tolist()
    [2.0, 4.0]
    """

    def __init__(self) -> None:
        with forks.postponed():
            from crossqueue.runtime.gradients.memory import Allocator
            from crossqueue.runtime.gradients.recorder import Recorder

        self._recorder = Recorder(Allocator())
        self._began = 0

    def __enter__(self) -> Self:
        self._recorder.start()
        self._began = self._began or _native.tick()
        return self

    @_native.insistent
    def __exit__(self, *failure: object) -> None:
        self._recorder.stop()

    def gradient(self, output: Any, sources: Any, *, seed: Any = None) -> Any:
        """Give the gradient of an output by each source's contents when the tape began.

        Given a `seed` of its shape, as one of several elements must be, it is `sum(seed * output)`.
        A list of outputs takes a list of seeds. A list of sources gives a tuple, and one array one.
        """
        with forks.postponed():
            from crossqueue.runtime.gradients import ends

        outputs, seeds = (output, seed) if isinstance(output, list | tuple) else ([output], [seed])
        seeds = [None] * len(outputs) if seeds is None else seeds
        if not isinstance(seeds, list | tuple) or len(seeds) != len(outputs):
            raise ArgumentError(
                f"{len(outputs)} outputs take a list of as many seeds, not {seeds!r}"
            )
        is_one = not isinstance(sources, list | tuple)
        given = [[_seen(x) for x in each] for each in (outputs, [sources] if is_one else sources)]
        with self._recorder.paused():
            views = ends.gradients(self._recorder, self._began, given[0], seeds, given[1])
        arrays = tuple(view._as(Array, 0) for view in views)
        return arrays[0] if is_one else arrays


def _seen(array: object) -> tuple[Queue, View]:
    if isinstance(array, np.generic) or not hasattr(array, "shape"):
        raise ArgumentError(
            f"a gradient is of an array, by arrays, and this is {one_of_type(array)}"
        )
    queue = chosen_device(None).default_queue if isinstance(array, Buffer) else queue_for(array)
    queue = array.queue if isinstance(array, Array) else queue
    return queue, queue._view(array)


def detach(array: Any) -> Array:
    """Give a copy of an array that every tape takes for a constant.

    >>> print(f"the loss is {float(detach(loss))}")  # doctest: +SKIP
    """
    queue, view = _seen(array)

    def copied() -> Array:
        made: Array = queue.empty(view.shape, view.dtype)
        event = queue.copy(made, view)
        if isinstance(array, Array):
            _native.end_if_shared(queue, event, (array,))
        return made

    if (tape := scopes.tape()) is None:
        return copied()
    made: Array = tape.constant(view, copied)
    return made
