#include "tools/access_cost.h"

#include <algorithm>
#include <bit>

namespace cuore::tools {
namespace {

using cpu::kWarpSize;
using LaneKeys = std::array<std::uint64_t, kWarpSize>;

void for_lanes(std::uint32_t lanes, const auto& visit) {
  if (lanes == ~std::uint32_t{0}) {
    for (unsigned lane = 0; lane < kWarpSize; ++lane) visit(lane);
    return;
  }
  for (; lanes != 0; lanes &= lanes - 1) visit(static_cast<unsigned>(std::countr_zero(lanes)));
}

unsigned count_lanes(std::uint32_t lanes) { return static_cast<unsigned>(std::popcount(lanes)); }

LaneKeys unit_numbers(const WarpAddresses& warp, unsigned offset, unsigned unit_bytes) {
  LaneKeys numbers;
  const int shift = std::countr_zero(unit_bytes);
  for (unsigned lane = 0; lane < kWarpSize; ++lane) numbers[lane] = (warp.at[lane] + offset) >> shift;
  return numbers;
}

// One lane for each distinct key. Each lane claims its key's bucket, and the last claim stands. So the table
// needs no clearing, and only a lane that lost its bucket to another key has to search.
std::uint32_t distinct_lanes(const LaneKeys& keys, std::uint32_t lanes) {
  constexpr unsigned kBucketBits = 12;
  std::array<std::uint8_t, 1 << kBucketBits> owners;
  std::array<std::uint16_t, kWarpSize> buckets;
  for_lanes(lanes, [&](unsigned lane) {
    buckets[lane] = static_cast<std::uint16_t>(keys[lane] * 0x9E3779B97F4A7C15 >> (64 - kBucketBits));
    owners[buckets[lane]] = static_cast<std::uint8_t>(lane);
  });
  std::uint32_t distinct = 0;
  for_lanes(lanes, [&](unsigned lane) {
    const unsigned owner = owners[buckets[lane]];
    bool is_first = owner == lane;
    if (keys[owner] != keys[lane]) [[unlikely]] {
      is_first = true;
      for_lanes(distinct, [&](unsigned earlier) { is_first &= keys[earlier] != keys[lane]; });
    }
    distinct |= std::uint32_t{is_first} << lane;
  });
  return distinct;
}

Cost sector_cost(unsigned sectors, std::uint32_t lanes, unsigned size) {
  return {sectors, std::min(sectors, (count_lanes(lanes) * size + kSectorBytes - 1) / kSectorBytes)};
}

// Whether each lane's partner at this distance is idle or reads the same.
bool reads_in_pairs(const LaneKeys& units, std::uint32_t lanes, unsigned distance) {
  bool agree = true;
  for_lanes(lanes, [&](unsigned lane) {
    agree &= !(lanes >> (lane ^ distance) & 1) || units[lane] == units[lane ^ distance];
  });
  return agree;
}

// How many turns the busiest bank needs. Most accesses stay within 64 rows, so a bit tells if a word was
// seen.
unsigned deepest_bank(const LaneKeys& units, std::uint32_t lanes, unsigned row_units, Sharing sharing) {
  std::array<std::uint8_t, kBanks> depths{};
  if (sharing != Sharing::None) {
    const int shift = std::countr_zero(row_units);
    const std::uint64_t first = units[static_cast<unsigned>(std::countr_zero(lanes))];
    std::array<std::uint64_t, kBanks> rows{};
    std::uint64_t differences = 0;
    for_lanes(lanes, [&](unsigned lane) {
      const std::uint64_t bank = units[lane] & (row_units - 1),
                          row = std::uint64_t{1} << (units[lane] >> shift & 63);
      depths[bank] = static_cast<std::uint8_t>(depths[bank] + !(rows[bank] & row));
      rows[bank] |= row;
      differences |= units[lane] ^ first;
    });
    if (differences >> shift < 64) return std::ranges::max(depths);
    depths = {};
    lanes = distinct_lanes(units, lanes);
  }
  for_lanes(lanes, [&](unsigned lane) { ++depths[units[lane] & (row_units - 1)]; });
  return std::ranges::max(depths);
}

}  // namespace

Cost global_sectors(const WarpAddresses& warp, unsigned offset, unsigned size) {
  const unsigned sectors = count_lanes(distinct_lanes(unit_numbers(warp, offset, kSectorBytes), warp.lanes));
  return sector_cost(sectors, warp.lanes, size);
}

// Local memory interleaves the lanes word by word, so a sector holds one word of eight lanes.
Cost local_sectors(const WarpAddresses& warp, unsigned offset, unsigned size) {
  LaneKeys sectors = unit_numbers(warp, offset, kBankBytes);
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    sectors[lane] = (sectors[lane] * kWarpSize + lane) * kBankBytes / kSectorBytes;
  const unsigned bytes = std::max(size, kBankBytes);
  return sector_cost(count_lanes(distinct_lanes(sectors, warp.lanes)) * bytes / kBankBytes, warp.lanes,
                     bytes);
}

// A pass moves 128 bytes, so it takes a warp, a half or a quarter. Only lanes of one pass can conflict.
Cost shared_wavefronts(const WarpAddresses& warp, unsigned offset, unsigned width, Sharing sharing) {
  const LaneKeys units = unit_numbers(warp, offset, width);
  const unsigned row_units = kBanks * kBankBytes / width;
  const bool is_paired = sharing == Sharing::Pairs && width > kBankBytes &&
                         (reads_in_pairs(units, warp.lanes, 1) || reads_in_pairs(units, warp.lanes, 2));
  const unsigned pass_lanes = row_units << unsigned{is_paired};
  Cost cost{0, 0};
  for (unsigned first = 0; first < kWarpSize; first += pass_lanes) {
    const std::uint32_t lanes = warp.lanes & ~std::uint32_t{0} >> (kWarpSize - pass_lanes) << first;
    if (lanes == 0) continue;
    cost.actual += deepest_bank(units, lanes, row_units, sharing);
    ++cost.ideal;
  }
  return cost;
}

bool are_aligned_alike(const WarpAddresses& warp, unsigned width) {
  const std::uint64_t first = warp.at[static_cast<unsigned>(std::countr_zero(warp.lanes))];
  for (std::uint32_t left = warp.lanes; left != 0; left &= left - 1)
    if ((warp.at[static_cast<unsigned>(std::countr_zero(left))] ^ first) & (width - 1)) return false;
  return true;
}

}  // namespace cuore::tools
