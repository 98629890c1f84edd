// `_native.Context`, for the files that bind calls with nanobind.
#pragma once

#include "python/objects/context.h"

namespace cuore {

// Python's share in a context.
struct ContextShare {
  std::shared_ptr<Context> context;
  Context* operator->() const { return context.get(); }
};

}  // namespace cuore
