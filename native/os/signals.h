// Turns the processor's faults in kernel code into return values, and stops kernels that never return.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#ifdef _WIN32
#include "os/windows/jump.h"
#else
#include "os/posix/jump.h"
#endif
#include "os/mapping.h"

namespace cuore::cpu::execution {

// Why a guarded call was abandoned.
struct Abort {
  enum class Cause { Stopped, BadAddress, Arithmetic, BadInstruction } cause;
  std::optional<std::uintptr_t> address;  // of a BadAddress, if the processor tells
};

// Puts our handlers in front, again if another library has displaced them. Cheap enough for every launch.
void claim_fault_signals();

// Makes each thread that is in kernel code look at the flags that it watches. Set the flag first.
void interrupt_kernels();

// Blocks all signals while it lives, so that threads started meanwhile take none of the application's.
class SignalsBlocked {
 public:
  SignalsBlocked();
  ~SignalsBlocked();

 private:
  os::SignalMask before_;
};

// One thread's protection. Guarded calls are left by a long jump, so they may hold no lock and no
// resource.
class FaultGuard {
 public:
  struct JumpBuffer {
    os::JumpPlace jump;
    bool stoppable;
  };

  FaultGuard();
  ~FaultGuard();
  FaultGuard(const FaultGuard&) = delete;

  // Between these two calls, kernel code on this thread is abandoned once either flag is set.
  void watch(const std::atomic<bool>& failed, const std::atomic<bool>& cancelled) {
    failed_ = &failed;
    cancelled_ = &cancelled;
    watching_.store(true);
  }
  void unwatch() { watching_.store(false, std::memory_order_release); }

  template <class Call>
  std::optional<Abort> run_kernel(const Call& call) {
    return attempt(call, true);
  }

  // For our own reads and writes at addresses that a kernel gave.
  template <class Call>
  std::optional<Abort> touch(const Call& call) {
    return attempt(call, false);
  }

  // These bracket a call from kernel code into ours. If a watched flag is set, the second does not return.
  JumpBuffer* leave_kernel() {
    JumpBuffer* const buffer = jump_buffer_.load(std::memory_order_relaxed);
    aim_at(nullptr);
    return buffer;
  }
  void enter_kernel(JumpBuffer* buffer) {
    aim_at(buffer);
    // An interrupt that came before the line above was ignored, but its flag was already set.
    if (must_stop()) jump({Abort::Cause::Stopped, std::nullopt});
  }

 private:
  friend struct FaultGuards;

  template <class Call>
  [[gnu::noinline]] std::optional<Abort> attempt(const Call& call, bool stoppable) {
    JumpBuffer buffer;
    buffer.stoppable = stoppable;
    if (CUORE_SET_JUMP(buffer.jump) != 0) return abort_;
    if (stoppable)
      enter_kernel(&buffer);
    else
      aim_at(&buffer);
    call();
    aim_at(nullptr);
    return std::nullopt;
  }

  void aim_at(JumpBuffer* buffer) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    jump_buffer_.store(buffer, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  bool must_stop() const { return failed_->load() || cancelled_->load(); }
  [[noreturn]] void jump(Abort abort);

  std::atomic<JumpBuffer*> jump_buffer_ = nullptr;
  std::atomic<bool> watching_ = false;
  const std::atomic<bool>*failed_ = nullptr, *cancelled_ = nullptr;
  Abort abort_{};
  os::GuardedThread thread_;
};

}  // namespace cuore::cpu::execution
