// Stream capture and graph launches on the CPU device. Thread-safe.
#pragma once

#include <mutex>
#include <unordered_map>

#include "cpu/task_graph.h"

namespace cuore::cpu {

class CpuGraphs final : public GraphDevice {
 public:
  // Enqueues work on a stream that is not capturing. It may return kNotReady, as `Device::launch` does.
  using Submit = std::function<Status(Handle stream, std::function<void()> work)>;

  CpuGraphs(Device& device, Submit submit, const std::atomic<bool>& cancelled)
      : device_(device), submit_(std::move(submit)), cancelled_(cancelled) {}

  // For the device to call first in the operations that a capture takes over. The last two say whether it
  // did.
  bool is_capturing(Handle stream) { return captures_ != 0 && has_frontier(stream); }
  Status add(Handle stream, Node node);
  bool record_event(Handle event, Handle stream);
  bool await_event(Handle stream, Handle event);

  Status begin_capture(Handle stream, Handle& graph, int mode) override;
  Status end_capture(Handle stream) override;
  void destroy_graph(Handle graph) override;
  Status count_nodes(std::size_t& count, Handle graph) override;
  Status write_dot(Handle graph, const char* path, unsigned flags) override;
  Status add_child(Handle stream, Handle child) override;
  Status add_conditional(Handle stream, Handle condition, Conditional kind,
                         std::span<Handle> bodies) override;
  Status add_allocation(Handle stream, Address& address, std::size_t size) override;
  Status add_free(Handle stream, Range memory) override;
  Status create_condition(Handle& condition, Handle graph, std::optional<unsigned> initial) override;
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
  struct Definition;
  struct Executable;

  // The nodes that the next one will follow.
  struct Frontier {
    Definition* graph;
    std::vector<std::size_t> nodes;
  };

  bool has_frontier(Handle stream);
  Definition* graph_of(Handle stream);

  Device& device_;
  const Submit submit_;
  const std::atomic<bool>& cancelled_;
  std::atomic<unsigned> captures_ = 0;
  std::recursive_mutex mutex_;
  std::unordered_map<Handle, Frontier> streams_, events_;
  std::uint64_t held_bytes_ = 0, most_used_ = 0, most_reserved_ = 0;
};

}  // namespace cuore::cpu
