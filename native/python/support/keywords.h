// Methods on hot paths whose arguments may be named.
#pragma once

#include <algorithm>

#include "python/support/python.h"

namespace cuore {

template <std::size_t count>
struct Keywords {
  const char* function;
  std::array<const char*, count> names;
  std::size_t required;

  // In the order of `names`; null where one is left out.
  std::array<PyObject*, count> bind(PyObject* const* arguments, Py_ssize_t positional,
                                    PyObject* keywords) const {
    const auto refuse = [&](const std::string& why) {
      raise(PyExc_TypeError, std::string(function) + "() " + why);
    };
    if (static_cast<std::size_t>(positional) > count)
      refuse("takes at most " + std::to_string(count) + " arguments");
    std::array<PyObject*, count> values{};
    std::copy_n(arguments, positional, values.begin());
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); ++i) {
      PyObject* name = PyTuple_GET_ITEM(keywords, i);
      std::size_t slot = static_cast<std::size_t>(positional);
      while (slot < count && PyUnicode_CompareWithASCIIString(name, names[slot]) != 0) ++slot;
      if (slot == count) refuse("got an unexpected or repeated argument " + repr(name));
      values[slot] = arguments[positional + i];
    }
    for (std::size_t slot = 0; slot < required; ++slot)
      if (!values[slot]) refuse(std::string("needs the argument '") + names[slot] + "'");
    return values;
  }
};

// `body` is `Ref(PyObject* self, const std::array<PyObject*, count>&)`.
template <const auto& keywords, auto body>
PyMethodDef keyword_method(const char* doc, int flags = 0) {
  auto entry = +[](PyObject* self, PyObject* const* arguments, Py_ssize_t positional, PyObject* names) {
    return enter([&] { return body(self, keywords.bind(arguments, positional, names)); });
  };
  return {keywords.function, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(entry)),
          METH_FASTCALL | METH_KEYWORDS | flags, doc};
}

}  // namespace cuore
