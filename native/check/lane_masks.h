// Sets of a warp's lanes, and the loops that find them, which are compiled for each width of vector.
#pragma once

#include <bit>
#include <cstring>

#include "check/happens_before/ordering.h"
#include "os/compiler.h"

namespace cuore::check {

inline Lanes lanes_from(unsigned first, unsigned count) {
  return ~Lanes{0} >> (cpu::kWarpSize - count) << first;
}
// Of lanes that read one address and know alike, the first and the last stand for all.
inline Lanes outermost(Lanes lanes) { return (lanes & -lanes) | std::bit_floor(lanes); }
// A *row* is consecutive lanes that access one contiguous range. This is the length of the first.
inline unsigned row_length(Lanes lanes, Lanes continued) {
  return 1 + static_cast<unsigned>(std::countr_one((continued & lanes) >> first_lane(lanes) >> 1));
}

// Calls `visit(lane, count)` for each row, until one gives false.
CUORE_INLINE bool all_rows(Lanes lanes, Lanes continued, const auto& visit) {
  continued &= lanes & lanes << 1;
  for (Lanes starts = lanes & ~continued; starts != 0; starts &= starts - 1) {
    const unsigned lane = first_lane(starts);
    if (!visit(lane, 1 + static_cast<unsigned>(std::countr_one(continued >> lane >> 1)))) return false;
  }
  return true;
}

// Calls `call(size)`, with a constant for the usual sizes.
template <class Call>
void with_size(std::size_t size, Call call) {
  switch (size) {
    case 1:
      return call(std::integral_constant<std::size_t, 1>());
    case 2:
      return call(std::integral_constant<std::size_t, 2>());
    case 4:
      return call(std::integral_constant<std::size_t, 4>());
    case 8:
      return call(std::integral_constant<std::size_t, 8>());
    case 16:
      return call(std::integral_constant<std::size_t, 16>());
    default:
      return call(size);
  }
}

// Stores the lanes' values, which lie end to end.
void scatter(const std::uint64_t* addresses, const std::byte* values, Lanes lanes, unsigned size);
CUORE_INLINE void store_lanes(const std::uint64_t* addresses, const std::byte* values, Lanes lanes,
                              Lanes continued, unsigned size) {
  const unsigned first = first_lane(lanes), count = row_length(lanes, continued), bytes = count * size;
  if (lanes != lanes_from(first, count)) return scatter(addresses, values, lanes, size);
  auto* const to = reinterpret_cast<std::byte*>(addresses[first]);
  const std::byte* const from = values + first * size;
  bytes == 128  ? std::memcpy(to, from, 128)
  : bytes == 64 ? std::memcpy(to, from, 64)
                : std::memcpy(to, from, bytes);
}

// The reverse.
inline void load_lanes(const std::uint64_t* addresses, std::byte* values, Lanes lanes, Lanes continued,
                       const Site& site) {
  const auto from = [&](unsigned lane) { return reinterpret_cast<const std::byte*>(addresses[lane]); };
  if (site.flags & Site::kScalar) return void(std::memcpy(values, from(first_lane(lanes)), site.size));
  const unsigned first = first_lane(lanes), count = row_length(lanes, continued);
  if (lanes == lanes_from(first, count))
    return void(std::memcpy(values + first * site.size, from(first), count * site.size));
  with_size(site.size, [&](auto size) {
    for_each_lane(lanes, [&](unsigned lane) { std::memcpy(values + lane * size, from(lane), size); });
  });
}

struct Survey {
  Lanes refused;    // outside the range, or misaligned
  Lanes continued;  // their memory starts where that of the lane before ends
};

// `range` must have room for one access.
Survey survey(const std::uint64_t* addresses, std::uint64_t size, Range range);
// The lanes whose word equals `model` but for its `ignored_bits` lowest bits.
Lanes lanes_like(const std::uint64_t* words, std::uint64_t model, unsigned ignored_bits);
// Whether any word that the bytes touch holds `kPoison`.
bool may_hold_poison(std::uintptr_t address, std::size_t bytes);

}  // namespace cuore::check
