#include "cpu/executor/strands.h"

#include <algorithm>
#include <cstring>

namespace cuore::cpu::execution {
namespace {

std::byte* slot_data(Strand& strand, const Slot& slot) {
  return reinterpret_cast<std::byte*>(&strand) + slot.offset;
}

const std::byte* slot_data(const Strand& strand, const Slot& slot) {
  return reinterpret_cast<const std::byte*>(&strand) + slot.offset;
}

void copy_lanes(std::byte* into, const std::byte* from, std::size_t bytes, Lanes lanes) {
  const auto copy = [&](auto size) {
    for_each_lane(lanes, [&](unsigned lane) { std::memcpy(into + lane * size, from + lane * size, size); });
  };
  if (bytes == 4)
    copy(std::integral_constant<std::size_t, 4>());
  else if (bytes == 8)
    copy(std::integral_constant<std::size_t, 8>());
  else
    copy(bytes);
}

void copy_bits(std::byte* into, const std::byte* from, Lanes lanes) {
  Lanes kept, taken;
  std::memcpy(&kept, into, sizeof kept);
  std::memcpy(&taken, from, sizeof taken);
  kept = (kept & ~lanes) | (taken & lanes);
  std::memcpy(into, &kept, sizeof kept);
}

}  // namespace

void SpareFrames::reset(std::size_t frame_bytes) {
  if (frame_bytes > frame_bytes_) {
    owned_.clear();
    frame_bytes_ = frame_bytes;
  }
  free_.clear();
  used_ = 0;
}

Strand* SpareFrames::take() {
  if (!free_.empty()) {
    Strand* const frame = free_.back();
    free_.pop_back();
    return frame;
  }
  if (used_ == owned_.size())
    owned_.push_back(std::make_unique_for_overwrite<Line[]>(frame_bytes_ / sizeof(Line)));
  return reinterpret_cast<Strand*>(owned_[used_++].get());
}

void Warp::reset(const KernelImage& kernel, SpareFrames& spares, Strand* strand, Lanes lanes) {
  kernel_ = &kernel;
  spares_ = &spares;
  live_ = lanes;
  task_count_ = 1;
  tasks_[0] = {strand, lanes, State::Ready};
}

Task* Warp::find(State state) {
  for (Task& task : tasks())
    if (task.state == state) return &task;
  return nullptr;
}

std::span<const Slot> Warp::slots(const Strand& strand) const {
  return {kernel_->slots + point(strand).first_slot, point(strand).slot_count};
}

std::span<Lanes> Warp::pending(Strand& strand) const {
  return {reinterpret_cast<Lanes*>(&strand + 1), point(strand).pending_count};
}

Lanes Warp::account(Task& task) {
  Lanes owned = 0;
  if (task.strand->wait != Wait::Finished) {
    owned = task.strand->lanes;
    for (const Lanes lanes : pending(*task.strand)) owned |= lanes;
  }
  const Lanes exited = task.owned & ~owned;
  live_ &= ~exited;
  if (exited == task.owned)
    drop(task);
  else
    task.owned &= owned;
  return exited;
}

Task& Warp::copy(const Task& task, Lanes owned, State state) {
  Strand* const frame = spares_->take();
  std::memcpy(frame, task.strand, kernel_->frame_bytes);
  return tasks_[task_count_++] = {frame, owned, state};
}

void Warp::drop(Task& task) {
  spares_->give_back(task.strand);
  if (Task& last = tasks_[--task_count_]; &last != &task) task = last;
}

void Warp::suspend(Task& task, State state) {
  const Lanes waiting = task.strand->lanes & task.owned;
  if (waiting == 0) return;
  if (const Lanes elsewhere = task.owned & ~waiting) {
    copy(task, elsewhere, State::Ready).strand->lanes = 0;
    std::ranges::fill(pending(*task.strand), 0);
    task.owned = waiting;
  }
  task.state = state;
}

Task& Warp::split(Task& task, Lanes lanes) {
  if (lanes == task.owned) return task;
  Task& part = copy(task, lanes, task.state);
  part.strand->lanes = lanes;
  task.strand->lanes = task.owned &= ~lanes;
  return part;
}

bool Warp::can_merge(const Strand& a, const Strand& b) const {
  return a.point == b.point && std::ranges::all_of(slots(a), [&](const Slot& slot) {
           return slot.kind != SlotKind::Scalar ||
                  std::memcmp(slot_data(a, slot), slot_data(b, slot), slot.bytes) == 0;
         });
}

void Warp::blend(Strand& into, const Strand& from) const {
  for (const Slot& slot : slots(into)) {
    std::byte* const target = slot_data(into, slot);
    const std::byte* const source = slot_data(from, slot);
    switch (slot.kind) {
      case SlotKind::Scalar:
        break;
      case SlotKind::Vector:
        copy_lanes(target, source, slot.bytes, from.lanes);
        break;
      case SlotKind::Exchange:
        copy_lanes(target, source, 4, from.lanes);
        break;
      case SlotKind::Predicate:
        copy_bits(target, source, from.lanes);
        break;
    }
  }
  for_each_lane(from.lanes, [&](unsigned lane) { into.members[lane] = from.members[lane]; });
  into.lanes |= from.lanes;
}

void Warp::merge(State state) {
  for (unsigned kept = 0; kept < task_count_; ++kept) {
    Task& task = tasks_[kept];
    if (task.state != state) continue;
    for (unsigned index = task_count_ - 1; index > kept; --index) {
      Task& other = tasks_[index];
      if (other.state != state || !can_merge(*task.strand, *other.strand)) continue;
      blend(*task.strand, *other.strand);
      task.owned |= other.owned;
      drop(other);
    }
  }
}

unsigned Warp::wake_released() {
  merge(State::Released);
  unsigned woken = 0;
  for (Task& task : tasks()) {
    if (task.state != State::Released) continue;
    task.state = State::Ready;
    ++woken;
  }
  return woken;
}

void Warp::copy_exchanges(Strand& into, const Strand& from) const {
  const auto is_exchange = [](const Slot& slot) { return slot.kind == SlotKind::Exchange; };
  const auto sources = slots(from);
  auto source = sources.begin();
  for (const Slot& slot : slots(into)) {
    if (!is_exchange(slot)) continue;
    source = std::find_if(source, sources.end(), is_exchange);
    if (source == sources.end()) return;
    copy_lanes(slot_data(into, slot), slot_data(from, *source++), 4, from.lanes);
  }
}

bool Warp::match_collectives(bool any_mask) {
  bool matched = false;
  // A match reorders the tasks, so the search starts over.
  for (unsigned index = 0; index < task_count_;) {
    const Task& task = tasks_[index++];
    if (task.waits_for(Wait::Collective) && match_collective(point(*task.strand).collective, any_mask)) {
      matched = true;
      index = 0;
    }
  }
  return matched;
}

bool Warp::match_collective(std::uint32_t key, bool any_mask) {
  const auto takes_part = [&](const Task& task) {
    return task.waits_for(Wait::Collective) && point(*task.strand).collective == key;
  };
  Lanes present = 0;
  std::array<Lanes, kWarpSize> needs{};
  for (const Task& task : tasks()) {
    if (!takes_part(task)) continue;
    present |= task.owned;
    for_each_lane(task.owned, [&](unsigned lane) { needs[lane] = task.strand->members[lane] & live_; });
  }

  // A lane that waits with another mask is at an earlier or later instruction, and is not yet a partner.
  Lanes satisfied = 0;
  for (Lanes left = present; left != 0;) {
    const Lanes mask = needs[first_lane(left)];
    Lanes group = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane) group |= Lanes{needs[lane] == mask} << lane;
    group &= present;
    if ((mask & ~(any_mask ? present : group)) == 0) satisfied |= group;
    left &= ~group;
  }
  if (satisfied == 0) return false;

  const Lanes partners = any_mask ? present : satisfied;
  for (Task& task : tasks())
    if (takes_part(task) && (task.owned & satisfied))
      split(task, task.owned & satisfied).state = State::Released;
  for (Task& task : tasks()) {
    if (task.state != State::Released) continue;
    task.strand->partners = partners;
    for (const Task& other : tasks())
      if (&other != &task && (other.owned & partners)) copy_exchanges(*task.strand, *other.strand);
  }
  wake_released();
  return true;
}

}  // namespace cuore::cpu::execution
