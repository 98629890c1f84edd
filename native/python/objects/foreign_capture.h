// A capture that another library began, as `torch.cuda.graph` does. The GIL guards it.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "python/objects/context.h"

namespace cuore {

// Keeps what cuore's work in that capture uses. The driver's graph owns it, and so does each instantiation.
class ForeignCapture {
 public:
  // The capture that `stream` is in, which must be another library's.
  static std::shared_ptr<ForeignCapture> of(StreamState& stream);

  void keep(PyObject* object) { objects_.try_emplace(object, Ref::borrow(object)); }
  void keep(std::shared_ptr<void> memory) { memory_.insert(std::move(memory)); }

 private:
  std::unordered_map<PyObject*, Ref> objects_;
  std::unordered_set<std::shared_ptr<void>> memory_;
};

}  // namespace cuore
