// Runs the grids of compiled kernels on the CPU. This is all that the CPU device's queues see of it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace cuore::cpu {

struct KernelImage;  // abi.h; made by cuore.simt for one kernel and block shape

// The addresses [begin, end).
struct Range {
  std::uintptr_t begin, end;
};

// Memory that every guarded kernel may store to: allocations, module data and registered arrays.
// Thread-safe. Ranges may overlap or repeat; `forget` undoes one `remember` of the same range.
void remember_memory(Range range);
void forget_memory(Range range);
bool is_known_memory(std::uintptr_t address);

struct GridLaunch {
  const KernelImage* kernel;
  std::uint32_t grid[3];     // in blocks
  std::uint32_t cluster[3];  // in blocks; 1, 1, 1 without clusters
  std::uint32_t dynamic_shared_bytes;
  const std::byte* parameters;    // packed as the driver packs them, aligned to 16 bytes
  std::byte* module_data;         // the module's __device__ and __constant__ variables
  std::span<const Range> arrays;  // further memory that this launch may store to
  std::span<const Range> inputs;  // for the checker: the arguments that it may only read
  bool guarded;                   // false lets stores go anywhere
  bool cooperative;
  bool explicit_cluster;
};

enum class FaultKind {
  IllegalAddress,
  MisalignedAddress,
  Trap,
  Assert,
  StackOverflow,
  Deadlock,
  OutOfMemory,
  Cancelled,
  Reported,  // the checker has a finding that ends the grid; `run_grid` does not return this
};

struct Fault {
  FaultKind kind;
  std::string message;  // names the kernel and, where known, the block, thread, address and source line
};

// Runs every block, on the calling thread and the worker pool, and returns the first fault. Any number of
// threads may call it at once. It never touches Python. To end it early, set `cancelled` and then call
// `interrupt_cancelled_grids` until it returns.
std::optional<Fault> run_grid(const GridLaunch& launch, const std::atomic<bool>& cancelled);
void interrupt_cancelled_grids();

// `threads` counts the caller of `run_grid`. Workers start on first need; both need every grid to have ended.
void set_thread_count(unsigned threads);
void stop_workers();

// Frees all that kernels have taken with malloc. Every CPU device shares that heap.
void reset_device_heap();

// What the CPU device presents. A cooperative launch holds at most their product in blocks.
inline constexpr unsigned kMultiprocessors = 16, kBlocksPerMultiprocessor = 32;

}  // namespace cuore::cpu
