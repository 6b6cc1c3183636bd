// AQL queues. Each is a thread that takes packets from a ring, one after another.
#include <atomic>
#include <thread>
#include <vector>

#include "stand_in.h"

namespace {

union Packet {
  uint16_t header;
  hsa_kernel_dispatch_packet_t dispatch;
  hsa_barrier_and_packet_t barrier;
  hsa_amd_barrier_value_packet_t value_barrier;
};

struct Queue {
  amd_queue_t shared{};  // HIP holds a pointer to this part.
  hsa_agent_t agent;
  std::vector<Packet> ring;
  std::atomic<bool> destroyed;
};

Queue& unwrap(const hsa_queue_t* queue) {
  return *reinterpret_cast<Queue*>(const_cast<hsa_queue_t*>(queue));
}

int type(const Packet& packet) { return __atomic_load_n(&packet.header, __ATOMIC_ACQUIRE) & 0xFF; }

void dispatch(const hsa_kernel_dispatch_packet_t& packet, hsa_agent_t agent) {
  const Kernel kernel = find_kernel(packet.kernel_object);
  if (run_blit(kernel.name, packet.kernarg_address)) return;
  if (!kernel.twin) fault("cannot run " + kernel.name + ": " + kernel.missing);
  if (packet.group_segment_size > LOCAL_MEMORY_BYTES) {
    fault(kernel.name + " asks for more local memory than the device has");
  }
  run_grid(*kernel.twin, packet, wavefront_size(agent));
}

void execute(const Packet& packet, hsa_agent_t agent) {
  switch (type(packet)) {
    case HSA_PACKET_TYPE_KERNEL_DISPATCH:
      return dispatch(packet.dispatch, agent);
    case HSA_PACKET_TYPE_BARRIER_AND:
      for (hsa_signal_t signal : packet.barrier.dep_signal) wait_for_zero(signal);
      return;
    case HSA_PACKET_TYPE_VENDOR_SPECIFIC: {
      const auto& barrier = packet.value_barrier;
      if (barrier.header.AmdFormat != HSA_AMD_PACKET_TYPE_BARRIER_VALUE) break;
      if (!barrier.signal.handle) return;
      return wait_until(barrier.signal, [&] {
        return satisfies(hsa_signal_load_relaxed(barrier.signal) & barrier.mask,
                         hsa_signal_condition_t(barrier.cond), barrier.value);
      });
    }
  }
  fault("a packet has the unknown header " + std::to_string(packet.header));
}

void process(Queue* queue) {
  for (uint64_t index = 0;; index++) {
    Packet& slot = queue->ring[index % queue->ring.size()];
    wait_until(queue->shared.hsa_queue.doorbell_signal,
               [&] { return type(slot) != HSA_PACKET_TYPE_INVALID || queue->destroyed; });
    if (queue->destroyed) return;
    const Packet packet = slot;
    const uint64_t started = now();
    execute(packet, queue->agent);
    slot.header = HSA_PACKET_TYPE_INVALID;
    __atomic_store_n(&queue->shared.read_dispatch_id, index + 1, __ATOMIC_RELEASE);
    // Every kind of packet ends with its completion signal.
    complete(packet.dispatch.completion_signal, started);
  }
}

}  // namespace

hsa_status_t hsa_queue_create(hsa_agent_t agent, uint32_t size, hsa_queue_type32_t,
                              void (*)(hsa_status_t, hsa_queue_t*, void*), void*, uint32_t,
                              uint32_t, hsa_queue_t** result) {
  auto* queue = new Queue;
  queue->agent = agent;
  queue->ring.assign(size, Packet{HSA_PACKET_TYPE_INVALID});
  hsa_queue_t& shared = queue->shared.hsa_queue;
  shared.base_address = queue->ring.data();
  shared.size = size;
  hsa_signal_create(0, 0, nullptr, &shared.doorbell_signal);
  std::thread(process, queue).detach();
  return answer(result, &shared);
}

// HIP keeps its few queues until the process ends, so only the thread is worth reclaiming.
hsa_status_t hsa_queue_destroy(hsa_queue_t* queue) {
  unwrap(queue).destroyed = true;
  hsa_signal_store_screlease(queue->doorbell_signal, 0);
  return OK;
}

uint64_t hsa_queue_add_write_index_screlease(const hsa_queue_t* queue, uint64_t count) {
  return __atomic_fetch_add(&unwrap(queue).shared.write_dispatch_id, count, __ATOMIC_ACQ_REL);
}

uint64_t hsa_queue_load_write_index_relaxed(const hsa_queue_t* queue) {
  return __atomic_load_n(&unwrap(queue).shared.write_dispatch_id, __ATOMIC_ACQUIRE);
}

uint64_t hsa_queue_load_read_index_scacquire(const hsa_queue_t* queue) {
  return __atomic_load_n(&unwrap(queue).shared.read_dispatch_id, __ATOMIC_ACQUIRE);
}

uint64_t hsa_queue_load_read_index_relaxed(const hsa_queue_t* queue) {
  return hsa_queue_load_read_index_scacquire(queue);
}
