#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>

#include <array>
#include <string>

namespace cuore {

// Builds a dict, field by field.
struct RecordBuilder {
  nanobind::dict fields;

  template <class Value>
  RecordBuilder& operator()(const char* name, const Value& value) {
    fields[name] = value;
    return *this;
  }
  // Text may come from a kernel, and so need not be UTF-8.
  RecordBuilder& operator()(const char* name, const std::string& text) {
    return (*this)(name, nanobind::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace"));
  }
  RecordBuilder& operator()(const char* name, const std::array<std::uint32_t, 3>& at) {
    return (*this)(name, nanobind::make_tuple(at[0], at[1], at[2]));
  }
};

}  // namespace cuore
