// Happens-before among the threads of one block or cluster, and what they have learnt of others.
//
// Each warp has a clock, which ticks whenever some of its lanes release. Block barriers and whole-warp
// synchronisations, which are nearly all there are, only raise a floor under the clocks. Only the other kinds
// of synchronisation need a `VectorClock`.
#pragma once

#include <map>
#include <vector>

#include "check/happens_before/operations.h"
#include "cpu/executor/strands.h"

namespace cuore::check {

using cpu::execution::first_lane;
using cpu::execution::for_each_lane;
using cpu::execution::Lanes;

// The halves of synchronisations that a thread has made, by scope. A barrier shares them among its threads:
// one may fence and another then set the flag, or one may see the flag and another then fence.
struct Pending {
  VectorClock fenced[3];    // released by the next atomic or volatile write
  VectorClock observed[3];  // by reads that do not acquire, and known after the next fence
  VectorClock implied;      // what those of them that name no order are taken to have acquired anyway

  void join(const Pending& other);
  bool operator==(const Pending&) const = default;
};

// Warps are counted through the cluster.
class Ordering {
 public:
  explicit Ordering(const Activity& activity);
  void begin(std::uint32_t first_warp);

  std::uint32_t serial(unsigned warp) const { return first_warp_ + warp; }
  Epoch epoch(unsigned warp, std::uint32_t site) const {
    return epoch_of(serial(warp), warps_[warp].now, site);
  }

  // The accesses that a few comparisons prove to happen before a warp's next one, and so *hide* from it:
  // those of earlier launches, of the thread itself, and of its block or warp before they last met.
  struct Frontier {
    Epoch floor, block_begin, block_span, block_floor, warp_floor;

    bool is_foreign(Epoch other) const { return other - block_begin >= block_span; }
    // From every thread of the block.
    bool hides_in_block(Epoch other) const {
      return other < floor || (!is_foreign(other) && (other & kClockBits) < block_floor);
    }
    // Whichever lanes the two are.
    bool hides_warp(Epoch other, Epoch own) const {
      return other < floor || (!is_foreign(other) &&
                               (other & kClockBits) < (same_warp(other, own) ? warp_floor : block_floor));
    }
    bool hides(Epoch other, Epoch own) const { return same_thread(other, own) || hides_warp(other, own); }
  };
  // No epoch below `floor` matters.
  Frontier frontier(unsigned warp, Epoch floor) const {
    const unsigned first = blocks_.size() == 1 ? 0 : warp - warp % block_warps_;
    const Clock met = block(warp).floor;
    return {floor, epoch_of(serial(first)), epoch_of(block_warps_), Epoch{met} << kClockShift,
            Epoch{std::max(met, warps_[warp].floor)} << kClockShift};
  }
  // The full test of happens-before, for an epoch that the frontier does not hide.
  bool precedes(Epoch other, unsigned warp, unsigned lane) const;
  // Whether it would precede, had the lane's atomic and volatile reads been acquires.
  bool is_implied(Epoch other, unsigned warp, unsigned lane) const;
  bool implies_any() const { return implies_any_; }
  // For epochs of this cluster.
  bool happens_before(Epoch earlier, Epoch later) const {
    const unsigned warp = warp_of(later) - first_warp_;
    return frontier(warp, 0).hides(earlier, later) || precedes(earlier, warp, lane_of(later)) ||
           is_implied(earlier, warp, lane_of(later));
  }
  bool precedes_all(Epoch epoch) const { return blocks_.size() == 1 && clock_of(epoch) < blocks_[0].floor; }
  bool is_known_in_block(Epoch epoch, unsigned rank) const;
  // Whether nothing beyond the frontier, in this launch, precedes any of the warp's lanes.
  bool knows_only_frontier(unsigned warp) const {
    return !warps_[warp].has_lane_clocks && !block(warp).known;
  }
  bool lanes_know_alike(unsigned warp) const { return !warps_[warp].has_lane_clocks; }

  void synchronize_block(unsigned rank);
  // After a block barrier: starts the clocks again if they are running out, and says whether it did.
  bool restart_clocks();
  void synchronize_lanes(unsigned warp, Lanes lanes);
  // Returns the clock of all that happens before the lanes' next instruction.
  VectorClock release(unsigned warp, Lanes lanes);
  void acquire(unsigned warp, Lanes lanes, const VectorClock& clock);
  void fence(unsigned warp, Lanes lanes, const Site& site);

  Pending pending_of(unsigned warp, Lanes lanes) const;
  void share(unsigned warp, Lanes lanes, const Pending& pending);

  // An atomic or volatile write leaves clocks at its address, for the reads that observe it: `released` if
  // the write is itself a release, and those of earlier fences. `mailbox` is for the whole device, and so
  // null in shared memory; what is for the block or cluster is kept here.
  bool has_fenced(unsigned warp) const { return warps_[warp].has_pending || block(warp).has_pending; }
  void send(Mailbox* mailbox, std::uintptr_t address, unsigned warp, unsigned lane,
            const VectorClock& released, Scope scope);
  // The lanes observe what was sent. From within the site's scope they acquire it if the site does, and
  // otherwise, with `implies`, are taken to.
  void receive(const Mailbox* mailbox, std::uintptr_t address, unsigned warp, Lanes lanes, const Site& site,
               bool implies);
  // Those who test an mbarrier acquire its completed phases, and not what has arrived for the next.
  void complete_phase(std::uintptr_t address);

 private:
  struct Thread {
    VectorClock known;
    Pending pending;
  };
  struct Warp {
    Clock now = 0, floor = 0;
    bool has_lane_clocks = false;  // some thread's `known` is not empty
    bool has_pending = false;
    std::vector<Thread> threads;  // empty until a lane has something to keep

    Thread& thread(unsigned lane) {
      threads.resize(cpu::kWarpSize);
      return threads[lane];
    }
  };
  struct Block {
    Clock floor = 0;
    VectorClock known;
    VectorClock past;  // `known` and `floor` together, once something has needed them so
    Pending pending;
    bool has_pending = false;
  };

  const Block& block(unsigned warp) const { return blocks_[blocks_.size() == 1 ? 0 : warp / block_warps_]; }
  const VectorClock& past_of_block(unsigned rank);
  VectorClock known_by(const Warp& warp, Lanes lanes) const;

  const Activity& activity_;
  const std::uint32_t block_warps_;
  std::uint32_t first_warp_ = 0;
  bool implies_any_ = false;
  std::vector<Warp> warps_;
  std::vector<Block> blocks_;
  // By address, and the rank of the block that they are for, or -1 for the cluster.
  std::map<std::pair<std::uintptr_t, int>, VectorClock> messages_, completed_;
  // Neighbouring lanes mostly join the same two clocks, so the last result is kept.
  struct {
    VectorClock before, added, after;
  } last_join_;
  void learn(VectorClock& known, const VectorClock& added);
};

}  // namespace cuore::check
