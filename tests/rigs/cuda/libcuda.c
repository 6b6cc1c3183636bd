/* A stand-in for libcuda.so.1, with two devices, under NVIDIA's real Python bindings.
 *
 * It checks bookkeeping and ordering where there is no GPU. It wants the right context current,
 * aborts on a handle that is dead or of another kind, and keeps the rules of stream capture.
 * Memory is the host's. Copies and fills run in their stream's order, whenever a call finds them
 * ready. Kernels do not run, bar the tests' `hold`, which stops its stream until a flag is set.
 *
 * It acts as driver 550, for CUDA 12.4, and has no entry point and takes no PTX that is newer.
 * SIMULATED_CUDA_VERSION sets another version, and SIMULATED_CUDA_INIT what cuInit answers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_PTX = 218,
    UNSUPPORTED_PTX_VERSION = 222,
    INVALID_HANDLE = 400, NOT_FOUND = 500, NOT_READY = 600, CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901, CAPTURE_ISOLATION = 905, CAPTURED_EVENT = 907,
};
enum { DEVICES = 2, MEMORY_BYTES = 1 << 30, MAX_PARAMETERS = 256, MAX_DEPTH = 16 };
enum { GLOBAL_MODE = 0, RELAXED_MODE = 2, HOLD_SECONDS = 5 };
typedef enum { DEAD, CONTEXT, STREAM, EVENT, MODULE, FUNCTION, GRAPH, EXECUTABLE } Kind;
typedef struct Object Object;

typedef struct Command {
    enum { COPY, FILL, WAIT, KERNEL, HOLD } kind;
    char *to, *from, *staged;
    size_t count, width;
    uint32_t value;
    Object *object; /* the module that it runs, or the stream that it waits for */
    time_t deadline;
    struct Command *next;
} Command;

struct Object {
    Kind kind;
    Object *parent;         /* a function's module, or else the context */
    Object *older;          /* all objects */
    Object *next;           /* a module's functions, or the streams that have commands */
    Object *defaults[2];    /* a context's legacy and per-thread streams */
    Object *stream;         /* where an event was recorded */
    Object *graph;          /* what a stream or an event is captured into */
    Command *first, *last;  /* a stream's or a graph's */
    size_t issued, ended;   /* counts of a stream's commands; an event's `issued` is its place */
    int device, retains, spoiled, parameter_count;
    unsigned char sizes[MAX_PARAMETERS];
    char name[256];
};

typedef struct Block {
    char *start;
    size_t size;
    uint64_t id;
    Object *context;
    int host, managed;
    struct Block *next;
} Block;

static Object primaries[DEVICES], *objects, *busy, *spare_context, *global_capture;
static Block *blocks;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static __thread Object *stack[MAX_DEPTH];
static __thread int depth, capture_mode;

static void unlock(int *unused) { pthread_mutex_unlock(&lock); }

#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)
#define CURRENT (depth ? stack[depth - 1] : NULL)
#define NEED_CONTEXT LOCKED; if (!depth) return INVALID_CONTEXT; live(CURRENT, CONTEXT)
/* A call that no thread may make while one captures in the global mode, unless it is relaxed. */
#define UNSAFE \
    if (global_capture && capture_mode != RELAXED_MODE) \
        return spoil(global_capture, CAPTURE_UNSUPPORTED)

static int spoil(Object *graph, int status) {
    graph->spoiled = 1;
    return status;
}

static Object *create(Kind kind, Object *parent) {
    Object *object = calloc(1, sizeof *object);
    *object = (Object){.kind = kind, .parent = parent, .older = objects};
    return objects = object;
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
    LOCKED;
    live(object, kind)->kind = DEAD;
    return 0;
}

static Object *resolve(Object *stream) {
    uintptr_t name = (uintptr_t)stream;
    return name <= 2 ? CURRENT->defaults[name == 2] : live(stream, STREAM);
}

static int setting(const char *name, int otherwise) {
    return getenv(name) ? atoi(getenv(name)) : otherwise;
}

static int driver_version(void) { return setting("SIMULATED_CUDA_VERSION", 12040); }

/* Running commands. The lock is held. */

static int run(Command *command) {
    volatile int *flags = (int *)command->to;
    switch (command->kind) {
    case COPY: memcpy(command->to, command->from, command->count); return 1;
    case WAIT: return command->object->ended >= command->count;
    case KERNEL: live(command->object, MODULE); return 1;
    case FILL:
        for (size_t i = 0; i < command->count; i++)
            memcpy(command->to + i * command->width, &command->value, command->width);
        return 1;
    case HOLD:
        if (!flags[0] && time(NULL) > command->deadline) flags[1] = 1;
        return flags[0] || flags[1];
    }
    abort();
}

static void advance(void) {
    for (Object **link = &busy, *stream; (stream = *link);) {
        Command *command = stream->first;
        if (!run(command)) {
            link = &stream->next;
            continue;
        }
        stream->ended++;
        if (!(stream->first = command->next)) *link = stream->next;
        free(command->staged);
        free(command);
        link = &busy;
    }
}

static int enqueue(Object *stream, Command command) {
    Object *list = stream->graph ? stream->graph : stream;
    if (list->spoiled) return CAPTURE_INVALIDATED;
    if (list == stream && !stream->first) stream->next = busy, busy = stream;
    Command *added = malloc(sizeof *added);
    *added = command;
    added->next = NULL;
    list->last = *(list->first ? &list->last->next : &list->first) = added;
    list->issued++;
    advance();
    return 0;
}

static void finish(Object *stream) {
    for (size_t place = stream->issued; advance(), stream->ended < place;) {
        pthread_mutex_unlock(&lock);
        usleep(100);
        pthread_mutex_lock(&lock);
    }
}

static void finish_context(Object *context) {
    for (Object *stream = busy; stream;)
        if (stream->parent == context) finish(stream), stream = busy;
        else stream = stream->next;
}

/* Starting, and devices */

int cuInit(unsigned flags) { return setting("SIMULATED_CUDA_INIT", 0); }
int cuDriverGetVersion(int *out) { *out = driver_version(); return 0; }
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
int cuCtxSynchronize(void) { NEED_CONTEXT; finish_context(CURRENT); return 0; }
int cuCtxGetDevice(int *out) { NEED_CONTEXT; *out = CURRENT->device; return 0; }

int cuCtxPopCurrent(Object **out) {
    if (!depth) return INVALID_CONTEXT;
    *out = stack[--depth];
    return 0;
}

int cuCtxSetCurrent(Object *context) {
    if (depth) depth--;
    return context ? cuCtxPushCurrent(context) : 0;
}

/* Of the calls that take a context, this alone is safe with a handle of another kind. */
int cuCtxGetApiVersion(Object *context, unsigned *out) {
    *out = 3020;
    return context->kind == CONTEXT ? 0 : INVALID_CONTEXT;
}

static void start_context(Object *context, int device) {
    context->kind = CONTEXT;
    context->device = device;
    for (int i = 0; i < 2; i++) context->defaults[i] = create(STREAM, context);
}

/* Like a real driver's heap, this gives a destroyed context's address to the next. */
int cuCtxCreate(Object **out, unsigned flags, int device) {
    LOCKED;
    start_context(*out = spare_context ? spare_context : create(CONTEXT, NULL), device);
    spare_context = NULL;
    return cuCtxPushCurrent(*out);
}

static int end_context(Object *context) {
    finish_context(live(context, CONTEXT));
    for (Object *object = objects; object; object = object->older)
        if (object->parent == context) object->kind = DEAD;
    for (Block **link = &blocks; *link;)
        if ((*link)->context == context) *link = (*link)->next;
        else link = &(*link)->next;
    return destroy(context, CONTEXT);
}

int cuCtxDestroy(Object *context) {
    LOCKED;
    if (CURRENT == context) depth--;
    end_context(context);
    spare_context = context;
    return 0;
}

int cuDevicePrimaryCtxRetain(Object **out, int device) {
    LOCKED;
    *out = &primaries[device];
    if ((*out)->retains++ == 0) start_context(*out, device);
    return 0;
}

int cuDevicePrimaryCtxRelease(int device) {
    LOCKED;
    Object *primary = live(&primaries[device], CONTEXT);
    return --primary->retains ? 0 : end_context(primary);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *flags = 0;
    *active = primaries[device].retains > 0;
    return 0;
}

/* Memory */

static int allocate(void **out, size_t size, int host, int managed) {
    static uint64_t ids;
    NEED_CONTEXT;
    UNSAFE;
    if (size == 0) return INVALID_VALUE;
    if (size > MEMORY_BYTES / 2 || posix_memalign(out, 256, size)) return OUT_OF_MEMORY;
    Block *block = malloc(sizeof *block);
    *block = (Block){*out, size, ++ids, CURRENT, host, managed, blocks};
    blocks = block;
    return 0;
}

static int release(void *pointer, int host) {
    NEED_CONTEXT;
    UNSAFE;
    finish_context(CURRENT);
    Block **link = &blocks;
    while (*link && (*link)->start != pointer) link = &(*link)->next;
    Block *block = *link;
    if (!block || block->host != host) abort();
    *link = block->next;
    free(pointer);
    free(block);
    return 0;
}

static Block find(char *pointer) {
    for (Block *block = blocks; block; block = block->next)
        if (block->start <= pointer && pointer < block->start + block->size) return *block;
    return (Block){0};
}

int cuMemAlloc(void **out, size_t size) { return allocate(out, size, 0, 0); }
int cuMemHostAlloc(void **out, size_t size, unsigned flags) { return allocate(out, size, 1, 0); }
int cuMemAllocManaged(void **out, size_t size, unsigned flags) { return allocate(out, size, 0, 1); }
int cuMemFree(void *pointer) { return release(pointer, 0); }
int cuMemFreeHost(void *pointer) { return release(pointer, 1); }

int cuPointerGetAttributes(unsigned count, int *attributes, void **out, char *pointer) {
    enum { TYPE = 2, ID = 7, MANAGED = 8, ORDINAL = 9, START = 11, SIZE = 12 };
    LOCKED;
    Block found = find(pointer);
    for (unsigned i = 0; i < count; i++) switch (attributes[i]) {
        case TYPE: *(int *)out[i] = !found.start ? 0 : found.host ? 1 : 2; break;
        case ID: *(uint64_t *)out[i] = found.id; break;
        case MANAGED: *(char *)out[i] = found.managed; break;
        case ORDINAL: *(int *)out[i] = found.start ? found.context->device : -2; break;
        case START: *(char **)out[i] = found.start; break;
        case SIZE: *(size_t *)out[i] = found.size; break;
        default: return INVALID_VALUE;
    }
    return 0;
}

/* Ordinary host memory is read at once, and a copy into it blocks. */
int cuMemcpyAsync(char *to, char *from, size_t size, Object *stream) {
    NEED_CONTEXT;
    stream = resolve(stream);
    Command copy = {COPY, to, from, .count = size};
    if (stream->graph) return enqueue(stream, copy);
    if (!find(from).start) copy.from = copy.staged = memcpy(malloc(size), from, size);
    enqueue(stream, copy);
    if (!find(to).start) finish(stream);
    return 0;
}

static int fill(char *to, uint32_t value, size_t width, size_t count, Object *stream) {
    NEED_CONTEXT;
    if ((uintptr_t)to % width || !find(to).start) return INVALID_VALUE;
    Command command = {FILL, to, .count = count, .width = width, .value = value};
    return enqueue(resolve(stream), command);
}

int cuMemsetD8Async(char *to, uint8_t v, size_t n, Object *s) { return fill(to, v, 1, n, s); }
int cuMemsetD16Async(char *to, uint16_t v, size_t n, Object *s) { return fill(to, v, 2, n, s); }
int cuMemsetD32Async(char *to, uint32_t v, size_t n, Object *s) { return fill(to, v, 4, n, s); }

/* Streams and events */

static int create_in_context(Object **out, Kind kind) {
    NEED_CONTEXT;
    *out = create(kind, CURRENT);
    return 0;
}

int cuStreamCreate(Object **out, unsigned flags) { return create_in_context(out, STREAM); }
int cuEventCreate(Object **out, unsigned flags) { return create_in_context(out, EVENT); }
int cuStreamDestroy(Object *stream) { return destroy(stream, STREAM); }
int cuEventDestroy(Object *event) { return destroy(event, EVENT); }
int cuEventElapsedTime(float *out, Object *start, Object *end) { *out = 1; return 0; }

int cuStreamGetCtx(Object *stream, Object **out) {
    if (stream->kind != CONTEXT && stream->kind != STREAM) return INVALID_HANDLE;
    live(stream, STREAM);
    *out = stream->parent;
    return 0;
}

int cuStreamQuery(Object *stream) {
    LOCKED;
    UNSAFE;
    if ((stream = resolve(stream))->graph) return spoil(stream->graph, CAPTURE_UNSUPPORTED);
    advance();
    return stream->first ? NOT_READY : 0;
}

int cuStreamSynchronize(Object *stream) {
    int status;
    while ((status = cuStreamQuery(stream)) == NOT_READY) usleep(100);
    return status;
}

int cuEventRecord(Object *event, Object *stream) {
    LOCKED;
    stream = resolve(stream);
    if (live(event, EVENT)->parent != stream->parent) return INVALID_HANDLE;
    event->stream = stream;
    event->graph = stream->graph;
    event->issued = stream->issued;
    return 0;
}

int cuEventQuery(Object *event) {
    LOCKED;
    UNSAFE;
    if (live(event, EVENT)->graph) return spoil(event->graph, CAPTURED_EVENT);
    advance();
    return event->stream && event->stream->ended < event->issued ? NOT_READY : 0;
}

int cuStreamWaitEvent(Object *stream, Object *event, unsigned flags) {
    LOCKED;
    stream = resolve(stream);
    if (!live(event, EVENT)->stream) return 0;
    if (stream->graph && stream->graph != event->graph)
        return spoil(stream->graph, CAPTURE_ISOLATION);
    /* A graph runs in the order of capture, so joining one is all that a wait in it does. */
    if ((stream->graph = event->graph)) return 0;
    return enqueue(stream, (Command){WAIT, .object = event->stream, .count = event->issued});
}

/* Graphs */

int cuGraphDestroy(Object *graph) { return destroy(graph, GRAPH); }
int cuGraphExecDestroy(Object *executable) { return destroy(executable, EXECUTABLE); }

int cuStreamIsCapturing(Object *stream, int *out) {
    LOCKED;
    *out = resolve(stream)->graph != NULL;
    return 0;
}

int cuStreamBeginCapture(Object *stream, int mode) {
    NEED_CONTEXT;
    if ((uintptr_t)stream < 2 || resolve(stream)->graph) return CAPTURE_UNSUPPORTED;
    Object *graph = resolve(stream)->graph = create(GRAPH, CURRENT);
    if (mode == GLOBAL_MODE) global_capture = graph;
    return 0;
}

int cuStreamEndCapture(Object *stream, Object **out) {
    LOCKED;
    Object *graph = *out = live(resolve(stream)->graph, GRAPH);
    if (graph == global_capture) global_capture = NULL;
    for (Object *object = objects; object; object = object->older)
        if (object->kind == STREAM && object->graph == graph) object->graph = NULL;
    return graph->spoiled ? CAPTURE_INVALIDATED : 0;
}

int cuGraphInstantiateWithFlags(Object **out, Object *graph, unsigned long long flags) {
    NEED_CONTEXT;
    *out = create(EXECUTABLE, live(graph, GRAPH)->parent);
    (*out)->first = graph->first;
    return 0;
}

int cuGraphLaunch(Object *executable, Object *stream) {
    NEED_CONTEXT;
    if (live(executable, EXECUTABLE)->parent != resolve(stream)->parent) return INVALID_HANDLE;
    if (resolve(stream)->graph) return spoil(resolve(stream)->graph, CAPTURE_UNSUPPORTED);
    for (Command *command = executable->first; command; command = command->next)
        enqueue(resolve(stream), *command);
    return 0;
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
    int major = 0, minor = 0;
    if (strstr(text, ".version")) sscanf(strstr(text, ".version"), ".version %d.%d", &major, &minor);
    if (10 * major + minor > (driver_version() < 13000 ? 84 : 90)) return UNSUPPORTED_PTX_VERSION;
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
int cuModuleUnload(Object *module) { NEED_CONTEXT; UNSAFE; return destroy(module, MODULE); }
int cuFuncGetName(const char **out, Object *function) { *out = function->name; return 0; }
int cuFuncGetModule(Object **out, Object *function) { *out = live(function, FUNCTION)->parent; return 0; }
int cuFuncGetAttribute(int *out, int attribute, Object *function) { *out = 1024; return 0; }
int cuFuncSetAttribute(Object *function, int attribute, int value) { return 0; }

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
    if (strcmp(function->name, "hold"))
        return enqueue(resolve(stream), (Command){KERNEL, .object = function->parent});
    char *flags = *(char **)(parameters ? parameters[0] : extra[1]);
    return enqueue(resolve(stream), (Command){HOLD, flags, .deadline = time(NULL) + HOLD_SECONDS});
}

int cuGetProcAddress_v2(const char *name, void **out, int version, uint64_t flags, int *found) {
    *out = NULL;
    if (version > driver_version()) return INVALID_VALUE;
    Dl_info self;
    dladdr(primaries, &self);
    void *library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    if (version >= 12000 && !strcmp(name, "cuGetProcAddress")) name = "cuGetProcAddress_v2";
    /* These have had other parameters since. */
    int changed = (version >= 11040 && !strcmp(name, "cuCtxCreate")) ||
                  (version >= 13000 && !strcmp(name, "cuCtxGetDevice"));
    if (!changed) *out = dlsym(library, name);
    if (found) *found = *out == NULL;
    return 0;
}
