// What generated code calls out to. Each takes a `Block` for its `Context`.
#pragma once

#include <cstdint>

#include "cpu/executor/arena.h"
#include "cpu/executor/strands.h"

namespace cuore::cpu::execution {

extern const Services kServices;

// No exception can pass through generated code. So a failure is stored in the grid, and `enter_kernel`,
// seeing that, jumps out of the kernel instead of returning to it.
template <class Service>
void serve(Context* context, const Service& service) {
  Block& block = *static_cast<Block*>(context);
  FaultGuard& fault_guard = block.host->fault_guard;
  FaultGuard::JumpBuffer* const buffer = fault_guard.leave_kernel();
  block.owner->attempt([&]() CUORE_INLINED { service(block); });
  fault_guard.enter_kernel(buffer);
}

// The work behind `Services`. They throw `Fault`.
void validate_access(Block& block, std::uint32_t site, std::uint32_t warp, Lanes lanes);
void call_builtin(Block& block, std::uint32_t site, std::uint32_t warp, Lanes lanes, Builtin which);

}  // namespace cuore::cpu::execution
