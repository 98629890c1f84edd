#include "check/shadow.h"

#include <bit>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "cpu/mapping.h"

namespace cuore::check {
namespace {

std::atomic<std::size_t> bytes_in_use = 0;

// Zeroed cells, carved from huge pages: faulting small ones in would take longer than the checking.
class CellStore {
 public:
  Stamp* take(std::size_t count) {
    const std::lock_guard lock(mutex_);
    const std::size_t bytes = cpu::execution::round_up(count * sizeof(Stamp), 64);
    std::vector<Stamp*>& spares = spares_[count];
    Stamp* cells;
    if (spares.empty()) {
      if (static_cast<std::size_t>(end_ - next_) < bytes) grow();
      cells = reinterpret_cast<Stamp*>(std::exchange(next_, next_ + bytes));
    } else {
      std::fill_n(cells = spares.back(), count, 0);
      spares.pop_back();
    }
    ++taken_;
    bytes_in_use += count * sizeof(Stamp);
    return cells;
  }

  void give_back(Stamp* cells, std::size_t count) {
    const std::lock_guard lock(mutex_);
    spares_[count].push_back(cells);
    --taken_;
    bytes_in_use -= count * sizeof(Stamp);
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
    madvise(next_, kChunkBytes, MADV_HUGEPAGE);
  }

  std::mutex mutex_;
  std::deque<cpu::execution::Mapping> chunks_;
  std::map<std::size_t, std::vector<Stamp*>> spares_;
  std::byte *next_ = nullptr, *end_ = nullptr;
  std::size_t taken_ = 0;
};

CellStore& store() {
  static CellStore& instance = *new CellStore;
  return instance;
}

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

Stamp Page::kBlank[kPageBytes + kSpareCells];

Page::~Page() {
  drop_packed();
  for (const Plane which : {kWriter, kReader, kOtherReader}) drop(which);
}

Stamp* Page::allocate(Plane which) { return planes_[which] = store().take(cells() + kSpareCells); }

void Page::drop(Plane which) {
  if (has(which)) store().give_back(std::exchange(planes_[which], kBlank), cells() + kSpareCells);
}

Stamp* Page::packed_readers() {
  if (!packed_ && !has(kReader) && !has(kOtherReader)) packed_ = store().take(kPageBytes / 4);
  return packed_;
}

void Page::unpack() {
  if (shift_ != 0) refine(1);
  Stamp* const cells = writable(kReader);
  for (std::size_t byte = 0; byte < kPageBytes; ++byte)
    if (const Stamp first = packed_[byte / 4]) cells[byte] = first + in_lane(0, byte % 4);
  drop_packed();
}

void Page::drop_packed() {
  if (packed_) store().give_back(std::exchange(packed_, nullptr), kPageBytes / 4);
}

void Page::refine(std::size_t size) {
  const auto shift = static_cast<std::uint8_t>(std::countr_zero(size));
  const std::size_t count = kPageBytes >> shift;
  Stamp* finer[3] = {};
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
  if (size == kPageBytes) {
    for (const Plane which : {kWriter, kReader, kOtherReader}) drop(which);
    drop_packed();
    shift_ = 12;
    latest_pushed = 0;
    return;
  }
  fit(granule(range));
  for (Stamp* const plane : planes_)
    if (plane != kBlank) std::fill_n(plane + cell(range.begin), size >> shift_, 0);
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
  root().clear();
  store().shrink();
}

std::size_t shadow_bytes() { return bytes_in_use; }

}  // namespace cuore::check
