#include "cpu/device/task_graph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace cuore::cpu {
namespace {

// CUgraphExecUpdateResult.
constexpr int kTopologyChanged = 2, kNodeTypeChanged = 3, kParametersChanged = 5, kAttributesChanged = 8;

std::atomic<Handle> last_node = 0;
std::atomic<unsigned> last_graph = 0;

}  // namespace

nodes::Kernel nodes::Kernel::of(const Launch& launch) {
  return {launch.function,
          launch.module_data,
          launch.shape,
          launch.blocks,
          launch.cluster,
          {launch.packed.begin(), launch.packed.end()},
          {launch.arrays.begin(), launch.arrays.end()},
          {launch.inputs.begin(), launch.inputs.end()},
          launch.guarded};
}

Launch nodes::Kernel::launch() const {
  return {function, module_data, shape, blocks, cluster, packed, nullptr, arrays, guarded, inputs};
}

TaskGraph::TaskGraph(TaskGraph* parent) : root(parent ? parent->root : *this), id(++last_graph) {}

Node* TaskGraph::find(Handle node) {
  const auto found = nodes.find(node);
  return found == nodes.end() ? nullptr : &found->second;
}

Node* TaskGraph::find_nested(Handle node) {
  if (Node* own = find(node)) return own;
  for (const auto& [_, each] : nodes)
    for (const auto& body : each.bodies)
      if (Node* nested = body->find_nested(node)) return nested;
  return nullptr;
}

bool TaskGraph::has_distinct(std::span<const Handle> handles) const {
  std::unordered_set<Handle> seen;
  return std::ranges::all_of(handles,
                             [&](Handle node) { return nodes.contains(node) && seen.insert(node).second; });
}

bool TaskGraph::leads_to(Handle node, std::span<const Handle> later) const {
  std::vector<Handle> pending(later.begin(), later.end());
  std::unordered_set<Handle> seen;
  while (!pending.empty()) {
    const Handle next = pending.back();
    pending.pop_back();
    if (next == node) return true;
    if (seen.insert(next).second) std::ranges::copy(nodes.at(next).dependencies, std::back_inserter(pending));
  }
  return false;
}

Handle TaskGraph::add(std::shared_ptr<const Task> task, std::span<const Handle> dependencies) {
  const Handle node = ++last_node;
  nodes.emplace(node, Node{std::move(task), {dependencies.begin(), dependencies.end()}, nodes_made_++});
  return node;
}

void TaskGraph::remove(Handle node) {
  nodes.erase(node);
  for (auto& [_, each] : nodes) std::erase(each.dependencies, node);
}

std::unique_ptr<TaskGraph> TaskGraph::copy(Handles handles, TaskGraph* parent) const {
  auto made = std::make_unique<TaskGraph>(parent);
  made->conditions = conditions;
  made->nodes_made_ = nodes_made_;
  std::unordered_map<Handle, Handle> renamed;
  for (const auto& [handle, _] : nodes) renamed[handle] = handles == Handles::Keep ? handle : ++last_node;
  for (const auto& [handle, node] : nodes) {
    Node twin{.task = node.task, .dependencies = {}, .local_id = node.local_id, .original = handle};
    for (const Handle earlier : node.dependencies) twin.dependencies.push_back(renamed[earlier]);
    for (const auto& body : node.bodies) twin.bodies.push_back(body->copy(handles, made.get()));
    made->nodes.emplace(renamed[handle], std::move(twin));
  }
  return made;
}

int obstacle_to_update(const Task& old, const Task& replacement) {
  if (old.parameters.index() != replacement.parameters.index()) return kNodeTypeChanged;
  if (const auto* kernel = old.as<nodes::Kernel>())
    if (kernel->shape.cooperative != replacement.as<nodes::Kernel>()->shape.cooperative)
      return kAttributesChanged;
  if (const auto* branch = old.as<nodes::Branch>())
    if (branch->kind != replacement.as<nodes::Branch>()->kind) return kNodeTypeChanged;
  // A GPU lets a fill of several rows change only its address and its value.
  if (const auto* fill = old.as<nodes::Fill>()) {
    const nodes::Fill& other = *replacement.as<nodes::Fill>();
    const auto layout = [](const nodes::Fill& of) {
      return std::tuple(of.element_size, of.width, of.height, of.pitch);
    };
    if ((fill->height > 1 || other.height > 1) && layout(*fill) != layout(other)) return kParametersChanged;
  }
  return 0;
}

int TaskGraph::obstacle_to_update(const TaskGraph& other) const {
  if (nodes.size() != other.nodes.size()) return kTopologyChanged;
  std::unordered_map<Handle, Handle> partners;
  auto next = other.nodes.begin();
  for (const auto& [handle, _] : nodes) partners[handle] = next++->first;
  for (const auto& [handle, ours] : nodes) {
    const Node& theirs = other.nodes.at(partners[handle]);
    if (!std::ranges::equal(ours.dependencies, theirs.dependencies, {},
                            [&](Handle earlier) { return partners[earlier]; }))
      return kTopologyChanged;
    if (const int obstacle = cpu::obstacle_to_update(*ours.task, *theirs.task)) return obstacle;
    if (ours.bodies.size() != theirs.bodies.size()) return kParametersChanged;
    for (std::size_t body = 0; body < ours.bodies.size(); ++body)
      if (const int obstacle = ours.bodies[body]->obstacle_to_update(*theirs.bodies[body])) return obstacle;
  }
  return 0;
}

void TaskGraph::take_tasks(const TaskGraph& other) {
  conditions = other.conditions;
  auto next = other.nodes.begin();
  for (auto& [_, ours] : nodes) {
    const Node& theirs = next++->second;
    ours.task = theirs.task;
    for (std::size_t body = 0; body < ours.bodies.size(); ++body)
      ours.bodies[body]->take_tasks(*theirs.bodies[body]);
  }
}

}  // namespace cuore::cpu
