// The part of the CUDA driver's ABI that native code calls, declared here so that building needs no toolkit.
#pragma once

#include "device.h"

namespace cuore::gpu {

// CUlaunchAttribute, for the attributes whose value is one to three integers.
struct LaunchAttribute {
  enum Id : int { kCooperative = 2, kCluster = 4, kClusterPolicy = 5, kProgrammaticSerialization = 6, kPriority = 8 };
  Id id;
  alignas(8) std::uint32_t value[16];
};
static_assert(sizeof(LaunchAttribute) == 72);

// CUlaunchConfig.
struct LaunchConfig {
  Dim3 grid, block;
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

inline constexpr int kDevicePointerAttribute = 3;
inline constexpr unsigned kPortableMappedHostMemory = 3;

// Each function's exported name, then its parameters.
#define CUORE_DRIVER_FUNCTIONS(F)                                                                              \
  F(cuDevicePrimaryCtxRetain, Handle*, int)                                                                    \
  F(cuDevicePrimaryCtxRelease_v2, int)                                                                         \
  F(cuCtxGetCurrent, Handle*)                                                                                  \
  F(cuCtxSetCurrent, Handle)                                                                                   \
  F(cuCtxSynchronize, void)                                                                                    \
  F(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,      \
    void**, void**)                                                                                            \
  F(cuLaunchKernelEx, const LaunchConfig*, Handle, void**, void**)                                             \
  F(cuStreamCreateWithPriority, Handle*, unsigned, int)                                                        \
  F(cuStreamGetFlags, Handle, unsigned*)                                                                       \
  F(cuStreamGetPriority, Handle, int*)                                                                         \
  F(cuStreamDestroy_v2, Handle)                                                                                \
  F(cuStreamSynchronize, Handle)                                                                               \
  F(cuStreamIsCapturing, Handle, int*)                                                                         \
  F(cuStreamWaitEvent, Handle, Handle, unsigned)                                                               \
  F(cuEventCreate, Handle*, unsigned)                                                                          \
  F(cuEventDestroy_v2, Handle)                                                                                 \
  F(cuEventRecord, Handle, Handle)                                                                             \
  F(cuEventQuery, Handle)                                                                                      \
  F(cuEventSynchronize, Handle)                                                                                \
  F(cuEventElapsedTime, float*, Handle, Handle)                                                                \
  F(cuMemAlloc_v2, Address*, std::size_t)                                                                      \
  F(cuMemFree_v2, Address)                                                                                     \
  F(cuMemAllocFromPoolAsync, Address*, std::size_t, Handle, Handle)                                            \
  F(cuMemFreeAsync, Address, Handle)                                                                           \
  F(cuMemHostAlloc, Address*, std::size_t, unsigned)                                                           \
  F(cuMemFreeHost, Address)                                                                                    \
  F(cuPointerGetAttributes, unsigned, const int*, void**, Address)                                             \
  F(cuMemcpyAsync, Address, Address, std::size_t, Handle)                                                      \
  F(cuMemsetD8Async, Address, unsigned char, std::size_t, Handle)                                              \
  F(cuMemsetD16Async, Address, unsigned short, std::size_t, Handle)                                            \
  F(cuMemsetD32Async, Address, unsigned, std::size_t, Handle)

struct Driver {
#define CUORE_DECLARE(name, ...) Status (*name)(__VA_ARGS__);
  CUORE_DRIVER_FUNCTIONS(CUORE_DECLARE)
#undef CUORE_DECLARE
};

}  // namespace cuore::gpu
