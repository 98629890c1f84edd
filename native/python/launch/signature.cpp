#include "python/launch/signature.h"

#include <algorithm>

#include "python/arrays/arrays.h"

namespace cuore {
namespace {

Parameter::Kind kind_named(const std::string& name) {
  using Kind = Parameter::Kind;
  if (name == "number") return Kind::Number;
  if (name == "pointer") return Kind::Pointer;
  if (name == "vector") return Kind::Vector;
  if (name == "aggregate") return Kind::Aggregate;
  return name == "untyped" ? Kind::Untyped : Kind::Unknown;
}

}  // namespace

Parameter::Parameter(PyObject* source)
    : rules(Ref::borrow(source)),
      offset(static_cast<std::uint32_t>(to_int(attribute(source, "offset").get()))),
      size(static_cast<std::uint32_t>(to_int(attribute(source, "size").get()))),
      kind(kind_named(to_text(attribute(source, "kind").get()))),
      dtype(dtype_named(to_text(attribute(source, "dtype").get()))),
      items(to_unsigned(attribute(source, "items").get())),
      is_const(to_bool(attribute(source, "is_const").get())),
      takes_any(to_bool(attribute(source, "takes_any").get())),
      is_wide_load(to_bool(attribute(source, "is_wide_load").get())),
      takes_buffer(to_bool(attribute(source, "takes_buffer").get())) {
  if (const Ref inner = attribute(source, "element"); is_given(inner.get()))
    element = std::make_unique<Parameter>(inner.get());
  // Only the slot's size is sure, and no packing may write past it.
  const bool fits = kind == Kind::Number    ? size * 8 == dtype.bits
                    : kind == Kind::Pointer ? size == sizeof(Address)
                    : kind == Kind::Vector  ? element && size == items * element->size
                                            : kind == Kind::Aggregate || size <= sizeof(Address);
  if (!fits) kind = Kind::Aggregate;
}

std::size_t Parameter::items_per_element(const Array& array) const {
  if (takes_any) return 1;
  if (array.dtype.is_known() && array.dtype == dtype) [[likely]]
    return items;
  const bool is_remembered = array.dtype == last_.dtype && array.item_size == last_.item_size &&
                             (array.dtype.is_known() || array.numpy_dtype.get() == last_.numpy_dtype.get());
  if (is_remembered) return last_.items;
  const Ref answer =
      Ref::take(PyObject_CallMethod(rules.get(), "items_per_element", "On", array.python_dtype().get(),
                                    static_cast<Py_ssize_t>(array.item_size)));
  const std::size_t count = to_unsigned(answer.get());
  std::exchange(last_, Verdict{array.dtype, array.numpy_dtype, array.item_size, count});
  return count;
}

const Parameter& Parameter::part(PyObject* source) const {
  for (const auto& known : parts_)
    if (known->rules.get() == source) return *known;
  auto made = std::make_unique<Parameter>(source);
  return *parts_.emplace_back(std::move(made));
}

Signature::Signature(PyObject* source)
    : rules(Ref::borrow(source)), kernel(to_text(attribute(source, "name").get())) {
  const Ref described = attribute(source, "parameters");
  for (PyObject* item : unpack(described.get(), static_cast<std::size_t>(PyObject_Length(described.get())))) {
    const Parameter& parameter = parameters.emplace_back(item);
    packed_size = std::max<std::size_t>(packed_size, parameter.offset + parameter.size);
  }
}

}  // namespace cuore
