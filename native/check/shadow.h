// Shadow memory: who last wrote each piece of memory, and two of those who have read it.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <thread>

#include "check/check.h"
#include "check/knowledge.h"

namespace cuore::check {

// One thread's access: the serial number of its warp, its lane, its warp's clock and its site, from the top
// bit down. Warps are numbered through all launches, so one comparison dismisses what earlier launches did.
using Stamp = std::uint64_t;

inline constexpr unsigned kClockShift = 13, kLaneShift = 31, kWarpShift = 36;
inline constexpr std::uint32_t kLastSite = (1 << kClockShift) - 1, kLastWarp = (1 << (64 - kWarpShift)) - 1;
// A clock that has run past this makes its accesses look earlier than they are, which can only hide a race.
inline constexpr Clock kLastClock = (1 << (kLaneShift - kClockShift)) - 1;
inline constexpr Stamp kClockBits = Stamp{kLastClock} << kClockShift;

constexpr Stamp stamp_of(std::uint32_t warp, Clock clock = 0, std::uint32_t site = 0) {
  return Stamp{warp} << kWarpShift | Stamp{std::min(clock, kLastClock)} << kClockShift |
         std::min(site, kLastSite);
}
constexpr Stamp in_lane(Stamp stamp, unsigned lane) { return stamp | Stamp{lane} << kLaneShift; }
constexpr std::uint32_t warp_of(Stamp stamp) { return static_cast<std::uint32_t>(stamp >> kWarpShift); }
constexpr unsigned lane_of(Stamp stamp) { return stamp >> kLaneShift & 31; }
constexpr Clock clock_of(Stamp stamp) { return stamp >> kClockShift & kLastClock; }
constexpr std::uint32_t site_of(Stamp stamp) { return stamp & kLastSite; }
constexpr bool same_thread(Stamp a, Stamp b) { return (a ^ b) >> kLaneShift == 0; }

inline constexpr std::size_t kPageBytes = 4096;

// What has been released through one address, for each audience: a scope, and the first warp within it.
struct Mailbox {
  std::uint32_t last_sender = 0;
  std::map<std::uint64_t, Knowledge> released;
};

// The shadow of 4 KiB. Its cells are as large as the smallest access so far, and a plane of them exists only
// once it is needed: floats that are only written cost twice their size, and at most six times.
class Page {
 public:
  enum Plane { kWriter, kReader, kOtherReader };

  Page() = default;
  Page(const Page&) = delete;
  ~Page();

  void lock() {
    while (locked_.exchange(true, std::memory_order_acquire))
      for (unsigned spins = 0; locked_.load(std::memory_order_relaxed); ++spins)
        if (spins > 256) std::this_thread::yield();
  }
  void unlock() { locked_.store(false, std::memory_order_release); }

  // Makes cells no larger than `size`, a power of two.
  void fit(std::size_t size) {
    if (packed_) unpack();
    if (size >> shift_ == 0) refine(size);
  }
  unsigned shift() const { return shift_; }
  std::size_t cell(std::uintptr_t address) const { return address % kPageBytes >> shift_; }

  bool has(Plane which) const { return planes_[which] != kBlank; }
  const Stamp* plane(Plane which) const { return planes_[which]; }
  Stamp* writable(Plane which) { return planes_[which] != kBlank ? planes_[which] : allocate(which); }
  // While bytes are only read, and in rows, one stamp serves for a word: lane after lane, from the stamp's
  // own. Null if the page has other readers. `fit` turns these into ordinary cells.
  Stamp* packed_readers();
  // Forgets the accesses to a range within this page.
  void clear(Range range);

  // An atomic write cannot stand for the write before it, which it therefore pushes into a reader's cell.
  bool readers_may_write(Stamp floor) const { return latest_pushed >= floor; }
  Stamp latest_pushed = 0;
  std::map<std::uint16_t, Mailbox> mailboxes;

 private:
  static constexpr std::size_t kSpareCells = 32;  // for rows.h
  static Stamp kBlank[kPageBytes + kSpareCells];  // stands for every missing plane, and is never written

  std::size_t cells() const { return kPageBytes >> shift_; }
  void unpack();
  void drop_packed();
  void refine(std::size_t size);
  Stamp* allocate(Plane which);
  void drop(Plane which);

  std::atomic<bool> locked_ = false;
  std::uint8_t shift_ = 12;
  Stamp* planes_[3] = {kBlank, kBlank, kBlank};
  Stamp* packed_ = nullptr;
};

// The shadow of global memory, made on first need. It lasts until `drop_shadow`.
Page& global_page(std::uintptr_t address);
void clear_shadow(Range range);
// No checked work may be running.
void drop_shadow();

// Calls `visit(part)` for the part of `range` in each page.
template <class Visit>
void for_each_page(Range range, Visit visit) {
  for (std::uintptr_t begin = range.begin, end; begin < range.end; begin = end) {
    end = std::min(range.end, begin - begin % kPageBytes + kPageBytes);
    visit(Range{begin, end});
  }
}

// The largest cell that a range within a page is made of.
inline std::size_t granule(Range part) {
  const std::uintptr_t edges = part.begin | part.end | kPageBytes;
  return edges & -edges;
}

}  // namespace cuore::check
