"""Races between threads, each forced to go the bad way."""

import sys
import threading
import time
import weakref
from types import SimpleNamespace

import pytest

import crossqueue as xq
from crossqueue.runtime.scheduling import joins
from crossqueue.testing._commands import increment, slow_fill

pytestmark = pytest.mark.backend("host")


def test_a_dropped_queue_outlives_a_launch_that_waits_to_mark_it(queue, monkeypatch):
    x, other = queue.zeros(1, "int32"), xq.Queue(queue.device)
    queue.parallel_for(1, increment, x).wait()
    native, interval = other._natives[0], sys.getswitchinterval()
    native.listed = True  # So the housekeeper leaves it to this thread.
    slow_fill(other, x, 5)
    del other
    launcher = threading.Thread(target=queue.parallel_for, args=(1, increment, x))
    event = native.context.new_event(False)

    def meanwhile(timing):
        launcher.start()
        time.sleep(0.2)
        assert launcher.is_alive()
        sys.setswitchinterval(60)  # The launcher will get the queue's lock, but not yet the GIL.
        return event

    monkeypatch.setattr(native.context, "idle_events", [])
    monkeypatch.setattr(native.context, "new_event", meanwhile)
    try:
        while native.tail is not None:
            native.sweep()
        monkeypatch.undo()
        native = weakref.ref(native)
        assert native() is not None
    finally:
        sys.setswitchinterval(interval)
    launcher.join()
    assert x.tolist() == [6]


def test_two_threads_may_reach_for_the_last_join(monkeypatch):
    class Contested(list):
        def pop(self):
            joins._start_joins([super().pop()])
            return super().pop()

    started, join = [], SimpleNamespace(after=None)
    monkeypatch.setattr(joins, "start_join", lambda submission, _: started.append(submission))
    joins._start_joins(Contested([join]))
    assert started == [join]
