#include "buffer.h"

#include "dlpack.h"
#include "stream.h"
#include "trace.h"

namespace cuore {
namespace {

Ref make_buffer(std::shared_ptr<Allocation> allocation, PyObject* resource) {
  Ref object = Box<Buffer>::make(hooks.buffer_type);
  const std::size_t size = allocation->size();
  Box<Buffer>::of(object.get()) = {std::move(allocation), size, Ref::borrow(resource)};
  return object;
}

// Memory whose free is still in some stream may make room, so a failure is tried again once the device is idle.
template <class Allocate>
void allocate_or_raise(Context& context, std::size_t size, const char* source, Allocate allocate) {
  Status status = allocate();
  if (status == kOutOfMemory) {
    context.synchronize();
    status = allocate();
  }
  if (status != kSuccess) context.check(status, ("allocating " + std::to_string(size) + " bytes " + source).c_str());
}

void require_reach(const Allocation& allocation, const Timeline& stream) {
  if (allocation.on_gpu && stream.context->device().is_host)
    raise_invalid_value("a stream of the CPU device cannot reach GPU memory; use a stream of that GPU");
}

// Enqueues work that may block on pageable memory, and returns its number.
template <class Enqueue>
std::uint64_t enqueue(Timeline& stream, const char* action, Enqueue work) {
  stream.context->check(stream.context->block_on(work), action);
  return stream.books().advance();
}

Ref copy_from(PyObject* self, Args arguments) {
  const auto to = Box<Buffer>::of(self).open(), from = Box<Buffer>::checked(arguments[0], "a Buffer").open();
  const auto stream = timeline_of(arguments[1]);
  if (to->size() != from->size())
    raise_invalid_value("a copy needs buffers of equal size; the source has " + std::to_string(from->size()) +
                        " bytes and the destination " + std::to_string(to->size()));
  require_reach(*to, *stream);
  require_reach(*from, *stream);
  if (to->size() == 0) return Ref::none();
  Device& device = stream->context->device();
  const Traced traced(*stream, "copy", to->size());
  const auto work = enqueue(*stream, "copying memory", [&] { return device.copy(to->range.begin, from->range.begin, to->size(), stream->handle); });
  book_use(self, *to, stream->books(), work);
  book_use(arguments[0], *from, stream->books(), work);
  return Ref::none();
}

Ref fill(PyObject* self, Args arguments) {
  const auto to = Box<Buffer>::of(self).open();
  const auto pattern = static_cast<std::uint32_t>(to_unsigned(arguments[0]));
  const auto width = static_cast<unsigned>(to_unsigned(arguments[1]));
  const auto stream = timeline_of(arguments[2]);
  require_reach(*to, *stream);
  if (to->size() == 0) return Ref::none();
  Device& device = stream->context->device();
  const Traced traced(*stream, "fill", to->size());
  const auto work = enqueue(*stream, "filling memory", [&] { return device.fill(to->range.begin, pattern, width, to->size() / width, stream->handle); });
  book_use(self, *to, stream->books(), work);
  return Ref::none();
}

Ref close(PyObject* self, Args arguments) {
  Buffer& buffer = Box<Buffer>::of(self);
  if (!buffer.allocation) return Ref::none();
  const auto& context = buffer.allocation->context;
  if (is_given(arguments[0]) && (!context || context->is_open())) buffer.allocation->set_home(arguments[0]);
  std::exchange(buffer.allocation, {});
  return Ref::none();
}

Ref set_home(PyObject* self, Args arguments) {
  std::shared_ptr(Box<Buffer>::of(self).open())->set_home(arguments[0]);
  return Ref::none();
}

Ref await_uses(PyObject* self, Args arguments) {
  const auto allocation = Box<Buffer>::of(self).open();
  const auto consumer = is_given(arguments[0]) ? timeline_of(arguments[0]) : nullptr;
  allocation->await_uses(consumer.get());
  // The consumer's work has no number here, so it counts as pending until the memory is freed. Only a default
  // stream is sure to exist by then.
  if (consumer && consumer->handle <= kPerThreadStream) allocation->use(consumer->books(), UINT64_MAX);
  return Ref::none();
}

Ref export_dlpack(PyObject* self, Args arguments) {
  const auto allocation = Box<Buffer>::of(self).open();
  return dlpack::export_bytes(allocation->range, {to_int(arguments[0]), to_int(arguments[1])}, to_bool(arguments[2]), allocation);
}

Ref borrow_memory(PyObject*, Args arguments) {
  const Address address = to_unsigned(arguments[0]);
  const std::size_t size = to_unsigned(arguments[1]);
  if (address + size < address) raise_invalid_value("the memory would pass the end of the address space");
  auto allocation = std::make_shared<Allocation>(Allocation::Kind::Borrowed);
  allocation->range = {address, address + size};
  allocation->owner = Ref::borrow(arguments[3]);
  if (is_given(arguments[4])) allocation->set_home(arguments[4]);
  if (is_given(arguments[5])) allocation->deallocate = Ref::borrow(arguments[5]);
  return make_buffer(std::move(allocation), arguments[2]);
}

Ref buffer_handle(Buffer& buffer) { return Ref::of_unsigned(buffer.allocation ? buffer.allocation->range.begin : 0); }
Ref buffer_size(Buffer& buffer) { return Ref::of_unsigned(buffer.size); }
Ref buffer_is_closed(Buffer& buffer) { return Ref::of_bool(!buffer.allocation); }
Ref buffer_resource(Buffer& buffer) { return buffer.resource ? buffer.resource : Ref::none(); }
Ref buffer_owner(Buffer& buffer) { return buffer.allocation && buffer.allocation->owner ? buffer.allocation->owner : Ref::none(); }
Ref buffer_context(Buffer& buffer) { return buffer.open()->context ? buffer.allocation->context->owner : Ref::none(); }

}  // namespace

std::shared_ptr<Allocation> Allocation::on_device(std::size_t size, Handle pool, Context& context, std::shared_ptr<Timeline> stream) {
  Device& device = context.device();
  if (device.is_host != stream->context->device().is_host)
    raise_invalid_value("memory of a GPU needs a GPU's stream, and memory of the CPU device needs one of its own");
  auto allocation = std::make_shared<Allocation>(Kind::Device);
  Address address = 0;
  if (size != 0) {
    Device& allocator = pool && !device.is_host ? stream->context->device() : device;
    allocate_or_raise(context, size, pool ? "from a pool" : "of device memory",
                      [&] { return allocator.allocate(address, size, pool, stream->handle); });
  }
  allocation->range = {address, address + size};
  allocation->context = context.shared_from_this();
  allocation->on_gpu = !device.is_host;
  allocation->on_cpu_device = device.is_host;
  allocation->pool = pool;
  allocation->home = stream->handle == kPerThreadStream ? stream->context->default_timeline() : std::move(stream);
  return allocation;
}

Allocation::~Allocation() {
  SavedError saved;
  try {
    give_back();
  } catch (const PythonError&) {
    // Ctrl-C during a wait cannot propagate from here, so it is raised again at Python's next check.
    if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
    else PyErr_WriteUnraisable(deallocate.get());
  }
}

void Allocation::give_back() {
  if ((context && !context->is_own()) || (home && !home->context->is_own())) return;
  if (kind == Kind::Borrowed) {
    await_uses(deallocate && home && home->context->is_open() ? home.get() : nullptr);
    if (deallocate) call(deallocate.get(), home_object ? home_object.get() : Py_None);
    return;
  }
  if (size() == 0) return;
  Device& device = context->device();
  if (kind == Kind::Pinned) {
    await_uses(nullptr);
    ReleasedGil released;  // the driver waits for the whole device
    return device.free_pinned(range);
  }
  if (home->context == context && context->is_open() && pool) {
    await_uses(home.get());
    return device.free(range, pool, home->handle);
  }
  await_uses(nullptr);
  device.free(range, pool, kLegacyStream);
}

void Allocation::use_new(Timeline& stream, std::uint64_t work) {
  std::vector<Use> earlier = std::exchange(uses_, {});
  for (Use& known : earlier)
    if (known.stream->may_be_pending(known.work)) uses_.push_back(std::move(known));
  uses_.push_back({stream.shared_from_this(), work});
}

void Allocation::set_home(PyObject* stream) {
  const auto chosen = timeline_of(stream)->books().shared_from_this();
  // The free must still come after the allocation and whatever else the old stream holds.
  if (home && home != chosen) use(*home, home->advance());
  home = chosen;
  if (kind == Kind::Borrowed) home_object = Ref::borrow(stream);
}

// Failures are left for the next synchronisation to report: they are sticky.
void Allocation::await_uses(Timeline* consumer) {
  const auto await = [&](Timeline& stream) {
    if (consumer) stream.context->order(stream.handle, *consumer->context, consumer->handle);
    else stream.drain();
  };
  for (std::size_t i = 0; i < uses_.size(); ++i) {
    const Use known = uses_[i];
    if (known.stream.get() != consumer && known.stream->may_be_pending(known.work)) await(*known.stream);
  }
  // Work on its own stream may reach the memory by address, which leaves no trace in `uses_`.
  if (const auto own = home; kind == Kind::Device && own.get() != consumer && own->context->is_open()) await(*own);
}

const std::shared_ptr<Allocation>& Buffer::open() const {
  if (!allocation) [[unlikely]] raise_invalid_value("the buffer is closed");
  if (allocation->context) allocation->context->require_open();
  return allocation;
}

Ref allocate_buffer(Context& context, std::size_t size, Handle pool, PyObject* stream, PyObject* resource) {
  context.require_open();
  return make_buffer(Allocation::on_device(size, pool, context, is_given(stream) ? timeline_of(stream) : context.default_timeline()), resource);
}

Ref allocate_pinned_buffer(Context& context, std::size_t size, PyObject* resource) {
  context.require_open();
  auto allocation = std::make_shared<Allocation>(Allocation::Kind::Pinned);
  Address address = 0;
  if (size != 0) {
    allocate_or_raise(context, size, "of pinned memory", [&] {
      ReleasedGil released;
      return context.device().allocate_pinned(address, size);
    });
  }
  allocation->range = {address, address + size};
  allocation->context = context.shared_from_this();
  allocation->on_cpu_device = context.device().is_host;
  return make_buffer(std::move(allocation), resource);
}

void define_buffers(PyObject* module) {
  static PyMethodDef methods[] = {
      method<copy_from, 2>("_copy_from"), method<fill, 3>("_fill"), method<close, 1>("_close"),
      method<set_home, 1>("_set_home"),   method<await_uses, 1>("_await_uses"), method<export_dlpack, 3>("_export"), {}};
  static PyGetSetDef properties[] = {
      property<Buffer, buffer_handle>("handle", "The address, or 0 once closed."),
      property<Buffer, buffer_size>("size", "The size in bytes."),
      property<Buffer, buffer_is_closed>("is_closed", "Whether `close` has been called."),
      property<Buffer, buffer_resource>("memory_resource", "The resource that the memory came from, or None."),
      property<Buffer, buffer_owner>("owner", "The object that `from_handle` was given to keep alive, or None."),
      property<Buffer, buffer_context>("_context"),
      {}};
  Box<Buffer>::define(module, "cuore._native.Buffer", {{Py_tp_methods, methods}, {Py_tp_getset, properties}});
  static PyMethodDef functions[] = {method<borrow_memory, 6>("borrow_memory"), {}};
  if (PyModule_AddFunctions(module, functions) < 0) throw PythonError();
}

}  // namespace cuore
