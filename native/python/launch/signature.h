// A kernel's parameters, as runtime/interop/parameters.py describes them.
#pragma once

#include <memory>
#include <vector>

#include "python/support/numbers.h"

namespace cuore {

struct Array;

// The fields are those of `ParameterRules`, which explains them.
struct Parameter {
  enum class Kind { Number, Pointer, Vector, Aggregate, Untyped, Unknown };

  explicit Parameter(PyObject* source);

  // How many of the array's items make one pointee, or 0 if such items would mean something else.
  std::size_t items_per_element(const Array& array) const;
  // The field or element whose `ParameterRules` are `source`. It is read on first use.
  const Parameter& part(PyObject* source) const;

  Ref rules;
  std::uint32_t offset, size;
  Kind kind;
  DataType dtype;
  std::size_t items;
  bool is_const, takes_any, is_wide_load, takes_buffer;
  std::unique_ptr<Parameter> element;

 private:
  // What the rules last said of an array that is not of `dtype`.
  struct Verdict {
    DataType dtype;
    Ref numpy_dtype;
    std::size_t item_size = 0, items = 0;
  };
  mutable Verdict last_;
  mutable std::vector<std::unique_ptr<Parameter>> parts_;
};

struct Signature {
  // From a `Signature` of the runtime's.
  explicit Signature(PyObject* source);

  Ref rules;
  std::string kernel;
  std::vector<Parameter> parameters;
  std::size_t packed_size = 0;
};

}  // namespace cuore
