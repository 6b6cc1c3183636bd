# Copies and fills of any strides, as launches of a few kernels. Drivers only move runs of bytes.

# On a CPU, a work-item for each element pays dearly for the ends of short rows.
cdef enum:
    LONG_ROW = 256
    MANY_PLANES = 32
    MANY_ELEMENTS = 1 << 14
    WORTH_TILING = 1 << 18  # real numbers; complex ones gain sooner, by taking one launch

cdef int[9] WORD_CODES = [0, 5, 6, 0, 7, 0, 0, 0, 8]    # by size


cdef inline int axes_by_step(Layout *layout, int *axes) noexcept:
    """List the axes whose extent is not 1, the longest step first, and count them."""
    cdef int count = 0, axis, at
    for axis in range(layout.ndim):
        if layout.shape[axis] != 1:
            at = count
            while at > 0 and abs(layout.strides[axes[at - 1]]) < abs(layout.strides[axis]):
                axes[at] = axes[at - 1]
                at -= 1
            axes[at] = axis
            count += 1
    return count


cpdef tuple simplified(View first, View second):
    """See two views of one shape in as few dimensions as can be, the first one's longest step first."""
    cdef View one = first._as(View, first._mode)
    cdef View other = one if second is first else second._as(View, second._mode)
    cdef Layout *a = &first.layout
    cdef Layout *b = &second.layout
    cdef int[MAX_RANK] axes
    cdef int count = axes_by_step(a, axes), rank = 0, axis, at
    one.layout.shape[0] = 1
    one.layout.strides[0] = other.layout.strides[0] = a.item
    for at in range(count):
        axis = axes[at]
        if rank > 0 and one.layout.strides[rank - 1] == a.shape[axis] * a.strides[axis] and (
                other.layout.strides[rank - 1] == a.shape[axis] * b.strides[axis]):
            one.layout.shape[rank - 1] *= a.shape[axis]
        else:
            one.layout.shape[rank] = a.shape[axis]
            rank += 1
        one.layout.strides[rank - 1] = a.strides[axis]
        other.layout.strides[rank - 1] = b.strides[axis]
    one.layout.ndim = other.layout.ndim = max(rank, 1)
    if other is not one:
        other.layout.shape = one.layout.shape
    return one, other


cdef inline int word_bytes(int code) noexcept:
    return ITEM_BYTES[code] >> 1 if code >= COMPLEX64 else ITEM_BYTES[code]


cdef View words_of(View view, int start):
    """See elements, or one half of each, as unsigned integers, so that one kernel serves all."""
    cdef View words = view._as(View, view._mode)
    set_type(&words.layout, WORD_CODES[word_bytes(view.layout.code)])
    words._offset += start
    return words


cdef tuple strided_launch(tuple kernels, bint on_cpu, View destination, other):
    """`kernels` are for an element, and for a plane."""
    cdef Layout *layout = &destination.layout
    cdef int64_t planes = 1, rows, columns
    cdef int axis
    if layout.ndim >= 3:
        for axis in range(layout.ndim - 2):
            planes *= layout.shape[axis]
        rows, columns = layout.shape[layout.ndim - 2], layout.shape[layout.ndim - 1]
        if on_cpu and columns < LONG_ROW and planes >= MANY_PLANES and (
                planes * rows * columns >= MANY_ELEMENTS):
            return planes, kernels[1], (destination, other)
    return destination.shape, kernels[0], (destination, other)


cpdef list copy_launches(DeviceContextBase context, View destination, View source):
    """List the size, the kernel and the arguments of each launch that copies simplified numbers."""
    cdef int code = source.layout.code, last = source.layout.ndim - 1
    if last > 0 and abs(source.layout.strides[last]) > source.layout.item and (
            source.size >= (MANY_ELEMENTS if code >= COMPLEX64 else WORTH_TILING)):
        tiled = _above.copy_kernels[2](context, destination, source)
        if tiled:
            return tiled
    return [
        strided_launch(
            _above.copy_kernels, context.pageable, words_of(destination, start),
            words_of(source, start))
        for start in range(0, ITEM_BYTES[code], word_bytes(code))
    ]


cpdef list fill_launches(DeviceContextBase context, View destination, bytes element):
    """The same, for a fill."""
    cdef int code = destination.layout.code, start
    cdef cnp.dtype word = dtype_of(WORD_CODES[word_bytes(code)])
    return [
        strided_launch(
            _above.fill_kernels, context.pageable, words_of(destination, start),
            PyArray_Scalar(<char *>element + start, word, NULL))
        for start in range(0, ITEM_BYTES[code], word_bytes(code))
    ]


cpdef int fill_width(
    DeviceContextBase context, View view, uintptr_t address, bytes element
) except -1:
    """Give the length of a pattern by which a driver can fill a view, or else 0."""
    cdef Py_ssize_t item = len(element), width = 4
    cdef char *data = element
    cdef Storage storage = view.storage
    if not context.fills_any_memory and (
            storage is None or storage.block is None or storage.context is not context):
        return 0
    while width != 0 and is_contiguous(&view.layout):
        if context.fill_widths & width and (address | item) % width == 0 and (
                memcmp(data, data + width, item - width) == 0):
            return width
        width >>= 1
    return 0


cpdef bytes element_of(value, View view):
    """Convert a number as NumPy's assignment does."""
    cdef uint64_t[2] element
    if view.layout.code < TYPES and (
            type(value) in (int, float, bool) or isinstance(value, cnp.number)):
        try:
            PyArray_Pack(dtype_of(view.layout.code), element, value)
            return PyBytes_FromStringAndSize(<char *>element, view.layout.item)
        except (ArithmeticError, TypeError, ValueError):
            pass
    return _above.element_bytes(value, view.dtype)


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void *data, cnp.dtype dtype, PyObject *base)
