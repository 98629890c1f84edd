// A thread that has called one of the functions that a GPU's driver provides.
#pragma once

#include "cpu/services/device_printf.h"

namespace cuore::cpu::execution {

// One lane's side of a call.
struct Caller {
  Block& block;
  std::uint32_t site, thread;

  std::uint64_t& argument(unsigned index) const {
    return reinterpret_cast<std::uint64_t*>(block.data)[index * kWarpSize + thread % kWarpSize];
  }
  void set_result(std::uint64_t value) const { argument(0) = value; }
  int device() const { return block.owner->launch.device; }
  KernelReader reader(const char* function) const {
    return {block, site, thread, function, longest_text(device())};
  }
  // The fault's address is the first argument.
  Fault fault(FaultKind kind, const char* cause) const {
    return {.kind = kind, .cause = cause, .address = argument(0), .place = block.place(thread, site)};
  }
};

void call_device_runtime(const Caller& caller);

// The device heap, with a tool told. Null if there is no room; false if `address` is not a live allocation.
std::uintptr_t allocate_in_kernel(Block& block, std::uint64_t size);
bool free_in_kernel(Block& block, std::uintptr_t address);

}  // namespace cuore::cpu::execution
