// The part of an interprocess event that lives in shared memory.
#pragma once

#include <cstdint>
#include <memory>

#include "cpu/device/queue.h"
#include "device.h"

namespace cuore::cpu {

// Any process that has the file may record the event or wait for it. Recordings are numbered from 1, and may
// end in any order. Thread-safe.
class SharedEvent {
 public:
  static constexpr std::size_t kFileBytes = 68 << 10;

  // Takes over a shared file of that size. Throws std::system_error.
  explicit SharedEvent(int file);
  SharedEvent(const SharedEvent&) = delete;
  ~SharedEvent();

  int file() const { return file_; }

  std::uint64_t begin_recording();
  void end_recording(std::uint64_t recording);
  std::uint64_t last_recording() const;

  // kSuccess, kNotReady, or kOperatingSystem if the process that made the recording died before it ended.
  Status await(std::uint64_t recording, Clock::time_point deadline) const;

 private:
  struct State;

  const int file_;
  State* state_;
};

// Between the CPU device's event handles and their shared parts. cpu_device.cpp defines both.
std::shared_ptr<SharedEvent> shared_part(Handle event);
Handle event_from(std::shared_ptr<SharedEvent> shared);

}  // namespace cuore::cpu
