// Memory, and the native half of `Buffer`.
#pragma once

#include "python/objects/capture.h"
#include "python/memory/pool.h"

namespace cuore {

// One block of memory. Buffers, DLPack exports and launches being enqueued share it, and it is given back
// when the last lets go: never before the work that used it, on whichever stream.
class Allocation : public std::enable_shared_from_this<Allocation> {
 public:
  // Pinned is freed at once; a pinned pool's memory is Device. Mapped is virtual or another process's.
  enum class Kind { Device, Pinned, Borrowed, Mapped };

  explicit Allocation(Kind kind_) : kind(kind_) {}
  Allocation(const Allocation&) = delete;
  ~Allocation();

  // Straight from the device.
  static std::shared_ptr<Allocation> on_device(std::size_t size, Handle pool, Context& context,
                                               std::shared_ptr<StreamState> stream);
  // The same, counted against the pool and by way of the cache.
  static std::shared_ptr<Allocation> from_pool(std::size_t size, std::shared_ptr<Pool> source,
                                               std::shared_ptr<StreamState> stream);
  // Memory that the backend has mapped, and that stays so while `keeper` lives. `stream` may be null.
  static std::shared_ptr<Allocation> mapped(Range memory, std::shared_ptr<Pool> source, Ref keeper,
                                            std::shared_ptr<StreamState> stream);
  // The live allocation, not a borrowed one, that holds `address`.
  static Allocation* find(Address address);

  const Kind kind;
  Range range{};
  std::shared_ptr<Context> context;            // null for borrowed memory
  bool on_gpu = false, on_cpu_device = false;  // set if only that backend can reach it
  Handle pool = 0;
  std::shared_ptr<Pool> source;       // null if it is borrowed or straight from the device
  std::shared_ptr<StreamState> home;  // the stream that frees it, if any
  Ref home_object;                    // the same, as `deallocate` is given it
  Ref deallocate;                     // for borrowed memory: called with `home_object` or None
  Ref owner;
  Ref keeper;                  // hidden from the garbage collector, so that it outlasts the work
  Ref notes;                   // a dict, in which a backend keeps what it knows of this memory
  PyObject* buffer = nullptr;  // its Buffer, while that is open

  std::size_t size() const { return range.end - range.begin; }

  // Notes that `work`, numbered by `stream`, uses this memory.
  void use(StreamState& stream, std::uint64_t work, Access access = {}) { uses_.add(stream, work, access); }

  bool may_be_in_use() const;
  void set_home(PyObject* stream);
  // Orders `consumer`, or else the host, after the work that may be using this memory. With `action`, the
  // results are about to be handed out, so a fault that is known by then is raised.
  void await_uses(StreamState* consumer, const char* action = nullptr);
  // Orders `consumer` after the allocation itself, and after the work on other streams that `access` races
  // with.
  void await_conflicts(StreamState& consumer, Access access);

  // An export lets another library use the memory unseen, so later work is ordered with that library both
  // ways. `stream` is the library's, or null for the host.
  void add_consumer(const std::shared_ptr<StreamState>& stream);
  // Keeps the memory for one export. The consumers are forgotten when the last such share goes.
  std::shared_ptr<void> share_for_export();
  // The same for an export whose end is never known.
  void export_for_good();
  static bool is_any_exported() { return exported_count_ != 0; }
  bool is_exported() const { return exports_ != nullptr; }
  // Makes the consumers' streams wait for the work that `stream` has just been given. False if the host must
  // wait.
  bool order_consumers(StreamState& stream, Access access, bool is_ordered);

 private:
  struct Exports {
    Exports() { ++exported_count_; }
    Exports(const Exports&) = delete;
    ~Exports() { --exported_count_; }

    unsigned count = 0;
    std::vector<std::shared_ptr<StreamState>> streams;
    bool has_host = false, has_unknown_stream = false;
  };

  std::vector<std::shared_ptr<StreamState>> consumer_streams() const {
    return exports_ ? exports_->streams : std::vector<std::shared_ptr<StreamState>>();
  }
  void end_export();
  bool is_used_beside_foreign_capture() const;
  void place(Address address, std::size_t size, Context& owner_context);
  void unlist();
  void give_back();

  static inline std::size_t exported_count_ = 0;
  UseList uses_;
  std::unique_ptr<Exports> exports_;
  bool may_be_cached_ = false, is_creation_tracked_ = false;
  // `find` is rare, so an allocation joins its index only then, and until then sits on a list.
  bool is_indexed_ = false;
  Allocation *next_unindexed_ = nullptr, **link_ = nullptr;
};

struct Buffer {
  std::shared_ptr<Allocation> allocation;  // null once closed
  Range range{};                           // kept on closing, since it is the hash
  Ref resource;
  Ref closer;  // for memory that has a `deallocate`

  ~Buffer() { close(nullptr); }
  int traverse(visitproc visit, void* arg) const;

  // The memory, checked to be open.
  const std::shared_ptr<Allocation>& open() const;
  // `stream` may be null or None.
  void close(PyObject* stream);
};

Ref make_buffer(PyObject* type, std::shared_ptr<Allocation> allocation, PyObject* resource);
void define_buffers(PyObject* module);

}  // namespace cuore
