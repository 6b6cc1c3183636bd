# Commands in native queues: which have ended, and what the others keep alive.

cpdef enum State:
    HELD       # in the core: waiting for its dependencies, or running on the host
    ISSUED     # in a native queue
    DONE
    RECORDED   # in a graph, so it never runs by itself

cdef enum:
    RAN_INLINE = -1
    MARK_EVERY = 64        # bounds how long memory outlives commands that nobody waits for
    POLL_NANOSECONDS = 100_000
    MAX_IN_FLIGHT = 4096


cdef class Space:
    """What the launch path knows of one device in one native context."""

    cdef public uint64_t number
    cdef public bint pageable
    cdef public int dlpack_type
    cdef public int dlpack_id
    cdef public object fault
    cdef public list idle_events


@cython.final
@cython.freelist(64)
@cython.no_gc_clear
cdef class Mark:
    """A recorded native event. It goes back to its pool once nothing refers to it."""

    cdef readonly object driver
    cdef void *handle
    cdef list pool
    cdef object owner

    def __init__(self, driver, list pool, owner=None):
        self.owner = owner
        self.driver = driver
        self.handle = <void *><uintptr_t>driver.handle
        self.pool = pool

    def __dealloc__(self):
        if self.pool is not None and self.driver is not None:
            self.pool.append(self.driver)


@cython.final
@cython.freelist(128)
cdef class Step:
    """One command's progress."""

    cdef readonly State state
    cdef readonly Lane lane
    cdef readonly Mark mark
    cdef readonly uint64_t position
    cdef Step following
    cdef Step next_marked
    cdef public uint64_t order      # equal for steps of one in-order queue, or else 0
    cdef public bint wanted         # somebody may wait for this step, and for no later one
    cdef public bint shared         # and that somebody is not just the holder of its event
    cdef public object causes       # the failures that it had, or was skipped for
    cdef public object failure      # its own, if any
    cdef public object command      # the scheduler's record, while it is held
    cdef public object finish       # runs once, after the native work and before anyone is told
    cdef public object timing       # two marks, or seconds on the host
    cdef public object shown        # its track and time in the trace
    cdef object keep
    cdef object code
    cdef list waiters

    def subscribe(self, waiter):
        """Have `settle` return `waiter`, unless the step is no longer held."""
        cdef list waiters = [waiter]
        if self.state != HELD:
            return False
        if self.waiters is None:
            self.waiters = waiters
        else:
            self.waiters.append(waiter)
        return True

    def settle(self, State state=DONE):
        """End the hold, if `Lane.push` has not, and give those who waited for that."""
        if self.state == HELD:
            self.state = state
        waiters, self.waiters = self.waiters, None
        self.command = None
        return waiters or ()

    cpdef bint tainted(self) except -1:
        """Say whether it carries a failure that nobody has collected."""
        if self.causes is not None:
            for cause in self.causes:
                if not cause.collected:
                    return True
        return False


cdef inline bint is_clear(Step step, Lane lane) noexcept:
    """Say whether a command that goes to `lane` now is after `step`, with nothing to check."""
    if step is None:
        return True
    return step.causes is None and (
        step.state == DONE or (step.state == ISSUED and step.lane is lane))


@cython.final
cdef class Frontier:
    """Steps to wait for, without those that a later one implies."""

    cdef Step last
    cdef list others
    cdef Py_ssize_t prune_at

    cdef int add(self, Step step) except -1:
        cdef Step last = self.last
        if last is not None and last is not step and not implies(step, last):
            if self.others is None:
                self.others = []
            self.others.append(last)
            if len(self.others) > self.prune_at:
                self.prune()
        self.last = step
        return 0

    cdef int prune(self) except -1:
        cdef Step step
        self.others = [
            step for step in self.others if step.state != DONE or step.tainted()] or None
        self.prune_at = 0 if self.others is None else 2 * len(self.others)
        return 0

    cdef bint is_clear(self, Lane lane) noexcept:
        if self.others is not None:
            for step in self.others:
                if not is_clear(<Step>step, lane):
                    return False
        return is_clear(self.last, lane)

    def forget(self, set followed):
        """Drop steps that a later one waits for, unless they have checks to report."""
        cdef Step step
        cdef int collecting = PyGC_Disable()
        try:
            if self.others is not None:
                self.others = [
                    step for step in self.others if step.finish is not None or step not in followed]
        finally:
            if collecting:
                PyGC_Enable()

    cpdef list steps(self):
        """List those that have not ended, or that failed."""
        cdef int collecting = PyGC_Disable()
        try:
            if self.others is not None:
                self.prune()
            found = [] if self.others is None else self.others.copy()
            if not is_clear(self.last, None):
                found.append(self.last)
            return found
        finally:
            if collecting:
                PyGC_Enable()


cdef inline bint implies(Step later, Step earlier) noexcept:
    if earlier.finish is not None or earlier.causes is not None:
        return False
    if earlier.state == DONE or (later.order != 0 and later.order == earlier.order):
        return True
    return later.state == ISSUED and earlier.state == ISSUED and later.lane is earlier.lane


busy_lanes = set()
cdef set _busy_lanes = busy_lanes


cdef class Lane:
    """An in-order native queue and its unfinished steps. `runtime.lane` completes it.

    An event record costs a good part of a launch. So a step gets a mark only when somebody waits
    for it, or may yet and a later command is about to come between.
    """

    cdef readonly object driver
    cdef readonly Space place
    cdef public bint exposed        # others can enqueue on it, so each step is marked at once
    cdef public bint stale          # inherited through a fork
    cdef public unsigned long thread
    cdef public uintptr_t alias     # another number by which array libraries name it
    cdef public uintptr_t scratch_address
    cdef public int64_t scratch_bytes
    cdef readonly Py_ssize_t in_flight
    cdef readonly Step tail
    cdef Step head
    cdef Step first_marked
    cdef Step last_marked
    cdef Step checkpoint
    cdef int64_t polled
    cdef uint64_t issued
    cdef uint64_t seen
    cdef int unmarked
    cdef bint listed
    cdef void *handle
    cdef Calls calls
    cdef object native_calls
    cdef PyThread_type_lock lock
    cdef unsigned long holder
    cdef int depth
    cdef int waiting
    cdef bint locked

    def __cinit__(self):
        self.lock = PyThread_allocate_lock()

    def __dealloc__(self):
        PyThread_free_lock(self.lock)

    def attach(self, Space place, driver):
        self.place = place
        self.driver = driver
        self.stale = False
        if driver is None:
            return
        self.handle = <void *><uintptr_t>driver.handle
        self.alias = <uintptr_t>self.handle
        calls = self.native_calls = driver.native_calls
        if calls is not None:
            self.calls.launch = <launch_function><uintptr_t>calls.launch
            self.calls.copy = <copy_function><uintptr_t>calls.copy
            self.calls.record = <record_function><uintptr_t>calls.record
            self.calls.query = <query_function><uintptr_t>calls.query
            self.calls.wait = <wait_function><uintptr_t>calls.wait
            self.calls.is_capturing = <capturing_function><uintptr_t>calls.is_capturing
            self.calls.exchange_mode = <exchange_function><uintptr_t>calls.exchange_mode
            self.calls.relaxed_mode = calls.relaxed_mode
            self.calls.get_current = <get_function><uintptr_t>calls.get_current
            self.calls.set_current = <set_function><uintptr_t>calls.set_current
            self.calls.current = calls.current
            self.calls.launch_end = calls.launch_end
            self.calls.not_ready = calls.not_ready

    def forget_parent(self):
        """In a forked child: the lock's holder may not exist here."""
        self.lock = PyThread_allocate_lock()
        self.depth = self.waiting = 0
        self.locked = False
        self.listed = False
        self.stale = True

    # The GIL guards `depth`, so `lock` is touched only while another thread waits for the lane.

    cdef inline bint try_lock(self) noexcept:
        cdef unsigned long me = PyThread_get_thread_ident()
        if self.holder != me if self.depth != 0 else self.waiting != 0:
            return False
        self.holder = me
        self.depth += 1
        return True

    cdef inline void take_lock(self) noexcept:
        if self.try_lock():
            return
        if self.waiting == 0 and not self.locked:
            self.locked = PyThread_acquire_lock(self.lock, NOWAIT_LOCK)  # for the holder
        self.waiting += 1
        with nogil:
            PyThread_acquire_lock(self.lock, WAIT_LOCK)
        self.waiting -= 1
        self.locked = True
        self.holder = PyThread_get_thread_ident()
        self.depth = 1

    cdef inline void unlock(self) noexcept:
        self.depth -= 1
        if self.depth == 0 and self.locked:
            self.locked = False
            PyThread_release_lock(self.lock)

    def __enter__(self):
        """Take the lane, to enqueue on it."""
        if self.place.fault is not None or self.stale or self.thread:
            self.check()
        self.take_lock()
        try:
            self.make_way()
        except BaseException:
            self.unlock()
            raise
        return self

    def __exit__(self, *failure):
        self.unlock()

    cdef inline int make_way(self) except -1:
        if self.tail is not None and self.tail.wanted and self.tail.mark is None:
            self._mark_tail(None)
        return 0

    cdef fail(self, str call, int status):
        raise self.noted(self.native_calls.error(call, status))

    def is_current(self):
        """Say whether the queue's context is known to be current on this thread."""
        cdef uintptr_t current = 0
        if self.calls.get_current == NULL or self.calls.get_current(&current) != 0:
            return False
        return current == self.calls.current

    # Python subclasses this, so a `cpdef` method would look for an override at each call. Those on
    # the launch path are `cdef`, with a wrapper.

    def capturing(self):
        """Say whether another library is capturing this queue into a graph."""
        return self._capturing()

    cdef bint _capturing(self) except -1:
        cdef int found = 0, status
        cdef uintptr_t earlier
        if not self.exposed:
            return False
        if self.calls.is_capturing == NULL:
            return self.driver.is_capturing()
        status = enter_context(&self.calls, &earlier)
        if status == 0:
            status = self.calls.is_capturing(self.handle, &found)
            status = leave_context(&self.calls, earlier, status)
        if status != 0:
            self.fail("is_capturing", status)
        return found != 0

    def record(self, Mark mark=None):
        """Record an event, from the pool unless one is given. The lane must be taken."""
        return self._record(mark)

    cdef Mark _record(self, Mark mark):
        cdef list pool = self.place.idle_events
        cdef int status
        cdef uintptr_t earlier
        if mark is None:
            driver = pool.pop() if pool else self.place.new_event(False)
            mark = Mark.__new__(Mark)
            mark.driver = driver
            mark.pool = pool
            mark.handle = <void *><uintptr_t>driver.handle
        if self.calls.record == NULL:
            self.driver.record(mark.driver)
            return mark
        if self.place.pageable:
            status = self.calls.record(mark.handle, self.handle)
        else:
            with nogil:
                status = enter_context(&self.calls, &earlier)
                if status == 0:
                    status = self.calls.record(mark.handle, self.handle)
                    status = leave_context(&self.calls, earlier, status)
        if status != 0:
            self.fail("record", status)
        return mark

    def mark_tail(self):
        """Give the last step a mark, if it has none. The lane must be taken."""
        self._mark_tail(None)

    cdef int _mark_tail(self, Mark recorded) except -1:
        cdef Step step = self.tail
        if step is None or step.mark is not None:
            return 0
        step.mark = self._record(None) if recorded is None else recorded
        self.unmarked = 0
        if step.state == ISSUED:
            if self.last_marked is None:
                self.first_marked = step
            else:
                self.last_marked.next_marked = step
            self.last_marked = step
        return 0

    cdef inline void append(self, Step step) noexcept:
        self.issued += 1
        self.in_flight += 1
        self.unmarked += 1
        step.position = self.issued
        step.state = ISSUED
        step.lane = self
        if self.tail is None:
            self.head = step
        else:
            self.tail.following = step
        self.tail = step

    cdef int enlist(self) except -1:
        """Have the housekeeper hold the lane and poll it, whatever the user drops."""
        self.listed = True
        _busy_lanes.add(self)
        self.became_busy()
        return 0

    cdef inline int look_after(self) except -1:
        """See to it that the step which was just enqueued will be retired."""
        if not self.listed:
            self.enlist()
        if self.exposed or self.unmarked >= MARK_EVERY:
            self._mark_tail(None)
        return 0

    def push(self, Step step, keep, Mark recorded=None):
        """Note what was just enqueued as `step`. The lane must be taken."""
        step.keep = keep
        self.append(step)
        if not self.listed:
            self.enlist()
        if recorded is not None or self.exposed or self.unmarked >= MARK_EVERY:
            self._mark_tail(recorded)

    def cover(self, Step step):
        """Give the first marked step that is not before `step`, or None if `step` has ended."""
        return self._cover(step)

    cdef Step _cover(self, Step step):
        cdef Step found = marked_from(step)
        if found is None and step.state == ISSUED:
            if self.thread:
                self.check()
            self.take_lock()
            try:
                found = marked_from(step)
                if found is None and step.state == ISSUED:
                    found = self.tail
                    self._mark_tail(None)
            finally:
                self.unlock()
        return found if step.state == ISSUED else None

    cdef bint reach(self, Step step, int64_t timeout, int64_t spin) except -1:
        """Wait up to `timeout` ns for a marked step, and retire it if it has ended."""
        cdef Mark mark = step.mark
        cdef int status, mode = self.calls.relaxed_mode
        if step.state != ISSUED:
            return True
        if self.calls.query == NULL:
            if not self.wait_in_python(mark.driver, timeout * 1e-9):
                return False
        else:
            if timeout == 0 and self.place.pageable:
                status = self.calls.query(mark.handle)
            else:
                with nogil:
                    if self.calls.exchange_mode != NULL:
                        self.calls.exchange_mode(&mode)
                    status = poll_event(&self.calls, mark.handle, timeout, spin)
                    if self.calls.exchange_mode != NULL:
                        self.calls.exchange_mode(&mode)
            if status == self.calls.not_ready:
                return False
            if status != 0:
                self.fail("query", status)
        self._retire(step)
        return True

    def retire(self, Step last):
        """Let go of the steps up to `last`. Their finalisers may run any code, this too."""
        self._retire(last)

    cdef int _retire(self, Step last) except -1:
        cdef Step step
        while last.state == ISSUED:
            step = self.head
            if step.finish is not None:
                self.run_finish(step)
                continue
            self.head = step.following
            if self.head is None:
                self.tail = None
            if step is self.checkpoint:
                self.checkpoint = None
            if step is self.first_marked:
                self.first_marked = step.next_marked
                if self.first_marked is None:
                    self.last_marked = None
            self.in_flight -= 1
            step.state = DONE
            step.following = step.next_marked = step.lane = None
            if not step.wanted:
                step.mark = None
            step.keep = step.code = None
        return 0

    def pending(self):
        """List the steps in flight."""
        steps = []
        cdef Step step = self.head
        while step is not None:
            steps.append(step)
            step = step.following
        return steps

    cdef int poll(self) except -1:
        """Retire the marked steps that have ended."""
        if self.last_marked is None or self.reach(self.last_marked, 0, 0):
            return 0
        while self.first_marked is not self.last_marked and self.reach(self.first_marked, 0, 0):
            pass
        return 0

    def is_hurried(self):
        """Say whether, since the last call, so much was submitted that `keep_up` sufficed."""
        cdef uint64_t since = self.issued - self.seen
        self.seen = self.issued
        return since > 4 * MARK_EVERY

    def sweep(self):
        """Retire what has ended without blocking, and leave the busy set if nothing is left."""
        if self.tail is not None and not self.exposed and self.try_lock():
            try:
                self._mark_tail(None)
            finally:
                self.unlock()
        self.poll()
        if self.tail is None:
            self.listed = False
            _busy_lanes.discard(self)

    def keep_up(self):
        """Before a submission: retire steps now and then, and bound how many are in flight."""
        self._keep_up()

    cdef inline int _keep_up(self) except -1:
        cdef int64_t now
        if self.exposed:
            # Every step has a mark, and a query costs half a launch. So ask about one alone: that
            # which was the last when the one before it was seen to have ended.
            now = now_ns()
            if now - self.polled > POLL_NANOSECONDS:
                self.polled = now
                if self.checkpoint is None or self.reach(self.checkpoint, 0, 0):
                    self.checkpoint = self.last_marked
        elif self.unmarked == MARK_EVERY - 1:
            self.poll()
        elif self.in_flight > 2 * MARK_EVERY and self.issued % MARK_EVERY == 0:
            self.poll()
        while self.in_flight >= MAX_IN_FLIGHT and self.first_marked is not None:
            await_native(self.first_marked)
        return 0


cdef inline Step marked_from(Step step):
    while step is not None and step.mark is None:
        step = step.following
    return step


cpdef bint await_native(Step step, double timeout=-1) except -1:
    """Wait for an issued step, and say whether it ended. Ctrl-C is seen within 50 ms."""
    cdef Lane lane = step.lane
    cdef Step marked
    cdef int64_t spin = 5_000_000
    if step.state != ISSUED:
        return True
    marked = lane._cover(step)
    if marked is None:
        return True
    if timeout >= 0:
        return lane.reach(marked, <int64_t>(timeout * 1e9), 50_000)
    while not lane.reach(marked, 50_000_000, spin) and step.state == ISSUED:
        spin = 0
        allow_interrupt()
    return True
