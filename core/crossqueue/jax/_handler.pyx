# cython: language_level=3, auto_pickle=False, cdivision=True, boundscheck=False, annotation_typing=False
"""The function that XLA calls. It takes the GIL only to word an error, or to print."""

cimport cython
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport calloc
from libc.string cimport memcmp, memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, nanosleep, timespec

import os

cdef extern from "sched.h":
    int sched_yield() nogil

cdef extern from "pthread.h" nogil:
    int pthread_mutex_trylock(pthread_mutex_t *)

cdef extern from * nogil:
    int __ATOMIC_SEQ_CST
    uintptr_t __atomic_load_n(uintptr_t *, int)
    void __atomic_store_n(uintptr_t *, uintptr_t, int)
    uintptr_t __atomic_add_fetch(uintptr_t *, uintptr_t, int)

include "../runtime/native/calls.pxi"
include "xla.pxi"

cdef enum:
    RAN_INLINE = -1
    FAILED_SITE = 3         # see `compiler.reports`
    MAX_WORDS = 512         # of a kernel's slots, and what is derived from them
    MAX_DERIVED_BYTES = 256
    BUCKETS = 1024
    SPIN_NS = 1_000_000
    CLOSED = 1              # in `_running`, which counts the calls in twos

ctypedef int (*move_function)(void *, uintptr_t) noexcept nogil

cdef struct Station:        # see `_devices.Station`
    pthread_mutex_t lock
    void *queue
    void *event
    uintptr_t shared
    int64_t *failure

cdef struct Pointer:        # a slot that gets an address in one of XLA's buffers
    int64_t slot
    int64_t buffer
    int64_t alignment

cdef struct Derived:        # see `Relocation`
    int64_t slot
    int64_t start
    int64_t nbytes
    move_function move

cdef struct Entry:
    Entry *next
    PyObject *launch
    XlaText name
    int ordinal             # or -1, for a device that has no streams
    Calls calls
    uintptr_t[<int>OPERANDS] operands
    uint32_t[3] grid
    size_t[6] sizes
    const char *slots
    Pointer *pointers
    Derived *derived
    int64_t *offsets        # for each launch, of each pointer
    Station *stations
    int64_t pointer_count, derived_count, launch_count, station_count
    int report_slot         # or -1
    bint prints

cdef uintptr_t[BUCKETS] _buckets    # chains of entries, which are never changed or freed
cdef uintptr_t _running = 0


cdef inline uintptr_t *bucket_of(XlaText name) noexcept nogil:
    cdef uint64_t tail = 0
    if name.length >= 8:
        memcpy(&tail, name.start + name.length - 8, 8)
    return &_buckets[(tail * 0x9E3779B97F4A7C15ULL >> 32) % BUCKETS]


def stations_at(list rows):
    """Make stations of `(queue, event, shared, failure)`, and give the first one's address."""
    cdef Station *made = <Station *>calloc(len(rows), sizeof(Station))
    if made == NULL:
        raise MemoryError
    for index, (queue, event, shared, failure) in enumerate(rows):
        pthread_mutex_init(&made[index].lock, NULL)
        made[index].queue, made[index].event = <void *><uintptr_t>queue, <void *><uintptr_t>event
        made[index].shared, made[index].failure = shared, <int64_t *><uintptr_t>failure
    return <uintptr_t>made


def register(bytes name, launch):
    """Let XLA run a `_calls.Frozen` under a name, for as long as the process lives."""
    if len(launch.slots) > 8 * MAX_WORDS or any(row[2] > MAX_DERIVED_BYTES for row in launch.derived):
        raise ValueError("the kernel's derived arguments are too large")
    cdef Entry *entry = <Entry *>calloc(1, sizeof(Entry))
    if entry == NULL:
        raise MemoryError
    Py_INCREF((name, launch))
    entry.launch, entry.name = <PyObject *>launch, XlaText(name, len(name))
    entry.ordinal, entry.prints, entry.report_slot = launch.ordinal, launch.prints, launch.report_slot
    read_calls(&entry.calls, launch.calls, False)
    for axis, (grid, block, threads) in enumerate(zip(*launch.shape)):
        entry.operands[OP_GRID_X + <int>axis] = entry.grid[<int>axis] = grid
        entry.operands[OP_BLOCK_X + <int>axis] = entry.sizes[<int>axis] = block
        entry.sizes[3 + <int>axis] = threads
    entry.operands[<int>OP_GRID] = <uintptr_t>&entry.grid[0]
    entry.operands[<int>OP_LOCAL_SIZES] = <uintptr_t>&entry.sizes[0]
    entry.operands[<int>OP_GLOBAL_SIZES] = <uintptr_t>&entry.sizes[3]
    entry.operands[<int>OP_KERNEL] = launch.loaded.driver.handle
    entry.operands[<int>OP_LOCAL_BYTES] = launch.compiled.code.geometry.local_bytes
    entry.slots, entry.operands[<int>OP_BYTES] = <bytes?>launch.slots, len(launch.slots)
    entry.pointers, entry.pointer_count = <Pointer *>start_of(launch.pointers), len(launch.pointers)
    entry.derived, entry.derived_count = <Derived *>start_of(launch.derived), len(launch.derived)
    entry.offsets, entry.launch_count = <int64_t *>start_of(launch.offsets), len(launch.offsets)
    if launch.stations is not None:
        entry.stations = <Station *><uintptr_t>launch.stations.address
        entry.station_count = len(launch.stations.all)
    cdef uintptr_t *bucket = bucket_of(entry.name)
    entry.next = <Entry *>bucket[0]
    __atomic_store_n(bucket, <uintptr_t>entry, __ATOMIC_SEQ_CST)


cdef uintptr_t start_of(table) except? 0:
    return table.ctypes.data


def close():
    """Refuse later calls, and wait for those under way, since their code is about to go."""
    cdef timespec pause = timespec(0, 100_000)
    with nogil:
        __atomic_add_fetch(&_running, CLOSED, __ATOMIC_SEQ_CST)
        while __atomic_load_n(&_running, __ATOMIC_SEQ_CST) != CLOSED:
            nanosleep(&pause, NULL)


def capsule(bint may_be_captured):
    """Give the handler, for launches that XLA may capture into a graph or for the others."""
    return PyCapsule_New(<void *>handle_capturable if may_be_captured else <void *>handle, NULL, NULL)


cdef void *handle_capturable(XlaFrame *frame) noexcept nogil:
    return NULL if describes_itself(frame, XLA_MAY_BE_CAPTURED) else handle(frame)


cdef void *handle(XlaFrame *frame) noexcept nogil:
    if describes_itself(frame, 0):
        return NULL
    cdef void *error
    if __atomic_add_fetch(&_running, 2, __ATOMIC_SEQ_CST) & CLOSED:
        error = xla_error(frame, "the interpreter is exiting, and crossqueue has released its code")
    else:
        error = find_and_run(frame)
    __atomic_add_fetch(&_running, <uintptr_t>-2, __ATOMIC_SEQ_CST)
    return error


cdef void *find_and_run(XlaFrame *frame) noexcept nogil:
    cdef XlaText name = frame.attributes.values[0][0]
    cdef XlaOrdinal device = XlaOrdinal(sizeof(XlaOrdinal), NULL, frame.context, -1)
    cdef Entry *entry = <Entry *>__atomic_load_n(bucket_of(name), __ATOMIC_SEQ_CST)
    cdef void *error
    while entry != NULL:
        if entry.name.length == name.length and memcmp(entry.name.start, name.start, name.length) == 0:
            if entry.ordinal >= 0 and (error := frame.api.get_ordinal(&device)) != NULL:
                return error
            if entry.ordinal == device.ordinal:
                return run(frame, entry)
        entry = entry.next
    with gil:
        return python_error(frame, (
            f"this process has not compiled the launch {name.start[:name.length].decode()} for this "
            "device. A serialised executable holds no kernel's code: lower the same function here "
            "before running it, or use JAX's persistent compilation cache"))


cdef void *python_error(XlaFrame *frame, str message) noexcept:
    cdef bytes text = message.encode(errors="replace")
    return xla_error(frame, text)


cdef void *run(XlaFrame *frame, Entry *entry) noexcept nogil:
    cdef XlaStream stream = XlaStream(sizeof(XlaStream), NULL, frame.context, NULL)
    cdef void *error = frame.api.get_stream(&stream) if entry.ordinal >= 0 else NULL
    cdef int64_t index
    cdef int status
    if error != NULL:
        return error
    for index in range(entry.pointer_count):
        if address_of(frame, entry.pointers[index].buffer) & (entry.pointers[index].alignment - 1):
            return xla_error(frame, "an array of a crossqueue launch is not aligned: pass a copy")
    if entry.stations == NULL:
        status = launch_all(frame, entry, stream.stream, NULL)
        return NULL if status == 0 else attend(frame, entry, NULL, status)
    cdef Station *station = take_station(entry)
    cdef void *queue = stream.stream if entry.ordinal >= 0 else station.queue
    status = launch_all(frame, entry, queue, station)
    if status != RAN_INLINE:    # Earlier launches may be running even if the last was refused.
        index = wait_for(&entry.calls, queue, station.event)
        status = status or <int>index
    status = 0 if status == RAN_INLINE else status
    if status != 0 or entry.prints or station.failure[<int>FAILED_SITE] != 0:
        error = attend(frame, entry, station, status)
    pthread_mutex_unlock(&station.lock)
    return error


cdef void *attend(XlaFrame *frame, Entry *entry, Station *station, int status) noexcept with gil:
    try:
        (<object>entry.launch).attend(station - entry.stations, status)
    except BaseException as error:
        return python_error(frame, f"{type(error).__name__}: {error}")
    return NULL


cdef Station *take_station(Entry *entry) noexcept nogil:
    cdef int64_t index
    for index in range(entry.station_count):
        if pthread_mutex_trylock(&entry.stations[index].lock) == 0:
            return &entry.stations[index]
    index = now_ns() // 1024 % entry.station_count
    pthread_mutex_lock(&entry.stations[index].lock)
    return &entry.stations[index]


cdef int wait_for(Calls *calls, void *queue, void *event) noexcept nogil:
    cdef uintptr_t[<int>OPERANDS] operands
    operands[<int>OP_EVENT], operands[<int>OP_EVENT_AT] = <uintptr_t>event, <uintptr_t>&event
    operands[<int>OP_QUEUE] = <uintptr_t>queue
    return run_in_context(calls, calls.record, operands) or poll_event(
        calls, event, INT64_MAX, SPIN_NS)


cdef int launch_all(XlaFrame *frame, Entry *entry, void *queue, Station *station) noexcept nogil:
    """Give the status of the last launch, or of the first that was refused."""
    cdef uintptr_t[<int>OPERANDS] operands
    cdef uint64_t[MAX_WORDS] slots
    cdef uintptr_t[5] extra = [
        1, <uintptr_t>&slots[0], 2, <uintptr_t>&operands[<int>OP_BYTES], entry.calls.launch_end]
    cdef int64_t *offsets = entry.offsets
    cdef int64_t turn, index
    cdef uintptr_t earlier
    cdef int status = enter_context(&entry.calls, &earlier)
    if status != 0:
        return status
    memcpy(operands, entry.operands, sizeof(operands))
    memcpy(slots, entry.slots, operands[<int>OP_BYTES])
    operands[<int>OP_QUEUE] = <uintptr_t>queue
    operands[<int>OP_SLOTS], operands[<int>OP_EXTRA] = <uintptr_t>&slots[0], <uintptr_t>&extra[0]
    if entry.report_slot >= 0:
        slots[entry.report_slot] = station.shared
        slots[entry.report_slot + 1] = station.shared if entry.prints else <uintptr_t>station.failure
    for turn in range(entry.launch_count):
        for index in range(entry.pointer_count):
            slots[entry.pointers[index].slot] = (
                address_of(frame, entry.pointers[index].buffer) + offsets[index])
        offsets += entry.pointer_count
        status = relocate(entry, slots) or run_steps(entry.calls.launch, operands)
        if status != 0 and status != RAN_INLINE:
            break
    return leave_context(&entry.calls, earlier, status)


cdef int relocate(Entry *entry, uint64_t *slots) noexcept nogil:
    cdef char[2 * MAX_DERIVED_BYTES] room
    cdef void *aligned = <void *>(<uintptr_t>&room[MAX_DERIVED_BYTES] & -<uintptr_t>MAX_DERIVED_BYTES)
    cdef Derived part
    cdef int status = 0, index
    for index in range(entry.derived_count):
        part = entry.derived[index]
        memcpy(aligned, <char *>slots + part.start, part.nbytes)
        status = status or part.move(aligned, slots[part.slot])
        memcpy(<char *>slots + part.start, aligned, part.nbytes)
    return status
