#include "check/rows.h"

#include <cstring>

#include "check/objects.h"
#include "os/compiler.h"

// Every loop has a fixed length and no branch, which is what lets compilers turn it into a few vector
// operations.
namespace cuore::check {
namespace {

using Frontier = Ordering::Frontier;
using Word = std::uint64_t;

constexpr Word kLanes = cpu::kWarpSize, kHalf = kLanes / 2;

constexpr Word mask_of(bool condition) { return -Word{condition}; }

[[gnu::always_inline]] inline Word hidden(Epoch other, Epoch own, const Frontier& frontier) {
  return mask_of(other < frontier.floor) | mask_of(same_thread(other, own)) |
         (mask_of(other - frontier.block_begin < frontier.block_span) &
          mask_of((other & kClockBits) < frontier.block_floor));
}

[[gnu::always_inline]] inline Word is_refused(Word address, Word size, Range range) {
  return mask_of(address - range.begin > range.end - range.begin - size) |
         mask_of((address & (size - 1)) != 0);
}

CUORE_WIDE bool follows_row(const Epoch* cells, Word count, Epoch first, Epoch least, const Frontier& given) {
  const Frontier frontier = given;
  // The next warp will most likely want the cells just beyond.
  for (Word line = 0; line < kLanes; line += 8) __builtin_prefetch(cells + 2 * kLanes + line);
  Word visible = 0;
  for (Word start = 0; start < std::min(count, kLanes); start += kHalf) {
    for (Word step = 0; step < kHalf; ++step) {
      const Word cell = start + step;
      const Word fails =
          ~hidden(cells[cell], first + (cell << kLaneShift), frontier) | mask_of(cells[cell] < least);
      visible |= fails & mask_of(cell < count);
    }
  }
  return visible == 0;
}

CUORE_WIDE void fill_row(Epoch* cells, Word count, Epoch first) {
  for (Word cell = 0; cell < kLanes; ++cell)
    cells[cell] ^= (cells[cell] ^ (first + (cell << kLaneShift))) & mask_of(cell < count);
}

CUORE_WIDE void note_row(Epoch* __restrict firsts, Epoch* __restrict seconds, Word count, Epoch epoch,
                         const Frontier& given) {
  const Frontier frontier = given;
  for (Word start = 0; start < std::min(count, kLanes); start += kHalf) {
    for (Word step = 0; step < kHalf; ++step) {
      const Word cell = start + step, own = epoch + (cell << kLaneShift), first = firsts[cell],
                 second = seconds[cell];
      const Word runs = mask_of(cell < count), first_goes = hidden(first, own, frontier);
      const Word second_goes = hidden(second, own, frontier) | mask_of(widens(first, second, own, frontier));
      firsts[cell] = first ^ ((first ^ own) & first_goes & runs);
      seconds[cell] = second ^ ((second ^ own) & second_goes & ~first_goes & runs);
    }
  }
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

CUORE_WIDE Lanes survey_and_narrow(std::uint32_t* __restrict offsets, const Word* addresses, Word size,
                                   Range range, Word base) {
  Word bits = 0;
  for (Word lane = 0; lane < kLanes; ++lane) bits |= (is_refused(addresses[lane], size, range) & 1) << lane;
  for (Word lane = 0; lane < kLanes; ++lane)
    offsets[lane] = static_cast<std::uint32_t>(addresses[lane] - base);
  return static_cast<Lanes>(bits);
}

CUORE_WIDE Lanes lanes_like(const Word* words, Word model, unsigned ignored_bits) {
  const Word compared = ~Word{0} << ignored_bits;
  Word lanes = 0;
  for (Word lane = 0; lane < kLanes; ++lane) lanes |= Word{((words[lane] ^ model) & compared) == 0} << lane;
  return static_cast<Lanes>(lanes);
}

CUORE_WIDE bool has_poison(const std::byte* memory, std::size_t bytes) {
  std::uint32_t found = 0;
  for (std::size_t index = 0; index < bytes / 4; ++index) {
    std::uint32_t word;
    std::memcpy(&word, memory + 4 * index, 4);
    found |= word == kPoison;
  }
  return found != 0;
}

bool Row::follows(const Epoch* cells, Epoch least) const {
  return follows_row(cells, count, first, least, frontier);
}
void Row::fill(Epoch* cells) const { fill_row(cells, count, first); }
void Row::note(Epoch* firsts, Epoch* seconds) const { note_row(firsts, seconds, count, first, frontier); }

}  // namespace cuore::check
