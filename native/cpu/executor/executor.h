// Runs the grids of compiled kernels on the CPU. This is all that the CPU device's queues see of it.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "cpu/executor/fault.h"

namespace cuore::cpu {

struct KernelImage;  // abi.h; made by cuore.simt for one kernel and block shape

// Memory that every guarded kernel may store to: allocations, module data and registered arrays.
// Thread-safe. Ranges may overlap or repeat; `forget` undoes one `remember` of the same range.
void remember_memory(Range range);
void forget_memory(Range range);
bool is_known_memory(std::uintptr_t address);

namespace execution {
struct Family;
}

// Of a grid that a kernel launched.
struct Descent {
  std::shared_ptr<execution::Family> family;
  std::shared_ptr<const void> lineage{};  // a tool's record of what its ancestors did before launching it
};

struct GridLaunch {
  const KernelImage* kernel;
  int device;                // its ordinal, below kMostDevices
  std::uint32_t grid[3];     // in blocks
  std::uint32_t cluster[3];  // in blocks; 1, 1, 1 without clusters
  std::uint32_t dynamic_shared_bytes;
  const std::byte* parameters;    // packed as the driver packs them, aligned to 16 bytes
  std::byte* module_data;         // the module's __device__ and __constant__ variables
  std::span<const Range> arrays;  // further memory that this launch may store to
  std::span<const Range> inputs;  // for an observer: the arguments that it may only read
  bool guarded;                   // false lets stores go anywhere
  bool cooperative;
  bool explicit_cluster;
  const Descent* descent = nullptr;
};

// Runs every block, and every grid that they launch, on the calling thread and the worker pool, and returns
// the first fault. Any number of threads may call it at once. It never touches Python. To end it early, set
// `cancelled` and then call `interrupt_cancelled_grids` until it returns.
std::optional<Fault> run_grid(const GridLaunch& launch, const std::atomic<bool>& cancelled);
void interrupt_cancelled_grids();

// `threads` counts the caller of `run_grid`. Workers start on first need; both need every grid to have ended.
void set_thread_count(unsigned threads);
void stop_workers();

// Each device has its own heap for malloc and its own limit on printf. As on a GPU, a size is fixed once a
// kernel has used it: the setter then returns false. None of these may be called while the device runs a
// grid.
inline constexpr int kMostDevices = 64;
inline constexpr std::size_t kDefaultHeapBytes = 8 << 20, kDefaultPrintfBytes = 8448 << 10;
bool set_heap_bytes(int device, std::size_t bytes);
bool set_printf_bytes(int device, std::size_t bytes);
// What kernels print is held back, as a GPU holds it, until it is taken. If there is much of it, or it has
// waited a short while, `print` is called on a thread of its own and must take it.
void on_printf_overdue(void (*print)());
bool holds_printf();
std::string take_printf();
// For a forked child, since the text is its parent's to print.
void forget_printf();
// Frees all that kernels have taken with malloc, and lets both sizes be set again.
void reset_services(int device);

// What the CPU device presents. A cooperative launch holds at most their product in blocks.
inline constexpr unsigned kMultiprocessors = 16, kBlocksPerMultiprocessor = 32;

}  // namespace cuore::cpu
