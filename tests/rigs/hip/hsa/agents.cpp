// The system and its agents: a CPU, and a GPU for each architecture in HIP_RIG_ARCHS.
#include <hsa/hsa_ven_amd_loader.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "stand_in.h"

namespace {

constexpr uint64_t FIRST_GPU = CPU_AGENT + 1;

const std::vector<std::string>& architectures() {
  static const auto* names = [] {
    const char* setting = std::getenv("HIP_RIG_ARCHS");
    std::istringstream words(setting ? setting : "");
    auto* found = new std::vector<std::string>;
    for (std::string word; words >> word;) found->push_back(word);
    return found;
  }();
  return *names;
}

std::string architecture(uint64_t agent) {
  return agent == CPU_AGENT ? "cpu" : architectures().at(agent - FIRST_GPU);
}

bool is_gfx9(uint64_t agent) { return architecture(agent).starts_with("gfx9"); }

hsa_status_t answer_text(void* destination, const std::string& text) {
  std::memcpy(destination, text.c_str(), text.size() + 1);
  return OK;
}

}  // namespace

void fault(const std::string& reason) {
  std::fprintf(stderr, "HIP rig: %s\n", reason.c_str());
  std::abort();
}

uint64_t now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

uint32_t wavefront_size(hsa_agent_t agent) { return is_gfx9(agent.handle) ? 64 : 32; }

hsa_status_t hsa_init() { return OK; }

hsa_status_t hsa_shut_down() { return OK; }

hsa_status_t hsa_status_string(hsa_status_t, const char** text) {
  return answer(text, "an error in the stand-in HSA library");
}

hsa_status_t hsa_system_get_info(hsa_system_info_t attribute, void* value) {
  switch (static_cast<int>(attribute)) {
    case HSA_SYSTEM_INFO_TIMESTAMP:
      return answer(value, now());
    case HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY:
      return answer<uint64_t>(value, 1'000'000'000);
    case HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED:
    case HSA_AMD_SYSTEM_INFO_SVM_ACCESSIBLE_BY_DEFAULT:
    case HSA_AMD_SYSTEM_INFO_VIRTUAL_MEM_API_SUPPORTED:
      return answer(value, false);
  }
  return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

hsa_status_t hsa_system_extension_supported(uint16_t, uint16_t, uint16_t, bool* supported) {
  return answer(supported, false);
}

hsa_status_t hsa_agent_extension_supported(uint16_t, hsa_agent_t, uint16_t, uint16_t,
                                           bool* supported) {
  return answer(supported, false);
}

hsa_status_t hsa_system_get_major_extension_table(uint16_t extension, uint16_t, size_t bytes,
                                                  void* table) {
  if (extension != HSA_EXTENSION_AMD_LOADER) return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  std::memset(table, 0, bytes);
  static_cast<hsa_ven_amd_loader_1_00_pfn_t*>(table)->hsa_ven_amd_loader_query_host_address =
      [](const void* on_device, const void** on_host) { return answer(on_host, on_device); };
  return OK;
}

hsa_status_t hsa_iterate_agents(hsa_status_t (*visit)(hsa_agent_t, void*), void* data) {
  for (uint64_t agent = CPU_AGENT; agent < FIRST_GPU + architectures().size(); agent++) {
    if (hsa_status_t status = visit({agent}, data)) return status;
  }
  return OK;
}

hsa_status_t hsa_agent_get_info(hsa_agent_t agent, hsa_agent_info_t attribute, void* value) {
  static uint32_t flush_registers[2];
  const uint64_t number = agent.handle;
  switch (static_cast<int>(attribute)) {
    case HSA_AGENT_INFO_DEVICE:
      return answer(value, number == CPU_AGENT ? HSA_DEVICE_TYPE_CPU : HSA_DEVICE_TYPE_GPU);
    case HSA_AGENT_INFO_NAME:
      return answer_text(value, architecture(number));
    case HSA_AMD_AGENT_INFO_PRODUCT_NAME:
      return answer_text(value, "Simulated " + architecture(number));
    case HSA_AMD_AGENT_INFO_UUID:
      return answer_text(value, "GPU-" + std::to_string(1'000'000'000'000'000 + number));
    case HSA_AGENT_INFO_PROFILE:
      return answer(value, HSA_PROFILE_BASE);
    case HSA_AGENT_INFO_WAVEFRONT_SIZE:
      return answer(value, wavefront_size(agent));
    case HSA_AGENT_INFO_WORKGROUP_MAX_SIZE:
      return answer(value, MAX_GROUP_SIZE);
    case HSA_AGENT_INFO_WORKGROUP_MAX_DIM:
      return answer(value, std::array<uint16_t, 3>{MAX_GROUP_SIZE, MAX_GROUP_SIZE, MAX_GROUP_SIZE});
    case HSA_AGENT_INFO_CACHE_SIZE:
      return answer(value, std::array<uint32_t, 4>{32 << 10, 4 << 20, 0, 0});
    case HSA_AGENT_INFO_EXTENSIONS:
      return answer(value, std::array<uint8_t, 128>{});
    case HSA_AGENT_INFO_QUEUE_MAX_SIZE:
      return answer<uint32_t>(value, 16384);
    case HSA_AGENT_INFO_VERSION_MAJOR:
    case HSA_AGENT_INFO_VERSION_MINOR:
      return answer<uint16_t>(value, 1);
    case HSA_AMD_AGENT_INFO_BDFID:
      return answer<uint32_t>(value, number << 8);
    case HSA_AMD_AGENT_INFO_DRIVER_NODE_ID:
      return answer<uint32_t>(value, number - CPU_AGENT);
    case HSA_AMD_AGENT_INFO_DOMAIN:
    case HSA_AMD_AGENT_INFO_ASIC_REVISION:
    case HSA_AMD_AGENT_INFO_CHIP_ID:
      return answer<uint32_t>(value, 0);
    case HSA_AMD_AGENT_INFO_CACHELINE_SIZE:
    case HSA_AMD_AGENT_INFO_MEMORY_WIDTH:
      return answer<uint32_t>(value, 64);
    case HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT:
    case HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU:
      return answer<uint32_t>(value, 4);
    case HSA_AMD_AGENT_INFO_NUM_SDMA_ENG:
      return answer<uint32_t>(value, 2);
    case HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU:
      return answer<uint32_t>(value, 32);
    case HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY:
    case HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY:
      return answer<uint32_t>(value, 1000);
    case HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY:
      return answer<uint32_t>(value, 100'000'000);
    case HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES:
    case HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS:
      return answer(value, false);
    case HSA_AMD_AGENT_INFO_MEMORY_AVAIL:
      return answer(value, available_bytes(agent));
    case HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES:
      return answer<uint64_t>(value, 0);
    case HSA_AMD_AGENT_INFO_HDP_FLUSH:
      return answer(value, hsa_amd_hdp_flush_t{&flush_registers[0], &flush_registers[1]});
  }
  return HSA_STATUS_ERROR_INVALID_ARGUMENT;
}

// An agent has one instruction set, whose handle is the agent's.
hsa_status_t hsa_agent_iterate_isas(hsa_agent_t agent, hsa_status_t (*visit)(hsa_isa_t, void*),
                                    void* data) {
  return visit({agent.handle}, data);
}

hsa_status_t hsa_isa_get_info_alt(hsa_isa_t isa, hsa_isa_info_t attribute, void* value) {
  // Data-centre GPUs name their modes too, which LLVM does not take as part of an architecture.
  std::string name = "amdgcn-amd-amdhsa--" + architecture(isa.handle);
  if (is_gfx9(isa.handle)) name += ":sramecc+:xnack-";
  if (attribute == HSA_ISA_INFO_NAME_LENGTH) return answer<uint32_t>(value, name.size());
  if (attribute != HSA_ISA_INFO_NAME) return HSA_STATUS_ERROR_INVALID_ARGUMENT;
  name.copy(static_cast<char*>(value), name.size());
  return OK;
}
