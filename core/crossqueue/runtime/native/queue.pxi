# From a queue's methods to the driver's C functions, with no Python in between. A command that
# must be held, or whose data must move, goes to the scheduler instead.

cdef enum:
    MAX_NATIVE_QUEUES = 8   # behind an out-of-order queue

cdef enum Verdict:
    GO
    WAIT_NATIVELY
    SCHEDULE


cdef extern from *:
    """
    #define has_weak_references(object) \
        (*(PyObject **)((char *)(object) + Py_TYPE(object)->tp_weaklistoffset) != NULL)
    """
    bint has_weak_references(PyObject *)


@cython.no_gc_clear
cdef class EventBase:
    """The user's hold on a submission, whose end can meanwhile be told from later ones'."""

    cdef readonly Submission _submission
    cdef readonly DeviceContextBase _device_context
    cdef public bint _on_host
    cdef public RecordedEvent _mark     # once its native handle has been asked for
    cdef object __weakref__

    def __dealloc__(self):
        if self._submission is not None:
            self._submission.wanted = self._submission.shared

    def wait(self):
        """Block until the command has ended, and raise its error if it failed.

        >>> import crossqueue as xq
        >>> xq.Queue().marker().wait()
        """
        self.finish()

    cdef inline void vacate_if_dropped(self) noexcept:
        """Let go of the submission if only the queue still holds this event."""
        if (<PyObject *>self).ob_refcnt == 1 and self._submission is not None and (
                self._mark is None and not has_weak_references(<PyObject *>self)):
            self._submission.wanted = self._submission.shared
            self._submission = None

    cdef inline int finish(self) except -1:
        cdef Submission submission = self._submission
        if submission.state == ISSUED:
            await_native(submission)
        if submission.state != DONE or submission.causes is not None:
            self._wait()
        return 0


cdef type _kernel_class = Launchable
cdef uint64_t _queues_made = 0
cdef Hazards _found = Hazards()     # for one update at a time


cpdef EventBase event_of(Submission submission, DeviceContextBase context, type cls=None):
    cls = _above.event_class if cls is None else cls
    cdef EventBase event = <EventBase>(<PyTypeObject *>cls).tp_new(cls, <PyObject *>_NOTHING, NULL)
    event._submission = submission
    event._device_context = context
    submission.wanted = True
    return event


cdef class QueueBase(PackerBase):
    """The commands of a queue that can do without Python. `api.queue` completes it."""

    cdef readonly list _natives
    cdef public bint _direct            # neither recording nor timing
    cdef public bint _profiling
    cdef readonly bint _records
    cdef unsigned long recording_thread
    cdef public object _batch           # its deferred commands, if it has any
    cdef readonly Submission _tail        # the last command, where the queue is in order
    cdef readonly PendingSet _pending   # the commands that are in no such order
    cdef readonly object _failures
    cdef uint64_t number
    cdef Py_ssize_t turn
    cdef list extras
    cdef list constants
    cdef EventBase last_event           # most are dropped at once, and can serve again
    cdef object __weakref__

    def _attach(self, TimelineBase native, bint in_order, failures):
        global _queues_made
        _queues_made += 1
        self.number = _queues_made
        self._order = self.number if in_order else 0
        self._device_context = native.context
        self.first = native
        self._natives = [native]
        self._pending = PendingSet.__new__(PendingSet)
        self._failures = failures

    def _set_recording(self, bint records):
        global _fusions
        _recording[:] = [queue for queue in _recording if queue is not self] + [self] * records
        _fusions += records - self._records
        self._records, self.recording_thread = records, PyThread_get_thread_ident()

    cdef inline int settle(self) except -1:
        if self._batch is not None:
            self._batch.settle()
        return 0

    def _settle(self):
        """Submit the deferred commands, so that the next one follows them."""
        self.settle()

    def _append(self, Submission submission):
        """Put a held submission last in the queue's order, and give the one before it."""
        submission.order, submission.submitted = self._order, tick()
        if self._order == 0:
            self._pending.put(submission)
            return None
        earlier, self._tail = self._tail, submission
        return earlier

    def _let_go(self):
        """Forget the commands that have nothing more to tell, since an error keeps its frames."""
        self.last_event = None
        if is_over(self._tail):
            self._tail = None
        self._pending.submissions()
        if self._pending.others is None and is_over(self._pending.last):
            self._pending.last = None

    # `methods.pxi` adds `parallel_for` and `single_task`.

    def copy(self, dst, src, *, depends_on=None):
        """Copy between arrays or buffers of one shape and dtype, wherever they are."""
        if _above.rehearsals is not None and (stand_in := rehearsal()) is not None:
            return stand_in.other(self)
        cdef View destination = self.view(dst), source = self.view(src)
        self.settle()
        event = self.copy_directly(destination, source, depends_on)
        return self._submit_copy(destination, source, depends_on) if event is None else event

    def fill(self, dst, value, *, depends_on=None):
        """Set each element of an array or a buffer."""
        if _above.rehearsals is not None and (stand_in := rehearsal()) is not None:
            return stand_in.other(self)
        return self.set_elements(self.view(dst), value, depends_on, False)

    def empty(self, shape, dtype="float64", kind="device"):
        """Allocate an array in "device", "host" or "shared" memory, with any contents."""
        # In a graph, even an array that nobody holds carries values from launch to launch.
        cdef bint promises = may_defer(self) and not self._records
        return self.allocate(shape, dtype, kind, self._order, promises)

    def zeros(self, shape, dtype="float64", kind="device"):
        """Allocate an array of zeros."""
        cdef View array = self.allocate(shape, dtype, kind, self._order)
        self.set_elements(array, 0, None, True)
        return array

    def full(self, shape, value, dtype=None, kind="device"):
        """Allocate an array of one value, by default of the dtype that NumPy would give it."""
        value = self.number_in(value)
        dtype = np.asarray(value).dtype if dtype is None else dtype
        cdef View array = self.allocate(shape, dtype, kind, self._order)
        self.set_elements(array, value, None, True)
        return array

    def _empty_for_host(self, shape, dtype, kind):
        """Allocate an array that the host is about to write, which seldom has to wait for that."""
        return self.allocate(shape, dtype, kind, 0)

    def wait(self):
        """Block until every command so far has ended, and report their uncollected errors.

        >>> import crossqueue as xq
        >>> xq.Queue().wait()
        """
        self.settle()
        cdef Submission tail = self._tail
        if self._direct and self._pending.last is None and not self.first.exposed:
            if tail is not None and tail.state == ISSUED:
                await_native(tail)
            if is_over(tail) and not self._failures and self._device_context.fault is None and (
                    self._device_context.captured_reports is None):
                return
        self._wait()

    cdef View allocate(self, shape, dtype, kind, uint64_t order, bint promises=False):
        cdef View array = new_view(_above.array_class)
        cdef Layout *layout = &array.layout
        cdef int memory = 0
        set_type(layout, code_named(dtype))
        nbytes = read_shape(shape, layout)
        if type(kind) is not str or kind != "device":
            memory = _KINDS.index(self._checked_kind(kind))
        if promises and memory == 0 and layout.code < TYPES and (
                0 < nbytes <= self._device_context.pool.max_allocation):
            array.storage = promised_storage(self, nbytes)
            defer_allocation(self, array.storage)
        else:
            array.storage = self.new_storage(nbytes, memory, order)
        set_contiguous(layout)
        return array

    cdef inline Storage new_storage(self, nbytes, int memory, uint64_t order):
        cdef Storage storage = self._device_context.pool._allocate(
            self._device_context, nbytes, memory, self.number, order)
        storage.queue = self
        return storage

    cdef inline launch(self, size, kernel, tuple arguments, Binding binding, depends_on):
        if _above.rehearsals is not None and (stand_in := rehearsal()) is not None:
            return stand_in.launch(self, size, kernel, arguments, binding)
        if _fusions != 0 and depends_on is None and may_defer(self):
            event = _above.defer_launch(self, size, kernel, arguments, binding)
            if event is not None:
                return event
        self.settle()
        return self.launch_now(size, kernel, arguments, binding, depends_on, True, False)

    cdef launch_now(
        self, size, kernel, tuple arguments, Binding binding, depends_on, bint may_schedule,
        bint initialises
    ):
        if not isinstance(kernel, _kernel_class):
            return self._launch_other(size, kernel, arguments, {}, depends_on)
        cdef Packed packed
        cdef Shape shape
        cdef list extras, constants
        cdef Submission submission = None
        cdef TimelineBase native
        cdef Report report
        cdef int count
        cdef bint ended = False
        # The next launch uses the two lists again.
        extras, constants = self.extras, self.constants
        if extras is None:
            extras, constants = [], []
        self.extras = self.constants = None
        # Only a kernel with no Const parameter has a latest.
        cdef Specialisation code = kernel.latest
        marked = kernel.constants if code is None else None
        pack(&packed, self, size, kernel, marked, arguments, binding, extras, constants)
        code = specialise(&packed, self, kernel, constants, code)
        # Whatever is allocated once the queue is taken could start a collection, which runs Python.
        cdef tuple reporters = code.reporters_for(packed.slots) if code.is_brief else None
        cdef bytes derived = code.derived_for(packed.slots, packed.slot_count)
        if code.reporters is None or code.is_brief:
            submission = self.begin(
                &packed, depends_on, code, code.scratch_bytes, initialises, code.is_brief, None)
        if submission is None:
            if not may_schedule:
                return None
            call, arrays = freeze(&packed, self, code)
            return self._submit_launch(size, kernel, arguments, binding, call, arrays, depends_on)
        native = submission.native
        packed.slots[packed.slot_count] = native.scratch_address
        count = packed.slot_count + (code.scratch_bytes != 0)
        try:
            if code.is_brief:
                report = submission.report = take_report(native.idle_reports, reporters)
                packed.slots[count], packed.slots[count + 1] = report.shared, report.failure
                count += 2
            ended = code.find_shape(&packed, &shape) and launch_natively(
                native, code, &shape, packed.slots, count, derived)
        finally:
            end_issue(native, submission, ended)
        if extras or constants:
            del extras[:], constants[:]
        self.extras, self.constants = extras, constants
        return self.event(submission, &packed)

    cdef copy_directly(self, View destination, View source, depends_on):
        """Copy at once between like views that lie apart, or give None."""
        cdef Layout *layout = &source.layout
        cdef Packed packed
        cdef bint ended = False
        if destination.layout.code != layout.code or destination.layout.ndim != layout.ndim or (
                memcmp(destination.layout.shape, layout.shape, layout.ndim * sizeof(int64_t))):
            return None
        if layout.code >= TYPES and not is_plain_run(destination, source):
            return None
        if not (surely_reaches(self._device_context, destination.storage)
                and surely_reaches(self._device_context, source.storage)):
            return None
        cdef list extras = []
        start_references(&packed)
        cdef Reference *to = add_reference(&packed, self, destination, WRITE, extras)
        cdef Reference *start = add_reference(&packed, self, source, READ, extras)
        if to.readonly or to.low == to.high or (to.low < start.high and start.low < to.high):
            return None
        if not (is_contiguous(&destination.layout) and is_contiguous(layout)):
            destination, source = simplified(destination, source)
            if not (is_contiguous(&destination.layout) and is_contiguous(&source.layout)):
                launches = copy_launches(self._device_context, destination, source)
                return self.launch_alone(launches, depends_on, False)
        if self.first.calls.copy == NULL:
            return None
        cdef Submission submission = self.begin(&packed, depends_on, None, 0, False, 0, None)
        if submission is None:
            return None
        cdef TimelineBase native = submission.native
        try:
            ended = copy_natively(native, to.address, start.address, to.high - to.low)
        finally:
            end_issue(native, submission, ended)
        return self.event(submission, &packed)

    def _call_directly(self, function, tuple reads, tuple updates):
        """Have a function enqueue its work on a queue's driver now, or else give False."""
        cdef Packed packed
        cdef list extras = []
        self.settle()
        start_references(&packed)
        for views, mode in (reads, READ), (updates, READ | WRITE):
            for view in views:
                if not is_unshared((<View?>view).storage):
                    return False
                add_reference(&packed, self, view, mode, extras)
        cdef Submission submission = self.begin(&packed, None, function, 0, False, 0, None)
        if submission is None:
            return False
        cdef TimelineBase native = submission.native
        try:
            function(native.driver)
        finally:
            end_issue(native, submission, False)
        return True

    cdef inline number_in(self, value):
        is_plain = type(value) in (int, float, bool) or isinstance(value, cnp.generic)
        return value if is_plain else self._number(value)

    cdef set_elements(self, View view, value, depends_on, bint initialises):
        cdef bytes element = element_of(self.number_in(value), view)
        if not initialises:     # Nothing can tell that this overtook the deferred commands.
            self.settle()
        event = self.fill_directly(view, element, depends_on, initialises)
        return self._submit_fill(view, element, depends_on, initialises) if event is None else event

    cdef fill_directly(self, View view, bytes element, depends_on, bint initialises):
        cdef Packed packed
        cdef list extras = []
        cdef bint ended = False
        if view.layout.code >= TYPES and not is_plain_run(view, view):
            return None
        start_references(&packed)
        cdef Reference *to = add_reference(&packed, self, view, WRITE, extras)
        if to.readonly or to.low == to.high:
            return None
        cdef View simple = view
        cdef int width = fill_width(self._device_context, view, to.address, element)
        if width == 0 and view.layout.ndim != 1:
            simple = simplified(view, view)[0]
            width = fill_width(self._device_context, simple, to.address, element)
        if width == 0:
            if view.layout.code >= TYPES:
                return None
            launches = fill_launches(self._device_context, simple, element)
            return self.launch_alone(launches, depends_on, initialises)
        if self.first.calls.fills[width] == NULL:
            return None
        cdef Submission submission = self.begin(&packed, depends_on, None, 0, initialises, 0, None)
        if submission is None:
            return None
        cdef TimelineBase native = submission.native
        try:
            ended = fill_natively(native, to.address, element, width, (to.high - to.low) // width)
        finally:
            end_issue(native, submission, ended)
        return self.event(submission, &packed)

    cdef launch_alone(self, list launches, depends_on, bint initialises):
        if len(launches) != 1 or not self._direct or self.first.calls.launch == NULL:
            return None
        size, kernel, arguments = launches[0]
        return self.launch_now(size, kernel, arguments, None, depends_on, False, initialises)

    cdef replay(self, GraphBase graph, depends_on):
        """Make a graph's calls as one command, or give None."""
        cdef Packed packed
        cdef list extras = []
        cdef list accesses = graph._accesses, calls = graph._calls
        cdef bint ended = False
        if len(accesses) > MAX_ARGUMENTS:
            return None
        start_references(&packed)
        for view, mode in accesses:
            if not surely_reaches(self._device_context, (<View>view).storage):
                return None
            add_reference(&packed, self, <View>view, mode, extras)
        cdef Submission submission = self.begin(
            &packed, depends_on, graph._keep, graph._scratch_bytes, False, graph._report_count,
            graph._idle_reports)
        if submission is None:
            return None
        cdef TimelineBase native = submission.native
        try:
            for call in calls:
                ended = False
                if isinstance(call, DriverCall):
                    ended = (<DriverCall>call).enqueue(native)
                else:
                    call(native)
        finally:
            submission.reports, native.opened_reports = native.opened_reports, None
            end_issue(native, submission, ended)
        return self.event(submission, &packed)

    cdef inline EventBase event(self, Submission submission, Packed *packed):
        cdef EventBase event = self.last_event
        if event is None or event._submission is not None:
            event = event_of(submission, self._device_context, None)
        event._submission = submission
        self.last_event = event if self._order != 0 else None
        if packed.synchronous:
            event.finish()
        return event

    cdef Submission begin(
        self, Packed *packed, depends_on, code, int64_t scratch_bytes, bint initialises,
        int reports, list idle_reports
    ):
        """Enter a command that can go to a native queue now, and leave that queue taken.

        Give None if it cannot. Otherwise the caller enqueues it, and then calls `end_issue`.
        So many `reports` are then sure to be idle, since making more would run Python.
        """
        cdef TimelineBase native = self.first
        cdef list awaited = None, marks = None
        cdef Verdict verdict = SCHEDULE
        if not self._direct or not packed.ordered or native.calls.launch == NULL or (
                _hidden_scopes != 0 and _thread.hidden_scopes != 0):
            return None
        if self.last_event is not None:
            self.last_event.vacate_if_dropped()
        if self._order == 0:
            native = self.choose(packed, depends_on)
        if scratch_bytes > native.scratch_bytes or not is_open(native):
            return None
        if native.tail is not None:
            native._keep_up()
        cdef Submission submission = Submission.__new__(Submission)
        if not packed.plain:
            submission.keep = uses_to_keep(packed, self, native)
        submission.code = code
        if reports != 0:
            submission.checks, submission.log = True, self._failures
        submission.shared = submission.initialises = initialises
        while native.try_lock():
            try:
                native.make_way()
                if marks is not None:
                    for mark in marks:
                        native.wait_for(mark)
                # From the search to the entry no other thread runs, so what was found is all.
                begin_update()
                try:
                    verdict = self.survey(packed, depends_on, native, awaited)
                    if reports != 0 and reports > len(
                            native.idle_reports if idle_reports is None else idle_reports):
                        verdict = SCHEDULE
                    if verdict == GO:
                        self.enter(packed, submission, native)
                    elif verdict == WAIT_NATIVELY and marks is None:
                        awaited = _found.after + _found.unrelated
                finally:
                    clear_found()
                    end_update()
            except BaseException:
                native.unlock()
                raise
            if verdict == GO:
                return submission
            native.unlock()
            if verdict == SCHEDULE or marks is not None:
                break
            # Marking takes the other native queue, so it is done while this one is free.
            marks = marks_after(awaited, native)
        catch_up()
        return None

    cdef inline bint search(self, Packed *packed, depends_on, TimelineBase native) except -1:
        """Put a command's hazards in `_found`, or say that the scheduler must look at it."""
        cdef Reference *reference
        cdef BufferStateBase buffer
        cdef int index
        _found.own, _found.order = native, self._order
        _found.follow(self._tail)
        if depends_on is not None:
            if isinstance(depends_on, EventBase):
                depends_on = (depends_on,)
            elif type(depends_on) is not list and type(depends_on) is not tuple:
                return False
            for event in depends_on:
                if not isinstance(event, EventBase):
                    return False
                _found.follow((<EventBase>event)._submission)
        for index in range(packed.reference_count):
            reference = &packed.references[index]
            if reference.replica == NULL:
                if reference.mode & WRITE and reference.is_view and (
                        (<View>reference.source).storage.watchers is not None):
                    return False
                _accesses.find(reference.low, reference.high, reference.mode, _found)
                if reference.is_view and not packed.plain:
                    _found.wait_for((<View>reference.source).storage.produced_by)
                continue
            buffer = (<View>reference.source)._buffer
            if buffer.refusal is not None or not (<Replica>reference.replica).valid or (
                    buffer.doubled and reference.mode & WRITE):
                return False
            _accesses.find(buffer.low, buffer.high, reference.mode, _found)
            _found.wait_for((<Replica>reference.replica).arrival)
            _found.wait_for(buffer.produced_by)
        return True

    cdef inline Verdict survey(
        self, Packed *packed, depends_on, TimelineBase native, list awaited
    ) except *:
        cdef Submission earlier
        cdef Verdict verdict = GO
        if not self.search(packed, depends_on, native):
            return SCHEDULE
        if not _found.after and not _found.unrelated:
            return GO
        for earlier in _found.after + _found.unrelated:
            if earlier.state != ISSUED or earlier.causes is not None:
                return SCHEDULE
            if earlier.native is not native and (awaited is None or earlier not in awaited):
                if native.calls.wait_for == NULL or earlier.native.context is not native.context:
                    return SCHEDULE
                verdict = WAIT_NATIVELY
        return verdict

    cdef inline int enter(
        self, Packed *packed, Submission submission, TimelineBase native
    ) except -1:
        cdef Reference *reference
        cdef BufferStateBase buffer
        cdef int index
        for earlier in _found.after:
            if is_suspect(<Submission>earlier):
                submission.doubt(<Submission>earlier)
                submission.log = self._failures
        if self._tail is not None and self._tail.native is native and is_suspect(self._tail):
            submission.doubted, submission.log = self._tail, self._failures
        if submission.keep is not None:
            for use in <list>submission.keep:
                if type(use) is Use:
                    submission.held_bytes += (<Use>use).newly_held_bytes()
        submission.order, submission.submitted = self._order, tick()
        native.append(submission)
        if self._order != 0:
            self._tail = submission
        else:
            submission.shared = True
            self._pending.add(submission)
        for index in range(packed.reference_count):
            reference = &packed.references[index]
            if reference.replica == NULL:
                _accesses.note(reference.low, reference.high, reference.mode, submission)
                continue
            buffer = (<View>reference.source)._buffer
            _accesses.note(buffer.low, buffer.high, reference.mode, submission)
            if reference.mode & WRITE:
                buffer.last_write = submission.submitted
                buffer._written_at(<Replica>reference.replica)
            else:
                buffer.last_read = submission.submitted - 1
        submission.wanted = True
        return 0

    cdef TimelineBase choose(self, Packed *packed, depends_on):
        begin_update()
        try:
            self.search(packed, depends_on, None)
            after = _found.after + _found.unrelated
        finally:
            clear_found()
            end_update()
        return self._queue_after(after)

    cpdef TimelineBase _queue_after(self, list after):
        """Choose a native queue: one that ends with a dependency, or else one that is idle."""
        cdef TimelineBase native
        cdef Py_ssize_t count = len(self._natives), offset
        if self._order != 0:
            return self.first
        for native in self._natives:
            if native.tail is not None and native.tail in after:
                return native
        self.turn = (self.turn + 1) % count
        for offset in range(count):
            native = self._natives[(self.turn + offset) % count]
            if native.tail is not None:
                native.sweep()
            if native.tail is None:
                return native
        if len(self._natives) < MAX_NATIVE_QUEUES:
            native = self._new_native_queue()
            self._natives.append(native)
            return native
        return self._natives[self.turn]


cdef class GraphBase:
    """A graph's launch, where the scheduler is not needed. `api.graph` completes it."""

    cdef public QueueBase _queue
    cdef public list _accesses
    cdef public list _calls     # None until it is complete, or if each launch needs the scheduler
    cdef public object _keep
    cdef public int64_t _scratch_bytes  # the most that one of its calls takes
    cdef public int _report_count   # how many a launch takes
    cdef public list _idle_reports  # where from, if not from the native queue's
    cdef object __weakref__

    def launch(self, depends_on=()):
        """Run the commands on the queue that recorded them, and give an event for their end."""
        event = None
        self._queue.settle()
        if self._calls is not None:
            event = self._queue.replay(self, depends_on)
        return self._schedule(depends_on) if event is None else event


cdef inline bint is_plain_run(View destination, View source) noexcept:
    """Say whether records can surely be written as one run of bytes, padding and all."""
    return destination.storage is not None and destination.storage.block is not None and (
        is_contiguous(&destination.layout) and is_contiguous(&source.layout))


cdef inline void clear_found() noexcept:
    _found.own = None
    if _found.after or _found.unrelated:
        del _found.after[:]
        del _found.unrelated[:]


cdef inline int end_issue(TimelineBase native, Submission submission, bint ended) except -1:
    try:
        if ended:
            native._retire(submission)
        elif submission.state == ISSUED:
            native.look_after()
    finally:
        native.unlock()
    if _dropped or _new_joins:
        catch_up()
    return 0


cdef list marks_after(list submissions, TimelineBase own):
    cdef Submission submission, marked
    cdef TimelineBase native
    cdef list marks = []
    for submission in submissions:
        native = submission.native
        if submission.state == ISSUED and native is not own:
            marked = native._cover(submission)
            if marked is not None and marked.mark not in marks:
                marks.append(marked.mark)
    return marks


cdef Reference *add_reference(
    Packed *packed, PackerBase packer, View view, int mode, list extras
) except NULL:
    cdef Reference *reference = refer_to(packed, packer, view, extras)
    cdef int64_t low, high
    find_span(&view.layout, &low, &high)
    reference.low, reference.high = reference.address + low, reference.address + high
    reference.mode |= mode
    packed.reference_count += 1
    return reference


cdef list uses_to_keep(Packed *packed, PackerBase packer, TimelineBase native):
    """Tell other libraries of the command, and list the memory that it must keep alive."""
    cdef Reference *reference
    cdef Producer producer
    cdef Use use
    cdef list keep = []
    cdef int index
    for index in range(packed.reference_count):
        reference = &packed.references[index]
        source = <object>reference.source
        if reference.replica != NULL:
            keep.append((<View>source)._buffer)
            continue
        if reference.is_view:
            use = Use(source, reference.mode)
            if use.announce(True) or use.keep is packer._device_context:
                continue
        else:
            if reference.producer != NULL:
                producer = <Producer>reference.producer
                if reference.mode & WRITE:
                    producer.note_write(source)
                if not native.context.pageable and producer.lets_go(
                        source, reference.address, reference.stream):
                    continue
            use = Use.__new__(Use)
            use.low, use.high, use.mode = reference.low, reference.high, reference.mode
            use.keep, use.is_foreign, use.synchronous = source, True, native.context.pageable
        # This launch may wait for another, so a wait for what came before must not cover it.
        if reference.mode & UNORDERED and native.tail is not None:
            native.tail.shared = native.tail.wanted = True
        keep.append(use)
    return keep or None


cdef inline bint is_open(TimelineBase native) except -1:
    if native.stale or native.context.fault is not None:
        return False
    if native.thread != 0 and native.thread != <unsigned long>PyThread_get_thread_ident():
        return False
    return not (native.exposed and native._capturing())


cdef dict _named_codes = {}


cdef inline int code_named(dtype) except -1:
    cdef bint hashable = type(dtype) is str or isinstance(dtype, (type, cnp.dtype))
    code = _named_codes.get(dtype) if hashable else None
    if code is None:
        code = code_of(as_array_dtype(dtype))
        if hashable and code < TYPES and len(_named_codes) < 256:
            _named_codes[dtype] = code
    return code


cdef read_shape(shape, Layout *layout):
    """Fill in a layout's shape, and give the bytes that it takes."""
    cdef tuple sizes = (shape,) if type(shape) is int else shape if type(shape) is tuple else None
    cdef int axis, overflow
    cdef bint plain = sizes is not None
    for extent in sizes or ():
        plain = plain and type(extent) is int and (
            PyLong_AsLongLongAndOverflow(extent, &overflow) >= 0)
    if not plain:
        sizes = _above.checked_shape(shape, 1)[0]
    check_rank(len(sizes))
    layout.ndim = len(sizes)
    nbytes = <object>layout.item
    for axis in range(layout.ndim):
        layout.shape[axis] = sizes[axis]
        nbytes *= sizes[axis]
    return nbytes
