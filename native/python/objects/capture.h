// A graph being captured, and the record of what it uses. The GIL guards all of it.
#pragma once

#include <map>

#include "python/memory/use_list.h"
#include "graph_device.h"

namespace cuore {

class Allocation;
class GraphDefinition;
struct Pool;

// One stream's capture, into a graph or a conditional node's body, and the streams that have joined it.
//
// A dry one has no graph, and the device knows nothing of it. It is how a node that is added by hand gets
// the argument rules and the `Usage` of a launch: the work is described instead of enqueued.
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
  static void settle(StreamState& stream);
  void admit(std::shared_ptr<StreamState> stream);
  StreamState& origin() const { return *members_.front(); }
  // Joins the branches that are still unjoined, and takes every stream out of the capture.
  Status end();

  bool is_dry() const { return graph == 0; }
  // Notes a launch of `kernel`, whose `code` is kept. True if the launch must not go on to the device.
  bool take_launch(const Launch& launch, PyObject* kernel, PyObject* code);

  void keep(PyObject* object);
  // The same for a callback or a child graph, which may refer back to this graph.
  void keep_collectable(PyObject* object);
  // Adds edges from the work of other branches that `access` on `stream` would race with.
  void await_conflicts(const Allocation& memory, StreamState& stream, Access access);
  // `is_ordered`: launches of the graph wait for the work that would race with this.
  void use(const std::shared_ptr<Allocation>& memory, StreamState& stream, std::uint64_t work, Access access,
           bool is_ordered);

 private:
  std::vector<std::shared_ptr<StreamState>> members_;
  std::unordered_map<const Allocation*, UseList> uses_;
};

// All that some nodes use, which their builders, instantiations and pending launches share. It comes in three
// forms: one that owns a device's graph and has what was captured into it; a part, for one node that was
// added or changed by hand; and a snapshot, which has absorbed the others and is what a launch consults.
class GraphDefinition {
 public:
  GraphDefinition() = default;
  GraphDefinition(const GraphDefinition&) = delete;
  ~GraphDefinition();
  // The garbage collector is shown only callbacks and child graphs. If it saw code and arrays, it could
  // finalise them before the graph that uses them.
  int traverse(visitproc visit, void* arg) const;

  std::shared_ptr<Context> context;  // null until the first capture
  bool has_host_calls = false, has_foreign_arrays = false, has_memory_nodes = false;
  std::vector<Ref> written_tensors;  // PyTorch's, whose versions each launch raises

  std::vector<Ref> recorded_events;
  Ref described;  // what a dry capture was given

  // A dict that leads back from the handles in its nodes to the objects: see runtime/graphs/tree.py.
  PyObject* notes();

  GraphDevice& device() const;
  // Raises if the graph is gone, as it is once a capture has failed.
  void require_sound() const;
  bool is_capturing() const { return !captures_.empty(); }
  // The graph, checked to be whole: no capture is adding to it, and none has failed.
  Handle finished() const;
  // The capture of this graph that `stream` is in.
  Capture& capture_on(StreamState& stream) const;

  // `body` is 0 for the graph itself.
  void begin(const std::shared_ptr<StreamState>& stream, Handle body, int mode);
  void begin_dry(const std::shared_ptr<StreamState>& stream);
  void end(StreamState& stream);
  // Ends every capture and gives the graph up.
  void abandon();

  // Becomes the owner of a graph that was not made by capture.
  void adopt(std::shared_ptr<Context> owner, Handle graph);
  // Takes on all that another GraphDefinition uses, and keeps it.
  void absorb(PyObject* other);
  // The same for a child graph that is about to follow the work of a capturing stream.
  void use_child(StreamState& stream, PyObject* child);
  void use_event(PyObject* event, bool records);
  // For an allocation node, and a free node, that were added by hand.
  void add_block(Address address, std::size_t size);
  void remove_block(Address address);

  Address allocate(const std::shared_ptr<StreamState>& stream, std::size_t size);
  // Adds the node that frees a block, if its capture is still going. The node also follows `after`, a stream
  // that may have used the block by its address.
  void free(Address address, std::shared_ptr<StreamState> after);

  // Calls `visit(memory, access, is_ordered)` with all that a launch does to memory.
  template <class Visit>
  void for_each_use(Visit visit) const {
    for (const auto& [address, used] : memory_) {
      const auto [touched, written] = used.footprint;
      const bool is_all_written = touched.begin == written.begin && touched.end == written.end;
      if (!is_all_written) visit(used.memory, Access{touched, false}, used.is_ordered);
      if (is_all_written || written.begin != written.end)
        visit(used.memory, Access{written, true}, used.is_ordered);
    }
    for (const auto& [address, block] : blocks_)
      if (const auto memory = block.memory.lock()) visit(memory, Access{}, block.is_ordered);
  }
  // Other libraries' arrays that each launch reads again, to learn which streams it must be ordered with. For
  // a library with a current stream, one array of each type is enough.
  const std::vector<Ref>& live_arrays() const { return live_arrays_; }
  void add_live_array(PyObject* array, bool speaks_for_type);
  void note_launch() { launched_ = true; }
  std::size_t bytes() const { return bytes_; }

 private:
  friend class Capture;

  // Memory that an allocation node gives. Its Buffer keeps the graph, so the graph must not keep that.
  struct Block {
    std::size_t size;
    std::uint64_t capture;
    std::vector<std::shared_ptr<StreamState>> users;  // the first is the one that allocated it
    bool used_elsewhere = false;                      // in a body, whose end the capture cannot wait for
    std::weak_ptr<Allocation> memory{};
    bool is_ordered = false;
  };

  struct UsedMemory {
    std::shared_ptr<Allocation> memory;
    Footprint footprint;
    bool is_ordered = false;
  };

  void add_use(const std::shared_ptr<Allocation>& memory, Access access, bool is_ordered);
  // The part of `absorb` that a `Usage` does not cover.
  void inherit(PyObject* other);

  Handle graph_ = 0;
  std::size_t bytes_ = 0;  // of `memory_`
  bool failed_ = false, launched_ = false;
  std::vector<std::unique_ptr<Capture>> captures_;  // the graph's own comes first
  std::unordered_map<PyObject*, Ref> objects_, collectable_;
  std::unordered_map<Allocation*, UsedMemory> memory_;
  std::vector<Ref> live_arrays_;
  std::vector<std::shared_ptr<void>> events_;
  Ref notes_;
  std::map<Address, Block> blocks_;  // those not yet freed
};

[[noreturn]] void raise_capture_error(const std::string& message);

// The call of a function by `cuore.capture`, on this thread.
class FunctionCapture {
 public:
  static void begin(std::shared_ptr<StreamState> stream);
  // False if the function gave work to a stream outside the capture, which the graph therefore lacks.
  static bool end();

  // The stream that takes the place of this thread's default ones, or null.
  static const std::shared_ptr<StreamState>& stream();
  static bool is_any_running() { return running_ != 0; }
  static void note_missed_work();

 private:
  static inline unsigned running_ = 0;  // on all threads
};

// What a captured function allocates is ready at once, and lasts as long as a graph that uses it. A builder
// refuses.
std::shared_ptr<Allocation> allocate_beside_capture(std::size_t size, std::shared_ptr<Pool> source,
                                                    const StreamState& stream);

}  // namespace cuore
