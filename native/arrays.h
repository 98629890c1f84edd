// What kind of thing an argument is, and where an array's memory lies, whichever protocol tells.
#pragma once

#include "context.h"
#include "numbers.h"

namespace cuore {

// What all the values of one Python type have in common.
struct TypeTraits {
  DataType scalar;  // known for NumPy's and ctypes' numbers
  bool is_numpy = false;
  bool has_buffer = false;  // an array to the buffer protocol
  bool is_view = false;
  bool has_current_stream = false;  // its library has one, which the runtime can find
  const dlpack::ExchangeApi* exchange = nullptr;
  bool is_cupy = false;
};

TypeTraits traits_of(PyObject* value);

// The head of NumPy's array object. Its C API reads these fields through inline functions, so they cannot
// move.
struct NumpyArray {
  enum Flags : int { kContiguous = 1, kWritable = 0x400 };
  PyObject head;
  Address data;
  int rank;
  const Py_ssize_t *shape, *strides;
  PyObject *base, *dtype;
  int flags;
};

inline const NumpyArray& numpy_array(PyObject* value) { return *reinterpret_cast<const NumpyArray*>(value); }

struct NumpyType {
  DataType dtype;
  std::size_t size;  // 0 if it holds Python objects
};

NumpyType numpy_type(PyObject* dtype);

struct Array {
  Range range{};
  DataType dtype;
  dlpack::Location location{dlpack::kCpu, 0};  // the id is -1 if the protocol does not say
  bool is_contiguous = true, is_read_only = false;
  std::optional<Handle> producer;  // a stream that may still be writing it
  Ref keeper;                      // keeps the memory valid
  Ref buffer;                      // for cuore's own views: the Buffer that follows the work on the memory

  std::size_t size() const { return range.end - range.begin; }
  bool is_on_host() const { return location.type == dlpack::kCpu || location.type == dlpack::kCudaHost; }
  // Whether it is in a GPU's own memory, as `user` sees it.
  bool is_on_gpu(const Device& user) const;
};

// Empty unless native code alone can read `value` as an array, for work on `stream` if there is one.
std::optional<Array> quick_array_of(PyObject* value, const TypeTraits& traits, const Timeline* stream);
// `value` as an array for work on `stream`, by whichever protocol it has. Raises if it is none.
Array array_of(PyObject* value, Timeline* stream = nullptr);

// What the runtime's `describe_argument` makes of `value`, for work on `stream`.
Ref describe(PyObject* value, Timeline* stream, bool wants_pointer);
// From what `describe` gave: a DLPack capsule or an `ArrayDescription`.
Array array_of_description(PyObject* value, PyObject* description);

// Orders `stream` after the present work of another library's stream.
void await_producer(Handle producer, Timeline& stream);

// Whether host memory is pinned or managed, rather than pageable.
bool is_page_locked(Range memory, Device& device);

// Where a launch that names no stream runs: on the current stream of the first device array's library, or on
// the default stream of that array's device, or else on the current device's.
std::shared_ptr<Timeline> implied_timeline(Args values);

}  // namespace cuore
