#include "dlpack.h"

namespace cuore::dlpack {
namespace {

constexpr std::uint64_t kReadOnlyFlag = 1, kIsCopyFlag = 2;

struct Managed {
  static constexpr const char* kName = "dltensor";
  Tensor tensor;
  void* manager;
  void (*deleter)(Managed*);
};

struct ManagedVersioned {
  static constexpr const char* kName = "dltensor_versioned";
  Version version{1, 0};
  void* manager;
  void (*deleter)(ManagedVersioned*);
  std::uint64_t flags;
  Tensor tensor;
};

template <class Wire>
struct Export {
  Wire wire{};
  std::int64_t length = 0, stride = 1;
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
    if (PyCapsule_IsValid(capsule, Wire::kName)) release(static_cast<Wire*>(PyCapsule_GetPointer(capsule, Wire::kName)));
  }

  static Ref make(Range memory, Location location, std::shared_ptr<void> owner) {
    auto self = std::make_unique<Export>();
    self->length = static_cast<std::int64_t>(memory.end - memory.begin);
    self->owner = std::move(owner);
    self->wire.tensor = {reinterpret_cast<void*>(memory.begin), location, 1, {kInt, 8, 1}, &self->length, &self->stride, 0};
    self->wire.manager = self.get();
    self->wire.deleter = release;
    Ref capsule = Ref::take(PyCapsule_New(&self->wire, Wire::kName, release_if_unused));
    std::ignore = self.release();
    return capsule;
  }
};

}  // namespace

const ExchangeApi* exchange_api(PyObject* capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule, kName)) return nullptr;
  auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule, kName));
  while (api && api->version.major != 1) api = api->previous;
  return api && api->view && api->current_stream ? api : nullptr;
}

Borrowed peek(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, Managed::kName))
    return {static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName))->tensor, false, false};
  if (!PyCapsule_IsValid(capsule, ManagedVersioned::kName))
    raise(PyExc_BufferError, "expected an unused DLPack capsule, got " + repr(capsule));
  const auto& managed = *static_cast<ManagedVersioned*>(PyCapsule_GetPointer(capsule, ManagedVersioned::kName));
  if (managed.version.major != 1) raise(PyExc_BufferError, "DLPack version " + std::to_string(managed.version.major) + " is not supported");
  return {managed.tensor, (managed.flags & kReadOnlyFlag) != 0, (managed.flags & kIsCopyFlag) != 0};
}

Ref export_bytes(Range memory, Location location, bool versioned, std::shared_ptr<void> owner) {
  return (versioned ? Export<ManagedVersioned>::make : Export<Managed>::make)(memory, location, std::move(owner));
}

}  // namespace cuore::dlpack
