// The pieces of memory that pointers are judged against.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "check/check.h"

namespace cuore::check {

// What new allocations are filled with: a signalling NaN, and no likely integer.
inline constexpr std::uint32_t kPoison = 0x7fb5a5c3;

struct Object {
  // As cuore/checking/findings.py numbers them.
  enum class Kind : std::uint8_t { None, Global, Shared, Local, Const, Param };

  Range range{};
  Kind kind = Kind::None;
  bool is_freed = false;
  bool is_poisoned = false;
  bool is_read_only = false;
  std::int32_t variable = -1;   // its index in the kernel's tables
  std::int32_t parameter = -1;  // the offset of a parameter that points into it

  bool holds(std::uintptr_t address, std::size_t size) const {
    return address >= range.begin && address < range.end && range.end - address >= size;
  }
};

// An address, and the object that it was meant for.
struct Location {
  Object object;
  std::uintptr_t address = 0;
};

// Changes whenever memory is freed or used again, which makes earlier look-ups void.
inline std::atomic<std::uint64_t> allocation_epoch = 0;

// The allocation that holds `address`, among those made or freed while checking.
std::optional<Object> find_allocation(std::uintptr_t address);
Location locate_allocation(std::uintptr_t address);
// Marks the allocation that starts at `address` as freed, until its memory is next allocated.
void note_kernel_free(std::uintptr_t address);
void forget_allocations();

}  // namespace cuore::check
