// A Level Zero driver for tests, which runs SPIR-V on the CPU through PoCL.
//
// It takes every liberty that the specification gives to hardware. Where an application breaks a
// rule, and hardware would give wrong results or hang now and then, it names the rule and aborts.
#pragma once

#include <level_zero/ze_ddi.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

// The loader asks for a table of functions for each kind of object.
#define TABLE(Name, type)                                                                  \
    extern "C" __attribute__((visibility("default"))) ze_result_t zeGet##Name##ProcAddrTable( \
        [[maybe_unused]] ze_api_version_t version, [[maybe_unused]] ze_##type##_dditable_t *table)

// The headers that the rig is built with are older, so the entries of these versions go by number.
constexpr auto VERSION_1_9 = ZE_MAKE_VERSION(1, 9);
constexpr auto VERSION_1_10 = ZE_MAKE_VERSION(1, 10);
constexpr auto VERSION_1_14 = ZE_MAKE_VERSION(1, 14);

template <class Function> void set_entry(void *table, int number, Function *function) {
    static_cast<void **>(table)[number] = reinterpret_cast<void *>(function);
}

constexpr ze_result_t OK = ZE_RESULT_SUCCESS;
constexpr uint64_t MEMORY_BYTES = 6ull << 30;
constexpr uint64_t MAX_ALLOCATION_BYTES = 1ull << 30;
constexpr uint32_t MAX_GROUP_SIZE = 1024;
constexpr uint32_t MAX_GROUP_COUNT[3] = {0xffffffff, 0xffff, 0xffff};
constexpr uint32_t MAX_LOCAL_BYTES = 64 << 10;
constexpr uint32_t COMPUTE_ORDINAL = 1;  // Not 0, so that an application has to ask.
constexpr uint64_t TICKS_PER_SECOND = 12'500'000;
constexpr uint32_t TIMESTAMP_BITS = 36;

// One lock guards all objects. It is dropped only to run a command or to build a module.
extern std::mutex &state;
extern std::condition_variable &changed;
using Lock = std::unique_lock<std::mutex>;

[[noreturn]] void violation(const std::string &rule);

inline void require(bool condition, const char *rule) {
    if (!condition) violation(rule);
}

struct Object : std::enable_shared_from_this<Object> {
    virtual ~Object() = default;
    const char *kind = "";
    void *handle = nullptr;
    std::shared_ptr<Object> parent;
    int children = 0;
    int commands = 0;  // How many submitted commands still use it.
    bool alive = true;
};

struct Device : Object {
    static constexpr auto KIND = "device";
    uint8_t number = 0;
    bool fp64 = false;
    bool host_atomics = false;
    Device *root = this;
    std::vector<Device *> parts;
    uint64_t allocated = 0;

    bool contains(const Device *other) const { return other == this || other->root == this; }
};

struct Context : Object {
    static constexpr auto KIND = "context";
    std::vector<Device *> devices;
    bool is_default = false;

    // Gives the device with a handle, which must be one of this context's.
    Device *device(ze_device_handle_t handle) const;
};

struct Event : Object {
    static constexpr auto KIND = "event";
    Context *context = nullptr;
    std::vector<Device *> devices;
    uint32_t index = 0;
    bool reaches_host = false;
    bool signalled = false;
    std::shared_ptr<Object> list;  // The immediate one that signals it, until the host sees that.
};

// Handles are never reused, so a use after destroy is always seen.
void *enrol(std::shared_ptr<Object> object, const char *kind, Object *parent);
Object *lookup(const void *handle, const char *kind);
void destroy(Object *object);

template <class T> T *create(Object *parent) {
    auto object = std::make_shared<T>();
    enrol(object, T::KIND, parent);
    return object.get();
}

template <class T> T *find(const void *handle) { return static_cast<T *>(lookup(handle, T::KIND)); }

template <class T, class Handle> ze_result_t destroy_handle(Handle handle) {
    Lock lock(state);
    destroy(find<T>(handle));
    return OK;
}

template <class Handle> ze_result_t give(Object *object, Handle *result) {
    *result = static_cast<Handle>(object->handle);
    return OK;
}

// The two-call convention of queries: first the count, and then the items.
template <class Item, class Fill>
ze_result_t enumerate(size_t available, uint32_t *count, Item *items, Fill fill) {
    if (*count == 0 || !items) {
        *count = available;
        return OK;
    }
    *count = std::min<size_t>(*count, available);
    for (uint32_t i = 0; i < *count; i++) fill(i, items[i]);
    return OK;
}

template <class Struct> void expect_type(const Struct *value, ze_structure_type_t type) {
    require(value->stype == type, "a structure has the wrong stype");
}

// Waits as Level Zero's host calls do.
ze_result_t wait_until(Lock &lock, uint64_t timeout_ns, const std::function<bool()> &ended);

struct Command {
    std::function<void()> work;
    std::vector<std::shared_ptr<Object>> uses;
    std::vector<Event *> waits;
    Event *signal = nullptr;
    bool after_all = false;   // It waits for all earlier commands.
    bool before_all = false;  // All later commands wait for it.
};

// Gives the bytes behind an address as a device sees them, and notes their use in the command.
// Memory that Level Zero did not allocate is taken only if `pageable`.
char *reach(const void *address, size_t size, Context *context, Device *device, Command &command,
            bool pageable);

// Gives the type of the allocation at an address, which is unknown for ordinary host memory.
ze_memory_type_t memory_type(const void *address);

Command make_launch(ze_kernel_handle_t kernel, const ze_group_count_t &groups, Context *context,
                    Device *device);
