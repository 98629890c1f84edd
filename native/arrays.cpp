#include "arrays.h"

#include <vector>

#include "buffer.h"
#include "capture.h"
#include "cupy.h"
#include "stream.h"
#include "view.h"

namespace cuore {
namespace {

// What Python has said of a few objects. Each entry holds its key, so that no other can take the address.
template <class Value>
class Answers {
 public:
  template <class Ask>
  Value get(PyObject* key, Ask ask) {
    constexpr std::size_t kMostEntries = 64;
    for (const auto& [candidate, value] : known_)
      if (candidate.get() == key) return value;
    Ref held = Ref::borrow(key);
    const Value value = ask();
    if (known_.size() >= kMostEntries) std::exchange(known_, {});
    known_.emplace_back(std::move(held), value);
    return value;
  }

 private:
  std::vector<std::pair<Ref, Value>> known_;
};

Array array_of_tensor(const dlpack::Tensor& tensor, PyObject* keeper) {
  Array array;
  const Address begin = reinterpret_cast<Address>(tensor.data) + tensor.byte_offset;
  array.range = {begin,
                 begin + (dlpack::count_elements(tensor) * tensor.dtype.bits * tensor.dtype.lanes + 7) / 8};
  array.is_contiguous = dlpack::is_contiguous(tensor);
  array.dtype = tensor.dtype;
  array.location = tensor.device;
  array.keeper = Ref::borrow(keeper);
  return array;
}

std::optional<Array> array_of_numpy(PyObject* value) {
  const NumpyArray& source = numpy_array(value);
  auto [dtype, size] = numpy_type(source.dtype);
  if (!size) return {};
  for (int axis = 0; axis < source.rank; ++axis) size *= static_cast<std::size_t>(source.shape[axis]);
  Array array;
  array.range = {source.data, source.data + size};
  array.dtype = dtype;
  array.is_contiguous = source.flags & NumpyArray::kContiguous;
  array.is_read_only = !(source.flags & NumpyArray::kWritable);
  array.keeper = Ref::borrow(value);
  return array;
}

std::optional<Array> array_of_buffer(PyObject* value) {
  Py_buffer view;
  if (PyObject_GetBuffer(value, &view, PyBUF_RECORDS_RO) < 0) {
    PyErr_Clear();
    return {};
  }
  Array array;
  const auto begin = reinterpret_cast<Address>(view.buf);
  array.range = {begin, begin + static_cast<std::size_t>(view.len)};
  array.dtype = dtype_of_format(view.format, static_cast<std::size_t>(view.itemsize));
  array.is_contiguous = PyBuffer_IsContiguous(&view, 'C');
  array.is_read_only = view.readonly;
  array.keeper = Ref::borrow(value);
  PyBuffer_Release(&view);
  if (!array.dtype.is_known()) return {};
  return array;
}

std::optional<Array> array_of_exchange(PyObject* value, const dlpack::ExchangeApi& api) {
  dlpack::Tensor tensor;
  if (!dlpack::view_of(value, api, tensor)) return {};
  Array array = array_of_tensor(tensor, value);
  if (tensor.device.type == dlpack::kCuda) array.producer = dlpack::current_stream(api, tensor.device);
  return array;
}

Array array_of_view(PyObject* value) {
  View& view = Box<View>::of(value);
  Array array = array_of_tensor(view.tensor(), value);
  array.range.end = view.data + dlpack::count_elements(view.tensor()) * view.item_size;
  array.is_read_only = view.is_read_only;
  array.buffer = Ref::borrow(view.require_buffer());
  // The CPU device's memory is the host's to other libraries only.
  if (view.is_device_accessible && array.is_on_host()) array.location = {dlpack::kCudaManaged, 0};
  return array;
}

// An array's GPU, or -1, and its library's current stream there.
struct Place {
  int ordinal = -1;
  Handle stream = 0;
};

// Empty unless native code alone can tell.
std::optional<Place> quick_place_of(PyObject* value, const TypeTraits& traits) {
  if (dlpack::Tensor tensor; traits.exchange && dlpack::view_of(value, *traits.exchange, tensor)) {
    if (tensor.device.type != dlpack::kCuda) return Place{};
    return Place{tensor.device.id, dlpack::current_stream(*traits.exchange, tensor.device)};
  }
  if (!traits.is_cupy) return {};
  const int ordinal = cupy::device_of(value);
  return ordinal < 0 ? Place{} : Place{ordinal, cupy::current_stream(ordinal)};
}

// The runtime finds a stream that is new to the context, which then keeps it for the launches that follow.
std::shared_ptr<Timeline> library_timeline(PyObject* value) {
  const Ref stream = call(hooks.library_stream, value);
  if (!is_given(stream.get())) return nullptr;
  auto timeline = timeline_of(stream.get());
  timeline->context->recent_timeline = timeline;
  return timeline;
}

}  // namespace

// The tables are never destroyed: Python ends first.
TypeTraits traits_of(PyObject* value) {
  static auto& answers = *new Answers<TypeTraits>();
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(value));
  return answers.get(type, [&] {
    const Ref answer = call(hooks.classify_type, type);
    const Args fields = unpack(answer.get(), 6);
    return TypeTraits{dtype_named(to_text(fields[0])),
                      to_bool(fields[1]),
                      to_bool(fields[2]),
                      Box<View>::holds(value),
                      to_bool(fields[3]),
                      dlpack::exchange_api(fields[4]),
                      to_bool(fields[5])};
  });
}

NumpyType numpy_type(PyObject* dtype) {
  static auto& answers = *new Answers<NumpyType>();
  return answers.get(dtype, [&] {
    const auto attribute = [&](const char* name) { return Ref::take(PyObject_GetAttrString(dtype, name)); };
    return NumpyType{
        to_bool(attribute("isnative").get()) ? dtype_named(to_text(attribute("name").get())) : DataType{},
        to_bool(attribute("hasobject").get()) ? 0 : to_unsigned(attribute("itemsize").get())};
  });
}

// A CUDA Array Interface does not say where its memory is, and the CPU device's is in this process.
bool Array::is_on_gpu(const Device& user) const {
  return location.type == dlpack::kCuda &&
         (location.id >= 0 || !user.is_host || (size() && !cpu::is_known_memory(range.begin)));
}

std::optional<Array> quick_array_of(PyObject* value, const TypeTraits& traits, const Timeline* stream) {
  if (traits.exchange) return array_of_exchange(value, *traits.exchange);
  if (traits.is_view) return array_of_view(value);
  if (traits.is_numpy) return array_of_numpy(value);
  if (traits.is_cupy && stream) return cupy::array_for(value, stream->context->device());
  return traits.has_buffer ? array_of_buffer(value) : std::nullopt;
}

Ref describe(PyObject* value, Timeline* stream, bool wants_pointer) {
  Ref handle = Ref::none();
  // To DLPack, -1 asks for no ordering: a capture cannot wait for work outside it.
  if (stream && !stream->context->device().is_host)
    handle = stream->context->device().is_capturing(stream->handle) ? Ref::take(PyLong_FromLong(-1))
                                                                    : Ref::of_unsigned(stream->handle);
  return call(hooks.describe_argument, value, handle.get(), Ref::of_bool(wants_pointer).get());
}

Array array_of_description(PyObject* value, PyObject* description) {
  if (!PyTuple_Check(description)) {
    const dlpack::Borrowed borrowed = dlpack::consume(description);
    Array array = array_of_tensor(borrowed.tensor, borrowed.owner.get());
    array.is_read_only = borrowed.read_only || borrowed.is_copy;  // writes to a copy would be lost
    return array;
  }
  const Args fields = unpack(description, 7);
  Array array;
  const Address begin = to_unsigned(fields[0]);
  array.range = {begin, begin + to_unsigned(fields[1])};
  array.dtype = dtype_named(to_text(fields[2]));
  if (to_bool(fields[3])) array.location = {dlpack::kCuda, -1};
  array.is_contiguous = to_bool(fields[4]);
  array.is_read_only = to_bool(fields[5]);
  if (is_given(fields[6])) array.producer = to_unsigned(fields[6]);
  array.keeper = Ref::borrow(value);
  return array;
}

Array array_of(PyObject* value, Timeline* stream) {
  if (auto array = quick_array_of(value, traits_of(value), stream)) return *array;
  const Ref described = describe(value, stream, true);
  if (PyTuple_Check(described.get()) || PyCapsule_CheckExact(described.get()))
    return array_of_description(value, described.get());
  raise(PyExc_TypeError,
        "expected a Buffer or an array, got " +
            (PyUnicode_Check(described.get()) ? to_text(described.get()) : Py_TYPE(value)->tp_name));
}

void await_producer(Handle producer, Timeline& stream) {
  Context& context = *stream.context;
  if (producer == stream.handle) return;
  if (context.device().is_host && producer > kPerThreadStream && !context.has_timeline(producer))
    raise_invalid_value("an array names a stream of another device");
  // A capture cannot wait for work outside it; whoever launches the graph orders that.
  if (!context.device().is_capturing(stream.handle))
    context.check(context.order(producer, context, stream.handle), "waiting for an array's producer");
}

bool is_page_locked(Range memory, Device& device) {
  return device.is_host ? Allocation::find(memory.begin) != nullptr : device.map_host_memory(memory) != 0;
}

std::shared_ptr<Timeline> implied_timeline(Args values) {
  Context* own = nullptr;
  for (PyObject* value : values) {
    if (PyLong_CheckExact(value) || PyFloat_CheckExact(value) ||
        Py_TYPE(value) == reinterpret_cast<PyTypeObject*>(hooks.buffer_type))
      continue;
    const TypeTraits traits = traits_of(value);
    if (traits.is_view && !own && Box<View>::of(value).buffer) {
      const auto& allocation = Box<Buffer>::of(Box<View>::of(value).buffer.get()).allocation;
      if (allocation && allocation->pool && allocation->context->is_open()) own = allocation->context.get();
    }
    if (stand_in_stream()) continue;  // a capture takes the place of every library's stream
    if (const auto place = quick_place_of(value, traits)) {
      if (place->ordinal < 0) continue;
      Context& context = Context::current();
      if (!context.device().is_host && context.device().ordinal == place->ordinal) {
        if (place->stream == kLegacyStream) return default_timeline_of(context);
        if (context.recent_timeline && context.recent_timeline->handle == place->stream)
          return context.recent_timeline;
        // A library that can name its stream's owner is asked to, since the handle may outlast that owner
        // here.
        if (!traits.has_current_stream || context.has_timeline(place->stream))
          return context.recent_timeline = context.timeline(place->stream);
      }
    }
    if (traits.has_current_stream)
      if (auto timeline = library_timeline(value)) return timeline;
  }
  return default_timeline_of(own && own->is_open() ? *own : Context::current());
}

}  // namespace cuore
