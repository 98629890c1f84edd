// Number types by name, and conversion between them by value.
#pragma once

#include <string_view>

#include "python/support/dlpack.h"

namespace cuore {

using dlpack::DataType;

// By NumPy's names. A type that is not a number is opaque.
DataType dtype_named(std::string_view name);
std::string name_of(DataType type);
// By the buffer protocol's format.
DataType dtype_of_format(const char* format, std::size_t item_size);

struct Number {
  enum class Kind { Integer, Real, Complex } kind;
  __int128 integer = 0;
  double real = 0, imaginary = 0;
};

// `type` is an integer, a bool, or a float or complex type that `dtype_named` knows.
Number read_number(DataType type, const void* bits);

enum class Conversion { Done, OutOfRange, NotWhole, NotReal };

// Floats round to nearest; any other change of value is refused.
Conversion write_number(const Number& number, DataType type, std::byte* out);

}  // namespace cuore
