// What generated code calls out to. Each takes a `Block` for its `Context`.
#pragma once

#include <cstdint>

#include "cpu/arena.h"
#include "cpu/strands.h"

namespace cuore::cpu::execution {

extern const Services kServices, kCheckedServices;

// The work behind `Services`. They throw `Fault`.
Lanes access_memory(Block& block, std::uint32_t site, std::uint32_t warp, Lanes lanes);
void call_builtin(Block& block, std::uint32_t site, std::uint32_t warp, Lanes lanes, Builtin which);

}  // namespace cuore::cpu::execution
