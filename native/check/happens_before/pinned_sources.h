// Finds the host writing pinned memory that an asynchronous copy may still be reading.
//
// The host's writes cannot be watched. So the source's hash is taken when the copy is enqueued, and again
// when the host has waited for it.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "check/happens_before/operations.h"
#include "check/happens_before/stream_order.h"

namespace cuore::check {

class PinnedSources {
 public:
  explicit PinnedSources(StreamOrder& order) : order_(order) {}

  void add(Range memory);
  void remove(Range memory);
  void clear();

  void copy_enqueued(StreamId stream, Range source);
  // A host function may write any memory, in the order of its stream.
  void host_code_enqueued(StreamId stream);
  void host_waited();

 private:
  struct Copy {
    StreamPosition position;
    Range source;
    HistoryMark enqueued;
    std::vector<std::size_t> hashes;  // of its part of each page
  };

  static void compare(const Copy& copy);

  StreamOrder& order_;
  std::mutex mutex_;
  std::map<std::uintptr_t, std::uintptr_t> pinned_;  // the end of each allocation, by its start
  std::vector<Copy> copies_;
  std::map<std::uint64_t, StreamPosition> host_code_;  // the latest on each stream, until it is waited for
};

}  // namespace cuore::check
