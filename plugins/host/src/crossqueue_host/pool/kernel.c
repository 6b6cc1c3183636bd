/* Kernels: what is known of their speed, and the one that calls a shared library's function. */
#include "internal.h"

enum {
    OVERHEAD_ITEMS = 32, /* A launch costs something even with no item. */
    LIBRARY_PIECES = 1024,
};

xqh_handle handle_of(void *object) {
    static atomic_uint serial;
    /* The top bit stays clear, so that a handle fits a signed word too. */
    uint64_t tag = atomic_fetch_add_explicit(&serial, 1, memory_order_relaxed) & 0x7fff;
    return tag << 48 | (uintptr_t)object;
}

xqh_handle xqh_kernel_create(xqh_pieces_function *pieces, xqh_run_function *run,
                             xqh_finish_function *finish, int ndim, int bounded) {
    struct kernel *kernel = malloc(sizeof *kernel);
    if (!kernel)
        return 0;
    *kernel = (struct kernel){pieces, run, finish, ndim, bounded, 0};
    return handle_of(kernel);
}

void xqh_kernel_destroy(xqh_handle kernel) { free(object_of(kernel)); }

static double weight(const struct kernel *kernel, const uint64_t *slots) {
    double items = 1;
    for (int dim = 0; dim < kernel->ndim; dim++)
        items *= (double)slots[dim];
    return items + OVERHEAD_ITEMS;
}

double kernel_expected_ns(struct kernel *kernel, const uint64_t *slots) {
    return LOAD(kernel->item_ns) * weight(kernel, slots);
}

void kernel_measured(struct kernel *kernel, const uint64_t *slots, int64_t busy_ns) {
    double items = weight(kernel, slots);
    if (items > OVERHEAD_ITEMS) /* An empty range says nothing of an item's cost. */
        STORE(kernel->item_ns, (double)larger(busy_ns, 1) / items);
}

enum { SIZE_SLOT = 0, GROUP_SLOT = 3, FUNCTION_SLOT = 6, ARGUMENTS_SLOT = 8 };

/* Give the shape of a library kernel's parts, and their number along each dimension. A part is a
 * work-group, or else a box made by cutting the slowest dimensions first. */
static int64_t cut_range(const uint64_t *slots, int64_t shape[3], int64_t counts[3]) {
    int64_t pieces = 1;
    for (int dim = 0; dim < 3; dim++) {
        int64_t size = (int64_t)slots[SIZE_SLOT + dim];
        if (size == 0)
            return 0;
        shape[dim] = (int64_t)slots[GROUP_SLOT + dim];
        if (shape[dim] == 0)
            shape[dim] = divide_up(size, larger(LIBRARY_PIECES / pieces, 1));
        counts[dim] = divide_up(size, shape[dim]);
        pieces *= counts[dim];
    }
    return pieces;
}

static int64_t library_pieces(const uint64_t *slots) {
    int64_t shape[3], counts[3];
    return cut_range(slots, shape, counts);
}

static void library_run(const uint64_t *slots, int64_t first, int64_t last) {
    xqh_library_function *function = (xqh_library_function *)(uintptr_t)slots[FUNCTION_SLOT];
    int64_t shape[3], counts[3];
    cut_range(slots, shape, counts);
    for (int64_t piece = first; piece < last; piece++) {
        struct xqh_part part;
        int64_t rest = piece;
        for (int dim = 2; dim >= 0; dim--) {
            part.size[dim] = (int64_t)slots[SIZE_SLOT + dim];
            part.begin[dim] = rest % counts[dim] * shape[dim];
            part.end[dim] = smaller(part.begin[dim] + shape[dim], part.size[dim]);
            rest /= counts[dim];
        }
        function(&part, slots + ARGUMENTS_SLOT);
    }
}

xqh_handle xqh_library_kernel_create(void) {
    return xqh_kernel_create(library_pieces, library_run, NULL, 3, false);
}
