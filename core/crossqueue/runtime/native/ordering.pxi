# Dependency tracking by address range: an interval map from bytes to their last writer and the
# readers since. Arrays, buffers and other libraries' memory are all ordered by this one map.

cpdef enum Mode:
    READ = 1
    WRITE = 2
    DISCARD = 4
    UNORDERED = 8
    ASSUMED = 16    # nobody said that it is written, but the code cannot be seen

cdef enum:
    MAX_PIECES = 64     # more ranges than this within one command's are tracked as one
    FIRST_SWEEP = 512
    CACHE_BITS = 8

cdef enum Standing:     # of the commands that are pending on some memory
    IDLE
    ON_QUEUE            # all are of the in-order queue that asks, and issued
    HELD_ON_QUEUE
    IN_FLIGHT
    HELD_ELSEWHERE

cdef extern from "search.h":
    ctypedef int (*comparison "__compar_fn_t")(const void *, const void *) noexcept
    void *tsearch(const void *key, void **root, comparison compare)
    void *tfind(const void *key, void **root, comparison compare)
    void *tdelete(const void *key, void **root, comparison compare)


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Segment:
    """Bytes with one history."""

    cdef uintptr_t low
    cdef uintptr_t high
    cdef Submission writer
    cdef PendingSet readers
    cdef PendingSet former  # the commands of an array that was dropped, if any, until the next write

    cdef bint is_idle(self) except -1:
        if not (is_over(self.writer) and is_over(self.readers.last)):
            return False
        if self.readers.others is not None:
            for reader in self.readers.others:
                if not is_over(<Submission>reader):
                    return False
        if self.former is not None and not self.former.have_ended():
            return False
        self.former = None
        return True

    cdef int recycle(self) except -1:
        """Make its history that of a former owner."""
        if self.writer is not None and self.writer.state != DONE:
            self.add_former(self.writer)
        if self.readers.last is not None:
            for reader in self.readers.members():
                if (<Submission>reader).state != DONE:
                    self.add_former(<Submission>reader)
        self.writer = self.readers.last = self.readers.others = None
        return 0

    cdef int add_former(self, Submission submission) except -1:
        if self.former is None:
            self.former = PendingSet.__new__(PendingSet)
        return self.former.add(submission)


cdef int compare_segments(const void *first, const void *second) noexcept:
    """Ranges that overlap compare equal, so a search finds some segment within a range."""
    if (<Segment>first).high <= (<Segment>second).low:
        return -1
    return (<Segment>first).low >= (<Segment>second).high


@cython.final
cdef class Hazards:
    """What a command must follow."""

    cdef readonly list after        # it inherits the failures of these
    cdef readonly list unrelated    # and only waits for these
    cdef TimelineBase own           # its native queue, whose order comes free
    cdef uint64_t order             # its in-order queue, if it will take the doubts of the last there

    def __init__(self):
        self.after, self.unrelated = [], []

    cdef inline int follow(self, Submission earlier) except -1:
        if earlier is None or (earlier.causes is None and self.comes_free(earlier)):
            return 0
        return self.add(earlier)

    cdef inline bint comes_free(self, Submission earlier) noexcept:
        return earlier.state == DONE or (
            earlier.state == ISSUED and earlier.native is self.own and (
                not is_suspect(earlier) or 0 != earlier.order == self.order))

    cdef int add(self, Submission earlier) except -1:
        if earlier.tainted() or not self.comes_free(earlier):
            if not self.after or self.after[-1] is not earlier:
                self.after.append(earlier)
        return 0

    cdef inline int wait_for(self, Submission earlier) except -1:
        if earlier is not None and earlier.state != DONE and (
                earlier.state != ISSUED or earlier.native is not self.own):
            self.unrelated.append(earlier)
        return 0

    cdef inline int meet(self, Segment segment, int mode) except -1:
        if segment.former is not None or mode & UNORDERED:
            self.meet_beginning(segment, mode)
            if mode & UNORDERED:
                return 0
        self.follow(segment.writer)
        if mode & WRITE and segment.readers.last is not None:
            self.meet_readers(segment.readers)
        return 0

    cdef int meet_readers(self, PendingSet readers) except -1:
        if readers.others is not None:
            for reader in readers.others:
                self.follow(<Submission>reader)
        return self.follow(readers.last)

    cdef int meet_beginning(self, Segment segment, int mode) except -1:
        """Even an unordered use waits for a dropped array's commands, and for first contents."""
        if segment.former is not None:
            for each in segment.former.members():
                self.wait_for(<Submission>each)
        if mode & UNORDERED and segment.writer is not None and segment.writer.initialises:
            self.wait_for(segment.writer)
        return 0


cdef Segment _probe = Segment.__new__(Segment)


@cython.final
cdef class AccessMap:
    """Disjoint segments in the C library's balanced tree, which owns a reference to each."""

    cdef void *root
    cdef Py_ssize_t count
    cdef Py_ssize_t sweep_at
    cdef void *cache[1 << CACHE_BITS]   # segments by their first address

    def __dealloc__(self):
        while self.root != NULL:
            self.remove(<Segment>(<void **>self.root)[0])

    cdef inline void **cached(self, uintptr_t low) noexcept:
        return &self.cache[(<uint64_t>low * 0x9E3779B97F4A7C15ULL) >> (64 - CACHE_BITS)]

    cdef inline void *search(self, uintptr_t low, uintptr_t high) noexcept:
        _probe.low, _probe.high = low, high
        cdef void **node = <void **>tfind(<void *>_probe, &self.root, compare_segments)
        return NULL if node == NULL else node[0]

    cdef inline void *exact(self, uintptr_t low, uintptr_t high) noexcept:
        """Give the segment of just this range, which most commands find."""
        cdef void **entry = self.cached(low)
        cdef void *found = entry[0]
        if found == NULL or (<Segment>found).low != low:
            found = self.search(low, high)
            if found == NULL or (<Segment>found).low != low:
                return NULL
            entry[0] = found
        return found if (<Segment>found).high == high else NULL

    cdef Segment insert(self, uintptr_t low, uintptr_t high):
        cdef Segment segment = Segment.__new__(Segment)
        segment.low, segment.high = low, high
        segment.readers = PendingSet.__new__(PendingSet)
        if tsearch(<void *>segment, &self.root, compare_segments) == NULL:
            raise MemoryError()
        Py_INCREF(segment)
        self.count += 1
        return segment

    cdef void remove(self, Segment segment) noexcept:
        if self.cached(segment.low)[0] == <void *>segment:
            self.cached(segment.low)[0] = NULL
        tdelete(<void *>segment, &self.root, compare_segments)
        self.count -= 1
        Py_XDECREF(<PyObject *>segment)

    cdef list collect(self, uintptr_t low, uintptr_t high, list found):
        """Add the segments that meet a range, in order. It recurses as deep as the tree is."""
        cdef void *some
        while low < high and (some := self.search(low, high)) != NULL:
            self.collect(low, (<Segment>some).low, found)
            found.append(<Segment>some)
            low = (<Segment>some).high
        return found

    cdef list live(self, uintptr_t low, uintptr_t high):
        """List a range's segments, and remove those that have nothing to tell."""
        cdef Segment segment
        cdef list found = []
        for segment in self.collect(low, high, []):
            if segment.is_idle():
                self.remove(segment)
            else:
                found.append(segment)
        return found

    cdef list pieces(self, uintptr_t low, uintptr_t high):
        """As `live`, but merge a crowd, which each later command would have to go through too."""
        cdef list found = self.live(low, high)
        if len(found) <= MAX_PIECES:
            return found
        cdef PendingSet writers = PendingSet.__new__(PendingSet)
        cdef PendingSet readers = PendingSet.__new__(PendingSet)
        cdef PendingSet former = PendingSet.__new__(PendingSet)
        cdef Segment segment
        for segment in found[1:-1]:
            if not is_over(segment.writer):
                writers.add(segment.writer)
            for reader in segment.readers.listed():
                readers.add(<Submission>reader)
            for each in [] if segment.former is None else segment.former.listed():
                former.add(<Submission>each)
            self.remove(segment)
        segment = self.insert((<Segment>found[1]).low, (<Segment>found[-2]).high)
        segment.writer = join_of(writers.listed())
        segment.readers = readers
        segment.former = None if former.last is None else former
        return [found[0], segment, found[-1]]

    cdef int split(self, uintptr_t address) except -1:
        cdef void *found = self.search(address, address + 1)
        if found == NULL or (<Segment>found).low == address:
            return 0
        cdef Segment left = <Segment>found
        cdef uintptr_t high = left.high
        left.high = address
        cdef Segment right = self.insert(address, high)
        right.writer, right.readers = left.writer, left.readers.copy()
        right.former = None if left.former is None else left.former.copy()
        return 0

    cdef inline int find(self, uintptr_t low, uintptr_t high, int mode, Hazards hazards) except -1:
        if low == high:
            return 0
        cdef void *segment = self.exact(low, high)
        if segment != NULL:
            return hazards.meet(<Segment>segment, mode)
        return self.find_in_pieces(low, high, mode, hazards)

    cdef int find_in_pieces(
        self, uintptr_t low, uintptr_t high, int mode, Hazards hazards
    ) except -1:
        if self.search(low, high) != NULL:
            for piece in self.pieces(low, high):
                hazards.meet(<Segment>piece, mode)
        return 0

    cdef inline int note(
        self, uintptr_t low, uintptr_t high, int mode, Submission submission
    ) except -1:
        """Enter an access. The submission must follow all that `find` gave for it."""
        if low == high or mode & UNORDERED:
            return 0
        cdef void *segment = self.exact(low, high)
        if segment == NULL:
            return self.note_in_pieces(low, high, mode, submission)
        return note_access(<Segment>segment, mode, submission)

    cdef int note_in_pieces(
        self, uintptr_t low, uintptr_t high, int mode, Submission submission
    ) except -1:
        cdef Segment segment, previous = None
        if self.count > self.sweep_at:
            self.sweep_at = 2 * len(self.live(0, UINTPTR_MAX)) + FIRST_SWEEP
        if self.search(low, high) == NULL:
            return note_access(self.insert(low, high), mode, submission)
        self.split(low)
        self.split(high)
        for segment in self.collect(low, high, []):
            if mode & WRITE:
                self.remove(segment)
                continue
            if low < segment.low:
                previous = self.add_reader(previous, self.insert(low, segment.low), submission)
            low = segment.high
            previous = self.add_reader(previous, segment, submission)
        if mode & WRITE:
            note_access(self.insert(low, high), mode, submission)
        elif low < high:
            self.add_reader(previous, self.insert(low, high), submission)
        return 0

    cdef Segment add_reader(self, Segment previous, Segment segment, Submission submission):
        """Note a read, and join the segment to the one before if their histories now agree."""
        note_access(segment, READ, submission)
        if is_over(segment.writer):
            segment.writer = None
        if previous is None or previous.writer is not segment.writer or (
                previous.former is not None or segment.former is not None
                or previous.readers.others is not None or segment.readers.others is not None):
            return segment
        self.remove(segment)
        previous.high = segment.high
        return previous

    cdef Standing standing(self, uintptr_t low, uintptr_t high, uint64_t order) except *:
        cdef Submission each
        cdef Segment segment
        cdef bint pending = False, held = False, elsewhere = False
        if low == high or self.search(low, high) == NULL:
            return IDLE
        for segment in self.pieces(low, high):
            former = [] if segment.former is None else segment.former.members()
            for each in [segment.writer, *segment.readers.members(), *former]:
                if each is not None and each.state != DONE:
                    pending = True
                    held |= each.state == HELD
                    elsewhere |= order == 0 or each.order != order
        if not pending:
            return IDLE
        if elsewhere:
            return HELD_ELSEWHERE if held else IN_FLIGHT
        return HELD_ON_QUEUE if held else ON_QUEUE

    cdef int recycle(self, uintptr_t low, uintptr_t high) except -1:
        cdef void *some
        cdef Segment segment
        while low < high and (some := self.search(low, high)) != NULL:
            segment = <Segment>some
            self.recycle(low, segment.low)
            low = segment.high
            segment.recycle()
            if segment.is_idle():
                self.remove(segment)
        return 0

    cpdef int forget(self, uintptr_t low, uintptr_t high) except -1:
        """Say that memory has been dropped: its next owner waits, but inherits no failure."""
        begin_update()
        try:
            self.recycle(low, high)
        finally:
            end_update()
        while _dropped and not _updating:
            _dropped.pop()
        return 0

    def sweep(self):
        """Let go of the submissions that have ended."""
        begin_update()
        try:
            self.live(0, UINTPTR_MAX)
        finally:
            end_update()
        catch_up()

    def hazards(self, Use use, int mode=0):
        """Give what a use would have to follow now, in its own mode or another."""
        cdef Hazards found = Hazards()
        begin_update()
        try:
            self.find(use.low, use.high, mode or use.mode, found)
        finally:
            end_update()
        catch_up()
        return found

    def enter(self, Submission submission, uses):
        """Enter a held submission, and give the hazards of each of its uses."""
        cdef Use use
        cdef list found = [Hazards() for _ in uses]
        begin_update()
        try:
            for index, use in enumerate(uses):
                self.find(use.low, use.high, use.mode, found[index])
                submission.held_bytes += use.newly_held_bytes()
            for use in uses:
                self.note(use.low, use.high, use.mode, submission)
        finally:
            end_update()
        catch_up()
        return found


cdef inline int note_access(Segment segment, int mode, Submission submission) except -1:
    if not mode & WRITE:
        return segment.readers.add(submission)
    segment.writer = submission
    segment.former = None
    if segment.readers.last is not None:
        segment.readers.last = segment.readers.others = None
    return 0


cdef AccessMap _accesses = AccessMap()
accesses = _accesses
