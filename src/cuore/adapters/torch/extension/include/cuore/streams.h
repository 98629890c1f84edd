// The streams, guards and checks of c10/cuda and ATen/cuda, for one device whose streams are all the default.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/Stream.h>
#include <c10/cuda/CUDAMacros.h>
#include <c10/util/Exception.h>
#include <cuda.h>
#include <cuda_runtime.h>
#include <cuore/placement.h>

#include <optional>

#define C10_CUDA_CHECK(EXPR)                                                                    \
  do {                                                                                          \
    const cudaError_t cuore_status = (EXPR);                                                    \
    TORCH_CHECK(cuore_status == cudaSuccess, "CUDA error: ", cudaGetErrorString(cuore_status)); \
  } while (0)
#define C10_CUDA_CHECK_WARN(EXPR)                                                                    \
  do {                                                                                               \
    const cudaError_t cuore_status = (EXPR);                                                         \
    if (cuore_status != cudaSuccess) TORCH_WARN("CUDA warning: ", cudaGetErrorString(cuore_status)); \
  } while (0)
#define C10_CUDA_ERROR_HANDLED(EXPR) EXPR
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define AT_CUDA_CHECK(EXPR) C10_CUDA_CHECK(EXPR)

namespace c10::cuda {

inline DeviceIndex device_count() noexcept { return 1; }
inline DeviceIndex current_device() { return 0; }
inline void set_device(DeviceIndex index) { TORCH_CHECK(index <= 0, "CUDA error: invalid device ordinal"); }
inline cudaError_t GetDevice(DeviceIndex* index) { return *index = 0, cudaSuccess; }
inline cudaError_t SetDevice(DeviceIndex index, bool = false) { return cudaSetDevice(index); }
inline cudaError_t MaybeSetDevice(DeviceIndex index) { return SetDevice(index); }
inline DeviceIndex ExchangeDevice(DeviceIndex index) { return set_device(index), 0; }
inline DeviceIndex MaybeExchangeDevice(DeviceIndex index) { return ExchangeDevice(index); }
inline void device_synchronize() { C10_CUDA_CHECK(cudaDeviceSynchronize()); }

enum class CaptureStatus { None, Active, Invalidated };
inline CaptureStatus currentStreamCaptureStatusMayInitCtx() { return CaptureStatus::None; }

class CUDAStream {
 public:
  CUDAStream() = default;
  explicit CUDAStream(Stream) {}

  cudaStream_t stream() const { return nullptr; }
  operator cudaStream_t() const { return stream(); }
  Stream unwrap() const { return Stream(Stream::DEFAULT, device()); }
  operator Stream() const { return unwrap(); }
  Device device() const { return Device(DeviceType::CUDA, 0); }
  DeviceIndex device_index() const { return 0; }
  StreamId id() const { return 0; }
  bool query() const { return cudaStreamQuery(stream()) == cudaSuccess; }
  void synchronize() const { C10_CUDA_CHECK(cudaStreamSynchronize(stream())); }
  bool operator==(const CUDAStream&) const noexcept { return true; }
};

inline CUDAStream getCurrentCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(DeviceIndex = -1) { return {}; }
inline CUDAStream getStreamFromPool(bool = false, DeviceIndex = -1) { return {}; }
inline void setCurrentCUDAStream(CUDAStream) {}

struct CUDAGuard {
  explicit CUDAGuard(DeviceIndex index) { set_index(index); }
  explicit CUDAGuard(Device device) { set_device(device); }

  void set_index(DeviceIndex index) { cuda::set_device(index); }
  void set_device(Device device) {
    TORCH_CHECK(device.is_cuda(), "a CUDAGuard needs a CUDA device, but got ", device);
    set_index(device.index());
  }
  Device current_device() const { return Device(DeviceType::CUDA, 0); }
  Device original_device() const { return current_device(); }
};

struct OptionalCUDAGuard {
  OptionalCUDAGuard() = default;
  explicit OptionalCUDAGuard(std::optional<Device> device) {
    if (device) set_device(*device);
  }
  explicit OptionalCUDAGuard(std::optional<DeviceIndex> index) { set_index(index.value_or(0)); }

  void set_index(DeviceIndex index) { cuda::set_device(index); }
  void set_device(Device device) { CUDAGuard{device}; }
  void reset() {}
};

struct CUDAStreamGuard {
  explicit CUDAStreamGuard(Stream) {}
};

struct OptionalCUDAStreamGuard {
  explicit OptionalCUDAStreamGuard(std::optional<Stream> = std::nullopt) {}
};

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline bool is_available() { return true; }
inline int64_t getNumGPUs() { return 1; }
inline int warp_size() { return 32; }
inline CaptureStatus currentStreamCaptureStatus() { return CaptureStatus::None; }

inline cudaDeviceProp* getDeviceProperties(c10::DeviceIndex index) {
  set_device(index);
  static cudaDeviceProp properties = [] {
    cudaDeviceProp found;
    C10_CUDA_CHECK(cudaGetDeviceProperties(&found, 0));
    return found;
  }();
  return &properties;
}
inline cudaDeviceProp* getCurrentDeviceProperties() { return getDeviceProperties(0); }

}  // namespace at::cuda
