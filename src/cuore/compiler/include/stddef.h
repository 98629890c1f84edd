#pragma once
#include <cuda/std/cstddef>
#undef offsetof  // libcu++'s is not a constant expression.
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
