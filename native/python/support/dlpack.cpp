#include "python/support/dlpack.h"

#include <vector>

namespace cuore::dlpack {
namespace {

// A capsule's name, before and after a consumer takes it.
template <class Wire>
constexpr const char* kName = std::is_same_v<Wire, DLManagedTensor> ? "dltensor" : "dltensor_versioned";
template <class Wire>
constexpr const char* kUsedName =
    std::is_same_v<Wire, DLManagedTensor> ? "used_dltensor" : "used_dltensor_versioned";

template <class Wire>
struct Export {
  Wire wire{};
  std::vector<std::int64_t> shape, strides;
  std::shared_ptr<void> owner;

  // Consumers call this from any thread, and even after Python has ended.
  static void release(Wire* wire) {
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    delete static_cast<Export*>(wire->manager_ctx);
    PyGILState_Release(state);
  }

  // A consumer renames the capsule when it takes over.
  static void release_if_unused(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName<Wire>))
      release(static_cast<Wire*>(PyCapsule_GetPointer(capsule, kName<Wire>)));
  }

  static Ref make(const DLTensor& tensor, [[maybe_unused]] Flags flags, std::shared_ptr<void> owner) {
    auto self = std::make_unique<Export>();
    self->shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    self->strides.assign(tensor.strides, tensor.strides + tensor.ndim);
    self->owner = std::move(owner);
    self->wire.dl_tensor = tensor;
    self->wire.dl_tensor.shape = self->shape.data();
    self->wire.dl_tensor.strides = self->strides.data();
    if constexpr (std::is_same_v<Wire, DLManagedTensorVersioned>) {
      self->wire.version = {DLPACK_MAJOR_VERSION, 0};
      self->wire.flags = (flags.is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                         (flags.is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
    }
    self->wire.manager_ctx = self.get();
    self->wire.deleter = release;
    Ref capsule = Ref::take(PyCapsule_New(&self->wire, kName<Wire>, release_if_unused));
    std::ignore = self.release();
    return capsule;
  }
};

template <class Wire>
Ref take_over(PyObject* capsule, Wire* wire) {
  Ref owner = Ref::take(PyCapsule_New(wire, nullptr, [](PyObject* dying) {
    SavedError saved;
    auto* owned = static_cast<Wire*>(PyCapsule_GetPointer(dying, nullptr));
    if (owned->deleter) owned->deleter(owned);
  }));
  PyCapsule_SetName(capsule, kUsedName<Wire>);
  return owner;
}

bool has_memory(const DLTensor& tensor) { return tensor.data || count_elements(tensor) == 0; }

Borrowed checked(Borrowed borrowed) {
  if (!has_memory(borrowed.tensor)) raise(PyExc_BufferError, "the array has elements and a null pointer");
  return borrowed;
}

}  // namespace

const DLPackExchangeAPI* exchange_api(PyObject* capsule) {
  constexpr const char* kTableName = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule, kTableName)) return nullptr;
  auto* header = static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule, kTableName));
  while (header && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api && api->dltensor_from_py_object_no_sync && api->current_work_stream ? api : nullptr;
}

bool view_of(PyObject* value, const DLPackExchangeAPI& api, DLTensor& tensor) {
  if (api.dltensor_from_py_object_no_sync(value, &tensor) != 0) return PyErr_Clear(), false;
  // A complex tensor may be lazily conjugated, which only `__dlpack__` checks.
  return tensor.dtype.code != kDLComplex && has_memory(tensor);
}

Handle current_stream(const DLPackExchangeAPI& api, DLDevice device) {
  void* stream = nullptr;
  if (api.current_work_stream(device.device_type, device.device_id, &stream) != 0) throw PythonError();
  return stream ? reinterpret_cast<Handle>(stream) : kLegacyStream;
}

std::size_t count_elements(const DLTensor& tensor) {
  std::size_t count = 1;
  for (std::int32_t axis = 0; axis < tensor.ndim; ++axis)
    count *= static_cast<std::size_t>(tensor.shape[axis]);
  return count;
}

bool is_contiguous(const DLTensor& tensor) {
  std::int64_t step = 1;
  for (std::int32_t axis = tensor.ndim; tensor.strides && axis-- > 0; step *= tensor.shape[axis])
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != step) return count_elements(tensor) == 0;
  return true;
}

Borrowed consume(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kName<DLManagedTensor>)) {
    auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, kName<DLManagedTensor>));
    return checked({managed->dl_tensor, false, false, take_over(capsule, managed)});
  }
  if (!PyCapsule_IsValid(capsule, kName<DLManagedTensorVersioned>))
    raise(PyExc_BufferError, "expected an unused DLPack capsule, got " + repr(capsule));
  auto* managed =
      static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule, kName<DLManagedTensorVersioned>));
  Ref owner = take_over(capsule, managed);
  if (managed->version.major != DLPACK_MAJOR_VERSION)
    raise(PyExc_BufferError,
          "DLPack version " + std::to_string(managed->version.major) + " is not supported");
  return checked({managed->dl_tensor, (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0,
                  (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0, std::move(owner)});
}

Ref export_tensor(const DLTensor& tensor, Flags flags, bool versioned, std::shared_ptr<void> owner) {
  return (versioned ? Export<DLManagedTensorVersioned>::make : Export<DLManagedTensor>::make)(
      tensor, flags, std::move(owner));
}

}  // namespace cuore::dlpack
