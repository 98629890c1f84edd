// Copies and fills. `_native.pyi` gives their arguments, as `copy`, `copy_box` and `fill`.
#pragma once

#include "python/support/python.h"

namespace cuore {

Ref copy_memory(PyObject* module, Args arguments);
Ref copy_box(PyObject* module, Args arguments);
Ref fill_memory(PyObject* module, Args arguments);

}  // namespace cuore
