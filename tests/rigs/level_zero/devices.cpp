// One driver with two devices. The first has two sub-devices, and the second is like an Arc:
// it has no float64, and no atomics on host memory.
#include <cstring>

#include "objects.h"

namespace {

const auto DRIVER = reinterpret_cast<ze_driver_handle_t>(0x2d00'0000'0000);
auto &roots = *new std::vector<Device *>;
Context *default_context = nullptr;

Device *add_device(uint8_t number, bool fp64) {
    auto *device = create<Device>(nullptr);
    device->number = number;
    device->fp64 = device->host_atomics = fp64;
    return device;
}

ze_result_t initialise(ze_init_flags_t) {
    Lock lock(state);
    if (!roots.empty() || getenv("ZE_RIG_NO_DEVICES")) return OK;
    roots = {add_device(0x10, true), add_device(0x20, false)};
    roots[0]->parts = {add_device(0x11, true), add_device(0x12, true)};
    for (Device *part : roots[0]->parts) part->root = roots[0];
    default_context = create<Context>(nullptr);
    default_context->devices = roots;
    default_context->is_default = true;
    return OK;
}

ze_result_t list_drivers(bool deprecated, uint32_t *count, ze_driver_handle_t *drivers) {
    static const bool first = deprecated;
    require(deprecated == first, "zeDriverGet and zeInitDrivers are both used");
    return enumerate(1, count, drivers, [](uint32_t, auto &driver) { driver = DRIVER; });
}

ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *drivers) {
    return list_drivers(true, count, drivers);
}

struct DriverTypes {
    ze_structure_type_t stype;
    const void *pNext;
    uint32_t flags;
};

ze_result_t initialise_drivers(uint32_t *count, ze_driver_handle_t *drivers, DriverTypes *types) {
    expect_type(types, ze_structure_type_t(0x2'0021));
    initialise(0);
    return list_drivers(false, count, drivers);
}

ze_context_handle_t get_default_context(ze_driver_handle_t driver) {
    require(driver == DRIVER, "no such handle: driver");
    return static_cast<ze_context_handle_t>(default_context ? default_context->handle : nullptr);
}

ze_result_t get_api_version(ze_driver_handle_t driver, ze_api_version_t *version) {
    require(driver == DRIVER, "no such handle: driver");
    *version = getenv("ZE_RIG_OLD_DRIVER") ? ZE_API_VERSION_1_1 : ZE_API_VERSION_1_4;
    return OK;
}

ze_result_t get_driver_properties(ze_driver_handle_t driver, ze_driver_properties_t *properties) {
    require(driver == DRIVER, "no such handle: driver");
    properties->uuid = {};
    properties->driverVersion = 0x0104'0001;
    return OK;
}

ze_result_t get_extensions(ze_driver_handle_t, uint32_t *count,
                           ze_driver_extension_properties_t *extensions) {
    std::vector<const char *> names = {ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME};
    // A free that waits would hide one that comes too soon, so it is offered only on request.
    if (getenv("ZE_RIG_BLOCKING_FREE")) names.push_back(ZE_MEMORY_FREE_POLICIES_EXT_NAME);
    return enumerate(names.size(), count, extensions, [&](uint32_t i, auto &extension) {
        strcpy(extension.name, names[i]);
        extension.version = ZE_MAKE_VERSION(1, 0);
    });
}

ze_result_t list_devices(const std::vector<Device *> &devices, uint32_t *count,
                         ze_device_handle_t *handles) {
    return enumerate(devices.size(), count, handles,
                     [&](uint32_t i, auto &handle) { give(devices[i], &handle); });
}

ze_result_t get_devices(ze_driver_handle_t driver, uint32_t *count, ze_device_handle_t *handles) {
    require(driver == DRIVER, "no such handle: driver");
    return list_devices(roots, count, handles);
}

Device *find_device(ze_device_handle_t handle) {
    Lock lock(state);
    return find<Device>(handle);
}

ze_result_t get_sub_devices(ze_device_handle_t handle, uint32_t *count, ze_device_handle_t *parts) {
    return list_devices(find_device(handle)->parts, count, parts);
}

ze_result_t get_properties(ze_device_handle_t handle, ze_device_properties_t *properties) {
    Device *device = find_device(handle);
    bool in_hertz = properties->stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    *properties = {properties->stype, properties->pNext};
    properties->type = ZE_DEVICE_TYPE_GPU;
    properties->flags = device->root == device ? 0 : ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE;
    properties->maxMemAllocSize = MAX_ALLOCATION_BYTES;
    properties->numThreadsPerEU = 8;
    properties->physicalEUSimdWidth = 16;
    properties->numEUsPerSubslice = 8;
    properties->numSubslicesPerSlice = 2;
    properties->numSlices = device->parts.empty() ? 1 : device->parts.size();
    properties->timerResolution = in_hertz ? TICKS_PER_SECOND : 1'000'000'000 / TICKS_PER_SECOND;
    properties->timestampValidBits = TIMESTAMP_BITS;
    properties->kernelTimestampValidBits = 32;
    memset(properties->uuid.id, device->number, sizeof properties->uuid.id);
    strcpy(properties->name, device->fp64 ? "Simulated GPU" : "Simulated GPU without fp64");
    return OK;
}

ze_result_t get_compute_properties(ze_device_handle_t, ze_device_compute_properties_t *properties) {
    expect_type(properties, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES);
    properties->maxTotalGroupSize = MAX_GROUP_SIZE;
    properties->maxGroupSizeX = MAX_GROUP_SIZE;
    properties->maxGroupSizeY = MAX_GROUP_SIZE;
    properties->maxGroupSizeZ = MAX_GROUP_SIZE;
    properties->maxGroupCountX = MAX_GROUP_COUNT[0];
    properties->maxGroupCountY = MAX_GROUP_COUNT[1];
    properties->maxGroupCountZ = MAX_GROUP_COUNT[2];
    properties->maxSharedLocalMemory = MAX_LOCAL_BYTES;
    properties->numSubGroupSizes = 2;
    properties->subGroupSizes[0] = 16;
    properties->subGroupSizes[1] = 32;
    return OK;
}

ze_result_t get_module_properties(ze_device_handle_t handle,
                                  ze_device_module_properties_t *properties) {
    expect_type(properties, ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES);
    *properties = {properties->stype, properties->pNext};
    properties->spirvVersionSupported = ZE_MAKE_VERSION(1, 2);
    if (getenv("ZE_RIG_NO_SPIRV") && find_device(handle) == roots[0])
        properties->spirvVersionSupported = 0;
    properties->flags = ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS;
    if (find_device(handle)->fp64) properties->flags |= ZE_DEVICE_MODULE_FLAG_FP64;
    properties->maxArgumentsSize = 2048;
    return OK;
}

ze_result_t get_queue_groups(ze_device_handle_t, uint32_t *count,
                             ze_command_queue_group_properties_t *groups) {
    return enumerate(COMPUTE_ORDINAL + 1, count, groups, [](uint32_t ordinal, auto &group) {
        expect_type(&group, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES);
        group.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        if (ordinal == COMPUTE_ORDINAL) group.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
        group.maxMemoryFillPatternSize = 4;
        group.numQueues = 1;
    });
}

ze_result_t get_memories(ze_device_handle_t, uint32_t *count,
                         ze_device_memory_properties_t *memories) {
    return enumerate(1, count, memories, [](uint32_t, auto &memory) {
        expect_type(&memory, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
        memory = {memory.stype, memory.pNext};
        memory.totalSize = MEMORY_BYTES;
    });
}

ze_result_t get_memory_access(ze_device_handle_t handle,
                              ze_device_memory_access_properties_t *access) {
    expect_type(access, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES);
    *access = {access->stype, access->pNext};
    auto capabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
    access->hostAllocCapabilities =
        find_device(handle)->host_atomics ? capabilities : ZE_MEMORY_ACCESS_CAP_FLAG_RW;
    access->deviceAllocCapabilities = capabilities;
    access->sharedSingleDeviceAllocCapabilities = capabilities;
    return OK;
}

ze_result_t can_access_peer(ze_device_handle_t device, ze_device_handle_t peer, ze_bool_t *value) {
    *value = find_device(device)->root == find_device(peer)->root;
    return OK;
}

ze_result_t create_context_over(ze_driver_handle_t driver, const ze_context_desc_t *description,
                                uint32_t count, ze_device_handle_t *devices,
                                ze_context_handle_t *result) {
    require(driver == DRIVER, "no such handle: driver");
    expect_type(description, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    Lock lock(state);
    auto *context = create<Context>(nullptr);
    for (uint32_t i = 0; i < count; i++) context->devices.push_back(find<Device>(devices[i]));
    if (!count) context->devices = roots;
    return give(context, result);
}

ze_result_t create_context(ze_driver_handle_t driver, const ze_context_desc_t *description,
                           ze_context_handle_t *result) {
    return create_context_over(driver, description, 0, nullptr, result);
}

ze_result_t destroy_context(ze_context_handle_t handle) {
    Lock lock(state);
    require(!find<Context>(handle)->is_default, "the driver's default context is destroyed");
    destroy(find<Context>(handle));
    return OK;
}

ze_result_t get_context_status(ze_context_handle_t handle) {
    Lock lock(state);
    find<Context>(handle);
    return OK;
}

}  // namespace

Device *Context::device(ze_device_handle_t handle) const {
    auto *wanted = find<Device>(handle);
    for (Device *member : devices)
        if (member->contains(wanted)) return wanted;
    violation("the device is not one of the context's");
}

TABLE(Global, global) {
    table->pfnInit = initialise;
    if (version >= VERSION_1_10) set_entry(table, 1, initialise_drivers);
    return OK;
}

TABLE(Driver, driver) {
    table->pfnGet = get_drivers;
    table->pfnGetApiVersion = get_api_version;
    table->pfnGetProperties = get_driver_properties;
    table->pfnGetExtensionProperties = get_extensions;
    if (version >= VERSION_1_14) set_entry(table, 8, get_default_context);
    return OK;
}

TABLE(Device, device) {
    table->pfnGet = get_devices;
    table->pfnGetSubDevices = get_sub_devices;
    table->pfnGetProperties = get_properties;
    table->pfnGetComputeProperties = get_compute_properties;
    table->pfnGetModuleProperties = get_module_properties;
    table->pfnGetCommandQueueGroupProperties = get_queue_groups;
    table->pfnGetMemoryProperties = get_memories;
    table->pfnGetMemoryAccessProperties = get_memory_access;
    table->pfnCanAccessPeer = can_access_peer;
    return OK;
}

TABLE(Context, context) {
    table->pfnCreate = create_context;
    table->pfnCreateEx = create_context_over;
    table->pfnGetStatus = get_context_status;
    table->pfnDestroy = destroy_context;
    return OK;
}

// The loader refuses a driver without these.
TABLE(Image, image) { return OK; }
TABLE(PhysicalMem, physical_mem) { return OK; }
TABLE(Sampler, sampler) { return OK; }
TABLE(VirtualMem, virtual_mem) { return OK; }
