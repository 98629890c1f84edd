// Happens-before among the threads of one block or cluster, and what they have learnt of others.
//
// Each warp has a clock, which ticks whenever some of its lanes release. Block barriers and whole-warp
// synchronisations, which are nearly all there are, only raise a floor under the clocks. The rest is
// `Knowledge`.
#pragma once

#include <vector>

#include "check/operations.h"
#include "cpu/strands.h"

namespace cuore::check {

using cpu::execution::first_lane;
using cpu::execution::for_each_lane;
using cpu::execution::Lanes;

// Warps are counted through the team.
class Ordering {
 public:
  explicit Ordering(const Activity& activity);
  void begin(std::uint32_t first_warp);

  std::uint32_t serial(unsigned warp) const { return first_warp_ + warp; }
  Stamp stamp(unsigned warp, std::uint32_t site) const {
    return stamp_of(serial(warp), warps_[warp].now, site);
  }

  // What can be told at a glance to precede a warp's next access.
  struct Horizon {
    Stamp floor, block_begin, block_span, block_floor;

    bool hides(Stamp other, Stamp own) const {
      return other < floor || same_thread(other, own) ||
             (other - block_begin < block_span && (other & kClockBits) < block_floor);
    }
  };
  // No stamp below `floor` matters.
  Horizon horizon(unsigned warp, Stamp floor) const {
    const unsigned first = blocks_.size() == 1 ? 0 : warp - warp % block_warps_;
    return {floor, stamp_of(serial(first)), stamp_of(block_warps_), Stamp{block(warp).floor} << kClockShift};
  }
  // For a stamp that the horizon does not hide.
  bool precedes(Stamp other, unsigned warp, unsigned lane) const;
  // Whether nothing beyond the horizon, in this launch, precedes any of the warp's lanes.
  bool knows_only_horizon(unsigned warp) const {
    const Warp& state = warps_[warp];
    return !state.is_informed && state.floor <= block(warp).floor && !block(warp).known;
  }
  bool lanes_know_alike(unsigned warp) const { return !warps_[warp].is_informed; }

  void synchronize_block(unsigned rank);
  void synchronize_lanes(unsigned warp, Lanes lanes);
  // All that precedes the lanes' next instruction.
  Knowledge release(unsigned warp, Lanes lanes);
  void acquire(unsigned warp, Lanes lanes, const Knowledge& knowledge);
  void fence(unsigned warp, Lanes lanes, const Site& site);

  // A strong write passes on `released`, if it releases by itself, and what its thread's fences have
  // released.
  bool has_fenced(unsigned warp) const { return warps_[warp].has_fenced; }
  void send(Mailbox& mailbox, unsigned warp, unsigned lane, const Knowledge& released, Scope scope) const;
  void receive(const Mailbox& mailbox, unsigned warp, unsigned lane, Order order);

 private:
  struct Thread {
    Knowledge known;
    Knowledge observed;   // by relaxed reads, and known after the next fence
    Knowledge fenced[3];  // by scope
  };
  struct Warp {
    Clock now = 0, floor = 0;
    bool is_informed = false, has_fenced = false;
    std::vector<Thread> threads;  // empty until a lane has something to keep

    Thread& thread(unsigned lane) {
      threads.resize(cpu::kWarpSize);
      return threads[lane];
    }
  };
  struct Block {
    Clock floor = 0;
    Knowledge known;
    Knowledge past;  // `known` and `floor` together, once something has needed them so
  };

  const Block& block(unsigned warp) const { return blocks_[blocks_.size() == 1 ? 0 : warp / block_warps_]; }
  std::uint64_t audience(unsigned warp, Scope scope) const;
  const Knowledge& past_of_block(unsigned rank);
  Knowledge known_by(const Warp& warp, Lanes lanes) const;

  const Activity& activity_;
  const std::uint32_t block_warps_;
  std::uint32_t first_warp_ = 0;
  std::vector<Warp> warps_;
  std::vector<Block> blocks_;
  // Neighbouring lanes mostly join the same two things.
  struct {
    Knowledge before, added, after;
  } last_join_;
  void learn(Knowledge& known, const Knowledge& added);
};

}  // namespace cuore::check
