#include "check/team_checker.h"

#include <cstring>

#include "check/access.h"

namespace cuore::check {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr std::size_t kMostDeferred = 1 << 13;

// Over all launches, since one may be waiting for another: the teams that are in a turn which has not yet
// proved to be mere spinning, and when any last got something done.
std::atomic<int> working_teams = 0;
std::atomic<std::chrono::steady_clock::time_point> last_progress_anywhere;

Operation describe(const cpu::execution::Grid& grid) {
  const Tables& tables = *grid.kernel.checks;
  Operation launch;
  launch.notes = tables.notes;
  launch.sites.assign(tables.sites, tables.sites + tables.site_count);
  std::ranges::copy(grid.launch.grid, launch.grid.begin());
  std::ranges::copy(grid.launch.cluster, launch.cluster.begin());
  std::ranges::copy(grid.kernel.block, launch.block.begin());
  launch.block_warps = grid.block_warps;
  launch.team_warps = grid.block_warps * grid.team_blocks;
  launch.warps = std::min<std::uint64_t>(grid.team_count, kLastWarp) * launch.team_warps;
  return launch;
}

}  // namespace

LaunchChecker::LaunchChecker(const cpu::execution::Grid& grid)
    : activity(describe(grid)), options(check::options()) {}

TeamChecker::TeamChecker(LaunchChecker& launch, std::span<Block> blocks)
    : launch_(launch),
      tables_(*blocks[0].owner->kernel.checks),
      blocks_(blocks),
      ordering_(launch.activity),
      first_shared_page_(reinterpret_cast<std::uintptr_t>(blocks[0].cluster_shared) / kPageBytes),
      block_pages_(blocks[0].shared_bytes / kPageBytes + 2),
      shared_pages_(blocks.size() * block_pages_),
      written_prefix_(tables_.variable_count),
      barriers_(blocks.size() * kBarriers) {
  for (const Site& site : operation().sites) {
    const bool may_defer = (site.flags & (Site::kOwnLoad | Site::kOriginVaries)) == Site::kOwnLoad;
    is_worth_deferring_.push_back(may_defer && site.space != Space::Global &&
                                  is_worth_deferring_.size() < kLastSite);
  }
}

// The shadow of shared memory needs no clearing: a thread takes teams in order, so old stamps are lower.
void TeamChecker::begin(std::uint64_t team) {
  ordering_.begin(operation().first_warp + static_cast<std::uint32_t>(team) * operation().team_warps);
  for (Page& page : shared_pages_) page.mailboxes.clear();
  std::ranges::fill(written_prefix_, 0);
  for (Barrier& each : barriers_) each = {};
  cluster_gathered_ = cluster_completed_ = {};
  deferred_count_ = 0;
  may_defer_ = false;
  has_progressed_ = true;
}

void TeamChecker::end() {
  last_progress_anywhere.store(std::chrono::steady_clock::now(), std::memory_order_relaxed);
  set_working(false);
}

Lanes TeamChecker::handle(Block& block, std::uint32_t index, unsigned warp_in_block, Lanes lanes) {
  const auto warp =
      blocks_.size() == 1
          ? warp_in_block
          : static_cast<unsigned>(&block - blocks_.data()) * operation().block_warps + warp_in_block;
  if (lanes == 0 || (may_defer_ && is_worth_deferring_[index] && try_to_defer(block, index, warp, lanes)))
    return lanes;
  return dispatch(block, index, warp, warp_in_block, lanes);
}

[[gnu::noinline]] Lanes TeamChecker::dispatch(Block& block, std::uint32_t index, unsigned warp,
                                              unsigned warp_in_block, Lanes lanes) {
  const Site& site = tables_.sites[index];
  switch (site.event) {
    case Event::Fence:
      ordering_.fence(warp, lanes, site);
      break;
    case Event::WarpSync:
      synchronize_lanes(block, index, warp, lanes);
      break;
    case Event::ClusterWait:
      ordering_.acquire(warp, lanes, cluster_completed_);
      break;
    case Event::Wait:
      break;
    default:
      return Access(*this, block, index, warp, warp_in_block).run(lanes);
  }
  return lanes;
}

void TeamChecker::synchronize_lanes(const Block& block, std::uint32_t site, unsigned warp, Lanes lanes) {
  const auto* const members = reinterpret_cast<const Lanes*>(block.data);
  while (lanes != 0) {
    const Lanes mask = members[first_lane(lanes)];
    Lanes group = 0;
    for (unsigned lane = 0; lane < cpu::kWarpSize; ++lane) group |= Lanes{members[lane] == mask} << lane;
    for_each_lane(group & lanes & ~mask, [&](unsigned lane) {
      report({"barrier", "mask", {&operation(), stamp_at(warp, 1u << lane, site)}},
             [&] { return Location{{}, mask}; });
    });
    ordering_.synchronize_lanes(warp, mask);
    lanes &= ~group;
  }
}

void TeamChecker::arrive(unsigned warp, Lanes lanes, std::uint32_t id, std::uint32_t expected,
                         std::uint32_t point) {
  Barrier& state = barrier(warp, id);
  const Stamp own = stamp_at(warp, lanes, tables_.waits[point]);
  if (expected != 0) state.gathered.join(ordering_.release(warp, lanes));
  // Warps may meet at a counted barrier from different places; that is what it is for.
  if (!state.first_arrival || (expected != 0 && warp_of(*state.first_arrival) != warp_of(own)))
    state.first_arrival = own;
  const Stamp first = *state.first_arrival;
  if (site_of(first) != site_of(own) &&
      (operation().site(first).flags & operation().site(own).flags & Site::kAligned))
    report({"barrier",
            "divergent",
            {&operation(), site_of(own) < site_of(first) ? own : first},
            {&operation(), site_of(own) < site_of(first) ? first : own}});
}

void TeamChecker::leave(unsigned warp, Lanes lanes, std::uint32_t id) {
  ordering_.acquire(warp, lanes, barrier(warp, id).gathered);
}

void TeamChecker::complete(unsigned rank, std::uint32_t id, std::uint32_t expected) {
  barriers_[rank * kBarriers + id] = {};
  if (expected != 0) return;
  ordering_.synchronize_block(rank);
  deferred_count_ = 0;
  may_defer_ = blocks_.size() == 1;
}

void TeamChecker::arrive_in_cluster(unsigned warp, Lanes lanes) {
  cluster_gathered_.join(ordering_.release(warp, lanes));
}
void TeamChecker::complete_in_cluster() { cluster_completed_ = cluster_gathered_; }

void TeamChecker::set_working(bool working) {
  if (std::exchange(is_working_, working) != working) working_teams += working ? 1 : -1;
}

bool TeamChecker::rest() {
  const Time now = std::chrono::steady_clock::now();
  if (std::exchange(has_progressed_, false)) {
    last_progress_anywhere.store(last_progress_ = now, std::memory_order_relaxed);
    const std::lock_guard lock(launch_.mutex);
    launch_.stuck.erase(ordering_.serial(0));
  }
  set_working(false);
  return Seconds(now - last_progress_).count() > launch_.options.patience_seconds / 2;
}

void TeamChecker::note_wait(unsigned warp, Lanes lanes, std::uint32_t point) {
  const Stamp stamp = stamp_at(warp, lanes, tables_.waits[point]);
  const auto same =
      std::ranges::find(waits_, site_of(stamp), [](const Party& party) { return site_of(party.stamp); });
  if (same == waits_.end()) return waits_.push_back({&operation(), stamp, cpu::execution::lane_count(lanes)});
  same->stamp = std::min(same->stamp, stamp);
  same->threads += cpu::execution::lane_count(lanes);
}

bool TeamChecker::is_everyone_stuck() {
  const std::lock_guard lock(launch_.mutex);
  launch_.stuck[ordering_.serial(0)] = std::exchange(waits_, {});
  const Seconds quiet =
      std::chrono::steady_clock::now() - last_progress_anywhere.load(std::memory_order_relaxed);
  return working_teams == 0 && quiet.count() > launch_.options.patience_seconds;
}

// Without waits of its own, as after `is_everyone_stuck`, it speaks for all the teams that spin.
void TeamChecker::report_deadlock() {
  const bool spins = waits_.empty();
  if (spins) {
    const std::lock_guard lock(launch_.mutex);
    for (const auto& [_, waits] : std::exchange(launch_.stuck, {})) {
      for (const Party& wait : waits) {
        const auto same =
            std::ranges::find(waits_, site_of(wait.stamp), [](const Party& p) { return site_of(p.stamp); });
        if (same == waits_.end())
          waits_.push_back(wait);
        else
          same->threads += wait.threads;
      }
    }
  }
  if (!waits_.empty())
    report({"deadlock", spins ? "spin" : "wait", waits_[0], {}, std::span(waits_).subspan(1)});
  waits_.clear();
}

// A variable that was all written before the last barrier is fit to be read by anyone.
bool TeamChecker::try_to_defer(const Block& block, std::uint32_t index, unsigned warp, Lanes lanes) {
  const Site& site = tables_.sites[index];
  const std::uint64_t which =
      (*reinterpret_cast<const std::uint64_t*>(block.data + kOriginsOffset) - kVariableTag) >> 32;
  if (which >= tables_.variable_count || tables_.variables[which].space != Space::Shared) return false;
  const Variable& variable = tables_.variables[which];
  const std::uintptr_t begin = reinterpret_cast<std::uintptr_t>(block.shared) + variable.offset;
  const std::uint32_t size = variable.size != 0 ? variable.size : block.dynamic_shared_bytes;
  const Range range{begin, begin + size};
  if (size < site.size || (written_prefix_[which] < size && !is_all_written(which, range))) return false;
  if (deferred_count_ == deferred_.size()) {
    if (deferred_count_ == kMostDeferred) return false;
    deferred_.resize(std::max<std::size_t>(2 * deferred_count_, 64));
  }
  DeferredRead& read = deferred_[deferred_count_];
  if (survey_and_narrow(read.offsets.data(), block.addresses, site.size, range,
                        first_shared_page_ * kPageBytes) &
      lanes)
    return false;
  read.stamp = ordering_.stamp(warp, index);
  read.lanes = lanes;
  ++deferred_count_;
  return true;
}

bool TeamChecker::is_all_written(std::size_t variable, Range range) {
  const Stamp floor = stamp_of(ordering_.serial(0));
  std::uintptr_t address = range.begin + written_prefix_[variable];
  while (address < range.end) {
    const Page& page = shared_page(address);
    const Stamp* const first = page.plane(Page::kWriter) + page.cell(address);
    const std::uintptr_t last = std::min(range.end - 1, address | (kPageBytes - 1));
    const Stamp* const end = page.plane(Page::kWriter) + page.cell(last) + 1;
    const Stamp* const unwritten = std::find_if(first, end, [&](Stamp stamp) { return stamp < floor; });
    if (unwritten == first) break;
    address = ((address >> page.shift()) + static_cast<std::size_t>(unwritten - first)) << page.shift();
  }
  written_prefix_[variable] = static_cast<std::uint32_t>(address - range.begin);
  return address >= range.end;
}

void TeamChecker::enter_deferred_reads() {
  may_defer_ = false;
  for (const DeferredRead& read : std::span(deferred_).first(std::exchange(deferred_count_, 0))) {
    is_worth_deferring_[site_of(read.stamp)] = false;
    Access::enter(*this, read.stamp, read.lanes, read.offsets);
  }
}

}  // namespace cuore::check
