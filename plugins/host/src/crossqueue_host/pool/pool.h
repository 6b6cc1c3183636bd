/* In-order queues over one pool of threads. Nothing here touches Python. */
#ifndef CROSSQUEUE_HOST_POOL_H
#define CROSSQUEUE_HOST_POOL_H

#include <stddef.h>
#include <stdint.h>

#define XQH_API __attribute__((visibility("default")))

enum xqh_status {
    XQH_RAN_INLINE = -1,
    XQH_SUCCESS = 0,
    XQH_NOT_READY = 1,
    XQH_OUT_OF_MEMORY = 2,
    XQH_NO_THREAD = 3,
    XQH_FORKED = 4, /* The work was pending in the parent process, and will never end here. */
};

enum { XQH_MAX_THREADS = 1024 };

/* An object's address, with a serial number in the top 16 bits, so that a new object at an old
 * address has a new handle. Each *_create gives 0 if memory has run out. */
typedef uint64_t xqh_handle;

typedef int64_t xqh_pieces_function(const uint64_t *slots);
typedef void xqh_run_function(const uint64_t *slots, int64_t first, int64_t last);
typedef void xqh_finish_function(const uint64_t *slots);

/* The box of a range that one call of a library's kernel covers. The slowest dimension is first,
 * and dimensions that the range lacks come last, with a size of 1. */
struct xqh_part {
    int64_t begin[3], end[3], size[3];
};
typedef void xqh_library_function(const struct xqh_part *part, const void *arguments);

/* Call once, before anything else. Threads start when they are first needed. */
XQH_API int xqh_initialise(int threads, int processors);

/* The first `ndim` slots are the range. A `bounded` kernel's work-items take a short time whatever
 * the arguments are, so it may run on a thread that submits or waits. */
XQH_API xqh_handle xqh_kernel_create(xqh_pieces_function *pieces, xqh_run_function *run,
                                     xqh_finish_function *finish, int ndim, int bounded);
/* Its slots are the range (3), a work-group's shape or zeros (3), the function, one that is
 * unused, and then the function's arguments. */
XQH_API xqh_handle xqh_library_kernel_create(void);
/* None of its launches may be pending. */
XQH_API void xqh_kernel_destroy(xqh_handle kernel);

XQH_API xqh_handle xqh_queue_create(void);
/* Pending commands still run. */
XQH_API void xqh_queue_destroy(xqh_handle queue);

/* These four give XQH_RAN_INLINE if the queue was idle and the command has already ended. */
XQH_API int xqh_submit(xqh_handle queue, xqh_handle kernel, const void *slots, size_t bytes);
XQH_API int xqh_launch(xqh_handle kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                       unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                       xqh_handle queue, void **unused, void **extra);
XQH_API int xqh_copy(xqh_handle queue, void *destination, const void *source, size_t bytes);
/* `pattern` holds four bytes in memory order, of which the last repeat may be cut short. */
XQH_API int xqh_fill(xqh_handle queue, void *destination, uint32_t pattern, size_t bytes);

XQH_API int xqh_record(xqh_handle event, xqh_handle queue);
/* Hold the queue's later commands until the event's latest record has been reached. */
XQH_API int xqh_wait_for(xqh_handle queue, xqh_handle event);

/* The same calls as `NativeCalls` has them. */
XQH_API int xqh_native_copy(void *destination, const void *source, size_t bytes, xqh_handle queue);
XQH_API int xqh_native_fill8(void *destination, uint8_t value, size_t count, xqh_handle queue);
XQH_API int xqh_native_fill16(void *destination, uint16_t value, size_t count, xqh_handle queue);
XQH_API int xqh_native_fill32(void *destination, uint32_t value, size_t count, xqh_handle queue);
XQH_API int xqh_native_wait_for(xqh_handle queue, xqh_handle event, unsigned unused);

XQH_API xqh_handle xqh_event_create(int timing);
/* Commands that use it still run. */
XQH_API void xqh_event_destroy(xqh_handle event);
XQH_API int xqh_query(xqh_handle event);
XQH_API int xqh_wait(xqh_handle event, int64_t timeout_ns);
/* When a timing event ended, on the monotonic clock. */
XQH_API int64_t xqh_event_time_ns(xqh_handle event);

XQH_API void *xqh_allocate(size_t bytes);
/* Takes what malloc gave, too. */
XQH_API void xqh_free(void *memory);

#endif
