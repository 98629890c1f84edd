#include "check/cluster_checker.h"

#include <cstring>

#include "check/access.h"
#include "check/reporting/journal.h"

namespace cuore::check {
namespace {

using cpu::execution::kBarriers;
using Seconds = std::chrono::duration<double>;

constexpr std::size_t kMostDeferred = 1 << 13;
// An H100's. A grid that was sized for that GPU, or for the CPU device's fewer multiprocessors, fits.
constexpr std::uint64_t kGpuMultiprocessors = 132, kMultiprocessorWarps = 64,
                        kMultiprocessorShared = 228 << 10;

// These cover all launches, since one may be spinning on another: how many clusters are in a time slice, and
// when any last changed memory or had a thread exit.
std::atomic<int> working_clusters = 0;
std::atomic<std::chrono::steady_clock::time_point> last_progress_anywhere;

Operation describe(const cpu::execution::Grid& grid) {
  const Tables& tables = tables_of(grid.kernel);
  Operation launch;
  launch.notes = tables.notes;
  launch.sites.assign(tables.sites, tables.sites + tables.site_count);
  std::ranges::copy(grid.launch.grid, launch.grid.begin());
  std::ranges::copy(grid.launch.cluster, launch.cluster.begin());
  std::ranges::copy(grid.kernel.block, launch.block.begin());
  launch.block_warps = grid.block_warps;
  launch.cluster_warps = grid.block_warps * grid.cluster_blocks;
  launch.warps = std::min<std::uint64_t>(grid.cluster_count, kLastWarp) * launch.cluster_warps;
  if (const cpu::Descent* const descent = grid.launch.descent; descent && descent->lineage)
    launch.lineage = *static_cast<const Lineage*>(descent->lineage.get());
  return launch;
}

// Keeps one party for each site: the first thread there, which stands for them all.
void add_by_site(std::vector<Party>& parties, const Party& added) {
  const auto same =
      std::ranges::find(parties, site_of(added.epoch), [](const Party& each) { return site_of(each.epoch); });
  if (same == parties.end()) return parties.push_back(added);
  same->epoch = std::min(same->epoch, added.epoch);
  same->threads += added.threads;
}

}  // namespace

LaunchChecker::LaunchChecker(const cpu::execution::Grid& grid, const Options& options)
    : activity(describe(grid)),
      options(options),
      uses_flags(std::ranges::any_of(
          activity.operation().sites,
          [](const Site& site) { return site.releases() && !(site.flags & Site::kMbarrier); })),
      grid_(grid) {
  ++counts.launches;
  log_event("start");
}

LaunchChecker::~LaunchChecker() {
  const auto& fault = grid_.fault;
  if (fault && fault->kind == cpu::FaultKind::Cancelled) return;
  if (fault && fault->kind != cpu::FaultKind::Reported) log_fault(*fault, grid_.kernel.text);
  log_event("end");
}

bool LaunchChecker::has_room() {
  const std::uint64_t shared = std::uint64_t{grid_.kernel.shared_bytes} + grid_.launch.dynamic_shared_bytes;
  const std::uint64_t blocks =
      std::min<std::uint64_t>({cpu::kBlocksPerMultiprocessor, kMultiprocessorWarps / grid_.block_warps,
                               kMultiprocessorShared / std::max<std::uint64_t>(shared, 1)});
  const bool is_full = (resident_clusters + 1) * grid_.cluster_blocks > kGpuMultiprocessors * blocks;
  was_full = is_full && grid_.cluster_count * grid_.cluster_blocks > kGpuMultiprocessors * blocks;
  return !is_full;
}

std::unique_ptr<cpu::execution::ClusterObserver> LaunchChecker::observe(
    std::span<cpu::execution::Block> blocks) {
  return std::make_unique<ClusterChecker>(*this, blocks);
}

ClusterChecker::ClusterChecker(LaunchChecker& launch, std::span<Block> blocks)
    : launch_(launch),
      tables_(tables_of(blocks[0].owner->kernel)),
      blocks_(blocks),
      ordering_(launch.activity),
      first_shared_page_(reinterpret_cast<std::uintptr_t>(blocks[0].cluster_shared) / kPageBytes),
      block_pages_(blocks[0].shared_bytes / kPageBytes + 2),
      shared_pages_(blocks.size() * block_pages_),
      written_prefix_(tables_.variable_count),
      barriers_(blocks.size() * kBarriers),
      in_flight_(ordering_, shared_pages_.size() * kPageBytes / 4),
      locks_(operation(), launch.locked_accesses),
      values_(operation(), blocks[0].owner->kernel.local_bytes) {
  for (const Site& site : operation().sites) {
    const bool may_defer =
        (site.flags & (Site::kOwnLoad | Site::kProvenanceVaries | Site::kSpeculative)) == Site::kOwnLoad;
    is_worth_deferring_.push_back(may_defer && site.space != Space::Global &&
                                  is_worth_deferring_.size() < kLastSite);
  }
}

// The shadow of shared memory needs no clearing: a thread takes clusters in order, so old epochs are lower.
void ClusterChecker::begin(std::uint64_t cluster) {
  ordering_.begin(operation().first_warp + static_cast<std::uint32_t>(cluster) * operation().cluster_warps);
  ++launch_.resident_clusters;
  if (std::exchange(has_undefined_shared_, false))
    for (Page& page : shared_pages_) page.forget_undefined();
  for (Block& block : blocks_)
    std::memset(block.data + kUndefinedOffset, 0, (kMostElements + 1) * sizeof(Lanes));
  in_flight_.clear();
  locks_.clear();
  values_.clear();
  visits_.clear();
  arrivals_.assign(operation().cluster_warps, 0);
  waits_.assign(blocks_.size(), 0);
  cluster_phase_ = 0;
  has_sent_ = false;
  std::ranges::fill(written_prefix_, 0);
  for (Barrier& each : barriers_) each = {};
  cluster_gathered_ = cluster_completed_ = proxy_fenced_ = {};
  deferred_count_ = 0;
  may_defer_ = false;
  has_progressed_ = true;
}

// A block's shared memory ends with it, so it must have waited for every visit from another.
void ClusterChecker::end() {
  --launch_.resident_clusters;
  for (const auto& [key, visit] : visits_)
    if (waits_[key.first] <= visit.phase &&
        !ordering_.is_known_in_block(visit.epoch, static_cast<unsigned>(key.first)))
      report({"use-after-free", "exited", {&operation(), visit.epoch}},
             [&, location = visit.location] { return location; });
  last_progress_anywhere.store(std::chrono::steady_clock::now(), std::memory_order_relaxed);
  set_working(false);
}

Lanes ClusterChecker::event(Block& block, std::uint32_t index, unsigned warp_in_block, Lanes lanes) {
  const auto warp =
      blocks_.size() == 1
          ? warp_in_block
          : static_cast<unsigned>(&block - blocks_.data()) * operation().block_warps + warp_in_block;
  if (lanes == 0 || (may_defer_ && is_worth_deferring_[index] && try_to_defer(block, index, warp, lanes)))
    return lanes;
  return dispatch(block, index, warp, warp_in_block, lanes);
}

[[gnu::noinline]] Lanes ClusterChecker::dispatch(Block& block, std::uint32_t index, unsigned warp,
                                                 unsigned warp_in_block, Lanes lanes) {
  const Site& site = tables_.sites[index];
  switch (site.event) {
    case Event::Load:
    case Event::Store:
    case Event::Atomic:
    case Event::AtomicDone:
      lanes = Access(*this, block, index, warp, warp_in_block).run(lanes);
      if (values_.stored.any != 0) values_.stored = {};
      break;
    case Event::WarpSync:
      synchronize_lanes(block, index, warp, lanes);
      break;
    case Event::ClusterArrive:
      arrive_in_cluster(warp, lanes, site);
      break;
    case Event::ClusterWait:
      ordering_.acquire(warp, lanes, cluster_completed_);
      waits_[warp / operation().block_warps] = cluster_phase_;
      break;
    case Event::ProxyFence:
      proxy_fenced_.join(ordering_.release(warp, lanes));
      break;
    case Event::Undefine:
      values_.stored.elements[site.detail] |= lanes;
      values_.stored.any |= lanes;
      if (site.flags & Site::kComputed) values_.stored.computed |= lanes;
      if (site.flags & Site::kMayPad) values_.stored.padding |= lanes;
      break;
    case Event::Fence:
      ordering_.fence(warp, lanes, site);
      if (!locks_.are_held()) break;
      [[fallthrough]];
    default:
      for_each_lane(lanes, [&](unsigned lane) {
        lane_event(block, site, in_lane(ordering_.epoch(warp, index), lane), warp * cpu::kWarpSize + lane);
      });
  }
  return lanes;
}

void ClusterChecker::lane_event(const Block& block, const Site& site, Epoch epoch, unsigned thread) {
  const unsigned lane = lane_of(epoch);
  const std::uint32_t value = reinterpret_cast<const std::uint32_t*>(block.data)[lane];
  switch (site.event) {
    case Event::Fence:
      return locks_.fence(epoch, site);
    case Event::LockTaken:
      return locks_.take(epoch, block.addresses[lane], site);
    case Event::Commit:
      return in_flight_.commit(site.queue(), epoch);
    case Event::Await:
      return in_flight_.await(site.queue(), epoch, value);
    case Event::Shuffled: {
      const unsigned source = thread - lane + value % cpu::kWarpSize;
      return values_.set_origin(
          thread, values_.has_origin(source) ? values_.origin(source) : Values::Origin{epoch, {{}, value}});
    }
    case Event::Flaw: {
      static constexpr const char* kCauses[] = {"branch",   "address",    "operand",
                                                "division", "not-finite", "accumulator"};
      const auto flaw = static_cast<Flaw>(site.detail);
      if (flaw <= Flaw::Operand) return values_.report_use(kCauses[site.detail], thread, epoch);
      const char* const kind = flaw == Flaw::Division    ? "division-by-zero"
                               : flaw == Flaw::NotFinite ? "nan"
                                                         : "race";
      return report({kind, kCauses[site.detail], {&operation(), epoch}});
    }
    default:
      return;
  }
}

void ClusterChecker::synchronize_lanes(const Block& block, std::uint32_t site, unsigned warp, Lanes lanes) {
  const auto* const members = reinterpret_cast<const Lanes*>(block.data);
  while (lanes != 0) {
    const Lanes mask = members[first_lane(lanes)];
    Lanes group = 0;
    for (unsigned lane = 0; lane < cpu::kWarpSize; ++lane) group |= Lanes{members[lane] == mask} << lane;
    for_each_lane(group & lanes & ~mask, [&](unsigned lane) {
      report({"barrier", "mask", {&operation(), epoch_at(warp, 1u << lane, site)}},
             [&] { return Location{{}, mask}; });
    });
    ordering_.synchronize_lanes(warp, mask);
    lanes &= ~group;
  }
}

void ClusterChecker::barrier_reached(WaitingLanes who, std::uint32_t id, std::uint32_t expected) {
  const auto [warp, lanes, point] = who;
  Barrier& state = barrier(warp, id);
  const Epoch own = epoch_at(warp, lanes, tables_.waits[point]);
  if (expected != 0) {
    state.gathered.join(ordering_.release(warp, lanes));
    state.pending.join(ordering_.pending_of(warp, lanes));
  }
  // Warps may meet at a counted barrier from different places; that is what it is for.
  if (!state.first_arrival || (expected != 0 && warp_of(*state.first_arrival) != warp_of(own)))
    state.first_arrival = own;
  const Epoch first = *state.first_arrival;
  if (site_of(first) != site_of(own) &&
      (operation().site(first).flags & operation().site(own).flags & Site::kAligned))
    report({"barrier",
            "divergent",
            {&operation(), site_of(own) < site_of(first) ? own : first},
            {&operation(), site_of(own) < site_of(first) ? first : own}});
}

void ClusterChecker::barrier_left(unsigned warp, Lanes lanes, std::uint32_t id) {
  ordering_.acquire(warp, lanes, barrier(warp, id).gathered);
  ordering_.share(warp, lanes, barrier(warp, id).pending);
}

void ClusterChecker::barrier_completed(unsigned rank, std::uint32_t id, std::uint32_t expected) {
  barriers_[rank * kBarriers + id] = {};
  locks_.clear();  // Other threads may make the fences of a section that has a barrier.
  if (expected != 0) return;
  ordering_.synchronize_block(rank);
  if (ordering_.restart_clocks()) restart_clocks();
  deferred_count_ = 0;
  may_defer_ = blocks_.size() == 1;
}

void ClusterChecker::restart_clocks() {
  const auto reset = [&](Page& page) {
    page.reset_clocks(epoch_of(ordering_.serial(0)), epoch_of(operation().block_warps));
  };
  for_each_global_page(reset);
  std::ranges::for_each(shared_pages_, reset);
  in_flight_.clear();
}

// A relaxed arrival publishes only what a fence has released before it.
void ClusterChecker::arrive_in_cluster(unsigned warp, Lanes lanes, const Site& site) {
  arrivals_[warp] = cluster_phase_ + 1;
  cluster_gathered_.join(
      site.releases() ? ordering_.release(warp, lanes)
                      : ordering_.pending_of(warp, lanes)
                            .fenced[static_cast<int>(blocks_.size() > 1 ? Scope::Cluster : Scope::Block)]);
}

void ClusterChecker::cluster_barrier_completed() {
  cluster_completed_ = cluster_gathered_;
  ++cluster_phase_;
}

void ClusterChecker::note_shared_access(std::uintptr_t address, Epoch epoch,
                                        const std::function<Location()>& locate) {
  const unsigned warp = warp_of(epoch) - ordering_.serial(0), own = warp / operation().block_warps;
  const std::size_t rank = shared_page_index(address) / block_pages_;
  if (rank == own) return;
  if (waits_[own] == 0) report({"race", "unstarted", {&operation(), epoch}}, locate);
  visits_[{rank, warp}] = {epoch, std::max(cluster_phase_, arrivals_[warp]), locate()};
}

// A launch is a release that the whole child acquires.
std::shared_ptr<const void> ClusterChecker::child_launched(Block& block, unsigned warp_in_block,
                                                           unsigned lane) {
  const unsigned warp =
      static_cast<unsigned>(&block - blocks_.data()) * operation().block_warps + warp_in_block;
  Lineage lineage{operation().lineage.ancestors, ordering_.release(warp, 1u << lane)};
  lineage.ancestors.push_back(operation().first_warp);
  return std::make_shared<const Lineage>(std::move(lineage));
}

void ClusterChecker::set_working(bool working) {
  if (std::exchange(is_working_, working) != working) working_clusters += working ? 1 : -1;
}

bool ClusterChecker::suspended() {
  const Time now = std::chrono::steady_clock::now();
  if (std::exchange(has_progressed_, false)) {
    last_progress_anywhere.store(last_progress_ = now, std::memory_order_relaxed);
    const std::lock_guard lock(launch_.mutex);
    launch_.stuck.erase(ordering_.serial(0));
  }
  set_working(false);
  return Seconds(now - last_progress_).count() > launch_.options.patience_seconds / 2;
}

bool ClusterChecker::stalled(std::span<const WaitingLanes> waits, bool is_deadlock) {
  std::vector<Party> parties;
  for (const auto& [warp, lanes, point] : waits)
    add_by_site(parties, {&operation(), epoch_at(warp, lanes, tables_.waits[point]),
                          cpu::execution::lane_count(lanes)});
  if (!is_deadlock) {
    const std::lock_guard lock(launch_.mutex);
    launch_.stuck[ordering_.serial(0)] = std::exchange(parties, {});
    const Seconds quiet =
        std::chrono::steady_clock::now() - last_progress_anywhere.load(std::memory_order_relaxed);
    if (working_clusters != 0 || quiet.count() <= launch_.options.patience_seconds) return false;
    // One finding speaks for all the clusters that spin, so other threads that get here report nothing.
    if (std::exchange(launch_.has_reported_livelock, true)) return true;
    for (const auto& [_, theirs] : launch_.stuck)
      for (const Party& party : theirs) add_by_site(parties, party);
  }
  if (!parties.empty())
    report({"deadlock",
            is_deadlock        ? "wait"
            : launch_.was_full ? "resident"
                               : "spin",
            parties[0],
            {},
            std::span(parties).subspan(1)});
  return true;
}

// A variable that was all written before the last barrier is fit to be read by anyone.
bool ClusterChecker::try_to_defer(const Block& block, std::uint32_t index, unsigned warp, Lanes lanes) {
  const Site& site = tables_.sites[index];
  const std::uint64_t which =
      (*reinterpret_cast<const std::uint64_t*>(block.data + kProvenanceOffset) - kVariableTag) >> 32;
  if (which >= tables_.variable_count || tables_.variables[which].space != Space::Shared) return false;
  const Variable& variable = tables_.variables[which];
  const std::uintptr_t begin = reinterpret_cast<std::uintptr_t>(block.shared) + variable.offset;
  const std::uint32_t size = variable.size != 0 ? variable.size : block.dynamic_shared_bytes;
  const Range range{begin, begin + size};
  if (has_undefined_shared_ || locks_.are_held() || size < site.size ||
      (written_prefix_[which] < size && !is_all_written(which, range)))
    return false;
  if (which < 32 && in_flight_.is_empty()) defined_variables() |= 1u << which;
  if (deferred_count_ == deferred_.size()) {
    if (deferred_count_ == kMostDeferred) return false;
    deferred_.resize(std::max<std::size_t>(2 * deferred_count_, 64));
  }
  DeferredRead& read = deferred_[deferred_count_];
  if (survey_and_narrow(read.offsets.data(), block.addresses, site.size, range,
                        first_shared_page_ * kPageBytes) &
      lanes)
    return false;
  for (Lanes left = in_flight_.is_empty() ? 0 : lanes; left != 0; left &= left - 1)
    if (in_flight_.may_be_written(read.offsets[first_lane(left)] / 4, (site.size + 3u) / 4)) return false;
  read.epoch = ordering_.epoch(warp, index);
  read.lanes = lanes;
  ++deferred_count_;
  return true;
}

bool ClusterChecker::is_all_written(std::size_t variable, Range range) {
  const Epoch floor = epoch_of(ordering_.serial(0));
  std::uintptr_t address = range.begin + written_prefix_[variable];
  while (address < range.end) {
    const Page& page = shared_page(address);
    const Epoch* const first = page.plane(Page::kWriter) + page.cell(address);
    const std::uintptr_t last = std::min(range.end - 1, address | (kPageBytes - 1));
    const Epoch* const end = page.plane(Page::kWriter) + page.cell(last) + 1;
    const Epoch* const unwritten = std::find_if(first, end, [&](Epoch epoch) { return epoch < floor; });
    if (unwritten == first) break;
    address = ((address >> page.shift()) + static_cast<std::size_t>(unwritten - first)) << page.shift();
  }
  written_prefix_[variable] = static_cast<std::uint32_t>(address - range.begin);
  return address >= range.end;
}

void ClusterChecker::enter_deferred_reads() {
  may_defer_ = false;
  for (const DeferredRead& read : std::span(deferred_).first(std::exchange(deferred_count_, 0))) {
    is_worth_deferring_[site_of(read.epoch)] = false;
    Access::enter(*this, read.epoch, read.lanes, read.offsets);
  }
}

}  // namespace cuore::check
