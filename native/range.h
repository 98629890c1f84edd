#pragma once

#include <cstdint>

namespace cuore {

// The addresses [begin, end).
struct Range {
  std::uintptr_t begin, end;
};

}  // namespace cuore
