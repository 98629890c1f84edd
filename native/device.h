// The device operations under every stream, event, buffer and launch. This is the only place where the GPU
// and the CPU differ in native code. Nothing here touches Python, so any call may run without the GIL.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "cpu/executor.h"

namespace cuore {

using Handle = std::uintptr_t;
using Address = std::uintptr_t;
using Dim3 = std::array<std::uint32_t, 3>;
using cpu::Range;

// A CUresult, on both backends.
using Status = int;
inline constexpr Status kSuccess = 0, kOutOfMemory = 2, kInvalidHandle = 400, kNotReady = 600;

inline constexpr Handle kLegacyStream = 1, kPerThreadStream = 2;
inline constexpr unsigned kNonBlockingStream = 1;
inline constexpr unsigned kUntimedEvent = 2;

struct LaunchShape {
  Dim3 grid{1, 1, 1};  // in clusters where `cluster` is set, else in blocks
  Dim3 block{1, 1, 1};
  std::optional<Dim3> cluster;
  std::uint32_t shared_bytes = 0;
  bool cooperative = false;
  bool programmatic_serialization = false;
  std::optional<int> cluster_policy, priority;
};

struct Launch {
  Handle function;
  Address module_data;
  const LaunchShape& shape;
  Dim3 blocks;                  // the grid, in blocks
  std::optional<Dim3> cluster;  // the shape's, or the one that the kernel's code sets
  std::span<const std::byte> packed;
  void** parameters;  // points into `packed`, one for each parameter
  std::span<const Range> arrays;
  bool guarded;
  std::span<const Range> inputs{};  // for the checker: the arrays that are read-only
};

class GraphDevice;

class Device {
 public:
  // `is_host`: kernels run in this address space, so host arrays need no copy.
  Device(int ordinal_, bool is_host_) : ordinal(ordinal_), is_host(is_host_) {}
  virtual ~Device() = default;

  const int ordinal;
  const bool is_host;

  virtual Handle handle() const = 0;
  virtual bool is_current() const = 0;
  virtual Status make_current() = 0;

  // These four can block for long. A device that can be cancelled returns kNotReady now and then, having
  // done nothing, so that its caller can look for Ctrl-C and call again.
  virtual Status launch(const Launch& launch, Handle stream) = 0;
  virtual Status synchronize() = 0;
  virtual Status synchronize_stream(Handle stream) = 0;
  virtual Status synchronize_event(Handle event) = 0;

  // Ends all pending work, which leaves a sticky fault. Does nothing on a GPU.
  virtual void cancel() {}
  virtual void clear_fault() {}
  virtual std::string fault_message() const { return {}; }

  virtual Status create_stream(Handle& stream, unsigned flags, int priority) = 0;
  virtual Status describe_stream(Handle stream, unsigned& flags, int& priority) = 0;
  virtual void destroy_stream(Handle stream) = 0;
  virtual bool is_capturing(Handle stream) = 0;
  virtual GraphDevice& graphs() = 0;

  virtual Status create_event(Handle& event, unsigned flags) = 0;
  virtual void destroy_event(Handle event) = 0;
  virtual Status record_event(Handle event, Handle stream) = 0;
  virtual Status query_event(Handle event) = 0;
  virtual Status await_event(Handle stream, Handle event) = 0;
  virtual Status elapsed_ms(float& ms, Handle start, Handle end) = 0;

  // Ordered on `stream`, unless `pool` is 0.
  virtual Status allocate(Address& address, std::size_t size, Handle pool, Handle stream) = 0;
  virtual void free(Range memory, Handle pool, Handle stream) = 0;
  virtual Status allocate_pinned(Address& address, std::size_t size) = 0;
  // Freed as memory of no pool is.
  virtual Status allocate_managed(Address& address, std::size_t size) {
    return allocate(address, size, 0, 0);
  }
  virtual void free_pinned(Range memory) = 0;
  // The address by which kernels reach this host memory in place, or 0 if they cannot.
  virtual Address map_host_memory(Range memory) = 0;

  virtual Status copy(Address to, Address from, std::size_t size, Handle stream) = 0;
  // The same for the memory of two devices, which need not be peers.
  virtual Status copy_between(Address to, const Device&, Address from, const Device&, std::size_t size,
                              Handle stream) {
    return copy(to, from, size, stream);
  }
  virtual Status fill(Address to, std::uint32_t pattern, unsigned width, std::size_t count,
                      Handle stream) = 0;
};

// Retains the primary context for the device's life. `find_symbol` gives a driver function's address.
Status open_gpu(std::unique_ptr<Device>& device, int ordinal,
                const std::function<Address(const char*)>& find_symbol);
std::unique_ptr<Device> open_cpu(int ordinal, std::size_t memory_bytes);

}  // namespace cuore
