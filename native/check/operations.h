// Launches and copies, remembered for as long as their stamps can matter.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <vector>

#include "check/shadow.h"
#include "check/tables.h"

namespace cuore::check {

using Dim3 = std::array<std::uint32_t, 3>;

// It outlives the kernel's code. Its warps are numbered block by block, and its blocks cluster by cluster.
struct Operation {
  std::string notes;
  std::vector<Site> sites;
  Dim3 grid{1, 1, 1}, cluster{1, 1, 1}, block{1, 1, 1};
  std::uint32_t block_warps = 1, team_warps = 1;
  std::uint64_t warps = 1;

  std::size_t identity = 0;  // the same for all launches of one kernel
  Ticket ticket;
  std::uint32_t first_warp = 0;

  bool owns(Stamp stamp) const { return warp_of(stamp) - first_warp < warps; }
  const Site& site(Stamp stamp) const;
  // The first warp of the scope that holds `warp`.
  std::uint32_t leader(std::uint32_t warp, Scope scope) const;
};

// An operation while it runs.
class Activity {
 public:
  explicit Activity(Operation described);
  Activity(const Activity&) = delete;
  ~Activity();

  const Operation& operation() const { return *own_; }
  // Every stamp below this is of an operation that the streams order before this one.
  Stamp floor() const { return floor_; }
  bool follows(Stamp stamp) const { return stamp < floor_ || (!own_->owns(stamp) && !rival(stamp)); }
  // The operation that made a stamp, unless the streams order it before this one.
  const Operation* rival(Stamp stamp) const;

 private:
  std::shared_ptr<const Operation> own_;
  std::vector<std::shared_ptr<const Operation>> earlier_rivals_;
  Stamp floor_;
};

// Runs `work` while the shadow is sure not to be dropped.
void with_shadow(const std::function<void()>& work);
// Drops the shadow, now or when the running operations have ended.
void forget_operations();

}  // namespace cuore::check
