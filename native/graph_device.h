// Capturing, instantiating and launching graphs. Like device.h, nothing here touches Python. The calls that
// read and edit nodes are in cuore/backends/graphs.py. What the driver forbids in a graph is refused above
// this layer, in the same words for both backends.
#pragma once

#include <vector>

#include "device.h"

namespace cuore {

// The values are CUgraphConditionalNodeType's.
enum class Conditional : int { If, While, Switch };
// The values are CUgraphMem_attribute's.
enum class GraphMemory : int { Used, MostUsed, Reserved, MostReserved };

struct HostCall {
  void (*function)(void*);
  void* data;
};

class GraphDevice {
 public:
  virtual ~GraphDevice() = default;

  // Captures into `graph`, a conditional node's body, or into a new graph if that is 0. Other streams join in
  // by waiting for an event of the capture.
  virtual Status begin_capture(Handle stream, Handle& graph, int mode) = 0;
  // If this fails, the graph is gone.
  virtual Status end_capture(Handle stream) = 0;
  virtual void destroy_graph(Handle graph) = 0;
  virtual Status write_dot(Handle graph, const char* path, unsigned flags) = 0;

  // The nodes that a capturing stream's next one will follow.
  virtual Status read_frontier(std::vector<Handle>& nodes, Handle stream) = 0;
  virtual Status set_frontier(Handle stream, Handle node) = 0;

  // These add a node to what `stream` is capturing.
  virtual Status add_allocation(Handle stream, Address& address, std::size_t size) = 0;
  virtual Status add_free(Handle stream, Range memory) = 0;

  // For a capture that another library began on `stream`: a number that no other capture has, and a call for
  // when its graph, that graph's instantiations and their launches are all gone. The call may not use the
  // device.
  virtual Status identify_capture(std::uint64_t&, Handle) { return kNotSupported; }
  virtual Status call_after_graph(HostCall, Handle) { return kNotSupported; }

  // Gives back what a launched graph allocated and did not free, once nothing uses it.
  virtual void free_leftover(Range memory, Handle stream) = 0;
  virtual Status read_memory(std::uint64_t& bytes, GraphMemory which) = 0;
  virtual Status reset_memory(GraphMemory which) = 0;
  virtual Status trim_memory() = 0;

  // `flags` are CUgraphInstantiate_flags, and `reason` is a CUgraphExecUpdateResult.
  virtual Status instantiate(Handle& executable, Handle graph, unsigned flags) = 0;
  virtual Status update(Handle executable, Handle graph, int& reason) = 0;
  virtual Status upload(Handle executable, Handle stream) = 0;
  virtual void destroy_executable(Handle executable) = 0;

  // These two can block, as `Device::launch` does.
  virtual Status launch(Handle executable, Handle stream) = 0;
  virtual Status launch_host(HostCall call, Handle stream) = 0;
};

}  // namespace cuore
