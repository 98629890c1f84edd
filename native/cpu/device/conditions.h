// The variables that steer a graph's conditional nodes. Thread-safe.
#pragma once

#include <atomic>
#include <cstdint>

namespace cuore::cpu {

// Kernels name one by its handle, which is looked up, so that a wrong handle cannot write anywhere.
class Condition {
 public:
  explicit Condition(unsigned initial_);
  Condition(const Condition&) = delete;
  ~Condition();

  const std::uint64_t handle;
  const unsigned initial;
  std::atomic<unsigned> value;
};

// cudaGraphSetConditional. False if no condition has that handle.
bool set_condition(std::uint64_t handle, unsigned value);

}  // namespace cuore::cpu
