// The loops over a warp's lanes that the checker spends its time in, compiled for each width of vector.
#pragma once

#include "check/ordering.h"

namespace cuore::check {

struct Survey {
  Lanes refused;    // outside the range, or misaligned
  Lanes continued;  // their memory starts where that of the lane before ends
};

// `range` must have room for one access.
Survey survey(const std::uint64_t* addresses, std::uint64_t size, Range range);
// The same for `refused` alone, which also stores each address's distance from `base`.
Lanes survey_and_narrow(std::uint32_t* offsets, const std::uint64_t* addresses, std::uint64_t size,
                        Range range, std::uint64_t base);
Lanes lanes_like(const std::uint64_t* words, std::uint64_t model, unsigned ignored_bits);
bool has_poison(const std::byte* memory, std::size_t bytes);

// Consecutive cells, accessed by consecutive lanes. Up to 31 cells beyond them may be read and written back.
struct Row {
  std::size_t count;
  Stamp first;
  const Ordering::Horizon& horizon;

  // Whether the horizon hides every cell's stamp, and none is below `least`.
  bool follows(const Stamp* cells, Stamp least = 0) const;
  void fill(Stamp* cells) const;
  // `Access::note_reader`, for lanes that know nothing beyond their horizon.
  void note(Stamp* firsts, Stamp* seconds) const;
};

// Whether `own` is further than `second` from `first`, in blocks or else in warps.
inline bool widens(Stamp first, Stamp second, Stamp own, const Ordering::Horizon& horizon) {
  const bool first_is_foreign = first - horizon.block_begin >= horizon.block_span;
  const bool may_share_block = std::max(first, second) - std::min(first, second) < horizon.block_span;
  return (first_is_foreign & may_share_block) |
         (((first ^ second) >> kWarpShift == 0) & ((first ^ own) >> kWarpShift != 0));
}

}  // namespace cuore::check
