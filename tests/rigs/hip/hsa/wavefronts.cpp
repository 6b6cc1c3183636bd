// Runs a grid on the calling thread, a work-group at a time, and gives twins the intrinsics that
// depend on a work-item's place.
//
// Where work-items cooperate, each is a fiber. A wavefront runs all the way to the next barrier
// before the next one starts, so that a missing barrier gives a wrong answer.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "stand_in.h"

// Twins read these in place of the intrinsics that give them, since a call for each would take
// most of a large range's time.
thread_local uint32_t amdgcn_workitem_id_x, amdgcn_workitem_id_y, amdgcn_workitem_id_z;
thread_local uint32_t amdgcn_workgroup_id_x, amdgcn_workgroup_id_y, amdgcn_workgroup_id_z;
thread_local const void* amdgcn_implicitarg_ptr;

namespace {

constexpr size_t STACK_BYTES = 512 << 10;

using Triple = std::array<uint32_t, 3>;

enum class State { READY, AT_EXCHANGE, AT_BARRIER, ENDED };

struct Item {
  Triple id;
  uint32_t flat_id;
  State state;
  uint32_t site;   // Which of the kernel's calls it waits in, numbered in the order of the code.
  uint64_t offer;  // What it gives to the other lanes there.
  bool has_fiber;
  jmp_buf resume;
};

struct Processor {
  const Twin* twin;
  const hsa_kernel_dispatch_packet_t* packet;
  uint32_t lanes;
  Item* item;
  uint64_t active_lanes;  // Those in the latest exchange. The others offer 0, as on a GPU.
  std::array<uint64_t, 64> offers;
  jmp_buf scheduler;
  std::array<Item, MAX_GROUP_SIZE> items;
};

thread_local Processor* processor;

void switch_to(Item& item) {
  processor->item = &item;
  amdgcn_workitem_id_x = item.id[0];
  amdgcn_workitem_id_y = item.id[1];
  amdgcn_workitem_id_z = item.id[2];
}

// swapcontext makes a system call each time, so ucontext only starts a fiber.
void suspend(State state) {
  processor->item->state = state;
  if (!_setjmp(processor->item->resume)) _longjmp(processor->scheduler, 1);
}

void fiber_main() {
  while (true) {
    processor->twin->run_item(processor->packet->kernarg_address);
    suspend(State::ENDED);
  }
}

[[noreturn]] void start_fiber() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = STACK_BYTES;
  context.uc_stack.ss_sp = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  makecontext(&context, fiber_main, 0);
  processor->item->has_fiber = true;
  setcontext(&context);
  fault("a fiber did not start");
}

void resume(Item& item) {
  switch_to(item);
  if (_setjmp(processor->scheduler)) return;
  if (!item.has_fiber) start_fiber();
  _longjmp(item.resume, 1);
}

// Lets the lanes at the earliest exchange go on, which is how diverged lanes come together again.
bool release_exchange(std::span<Item> wavefront) {
  uint32_t site = UINT32_MAX;
  for (const Item& item : wavefront) {
    if (item.state == State::AT_EXCHANGE) site = std::min(site, item.site);
  }
  processor->active_lanes = 0;
  processor->offers.fill(0);
  for (size_t lane = 0; lane < wavefront.size(); lane++) {
    Item& item = wavefront[lane];
    if (item.state != State::AT_EXCHANGE || item.site != site) continue;
    item.state = State::READY;
    processor->active_lanes |= 1ull << lane;
    processor->offers[lane] = item.offer;
  }
  return processor->active_lanes != 0;
}

// As on AMD's GPUs, a barrier does not wait for work-items that have ended.
bool release_barrier(std::span<Item> group) {
  const Item* first = nullptr;
  for (Item& item : group) {
    if (item.state != State::AT_BARRIER) continue;
    if (!first) first = &item;
    if (item.site != first->site) fault("a work-group waits at two different barriers");
    item.state = State::READY;
  }
  return first != nullptr;
}

void run_wavefront(std::span<Item> wavefront) {
  do {
    for (Item& item : wavefront) {
      if (item.state == State::READY) resume(item);
    }
  } while (release_exchange(wavefront));
}

void run_group(std::span<Item> group) {
  processor->twin->poison_local_memory();
  if (!processor->twin->cooperates) {
    const auto run_item = processor->twin->run_item;
    const void* arguments = processor->packet->kernarg_address;
    for (Item& item : group) {
      switch_to(item);
      run_item(arguments);
    }
    return;
  }
  for (Item& item : group) item.state = State::READY;
  do {
    for (size_t first = 0; first < group.size(); first += processor->lanes) {
      run_wavefront(group.subspan(first, std::min<size_t>(processor->lanes, group.size() - first)));
    }
  } while (release_barrier(group));
}

void exchange(uint32_t site, uint64_t offer) {
  processor->item->site = site;
  processor->item->offer = offer;
  suspend(State::AT_EXCHANGE);
}

uint64_t lanes_below() { return (1ull << processor->item->flat_id % processor->lanes) - 1; }

}  // namespace

void run_grid(const Twin& twin, const hsa_kernel_dispatch_packet_t& packet, uint32_t lanes) {
  if (!processor) processor = new Processor{};
  processor->twin = &twin;
  processor->packet = &packet;
  processor->lanes = lanes;

  const Triple block{packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z};
  const Triple size{packet.grid_size_x, packet.grid_size_y, packet.grid_size_z};
  const uint32_t count = block[0] * block[1] * block[2];
  if (count == 0 || count > MAX_GROUP_SIZE) fault("a work-group is empty or too large");
  if (size[0] % block[0] || size[1] % block[1] || size[2] % block[2]) {
    fault("partial work-groups are not simulated");
  }
  for (uint32_t flat = 0; flat < count; flat++) {
    Item& item = processor->items[flat];
    item.flat_id = flat;
    item.id = {flat % block[0], flat / block[0] % block[1], flat / block[0] / block[1]};
  }

  uint32_t &x = amdgcn_workgroup_id_x, &y = amdgcn_workgroup_id_y, &z = amdgcn_workgroup_id_z;
  for (z = 0; z < size[2] / block[2]; z++) {
    for (y = 0; y < size[1] / block[1]; y++) {
      for (x = 0; x < size[0] / block[0]; x++) run_group(std::span(processor->items).first(count));
    }
  }
}

// A twin calls llvm.amdgcn.a.b as amdgcn_a_b, with the call's site first where it must wait.
extern "C" {

uint32_t amdgcn_wavefrontsize() { return processor->lanes; }
const void* amdgcn_dispatch_ptr() { return processor->packet; }
const void* amdgcn_kernarg_segment_ptr() { return processor->packet->kernarg_address; }

uint32_t amdgcn_mbcnt_lo(uint32_t mask, uint32_t base) {
  return base + __builtin_popcount(mask & uint32_t(lanes_below()));
}

uint32_t amdgcn_mbcnt_hi(uint32_t mask, uint32_t base) {
  return base + __builtin_popcount(mask & uint32_t(lanes_below() >> 32));
}

void amdgcn_s_barrier(uint32_t site) {
  processor->item->site = site;
  suspend(State::AT_BARRIER);
}

void amdgcn_wave_barrier(uint32_t site) { exchange(site, 0); }

uint32_t amdgcn_readlane_i32(uint32_t site, uint32_t value, uint32_t lane) {
  exchange(site, value);
  return processor->offers[lane % processor->lanes];
}

uint64_t amdgcn_readlane_i64(uint32_t site, uint64_t value, uint32_t lane) {
  uint64_t low = amdgcn_readlane_i32(site, uint32_t(value), lane);
  return low | uint64_t(amdgcn_readlane_i32(site, uint32_t(value >> 32), lane)) << 32;
}

float amdgcn_readlane_f32(uint32_t site, float value, uint32_t lane) {
  return std::bit_cast<float>(amdgcn_readlane_i32(site, std::bit_cast<uint32_t>(value), lane));
}

double amdgcn_readlane_f64(uint32_t site, double value, uint32_t lane) {
  return std::bit_cast<double>(amdgcn_readlane_i64(site, std::bit_cast<uint64_t>(value), lane));
}

// A narrower value travels in the low bits of the same register.
[[gnu::alias("amdgcn_readlane_i32")]] decltype(amdgcn_readlane_i32) amdgcn_readlane_i1,
    amdgcn_readlane_i8, amdgcn_readlane_i16;
[[gnu::alias("amdgcn_readlane_f32")]] decltype(amdgcn_readlane_f32) amdgcn_readlane_f16,
    amdgcn_readlane_bf16;

uint32_t amdgcn_readfirstlane_i32(uint32_t site, uint32_t value) {
  exchange(site, value);
  return processor->offers[__builtin_ctzll(processor->active_lanes)];
}

uint32_t amdgcn_ds_bpermute(uint32_t site, uint32_t byte_address, uint32_t value) {
  return amdgcn_readlane_i32(site, value, byte_address / 4);
}

// Only the lowest bit of an i1 argument is defined.
uint64_t amdgcn_ballot_i64(uint32_t site, uint8_t vote) {
  exchange(site, vote & 1);
  uint64_t votes = 0;
  for (uint32_t lane = 0; lane < processor->lanes; lane++) votes |= processor->offers[lane] << lane;
  return votes;
}

uint32_t amdgcn_ballot_i32(uint32_t site, uint8_t vote) {
  if (processor->lanes != 32) fault("a 32-bit ballot loses half of a 64-lane wavefront");
  return amdgcn_ballot_i64(site, vote);
}

}  // extern "C"
