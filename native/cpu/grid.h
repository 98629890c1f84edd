#pragma once

#include <atomic>
#include <cstdint>
#include <new>
#include <optional>
#include <utility>

#include "cpu/abi.h"
#include "cpu/executor.h"
#include "cpu/signals.h"

namespace cuore::check {
class LaunchChecker;
class TeamChecker;
}  // namespace cuore::check

namespace cuore::cpu::execution {

// Thrown to leave a grid that has failed or been cancelled. A new failure is thrown as its `Fault`.
struct Stopped {};

// What the threads that run one launch share. It is handed out in *teams*: clusters, or else single blocks.
struct Grid {
  Grid(const GridLaunch& launch, const std::atomic<bool>& cancelled, std::uint64_t id)
      : launch(launch), kernel(*launch.kernel), cancelled(cancelled), id(id) {
    for (int axis = 0; axis < 3; ++axis) {
      teams[axis] = launch.grid[axis] / launch.cluster[axis];
      team_count *= teams[axis];
      team_blocks *= launch.cluster[axis];
      block_threads *= kernel.block[axis];
    }
    block_warps = (block_threads + kWarpSize - 1) / kWarpSize;
  }

  // Keeps the first fault and stops every thread. `fault` may be read once they have all left.
  void fail(Fault first) {
    if (failed.exchange(true)) return;
    fault = std::move(first);
    interrupt_kernels();
  }

  // Turns whatever `work` throws into the grid's failure.
  template <class Work>
  void attempt(const Work& work) noexcept {
    try {
      work();
    } catch (Fault& thrown) {
      fail(std::move(thrown));
    } catch (const Stopped&) {
      fail({FaultKind::Cancelled, {}});
    } catch (const std::bad_alloc&) {
      fail({FaultKind::OutOfMemory, {}});
    }
  }

  const GridLaunch& launch;
  const KernelImage& kernel;
  const std::atomic<bool>& cancelled;
  const std::uint64_t id;
  check::LaunchChecker* checker = nullptr;
  std::uint32_t teams[3];
  std::uint64_t team_count = 1;
  std::uint32_t team_blocks = 1, block_threads = 1, block_warps;

  std::atomic<bool> failed = false;
  std::atomic<bool> teams_wait = false;  // some team has been seen waiting for another
  std::optional<Fault> fault;            // Cancelled and OutOfMemory are worded later, once memory is free

  alignas(64) std::atomic<std::uint64_t> next_team = 0;

  // What cooperative groups expect the driver to provide.
  struct Workspace {
    std::uint32_t size = sizeof(Workspace), barrier = 0;
  };
  alignas(64) Workspace workspace;
};

}  // namespace cuore::cpu::execution
