// The heap behind malloc and free in kernels. Its records lie outside it, where no kernel may store.
#pragma once

#include <cstdint>

#include "cpu/executor/executor.h"

namespace cuore::cpu::execution {

// Aligned to 16 bytes, or 0 if there is no room.
std::uintptr_t device_malloc(int device, std::uint64_t size);
// False if `address` is not that of a live allocation.
bool device_free(int device, std::uintptr_t address);
void reset_heap(int device);

}  // namespace cuore::cpu::execution
