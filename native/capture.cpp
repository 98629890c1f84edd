#include "capture.h"

#include <algorithm>

#include "buffer.h"

namespace cuore {
namespace {

std::uint64_t last_capture_id = 0;
thread_local std::shared_ptr<Timeline> stand_in;

}  // namespace

void raise_capture_error(const std::string& message) {
  raise_cuore("CaptureError", message, 900, "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED");
}

const std::shared_ptr<Timeline>& stand_in_stream() { return stand_in; }
void set_stand_in_stream(std::shared_ptr<Timeline> stream) { stand_in = std::move(stream); }

std::shared_ptr<Allocation> allocate_beside_capture(std::size_t size, std::shared_ptr<Pool> source,
                                                    const Timeline& stream) {
  if (&stream != stand_in.get())
    raise_capture_error(
        "this resource cannot allocate on a stream that is being captured; allocate beforehand, or from a "
        "GraphMemoryResource");
  const auto beside = stream.context->default_timeline();
  auto allocation = Allocation::from_pool(size, std::move(source), beside);
  beside->synchronize();
  return allocation;
}

Capture::Capture(GraphDefinition& definition_, Handle graph_, bool is_body_)
    : definition(definition_), graph(graph_), is_body(is_body_), id(++last_capture_id) {}

void Capture::settle(Timeline& stream) {
  if (stream.handle <= kPerThreadStream)
    raise_capture_error("a default stream cannot be captured; use Device.create_stream()");
  if (stream.capture() || stream.context->device().is_capturing(stream.handle))
    raise_capture_error("the stream is already being captured");
  if (stream.may_be_pending(stream.enqueued_)) stream.synchronize();
}

void Capture::admit(std::shared_ptr<Timeline> stream) {
  stream->capture_ = this;
  members_.push_back(std::move(stream));
}

// The driver would destroy a graph that has a stream apart, even a body that its parent still refers to.
Status Capture::end() {
  Context& context = *origin().context;
  for (const auto& member : members_)
    if (member.get() != &origin()) context.order_by_event(member->handle, context, origin().handle);
  const Status status = context.device().graphs().end_capture(origin().handle);
  for (const auto& member : members_) {
    member->capture_ = nullptr;
    member->finished_ = member->enqueued_;
  }
  std::erase(context.captures, this);
  return status;
}

void Capture::keep(PyObject* object) { definition.objects_.try_emplace(object, Ref::borrow(object)); }

void Capture::keep_collectable(PyObject* object) {
  definition.collectable_.try_emplace(object, Ref::borrow(object));
}

void Capture::use(const std::shared_ptr<Allocation>& memory, Timeline& stream) {
  const auto found = definition.blocks_.find(memory->range.begin);
  if (found == definition.blocks_.end()) return definition.use(memory);
  GraphDefinition::Block& block = found->second;
  if (block.memory.expired()) block.memory = memory;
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

Handle GraphDefinition::finished() const {
  device();
  if (failed_) raise_capture_error("the graph's capture failed or was abandoned; build it again");
  if (!captures_.empty()) raise_capture_error("the graph has not finished building; call end_building()");
  return graph_;
}

Capture& GraphDefinition::capture_on(Timeline& stream) const {
  if (!stream.capture() || &stream.capture()->definition != this)
    raise_capture_error("the graph builder is not building");
  return *stream.capture();
}

void GraphDefinition::begin(const std::shared_ptr<Timeline>& stream, Handle body, int mode) {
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

void GraphDefinition::end(Timeline& stream) {
  Capture& capture = capture_on(stream);
  // Were the graph's own capture to fail, it would take its bodies with it from under theirs.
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

void GraphDefinition::embed(Timeline& stream, PyObject* child_object, GraphDefinition& child) {
  Capture& capture = capture_on(stream);
  const Handle graph = child.finished();
  if (child.context != context) raise_invalid_value("a child graph must be of its parent's device");
  if (child.features & (kConditionals | kAllocations))
    raise_capture_error("a child graph cannot hold conditional nodes or allocations");
  if (capture.is_body && child.features & kHostCalls)
    raise_capture_error("a conditional's body cannot hold host callbacks");
  context->check(device().add_child(stream.handle, graph), "embedding a graph");
  features |= child.features;
  capture.keep_collectable(child_object);
  for (const auto& entry : child.memory_) capture.use(entry.second, stream);
}

Address GraphDefinition::allocate(const std::shared_ptr<Timeline>& stream, std::size_t size) {
  const Capture& capture = capture_on(*stream);
  if (capture.is_body)
    raise_capture_error("a conditional's body cannot allocate; do it before the conditional");
  Address address = 0;
  if (size == 0) return address;
  context->check(device().add_allocation(stream->handle, address, size),
                 ("allocating " + std::to_string(size) + " bytes in a graph").c_str());
  features |= kAllocations;
  blocks_.insert_or_assign(address, Block{size, capture.id, {stream}});
  return address;
}

void GraphDefinition::free(Address address, std::shared_ptr<Timeline> after) {
  const auto found = blocks_.find(address);
  if (found == blocks_.end() || !context->is_open()) return;
  Block& block = found->second;
  const auto is_in_capture = [&](const auto& stream) {
    return stream && stream->capture() && stream->capture()->id == block.capture;
  };
  if (block.used_elsewhere || !is_in_capture(block.users.front())) return;
  const auto freeing = is_in_capture(after) ? std::move(after) : block.users.front();
  for (const auto& user : block.users)
    if (user != freeing)
      context->check(context->order_by_event(user->handle, *context, freeing->handle),
                     "freeing memory in a graph");
  context->check(device().add_free(freeing->handle, {address, address + block.size}),
                 "freeing memory in a graph");
  blocks_.erase(found);
}

void GraphDefinition::use(const std::shared_ptr<Allocation>& memory) {
  if (memory_.try_emplace(memory.get(), memory).second) bytes_ += memory->size();
}

void GraphDefinition::book(Timeline& books, std::uint64_t work) {
  launched_ = true;
  for (const auto& entry : memory_) entry.first->use(books, work);
  for (const auto& entry : blocks_)
    if (const auto memory = entry.second.memory.lock()) memory->use(books, work);
}

}  // namespace cuore
