"""Each object to its native handle and back. A backend's own tests bring the vendor's side."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._commands import assign, eventually, fail, increment, slow_fill


class Owner:
    pass


@pytest.mark.needs("make_platform", "make_device")
def test_platforms_and_devices_are_the_listed_ones(device):
    backend = device.backend
    assert xq.make_platform(backend, xq.get_native(device.platform)) is device.platform
    assert xq.make_device(backend.upper(), xq.get_native(device, backend)) is device
    assert xq.make_device(backend, xq.get_native(device), platform=device.platform) is device


@pytest.mark.needs("make_context")
def test_a_context_makes_the_round_trip(queue):
    handle = xq.get_native(queue.context)
    context = xq.make_context(queue.backend, handle, devices=[queue.device])
    assert context == queue.context and hash(context) == hash(queue.context)
    x = queue.zeros(2, "int32")
    xq.Queue(context=context).parallel_for(2, increment, x)
    assert x.numpy().tolist() == [1, 1]


@pytest.mark.needs("make_queue")
def test_a_queue_makes_the_round_trip(queue):
    handle = xq.get_native(queue)
    x = queue.zeros(2, "int32")
    slow_fill(queue, x, 4)
    for given in (handle, np.uint64(handle), ctypes.c_void_p(handle)):
        wrapper = xq.make_queue(queue.backend, given, context=queue.context)
        assert wrapper == queue and wrapper.device is queue.device
        wrapper.parallel_for(2, increment, x)
    assert x.numpy().tolist() == [7, 7]


@pytest.mark.needs("make_context", "make_queue")
def test_a_wrapped_queue_inherits_its_contexts_handler(queue):
    errors = []
    context = xq.make_context(
        queue.backend,
        xq.get_native(queue.context),
        devices=[queue.device],
        async_handler=errors.extend,
    )
    wrapper = xq.make_queue(queue.backend, xq.get_native(queue), context=context)
    wrapper.host_task(fail)
    wrapper.wait()
    assert [type(error) for error in errors] == [ZeroDivisionError]


def test_an_out_of_order_queue_has_no_handle(device):
    with pytest.raises(xq.UnsupportedError, match="out-of-order"):
        xq.get_native(xq.Queue(device, in_order=False))


@pytest.mark.needs("make_event")
def test_an_event_makes_the_round_trip(queue):
    x, y = queue.array(np.zeros(2, "int32")), queue.array(np.zeros(2, "int32"))
    event = slow_fill(queue, x, 6)
    assert xq.has_native_event(event) and xq.has_native_event(event, queue.backend)
    wrapper = xq.make_event(queue.backend, xq.get_native(event), context=queue.context)
    assert wrapper == event
    xq.Queue(queue.device).parallel_for(2, assign, y, x, depends_on=[wrapper])
    assert y.numpy().tolist() == [6, 6]


def test_an_event_that_has_ended_still_has_a_handle(queue):
    event = queue.fill(queue.empty(1, "int32"), 0)
    queue.marker().wait()
    assert xq.get_native(event) == xq.get_native(event) != 0


def test_a_host_task_has_no_native_event(queue):
    event = queue.host_task(int)
    assert not xq.has_native_event(event)
    with pytest.raises(xq.UnsupportedError, match="host task"):
        xq.get_native(event)


@pytest.mark.needs("make_memory")
def test_an_array_over_others_memory_keeps_its_owner(queue):
    x, owner = queue.zeros(6, "int32"), Owner()
    alive = weakref.ref(owner)
    pointer = xq.get_native(x[2:])
    assert pointer == xq.get_native(x) + 8
    array = xq.make_array(queue.backend, pointer, (2, 2), "int32", queue=queue, owner=owner)
    del owner
    slow_fill(queue, array[1], 9)
    assert alive() is not None
    del array
    queue.wait()
    assert eventually(lambda: gc.collect() is None or alive() is None)
    assert x.numpy().tolist() == [0, 0, 0, 0, 9, 9]


@pytest.mark.needs("make_memory")
def test_a_buffer_over_others_memory_writes_back_there(queue):
    x = queue.zeros(2, "int32")
    slow_fill(queue, x, 3)
    with xq.make_buffer(queue.backend, xq.get_native(x), 2, "int32", queue=queue) as buffer:
        xq.Queue("debug").parallel_for(2, increment, buffer)
    assert x.numpy().tolist() == [4, 4]


@pytest.mark.needs("make_queue", "make_memory")
def test_what_is_crossqueues_cannot_be_transferred_to_it(queue):
    x, options = queue.zeros(2), {"ownership": " Transfer"}
    with pytest.raises(xq.ArgumentError, match="already"):
        xq.make_queue(queue.backend, xq.get_native(queue), context=queue.context, **options)
    with pytest.raises(xq.ArgumentError, match="already"):
        xq.make_array(queue.backend, xq.get_native(x), 2, x.dtype, queue=queue, **options)
    assert x.numpy().tolist() == [0, 0]


@pytest.mark.needs("make_event")
def test_no_event_of_crossqueues_can_be_transferred_to_it(queue):
    x = queue.zeros(2, "int32")
    # Events are used again, and with some drivers they then get new handles.
    for _ in range(3):
        event = queue.parallel_for(2, increment, x)
        handle = xq.get_native(event)
        with pytest.raises(xq.ArgumentError, match="already"):
            xq.make_event(queue.backend, handle, context=queue.context, ownership="transfer")
        event.wait()
        del event
    assert x.numpy().tolist() == [3, 3]


@pytest.mark.needs("make_queue", "make_event")
def test_a_handle_of_another_kind_is_refused(queue):
    event = queue.marker()
    for make, other in (xq.make_queue, event), (xq.make_event, queue):
        with pytest.raises(xq.ArgumentError):
            make(queue.backend, xq.get_native(other), context=queue.context)


@pytest.mark.needs("make_queue")
def test_a_queue_is_wrapped_only_in_its_own_context(queue):
    other, handle = xq.Context([queue.device]), xq.get_native(queue)
    # A backend may give every context the default one's handle.
    if other == queue.context:
        assert xq.make_queue(queue.backend, handle, context=other) == queue
    else:
        with pytest.raises(xq.ArgumentError, match="context"):
            xq.make_queue(queue.backend, handle, context=other)


@pytest.mark.needs("make_memory", "checked_memory")
def test_memory_that_is_not_there_is_refused(queue):
    x = queue.zeros(8, "int8")
    for pointer, count in (4096, 8), (xq.get_native(x), 2**46):
        with pytest.raises(xq.ArgumentError):
            xq.make_array(queue.backend, pointer, count, "int8", queue=queue)


@pytest.mark.needs("make_memory")
def test_a_views_handle_is_its_address(queue):
    x = queue.array(np.arange(70, dtype="int8"))
    for start in (1, 33):
        part = xq.make_array(
            queue.backend, xq.get_native(x[start:]), 9, "int8", queue=queue, owner=x
        )
        queue.parallel_for(3, increment, part[::-4])
        queue.fill(part[1:4], -1)
    expected = np.arange(70, dtype="int8")
    for start in (1, 33):
        expected[start : start + 9 : 4] += 1
        expected[start + 1 : start + 4] = -1
    assert x.numpy().tolist() == expected.tolist()


@pytest.mark.needs("make_queue", "make_memory")
def test_a_call_that_is_refused_takes_nothing(queue):
    x, owner = queue.zeros(1), Owner()
    alive, options = weakref.ref(owner), {"context": queue.context, "async_handler": "print"}
    with pytest.raises(xq.ArgumentError, match="async_handler"):
        xq.make_queue(queue.backend, xq.get_native(queue), owner=owner, **options)
    with pytest.raises(xq.ArgumentError, match="dimensions"):
        xq.make_array(queue.backend, xq.get_native(x), (1,) * 9, x.dtype, queue=queue, owner=owner)
    del owner
    gc.collect()
    assert alive() is None


def test_another_backend_is_refused(queue):
    other = "host" if queue.backend == "debug" else "debug"
    event = queue.marker()
    assert not xq.has_native_event(event, other)
    for each in (queue, queue.device, queue.context, event, queue.empty(1)):
        with pytest.raises(xq.BackendMismatchError, match=other):
            xq.get_native(each, other)


@pytest.mark.needs("make_queue", "make_event", "make_memory")
def test_what_is_no_handle_is_refused(queue):
    for handle in ("0x10", None, 1.5, -1, 2**64):
        with pytest.raises(xq.ArgumentError, match="handle"):
            xq.make_queue(queue.backend, handle, context=queue.context)
    with pytest.raises(xq.ArgumentError):
        xq.make_event(queue.backend, 0, context=queue.context)
    with pytest.raises(xq.ArgumentError, match="null"):
        xq.make_array(queue.backend, 0, 1, "int8", queue=queue)
    with pytest.raises(xq.ArgumentError, match="borrow"):
        xq.make_queue(queue.backend, 1, ownership="borrow")


def test_scoped_contexts_nest_and_pass_errors_on(queue):
    with pytest.raises(ZeroDivisionError), xq.scoped_context(queue):
        with xq.scoped_context(queue.device), xq.scoped_context(queue.context):
            assert queue.full(1, 2).item() == 2
        fail()
