#include "arrays.h"

#include <vector>

namespace cuore {
namespace {

Array array_of_tensor(const dlpack::Tensor& tensor, PyObject* keeper) {
  Array array;
  std::int64_t count = 1;
  for (std::int32_t axis = tensor.ndim; axis-- > 0;) {
    if (tensor.strides && tensor.shape[axis] != 1 && tensor.strides[axis] != count) array.is_contiguous = false;
    count *= tensor.shape[axis];
  }
  if (count == 0) array.is_contiguous = true;
  const Address begin = reinterpret_cast<Address>(tensor.data) + tensor.byte_offset;
  array.range = {begin, begin + (static_cast<std::size_t>(count) * tensor.dtype.bits * tensor.dtype.lanes + 7) / 8};
  array.dtype = tensor.dtype;
  array.location = tensor.device;
  array.keeper = Ref::borrow(keeper);
  return array;
}

}  // namespace

TypeTraits traits_of(PyObject* value) {
  // Each entry holds its type, so that no other can take the address. It is never destroyed: Python ends first.
  constexpr std::size_t kMostTypes = 64;
  static auto& known = *new std::vector<std::pair<Ref, TypeTraits>>();
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(value));
  for (const auto& [candidate, traits] : known)
    if (candidate.get() == type) return traits;

  const Ref answer = call(hooks.classify_type, type);
  const Args fields = unpack(answer.get(), 3);
  const TypeTraits traits{dtype_named(to_text(fields[0])), to_bool(fields[1]), dlpack::exchange_api(fields[2])};
  if (known.size() >= kMostTypes) std::exchange(known, {});
  known.emplace_back(Ref::borrow(type), traits);
  return traits;
}

std::optional<Array> array_of_buffer(PyObject* value) {
  Py_buffer view;
  if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) < 0) {
    PyErr_Clear();
    return {};
  }
  Array array;
  const auto begin = reinterpret_cast<Address>(view.buf);
  array.range = {begin, begin + static_cast<std::size_t>(view.len)};
  array.dtype = dtype_of_format(view.format, static_cast<std::size_t>(view.itemsize));
  array.is_contiguous = PyBuffer_IsContiguous(&view, 'C');
  array.is_read_only = view.readonly;
  array.keeper = Ref::borrow(value);
  PyBuffer_Release(&view);
  if (!array.dtype.is_known()) return {};
  return array;
}

std::optional<Array> array_of_exchange(PyObject* value, const dlpack::ExchangeApi& api) {
  dlpack::Tensor tensor;
  if (api.view(value, &tensor) != 0) {
    PyErr_Clear();
    return {};
  }
  // A complex tensor may be lazily conjugated, which only `__dlpack__` checks.
  if (tensor.dtype.code == dlpack::kComplex) return {};
  Array array = array_of_tensor(tensor, value);
  if (tensor.device.type == dlpack::kCuda) {
    void* stream = nullptr;
    if (api.current_stream(tensor.device.type, tensor.device.id, &stream) != 0) throw PythonError();
    array.producer = stream ? reinterpret_cast<Handle>(stream) : kLegacyStream;
  }
  return array;
}

Array array_of_capsule(PyObject* capsule) {
  const dlpack::Borrowed borrowed = dlpack::peek(capsule);
  Array array = array_of_tensor(borrowed.tensor, capsule);
  array.is_read_only = borrowed.read_only || borrowed.is_copy;  // writes to a copy would be lost
  return array;
}

Array array_of_description(PyObject* value, PyObject* description) {
  const Args fields = unpack(description, 7);
  Array array;
  const Address begin = to_unsigned(fields[0]);
  array.range = {begin, begin + to_unsigned(fields[1])};
  array.dtype = dtype_named(to_text(fields[2]));
  if (to_bool(fields[3])) array.location = {dlpack::kCuda, -1};
  array.is_contiguous = to_bool(fields[4]);
  array.is_read_only = to_bool(fields[5]);
  if (is_given(fields[6])) array.producer = to_unsigned(fields[6]);
  array.keeper = Ref::borrow(value);
  return array;
}

Array array_of(PyObject* value) {
  const TypeTraits traits = traits_of(value);
  if (traits.is_host_array || traits.exchange) {
    if (auto array = traits.exchange ? array_of_exchange(value, *traits.exchange) : array_of_buffer(value)) return *array;
  }
  const Ref described = call(hooks.describe_argument, value, Py_None, Py_True);
  if (PyTuple_Check(described.get())) return array_of_description(value, described.get());
  if (PyCapsule_CheckExact(described.get())) return array_of_capsule(described.get());
  raise(PyExc_TypeError, std::string("expected an array, got ") + Py_TYPE(value)->tp_name);
}

}  // namespace cuore
