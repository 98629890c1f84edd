// Copies and fills of contiguous memory. `_native.pyi` gives their arguments, as `copy` and `fill`.
#pragma once

#include "python.h"

namespace cuore {

Ref copy_memory(PyObject* module, Args arguments);
Ref fill_memory(PyObject* module, Args arguments);

}  // namespace cuore
