#include "cpu/runner.h"

#include <algorithm>
#include <span>
#include <thread>

namespace cuore::cpu::execution {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

// A shorter grid is over before a worker has woken.
constexpr auto kWorthSharing = 20us;
// A small checked grid stays on one thread, so that its findings are the same on every run.
constexpr auto kWorthSharingChecked = 10000us;
// Long enough to hide the claim and to stream memory; short enough that threads finish together.
constexpr auto kChunkTime = 100us;
// How long teams wait for another thread's, before this one takes more: up to its share of the grid, and
// beyond.
constexpr auto kShortPatience = 20us, kLongPatience = 2000us;
constexpr auto kFirstYield = 2us, kRarestYield = 1000us;

// For each thread, so that the earliest unfinished blocks can be resident whatever the others hold.
constexpr std::size_t kResidentLimit = kMultiprocessors * kBlocksPerMultiprocessor;
// A gang has enough threads to touch several pages in each stride, if its memory then stays in the cache.
constexpr std::size_t kGangThreads = 4096, kGangTeams = 64, kGangBytes = 256 << 10;
constexpr std::size_t kKeptBytes = 64 << 20;
// For the scheduler, the services and the C library under them.
constexpr std::size_t kOwnStackBytes = 128 << 10;

}  // namespace

Runner& Runner::current() {
  thread_local const auto runner = std::make_unique<Runner>();
  return *runner;
}

void Runner::lead(Grid& grid, SharedJob& job) {
  shift_ = {.grid = &grid, .job = &job, .shared = false, .offers_seen = 0};
  Cost& cost = costs_[reinterpret_cast<std::uintptr_t>(&grid.kernel) % costs_.size()];
  const bool known = cost.kernel == &grid.kernel;
  const bool is_long = !known || Seconds(cost.seconds * static_cast<double>(grid.team_count)) > kWorthSharing;
  if (is_long && !grid.checker) share();
  shift_.began = Clock::now();  // Counting the wake would make a tiny grid look worth the next one.
  work();
  if (shift_.claimed != 0) {
    // It falls slowly, since a kernel that is sometimes heavy loses more by running alone than by a needless
    // wake.
    const double seconds = Seconds(Clock::now() - shift_.began).count() / static_cast<double>(shift_.claimed);
    cost = {&grid.kernel, std::max(seconds, known ? cost.seconds / 2 : 0)};
  }
  if (shift_.shared) withdraw_job(job);
}

bool Runner::help(Grid& grid) {
  shift_ = {.grid = &grid, .job = nullptr, .shared = true, .offers_seen = offer_count()};
  shift_.began = Clock::now();
  work();
  return !grid.failed && grid.next_team.load(std::memory_order_relaxed) < grid.team_count;
}

void Runner::work() {
  Grid& grid = *shift_.grid;
  const auto run = [](void* self) noexcept {
    Runner& runner = *static_cast<Runner*>(self);
    const DefaultFloatMode mode;
    runner.shift_.grid->attempt([&] { runner.run_chunks(); });
  };
  shield_.watch(grid.failed, grid.cancelled);
  grid.attempt([&] { stack_.call(grid.kernel.stack_bytes + kOwnStackBytes, run, this); });
  shield_.unwatch();
  output_.flush();
  resident_ = 0;
  if (grid.checker)
    for (const auto& team : teams_) team->drop_checker();
  trim();
}

void Runner::run_chunks() {
  std::uint64_t size = thread_count() == 1 ? shift_.grid->team_count : 1;
  for (auto before = shift_.began; claim(size);) {
    while (shift_.next < shift_.end) {
      start_teams();
      if (resident_ != 0 && teams_[0]->is_paused()) run_gang();
      if (resident_ != 0) run_residents();
    }
    if (shift_.end == shift_.grid->team_count || (!shift_.job && offer_count() != shift_.offers_seen)) return;
    const auto now = Clock::now();
    share_if_slow(now);
    size = next_chunk_size(size, now - before);
    before = now;
  }
}

bool Runner::claim(std::uint64_t teams) {
  Grid& grid = *shift_.grid;
  if (grid.next_team.load(std::memory_order_relaxed) >= grid.team_count) return false;
  const std::uint64_t first = grid.next_team.fetch_add(teams, std::memory_order_relaxed);
  if (first >= grid.team_count) return false;
  shift_.next = first;
  shift_.end = std::min(first + teams, grid.team_count);
  shift_.claimed += shift_.end - first;
  return true;
}

std::uint64_t Runner::next_chunk_size(std::uint64_t last, Clock::duration took) const {
  const Grid& grid = *shift_.grid;
  // Where teams wait for their predecessors, a chunk would make the next thread wait for all of it.
  if (grid.teams_wait.load(std::memory_order_relaxed)) return 1;
  const double growth = std::min(4.0, Seconds(kChunkTime) / Seconds(took + 1ns));
  auto size = static_cast<std::uint64_t>(static_cast<double>(last) * growth);
  // Later blocks may be far heavier than those measured, so enough is always left for the others.
  if (shift_.shared) size = std::min(size, (grid.team_count - shift_.end) / (4 * thread_count()));
  return std::max<std::uint64_t>(size, 1);
}

void Runner::share() {
  const Grid& grid = *shift_.grid;
  // This thread takes the next team itself.
  const std::uint64_t threads = std::min<std::uint64_t>(thread_count(), grid.team_count - shift_.end);
  if (threads < 2) return;
  offer_job(*shift_.job, static_cast<unsigned>(threads - 1));
  shift_.shared = true;
}

void Runner::share_if_slow(Clock::time_point now) {
  if (!shift_.shared && now - shift_.began > (shift_.grid->checker ? kWorthSharingChecked : kWorthSharing))
    share();
}

// Makes at most one more team resident.
void Runner::start_teams() {
  if (resident_ == teams_.size()) teams_.push_back(std::make_unique<Team>());
  resident_ += teams_[resident_]->start(*shift_.grid, host_, shift_.next, shift_.end);
}

// Has a paused team and those after it take turns, so that together they move through memory in long runs.
// Returns early if one of them comes to wait for something.
void Runner::run_gang() {
  const Grid& grid = *shift_.grid;
  const std::size_t team_bytes = grid.kernel.shared_bytes + grid.launch.dynamic_shared_bytes +
                                 std::size_t{grid.block_warps} * grid.kernel.frame_bytes +
                                 std::size_t{grid.block_threads} * grid.kernel.local_bytes;
  const std::uint64_t unclaimed = grid.team_count - std::min(grid.team_count, grid.next_team.load());
  const std::size_t size = std::min({kGangThreads / grid.block_threads, kGangTeams, kGangBytes / team_bytes,
                                     1 + (shift_.end - shift_.next) + unclaimed / thread_count()});
  for (std::size_t started = 1; started < size && teams_[resident_ - 1]->is_paused(); ++started) {
    if (shift_.next == shift_.end && !claim(size - started)) break;
    start_teams();
  }
  while (resident_ != 0 && std::ranges::all_of(std::span(teams_).first(resident_), &Team::is_paused)) {
    give_turns();
    if (!shift_.shared && thread_count() > 1) share_if_slow(Clock::now());
  }
}

// Runs the resident teams to their end. What they poll for may be up to a team that has not started.
void Runner::run_residents() {
  Team::Turn state = give_turns();
  if (resident_ == 0) return;
  shift_.grid->teams_wait.store(true, std::memory_order_relaxed);
  auto waiting_since = Clock::now(), idle_since = waiting_since;
  Clock::duration yield_after = kFirstYield;
  for (; resident_ != 0; state = give_turns()) {
    const auto now = Clock::now();
    share_if_slow(now);
    const std::size_t before = resident_;
    const bool admitted = state != Team::Turn::Finished && admit(state, now - waiting_since);
    if (state == Team::Turn::Finished || resident_ != before) waiting_since = now;
    if (admitted || state != Team::Turn::Idle) {
      idle_since = now;
      yield_after = kFirstYield;
    } else if (now - idle_since > yield_after) {
      // Ever more rarely, and never a sleep: a loop that polls may be doing useful work as well.
      std::this_thread::yield();
      idle_since = Clock::now();
      yield_after = std::min<Clock::duration>(2 * yield_after, kRarestYield);
    }
  }
}

// Returns the liveliest of the outcomes.
Team::Turn Runner::give_turns() {
  Team::Turn liveliest = Team::Turn::Idle;
  std::size_t kept = 0;
  for (std::size_t index = 0; index < resident_; ++index) {
    const Team::Turn turn = teams_[index]->take_turn();
    liveliest = std::min(liveliest, turn);
    if (turn != Team::Turn::Finished) std::swap(teams_[kept++], teams_[index]);
  }
  resident_ = kept;
  return liveliest;
}

// Starts up to as many teams again as are resident, so that filling the device takes few rounds. A team stays
// on its thread, so this one holds back where another may yet take a part.
bool Runner::admit(Team::Turn state, Clock::duration waited) {
  const Grid& grid = *shift_.grid;
  const bool patience_ended = waited > kLongPatience;
  if (state == Team::Turn::Busy && !patience_ended) return false;
  const std::uint64_t fair_share = (grid.team_count - 1) / thread_count() + 1;
  const auto may_claim = [&] {
    return !shift_.shared || patience_ended || (resident_ < fair_share && waited > kShortPatience);
  };
  std::size_t started = 0;
  for (const std::size_t batch = std::min(resident_, kResidentLimit - resident_); started < batch;
       ++started) {
    if (shift_.next == shift_.end && !(may_claim() && claim(1))) break;
    start_teams();
  }
  return started != 0;
}

void Runner::trim() {
  std::size_t kept = 0, bytes = 0;
  while (kept < teams_.size() && (bytes += teams_[kept]->bytes()) <= kKeptBytes) ++kept;
  teams_.resize(kept);
}

}  // namespace cuore::cpu::execution
