#include "gpu/gpu_graphs.h"

namespace cuore::gpu {
namespace {

constexpr unsigned kReplaceDependencies = 1;

class GpuGraphs final : public GraphDevice {
 public:
  GpuGraphs(const Driver& driver, Handle context, int ordinal)
      : cu_(driver), context_(context), ordinal_(ordinal) {}

  Status begin_capture(Handle stream, Handle& graph, int mode) override {
    if (graph)
      return call(cu_.cuStreamBeginCaptureToGraph, stream, graph, nullptr, nullptr, std::size_t{0}, mode);
    if (Status status = call(cu_.cuStreamBeginCapture_v2, stream, mode)) return status;
    Frontier frontier;
    const Status status = read_frontier(frontier, stream);
    graph = frontier.graph;
    return status;
  }

  Status end_capture(Handle stream) override {
    Handle graph = 0;
    return call(cu_.cuStreamEndCapture, stream, &graph);
  }

  void destroy_graph(Handle graph) override { call(cu_.cuGraphDestroy, graph); }
  Status write_dot(Handle graph, const char* path, unsigned flags) override {
    return call(cu_.cuGraphDebugDotPrint, graph, path, flags);
  }

  Status read_frontier(std::vector<Handle>& nodes, Handle stream) override {
    Frontier frontier;
    const Status status = read_frontier(frontier, stream);
    nodes.assign(frontier.nodes, frontier.nodes + frontier.count);
    return status;
  }

  Status set_frontier(Handle stream, Handle node) override {
    return call(cu_.cuStreamUpdateCaptureDependencies_v2, stream, &node, nullptr, std::size_t{1},
                kReplaceDependencies);
  }

  Status add_allocation(Handle stream, Address& address, std::size_t size) override {
    return call(cu_.cuMemAllocAsync, &address, size, stream);
  }
  Status add_free(Handle stream, Range memory) override {
    return call(cu_.cuMemFreeAsync, memory.begin, stream);
  }

  Status identify_capture(std::uint64_t& id, Handle stream) override {
    Frontier frontier;
    const Status status = read_frontier(frontier, stream);
    id = frontier.capture;
    return status;
  }

  Status call_after_graph(HostCall host, Handle stream) override {
    constexpr unsigned kNoDestructorSync = 1, kMoveReference = 1;
    Frontier frontier;
    Handle object = 0;
    if (Status status = read_frontier(frontier, stream)) return status;
    if (Status status =
            call(cu_.cuUserObjectCreate, &object, host.data, host.function, 1u, kNoDestructorSync))
      return status;
    return call(cu_.cuGraphRetainUserObject, frontier.graph, object, 1u, kMoveReference);
  }

  void free_leftover(Range memory, Handle stream) override {
    cu_.call_beside_captures(context_, cu_.cuMemFreeAsync, memory.begin, stream);
  }
  Status read_memory(std::uint64_t& bytes, GraphMemory which) override {
    return call(cu_.cuDeviceGetGraphMemAttribute, ordinal_, static_cast<int>(which), &bytes);
  }
  Status reset_memory(GraphMemory which) override {
    std::uint64_t zero = 0;
    return call(cu_.cuDeviceSetGraphMemAttribute, ordinal_, static_cast<int>(which), &zero);
  }
  Status trim_memory() override { return call(cu_.cuDeviceGraphMemTrim, ordinal_); }

  Status instantiate(Handle& executable, Handle graph, unsigned flags) override {
    return call(cu_.cuGraphInstantiateWithFlags, &executable, graph, std::uint64_t{flags});
  }

  Status update(Handle executable, Handle graph, int& reason) override {
    GraphUpdateResult result{};
    const Status status = call(cu_.cuGraphExecUpdate_v2, executable, graph, &result);
    reason = result.reason;
    return status;
  }

  Status upload(Handle executable, Handle stream) override {
    return call(cu_.cuGraphUpload, executable, stream);
  }
  void destroy_executable(Handle executable) override {
    cu_.call_beside_captures(context_, cu_.cuGraphExecDestroy, executable);
  }
  Status launch(Handle executable, Handle stream) override {
    return call(cu_.cuGraphLaunch, executable, stream);
  }
  Status launch_host(HostCall host, Handle stream) override {
    return call(cu_.cuLaunchHostFunc, stream, host.function, host.data);
  }

 private:
  // The nodes that a capturing stream's next one will follow.
  struct Frontier {
    Handle capture = 0, graph = 0;
    const Handle* nodes = nullptr;
    std::size_t count = 0;
  };

  Status read_frontier(Frontier& frontier, Handle stream) {
    constexpr int kActive = 1, kInvalidated = 2;
    int state = 0;
    const void* edges = nullptr;  // The driver refuses to leave out edge data that it has.
    if (Status status = call(cu_.cuStreamGetCaptureInfo_v3, stream, &state, &frontier.capture,
                             &frontier.graph, &frontier.nodes, &edges, &frontier.count))
      return status;
    return state == kActive ? kSuccess : state == kInvalidated ? kStreamCaptureInvalidated : kIllegalState;
  }

  template <class Function, class... Arguments>
  Status call(Function function, Arguments... arguments) {
    return cu_.call_in(context_, function, arguments...);
  }

  const Driver cu_;
  const Handle context_;
  const int ordinal_;
};

}  // namespace

std::unique_ptr<GraphDevice> make_graphs(const Driver& driver, Handle context, int ordinal) {
  return std::make_unique<GpuGraphs>(driver, context, ordinal);
}

}  // namespace cuore::gpu
