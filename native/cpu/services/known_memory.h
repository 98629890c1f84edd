// The process-wide record of memory that guarded kernels may store to. executor.h declares how it is changed.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/executor/executor.h"

namespace cuore::cpu {

// Known memory that holds all of the `size` bytes at `address`.
std::optional<Range> find_known_memory(std::uintptr_t address, std::size_t size);

}  // namespace cuore::cpu
