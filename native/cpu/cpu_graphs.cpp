#include "cpu/cpu_graphs.h"

#include <algorithm>
#include <fstream>
#include <list>
#include <utility>

#include "cpu/faults.h"

namespace cuore::cpu {
namespace {

constexpr Status kOperatingSystem = 304, kIllegalState = 401;

std::string described(Range memory) {
  return std::to_string(memory.end - memory.begin) + " bytes at " + execution::hex(memory.begin);
}

}  // namespace

// What a graph's handle points at.
struct CpuGraphs::Definition {
  struct Block {
    Range memory;
    bool is_free;
  };

  explicit Definition(Definition* root_) : root(root_ ? *root_ : *this) {}
  static Definition& of(Handle graph) { return *reinterpret_cast<Definition*>(graph); }

  Definition& root;
  const std::shared_ptr<TaskGraph> tasks = std::make_shared<TaskGraph>();
  std::list<Definition> bodies;
  std::vector<Block> blocks;
};

struct CpuGraphs::Executable {
  Executable(Device& device_, std::shared_ptr<const TaskGraph> tasks_)
      : device(device_), tasks(std::move(tasks_)) {}
  ~Executable() { device.destroy_event(last_launch); }

  Device& device;
  std::mutex mutex;
  std::shared_ptr<const TaskGraph> tasks;
  Handle last_launch = 0;  // an event, since the launches of one graph never overlap
  bool has_launched = false;
};

bool CpuGraphs::has_frontier(Handle stream) { return graph_of(stream) != nullptr; }

CpuGraphs::Definition* CpuGraphs::graph_of(Handle stream) {
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(stream);
  return found == streams_.end() ? nullptr : found->second.graph;
}

Status CpuGraphs::add(Handle stream, Node node) {
  const std::lock_guard lock(mutex_);
  if (!has_frontier(stream)) return kIllegalState;
  Frontier& frontier = streams_.at(stream);
  std::vector<Node>& nodes = frontier.graph->tasks->nodes;
  node.dependencies = std::exchange(frontier.nodes, {nodes.size()});
  nodes.push_back(std::move(node));
  return kSuccess;
}

bool CpuGraphs::record_event(Handle event, Handle stream) {
  if (captures_ == 0) return false;
  const std::lock_guard lock(mutex_);
  events_.erase(event);
  if (has_frontier(stream)) events_.emplace(event, streams_.at(stream));
  return events_.contains(event);
}

bool CpuGraphs::await_event(Handle stream, Handle event) {
  if (captures_ == 0) return false;
  const std::lock_guard lock(mutex_);
  const auto recorded = events_.find(event);
  if (recorded == events_.end()) return has_frontier(stream);
  const Frontier& awaited = recorded->second;
  Frontier& waiting = streams_.try_emplace(stream, Frontier{awaited.graph, {}}).first->second;
  if (waiting.graph != awaited.graph) return true;
  for (const std::size_t node : awaited.nodes)
    if (std::ranges::find(waiting.nodes, node) == waiting.nodes.end()) waiting.nodes.push_back(node);
  return true;
}

Status CpuGraphs::begin_capture(Handle stream, Handle& graph, int) {
  const std::lock_guard lock(mutex_);
  if (has_frontier(stream)) return kIllegalState;
  if (!graph) graph = reinterpret_cast<Handle>(new Definition(nullptr));
  streams_.emplace(stream, Frontier{&Definition::of(graph), {}});
  ++captures_;
  return kSuccess;
}

Status CpuGraphs::end_capture(Handle stream) {
  const std::lock_guard lock(mutex_);
  const Definition* graph = graph_of(stream);
  if (!graph) return kIllegalState;
  const auto is_ended = [&](const auto& entry) { return entry.second.graph == graph; };
  std::erase_if(streams_, is_ended);
  std::erase_if(events_, is_ended);
  --captures_;
  return kSuccess;
}

void CpuGraphs::destroy_graph(Handle graph) {
  const std::unique_ptr<Definition> definition(&Definition::of(graph));
  const std::lock_guard lock(mutex_);
  for (const Definition::Block& block : definition->blocks) {
    held_bytes_ -= block.memory.end - block.memory.begin;
    device_.free_pinned(block.memory);
  }
}

Status CpuGraphs::count_nodes(std::size_t& count, Handle graph) {
  const std::lock_guard lock(mutex_);
  count = Definition::of(graph).tasks->nodes.size();
  return kSuccess;
}

Status CpuGraphs::write_dot(Handle graph, const char* path, unsigned flags) {
  const std::lock_guard lock(mutex_);
  std::ofstream file(path);
  Definition::of(graph).tasks->write_dot(file, flags);
  return file.flush() ? kSuccess : kOperatingSystem;
}

Status CpuGraphs::add_child(Handle stream, Handle child) {
  return add(stream, {.kind = Node::Kind::Child, .bodies = {Definition::of(child).tasks}});
}

Status CpuGraphs::create_condition(Handle& condition, Handle graph, std::optional<unsigned> initial) {
  const std::lock_guard lock(mutex_);
  condition = Definition::of(graph)
                  .root.tasks->conditions.emplace_back(std::make_shared<Condition>(initial.value_or(0)))
                  ->handle;
  return kSuccess;
}

Status CpuGraphs::add_conditional(Handle stream, Handle condition, Conditional kind,
                                  std::span<Handle> bodies) {
  const std::lock_guard lock(mutex_);
  Definition* graph = graph_of(stream);
  if (!graph) return kIllegalState;
  const auto& conditions = graph->root.tasks->conditions;
  const auto found =
      std::ranges::find(conditions, condition, [](const auto& known) { return known->handle; });
  if (found == conditions.end()) return kInvalidHandle;
  Node node{.kind = kind == Conditional::If      ? Node::Kind::If
                    : kind == Conditional::While ? Node::Kind::While
                                                 : Node::Kind::Switch,
            .parameters =
                "condition " + std::to_string(condition) + ", at first " + std::to_string((*found)->initial),
            .condition = *found};
  for (Handle& body : bodies) {
    Definition& added = graph->bodies.emplace_back(&graph->root);
    node.bodies.push_back(added.tasks);
    body = reinterpret_cast<Handle>(&added);
  }
  return add(stream, std::move(node));
}

// Nodes run in the order of capture, so whatever was freed earlier in it can be used again.
Status CpuGraphs::add_allocation(Handle stream, Address& address, std::size_t size) {
  const std::lock_guard lock(mutex_);
  Definition* graph = graph_of(stream);
  if (!graph) return kIllegalState;
  const auto spare = std::ranges::find_if(graph->blocks, [&](const Definition::Block& block) {
    const std::size_t room = block.memory.end - block.memory.begin;
    return block.is_free && room >= size && room / 2 <= size;
  });
  if (spare != graph->blocks.end()) {
    spare->is_free = false;
    address = spare->memory.begin;
  } else {
    if (Status status = device_.allocate_pinned(address, size)) return status;
    graph->blocks.push_back({{address, address + size}, false});
    held_bytes_ += size;
    most_used_ = std::max(most_used_, held_bytes_);
    most_reserved_ = std::max(most_reserved_, held_bytes_);
  }
  return add(stream, {.kind = Node::Kind::Allocation, .parameters = described({address, address + size})});
}

Status CpuGraphs::add_free(Handle stream, Range memory) {
  const std::lock_guard lock(mutex_);
  Definition* graph = graph_of(stream);
  if (!graph) return kIllegalState;
  for (Definition::Block& block : graph->blocks) block.is_free |= block.memory.begin == memory.begin;
  return add(stream, {.kind = Node::Kind::Free, .parameters = described(memory)});
}

Status CpuGraphs::read_memory(std::uint64_t& bytes, GraphMemory which) {
  const std::lock_guard lock(mutex_);
  bytes = which == GraphMemory::MostUsed       ? most_used_
          : which == GraphMemory::MostReserved ? most_reserved_
                                               : held_bytes_;
  return kSuccess;
}

Status CpuGraphs::reset_memory(GraphMemory which) {
  const std::lock_guard lock(mutex_);
  (which == GraphMemory::MostUsed ? most_used_ : most_reserved_) = held_bytes_;
  return kSuccess;
}

Status CpuGraphs::instantiate(Handle& executable, Handle graph, unsigned) {
  auto made = std::make_unique<Executable>(device_, Definition::of(graph).tasks);
  if (Status status = device_.create_event(made->last_launch, kUntimedEvent)) return status;
  executable = reinterpret_cast<Handle>(made.release());
  return kSuccess;
}

Status CpuGraphs::update(Handle executable, Handle graph, int& reason) {
  Executable& target = *reinterpret_cast<Executable*>(executable);
  const std::lock_guard lock(target.mutex);
  reason = target.tasks->obstacle_to_update(*Definition::of(graph).tasks);
  if (reason) return kGraphUpdateFailure;
  target.tasks = Definition::of(graph).tasks;
  return kSuccess;
}

void CpuGraphs::destroy_executable(Handle executable) { delete reinterpret_cast<Executable*>(executable); }

Status CpuGraphs::launch(Handle executable, Handle stream) {
  Executable& target = *reinterpret_cast<Executable*>(executable);
  const std::lock_guard lock(target.mutex);
  if (Status status = target.has_launched ? device_.await_event(stream, target.last_launch) : kSuccess)
    return status;
  if (Status status = submit_(stream, [this, tasks = target.tasks] { tasks->run(cancelled_); }))
    return status;
  target.has_launched = true;
  return device_.record_event(target.last_launch, stream);
}

Status CpuGraphs::launch_host(HostCall call, Handle stream) {
  const auto work = [call] { call.function(call.data); };
  if (!is_capturing(stream)) return submit_(stream, work);
  return add(stream, {.kind = Node::Kind::Host,
                      .parameters = "function " + execution::hex(reinterpret_cast<Address>(call.function)),
                      .work = work});
}

}  // namespace cuore::cpu
