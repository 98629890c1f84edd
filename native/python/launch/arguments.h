// Packs one launch's arguments by the kernel's signature.
#pragma once

#include <memory_resource>

#include "python/memory/usage.h"
#include "python/launch/signature.h"

namespace cuore {

struct HostArray {
  Range range;
  std::byte* slot;  // of its pointer, among the packed bytes or in a table
  bool is_written;
  PyObject* view;  // of its elements, if `range` has gaps between them; `Arguments` keeps it
};

class Arguments {
 public:
  // Throws if an argument does not fit. Nothing is enqueued but a DLPack producer's own wait.
  Arguments(const Signature& signature, Args values, StreamState& stream);
  Arguments(const Arguments&) = delete;

  // Gives the device the table of addresses for each list of arrays. Call it once the addresses are final.
  void send_tables() {
    if (!tables_.empty()) [[unlikely]]
      copy_tables();
  }

 private:
  // A usual launch fits here and allocates nothing.
  alignas(16) std::byte storage_[2048];
  std::pmr::monotonic_buffer_resource arena_{storage_, sizeof storage_};

 public:
  std::span<std::byte> packed;
  void** pointers;
  std::pmr::vector<HostArray> host_arrays{&arena_};
  std::pmr::vector<Range> writable{&arena_};  // for the CPU device's store guard
  std::pmr::vector<Range> inputs{&arena_};    // the read-only ones, for an observer
  bool guarded = true;
  Usage usage;

 private:
  friend class Packer;
  friend Ref pack_value(PyObject*, Args);

  struct Table {
    std::span<std::byte> entries;
    std::byte* slot;  // where its own address goes
  };

  Arguments(std::span<const Parameter> parameters, std::size_t size, Args values, StreamState& stream);
  // `values`, if there are as many as the kernel has parameters.
  static Args counted(const Signature& signature, Args values);
  std::span<std::byte> allocate(std::size_t size);
  void copy_tables();

  StreamState& stream_;
  std::pmr::vector<Table> tables_{&arena_};
  std::pmr::vector<Ref> views_{&arena_};
};

// `_native.pack_value(rules, value)`: the bytes that a launch would pass, for a value that outlives the call.
Ref pack_value(PyObject*, Args arguments);

}  // namespace cuore
