// The memory of one resident cluster, and the contexts through which generated code sees it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/abi.h"
#include "cpu/executor/grid.h"
#include "os/mapping.h"

namespace cuore::cpu::execution {

class LineBuffer;

// What services need of the thread that runs a block.
struct Host {
  FaultGuard& fault_guard;
  LineBuffer& output;
};

struct Block : Context {
  Grid* owner;
  const Host* host;
  ClusterObserver* observer;

  std::size_t local_bytes() const { return std::size_t{owner->block_threads} * owner->kernel.local_bytes; }
  ThreadPlace place() const { return {std::to_array(block)}; }
  ThreadPlace place(std::uint32_t thread, std::uint32_t site) const;
  Strand* first_strand(unsigned warp) const {
    return reinterpret_cast<Strand*>(frames + std::size_t{warp} * owner->kernel.frame_bytes);
  }
};

class Arena {
 public:
  // Lays the memory out for a launch. Allocates only if no earlier launch needed as much.
  void prepare(Grid& grid, const Host& host);
  // Gives the blocks the coordinates of the grid's cluster `index`.
  void place(std::uint64_t index);

  // In order of their rank in the cluster.
  std::span<Block> blocks() { return blocks_; }
  std::size_t bytes() const { return memory_.size(); }

 private:
  Mapping memory_;
  std::vector<Block> blocks_;
};

}  // namespace cuore::cpu::execution
