// The checker, as the executor sees it: one object for a launch, and one for each resident block or cluster.
#pragma once

#include <chrono>
#include <deque>
#include <mutex>
#include <optional>

#include "check/bounds.h"
#include "check/findings.h"
#include "check/ordering.h"

namespace cuore::check {

class LaunchChecker {
 public:
  explicit LaunchChecker(const cpu::execution::Grid& grid);

  const Activity activity;
  const Options options;

  // Who waits where, in each team that has been stuck for a while.
  std::mutex mutex;
  std::map<std::uint32_t, std::vector<Party>> stuck;
};

// Warps are counted through the team, and `point` is a resume point of the kernel.
class TeamChecker {
 public:
  using Block = cpu::execution::Block;
  static constexpr unsigned kBarriers = 32;  // no fewer than the executor has

  TeamChecker(LaunchChecker& launch, std::span<Block> blocks);
  ~TeamChecker() { set_working(false); }

  void begin(std::uint64_t team);
  // Ends the team, or its part in a grid that has failed.
  void end();
  // Serves a call from checked code; tables.h has the contract.
  Lanes handle(Block& block, std::uint32_t site, unsigned warp_in_block, Lanes lanes);

  // `expected` is the barrier's count of threads, or 0 for the whole block.
  void arrive(unsigned warp, Lanes lanes, std::uint32_t id, std::uint32_t expected, std::uint32_t point);
  void leave(unsigned warp, Lanes lanes, std::uint32_t id);
  void complete(unsigned rank, std::uint32_t id, std::uint32_t expected);
  void arrive_in_cluster(unsigned warp, Lanes lanes);
  void complete_in_cluster();

  // Brackets each turn that may end with threads still spinning. `rest` says whether this team has long done
  // nothing but spin; the executor then names its waits, and asks whether the same goes for all others.
  void wake() { set_working(true); }
  void note_progress() { has_progressed_ = true; }
  bool rest();
  void note_wait(unsigned warp, Lanes lanes, std::uint32_t point);
  bool is_everyone_stuck();
  void report_deadlock();

 private:
  friend class Access;
  using Time = std::chrono::steady_clock::time_point;

  struct Barrier {
    Knowledge gathered;
    std::optional<Stamp> first_arrival;
  };

  const Operation& operation() const { return launch_.activity.operation(); }
  Stamp stamp_at(unsigned warp, Lanes lanes, std::uint32_t site) const {
    return in_lane(ordering_.stamp(warp, site), first_lane(lanes));
  }
  Barrier& barrier(unsigned warp, std::uint32_t id) {
    return barriers_[warp / operation().block_warps * kBarriers + id];
  }
  Page& shared_page(std::uintptr_t address) {
    const std::size_t index = address / kPageBytes - first_shared_page_,
                      stride = blocks_[0].shared_stride / kPageBytes;
    return shared_pages_[blocks_.size() == 1 ? index : index / stride * block_pages_ + index % stride];
  }
  void synchronize_lanes(const Block& block, std::uint32_t site, unsigned warp, Lanes lanes);
  Lanes dispatch(Block& block, std::uint32_t site, unsigned warp, unsigned warp_in_block, Lanes lanes);
  void set_working(bool working);

  // Reads of shared memory that have not been entered in its shadow. Most never are: only a write before the
  // next block barrier can race with them.
  struct DeferredRead {
    std::array<std::uint32_t, cpu::kWarpSize> offsets;
    Stamp stamp;
    Lanes lanes;
  };
  bool try_to_defer(const Block& block, std::uint32_t site, unsigned warp, Lanes lanes);
  bool is_all_written(std::size_t variable, Range range);
  void enter_deferred_reads();

  LaunchChecker& launch_;
  const Tables& tables_;
  const std::span<Block> blocks_;
  Ordering ordering_;
  Bounds bounds_;

  const std::uintptr_t first_shared_page_;
  const std::size_t block_pages_;
  std::vector<Page> shared_pages_;
  std::vector<std::uint32_t> written_prefix_;  // of each shared variable, in bytes
  std::vector<DeferredRead> deferred_;
  std::size_t deferred_count_ = 0;
  std::vector<std::uint8_t>
      is_worth_deferring_;  // by site: until one of its reads had to be entered after all
  bool may_defer_ = false;  // nothing has written shared memory since the last block barrier

  std::vector<Barrier> barriers_;
  Knowledge cluster_gathered_, cluster_completed_;

  alignas(64) std::byte before_atomic_[cpu::kWarpSize * 32];
  bool is_working_ = false, has_progressed_ = false;
  Time last_progress_{};
  std::vector<Party> waits_;
};

}  // namespace cuore::check
