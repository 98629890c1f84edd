// A copy of a box of bytes, in up to three dimensions, between pitched memory and opaque arrays.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace cuore {

struct BoxCopy {
  // Bytes, rows and slices.
  using Extent = std::array<std::size_t, 3>;

  struct Side {
    std::uintptr_t array = 0;  // a GPU's CUarray, or else 0 for memory at `address`
    std::uintptr_t address = 0;
    bool is_on_host = false;
    std::size_t pitch = 0, rows = 0;  // the bytes from one row to the next, and the rows in a slice
    Extent origin{};

    // Where a row of the box starts.
    std::uintptr_t row(std::size_t y, std::size_t z) const {
      return address + ((origin[2] + z) * rows + origin[1] + y) * pitch + origin[0];
    }
  };

  Side to, from;
  Extent extent;
};

}  // namespace cuore
