/* Allocation, and copies and fills, which are kernels whose items are bytes. */
#include "internal.h"

#include <sys/mman.h>

enum { PAGE_BYTES = 4096, HUGE_PAGE_BYTES = 2 << 20 };
enum { PIECE_BYTES = 16 << 10, SHORT_RUN_BYTES = 1024 };
enum { BYTES_SLOT, DESTINATION_SLOT, SOURCE_SLOT, SLOTS };

void *xqh_allocate(size_t bytes) {
    bool huge = bytes >= 2 * HUGE_PAGE_BYTES;
    void *memory;
    if (posix_memalign(&memory, huge ? HUGE_PAGE_BYTES : CACHE_LINE, bytes ? bytes : 1) != 0)
        return NULL;
    if (huge)
        madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

void xqh_free(void *memory) { free(memory); }

static int64_t count_pieces(const uint64_t *slots) {
    return divide_up((int64_t)slots[BYTES_SLOT], PIECE_BYTES);
}

static size_t bytes_in(const uint64_t *slots, int64_t first, int64_t last) {
    return (size_t)(smaller(last * PIECE_BYTES, (int64_t)slots[BYTES_SLOT]) - first * PIECE_BYTES);
}

static char *place(const uint64_t *slots, int slot, int64_t piece) {
    return (char *)(uintptr_t)slots[slot] + piece * PIECE_BYTES;
}

/* glibc copies a long run with `rep movsb`, which is ten times slower on AMD's processors where the
 * destination lies just after the source within a page. A short run it copies with vectors. The
 * pointer keeps the compiler from putting that same instruction in place of the call. */
static void *(*const volatile library_copy)(void *, const void *, size_t) = memcpy;

static void copy_pieces(const uint64_t *slots, int64_t first, int64_t last) {
    char *destination = place(slots, DESTINATION_SLOT, first);
    const char *source = place(slots, SOURCE_SLOT, first);
    int64_t bytes = (int64_t)bytes_in(slots, first, last);
    uint64_t distance = (slots[DESTINATION_SLOT] - slots[SOURCE_SLOT]) % PAGE_BYTES;
    int64_t run = distance > 0 && distance < 32 ? SHORT_RUN_BYTES : bytes;
    for (int64_t done = 0; done < bytes; done += run)
        library_copy(destination + done, source + done, (size_t)smaller(run, bytes - done));
}

static void fill_pieces(const uint64_t *slots, int64_t first, int64_t last) {
    char *destination = place(slots, DESTINATION_SLOT, first);
    size_t bytes = bytes_in(slots, first, last);
    uint32_t pattern = (uint32_t)slots[SOURCE_SLOT], line[16];
    if (pattern == (pattern & 0xff) * 0x01010101u) {
        memset(destination, pattern & 0xff, bytes);
        return;
    }
    for (int i = 0; i < 16; i++)
        line[i] = pattern;
    for (; bytes >= sizeof line; bytes -= sizeof line, destination += sizeof line)
        memcpy(destination, line, sizeof line);
    memcpy(destination, line, bytes);
}

/* Unlike a user's kernel these have a rough speed from the start: 10 GB/s. */
static struct kernel copy = {count_pieces, copy_pieces, NULL, 1, true, 0.1};
static struct kernel fill = {count_pieces, fill_pieces, NULL, 1, true, 0.1};

int xqh_copy(xqh_handle queue, void *destination, const void *source, size_t bytes) {
    uint64_t slots[SLOTS] = {bytes, (uintptr_t)destination, (uintptr_t)source};
    return xqh_submit(queue, (uintptr_t)&copy, slots, sizeof slots);
}

int xqh_fill(xqh_handle queue, void *destination, uint32_t pattern, size_t bytes) {
    uint64_t slots[SLOTS] = {bytes, (uintptr_t)destination, pattern};
    return xqh_submit(queue, (uintptr_t)&fill, slots, sizeof slots);
}
