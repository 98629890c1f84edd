#include "cpu/arena.h"

#include <algorithm>

#include "cpu/host_memory.h"

namespace cuore::cpu::execution {
namespace {

// The places that a warp touches between two pauses may all fall in one set of the cache, so they must fit
// its ways. A grid whose strides are too short for that may take as many as the whole cache holds.
std::uint32_t stint_for(const Grid& grid) {
  constexpr std::uint64_t kCacheWays = 8, kCacheWords = 8192;
  return static_cast<std::uint32_t>(std::max(kCacheWays, kCacheWords / grid.block_threads / grid.team_count));
}

}  // namespace

void Arena::prepare(Grid& grid, const Host& host, const Services& services) {
  constexpr std::size_t kDataBytes = 4096;
  const GridLaunch& launch = grid.launch;
  const KernelImage& kernel = grid.kernel;
  const std::uint32_t shared_bytes = kernel.shared_bytes + launch.dynamic_shared_bytes;
  // As on a GPU, a cluster's shared address has the block's rank in its top byte. The gaps are never touched.
  const std::size_t shared_stride = grid.team_blocks > 1 ? 1 << 24 : round_up(shared_bytes, 1024);
  // Whole warps, since generated code may interleave the words of a warp's threads.
  const std::size_t local_stride =
      round_up(std::size_t{grid.block_warps} * kWarpSize * kernel.local_bytes, 64);
  const std::size_t frames_stride = std::size_t{grid.block_warps} * kernel.frame_bytes;

  std::size_t size = 0;
  const auto reserve = [&](std::size_t bytes, std::size_t alignment = 64) {
    const std::size_t offset = round_up(size, alignment);
    size = offset + bytes;
    return offset;
  };
  const std::size_t guards = reserve(kernel.site_count * sizeof(Guard));
  const std::size_t addresses = reserve(kWarpSize * sizeof(std::uint64_t));
  const std::size_t data = reserve(kDataBytes);
  const std::size_t frames = reserve(grid.team_blocks * frames_stride);
  const std::size_t shared = reserve(grid.team_blocks * shared_stride, 1024);
  const std::size_t local = reserve(grid.team_blocks * local_stride);
  // A whole vector may be read where only its first lanes are active.
  reserve(kDataBytes);
  if (size > memory_.size()) {
    if (!host_can_spare(grid.team_blocks * (frames_stride + shared_bytes + local_stride)))
      throw std::bad_alloc();
    memory_ = Mapping(size);
  }
  std::byte* const base = memory_.data();

  Block block{};
  block.owner = &grid;
  block.host = &host;
  block.services = services;
  block.parameters = launch.parameters;
  block.module_data = launch.module_data;
  block.cluster_shared = base + shared;
  block.guards = reinterpret_cast<Guard*>(base + guards);
  block.addresses = reinterpret_cast<std::uint64_t*>(base + addresses);
  block.data = base + data;
  block.grid_workspace = launch.cooperative ? reinterpret_cast<std::uintptr_t>(&grid.workspace) : 0;
  block.grid_id = grid.id;
  std::copy_n(launch.grid, 3, block.grid);
  std::copy_n(launch.cluster, 3, block.cluster);
  block.shared_bytes = shared_bytes;
  block.shared_stride = static_cast<std::uint32_t>(shared_stride);
  block.dynamic_shared_bytes = launch.dynamic_shared_bytes;
  block.explicit_cluster = launch.explicit_cluster;
  block.stint = stint_for(grid);
  std::fill_n(block.guards, kernel.site_count, Guard{});

  blocks_.clear();
  for (std::size_t rank = 0; rank < grid.team_blocks; ++rank) {
    block.shared = base + shared + rank * shared_stride;
    block.local = base + local + rank * local_stride;
    block.frames = base + frames + rank * frames_stride;
    blocks_.push_back(block);
  }
}

void Arena::place(std::uint64_t index) {
  const Grid& grid = *blocks_[0].owner;
  for (std::uint32_t rank = 0; rank < grid.team_blocks; ++rank) {
    Block& block = blocks_[rank];
    block.multiprocessor = static_cast<std::uint32_t>((index * grid.team_blocks + rank) % kMultiprocessors);
    std::uint64_t team = index;
    std::uint32_t member = rank;
    for (int axis = 0; axis < 3; ++axis) {
      const std::uint32_t width = block.cluster[axis];
      block.block[axis] = static_cast<std::uint32_t>(team % grid.teams[axis]) * width + member % width;
      team /= grid.teams[axis];
      member /= width;
    }
  }
}

}  // namespace cuore::cpu::execution
