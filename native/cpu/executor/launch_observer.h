// What a tool sees inside a kernel that was compiled with its instrumentation. observer.h has the rest.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "cpu/executor/arena.h"
#include "cpu/executor/strands.h"

namespace cuore::cpu::execution {

// Lanes that stand at one of the kernel's resume points.
struct WaitingLanes {
  unsigned warp;
  Lanes lanes;
  std::uint32_t point;
};

// Follows the clusters that one thread runs in one `Arena`, one after another, so it needs no lock. A launch
// without clusters has clusters of one block. Warps are numbered through the cluster.
class ClusterObserver {
 public:
  virtual ~ClusterObserver() = default;

  // If not, the kernel keeps its barrier loop, and of the methods below only `event` is sure to be called.
  virtual bool follows_schedule() const { return true; }

  // `cluster` is its index in the grid, x first. `end` is not called if the grid fails.
  virtual void begin(std::uint64_t /*cluster*/) {}
  virtual void end() {}

  // A call from instrumented code. The tool's tables give `site` its meaning, and the operands are in the
  // block's `addresses` and `data`. The result goes back to that code. It may throw a `Fault`.
  virtual Lanes event(Block& block, std::uint32_t site, unsigned warp_in_block, Lanes lanes) = 0;

  // `expected` is the barrier's count of threads, or 0 for the whole block. Only with a count do warps leave
  // one by one.
  virtual void barrier_reached(WaitingLanes, std::uint32_t /*id*/, std::uint32_t /*expected*/) {}
  virtual void barrier_left(unsigned /*warp*/, Lanes, std::uint32_t /*id*/) {}
  virtual void barrier_completed(unsigned /*rank*/, std::uint32_t /*id*/, std::uint32_t /*expected*/) {}
  virtual void cluster_barrier_completed() {}
  virtual void threads_exited() {}

  // The kernel's own malloc and free.
  virtual void heap_allocated(Range) {}
  virtual void heap_freed(std::uintptr_t /*address*/) {}

  // A thread launches a grid, other than as a tail launch. The result becomes that grid's `Descent::lineage`.
  virtual std::shared_ptr<const void> child_launched(Block&, unsigned /*warp_in_block*/, unsigned /*lane*/) {
    return nullptr;
  }

  // These bracket each time slice. `suspended` ends one in which the cluster did not finish, and returns
  // whether the tool suspects a livelock; `stalled` is then called.
  virtual void resumed() {}
  virtual bool suspended() { return false; }
  // Tells where every live thread waits. With `is_deadlock`, none of them can ever go on. Returning true ends
  // the grid without a fault, which leaves it to the tool to tell the user.
  virtual bool stalled(std::span<const WaitingLanes>, bool /*is_deadlock*/) { return false; }
};

// Shared by all the threads that run one grid.
class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;
  // `blocks` are in order of rank, and outlive the result.
  virtual std::unique_ptr<ClusterObserver> observe(std::span<Block> blocks) = 0;
  // Whether another cluster may start while the resident ones spin.
  virtual bool has_room() { return true; }
};

}  // namespace cuore::cpu::execution
