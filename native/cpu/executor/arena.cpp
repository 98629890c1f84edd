#include "cpu/executor/arena.h"

#include <algorithm>

#include "cpu/services/services.h"
#include "os/host_memory.h"

namespace cuore::cpu::execution {
namespace {

// A grid's stride is often a power of two, so the places that a warp touches in one time slice may all map to
// one cache set, and must then fit its ways. A small grid's strides spread out, and may fill the whole cache.
std::uint32_t time_slice_for(const Grid& grid) {
  constexpr std::uint64_t kCacheWays = 8, kCacheWords = 8192;
  return static_cast<std::uint32_t>(
      std::max(kCacheWays, kCacheWords / grid.block_threads / grid.cluster_count));
}

}  // namespace

ThreadPlace Block::place(std::uint32_t thread, std::uint32_t site) const {
  const KernelImage& kernel = owner->kernel;
  const std::uint32_t row = thread / kernel.block[0];
  return {std::to_array(block),
          Coordinates{thread % kernel.block[0], row % kernel.block[1], row / kernel.block[1]},
          site < kernel.site_count ? kernel.text + kernel.sites[site].description : ""};
}

void Arena::prepare(Grid& grid, const Host& host) {
  constexpr std::size_t kDataBytes = 4096;
  const GridLaunch& launch = grid.launch;
  const KernelImage& kernel = grid.kernel;
  const std::uint32_t shared_bytes = kernel.shared_bytes + launch.dynamic_shared_bytes;
  const std::size_t alignment = kernel.alignment;
  // The launch's own parameters are aligned to 16 bytes.
  const bool copies_parameters = alignment > 16;
  // The gaps between a cluster's shared memories are never touched, and so cost nothing.
  const std::size_t shared_stride = grid.cluster_blocks > 1 ? 1 << kRankShift : round_up(shared_bytes, 1024);
  // Whole warps, since generated code may interleave the words of a warp's threads.
  const std::size_t local_stride = round_up(std::size_t{grid.block_warps} * kWarpSize * kernel.local_bytes,
                                            std::max<std::size_t>(alignment, 64));
  const std::size_t frames_stride = std::size_t{grid.block_warps} * kernel.frame_bytes;

  std::size_t size = 0;
  const auto reserve = [&](std::size_t bytes, std::size_t unit = 64) {
    const std::size_t offset = round_up(size, std::max(unit, alignment));
    size = offset + bytes;
    return offset;
  };
  const std::size_t guards = reserve(kernel.site_count * sizeof(Guard));
  const std::size_t addresses = reserve(kWarpSize * sizeof(std::uint64_t));
  const std::size_t data = reserve(kDataBytes);
  const std::size_t parameters = reserve(copies_parameters ? kernel.parameter_bytes : 0);
  const std::size_t frames = reserve(grid.cluster_blocks * frames_stride);
  reserve(kSharedMarginBytes);
  const std::size_t shared = reserve(grid.cluster_blocks * shared_stride + kSharedMarginBytes, 1024);
  const std::size_t local = reserve(grid.cluster_blocks * local_stride);
  // A whole vector may be read where only its first lanes are active.
  reserve(kDataBytes);
  size += alignment;  // A mapping is aligned only to a page.
  if (size > memory_.size()) {
    if (!host_can_spare(grid.cluster_blocks * (frames_stride + shared_bytes + local_stride)))
      throw std::bad_alloc();
    memory_ = Mapping::sparse(size);
  }
  auto* const base =
      reinterpret_cast<std::byte*>(round_up(reinterpret_cast<std::uintptr_t>(memory_.data()), alignment));
  // All but the gaps, whose edges a vector may reach into.
  const auto skipped = static_cast<std::size_t>(base - memory_.data());
  std::size_t used_from = 0;
  for (std::size_t rank = 0; grid.cluster_blocks > 1 && rank < grid.cluster_blocks; ++rank) {
    const std::size_t start = skipped + shared + rank * shared_stride;
    memory_.commit(used_from, start + shared_bytes + kSharedMarginBytes);
    used_from = start + shared_stride - kSharedMarginBytes;
  }
  memory_.commit(used_from, size);
  if (copies_parameters) std::copy_n(launch.parameters, kernel.parameter_bytes, base + parameters);

  Block block{};
  block.owner = &grid;
  block.host = &host;
  block.services = kServices;
  block.parameters = copies_parameters ? base + parameters : launch.parameters;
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
  block.time_slice = time_slice_for(grid);
  std::fill_n(block.guards, kernel.site_count, Guard{});

  blocks_.clear();
  for (std::size_t rank = 0; rank < grid.cluster_blocks; ++rank) {
    block.shared = base + shared + rank * shared_stride;
    block.local = base + local + rank * local_stride;
    block.frames = base + frames + rank * frames_stride;
    blocks_.push_back(block);
  }
}

void Arena::place(std::uint64_t index) {
  const Grid& grid = *blocks_[0].owner;
  for (std::uint32_t rank = 0; rank < grid.cluster_blocks; ++rank) {
    Block& block = blocks_[rank];
    block.multiprocessor = grid.partition.multiprocessor_of(index * grid.cluster_blocks + rank);
    std::uint64_t cluster = index;
    std::uint32_t member = rank;
    for (int axis = 0; axis < 3; ++axis) {
      const std::uint32_t width = block.cluster[axis];
      block.block[axis] = static_cast<std::uint32_t>(cluster % grid.clusters[axis]) * width + member % width;
      cluster /= grid.clusters[axis];
      member /= width;
    }
  }
}

}  // namespace cuore::cpu::execution
