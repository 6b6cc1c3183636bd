# Elementwise commands: broadcasting, the merging of axes, and the launch of a formula's kernel.

cdef enum:
    MAX_VIEWS = 100
    PYTHON_BOOL = TYPES     # and then int, float and complex, in the key of an `Operation`

# How a kernel takes an operand, where that is not as an array along a mask of its axes.
cpdef enum Passing:
    AS_NUMBER = 256
    AS_RESULT = 257


@cython.final
cdef class Formula:
    """A function of numbers, with the dtypes that its operands and its result are cast to."""

    cdef readonly str name
    cdef readonly object function
    cdef readonly tuple operand_types
    cdef readonly object dtype
    cdef readonly int cost          # in additions, roughly
    cdef readonly bint may_fail
    cdef int code
    cdef tuple scalar_types
    cdef dict kernels               # by rank, and by how they take the operands
    cdef object flat_kernel         # the one for arrays that are all one run of elements

    def __init__(self, name, function, operand_types, dtype, int cost, bint may_fail=False):
        self.name, self.function, self.cost, self.may_fail = name, function, cost, may_fail
        self.operand_types, self.dtype, self.code = tuple(operand_types), dtype, code_of(dtype)
        self.scalar_types = tuple([each.type for each in operand_types])
        self.kernels = {}

    def __call__(self, QueueBase queue, tuple operands, View out=None):
        """Apply it to arrays that broadcast and to NumPy scalars, and give the result.

        `out` is writable, and an array overlaps it only by being the very same elements.
        """
        return apply_formula(self, queue, operands, out)


cdef class OperationBase:
    """An elementwise function of the namespace. `array_api` completes it."""

    cdef dict formulas      # by the operands' types

    def __cinit__(self):
        self.formulas = {}

    def __call__(self, *operands):
        return operate(self, operands, None)

    def into(self, View destination not None, *operands):
        """Store the result in an array, if NumPy's `out=` would take that, and give the array."""
        return operate(self, operands, destination)


cdef operate(OperationBase operation, tuple operands, View out):
    """Take the short way for arrays of one context and Python's numbers."""
    cdef uint64_t key = 1
    cdef Storage first = None, storage
    cdef bint has_numbers = False
    cdef Py_ssize_t index
    for operand in operands:
        cls = type(operand)
        if cls is _above.array_class and (<View>operand).layout.code < TYPES:
            storage = (<View>operand).storage
            if first is None:
                first = storage
            elif first.context is not storage.context:
                return operation._call(operands, out)
            key = key << 5 | (<View>operand).layout.code
        elif cls is float or cls is int or cls is bool or cls is complex:
            key = key << 5 | PYTHON_BOOL + (cls is int) + 2 * (cls is float) + 3 * (cls is complex)
            has_numbers = True
        else:
            return operation._call(operands, out)
    if first is None or first.queue is None or len(operands) > 3:
        return operation._call(operands, out)
    key = key << 1 | first.context.has_fp64
    cdef Formula formula = operation.formulas.get(key)
    if formula is None:
        formula = operation.formulas[key] = operation._formula(first.queue, operands)
    if out is not None and not takes_at_once(out, formula, first, operands):
        return operation._call(operands, out)
    if not has_numbers and out is None and _fusions == 0 and are_flat(operands):
        return apply_flat(formula, first.queue, operands)
    if has_numbers:
        try:
            operands = tuple([
                operand if isinstance(operand, View) else formula.scalar_types[index](operand)
                for index, operand in enumerate(operands)])
        except OverflowError:
            return operation._call(operands, out)
    return apply_formula(formula, queue_of(first), operands, out)


cdef bint are_flat(tuple arrays) except -1:
    """Say whether arrays have one shape, with elements, in C order, and are the pool's own."""
    cdef Layout *first = &(<View>arrays[0]).layout
    cdef int64_t low, high
    for array in arrays:
        if not (same_shape(&(<View>array).layout, first) and is_contiguous(&(<View>array).layout)
                and is_unshared((<View>array).storage)):
            return False
    return find_span(first, &low, &high) and high > first.item


cdef View apply_flat(Formula formula, QueueBase queue, tuple arrays):
    """The commonest case of `apply_formula`, which takes a quarter less time by itself."""
    cdef View out = new_view(_above.array_class)
    cdef Py_ssize_t index
    cdef int64_t count = 1
    out.layout = (<View>arrays[0]).layout
    set_type(&out.layout, formula.code)
    set_contiguous(&out.layout)
    for index in range(out.layout.ndim):
        count *= out.layout.shape[index]
    queue.settle()
    out.storage = queue.new_storage(count * out.layout.item, 0, queue._order)
    cdef tuple arguments = PyTuple_New(len(arrays) + 1)
    for index in range(len(arguments)):
        view = flattened(<View>arrays[index - 1] if index else out, count)
        Py_INCREF(view)
        PyTuple_SET_ITEM(arguments, index, view)
    if formula.flat_kernel is None:
        formula.flat_kernel = _above.formula_kernel(
            formula, 1, [1] * len(arguments), [view.dtype for view in arguments])
    queue.launch_now(count, formula.flat_kernel, arguments, None, None, True, False)
    return out


cdef inline View flattened(View view, int64_t count):
    if view.layout.ndim != 1:
        view = view._as(type(view), 0)
        view.layout.ndim, view.layout.shape[0], view.layout.strides[0] = 1, count, view.layout.item
    return view


cdef bint takes_at_once(View out, Formula formula, Storage first, tuple operands) except -1:
    if out.layout.code != formula.code or out.storage is not first or out._readonly or repeats(out):
        return False
    for operand in operands:
        if isinstance(operand, View) and is_entangled(out, <View>operand):
            return False
    return True


cdef View apply_formula(Formula formula, QueueBase queue, tuple operands, View out):
    cdef bint is_new = out is None, waits = False
    cdef bint defers = not formula.may_fail and may_defer(queue)
    cdef View view
    cdef Py_ssize_t index
    if is_new:
        out = new_view(_above.array_class)
        set_type(&out.layout, formula.code)
        find_common_shape(operands, &out.layout)
    cdef list arguments = [out]
    for operand in operands:
        if isinstance(operand, View):
            view = <View>operand
            waits |= is_shared_with_host(view.storage)
            defers &= is_unshared(view.storage)
            if not same_shape(&view.layout, &out.layout):
                operand = broadcast_view(view, &out.layout)
        arguments.append(operand)
    if is_new:
        nbytes = lay_out_like(&out.layout, arguments)
        if defers and nbytes != 0:
            out.storage = promised_storage(queue, nbytes)
        else:
            out.storage = queue.new_storage(nbytes, 0, queue._order)
    else:
        waits |= is_shared_with_host(out.storage)
        defers &= is_unshared(out.storage)
    for index in range(out.layout.ndim):
        if out.layout.shape[index] == 0:
            return out
    if defers:
        defer(queue, formula, &out.layout, arguments, None)
        return out
    queue.settle()
    event = launch_formula(formula, queue, arguments)
    if waits and not queue._records:
        event.wait()
    return out


cdef launch_formula(Formula formula, QueueBase queue, list arguments):
    """`arguments` has the result, and then the operands in its shape."""
    cdef uint16_t[MAX_VIEWS] passing
    cdef int[MAX_VIEWS] masks
    cdef View out = arguments[0]
    cdef Py_ssize_t count = len(arguments), index, taken = 0
    cdef list views = [], given = []
    assert count < MAX_VIEWS
    for index in range(count):
        argument = arguments[index]
        passing[index] = 0
        if not isinstance(argument, View):
            passing[index] = AS_NUMBER
        elif index != 0 and same_elements(<View>argument, out):
            passing[index] = AS_RESULT
        else:
            views.append(argument)
    size = merge_axes(views, masks, True)
    for index in range(count):
        if passing[index] == AS_NUMBER:
            given.append(arguments[index])
        elif passing[index] == 0:
            given.append(views[taken])
            passing[index] = masks[taken]
            taken += 1
    passing[count] = 1 if type(size) is int else len(size)
    key = PyBytes_FromStringAndSize(<char *>passing, 2 * count + 2)
    kernel = formula.kernels.get(key)
    if kernel is None:
        kernel = formula.kernels[key] = _above.formula_kernel(
            formula, passing[count], [passing[index] for index in range(count)],
            [argument.dtype for argument in arguments])
    return queue.launch_now(size, kernel, tuple(given), None, None, True, False)


def merged_axes(list views, bint merges):
    """Give a launch's size, the views along the axes that they have, and masks of those axes."""
    cdef int[MAX_VIEWS] masks
    assert len(views) < MAX_VIEWS
    views = views.copy()
    size = merge_axes(views, masks, merges)
    return size, views, [masks[index] for index in range(len(views))]


cdef merge_axes(list views, int *masks, bint merges):
    """Replace views of one shape by views in as few axes as can be, and give those extents.

    The first view's longest step comes first. A view loses the axes along which it repeats, so that
    the compiler knows of them.
    """
    cdef Layout *lead = &(<View>views[0]).layout
    cdef int[MAX_RANK] order, axes
    cdef int64_t[MAX_RANK] extents
    cdef int count = lead.ndim, rank = 0, axis, at
    cdef Py_ssize_t index
    cdef View view, merged
    if merges:
        count = axes_by_step(lead, order)
    for at in range(count):
        axis = order[at] if merges else at
        if merges and rank > 0 and steps_join(views, axes[rank - 1], axis):
            extents[rank - 1] *= lead.shape[axis]
        else:
            extents[rank] = lead.shape[axis]
            rank += 1
        axes[rank - 1] = axis
    for index in range(len(views)):
        view = <View>views[index]
        if view.layout.ndim == rank == 1 and view.layout.strides[0] != 0:
            masks[index] = 1
            continue
        views[index] = merged = view._as(type(view), 0)
        masks[index] = merged.layout.ndim = 0
        for at in range(rank):
            if view.layout.strides[axes[at]] != 0:
                merged.layout.shape[merged.layout.ndim] = extents[at]
                merged.layout.strides[merged.layout.ndim] = view.layout.strides[axes[at]]
                merged.layout.ndim += 1
                masks[index] |= 1 << at
    if rank <= 1:
        return extents[0] if rank else 1
    return tuple([extents[at] for at in range(rank)])


cdef inline bint steps_join(list views, int outer, int inner) noexcept:
    cdef Layout *layout
    for view in views:
        layout = &(<View>view).layout
        if layout.strides[outer] != layout.strides[inner] * layout.shape[inner]:
            return False
    return True


cdef inline bint same_shape(Layout *one, Layout *other) noexcept:
    cdef int axis
    for axis in range(one.ndim):
        if one.shape[axis] != other.shape[axis]:
            return False
    return one.ndim == other.ndim


cpdef bint same_elements(View one, View other) noexcept:
    """Say whether two arrays name the same memory at each index, in one dtype."""
    cdef int axis
    if one.storage.handle + one._offset != other.storage.handle + other._offset or (
            one.layout.code != other.layout.code or not same_shape(&one.layout, &other.layout)):
        return False
    for axis in range(one.layout.ndim):
        if one.layout.strides[axis] != other.layout.strides[axis] and one.layout.shape[axis] > 1:
            return False
    return True


cpdef bint may_overlap(View one, View other) noexcept:
    """Say whether the ranges of two arrays' bytes meet."""
    cdef int64_t low, high, other_low, other_high
    cdef int64_t apart = other.storage.handle + other._offset - one.storage.handle - one._offset
    return find_span(&one.layout, &low, &high) and find_span(
        &other.layout, &other_low, &other_high) and low < other_high + apart and (
        other_low + apart < high)


cpdef bint is_entangled(View out, View operand) noexcept:
    """Say whether a work-item might read what another has written."""
    return may_overlap(out, operand) and not same_elements(out, operand)


cpdef bint repeats(View view) noexcept:
    """Say whether a view has an element more than once, as a broadcast does."""
    cdef bint found = False
    for axis in range(view.layout.ndim):
        if view.layout.shape[axis] == 0:
            return False
        found |= view.layout.strides[axis] == 0 and view.layout.shape[axis] > 1
    return found


cdef int find_common_shape(tuple operands, Layout *common) except -1:
    cdef Layout *layout
    cdef int axis
    cdef int64_t *extent
    common.ndim = 0
    for operand in operands:
        if isinstance(operand, View):
            common.ndim = max(common.ndim, (<View>operand).layout.ndim)
    for axis in range(common.ndim):
        common.shape[axis] = 1
    for operand in operands:
        if isinstance(operand, View):
            layout = &(<View>operand).layout
            for axis in range(layout.ndim):
                extent = &common.shape[axis + common.ndim - layout.ndim]
                if extent[0] == 1:
                    extent[0] = layout.shape[axis]
                elif layout.shape[axis] != 1 and layout.shape[axis] != extent[0]:
                    raise shapes_differ([each.shape for each in operands if isinstance(each, View)])
    return 0


def shapes_differ(shapes):
    return ArgumentError(
        f"the shapes {' and '.join(map(str, shapes))} do not broadcast: counted from the last axis, "
        "extents must be equal or 1")


def broadcast(View view, tuple shape):
    """See an array in a larger shape, in which its elements repeat."""
    cdef Layout layout
    layout.item = 1
    read_shape(shape, &layout)
    return view if same_shape(&view.layout, &layout) else broadcast_view(view, &layout)


cdef View broadcast_view(View view, Layout *like):
    cdef View wide = view._as(type(view), view._mode)
    cdef int added = like.ndim - view.layout.ndim, axis
    cdef bint fits = added >= 0
    wide.layout.ndim = like.ndim
    for axis in range(like.ndim if fits else 0):
        wide.layout.shape[axis], wide.layout.strides[axis] = like.shape[axis], 0
        if axis >= added and view.layout.shape[axis - added] == like.shape[axis]:
            wide.layout.strides[axis] = view.layout.strides[axis - added]
        elif axis >= added and view.layout.shape[axis - added] != 1:
            fits = False
    if not fits:
        shape = tuple([like.shape[axis] for axis in range(like.ndim)])
        raise ArgumentError(f"an array of shape {view.shape} does not broadcast to {shape}")
    return wide


cdef lay_out_like(Layout *layout, list arguments):
    """Give a new result the order of its first whole operand's axes, and count its bytes."""
    cdef Layout *model
    cdef int[MAX_RANK] order
    cdef int count, at
    cdef int64_t stride = layout.item
    cdef bint overflows = False
    for at in range(layout.ndim):
        overflows |= __builtin_mul_overflow(stride, layout.shape[at], &stride)
    if overflows:
        return read_shape(tuple([layout.shape[at] for at in range(layout.ndim)]), layout)
    nbytes = stride
    set_contiguous(layout)
    for argument in arguments[1:] if layout.ndim > 1 else ():
        if isinstance(argument, View):
            model = &(<View>argument).layout
            count = axes_by_step(model, order)
            if count > 1 and model.strides[order[count - 1]] != 0:
                stride = layout.item
                for at in range(count - 1, -1, -1):
                    layout.strides[order[at]] = stride
                    stride *= max(layout.shape[order[at]], 1)
                break
    return nbytes


def launch_operation(QueueBase queue, size, kernel, *arguments):
    """Launch one of an operation's kernels."""
    end_if_shared(queue, queue.launch(size, kernel, arguments, None, None), arguments)


cpdef end_if_shared(QueueBase queue, event, tuple arguments):
    """Wait for a command on memory that NumPy holds too, since NumPy will not."""
    if not queue._records and any_shared(arguments):
        event.wait()


cdef bint any_shared(tuple arguments) except -1:
    for each in arguments:
        if type(each) is _above.array_class and is_shared_with_host((<View>each).storage):
            return True
        if type(each) is tuple and any_shared(each):
            return True
    return False
