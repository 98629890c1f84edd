#include "check/lane_masks.h"

#include <cstring>

#include "check/objects.h"
#include "os/compiler.h"

// Every loop has a fixed length and no branch, which is what lets compilers turn it into a few vector
// operations.
namespace cuore::check {
namespace {

using Word = std::uint64_t;

constexpr Word kLanes = cpu::kWarpSize;

constexpr Word mask_of(bool condition) { return -Word{condition}; }

[[gnu::always_inline]] inline Word is_refused(Word address, Word size, Range range) {
  return mask_of(address - range.begin > range.end - range.begin - size) |
         mask_of((address & (size - 1)) != 0);
}

}  // namespace

CUORE_WIDE Survey survey(const Word* addresses, Word size, Range range) {
  Word bits = 0;
  // The last lane is compared with whatever follows the addresses, and that bit is shifted out.
  for (Word lane = 0; lane < kLanes; ++lane) {
    const Word is_continued = mask_of(addresses[lane] + size == addresses[lane + 1]);
    bits |= ((is_refused(addresses[lane], size, range) & 1) | (is_continued & Word{2} << kLanes)) << lane;
  }
  return {static_cast<Lanes>(bits), static_cast<Lanes>(bits >> kLanes)};
}

void scatter(const Word* addresses, const std::byte* values, Lanes lanes, unsigned size) {
  with_size(size, [=](auto each) {
    for_each_lane(lanes, [=](unsigned lane) {
      std::memcpy(reinterpret_cast<std::byte*>(addresses[lane]), values + lane * each, each);
    });
  });
}

CUORE_WIDE Lanes lanes_like(const Word* words, Word model, unsigned ignored_bits) {
  const Word compared = ~Word{0} << ignored_bits;
  Word lanes = 0;
  for (Word lane = 0; lane < kLanes; ++lane) lanes |= Word{((words[lane] ^ model) & compared) == 0} << lane;
  return static_cast<Lanes>(lanes);
}

CUORE_WIDE bool may_hold_poison(std::uintptr_t address, std::size_t bytes) {
  const auto* const memory = reinterpret_cast<const std::byte*>(address - address % 4);
  std::uint32_t found = 0;
  for (std::size_t index = 0; index < (address % 4 + bytes + 3) / 4; ++index) {
    std::uint32_t word;
    std::memcpy(&word, memory + 4 * index, 4);
    found |= word == kPoison;
  }
  return found != 0;
}

}  // namespace cuore::check
