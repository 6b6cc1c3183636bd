# The hooks of deferred commands. A batch holds them, and runs them when one of these asks.
#
# A queue with such commands settles them before any other of its own, and a storage that they use
# settles them before anyone else sees its address.

cdef int _fusions = 0   # of all threads and of recording queues, which is quicker to read
cdef list _recording = []   # those queues

# A result that is only promised has an address from here on, where no memory is.
cdef uintptr_t PROMISED = 3ULL << 61
cdef uintptr_t _promised_bytes = 0


def enter_fusion(list entries):
    """Count a `fuse` block of this thread's, and in the same step note that in its list."""
    global _fusions
    entries.append(None)
    _fusions, _thread.fusions = _fusions + 1, _thread.fusions + 1


def leave_fusion(list entries):
    """Undo that, unless it has been undone, and count the blocks that the thread is still inside."""
    global _fusions
    if entries:
        entries.pop()
        _fusions, _thread.fusions = _fusions - 1, _thread.fusions - 1
    return _thread.fusions


cpdef bint may_defer(QueueBase queue) except -1:
    if _fusions == 0 or _thread.in_runtime or queue._profiling:
        return False
    # A task that read their memory would run them, and they would take its place in the order.
    # And a failure would skip all of a kernel's commands, for the sake of one.
    if _above.held_commands or (_above.may_have_failures and _above.has_failures()):
        return False
    return queue._records or (_thread.fusions != 0 and is_open(queue.first))


cdef inline bint is_unshared(Storage storage) noexcept:
    """Say whether all uses of some memory go through its storage."""
    return (storage.block is not None or storage.handle >= PROMISED) and storage.exports == 0 and (
        storage.kind == "device")


cdef inline bint is_shared_with_host(Storage storage) noexcept:
    if (storage.block is not None or storage.handle >= PROMISED) and storage.exports == 0:
        return False
    return storage.kind != "device" or storage.context is None or storage.context.pageable


cdef Storage promised_storage(QueueBase queue, nbytes):
    global _promised_bytes
    cdef Storage storage = Storage.__new__(Storage)
    if nbytes > 1LL << 48:
        queue._device_context.pool.check_size(nbytes, "device")
    storage.handle, storage.promised_bytes = PROMISED + _promised_bytes, nbytes
    _promised_bytes = (_promised_bytes + (storage.promised_bytes | 255) + 1) % (1ULL << 60)
    storage.kind, storage.context, storage.queue = "device", queue._device_context, queue
    return storage


def keep_promise(Storage storage):
    """Give memory to a result that was promised."""
    cdef QueueBase queue = storage.queue
    cdef Storage real = queue.new_storage(storage.promised_bytes, 0, queue._order)
    storage.handle, storage.owner, storage.block = real.handle, real.owner, real.block
    storage.made_at, storage.made_on, real.block = real.made_at, real.made_on, None


cdef inline int settle(Storage storage) except -1:
    if storage is not None and storage.deferred is not None:
        storage.deferred.settle(storage)
        if storage.handle >= PROMISED:
            raise ArgumentError("the array is still being computed, by the call that this interrupts")
    return 0


cdef inline queue_of(Storage storage):
    """Give the queue for operations on some memory: its own, unless the thread records another."""
    if _fusions != 0:
        queue = recorded_queue()
        if queue is not None and (<QueueBase>queue)._device_context is storage.context:
            return queue
    return storage.queue


cpdef recorded_queue():
    """Give the queue whose `record` block this thread entered last, of those that it is inside."""
    for queue in reversed(_recording):
        if (<QueueBase>queue).recording_thread == <unsigned long>PyThread_get_thread_ident():
            return queue
    return None


def settle_view(View view):
    settle(view.storage)


def is_deferrable(View view):
    return view._mode == 0 and view.layout.code < TYPES and is_unshared(view.storage)
