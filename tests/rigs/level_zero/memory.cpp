// Allocations. The address of device memory has no pages behind it, so the host faults on it, and
// commands translate it. No address is issued twice, so a use after free is always seen.
#include <sys/mman.h>

#include <cstring>
#include <map>

#include "objects.h"

namespace {

constexpr size_t PAGE = 4096;
constexpr size_t ARENA_BYTES = 1ull << 40;
constexpr size_t JUNK_BYTES = 1 << 20;
constexpr int RESERVE = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

struct Allocation : Object {
    static constexpr auto KIND = "memory";
    ze_memory_type_t type = ZE_MEMORY_TYPE_UNKNOWN;
    Device *device = nullptr;
    char *address = nullptr;
    char *bytes = nullptr;
    size_t size = 0;
};

char *const arena = static_cast<char *>(mmap(nullptr, ARENA_BYTES, PROT_NONE, RESERVE, -1, 0));
char *unused = arena;
auto &allocations = *new std::map<const char *, Allocation *>;

size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

// Gives an address whose bytes end as near to an unmapped page as their alignment lets them.
char *reserve(size_t size, size_t alignment) {
    unused += PAGE + round_up(size, PAGE);
    require(unused < arena + ARENA_BYTES, "the rig has run out of addresses");
    return unused - round_up(size, alignment);
}

void map(char *bytes, size_t size, int protection) {
    char *first = arena + (bytes - arena) / PAGE * PAGE;
    void *mapped = mmap(first, bytes + size - first, protection, RESERVE | MAP_FIXED, -1, 0);
    require(mapped != MAP_FAILED, "the rig cannot map memory");
}

// The address just past the end counts, since an empty view may have it.
Allocation *containing(const void *pointer) {
    auto *address = static_cast<const char *>(pointer);
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    Allocation *found = std::prev(after)->second;
    return address <= found->address + found->size ? found : nullptr;
}

bool is_relaxed(const void *next) {
    auto *limits = static_cast<const ze_relaxed_allocation_limits_exp_desc_t *>(next);
    if (limits) expect_type(limits, ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC);
    return limits && limits->flags & ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE;
}

ze_result_t allocate(ze_context_handle_t handle, ze_device_handle_t owner, ze_memory_type_t type,
                     size_t size, size_t alignment, bool relaxed, void **result) {
    Lock lock(state);
    auto *context = find<Context>(handle);
    Device *device = type == ZE_MEMORY_TYPE_HOST ? nullptr : context->device(owner);
    if (size > MAX_ALLOCATION_BYTES && !relaxed) return ZE_RESULT_ERROR_UNSUPPORTED_SIZE;
    if (alignment > PAGE) return ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT;
    if (!device && size > MEMORY_BYTES) return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
    if (device && size > MEMORY_BYTES - device->root->allocated)
        return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    if (device) device->root->allocated += size;

    alignment = std::max<size_t>(alignment, 8);
    auto *allocation = create<Allocation>(context);
    allocation->type = type;
    allocation->device = device;
    allocation->size = size;
    allocation->bytes = reserve(size, alignment);
    allocation->address = allocation->bytes;
    if (type == ZE_MEMORY_TYPE_DEVICE) allocation->address = reserve(size, alignment);
    map(allocation->bytes, size, PROT_READ | PROT_WRITE);
    memset(allocation->bytes, 0xa5, std::min(size, JUNK_BYTES));  // New memory need not be zero.
    allocations[allocation->address] = allocation;
    *result = allocation->address;
    return OK;
}

ze_result_t allocate_device(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *device,
                            size_t size, size_t alignment, ze_device_handle_t owner,
                            void **result) {
    expect_type(device, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    bool relaxed = is_relaxed(device->pNext);
    return allocate(context, owner, ZE_MEMORY_TYPE_DEVICE, size, alignment, relaxed, result);
}

ze_result_t allocate_host(ze_context_handle_t context, const ze_host_mem_alloc_desc_t *host,
                          size_t size, size_t alignment, void **result) {
    expect_type(host, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    bool relaxed = is_relaxed(host->pNext);
    return allocate(context, nullptr, ZE_MEMORY_TYPE_HOST, size, alignment, relaxed, result);
}

ze_result_t allocate_shared(ze_context_handle_t context, const ze_device_mem_alloc_desc_t *device,
                            const ze_host_mem_alloc_desc_t *host, size_t size, size_t alignment,
                            ze_device_handle_t owner, void **result) {
    expect_type(device, ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC);
    expect_type(host, ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    bool relaxed = is_relaxed(device->pNext);
    return allocate(context, owner, ZE_MEMORY_TYPE_SHARED, size, alignment, relaxed, result);
}

ze_result_t free_memory(ze_context_handle_t context, void *address) {
    Lock lock(state);
    Allocation *allocation = containing(address);
    require(allocation && allocation->address == address, "the freed address is no allocation's");
    require(allocation->parent.get() == find<Context>(context), "freed in another context");
    auto held = allocation->shared_from_this();
    destroy(allocation);
    allocations.erase(allocation->address);
    if (allocation->device) allocation->device->root->allocated -= allocation->size;
    map(allocation->bytes, allocation->size, PROT_NONE);
    return OK;
}

ze_result_t free_when_idle(ze_context_handle_t context, const ze_memory_free_ext_desc_t *how,
                           void *address) {
    expect_type(how, ZE_STRUCTURE_TYPE_MEMORY_FREE_EXT_DESC);
    if (how->freePolicy == ZE_DRIVER_MEMORY_FREE_POLICY_EXT_FLAG_BLOCKING_FREE) {
        Lock lock(state);
        changed.wait(lock, [&] { return !containing(address) || !containing(address)->commands; });
    }
    return free_memory(context, address);
}

Allocation *containing(ze_context_handle_t handle, const void *address) {
    auto *context = find<Context>(handle);
    Allocation *found = containing(address);
    return found && found->parent.get() == context ? found : nullptr;
}

ze_result_t get_properties(ze_context_handle_t context, const void *address,
                           ze_memory_allocation_properties_t *properties,
                           ze_device_handle_t *device) {
    expect_type(properties, ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
    Lock lock(state);
    Allocation *found = containing(context, address);
    properties->type = found ? found->type : ZE_MEMORY_TYPE_UNKNOWN;
    if (device) *device = nullptr;
    if (device && found && found->device) give(found->device, device);
    return OK;
}

ze_result_t get_range(ze_context_handle_t context, const void *address, void **base, size_t *size) {
    Lock lock(state);
    Allocation *found = containing(context, address);
    if (!found) return ZE_RESULT_ERROR_UNKNOWN;
    if (base) *base = found->address;
    if (size) *size = found->size;
    return OK;
}

}  // namespace

char *reach(const void *pointer, size_t size, Context *context, Device *device, Command &command,
            bool pageable) {
    auto *address = const_cast<char *>(static_cast<const char *>(pointer));
    Allocation *found = containing(address);
    if (!found) {
        require(address < arena || address >= arena + ARENA_BYTES, "use after free: memory");
        require(pageable, "a device cannot reach memory that Level Zero did not allocate");
        return address;
    }
    size_t offset = address - found->address;
    require(size <= found->size - offset, "a command goes past the end of an allocation");
    require(found->parent.get() == context, "the memory is another context's");
    require(!found->device || found->device->root == device->root, "the memory is another device's");
    command.uses.push_back(found->shared_from_this());
    return found->bytes + offset;
}

ze_memory_type_t memory_type(const void *address) {
    Allocation *found = containing(address);
    return found ? found->type : ZE_MEMORY_TYPE_UNKNOWN;
}

TABLE(Mem, mem) {
    table->pfnAllocDevice = allocate_device;
    table->pfnAllocHost = allocate_host;
    table->pfnAllocShared = allocate_shared;
    table->pfnFree = free_memory;
    table->pfnFreeExt = free_when_idle;
    table->pfnGetAllocProperties = get_properties;
    table->pfnGetAddressRange = get_range;
    return OK;
}
