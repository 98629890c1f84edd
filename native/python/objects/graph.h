// The native halves of `GraphBuilder` and `Graph`, and `host_launch`.
#pragma once

#include "python/support/python.h"

namespace cuore {

void define_graphs(PyObject* module);

}  // namespace cuore
