#include "cpu/sharing/address_space.h"

#include <sys/mman.h>

#include <atomic>
#include <map>
#include <mutex>

#include "cpu/executor/executor.h"
#include "observer.h"
#include "os/shared_file.h"

namespace cuore::cpu {
namespace {

constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
// Linux fills a gap from its top, so the addresses just after a reservation are the last to be taken.
constexpr std::size_t kRoomToGrow = std::size_t{64} << 30;

// The reserved addresses, in pieces that each have one protection.
struct AddressSpace {
  struct Piece {
    Address end;
    Protection protection;
  };

  std::mutex mutex;
  std::map<Address, Piece> pieces;

  // An empty `protection` takes the range off the record.
  void assign(Range range, std::optional<Protection> protection) {
    const std::lock_guard lock(mutex);
    cut(range.begin);
    cut(range.end);
    if (protection == Protection::ReadWrite) remember_memory(range);
    for (auto piece = pieces.lower_bound(range.begin); piece != pieces.end() && piece->first < range.end;)
      piece = erase(piece);
    if (protection) pieces[range.begin] = {range.end, *protection};
    Observer* const observer = active_observer();
    if (!observer) return;
    if (protection.value_or(Protection::None) == Protection::None) observer->unmapped(range);
    for (const Address address : {range.begin - 1, range.begin, range.end})
      if (const Range run = accessible_run(address); run.end) observer->mapped(run);
  }

  auto holder_of(Address address) -> decltype(pieces)::iterator {
    const auto after = pieces.upper_bound(address);
    return after != pieces.begin() && address < std::prev(after)->second.end ? std::prev(after)
                                                                             : pieces.end();
  }

 private:
  void insert(Address begin, Piece piece) {
    pieces[begin] = piece;
    if (piece.protection == Protection::ReadWrite) remember_memory({begin, piece.end});
  }

  auto erase(decltype(pieces)::iterator piece) -> decltype(pieces)::iterator {
    if (piece->second.protection == Protection::ReadWrite) forget_memory({piece->first, piece->second.end});
    return pieces.erase(piece);
  }

  // The halves are made known before the whole is forgotten, since kernels may be storing to it.
  void cut(Address address) {
    const auto holder = holder_of(address);
    if (holder == pieces.end() || holder->first == address) return;
    const auto [begin, whole] = *holder;
    insert(begin, {address, whole.protection});
    insert(address, whole);
    if (whole.protection == Protection::ReadWrite) forget_memory({begin, whole.end});
  }

  // Adjacent mappings are one object to a kernel. Empty if `address` has no access.
  Range accessible_run(Address address) {
    const auto is_accessible = [&](auto piece) {
      return piece != pieces.end() && piece->second.protection != Protection::None;
    };
    if (!is_accessible(holder_of(address))) return {};
    Range run{address, address};
    for (auto piece = holder_of(address); is_accessible(piece); piece = holder_of(run.begin - 1))
      run.begin = piece->first;
    for (auto piece = holder_of(address); is_accessible(piece); piece = holder_of(run.end))
      run.end = piece->second.end;
    return run;
  }
};

// Null until the first reservation, and then never destroyed: buffers are still freed while the process
// exits.
std::atomic<AddressSpace*> the_space = nullptr;

AddressSpace& space() {
  static AddressSpace* const instance = the_space = new AddressSpace;
  return *instance;
}

Address reserve_anywhere(std::size_t size, std::size_t alignment, std::size_t room) {
  const std::size_t total = size + alignment + room;
  void* const base = total < size ? MAP_FAILED : mmap(nullptr, total, PROT_NONE, kReserved, -1, 0);
  if (base == MAP_FAILED) return 0;
  const auto first = reinterpret_cast<Address>(base), begin = (first + alignment - 1) / alignment * alignment;
  if (begin != first) munmap(base, begin - first);
  munmap(pointer(begin + size), first + total - begin - size);
  return begin;
}

Address reserve_at(Address hint, std::size_t size) {
  void* const base = mmap(pointer(hint), size, PROT_NONE, kReserved, -1, 0);
  if (base == pointer(hint)) return hint;
  if (base != MAP_FAILED) munmap(base, size);
  return 0;
}

}  // namespace

Address reserve_addresses(std::size_t size, std::size_t alignment, Address hint) {
  Address begin = hint && hint % alignment == 0 ? reserve_at(hint, size) : 0;
  if (!begin) begin = reserve_anywhere(size, alignment, kRoomToGrow);
  if (!begin) begin = reserve_anywhere(size, alignment, 0);
  if (!begin) throw_errno();
  space().assign({begin, begin + size}, Protection::None);
  return begin;
}

void free_addresses(Range range) {
  space().assign(range, std::nullopt);
  munmap(pointer(range.begin), range.end - range.begin);
}

void map_file(Range range, int file) {
  if (mmap(pointer(range.begin), range.end - range.begin, PROT_NONE, MAP_SHARED | MAP_FIXED, file, 0) ==
      MAP_FAILED)
    throw_errno();
}

void unmap_file(Range range) {
  space().assign(range, Protection::None);
  if (mmap(pointer(range.begin), range.end - range.begin, PROT_NONE, kReserved | MAP_FIXED, -1, 0) ==
      MAP_FAILED)
    throw_errno();
}

void protect(Range range, Protection protection) {
  static_assert(PROT_READ == static_cast<int>(Protection::Read) &&
                (PROT_READ | PROT_WRITE) == static_cast<int>(Protection::ReadWrite));
  if (mprotect(pointer(range.begin), range.end - range.begin, static_cast<int>(protection)) != 0)
    throw_errno();
  space().assign(range, protection);
}

bool permits(Range range, Protection needed) {
  AddressSpace* const all = the_space.load(std::memory_order_acquire);
  if (!all || range.begin >= range.end) [[likely]]
    return true;
  const std::lock_guard lock(all->mutex);
  auto piece = all->holder_of(range.begin);
  if (piece == all->pieces.end()) {
    piece = all->pieces.lower_bound(range.begin);
    return piece == all->pieces.end() || piece->first >= range.end;
  }
  for (; piece != all->pieces.end() && piece->second.protection >= needed;
       piece = all->holder_of(piece->second.end))
    if (piece->second.end >= range.end) return true;
  return false;
}

}  // namespace cuore::cpu
