// CuPy's arrays, read through their attributes: their `__dlpack__` costs as much as a whole launch.
#pragma once

#include "python/arrays/arrays.h"

namespace cuore::cupy {

// The ordinal of an array's GPU, or -1 if it has none.
int device_of(PyObject* array);
Handle current_stream(int ordinal);
// Empty unless the array is of `user`. Only DLPack says whether another device can reach the memory.
std::optional<Array> array_for(PyObject* array, const Device& user);

}  // namespace cuore::cupy
