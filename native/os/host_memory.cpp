#include "os/host_memory.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "os/memory.h"

namespace cuore::cpu {
namespace {

// The system is asked once for each this many bytes, and as much is left free for those in between.
constexpr std::size_t kStep = 64 << 20;
constexpr std::size_t kSmallestPromise = 1 << 20;

std::size_t less(std::size_t amount, std::size_t taken) { return amount - std::min(amount, taken); }

std::size_t spare_bytes() { return less(os::available_bytes(), kStep); }

std::atomic<std::size_t> unasked_bytes = 0;

// Whether it is time to ask the system. After a refusal it stays so.
bool is_due(std::size_t bytes) { return (unasked_bytes += bytes) >= kStep; }

bool verdict(bool fits) {
  unasked_bytes = fits ? 0 : kStep;
  return fits;
}

struct Promises {
  std::mutex mutex;
  std::map<Address, Address> ends;

  // Never destroyed: memory is still freed while the process exits.
  static Promises& instance() {
    static Promises* const promises = new Promises;
    return *promises;
  }

  bool leave_room_for(std::size_t bytes) const {
    const std::size_t spare = spare_bytes();
    std::size_t promised = 0, untouched = 0;
    for (const auto& [begin, end] : ends) promised += end - begin;
    if (bytes <= less(spare, promised)) return true;
    for (const auto& [begin, end] : ends) untouched += os::uncounted_bytes({begin, end});
    return bytes <= less(spare, untouched);
  }
};

}  // namespace

bool host_can_spare(std::size_t bytes) { return !is_due(bytes) || verdict(bytes <= spare_bytes()); }

bool promise_memory(Range memory) {
  const std::size_t bytes = memory.end - memory.begin;
  if (bytes < kSmallestPromise) return host_can_spare(bytes);
  Promises& promises = Promises::instance();
  const std::lock_guard lock(promises.mutex);
  if (is_due(bytes) && !verdict(promises.leave_room_for(bytes))) return false;
  promises.ends[memory.begin] = memory.end;
  return true;
}

void withdraw_promise(Range memory) {
  if (memory.end - memory.begin < kSmallestPromise) return;
  Promises& promises = Promises::instance();
  const std::lock_guard lock(promises.mutex);
  promises.ends.erase(memory.begin);
}

}  // namespace cuore::cpu
