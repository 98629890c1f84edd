#include "cpu/sharing/shared_event.h"

#include <system_error>

#include "os/memory.h"
#include "os/process.h"
#include "os/shared_file.h"

namespace cuore::cpu {
namespace {

using Counter = std::atomic<std::uint64_t>;

void raise_to(Counter& counter, std::uint64_t value) {
  for (std::uint64_t seen = counter; seen < value && !counter.compare_exchange_weak(seen, value);) {
  }
}

}  // namespace

// A new file's zeros are a valid state. There are no locks, which a dying process could take with it.
struct SharedEvent::State {
  struct Slot {
    Counter ended, process;
  };

  Counter numbered, last;
  std::atomic<std::uint32_t> endings;  // what waiters watch
  Slot slots[4096];                    // as many as a stream holds

  Slot& slot_of(std::uint64_t recording) { return slots[recording % std::size(slots)]; }
};

SharedEvent::SharedEvent(int file) : file_(file), state_(nullptr) {
  static_assert(sizeof(State) <= kFileBytes && Counter::is_always_lock_free);
  try {
    state_ = static_cast<State*>(os::map_shared_file(file, kFileBytes));
    if (!os::commit(state_, kFileBytes)) os::throw_last_error();
  } catch (const std::system_error&) {
    if (state_) os::unmap_shared_file(state_, kFileBytes);
    os::close_shared_file(file);
    throw;
  }
}

SharedEvent::~SharedEvent() {
  os::unmap_shared_file(state_, kFileBytes);
  os::close_shared_file(file_);
}

std::uint64_t SharedEvent::begin_recording() {
  const std::uint64_t recording = ++state_->numbered;
  state_->slot_of(recording).process = os::this_process();
  raise_to(state_->last, recording);
  return recording;
}

void SharedEvent::end_recording(std::uint64_t recording) {
  raise_to(state_->slot_of(recording).ended, recording);
  ++state_->endings;
  os::announce_change(state_->endings);
}

std::uint64_t SharedEvent::last_recording() const { return state_->last; }

Status SharedEvent::await(std::uint64_t recording, Clock::time_point deadline) const {
  const State::Slot& slot = state_->slot_of(recording);
  for (;;) {
    const std::uint32_t endings = state_->endings;
    if (slot.ended >= recording) return kSuccess;
    const auto now = Clock::now();
    if (now >= deadline) break;
    os::wait_for_change(state_->endings, endings, deadline - now);
  }
  if (os::is_alive(slot.process)) return kNotReady;
  return slot.ended >= recording ? kSuccess : kOperatingSystem;
}

}  // namespace cuore::cpu
