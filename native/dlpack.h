// DLPack's ABI (https://dmlc.github.io/dlpack/latest/c_api.html), and the capsules that carry it.
#pragma once

#include "device.h"
#include "python.h"

namespace cuore::dlpack {

enum DeviceType : std::int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };
enum TypeCode : std::uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kOpaque = 3, kBfloat = 4, kComplex = 5, kBool = 6 };

struct Location {
  std::int32_t type, id;
};

struct DataType {
  std::uint8_t code = kOpaque, bits = 0;
  std::uint16_t lanes = 1;

  bool operator==(const DataType&) const = default;
  bool is_known() const { return code != kOpaque; }
  bool is_integer() const { return code == kInt || code == kUInt; }
};

struct Tensor {
  void* data;
  Location device;
  std::int32_t ndim;
  DataType dtype;
  std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

struct Version {
  std::uint32_t major, minor;
};

// What a type offers as `__dlpack_c_exchange_api__`, to spare the capsule.
struct ExchangeApi {
  Version version;
  const ExchangeApi* previous;
  void *allocate, *to_managed, *from_managed;
  int (*view)(void* object, Tensor* out);
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** out);
};

// The table in `capsule`, if it has a version and the functions that cuore can use.
const ExchangeApi* exchange_api(PyObject* capsule);

struct Borrowed {
  const Tensor& tensor;
  bool read_only, is_copy;
};

// Reads a capsule without consuming it: the tensor is valid while the capsule lives.
Borrowed peek(PyObject* capsule);

// A capsule of `memory` as a vector of int8, which keeps `owner` until its consumer is done.
Ref export_bytes(Range memory, Location location, bool versioned, std::shared_ptr<void> owner);

}  // namespace cuore::dlpack
