// Splitting and merging the strands of one warp, and the waits that involve no other warp.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cpu/abi.h"

namespace cuore::cpu::execution {

using Lanes = std::uint32_t;

inline unsigned first_lane(Lanes lanes) { return static_cast<unsigned>(std::countr_zero(lanes)); }
inline unsigned lane_count(Lanes lanes) { return static_cast<unsigned>(std::popcount(lanes)); }

template <class Visit>
void for_each_lane(Lanes lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) visit(first_lane(lanes));
}

// Frames for strands that split off. Its memory is kept from cluster to cluster.
class SpareFrames {
 public:
  // Takes all frames back.
  void reset(std::size_t frame_bytes);
  Strand* take();
  void give_back(Strand* frame) { free_.push_back(frame); }
  std::size_t bytes() const { return owned_.size() * frame_bytes_; }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::vector<std::unique_ptr<Line[]>> owned_;
  std::vector<Strand*> free_;
  std::size_t frame_bytes_ = 0, used_ = 0;
};

enum class State : std::uint8_t {
  Ready,
  Polling,   // ready in the next round
  Waiting,   // for what its frame says; at a barrier, for the rest of its warp
  Counted,   // at a barrier, for other warps
  Released,  // about to be merged and made ready
};

struct Task {
  Strand* strand;
  Lanes owned;  // its `lanes` and pending ones. Never empty, and only a Ready task has pending lanes.
  State state;

  bool waits_for(Wait wait) const { return state == State::Waiting && strand->wait == wait; }
};

// References to tasks stay valid when a strand splits, but not when one merges or ends.
class Warp {
 public:
  void reset(const KernelImage& kernel, SpareFrames& spares, Strand* strand, Lanes lanes);

  std::span<Task> tasks() { return {tasks_.data(), task_count_}; }
  std::span<const Task> tasks() const { return {tasks_.data(), task_count_}; }
  Task* find(State state);
  Lanes live() const { return live_; }

  // Reads what a strand that has just run still owns, and returns the lanes that exited. Drops a finished
  // task.
  Lanes account(Task& task);
  // Stops the strand's `lanes`. Its pending lanes go on as a new task.
  void suspend(Task& task, State state);
  // Moves some of a suspended task's lanes to a new one.
  Task& split(Task& task, Lanes lanes);
  // Merges the tasks in `state` wherever they stand at one point and agree on its scalars.
  void merge(State state);
  // Merges the Released tasks and makes them Ready. Returns how many remain of them.
  unsigned wake_released();

  // Releases the lanes whose partners have all come, with the same mask as the PTX manual asks.
  // With `any_mask`, their masks may differ. Returns whether there were any.
  bool match_collectives(bool any_mask);

 private:
  const ResumePoint& point(const Strand& strand) const { return kernel_->points[strand.point]; }
  std::span<const Slot> slots(const Strand& strand) const;
  std::span<Lanes> pending(Strand& strand) const;
  Task& copy(const Task& task, Lanes owned, State state);
  void drop(Task& task);
  bool can_merge(const Strand& a, const Strand& b) const;
  void blend(Strand& into, const Strand& from) const;
  void copy_exchanges(Strand& into, const Strand& from) const;
  bool match_collective(std::uint32_t key, bool any_mask);

  const KernelImage* kernel_;
  SpareFrames* spares_;
  Lanes live_;
  std::uint32_t task_count_;
  std::array<Task, kWarpSize> tasks_;
};

}  // namespace cuore::cpu::execution
