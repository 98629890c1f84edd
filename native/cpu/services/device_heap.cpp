#include "cpu/services/device_heap.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "observer.h"
#include "os/mapping.h"
#include "os/threads.h"

namespace cuore::cpu::execution {
namespace {

constexpr std::size_t kAlignment = 16;

// Best fit; freed neighbours are joined. Its memory is mapped at the first allocation.
class DeviceHeap {
 public:
  bool resize(std::size_t bytes) {
    if (!memory_) bytes_ = bytes;
    return !memory_;
  }

  std::uintptr_t allocate(std::size_t size) {
    if (!memory_) map();
    if (size > bytes_) return 0;
    size = round_up(std::max<std::size_t>(size, 1), kAlignment);
    const auto fit = free_.lower_bound({size, 0});
    if (fit == free_.end()) return 0;
    const auto [room, address] = *fit;
    if (room > size) add_free(address + size, room - size);
    free_.erase(fit);
    pieces_[address] = {size, true};
    return address;
  }

  bool release(std::uintptr_t address) {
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

  void unmap() {
    if (!memory_) return;
    pieces_.clear();
    free_.clear();
    const Range memory = range();
    forget_memory(memory);
    // The mapping goes with the last copy of this function.
    const auto release = [mapping = std::move(memory_)] {};
    if (Observer* const observer = active_observer()) observer->freed(memory, release);
  }

 private:
  struct Piece {
    std::size_t size;
    bool used;
  };
  using Pieces = std::map<std::uintptr_t, Piece>;

  Range range() const {
    const auto begin = reinterpret_cast<std::uintptr_t>(memory_->data());
    return {begin, begin + bytes_};
  }

  void map() {
    memory_ = std::make_shared<Mapping>(bytes_);
    remember_memory(range());
    add_free(range().begin, bytes_);
  }

  void add_free(std::uintptr_t address, std::size_t size) {
    free_.emplace(size, address);
    pieces_[address] = {size, false};
  }

  std::size_t bytes_ = kDefaultHeapBytes;
  std::shared_ptr<Mapping> memory_;
  Pieces pieces_;
  std::set<std::pair<std::size_t, std::uintptr_t>> free_;  // by size, then address
};

struct Heaps {
  std::mutex mutex;
  DeviceHeap of[kMostDevices];
};

// Never destroyed: kernels may still run while the process exits.
Heaps& heaps() {
  static Heaps* const instance = [] {
    // Fork handlers lock in the reverse order of their making, and a heap's lock is taken before that of the
    // known memory. So that one's handler must be made first.
    is_known_memory(0);
    const auto unlock = [] { heaps().mutex.unlock(); };
    os::at_fork([] { heaps().mutex.lock(); }, unlock, unlock);
    return new Heaps;
  }();
  return *instance;
}

}  // namespace

std::uintptr_t device_malloc(int device, std::uint64_t size) {
  const std::lock_guard lock(heaps().mutex);
  return heaps().of[device].allocate(size);
}

bool device_free(int device, std::uintptr_t address) {
  const std::lock_guard lock(heaps().mutex);
  return heaps().of[device].release(address);
}

void reset_heap(int device) {
  const std::lock_guard lock(heaps().mutex);
  heaps().of[device].unmap();
}

}  // namespace cuore::cpu::execution

bool cuore::cpu::set_heap_bytes(int device, std::size_t bytes) {
  const std::lock_guard lock(execution::heaps().mutex);
  return execution::heaps().of[device].resize(bytes);
}
