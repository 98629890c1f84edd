// Room for the compilers, which recurse deeply, when the calling thread's stack is small.
#pragma once

#include "python/support/python.h"

namespace cuore {

void define_stacks(PyObject* module);

}  // namespace cuore
