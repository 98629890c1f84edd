#include "python/launch/arguments.h"

#include <algorithm>
#include <cstring>

#include "observer.h"
#include "python/arrays/arrays.h"
#include "python/memory/texture.h"
#include "python/objects/stream.h"
#include "python/arrays/view.h"

namespace cuore {
namespace {

using Kind = Parameter::Kind;

Ref to_object(std::int64_t number) { return Ref::take(PyLong_FromLongLong(number)); }
Ref to_object(const Ref& object) { return object; }

// Has the parameter's rules raise. `problem` and `details` are what `ParameterRules.refuse` words, and `item`
// is the value's place in a list, or -1.
template <class... Details>
[[noreturn, gnu::cold]] void refuse_value(const Parameter& parameter, PyObject* value, Py_ssize_t item,
                                          const char* problem, const Details&... details) {
  call(attribute(parameter.rules.get(), "refuse").get(), Ref::take(PyUnicode_FromString(problem)).get(),
       value, (item < 0 ? Ref::none() : to_object(item)).get(), to_object(details).get()...);
  raise(PyExc_SystemError, "an argument was refused without an error");
}

}  // namespace

// Packs one value into `out`: an argument, a vector's component, a struct's field, or an item of a list.
// The pointer of a span or an mdspan comes with a `view` of the array, whose shape the rules have checked.
class Packer {
 public:
  Packer(Arguments& arguments, const Parameter& parameter, PyObject* value, std::byte* out,
         Py_ssize_t item = -1, PyObject* view = nullptr)
      : arguments_(arguments), parameter_(parameter), value_(value), out_(out), item_(item), view_(view) {}

  void pack() {
    if (parameter_.kind == Kind::Vector || parameter_.kind == Kind::Aggregate) return pack_aggregate();
    if (PyLong_CheckExact(value_)) return pack_int(value_);
    if (PyFloat_CheckExact(value_)) return pack_float(PyFloat_AS_DOUBLE(value_));
    if (Py_TYPE(value_) == reinterpret_cast<PyTypeObject*>(hooks.buffer_type)) return pack_buffer();
    if (value_ == Py_None) return takes_pointer() ? put_address(0) : refuse("kind");

    const TypeTraits traits = traits_of(value_);
    if (traits.scalar.is_known()) return pack_scalar(traits.scalar);
    if (auto array = quick_array_of(value_, traits, &stream())) return pack_array(*array);
    if (PyBool_Check(value_) && parameter_.kind == Kind::Pointer) refuse("kind");
    if (PyLong_Check(value_)) return pack_int(value_);
    if (Box<Buffer>::holds(value_)) return pack_buffer();
    if (Box<Texture>::holds(value_)) return pack_texture(Box<Texture>::of(value_));
    if (parameter_.element && is_sequence()) return pack_table();
    pack_described();
  }

 private:
  StreamState& stream() const { return arguments_.stream_; }
  Device& device() const { return stream().context->device(); }
  bool is_sequence() const { return PyTuple_Check(value_) || PyList_Check(value_); }
  bool takes_pointer() const {
    return parameter_.kind == Kind::Pointer ||
           (parameter_.kind != Kind::Number && parameter_.size == sizeof(Address));
  }

  template <class... Details>
  [[noreturn]] void refuse(const char* problem, const Details&... details) const {
    refuse_value(parameter_, value_, item_, problem, details...);
  }

  void put_address(Address address) { std::memcpy(out_, &address, sizeof address); }

  void put_number(const Number& number, DataType type) {
    switch (write_number(number, type, out_)) {
      case Conversion::Done:
        return;
      case Conversion::OutOfRange:
        refuse("out_of_range");
      case Conversion::NotWhole:
        refuse("not_whole");
      case Conversion::NotReal:
        refuse("not_real");
    }
  }

  // An integer that points into memory which the CPU device does not know turns its store guard off.
  void note_raw_address() {
    // Small counts could pass for addresses in the interpreter's own image.
    constexpr Address kLeastUndeclaredAddress = 1 << 24;
    if (!device().caps.guards_stores || parameter_.size != sizeof(Address)) return;
    Address address;
    std::memcpy(&address, out_, sizeof address);
    if (address < (parameter_.kind == Kind::Pointer ? 1 : kLeastUndeclaredAddress)) return;
    if (device().is_unknown_host_memory(address)) arguments_.guarded = false;
  }

  void pack_int(PyObject* integer) {
    int overflow = 0;
    Number number{Number::Kind::Integer, PyLong_AsLongLongAndOverflow(integer, &overflow)};
    const bool is_float = parameter_.kind == Kind::Number && !parameter_.dtype.is_integer();
    if (overflow) [[unlikely]] {
      if (is_float)
        number = {Number::Kind::Real, 0, PyLong_AsDouble(integer)};
      else
        number.integer = PyLong_AsUnsignedLongLong(integer);
      if (PyErr_Occurred()) PyErr_Clear(), refuse("out_of_range");
    }
    // Where only the size is known, the integer may be signed or not.
    const bool as_signed = number.integer < 0 && parameter_.kind != Kind::Pointer;
    put_number(number,
               parameter_.kind == Kind::Number
                   ? parameter_.dtype
                   : DataType{as_signed ? kDLInt : kDLUInt, static_cast<std::uint8_t>(parameter_.size * 8)});
    if (!is_float) note_raw_address();
  }

  void pack_float(double real) {
    const Number number{Number::Kind::Real, 0, real};
    if (parameter_.kind == Kind::Number) return put_number(number, parameter_.dtype);
    if (parameter_.kind != Kind::Unknown || parameter_.size != sizeof real) refuse("kind");
    put_number(number, {kDLFloat, 64});
  }

  void pack_scalar(DataType type) {
    Py_buffer view;
    if (PyObject_GetBuffer(value_, &view, PyBUF_SIMPLE) < 0) throw PythonError();
    std::byte bits[16] = {};
    const std::size_t size = type.bits / 8u;
    std::memcpy(bits, view.buf, std::min(size, static_cast<std::size_t>(view.len)));
    PyBuffer_Release(&view);
    pack_typed_number(type, bits);
  }

  void pack_typed_number(DataType type, const void* bits) {
    if (parameter_.kind == Kind::Pointer) {
      if (!type.is_integer() || type.bits != 64) refuse("kind");
      put_number(read_number(type, bits), {kDLUInt, 64});
    } else if (parameter_.kind == Kind::Number && type != parameter_.dtype) {
      put_number(read_number(type, bits), parameter_.dtype);
    } else {
      if (type.bits / 8u != parameter_.size) refuse("size", type.bits / 8);
      std::memcpy(out_, bits, parameter_.size);
    }
    if (type.is_integer()) note_raw_address();
  }

  void pack_aggregate() {
    if (parameter_.takes_buffer && Box<Buffer>::holds(value_)) return pack_buffer();
    if (parameter_.kind != Kind::Vector || !is_sequence()) return pack_by_rules();
    const Ref items = Ref::take(PySequence_Tuple(value_));
    const auto count = static_cast<std::size_t>(PyTuple_GET_SIZE(items.get()));
    if (count != parameter_.items) refuse("length", count, parameter_.items);
    for (std::size_t i = 0; i < count; ++i)
      Packer(arguments_, *parameter_.element, PyTuple_GET_ITEM(items.get(), i),
             out_ + i * parameter_.element->size)
          .pack();
  }

  void pack_by_rules() {
    static PyObject* const name = Ref::take(PyUnicode_InternFromString("pack")).release();
    const Ref bytes = call(Ref::take(PyObject_GetAttr(parameter_.rules.get(), name)).get(), value_);
    if (PyTuple_Check(bytes.get())) return pack_tensor_map(unpack(bytes.get(), 2));
    if (PyList_Check(bytes.get())) return pack_parts(bytes.get());
    if (!PyBytes_Check(bytes.get()) || PyBytes_GET_SIZE(bytes.get()) != parameter_.size) refuse("kind");
    std::memcpy(out_, PyBytes_AS_STRING(bytes.get()), parameter_.size);
  }

  // The rules have taken the value apart, and each `Part` is packed as an argument of its own would be.
  void pack_parts(PyObject* parts) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(parts); ++i) {
      const Args part = unpack(PyList_GET_ITEM(parts, i), 5);
      const Parameter& parameter = parameter_.part(part[0]);
      const std::size_t offset = to_unsigned(part[1]);
      if (offset > parameter_.size || parameter.size > parameter_.size - offset) refuse("kind");
      Packer(arguments_, parameter, part[2], out_ + offset, to_int(part[3]),
             is_given(part[4]) ? part[4] : nullptr)
          .pack();
    }
  }

  // From a map's bytes and the view that they describe. A pointer gets a copy of them in device memory.
  void pack_tensor_map(Args parts) {
    const std::span encoded{reinterpret_cast<const std::byte*>(PyBytes_AS_STRING(parts[0])),
                            static_cast<std::size_t>(PyBytes_GET_SIZE(parts[0]))};
    Array tensor = array_of(parts[1]);
    tensor.range = Box<View>::of(parts[1]).span();
    check_device(tensor);
    declare(parts[1], tensor, !tensor.is_read_only);
    const std::span target = parameter_.size == encoded.size() ? std::span{out_, encoded.size()}
                                                               : arguments_.allocate(encoded.size());
    std::ranges::copy(encoded, target.begin());
    if (target.data() != out_) arguments_.tables_.push_back({target, out_});
  }

  // A list for a pointer to pointers. The kernel gets null for an empty one.
  void pack_table() {
    const Ref items = Ref::take(PySequence_Tuple(value_));
    const auto count = static_cast<std::size_t>(PyTuple_GET_SIZE(items.get()));
    if (count == 0) return put_address(0);
    const std::span entries = arguments_.allocate(count * sizeof(Address));
    for (std::size_t i = 0; i < count; ++i)
      Packer(arguments_, *parameter_.element, PyTuple_GET_ITEM(items.get(), i), &entries[i * sizeof(Address)],
             static_cast<Py_ssize_t>(i))
          .pack();
    arguments_.tables_.push_back({entries, out_});
  }

  void pack_buffer() {
    if (!parameter_.takes_buffer) refuse("kind");
    const Allocation& allocation = check_buffer(value_);
    arguments_.usage.add_buffer(value_, !parameter_.is_const);
    if (device().caps.guards_stores && (!allocation.on_cpu_device || active_observer()))
      arguments_.writable.push_back(allocation.range);
    put_address(allocation.range.begin);
  }

  void pack_texture(const Texture& texture) {
    const bool is_integer =
        parameter_.kind == Kind::Number ? parameter_.dtype.is_integer() : parameter_.kind != Kind::Pointer;
    if (!is_integer || parameter_.size != sizeof texture.handle) refuse("kind");
    if (!texture.keeper) raise_invalid_value("a texture or surface object among the arguments is closed");
    if (texture.context != stream().context)
      raise_invalid_value("a texture or surface object among the arguments belongs to another device");
    arguments_.usage.add_memory(texture.keeper, texture.holder.get(), {texture.keeper->range, false});
    arguments_.usage.add_memory(texture.memory, texture.holder.get(), {texture.texels, texture.writes});
    if (active_observer() && !texture.memory->on_cpu_device) arguments_.inputs.push_back(texture.texels);
    put_address(texture.handle);
  }

  // `object` is the value, or the Buffer that it is a view of.
  const Allocation& check_buffer(PyObject* object) {
    const Buffer& buffer = Box<Buffer>::of(object);
    if (!buffer.allocation) refuse("closed");
    const Allocation& allocation = *buffer.open();
    if (allocation.context != stream().context && allocation.context) [[unlikely]]
      check_reach(object, allocation);
    return allocation;
  }

  void check_reach(PyObject* buffer, const Allocation& allocation) const {
    if (device().caps.shares_host_memory && allocation.on_gpu) refuse("gpu_buffer");
    if (!device().caps.shares_host_memory && allocation.on_cpu_device) refuse("cpu_buffer");
    const int owner = allocation.context->device().ordinal;
    if (!to_bool(Ref::take(PyObject_CallMethod(buffer, "_is_open_to", "i", device().ordinal)).get()))
      refuse("no_peer_access", owner, device().ordinal);
  }

  void pack_array(Array& array) {
    const bool on_host = array.is_on_host();
    if (!on_host && array.location.device_type != kDLCUDA && array.location.device_type != kDLCUDAManaged)
      refuse("foreign_device", array.location.device_type);
    if (!takes_pointer()) return pack_array_by_value(array);
    if (!array.is_contiguous) [[unlikely]]
      cover_strided(array);
    check_pointee(array);
    check_device(array);
    put_address(array.range.begin);
    if (on_host)
      arguments_.host_arrays.push_back(
          {array.range, out_, !parameter_.is_const, array.is_contiguous ? nullptr : view_});
    declare(value_, array, !parameter_.is_const);
  }

  // Widens the array's range to reach its last element. The rules have refused negative strides.
  void cover_strided(Array& array) {
    if (!view_) refuse("not_contiguous");
    const Range span = Box<View>::checked(view_, "a view").span();
    array.range.end = array.range.begin + (span.end - span.begin);
    arguments_.views_.push_back(Ref::borrow(view_));
  }

  void check_device(const Array& array) {
    const bool is_own = array.buffer && check_buffer(array.buffer.get()).context;
    if (!is_own && array.is_on_gpu(device())) {
      if (device().caps.shares_host_memory) refuse("gpu_array");
      if (array.location.device_id >= 0 && array.location.device_id != device().ordinal)
        refuse("other_gpu", array.location.device_id, device().ordinal);
    }
  }

  void declare(PyObject* value, const Array& array, bool writes) {
    if (device().caps.guards_stores && !array.is_read_only)
      arguments_.writable.push_back(array.range);
    else if (active_observer() || arguments_.stream_.capture())  // a tool may watch a later replay
      arguments_.inputs.push_back(array.range);
    arguments_.usage.add_array(value, array, writes);
  }

  void check_pointee(const Array& array) const {
    const std::size_t items = parameter_.items_per_element(array);
    if (items != 1) {
      if (items == 0) refuse("dtype", array.python_dtype(), array.item_size);
      // No vector has more components, so a longer row is not meant to be one.
      constexpr std::size_t kMostComponents = 4;
      const std::size_t row = array.row_length;
      const bool fits = row % items == 0 || (parameter_.is_wide_load && row > kMostComponents) ||
                        to_bool(call(attribute(parameter_.rules.get(), "rows_fit").get(), value_,
                                     to_object(row).get(), to_object(items).get())
                                    .get());
      if (!fits) refuse("rows", row, items);
    }
    if (array.is_read_only && !parameter_.is_const) refuse("read_only");
  }

  // Only an array of no dimensions is a value.
  void pack_array_by_value(const Array& array) {
    if (array.rank != 0 || !array.is_on_host()) refuse("kind");
    if (name_of(array.dtype).empty() || array.dtype.is_float8()) return pack_by_rules();
    pack_typed_number(array.dtype, reinterpret_cast<const void*>(array.range.begin));
  }

  // All that is too rare to be worth native code is reduced by the runtime to something that is not.
  void pack_described() {
    const Ref answer = describe(value_, &stream());
    PyObject* plain = answer.get();
    if (PyUnicode_Check(plain)) refuse("described", answer);
    if (PyLong_Check(plain)) return pack_int(plain);
    if (PyFloat_Check(plain)) return pack_float(PyFloat_AsDouble(plain));
    if (PyComplex_Check(plain) && parameter_.kind == Kind::Number)
      return put_number(
          {Number::Kind::Complex, 0, PyComplex_RealAsDouble(plain), PyComplex_ImagAsDouble(plain)},
          parameter_.dtype);
    if (plain == Py_None || PyComplex_Check(plain)) return pack_by_rules();
    Array array = array_of_description(value_, plain);
    pack_array(array);
  }

  Arguments& arguments_;
  const Parameter& parameter_;
  PyObject* const value_;
  std::byte* const out_;
  const Py_ssize_t item_;
  PyObject* const view_;
};

Arguments::Arguments(std::span<const Parameter> parameters, std::size_t size, Args values,
                     StreamState& stream)
    : usage(stream), stream_(stream) {
  packed = allocate(size);
  pointers = static_cast<void**>(arena_.allocate((values.size() + 1) * sizeof(void*), alignof(void*)));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::byte* const out = packed.data() + parameters[i].offset;
    pointers[i] = out;
    Packer(*this, parameters[i], values[i], out).pack();
  }
}

Arguments::Arguments(const Signature& signature, Args values, StreamState& stream)
    : Arguments(signature.parameters, signature.packed_size, counted(signature, values), stream) {}

Args Arguments::counted(const Signature& signature, Args values) {
  if (values.size() == signature.parameters.size()) [[likely]]
    return values;
  const Ref refuse = attribute(signature.rules.get(), "refuse_count");
  Ref::take(PyObject_Vectorcall(refuse.get(), values.data(), values.size(), nullptr));
  raise(PyExc_SystemError, "the arguments were refused without an error");
}

std::span<std::byte> Arguments::allocate(std::size_t size) {
  const std::span bytes{static_cast<std::byte*>(arena_.allocate(size + 1, 16)), size};
  std::ranges::fill(bytes, std::byte{0});
  return bytes;
}

// Inner tables come first in `tables_`, so each has its address by the time the table that holds it is sent.
void Arguments::copy_tables() {
  Context& context = *stream_.context;
  // A graph keeps its tables, which are filled once, beside the capture.
  const bool is_captured = stream_.capture() != nullptr;
  if (!is_captured && context.device().is_capturing(stream_.handle))
    raise_capture_error(
        "a list of arrays cannot be sent in another library's capture; pass a uint64 array of their "
        "addresses");
  const auto stream = is_captured ? context.default_stream() : stream_.shared_from_this();
  for (const auto& [entries, slot] : tables_) {
    const auto allocation = Allocation::on_device(entries.size(), context.pool, context, stream);
    const Ref content = Ref::take(
        PyBytes_FromStringAndSize(reinterpret_cast<const char*>(entries.data()), std::ssize(entries)));
    const Address table = allocation->range.begin,
                  source = reinterpret_cast<Address>(PyBytes_AS_STRING(content.get()));
    const Ref buffer = make_buffer(hooks.buffer_type, allocation, Py_None);
    context.check(context.block_on(
                      [&] { return context.device().copy(table, source, entries.size(), stream->handle); }),
                  "sending a list of arrays");
    if (is_captured) {
      stream->synchronize();
    } else {
      Usage copy(*stream);
      copy.add_buffer(buffer.get(), true);
      copy.commit(content.get());
    }
    usage.add_buffer(buffer.get(), true);
    std::memcpy(slot, &table, sizeof table);
  }
}

Ref pack_value(PyObject*, Args arguments) {
  const Parameter parameter(arguments[0]);
  const Args value = arguments.subspan(1);
  const auto stream = default_stream_of(Context::current());
  Arguments packing({&parameter, 1}, parameter.size, value, *stream);
  if (!packing.tables_.empty()) refuse_value(parameter, value[0], -1, "table");
  for (const HostArray& array : packing.host_arrays)
    if (array.range.begin != array.range.end && !is_page_locked(array.range, stream->context->device()))
      refuse_value(parameter, value[0], -1, "pageable");
  packing.usage.prepare();
  packing.usage.mark_written();
  return Ref::take(
      PyBytes_FromStringAndSize(reinterpret_cast<const char*>(packing.packed.data()), parameter.size));
}

}  // namespace cuore
