/* A stand-in for libcuda.so.1, with two devices, under NVIDIA's real Python bindings.
 *
 * It checks the plugin's bookkeeping where there is no GPU: it wants the right context current,
 * and aborts on a handle that is dead or of another kind. Memory is the host's, and copies happen
 * at once. Kernels do not run, bar the tests' `hold`, which keeps later events of its stream
 * pending until a flag is set.
 *
 * SIMULATED_CUDA_VERSION and SIMULATED_CUDA_INIT set what the first two calls answer.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_PTX = 218,
    INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600,
};
enum { DEVICES = 2, MEMORY_BYTES = 1 << 30, MAX_PARAMETERS = 256, MAX_DEPTH = 16 };
typedef enum { DEAD, CONTEXT, STREAM, EVENT, MODULE, FUNCTION, GRAPH, EXECUTABLE } Kind;

typedef struct Object {
    Kind kind;
    struct Object *parent;    /* a function's module, or else the context */
    struct Object *next;      /* a module's functions */
    struct Object *legacy;    /* a context's default stream */
    volatile int *gate;       /* a stream or an event is pending while this flag is 0 */
    int device, capturing, retains, parameter_count;
    unsigned char sizes[MAX_PARAMETERS];
    char name[256];
} Object;

typedef struct Block {
    char *start;
    size_t size;
    int device, host, managed;
    struct Block *next;
} Block;

static Object primaries[DEVICES];
static Block *blocks;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread Object *stack[MAX_DEPTH];
static __thread int depth, capture_mode;

#define CURRENT (depth ? stack[depth - 1] : NULL)
#define NEED_CONTEXT if (!depth) return INVALID_CONTEXT

static Object *create(Kind kind, Object *parent) {
    Object *object = calloc(1, sizeof *object);
    object->kind = kind;
    object->parent = parent;
    return object;
}

static Object *live(Object *object, Kind kind) {
    if (object->kind != kind) {
        fprintf(stderr, "simulated CUDA: %p is of kind %d, not %d\n", object, object->kind, kind);
        abort();
    }
    return object;
}

/* Objects are never freed, so that a later use is caught. */
static int destroy(Object *object, Kind kind) {
    live(object, kind)->kind = DEAD;
    return 0;
}

static Object *resolve(Object *stream) {
    return (uintptr_t)stream <= 2 ? CURRENT->legacy : live(stream, STREAM);
}

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

/* Starting, and devices */

int cuInit(unsigned flags) { return setting("SIMULATED_CUDA_INIT", 0); }
int cuDriverGetVersion(int *out) { *out = setting("SIMULATED_CUDA_VERSION", 13000); return 0; }
int cuGetErrorName(int status, const char **out) { *out = "CUDA_ERROR_SIMULATED"; return 0; }
int cuGetErrorString(int status, const char **out) { *out = "a simulated error"; return 0; }
/* NVRTC asks for this, to use the driver's cache. */
int cuGetExportTable(const void **out, const void *id) { *out = NULL; return INVALID_VALUE; }
int cuDeviceGetCount(int *out) { *out = DEVICES; return 0; }
int cuDeviceGet(int *out, int ordinal) { *out = ordinal; return 0; }
int cuDeviceGetName(char *out, int size, int device) { strcpy(out, "Simulated GPU"); return 0; }
int cuDeviceTotalMem(size_t *out, int device) { *out = MEMORY_BYTES; return 0; }
int cuDeviceGetUuid(char *out, int device) { memset(out, device, 16); return 0; }

int cuDeviceGetAttribute(int *out, int attribute, int device) {
    enum { MAJOR = 75, MINOR = 76 };
    *out = attribute == MAJOR ? 9 : attribute == MINOR ? 0 : 1;
    return 0;
}

/* Contexts */

int cuCtxGetCurrent(Object **out) { *out = CURRENT; return 0; }
int cuCtxPushCurrent(Object *context) { stack[depth++] = live(context, CONTEXT); return 0; }
int cuCtxPopCurrent(Object **out) { NEED_CONTEXT; *out = stack[--depth]; return 0; }
int cuCtxSynchronize(void) { NEED_CONTEXT; return 0; }
int cuCtxGetDevice(int *out) { NEED_CONTEXT; *out = CURRENT->device; return 0; }

int cuCtxSetCurrent(Object *context) {
    if (depth) depth--;
    return context ? cuCtxPushCurrent(context) : 0;
}

int cuCtxGetDevice_v2(int *out, Object *context) {
    if (context->kind != CONTEXT) return INVALID_CONTEXT;
    *out = context->device;
    return 0;
}

static void start_context(Object *context, int device) {
    context->kind = CONTEXT;
    context->device = device;
    context->legacy = create(STREAM, context);
}

int cuCtxCreate(Object **out, void *parameters, unsigned flags, int device) {
    start_context(*out = create(CONTEXT, NULL), device);
    return cuCtxPushCurrent(*out);
}

int cuCtxDestroy(Object *context) {
    if (CURRENT == context) depth--;
    return destroy(context, CONTEXT);
}

int cuDevicePrimaryCtxRetain(Object **out, int device) {
    *out = &primaries[device];
    if (__sync_fetch_and_add(&(*out)->retains, 1) == 0) start_context(*out, device);
    return 0;
}

int cuDevicePrimaryCtxRelease(int device) {
    Object *primary = live(&primaries[device], CONTEXT);
    return __sync_sub_and_fetch(&primary->retains, 1) ? 0 : destroy(primary, CONTEXT);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *flags = 0;
    *active = primaries[device].retains > 0;
    return 0;
}

/* Memory */

static int allocate(void **out, size_t size, int host, int managed) {
    NEED_CONTEXT;
    if (size == 0) return INVALID_VALUE;
    if (size > MEMORY_BYTES / 2 || posix_memalign(out, 256, size)) return OUT_OF_MEMORY;
    Block *block = malloc(sizeof *block);
    pthread_mutex_lock(&lock);
    *block = (Block){*out, size, CURRENT->device, host, managed, blocks};
    blocks = block;
    pthread_mutex_unlock(&lock);
    return 0;
}

static int release(void *pointer, int host) {
    NEED_CONTEXT;
    pthread_mutex_lock(&lock);
    Block **link = &blocks;
    while (*link && (*link)->start != pointer) link = &(*link)->next;
    Block *block = *link;
    if (!block || block->host != host) abort();
    *link = block->next;
    pthread_mutex_unlock(&lock);
    free(pointer);
    free(block);
    return 0;
}

int cuMemAlloc(void **out, size_t size) { return allocate(out, size, 0, 0); }
int cuMemHostAlloc(void **out, size_t size, unsigned flags) { return allocate(out, size, 1, 0); }
int cuMemAllocManaged(void **out, size_t size, unsigned flags) { return allocate(out, size, 0, 1); }
int cuMemFree(void *pointer) { return release(pointer, 0); }
int cuMemFreeHost(void *pointer) { return release(pointer, 1); }

int cuPointerGetAttributes(unsigned count, int *attributes, void **out, char *pointer) {
    enum { TYPE = 2, MANAGED = 8, ORDINAL = 9, START = 11, SIZE = 12 };
    Block found = {0};
    pthread_mutex_lock(&lock);
    for (Block *block = blocks; block; block = block->next)
        if (block->start <= pointer && pointer < block->start + block->size) found = *block;
    pthread_mutex_unlock(&lock);
    for (unsigned i = 0; i < count; i++) switch (attributes[i]) {
        case TYPE: *(int *)out[i] = !found.start ? 0 : found.host ? 1 : 2; break;
        case MANAGED: *(char *)out[i] = found.managed; break;
        case ORDINAL: *(int *)out[i] = found.start ? found.device : -2; break;
        case START: *(char **)out[i] = found.start; break;
        case SIZE: *(size_t *)out[i] = found.size; break;
        default: return INVALID_VALUE;
    }
    return 0;
}

int cuMemcpyAsync(void *to, void *from, size_t size, Object *stream) {
    NEED_CONTEXT;
    resolve(stream);
    memcpy(to, from, size);
    return 0;
}

#define MEMSET(bits) \
    int cuMemsetD##bits##Async(uint##bits##_t *to, uint##bits##_t value, size_t n, Object *stream) { \
        NEED_CONTEXT; \
        resolve(stream); \
        while (n--) *to++ = value; \
        return 0; \
    }
MEMSET(8)
MEMSET(16)
MEMSET(32)

/* Streams, events and graphs */

int cuStreamCreate(Object **out, unsigned flags) { NEED_CONTEXT; *out = create(STREAM, CURRENT); return 0; }
int cuStreamDestroy(Object *stream) { return destroy(stream, STREAM); }
int cuStreamIsCapturing(Object *stream, int *out) { *out = resolve(stream)->capturing; return 0; }
int cuStreamBeginCapture(Object *stream, int mode) { resolve(stream)->capturing = 1; return 0; }
int cuEventCreate(Object **out, unsigned flags) { NEED_CONTEXT; *out = create(EVENT, CURRENT); return 0; }
int cuEventDestroy(Object *event) { return destroy(event, EVENT); }
int cuEventElapsedTime(float *out, Object *start, Object *end) { *out = 1; return 0; }
int cuGraphDestroy(Object *graph) { return destroy(graph, GRAPH); }
int cuGraphExecDestroy(Object *executable) { return destroy(executable, EXECUTABLE); }

static int status(Object *object) { return object->gate && !*object->gate ? NOT_READY : 0; }
int cuStreamQuery(Object *stream) { return status(resolve(stream)); }
int cuEventQuery(Object *event) { return status(live(event, EVENT)); }
int cuStreamSynchronize(Object *stream) { while (cuStreamQuery(stream)) sched_yield(); return 0; }

int cuStreamGetCtx(Object *stream, Object **out) {
    if (stream->kind != STREAM) return INVALID_HANDLE;
    *out = stream->parent;
    return 0;
}

int cuEventRecord(Object *event, Object *stream) {
    if (live(event, EVENT)->parent != resolve(stream)->parent) return INVALID_HANDLE;
    event->gate = resolve(stream)->gate;
    return 0;
}

int cuStreamWaitEvent(Object *stream, Object *event, unsigned flags) {
    if (cuEventQuery(event)) resolve(stream)->gate = event->gate;
    return 0;
}

int cuStreamEndCapture(Object *stream, Object **out) {
    resolve(stream)->capturing = 0;
    *out = create(GRAPH, CURRENT);
    return 0;
}

int cuGraphInstantiateWithFlags(Object **out, Object *graph, unsigned long long flags) {
    NEED_CONTEXT;
    *out = create(EXECUTABLE, live(graph, GRAPH)->parent);
    return 0;
}

int cuGraphLaunch(Object *executable, Object *stream) {
    return live(executable, EXECUTABLE)->parent == resolve(stream)->parent ? 0 : INVALID_HANDLE;
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    int earlier = capture_mode;
    capture_mode = *mode;
    *mode = earlier;
    return 0;
}

/* Modules, of which only PTX's kernel headers are read */

int cuModuleLoadDataEx(Object **out, const char *text, unsigned count, int *options, void **values) {
    enum { ERROR_LOG = 5 };
    NEED_CONTEXT;
    if (!strstr(text, ".entry")) {
        for (unsigned i = 0; i < count; i++)
            if (options[i] == ERROR_LOG) strcpy(values[i], "ptxas fatal: no kernel");
        return INVALID_PTX;
    }
    Object *module = *out = create(MODULE, CURRENT);
    while ((text = strstr(text, ".entry"))) {
        Object *function = create(FUNCTION, module);
        sscanf(text, ".entry %255[^( \n]", function->name);
        const char *end = strchr(text, ')');
        for (int bits; (text = strstr(text, ".param")) && text < end; text++)
            if (sscanf(text, ".param .%*[a-z]%d", &bits) == 1)
                function->sizes[function->parameter_count++] = bits / 8;
        text = end;
        function->next = module->next;
        module->next = function;
    }
    return 0;
}

int cuModuleLoadData(Object **out, const char *text) { return cuModuleLoadDataEx(out, text, 0, 0, 0); }
int cuModuleUnload(Object *module) { NEED_CONTEXT; return destroy(module, MODULE); }
int cuFuncGetName(const char **out, Object *function) { *out = function->name; return 0; }
int cuFuncGetModule(Object **out, Object *function) { *out = live(function, FUNCTION)->parent; return 0; }
int cuFuncGetAttribute(int *out, int attribute, Object *function) { *out = 1024; return 0; }

int cuModuleGetFunction(Object **out, Object *module, const char *name) {
    NEED_CONTEXT;
    for (*out = live(module, MODULE)->next; *out; *out = (*out)->next)
        if (!strcmp((*out)->name, name)) return 0;
    return NOT_FOUND;
}

int cuModuleGetFunctionCount(unsigned *out, Object *module) {
    for (*out = 0; (module = module->next);) ++*out;
    return 0;
}

int cuModuleEnumerateFunctions(Object **out, unsigned count, Object *module) {
    while (count--) *out++ = module = module->next;
    return 0;
}

int cuFuncGetParamInfo(Object *function, size_t index, size_t *offset, size_t *size) {
    if (index >= (size_t)function->parameter_count) return INVALID_VALUE;
    *offset = *size = 0;
    for (size_t i = 0; i <= index; i++) {
        size_t end = *offset + *size;
        *size = function->sizes[i];
        *offset = (end + *size - 1) / *size * *size;
    }
    return 0;
}

int cuLaunchKernel(Object *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared, Object *stream, void **parameters, void **extra) {
    NEED_CONTEXT;
    Object *context = live(live(function, FUNCTION)->parent, MODULE)->parent;
    if (context != CURRENT || context != resolve(stream)->parent) return INVALID_HANDLE;
    if (!gx || !gy || !gz || !bx || !by || !bz || bx * by * bz > 1024) return INVALID_VALUE;
    if (!strcmp(function->name, "hold"))
        resolve(stream)->gate = *(int **)(parameters ? parameters[0] : extra[1]);
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *found) {
    Dl_info self;
    dladdr(primaries, &self);
    void *library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    char versioned[256];
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    *out = version >= 12000 ? dlsym(library, versioned) : NULL;
    if (!*out) *out = dlsym(library, name);
    if (found) *found = *out == NULL;
    return 0;
}
