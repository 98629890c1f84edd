#include "check/shadow.h"

#include <bit>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cpu/executor/workers.h"
#include "os/mapping.h"

namespace cuore::check {
namespace {

std::atomic<std::size_t> bytes_in_use = 0;
constexpr std::size_t kMostLoggedInPage = 1 << 13, kMostLogged = 1 << 20;

// Zeroed cells, carved from huge pages: faulting small ones in would take longer than the checking.
class CellStore {
 public:
  Epoch* take(std::size_t count) {
    const std::lock_guard lock(mutex_);
    const std::size_t bytes = cpu::execution::round_up(count * sizeof(Epoch), 64);
    std::vector<Epoch*>& spares = spares_[count];
    Epoch* cells;
    if (spares.empty()) {
      if (static_cast<std::size_t>(end_ - next_) < bytes) grow();
      cells = reinterpret_cast<Epoch*>(std::exchange(next_, next_ + bytes));
    } else {
      std::fill_n(cells = spares.back(), count, 0);
      spares.pop_back();
    }
    ++taken_;
    bytes_in_use += count * sizeof(Epoch);
    return cells;
  }

  void give_back(Epoch* cells, std::size_t count) {
    const std::lock_guard lock(mutex_);
    spares_[count].push_back(cells);
    --taken_;
    bytes_in_use -= count * sizeof(Epoch);
  }

  void shrink() {
    const std::lock_guard lock(mutex_);
    if (taken_ != 0) return;
    spares_.clear();
    chunks_.clear();
    next_ = end_ = nullptr;
  }

 private:
  static constexpr std::size_t kHugePage = 2 << 20, kChunkBytes = 32 * kHugePage;

  void grow() {
    const auto start = reinterpret_cast<std::uintptr_t>(chunks_.emplace_back(kChunkBytes + kHugePage).data());
    next_ = reinterpret_cast<std::byte*>(cpu::execution::round_up(start, kHugePage));
    end_ = next_ + kChunkBytes;
    os::prefer_huge_pages(next_, kChunkBytes);
  }

  std::mutex mutex_;
  std::deque<cpu::execution::Mapping> chunks_;
  std::map<std::size_t, std::vector<Epoch*>> spares_;
  std::byte *next_ = nullptr, *end_ = nullptr;
  std::size_t taken_ = 0;
};

CellStore& store() {
  static CellStore& instance = *new CellStore;
  return instance;
}

// The pages of small cells that are not frozen, oldest first.
struct Thawed {
  // Enough for the rows of a few images that each thread's block covers.
  const std::size_t most = 64 * std::max(cpu::execution::thread_count(), 2u);
  std::mutex mutex;
  std::deque<Page*> pages;
};

Thawed& thawed() {
  static Thawed& instance = *new Thawed;
  return instance;
}

// A page that is thawed this often is accessed at random, and stays thawed: to do otherwise would be too
// slow.
constexpr unsigned kMostThaws = 32;

// One level of a radix tree that threads fill in without a lock.
template <class Child, std::size_t kWidth>
class Directory {
 public:
  ~Directory() { clear(); }

  Child* find(std::size_t index) const { return children_[index % kWidth].load(std::memory_order_acquire); }

  Child& get(std::size_t index) {
    Child* child = find(index);
    if (child) [[likely]]
      return *child;
    auto made = std::make_unique<Child>();
    if (!children_[index % kWidth].compare_exchange_strong(child, made.get())) return *child;
    bytes_in_use += sizeof(Child);
    return *made.release();
  }

  void for_each(const auto& visit) const {
    for (std::size_t index = 0; index < kWidth; ++index)
      if (Child* const child = find(index)) visit(*child);
  }

  void clear() {
    for (std::size_t index = 0; index < kWidth; ++index) {
      if (!find(index)) continue;
      delete children_[index].exchange(nullptr);
      bytes_in_use -= sizeof(Child);
    }
  }

 private:
  std::atomic<Child*> children_[kWidth] = {};
};

// Covers 48 bits of address. Never destroyed: kernels may still run while the process exits.
auto& root() {
  static auto& directory = *new Directory<Directory<Directory<Page, 1 << 10>, 1 << 12>, 1 << 14>;
  return directory;
}

}  // namespace

Epoch Page::kBlank[kPageBytes + kSpareCells];

Page::~Page() {
  if (frozen_) bytes_in_use -= frozen_->bytes();
  drop_reads();
  drop_packed();
  for (const Plane which : {kWriter, kReader, kOtherReader}) drop(which);
}

Epoch* Page::allocate(Plane which) { return planes_[which] = store().take(cells() + kSpareCells); }

void Page::drop(Plane which) {
  if (has(which)) store().give_back(std::exchange(planes_[which], kBlank), cells() + kSpareCells);
}

void Page::list_for_freezing() {
  Thawed& all = thawed();
  std::unique_lock lock(all.mutex);
  all.pages.push_back(this);
  if (all.pages.size() <= all.most) return;
  Page& oldest = *all.pages.front();
  all.pages.pop_front();
  if (oldest.locked_.exchange(true, std::memory_order_acquire)) return all.pages.push_back(&oldest);
  lock.unlock();
  if (oldest.thaws_ < kMostThaws) oldest.freeze();
  oldest.locked_.store(false, std::memory_order_release);
}

void Page::freeze() {
  is_listed_ = shift_ < 2;
  if (!is_listed_) return;
  auto frozen = std::make_unique<Frozen>();
  std::unordered_map<Epoch, std::uint16_t> indices;
  for (const Plane which : {kWriter, kReader, kOtherReader}) {
    if (!has(which)) continue;
    frozen->codes[which].resize(cells());
    Epoch previous = ~Epoch{0};
    std::uint16_t index = 0;
    for (std::size_t cell = 0; cell < cells(); ++cell) {
      const Epoch epoch = planes_[which][cell], of_warp = epoch & ~in_lane(0, 31);
      if (std::exchange(previous, of_warp) != of_warp) {
        const auto [found, is_new] = indices.try_emplace(of_warp, static_cast<std::uint16_t>(indices.size()));
        if (is_new) frozen->epochs.push_back(of_warp);
        if ((index = found->second) >> 11 != 0) return;  // No code has room for it.
      }
      frozen->codes[which][cell] = static_cast<std::uint16_t>(unsigned{index} << 5 | lane_of(epoch));
    }
  }
  for (const Plane which : {kWriter, kReader, kOtherReader}) drop(which);
  frozen->epochs.shrink_to_fit();
  bytes_in_use += frozen->bytes();
  frozen_ = std::move(frozen);
  is_listed_ = false;
}

void Page::thaw() {
  const std::unique_ptr<Frozen> frozen = std::move(frozen_);
  for (const Plane which : {kWriter, kReader, kOtherReader})
    if (!frozen->codes[which].empty())
      std::ranges::transform(frozen->codes[which], writable(which), [&](std::uint16_t code) {
        return in_lane(frozen->epochs[code >> 5], code & 31u);
      });
  bytes_in_use -= frozen->bytes();
  ++thaws_;
}

Epoch* Page::packed_readers() {
  if (!packed_ && !has(kReader) && !has(kOtherReader)) packed_ = store().take(kPageBytes / 4);
  return packed_;
}

void Page::unpack() {
  if (shift_ != 0) refine(1);
  Epoch* const cells = writable(kReader);
  for (std::size_t byte = 0; byte < kPageBytes; ++byte)
    if (const Epoch first = packed_[byte / 4]) cells[byte] = first + in_lane(0, byte % 4);
  drop_packed();
}

void Page::drop_packed() {
  if (packed_) store().give_back(std::exchange(packed_, nullptr), kPageBytes / 4);
}

void Page::refine(std::size_t size) {
  const auto shift = static_cast<std::uint8_t>(std::countr_zero(size));
  const std::size_t count = kPageBytes >> shift;
  Epoch* finer[3] = {};
  for (const Plane which : {kWriter, kReader, kOtherReader}) {
    if (planes_[which] == kBlank) continue;
    finer[which] = store().take(count + kSpareCells);
    for (std::size_t cell = 0; cell < count; ++cell)
      finer[which][cell] = planes_[which][cell >> (shift_ - shift)];
  }
  for (const Plane which : {kWriter, kReader, kOtherReader}) {
    if (!finer[which]) continue;
    drop(which);
    planes_[which] = finer[which];
  }
  shift_ = shift;
}

void Page::clear(Range range) {
  const std::size_t size = range.end - range.begin, offset = range.begin % kPageBytes;
  mailboxes.erase(mailboxes.lower_bound(static_cast<std::uint16_t>(offset)),
                  mailboxes.lower_bound(static_cast<std::uint16_t>(offset + size)));
  drop_reads();
  mark_undefined(range.begin, size, false);
  if (size == kPageBytes) {
    for (const Plane which : {kWriter, kReader, kOtherReader}) drop(which);
    drop_packed();
    shift_ = 12;
    latest_pushed = 0;
    return;
  }
  fit(granule(range));
  for (Epoch* const plane : planes_)
    if (plane != kBlank) std::fill_n(plane + cell(range.begin), size >> shift_, 0);
}

void Page::reset_clocks(Epoch begin, Epoch span) {
  const auto reset = [&](Epoch& epoch) { epoch &= epoch - begin < span ? ~kClockBits : ~Epoch{0}; };
  for (Epoch* const plane : planes_)
    if (plane != kBlank) std::for_each_n(plane, cells(), reset);
  if (packed_) std::for_each_n(packed_, kPageBytes / 4, reset);
  for (LoggedRead& read : reads_) reset(read.epoch);
}

void Page::mark_undefined(std::uintptr_t address, std::size_t size, bool is_undefined) {
  if (!is_undefined && size == kPageBytes) undefined_.reset();
  if (!is_undefined && !undefined_) return;
  if (!undefined_) undefined_ = std::make_unique<std::bitset<kPageBytes>>();
  for (std::size_t index = 0; index < size; ++index)
    (*undefined_)[address % kPageBytes + index] = is_undefined;
}

void Page::log_read(const LoggedRead& read, Epoch floor) {
  if (!reads_.empty() && reads_.back().epoch < floor) drop_reads();
  if (reads_.size() == kMostLoggedInPage || logged_reads.load(std::memory_order_relaxed) >= kMostLogged)
    return;
  reads_.push_back(read);
  ++logged_reads;
}

void for_each_global_page(const std::function<void(Page&)>& visit) {
  root().for_each([&](const auto& upper) {
    upper.for_each([&](const auto& lower) {
      lower.for_each([&](Page& page) {
        const std::lock_guard lock(page);
        visit(page);
      });
    });
  });
}

Page& global_page(std::uintptr_t address) {
  return root().get(address >> 34).get(address >> 22).get(address >> 12);
}

void clear_shadow(Range range) {
  for_each_page(range, [](Range part) {
    const auto* const upper = root().find(part.begin >> 34);
    const auto* const lower = upper ? upper->find(part.begin >> 22) : nullptr;
    if (Page* const page = lower ? lower->find(part.begin >> 12) : nullptr) {
      const std::lock_guard lock(*page);
      page->clear(part);
    }
  });
}

void drop_shadow() {
  thawed().pages.clear();
  root().clear();
  store().shrink();
}

std::size_t shadow_bytes() { return bytes_in_use; }

}  // namespace cuore::check
