// What books and courses use and CUDA has since removed, in terms of what replaced it. A part is included
// only in a build that failed without it; builds.py chooses the parts.
#pragma once
#ifdef __cplusplus
#include <cuda_runtime.h>

#ifdef CUORE_THREAD_CALLS
#define cudaThreadSynchronize cudaDeviceSynchronize
#define cudaThreadExit cudaDeviceReset
#define cudaThreadSetLimit cudaDeviceSetLimit
#define cudaThreadGetLimit cudaDeviceGetLimit
#define cudaThreadSetCacheConfig cudaDeviceSetCacheConfig
#define cudaThreadGetCacheConfig cudaDeviceGetCacheConfig
#endif

#if defined(CUORE_SHUFFLES) && defined(__CUDA_ARCH__)  // The host's pass still has their declarations.
#define CUORE_SHUFFLE(name)                                              \
  template <class T>                                                     \
  __device__ __forceinline__ T name(T value, int lane, int width = 32) { \
    return name##_sync(__activemask(), value, lane, width);              \
  }
CUORE_SHUFFLE(__shfl)
CUORE_SHUFFLE(__shfl_up)
CUORE_SHUFFLE(__shfl_down)
CUORE_SHUFFLE(__shfl_xor)
#endif

#if defined(CUORE_VOTES) && defined(__CUDACC__)
#define __any(...) __any_sync(__activemask(), __VA_ARGS__)
#define __all(...) __all_sync(__activemask(), __VA_ARGS__)
#define __ballot(...) __ballot_sync(__activemask(), __VA_ARGS__)
#endif

#ifdef CUORE_DEVICE_NUMBERS
inline cudaMemLocation cuoreLocation(int device) {
  cudaMemLocation location = {};
  location.type = device == cudaCpuDeviceId ? cudaMemLocationTypeHost : cudaMemLocationTypeDevice;
  location.id = device == cudaCpuDeviceId ? 0 : device;
  return location;
}

inline cudaError_t cudaMemPrefetchAsync(const void* data, size_t size, int device, cudaStream_t stream = 0) {
  return cudaMemPrefetchAsync(data, size, cuoreLocation(device), 0, stream);
}

inline cudaError_t cudaMemAdvise(const void* data, size_t size, cudaMemoryAdvise advice, int device) {
  return cudaMemAdvise(data, size, advice, cuoreLocation(device));
}
#endif

#ifdef CUORE_CONTEXT_CREATION
#include <cuda.h>

inline CUresult cuCtxCreate(CUcontext* context, unsigned flags, CUdevice device) {
  return cuCtxCreate(context, 0, flags, device);
}
#endif

#ifdef CUORE_PROPERTIES
struct cuoreDeviceProp : cudaDeviceProp {
  int clockRate, memoryClockRate, deviceOverlap, kernelExecTimeoutEnabled, computeMode;
  int maxTexture1DLinear, singleToDoublePrecisionPerfRatio, cooperativeMultiDeviceLaunch;
};

inline cudaError_t cudaGetDeviceProperties(cuoreDeviceProp* all, int device) {
  if (!all) return cudaErrorInvalidValue;
  *all = cuoreDeviceProp();
  if (cudaError_t status = cudaGetDeviceProperties(static_cast<cudaDeviceProp*>(all), device)) return status;
  cudaDeviceGetAttribute(&all->clockRate, cudaDevAttrClockRate, device);
  cudaDeviceGetAttribute(&all->memoryClockRate, cudaDevAttrMemoryClockRate, device);
  cudaDeviceGetAttribute(&all->deviceOverlap, cudaDevAttrGpuOverlap, device);
  cudaDeviceGetAttribute(&all->kernelExecTimeoutEnabled, cudaDevAttrKernelExecTimeout, device);
  cudaDeviceGetAttribute(&all->computeMode, cudaDevAttrComputeMode, device);
  cudaDeviceGetAttribute(&all->maxTexture1DLinear, cudaDevAttrMaxTexture1DLinearWidth, device);
  return cudaDeviceGetAttribute(&all->singleToDoublePrecisionPerfRatio,
                                cudaDevAttrSingleToDoublePrecisionPerfRatio, device);
}
#define cudaDeviceProp cuoreDeviceProp
#endif
#endif
