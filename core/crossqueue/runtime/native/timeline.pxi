# Commands in native queues: which have ended, and what the others keep alive.
#
# Call a `cdef` method of `submission.native` through a variable. Cython only borrows the object of
# such a call, and another thread that retires the submission may drop the last reference to it.

cdef enum:
    RAN_INLINE = -1
    MARK_EVERY = 256       # bounds how long memory outlives commands that nobody waits for
    POLL_NANOSECONDS = 100_000
    MAX_IN_FLIGHT = 4096
    EAGER_MARKS = 256      # after a wait that found no mark of its own, and so covered too much
    FIRST_MARKS = 8        # on the host, where only a long run of records costs anything


cdef class DeviceContextBase:
    """What the launch path knows of one device in one native context."""

    cdef public uint64_t number
    cdef public bint pageable
    cdef public bint has_fp64
    cdef public int dlpack_type
    cdef public int dlpack_id
    cdef public int64_t max_held_bytes  # of other libraries' memory, for each native queue
    cdef public int fill_widths         # a bit for each length of pattern that the driver takes
    cdef public bint fills_any_memory
    cdef public set trusted             # types of foreign array that need no check, or None for all
    cdef public object fault
    cdef public list idle_events
    cdef public object captured_reports
    cdef public PoolBase pool


busy_queues = set()
cdef set _busy_queues = busy_queues


cdef class TimelineBase:
    """The unfinished submissions of one in-order native queue. `resources.timeline` completes it.

    An event record costs a good part of a launch. So a submission gets a mark only when somebody
    waits for it, or may yet and a later command is about to come between.
    """

    cdef readonly object driver
    cdef readonly DeviceContextBase context
    cdef public bint exposed        # others can enqueue on it, so each submission is marked at once
    cdef public bint stale          # inherited through a fork
    cdef public unsigned long thread
    cdef public uintptr_t alias     # another number by which array libraries name it
    cdef public uintptr_t scratch_address
    cdef public int64_t scratch_bytes
    cdef public list idle_reports
    cdef public list opened_reports # of the command that is being enqueued
    cdef public object graph_reports    # while it captures a graph of crossqueue's
    cdef readonly Py_ssize_t in_flight
    cdef readonly Submission tail
    cdef Submission head
    cdef Submission first_marked
    cdef Submission last_marked
    cdef Submission checkpoint
    cdef int64_t polled
    cdef uint64_t issued
    cdef uint64_t seen
    cdef int unmarked
    cdef int eager                  # how many more get a mark, though nobody waits for them yet
    cdef int64_t held_bytes
    cdef list awaited               # events that were waited for since the last submission
    cdef public bint listed         # the housekeeper need not be told of it
    cdef void *handle
    cdef Calls calls
    cdef list native_calls          # the last is current, but a thread may still be in the others
    cdef bint may_capture
    cdef PyThread_type_lock lock
    cdef unsigned long holder
    cdef int depth
    cdef int waiting
    cdef bint locked

    def __cinit__(self):
        self.lock = PyThread_allocate_lock()

    def __dealloc__(self):
        PyThread_free_lock(self.lock)

    def attach(self, DeviceContextBase context, driver):
        self.context = context
        self.driver = driver
        self.stale = False
        self.idle_reports = []
        if driver is None:
            return
        self.handle = <void *><uintptr_t>driver.handle
        self.alias = <uintptr_t>self.handle
        self.may_capture = type(driver).is_capturing is not QueueDriver.is_capturing
        self.native_calls = []
        self.read_calls()

    def read_calls(self):
        """Take up the driver's `native_calls` as they are now."""
        calls = self.driver.native_calls
        if calls is not None and not (self.native_calls and self.native_calls[-1] is calls):
            read_calls(&self.calls, calls, self.context.pageable)
            self.native_calls.append(calls)

    def forget_parent(self):
        """In a forked child: the lock's holder may not exist here."""
        self.lock = PyThread_allocate_lock()
        self.depth = self.waiting = 0
        self.locked = False
        self.listed = False
        self.stale = True

    # The GIL guards `depth`, so `lock` is touched only while another thread waits for the native queue.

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
        """Take the native queue, to enqueue on it."""
        if self.context.fault is not None or self.stale or self.thread:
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

    def give_way(self):
        """Let go of the native queue in the middle of a `with` block, until `take_back`."""
        self.unlock()

    def take_back(self):
        self.take_lock()
        self._mark_tail(None)

    cdef inline int make_way(self) except -1:
        if self.tail is not None and self.tail.mark is None:
            if self.tail.wanted:
                self._mark_tail(None)
            elif self.eager > 0:
                self.eager -= 1
                self._mark_tail(None)
        return 0

    cdef fail(self, str call, int status):
        raise self.noted(self.native_calls[-1].error(call, status))

    cpdef bint is_current(self) except -1:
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
            return self.may_capture and self.driver.is_capturing()
        status = enter_context(&self.calls, &earlier)
        if status == 0:
            status = self.calls.is_capturing(self.handle, &found)
            status = leave_context(&self.calls, earlier, status)
        if status != 0:
            self.fail("is_capturing", status)
        return found != 0

    def record(self, RecordedEvent mark=None):
        """Record an event, from the pool unless one is given. The native queue must be taken."""
        return self._record(mark)

    cdef RecordedEvent _record(self, RecordedEvent mark):
        cdef list pool = self.context.idle_events
        cdef int status
        if mark is None:
            driver = pool.pop() if pool else self.context.new_event(False)
            mark = RecordedEvent.__new__(RecordedEvent)
            mark.driver = driver
            mark.pool = pool
            mark.handle = <void *><uintptr_t>driver.handle
        if self.calls.record == NULL:
            self.driver.record(mark.driver)
            mark.handle = <void *><uintptr_t>mark.driver.handle     # It may have a new one.
            return mark
        status = run_with_event(&self.calls, self.calls.record, self.handle, mark.handle)
        if status != 0:
            self.fail("record", status)
        return mark

    cpdef int wait_for(self, RecordedEvent mark) except -1:
        """Hold what is enqueued next until an event has ended. The native queue must be taken."""
        cdef int status
        if self.awaited is None:
            self.awaited = []
        self.awaited.append(mark)
        if self.calls.wait_for == NULL:
            self.driver.wait_for(mark.driver)
            return 0
        status = run_with_event(&self.calls, self.calls.wait_for, self.handle, mark.handle)
        if status != 0:
            self.fail("wait_for", status)
        return 0

    cpdef int watch(self, Report report) except -1:
        """Have a report read when the command that is being enqueued has ended."""
        if self.opened_reports is None:
            self.opened_reports = [report]
        else:
            self.opened_reports.append(report)
        return 0

    def mark_tail(self):
        """Give the last submission a mark, if it has none. The native queue must be taken."""
        self._mark_tail(None)

    cdef int _mark_tail(self, RecordedEvent recorded) except -1:
        cdef Submission submission = self.tail
        if submission is None or submission.mark is not None:
            return 0
        submission.mark = self._record(None) if recorded is None else recorded
        self.unmarked = 0
        if submission.state == ISSUED:
            if self.last_marked is None:
                self.first_marked = submission
            else:
                self.last_marked.next_marked = submission
            self.last_marked = submission
        return 0

    cdef inline int append(self, Submission submission) except -1:
        if self.awaited is not None:
            submission.code = submission.code, self.awaited
            self.awaited = None
        self.held_bytes += submission.held_bytes
        self.issued += 1
        self.in_flight += 1
        self.unmarked += 1
        submission.position = self.issued
        submission.state = ISSUED
        submission.native = self
        if self.tail is None:
            self.head = submission
            if self.context.pageable and self.eager < FIRST_MARKS:
                self.eager = FIRST_MARKS
        else:
            self.tail.following = submission
        self.tail = submission
        return 0

    cdef int enlist(self) except -1:
        """Have the housekeeper hold the native queue and poll it, whatever the user drops."""
        self.listed = True
        _busy_queues.add(self)
        self.became_busy()
        return 0

    cdef inline int look_after(self) except -1:
        """See to it that the submission which was just enqueued will be retired."""
        if not self.listed:
            self.enlist()
        # Inside a native command, no other thread could take the native queue to mark it.
        if self.exposed or self.unmarked >= MARK_EVERY or self.depth > 1:
            self._mark_tail(None)
        return 0

    def push(self, Submission submission, list keep, RecordedEvent recorded=None):
        """Note what was just enqueued as `submission`. The native queue must be taken."""
        submission.keep = keep
        submission.checks = submission.reports is not None
        begin_update()
        try:
            self.append(submission)
        finally:
            end_update()
        if not self.listed:
            self.enlist()
        if recorded is not None:
            self._mark_tail(recorded)
        self.look_after()

    def cover(self, Submission submission):
        """Give the first marked submission that is not before `submission`, or None if `submission` has ended."""
        return self._cover(submission)

    cdef Submission _cover(self, Submission submission):
        cdef Submission found = marked_from(submission)
        if found is None and submission.state == ISSUED:
            if self.thread:
                self.check()
            self.take_lock()
            try:
                found = marked_from(submission)
                if found is None and submission.state == ISSUED:
                    found = self.tail
                    self._mark_tail(None)
            finally:
                self.unlock()
        if found is not submission:
            self.eager = EAGER_MARKS
        return found if submission.state == ISSUED else None

    cdef bint reach(self, Submission submission, int64_t timeout, int64_t spin) except -1:
        """Wait up to `timeout` ns for a marked submission, and retire it if it has ended."""
        cdef RecordedEvent mark = submission.mark
        cdef int status, mode = self.calls.relaxed_mode
        if submission.state != ISSUED:
            return True
        if self.calls.query == NULL:
            if not self.wait_in_python(mark.driver, timeout * 1e-9):
                return False
        else:
            if timeout == 0 and not self.calls.may_block:
                status = query_event(&self.calls, mark.handle)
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
        self._retire(submission)
        return True

    cdef int _retire(self, Submission last) except -1:
        """Let go of the submissions up to `last`. Their finalisers may run any code, this too."""
        cdef Submission submission
        while last.state == ISSUED:
            submission = self.head
            if submission.doubted is not None:
                if submission.doubted.causes is not None:
                    submission.doubt(submission.doubted)
                submission.doubted = None
            if submission.doubts is not None:
                resolve_doubts(submission)
                continue
            if submission.report is not None:
                if (<int64_t *>submission.report.host)[<int>FAILED_SITE] == 0:
                    recycle(submission.report)
                else:
                    submission.reports = [submission.report]
                submission.report = None
            if submission.reports is not None:
                if not recycle_if_quiet(submission.reports):
                    self.read_reports(submission)
                    continue
                submission.reports = None
            if submission.finish is not None:
                self.run_finish(submission)
                continue
            self.head = submission.following
            if self.head is None:
                self.tail = None
            if submission is self.checkpoint:
                self.checkpoint = None
            if submission is self.first_marked:
                self.first_marked = submission.next_marked
                if self.first_marked is None:
                    self.last_marked = None
            self.in_flight -= 1
            submission.state = DONE
            submission.checks = False
            submission.following = submission.next_marked = submission.native = None
            if not submission.wanted:
                submission.mark = None
            self.held_bytes -= submission.held_bytes
            if submission.keep is None and submission.causes is None:
                submission.code = None
            else:
                self.let_go(submission)
        return 0

    cdef int let_go(self, Submission submission) except -1:
        _thread.in_runtime += 1
        try:
            if submission.causes is not None:
                self.ended_badly([
                    use_of(each) if isinstance(each, BufferStateBase) else each
                    for each in submission.keep or ()])
        finally:
            submission.keep = submission.code = submission.log = None
            _thread.in_runtime -= 1
        return 0

    def abort(self, new_failure):
        """Give up all that is in flight, since it will never end."""
        cdef Submission submission
        for submission in self.pending():
            submission.finish = submission.doubts = submission.doubted = None
            submission.report = submission.reports = None
            submission.failure = new_failure()
            submission.causes = (submission.failure,)
        if self.tail is not None:
            self._retire(self.tail)

    cdef list pending(self):
        """List the submissions in flight."""
        submissions = []
        cdef Submission submission = self.head
        while submission is not None:
            submissions.append(submission)
            submission = submission.following
        return submissions

    cdef int poll(self) except -1:
        """Retire the marked submissions that have ended."""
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

    cpdef int sweep(self) except -1:
        """Retire what has ended without blocking, and leave the busy set if nothing is left."""
        # If this thread has the native queue already, the tail may be only half enqueued.
        if self.tail is not None and not self.exposed and self.depth == 0 and self.try_lock():
            try:
                self._mark_tail(None)
            finally:
                self.unlock()
        self.poll()
        if self.tail is None:
            self.listed = False
            _busy_queues.discard(self)
        return 0

    def keep_up(self):
        """Before a submission: retire submissions now and then, and bound how many are in flight."""
        self._keep_up()

    cdef inline int _keep_up(self) except -1:
        cdef int64_t now
        if self.exposed:
            # Every submission has a mark, and a query costs half a launch. So ask about one alone: that
            # which was the last when the one before it was seen to have ended.
            now = now_ns()
            if now - self.polled > (POLL_NANOSECONDS if self.held_bytes else 3 * POLL_NANOSECONDS):
                self.polled = now
                if self.checkpoint is None or self.reach(self.checkpoint, 0, 0):
                    self.checkpoint = self.last_marked
        elif self.unmarked == MARK_EVERY - 1:
            self.poll()
        elif self.in_flight > 2 * MARK_EVERY and self.issued % MARK_EVERY == 0:
            self.poll()
        while self.in_flight >= MAX_IN_FLIGHT and self.first_marked is not None:
            await_native(self.first_marked)
        while self.held_bytes > self.context.max_held_bytes and self.in_flight > 1:
            await_native(self.head)
        return 0


cdef int resolve_doubts(Submission submission) except -1:
    """Inherit what the checks of its dependencies found. It has ended, so they all have."""
    cdef list doubts = submission.doubts
    cdef Submission earlier
    cdef TimelineBase native
    cdef bint failed = False
    for earlier in doubts:
        if earlier.state == ISSUED:
            native = earlier.native
            native._retire(earlier)
        failed |= earlier.causes is not None
    if failed and submission.doubts is doubts and submission.inherit(doubts, submission.submitted):
        submission.log.add(submission.causes, False)
    submission.doubts = None
    return 0


cdef inline Submission marked_from(Submission submission):
    while submission is not None and submission.mark is None:
        submission = submission.following
    return submission


cpdef bint await_native(Submission submission, double timeout=-1) except -1:
    """Wait for an issued submission, and say whether it ended. Ctrl-C is seen within 50 ms."""
    cdef TimelineBase native = submission.native
    cdef Submission marked
    cdef int64_t spin = 5_000_000
    if submission.state != ISSUED:
        return True
    marked = native._cover(submission)
    if marked is None:
        return True
    if timeout >= 0:
        return native.reach(marked, <int64_t>(timeout * 1e9), 50_000)
    while not native.reach(marked, 50_000_000, spin) and submission.state == ISSUED:
        spin = 0
        allow_interrupt()
    return True
