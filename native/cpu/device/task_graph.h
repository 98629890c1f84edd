// A graph of the CPU device, as data that can be read, edited and copied. CpuGraphs's lock guards it.
#pragma once

#include <iosfwd>
#include <map>
#include <variant>
#include <vector>

#include "cpu/device/conditions.h"
#include "graph_device.h"

namespace cuore::cpu {

// What each kind of node does.
namespace nodes {

struct Kernel {
  static Kernel of(const Launch& launch);
  // It points into this object.
  Launch launch() const;

  Handle function;
  Address module_data;
  LaunchShape shape;
  Dim3 blocks;
  std::optional<Dim3> cluster;
  std::vector<std::byte> packed;
  std::vector<Range> arrays, inputs;
  bool guarded;
};

// A size of 0 stands for a captured copy that is not a plain run of bytes, of which only the work is known.
struct Copy {
  Address to = 0, from = 0;
  std::size_t size = 0;
};

struct Fill {
  Address to;
  std::uint32_t pattern;
  unsigned element_size;
  std::size_t width, height = 1, pitch = 0;  // in elements, rows and bytes
};

struct Child {};  // its graph is the node's one body
struct Empty {};
struct Wait {
  Handle event;
};
struct Record {
  Handle event;
};

// All memory is alike here, so the placement is only kept to be read back.
struct Allocation {
  Address address;
  std::size_t size;
  int device;
  std::string memory_type = "device";
  std::vector<int> peers{};
};

struct Free {
  Address address;
};

struct Branch {
  std::shared_ptr<Condition> condition;
  Conditional kind;
};

using Parameters =
    std::variant<Kernel, Copy, Fill, HostCall, Child, Empty, Wait, Record, Allocation, Free, Branch>;

}  // namespace nodes

// It never changes, so clones, executable graphs and pending launches share it.
struct Task {
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&parameters);
  }

  nodes::Parameters parameters;
  std::function<void()> work{};  // any thread may run it, and several at once
};

class TaskGraph;

struct Node {
  std::shared_ptr<const Task> task;
  std::vector<Handle> dependencies;
  unsigned local_id;
  std::vector<std::unique_ptr<TaskGraph>> bodies{};
  Handle original = 0;     // the node that this one was cloned from
  bool is_enabled = true;  // only an executable graph's nodes can be disabled
};

class TaskGraph {
 public:
  // Memory of allocation nodes. A later one may take a block over if it follows the node that freed it.
  struct Block {
    Range memory;
    Handle freed_by = 0;
  };

  // A body or a child graph names the graph whose node holds it.
  explicit TaskGraph(TaskGraph* parent = nullptr);
  TaskGraph(const TaskGraph&) = delete;

  static TaskGraph& of(Handle graph) { return *reinterpret_cast<TaskGraph*>(graph); }
  Handle handle() const { return reinterpret_cast<Handle>(this); }

  TaskGraph& root;
  const unsigned id;
  // A node's handle is never used again, and grows with each node, so this is in the order of creation.
  std::map<Handle, Node> nodes;
  std::vector<std::shared_ptr<Condition>> conditions;  // the root has those of its bodies too
  std::vector<Block> blocks;

  Node* find(Handle node);
  // The same, looking in bodies and child graphs too.
  Node* find_nested(Handle node);
  // Whether these are all its nodes, with none repeated.
  bool has_distinct(std::span<const Handle> handles) const;
  // Whether `node` is one of `later`, or comes before one of them.
  bool leads_to(Handle node, std::span<const Handle> later) const;

  Handle add(std::shared_ptr<const Task> task, std::span<const Handle> dependencies);
  void remove(Handle node);

  // An executable graph's copy keeps the nodes' handles, since its nodes are named by them.
  enum class Handles { Keep, Renew };
  std::unique_ptr<TaskGraph> copy(Handles handles, TaskGraph* parent = nullptr) const;

  // Why `other` cannot take this graph's place, as a CUgraphExecUpdateResult; 0 if it can.
  int obstacle_to_update(const TaskGraph& other) const;
  // Takes the tasks of a graph that has no such obstacle. Nodes are paired in the order of creation.
  void take_tasks(const TaskGraph& other);

  // `flags` are CUgraphDebugDot_flags.
  void write_dot(std::ostream& out, unsigned flags) const;

 private:
  unsigned nodes_made_ = 0;
};

// The same as `TaskGraph::obstacle_to_update`, for one node's parameters.
int obstacle_to_update(const Task& old, const Task& replacement);

}  // namespace cuore::cpu
