// The native halves of `GraphBuilder` and `Graph`, and `host_launch`.
#pragma once

#include "python.h"

namespace cuore {

void define_graphs(PyObject* module);

}  // namespace cuore
