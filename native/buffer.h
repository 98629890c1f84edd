// Memory, and the native half of `Buffer`.
#pragma once

#include "context.h"

namespace cuore {

// One block of memory. Buffers, DLPack exports and launches being enqueued share it, and it is given back
// when the last lets go: never before the work that used it, on whichever stream.
class Allocation {
 public:
  enum class Kind { Device, Pinned, Borrowed };

  explicit Allocation(Kind kind_) : kind(kind_) {}
  Allocation(const Allocation&) = delete;
  ~Allocation();

  static std::shared_ptr<Allocation> on_device(std::size_t size, Handle pool, Context& context, std::shared_ptr<Timeline> stream);

  const Kind kind;
  Range range{};
  std::shared_ptr<Context> context;  // null for borrowed memory
  bool on_gpu = false, on_cpu_device = false;  // where it is known to be out of the other backend's reach
  Handle pool = 0;
  std::shared_ptr<Timeline> home;  // the stream that frees it, if any
  Ref home_object;                 // the same, as `deallocate` is given it
  Ref deallocate;                  // for borrowed memory: called with `home_object` or None
  Ref owner;

  std::size_t size() const { return range.end - range.begin; }

  // Notes that `work`, numbered by `stream`, uses this memory.
  void use(Timeline& stream, std::uint64_t work) {
    for (Use& known : uses_) {
      if (known.stream.get() != &stream) continue;
      known.work = work;
      return;
    }
    use_new(stream, work);
  }

  void set_home(PyObject* stream);
  // Orders `consumer`, or else the host, after the work that may be using this memory.
  void await_uses(Timeline* consumer);

 private:
  struct Use {
    std::shared_ptr<Timeline> stream;
    std::uint64_t work;
  };

  void use_new(Timeline& stream, std::uint64_t work);
  void give_back();

  std::vector<Use> uses_;
};

struct Buffer {
  std::shared_ptr<Allocation> allocation;  // null once closed
  std::size_t size = 0;
  Ref resource;

  // The memory, checked to be open.
  const std::shared_ptr<Allocation>& open() const;
};

// Books `work` as a use of `allocation`, which is the memory of the Buffer `buffer`.
inline void book_use(PyObject* buffer, Allocation& allocation, Timeline& books, std::uint64_t work) {
  allocation.use(books, work);
  // Freeing other memory would have to wait for the work, so dropping its Buffer must not free it yet.
  if (allocation.kind != Allocation::Kind::Device) books.hold(buffer, allocation.size());
}

Ref allocate_buffer(Context& context, std::size_t size, Handle pool, PyObject* stream, PyObject* resource);
Ref allocate_pinned_buffer(Context& context, std::size_t size, PyObject* resource);
void define_buffers(PyObject* module);

}  // namespace cuore
