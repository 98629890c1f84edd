#include "cpu/executor.h"

namespace cuore::cpu {

std::optional<Fault> run_grid(const GridLaunch&, const std::atomic<bool>&) {
  return Fault{FaultKind::Trap, "this build has no scheduler for CPU kernels"};
}
void interrupt_cancelled_grids() {}
void set_thread_count(unsigned) {}
void stop_workers() {}

}  // namespace cuore::cpu
