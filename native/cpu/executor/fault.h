// What ended a grid, as facts. cuore/backends/cpu/faults.py puts them into words, and lists the causes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "range.h"

namespace cuore::cpu {

using Coordinates = std::array<std::uint32_t, 3>;

// Decides the CUresult.
enum class FaultKind {
  IllegalAddress,
  MisalignedAddress,
  IllegalInstruction,
  Trap,
  Assert,
  StackOverflow,
  Deadlock,
  OutOfMemory,
  Cancelled,
  Reported,  // an observer has ended the grid; `run_grid` does not return this
};

struct ThreadPlace {
  Coordinates block;
  std::optional<Coordinates> thread{};  // a signal tells only the block
  std::string instruction{};            // the site's description
};

// Threads of one warp in a deadlock. `place` is that of the first.
struct Waiter {
  ThreadPlace place;
  std::uint32_t threads;
  const char* awaited;      // "warp", "block", "cluster", "mask" or "count"
  std::uint32_t value = 0;  // that mask or count
  std::optional<std::uint32_t> barrier{};
};

struct Fault {
  FaultKind kind;
  const char* cause;
  std::optional<std::uintptr_t> address{};
  std::string text{};  // the failed assertion, or the function or kind of access that met `address`
  std::uint32_t access_bytes = 0;
  std::optional<Range> memory{};  // what the access was probably meant for
  std::optional<ThreadPlace> place{};
  std::vector<Waiter> waiters{};

  // `run_grid` adds these.
  std::string kernel{};        // its symbol
  std::uintptr_t image = 0;    // the address of its `KernelImage`
  bool malloc_failed = false;  // some thread of the grid had found the heap full
};

}  // namespace cuore::cpu
