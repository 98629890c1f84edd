// Answers `Device()` without running Python.
#pragma once

#include "python.h"

namespace cuore {

void define_current_device(PyObject* module);

}  // namespace cuore
