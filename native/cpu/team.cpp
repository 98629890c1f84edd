#include "cpu/team.h"

#include <algorithm>
#include <limits>

#include "check/team_checker.h"
#include "cpu/faults.h"
#include "cpu/services.h"

namespace cuore::cpu::execution {
namespace {

// A turn ends after this many rounds of nothing but polling, or this many with any.
constexpr unsigned kIdleRounds = 2, kPollingRounds = 64;
// How often one warp is resumed before the next has its go.
constexpr unsigned kResumesPerRound = 64;

[[noreturn]] void throw_abort(const Abort& abort, const Block& block) {
  const auto fault = [&](FaultKind kind, const std::string& problem) {
    return kernel_fault(block.owner->kernel, kind, problem + "\n  in block " + block_name(block));
  };
  switch (abort.cause) {
    case Abort::Cause::BadAddress:
      throw fault(FaultKind::IllegalAddress, abort.address ? "illegal address " + hex(*abort.address)
                                                           : "illegal address, outside the address space");
    case Abort::Cause::Arithmetic:
      throw fault(FaultKind::Trap, "arithmetic exception");
    case Abort::Cause::BadInstruction:
      throw fault(FaultKind::Trap, "illegal instruction");
    case Abort::Cause::Stopped:
      break;
  }
  throw Stopped{};
}

bool is_at_barrier(const Task& task) {
  return task.waits_for(Wait::Barrier) || task.waits_for(Wait::BarrierArrive);
}

}  // namespace

Team::Team() = default;
Team::~Team() = default;

bool Team::start(Grid& grid, const Host& host, std::uint64_t& next, std::uint64_t end) {
  grid_ = &grid;
  if (prepared_for_ != grid.id) {
    arena_.prepare(grid, host, grid.checker ? kCheckedServices : kServices);
    if (grid.checker) attach_checker();
    prepared_for_ = grid.id;
  }
  arena_.place(next);
  paused_ = false;
  if (checker_) checker_->begin(next);
  if (grid.team_blocks > 1 || grid.launch.explicit_cluster || checker_) {
    ++next;
    seat_warps();
    for (Member& warp : warps_) warp.tasks()[0].strand->wait = Wait::Start;
    return true;
  }
  Block& block = arena_.blocks()[0];
  const std::uint64_t count = std::min<std::uint64_t>(end - next, std::numeric_limits<std::int32_t>::max());
  block.blocks_left = static_cast<std::uint32_t>(count);
  block.paused = 0;
  const std::int32_t outcome = call_kernel(block, nullptr);
  if (outcome == kBlocksDone) {
    next += count;
    return false;
  }
  next += count - block.blocks_left + 1;
  block.blocks_left = 1;
  paused_ = outcome == kBlockPaused;
  if (!paused_) adopt(static_cast<unsigned>(outcome));
  return true;
}

Team::Turn Team::go_on_in_lockstep() {
  const std::int32_t outcome = call_kernel(arena_.blocks()[0], nullptr);
  if (outcome == kBlockPaused) return Turn::Busy;
  paused_ = false;
  if (outcome == kBlocksDone) return Turn::Finished;
  adopt(static_cast<unsigned>(outcome));
  return run_rounds();
}

void Team::attach_checker() {
  static_assert(kBarriers <= check::TeamChecker::kBarriers);
  checker_ = std::make_unique<check::TeamChecker>(*grid_->checker, arena_.blocks());
  for (Block& block : arena_.blocks()) block.checker = checker_.get();
}

void Team::drop_checker() {
  checker_.reset();
  prepared_for_ = 0;  // a worker may come back to the same grid, and then needs a new one
}

void Team::seat_warps() {
  const Grid& grid = *grid_;
  spares_.reset(grid.kernel.frame_bytes);
  blocks_.assign(grid.team_blocks, {.barriers = {}, .live_warps = grid.block_warps});
  warps_.resize(grid.team_blocks * grid.block_warps);
  live_threads_ = grid.team_blocks * grid.block_threads;
  cluster_arrivals_ = 0;
  auto warp = warps_.begin();
  for (std::uint32_t rank = 0; rank < grid.team_blocks; ++rank) {
    for (std::uint32_t index = 0; index < grid.block_warps; ++index, ++warp) {
      const unsigned threads = std::min(kWarpSize, grid.block_threads - index * kWarpSize);
      Strand* const strand = arena_.blocks()[rank].first_strand(index);
      strand->warp = index;
      warp->reset(grid.kernel, spares_, strand, ~Lanes{0} >> (kWarpSize - threads));
      warp->rank = rank;
      warp->index = index;
      warp->cluster_arrived = 0;
    }
  }
}

// Takes over a block where the lockstep shortcut left it.
void Team::adopt(unsigned stopped_warp) {
  seat_warps();
  for (Member& warp : warps_) {
    Task& task = warp.tasks()[0];
    if (task.strand->wait == Wait::Start) continue;
    if (const Lanes exited = warp.account(task)) handle_exit(warp, exited);
  }
  const std::size_t arrived = arena_.blocks()[0].paused ? warps_.size() : stopped_warp + 1;
  for (Member& warp : std::span(warps_).first(arrived)) {
    if (warp.live() == 0) continue;
    Task& task = warp.tasks()[0];
    if (warp.index != stopped_warp) task.strand->id = task.strand->count = task.strand->votes = 0;
    handle_wait(warp, task);
  }
}

std::int32_t Team::call_kernel(Block& block, Strand* strand) {
  std::int32_t result = 0;
  const auto abort = block.host->shield.run_kernel([&] { result = grid_->kernel.run(&block, strand); });
  if (abort) throw_abort(*abort, block);
  return result;
}

Team::Turn Team::take_turn() {
  if (paused_) return go_on_in_lockstep();
  if (!checker_) return run_rounds();
  checker_->wake();
  const Turn turn = run_rounds();
  if (turn == Turn::Finished) {
    checker_->end();
  } else if (checker_->rest()) {
    tell_checker_of_waits();
    if (checker_->is_everyone_stuck()) report_deadlock();
  }
  return turn;
}

Team::Turn Team::run_rounds() {
  bool ever_advanced = false;
  for (unsigned idle_rounds = 0, polling_rounds = 0; live_threads_ != 0;) {
    if (idle_rounds == kIdleRounds) return ever_advanced ? Turn::Stalled : Turn::Idle;
    if (polling_rounds == kPollingRounds) return Turn::Busy;
    polled_ = advanced_ = false;
    for (Member& warp : warps_) run_warp(warp);
    if (!polled_ && !advanced_) break_deadlock();
    ever_advanced |= advanced_;
    idle_rounds = advanced_ ? 0 : idle_rounds + 1;
    polling_rounds += polled_;
  }
  return Turn::Finished;
}

void Team::run_warp(Member& warp) {
  for (Task& task : warp.tasks())
    if (task.state == State::Polling) task.state = State::Ready;
  for (unsigned resumes = 0; resumes < kResumesPerRound; ++resumes) {
    Task* const task = warp.find(State::Ready);
    if (!task) return;
    Strand& strand = *task->strand;
    const Lanes owned = task->owned;
    strand.others = warp.live() & ~owned;
    call_kernel(arena_.blocks()[warp.rank], &strand);
    const Lanes exited = warp.account(*task);
    if (exited != owned) handle_wait(warp, *task);
    if (exited != 0) handle_exit(warp, exited);
  }
}

void Team::handle_wait(Member& warp, Task& task) {
  const Strand& strand = *task.strand;
  (strand.wait == Wait::Poll ? polled_ : advanced_) = true;
  switch (strand.wait) {
    case Wait::Poll:
      warp.suspend(task, State::Polling);
      warp.merge(State::Polling);
      break;
    case Wait::Barrier:
    case Wait::BarrierArrive:
      // As on a GPU, even bar.arrive waits for the rest of its own warp.
      warp.suspend(task, State::Waiting);
      count_warp(warp, strand.id % kBarriers);
      break;
    case Wait::ClusterArrive:
      arrive_in_cluster(warp, strand.lanes);
      break;
    case Wait::ClusterWait:
      // Lanes that have not arrived in this phase wait for the one before, which is complete.
      if ((strand.lanes & warp.cluster_arrived) == 0) break;
      warp.suspend(task, State::Waiting);
      if (const Lanes late = task.owned & ~warp.cluster_arrived) warp.split(task, late).state = State::Ready;
      break;
    case Wait::Collective:
      warp.suspend(task, State::Waiting);
      warp.match_collectives(false);
      break;
    case Wait::Converge:
      warp.suspend(task, State::Waiting);
      try_converge(warp);
      break;
    case Wait::Pause:
    case Wait::Start:
    case Wait::Finished:
      break;
  }
}

// Nobody waits for a thread that has exited, so any wait may now be over.
void Team::handle_exit(Member& warp, Lanes exited) {
  advanced_ = true;
  if (checker_) checker_->note_progress();
  live_threads_ -= lane_count(exited);
  cluster_arrivals_ -= lane_count(warp.cluster_arrived & exited);
  warp.cluster_arrived &= ~exited;
  if (warp.live() == 0) {
    --blocks_[warp.rank].live_warps;
    for (std::uint32_t id = 0; id < kBarriers; ++id)
      if (blocks_[warp.rank].barriers[id].warps != 0) try_release_barrier(warp.rank, id);
  } else if (warp.find(State::Waiting)) {
    if (const Task& task = warp.tasks()[0]; is_at_barrier(task))
      count_warp(warp, task.strand->id % kBarriers);
    warp.match_collectives(false);
    try_converge(warp);
  }
  try_release_cluster();
}

// A warp arrives as a whole, once all its live lanes have, and then stands for 32 threads.
void Team::count_warp(Member& warp, std::uint32_t id) {
  const auto is_here = [&](const Task& task) {
    return is_at_barrier(task) && task.strand->id % kBarriers == id;
  };
  if (!std::ranges::all_of(warp.tasks(), is_here)) return;
  Barrier& barrier = blocks_[warp.rank].barriers[id];
  ++barrier.warps;
  for (Task& task : warp.tasks()) {
    if (checker_) checker_->arrive(number(warp), task.owned, id, task.strand->count, task.strand->point);
    barrier.expected = task.strand->count;
    barrier.threads += lane_count(task.owned);
    barrier.votes += lane_count(task.strand->votes & task.owned);
    task.state = task.strand->wait == Wait::Barrier ? State::Counted : State::Released;
  }
  warp.wake_released();
  try_release_barrier(warp.rank, id);
}

void Team::try_release_barrier(std::uint32_t rank, std::uint32_t id) {
  Barrier& barrier = blocks_[rank].barriers[id];
  const std::uint32_t expected =
      barrier.expected != 0 ? barrier.expected : blocks_[rank].live_warps * kWarpSize;
  if (barrier.warps * kWarpSize < expected) return;
  for (Member& warp : std::span(warps_).subspan(rank * grid_->block_warps, grid_->block_warps)) {
    for (Task& task : warp.tasks()) {
      if (task.state != State::Counted || task.strand->id % kBarriers != id) continue;
      if (checker_) checker_->leave(number(warp), task.owned, id);
      task.strand->votes = barrier.votes;
      task.strand->count = barrier.threads;
      task.state = State::Released;
    }
    warp.wake_released();
  }
  if (checker_) checker_->complete(rank, id, barrier.expected);
  barrier = {};
}

void Team::arrive_in_cluster(Member& warp, Lanes lanes) {
  if (checker_) checker_->arrive_in_cluster(number(warp), lanes);
  cluster_arrivals_ += lane_count(lanes & ~warp.cluster_arrived);
  warp.cluster_arrived |= lanes;
  try_release_cluster();
}

void Team::try_release_cluster() {
  if (cluster_arrivals_ == 0 || cluster_arrivals_ < live_threads_) return;
  if (checker_) checker_->complete_in_cluster();
  cluster_arrivals_ = 0;
  for (Member& warp : warps_) {
    warp.cluster_arrived = 0;
    for (Task& task : warp.tasks())
      if (task.waits_for(Wait::ClusterWait)) task.state = State::Released;
    warp.wake_released();
  }
}

void Team::try_converge(Member& warp) {
  if (!std::ranges::all_of(warp.tasks(), [](const Task& task) { return task.waits_for(Wait::Converge); }))
    return;
  warp.merge(State::Waiting);
  if (warp.tasks().size() > 1) {
    if (checker_) tell_checker_of_waits(), report_deadlock();
    throw kernel_fault(
        grid_->kernel, FaultKind::Deadlock,
        "deadlock: a whole warp must execute this instruction together, but its threads are at "
        "different instructions or in different iterations" +
            describe_waits({&warp, 1}));
  }
  warp.tasks()[0].state = State::Ready;
}

void Team::tell_checker_of_waits() {
  for (const Member& warp : warps_)
    for (const Task& task : warp.tasks())
      if (task.strand->wait != Wait::Start) checker_->note_wait(number(warp), task.owned, task.strand->point);
}

void Team::report_deadlock() {
  checker_->report_deadlock();
  throw Fault{FaultKind::Reported, {}};
}

// Partners that disagree on their mask are undefined in PTX, yet a GPU often lets them through.
void Team::break_deadlock() {
  for (Member& warp : warps_) advanced_ |= warp.match_collectives(true);
  if (advanced_) return;
  if (checker_) tell_checker_of_waits(), report_deadlock();
  throw kernel_fault(grid_->kernel, FaultKind::Deadlock,
                     "deadlock: every remaining thread waits" + describe_waits(warps_));
}

// One line for each place, naming the first thread there.
std::string Team::describe_waits(std::span<const Member> warps) {
  struct Group {
    std::uint32_t rank, first_thread, threads;
    std::string wait;
  };
  std::vector<Group> groups;
  for (const Member& warp : warps) {
    for (const Task& task : warp.tasks()) {
      const Group own{warp.rank, warp.index * kWarpSize + first_lane(task.owned), 0,
                      describe_wait(warp, task)};
      auto group = std::ranges::find_if(
          groups, [&](const Group& g) { return g.rank == own.rank && g.wait == own.wait; });
      if (group == groups.end()) group = groups.insert(group, own);
      group->first_thread = std::min(group->first_thread, own.first_thread);
      group->threads += lane_count(task.owned);
    }
  }
  std::string text;
  for (const Group& group : groups) {
    text += "\n  block " + block_name(arena_.blocks()[group.rank]) + ", thread " +
            thread_name(grid_->kernel, group.first_thread);
    if (group.threads > 1) text += " and " + std::to_string(group.threads - 1) + " more";
    text += ": " + group.wait;
  }
  return text;
}

std::string Team::describe_wait(const Member& warp, const Task& task) const {
  const Strand& strand = *task.strand;
  std::string text = site_description(grid_->kernel, grid_->kernel.points[strand.point].site);
  text += " waits for ";
  if (strand.wait == Wait::Collective)
    return text + "the lanes in mask " + hex(strand.members[first_lane(task.owned)]);
  if (strand.wait == Wait::ClusterWait) return text + "the rest of the cluster";
  if (strand.wait == Wait::Converge) return text + "the rest of the warp";
  const std::uint32_t id = strand.id % kBarriers;
  const Barrier& barrier = blocks_[warp.rank].barriers[id];
  if (task.state == State::Waiting)
    text += "the rest of the warp";
  else if (barrier.expected == 0)
    text += "the rest of the block";
  else
    text += std::to_string(barrier.expected) + " threads";
  return text + " at barrier " + std::to_string(id);
}

}  // namespace cuore::cpu::execution
