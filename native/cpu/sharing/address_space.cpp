#include "cpu/sharing/address_space.h"

#include <atomic>
#include <map>
#include <mutex>

#include "cpu/executor/executor.h"
#include "observer.h"
#include "os/shared_file.h"

namespace cuore::cpu {
namespace {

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

}  // namespace

Address reserve_addresses(std::size_t size, std::size_t alignment, Address hint) {
  Address begin = hint && hint % alignment == 0 ? os::reserve_at(hint, size) : 0;
  if (!begin) begin = os::reserve_anywhere(size, alignment, kRoomToGrow);
  if (!begin) begin = os::reserve_anywhere(size, alignment, 0);
  if (!begin) os::throw_last_error();
  space().assign({begin, begin + size}, Protection::None);
  return begin;
}

void free_addresses(Range range) {
  space().assign(range, std::nullopt);
  os::release(range);
}

void map_file(Range range, int file) { os::map_over_reserved(range, file); }

void unmap_file(Range range) {
  space().assign(range, Protection::None);
  os::unmap_to_reserved(range);
}

void set_protection(Range range, Protection protection) {
  os::protect(range, protection);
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
