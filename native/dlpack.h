// DLPack's ABI (https://dmlc.github.io/dlpack/latest/c_api.html), and the capsules that carry it.
#pragma once

#include "device.h"
#include "python.h"

namespace cuore::dlpack {

enum DeviceType : std::int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };
enum TypeCode : std::uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kOpaque = 3,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kFirstFloat8 = 7,
  kLastFloat8 = 14
};

struct Location {
  std::int32_t type, id;
};

struct DataType {
  std::uint8_t code = kOpaque, bits = 0;
  std::uint16_t lanes = 1;

  bool operator==(const DataType&) const = default;
  bool is_known() const { return code != kOpaque; }
  bool is_float8() const { return code >= kFirstFloat8 && code <= kLastFloat8; }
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

// False if the producer will not export `value` that way.
bool view_of(PyObject* value, const ExchangeApi& api, Tensor& tensor);
// The stream that the producer is giving its work to; never 0.
Handle current_stream(const ExchangeApi& api, Location device);

std::size_t count_elements(const Tensor& tensor);
bool is_contiguous(const Tensor& tensor);

struct Borrowed {
  const Tensor& tensor;
  bool read_only, is_copy;
  Ref owner;  // calls the producer's deleter when it dies
};

// Takes the tensor out of a capsule, which goes by its name and not by what the producer was asked for.
Borrowed consume(PyObject* capsule);

// A capsule with its own copy of `tensor`'s shape and strides, which keeps `owner` until its consumer is
// done.
Ref export_tensor(const Tensor& tensor, bool read_only, bool versioned, std::shared_ptr<void> owner);

}  // namespace cuore::dlpack
