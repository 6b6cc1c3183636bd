# Makes the C calls that a plugin describes in `NativeCalls`.

cdef enum:
    MAX_SLOTS = 256     # see `compiler.signature`

# `Operand`, with 0 for a constant.
cdef enum:
    OP_NONE, OP_QUEUE, OP_KERNEL, OP_GRID_X, OP_GRID_Y, OP_GRID_Z, OP_BLOCK_X, OP_BLOCK_Y
    OP_BLOCK_Z, OP_LOCAL_BYTES, OP_GRID, OP_LOCAL_SIZES, OP_GLOBAL_SIZES, OP_SLOTS, OP_BYTES
    OP_EXTRA, OP_INDEX, OP_VALUE, OP_VALUE_AT, OP_DESTINATION, OP_SOURCE, OP_COUNT, OP_EVENT
    OP_EVENT_AT, OPERANDS

# On Linux, each integer or pointer takes a register or 8 bytes of the stack, and the caller cleans
# up. So any function of up to twelve of them can be called as this type.
ctypedef int (*any_function)(
    uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t,
    uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t) noexcept nogil
ctypedef int (*wait_function)(void *, int64_t) noexcept nogil
ctypedef int (*capturing_function)(void *, int *) noexcept nogil
ctypedef int (*exchange_function)(int *) noexcept nogil
ctypedef int (*get_function)(uintptr_t *) noexcept nogil
ctypedef int (*set_function)(uintptr_t) noexcept nogil

cdef struct Step:
    any_function function   # null after the last
    uintptr_t constants[12]
    uint8_t operands[12]

cdef struct Calls:
    Step *launch
    Step *set_value
    Step *set_pointer
    Step *copy
    Step *fills[5]          # by the pattern's bytes
    Step *record
    Step *wait_for
    Step *query
    wait_function wait
    capturing_function is_capturing
    exchange_function exchange_mode
    int relaxed_mode
    get_function get_current
    set_function set_current
    uintptr_t current
    uintptr_t launch_end
    int not_ready
    bint may_block


cdef Step *steps_of(dict steps, str name) except? NULL:
    return <Step *><char *><bytes>steps[name] if name in steps else NULL


cdef int read_calls(Calls *calls, described, bint pageable) except -1:
    """Fill in `calls`, which borrows from a `NativeCalls`."""
    cdef dict steps = described._steps
    calls.launch = steps_of(steps, "launch")
    calls.set_value = steps_of(steps, "set_value")
    calls.set_pointer = steps_of(steps, "set_pointer")
    calls.copy = steps_of(steps, "copy")
    calls.fills[1] = steps_of(steps, "fill8")
    calls.fills[2] = steps_of(steps, "fill16")
    calls.fills[4] = steps_of(steps, "fill32")
    calls.record = steps_of(steps, "record")
    calls.wait_for = steps_of(steps, "wait_for")
    calls.query = steps_of(steps, "query")
    calls.wait = <wait_function><uintptr_t>described.wait
    calls.is_capturing = <capturing_function><uintptr_t>described.is_capturing
    calls.exchange_mode = <exchange_function><uintptr_t>described.exchange_mode
    calls.relaxed_mode = described.relaxed_mode
    calls.get_current = <get_function><uintptr_t>described.get_current
    calls.set_current = <set_function><uintptr_t>described.set_current
    calls.current = described.current
    calls.launch_end = described.launch_end
    calls.not_ready = described.not_ready
    calls.may_block = described.may_block or not pageable
    return 0


cdef inline uintptr_t argument(Step *step, uintptr_t *operands, int index) noexcept nogil:
    return step.constants[index] + operands[step.operands[index]]


cdef int run_steps(Step *step, uintptr_t *operands) noexcept nogil:
    cdef int status = 0
    operands[<int>OP_NONE] = 0
    while status == 0 and step.function != NULL:
        status = step.function(
            argument(step, operands, 0), argument(step, operands, 1), argument(step, operands, 2),
            argument(step, operands, 3), argument(step, operands, 4), argument(step, operands, 5),
            argument(step, operands, 6), argument(step, operands, 7), argument(step, operands, 8),
            argument(step, operands, 9), argument(step, operands, 10), argument(step, operands, 11))
        step += 1
    return status


cdef inline int enter_context(Calls *calls, uintptr_t *earlier) noexcept nogil:
    earlier[0] = calls.current
    if calls.get_current == NULL:
        return 0
    earlier[0] = 0
    cdef int status = calls.get_current(earlier)
    if status == 0 and earlier[0] != calls.current:
        status = calls.set_current(calls.current)
    return status


cdef inline int leave_context(Calls *calls, uintptr_t earlier, int status) noexcept nogil:
    cdef int restored = 0 if earlier == calls.current else calls.set_current(earlier)
    return status or restored


cdef inline int run_in_context(Calls *calls, Step *steps, uintptr_t *operands) noexcept nogil:
    cdef uintptr_t earlier
    cdef int status = enter_context(calls, &earlier)
    return status or leave_context(calls, earlier, run_steps(steps, operands))


cdef inline int run_on_queue(Calls *calls, Step *steps, void *queue, uintptr_t *operands) noexcept:
    operands[<int>OP_QUEUE] = <uintptr_t>queue
    if not calls.may_block:
        return run_in_context(calls, steps, operands)
    with nogil:     # A GPU's call blocks while its queue is full.
        return run_in_context(calls, steps, operands)


cdef inline int run_with_event(Calls *calls, Step *steps, void *queue, void *event) noexcept:
    cdef uintptr_t[<int>OPERANDS] operands
    operands[<int>OP_EVENT], operands[<int>OP_EVENT_AT] = <uintptr_t>event, <uintptr_t>&event
    return run_on_queue(calls, steps, queue, operands)


cdef inline int query_event(Calls *calls, void *event) noexcept nogil:
    cdef uintptr_t[<int>OPERANDS] operands
    operands[<int>OP_EVENT], operands[<int>OP_EVENT_AT] = <uintptr_t>event, <uintptr_t>&event
    return run_steps(calls.query, operands)


cdef inline int64_t now_ns() noexcept nogil:
    cdef timespec clock
    clock_gettime(CLOCK_MONOTONIC, &clock)
    return clock.tv_sec * 1_000_000_000LL + clock.tv_nsec


# A yield can return late. It is worth that only where the work that is awaited may need this
# processor.
cdef bint _few_processors = len(os.sched_getaffinity(0)) <= 4


cdef int poll_event(Calls *calls, void *event, int64_t timeout, int64_t spin) noexcept nogil:
    """A vendor's own blocking wait cannot be interrupted, so spin, and then sleep in snatches."""
    cdef int status = query_event(calls, event)
    if status != calls.not_ready or timeout == 0:
        return status
    if calls.wait != NULL:
        return calls.wait(event, timeout)
    cdef int64_t start = now_ns(), waited = 0
    cdef timespec pause
    pause.tv_sec = 0
    while status == calls.not_ready and waited < timeout:
        if waited > spin:
            pause.tv_nsec = min(max(waited >> 6, 10_000), 500_000)
            nanosleep(&pause, NULL)
        elif waited > 20_000 and _few_processors:
            sched_yield()
        status = query_event(calls, event)
        waited = now_ns() - start
    return status


cdef extern from "pthread.h" nogil:
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_mutex_init(pthread_mutex_t *, void *)
    int pthread_mutex_lock(pthread_mutex_t *)
    int pthread_mutex_unlock(pthread_mutex_t *)


@cython.final
cdef class HeldArguments:
    """What a native kernel holds between launches. One thread at a time sets and launches it.

    As a context manager, it is taken for a launch by the driver's own method.
    """

    cdef pthread_mutex_t lock
    cdef int known                          # how many of `values` the kernel holds
    cdef uint64_t[MAX_SLOTS + 3] values
    cdef uint8_t[MAX_SLOTS + 3] is_pointer
    cdef object __weakref__

    def __cinit__(self, pointers=()):
        pthread_mutex_init(&self.lock, NULL)
        for slot in pointers:
            self.is_pointer[<int>slot] = True

    def __enter__(self):
        with nogil:
            pthread_mutex_lock(&self.lock)
        self.known = 0

    def __exit__(self, *failure):
        pthread_mutex_unlock(&self.lock)

    cdef int launch(self, Calls *calls, uintptr_t *operands, int count) noexcept nogil:
        cdef uint64_t *slots = <uint64_t *>operands[<int>OP_SLOTS]
        cdef uintptr_t earlier
        cdef int index, status = enter_context(calls, &earlier)
        if status != 0:
            return status
        pthread_mutex_lock(&self.lock)
        for index in range(count if calls.set_value != NULL else 0):
            if self.is_pointer[index] or index >= self.known or self.values[index] != slots[index]:
                self.values[index] = operands[<int>OP_VALUE] = slots[index]
                operands[<int>OP_INDEX], operands[<int>OP_VALUE_AT] = index, <uintptr_t>&slots[index]
                status = run_steps(
                    calls.set_pointer if self.is_pointer[index] else calls.set_value, operands)
                if status != 0:
                    break
        self.known = count if status == 0 and calls.set_value != NULL else 0
        status = status or run_steps(calls.launch, operands)
        pthread_mutex_unlock(&self.lock)
        return leave_context(calls, earlier, status)
