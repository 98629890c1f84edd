// The nodes of the CPU device's graphs, for backends/cpu/graphs.py. Parameters cross as a CUgraphNodeType and
// a tuple, whose fields are those of the records in backends/graphs.py.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "cpu/device/cpu_graphs.h"
#include "python/cpu/bindings.h"
#include "python/objects/context_share.h"

namespace nb = nanobind;

namespace cuore {
namespace {

using namespace cpu;

// CUgraphNodeType, in the order of `nodes::Parameters`.
enum Type {
  kKernel,
  kCopy,
  kFill,
  kHost,
  kChild,
  kEmpty,
  kWait,
  kRecord,
  kAllocation = 10,
  kFree,
  kBranch = 13
};
constexpr Type kTypes[] = {kKernel, kCopy,   kFill,       kHost, kChild, kEmpty,
                           kWait,   kRecord, kAllocation, kFree, kBranch};
static_assert(std::size(kTypes) == std::variant_size_v<nodes::Parameters>);

using Edge = std::pair<Handle, Handle>;

template <class T>
T field(nb::handle record, std::size_t index) {
  return nb::cast<T>(record[index]);
}

std::vector<Range> ranges_of(nb::handle pairs) {
  std::vector<Range> ranges;
  for (const auto& [begin, end] : nb::cast<std::vector<std::pair<Address, Address>>>(pairs))
    ranges.push_back({begin, end});
  return ranges;
}

// With no arguments, it takes those of `old`.
nodes::Kernel kernel_of(nb::handle record, const Task* old) {
  nodes::Kernel kernel{};
  if (const nb::object arguments = record[8]; arguments.is_none()) {
    if (!old || !old->as<nodes::Kernel>()) raise_invalid_value("a kernel node needs arguments");
    kernel = *old->as<nodes::Kernel>();
  } else {
    const auto packed = field<nb::bytes>(arguments, 0);
    const auto* first = static_cast<const std::byte*>(packed.data());
    kernel.packed.assign(first, first + packed.size());
    kernel.arrays = ranges_of(nb::object(arguments[2]));
    kernel.inputs = ranges_of(nb::object(arguments[3]));
    kernel.guarded = field<bool>(arguments, 4);
  }
  kernel.function = field<Handle>(record, 0);
  kernel.module_data = field<Address>(record, 1);
  kernel.blocks = field<Dim3>(record, 2);
  kernel.shape.block = field<Dim3>(record, 3);
  kernel.shape.shared_bytes = field<std::uint32_t>(record, 4);
  kernel.cluster = field<std::optional<Dim3>>(record, 5);
  kernel.shape.cooperative = field<bool>(record, 6);
  kernel.shape.priority = field<std::optional<int>>(record, 7);
  return kernel;
}

nodes::Parameters convert(int type, nb::handle record, const Task* old) {
  const auto word = [&](std::size_t index) { return field<std::uintptr_t>(record, index); };
  switch (type) {
    case kKernel:
      return kernel_of(record, old);
    case kCopy:
      return nodes::Copy{word(0), word(1), word(2)};
    case kFill:
      return nodes::Fill{
          word(0), field<std::uint32_t>(record, 1), field<unsigned>(record, 2), word(3), word(4), word(5)};
    case kHost:
      return HostCall{reinterpret_cast<void (*)(void*)>(word(0)), reinterpret_cast<void*>(word(1))};
    case kChild:
      return nodes::Child();
    case kEmpty:
      return nodes::Empty();
    case kWait:
      return nodes::Wait{word(0)};
    case kRecord:
      return nodes::Record{word(0)};
    case kAllocation:
      return nodes::Allocation{0, word(1), field<int>(record, 2), field<std::string>(record, 3),
                               field<std::vector<int>>(record, 4)};
    case kFree:
      return nodes::Free{word(0)};
    default:
      raise_invalid_value("the CPU device has no such kind of node");
  }
}

nodes::Parameters parameters_of(int type, nb::handle record, const Task* old = nullptr) {
  nodes::Parameters parameters = convert(type, record, old);
  if (!has_sound_addresses(parameters))
    raise_invalid_value("the node names memory that does not exist, or that runs past an allocation's end");
  return parameters;
}

Handle child_of(int type, nb::handle record) { return type == kChild ? field<Handle>(record, 0) : 0; }

nb::tuple as_tuple(const Dim3& size) { return nb::make_tuple(size[0], size[1], size[2]); }

struct Reader {
  nb::tuple operator()(const nodes::Kernel& of) const {
    return nb::make_tuple(of.function, of.module_data, as_tuple(of.blocks), as_tuple(of.shape.block),
                          of.shape.shared_bytes, of.cluster ? nb::object(as_tuple(*of.cluster)) : nb::none(),
                          of.shape.cooperative, of.shape.priority, nb::none());
  }
  nb::tuple operator()(const nodes::Copy& of) const { return nb::make_tuple(of.to, of.from, of.size); }
  nb::tuple operator()(const nodes::Fill& of) const {
    return nb::make_tuple(of.to, of.pattern, of.element_size, of.width, of.height, of.pitch);
  }
  nb::tuple operator()(const HostCall& of) const {
    return nb::make_tuple(reinterpret_cast<Address>(of.function), reinterpret_cast<Address>(of.data));
  }
  nb::tuple operator()(const nodes::Child&) const { return nb::make_tuple(bodies.front()); }
  nb::tuple operator()(const nodes::Empty&) const { return nb::make_tuple(); }
  nb::tuple operator()(const nodes::Wait& of) const { return nb::make_tuple(of.event); }
  nb::tuple operator()(const nodes::Record& of) const { return nb::make_tuple(of.event); }
  nb::tuple operator()(const nodes::Allocation& of) const {
    return nb::make_tuple(of.address, of.size, of.device, of.memory_type, of.peers);
  }
  nb::tuple operator()(const nodes::Free& of) const { return nb::make_tuple(of.address); }
  nb::tuple operator()(const nodes::Branch&) const { return nb::make_tuple(); }

  std::vector<Handle> bodies;
};

// Nothing that holds a graph's lock makes a Python object: the garbage collector could then free a graph, or
// let another thread have the GIL.
class Nodes {
 public:
  explicit Nodes(const ContextShare& share) : context_(share.context) {
    if (context_->device().backend != "cpu") raise_invalid_value("this is not a CPU device");
  }

  Handle create() { return (new TaskGraph)->handle(); }

  Handle clone(Handle graph) {
    return graphs().with_graph(
        graph, [](TaskGraph& source) { return source.copy(TaskGraph::Handles::Renew).release()->handle(); });
  }

  Handle find_in_clone(Handle clone, Handle original) {
    return graphs().with_graph(clone, [&](TaskGraph& graph) {
      for (const auto& [handle, node] : graph.nodes)
        if (node.original == original) return handle;
      return Handle{0};
    });
  }

  unsigned graph_id(Handle graph) { return TaskGraph::of(graph).id; }

  unsigned local_id(Handle graph, Handle node) {
    return with_node(graph, node, [](const Node& found) { return found.local_id; });
  }

  std::vector<Handle> nodes(Handle graph) {
    std::vector<Handle> all;
    graphs().with_graph(graph, [&](TaskGraph& source) {
      for (const auto& [handle, _] : source.nodes) all.push_back(handle);
    });
    return all;
  }

  std::vector<Edge> edges(Handle graph) {
    std::vector<Edge> all;
    graphs().with_graph(graph, [&](TaskGraph& source) {
      for (const auto& [handle, node] : source.nodes)
        for (const Handle earlier : node.dependencies) all.emplace_back(earlier, handle);
    });
    return all;
  }

  std::vector<Handle> dependencies(Handle graph, Handle node) {
    return with_node(graph, node, [](const Node& found) { return found.dependencies; });
  }

  std::vector<Handle> dependents(Handle graph, Handle node) {
    std::vector<Handle> all;
    for (const auto& [earlier, later] : edges(graph))
      if (earlier == node) all.push_back(later);
    return all;
  }

  // The caller has checked that the edges are new, or that they exist.
  void add_edges(Handle graph, const std::vector<Edge>& added) {
    for (const Edge& edge : added) {
      local_id(graph, edge.first);
      with_node(graph, edge.second, [&](Node& later) { return later.dependencies.emplace_back(edge.first); });
    }
  }

  void remove_edges(Handle graph, const std::vector<Edge>& removed) {
    for (const Edge& edge : removed)
      with_node(graph, edge.second, [&](Node& later) { return std::erase(later.dependencies, edge.first); });
  }

  int type(Handle graph, Handle node) { return kTypes[task(graph, node)->parameters.index()]; }

  nb::tuple read(Handle graph, Handle node) {
    return std::visit(Reader{bodies(graph, node)}, task(graph, node)->parameters);
  }

  Handle add(Handle graph, const std::vector<Handle>& after, int type, nb::handle record) {
    Handle node = 0;
    context_->check(
        graphs().add_node(node, graph, after, parameters_of(type, record), child_of(type, record)),
        "adding a node to a graph");
    return node;
  }

  Handle create_condition(Handle graph, std::optional<unsigned> initial) {
    return graphs().with_graph(graph, [&](TaskGraph& target) {
      return target.root.conditions.emplace_back(std::make_shared<Condition>(initial.value_or(0)))->handle;
    });
  }

  std::pair<Handle, std::vector<Handle>> add_conditional(Handle graph, const std::vector<Handle>& after,
                                                         Handle condition, int kind, std::size_t count) {
    Handle node = 0;
    const Status status = graphs().with_graph(graph, [&](TaskGraph& target) {
      for (const auto& known : target.root.conditions)
        if (known->handle == condition)
          return graphs().add_node(node, graph, after, nodes::Branch{known, Conditional{kind}}, 0, count);
      return kInvalidValue;
    });
    context_->check(status, "adding a conditional node");
    return {node, bodies(graph, node)};
  }

  void write(Handle graph, Handle node, int type, nb::handle record) {
    context_->check(graphs().set_node(graph, node, parameters_of(type, record, task(graph, node).get()),
                                      child_of(type, record)),
                    "updating a graph's node");
  }

  void destroy_node(Handle graph, Handle node) {
    graphs().with_graph(graph, [&](TaskGraph& target) { target.remove(node); });
  }

  void write_executable(Handle executable, Handle node, int type, nb::handle record) {
    context_->check(
        graphs().set_executable_node(executable, node, parameters_of(type, record), child_of(type, record)),
        "updating a node of an executable graph");
  }

  void set_enabled(Handle executable, Handle node, bool is_enabled) {
    context_->check(graphs().set_enabled(executable, node, is_enabled), "enabling or disabling a node");
  }

  bool is_enabled(Handle executable, Handle node) {
    bool answer = false;
    context_->check(graphs().get_enabled(answer, executable, node), "asking whether a node is enabled");
    return answer;
  }

  void substitute_kernels(Handle executable, CpuGraphs::Substitutes substitutes) {
    graphs().substitute_kernels(executable, std::move(substitutes));
  }

 private:
  CpuGraphs& graphs() const {
    context_->require_open();
    return static_cast<CpuGraphs&>(context_->device().graphs());
  }

  template <class Use>
  std::invoke_result_t<Use, Node&> with_node(Handle graph, Handle node, Use use) {
    auto result = graphs().with_graph(graph, [&](TaskGraph& source) {
      Node* const found = source.find(node);
      return found ? std::optional(use(*found)) : std::nullopt;
    });
    if (!result) raise_invalid_value("the graph has no such node");
    return std::move(*result);
  }

  std::shared_ptr<const Task> task(Handle graph, Handle node) {
    return with_node(graph, node, [](const Node& found) { return found.task; });
  }

  std::vector<Handle> bodies(Handle graph, Handle node) {
    return with_node(graph, node, [](const Node& found) {
      std::vector<Handle> all;
      for (const auto& body : found.bodies) all.push_back(body->handle());
      return all;
    });
  }

  const std::shared_ptr<cuore::Context> context_;
};

}  // namespace

void define_cpu_graphs(PyObject* module) {
  nb::class_<Nodes>(module, "CpuGraphNodes")
      .def(nb::init<const ContextShare&>())
      .def("create", &Nodes::create)
      .def("clone", &Nodes::clone)
      .def("find_in_clone", &Nodes::find_in_clone)
      .def("graph_id", &Nodes::graph_id)
      .def("local_id", &Nodes::local_id)
      .def("nodes", &Nodes::nodes)
      .def("edges", &Nodes::edges)
      .def("dependencies", &Nodes::dependencies)
      .def("dependents", &Nodes::dependents)
      .def("add_edges", &Nodes::add_edges)
      .def("remove_edges", &Nodes::remove_edges)
      .def("node_type", &Nodes::type)
      .def("create_condition", &Nodes::create_condition, nb::arg(), nb::arg().none())
      .def("add_conditional", &Nodes::add_conditional)
      .def("destroy_node", &Nodes::destroy_node)
      .def("set_enabled", &Nodes::set_enabled)
      .def("is_enabled", &Nodes::is_enabled)
      .def("substitute_kernels", &Nodes::substitute_kernels)
      .def("_read", &Nodes::read)
      .def("_add", &Nodes::add)
      .def("_write", &Nodes::write)
      .def("_write_executable", &Nodes::write_executable);
}

}  // namespace cuore
