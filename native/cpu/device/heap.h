// The memory of one CPU device.
#pragma once

#include <atomic>

#include "device.h"

namespace cuore::cpu {

inline constexpr Handle kHeapPool = 1;

// Thread-safe. What it gives out is aligned as a GPU's memory is, and known to the store guard.
class Heap {
 public:
  explicit Heap(std::size_t capacity) : capacity_(capacity) {}

  // 0 if there is no room. Going by capacity, since the system would overcommit and later kill the process.
  // `pool` is kHeapPool, a shared pool, or 0 for a block with pages of its own, which can later be shared.
  Address allocate(std::size_t size, Handle pool = kHeapPool);
  void free(Range memory);

 private:
  const std::size_t capacity_;
  std::atomic<std::size_t> used_{0};
};

}  // namespace cuore::cpu
