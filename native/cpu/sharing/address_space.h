// The CPU device's virtual memory: ranges of addresses that are reserved, mapped and then given access. The
// caller checks that the calls come in a valid order. All are thread-safe, and throw std::system_error.
#pragma once

#include "device.h"
#include "os/memory.h"

namespace cuore::cpu {

using os::Protection;

// At `hint` if that is free. Otherwise the addresses after the range are left free, for it to grow into.
Address reserve_addresses(std::size_t size, std::size_t alignment, Address hint);
void free_addresses(Range range);

// A new mapping has no access.
void map_file(Range range, int file);
void unmap_file(Range range);
// Also tells the store guard and the active tool.
void set_protection(Range range, Protection protection);

// False if part of `range` is reserved and lacks that access. A copy would then end the process.
bool permits(Range range, Protection needed);

}  // namespace cuore::cpu
