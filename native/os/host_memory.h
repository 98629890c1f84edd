// What the host can spare. Linux grants nearly any allocation, and kills the process later if it is used, so
// the CPU device asks here first. All of it is thread-safe.
#pragma once

#include "device.h"

namespace cuore::cpu {

// Whether `bytes` more may be touched now. Small amounts are granted until they add up.
bool host_can_spare(std::size_t bytes);

// The same for memory that may be touched at any time until `withdraw_promise`. What earlier promises have
// yet to touch counts as taken.
bool promise_memory(Range memory);
void withdraw_promise(Range memory);

}  // namespace cuore::cpu
