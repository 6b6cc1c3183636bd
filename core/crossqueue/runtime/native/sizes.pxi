# A launch's size, as its first slots and the start of its key.

cdef enum:
    MAX_AXES = 8
    MAX_KNOWN_STEP = 4      # A range's step is compiled in up to this.
    # In a range of at least MANY_ROWS rows, last extents below SHORT_ROW are compiled in.
    SHORT_ROW = 16
    MANY_ROWS = 512


cdef int pack_size(Packed *packed, size) except -1:
    cdef int axis, overflow = 0
    cdef bint as_tuple = False
    cdef uint32_t local
    cdef int64_t count = 1
    cdef tuple tile_shape = None
    packed.tiled = type(size) is TileRange
    if packed.tiled:
        size, tile_shape = size.counts, size.tile_shape
    packed.grouped, packed.small = False, True
    packed.slot_count, packed.key_bytes = 0, KEY_HEADER
    packed.local[0] = packed.local[1] = packed.local[2] = 0
    packed.size[0] = packed.size[1] = packed.size[2] = 0
    if size is None:
        packed.ndim = 0
    elif type(size) is int:
        packed.ndim = 1
        packed.size[0] = PyLong_AsLongLongAndOverflow(size, &overflow)
        if not 0 <= packed.size[0] < 1LL << 62:
            axes_of(size)
    elif type(size) is NDRange:
        packed.grouped = True
        for axis, extent in enumerate(size.local_size):
            packed.local[axis] = min(extent, 0xFFFFFFFF)
        take_extents(packed, size.global_size)
    else:
        as_tuple = isinstance(size, (tuple, list))
        if as_tuple and type(size) is not tuple:    # Such as PyTorch's Size.
            size = tuple(size)
        if plain_extents(size):
            take_extents(packed, <tuple>size)
        elif not pack_axes(packed, (size,) if type(size) is range else size):
            pack_axes(packed, axes_of(size))
    for axis in range(packed.ndim):
        packed.slots[axis] = packed.size[axis]
        count *= max(packed.size[axis], 1)
    packed.small &= count < 1LL << 31
    packed.slot_count += packed.ndim
    packed.key[8], packed.key[9], packed.key[10] = packed.ndim, as_tuple, packed.grouped
    for axis in range(3):
        local = packed.local[axis]
        memcpy(packed.key + 12 + 4 * axis, &local, 4)
    if packed.tiled:
        packed.key[10] = TILED
        for axis in range(len(tile_shape)):
            packed.key[12 + axis] = 1 + __builtin_ctz(<unsigned>tile_shape[axis])
    elif not packed.grouped:
        for axis in range(packed.ndim - 1, 0, -1):
            if not 0 < packed.size[axis] < SHORT_ROW or count < MANY_ROWS * packed.size[axis]:
                break
            local = packed.size[axis]
            count //= local
            memcpy(packed.key + 12 + 4 * axis, &local, 4)
    return 0


cdef inline int take_extents(Packed *packed, tuple size) except -1:
    cdef int axis
    packed.ndim = len(size)
    for axis in range(packed.ndim):
        packed.size[axis] = size[axis]
    return 0


cdef inline bint plain_extents(size) noexcept:
    """Say whether a size is a tuple that is surely valid."""
    cdef int overflow
    if type(size) is not tuple or not 1 <= len(<tuple>size) <= 3:
        return False
    for extent in <tuple>size:
        if type(extent) is not int:
            return False
        if not 0 <= PyLong_AsLongLongAndOverflow(extent, &overflow) < 1 << 20:
            return False
    return True


cdef bint pack_axes(Packed *packed, size) except -1:
    """Take a tuple of ints and ranges (see `Signature.steps`), or say that it needs checking."""
    if type(size) is not tuple or not 1 <= len(<tuple>size) <= MAX_AXES:
        return False
    cdef int rank = len(<tuple>size), axis
    cdef int64_t start, stop, step, length, count = 1
    cdef bint adds_argument = rank > 3
    cdef uint64_t *slots
    packed.ndim = min(rank, 3)
    packed.size[0], packed.key_bytes, packed.small = 1, KEY_HEADER, True
    for axis in range(rank):
        part = (<tuple>size)[axis]
        if type(part) is range:
            if not (read_bound(part.start, &start) and read_bound(part.stop, &stop)
                    and read_bound(part.step, &step)):
                return False
            length, adds_argument = len(part), True
            packed.small &= max(abs(start), abs(stop), abs(step)) < 1LL << 31
            add_key(packed, AXIS, True, step if abs(step) <= MAX_KNOWN_STEP else 0, 0)
        elif read_bound(part, &length) and length >= 0:
            start, step = 0, 1
            add_key(packed, AXIS, False, 0, 0)
        else:
            return False
        if __builtin_mul_overflow(count, max(length, 1), &count) or count >= 1LL << 62:
            return False
        slots = packed.slots + packed.ndim + 3 * axis
        slots[0], slots[1], slots[2] = start, length, step
        if axis <= rank - packed.ndim:
            packed.size[0] *= length
        else:
            packed.size[axis - rank + packed.ndim] = length
    if adds_argument:
        packed.slot_count = 3 * rank
    else:
        packed.key_bytes = KEY_HEADER
    return True


cdef inline bint read_bound(value, int64_t *number) noexcept:
    cdef int overflow = 0
    if type(value) is not int:
        return False
    number[0] = PyLong_AsLongLongAndOverflow(value, &overflow)
    return not overflow and -(1LL << 62) < number[0] < 1LL << 62
