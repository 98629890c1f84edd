#include "cpu/device_heap.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <iterator>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "cpu/mapping.h"

namespace cuore::cpu::execution {
namespace {

constexpr std::size_t kHeapBytes = 8 << 20;  // CUDA's default
constexpr std::size_t kAlignment = 16;

std::atomic<std::uintptr_t> heap_begin = 0;

// Best fit; freed neighbours are joined.
class DeviceHeap {
 public:
  // Never destroyed: kernels may still run while the process exits.
  static DeviceHeap& instance() {
    static DeviceHeap* const heap = [] {
      auto* const made = new DeviceHeap;
      const auto unlock = [] { instance().mutex_.unlock(); };
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return made;
    }();
    return *heap;
  }

  std::uintptr_t allocate(std::size_t size) {
    const std::lock_guard lock(mutex_);
    const auto fit = free_.lower_bound({size, 0});
    if (fit == free_.end()) return 0;
    const auto [room, address] = *fit;
    if (room > size) add_free(address + size, room - size);
    free_.erase(fit);
    pieces_[address] = {size, true};
    return address;
  }

  bool release(std::uintptr_t address) {
    const std::lock_guard lock(mutex_);
    const auto piece = pieces_.find(address);
    if (piece == pieces_.end() || !piece->second.used) return false;
    std::size_t size = piece->second.size;
    const auto absorb = [&](Pieces::iterator neighbour) {
      if (neighbour == pieces_.end() || neighbour->second.used) return;
      address = std::min(address, neighbour->first);
      size += neighbour->second.size;
      free_.erase({neighbour->second.size, neighbour->first});
      pieces_.erase(neighbour);
    };
    absorb(std::next(piece));
    if (piece != pieces_.begin()) absorb(std::prev(piece));
    pieces_.erase(piece);
    add_free(address, size);
    return true;
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    pieces_.clear();
    free_.clear();
    add_free(reinterpret_cast<std::uintptr_t>(memory_.data()), kHeapBytes);
  }

 private:
  struct Piece {
    std::size_t size;
    bool used;
  };
  using Pieces = std::map<std::uintptr_t, Piece>;

  DeviceHeap() {
    clear();
    heap_begin = reinterpret_cast<std::uintptr_t>(memory_.data());
  }

  void add_free(std::uintptr_t address, std::size_t size) {
    free_.emplace(size, address);
    pieces_[address] = {size, false};
  }

  std::mutex mutex_;
  Mapping memory_{kHeapBytes};
  Pieces pieces_;
  std::set<std::pair<std::size_t, std::uintptr_t>> free_;  // by size, then address
};

}  // namespace

std::uintptr_t device_malloc(std::uint64_t size) {
  if (size > kHeapBytes) return 0;
  return DeviceHeap::instance().allocate(round_up(std::max<std::size_t>(size, 1), kAlignment));
}

bool device_free(std::uintptr_t address) { return DeviceHeap::instance().release(address); }

Range device_heap_range() {
  const std::uintptr_t begin = heap_begin;
  return {begin, begin != 0 ? begin + kHeapBytes : 0};
}

}  // namespace cuore::cpu::execution

void cuore::cpu::reset_device_heap() {
  if (execution::heap_begin != 0) execution::DeviceHeap::instance().clear();
}
