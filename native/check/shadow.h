// Shadow memory: who last wrote each piece of memory, and two of those who have read it.
#pragma once

#include <algorithm>
#include <atomic>
#include <bitset>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "check/checker.h"
#include "check/happens_before/vector_clock.h"

namespace cuore::check {

// An epoch, as in FastTrack (Flanagan and Freund), names one thread's access. It packs the serial number of
// its warp, its lane, its warp's clock and its site, from the top bit down. Warps are numbered through all
// launches, so one comparison dismisses what earlier launches did.
using Epoch = std::uint64_t;

inline constexpr unsigned kClockShift = 13, kLaneShift = 31, kWarpShift = 36;
inline constexpr std::uint32_t kLastSite = (1 << kClockShift) - 1, kLastWarp = (1 << (64 - kWarpShift)) - 1;
// A block's clocks start again at a barrier before they get here. One that does run past this makes its
// accesses look earlier than they are, which can only hide a race.
inline constexpr Clock kLastClock = (1 << (kLaneShift - kClockShift)) - 1;
inline constexpr Epoch kClockBits = Epoch{kLastClock} << kClockShift;

constexpr Epoch epoch_of(std::uint32_t warp, Clock clock = 0, std::uint32_t site = 0) {
  return Epoch{warp} << kWarpShift | Epoch{std::min(clock, kLastClock)} << kClockShift |
         std::min(site, kLastSite);
}
constexpr Epoch in_lane(Epoch epoch, unsigned lane) { return epoch | Epoch{lane} << kLaneShift; }
constexpr std::uint32_t warp_of(Epoch epoch) { return static_cast<std::uint32_t>(epoch >> kWarpShift); }
constexpr unsigned lane_of(Epoch epoch) { return epoch >> kLaneShift & 31; }
constexpr Clock clock_of(Epoch epoch) { return epoch >> kClockShift & kLastClock; }
constexpr std::uint32_t site_of(Epoch epoch) { return epoch & kLastSite; }
constexpr bool same_thread(Epoch a, Epoch b) { return (a ^ b) >> kLaneShift == 0; }

inline constexpr std::size_t kPageBytes = 4096;

// What has been released to the whole device through one address.
struct Mailbox {
  std::uint32_t last_sender = 0;
  VectorClock released;
};

// The shadow of 4 KiB. A cell stands for as many bytes as the smallest access so far. A *plane* holds one
// epoch for each cell, and exists only once it is needed: floats that are only written cost twice their size,
// and at most six times. Cells of one or two bytes would cost more, so a global page of those is *frozen*
// into 16-bit codes once the kernel has moved on, and thawed when it is next locked.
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
    if (frozen_) thaw();
  }
  void unlock() {
    const bool is_new = shift_ < 2 && !std::exchange(is_listed_, true);
    locked_.store(false, std::memory_order_release);
    if (is_new) list_for_freezing();
  }

  // Makes cells no larger than `size`, a power of two.
  void fit(std::size_t size) {
    if (packed_) unpack();
    if (size >> shift_ == 0) refine(size);
  }
  unsigned shift() const { return shift_; }
  std::size_t cell(std::uintptr_t address) const { return address % kPageBytes >> shift_; }

  bool has(Plane which) const { return planes_[which] != kBlank; }
  const Epoch* plane(Plane which) const { return planes_[which]; }
  Epoch* writable(Plane which) { return planes_[which] != kBlank ? planes_[which] : allocate(which); }
  // A compact form for pages that are only read, byte by byte, by consecutive lanes. Each 4-byte word has the
  // epoch of the lane that read its first byte, and the next three lanes are implied. Null if the page has
  // ordinary readers. `fit` turns these into ordinary cells.
  Epoch* packed_readers();
  // Forgets the accesses to a range within this page.
  void clear(Range range);

  // Makes the accesses of the warps whose epochs start at `begin` as early as any can be.
  void reset_clocks(Epoch begin, Epoch span);

  // Bytes that have been written, but with an undefined value.
  bool has_undefined() const { return undefined_ != nullptr; }
  bool is_marked_undefined(std::uintptr_t address) const {
    return undefined_ && (*undefined_)[address % kPageBytes];
  }
  void mark_undefined(std::uintptr_t address, std::size_t size, bool is_undefined);
  void forget_undefined() { undefined_.reset(); }

  // Where flags order threads, two readers cannot stand for all. Such kernels also log the reads of pages
  // that have several readers, as far as there is room.
  struct LoggedRead {
    Epoch epoch;
    std::uint32_t lanes;
    std::uint16_t offset;  // of the first of `lanes`
    std::uint8_t size;
    bool is_row;  // or else all lanes read one address
  };
  bool has_logged_reads() const { return !reads_.empty(); }
  void log_read(const LoggedRead& read, Epoch floor);
  // Drops those that `revise` leaves with no lanes.
  template <class Revise>
  void revise_reads(Revise revise) {
    for (LoggedRead& read : reads_) revise(read);
    logged_reads -= std::erase_if(reads_, [](const LoggedRead& read) { return read.lanes == 0; });
  }

  // An atomic write does not race with all that the write before it would, so that write is kept in a
  // reader's plane. This says whether such a write can still matter.
  bool readers_may_write(Epoch floor) const { return latest_pushed >= floor; }
  Epoch latest_pushed = 0;
  std::map<std::uint16_t, Mailbox> mailboxes;

 private:
  // A code is an index into `epochs`, followed by five bits for the lane.
  struct Frozen {
    std::vector<Epoch> epochs;
    std::vector<std::uint16_t> codes[3];

    std::size_t bytes() const {
      return 8 * epochs.capacity() + 2 * (codes[0].size() + codes[1].size() + codes[2].size());
    }
  };

  static constexpr std::size_t kSpareCells = 32;  // a `Row` runs past its last cell
  static Epoch kBlank[kPageBytes + kSpareCells];  // stands for every missing plane, and is never written

  std::size_t cells() const { return kPageBytes >> shift_; }
  void drop_reads() { logged_reads -= std::exchange(reads_, {}).size(); }
  void list_for_freezing();
  void freeze();
  void thaw();
  void unpack();
  void drop_packed();
  void refine(std::size_t size);
  Epoch* allocate(Plane which);
  void drop(Plane which);

  std::atomic<bool> locked_ = false;
  std::uint8_t shift_ = 12, thaws_ = 0;
  bool is_listed_ = false;
  std::unique_ptr<Frozen> frozen_;
  Epoch* planes_[3] = {kBlank, kBlank, kBlank};
  Epoch* packed_ = nullptr;
  std::unique_ptr<std::bitset<kPageBytes>> undefined_;
  std::vector<LoggedRead> reads_;
  static inline std::atomic<std::size_t> logged_reads = 0;  // in all pages
};

// The shadow of global memory, made on first need. It lasts until `drop_shadow`.
Page& global_page(std::uintptr_t address);
void clear_shadow(Range range);
void for_each_global_page(const std::function<void(Page&)>& visit);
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
