#include "python/arrays/torch.h"

namespace cuore::torch {
namespace {

struct Functions {
  PyObject *is_neg, *storage_offset, *increment_versions;
};

// Found on first use, when PyTorch has been imported, and never destroyed: Python ends first.
const Functions& functions() {
  // No guarded static: Python may let go of the GIL, and another thread would wait for the guard with it.
  static Functions found{};
  if (!found.is_neg) [[unlikely]] {
    const Ref all = call(hooks.torch_functions);
    found = {attribute(all.get(), "is_neg").release(), attribute(all.get(), "storage_offset").release(),
             attribute(all.get(), "increment_versions").release()};
  }
  return found;
}

}  // namespace

bool is_plain(PyObject* tensor, const DLTensor& exported) {
  // A view of a freed storage has its offset for an address, and no storage is as large as this.
  constexpr Address kLargestOffset = Address{1} << 40;
  const Address address = reinterpret_cast<Address>(exported.data) + exported.byte_offset;
  if (address < kLargestOffset && dlpack::count_elements(exported) &&
      address == to_unsigned(call(functions().storage_offset, tensor).get()) * dlpack::item_size(exported))
    return false;
  return call(functions().is_neg, tensor).get() == Py_False;
}

void mark_written(std::span<const Ref> tensors) {
  const Ref tuple = Ref::take(PyTuple_New(std::ssize(tensors)));
  for (std::size_t i = 0; i < tensors.size(); ++i)
    PyTuple_SET_ITEM(tuple.get(), i, Py_NewRef(tensors[i].get()));
  call(functions().increment_versions, tuple.get());
}

}  // namespace cuore::torch
