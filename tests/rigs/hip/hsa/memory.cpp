// Memory pools and copy engines. Fresh memory holds rubbish, a page past its end faults, and
// freed memory is unmapped.
#include <sys/mman.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "stand_in.h"

namespace {

constexpr size_t PAGE = 4096;
constexpr size_t MAX_POISONED_BYTES = 256 << 10;

// Each agent has three pools. The last holds the CPU's kernel arguments, or a GPU's local memory.
enum PoolKind { FINE, COARSE, SPECIAL, POOLS_PER_AGENT };

uint64_t owner(hsa_amd_memory_pool_t pool) { return pool.handle / POOLS_PER_AGENT; }

PoolKind kind(hsa_amd_memory_pool_t pool) { return PoolKind(pool.handle % POOLS_PER_AGENT); }

struct Allocation {
  size_t bytes;
  uint64_t agent;
};

// These are never destroyed, since HIP frees memory from its own exit handlers.
auto& lock = *new std::mutex;
auto& allocations = *new std::map<const char*, Allocation>;
auto& used_bytes = *new std::map<uint64_t, uint64_t>;

uint32_t global_flags(PoolKind kind) {
  if (kind == COARSE) return HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
  const uint32_t fine = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
  return kind == FINE ? fine : fine | HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
}

}  // namespace

uint64_t available_bytes(hsa_agent_t agent) {
  std::lock_guard held(lock);
  return DEVICE_MEMORY_BYTES - used_bytes[agent.handle];
}

hsa_status_t hsa_amd_agent_iterate_memory_pools(
    hsa_agent_t agent, hsa_status_t (*visit)(hsa_amd_memory_pool_t, void*), void* data) {
  for (PoolKind kind : {FINE, COARSE, SPECIAL}) {
    if (hsa_status_t status = visit({agent.handle * POOLS_PER_AGENT + kind}, data)) return status;
  }
  return OK;
}

hsa_status_t hsa_amd_memory_pool_get_info(hsa_amd_memory_pool_t pool,
                                          hsa_amd_memory_pool_info_t attribute, void* value) {
  const bool local = kind(pool) == SPECIAL && owner(pool) != CPU_AGENT;
  switch (attribute) {
    case HSA_AMD_MEMORY_POOL_INFO_SEGMENT:
      return answer(value, local ? HSA_AMD_SEGMENT_GROUP : HSA_AMD_SEGMENT_GLOBAL);
    case HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS:
      return answer(value, global_flags(kind(pool)));
    case HSA_AMD_MEMORY_POOL_INFO_SIZE:
      return answer<size_t>(value, local ? LOCAL_MEMORY_BYTES : DEVICE_MEMORY_BYTES);
    case HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE:
      return answer(value, PAGE);
    default:
      return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  }
}

hsa_status_t hsa_amd_agent_memory_pool_get_info(hsa_agent_t agent, hsa_amd_memory_pool_t pool,
                                                hsa_amd_agent_memory_pool_info_t attribute,
                                                void* value) {
  if (attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS) return answer<uint32_t>(value, 1);
  if (attribute == HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO) {
    hsa_amd_memory_pool_link_info_t link{};
    link.link_type = HSA_AMD_LINK_INFO_TYPE_PCIE;
    link.atomic_support_32bit = link.atomic_support_64bit = true;
    link.numa_distance = 20;
    return answer(value, link);
  }
  if (agent.handle == owner(pool)) {
    return answer(value, HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT);
  }
  return answer(value, agent.handle == CPU_AGENT
                           ? HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED
                           : HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT);
}

hsa_status_t hsa_amd_memory_pool_allocate(hsa_amd_memory_pool_t pool, size_t bytes, uint32_t,
                                          void** pointer) {
  std::lock_guard held(lock);
  if (bytes > DEVICE_MEMORY_BYTES - used_bytes[owner(pool)]) {
    return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  }
  bytes = (bytes + PAGE - 1) / PAGE * PAGE;
  void* start = mmap(nullptr, bytes + PAGE, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return HSA_STATUS_ERROR_OUT_OF_RESOURCES;
  mprotect(start, bytes, PROT_READ | PROT_WRITE);
  std::memset(start, 0xA5, std::min(bytes, MAX_POISONED_BYTES));
  allocations[static_cast<char*>(start)] = {bytes, owner(pool)};
  used_bytes[owner(pool)] += bytes;
  return answer(pointer, start);
}

hsa_status_t hsa_amd_memory_pool_free(void* pointer) {
  if (!pointer) return OK;
  // At exit, HIP frees the made-up address by which it knows all of other clients' memory.
  if (pointer == reinterpret_cast<void*>(0x100)) return HSA_STATUS_ERROR_INVALID_ALLOCATION;
  std::lock_guard held(lock);
  auto found = allocations.find(static_cast<char*>(pointer));
  if (found == allocations.end()) fault("memory was freed twice, or never allocated");
  munmap(pointer, found->second.bytes + PAGE);
  used_bytes[found->second.agent] -= found->second.bytes;
  allocations.erase(found);
  return OK;
}

hsa_status_t hsa_amd_pointer_info(const void* pointer, hsa_amd_pointer_info_t* info,
                                  void* (*)(size_t), uint32_t*, hsa_agent_t**) {
  std::lock_guard held(lock);
  const auto* address = static_cast<const char*>(pointer);
  info->type = HSA_EXT_POINTER_TYPE_UNKNOWN;
  auto next = allocations.upper_bound(address);
  if (next == allocations.begin()) return OK;
  const auto& [start, allocation] = *std::prev(next);
  if (address >= start + allocation.bytes) return OK;
  info->type = HSA_EXT_POINTER_TYPE_HSA;
  info->agentBaseAddress = info->hostBaseAddress = const_cast<char*>(start);
  info->sizeInBytes = allocation.bytes;
  info->agentOwner = {allocation.agent};
  return OK;
}

hsa_status_t hsa_amd_memory_lock_to_pool(void* on_host, size_t, hsa_agent_t*, int,
                                         hsa_amd_memory_pool_t, uint32_t, void** on_device) {
  return answer(on_device, on_host);
}

hsa_status_t hsa_memory_copy(void* destination, const void* source, size_t bytes) {
  std::memcpy(destination, source, bytes);
  return OK;
}

hsa_status_t hsa_amd_memory_async_copy(void* destination, hsa_agent_t, const void* source,
                                       hsa_agent_t, size_t bytes, uint32_t dependency_count,
                                       const hsa_signal_t* dependencies, hsa_signal_t completion) {
  std::vector<hsa_signal_t> earlier(dependencies, dependencies + dependency_count);
  std::thread([=] {
    for (hsa_signal_t signal : earlier) wait_for_zero(signal);
    const uint64_t started = now();
    std::memcpy(destination, source, bytes);
    complete(completion, started);
  }).detach();
  return OK;
}

hsa_status_t hsa_amd_memory_async_copy_on_engine(void* destination, hsa_agent_t to,
                                                 const void* source, hsa_agent_t from, size_t bytes,
                                                 uint32_t dependency_count,
                                                 const hsa_signal_t* dependencies,
                                                 hsa_signal_t completion, hsa_amd_sdma_engine_id_t,
                                                 bool) {
  return hsa_amd_memory_async_copy(destination, to, source, from, bytes, dependency_count,
                                   dependencies, completion);
}

hsa_status_t hsa_amd_memory_copy_engine_status(hsa_agent_t, hsa_agent_t, uint32_t* free_engines) {
  return answer<uint32_t>(free_engines, HSA_AMD_SDMA_ENGINE_0 | HSA_AMD_SDMA_ENGINE_1);
}
