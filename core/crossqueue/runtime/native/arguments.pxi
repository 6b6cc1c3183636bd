# A launch's arguments as slots (see `compiler.signature`), and as the key of its specialisation.

cdef enum:
    MAX_ARGUMENTS = 256
    MAX_DEPTH = 8
    MAX_UPLOADED = 16   # elements of an array that is copied to a device that cannot reach it

# A key is a header of KEY_HEADER bytes, then 4 bytes an argument, the first of them a tag.
# `commands.signatures` turns it into a signature.
cpdef enum Tag:
    KEY_HEADER = 24
    WEAK = 0
    STRONG = 1
    ARRAY = 2
    CONSTANT = 3
    TUPLE = 4
    REDUCTION = 5   # Its dtype, its `ndim` and 16 times its operation's number, and its traits.
    RECORDS = 6     # An array of them. The next 4 bytes are its dtype's code.
    AXIS = 7        # These come first, if `Signature.steps` has any.
    KEYWORDS = 8    # This comes last, and has a `Binding`'s number.
    TILED = 2       # In the header, where an ND-range has 1. Bytes then give the tile's shape.

cpdef enum Trait:
    CONTIGUOUS = 1
    ROWS = 2
    ALIGNED = 4
    OVERLAPS = 8
    CUT = 16        # of a reduction
    IDENTITY = 32   # of a reduction. The next 4 bytes count its slots.
    # In a tile kernel, an array's traits have this times one more than its dense axis, and its
    # `ndim` has this added if it is boxed.
    FOR_TILES = 16

cdef struct Reference:
    PyObject *source    # a View, or an array that was read in place
    PyObject *replica   # of a buffer's view
    PyObject *producer  # of an array that was read through DLPack's exchange interface
    uintptr_t address
    uintptr_t low
    uintptr_t high
    uintptr_t stream
    int mode
    int slot
    int key_at
    int argument
    bint is_view
    bint readonly

cdef struct Packed:
    uint64_t slots[MAX_SLOTS + 3]
    uint8_t key[KEY_HEADER + 4 * MAX_ARGUMENTS]
    Reference references[MAX_ARGUMENTS + 1]     # One is filled in before the limit is checked.
    int slot_count
    int key_bytes
    int reference_count
    int argument        # the one being packed
    PyObject *binding   # or None, for a launch without keywords
    int ndim
    int64_t size[3]
    int64_t local[3]
    bint grouped
    bint tiled
    bint small
    bint ordered        # no other library's array is on another stream
    bint synchronous    # the call must wait, since some memory's owner cannot be made to
    PyObject *producer  # the last one that was asked for its stream on the device, and its answer
    uintptr_t stream
    bint plain          # all the memory is from the context's own pool, and is ordered


cdef class PackerBase:
    """Packs and specialises kernels' arguments for one context. `commands.specialise` completes it."""

    cdef public DeviceContextBase _device_context
    cdef TimelineBase first         # a queue's first native queue
    cdef public uint64_t _order     # 0 unless it is an in-order queue
    cdef public bint _peeks         # it launches nothing, so deferred commands stay deferred

    cdef inline bint is_on(self, uintptr_t stream) noexcept:
        return self._order != 0 and self.first.exposed and (
            stream == <uintptr_t>self.first.handle or stream == self.first.alias)

    def _view(self, value):
        """See an array of any library in place."""
        return self.view(value)

    cdef View view(self, value):
        if isinstance(value, View):
            return <View>value
        if type(value) is cnp.ndarray:
            return view_of_ndarray(<cnp.ndarray>value)
        if type(value) is Marked:
            return self.view((<Marked>value)._array)._as(View, (<Marked>value)._mode)
        cdef View view = view_by_exchange(value)
        if view is None:
            return self._import(value)
        if not self._device_context.pageable:
            note_if_pinned(view, value)
        return view

    def _prepare(self, size, kernel, tuple arguments, Binding binding):
        """Give a launch's call, and the slot, the view and the mode of each of its arrays."""
        cdef Packed packed
        cdef list extras = [], constants = []
        pack(&packed, self, size, kernel, kernel.constants, arguments, binding, extras, constants)
        return freeze(&packed, self, specialise(&packed, self, kernel, constants, None))

    def _pack(self, size, kernel, tuple arguments, dict keywords=None):
        """Give the key, the constants and the slots of a launch, and compile nothing."""
        cdef Packed packed
        cdef list constants = []
        cdef Binding binding = None
        if keywords:
            binding = binding_of(self, size, kernel, len(arguments), tuple(keywords))
            given = (*arguments, *keywords.values())
            arguments = binding.arranged(PySequence_Fast_ITEMS(given), len(arguments))
        pack(&packed, self, size, kernel, kernel.constants, arguments, binding, [], constants)
        key = PyBytes_FromStringAndSize(<char *>packed.key, packed.key_bytes)
        return key, constants, slots_of(&packed)


cdef list slots_of(Packed *packed):
    return [packed.slots[slot] for slot in range(packed.slot_count)]


cdef extern from *:
    int __builtin_ctz(unsigned) nogil

cdef dict _operations = {name: number for number, name in enumerate(OPERATIONS + SEARCHES)}
cdef int _named = len(OPERATIONS), _longest_result = MAX_RESULT_LENGTH, _most_results = MAX_RESULTS

# What `pack_array` packs.
cdef enum:
    WHOLE = -1
    RESULT = 0          # of a reduction, which may be a small array
    FIRST_ELEMENT = 1   # the result of one that is always a number


cdef inline int add_key(Packed *packed, int tag, int first, int second, int third) except -1:
    if packed.key_bytes == KEY_HEADER + 4 * MAX_ARGUMENTS:
        raise ArgumentError(f"a kernel takes at most {MAX_ARGUMENTS} arguments, in tuples or not")
    cdef uint8_t *entry = packed.key + packed.key_bytes
    entry[0], entry[1], entry[2], entry[3] = tag, first, second, third
    packed.key_bytes += 4
    return 0


cdef inline int add_word(Packed *packed, uint32_t word) except -1:
    return add_key(packed, word & 255, word >> 8 & 255, word >> 16 & 255, word >> 24)


cdef inline uint64_t *add_slots(Packed *packed, int count) except NULL:
    if packed.slot_count + count > MAX_SLOTS:
        raise ArgumentError(
            f"the arguments take more than {MAX_SLOTS * 8} bytes: an array takes 8, and 16 more "
            "a dimension. Pass fewer, or put scalars in an array")
    packed.slot_count += count
    return packed.slots + packed.slot_count - count


cdef inline uint64_t stride_bits(Layout *layout) noexcept:
    cdef uint64_t bits = 0
    cdef int axis
    for axis in range(layout.ndim):
        if layout.shape[axis] > 1:
            bits |= layout.strides[axis]
    return bits


cdef inline int grain_of(Layout *layout, uintptr_t address) noexcept:
    return 1 << __builtin_ctz(<unsigned>(address | stride_bits(layout) | layout.item | 16))


cdef inline bint is_aligned(Layout *layout, uintptr_t address) noexcept:
    """Say whether a kernel can take the elements. Records may lie anywhere."""
    return layout.code >= TYPES or not (
        address & (word_bytes(layout.code) - 1) or stride_bits(layout) & (layout.item - 1))


cdef int find_form(Layout *layout, uintptr_t address, Form *form) except -1:
    cdef int ndim = layout.ndim, axis, traits = 0
    cdef int64_t item = layout.item, low, high, stride, dense = item
    cdef int unit = item if layout.code < TYPES else grain_of(layout, address)
    cdef uint64_t outer = address
    cdef bint filled = find_span(layout, &low, &high)
    form.address, form.grain = 0, unit
    form.small = high - low < 1LL << 31
    if is_contiguous(layout):
        traits = CONTIGUOUS
    elif layout.strides[ndim - 1] == item or layout.shape[ndim - 1] == 1:
        traits = ROWS
    for axis in range(ndim - 1, -1, -1):
        stride = layout.strides[axis]
        if traits == CONTIGUOUS or (traits == ROWS and axis == ndim - 1):
            stride = dense
            dense *= max(layout.shape[axis], 1)
        form.steps[axis] = stride >> __builtin_ctz(unit)
        if axis < ndim - 1:
            outer |= stride
        if layout.shape[axis] >= 1LL << 31:
            form.small = False
    if filled and not is_aligned(layout, address):
        raise ArgumentError(
            f"the array's elements are not aligned to their {item} bytes: pass a copy of it")
    form.traits = traits | ALIGNED if traits != 0 and outer % 16 == 0 else traits
    form.address, form.low, form.high = address, address + low, address + high
    return 0


cdef inline int add_array(Packed *packed, Layout *layout, Form *form, Reference *reference) except -1:
    cdef int ndim = layout.ndim, axis
    add_reference_at(packed, form, reference)
    cdef uint64_t *slots = add_slots(packed, 1 + 2 * ndim)
    slots[0] = form.address
    for axis in range(ndim):
        slots[1 + axis] = layout.shape[axis]
        slots[1 + ndim + axis] = form.steps[axis]
    if layout.code < TYPES:
        if packed.tiled:
            return add_key_for_tiles(packed, layout, form)
        return add_key(packed, ARRAY, layout.code, ndim, form.traits)
    add_key(packed, RECORDS, form.grain, ndim, form.traits)
    return add_word(packed, layout.code)


cdef int add_key_for_tiles(Packed *packed, Layout *layout, Form *form) except -1:
    """Add `ArrayType.dense_axis` and `ArrayType.boxed`."""
    cdef int ndim = layout.ndim, dense = -1, axis
    cdef int64_t span
    for axis in range(ndim):
        if form.steps[axis] == 1 and (dense < 0 or layout.shape[axis] > 1):
            dense = axis
    cdef bint boxed = dense >= 0 and form.address % 16 == 0
    for axis in range(ndim):
        boxed &= 0 < layout.shape[axis] <= 1 << 30
        if axis == dense or layout.shape[axis] > 1:
            span = (layout.shape[axis] if axis == dense else form.steps[axis]) * layout.item
            boxed &= 0 < span < 1LL << 40 and span % 16 == 0
    return add_key(
        packed, ARRAY, layout.code, ndim + FOR_TILES * boxed, form.traits + FOR_TILES * (dense + 1))


cdef inline void add_reference_at(Packed *packed, Form *form, Reference *reference) noexcept:
    reference.slot = packed.slot_count
    reference.key_at = packed.key_bytes + 3
    reference.argument = packed.argument
    reference.address, reference.low, reference.high = form.address, form.low, form.high
    packed.small &= form.small
    packed.reference_count += 1


cdef int pack_array(
    Packed *packed, Layout *layout, uintptr_t address, Reference *reference, int role
) except -1:
    """Add an array, or the result of a reduction."""
    cdef Form form
    if role == WHOLE:
        find_form(layout, address, &form)
        return add_array(packed, layout, &form, reference)
    return pack_result(packed, layout, address, reference, role)


cdef int pack_result(
    Packed *packed, Layout *layout, uintptr_t address, Reference *reference, int role
) except -1:
    """The range is all that a kernel might write. `specialise` cuts it to what this one does."""
    cdef Form form
    cdef Layout first
    cdef int axis, ndim = layout.ndim, traits = 0
    if layout.code >= TYPES:
        raise ArgumentError("a reduction's result is a number, not a record: pass out[field]")
    if (ndim > 1 and role == FIRST_ELEMENT) or (ndim == 1 and layout.shape[0] == 0):
        raise ArgumentError(
            "a reduction's result goes to out[0], so `out` needs one dimension and an element")
    if ndim > 1:
        check_results(layout)
    elif ndim == 0 or layout.shape[0] == 1 or role == FIRST_ELEMENT:
        ndim = 0
    elif layout.shape[0] > _longest_result or not is_aligned(layout, address):
        ndim, traits = 0, CUT
    first.code, first.item, first.ndim = layout.code, layout.item, 0
    find_form(layout if ndim else &first, address, &form)
    form.small = True
    add_reference_at(packed, &form, reference)
    cdef uint64_t *slots = add_slots(packed, 1 + 2 * ndim)
    slots[0] = address
    for axis in range(ndim):
        slots[1 + axis] = layout.shape[axis]
        slots[1 + ndim + axis] = form.steps[axis]
    return add_key(packed, REDUCTION, layout.code, ndim, traits)


cdef int check_results(Layout *layout) except -1:
    cdef int64_t count = 1
    for axis in range(layout.ndim):
        count *= layout.shape[axis] if layout.shape[axis] <= _longest_result else 0
    if not 0 < count <= _most_results:
        shape = tuple([layout.shape[axis] for axis in range(layout.ndim)])
        raise ArgumentError(
            f"a reduction's `out` has 1 to {_most_results} elements, and up to {_longest_result} "
            f"along an axis, unlike one of shape {shape}: pass a part of it, or use atomics")
    return 0


cdef int pack_reduction(
    Packed *packed, PackerBase packer, reduction, list extras, list constants
) except -1:
    """A function has the number after the names', and is a constant. An index has its own entry."""
    cdef int key_at = packed.key_bytes, slot = packed.slot_count, operation = len(_operations)
    op = reduction.op
    if type(op) is str:
        operation = _operations[op]
        if operation >= _named:
            pack_memory(packed, packer, reduction.out[0], extras, FIRST_ELEMENT)
            packed.key[key_at + 2] |= operation << 4
            return pack_memory(packed, packer, reduction.out[1], extras, FIRST_ELEMENT)
    else:
        constants.append(op)
    pack_memory(packed, packer, reduction.out, extras, RESULT)
    cdef int ndim = packed.key[key_at + 2]
    packed.key[key_at + 2] |= operation << 4
    if operation < _named and reduction.identity is None:
        return 0
    shape = tuple([packed.slots[slot + 1 + axis] for axis in range(ndim)])
    shape = shape or tuple(packer.view(reduction.out).shape)
    identity = reduction.identity
    if identity is not None and type(identity) not in (int, float):
        identity = packer._on_host(identity)
    cdef list words = identity_slots(op, identity, dtype_of(packed.key[key_at + 1]), shape)
    if packed.key[key_at + 3] & CUT and np.ndim(identity):
        raise ArgumentError(
            f"a reduction's `out` for arrays is aligned, and has up to {_longest_result} elements "
            f"along an axis, unlike this one of shape {shape}: pass a part of it, or use atomics")
    for word in words:
        add_slots(packed, 1)[0] = word
    packed.key[key_at + 3] |= IDENTITY
    return add_word(packed, len(words))


cdef inline void start_references(Packed *packed) noexcept:
    packed.reference_count = 0
    packed.ordered = packed.plain = True
    packed.synchronous = False
    packed.producer = NULL


cdef int pack_memory(
    Packed *packed, PackerBase packer, value, list extras, int role
) except -1:
    cdef DeviceContextBase context = packer._device_context
    cdef Reference *reference = &packed.references[packed.reference_count]
    cdef Layout layout
    cdef DLTensor tensor
    cdef Producer producer
    reference.source = <PyObject *>value
    reference.replica = reference.producer = NULL
    reference.is_view = reference.readonly = False
    reference.mode = 0
    if type(value) is cnp.ndarray:
        if context.pageable:
            packed.synchronous, packed.plain = True, False
            read_ndarray(<cnp.ndarray>value, &layout)
            reference.readonly = not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>value)
            return pack_array(
                packed, &layout, <uintptr_t>cnp.PyArray_DATA(<cnp.ndarray>value),
                reference, role)
    elif not isinstance(value, View) and (producer := producer_of(value)) is not None:
        producer.read(value, &tensor)
        if tensor.device.type == context.dlpack_type and tensor.device.id == context.dlpack_id and (
                context.trusted is None or type(value) in context.trusted):
            packed.plain = False
            reference.producer = <PyObject *>producer
            if packed.producer != reference.producer:
                packed.producer, packed.stream = reference.producer, producer.stream_of(&tensor)
            reference.stream = packed.stream
            if tensor.device.type == DL_CPU:
                packed.synchronous = True
            elif not packer.is_on(reference.stream):
                packed.ordered = False
            read_tensor(&tensor, &layout)
            return pack_array(
                packed, &layout, <uintptr_t>tensor.data + tensor.byte_offset, reference, role)
    cdef View view = packer.view(value)
    if view is not value:
        if not context.pageable and role == WHOLE and is_tiny_on_host(view):
            view = packer._upload(view)
        extras.append(view)
    return pack_view(packed, packer, view, extras, role)


cdef inline bint is_tiny_on_host(View view) except -1:
    cdef Storage storage = view.storage
    return storage is not None and storage.context is None and view._mode in (0, READ) and (
        storage.device is None or storage.device[0] == DL_CPU) and view.size <= MAX_UPLOADED


cdef inline int pack_view(
    Packed *packed, PackerBase packer, View view, list extras, int role
) except -1:
    cdef Reference *reference = refer_to(packed, packer, view, extras)
    if role != WHOLE:
        return pack_array(packed, &view.layout, reference.address, reference, role)
    if view.form.address != reference.address or reference.address == 0:
        find_form(&view.layout, reference.address, &view.form)
    return add_array(packed, &view.layout, &view.form, reference)


cdef inline Reference *refer_to(
    Packed *packed, PackerBase packer, View view, list extras
) except NULL:
    """Fill in the next reference, but for its range."""
    cdef Reference *reference = &packed.references[packed.reference_count]
    reference.source = <PyObject *>view
    reference.replica = reference.producer = NULL
    reference.is_view = True
    reference.mode = view._mode
    if not packer._peeks:
        settle(view.storage)
    if view.storage is None or view.storage.block is None or view._mode != 0 or (
            view.storage.context is not packer._device_context):
        refer_to_other(packed, packer, view, reference, extras)
    else:
        reference.readonly = view._is_snapshot
        reference.address = view.storage.handle + view._offset
    return reference


cdef int refer_to_other(
    Packed *packed, PackerBase packer, View view, Reference *reference, list extras
) except -1:
    cdef Storage storage = view.storage
    cdef Replica replica
    packed.plain = False
    if storage is None:
        replica = view._buffer._find(packer._device_context)
        if replica is None:
            replica = view._buffer.replica(packer._device_context)
        extras.append(replica)
        storage = replica.storage
        reference.replica = <PyObject *>replica
        reference.readonly = view._buffer.readonly
    else:
        reference.readonly = storage.readonly
        if not surely_reaches(packer._device_context, storage):
            packer._device_context.check_reach(view)
        if not view._mode & UNORDERED:
            packed.synchronous |= storage.synchronous
            if storage.stream is not None and not packer.is_on(storage.stream):
                packed.ordered = False
    reference.readonly |= view._mode == READ or view._is_snapshot
    reference.address = storage.handle + view._offset
    return 0


cdef inline bint surely_reaches(DeviceContextBase context, Storage storage) except -1:
    """Tell the plain cases, which need not ask the context."""
    if storage is None or storage.context is context:
        return True
    if storage.context is not None:
        return False
    if storage.device is None:
        return context.pageable
    return storage.device[0] == context.dlpack_type and storage.device[1] == context.dlpack_id and (
        context.trusted is None or storage.checked_in == context.number)


cdef int pack_value(
    Packed *packed, PackerBase packer, value, list extras, list constants, int depth
) except -1:
    cdef int overflow = 0, code
    cdef double[2] parts
    cdef uint64_t *slots
    if type(value) is cnp.ndarray:
        pack_memory(packed, packer, value, extras, WHOLE)
    elif type(value) is float:
        parts[0] = value
        memcpy(add_slots(packed, 1), parts, 8)
        add_key(packed, WEAK, FLOAT64, 0, 0)
    elif type(value) is int:
        add_slots(packed, 1)[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            raise ArgumentOverflowError(
                "the int does not fit 64 signed bits: pass np.uint64(value), or a float")
        add_key(packed, WEAK, INT64, 0, 0)
    elif isinstance(value, View):
        pack_view(packed, packer, <View>value, extras, WHOLE)
    elif type(value) is bool:
        add_slots(packed, 1)[0] = value is True
        add_key(packed, WEAK, BOOL, 0, 0)
    elif producer_known(value):
        pack_memory(packed, packer, value, extras, WHOLE)
    elif isinstance(value, cnp.generic):
        code = code_of(value.dtype)
        if code >= TYPES:
            return pack_record(packed, packer, value, code, extras, constants)
        slots = add_slots(packed, 2 if code == COMPLEX128 else 1)
        slots[0] = 0
        if code == BFLOAT16:
            slots[0] = int(value.view(np.uint16))
        elif code == FLOAT8_E4M3 or code == FLOAT8_E5M2:
            slots[0] = int(value.view(np.uint8))
        else:
            cnp.PyArray_ScalarAsCtype(value, slots)
        add_key(packed, STRONG, code, 0, 0)
    elif isinstance(value, tuple):
        add_tuple(
            packed, type(value) if hasattr(value, "_fields") else tuple, len(value), constants, depth)
        for item in tuple.__iter__(value):
            pack_value(packed, packer, item, extras, constants, depth + 1)
    elif type(value) is Reduction:
        pack_reduction(packed, packer, value, extras, constants)
    elif value is None:
        add_key(packed, CONSTANT, 0, 0, 0)
        constants.append(None)
    elif isinstance(value, complex):
        parts[0], parts[1] = value.real, value.imag
        memcpy(add_slots(packed, 2), parts, 16)
        add_key(packed, WEAK, COMPLEX128, 0, 0)
    elif isinstance(value, (int, float)):
        plain = int(value) if isinstance(value, int) else float(value)
        pack_value(packed, packer, plain, extras, constants, depth)
    elif (names := dataclass_fields(type(value))) is not None:
        add_tuple(packed, type(value), len(names), constants, depth)
        for name in <tuple>names:
            pack_field(packed, packer, value, name, extras, constants, depth + 1)
    else:
        pack_memory(packed, packer, value, extras, WHOLE)
    return 0


cdef inline int add_tuple(Packed *packed, cls, Py_ssize_t count, list constants, int depth) except -1:
    if depth == MAX_DEPTH or count >= MAX_ARGUMENTS:
        raise ArgumentError(
            f"a tuple or a dataclass has fewer than {MAX_ARGUMENTS} items, nested at most "
            f"{MAX_DEPTH} deep")
    constants.append(cls)
    return add_key(packed, TUPLE, count, 0, 0)


cdef int pack_field(
    Packed *packed, PackerBase packer, holder, name, list extras, list constants, int depth
) except -1:
    value = getattr(holder, name, MISSING)
    if value is MISSING:
        raise ArgumentError(f"its field {name!r} has no value: assign it before the launch")
    extras.append(value)    # Another thread may assign the field meanwhile.
    try:
        return pack_value(packed, packer, value, extras, constants, depth)
    except ArgumentError as error:
        raise type(error)(f"field {name!r}: {error}") from error.__cause__


cdef int pack_record(
    Packed *packed, PackerBase packer, value, int code, list extras, list constants
) except -1:
    cdef list numbers = numbers_of(value)
    if len(numbers) >= MAX_ARGUMENTS:
        raise ArgumentError(
            f"a structured scalar holds fewer than {MAX_ARGUMENTS} numbers, and this one has "
            f"{len(numbers)}: pass it in an array")
    add_tuple(packed, dtype_of(code), len(numbers), constants, 0)
    for number in numbers:
        pack_value(packed, packer, number, extras, constants, 0)
    return 0


cdef inline bint producer_known(value) except -1:
    return PyDict_GetItemWithError(_producers, type(value)) != NULL


cdef int pack(
    Packed *packed, PackerBase packer, size, kernel, marked, tuple arguments, Binding binding,
    list extras, list constants
) except -1:
    """Fill in `packed`. It borrows from `arguments` and from what this adds to `extras`.

    `marked` is the kernel's `constants`, or None if it has none.
    """
    cdef int first, second
    cdef Reference *one
    cdef Reference *other
    pack_size(packed, size)
    start_references(packed)
    packed.binding = <PyObject *>binding
    if binding is not None:
        marked = binding.constants
    if marked and packed.ndim != 0:
        marked >>= 1
    packed.argument = 0
    try:
        for value in arguments:
            if marked and marked >> packed.argument & 1:
                add_key(packed, CONSTANT, 0, 0, 0)
                constants.append(value)
            elif type(value) is _above.array_class:
                pack_view(packed, packer, <View>value, extras, WHOLE)
            else:
                pack_value(packed, packer, value, extras, constants, 0)
            packed.argument += 1
    except ArgumentError as error:
        raise packer._blame(
            error, kernel, packed.ndim, packed.argument, binding) from error.__cause__
    if binding is not None and binding.number != 0:
        add_word(packed, KEYWORDS | binding.number << 8)
    for first in range(packed.reference_count):
        one = &packed.references[first]
        for second in range(first):
            other = &packed.references[second]
            if one.low < other.high and other.low < one.high:
                packed.key[one.key_at] |= OVERLAPS
                packed.key[other.key_at] |= OVERLAPS
    cdef uint64_t number = packer._device_context.number
    memcpy(packed.key, &number, 8)
    packed.key[11] = packed.small
    return 0
