# A kernel's specialisations, and the calls into a driver that commands are lowered to.

cdef struct Shape:
    unsigned grid[3]
    unsigned block[3]
    unsigned local_bytes
    size_t threads[3]   # in the whole grid


@cython.final
cdef class Specialisation:
    """A kernel's code for one key, loaded in one context."""

    cdef readonly object compiled
    cdef public object fusible      # what fusion has learnt of it
    cdef readonly object loaded     # keeps the program alive, and has the kernel's `driver`
    cdef void *function
    cdef HeldArguments held         # where the native kernel holds its arguments
    cdef frozenset atomics          # the slots of those arrays whose kind of memory must be checked
    cdef bytes key                  # set once it has been its kernel's `latest`
    cdef tuple guards
    cdef tuple limits
    cdef Preconditions preconditions
    cdef bint is_particular         # no other code for its key suits the launches that it admits
    cdef tuple sources              # the hidden globals
    cdef list seen                  # their values, when `hidden` was worked out
    cdef tuple hidden               # their slots, or None if those values need other code
    cdef uint8_t[MAX_SLOTS] modes
    cdef tuple reporters            # a report's `kernels`, or None if it has no report
    cdef int first_axis, axes       # where the slots of `Signature.steps` are, and their axes
    cdef bint is_brief
    cdef bint reduces
    cdef bint cuts                  # it writes only the first element of some short array
    cdef bint interpreted
    cdef int64_t scratch_bytes
    cdef int64_t threads
    cdef int64_t max_blocks
    cdef int64_t[3] items
    cdef int64_t[3] block
    cdef bint one_row
    cdef bint flat
    cdef bint exact
    cdef object derive              # the driver's method, if the code has derived arguments
    cdef int64_t[3] max_grid
    cdef int64_t[3] last_size       # and what `share_out` made of it
    cdef Shape last_shape
    cdef bint last_runs
    cdef uint8_t[MAX_SLOTS] cut_to  # that element's bytes, where it `cuts`

    def __init__(self, compiled, loaded, dict reductions, bint interpreted, bint is_brief,
                 bint is_particular, frozenset atomics):
        geometry = compiled.code.geometry
        self.compiled = compiled
        self.loaded = loaded
        self.function = <void *><uintptr_t>loaded.driver.handle
        self.held, self.atomics = loaded.held, atomics or None
        self.guards = tuple([tuple(guard) for guard in compiled.guards])
        self.limits = compiled.limits
        memset(self.modes, READ, MAX_SLOTS)
        for slot in compiled.writes:
            self.modes[<int>slot] = READ | WRITE if slot in compiled.reads else WRITE
        if compiled.preconditions:
            self.preconditions = Preconditions(compiled.preconditions)
        self.is_particular = is_particular
        if compiled.hidden is not None:
            self.sources, self.hidden = compiled.hidden.sources, compiled.hidden.first_slots
            self.seen = [source.value for source in self.sources]
        if compiled.report_bytes != 0:
            self.reporters, self.is_brief = ((0, compiled),), is_brief
        self.first_axis, self.axes = compiled.signature.ndim, len(compiled.signature.steps)
        self.reduces = bool(reductions)
        for slot, nbytes in reductions.items():
            self.cut_to[<int>slot] = nbytes
            self.cuts |= nbytes != 0
        self.interpreted = interpreted
        self.scratch_bytes = compiled.code.scratch_bytes
        self.threads = geometry.threads
        self.max_blocks = geometry.max_blocks
        self.items = geometry.items
        if geometry.block is not None:
            self.block = geometry.block
        self.one_row, self.flat, self.exact = geometry.one_row, geometry.flat, geometry.exact
        self.derive = loaded.driver.derive if compiled.code.derived else None
        self.max_grid = geometry.max_grid
        self.last_size[0] = -1
        self.last_shape.local_bytes = geometry.local_bytes

    cdef inline bint fits(self, Packed *packed) except -1:
        return len(self.key) == packed.key_bytes and (
            memcmp(<char *>self.key, packed.key, packed.key_bytes) == 0 and self.admits(packed))

    cdef inline bint admits(self, Packed *packed) except -1:
        """Say whether this is the code for a launch with its key, and if so add the hidden slots."""
        cdef tuple guard
        cdef int count = packed.slot_count
        for guard in self.guards:
            if look_up(guard[0], guard[1]) is not guard[2]:
                return False
        if self.sources is not None:
            if (hidden := self.hidden_slots()) is None:
                return False
            count = add_hidden(packed, hidden)
        if self.preconditions is not None and not self.preconditions.hold(packed.slots):
            return False
        packed.slot_count = count
        return True

    cpdef tuple hidden_slots(self):
        """Give the slots for the hidden globals as they are now, or None if they need other code."""
        if self.sources is None:
            return ()
        cdef list values = [look_up(source[0], source[1]) for source in self.sources]
        for index in range(len(values)):
            if values[index] is not self.seen[index]:
                hidden = self.compiled.hidden.slots(values)
                self.seen, self.hidden = values, hidden
                break
        return self.hidden

    def outdated(self):
        """Name the values that were compiled in, and have changed."""
        return [
            (id(holder), name) for holder, name, value in self.guards
            if look_up(holder, name) is not value]

    cdef inline tuple reporters_for(self, uint64_t *slots):
        if self.axes == 0:
            return self.reporters
        cdef RangedKernel ranged = RangedKernel.__new__(RangedKernel)
        ranged.compiled = self.compiled
        ranged.axes = PyBytes_FromStringAndSize(<char *>(slots + self.first_axis), 24 * self.axes)
        return ((0, ranged),)

    cdef inline bytes derived_for(self, uint64_t *slots, int count):
        if self.derive is None:
            return None
        return self.derive(PyBytes_FromStringAndSize(<char *>slots, 8 * count))

    def shape_for(self, tuple size):
        """Give the grid, the block and all the threads for a range, or None if nothing is to run."""
        cdef Packed packed
        cdef Shape shape
        packed.size[0] = packed.size[1] = packed.size[2] = 0
        take_extents(&packed, size)
        return (shape.grid, shape.block, shape.threads) if self.find_shape(&packed, &shape) else None

    cdef inline bint find_shape(self, Packed *packed, Shape *shape) noexcept:
        if memcmp(self.last_size, packed.size, sizeof(self.last_size)) != 0:
            self.last_runs = self.share_out(packed, &self.last_shape)
            self.count_threads(packed, &self.last_shape)
            self.last_size = packed.size
        shape[0] = self.last_shape
        return self.last_runs

    cdef void count_threads(self, Packed *packed, Shape *shape) noexcept:
        cdef int axis
        for axis in range(3):
            shape.threads[axis] = <size_t>shape.grid[axis] * shape.block[axis]
            if self.exact:
                shape.threads[axis] = packed.size[packed.ndim - 1 - axis] if axis < packed.ndim else 1

    cdef bint share_out(self, Packed *packed, Shape *shape) noexcept:
        """Share out the range as `Geometry` says, or say that there is nothing to run."""
        cdef int64_t[3] need
        cdef int64_t left = self.threads, blocks, room = self.max_blocks
        cdef int axis
        cdef bint empty = False
        if self.flat:
            blocks = 1
            for axis in range(packed.ndim):
                blocks *= packed.size[axis]
            shape.grid[0] = max(min(blocks, self.max_grid[0], room or blocks), 1)
            shape.block[0] = self.threads
            shape.grid[1] = shape.grid[2] = shape.block[1] = shape.block[2] = 1
            return self.reduces or blocks != 0
        for axis in range(3):
            need[axis] = packed.size[packed.ndim - 1 - axis] if axis < packed.ndim else 1
            empty |= need[axis] == 0
            if self.items[axis] != 1:
                need[axis] = (need[axis] + self.items[axis] - 1) // self.items[axis]
            shape.block[axis] = self.block[axis]
            if self.block[0] == 0:
                shape.block[axis] = 1
                while left > 1 and shape.block[axis] < need[axis] and (
                        axis < 2 or shape.block[axis] < 64):
                    shape.block[axis] <<= 1
                    left >>= 1
        if self.block[0] == 0:
            shape.block[0] *= left
        for axis in range(3):
            blocks = 1
            if not empty and self.max_grid[axis] > 1 and need[axis] > shape.block[axis]:
                blocks = (need[axis] + shape.block[axis] - 1) // shape.block[axis]
                blocks = min(blocks, self.max_grid[axis])
                if room != 0:
                    blocks = min(blocks, room)
                    room //= blocks
            shape.grid[axis] = blocks
        if self.one_row:
            shape.block[0], shape.block[1], shape.block[2] = self.threads, 1, 1
        return self.reduces or not empty


cdef inline look_up(holder, name):
    cdef PyObject *found
    if isinstance(holder, dict):
        found = PyDict_GetItemWithError(holder, name)
        return MISSING if found == NULL else <object>found
    try:
        return getattr(holder, name, MISSING)
    except ValueError:  # a closure's cell that has been emptied
        return MISSING


cdef int add_hidden(Packed *packed, tuple slots) except -1:
    """Put slots after the arguments', and count them all."""
    cdef int count = packed.slot_count
    for slot in slots:
        packed.slots[count] = slot
        count += 1
    return count


cdef void cut_ranges(Packed *packed, Specialisation code) noexcept:
    cdef Reference *reference
    cdef int index
    for index in range(packed.reference_count):
        reference = &packed.references[index]
        if code.cut_to[reference.slot] != 0:
            reference.low = reference.address
            reference.high = reference.address + code.cut_to[reference.slot]


cdef int check_atomics(Packed *packed, PackerBase packer, kernel, frozenset slots) except -1:
    cdef Reference *reference
    cdef Storage storage
    for index in range(packed.reference_count):
        reference = &packed.references[index]
        storage = (<View>reference.source).storage if reference.is_view else None
        if storage is not None and storage.kind != "device" and reference.slot in slots:
            if (error := packer._refuse_atomics(storage.kind)) is not None:
                raise packer._blame(
                    error, kernel, packed.ndim, reference.argument, <object>packed.binding)
    return 0


cdef Specialisation specialise(
    Packed *packed, PackerBase packer, kernel, list constants, Specialisation code
):
    """Find or compile the code for packed arguments, and check them against it.

    `code` is the kernel's latest, which most often fits again.
    """
    cdef Reference *reference
    cdef int index
    cdef int64_t value
    if constants or code is None or not code.fits(packed):
        packed_key = PyBytes_FromStringAndSize(<char *>packed.key, packed.key_bytes)
        key = (packed_key, packer._constant_key(constants)) if constants else packed_key
        for code in <tuple>(<dict>kernel.specialisations).get(key, ()):
            if code.admits(packed):
                break
        else:
            code = packer._specialise(kernel, key, packed_key, constants, slots_of(packed))
            if code.sources is not None:
                packed.slot_count = add_hidden(packed, code.compiled.hidden.first_slots)
        if not constants and not kernel.constants and code.is_particular:
            code.key = packed_key
            kernel.latest = code
    for index in range(packed.reference_count):
        reference = &packed.references[index]
        reference.mode |= code.modes[reference.slot]
        if reference.readonly and reference.mode & WRITE:
            error = packer._refuse_write(<object>reference.source)
            raise packer._blame(
                error, kernel, packed.ndim, reference.argument, <object>packed.binding)
    if code.atomics is not None:
        check_atomics(packed, packer, kernel, code.atomics)
    if code.cuts:
        cut_ranges(packed, code)
    for limit in code.limits:
        value = <int64_t>packed.slots[<int>limit[0]]
        if not limit[1] <= value <= limit[2]:
            raise ArgumentOverflowError(
                f"argument {limit.parameter!r} of kernel {kernel.name} is used as {limit.dtype}, "
                f"which cannot hold {value}: pass a NumPy scalar of a wider type")
    return code


cdef inline bint has_run(TimelineBase native, str call, int status) except -1:
    """Raise if a call failed, and say whether its work has ended already."""
    if status != 0 and status != RAN_INLINE:
        native.fail(call, status)
    return status == RAN_INLINE


cdef inline bint launch_natively(
    TimelineBase native, Specialisation code, Shape *shape, uint64_t *slots, int count,
    bytes derived,
) except -1:
    cdef uintptr_t[<int>OPERANDS] operands
    cdef size_t[3] local
    cdef void *extra[5]
    cdef int axis, status
    if derived is not None:
        derived = PyBytes_FromStringAndSize(<char *>slots, 8 * count) + derived
        slots, count = <uint64_t *><char *>derived, len(derived) // 8
    for axis in range(3):
        operands[OP_GRID_X + axis] = shape.grid[axis]
        operands[OP_BLOCK_X + axis] = local[axis] = shape.block[axis]
    operands[<int>OP_KERNEL] = <uintptr_t>code.function
    operands[<int>OP_LOCAL_BYTES] = shape.local_bytes
    operands[<int>OP_GRID] = <uintptr_t>&shape.grid[0]
    operands[<int>OP_LOCAL_SIZES] = <uintptr_t>&local[0]
    operands[<int>OP_GLOBAL_SIZES] = <uintptr_t>&shape.threads[0]
    operands[<int>OP_SLOTS], operands[<int>OP_BYTES] = <uintptr_t>slots, 8 * count
    extra[0], extra[1] = <void *>1, slots
    extra[2], extra[3] = <void *>2, &operands[<int>OP_BYTES]
    extra[4] = <void *>native.calls.launch_end
    operands[<int>OP_EXTRA] = <uintptr_t>&extra[0] if count != 0 else 0
    if code.held is None:
        status = run_on_queue(&native.calls, native.calls.launch, native.handle, operands)
    else:
        operands[<int>OP_QUEUE] = <uintptr_t>native.handle
        with nogil:
            status = code.held.launch(&native.calls, operands, count)
    return has_run(native, "launch", status)


cdef inline bint copy_natively(
    TimelineBase native, uintptr_t to, uintptr_t start, size_t nbytes
) except -1:
    cdef uintptr_t[<int>OPERANDS] operands
    operands[<int>OP_DESTINATION], operands[<int>OP_SOURCE] = to, start
    operands[<int>OP_BYTES] = nbytes
    return has_run(
        native, "copy", run_on_queue(&native.calls, native.calls.copy, native.handle, operands))


cdef inline bint fill_natively(
    TimelineBase native, uintptr_t to, char *element, int width, size_t count
) except -1:
    cdef uintptr_t[<int>OPERANDS] operands
    cdef uint32_t pattern = 0
    memcpy(&pattern, element, width)
    operands[<int>OP_VALUE], operands[<int>OP_VALUE_AT] = pattern, <uintptr_t>&pattern
    operands[<int>OP_DESTINATION], operands[<int>OP_COUNT] = to, count
    operands[<int>OP_BYTES] = count * width
    cdef int status = run_on_queue(&native.calls, native.calls.fills[width], native.handle, operands)
    return has_run(native, "fill32" if width == 4 else "fill16" if width == 2 else "fill8", status)


cdef class DriverCall:
    """One call that enqueues, with its arguments frozen. It holds no array."""

    cdef bint enqueue(self, TimelineBase native) except -1:
        """Make the call, and say whether its work has ended already."""
        raise NotImplementedError

    def __call__(self, TimelineBase native):
        self.enqueue(native)


@cython.final
cdef class CopyCall(DriverCall):
    cdef object destination, source
    cdef uintptr_t to, start
    cdef size_t nbytes
    cdef bint pageable

    def __init__(self, destination, source, size_t nbytes):
        self.destination, self.source, self.nbytes = destination, source, nbytes
        self.to, self.start = destination.address, source.address
        self.pageable = "pageable" in (destination.kind, source.kind)

    cdef bint enqueue(self, TimelineBase native) except -1:
        if native.calls.copy != NULL and (native.context.pageable or not self.pageable):
            return copy_natively(native, self.to, self.start, self.nbytes)
        native.driver.copy(self.destination, self.source, self.nbytes)
        return False


@cython.final
cdef class FillCall(DriverCall):
    cdef object destination
    cdef uintptr_t to
    cdef bytes pattern
    cdef size_t count

    def __init__(self, destination, bytes pattern, size_t count):
        self.destination, self.pattern, self.count = destination, pattern, count
        self.to = destination.address

    cdef bint enqueue(self, TimelineBase native) except -1:
        if native.calls.fills[len(self.pattern)] != NULL:
            return fill_natively(native, self.to, self.pattern, len(self.pattern), self.count)
        native.driver.fill(self.destination, self.pattern, self.count)
        return False


@cython.final
cdef class FetchCall(DriverCall):
    """Brings the reports of one run of a graph to the host."""

    cdef readonly list idle
    cdef tuple kernels
    cdef object new_report

    def __init__(self, tuple kernels, new_report):
        self.idle, self.kernels, self.new_report = [], kernels, new_report

    cdef bint enqueue(self, TimelineBase native) except -1:
        if not self.idle:
            self.idle.append(self.new_report())
        cdef Report report = take_report(self.idle, self.kernels)
        ended = fetch(native, report)
        native.watch(report)
        return ended


cdef bint fetch(TimelineBase native, Report report) except -1:
    cdef bint ended = False
    for call in report.fetches:
        ended = (<DriverCall>call).enqueue(native)
    return ended


@cython.final
cdef class KernelCall(DriverCall):
    cdef readonly Specialisation code
    cdef readonly tuple size
    cdef readonly bint runs
    cdef readonly bytes slots
    cdef Shape shape
    cdef dict locations

    def placed(self, dict locations):
        """Give the call with the memory behind each array's slot."""
        cdef KernelCall call = KernelCall.__new__(KernelCall)
        call.code, call.size, call.runs = self.code, self.size, self.runs
        call.slots, call.shape, call.locations = self.slots, self.shape, locations
        return call

    def moved(self, list arrays):
        """Give the call with the addresses that its arrays have now."""
        cdef KernelCall call = self.placed(None)
        call.slots = PyBytes_FromStringAndSize(<char *>self.slots, len(self.slots))
        for slot, view, _ in arrays:
            (<uint64_t *><char *>call.slots)[<int>slot] = view._storage.handle + view._offset
        return call

    cdef bint enqueue(self, TimelineBase native) except -1:
        cdef Specialisation code = self.code
        cdef Report report
        if code.reporters is None:
            return self.launch(native, None)
        cdef tuple reporters = code.reporters_for(<uint64_t *><char *>self.slots)
        if native.graph_reports is not None or native._capturing():
            return self.launch(native, native.captured_report(reporters[0][1]))
        if not code.is_brief:
            report = native.fetched_report(reporters[0][1])
        else:
            if not native.idle_reports:
                native.add_brief_reports()
            report = take_report(native.idle_reports, reporters)
        ended = self.launch(native, report)
        if report.fetches:
            ended = fetch(native, report)
        native.watch(report)
        return ended

    cdef bint launch(self, TimelineBase native, Report report) except -1:
        cdef uint64_t slots[MAX_SLOTS + 3]
        cdef int given = len(self.slots) // 8, count = given, slot
        cdef int64_t scratch = self.code.scratch_bytes
        memcpy(slots, <char *>self.slots, 8 * given)
        if scratch != 0:
            fits = scratch <= native.scratch_bytes and not native.exposed
            slots[count] = native.scratch_address if fits else <uintptr_t>native.scratch(scratch)
            count += 1
        if report is not None:
            slots[count], slots[count + 1] = report.shared, report.failure
            count += 2
        if native.calls.launch != NULL:
            derived = self.code.derived_for(slots, given)
            return launch_natively(native, self.code, &self.shape, slots, count, derived)
        locations = self.locations.copy()
        if scratch != 0:
            locations[given] = Location(slots[given], 0, "device")
        if report is not None:
            locations[count - 2], locations[count - 1] = report.locations
        pointers = self.code.compiled.code.pointers
        pointers = locations if pointers is None else pointers
        parameters = [
            Parameter(8 * slot, 8, "pointer" if slot in pointers else None) for slot in range(count)]
        launch = Launch(
            self.size, tuple(self.shape.grid), tuple(self.shape.block),
            PyBytes_FromStringAndSize(<char *>slots, 8 * count), parameters, locations,
            self.code.compiled.signature.local_size, self.shape.local_bytes)
        if self.code.interpreted:
            interruptible(native.driver.launch, self.code.loaded.driver, launch)
        elif self.code.held is None:
            native.driver.launch(self.code.loaded.driver, launch)
        else:
            with self.code.held:
                native.driver.launch(self.code.loaded.driver, launch)
        return False


cdef tuple freeze(Packed *packed, PackerBase packer, Specialisation code):
    cdef KernelCall call = KernelCall.__new__(KernelCall)
    cdef Reference *reference
    cdef View view
    cdef int index
    call.code = code
    call.runs = code.find_shape(packed, &call.shape)
    call.size = tuple([packed.size[index] for index in range(packed.ndim)])
    call.slots = PyBytes_FromStringAndSize(<char *>packed.slots, 8 * packed.slot_count)
    arrays = []
    for index in range(packed.reference_count):
        reference = &packed.references[index]
        view = packer.view(<object>reference.source)
        if packed.key[reference.key_at - 3] == REDUCTION and (
                packed.key[reference.key_at - 1] & 15 == 0 or code.cut_to[reference.slot] != 0):
            view = view._as(View, view._mode)
            view.layout.ndim = 0
        arrays.append((reference.slot, view, reference.mode))
    return call, arrays
