# DLPack's structures, in both directions. The layouts are those of dlpack.h, version 1.

cdef struct DLDevice:
    int32_t type
    int32_t id

cdef struct DLTensor:
    void *data
    DLDevice device
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLManaged:
    DLTensor tensor
    void *context
    void (*deleter)(DLManaged *) noexcept nogil

cdef struct DLVersioned:
    uint32_t major
    uint32_t minor
    void *context
    void (*deleter)(DLVersioned *) noexcept nogil
    uint64_t flags
    DLTensor tensor

cdef struct DLExchange:
    uint32_t major
    uint32_t minor
    void *earlier
    void *allocate
    void *managed_from_object
    void *managed_to_object
    int (*tensor_from_object)(void *, DLTensor *) except -1
    int (*current_stream)(int32_t, int32_t, void **) except -1

cdef enum:
    DL_CPU = 1
    DL_CUDA_HOST = 3
    DL_ROCM_HOST = 11
    DL_READ_ONLY = 1
    DL_COPIED = 2

cdef uint8_t[TYPES] DL_CODES = [6, 0, 0, 0, 0, 1, 1, 1, 1, 10, 12, 2, 4, 2, 2, 5, 5]


cdef inline int read_tensor(DLTensor *tensor, Layout *layout) except -1:
    cdef int code, axis
    for code in range(TYPES - 1, -1, -1):
        if DL_CODES[code] == tensor.code and ITEM_BYTES[code] * 8 == tensor.bits:
            break
    else:
        code = -1
    if code < 0 or tensor.lanes != 1:
        raise ArgumentError(
            f"DLPack's type {tensor.code} of {tensor.bits} bits is not supported: "
            f"use one of {', '.join(NAMES)}")
    check_rank(tensor.ndim)
    set_type(layout, code)
    layout.ndim = tensor.ndim
    for axis in range(tensor.ndim):
        layout.shape[axis] = tensor.shape[axis]
        if tensor.strides != NULL:
            layout.strides[axis] = tensor.strides[axis] * ITEM_BYTES[code]
    if tensor.strides == NULL:
        set_contiguous(layout)
    return 0


cdef View view_of_tensor(DLTensor *tensor, owner, bint readonly):
    cdef View view = View.__new__(View)
    read_tensor(tensor, &view.layout)
    view.storage = Storage(
        <uintptr_t>tensor.data + tensor.byte_offset, "pageable", None, owner, readonly)
    view.storage.device = (tensor.device.type, tensor.device.id)
    view.storage.synchronous = not readonly
    return view


def view_of_capsule(capsule):
    """View a DLPack capsule. It stays unconsumed, so its own destructor frees the tensor."""
    cdef DLVersioned *versioned
    if PyCapsule_IsValid(capsule, "dltensor"):
        return view_of_tensor(
            &(<DLManaged *>PyCapsule_GetPointer(capsule, "dltensor")).tensor, capsule, False)
    if not PyCapsule_IsValid(capsule, "dltensor_versioned"):
        raise ArgumentError(f"__dlpack__ gave {capsule!r}, which is no unused DLPack capsule")
    versioned = <DLVersioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
    if versioned.major != 1:
        raise ArgumentError(f"DLPack {versioned.major} is not supported: version 1 is")
    return view_of_tensor(&versioned.tensor, capsule, versioned.flags & DL_READ_ONLY)


cdef struct Export:
    DLVersioned versioned
    DLManaged plain
    int64_t shape[MAX_RANK]
    int64_t strides[MAX_RANK]
    PyObject *storage


cdef void free_export(Export *export) noexcept nogil:
    if Py_IsInitialized():
        with gil:
            Py_XDECREF(export.storage)
    free(export)


cdef void delete_versioned(DLVersioned *tensor) noexcept nogil:
    free_export(<Export *>tensor.context)


cdef void delete_plain(DLManaged *tensor) noexcept nogil:
    free_export(<Export *>tensor.context)


cdef void drop_capsule(capsule) noexcept:
    # A consumer renames the capsule, and then calls the deleter itself.
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        delete_versioned(<DLVersioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned"))
    elif PyCapsule_IsValid(capsule, "dltensor"):
        delete_plain(<DLManaged *>PyCapsule_GetPointer(capsule, "dltensor"))


def capsule_of(View view, device, bint versioned, bint readonly, bint copied):
    """Make a DLPack capsule that keeps the view's storage alive."""
    assert view.layout.code < TYPES
    cdef int item = view.layout.item, axis
    cdef DLTensor tensor
    tensor.device.type, tensor.device.id = device
    cdef Export *export = <Export *>calloc(1, sizeof(Export))
    if export == NULL:
        raise MemoryError()
    for axis in range(view.layout.ndim):
        export.shape[axis] = view.layout.shape[axis]
        export.strides[axis] = view.layout.strides[axis] // item
    tensor.data = <void *>(view.storage.handle + view._offset)
    tensor.ndim = view.layout.ndim
    tensor.code = DL_CODES[view.layout.code]
    tensor.bits = 8 * item
    tensor.lanes = 1
    tensor.shape = export.shape
    tensor.strides = export.strides
    tensor.byte_offset = 0
    loan = Loan(view.storage)
    Py_INCREF(loan)
    export.storage = <PyObject *>loan
    if not versioned:
        export.plain = DLManaged(tensor, export, delete_plain)
        return PyCapsule_New(&export.plain, "dltensor", drop_capsule)
    flags = (DL_READ_ONLY if readonly else 0) | (DL_COPIED if copied else 0)
    cdef bint is_float8 = view.layout.code in (FLOAT8_E4M3, FLOAT8_E5M2)  # DLPack 1.1 added them.
    export.versioned = DLVersioned(1, is_float8, export, delete_versioned, flags, tensor)
    return PyCapsule_New(&export.versioned, "dltensor_versioned", drop_capsule)
