#include "python/memory/copy.h"

#include "box_copy.h"
#include "python/arrays/arrays.h"
#include "python/memory/usage.h"
#include "python/objects/stream.h"
#include "python/objects/trace.h"

namespace cuore {
namespace {

// One side of a copy: a Buffer, or a contiguous array of any library.
class Operand {
 public:
  Operand(PyObject* value, bool is_written, StreamState& stream, Usage& usage) {
    const Device& device = stream.context->device();
    if (Box<Buffer>::holds(value)) {
      allocation_ = Box<Buffer>::of(value).open();
      range_ = allocation_->range;
      usage.add_buffer(value, is_written);
    } else {
      array_ = array_of(value, &stream);
      if (!array_->is_contiguous)
        raise_invalid_value("a copy needs a C-contiguous array; StridedMemoryView copies strided ones");
      if (is_written && array_->is_read_only) raise_invalid_value("the destination is read-only");
      if (array_->buffer) allocation_ = Box<Buffer>::of(array_->buffer.get()).open();
      range_ = array_->range;
      usage.add_array(value, *array_, is_written);
    }
    const bool on_gpu = (allocation_ && allocation_->on_gpu) || (array_ && array_->is_on_gpu(device));
    if (on_gpu && device.caps.shares_host_memory)
      raise_invalid_value("a stream of the CPU device cannot reach GPU memory; use a stream of that GPU");
    if (is_host_array() && size() && stream.context->device().is_capturing(stream.handle) &&
        !is_page_locked(range_, stream.context->device()))
      raise_invalid_value(
          "a pageable host array cannot be captured in a graph; pass device or pinned memory");
  }

  Address address() const { return range_.begin; }
  std::size_t size() const { return range_.end - range_.begin; }
  bool is_host_array() const { return array_ && array_->is_on_host(); }
  // The GPU that the memory is on, if that is known.
  const Device* gpu() const {
    return allocation_ && allocation_->on_gpu ? &allocation_->context->device() : nullptr;
  }

 private:
  Range range_{};
  std::optional<Array> array_;
  std::shared_ptr<Allocation> allocation_;
};

template <class Work>
void run(StreamState& stream, Usage& usage, const char* kind, std::size_t size, const char* action,
         Work work) {
  stream.context->require_open();
  usage.prepare();
  {
    const Traced traced(stream, kind, size);
    stream.context->check(stream.context->block_on(work), action);
  }
  usage.commit();
  usage.finish();
}

BoxCopy::Extent to_extent(PyObject* tuple) {
  const Args items = unpack(tuple, 3);
  return {to_unsigned(items[0]), to_unsigned(items[1]), to_unsigned(items[2])};
}

// Reads a `_BoxSide`. The runtime has checked all but the size of plain memory, which `operand` then keeps.
BoxCopy::Side read_side(PyObject* tuple, bool is_written, const BoxCopy::Extent& extent, StreamState& stream,
                        Usage& usage, std::optional<Operand>& operand) {
  const Args items = unpack(tuple, 5);
  BoxCopy::Side side{
      .pitch = to_unsigned(items[1]), .rows = to_unsigned(items[2]), .origin = to_extent(items[3])};
  const std::size_t first = side.row(0, 0), end = side.row(extent[1] - 1, extent[2] - 1) + extent[0];
  if (is_given(items[4])) {
    const Args place = unpack(items[4], 2);
    const auto& memory = Box<Buffer>::checked(items[0], "a Buffer").open();
    side.array = to_unsigned(place[0]);
    side.address = memory->range.begin + to_unsigned(place[1]);
    usage.add_memory(memory, items[0], {{side.address + first, side.address + end}, is_written});
    return side;
  }
  operand.emplace(items[0], is_written, stream, usage);
  if (end > operand->size())
    raise_invalid_value("the copy needs " + std::to_string(end) + " bytes, and the " +
                        (is_written ? "destination" : "source") + " has " + std::to_string(operand->size()));
  side.address = operand->address();
  side.is_on_host = operand->is_host_array();
  return side;
}

}  // namespace

Ref copy_box(PyObject*, Args arguments) {
  const auto stream = stream_of(arguments[3]);
  Usage usage(*stream);
  std::optional<Operand> to, from;
  const BoxCopy::Extent extent = to_extent(arguments[2]);
  const BoxCopy box{read_side(arguments[0], true, extent, *stream, usage, to),
                    read_side(arguments[1], false, extent, *stream, usage, from), extent};
  run(*stream, usage, "copy", extent[0] * extent[1] * extent[2], "copying pitched memory",
      [&] { return stream->context->device().copy_box(box, stream->handle); });
  return Ref::none();
}

Ref copy_memory(PyObject*, Args arguments) {
  const auto stream = stream_of(arguments[2]);
  Usage usage(*stream);
  const Operand to(arguments[0], true, *stream, usage), from(arguments[1], false, *stream, usage);
  const std::size_t size = to.size();
  if (size != from.size())
    raise_invalid_value("a copy needs buffers of equal size; the source has " + std::to_string(from.size()) +
                        " bytes and the destination " + std::to_string(size));
  if (size == 0) return Ref::none();
  Device& device = stream->context->device();
  run(*stream, usage, "copy", size, "copying memory", [&] {
    if (to.gpu() && from.gpu() && (to.gpu() != &device || from.gpu() != &device))
      return device.copy_between(to.address(), *to.gpu(), from.address(), *from.gpu(), size, stream->handle);
    return device.copy(to.address(), from.address(), size, stream->handle);
  });
  return Ref::none();
}

Ref fill_memory(PyObject*, Args arguments) {
  const auto stream = stream_of(arguments[3]);
  Usage usage(*stream);
  const Operand to(arguments[0], true, *stream, usage);
  const auto pattern = static_cast<std::uint32_t>(to_unsigned(arguments[1]));
  const auto width = static_cast<unsigned>(to_unsigned(arguments[2]));
  if (to.size() == 0) return Ref::none();
  Device& device = stream->context->device();
  run(*stream, usage, "fill", to.size(), "filling memory",
      [&] { return device.fill(to.address(), pattern, width, to.size() / width, stream->handle); });
  return Ref::none();
}

}  // namespace cuore
