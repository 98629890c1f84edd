// One thread's part in a grid: which teams it takes, and when it lets a waiting team have company.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/device_printf.h"
#include "cpu/grid.h"
#include "cpu/team.h"
#include "cpu/thread_state.h"
#include "cpu/workers.h"

namespace cuore::cpu::execution {

class Runner {
 public:
  // The calling thread's. It keeps its memory from launch to launch.
  static Runner& current();

  // Runs teams until none is left. Offers `job` to the workers if the grid turns out to be worth their
  // waking, and then waits for them.
  void lead(Grid& grid, SharedJob& job);
  // Runs teams until none is left (false) or another grid wants workers too (true).
  bool help(Grid& grid);

 private:
  using Clock = std::chrono::steady_clock;

  // What a team of a kernel has lately cost. Only a hint: a stale or mistaken one costs time once.
  struct Cost {
    const KernelImage* kernel;
    double seconds;
  };

  // This thread's time with one grid.
  struct Shift {
    Grid* grid;
    SharedJob* job;  // null on a worker
    bool shared;     // other threads have been asked in
    std::uint64_t offers_seen;
    std::uint64_t next = 0, end = 0;  // claimed and not started
    std::uint64_t claimed = 0;
    Clock::time_point began{};
  };

  void work();
  void run_chunks();
  bool claim(std::uint64_t teams);
  std::uint64_t next_chunk_size(std::uint64_t last, Clock::duration took) const;
  void share();
  void share_if_slow(Clock::time_point now);
  void start_teams();
  void run_gang();
  void run_residents();
  Team::Turn give_turns();
  bool admit(Team::Turn state, Clock::duration waited);
  void trim();

  Shield shield_;
  NativeStack stack_;
  LineBuffer output_;
  Host host_{shield_, output_};
  Shift shift_{};
  std::vector<std::unique_ptr<Team>> teams_;  // the resident ones first, oldest first
  std::size_t resident_ = 0;
  std::array<Cost, 61> costs_{};
};

}  // namespace cuore::cpu::execution
