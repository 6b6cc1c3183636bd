# A command's progress, the failures that it inherits, and sets of commands to wait for.

cpdef enum State:
    HELD       # in the core: waiting for its dependencies, or running on the host
    ISSUED     # in a native queue
    DONE
    RECORDED   # in a graph, so it never runs by itself

cdef enum:
    MAX_CAUSES = 16     # more are folded into one, so that inheriting costs the same after any number
    MAX_PENDING = 32


@cython.final
cdef class Completions:
    """What the layers above supply, since this module lies below all of them."""

    cdef public type event_class
    cdef public type array_class
    cdef public object start_joins
    cdef public object find_queue
    cdef public object names_streams
    cdef public object default_queue
    cdef public object checked_shape
    cdef public object element_bytes
    cdef public tuple copy_kernels
    cdef public tuple fill_kernels
    cdef public object held_commands
    cdef public object has_failures
    cdef public bint may_have_failures
    cdef public object formula_kernel
    cdef public object new_batch
    cdef public object batch_lock
    cdef public object forks_postponed
    cdef public object defer_launch
    cdef public dict rehearsals     # by thread, while any has one: what takes its commands instead


cdef Completions _above = Completions()
completions = _above


cpdef rehearsal():
    """Give what takes this thread's commands, while it runs a function that is to submit nothing."""
    if _above.rehearsals is None:
        return None
    return _above.rehearsals.get(<unsigned long>PyThread_get_thread_ident())


cdef uint64_t _clock = 0


cpdef uint64_t tick() noexcept:
    """Order submissions and collections, so that what is skipped never depends on time."""
    global _clock
    _clock += 1
    return _clock


# An update of the shared records must run no Python, which could let another thread in. So the
# collector is off meanwhile, and whatever would run Python waits for `catch_up`.

cdef int _updating = 0
cdef int _collector_was_on = 0
cdef list _dropped = []
cdef list _new_joins = []


cdef inline void begin_update() noexcept:
    global _updating, _collector_was_on
    if _updating == 0:
        _collector_was_on = PyGC_Disable()
    _updating += 1


cdef inline void end_update() noexcept:
    global _updating
    _updating -= 1
    if _updating == 0 and _collector_was_on:
        PyGC_Enable()


cpdef int catch_up() except -1:
    while _dropped:
        _dropped.pop()
    if _new_joins:
        _above.start_joins(_new_joins)
    return 0


@cython.final
@cython.freelist(64)
@cython.no_gc_clear
cdef class RecordedEvent:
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


cdef object _time_of = operator.attrgetter("submitted")


@cython.final
cdef class FoldedFailures:
    """Stands for several failures, as one of them that is uncollected, for as long as any is."""

    cdef list members
    cdef set unfolded
    cdef object latest      # the one that was collected last
    cdef readonly uint64_t submitted

    def __init__(self, list members):
        self.members, self.unfolded = members, set()
        self.submitted = members[0].submitted

    cdef witness(self):
        cdef FoldedFailures inner
        while self.members:
            member = self.members[-1]
            if type(member) is not FoldedFailures:
                if member.blocking and not member.collected:
                    return member
                if self.latest is None or member.collected > self.latest.collected:
                    self.latest = member
            self.members.pop()
            if type(member) is FoldedFailures and member not in self.unfolded:
                inner = member
                self.unfolded.add(inner)
                self.members += inner.members + ([] if inner.latest is None else [inner.latest])
        return self.latest

    def __getattr__(self, name):
        return getattr(self.witness(), name)


@cython.final
@cython.freelist(256)
cdef class Submission:
    """One run of a command."""

    cdef readonly State state
    cdef public bint wanted         # somebody may wait for it, and for no later one
    cdef public bint shared         # and that somebody is not just the holder of its event
    cdef public bint initialises    # it gives an array its first contents
    cdef readonly TimelineBase native
    cdef readonly RecordedEvent mark
    cdef readonly uint64_t position
    cdef public uint64_t submitted  # by `tick`
    cdef public uint64_t order      # equal for those of one in-order queue, or else 0
    cdef int64_t held_bytes         # of other libraries' memory, which it is the first to hold
    cdef Submission following
    cdef Submission next_marked
    cdef public tuple causes        # the failures that it had or inherited, the first one first
    cdef public object failure      # its own, if any
    cdef list doubts                # dependencies whose checks may yet turn out to have failed
    cdef Submission doubted         # one more: the last before it in its queue and its native queue
    cdef public object log          # where such failures are noted for its queue
    cdef public object held         # the scheduler's record, while it is held
    cdef public list after          # what it waits for meanwhile
    cdef public object finish       # runs once, after the native work and before anyone is told
    cdef public list reports        # what its kernels may print and fail in
    cdef Report report              # the same, where that is one brief one
    cdef bint checks                # it has reports, or is about to
    cdef public object timing       # two recorded events, or seconds on the host
    cdef public object shown        # its track and time in the trace
    cdef object keep
    cdef object code
    cdef list waiters

    def __cinit__(self):
        self.submitted = tick()

    def __dealloc__(self):
        if _updating:
            if self.mark is not None:
                _dropped.append(self.mark)
            if self.causes is not None or self.timing is not None:
                _dropped.append((self.causes, self.failure, self.timing))

    def subscribe(self, waiter):
        """Have `settle` return `waiter`, unless the submission is no longer held."""
        cdef list waiters = [waiter]
        if self.state != HELD:
            return False
        if self.waiters is None:
            self.waiters = waiters
        else:
            self.waiters.append(waiter)
        return True

    def settle(self, State state=DONE):
        """End the hold, if a push has not, and give those who waited for that."""
        if self.state == HELD:
            self.state = state
        if self.state != ISSUED:
            self.doubts = self.log = self.finish = None
        waiters, self.waiters = self.waiters, None
        self.after = None
        self.held = None
        return waiters or ()

    cpdef bint tainted(self) except -1:
        """Say whether it carries a failure that nobody has collected."""
        if self.causes is not None:
            for cause in self.causes:
                if not cause.collected:
                    return True
        return False

    def is_suspect(self):
        """Say whether it may yet turn out to carry a failure."""
        return is_suspect(self)

    cpdef bint inherit(self, list earlier, uint64_t when) except -1:
        """Take on the failures that were uncollected at a time, and say whether it has any.

        A check that is still on its device is looked at again when this submission is retired.
        """
        cdef Submission each
        cdef dict causes = {} if self.causes is None else dict.fromkeys(self.causes)
        for each in earlier:
            if each.state == ISSUED and is_suspect(each):
                self.doubt(each)
            for cause in each.causes or ():
                if cause.blocking and not 0 < cause.collected < when:
                    causes[cause] = None
        cdef list found = sorted(causes, key=_time_of) if len(causes) > 1 else list(causes)
        if len(found) > MAX_CAUSES:
            found[MAX_CAUSES - 1:] = [FoldedFailures(found[MAX_CAUSES - 1:])]
        self.causes = tuple(found) or None
        return self.causes is not None

    cdef inline int doubt(self, Submission earlier) except -1:
        if self.doubts is None:
            self.doubts = [earlier]
        else:
            self.doubts.append(earlier)
        return 0


cdef inline bint is_suspect(Submission submission) noexcept:
    return submission.checks or submission.doubts is not None or submission.doubted is not None


cdef inline bint is_over(Submission submission) except -1:
    """Say whether a later command has neither a wait nor a failure to take from it."""
    return submission is None or (
        submission.state == DONE and (submission.causes is None or not submission.tainted()))


cdef inline bint implies(Submission later, Submission earlier) except -1:
    """Say whether following `later` gives all the order and the failures that `earlier` would."""
    if later.order != 0 and later.order == earlier.order:
        return later.submitted >= earlier.submitted
    if earlier.state == ISSUED and later.native is earlier.native:
        return later.position >= earlier.position and (
            earlier.causes is None and not is_suspect(earlier))
    return is_over(earlier)


cdef Submission join_of(list submissions):
    """Give one submission that ends with all of these."""
    if len(submissions) <= 1:
        return submissions[0] if submissions else None
    cdef Submission join = Submission.__new__(Submission)
    join.after = submissions
    _new_joins.append(join)
    return join


@cython.final
@cython.freelist(64)
cdef class PendingSet:
    """Submissions to wait for, without those that others imply. Many become one join."""

    cdef Submission last
    cdef list others

    cdef inline int add(self, Submission submission) except -1:
        if self.last is not None and self.last is not submission:
            if not implies(submission, self.last):
                return self.add_beside(submission)
        self.last = submission
        return 0

    cdef int add_beside(self, Submission submission) except -1:
        if self.others is None:
            self.others = []
        self.others.append(self.last)
        self.last = submission
        if len(self.others) > MAX_PENDING:
            self.prune()
            if self.others is not None and len(self.others) > MAX_PENDING // 2:
                self.others = [join_of(self.others)]
        return 0

    cdef int prune(self) except -1:
        cdef Submission each, later
        cdef list kept = [self.last]
        for each in reversed(self.others):
            for later in kept:
                if later is each or implies(later, each):
                    break
            else:
                kept.append(each)
        self.others = kept[:0:-1] or None
        return 0

    cdef list members(self):
        return [] if self.last is None else [*(self.others or ()), self.last]

    cdef bint have_ended(self) except -1:
        for each in self.members():
            if (<Submission>each).state != DONE:
                return False
        return True

    cdef PendingSet copy(self):
        cdef PendingSet other = PendingSet.__new__(PendingSet)
        other.last = self.last
        other.others = None if self.others is None else self.others.copy()
        return other

    cdef list listed(self):
        if self.others is not None:
            self.prune()
        cdef list found = [] if self.others is None else self.others.copy()
        if not is_over(self.last):
            found.append(self.last)
        return found

    def put(self, Submission submission):
        begin_update()
        try:
            self.add(submission)
        finally:
            end_update()
        catch_up()

    def submissions(self):
        """List those that have not ended, or that carry an uncollected failure."""
        begin_update()
        try:
            return self.listed()
        finally:
            end_update()
