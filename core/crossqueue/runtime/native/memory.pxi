# Memory as the launch path sees it: strided views, and what owns them.

cdef enum:
    MAX_RANK = 8

# A number's code is its place in `NAMES`. Structured dtypes get theirs from `TYPES` on, when met.
cdef enum:
    BOOL = 0
    INT64 = 4
    FLOAT8_E4M3 = 9
    FLOAT8_E5M2 = 10
    BFLOAT16 = 12
    FLOAT64 = 14
    COMPLEX64 = 15
    COMPLEX128 = 16
    TYPES = 17

cdef int[TYPES] ITEM_BYTES = [1, 1, 2, 4, 8, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8, 8, 16]
cdef dict _codes = {}
cdef list _dtypes = [None] * TYPES
cdef signed char[32] _code_of_number = [-1] * 32

for _code, _name in enumerate(NAMES):
    if _name not in ML_NAMES:
        _dtypes[_code] = np.dtype(_name)
        _codes[_dtypes[_code]] = _code
        _code_of_number[_dtypes[_code].num] = _code


cdef inline int code_of(cnp.dtype dtype) except -1:
    cdef int number = dtype.type_num
    if 0 <= number < 32 and _code_of_number[number] >= 0 and cnp.PyDataType_ISNOTSWAPPED(dtype):
        return _code_of_number[number]
    code = _codes.get(dtype)
    return new_code(dtype) if code is None else code


cdef int new_code(cnp.dtype dtype) except -1:
    if not cnp.PyDataType_HASFIELDS(dtype):
        return _codes.setdefault(dtype, NAMES.index(as_dtype(dtype).name))
    # A recarray's dtype equals the plain one, which must not turn into it.
    own = np.dtype((np.void, as_array_dtype(dtype))).newbyteorder("|")
    cdef int code = len(_dtypes)
    _dtypes.append(own)
    return _codes.setdefault(own, code)


cpdef dtype_of(int code):
    if code >= TYPES:   # Whoever gets it can rename its fields, so this makes a deep copy.
        return _dtypes[code].newbyteorder("|")
    if _dtypes[code] is None:
        _dtypes[code] = as_dtype(NAMES[code])
    return _dtypes[code]


cdef struct Layout:
    int code
    int ndim
    int64_t item                # its bytes
    int64_t shape[MAX_RANK]
    int64_t strides[MAX_RANK]   # in bytes


cdef inline void set_type(Layout *layout, int code) noexcept:
    layout.code = code
    layout.item = ITEM_BYTES[code] if code < TYPES else (<cnp.dtype>_dtypes[code]).itemsize


cdef struct Form:           # what a kernel gets of a layout at an address
    uintptr_t address
    uintptr_t low
    uintptr_t high
    int traits
    bint small
    int grain               # of records: see `ArrayType`
    int64_t steps[MAX_RANK] # in elements, or in grains


cdef inline int check_rank(Py_ssize_t ndim) except -1:
    if ndim > MAX_RANK:
        raise ArgumentError(
            f"an array has at most {MAX_RANK} dimensions, and this one has {ndim}: reshape it")
    return 0


cdef inline void set_contiguous(Layout *layout) noexcept:
    cdef int64_t stride = layout.item
    cdef int axis
    for axis in range(layout.ndim - 1, -1, -1):
        layout.strides[axis] = stride
        stride *= max(layout.shape[axis], 1)


cdef inline bint find_span(Layout *layout, int64_t *low, int64_t *high) noexcept:
    """Find the bytes that the elements lie within, or say that there are none."""
    cdef int axis
    cdef int64_t reach
    low[0] = 0
    high[0] = layout.item
    for axis in range(layout.ndim):
        if layout.shape[axis] == 0:
            low[0] = high[0] = 0
            return False
        reach = (layout.shape[axis] - 1) * layout.strides[axis]
        if reach < 0:
            low[0] += reach
        else:
            high[0] += reach
    return True


cdef inline int read_ndarray(cnp.ndarray array, Layout *layout) except -1:
    cdef int axis
    set_type(layout, code_of(<cnp.dtype>cnp.PyArray_DESCR(array)))
    check_rank(cnp.PyArray_NDIM(array))
    layout.ndim = cnp.PyArray_NDIM(array)
    for axis in range(layout.ndim):
        layout.shape[axis] = cnp.PyArray_DIM(array, axis)
        layout.strides[axis] = cnp.PyArray_STRIDE(array, axis)
    return 0


@cython.final
@cython.no_gc_clear
cdef class Storage:
    """One allocation: a block of a pool, or memory that `owner` keeps alive.

    Commands do not hold a pool's block. The pool looks up what is pending on it.
    """

    cdef readonly uintptr_t handle
    cdef public object kind
    cdef readonly DeviceContextBase context     # None for another library's memory
    cdef public object owner
    cdef readonly PoolBlock block
    cdef public bint readonly
    cdef public bint synchronous        # its owner cannot be made to wait, so calls do
    cdef public object device           # DLPack's (type, id), for another library's memory
    cdef public object stream           # the stream that the library told
    cdef public Submission produced_by  # ends with the library's work from before the import
    cdef public object queue            # the one that made it
    cdef public object deferred         # holds the deferred commands that use it
    cdef readonly int64_t promised_bytes    # of a result that one of those is to compute
    cdef public list watchers           # weak references to the tapes that are told of writes
    cdef public int exports             # how many other libraries' arrays may be over it
    cdef readonly uint64_t made_at
    cdef readonly unsigned long made_on # which thread
    cdef Producer producer
    cdef readonly object tensor         # the producer's array
    cdef public uint64_t checked_in     # the number of a context whose driver knows the memory
    cdef object __weakref__

    def __init__(self, uintptr_t handle, kind, DeviceContextBase context, owner, bint readonly=False):
        self.handle = handle
        self.kind = kind
        self.context = context
        self.owner = owner
        self.readonly = readonly

    def __dealloc__(self):
        if self.block is not None:
            (<PoolBase>self.owner).take_back(self.block)

    def is_private(self):
        """Say whether it is a NumPy array's memory, which nothing else refers to."""
        return isinstance(self.owner, cnp.ndarray) and self.owner.base is None and (
            (<PyObject *>self.owner).ob_refcnt == 1)

    def shared_with(self, DeviceContextBase context, kind):
        """Give a storage of a context over the same memory, which only commands will use."""
        cdef Storage storage = Storage(self.handle, kind, context, self, self.readonly)
        storage.produced_by = self.produced_by
        storage.producer, storage.tensor = self.producer, self.tensor
        return storage


@cython.final
cdef class Loan:
    """Keeps a storage alive for another library, and counts as an export of it meanwhile."""

    cdef Storage storage

    def __cinit__(self, Storage storage):
        self.storage = storage
        storage.exports += 1

    def __dealloc__(self):
        if self.storage is not None:
            self.storage.exports -= 1


@cython.final
cdef class Replica:
    """A buffer's memory in one context."""

    cdef readonly Storage storage
    cdef public bint valid
    cdef public Submission arrival      # the upload that made it valid

    def __init__(self, Storage storage, bint valid):
        self.storage = storage
        self.valid = valid


cdef class BufferStateBase:
    """A buffer's replicas. `resources.buffer_state` completes it."""

    cdef public uintptr_t low           # the range by which it is ordered, wherever its data is
    cdef public uintptr_t high
    cdef public Submission produced_by
    cdef readonly list replicas
    cdef public bint readonly
    cdef public uint64_t last_write     # when that was submitted, by `tick`
    cdef public uint64_t last_read      # the writes up to this time have been read
    cdef public bint doubled            # another buffer may be over the same bytes
    cdef public object refusal          # why it can no longer be used

    def __cinit__(self):
        self.replicas = []

    def find(self, DeviceContextBase context):
        """Give the replica for a context, or for the host if that is None."""
        return self._find(context)

    cdef Replica _find(self, DeviceContextBase context):
        cdef Replica replica
        if context is not None and context.pageable:
            context = None
        for replica in self.replicas:
            if replica.storage.context is context:
                return replica
        return None

    def written_at(self, Replica written):
        self._written_at(written)

    cdef int _written_at(self, Replica written) except -1:
        cdef Replica replica
        for replica in self.replicas:
            replica.valid = replica is written
        return 0


cdef class View:
    """A strided run of elements, in a storage or in a buffer."""

    cdef Layout layout
    cdef Storage storage
    cdef Form form                  # from its last launch
    cdef readonly BufferStateBase _buffer
    cdef public object _lease       # the user's hold on a buffer, which commands do not share
    cdef readonly int64_t _offset
    cdef readonly int _mode         # an accessor's or a mark's, or 0 where the command decides
    cdef readonly bint _is_part
    cdef public bint _is_snapshot   # a copy of one element, which nothing may write
    cdef object __weakref__

    @classmethod
    def _over(cls, memory, int64_t offset, shape, strides, dtype, int mode=0):
        """Make a view. Strides are in bytes, and None means C order."""
        cdef View view = new_view(cls)
        cdef int axis
        if isinstance(memory, Storage):
            view.storage = memory
        else:
            view._buffer = memory
        view._offset = offset
        view._mode = mode
        set_type(&view.layout, code_of(dtype))
        check_rank(len(shape))
        view.layout.ndim = len(shape)
        for axis in range(view.layout.ndim):
            view.layout.shape[axis] = shape[axis]
            if strides is not None:
                view.layout.strides[axis] = strides[axis]
        if strides is None:
            set_contiguous(&view.layout)
        return view

    cpdef View _as(self, type cls, int mode):
        """See the same elements as another class, and in another mode."""
        cdef View view = new_view(cls)
        view.layout = self.layout
        view.storage, view._buffer, view._lease = self.storage, self._buffer, self._lease
        view._offset, view._is_snapshot = self._offset, self._is_snapshot
        view._mode = mode
        return view

    @property
    def _storage(self):
        if self.storage is None:
            raise ArgumentError("a buffer has no memory of its own: use .numpy() or .host_access()")
        settle(self.storage)
        return self.storage

    @property
    def _context(self):
        """The context whose memory it is. Unlike `_storage`, this runs no deferred command."""
        return None if self.storage is None else self.storage.context

    @property
    def _readonly(self):
        if self.storage is None:
            return self._buffer.readonly
        return self.storage.readonly or self._is_snapshot

    @property
    def shape(self):
        return tuple([self.layout.shape[axis] for axis in range(self.layout.ndim)])

    @property
    def strides(self):
        """The steps between elements, in bytes, as in NumPy."""
        return tuple([self.layout.strides[axis] for axis in range(self.layout.ndim)])

    @property
    def dtype(self):
        return dtype_of(self.layout.code)

    @property
    def ndim(self):
        return self.layout.ndim

    @property
    def size(self):
        cdef int64_t count = 1
        for axis in range(self.layout.ndim):
            count *= self.layout.shape[axis]
        return count

    @property
    def nbytes(self):
        return self.size * self.layout.item

    @property
    def _contiguous(self):
        return is_contiguous(&self.layout)

    @property
    def _span(self):
        """The bytes that the elements lie within, from the first element."""
        cdef int64_t low, high
        find_span(&self.layout, &low, &high)
        return low, high


cdef tuple _NOTHING = ()


cdef inline View new_view(type cls):
    return <View>(<PyTypeObject *>View).tp_new(cls, <PyObject *>_NOTHING, NULL)


cdef inline bint is_contiguous(Layout *layout) noexcept:
    cdef int64_t stride = layout.item
    cdef bint dense = True
    cdef int axis
    for axis in range(layout.ndim - 1, -1, -1):
        if layout.shape[axis] == 0:
            return True
        if layout.shape[axis] > 1 and layout.strides[axis] != stride:
            dense = False
        stride *= layout.shape[axis]
    return dense


cpdef View view_of_ndarray(cnp.ndarray array):
    cdef View view = View.__new__(View)
    cdef Storage storage = Storage.__new__(Storage)
    read_ndarray(array, &view.layout)
    storage.handle = <uintptr_t>cnp.PyArray_DATA(array)
    storage.kind, storage.owner = "pageable", array
    storage.readonly = not cnp.PyArray_ISWRITEABLE(array)
    storage.synchronous = True
    view.storage = storage
    return view


cdef cnp.ndarray ndarray_at(View view, uintptr_t address, int flags):
    cdef cnp.npy_intp[MAX_RANK] shape, strides
    cdef int axis
    for axis in range(view.layout.ndim):
        shape[axis] = view.layout.shape[axis]
        strides[axis] = view.layout.strides[axis]
    dtype = view.dtype
    Py_INCREF(dtype)  # NumPy steals this reference.
    return PyArray_NewFromDescr(
        <void *>cnp.ndarray, <void *>dtype, view.layout.ndim, shape, strides, <void *>address,
        flags, NULL)


def ndarray_of(View view, bint writable, bint lends=False):
    """Give a NumPy array over a view that the host can reach. It keeps the storage alive."""
    settle(view.storage)
    if view.size == 0:
        return np.empty(view.shape, view.dtype)
    cdef int flags = cnp.NPY_ARRAY_WRITEABLE if writable and not view._readonly else 0
    array = ndarray_at(view, view.storage.handle + view._offset, flags)
    cnp.set_array_base(array, Loan(view.storage) if lends else view.storage)
    return array


cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        void *subtype, void *dtype, int ndim, cnp.npy_intp *shape, cnp.npy_intp *strides,
        void *data, int flags, PyObject *base)
    int PyArray_Pack(cnp.dtype dtype, void *item, object value) except -1
