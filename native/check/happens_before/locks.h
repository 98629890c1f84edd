// Finds critical sections that lack a fence, whichever thread takes the lock first.
//
// Happens-before alone passes a section with no acquire if it runs first, and one with no release if it runs
// last. But a lock may be taken in any order, so two sections that conflict both need both.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "check/reporting/findings.h"
#include "check/happens_before/ordering.h"

namespace cuore::check {

// How far a thread's fences carry: 0 for none, and otherwise one more than the `Scope`.
using Reach = unsigned;

// For each lock and each address that was touched under it, the least protected read and write of a launch.
struct LockedAccesses {
  struct Weakest {
    Epoch epoch = 0;
    Reach reach = 0;
  };
  // The lock, the address, and for shared memory the first warp of the cluster.
  using Key = std::tuple<std::uintptr_t, std::uintptr_t, std::uint32_t>;

  std::mutex mutex;
  std::map<Key, std::array<Weakest, 2>> weakest;
};

// The locks that the threads of one cluster hold. A thread is named by an epoch of its own.
class Locks {
 public:
  Locks(const Operation& operation, LockedAccesses& past) : operation_(operation), past_(past) {}

  bool are_held() const { return !held_.empty(); }
  bool holds_any(Epoch thread) const { return held_.contains(thread >> kLaneShift); }
  void clear() { held_.clear(); }

  void take(Epoch thread, std::uintptr_t lock, const Site& site);
  void fence(Epoch thread, const Site& site);
  void access(Epoch thread, const Site& site, const Location& location);

 private:
  struct Touch {
    Epoch epoch;
    Location location;
    Reach acquired, released;
  };
  struct Section {
    std::uintptr_t lock;
    Reach acquired;
    std::vector<Touch> touches;
  };

  void leave(const Section& section, Reach released, bool is_shared_lock);

  const Operation& operation_;
  LockedAccesses& past_;
  std::map<std::uint64_t, std::vector<Section>> held_;
};

}  // namespace cuore::check
