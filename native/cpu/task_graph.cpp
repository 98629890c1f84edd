#include "cpu/task_graph.h"

#include <algorithm>
#include <ostream>

#include "check/check.h"
#include "cpu/abi.h"

namespace cuore::cpu {
namespace {

using Kind = Node::Kind;

void run_nodes(const TaskGraph& graph, const std::atomic<bool>& cancelled) {
  // Freed memory is used again in the order of capture, whatever the branch, which would look like a race.
  const bool has_branches = check::is_on() && std::ranges::count(graph.nodes, Kind::Free, &Node::kind) == 0;
  check::GraphRun run;
  for (const Node& node : graph.nodes) {
    if (cancelled) return;
    std::optional<check::Running> running;
    if (has_branches) running.emplace(run.next_node(node.dependencies));
    const auto run_body = [&](std::size_t index) {
      if (index < node.bodies.size()) run_nodes(*node.bodies[index], cancelled);
    };
    switch (node.kind) {
      case Kind::Child:
        run_body(0);
        break;
      case Kind::If:
        run_body(node.condition->value ? 0 : 1);
        break;
      case Kind::Switch:
        run_body(node.condition->value);
        break;
      case Kind::While:
        while (node.condition->value && !cancelled) run_body(0);
        break;
      default:
        if (node.work) node.work();
    }
  }
}

struct Style {
  const char* title;
  unsigned parameters_flag;
};

// In the order of Node::Kind, with the driver's titles.
constexpr Style kStyles[] = {{"KERNEL", 1 << 2},
                             {"MEMCPY", 1 << 3},
                             {"MEMSET", 1 << 4},
                             {"HOST", 1 << 5},
                             {"GRAPH", 0},
                             {"MEM_ALLOC", 1 << 11},
                             {"MEM_FREE", 1 << 12},
                             {"Conditional Type: IF", 1 << 15},
                             {"Conditional Type: WHILE", 1 << 15},
                             {"Conditional Type: SWITCH", 1 << 15}};
constexpr unsigned kVerbose = 1, kHandles = 1 << 10, kEdgeNumbers = 1 << 14;

// One more line of a quoted label. Whatever a name holds stays text.
std::string label_line(const std::string& text) {
  std::string line = text.empty() ? "" : "\\n";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') line += '\\';
    line += letter;
  }
  return line;
}

class DotWriter {
 public:
  DotWriter(std::ostream& out, unsigned flags) : out_(out), flags_(flags & kVerbose ? ~0u : flags) {}

  // Returns the graph's name.
  std::string write(const TaskGraph& graph) {
    const std::string name = "graph_" + std::to_string(++graphs_);
    std::vector<std::string> labels;
    for (const Node& node : graph.nodes) labels.push_back(label(node));
    const auto id = [&](std::size_t index) { return '"' + name + "_node_" + std::to_string(index) + '"'; };
    out_ << "subgraph cluster_" << name << " {\nlabel=\"" << name << "\" graph[style=\"dashed\"];\n";
    for (std::size_t index = 0; index < labels.size(); ++index)
      out_ << id(index) << "[shape=\"rectangle\" label=\"" << index << labels[index] << "\"];\n";
    for (std::size_t index = 0; index < labels.size(); ++index) {
      std::size_t number = 0;
      for (const std::size_t earlier : graph.nodes[index].dependencies) {
        out_ << id(earlier) << " -> " << id(index);
        if (flags_ & kEdgeNumbers) out_ << " [headlabel=" << number++ << ']';
        out_ << ";\n";
      }
    }
    out_ << "}\n";
    return name;
  }

 private:
  // Writes the node's bodies, which the label names.
  std::string label(const Node& node) {
    const Style& style = kStyles[static_cast<std::size_t>(node.kind)];
    std::string text = label_line(style.title) + label_line(node.name);
    if (flags_ & style.parameters_flag) text += label_line(node.parameters);
    if (flags_ & kHandles) text += label_line("handle " + std::to_string(reinterpret_cast<Handle>(&node)));
    for (const auto& body : node.bodies) text += label_line(write(*body));
    return text;
  }

  std::ostream& out_;
  const unsigned flags_;
  unsigned graphs_ = 0;
};

}  // namespace

Node kernel_node(const Launch& launch, std::function<void()> work) {
  const auto spell = [](const Dim3& size) {
    return '{' + std::to_string(size[0]) + ',' + std::to_string(size[1]) + ',' + std::to_string(size[2]) +
           '}';
  };
  return {.kind = Kind::Kernel,
          .name = reinterpret_cast<const KernelImage*>(launch.function)->text,
          .parameters = "<<<" + spell(launch.blocks) + ',' + spell(launch.shape.block) + ',' +
                        std::to_string(launch.shape.shared_bytes) + ">>>",
          .work = std::move(work),
          .cooperative = launch.shape.cooperative};
}

void TaskGraph::run(const std::atomic<bool>& cancelled) const {
  for (const auto& condition : conditions) condition->value = condition->initial;
  run_nodes(*this, cancelled);
}

int TaskGraph::obstacle_to_update(const TaskGraph& other) const {
  constexpr int kTopologyChanged = 2, kNodeTypeChanged = 3, kParametersChanged = 5, kAttributesChanged = 8;
  if (nodes.size() != other.nodes.size()) return kTopologyChanged;
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const Node &ours = nodes[index], &theirs = other.nodes[index];
    if (ours.dependencies != theirs.dependencies) return kTopologyChanged;
    if (ours.kind != theirs.kind) return kNodeTypeChanged;
    if (ours.bodies.size() != theirs.bodies.size()) return kParametersChanged;
    if (ours.cooperative != theirs.cooperative) return kAttributesChanged;
    for (std::size_t body = 0; body < ours.bodies.size(); ++body)
      if (const int obstacle = ours.bodies[body]->obstacle_to_update(*theirs.bodies[body])) return obstacle;
  }
  return 0;
}

void TaskGraph::write_dot(std::ostream& out, unsigned flags) const {
  out << "digraph dot {\n";
  DotWriter(out, flags).write(*this);
  out << "}\n";
}

}  // namespace cuore::cpu
