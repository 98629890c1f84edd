#include "arguments.h"

#include <algorithm>
#include <cstring>

#include "arrays.h"
#include "check/check.h"
#include "cpu/heap.h"

namespace cuore {
namespace {

using Kind = Parameter::Kind;

[[noreturn]] void raise_argument_error(const std::string& message) {
  raise_cuore("ArgumentError", message, 1, "CUDA_ERROR_INVALID_VALUE");
}

std::string counted(std::size_t count, const char* noun) {
  return std::to_string(count) + " " + noun + (count == 1 ? "" : "s");
}

std::string with_article(const std::string& noun) {
  return (noun.find_first_of("aeioAEIO") == 0 ? "an " : "a ") + noun;
}

std::string count_advice(const Signature& signature, Args values) {
  std::string types;
  for (const Parameter& parameter : signature.parameters) {
    if (parameter.spelling.empty()) return {};
    types += (types.empty() ? "" : ", ") + parameter.spelling;
  }
  const bool is_bundled = values.size() == 1 && PyTuple_Check(values[0]);
  return "; it takes (" + types + ")" + (is_bundled ? ", one by one and not in a tuple" : "");
}

Kind kind_named(const std::string& name) {
  if (name == "number") return Kind::Number;
  if (name == "pointer" || name == "vector pointer") return Kind::Pointer;
  if (name == "bytes" || name == "vector") return Kind::Bytes;
  return name == "untyped" ? Kind::Untyped : Kind::Unknown;
}

}  // namespace

Signature::Signature(PyObject* name, PyObject* described) : kernel(to_text(name)) {
  for (PyObject* item : unpack(described, static_cast<std::size_t>(PyObject_Length(described)))) {
    const Args fields = unpack(item, 6);
    Parameter parameter{static_cast<std::uint32_t>(to_int(fields[0])),
                        static_cast<std::uint32_t>(to_int(fields[1])),
                        kind_named(to_text(fields[2])),
                        dtype_named(to_text(fields[3])),
                        to_bool(fields[4]),
                        to_text(fields[5])};
    if (to_text(fields[2]).starts_with("vector")) std::swap(parameter.dtype, parameter.component);
    // Only the slot's size is sure, and no packing may write past it.
    const std::size_t needed = parameter.kind == Kind::Number ? parameter.dtype.bits / 8u : sizeof(Address);
    if ((parameter.kind == Kind::Number || parameter.kind == Kind::Pointer) && parameter.size != needed)
      parameter.kind = Kind::Bytes;
    if (parameter.kind == Kind::Number && parameter.dtype.is_float8()) parameter.kind = Kind::Bytes;
    packed_size = std::max<std::size_t>(packed_size, parameter.offset + parameter.size);
    parameters.push_back(std::move(parameter));
  }
}

// Packs one argument.
class Packer {
 public:
  Packer(Arguments& arguments, const Signature& signature, std::size_t index, const Parameter& parameter,
         PyObject* value, Timeline& stream)
      : arguments_(arguments),
        signature_(signature),
        index_(index),
        parameter_(parameter),
        value_(value),
        stream_(stream),
        out_(arguments.packed.data() + parameter_.offset) {}

  void pack() {
    if (PyLong_CheckExact(value_)) return pack_int(value_);
    if (PyFloat_CheckExact(value_))
      return pack_float({Number::Kind::Real, 0, PyFloat_AS_DOUBLE(value_)}, {dlpack::kFloat, 64});
    if (Py_TYPE(value_) == reinterpret_cast<PyTypeObject*>(hooks.buffer_type)) return pack_buffer();
    if (value_ == Py_None) return takes_pointer() ? put_address(0) : refuse_kind();

    const TypeTraits traits = traits_of(value_);
    if (traits.scalar.is_known()) return pack_scalar(traits.scalar);
    if (auto array = quick_array_of(value_, traits, &stream_)) return pack_array(*array);
    if (PyLong_Check(value_)) return pack_int(value_);
    if (Box<Buffer>::holds(value_)) return pack_buffer();
    if (takes_components() && (PyTuple_Check(value_) || PyList_Check(value_))) return pack_components();
    pack_described();
  }

 private:
  Device& device() const { return stream_.context->device(); }
  bool is_sourceless() const { return parameter_.kind == Kind::Untyped || parameter_.kind == Kind::Unknown; }
  bool takes_pointer() const {
    return parameter_.kind == Kind::Pointer || (is_sourceless() && parameter_.size == sizeof(Address));
  }
  bool takes_components() const { return parameter_.kind == Kind::Bytes && parameter_.component.is_known(); }
  std::size_t component_count() const { return parameter_.size / (parameter_.component.bits / 8u); }
  bool is_wide_integer() const {
    return parameter_.kind == Kind::Number && parameter_.dtype.is_integer() &&
           parameter_.size == sizeof(Address);
  }

  [[noreturn]] void refuse(const std::string& complaint) const {
    const std::string type =
        parameter_.spelling.empty() ? counted(parameter_.size, "byte") : parameter_.spelling;
    raise_argument_error(signature_.kernel + ": argument " + std::to_string(index_ + 1) + " (" + type +
                         ") got " + complaint);
  }

  [[noreturn]] void refuse_kind() const {
    const std::string got = value_ == Py_None ? "None" : with_article(Py_TYPE(value_)->tp_name);
    if (parameter_.kind == Kind::Number) refuse(got + "; pass a number");
    if (parameter_.kind == Kind::Pointer) refuse(got + "; pass an array, a Buffer, an address or None");
    if (takes_components()) refuse(got + "; pass a tuple of " + counted(component_count(), "number"));
    refuse(got + "; pass a NumPy or ctypes value of " + counted(parameter_.size, "byte") +
           (takes_pointer() ? ", an array or a Buffer" : ""));
  }

  void put_address(Address address) { std::memcpy(out_, &address, sizeof address); }

  void put_bits(const void* bits, std::size_t size) {
    if (size != parameter_.size)
      refuse(with_article(Py_TYPE(value_)->tp_name) + " of " + counted(size, "byte") + ", not " +
             std::to_string(parameter_.size) +
             "; pass a NumPy or ctypes value of the parameter's own type and layout");
    std::memcpy(out_, bits, size);
  }

  void put_number(const Number& number, DataType type) {
    switch (write_number(number, type, out_)) {
      case Conversion::Done:
        return;
      case Conversion::OutOfRange:
        refuse(repr(value_) + ", which is out of range");
      case Conversion::NotWhole:
        refuse(repr(value_) + ", which is not a whole number");
      case Conversion::NotReal:
        refuse(repr(value_) + ", which is not a real number");
    }
  }

  // An integer that points into memory which the CPU device does not know turns its store guard off.
  void note_raw_address() {
    // Small counts could pass for addresses in the interpreter's own image.
    constexpr Address kLeastUndeclaredAddress = 1 << 24;
    if (!device().is_host || parameter_.size != sizeof(Address)) return;
    Address address;
    std::memcpy(&address, out_, sizeof address);
    if (address < (parameter_.kind == Kind::Pointer ? 1 : kLeastUndeclaredAddress)) return;
    if (!cpu::is_known_memory(address) && cpu::is_mapped(address)) arguments_.guarded = false;
  }

  void pack_int(PyObject* integer) {
    int overflow = 0;
    Number number{Number::Kind::Integer, PyLong_AsLongLongAndOverflow(integer, &overflow)};
    if (overflow || parameter_.size > 8) [[unlikely]] {
      if (parameter_.kind == Kind::Number && !parameter_.dtype.is_integer())
        return pack_huge_int_as_float(integer);
      if (parameter_.size > 8) return pack_wide_int(integer);
      number.integer = PyLong_AsUnsignedLongLong(integer);
      if (PyErr_Occurred()) PyErr_Clear(), refuse(repr(value_) + ", which is out of range");
    }
    if (parameter_.kind == Kind::Number) {
      put_number(number, parameter_.dtype);
      if (!parameter_.dtype.is_integer()) return;
    } else {
      const bool as_signed = number.integer < 0 && parameter_.kind != Kind::Pointer;
      put_number(number,
                 {as_signed ? dlpack::kInt : dlpack::kUInt, static_cast<std::uint8_t>(parameter_.size * 8)});
    }
    note_raw_address();
  }

  void pack_huge_int_as_float(PyObject* integer) {
    const double real = PyLong_AsDouble(integer);
    if (PyErr_Occurred()) PyErr_Clear(), refuse(repr(value_) + ", which is out of range");
    put_number({Number::Kind::Real, 0, real}, parameter_.dtype);
  }

  void pack_wide_int(PyObject* integer) {
    if (parameter_.size != 16 ||
        !(is_sourceless() || parameter_.spelling.find("int128") != std::string::npos))
      refuse_kind();
    const Ref high = Ref::take(PyNumber_Rshift(integer, Ref::of_unsigned(64).get()));
    int overflow = 0;
    PyLong_AsLongLongAndOverflow(high.get(), &overflow);
    if (overflow) PyLong_AsUnsignedLongLong(high.get());
    if (PyErr_Occurred()) PyErr_Clear(), refuse(repr(value_) + ", which is out of range");
    const std::uint64_t halves[] = {PyLong_AsUnsignedLongLongMask(integer),
                                    PyLong_AsUnsignedLongLongMask(high.get())};
    put_bits(halves, sizeof halves);
  }

  // A Python float or complex, which is a `natural` where nothing says otherwise.
  void pack_float(const Number& number, DataType natural) {
    if (parameter_.kind == Kind::Number) return put_number(number, parameter_.dtype);
    if (natural.code == dlpack::kComplex && parameter_.component == DataType{dlpack::kFloat, 32})
      natural.bits = 64;  // cuFloatComplex
    const bool may_be_natural = natural.code == dlpack::kComplex ? parameter_.kind != Kind::Pointer
                                                                 : parameter_.kind == Kind::Unknown;
    if (!may_be_natural || parameter_.size != natural.bits / 8u ||
        (takes_components() && component_count() != 2))
      refuse_kind();
    put_number(number, natural);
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
    const DataType wanted = parameter_.dtype;
    if (parameter_.kind == Kind::Pointer && !(type.is_integer() && type.bits == 64)) refuse_kind();
    const bool same_bits =
        type == wanted || (type.is_integer() && wanted.is_integer() && type.bits == wanted.bits);
    if (parameter_.kind == Kind::Number && !same_bits)
      put_number(read_number(type, bits), wanted);
    else
      put_bits(bits, type.bits / 8u);
    if (type.is_integer()) note_raw_address();
  }

  void pack_components() {
    const Ref items = Ref::take(PySequence_Tuple(value_));
    const auto count = static_cast<std::size_t>(PyTuple_GET_SIZE(items.get()));
    if (count != component_count())
      refuse(counted(count, "number") + ", not " + std::to_string(component_count()));
    Parameter component{
        parameter_.offset,  parameter_.component.bits / 8u, Kind::Number, parameter_.component, false,
        parameter_.spelling};
    for (PyObject* item : unpack(items.get(), count)) {
      Packer(arguments_, signature_, index_, component, item, stream_).pack();
      component.offset += component.size;
    }
  }

  void pack_buffer() {
    if (!takes_pointer() && !is_wide_integer() &&
        !(parameter_.kind == Kind::Bytes && parameter_.size == sizeof(Address)))
      refuse_kind();
    const Allocation& allocation = use_buffer(value_, "a Buffer", {}, false);
    if (device().is_host && (!allocation.on_cpu_device || check::is_on()))
      arguments_.writable.push_back(allocation.range);
    put_address(allocation.range.begin);
  }

  // `noun` says what the argument is, which is `object` or a view of it.
  Allocation& use_buffer(PyObject* object, const char* noun, Range part, bool is_ordered) {
    const Buffer& buffer = Box<Buffer>::of(object);
    if (!buffer.allocation) refuse(std::string("a closed ") + (std::strchr(noun, ' ') + 1));
    const Access access{is_ordered ? part : buffer.range, !parameter_.is_const};
    Allocation& allocation =
        *arguments_.buffers_.emplace_back(Ref::borrow(object), buffer.open(), access, is_ordered).allocation;
    if (allocation.context != stream_.context && allocation.context) [[unlikely]]
      check_reach(object, allocation, noun);
    return allocation;
  }

  void check_reach(PyObject* buffer, const Allocation& allocation, const std::string& noun) const {
    if (device().is_host && allocation.on_gpu)
      refuse(noun + " of a GPU, but the launch is on the CPU device");
    if (!device().is_host && allocation.on_cpu_device)
      refuse(noun + " of the CPU device, but the launch is on a GPU");
    if (!to_bool(Ref::take(PyObject_CallMethod(buffer, "_is_open_to", "i", device().ordinal)).get()))
      refuse(noun + " of device " + std::to_string(allocation.context->device().ordinal) +
             ", but the launch is on device " + std::to_string(device().ordinal) +
             "; copy it, or add that device to its memory resource's peer_accessible_by");
  }

  void pack_array(Array& array) {
    const bool on_host = array.is_on_host();
    if (!on_host && array.location.type != dlpack::kCuda && array.location.type != dlpack::kCudaManaged)
      refuse("an array on a device that is not CUDA's (DLPack type " + std::to_string(array.location.type) +
             ")");
    if (!takes_pointer() && !on_host) refuse_kind();
    if (!array.is_contiguous)
      refuse(
          "an array that is not C-contiguous; copy it with np.ascontiguousarray, .contiguous() or .copy(), "
          "or pass its address");
    if (!takes_pointer()) return pack_array_by_value(array);
    check_pointee(array);
    const bool is_own = array.buffer && use_buffer(array.buffer.get(), "an array", array.range, true).context;
    if (!is_own && array.is_on_gpu(device())) {
      if (device().is_host) refuse("an array on a GPU, but the launch is on the CPU device");
      if (array.location.id >= 0 && array.location.id != device().ordinal)
        refuse("an array on GPU " + std::to_string(array.location.id) + ", but the launch is on GPU " +
               std::to_string(device().ordinal));
    }

    put_address(array.range.begin);
    if (on_host) arguments_.host_arrays.push_back({array.range, parameter_.offset, !parameter_.is_const});
    if (device().is_host && !array.is_read_only)
      arguments_.writable.push_back(array.range);
    else if (check::is_on())
      arguments_.inputs.push_back(array.range);
    if (array.producer) await_producer(*array.producer, stream_);
    if (!array.buffer) arguments_.arrays_.push_back({std::move(array.keeper), array.size()});
  }

  // The dtype that an array must be converted to, if any. Vectors often just move bytes of another type, so
  // for them only NumPy's defaults are taken for a mistake: 64-bit numbers where narrower ones of that kind
  // belong.
  DataType needed_dtype(DataType given) const {
    const DataType component = parameter_.component;
    if (!component.is_known()) return given == parameter_.dtype ? DataType{} : parameter_.dtype;
    if (component.bits == 64) return {};
    if (component.is_integer()) return given == DataType{dlpack::kInt, 64} ? component : DataType{};
    if (given == DataType{dlpack::kComplex, 128}) return {dlpack::kComplex, 64};
    return given == DataType{dlpack::kFloat, 64} ? component : DataType{};
  }

  void check_pointee(const Array& array) const {
    if (const DataType needed = needed_dtype(array.dtype); needed.is_known()) {
      std::string got = name_of(array.dtype);
      if (got.empty() && PyObject_HasAttrString(value_, "dtype"))
        got = to_text(Ref::take(PyObject_GetAttrString(value_, "dtype")).get());
      if (got == "None") got.clear();  // a view that has only an item size
      const std::string wanted = name_of(needed);
      const bool is_torch = PyObject_HasAttrString(value_, "requires_grad");
      const std::string remedy = array.buffer ? "pass an array of " + wanted
                                 : is_torch   ? "convert it with .to(torch." + wanted + ")"
                                              : "convert it with .astype(\"" + wanted + "\")";
      refuse((got.empty() ? "an array of another type" : with_article(got) + " array") + "; " + remedy);
    }
    if (array.is_read_only && !parameter_.is_const)
      refuse("a read-only array; pass a writable copy, or make the pointee const");
  }

  void pack_array_by_value(const Array& array) {
    const auto* bits = reinterpret_cast<const void*>(array.range.begin);
    if (parameter_.kind != Kind::Number) return put_bits(bits, array.size());
    const bool is_number = !name_of(array.dtype).empty() && !array.dtype.is_float8() &&
                           PyObject_HasAttrString(value_, "ndim") &&
                           to_int(Ref::take(PyObject_GetAttrString(value_, "ndim")).get()) == 0;
    is_number ? pack_typed_number(array.dtype, bits) : refuse_kind();
  }

  // All that is too rare to be worth native code is reduced by the runtime to something that is not.
  void pack_described() {
    const Ref answer = describe(value_, &stream_, takes_pointer());
    PyObject* plain = answer.get();
    if (plain == Py_None) refuse_kind();
    if (PyUnicode_Check(plain)) refuse(to_text(plain));
    if (PyLong_Check(plain)) return pack_int(plain);
    if (PyFloat_Check(plain))
      return pack_float({Number::Kind::Real, 0, PyFloat_AsDouble(plain)}, {dlpack::kFloat, 64});
    if (PyComplex_Check(plain))
      return pack_float(
          {Number::Kind::Complex, 0, PyComplex_RealAsDouble(plain), PyComplex_ImagAsDouble(plain)},
          {dlpack::kComplex, 128});
    if (PyBytes_Check(plain)) {
      // A struct of two floats is how C spells a complex number; any other number comes by value.
      if (parameter_.kind == Kind::Pointer ||
          (parameter_.kind == Kind::Number && parameter_.dtype.code != dlpack::kComplex))
        refuse_kind();
      return put_bits(PyBytes_AS_STRING(plain), static_cast<std::size_t>(PyBytes_GET_SIZE(plain)));
    }
    Array array = array_of_description(value_, plain);
    pack_array(array);
  }

  Arguments& arguments_;
  const Signature& signature_;
  const std::size_t index_;
  const Parameter& parameter_;
  PyObject* const value_;
  Timeline& stream_;
  std::byte* const out_;
};

Arguments::Arguments(const Signature& signature, Args values, Timeline& stream) {
  const std::size_t count = signature.parameters.size();
  if (values.size() != count)
    raise_argument_error(signature.kernel + ": expected " + counted(count, "argument") + ", got " +
                         std::to_string(values.size()) + count_advice(signature, values));
  packed = {static_cast<std::byte*>(arena_.allocate(signature.packed_size + 1, 16)), signature.packed_size};
  std::ranges::fill(packed, std::byte{0});
  pointers = static_cast<void**>(arena_.allocate((count + 1) * sizeof(void*), alignof(void*)));
  buffers_.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    pointers[i] = packed.data() + signature.parameters[i].offset;
    Packer(*this, signature, i, signature.parameters[i], values[i], stream).pack();
  }
  for (const UsedBuffer& used : buffers_)
    if (used.is_ordered) used.allocation->await_conflicts(stream, used.access);
}

void Arguments::book(Timeline& books, std::uint64_t work) {
  for (const UsedBuffer& used : buffers_)
    book_use(used.buffer.get(), *used.allocation, books, work, used.access);
  for (const UsedArray& used : arrays_) books.hold(used.keeper.get(), used.bytes);
}

}  // namespace cuore
