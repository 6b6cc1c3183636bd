// The kernels with which the HIP runtime itself fills and copies memory, as ROCm 6.3 declares them.
#include <unistd.h>

#include <algorithm>

#include "stand_in.h"

namespace {

struct Fill {
  char* destination;
  const char* pattern;
  uint32_t units_per_pattern;
  uint32_t unit_bytes;
  char* end;

  void run() const {
    const size_t total = end - destination;
    size_t filled = std::min<size_t>(units_per_pattern * unit_bytes, total);
    std::memcpy(destination, pattern, filled);
    for (; filled < total; filled *= 2) {
      std::memcpy(destination + filled, destination, std::min(filled, total - filled));
    }
  }
};

struct Copy {
  const char* source;
  char* destination;
  uint64_t bytes;

  void run() const { std::memcpy(destination, source, bytes); }
};

// hipStreamWaitValue32, with which tests hold a stream back.
struct WaitForValue {
  const uint32_t* word;
  const uint64_t* wide_word;
  uint64_t value;
  uint64_t condition;
  uint64_t mask;

  void run() const {
    constexpr uint64_t AT_LEAST = 0;
    if (!word || condition != AT_LEAST) fault("only 32-bit waits for a least value are simulated");
    while ((__atomic_load_n(word, __ATOMIC_ACQUIRE) & mask) < value) usleep(200);
  }
};

template <typename Blit>
bool run(const void* arguments) {
  static_cast<const Blit*>(arguments)->run();
  return true;
}

}  // namespace

bool run_blit(const std::string& name, const void* arguments) {
  if (name == "__amd_rocclr_fillBufferAligned") return run<Fill>(arguments);
  if (name == "__amd_rocclr_copyBuffer") return run<Copy>(arguments);
  if (name == "__amd_rocclr_streamOpsWait") return run<WaitForValue>(arguments);
  // This one sets up malloc for device code, which no twin has.
  return name == "__amd_rocclr_initHeap";
}
