// A graph of the CPU device, and what can be done with one that no longer changes.
#pragma once

#include <iosfwd>
#include <vector>

#include "cpu/conditions.h"
#include "graph_device.h"

namespace cuore::cpu {

struct TaskGraph;

struct Node {
  enum class Kind { Kernel, Copy, Fill, Host, Child, Allocation, Free, If, While, Switch };

  Kind kind;
  std::string name{}, parameters{};  // for DOT
  std::function<void()> work{};      // any thread may run it, and several at once
  bool cooperative = false;
  std::vector<std::size_t> dependencies{};  // earlier nodes
  std::shared_ptr<Condition> condition{};
  std::vector<std::shared_ptr<TaskGraph>> bodies{};
};

Node kernel_node(const Launch& launch, std::function<void()> work);

struct TaskGraph {
  std::vector<Node> nodes;
  std::vector<std::shared_ptr<Condition>> conditions;  // those of the bodies too

  // Nodes run one at a time, in the order of capture: each grid has all the cores.
  void run(const std::atomic<bool>& cancelled) const;

  // Why `other` cannot take this graph's place, as a CUgraphExecUpdateResult; 0 if it can.
  int obstacle_to_update(const TaskGraph& other) const;

  // `flags` are CUgraphDebugDot_flags.
  void write_dot(std::ostream& out, unsigned flags) const;
};

}  // namespace cuore::cpu
