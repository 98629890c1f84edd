// The loops over a warp's lanes that the checker spends its time in, compiled for each width of vector.
#pragma once

#include "check/happens_before/ordering.h"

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
// The lanes whose word equals `model` but for its `ignored_bits` lowest bits.
Lanes lanes_like(const std::uint64_t* words, std::uint64_t model, unsigned ignored_bits);
bool has_poison(const std::byte* memory, std::size_t bytes);

// Consecutive cells, accessed by consecutive lanes. Up to 31 cells beyond them may be read and written back.
struct Row {
  std::size_t count;
  Epoch first;  // of the first lane
  const Ordering::Frontier& frontier;

  // Whether each lane is sure to happen after the access in its cell. An epoch below `least` fails as well,
  // which is how unwritten shared memory is caught.
  bool follows(const Epoch* cells, Epoch least = 0) const;
  void fill(Epoch* cells) const;
  // `Access::note_reader`, for lanes that know nothing beyond their frontier.
  void note(Epoch* firsts, Epoch* seconds) const;
};

// Whether `own` should replace `second` as a cell's other reader. The two readers that are kept should lie as
// far apart as possible: in different blocks, or else in different warps.
inline bool widens(Epoch first, Epoch second, Epoch own, const Ordering::Frontier& frontier) {
  const bool first_is_foreign = first - frontier.block_begin >= frontier.block_span;
  const bool may_share_block = std::max(first, second) - std::min(first, second) < frontier.block_span;
  return (first_is_foreign & may_share_block) |
         (((first ^ second) >> kWarpShift == 0) & ((first ^ own) >> kWarpShift != 0));
}

}  // namespace cuore::check
