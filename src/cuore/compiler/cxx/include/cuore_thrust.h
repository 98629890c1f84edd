// Makes Thrust's algorithms compile under NVRTC. It is included first, and comes with -default-device.
//
// Thrust's CUDA system launches kernels from the host, which NVRTC cannot compile. Called from a kernel, that
// system runs each algorithm sequentially in the calling thread, and so does the C++ system chosen here.
#pragma once
#ifndef THRUST_DEVICE_SYSTEM
#define THRUST_DEVICE_SYSTEM THRUST_DEVICE_SYSTEM_CPP
#endif

#include <cuore_host.h>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <type_traits>
#include <utility>
#if __has_include(<cuda/__nvtx/nvtx.h>)
#include <cuda/__nvtx/nvtx.h>
#endif

// Thrust names these in code that only the host runs.
namespace std {
template <class T, class Allocator> class vector;
struct exception {};
struct runtime_error : exception { runtime_error(const char*) {} };
}

// Under nvcc, any of Thrust's headers brings in thrust::seq, thrust::device and thrust::cuda::par.
#include <thrust/execution_policy.h>
THRUST_NAMESPACE_BEGIN
namespace cuda { _CCCL_GLOBAL_CONSTANT decltype(device) par; }
THRUST_NAMESPACE_END
