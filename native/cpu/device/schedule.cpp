#include "cpu/device/schedule.h"

#include <queue>
#include <unordered_map>

namespace cuore::cpu {

std::shared_ptr<const Schedule> Schedule::of(const TaskGraph& graph, const Choose& choose) {
  auto made = std::make_shared<Schedule>();
  made->conditions_ = graph.conditions;
  return made->append(graph, {}, choose) ? made : nullptr;
}

// Kahn's algorithm. Of the nodes that are ready the oldest goes first, so captured work keeps its order.
bool Schedule::append(const TaskGraph& graph, const std::vector<std::size_t>& after, const Choose& choose) {
  struct Progress {
    std::size_t unmet = 0, step = 0;
    std::vector<Handle> dependents;
  };
  std::unordered_map<Handle, Progress> progress;
  std::priority_queue<Handle, std::vector<Handle>, std::greater<>> ready;
  for (const auto& [handle, node] : graph.nodes) {
    progress[handle].unmet = node.dependencies.size();
    for (const Handle earlier : node.dependencies) progress[earlier].dependents.push_back(handle);
    if (node.dependencies.empty()) ready.push(handle);
  }
  std::size_t placed = 0;
  for (; !ready.empty(); ++placed) {
    const Handle handle = ready.top();
    ready.pop();
    const Node& node = graph.nodes.at(handle);
    std::vector<std::size_t> dependencies;
    for (const Handle earlier : node.dependencies) dependencies.push_back(progress[earlier].step);
    if (!append(node, dependencies.empty() ? after : dependencies, choose)) return false;
    progress[handle].step = steps_.size() - 1;
    for (const Handle later : progress[handle].dependents)
      if (--progress[later].unmet == 0) ready.push(later);
  }
  return placed == graph.nodes.size();
}

bool Schedule::append(const Node& node, std::vector<std::size_t> after, const Choose& choose) {
  static const auto nothing = std::make_shared<const Task>(Task{nodes::Empty()});
  Step step{node.is_enabled ? choose(node.task) : nothing, std::move(after)};
  if (node.task->as<nodes::Child>()) {
    // The child's own step does nothing, and comes after all of its nodes.
    std::size_t inner = steps_.size();
    if (!append(*node.bodies.front(), step.dependencies, choose)) return false;
    while (inner < steps_.size()) step.dependencies.push_back(inner++);
  } else {
    for (const auto& body : node.bodies)
      if (!step.bodies.emplace_back().append(*body, {}, choose)) return false;
  }
  if (node.task->as<nodes::Wait>() || node.task->as<nodes::Record>()) event_steps_.push_back(steps_.size());
  steps_.push_back(std::move(step));
  return true;
}

void Schedule::run(std::size_t begin, std::size_t end, std::vector<StreamPosition>& positions,
                   const std::atomic<bool>& cancelled) const {
  if (begin == 0)
    for (const auto& condition : conditions_) condition->value = condition->initial;
  // A tool that missed an earlier part of this launch cannot place the later ones.
  const bool is_followed = positions.size() == begin && (begin == 0 || positions.back());
  Observer* const observer = is_followed ? active_observer() : nullptr;
  for (std::size_t index = begin; index < end && !cancelled; ++index) {
    const Step& step = steps_[index];
    std::optional<RunningAt> running;
    if (observer) [[unlikely]]
      running.emplace(positions.emplace_back(observer->graph_node(positions, step.dependencies)));
    if (step.task->work)
      step.task->work();
    else if (!step.bodies.empty())
      run_branch(step, cancelled);
  }
}

void Schedule::run_branch(const Step& step, const std::atomic<bool>& cancelled) {
  const auto run_body = [&](std::size_t index) {
    std::vector<StreamPosition> positions;
    if (index < step.bodies.size())
      step.bodies[index].run(0, step.bodies[index].size(), positions, cancelled);
  };
  const nodes::Branch& branch = *step.task->as<nodes::Branch>();
  const std::atomic<unsigned>& value = branch.condition->value;
  switch (branch.kind) {
    case Conditional::If:
      return run_body(value ? 0 : 1);
    case Conditional::Switch:
      return run_body(value);
    case Conditional::While:
      while (value && !cancelled) run_body(0);
  }
}

}  // namespace cuore::cpu
