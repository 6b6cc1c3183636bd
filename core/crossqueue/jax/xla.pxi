# The leading fields of those structs of XLA's foreign function interface that the handler uses.
# XLA only ever appends to them, and each starts with its size and a chain of extensions.

cdef enum:
    XLA_MAJOR = 0
    XLA_MINOR = 3
    XLA_METADATA = 1
    XLA_INTERNAL_ERROR = 13
    XLA_MAY_BE_CAPTURED = 1

cdef struct XlaVersion:
    size_t size
    void *extension
    int major
    int minor

cdef struct XlaMetadata:
    size_t size
    XlaVersion version
    uint32_t traits

cdef struct XlaExtension:
    size_t size
    int type
    void *next
    XlaMetadata *metadata

cdef struct XlaNewError:
    size_t size
    void *extension
    const char *message
    int code

cdef struct XlaStream:
    size_t size
    void *extension
    void *context
    void *stream

cdef struct XlaOrdinal:
    size_t size
    void *extension
    void *context
    int32_t ordinal

cdef struct XlaApi:
    size_t size
    void *extension
    XlaVersion version
    void *internal
    void *(*new_error)(XlaNewError *) noexcept nogil
    void *before_stream[3]
    void *(*get_stream)(XlaStream *) noexcept nogil
    void *before_ordinal[12]
    void *(*get_ordinal)(XlaOrdinal *) noexcept nogil

cdef struct XlaBuffer:
    size_t size
    void *extension
    int dtype
    uintptr_t address

cdef struct XlaBuffers:
    size_t size
    void *extension
    int64_t count
    void *types
    XlaBuffer **buffers

cdef struct XlaText:
    const char *start
    size_t length

cdef struct XlaAttributes:
    size_t size
    void *extension
    int64_t count
    void *types
    void *names
    XlaText **values

cdef struct XlaFrame:
    size_t size
    XlaExtension *extension
    XlaApi *api
    void *context
    int stage
    XlaBuffers operands
    XlaBuffers results
    XlaAttributes attributes


cdef bint describes_itself(XlaFrame *frame, uint32_t traits) noexcept nogil:
    """Answer the call by which XLA asks for a handler's version, if this is that call."""
    if frame.extension == NULL or frame.extension.type != XLA_METADATA:
        return False
    frame.extension.metadata.version = XlaVersion(sizeof(XlaVersion), NULL, XLA_MAJOR, XLA_MINOR)
    frame.extension.metadata.traits = traits
    return True


cdef void *xla_error(XlaFrame *frame, const char *message) noexcept nogil:
    cdef XlaNewError error = XlaNewError(sizeof(XlaNewError), NULL, message, XLA_INTERNAL_ERROR)
    return frame.api.new_error(&error)


cdef inline uintptr_t address_of(XlaFrame *frame, int64_t number) noexcept nogil:
    """Operand `n` goes by `n`, and result `n` by `~n`."""
    return (frame.operands.buffers[number] if number >= 0 else frame.results.buffers[~number]).address
