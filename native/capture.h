// A graph being captured, and the books of what it uses. The GIL guards all of it.
#pragma once

#include <map>

#include "context.h"
#include "graph_device.h"

namespace cuore {

class Allocation;
class GraphDefinition;
struct Pool;

// One stream's capture, into a graph or a conditional node's body, and the streams that have joined it.
class Capture {
 public:
  Capture(GraphDefinition& definition_, Handle graph_, bool is_body_);

  GraphDefinition& definition;
  const Handle graph;
  const bool is_body;
  const std::uint64_t id;
  PyObject* owner = nullptr;  // the object that holds `definition`, and so outlives this

  // Call before the device's capture takes `stream` in. Its earlier work is awaited: nothing may wait for it
  // later.
  static void settle(Timeline& stream);
  void admit(std::shared_ptr<Timeline> stream);
  Timeline& origin() const { return *members_.front(); }
  // Joins every stream that is still apart, and lets them all go.
  Status end();

  void keep(PyObject* object);
  // The same for a callback or a child graph, which may refer back to this graph.
  void keep_collectable(PyObject* object);
  void use(const std::shared_ptr<Allocation>& memory, Timeline& stream);

 private:
  std::vector<std::shared_ptr<Timeline>> members_;
};

// A graph's nodes, with all that they use. Whoever may yet launch them shares it.
class GraphDefinition {
 public:
  // What limits where a graph can go. `runtime/graph_builder.py` has the same values.
  enum Feature : unsigned { kConditionals = 1, kAllocations = 2, kHostCalls = 4 };

  GraphDefinition() = default;
  GraphDefinition(const GraphDefinition&) = delete;
  ~GraphDefinition();
  // Each launch holds the definition until the device is done with it. Code and arrays are not shown, since
  // their finalisers must come after the graph's end.
  int traverse(visitproc visit, void* arg) const;

  std::shared_ptr<Context> context;  // null until the first capture
  unsigned features = 0;

  GraphDevice& device() const;
  // The graph, checked to be whole: no capture is adding to it, and none has failed.
  Handle finished() const;
  // The capture of this graph that `stream` is in.
  Capture& capture_on(Timeline& stream) const;

  // `body` is 0 for the graph itself.
  void begin(const std::shared_ptr<Timeline>& stream, Handle body, int mode);
  void end(Timeline& stream);
  // Ends every capture and gives the graph up.
  void abandon();

  void embed(Timeline& stream, PyObject* child_object, GraphDefinition& child);
  Address allocate(const std::shared_ptr<Timeline>& stream, std::size_t size);
  // Adds the node that frees a block, if its capture is still going. `after` may be using it by address.
  void free(Address address, std::shared_ptr<Timeline> after);

  // Books `work`, a launch of this graph, as a use of all its memory.
  void book(Timeline& books, std::uint64_t work);
  std::size_t bytes() const { return bytes_; }

 private:
  friend class Capture;

  // Memory that an allocation node gives. Its Buffer keeps the graph, so the graph must not keep that.
  struct Block {
    std::size_t size;
    std::uint64_t capture;
    std::vector<std::shared_ptr<Timeline>> users;  // the first allocated it
    bool used_elsewhere = false;                   // in a body, whose end the capture cannot wait for
    std::weak_ptr<Allocation> memory{};
  };

  void use(const std::shared_ptr<Allocation>& memory);

  Handle graph_ = 0;
  std::size_t bytes_ = 0;  // of `memory_`
  bool failed_ = false, launched_ = false;
  std::vector<std::unique_ptr<Capture>> captures_;  // the graph's own comes first
  std::unordered_map<PyObject*, Ref> objects_, collectable_;
  std::unordered_map<Allocation*, std::shared_ptr<Allocation>> memory_;
  std::map<Address, Block> blocks_;  // those not yet freed
};

[[noreturn]] void raise_capture_error(const std::string& message);

// While `cuore.capture` runs a function, the stream that takes the place of this thread's default ones; else
// null.
const std::shared_ptr<Timeline>& stand_in_stream();
void set_stand_in_stream(std::shared_ptr<Timeline> stream);

// What a function under `cuore.capture` allocates is ready at once, and lasts as long as a graph that uses
// it. Any other capture refuses.
std::shared_ptr<Allocation> allocate_beside_capture(std::size_t size, std::shared_ptr<Pool> source,
                                                    const Timeline& stream);

}  // namespace cuore
