#include "copy.h"

#include "arrays.h"
#include "buffer.h"
#include "stream.h"
#include "trace.h"

namespace cuore {
namespace {

// One side of a copy: a Buffer, or a contiguous array of any library.
class Operand {
 public:
  Operand(PyObject* value, bool is_written, Timeline& stream) : stream_(stream) {
    const Device& device = stream.context->device();
    if (Box<Buffer>::holds(value)) {
      buffer_ = Ref::borrow(value);
      allocation_ = Box<Buffer>::of(value).open();
      access_ = {allocation_->range, is_written};
    } else {
      array_ = array_of(value, &stream);
      if (!array_->is_contiguous)
        raise_invalid_value("a copy needs a C-contiguous array; StridedMemoryView copies strided ones");
      if (is_written && array_->is_read_only) raise_invalid_value("the destination is read-only");
      buffer_ = array_->buffer;
      if (buffer_) allocation_ = Box<Buffer>::of(buffer_.get()).open();
      access_ = {array_->range, is_written};
    }
    const bool on_gpu = (allocation_ && allocation_->on_gpu) || (array_ && array_->is_on_gpu(device));
    if (on_gpu && device.is_host)
      raise_invalid_value("a stream of the CPU device cannot reach GPU memory; use a stream of that GPU");
    if (is_host_array() && size() && stream.context->device().is_capturing(stream.handle) &&
        !is_page_locked(access_.range, stream.context->device()))
      raise_invalid_value(
          "a pageable host array cannot be captured in a graph; pass device or pinned memory");
  }

  Address address() const { return access_.range.begin; }
  std::size_t size() const { return access_.range.end - access_.range.begin; }
  bool is_host_array() const { return array_ && array_->is_on_host(); }
  // The GPU that the memory is on, if that is known.
  const Device* gpu() const {
    return allocation_ && allocation_->on_gpu ? &allocation_->context->device() : nullptr;
  }

  void await_producers() const {
    if (array_ && allocation_) allocation_->await_conflicts(stream_, access_);
    if (array_ && array_->producer) await_producer(*array_->producer, stream_);
  }

  void book(std::uint64_t work) const {
    if (allocation_)
      book_use(buffer_.get(), *allocation_, stream_.books(), work, access_);
    else
      stream_.books().hold(array_->keeper.get(), size());
  }

 private:
  Timeline& stream_;
  Access access_;
  std::optional<Array> array_;
  Ref buffer_;
  std::shared_ptr<Allocation> allocation_;
};

// Enqueues work that may block on pageable memory, and returns its number.
template <class Enqueue>
std::uint64_t enqueue(Timeline& stream, const char* kind, std::size_t size, const char* action,
                      Enqueue work) {
  stream.context->require_open();
  const Traced traced(stream, kind, size);
  stream.context->check(stream.context->block_on(work), action);
  return stream.books().advance();
}

}  // namespace

Ref copy_memory(PyObject*, Args arguments) {
  const auto stream = timeline_of(arguments[2]);
  const Operand to(arguments[0], true, *stream), from(arguments[1], false, *stream);
  const std::size_t size = to.size();
  if (size != from.size())
    raise_invalid_value("a copy needs buffers of equal size; the source has " + std::to_string(from.size()) +
                        " bytes and the destination " + std::to_string(size));
  if (size == 0) return Ref::none();
  to.await_producers();
  from.await_producers();
  Device& device = stream->context->device();
  const auto work = enqueue(*stream, "copy", size, "copying memory", [&] {
    if (to.gpu() && from.gpu() && (to.gpu() != &device || from.gpu() != &device))
      return device.copy_between(to.address(), *to.gpu(), from.address(), *from.gpu(), size, stream->handle);
    return device.copy(to.address(), from.address(), size, stream->handle);
  });
  to.book(work);
  from.book(work);
  if ((to.is_host_array() || from.is_host_array()) && !device.is_capturing(stream->handle))
    stream->synchronize();
  return Ref::none();
}

Ref fill_memory(PyObject*, Args arguments) {
  const auto stream = timeline_of(arguments[3]);
  const Operand to(arguments[0], true, *stream);
  const auto pattern = static_cast<std::uint32_t>(to_unsigned(arguments[1]));
  const auto width = static_cast<unsigned>(to_unsigned(arguments[2]));
  if (to.size() == 0) return Ref::none();
  to.await_producers();
  Device& device = stream->context->device();
  to.book(enqueue(*stream, "fill", to.size(), "filling memory", [&] {
    return device.fill(to.address(), pattern, width, to.size() / width, stream->handle);
  }));
  return Ref::none();
}

}  // namespace cuore
