// A front for the rig's HIP runtime, with two rules of later releases: the limit on a grid's y and
// z, and the error that every call gives once a GPU has faulted. `forwarded.h` lists the calls.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

enum { INVALID_VALUE = 1, MAX_GROUPS_IN_Y_OR_Z = 65536 };

static char faulting_call[64];
static volatile int coming_fault, fault;

// Has the GPU fault just before the next `call`. A status of 0 mends it, as no real one is.
void rig_fault_at(const char* call, int status) {
  snprintf(faulting_call, sizeof faulting_call, "%s", call);
  coming_fault = status;
  fault = 0;
}

static int refusal(const char* call, unsigned groups_y, unsigned groups_z) {
  if (coming_fault && !strcmp(call, faulting_call)) fault = coming_fault;
  if (fault || strcmp(call, "hipModuleLaunchKernel")) return fault;
  return groups_y > MAX_GROUPS_IN_Y_OR_Z || groups_z > MAX_GROUPS_IN_Y_OR_Z ? INVALID_VALUE : 0;
}

// On x86-64, a function ignores the words that it was given beyond its own.
#define WORDS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k
#define FORWARD(call)                                           \
  long call(WORDS) {                                            \
    static long (*real)(WORDS);                                 \
    if (!real) real = dlsym(RTLD_NEXT, #call);                  \
    const int status = refusal(#call, c, d);                    \
    return status ? status : real(a, b, c, d, e, f, g, h, i, j, k); \
  }
#include "forwarded.h"
