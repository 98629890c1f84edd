// The CPU device's graphs: their nodes, the capture that adds nodes from streams, and launches. Thread-safe.
#pragma once

#include <mutex>
#include <unordered_map>

#include "cpu/device/task_graph.h"

namespace cuore::cpu {

class CpuGraphs final : public GraphDevice {
 public:
  using Work = std::function<void()>;

  // What graphs need of their device, beyond `Device`.
  struct Hooks {
    // False if the stream is still too full after a while.
    std::function<bool(Handle stream)> await_room;
    // Enqueues work on a stream that is not capturing.
    std::function<Status(Handle stream, Work work)> submit;
    // The work that the device's own calls would enqueue.
    std::function<Work(const Launch&)> kernel;
    std::function<Work(Address to, Address from, std::size_t size)> copy;
    std::function<Work(Address to, std::uint32_t pattern, unsigned width, std::size_t count)> fill;
  };

  // The code to run in the place of a kernel's, by its function and module data.
  using Substitutes = std::map<std::pair<Handle, Address>, Handle>;

  CpuGraphs(Device& device, Hooks hooks, const std::atomic<bool>& cancelled)
      : device_(device), hooks_(std::move(hooks)), cancelled_(cancelled) {}

  // For the device to call first in the operations that a capture takes over. The last two say whether it
  // did. `capture` makes the work from the parameters, unless it is given.
  bool is_capturing(Handle stream) { return captures_ != 0 && graph_of(stream); }
  Status capture(Handle stream, nodes::Parameters parameters, Work work = {});
  bool record_event(Handle event, Handle stream);
  bool await_event(Handle stream, Handle event);

  // Calls `use` with a graph that nothing else reads or changes meanwhile.
  template <class Use>
  auto with_graph(Handle graph, Use use) {
    const std::lock_guard lock(mutex_);
    return use(TaskGraph::of(graph));
  }

  // `child` is the graph that a child node clones, and `bodies` counts those of a conditional node.
  Status add_node(Handle& node, Handle graph, std::span<const Handle> dependencies,
                  nodes::Parameters parameters, Handle child = 0, std::size_t bodies = 0);
  Status set_node(Handle graph, Handle node, nodes::Parameters parameters, Handle child);

  // These name a node by its handle in the graph that was instantiated.
  Status set_executable_node(Handle executable, Handle node, nodes::Parameters parameters, Handle child);
  Status set_enabled(Handle executable, Handle node, bool is_enabled);
  Status get_enabled(bool& is_enabled, Handle executable, Handle node);
  // For later launches. It replaces the last call's table.
  void substitute_kernels(Handle executable, Substitutes substitutes);

  Status begin_capture(Handle stream, Handle& graph, int mode) override;
  Status end_capture(Handle stream) override;
  Status read_frontier(std::vector<Handle>& nodes, Handle stream) override;
  Status set_frontier(Handle stream, Handle node) override;
  void destroy_graph(Handle graph) override;
  Status write_dot(Handle graph, const char* path, unsigned flags) override;
  Status add_allocation(Handle stream, Address& address, std::size_t size) override;
  Status add_free(Handle stream, Range memory) override;
  void free_leftover(Range, Handle) override {}  // a graph keeps its memory until it is destroyed
  Status read_memory(std::uint64_t& bytes, GraphMemory which) override;
  Status reset_memory(GraphMemory which) override;
  Status trim_memory() override { return kSuccess; }
  Status instantiate(Handle& executable, Handle graph, unsigned flags) override;
  Status update(Handle executable, Handle graph, int& reason) override;
  Status upload(Handle, Handle) override { return kSuccess; }
  void destroy_executable(Handle executable) override;
  Status launch(Handle executable, Handle stream) override;
  Status launch_host(HostCall call, Handle stream) override;

 private:
  struct Executable;

  // The nodes that a capturing stream's next one will follow.
  struct Frontier {
    TaskGraph* graph;
    std::vector<Handle> nodes;
  };

  TaskGraph* graph_of(Handle stream);
  std::shared_ptr<const Task> make_task(nodes::Parameters parameters) const;
  Status place_block(nodes::Allocation& wanted, TaskGraph& graph, std::span<const Handle> dependencies);
  bool can_free(Address address, const TaskGraph& graph) const;
  bool schedule(Executable& executable) const;

  Device& device_;
  const Hooks hooks_;
  const std::atomic<bool>& cancelled_;
  std::atomic<unsigned> captures_ = 0;
  std::recursive_mutex mutex_;  // an Executable's own lock is taken after it, never before
  std::unordered_map<Handle, Frontier> streams_, events_;
  std::map<Address, Range> blocks_;  // of all graphs
  std::uint64_t held_bytes_ = 0, most_used_ = 0, most_reserved_ = 0;
};

// Whether the process has the memory that a copy or a fill names, and no allocation ends in the middle of it.
bool has_sound_addresses(const nodes::Parameters& parameters);

}  // namespace cuore::cpu
