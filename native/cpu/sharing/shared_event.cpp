#include "cpu/sharing/shared_event.h"

#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <cstring>
#include <system_error>

namespace cuore::cpu {
namespace {

using Counter = std::atomic<std::uint64_t>;
constexpr unsigned kPidBits = 22;

// A process's ID with its start time, since IDs are used again. 0 if it has ended, even if it is not yet
// reaped.
std::uint64_t identify(std::uint64_t pid) {
  char text[1024];
  std::snprintf(text, sizeof text, "/proc/%u/stat", static_cast<unsigned>(pid));
  std::FILE* const stat = std::fopen(text, "re");
  if (!stat) return errno == ENOENT || errno == ESRCH ? 0 : pid;
  text[std::fread(text, 1, sizeof text - 1, stat)] = '\0';
  std::fclose(stat);
  const char* const after_name = std::strrchr(text, ')');
  char state = 0;
  unsigned long long started = 0;
  if (!after_name ||
      std::sscanf(after_name,
                  ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu", &state,
                  &started) != 2)
    return 0;
  return state == 'Z' || state == 'X' ? 0 : pid | started << kPidBits;
}

// Where a start time could not be read, the ID alone decides.
bool is_alive(std::uint64_t process) {
  const std::uint64_t pid = process % (1 << kPidBits), found = identify(pid);
  return found == process || (found && (found == pid || process == pid));
}

std::uint64_t this_process() {
  static Counter known = 0;
  const auto pid = static_cast<std::uint64_t>(getpid());
  if (known % (1 << kPidBits) != pid) known = std::max(identify(pid), pid);
  return known;
}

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
  std::atomic<std::uint32_t> endings;  // the futex
  Slot slots[4096];                    // as many as a stream holds

  Slot& slot_of(std::uint64_t recording) { return slots[recording % std::size(slots)]; }
};

SharedEvent::SharedEvent(int file) : file_(file) {
  static_assert(sizeof(State) <= kFileBytes && Counter::is_always_lock_free);
  void* const memory = mmap(nullptr, kFileBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (memory == MAP_FAILED) {
    const std::system_error error(errno, std::generic_category());
    close(file);
    throw error;
  }
  state_ = static_cast<State*>(memory);
}

SharedEvent::~SharedEvent() {
  munmap(state_, kFileBytes);
  close(file_);
}

std::uint64_t SharedEvent::begin_recording() {
  const std::uint64_t recording = ++state_->numbered;
  state_->slot_of(recording).process = this_process();
  raise_to(state_->last, recording);
  return recording;
}

void SharedEvent::end_recording(std::uint64_t recording) {
  raise_to(state_->slot_of(recording).ended, recording);
  ++state_->endings;
  syscall(SYS_futex, &state_->endings, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

std::uint64_t SharedEvent::last_recording() const { return state_->last; }

Status SharedEvent::await(std::uint64_t recording, Clock::time_point deadline) const {
  const State::Slot& slot = state_->slot_of(recording);
  for (;;) {
    const std::uint32_t endings = state_->endings;
    if (slot.ended >= recording) return kSuccess;
    const auto now = Clock::now();
    if (now >= deadline) break;
    const std::int64_t left = std::chrono::nanoseconds(deadline - now).count();
    const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
    syscall(SYS_futex, &state_->endings, FUTEX_WAIT, endings, &timeout, nullptr, 0);
  }
  if (is_alive(slot.process)) return kNotReady;
  return slot.ended >= recording ? kSuccess : kOperatingSystem;
}

}  // namespace cuore::cpu
