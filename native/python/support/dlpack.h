// DLPack (https://dmlc.github.io/dlpack/latest/c_api.html), and the capsules that carry it.
#pragma once

#include <dlpack/dlpack.h>

#include "device.h"
#include "python/support/python.h"

namespace cuore::dlpack {

// Opaque by default.
struct DataType : DLDataType {
  constexpr DataType(unsigned code_ = kDLOpaqueHandle, std::uint8_t bits_ = 0)
      : DLDataType{static_cast<std::uint8_t>(code_), bits_, 1} {}
  constexpr DataType(DLDataType type) : DLDataType(type) {}

  bool operator==(const DataType& other) const {
    return code == other.code && bits == other.bits && lanes == other.lanes;
  }
  bool is_known() const { return code != kDLOpaqueHandle; }
  bool is_float8() const { return code >= kDLFloat8_e3m4 && code <= kDLFloat8_e8m0fnu; }
  bool is_integer() const { return code == kDLInt || code == kDLUInt; }
};

inline DLDevice to_device(PyObject* type, PyObject* id) {
  return {static_cast<DLDeviceType>(to_int(type)), to_int(id)};
}

// The table that a type offers as `__dlpack_c_exchange_api__`, if it has a version and the functions that
// cuore can use.
const DLPackExchangeAPI* exchange_api(PyObject* capsule);

// False if the producer will not export `value` that way.
bool view_of(PyObject* value, const DLPackExchangeAPI& api, DLTensor& tensor);
// The stream that the producer is giving its work to; never 0.
Handle current_stream(const DLPackExchangeAPI& api, DLDevice device);

std::size_t count_elements(const DLTensor& tensor);
// Rounded up to whole bytes.
inline std::size_t item_size(const DLTensor& tensor) {
  return (std::size_t{tensor.dtype.bits} * tensor.dtype.lanes + 7) / 8;
}
bool is_contiguous(const DLTensor& tensor);

struct Borrowed {
  const DLTensor& tensor;
  bool read_only, is_copy;
  Ref owner;  // calls the producer's deleter when it dies
};

// Takes the tensor out of a capsule, which goes by its name and not by what the producer was asked for.
Borrowed consume(PyObject* capsule);

struct Flags {
  bool is_read_only = false, is_copy = false;
};

// A capsule with its own copy of `tensor`'s shape and strides, which keeps `owner` until its consumer is
// done.
Ref export_tensor(const DLTensor& tensor, Flags flags, bool versioned, std::shared_ptr<void> owner);

}  // namespace cuore::dlpack
