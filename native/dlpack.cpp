#include "dlpack.h"

#include <vector>

namespace cuore::dlpack {
namespace {

constexpr std::uint64_t kReadOnlyFlag = 1, kIsCopyFlag = 2;

struct Managed {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  Tensor tensor;
  void* manager;
  void (*deleter)(Managed*);
};

struct ManagedVersioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  Version version{1, 0};
  void* manager;
  void (*deleter)(ManagedVersioned*);
  std::uint64_t flags;
  Tensor tensor;
};

template <class Wire>
struct Export {
  Wire wire{};
  std::vector<std::int64_t> shape, strides;
  std::shared_ptr<void> owner;

  // Consumers call this from any thread, and even after Python has ended.
  static void release(Wire* wire) {
    if (!Py_IsInitialized()) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    delete static_cast<Export*>(wire->manager);
    PyGILState_Release(state);
  }

  // A consumer renames the capsule when it takes over.
  static void release_if_unused(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, Wire::kName))
      release(static_cast<Wire*>(PyCapsule_GetPointer(capsule, Wire::kName)));
  }

  static Ref make(const Tensor& tensor, [[maybe_unused]] bool read_only, std::shared_ptr<void> owner) {
    auto self = std::make_unique<Export>();
    self->shape.assign(tensor.shape, tensor.shape + tensor.ndim);
    self->strides.assign(tensor.strides, tensor.strides + tensor.ndim);
    self->owner = std::move(owner);
    self->wire.tensor = tensor;
    self->wire.tensor.shape = self->shape.data();
    self->wire.tensor.strides = self->strides.data();
    if constexpr (std::is_same_v<Wire, ManagedVersioned>) self->wire.flags = read_only ? kReadOnlyFlag : 0;
    self->wire.manager = self.get();
    self->wire.deleter = release;
    Ref capsule = Ref::take(PyCapsule_New(&self->wire, Wire::kName, release_if_unused));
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
  PyCapsule_SetName(capsule, Wire::kUsedName);
  return owner;
}

}  // namespace

const ExchangeApi* exchange_api(PyObject* capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule, kName)) return nullptr;
  auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule, kName));
  while (api && api->version.major != 1) api = api->previous;
  return api && api->view && api->current_stream ? api : nullptr;
}

bool view_of(PyObject* value, const ExchangeApi& api, Tensor& tensor) {
  if (api.view(value, &tensor) != 0) return PyErr_Clear(), false;
  // A complex tensor may be lazily conjugated, which only `__dlpack__` checks.
  return tensor.dtype.code != kComplex;
}

Handle current_stream(const ExchangeApi& api, Location device) {
  void* stream = nullptr;
  if (api.current_stream(device.type, device.id, &stream) != 0) throw PythonError();
  return stream ? reinterpret_cast<Handle>(stream) : kLegacyStream;
}

std::size_t count_elements(const Tensor& tensor) {
  std::size_t count = 1;
  for (std::int32_t axis = 0; axis < tensor.ndim; ++axis)
    count *= static_cast<std::size_t>(tensor.shape[axis]);
  return count;
}

bool is_contiguous(const Tensor& tensor) {
  std::int64_t step = 1;
  for (std::int32_t axis = tensor.ndim; tensor.strides && axis-- > 0; step *= tensor.shape[axis])
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != step) return count_elements(tensor) == 0;
  return true;
}

Borrowed consume(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName)) {
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName));
    return {managed->tensor, false, false, take_over(capsule, managed)};
  }
  if (!PyCapsule_IsValid(capsule, ManagedVersioned::kName))
    raise(PyExc_BufferError, "expected an unused DLPack capsule, got " + repr(capsule));
  auto* managed = static_cast<ManagedVersioned*>(PyCapsule_GetPointer(capsule, ManagedVersioned::kName));
  Ref owner = take_over(capsule, managed);
  if (managed->version.major != 1)
    raise(PyExc_BufferError,
          "DLPack version " + std::to_string(managed->version.major) + " is not supported");
  return {managed->tensor, (managed->flags & kReadOnlyFlag) != 0, (managed->flags & kIsCopyFlag) != 0,
          std::move(owner)};
}

Ref export_tensor(const Tensor& tensor, bool read_only, bool versioned, std::shared_ptr<void> owner) {
  return (versioned ? Export<ManagedVersioned>::make : Export<Managed>::make)(tensor, read_only,
                                                                              std::move(owner));
}

}  // namespace cuore::dlpack
