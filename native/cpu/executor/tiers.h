// A kernel that starts in code that was quick to compile, and moves to optimised code once it is hot.
//
// All its versions are made from one text of LLVM IR, by cuore/simt/llvm/tier_ir.py. So they have the same
// frames and tables, and any call of `KernelImage::run` may go to either tier. A call that lasts long moves
// too, by *on-stack replacement*: quick code keeps its variables in a `LoopState` and pauses at loops' heads,
// and the *continuation* is optimised code that starts from such a state.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "cpu/abi.h"

namespace cuore::cpu {

struct alignas(256) LoopState {
  std::uint32_t loop;   // where to go on, from 1; 0 starts as `KernelImage::run` does
  std::uint32_t turns;  // how many heads of loops quick code passes before it pauses
  // The variables follow, in the rest of `TieredKernel::state_bytes`.
};

// What quick code returns when it has paused.
inline constexpr std::int32_t kPaused = -3;

// Its `run` is null, which tells it from a plain image.
class TieredKernel : public KernelImage {
 public:
  using Run = decltype(KernelImage::run);
  using Resume = std::int32_t (*)(Context*, Strand*, LoopState*);
  using Duration = std::chrono::nanoseconds;
  enum class Version { Optimized, Continuation };
  // Has `supply` called on the kernel at that address, if it still exists; for 0, on every one.
  using Compiler = void (*)(std::uintptr_t kernel, Version) noexcept;

  // `quick.run` is a `Resume`. `compile_time` is about what an optimised version costs.
  TieredKernel(const KernelImage& quick, std::size_t state_bytes, std::uint32_t turns, Duration compile_time);

  static TieredKernel* of(const KernelImage& image) {
    return image.run ? nullptr : static_cast<TieredKernel*>(const_cast<KernelImage*>(&image));
  }
  static void set_compiler(Compiler compiler);
  // For when a time is about to be measured, which quick code and a later compilation would spoil.
  static void optimize_all();

  void supply(Version version, const KernelImage& image);
  // These are null until they have been supplied.
  Run optimized() const { return optimized_.load(std::memory_order_acquire); }
  Resume continuation() const { return continuation_.load(std::memory_order_acquire); }

  // Counts the time of a step in quick code, which was part of a call that has now taken `in_call` and goes
  // on, or else ended one. If that makes a version worth its cost, this waits while it is compiled.
  void spend(std::uint64_t grid, Duration step, Duration in_call);

  const Resume quick;
  const std::size_t state_bytes;
  const std::uint32_t turns;

 private:
  void request(Version version, std::atomic<bool>& is_requested);

  const Duration compile_time_;
  std::atomic<Run> optimized_ = nullptr;
  std::atomic<Resume> continuation_ = nullptr;
  std::atomic<bool> wants_optimized_ = false, wants_continuation_ = false;
  std::atomic<std::uint64_t> grid_ = 0;
  std::atomic<std::uint32_t> launches_ = 0;
  std::atomic<Duration::rep> total_ = 0;
};

}  // namespace cuore::cpu
