// A TaskGraph in Graphviz's DOT language, with the driver's titles and flags.
#include <sstream>

#include "cpu/abi.h"
#include "cpu/device/task_graph.h"

namespace cuore::cpu {
namespace {

constexpr unsigned kVerbose = 1, kHandles = 1 << 10, kEdgeNumbers = 1 << 14;

struct Label {
  std::string title;
  unsigned parameters_flag = 0;
  std::string parameters{}, name{};
};

std::string hex(Address address) { return (std::ostringstream() << "0x" << std::hex << address).str(); }

std::string bytes_at(std::size_t size, Address address) {
  return std::to_string(size) + " bytes at " + hex(address);
}

std::string spell(const Dim3& size) {
  return '{' + std::to_string(size[0]) + ',' + std::to_string(size[1]) + ',' + std::to_string(size[2]) + '}';
}

struct Labeller {
  Label operator()(const nodes::Kernel& kernel) const {
    return {"KERNEL", 1 << 2,
            "<<<" + spell(kernel.blocks) + ',' + spell(kernel.shape.block) + ',' +
                std::to_string(kernel.shape.shared_bytes) + ">>>",
            reinterpret_cast<const KernelImage*>(kernel.function)->text};
  }
  Label operator()(const nodes::Copy& copy) const {
    return {"MEMCPY", 1 << 3, copy.size ? bytes_at(copy.size, copy.from) + " to " + hex(copy.to) : ""};
  }
  Label operator()(const nodes::Fill& fill) const {
    return {"MEMSET", 1 << 4,
            std::to_string(fill.height) + " x " + bytes_at(fill.width * fill.element_size, fill.to) +
                " with " + hex(fill.pattern)};
  }
  Label operator()(const HostCall& call) const {
    return {"HOST", 1 << 5, "function " + hex(reinterpret_cast<Address>(call.function))};
  }
  Label operator()(const nodes::Child&) const { return {"GRAPH"}; }
  Label operator()(const nodes::Empty&) const { return {"EMPTY"}; }
  Label operator()(const nodes::Wait& wait) const { return {"EVENT_WAIT", 1 << 6, hex(wait.event)}; }
  Label operator()(const nodes::Record& record) const { return {"EVENT_RECORD", 1 << 6, hex(record.event)}; }
  Label operator()(const nodes::Allocation& block) const {
    return {"MEM_ALLOC", 1 << 11, bytes_at(block.size, block.address)};
  }
  Label operator()(const nodes::Free& block) const { return {"MEM_FREE", 1 << 12, hex(block.address)}; }
  Label operator()(const nodes::Branch& branch) const {
    constexpr const char* kKinds[] = {"IF", "WHILE", "SWITCH"};
    return {std::string("Conditional Type: ") + kKinds[static_cast<int>(branch.kind)], 1 << 15,
            "condition " + std::to_string(branch.condition->handle) + ", at first " +
                std::to_string(branch.condition->initial)};
  }
};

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
    const std::string name = "graph_" + std::to_string(graph.id);
    const auto id = [&](const Node& node) {
      return '"' + name + "_node_" + std::to_string(node.local_id) + '"';
    };
    std::string lines;
    for (const auto& [handle, node] : graph.nodes)
      lines += id(node) + "[shape=\"rectangle\" label=\"" + label(handle, node) + "\"];\n";
    out_ << "subgraph cluster_" << name << " {\nlabel=\"" << name << "\" graph[style=\"dashed\"];\n" << lines;
    for (const auto& [_, node] : graph.nodes) {
      std::size_t number = 0;
      for (const Handle earlier : node.dependencies) {
        out_ << id(graph.nodes.at(earlier)) << " -> " << id(node);
        if (flags_ & kEdgeNumbers) out_ << " [headlabel=" << number++ << ']';
        out_ << ";\n";
      }
    }
    out_ << "}\n";
    return name;
  }

 private:
  // Writes the node's bodies, which the label names.
  std::string label(Handle handle, const Node& node) {
    const Label parts = std::visit(Labeller(), node.task->parameters);
    std::string text = std::to_string(node.local_id) + label_line(parts.title) + label_line(parts.name);
    if (flags_ & parts.parameters_flag) text += label_line(parts.parameters);
    if (flags_ & kHandles) text += label_line("handle " + hex(handle));
    for (const auto& body : node.bodies) text += label_line(write(*body));
    return text;
  }

  std::ostream& out_;
  const unsigned flags_;
};

}  // namespace

void TaskGraph::write_dot(std::ostream& out, unsigned flags) const {
  out << "digraph dot {\n";
  DotWriter(out, flags).write(*this);
  out << "}\n";
}

}  // namespace cuore::cpu
