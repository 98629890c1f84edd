// The caching allocator of c10/cuda. It caches nothing, so the checker knows each block's size and lifetime.
#pragma once

#include <c10/core/Allocator.h>
#include <cuore/streams.h>

namespace c10::cuda::CUDACachingAllocator {

inline void* raw_alloc(size_t bytes) {
  void* block = nullptr;
  C10_CUDA_CHECK(cudaMalloc(&block, bytes));
  return block;
}
inline void* raw_alloc_with_stream(size_t bytes, cudaStream_t) { return raw_alloc(bytes); }
inline void raw_delete(void* block) { cudaFree(block); }
inline void recordStream(const DataPtr&, CUDAStream) {}
inline void emptyCache() {}

struct CUDAAllocator : Allocator {
  DataPtr allocate(size_t bytes) override {
    void* const block = raw_alloc(bytes);
    return {block, block, raw_deleter(), Device(DeviceType::CUDA, 0)};
  }
  DeleterFnPtr raw_deleter() const override { return raw_delete; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
  }
};

inline CUDAAllocator* get() {
  static CUDAAllocator allocator;
  return &allocator;
}

}  // namespace c10::cuda::CUDACachingAllocator

namespace at::cuda {

inline Allocator* getCUDADeviceAllocator() { return CUDACachingAllocator::get(); }

}  // namespace at::cuda
