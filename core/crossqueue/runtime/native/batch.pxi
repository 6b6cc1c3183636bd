# The gathering of deferred commands, which `fusion.batch` plans and runs.
#
# A command is kept as its work and a string of int64: the rank and the extents of its shape, and
# for each operand NO_ARRAY, or its memory's number, offset, type, rank, extents and strides.

cdef enum:
    NO_ARRAY = -1
    MAX_ORPHANS = 3


cdef class BatchBase:
    """Commands and memories are known by their numbers."""

    cdef readonly list nodes        # each command's work, and its string
    cdef readonly list scalars      # its operands that are no arrays, in their places
    cdef readonly dict launches     # what a user's launch needs to be made by itself
    cdef readonly dict memories
    cdef readonly dict promises     # a result with no memory yet: a weak reference, bytes, command
    cdef readonly set threads
    cdef public unsigned long runner    # the thread that has begun to settle it
    cdef dict numbers               # of the memories, by address
    cdef Py_ssize_t max_commands
    cdef int64_t max_orphan_bytes

    def __init__(self, Py_ssize_t max_commands, int64_t max_orphan_bytes):
        self.max_commands, self.max_orphan_bytes = max_commands, max_orphan_bytes
        self.nodes, self.scalars, self.threads = [], [], set()
        self.launches, self.memories, self.promises, self.numbers = {}, {}, {}, {}

    def clear(self):
        self.nodes = self.scalars = self.launches = self.memories = self.promises = None

    cdef bint is_full(self) except -1:
        cdef int64_t count = 0, nbytes = 0
        if len(self.memories) > MAX_ORPHANS:
            for storage in self.memories.values():
                if (<PyObject *>storage).ob_refcnt == 2:    # The other is this loop's.
                    count, nbytes = count + 1, nbytes + (<Storage>storage).block.nbytes
        if count > MAX_ORPHANS and nbytes > self.max_orphan_bytes:
            return True
        return max(len(self.nodes), len(self.promises)) >= self.max_commands

    cdef hold(self, Storage storage):
        """Give a memory's number."""
        if storage.deferred is self:
            return self.numbers[storage.handle]
        if storage.deferred is not None:
            storage.deferred.settle(storage)
        number = self.numbers.setdefault(storage.handle, len(self.numbers))
        if storage.block is None:
            reference = PyWeakref_NewRef(storage, None)
            self.promises[number] = reference, storage.promised_bytes, len(self.nodes)
        else:
            self.memories[number] = storage
        storage.deferred = self
        return number

    cdef int add(self, work, Layout *size, operands, launch) except -1:
        cdef int64_t[1 + MAX_RANK + MAX_VIEWS * (4 + 2 * MAX_RANK)] fields
        cdef int64_t *at = put_numbers(&fields[1], size.shape, size.ndim)
        cdef list scalars = []
        cdef View view
        assert len(operands) <= MAX_VIEWS
        fields[0] = size.ndim
        for operand in operands:
            if isinstance(operand, View):
                view, operand = <View>operand, None
                at[0], at[1] = self.hold(view.storage), view._offset
                at[2], at[3] = view.layout.code, view.layout.ndim
                at = put_numbers(at + 4, view.layout.shape, view.layout.ndim)
                at = put_numbers(at, view.layout.strides, view.layout.ndim)
            else:
                at[0], at = NO_ARRAY, at + 1
            scalars.append(operand)
        node = work, PyBytes_FromStringAndSize(<char *>fields, (at - fields) * sizeof(int64_t))
        if launch is not None:
            self.launches[len(self.nodes)] = launch
        self.scalars.append(scalars)
        self.nodes.append(node)
        return 0

    def held(self):
        """Give the promised results that somebody holds, and the numbers of the others."""
        cdef dict held = {}
        cdef list dropped = []
        for number, promise in self.promises.items():
            storage = (<tuple>promise)[0]()
            if storage is None:
                dropped.append(number)
            else:
                held[number] = storage
        return held, frozenset(dropped)

    def bound(self, tuple arguments):
        """Give a step's arguments: its regions as arrays, and its places of scalars as those."""
        cdef list given = []
        cdef View view
        for argument in arguments:
            if type(argument) is tuple:
                first, second = <tuple>argument
                if isinstance(second, View):
                    argument = view = (<View>second)._as(_above.array_class, 0)
                    view.storage = self.memories[first]
                else:
                    argument = (<list>self.scalars[first])[second]
            given.append(argument)
        return given


cdef inline int64_t *put_numbers(int64_t *at, int64_t *numbers, int count) noexcept:
    for index in range(count):
        at[index] = numbers[index]
    return at + count


def decoded(bytes command):
    """Give a command's shape, and for each operand None or the fields of a `Region`."""
    cdef list fields = memoryview(command).cast("q").tolist(), operands = []
    cdef Py_ssize_t at = 1 + fields[0], rank
    while at < len(fields):
        if fields[at] == NO_ARRAY:
            operands.append(None)
            at += 1
            continue
        rank, at = fields[at + 3], at + 4
        shape, strides = tuple(fields[at : at + rank]), tuple(fields[at + rank : at + 2 * rank])
        operands.append((fields[at - 4], fields[at - 3], shape, strides, _dtypes[fields[at - 2]]))
        at += 2 * rank
    return tuple(fields[1 : 1 + fields[0]]), operands


cdef BatchBase open_batch(QueueBase queue):
    cdef BatchBase batch = queue._batch
    if batch is not None and not batch.runner and batch.is_full():
        batch.settle()
    if batch is None or batch.runner:
        queue._batch = batch = _above.new_batch(queue)
    batch.threads.add(<unsigned long>PyThread_get_thread_ident())
    return batch


cdef BatchBase defer(QueueBase queue, work, Layout *size, operands, launch):
    with _above.forks_postponed(), _above.batch_lock:
        batch = open_batch(queue)
        batch.add(work, size, operands, launch)
        return batch


cdef int defer_allocation(QueueBase queue, Storage storage) except -1:
    with _above.forks_postponed(), _above.batch_lock:
        open_batch(queue).hold(storage)
    return 0


def defer_launch(QueueBase queue, work, tuple shape, tuple arguments, launch):
    """Put off a user's launch and give its batch, or None if it has too many arguments."""
    cdef Layout size
    size.item = 1
    read_shape(shape, &size)
    return defer(queue, work, &size, arguments, launch) if len(arguments) <= MAX_VIEWS else None


def defer_reduction(QueueBase queue, work, View array, tuple shape, dtype, divisor):
    """Put off a reduction that has elements and give its result, or None if it cannot wait."""
    if not (may_defer(queue) and array._mode == 0 and is_unshared(array.storage)):
        return None
    cdef View out = new_view(_above.array_class)
    set_type(&out.layout, code_of(dtype))
    out.storage = promised_storage(queue, read_shape(shape, &out.layout))
    set_contiguous(&out.layout)
    defer(queue, work, &array.layout, (out, divisor, array), None)
    return out
