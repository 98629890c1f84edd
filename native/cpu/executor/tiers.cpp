#include "cpu/executor/tiers.h"

#include <algorithm>
#include <future>
#include <system_error>
#include <thread>

namespace cuore::cpu {
namespace {

// A kernel is hot after a few launches, or once it has run for a part of the time that the compiler needs.
constexpr std::uint32_t kHotLaunches = 24;

// A short compilation comes early, since more launches usually follow, and a program that times those has
// warmed up with the first. A long one must be earned.
TieredKernel::Duration hot_time(TieredKernel::Duration compile_time) {
  return std::max(compile_time / 16, (compile_time - std::chrono::milliseconds(200)) / 2);
}

std::atomic<TieredKernel::Compiler> tier_compiler = nullptr;
std::atomic<bool> has_new_kernels = false;

// The compiler gets a thread of its own, since a kernel's has little stack to spare. It needs Python's lock,
// whose holder may be spinning until this very kernel ends, so the wait has a limit.
void compile_version(std::uintptr_t kernel, TieredKernel::Version version, TieredKernel::Duration patience) {
  std::packaged_task<void()> task([=] { tier_compiler.load()(kernel, version); });
  const std::future<void> done = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return;  // The system allows no more threads, and the quick code still works.
  }
  done.wait_for(patience);
}

}  // namespace

TieredKernel::TieredKernel(const KernelImage& image, std::size_t state_bytes, std::uint32_t turns,
                           Duration compile_time)
    : KernelImage(image),
      quick(reinterpret_cast<Resume>(reinterpret_cast<std::uintptr_t>(image.run))),
      state_bytes(state_bytes),
      turns(turns),
      compile_time_(compile_time) {
  run = nullptr;
  has_new_kernels = true;
}

void TieredKernel::set_compiler(Compiler compiler) { tier_compiler = compiler; }

void TieredKernel::optimize_all() {
  if (has_new_kernels.load(std::memory_order_relaxed) && has_new_kernels.exchange(false))
    compile_version(0, Version::Optimized, std::chrono::seconds(10));
}

void TieredKernel::supply(Version version, const KernelImage& image) {
  if (version == Version::Optimized)
    optimized_.store(image.run, std::memory_order_release);
  else
    continuation_.store(reinterpret_cast<Resume>(reinterpret_cast<std::uintptr_t>(image.run)),
                        std::memory_order_release);
}

void TieredKernel::spend(std::uint64_t grid, Duration step, Duration in_call) {
  constexpr auto relaxed = std::memory_order_relaxed;
  const Duration::rep time = step.count() + 1;  // A coarse clock may not have moved.
  if (grid_.exchange(grid, relaxed) != grid) launches_.fetch_add(1, relaxed);
  const Duration total(total_.fetch_add(time, relaxed) + time);
  if (total > hot_time(compile_time_) || launches_.load(relaxed) >= kHotLaunches)
    request(Version::Optimized, wants_optimized_);
  // A continuation serves only the calls that are under way.
  if (in_call > compile_time_ / 2) request(Version::Continuation, wants_continuation_);
}

// Other threads go on in quick code meanwhile.
void TieredKernel::request(Version version, std::atomic<bool>& is_requested) {
  if (is_requested.load(std::memory_order_relaxed) || is_requested.exchange(true)) return;
  const KernelImage* const image = this;
  compile_version(reinterpret_cast<std::uintptr_t>(image), version,
                  std::chrono::seconds(5) + 10 * compile_time_);
}

}  // namespace cuore::cpu
