// A stand-in for libhsa-runtime64, beneath AMD's real HIP runtime. Memory is the host's, each
// AQL queue is a thread, and a dispatch runs the kernel's CPU twin (see ../README.md).
#pragma once

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

constexpr hsa_status_t OK = HSA_STATUS_SUCCESS;
constexpr uint64_t CPU_AGENT = 1;
constexpr uint64_t DEVICE_MEMORY_BYTES = 8ull << 30;
constexpr uint32_t LOCAL_MEMORY_BYTES = 64 << 10;
constexpr uint32_t MAX_GROUP_SIZE = 1024;

// Writes the result of a *_get_info call, whose type the attribute decides.
template <typename T>
hsa_status_t answer(void* destination, T value) {
  std::memcpy(destination, &value, sizeof value);
  return OK;
}

// Hardware would fault or hang. A message and a core dump are easier to debug.
[[noreturn]] void fault(const std::string& reason);

// agents.cpp
uint64_t now();
uint32_t wavefront_size(hsa_agent_t agent);

// memory.cpp
uint64_t available_bytes(hsa_agent_t agent);

// signals.cpp
// Blocks until `ready`, which is asked again at each change of the signal.
void wait_until(hsa_signal_t signal, const std::function<bool()>& ready);
void wait_for_zero(hsa_signal_t signal);
bool satisfies(hsa_signal_value_t value, hsa_signal_condition_t condition,
               hsa_signal_value_t compared);
// Stamps a command's times on its completion signal, if it has one, and decrements that.
void complete(hsa_signal_t signal, uint64_t started);

// loader.cpp
struct Twin {
  void (*run_item)(const void* arguments);
  void (*poison_local_memory)();
  uint32_t cooperates;  // Its work-items wait for each other, so each needs a stack.
};

struct Kernel {
  std::string name;
  const Twin* twin;
  std::string missing;  // Why there is no twin.
};

Kernel find_kernel(uint64_t descriptor);

// blits.cpp
// Runs one of the HIP runtime's own kernels, or says that the name is not one of them.
bool run_blit(const std::string& name, const void* arguments);

// wavefronts.cpp
void run_grid(const Twin& twin, const hsa_kernel_dispatch_packet_t& packet, uint32_t lanes);
