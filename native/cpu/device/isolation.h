// Memory for C programs, whose pointers nothing else checks. Each allocation has pages of its own, far from
// the host's memory, so that it can be closed to the host; and its address is not soon used again, so that a
// stale pointer faults.
#pragma once

#include "device.h"

namespace cuore::cpu {

void isolate_allocations();
// Null unless allocations are isolated and the address space has room.
void* map_isolated(std::size_t size, std::size_t alignment);
void unmap_isolated(Range memory);
// Whether `address` lies in the part of the address space that such allocations come from.
bool is_isolated_address(Address address);

}  // namespace cuore::cpu
