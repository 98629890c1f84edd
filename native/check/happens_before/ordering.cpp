#include "check/happens_before/ordering.h"

namespace cuore::check {
namespace {

constexpr Lanes kEveryLane = ~Lanes{0};
constexpr int kBlock = 0, kCluster = 1, kDevice = 2;  // the values of `Scope`

}  // namespace

void Pending::join(const Pending& other) {
  for (int scope = kBlock; scope <= kDevice; ++scope) {
    fenced[scope].join(other.fenced[scope]);
    observed[scope].join(other.observed[scope]);
  }
  implied.join(other.implied);
}

Ordering::Ordering(const Activity& activity)
    : activity_(activity),
      block_warps_(activity.operation().block_warps),
      warps_(activity.operation().cluster_warps),
      blocks_(warps_.size() / block_warps_) {}

void Ordering::begin(std::uint32_t first_warp) {
  first_warp_ = first_warp;
  implies_any_ = false;
  for (Warp& warp : warps_) {
    warp.now = warp.floor = 0;
    warp.has_lane_clocks = warp.has_pending = false;
    warp.threads.clear();
  }
  for (Block& block : blocks_) (block = {}).known = activity_.operation().lineage.launch;
  messages_.clear();
  completed_.clear();
}

bool Ordering::precedes(Epoch other, unsigned warp, unsigned lane) const {
  const Warp& state = warps_[warp];
  const Clock clock = clock_of(other);
  if (warp_of(other) == serial(warp) && clock < state.floor) return true;
  if (activity_.follows(other)) return true;
  if (block(warp).known && clock < block(warp).known.of(warp_of(other), lane_of(other))) return true;
  return state.has_lane_clocks && clock < state.threads[lane].known.of(warp_of(other), lane_of(other));
}

bool Ordering::is_implied(Epoch other, unsigned warp, unsigned lane) const {
  const auto holds = [&](const Pending& pending) {
    return clock_of(other) < pending.implied.of(warp_of(other), lane_of(other));
  };
  const Warp& state = warps_[warp];
  return implies_any_ &&
         (holds(block(warp).pending) || (state.has_pending && holds(state.threads[lane].pending)));
}

bool Ordering::is_known_in_block(Epoch epoch, unsigned rank) const {
  for (unsigned warp = rank * block_warps_; warp < (rank + 1) * block_warps_; ++warp)
    for (unsigned lane = 0; lane < cpu::kWarpSize; ++lane)
      if (precedes(epoch, warp, lane) || is_implied(epoch, warp, lane)) return true;
  return false;
}

Pending Ordering::pending_of(unsigned warp, Lanes lanes) const {
  Pending all = block(warp).pending;
  const Warp& state = warps_[warp];
  const Pending* previous = nullptr;
  if (state.has_pending)
    for_each_lane(lanes, [&](unsigned lane) {
      const Pending& own = state.threads[lane].pending;
      if (!previous || own != *previous) all.join(*(previous = &own));
    });
  return all;
}

// `pending` must include what the lanes have.
void Ordering::share(unsigned warp, Lanes lanes, const Pending& pending) {
  if (lanes == 0 || pending == Pending{}) return;
  for_each_lane(lanes, [&](unsigned lane) { warps_[warp].thread(lane).pending = pending; });
  warps_[warp].has_pending = true;
}

bool Ordering::restart_clocks() {
  if (blocks_.size() != 1 || blocks_[0].floor < kLastClock / 4 * 3) return false;
  blocks_[0].floor = 1;
  for (Warp& warp : warps_) warp.now = 1, warp.floor = 0;
  return true;
}

VectorClock Ordering::known_by(const Warp& warp, Lanes lanes) const {
  VectorClock all, previous;
  if (!warp.has_lane_clocks) return all;
  for_each_lane(lanes, [&](unsigned lane) {
    if (warp.threads[lane].known != previous) all.join(previous = warp.threads[lane].known);
  });
  return all;
}

void Ordering::learn(VectorClock& known, const VectorClock& added) {
  if (!added) return;
  if (last_join_.before != known || last_join_.added != added) {
    last_join_ = {known, added, known};
    last_join_.after.join(added);
  }
  known = last_join_.after;
}

// Threads that have exited count as having arrived.
void Ordering::synchronize_block(unsigned rank) {
  Block& block = blocks_[rank];
  const auto warps = std::span(warps_).subspan(rank * block_warps_, block_warps_);
  for (Warp& warp : warps) {
    block.floor = std::max(block.floor, warp.now + 1);
    if (warp.has_pending) {
      block.pending = pending_of(static_cast<unsigned>(&warp - warps_.data()), kEveryLane);
      for (Thread& thread : warp.threads) thread.pending = {};
      block.has_pending = true;
      warp.has_pending = false;
    }
    if (!warp.has_lane_clocks) continue;
    block.known.join(known_by(warp, kEveryLane));
    for (Thread& thread : warp.threads) thread.known = {};
    warp.has_lane_clocks = false;
  }
  for (Warp& warp : warps) warp.now = block.floor;
  block.past = {};
}

void Ordering::synchronize_lanes(unsigned warp, Lanes lanes) {
  Warp& state = warps_[warp];
  if (state.has_pending) share(warp, lanes, pending_of(warp, lanes));
  if (lanes == kEveryLane && !state.has_lane_clocks) return void(state.floor = ++state.now);
  VectorClock common = known_by(state, lanes);
  ++state.now;
  if (lanes == kEveryLane) {
    state.floor = state.now;
    if (!common) return;
  } else {
    LaneClocks clocks{};
    for_each_lane(lanes, [&](unsigned lane) { clocks[lane] = state.now; });
    common.join({serial(warp), clocks});
  }
  for_each_lane(lanes, [&](unsigned lane) { state.thread(lane).known = common; });
  state.has_lane_clocks = true;
}

const VectorClock& Ordering::past_of_block(unsigned rank) {
  Block& block = blocks_[rank];
  if (!block.past && (block.floor != 0 || block.known)) {
    LaneClocks clocks;
    clocks.fill(block.floor);
    for (unsigned index = 0; index < block_warps_; ++index)
      block.past.join({serial(rank * block_warps_ + index), clocks});
    block.past.join(block.known);
  }
  return block.past;
}

// Lanes that release together count as one thread, which spares a clock for each.
VectorClock Ordering::release(unsigned warp, Lanes lanes) {
  Warp& state = warps_[warp];
  LaneClocks clocks;
  clocks.fill(state.floor);
  ++state.now;
  for_each_lane(lanes, [&](unsigned lane) { clocks[lane] = state.now; });
  VectorClock released(serial(warp), clocks);
  released.join(past_of_block(warp / block_warps_));
  released.join(known_by(state, lanes));
  if (implies_any_) released.join(pending_of(warp, lanes).implied);
  return released;
}

void Ordering::acquire(unsigned warp, Lanes lanes, const VectorClock& clock) {
  if (!clock) return;
  for_each_lane(lanes, [&](unsigned lane) { learn(warps_[warp].thread(lane).known, clock); });
  warps_[warp].has_lane_clocks |= lanes != 0;
}

void Ordering::fence(unsigned warp, Lanes lanes, const Site& site) {
  Warp& state = warps_[warp];
  const int widest = static_cast<int>(site.scope);
  for (int scope = kBlock; site.acquires() && scope <= widest; ++scope) {
    acquire(warp, lanes, block(warp).pending.observed[scope]);
    if (state.has_pending)
      for_each_lane(lanes, [&](unsigned lane) {
        acquire(warp, 1u << lane, state.threads[lane].pending.observed[scope]);
      });
  }
  if (!site.releases()) return;
  const VectorClock released = release(warp, lanes);
  for_each_lane(lanes, [&](unsigned lane) {
    for (int scope = kBlock; scope <= widest; ++scope)
      learn(state.thread(lane).pending.fenced[scope], released);
  });
  state.has_pending = true;
}

void Ordering::send(Mailbox* mailbox, std::uintptr_t address, unsigned warp, unsigned lane,
                    const VectorClock& released, Scope scope) {
  const auto leave_in = [&](VectorClock& message, int audience) {
    if (audience <= static_cast<int>(scope)) message.join(released);
    message.join(block(warp).pending.fenced[audience]);
    if (warps_[warp].has_pending) message.join(warps_[warp].threads[lane].pending.fenced[audience]);
  };
  leave_in(messages_[{address, static_cast<int>(warp / block_warps_)}], kBlock);
  if (blocks_.size() > 1) leave_in(messages_[{address, -1}], kCluster);
  if (!mailbox) return;
  if (epoch_of(mailbox->last_sender) < activity_.floor()) mailbox->released = {};
  mailbox->last_sender = std::max(mailbox->last_sender, serial(warp));
  leave_in(mailbox->released, kDevice);
}

void Ordering::complete_phase(std::uintptr_t address) {
  for (auto each = messages_.lower_bound({address, -1});
       each != messages_.end() && each->first.first == address; ++each)
    completed_[each->first] = each->second;
}

void Ordering::receive(const Mailbox* mailbox, std::uintptr_t address, unsigned warp, Lanes lanes,
                       const Site& site, bool implies) {
  const auto take = [&](const VectorClock& message, int audience) {
    if (!message) return;
    const bool is_in_scope = audience <= static_cast<int>(site.scope);
    if (is_in_scope && site.acquires()) return acquire(warp, lanes, message);
    const auto add = [&](auto part) {
      for_each_lane(lanes, [&](unsigned lane) { learn(part(warps_[warp].thread(lane).pending), message); });
    };
    add([&](Pending& pending) -> VectorClock& { return pending.observed[audience]; });
    if (is_in_scope && implies) {
      add([](Pending& pending) -> VectorClock& { return pending.implied; });
      implies_any_ = true;
    }
    warps_[warp].has_pending = true;
  };
  const auto& messages = site.flags & Site::kMbarrier ? completed_ : messages_;
  for (const int rank : {static_cast<int>(warp / block_warps_), -1})
    if (const auto found = messages.find({address, rank}); found != messages.end())
      take(found->second, rank < 0 ? kCluster : kBlock);
  if (mailbox && epoch_of(mailbox->last_sender) >= activity_.floor()) take(mailbox->released, kDevice);
}

}  // namespace cuore::check
