// What kernel code needs of the thread that runs it: enough stack, and the default floating-point mode.
#pragma once

#include <cfenv>
#include <cstddef>
#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace cuore::cpu::execution {

// Rounds to nearest, keeps subnormals and masks exceptions. Afterwards the host has its mode and flags back.
class DefaultFloatMode {
#ifdef __x86_64__
 public:
  DefaultFloatMode() { _mm_setcsr(_MM_MASK_MASK); }
  ~DefaultFloatMode() { _mm_setcsr(host_); }

 private:
  unsigned host_ = _mm_getcsr();
#elif defined(__aarch64__)
  // glibc's default environment would keep the bits that change NaNs and the format of halves.
 public:
  DefaultFloatMode() {
    asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control_), "=r"(status_));
    if (control_ != 0) asm volatile("msr fpcr, xzr" ::: "memory");
  }
  ~DefaultFloatMode() {
    if (control_ != 0) asm volatile("msr fpcr, %0" ::"r"(control_) : "memory");
    asm volatile("msr fpsr, %0" ::"r"(status_) : "memory");
  }

 private:
  std::uint64_t control_, status_;
#else
 public:
  DefaultFloatMode() {
    std::fegetenv(&host_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&host_); }

 private:
  std::fenv_t host_;
#endif
};

// The stack of the thread that constructs it.
class NativeStack {
 public:
  NativeStack();

  // 0 if the caller is on some other stack.
  std::size_t free_bytes() const;
  // Calls `function` with at least `bytes` of stack free, on a temporary one if need be.
  void call(std::size_t bytes, void (*function)(void*) noexcept, void* argument) const;

 private:
  std::uintptr_t low_ = 0, high_ = 0;
};

}  // namespace cuore::cpu::execution
