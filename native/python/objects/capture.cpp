#include "python/objects/capture.h"

#include <algorithm>

#include "python/arrays/arrays.h"
#include "python/launch/launch.h"
#include "python/launch/launch_shape.h"
#include "python/memory/usage.h"
#include "python/objects/stream.h"

namespace cuore {
namespace {

std::uint64_t last_capture_id = 0;
thread_local std::shared_ptr<StreamState> stand_in;
thread_local bool has_missed_work = false;

Ref to_list(std::span<const Range> ranges) {
  Ref list = Ref::take(PyList_New(0));
  for (const Range& range : ranges) {
    const Ref pair = Ref::take(Py_BuildValue("nn", range.begin, range.end));
    if (PyList_Append(list.get(), pair.get()) < 0) throw PythonError();
  }
  return list;
}

}  // namespace

void raise_capture_error(const std::string& message) {
  raise_cuore("CaptureError", message, kStreamCaptureUnsupported);
}

void FunctionCapture::begin(std::shared_ptr<StreamState> stream) {
  if (stand_in)
    raise_capture_error(
        "cuore.capture cannot be nested; capture the inner function first and launch its graph");
  stand_in = std::move(stream);
  has_missed_work = false;
  ++running_;
}

bool FunctionCapture::end() {
  if (std::exchange(stand_in, {})) --running_;
  return !has_missed_work;
}

const std::shared_ptr<StreamState>& FunctionCapture::stream() { return stand_in; }
void FunctionCapture::note_missed_work() { has_missed_work = true; }

std::shared_ptr<Allocation> allocate_beside_capture(std::size_t size, std::shared_ptr<Pool> source,
                                                    const StreamState& stream) {
  if (stream.capture() && !(stand_in && stand_in->capture() == stream.capture()))
    raise_capture_error(
        "this resource cannot allocate on a stream that is being captured; allocate beforehand, or from a "
        "GraphMemoryResource");
  const auto beside = stream.context->default_stream();
  auto allocation = Allocation::from_pool(size, std::move(source), beside);
  beside->synchronize();
  return allocation;
}

Capture::Capture(GraphDefinition& definition_, Handle graph_, bool is_body_)
    : definition(definition_), graph(graph_), is_body(is_body_), id(++last_capture_id) {}

void Capture::settle(StreamState& stream) {
  if (stream.handle <= kPerThreadStream)
    raise_capture_error("a default stream cannot be captured; use Device.create_stream()");
  if (stream.capture() || stream.context->device().is_capturing(stream.handle))
    raise_capture_error("the stream is already being captured");
  if (stream.may_be_pending(stream.enqueued_)) stream.synchronize();
}

void Capture::admit(std::shared_ptr<StreamState> stream) {
  stream->capture_ = this;
  members_.push_back(std::move(stream));
}

// Every branch is joined first. Ending a capture with an unjoined one makes the driver destroy the graph,
// even a conditional's body that its parent still refers to.
Status Capture::end() {
  Context& context = *origin().context;
  for (const auto& member : members_)
    if (member.get() != &origin() && !is_dry())
      context.order_by_event(member->handle, context, origin().handle);
  const Status status = is_dry() ? kSuccess : context.device().graphs().end_capture(origin().handle);
  for (const auto& member : members_) {
    member->capture_ = nullptr;
    member->finished_ = member->enqueued_;
  }
  std::erase(context.captures, this);
  return status;
}

bool Capture::take_launch(const Launch& launch, PyObject* kernel, PyObject* code) {
  const LaunchShape& shape = launch.shape;
  const Ref block = to_tuple(shape.block), cluster = to_tuple(launch.cluster);
  const Ref key = Ref::take(Py_BuildValue("nn", launch.function, launch.module_data));
  const Ref note = Ref::take(
      Py_BuildValue("OOOIOn", kernel, code, block.get(), shape.shared_bytes, cluster.get(), plan_generation));
  if (PyDict_SetItem(definition.notes(), key.get(), note.get()) < 0) throw PythonError();
  if (!is_dry()) return false;
  const Ref packed = Ref::take(PyBytes_FromStringAndSize(reinterpret_cast<const char*>(launch.packed.data()),
                                                         std::ssize(launch.packed)));
  definition.described = Ref::take(Py_BuildValue(
      "OOOOOOO", key.get(), to_tuple(launch.blocks).get(), cluster.get(), packed.get(),
      to_list(launch.arrays).get(), to_list(launch.inputs).get(), launch.guarded ? Py_True : Py_False));
  return true;
}

void Capture::keep(PyObject* object) { definition.objects_.try_emplace(object, Ref::borrow(object)); }

void Capture::keep_collectable(PyObject* object) {
  definition.collectable_.try_emplace(object, Ref::borrow(object));
}

void Capture::await_conflicts(const Allocation& memory, StreamState& stream, Access access) {
  if (members_.size() == 1) return;
  Context& context = *stream.context;
  uses_[&memory].order_conflicts(stream, access, [&](StreamState& producer) {
    context.check(context.order_by_event(producer.handle, context, stream.handle), "waiting in a capture");
    return true;
  });
}

void Capture::use(const std::shared_ptr<Allocation>& memory, StreamState& stream, std::uint64_t work,
                  Access access, bool is_ordered) {
  uses_[memory.get()].add(stream, work, access);
  const auto found = definition.blocks_.find(memory->range.begin);
  if (found == definition.blocks_.end()) return definition.add_use(memory, access, is_ordered);
  GraphDefinition::Block& block = found->second;
  if (block.memory.expired()) block.memory = memory;
  block.is_ordered |= is_ordered;
  if (block.capture != id)
    block.used_elsewhere = true;
  else if (std::ranges::find(block.users, stream.shared_from_this()) == block.users.end())
    block.users.push_back(stream.shared_from_this());
}

GraphDefinition::~GraphDefinition() {
  if (!context || !context->is_own()) return;
  abandon();
  GraphDevice& graphs = context->device().graphs();
  if (launched_)
    for (const auto& [address, block] : blocks_)
      graphs.free_leftover({address, address + block.size}, kLegacyStream);
  if (graph_) graphs.destroy_graph(graph_);
}

int GraphDefinition::traverse(visitproc visit, void* arg) const {
  for (const auto& entry : collectable_) Py_VISIT(entry.first);
  return 0;
}

GraphDevice& GraphDefinition::device() const {
  if (!context) raise_capture_error("the graph has not begun building");
  context->require_open();
  return context->device().graphs();
}

PyObject* GraphDefinition::notes() {
  if (!notes_) notes_ = Ref::take(PyDict_New());
  return notes_.get();
}

void GraphDefinition::require_sound() const {
  device();
  if (failed_) raise_capture_error("the graph's capture failed or was abandoned; build it again");
}

Handle GraphDefinition::finished() const {
  require_sound();
  if (!captures_.empty()) raise_capture_error("the graph has not finished building; call end_building()");
  return graph_;
}

Capture& GraphDefinition::capture_on(StreamState& stream) const {
  if (!stream.capture() || &stream.capture()->definition != this)
    raise_capture_error("the graph builder is not building");
  return *stream.capture();
}

void GraphDefinition::begin(const std::shared_ptr<StreamState>& stream, Handle body, int mode) {
  if (failed_) finished();
  Capture::settle(*stream);
  Handle graph = body;
  stream->context->check(stream->context->device().graphs().begin_capture(stream->handle, graph, mode),
                         "beginning a capture");
  if (!body) context = stream->context, graph_ = graph;
  Capture& capture = *captures_.emplace_back(std::make_unique<Capture>(*this, graph, body != 0));
  capture.admit(stream);
  context->captures.push_back(&capture);
}

void GraphDefinition::begin_dry(const std::shared_ptr<StreamState>& stream) {
  Capture::settle(*stream);
  context = stream->context;
  captures_.emplace_back(std::make_unique<Capture>(*this, 0, false))->admit(stream);
}

void GraphDefinition::end(StreamState& stream) {
  Capture& capture = capture_on(stream);
  // If ending the outer capture failed, the driver would destroy the bodies while they are being captured.
  if (!capture.is_body && captures_.size() > 1)
    raise_capture_error("a conditional's body is still building; call its end_building() first");
  const Status status = capture.end();
  if (status != kSuccess) {
    failed_ = true;
    graph_ = 0;  // The driver has destroyed it, or a part that it still refers to.
  }
  std::erase_if(captures_, [&](const auto& known) { return known.get() == &capture; });
  context->check(status, "ending a capture");
}

void GraphDefinition::abandon() {
  auto captures = std::exchange(captures_, {});
  failed_ |= !captures.empty();
  for (auto capture = captures.rbegin(); capture != captures.rend(); ++capture)
    if ((*capture)->end() != kSuccess) graph_ = 0;
}

void GraphDefinition::adopt(std::shared_ptr<Context> owner, Handle graph) {
  context = std::move(owner);
  graph_ = graph;
}

void GraphDefinition::add_use(const std::shared_ptr<Allocation>& memory, Access access, bool is_ordered) {
  UsedMemory& used = memory_[memory.get()];
  if (!std::exchange(used.memory, memory)) bytes_ += memory->size();
  used.footprint.add(access);
  used.is_ordered |= is_ordered;
}

void GraphDefinition::inherit(PyObject* object) {
  const GraphDefinition& other = Box<GraphDefinition>::of(object);
  has_host_calls |= other.has_host_calls;
  has_foreign_arrays |= other.has_foreign_arrays;
  std::ranges::copy(other.recorded_events, std::back_inserter(recorded_events));
  if (other.notes_ && PyDict_Update(notes(), other.notes_.get()) < 0) throw PythonError();
  collectable_.try_emplace(object, Ref::borrow(object));
}

void GraphDefinition::absorb(PyObject* object) {
  const GraphDefinition& other = Box<GraphDefinition>::checked(object, "a graph");
  if (collectable_.contains(object)) return;
  other.for_each_use([&](const std::shared_ptr<Allocation>& memory, Access access, bool is_ordered) {
    add_use(memory, access, is_ordered);
  });
  for (const Ref& array : other.live_arrays_)
    add_live_array(array.get(), traits_of(array.get()).has_current_stream);
  std::ranges::copy(other.written_tensors, std::back_inserter(written_tensors));
  inherit(object);
}

void GraphDefinition::use_child(StreamState& stream, PyObject* child) {
  capture_on(stream);
  Box<GraphDefinition>::checked(child, "a graph");
  Usage usage(stream);
  usage.add_graph(child);
  usage.prepare();
  usage.commit();
  inherit(child);
}

void GraphDefinition::use_event(PyObject* event, bool records) {
  device();
  events_.push_back(share_event(event, *context));
  if (records) recorded_events.push_back(Ref::borrow(event));
}

void GraphDefinition::add_block(Address address, std::size_t size) {
  has_memory_nodes = true;
  blocks_.insert_or_assign(address, Block{size, 0, {}});
}

void GraphDefinition::remove_block(Address address) {
  has_memory_nodes = true;
  blocks_.erase(address);
}

Address GraphDefinition::allocate(const std::shared_ptr<StreamState>& stream, std::size_t size) {
  const Capture& capture = capture_on(*stream);
  if (capture.is_body)
    raise_capture_error("a conditional's body cannot allocate; do it before the conditional");
  Address address = 0;
  if (size == 0) return address;
  context->check(device().add_allocation(stream->handle, address, size),
                 ("allocating " + std::to_string(size) + " bytes in a graph").c_str());
  has_memory_nodes = true;
  blocks_.insert_or_assign(address, Block{size, capture.id, {stream}});
  return address;
}

void GraphDefinition::free(Address address, std::shared_ptr<StreamState> after) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end() || !context->is_open()) return;
  Block& block = found->second;
  const auto is_in_capture = [&](const auto& stream) {
    return stream && stream->capture() && stream->capture()->id == block.capture;
  };
  if (block.used_elsewhere || block.users.empty() || !is_in_capture(block.users.front())) return;
  const auto freeing = is_in_capture(after) ? std::move(after) : block.users.front();
  for (const auto& user : block.users)
    if (user != freeing)
      context->check(context->order_by_event(user->handle, *context, freeing->handle),
                     "freeing memory in a graph");
  context->check(device().add_free(freeing->handle, {address, address + block.size}),
                 "freeing memory in a graph");
  blocks_.erase(found);
}

void GraphDefinition::add_live_array(PyObject* array, bool speaks_for_type) {
  const auto is_alike = [&](const Ref& known) {
    return known.get() == array || (speaks_for_type && Py_TYPE(known.get()) == Py_TYPE(array));
  };
  if (std::ranges::none_of(live_arrays_, is_alike)) live_arrays_.push_back(Ref::borrow(array));
}

}  // namespace cuore
