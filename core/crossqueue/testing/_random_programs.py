"""Random programs of commands on buffers, each beside the same program run serially in NumPy."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import crossqueue as xq
from crossqueue.testing._commands import native_copy

SIZE = 16


class PlantedError(Exception):
    """What a failing task raises."""


@xq.kernel
def mix(i: Any, x: Any, y: Any, salt: Any) -> None:
    x[i] = x[i] * 31 + y[i] + salt


def mix_on_host(x: Any, y: Any, salt: int) -> None:
    x[:] = x * 31 + y + salt


@dataclass
class Data:
    """A buffer, what it should hold, and the failures that its last users carry."""

    buffer: xq.Buffer
    expected: Any
    of_writer: set[PlantedError] = field(default_factory=set)
    of_readers: set[PlantedError] = field(default_factory=set)


class RandomProgram:
    """Submits one random command at each `step`, and checks whatever that lets it see."""

    def __init__(self, seed: int, devices: Sequence[xq.Device]) -> None:
        self.rng = random.Random(seed)
        self.queues = [
            xq.Queue(device, in_order=order) for device in devices for order in (True, False)
        ]
        self.of_queue: dict[xq.Queue, set[PlantedError]] = {queue: set() for queue in self.queues}
        self.data = [self._new_data() for _ in range(5)]
        self.events: list[tuple[xq.Event, set[PlantedError], PlantedError | None]] = []
        self.uncollected: dict[PlantedError, xq.Event] = {}
        self.submitted = 0

    def step(self) -> None:
        choices = {
            self._kernel: 30,
            self._copy: 8,
            self._fill: 4,
            self._host_task: 8,
            self._native_command: 8,
            self._failure: 1.5,
            self._wait: 4,
            self._collect: 6,
            self._read: 3,
            self._replace: 1,
        }
        self.rng.choices(list(choices), list(choices.values()))[0]()

    def finish(self) -> None:
        while self.events:
            self._wait()
        while self.uncollected:
            self._collect()
        for queue in self.queues:
            queue.wait()
        for data in self.data:
            np.testing.assert_array_equal(data.buffer.numpy(), data.expected)

    def _new_data(self) -> Data:
        values = np.array([self.rng.randrange(1000) for _ in range(SIZE)], "int32")
        return Data(xq.Buffer(values.copy()), values)

    def _submit(
        self,
        command: Callable[..., xq.Event],
        effect: Callable[[Any, Any], object] | PlantedError,
        *,
        reads: bool = True,
    ) -> None:
        """Submit `command(queue, written, read, **options)`, and do the same to the model."""
        rng = self.rng
        queue = rng.choice(self.queues)
        written, read = rng.sample(self.data, 2)
        length = rng.choice([SIZE, rng.randint(1, SIZE)])
        to, start = (slice(at := rng.randint(0, SIZE - length), at + length) for _ in range(2))
        earlier = rng.sample(self.events, min(len(self.events), rng.choice([0, 0, 0, 1, 2])))
        depends_on = [event for event, _, _ in earlier]
        event = command(queue, written.buffer[to], read.buffer[start], depends_on=depends_on)
        self.submitted += 1

        causes = written.of_writer.union(
            written.of_readers,
            read.of_writer if reads else (),
            self.of_queue[queue],
            *(causes for _, causes, _ in earlier),
        )
        causes &= self.uncollected.keys()
        own = None
        if not causes and isinstance(effect, PlantedError):
            own, causes, self.uncollected[effect] = effect, {effect}, event
        elif not causes and not isinstance(effect, PlantedError):
            effect(written.expected[to], read.expected[start])
        written.of_writer, written.of_readers = causes, set()
        if reads:
            read.of_readers = (read.of_readers | causes) & self.uncollected.keys()
        if queue.in_order:
            self.of_queue[queue] = causes
        self.events = [*self.events[-15:], (event, causes, own)]

    def _kernel(self) -> None:
        salt = self.rng.randrange(100)
        self._submit(
            lambda queue, x, y, **options: queue.parallel_for(len(x), mix, x, y, salt, **options),
            lambda x, y: mix_on_host(x, y, salt),
        )

    def _copy(self) -> None:
        self._submit(xq.Queue.copy, np.copyto)

    def _fill(self) -> None:
        value = self.rng.randrange(100)
        self._submit(
            lambda queue, x, _, **options: queue.fill(x, value, **options),
            lambda x, _: x.fill(value),
            reads=False,
        )

    def _host_task(self) -> None:
        self._submit(
            lambda queue, x, y, **options: queue.host_task(mix_on_host, x, y.read(), 1, **options),
            lambda x, y: mix_on_host(x, y, 1),
        )

    def _native_command(self) -> None:
        self._submit(
            lambda queue, x, y, **options: queue.native_command(
                native_copy, x.write(discard=True), y.read(), **options
            ),
            np.copyto,
        )

    def _failure(self) -> None:
        error, discard = PlantedError(), self.rng.random() < 0.5
        submit: Any = self.rng.choice([xq.Queue.host_task, xq.Queue.native_command])

        def fail(*arguments: object) -> None:
            raise error

        self._submit(
            lambda queue, x, y, **options: submit(
                queue, fail, x.write(discard=discard), y.read(), **options
            ),
            error,
        )

    def _wait(self) -> None:
        if not self.events:
            return
        event, causes, own = self.events.pop(self.rng.randrange(len(self.events)))
        raised = _outcome(event.wait)
        if own is not None:
            assert raised is own
            self.uncollected.pop(own, None)
        elif causes:
            assert isinstance(raised, xq.DependencyError) and raised.__cause__ in causes
        else:
            assert raised is None, raised

    def _collect(self) -> None:
        if self.uncollected:
            error, event = self.uncollected.popitem()
            assert _outcome(event.wait) is error

    def _read(self) -> None:
        data = self.rng.choice(self.data)
        while data.of_writer & self.uncollected.keys():
            raised = _outcome(data.buffer.numpy)
            assert isinstance(raised, PlantedError) and raised in data.of_writer
            del self.uncollected[raised]
        np.testing.assert_array_equal(data.buffer.numpy(), data.expected)

    def _replace(self) -> None:
        """Drop a buffer, whatever is pending on it."""
        self.data[self.rng.randrange(len(self.data))] = self._new_data()


def _outcome(call: Callable[[], object]) -> Exception | None:
    try:
        call()
    except (PlantedError, xq.DependencyError) as error:
        return error
    return None
