// Signals, and the one thread that calls their asynchronous handlers.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "stand_in.h"

namespace {

struct Signal {
  amd_signal_t shared{};  // HIP reads this part through the handle.
  std::condition_variable changed;
  int handlers = 0;
};

struct Handler {
  hsa_signal_t signal;
  hsa_signal_condition_t condition;
  hsa_signal_value_t compared;
  hsa_amd_signal_handler function;
  void* data;
};

// These are never destroyed, since threads still wait on them at exit.
auto& lock = *new std::mutex;
auto& spare_signals = *new std::vector<Signal*>;
auto& handlers = *new std::list<Handler>;
auto& handled_signal_changed = *new std::condition_variable;

Signal& unwrap(hsa_signal_t signal) { return *reinterpret_cast<Signal*>(signal.handle); }

template <typename Change>
void update(hsa_signal_t handle, Change change) {
  Signal& signal = unwrap(handle);
  bool handled;
  {
    std::lock_guard held(lock);
    __atomic_store_n(&signal.shared.value, change(signal.shared.value), __ATOMIC_RELEASE);
    handled = signal.handlers > 0;
  }
  signal.changed.notify_all();
  if (handled) handled_signal_changed.notify_one();
}

void call_handlers() {
  std::unique_lock held(lock);
  while (true) {
    auto due = std::ranges::find_if(handlers, [](const Handler& handler) {
      return satisfies(hsa_signal_load_relaxed(handler.signal), handler.condition,
                       handler.compared);
    });
    if (due == handlers.end()) {
      handled_signal_changed.wait(held);
      continue;
    }
    const Handler handler = *due;
    const hsa_signal_value_t value = hsa_signal_load_relaxed(handler.signal);
    handlers.erase(due);
    held.unlock();
    const bool again = handler.function(value, handler.data);
    held.lock();
    if (again) {
      handlers.push_back(handler);
    } else {
      unwrap(handler.signal).handlers--;
    }
  }
}

}  // namespace

bool satisfies(hsa_signal_value_t value, hsa_signal_condition_t condition,
               hsa_signal_value_t compared) {
  switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ:
      return value == compared;
    case HSA_SIGNAL_CONDITION_NE:
      return value != compared;
    case HSA_SIGNAL_CONDITION_LT:
      return value < compared;
    default:
      return value >= compared;
  }
}

void wait_until(hsa_signal_t signal, const std::function<bool()>& ready) {
  std::unique_lock held(lock);
  unwrap(signal).changed.wait(held, ready);
}

void wait_for_zero(hsa_signal_t signal) {
  if (signal.handle) wait_until(signal, [=] { return hsa_signal_load_relaxed(signal) == 0; });
}

void complete(hsa_signal_t signal, uint64_t started) {
  if (!signal.handle) return;
  unwrap(signal).shared.start_ts = started;
  unwrap(signal).shared.end_ts = now();
  hsa_signal_subtract_relaxed(signal, 1);
}

hsa_status_t hsa_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*,
                               hsa_signal_t* handle) {
  std::lock_guard held(lock);
  if (spare_signals.empty()) spare_signals.push_back(new Signal);
  Signal* signal = spare_signals.back();
  spare_signals.pop_back();
  signal->shared = {};
  signal->shared.kind = AMD_SIGNAL_KIND_USER;
  signal->shared.value = value;
  return answer(handle, signal);
}

hsa_status_t hsa_amd_signal_create(hsa_signal_value_t value, uint32_t, const hsa_agent_t*, uint64_t,
                                   hsa_signal_t* handle) {
  return hsa_signal_create(value, 0, nullptr, handle);
}

// A signal is recycled and never deleted, since whoever changed it last may still be notifying.
hsa_status_t hsa_signal_destroy(hsa_signal_t signal) {
  std::lock_guard held(lock);
  spare_signals.push_back(&unwrap(signal));
  return OK;
}

hsa_signal_value_t hsa_signal_load_relaxed(hsa_signal_t signal) {
  return __atomic_load_n(&unwrap(signal).shared.value, __ATOMIC_ACQUIRE);
}

void hsa_signal_store_screlease(hsa_signal_t signal, hsa_signal_value_t value) {
  update(signal, [=](hsa_signal_value_t) { return value; });
}

void hsa_signal_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_store_screlease(signal, value);
}

void hsa_signal_silent_store_relaxed(hsa_signal_t signal, hsa_signal_value_t value) {
  hsa_signal_store_screlease(signal, value);
}

void hsa_signal_add_relaxed(hsa_signal_t signal, hsa_signal_value_t amount) {
  update(signal, [=](hsa_signal_value_t old) { return old + amount; });
}

void hsa_signal_subtract_relaxed(hsa_signal_t signal, hsa_signal_value_t amount) {
  hsa_signal_add_relaxed(signal, -amount);
}

hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t compared, uint64_t timeout,
                                             hsa_wait_state_t) {
  constexpr uint64_t YEAR = 365ull * 24 * 3600 * 1'000'000'000;
  std::unique_lock held(lock);
  unwrap(signal).changed.wait_for(held, std::chrono::nanoseconds(std::min(timeout, YEAR)), [=] {
    return satisfies(hsa_signal_load_relaxed(signal), condition, compared);
  });
  return hsa_signal_load_relaxed(signal);
}

hsa_status_t hsa_amd_signal_async_handler(hsa_signal_t signal, hsa_signal_condition_t condition,
                                          hsa_signal_value_t compared,
                                          hsa_amd_signal_handler function, void* data) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(call_handlers).detach(); });
  std::lock_guard held(lock);
  handlers.push_back({signal, condition, compared, function, data});
  unwrap(signal).handlers++;
  handled_signal_changed.notify_one();
  return OK;
}

hsa_status_t hsa_amd_profiling_get_dispatch_time(hsa_agent_t, hsa_signal_t signal,
                                                 hsa_amd_profiling_dispatch_time_t* time) {
  *time = {unwrap(signal).shared.start_ts, unwrap(signal).shared.end_ts};
  return OK;
}

hsa_status_t hsa_amd_profiling_get_async_copy_time(hsa_signal_t signal,
                                                   hsa_amd_profiling_async_copy_time_t* time) {
  *time = {unwrap(signal).shared.start_ts, unwrap(signal).shared.end_ts};
  return OK;
}
