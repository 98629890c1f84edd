// The generators of ATen/cuda. Each is a CPU generator, which picks where a kernel starts in Philox's stream.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Generator.h>
#include <ATen/cuda/PhiloxCudaState.h>
#include <cuore/streams.h>

extern "C" {
// Python sets it once the extension has loaded.
__attribute__((weak, visibility("default"))) c10::GeneratorImpl* cuore_default_generator;
}

namespace at {

// It has no members of its own, since PyTorch casts a CPUGeneratorImpl to it.
struct CUDAGeneratorImpl : CPUGeneratorImpl {
  // The offset is a multiple of 4, as on a GPU, and leaves room for any increment within an int64.
  std::pair<uint64_t, uint64_t> philox_engine_inputs(uint64_t) {
    return {current_seed(), random64() >> 4 << 2};
  }

  PhiloxCudaState philox_cuda_state(uint64_t increment) {
    const auto [seed, offset] = philox_engine_inputs(increment);
    return {seed, offset};
  }
};

namespace cuda::detail {

inline const Generator& getDefaultCUDAGenerator(DeviceIndex index = -1) {
  c10::cuda::set_device(index);
  static const auto* const generator =
      new Generator(c10::intrusive_ptr<c10::GeneratorImpl>::reclaim_copy(cuore_default_generator));
  return *generator;
}

}  // namespace cuda::detail
}  // namespace at
