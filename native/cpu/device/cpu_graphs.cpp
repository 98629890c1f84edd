#include "cpu/device/cpu_graphs.h"

#include <algorithm>
#include <sstream>
#include <system_error>

#include "cpu/device/heap.h"
#include "cpu/device/schedule.h"
#include "cpu/services/known_memory.h"
#include "cpu/sharing/address_space.h"
#include "os/files.h"

namespace cuore::cpu {

bool has_sound_addresses(const nodes::Parameters& parameters) {
  const auto is_sound = [](Address first, std::size_t size, Protection needed) {
    if (!permits({first, first + size}, needed)) return false;
    if (is_known_memory(first)) return find_known_memory(first, size).has_value();
    return first + size > first && os::is_mapped(first) && os::is_mapped(first + size - 1);
  };
  if (const auto* copy = std::get_if<nodes::Copy>(&parameters))
    return is_sound(copy->to, copy->size, Protection::ReadWrite) &&
           is_sound(copy->from, copy->size, Protection::Read);
  if (const auto* fill = std::get_if<nodes::Fill>(&parameters))
    return is_sound(fill->to, (fill->height - 1) * fill->pitch + fill->width * fill->element_size,
                    Protection::ReadWrite);
  return true;
}

// Nodes

std::shared_ptr<const Task> CpuGraphs::make_task(nodes::Parameters parameters) const {
  Task task{std::move(parameters)};
  if (const auto* kernel = task.as<nodes::Kernel>()) {
    task.work = hooks_.kernel(kernel->launch());
  } else if (const auto* copy = task.as<nodes::Copy>()) {
    task.work = hooks_.copy(copy->to, copy->from, copy->size);
  } else if (const auto* call = task.as<HostCall>()) {
    task.work = [call = *call] { call.function(call.data); };
  } else if (const auto* block = task.as<nodes::Allocation>()) {
    // The graph holds the memory throughout, but to a tool it is new in each launch, and ends at its free
    // node.
    task.work = [memory = Range{block->address, block->address + block->size}] {
      if (Observer* const observer = active_observer()) observer->allocated(memory);
    };
  } else if (const auto* freed = task.as<nodes::Free>()) {
    task.work = [memory = blocks_.at(freed->address)] {
      if (Observer* const observer = active_observer()) observer->freed(memory, [] {});
    };
  } else if (const auto* fill = task.as<nodes::Fill>(); fill && fill->height == 1) {
    task.work = hooks_.fill(fill->to, fill->pattern, fill->element_size, fill->width);
  } else if (fill) {
    task.work = [this, fill = *fill] {
      for (std::size_t row = 0; row < fill.height; ++row)
        hooks_.fill(fill.to + row * fill.pitch, fill.pattern, fill.element_size, fill.width)();
    };
  }
  return std::make_shared<const Task>(std::move(task));
}

Status CpuGraphs::add_node(Handle& node, Handle graph, std::span<const Handle> dependencies,
                           nodes::Parameters parameters, Handle child, std::size_t bodies) {
  const std::lock_guard lock(mutex_);
  TaskGraph& target = TaskGraph::of(graph);
  if (!target.has_distinct(dependencies)) return kInvalidValue;
  if (auto* wanted = std::get_if<nodes::Allocation>(&parameters))
    if (Status status = place_block(*wanted, target, dependencies)) return status;
  const auto* freed = std::get_if<nodes::Free>(&parameters);
  if (freed && !can_free(freed->address, target)) return kInvalidValue;

  std::vector<std::unique_ptr<TaskGraph>> inner;
  if (child) inner.push_back(TaskGraph::of(child).copy(TaskGraph::Handles::Renew, &target));
  while (inner.size() < bodies) inner.push_back(std::make_unique<TaskGraph>(&target));
  node = target.add(make_task(parameters), dependencies);
  target.find(node)->bodies = std::move(inner);
  if (freed)
    for (TaskGraph::Block& block : target.blocks)
      if (block.memory.begin == freed->address) block.freed_by = node;
  return kSuccess;
}

Status CpuGraphs::set_node(Handle graph, Handle node, nodes::Parameters parameters, Handle child) {
  const std::lock_guard lock(mutex_);
  TaskGraph& target = TaskGraph::of(graph);
  Node* const found = target.find(node);
  if (!found || found->task->parameters.index() != parameters.index()) return kInvalidValue;
  if (child) found->bodies.front() = TaskGraph::of(child).copy(TaskGraph::Handles::Renew, &target);
  found->task = make_task(std::move(parameters));
  return kSuccess;
}

void CpuGraphs::destroy_graph(Handle graph) {
  const std::unique_ptr<TaskGraph> destroyed(&TaskGraph::of(graph));
  const std::lock_guard lock(mutex_);
  for (const TaskGraph::Block& block : destroyed->blocks) {
    held_bytes_ -= block.memory.end - block.memory.begin;
    blocks_.erase(block.memory.begin);
    device_.free_pinned(block.memory);
  }
}

Status CpuGraphs::write_dot(Handle graph, const char* path, unsigned flags) try {
  const std::lock_guard lock(mutex_);
  std::ostringstream text;
  TaskGraph::of(graph).write_dot(text, flags);
  os::write_file(path, text.str());
  return kSuccess;
} catch (const std::system_error&) {
  return kOperatingSystem;
}

// Memory

// As on a GPU, memory is used again only where the edges order the new allocation after the old one's end.
Status CpuGraphs::place_block(nodes::Allocation& wanted, TaskGraph& graph,
                              std::span<const Handle> dependencies) {
  const auto spare = std::ranges::find_if(graph.blocks, [&](const TaskGraph::Block& block) {
    const std::size_t room = block.memory.end - block.memory.begin;
    return block.freed_by && room >= wanted.size && room / 2 <= wanted.size &&
           graph.leads_to(block.freed_by, dependencies);
  });
  if (spare != graph.blocks.end()) {
    spare->freed_by = 0;
    wanted.address = spare->memory.begin;
    return kSuccess;
  }
  if (Status status = device_.allocate_pinned(wanted.address, wanted.size)) return status;
  graph.blocks.push_back({{wanted.address, wanted.address + wanted.size}});
  blocks_[wanted.address] = graph.blocks.back().memory;
  held_bytes_ += wanted.size;
  most_used_ = std::max(most_used_, held_bytes_);
  most_reserved_ = std::max(most_reserved_, held_bytes_);
  return kSuccess;
}

// A graph may free its own allocation once, or one of another graph.
bool CpuGraphs::can_free(Address address, const TaskGraph& graph) const {
  return blocks_.contains(address) && std::ranges::none_of(graph.blocks, [&](const TaskGraph::Block& block) {
           return block.memory.begin == address && block.freed_by;
         });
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

// Capture

TaskGraph* CpuGraphs::graph_of(Handle stream) {
  const std::lock_guard lock(mutex_);
  const auto found = streams_.find(stream);
  return found == streams_.end() ? nullptr : found->second.graph;
}

Status CpuGraphs::begin_capture(Handle stream, Handle& graph, int) {
  const std::lock_guard lock(mutex_);
  if (graph_of(stream)) return kIllegalState;
  if (!graph) graph = (new TaskGraph)->handle();
  streams_.emplace(stream, Frontier{&TaskGraph::of(graph), {}});
  ++captures_;
  return kSuccess;
}

Status CpuGraphs::end_capture(Handle stream) {
  const std::lock_guard lock(mutex_);
  const TaskGraph* graph = graph_of(stream);
  if (!graph) return kIllegalState;
  const auto is_ended = [&](const auto& entry) { return entry.second.graph == graph; };
  std::erase_if(streams_, is_ended);
  std::erase_if(events_, is_ended);
  --captures_;
  return kSuccess;
}

Status CpuGraphs::read_frontier(std::vector<Handle>& nodes, Handle stream) {
  const std::lock_guard lock(mutex_);
  if (!graph_of(stream)) return kIllegalState;
  nodes = streams_.at(stream).nodes;
  return kSuccess;
}

Status CpuGraphs::set_frontier(Handle stream, Handle node) {
  const std::lock_guard lock(mutex_);
  if (!graph_of(stream)) return kIllegalState;
  if (!graph_of(stream)->find(node)) return kInvalidValue;
  streams_.at(stream).nodes = {node};
  return kSuccess;
}

Status CpuGraphs::capture(Handle stream, nodes::Parameters parameters, Work work) {
  const std::lock_guard lock(mutex_);
  TaskGraph* const graph = graph_of(stream);
  if (!graph) return kIllegalState;
  std::vector<Handle>& frontier = streams_.at(stream).nodes;
  Handle node = 0;
  if (work)
    node = graph->add(std::make_shared<const Task>(Task{std::move(parameters), std::move(work)}), frontier);
  else if (Status status = add_node(node, graph->handle(), frontier, std::move(parameters)))
    return status;
  frontier = {node};
  return kSuccess;
}

Status CpuGraphs::add_allocation(Handle stream, Address& address, std::size_t size) {
  const std::lock_guard lock(mutex_);
  if (Status status = capture(stream, nodes::Allocation{0, size, device_.ordinal})) return status;
  const Frontier& frontier = streams_.at(stream);
  address = frontier.graph->find(frontier.nodes.front())->task->as<nodes::Allocation>()->address;
  return kSuccess;
}

Status CpuGraphs::add_free(Handle stream, Range memory) { return capture(stream, nodes::Free{memory.begin}); }

bool CpuGraphs::record_event(Handle event, Handle stream) {
  if (captures_ == 0) return false;
  const std::lock_guard lock(mutex_);
  events_.erase(event);
  if (graph_of(stream)) events_.emplace(event, streams_.at(stream));
  return events_.contains(event);
}

bool CpuGraphs::await_event(Handle stream, Handle event) {
  if (captures_ == 0) return false;
  const std::lock_guard lock(mutex_);
  const auto recorded = events_.find(event);
  if (recorded == events_.end()) return graph_of(stream);
  const Frontier& awaited = recorded->second;
  Frontier& waiting = streams_.try_emplace(stream, Frontier{awaited.graph, {}}).first->second;
  if (waiting.graph != awaited.graph) return true;
  for (const Handle node : awaited.nodes)
    if (std::ranges::find(waiting.nodes, node) == waiting.nodes.end()) waiting.nodes.push_back(node);
  return true;
}

// Executable graphs

struct CpuGraphs::Executable {
  Executable(Device& device_, const TaskGraph& source)
      : device(device_), graph(source.copy(TaskGraph::Handles::Keep)) {
    graph->conditions = source.root.conditions;
  }
  ~Executable() { device.destroy_event(last_launch); }
  static Executable& of(Handle executable) { return *reinterpret_cast<Executable*>(executable); }

  Device& device;
  std::mutex launching;    // guards these two
  Handle last_launch = 0;  // an event, since the launches of one graph never overlap
  bool has_launched = false;

  std::mutex mutex;  // guards the rest
  const std::unique_ptr<TaskGraph> graph;
  Substitutes substitutes;
  std::shared_ptr<const Schedule> schedule;  // null from a change until the next launch
};

bool CpuGraphs::schedule(Executable& target) const {
  target.schedule = Schedule::of(*target.graph, [&](const std::shared_ptr<const Task>& task) {
    const auto* kernel = task->as<nodes::Kernel>();
    const auto found =
        kernel ? target.substitutes.find({kernel->function, kernel->module_data}) : target.substitutes.end();
    if (found == target.substitutes.end()) return task;
    nodes::Kernel changed = *kernel;
    changed.function = found->second;
    return make_task(std::move(changed));
  });
  return target.schedule != nullptr;
}

Status CpuGraphs::instantiate(Handle& executable, Handle graph, unsigned) {
  const std::lock_guard lock(mutex_);
  auto made = std::make_unique<Executable>(device_, TaskGraph::of(graph));
  if (Status status = device_.create_event(made->last_launch, kUntimedEvent)) return status;
  if (!schedule(*made)) return kInvalidValue;
  executable = reinterpret_cast<Handle>(made.release());
  return kSuccess;
}

Status CpuGraphs::update(Handle executable, Handle graph, int& reason) {
  Executable& target = Executable::of(executable);
  const std::lock_guard lock(mutex_);
  const std::lock_guard own(target.mutex);
  reason = target.graph->obstacle_to_update(TaskGraph::of(graph));
  if (reason) return kGraphExecUpdateFailure;
  target.graph->take_tasks(TaskGraph::of(graph));
  target.schedule = nullptr;
  return kSuccess;
}

Status CpuGraphs::set_executable_node(Handle executable, Handle node, nodes::Parameters parameters,
                                      Handle child) {
  Executable& target = Executable::of(executable);
  const std::lock_guard lock(mutex_);
  const std::lock_guard own(target.mutex);
  Node* const found = target.graph->find_nested(node);
  auto task = make_task(std::move(parameters));
  if (!found || obstacle_to_update(*found->task, *task)) return kInvalidValue;
  if (child) {
    if (found->bodies.front()->obstacle_to_update(TaskGraph::of(child))) return kInvalidValue;
    found->bodies.front()->take_tasks(TaskGraph::of(child));
  }
  found->task = std::move(task);
  target.schedule = nullptr;
  return kSuccess;
}

Status CpuGraphs::set_enabled(Handle executable, Handle node, bool is_enabled) {
  Executable& target = Executable::of(executable);
  const std::lock_guard own(target.mutex);
  Node* const found = target.graph->find_nested(node);
  if (!found) return kInvalidValue;
  if (std::exchange(found->is_enabled, is_enabled) != is_enabled) target.schedule = nullptr;
  return kSuccess;
}

Status CpuGraphs::get_enabled(bool& is_enabled, Handle executable, Handle node) {
  Executable& target = Executable::of(executable);
  const std::lock_guard own(target.mutex);
  const Node* const found = target.graph->find_nested(node);
  if (!found) return kInvalidValue;
  is_enabled = found->is_enabled;
  return kSuccess;
}

void CpuGraphs::substitute_kernels(Handle executable, Substitutes substitutes) {
  Executable& target = Executable::of(executable);
  const std::lock_guard own(target.mutex);
  if (substitutes != target.substitutes) target.schedule = nullptr;
  target.substitutes = std::move(substitutes);
}

void CpuGraphs::destroy_executable(Handle executable) { delete &Executable::of(executable); }

// An event node splits the launch: the stream itself records or awaits the event, between two of its tasks.
Status CpuGraphs::launch(Handle executable, Handle stream) {
  Executable& target = Executable::of(executable);
  if (!hooks_.await_room(stream)) return kNotReady;
  std::shared_ptr<const Schedule> steps;
  {
    const std::lock_guard own(target.mutex);
    if (!target.schedule && !schedule(target)) return kInvalidValue;
    steps = target.schedule;
  }
  const std::lock_guard lock(target.launching);
  if (Status status = target.has_launched ? device_.await_event(stream, target.last_launch) : kSuccess)
    return status;
  using Positions = std::vector<StreamPosition>;
  const auto shared = steps->event_steps().empty() ? nullptr : std::make_shared<Positions>();
  std::size_t begin = 0;
  const auto submit_until = [&](std::size_t end) {
    return hooks_.submit(stream, [this, steps, shared, first = std::exchange(begin, end), end] {
      Positions own;
      steps->run(first, end, shared ? *shared : own, cancelled_);
    });
  };
  for (const std::size_t step : steps->event_steps()) {
    if (Status status = submit_until(step + 1)) return status;
    const Task& task = steps->task(step);
    if (Status status = task.as<nodes::Wait>()
                            ? device_.await_event(stream, task.as<nodes::Wait>()->event)
                            : device_.record_event(task.as<nodes::Record>()->event, stream))
      return status;
  }
  if (Status status = submit_until(steps->size())) return status;
  target.has_launched = true;
  return device_.record_event(target.last_launch, stream);
}

Status CpuGraphs::launch_host(HostCall call, Handle stream) {
  if (is_capturing(stream)) return capture(stream, call);
  return hooks_.await_room(stream) ? hooks_.submit(stream, [call] { call.function(call.data); }) : kNotReady;
}

}  // namespace cuore::cpu
