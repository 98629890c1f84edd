#include "check/shadow.h"

#include <bit>
#include <mutex>
#include <utility>

namespace cuore::check {
namespace {

std::atomic<std::size_t> bytes_in_use = 0;

// One level of a radix tree that threads fill in without a lock.
template <class Child, std::size_t kWidth>
class Directory {
 public:
  ~Directory() { clear(); }

  Child* find(std::size_t index) const { return children_[index % kWidth].load(std::memory_order_acquire); }

  Child& get(std::size_t index) {
    Child* child = find(index);
    if (child) [[likely]] return *child;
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

Stamp Page::kBlank[kPageBytes];

Page::~Page() {
  for (const Plane which : {kWriter, kReader, kOtherReader}) drop(which);
}

Stamp* Page::allocate(Plane which) {
  planes_[which] = new Stamp[cells()]();
  bytes_in_use += cells() * sizeof(Stamp);
  return planes_[which];
}

void Page::drop(Plane which) {
  if (planes_[which] == kBlank) return;
  delete[] std::exchange(planes_[which], kBlank);
  bytes_in_use -= cells() * sizeof(Stamp);
}

void Page::refine(std::size_t size) {
  const auto shift = static_cast<std::uint8_t>(std::countr_zero(size));
  const std::size_t count = kPageBytes >> shift;
  std::unique_ptr<Stamp[]> finer[3];
  for (const Plane which : {kWriter, kReader, kOtherReader}) {
    if (planes_[which] == kBlank) continue;
    finer[which] = std::make_unique_for_overwrite<Stamp[]>(count);
    for (std::size_t cell = 0; cell < count; ++cell) finer[which][cell] = planes_[which][cell >> (shift_ - shift)];
  }
  for (const Plane which : {kWriter, kReader, kOtherReader}) {
    if (!finer[which]) continue;
    drop(which);
    planes_[which] = finer[which].release();
    bytes_in_use += count * sizeof(Stamp);
  }
  shift_ = shift;
}

void Page::clear(Range range) {
  const std::size_t size = range.end - range.begin, offset = range.begin % kPageBytes;
  mailboxes.erase(mailboxes.lower_bound(static_cast<std::uint16_t>(offset)),
                  mailboxes.lower_bound(static_cast<std::uint16_t>(offset + size)));
  if (size == kPageBytes) {
    for (const Plane which : {kWriter, kReader, kOtherReader}) drop(which);
    shift_ = 12;
    readers_may_write = false;
    return;
  }
  fit(granule(range));
  for (Stamp* const plane : planes_)
    if (plane != kBlank) std::fill_n(plane + cell(range.begin), size >> shift_, 0);
}

Page& global_page(std::uintptr_t address) { return root().get(address >> 34).get(address >> 22).get(address >> 12); }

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

void drop_shadow() { root().clear(); }
std::size_t shadow_bytes() { return bytes_in_use; }

}  // namespace cuore::check
