// Finds the object that a pointer was meant for.
#pragma once

#include <array>

#include "check/objects.h"
#include "check/tables.h"
#include "cpu/executor/arena.h"

namespace cuore::check {

using cpu::kReservedSharedBytes;

// Each resident cluster has one, as a cache of its latest look-ups.
class Bounds {
 public:
  using Block = cpu::execution::Block;

  // The object that `provenance` stands for, if it is the same for every address and thread of the block.
  const Object* of_provenance(const Block& block, std::uint64_t provenance) {
    const Entry& entry = entries_[provenance * 0x9e3779b97f4a7c15 >> 58];
    if (entry.provenance != provenance || entry.block != &block ||
        entry.version != allocation_version.load(std::memory_order_relaxed))
      return look_up(block, provenance);
    return entry.object.kind == Object::Kind::None ? nullptr : &entry.object;
  }

  // The object against which to validate one thread's access. It has no kind if there is none.
  Object of_access(const Block& block, const Site& site, unsigned thread, std::uint64_t provenance,
                   std::uintptr_t address);
  // The same, with the argument named, and for an address in no object the one that it is nearest to.
  static Location describe(const Block& block, Object object, std::uint64_t provenance,
                           std::uintptr_t address);

 private:
  struct Entry {
    std::uint64_t provenance = 0, version = 0;
    const Block* block = nullptr;
    Object object;
  };

  const Object* look_up(const Block& block, std::uint64_t provenance);
  Object global_at(const Block& block, std::uintptr_t address, std::size_t size);

  std::array<Entry, 64> entries_;
  Entry latest_;  // of `global_at`
};

}  // namespace cuore::check
