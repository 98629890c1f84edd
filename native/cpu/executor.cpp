#include "cpu/executor.h"

#include "check/team_checker.h"
#include "cpu/faults.h"
#include "cpu/grid.h"
#include "cpu/runner.h"
#include "cpu/signals.h"
#include "cpu/workers.h"

namespace cuore::cpu {
namespace {

using namespace execution;

class GridJob final : public SharedJob {
 public:
  explicit GridJob(Grid& grid) : grid_(grid) {}

  bool help() noexcept override {
    try {
      return Runner::current().help(grid_);
    } catch (const std::bad_alloc&) {
      return false;  // This worker could not set itself up, and has claimed nothing.
    }
  }

 private:
  Grid& grid_;
};

Fault worded(Fault fault, const KernelImage& kernel) {
  if (fault.kind == FaultKind::Cancelled) return kernel_fault(kernel, fault.kind, "cancelled");
  if (fault.kind == FaultKind::OutOfMemory && fault.message.empty())
    return kernel_fault(kernel, fault.kind,
                        "the host has no memory for its blocks' registers, shared and local memory");
  return fault;
}

}  // namespace

std::optional<Fault> run_grid(const GridLaunch& launch, const std::atomic<bool>& cancelled) {
  static std::atomic<std::uint64_t> grids = 0;
  Grid grid(launch, cancelled, grids.fetch_add(1, std::memory_order_relaxed) + 1);
  GridJob job(grid);
  grid.attempt([&] {
    const auto checker = grid.kernel.checks ? std::make_unique<check::LaunchChecker>(grid) : nullptr;
    grid.checker = checker.get();
    claim_fault_signals();
    Runner::current().lead(grid, job);
  });
  if (!grid.fault || grid.fault->kind == FaultKind::Reported) return std::nullopt;
  return worded(std::move(*grid.fault), grid.kernel);
}

void interrupt_cancelled_grids() { interrupt_kernels(); }

}  // namespace cuore::cpu
