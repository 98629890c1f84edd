#include "cpu/executor/executor.h"

#include "cpu/executor/launch_observer.h"
#include "observer.h"
#include "cpu/executor/grid.h"
#include "cpu/executor/runner.h"
#include "os/signals.h"
#include "cpu/executor/workers.h"
#include "cpu/services/children.h"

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

}  // namespace

Outcome execution::run_without_children(const GridLaunch& launch, const std::atomic<bool>& cancelled) {
  static std::atomic<std::uint64_t> grids = 0;
  Grid grid(launch, cancelled, grids.fetch_add(1, std::memory_order_relaxed) + 1);
  GridJob job(grid);
  grid.attempt([&] {
    const auto observer = grid.kernel.tool ? Observer::find(grid.kernel.tool)->observe(grid) : nullptr;
    grid.observer = observer.get();
    claim_fault_signals();
    Runner::current().lead(grid, job);
  });
  std::unique_ptr<Children> children(grid.children.load(std::memory_order_relaxed));
  if (children) children->end_early_run(grid);
  if (grid.fault && grid.fault->kernel.empty()) {  // or else it is a child's
    grid.fault->kernel = grid.kernel.text;
    grid.fault->image = reinterpret_cast<std::uintptr_t>(&grid.kernel);
    grid.fault->malloc_failed = grid.malloc_failed;
  }
  return {std::move(grid.fault), std::move(children)};
}

std::optional<Fault> run_grid(const GridLaunch& launch, const std::atomic<bool>& cancelled) {
  auto [fault, children] = run_without_children(launch, cancelled);
  if (children && !fault) [[unlikely]]
    fault = run_descendants(std::move(children), cancelled);
  if (!fault || fault->kind == FaultKind::Reported) return std::nullopt;
  return std::move(fault);
}

void interrupt_cancelled_grids() { interrupt_kernels(); }

}  // namespace cuore::cpu
