// Packs one launch's arguments by the kernel's signature.
#pragma once

#include <memory_resource>

#include "buffer.h"
#include "numbers.h"

namespace cuore {

struct Parameter {
  enum class Kind {
    Number,   // of type `dtype`
    Pointer,  // to `dtype`, if that is known
    Bytes,    // a struct, an enum or another type that the source names
    Untyped,  // no source: an integer, a pointer or a struct
    Unknown,  // not even PTX: that, or a float
  };

  std::uint32_t offset, size;
  Kind kind;
  DataType dtype;
  bool is_const;
  std::string spelling;
  DataType component{};  // of a vector type such as float4, by value or pointed to
};

struct Signature {
  std::string kernel;
  std::vector<Parameter> parameters;
  std::size_t packed_size = 0;

  // From the runtime's name and tuples.
  Signature(PyObject* name, PyObject* described);
};

struct HostArray {
  Range range;
  std::uint32_t offset;  // of its pointer among the packed bytes
  bool is_written;
};

class Arguments {
 public:
  // Throws if an argument does not fit. Nothing is enqueued but waits for the arrays' producers.
  Arguments(const Signature& signature, Args values, Timeline& stream);
  Arguments(const Arguments&) = delete;

  // Keeps what the launch uses alive for `work`, which has just been enqueued.
  void book(Timeline& books, std::uint64_t work);

 private:
  // A usual launch fits here and allocates nothing.
  alignas(16) std::byte storage_[2048];
  std::pmr::monotonic_buffer_resource arena_{storage_, sizeof storage_};

 public:
  std::span<std::byte> packed;
  void** pointers;
  std::pmr::vector<HostArray> host_arrays{&arena_};
  std::pmr::vector<Range> writable{&arena_};  // for the CPU device's store guard
  std::pmr::vector<Range> inputs{&arena_};    // the read-only ones, for the checker
  bool guarded = true;

 private:
  friend class Packer;

  struct UsedBuffer {
    Ref buffer;
    std::shared_ptr<Allocation> allocation;
    Access access;
    bool is_ordered;  // an array is ordered after its producers; a bare Buffer is the caller's to order
  };
  struct UsedArray {
    Ref keeper;
    std::size_t bytes;
  };

  std::pmr::vector<UsedBuffer> buffers_{&arena_};
  std::pmr::vector<UsedArray> arrays_{&arena_};
};

}  // namespace cuore
