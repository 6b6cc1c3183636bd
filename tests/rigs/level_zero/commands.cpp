// Command lists, command queues and fences.
//
// Each queue has a thread, which starts late and always takes the newest command that barriers
// and events let it take. So an order that the application did not ask for does not hold.
#include <algorithm>
#include <cstring>
#include <list>
#include <thread>

#include "objects.h"

namespace {

constexpr auto LATENCY = std::chrono::microseconds(300);

struct Stream : Object {
    Context *context = nullptr;
    Device *device = nullptr;
    uint32_t ordinal = 0;
    std::list<Command> pending;
};

struct Queue : Stream {
    static constexpr auto KIND = "command queue";
};

struct List : Stream {
    static constexpr auto KIND = "command list";
    bool immediate = false;
    bool closed = false;
    std::vector<Command> recorded;
};

struct Fence : Object {
    static constexpr auto KIND = "fence";
    bool signalled = false;
};

std::list<Command>::iterator choose(std::list<Command> &pending) {
    auto chosen = pending.end();
    for (auto command = pending.begin(); command != pending.end(); ++command) {
        bool ready = !command->after_all || command == pending.begin();
        for (Event *event : command->waits) ready = ready && event->signalled;
        if (ready) chosen = command;
        if (command->before_all) break;
    }
    return chosen;
}

void run(std::shared_ptr<Stream> stream) {
    Lock lock(state);
    auto &pending = stream->pending;
    while (true) {
        changed.wait(lock, [&] { return !stream->alive || choose(pending) != pending.end(); });
        if (!stream->alive) return;
        lock.unlock();
        std::this_thread::sleep_for(LATENCY);
        lock.lock();
        for (auto next = choose(pending); next != pending.end(); next = choose(pending)) {
            if (next->work) {
                lock.unlock();
                next->work();
                lock.lock();
            }
            if (next->signal) {
                require(!next->signal->signalled, "an event is signalled again with no reset");
                next->signal->signalled = true;
            }
            for (auto &object : next->uses) object->commands--;
            pending.erase(next);
            changed.notify_all();
        }
    }
}

void submit(Stream *stream, Command command) {
    command.uses.push_back(stream->shared_from_this());
    for (auto &object : command.uses) {
        if (!object->alive) violation(std::string("use after destroy: ") + object->kind);
        object->commands++;
    }
    stream->pending.push_back(std::move(command));
    changed.notify_all();
}

template <class T>
T *create_stream(ze_context_handle_t context, ze_device_handle_t device, uint32_t ordinal) {
    require(ordinal <= COMPUTE_ORDINAL, "there is no such queue group");
    auto *stream = create<T>(find<Context>(context));
    stream->context = find<Context>(context);
    stream->device = stream->context->device(device);
    stream->ordinal = ordinal;
    return stream;
}

void start(Stream *stream, const ze_command_queue_desc_t *description) {
    expect_type(description, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC);
    require(description->mode != ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS, "the rig is asynchronous");
    std::thread(run, std::static_pointer_cast<Stream>(stream->shared_from_this())).detach();
}

template <class T, class Handle> ze_result_t destroy_stream(Handle handle) {
    Lock lock(state);
    destroy(find<T>(handle));
    changed.notify_all();
    return OK;
}

ze_result_t create_queue(ze_context_handle_t context, ze_device_handle_t device,
                         const ze_command_queue_desc_t *description,
                         ze_command_queue_handle_t *result) {
    Lock lock(state);
    auto *queue = create_stream<Queue>(context, device, description->ordinal);
    start(queue, description);
    return give(queue, result);
}

ze_result_t execute(ze_command_queue_handle_t handle, uint32_t count,
                    ze_command_list_handle_t *lists, ze_fence_handle_t fence_handle) {
    Lock lock(state);
    auto *queue = find<Queue>(handle);
    for (uint32_t i = 0; i < count; i++) {
        auto *list = find<List>(lists[i]);
        require(list->closed, "a list is executed before it is closed");
        require(!list->commands, "a list is executed while it runs");
        require(list->context == queue->context, "the list is another context's");
        require(list->device == queue->device, "the list is another device's");
        require(list->ordinal == queue->ordinal, "the list is another queue group's");
        for (Command command : list->recorded) {
            command.uses.push_back(list->shared_from_this());
            submit(queue, std::move(command));
        }
    }
    if (!fence_handle) return OK;

    auto *fence = find<Fence>(fence_handle);
    require(fence->parent.get() == queue, "the fence is another queue's");
    require(!fence->signalled && !fence->commands, "a fence is used again with no reset");
    Command end;
    end.after_all = true;
    end.uses.push_back(fence->shared_from_this());
    for (uint32_t i = 0; i < count; i++) end.uses.push_back(find<List>(lists[i])->shared_from_this());
    // A fence ends a while after the last event of its lists.
    end.work = [fence] {
        std::this_thread::sleep_for(LATENCY);
        Lock lock(state);
        fence->signalled = true;
    };
    submit(queue, std::move(end));
    return OK;
}

ze_result_t synchronise_queue(ze_command_queue_handle_t handle, uint64_t timeout) {
    Lock lock(state);
    return wait_until(lock, timeout, [&] { return find<Queue>(handle)->pending.empty(); });
}

ze_result_t create_fence(ze_command_queue_handle_t queue, const ze_fence_desc_t *description,
                         ze_fence_handle_t *result) {
    expect_type(description, ZE_STRUCTURE_TYPE_FENCE_DESC);
    Lock lock(state);
    return give(create<Fence>(find<Queue>(queue)), result);
}

ze_result_t synchronise_fence(ze_fence_handle_t handle, uint64_t timeout) {
    Lock lock(state);
    return wait_until(lock, timeout, [&] {
        auto *fence = find<Fence>(handle);
        return fence->signalled && !fence->commands;
    });
}

ze_result_t query_fence(ze_fence_handle_t handle) { return synchronise_fence(handle, 0); }

ze_result_t reset_fence(ze_fence_handle_t handle) {
    Lock lock(state);
    auto *fence = find<Fence>(handle);
    require(!fence->commands, "a fence is reset while it is in use");
    fence->signalled = false;
    return OK;
}

ze_result_t create_list(ze_context_handle_t context, ze_device_handle_t device,
                        const ze_command_list_desc_t *description,
                        ze_command_list_handle_t *result) {
    expect_type(description, ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC);
    Lock lock(state);
    return give(create_stream<List>(context, device, description->commandQueueGroupOrdinal), result);
}

ze_result_t create_immediate_list(ze_context_handle_t context, ze_device_handle_t device,
                                  const ze_command_queue_desc_t *description,
                                  ze_command_list_handle_t *result) {
    Lock lock(state);
    auto *list = create_stream<List>(context, device, description->ordinal);
    list->immediate = true;
    start(list, description);
    return give(list, result);
}

ze_result_t close_list(ze_command_list_handle_t handle) {
    Lock lock(state);
    auto *list = find<List>(handle);
    list->closed = !list->immediate;
    return OK;
}

ze_result_t reset_list(ze_command_list_handle_t handle) {
    Lock lock(state);
    auto *list = find<List>(handle);
    require(!list->commands, "a list is reset while it runs");
    list->recorded.clear();
    list->closed = false;
    return OK;
}

Event *use_event(ze_event_handle_t handle, List *list, Command &command) {
    auto *event = find<Event>(handle);
    require(event->context == list->context, "the event is another context's");
    require(std::any_of(event->devices.begin(), event->devices.end(),
                        [&](Device *device) { return device->contains(list->device); }),
            "the event's pool is not visible to the list's device");
    command.uses.push_back(event->shared_from_this());
    return event;
}

ze_result_t append(List *list, Command command, ze_event_handle_t signal, uint32_t count,
                   ze_event_handle_t *waits) {
    require(!list->closed, "a command is appended to a closed list");
    if (signal) command.signal = use_event(signal, list, command);
    if (signal && list->immediate) command.signal->list = list->shared_from_this();
    for (uint32_t i = 0; i < count; i++) command.waits.push_back(use_event(waits[i], list, command));
    if (list->immediate)
        submit(list, std::move(command));
    else
        list->recorded.push_back(std::move(command));
    return OK;
}

ze_result_t append_barrier(ze_command_list_handle_t handle, ze_event_handle_t signal,
                           uint32_t count, ze_event_handle_t *waits) {
    Lock lock(state);
    Command command;
    command.after_all = count == 0;  // With a wait list, a barrier waits for that list alone.
    command.before_all = true;
    return append(find<List>(handle), std::move(command), signal, count, waits);
}

ze_result_t append_wait(ze_command_list_handle_t handle, uint32_t count, ze_event_handle_t *waits) {
    return append_barrier(handle, nullptr, count, waits);
}

ze_result_t append_signal(ze_command_list_handle_t handle, ze_event_handle_t signal) {
    Lock lock(state);
    return append(find<List>(handle), {}, signal, 0, nullptr);
}

ze_result_t append_copy(ze_command_list_handle_t handle, void *destination, const void *source,
                        size_t size, ze_event_handle_t signal, uint32_t count,
                        ze_event_handle_t *waits) {
    Lock lock(state);
    auto *list = find<List>(handle);
    Command command;
    char *to = reach(destination, size, list->context, list->device, command, true);
    char *from = reach(source, size, list->context, list->device, command, true);
    require(to + size <= from || from + size <= to, "the two sides of a copy overlap");
    // Intel's drivers stage an upload from ordinary memory during the call, unless it has an event
    // to wait for. No earlier barrier holds that back.
    if (list->immediate && !count && memory_type(source) == ZE_MEMORY_TYPE_UNKNOWN)
        command.work = [to, staged = std::string(from, size)] { staged.copy(to, staged.size()); };
    else
        command.work = [=] { memcpy(to, from, size); };
    return append(list, std::move(command), signal, count, waits);
}

ze_result_t append_fill(ze_command_list_handle_t handle, void *destination, const void *pattern,
                        size_t pattern_size, size_t size, ze_event_handle_t signal, uint32_t count,
                        ze_event_handle_t *waits) {
    require(pattern_size == 1 || pattern_size == 2 || pattern_size == 4, "a pattern has a bad size");
    require(reinterpret_cast<uintptr_t>(destination) % pattern_size == 0, "a fill is not aligned");
    require(size && size % pattern_size == 0, "a fill is empty, or ends within its pattern");
    Lock lock(state);
    auto *list = find<List>(handle);
    Command command;
    char *to = reach(destination, size, list->context, list->device, command, false);
    std::string bytes(static_cast<const char *>(pattern), pattern_size);
    command.work = [=] {
        memcpy(to, bytes.data(), pattern_size);
        for (size_t filled = pattern_size; filled < size; filled *= 2)
            memcpy(to + filled, to, std::min(filled, size - filled));
    };
    return append(list, std::move(command), signal, count, waits);
}

// The clock wraps around ZE_RIG_CLOCK_WRAPS_MS after it is first read.
uint64_t read_clock() {
    static const auto origin = std::chrono::steady_clock::now();
    static const char *wraps_ms = getenv("ZE_RIG_CLOCK_WRAPS_MS");
    std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - origin;
    int64_t ticks = (seconds.count() - (wraps_ms ? atof(wraps_ms) / 1000 : 0)) * TICKS_PER_SECOND;
    return ticks & ((1ull << TIMESTAMP_BITS) - 1);
}

ze_result_t append_timestamp(ze_command_list_handle_t handle, uint64_t *destination,
                             ze_event_handle_t signal, uint32_t count, ze_event_handle_t *waits) {
    require(reinterpret_cast<uintptr_t>(destination) % 8 == 0, "a timestamp is not aligned");
    Lock lock(state);
    auto *list = find<List>(handle);
    Command command;
    char *to = reach(destination, 8, list->context, list->device, command, false);
    command.work = [to] { *reinterpret_cast<uint64_t *>(to) = read_clock(); };
    return append(list, std::move(command), signal, count, waits);
}

ze_result_t append_launch(ze_command_list_handle_t handle, ze_kernel_handle_t kernel,
                          const ze_group_count_t *groups, ze_event_handle_t signal, uint32_t count,
                          ze_event_handle_t *waits) {
    Lock lock(state);
    auto *list = find<List>(handle);
    require(list->ordinal == COMPUTE_ORDINAL, "a kernel is appended to a list that only copies");
    Command command = make_launch(kernel, *groups, list->context, list->device);
    return append(list, std::move(command), signal, count, waits);
}

ze_result_t get_device(ze_command_list_handle_t handle, ze_device_handle_t *device) {
    Lock lock(state);
    return give(find<List>(handle)->device, device);
}

ze_result_t get_context(ze_command_list_handle_t handle, ze_context_handle_t *context) {
    Lock lock(state);
    return give(find<List>(handle)->context, context);
}

template <class T> ze_result_t get_ordinal(void *handle, uint32_t *ordinal) {
    Lock lock(state);
    *ordinal = find<T>(handle)->ordinal;
    return OK;
}

ze_result_t is_immediate(ze_command_list_handle_t handle, ze_bool_t *immediate) {
    Lock lock(state);
    *immediate = find<List>(handle)->immediate;
    return OK;
}

}  // namespace

TABLE(CommandQueue, command_queue) {
    table->pfnCreate = create_queue;
    table->pfnDestroy = destroy_stream<Queue>;
    table->pfnExecuteCommandLists = execute;
    table->pfnSynchronize = synchronise_queue;
    if (version >= VERSION_1_9) set_entry(table, 4, get_ordinal<Queue>);
    return OK;
}

TABLE(Fence, fence) {
    table->pfnCreate = create_fence;
    table->pfnDestroy = destroy_handle<Fence>;
    table->pfnHostSynchronize = synchronise_fence;
    table->pfnQueryStatus = query_fence;
    table->pfnReset = reset_fence;
    return OK;
}

TABLE(CommandList, command_list) {
    table->pfnCreate = create_list;
    table->pfnCreateImmediate = create_immediate_list;
    table->pfnDestroy = destroy_stream<List>;
    table->pfnClose = close_list;
    table->pfnReset = reset_list;
    table->pfnAppendBarrier = append_barrier;
    table->pfnAppendWaitOnEvents = append_wait;
    table->pfnAppendSignalEvent = append_signal;
    table->pfnAppendMemoryCopy = append_copy;
    table->pfnAppendMemoryFill = append_fill;
    table->pfnAppendWriteGlobalTimestamp = append_timestamp;
    table->pfnAppendLaunchKernel = append_launch;
    if (version >= VERSION_1_9) {
        set_entry(table, 29, get_device);
        set_entry(table, 30, get_context);
        set_entry(table, 31, get_ordinal<List>);
        set_entry(table, 33, is_immediate);
    }
    return OK;
}
