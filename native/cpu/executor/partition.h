// The multiprocessors that a green context's grids run on.
#pragma once

#include <algorithm>
#include <bit>

#include "cpu/executor/executor.h"

namespace cuore::cpu {

struct Partition {
  std::uint32_t mask = (1u << kMultiprocessors) - 1;  // never empty

  unsigned size() const { return static_cast<unsigned>(std::popcount(mask)); }

  // Its part of the host's threads.
  unsigned share_of(unsigned threads) const { return std::max(1u, threads * size() / kMultiprocessors); }

  // Where a grid's block runs, as %smid gives it.
  std::uint32_t multiprocessor_of(std::uint64_t block) const {
    if (mask == Partition{}.mask) [[likely]]
      return static_cast<std::uint32_t>(block % kMultiprocessors);
    std::uint32_t rest = mask;
    for (auto skipped = block % size(); skipped; --skipped) rest &= rest - 1;
    return static_cast<std::uint32_t>(std::countr_zero(rest));
  }
};

// That of the grid which this thread is starting, or last started.
inline thread_local Partition current_partition;

// Call it before the stream is given work. cpu_device.cpp defines it.
void confine_stream(std::uintptr_t stream, Partition partition);

}  // namespace cuore::cpu
