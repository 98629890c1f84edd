// The native half of texture and surface objects, which is what a launch needs of them.
#pragma once

#include "python/memory/buffer.h"

namespace cuore {

struct Texture {
  Handle handle = 0;
  bool writes = false;
  std::shared_ptr<Context> context;
  Range texels{};
  // Both are null once it is closed. Giving `keeper` back destroys the handle, so it is declared last, and
  // goes first.
  std::shared_ptr<Allocation> memory, keeper;
  Ref holder;  // an object that keeps both, for a stream to hold
};

void define_textures(PyObject* module);

}  // namespace cuore
