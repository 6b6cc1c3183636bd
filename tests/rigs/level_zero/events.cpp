// Event pools and events.
#include <set>

#include "objects.h"

namespace {

struct Pool : Object {
    static constexpr auto KIND = "event pool";
    std::vector<Device *> devices;
    uint32_t count = 0;
    bool host_visible = false;
    std::set<uint32_t> taken;
};

ze_result_t create_pool(ze_context_handle_t handle, const ze_event_pool_desc_t *description,
                        uint32_t count, ze_device_handle_t *devices,
                        ze_event_pool_handle_t *result) {
    expect_type(description, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC);
    Lock lock(state);
    auto *context = find<Context>(handle);
    auto *pool = create<Pool>(context);
    for (uint32_t i = 0; i < count; i++) pool->devices.push_back(context->device(devices[i]));
    if (!count) pool->devices = context->devices;
    pool->count = description->count;
    pool->host_visible = description->flags & ZE_EVENT_POOL_FLAG_HOST_VISIBLE;
    return give(pool, result);
}

ze_result_t create_event(ze_event_pool_handle_t handle, const ze_event_desc_t *description,
                         ze_event_handle_t *result) {
    expect_type(description, ZE_STRUCTURE_TYPE_EVENT_DESC);
    Lock lock(state);
    auto *pool = find<Pool>(handle);
    require(description->index < pool->count, "an event's index is past its pool's count");
    require(pool->taken.insert(description->index).second, "two events have one place in a pool");
    auto *event = create<Event>(pool);
    event->context = static_cast<Context *>(pool->parent.get());
    event->devices = pool->devices;
    event->index = description->index;
    event->reaches_host = pool->host_visible && description->signal & ZE_EVENT_SCOPE_FLAG_HOST;
    return give(event, result);
}

ze_result_t destroy_event(ze_event_handle_t handle) {
    Lock lock(state);
    auto *event = find<Event>(handle);
    static_cast<Pool *>(event->parent.get())->taken.erase(event->index);
    destroy(event);
    return OK;
}

Event *find_on_host(ze_event_handle_t handle) {
    auto *event = find<Event>(handle);
    require(event->reaches_host, "the host uses an event with no host-visible pool or host scope");
    return event;
}

// Intel's drivers from 26.18 write to the list here, with no check that it still exists.
void forget_list(Event *event) {
    require(!event->list || event->list->alive, "an event is first seen or reset after its list");
    event->list = nullptr;
}

ze_result_t synchronise(ze_event_handle_t handle, uint64_t timeout) {
    Lock lock(state);
    find_on_host(handle);
    ze_result_t result = wait_until(lock, timeout, [&] { return find<Event>(handle)->signalled; });
    if (result == OK) forget_list(find<Event>(handle));
    return result;
}

ze_result_t query(ze_event_handle_t handle) { return synchronise(handle, 0); }

ze_result_t signal(ze_event_handle_t handle) {
    Lock lock(state);
    find_on_host(handle)->signalled = true;
    changed.notify_all();
    return OK;
}

ze_result_t reset(ze_event_handle_t handle) {
    Lock lock(state);
    if (ze_result_t lost = wait_until(lock, 0, [] { return true; })) return lost;
    Event *event = find_on_host(handle);
    require(!event->commands, "an event is reset while a command signals it or waits for it");
    forget_list(event);
    event->signalled = false;
    return OK;
}

ze_result_t get_pool(ze_event_handle_t handle, ze_event_pool_handle_t *pool) {
    Lock lock(state);
    return give(find<Event>(handle)->parent.get(), pool);
}

ze_result_t get_context(ze_event_pool_handle_t handle, ze_context_handle_t *context) {
    Lock lock(state);
    return give(find<Pool>(handle)->parent.get(), context);
}

}  // namespace

TABLE(EventPool, event_pool) {
    table->pfnCreate = create_pool;
    table->pfnDestroy = destroy_handle<Pool>;
    if (version >= VERSION_1_9) set_entry(table, 6, get_context);
    return OK;
}

TABLE(Event, event) {
    table->pfnCreate = create_event;
    table->pfnDestroy = destroy_event;
    table->pfnHostSynchronize = synchronise;
    table->pfnQueryStatus = query;
    table->pfnHostSignal = signal;
    table->pfnHostReset = reset;
    if (version >= VERSION_1_9) set_entry(table, 8, get_pool);
    return OK;
}
