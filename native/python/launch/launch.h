// `launch`, the native half of `Kernel`, and what `kernel[grid, block]` returns.
#pragma once

#include "python/support/python.h"

namespace cuore {

// Raised, under the GIL, to make every kernel plan its launches again: as when a tool is turned on or off.
inline std::uint64_t plan_generation = 0;

void define_launching(PyObject* module);

}  // namespace cuore
