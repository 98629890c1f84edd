// `launch`, the native half of `Kernel`, and what `kernel[grid, block]` returns.
#pragma once

#include "python.h"

namespace cuore {

void define_launching(PyObject* module);

}  // namespace cuore
