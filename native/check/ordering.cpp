#include "check/ordering.h"

namespace cuore::check {
namespace {

constexpr Lanes kEveryLane = ~Lanes{0};
constexpr Scope kScopes[] = {Scope::Block, Scope::Cluster, Scope::Device};

}  // namespace

Ordering::Ordering(const Activity& activity)
    : activity_(activity),
      block_warps_(activity.operation().block_warps),
      warps_(activity.operation().team_warps),
      blocks_(warps_.size() / block_warps_) {}

void Ordering::begin(std::uint32_t first_warp) {
  first_warp_ = first_warp;
  for (Warp& warp : warps_) {
    warp.now = warp.floor = 0;
    warp.is_informed = warp.has_fenced = false;
    warp.threads.clear();
  }
  for (Block& block : blocks_) block = {};
}

bool Ordering::precedes(Stamp other, unsigned warp, unsigned lane) const {
  const Warp& state = warps_[warp];
  const Clock clock = clock_of(other);
  if (warp_of(other) == serial(warp) && clock < state.floor) return true;
  if (activity_.follows(other)) return true;
  if (block(warp).known && clock < block(warp).known.of(warp_of(other), lane_of(other))) return true;
  return state.is_informed && clock < state.threads[lane].known.of(warp_of(other), lane_of(other));
}

Knowledge Ordering::known_by(const Warp& warp, Lanes lanes) const {
  Knowledge all, previous;
  if (!warp.is_informed) return all;
  for_each_lane(lanes, [&](unsigned lane) {
    if (warp.threads[lane].known != previous) all.join(previous = warp.threads[lane].known);
  });
  return all;
}

void Ordering::learn(Knowledge& known, const Knowledge& added) {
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
    if (!warp.is_informed) continue;
    block.known.join(known_by(warp, kEveryLane));
    for (Thread& thread : warp.threads) thread.known = {};
    warp.is_informed = false;
  }
  for (Warp& warp : warps) warp.now = block.floor;
  block.past = {};
}

void Ordering::synchronize_lanes(unsigned warp, Lanes lanes) {
  Warp& state = warps_[warp];
  Knowledge common = known_by(state, lanes);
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
  state.is_informed = true;
}

const Knowledge& Ordering::past_of_block(unsigned rank) {
  Block& block = blocks_[rank];
  if (!block.past && block.floor != 0) {
    LaneClocks clocks;
    clocks.fill(block.floor);
    for (unsigned index = 0; index < block_warps_; ++index)
      block.past.join({serial(rank * block_warps_ + index), clocks});
    block.past.join(block.known);
  }
  return block.past;
}

// Lanes that release together count as one thread, which spares a clock for each.
Knowledge Ordering::release(unsigned warp, Lanes lanes) {
  Warp& state = warps_[warp];
  LaneClocks clocks;
  clocks.fill(state.floor);
  ++state.now;
  for_each_lane(lanes, [&](unsigned lane) { clocks[lane] = state.now; });
  Knowledge released(serial(warp), clocks);
  released.join(past_of_block(warp / block_warps_));
  released.join(known_by(state, lanes));
  return released;
}

void Ordering::acquire(unsigned warp, Lanes lanes, const Knowledge& knowledge) {
  if (!knowledge) return;
  for_each_lane(lanes, [&](unsigned lane) { learn(warps_[warp].thread(lane).known, knowledge); });
  warps_[warp].is_informed |= lanes != 0;
}

void Ordering::fence(unsigned warp, Lanes lanes, const Site& site) {
  Warp& state = warps_[warp];
  if (site.order != Order::Release)
    for_each_lane(lanes, [&](unsigned lane) { acquire(warp, 1u << lane, state.thread(lane).observed); });
  if (site.order == Order::Acquire) return;
  const Knowledge released = release(warp, lanes);
  for_each_lane(lanes, [&](unsigned lane) {
    std::fill_n(state.thread(lane).fenced, static_cast<int>(site.scope) + 1, released);
  });
  state.has_fenced = true;
}

std::uint64_t Ordering::audience(unsigned warp, Scope scope) const {
  return std::uint64_t{activity_.operation().leader(serial(warp), scope)} << 2 | static_cast<unsigned>(scope);
}

void Ordering::send(Mailbox& mailbox, unsigned warp, unsigned lane, const Knowledge& released,
                    Scope scope) const {
  if (stamp_of(mailbox.last_sender) < activity_.floor()) mailbox.released.clear();
  mailbox.last_sender = std::max(mailbox.last_sender, serial(warp));
  if (released) mailbox.released[audience(warp, scope)].join(released);
  if (!warps_[warp].has_fenced) return;
  // Who hears a wider scope's message needs no copy of it.
  const Knowledge* const fenced = warps_[warp].threads[lane].fenced;
  for (const Scope each : kScopes) {
    const Knowledge& message = fenced[static_cast<int>(each)];
    if (message && (each == Scope::Device || message != fenced[static_cast<int>(each) + 1]))
      mailbox.released[audience(warp, each)].join(message);
  }
}

void Ordering::receive(const Mailbox& mailbox, unsigned warp, unsigned lane, Order order) {
  if (stamp_of(mailbox.last_sender) < activity_.floor()) return;
  for (const Scope scope : kScopes) {
    const auto message = mailbox.released.find(audience(warp, scope));
    if (message == mailbox.released.end()) continue;
    if (order == Order::Relaxed || order == Order::Release)
      learn(warps_[warp].thread(lane).observed, message->second);
    else
      acquire(warp, 1u << lane, message->second);
  }
}

}  // namespace cuore::check
