// The native half of `LaunchConfig`, which holds a LaunchShape.
#pragma once

#include "device.h"
#include "python/support/python.h"

namespace cuore {

// One to three sizes of at least 1. `lenient` also takes lists and whatever has `__index__`.
Dim3 parse_dimensions(PyObject* value, const char* name, bool lenient);
std::uint32_t parse_shared_bytes(PyObject* value);
Ref to_tuple(const Dim3& dimensions);
Ref to_tuple(const std::optional<Dim3>& dimensions);

void define_launch_config(PyObject* module);

}  // namespace cuore
