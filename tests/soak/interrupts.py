"""Presses Ctrl-C at each point of some calls in turn. Nothing may hang, or go wrong afterwards."""

import faulthandler
import itertools
import signal
import sys

import numpy as np

import crossqueue as xq
from crossqueue.testing._commands import increment, native_copy


def interrupted(call, point):
    """Make a call, interrupt it where Python would look for signals, and say where that was."""
    points, places, lost = itertools.count(), [], []
    # Python itself drops an exception in a finaliser.
    sys.unraisablehook = lambda unraisable: lost.append(unraisable.exc_type)

    def look(frame, event, argument):
        if event in ("call", "c_return") and next(points) == point:
            places.append(f"{frame.f_code.co_filename}:{frame.f_lineno} {event}")
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(look)
        call()
        sys.setprofile(None)
    except KeyboardInterrupt:
        sys.setprofile(None)
        return places[0]
    assert not places or lost, f"Ctrl-C was lost at {places[0]}"
    return places[0] if places else None


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    queue, other = xq.Queue(sys.argv[1]), xq.Queue(sys.argv[1], in_order=False)
    x, y = xq.Buffer(np.zeros(4, "int32")), xq.Buffer(np.zeros(4, "int32"))
    array = queue.zeros(4, "int32")
    calls = [
        lambda: queue.copy(y, x),
        lambda: queue.host_task(np.copyto, y, x.read()),
        lambda: queue.native_command(native_copy, y, x.read()),
        lambda: (other.host_task(len, x), queue.parallel_for(4, increment, x), queue.wait()),
        lambda: (other.parallel_for(4, increment, y), y.numpy()),
        lambda: (queue.fill(array, 1), array.numpy()),
    ]
    count = 0
    for call in calls:
        call()
        for point in itertools.count():
            faulthandler.dump_traceback_later(20, exit=True)
            place = interrupted(call, point)
            if place is None:
                break
            print(place, flush=True)
            count += 1
            other.fill(x, count)
            queue.parallel_for(4, increment, x)
            other.host_task(np.copyto, y, x.read())
            assert y.numpy().tolist() == [count + 1] * 4
            queue.wait()
            other.wait()
    print(f"survived {count} interrupts")


if __name__ == "__main__":
    main()
