// Memory, and the native half of `Buffer`.
#pragma once

#include "capture.h"
#include "pool.h"

namespace cuore {

// What one piece of work does to an allocation.
struct Access {
  Range range{0, UINTPTR_MAX};
  bool writes = true;
};

// One block of memory. Buffers, DLPack exports and launches being enqueued share it, and it is given back
// when the last lets go: never before the work that used it, on whichever stream.
class Allocation : public std::enable_shared_from_this<Allocation> {
 public:
  enum class Kind { Device, Pinned, Borrowed };  // Pinned is freed at once; a pinned pool's memory is Device

  explicit Allocation(Kind kind_) : kind(kind_) {}
  Allocation(const Allocation&) = delete;
  ~Allocation();

  // Straight from the device.
  static std::shared_ptr<Allocation> on_device(std::size_t size, Handle pool, Context& context,
                                               std::shared_ptr<Timeline> stream);
  // The same, by way of the pool's books and the cache.
  static std::shared_ptr<Allocation> from_pool(std::size_t size, std::shared_ptr<Pool> source,
                                               std::shared_ptr<Timeline> stream);
  // The live allocation, not a borrowed one, that holds `address`.
  static Allocation* find(Address address);

  const Kind kind;
  Range range{};
  std::shared_ptr<Context> context;            // null for borrowed memory
  bool on_gpu = false, on_cpu_device = false;  // where it is known to be out of the other backend's reach
  Handle pool = 0;
  std::shared_ptr<Pool> source;    // null if it is borrowed or straight from the device
  std::shared_ptr<Timeline> home;  // the stream that frees it, if any
  Ref home_object;                 // the same, as `deallocate` is given it
  Ref deallocate;                  // for borrowed memory: called with `home_object` or None
  Ref owner;
  Ref notes;                   // a dict, in which a backend keeps what it knows of this memory
  PyObject* buffer = nullptr;  // its Buffer, while that is open

  std::size_t size() const { return range.end - range.begin; }

  // Notes that `work`, numbered by `stream`, uses this memory.
  void use(Timeline& stream, std::uint64_t work, Access access = {}) {
    for (Use& known : uses_)
      if (known.stream.get() == &stream) return known.add(work, access);
    use_new(stream, work, access);
  }

  bool may_be_in_use() const;
  void set_home(PyObject* stream);
  // Orders `consumer`, or else the host, after the work that may be using this memory.
  void await_uses(Timeline* consumer);
  // Orders `consumer` after the allocation itself, and after the work on other streams that `access` races
  // with.
  void await_conflicts(Timeline& consumer, Access access);

 private:
  struct Use {
    std::shared_ptr<Timeline> stream;
    std::uint64_t work = 0;
    Range touched{}, written{};          // bounds over the stream's pending work
    std::shared_ptr<Timeline> follower;  // a stream that already waits for `work`

    void add(std::uint64_t later_work, Access access);
  };

  void use_new(Timeline& stream, std::uint64_t work, Access access);
  void place(Address address, std::size_t size, Context& owner_context);
  void unlist();
  void give_back();

  std::vector<Use> uses_;
  bool may_be_cached_ = false, is_birth_booked_ = false;
  // `find` is rare, so an allocation joins its index only then, and until then sits on a list.
  bool is_indexed_ = false;
  Allocation *next_unindexed_ = nullptr, **link_ = nullptr;
};

struct Buffer {
  std::shared_ptr<Allocation> allocation;  // null once closed
  Range range{};                           // which closing leaves, so that the hash stays
  Ref resource;
  Ref closer;  // for memory that has a `deallocate`

  ~Buffer() { close(nullptr); }
  int traverse(visitproc visit, void* arg) const;

  // The memory, checked to be open.
  const std::shared_ptr<Allocation>& open() const;
  // `stream` may be null or None.
  void close(PyObject* stream);
};

// Books `work` as a use of `allocation`, which is the memory of the Buffer `buffer`.
inline void book_use(PyObject* buffer, Allocation& allocation, Timeline& books, std::uint64_t work,
                     Access access = {}) {
  if (Capture* capture = books.capture()) [[unlikely]]
    return capture->use(allocation.shared_from_this(), books);
  allocation.use(books, work, access);
  // Freeing other memory would have to wait for the work, so dropping its Buffer must not free it yet.
  if (!allocation.pool) books.hold(buffer, allocation.size());
}

Ref make_buffer(PyObject* type, std::shared_ptr<Allocation> allocation, PyObject* resource);
void define_buffers(PyObject* module);

}  // namespace cuore
