"""The commands that the core makes on an immediate list with none of the plugin's Python."""

import sys
import threading
from ctypes import c_void_p
from pathlib import Path

import numpy as np
import pytest

import crossqueue as xq
import crossqueue_level_zero

pytestmark = pytest.mark.backend("level_zero")


@xq.kernel
def add(i, x, n):
    x[i] += n


def functions_run(work):
    """Give the names of the plugin's functions that this thread runs in `work`."""
    folder, names = str(Path(crossqueue_level_zero.__file__).parent), set()

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(folder):
            names.add(frame.f_code.co_qualname)

    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(None)
    return names


@pytest.mark.parametrize("exposed", [False, True])
def test_no_python_of_the_plugin_runs(exposed):
    first, second = xq.Queue("level_zero:0"), xq.Queue("level_zero:0")
    if exposed:
        xq.get_native(first), xq.get_native(second)
    x, y = first.empty(64, "int32"), first.empty(64, "int32")

    def work():
        first.fill(x, -1)
        first.parallel_for(64, add, x, 3)
        event = second.copy(y, x, depends_on=[first.parallel_for(64, add, x, 4)])
        while not event.done:
            pass
        second.parallel_for(64, add, y, 4).wait()

    for _ in range(8):
        work()  # This loads the kernel, and fills the pool of events.
    # How many events are in use at once depends on timing, so a round may still make one.
    assert set.intersection(*(functions_run(work) for _ in range(3))) == set()
    assert y.numpy().tolist() == [10] * 64
    assert "Queue.copy" in functions_run(y.numpy)


def test_a_list_of_ours_follows_others_commands_once_they_have_it(ze):
    queue = xq.Queue("level_zero:0")
    x = queue.zeros(4, "int32")
    queue.parallel_for(4, add, x, 1).wait()
    commands, address = c_void_p(xq.get_native(queue)), c_void_p(xq.get_native(x))
    pool = ze.pool(c_void_p(xq.get_native(queue.context)))
    gate = ze.event(pool)
    ze.fill(commands, address, 10, 4, after=gate)
    queue.parallel_for(4, add, x, 1)
    threading.Timer(0.05, ze.call, ["zeEventHostSignal", gate]).start()
    values = x.numpy().tolist()
    ze.call("zeEventDestroy", gate)
    ze.call("zeEventPoolDestroy", pool)
    assert values == [11] * 4


def test_threads_that_share_a_kernel_keep_their_own_arguments(ze):
    device = xq.devices("level_zero:0")[0]
    handle = ze.queue("queue", ze.default_context(), ze.devices[0])
    # A command queue sets the arguments in Python, between the lists' launches.
    wrapped = xq.make_queue(
        "level_zero", handle, context=device.default_context, device=device, ownership="transfer"
    )
    queues = [xq.Queue(device), xq.Queue(device), wrapped]
    arrays = [queue.array(np.zeros(8, "int32")) for queue in queues]

    def launch(number):
        for _ in range(200):
            queues[number].parallel_for(8, add, arrays[number], number + 1)

    threads = [threading.Thread(target=launch, args=(number,)) for number in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [x.numpy().tolist() for x in arrays] == [[200] * 8, [400] * 8, [600] * 8]
