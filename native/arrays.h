// What kind of thing an argument is, and where an array's memory lies, whichever protocol tells.
#pragma once

#include "numbers.h"

namespace cuore {

// What all the values of one Python type have in common.
struct TypeTraits {
  DataType scalar;                               // known for NumPy's and ctypes' numbers
  bool is_host_array = false;                    // read through the buffer protocol
  const dlpack::ExchangeApi* exchange = nullptr;
};

TypeTraits traits_of(PyObject* value);

struct Array {
  Range range{};
  DataType dtype;
  dlpack::Location location{dlpack::kCpu, 0};  // the id is -1 if the protocol does not say
  bool is_contiguous = true, is_read_only = false;
  std::optional<Handle> producer;  // a stream that may still be writing it
  Ref keeper;                      // keeps the memory valid

  std::size_t size() const { return range.end - range.begin; }
};

// `value` as an array, by whichever protocol it has. Raises if it is none.
Array array_of(PyObject* value);

// Empty if the buffer protocol cannot describe this array.
std::optional<Array> array_of_buffer(PyObject* value);
// Empty if the producer will not export this array that way.
std::optional<Array> array_of_exchange(PyObject* value, const dlpack::ExchangeApi& api);
Array array_of_capsule(PyObject* capsule);
// From the runtime's `ArrayDescription` of `value`.
Array array_of_description(PyObject* value, PyObject* description);

}  // namespace cuore
