// What cuda_runtime.h adds to the runtime's calls in device code under nvcc: default streams and typed pointers.
#pragma once

static inline __device__ cudaError_t cudaEventRecord(cudaEvent_t event) { return cudaEventRecord(event, 0); }
static inline __device__ cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  return cudaStreamWaitEvent(stream, event, 0);
}

static inline __device__ cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size,
                                                     cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, size, kind, 0);
}
static inline __device__ cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from,
                                                       size_t from_pitch, size_t width, size_t height,
                                                       cudaMemcpyKind kind) {
  return cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, 0);
}
static inline __device__ cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* copy) {
  return cudaMemcpy3DAsync(copy, 0);
}

static inline __device__ cudaError_t cudaMemsetAsync(void* to, int value, size_t size) {
  return cudaMemsetAsync(to, value, size, 0);
}
static inline __device__ cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int value, size_t width,
                                                       size_t height) {
  return cudaMemset2DAsync(to, pitch, value, width, height, 0);
}
static inline __device__ cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int value, cudaExtent extent) {
  return cudaMemset3DAsync(to, value, extent, 0);
}

// NVRTC declares these templates, and leaves them undefined.
template <class T>
static inline __device__ cudaError_t cudaMalloc(T** pointer, size_t size) {
  return cudaMalloc((void**)pointer, size);
}
template <class T>
static inline __device__ cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, T* kernel) {
  return cudaFuncGetAttributes(attributes, (const void*)kernel);
}
template <class T>
static inline __device__ cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, T kernel,
                                                                                   int threads, size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, (const void*)kernel, threads, shared);
}
template <class T>
static inline __device__ cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, T kernel, int threads, size_t shared, unsigned flags) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, (const void*)kernel, threads, shared,
                                                                flags);
}
