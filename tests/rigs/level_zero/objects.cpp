// The table of handles, and the reports of broken rules and of leaks.
#include "objects.h"

#include <unistd.h>

#include <map>
#include <unordered_map>

// These are never destroyed, since the engines' threads may outlive the program's exit handlers.
std::mutex &state = *new std::mutex;
std::condition_variable &changed = *new std::condition_variable;

namespace {

auto &objects = *new std::unordered_map<const void *, std::shared_ptr<Object>>;
constexpr uintptr_t FIRST_HANDLE = 0x2e00'0000'0000;  // Wide enough to show a cut to 32 bits.
uintptr_t next_handle = FIRST_HANDLE;
const pid_t first_process = getpid();
bool lost = false;

// Test runners capture stderr, so reports go to the file that ZE_RIG_LOG names.
void report(const std::string &text) {
    const char *path = getenv("ZE_RIG_LOG");
    if (FILE *log = path ? fopen(path, "a") : nullptr) {
        const char *test = getenv("PYTEST_CURRENT_TEST");
        fprintf(log, "%s %s\n", text.c_str(), test ? test : "");
        fclose(log);
    }
}

__attribute__((destructor)) void report_leaks() {
    if (getpid() != first_process) return;
    Lock lock(state);
    std::map<std::string, int> counts;
    for (auto &[handle, object] : objects) {
        auto *context = dynamic_cast<Context *>(object.get());
        if (!context || !context->is_default) counts[object->kind]++;
    }
    counts.erase(Device::KIND);
    for (auto &[kind, count] : counts) report("leak: " + std::to_string(count) + " " + kind);
}

}  // namespace

void violation(const std::string &rule) {
    fprintf(stderr, "Level Zero rig: violation: %s\n", rule.c_str());
    report("violation: " + rule);
    abort();
}

void *enrol(std::shared_ptr<Object> object, const char *kind, Object *parent) {
    object->kind = kind;
    object->handle = reinterpret_cast<void *>(next_handle += 64);
    if (parent) {
        object->parent = parent->shared_from_this();
        parent->children++;
    }
    objects[object->handle] = object;
    return object->handle;
}

Object *lookup(const void *handle, const char *kind) {
    require(getpid() == first_process, "a forked child uses its parent's objects");
    auto found = objects.find(handle);
    if (found == objects.end()) {
        auto number = reinterpret_cast<uintptr_t>(handle);
        bool issued = number > FIRST_HANDLE && number <= next_handle;
        violation(std::string(issued ? "use after destroy: " : "no such handle: ") + kind);
    }
    if (std::string_view(found->second->kind) != kind)
        violation(std::string("wrong kind of handle: ") + found->second->kind + " for " + kind);
    return found->second.get();
}

void destroy(Object *object) {
    if (object->commands) violation(std::string("destroyed while in use: ") + object->kind);
    if (object->children) violation(std::string("destroyed before its children: ") + object->kind);
    if (object->parent) object->parent->children--;
    object->alive = false;
    objects.erase(object->handle);
}

ze_result_t wait_until(Lock &lock, uint64_t timeout_ns, const std::function<bool()> &ended) {
    constexpr uint64_t FOR_EVER_NS = 1ull << 60;
    if (lost) return ZE_RESULT_ERROR_DEVICE_LOST;
    if (timeout_ns)
        changed.wait_for(lock, std::chrono::nanoseconds(std::min(timeout_ns, FOR_EVER_NS)), ended);
    return ended() ? OK : ZE_RESULT_NOT_READY;
}

// From now on, each wait, query and reset of an event fails as it does after a fault.
extern "C" __attribute__((visibility("default"))) void ze_rig_lose_devices() {
    Lock lock(state);
    lost = true;
}

// For tests of ownership: how many objects made from this one are left, or -1 if it is gone.
extern "C" __attribute__((visibility("default"))) int ze_rig_count_children(const void *handle) {
    Lock lock(state);
    auto found = objects.find(handle);
    return found == objects.end() ? -1 : found->second->children;
}
