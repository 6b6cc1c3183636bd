# Arrays that are read through DLPack's C exchange interface, and what PyTorch is told of its own.

@cython.final
cdef class Told:
    """Stays on a PyTorch storage, whose allocator knows of this stream until the memory is freed."""

    cdef uintptr_t address
    cdef uintptr_t stream


@cython.final
cdef class Producer:
    """How the arrays of one type are read."""

    cdef DLExchange *table
    cdef object capsule
    cdef object is_neg      # A lazily negated or conjugated view's memory is not its value,
    cdef object is_conj     # and DLPack has no word for that.
    cdef object torch       # The module, if the type is its tensor.
    cdef object storage_of
    cdef object increment_version
    cdef dict streams       # PyTorch's objects for them

    cdef inline int describe(self, array, DLTensor *tensor) except -1:
        try:
            self.table.tensor_from_object(<void *>array, tensor)
        except Exception as error:
            raise ArgumentError(
                f"this {type(array).__name__} has no DLPack form: {str(error).splitlines()[0]}"
            ) from error
        return 0

    cdef inline uintptr_t stream_of(self, DLTensor *tensor) except? 0:
        cdef void *stream = NULL
        if tensor.device.type != DL_CPU:
            self.table.current_stream(tensor.device.type, tensor.device.id, &stream)
        return <uintptr_t>stream

    cdef int read(self, array, DLTensor *tensor) except -1:
        self.describe(array, tensor)
        if self.is_neg is not None and self.is_neg(array) or (
                self.is_conj is not None and tensor.code == 5 and self.is_conj(array)):
            raise ArgumentError(
                "the tensor is a lazily negated or conjugated view: "
                "pass tensor.resolve_conj().resolve_neg()")
        return 0

    cdef inline int note_write(self, array) except -1:
        """Have autograd object if it has saved the old value."""
        if self.torch is not None:
            self.increment_version((array,))
        return 0

    cdef bint lets_go(self, array, uintptr_t address, uintptr_t stream) except -1:
        """Have the allocator keep the memory for its current stream's work, if it can.

        That stream follows each command on the array, so the array itself need not be held.
        """
        cdef DLTensor tensor
        cdef Told told
        if self.torch is None:
            return False
        storage = self.storage_of(array)
        known = getattr(storage, "_crossqueue_told", None)
        if type(known) is Told and (<Told>known).address == address:
            if (<Told>known).stream == stream:
                return True
        # Memory that PyTorch has only borrowed is not resizable, and `record_stream` ignores it.
        if not storage.resizable():
            return False
        self.describe(array, &tensor)
        key = stream_key(&tensor, stream)
        theirs = self.streams.get(key)
        if theirs is None:
            if self.stream_of(&tensor) != stream:
                return False
            theirs = self.streams[key] = self.torch.accelerator.current_stream(array.device)
        array.record_stream(theirs)
        told = Told.__new__(Told)
        told.address, told.stream = address, stream
        storage._crossqueue_told = told
        return True


cdef inline object stream_key(DLTensor *tensor, uintptr_t stream):
    return <uint64_t>stream ^ <uint64_t>tensor.device.type << 58 ^ <uint64_t>tensor.device.id << 48


cdef dict _producers = {}


cdef inline Producer producer_of(array):
    cls = type(array)
    cdef PyObject *known = PyDict_GetItemWithError(_producers, cls)
    return <Producer>known if known != NULL else find_producer(cls)


cdef Producer find_producer(cls):
    capsule = getattr(cls, "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        return None
    cdef Producer producer = Producer.__new__(Producer)
    producer.table = <DLExchange *>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
    while producer.table != NULL and producer.table.major != 1:
        producer.table = <DLExchange *>producer.table.earlier
    if producer.table == NULL or producer.table.tensor_from_object == NULL:
        return None
    producer.capsule = capsule
    producer.is_neg = getattr(cls, "is_neg", None)
    producer.is_conj = getattr(cls, "is_conj", None)
    torch = sys.modules.get("torch")
    if torch is not None and issubclass(cls, torch.Tensor):
        producer.torch = torch
        producer.storage_of = cls.untyped_storage
        # The public function is a few lines of Python around this one.
        producer.increment_version = getattr(
            torch._C, "_increment_version", torch.autograd.graph.increment_version)
        producer.streams = {}
    _producers[cls] = producer
    return producer


cpdef View view_by_exchange(array):
    """View an array through the C exchange interface, or give None if its type has none."""
    cdef DLTensor tensor
    cdef Producer producer = producer_of(array)
    if producer is None:
        return None
    producer.read(array, &tensor)
    cdef View view = view_of_tensor(&tensor, array, False)
    view.storage.producer, view.storage.tensor = producer, array
    if tensor.device.type == DL_CPU:
        return view
    if _above.names_streams(view.storage.device):
        view.storage.stream = producer.stream_of(&tensor)
        view.storage.synchronous = False
    elif producer.torch is not None:    # No queue of ours can be made to follow its work.
        producer.torch.accelerator.current_stream(array.device).synchronize()
    return view


cpdef int note_if_pinned(View view, array) except -1:
    """PyTorch's tensors and capsules call pinned memory the CPU's. Only this method tells more."""
    if view.storage.device[0] == DL_CPU and hasattr(array, "__dlpack_device__"):
        kind = int(array.__dlpack_device__()[0])
        view.storage.device = (kind, 0) if kind in (DL_CUDA_HOST, DL_ROCM_HOST) else (DL_CPU, 0)
    return 0


cdef dict _queues_of_streams = {}


def queue_for(array):
    """Give an `Array`'s own queue, or that of another library's array: the one on its library's
    current stream if it tells that, and else its device's default queue.

    >>> q = queue_for(torch.ones(8, device="cuda"))  # doctest: +SKIP
    """
    cdef DLTensor tensor
    cdef Producer producer
    cdef QueueBase queue
    if isinstance(array, ArrayBase):
        return (<View>array).storage.queue
    if _above.rehearsals is not None and (stand_in := rehearsal()) is not None:
        if (own := stand_in.queue_for(array)) is not None:
            return own
    if type(array) is cnp.ndarray:
        tensor.device = DLDevice(DL_CPU, 0)
        key = stream_key(&tensor, 0)
    elif (producer := producer_of(array)) is not None:
        producer.describe(array, &tensor)
        key = stream_key(&tensor, producer.stream_of(&tensor))
    else:
        return _above.find_queue(array)[0]
    queue = _queues_of_streams.get(key)
    # What a default stream's number names depends on the thread's context.
    if queue is None or not (tensor.device.type == DL_CPU or queue.first.is_current()):
        queue, lasting = _above.find_queue(array)
        if lasting:
            _queues_of_streams[key] = queue
    return queue


def forget_streams():
    """Have `queue_for` look again, since a stream's number or its queue has changed."""
    _queues_of_streams.clear()
