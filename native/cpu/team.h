// Schedules the strands of one block, or of one cluster's blocks, on one thread.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cpu/arena.h"
#include "cpu/strands.h"

namespace cuore::cpu::execution {

// Its methods throw `Fault` or `Stopped`.
class Team {
 public:
  enum class Turn {
    Finished,
    Busy,     // has paused; or polls, but does other things too
    Stalled,  // has come to where it only polls
    Idle,     // did nothing but poll
  };

  Team();
  ~Team();

  // Runs the grid's teams from `next` on, as long as each finishes in lockstep, and advances `next`.
  // Returns true if the last one taken needs `take_turn` to go on.
  bool start(Grid& grid, const Host& host, std::uint64_t& next, std::uint64_t end);
  Turn take_turn();
  // Whether it is between turns of a grid-stride loop, and would gain by the next teams' company.
  bool is_paused() const { return paused_; }
  // Lets go of what refers to a checked grid.
  void drop_checker();

  std::size_t bytes() const { return arena_.bytes() + spares_.bytes(); }

 private:
  static constexpr unsigned kBarriers = 24;  // PTX's 16, and one for each warpgroup

  struct Barrier {
    std::uint32_t expected;  // threads; 0 for all
    std::uint32_t warps, threads, votes;
  };
  struct BlockState {
    std::array<Barrier, kBarriers> barriers;
    std::uint32_t live_warps;
  };
  struct Member : Warp {
    std::uint32_t rank, index;  // of its block in the cluster, and of itself in the block
    Lanes cluster_arrived;      // in the phase that is not complete
  };

  void attach_checker();
  Turn run_rounds();
  void seat_warps();
  Turn go_on_in_lockstep();
  void adopt(unsigned stopped_warp);
  std::int32_t call_kernel(Block& block, Strand* strand);
  void run_warp(Member& warp);
  void handle_wait(Member& warp, Task& task);
  void handle_exit(Member& warp, Lanes exited);

  void count_warp(Member& warp, std::uint32_t id);
  void try_release_barrier(std::uint32_t rank, std::uint32_t id);
  void arrive_in_cluster(Member& warp, Lanes lanes);
  void try_release_cluster();
  void try_converge(Member& warp);

  unsigned number(const Member& warp) const { return static_cast<unsigned>(&warp - warps_.data()); }
  void tell_checker_of_waits();
  [[noreturn]] void report_deadlock();
  void break_deadlock();
  std::string describe_waits(std::span<const Member> warps);
  std::string describe_wait(const Member& warp, const Task& task) const;

  Grid* grid_ = nullptr;
  std::uint64_t prepared_for_ = 0;  // a grid's id
  Arena arena_;
  std::unique_ptr<check::TeamChecker> checker_;
  SpareFrames spares_;
  std::vector<BlockState> blocks_;
  std::vector<Member> warps_;
  std::uint32_t live_threads_ = 0, cluster_arrivals_ = 0;
  bool paused_ = false;
  bool polled_ = false, advanced_ = false;  // in this round, a strand has polled; one has done anything else
};

}  // namespace cuore::cpu::execution
