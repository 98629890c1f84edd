// Which streams have pending work on one block of memory, and which of its bytes that work reads and writes.
#pragma once

#include <algorithm>

#include "python/objects/context.h"

namespace cuore {

// What one piece of work does to an allocation.
struct Access {
  Range range{0, UINTPTR_MAX};
  bool writes = true;
};

// Bounds over several accesses.
struct Footprint {
  Range touched{}, written{};

  void add(Access access) {
    touched = bounds(touched, access.range);
    if (access.writes) written = bounds(written, access.range);
  }

  bool conflicts_with(Access access) const {
    const Range other = access.writes ? touched : written;
    return std::max(access.range.begin, other.begin) < std::min(access.range.end, other.end);
  }

 private:
  static Range bounds(Range one, Range other) {
    if (other.begin == other.end) return one;
    if (one.begin == one.end) return other;
    return {std::min(one.begin, other.begin), std::max(one.end, other.end)};
  }
};

// The callbacks below may let other threads change the list, so it is walked by index.
class UseList {
 public:
  // Notes `work`, which is numbered by `stream`.
  void add(StreamState& stream, std::uint64_t work, Access access = {}) {
    for (Use& known : uses_)
      if (known.stream.get() == &stream) return known.add(work, access);
    add_stream(stream, work, access);
  }

  bool is_empty() const { return uses_.empty(); }

  // Calls `visit` with each stream whose work may still be using the memory.
  template <class Visit>
  void for_each_pending(Visit visit) const {
    for (std::size_t i = 0; i < uses_.size(); ++i)
      if (uses_[i].is_pending()) visit(*std::shared_ptr(uses_[i].stream));
  }

  // Calls `order` with each other stream whose work would race with `access` on `consumer`. That says whether
  // `consumer` now waits for the stream, which is then not offered again for the same work.
  template <class Order>
  void order_conflicts(StreamState& consumer, Access access, Order order) {
    for (std::size_t i = 0; i < uses_.size(); ++i) {
      const Use& known = uses_[i];
      if (known.stream.get() == &consumer || known.follower.get() == &consumer || !known.is_pending() ||
          !known.footprint.conflicts_with(access))
        continue;
      const auto producer = known.stream;
      const std::uint64_t work = known.work;
      // The per-thread stream's handle names another stream on each thread.
      if (order(*producer) && consumer.handle != kPerThreadStream && i < uses_.size() &&
          uses_[i].stream == producer && uses_[i].work == work)
        uses_[i].follower = consumer.shared_from_this();
    }
  }

 private:
  struct Use {
    std::shared_ptr<StreamState> stream;
    std::uint64_t work = 0;
    Footprint footprint;                    // of the stream's pending work
    std::shared_ptr<StreamState> follower;  // a stream that already waits for `work`

    bool is_pending() const { return stream->may_be_pending(work); }

    void add(std::uint64_t later_work, Access access) {
      if (!is_pending()) footprint = {};
      work = std::max(work, later_work);
      footprint.add(access);
      follower = nullptr;
    }
  };

  // A write that comes after a use, and covers its bytes, takes its place: whatever must wait for that use
  // will wait for the write. So memory that goes from stream to stream keeps a short list.
  void add_stream(StreamState& stream, std::uint64_t work, Access access) {
    const auto is_replaced = [&](const Use& known) {
      const Range touched = known.footprint.touched;
      return known.follower.get() == &stream && access.writes && access.range.begin <= touched.begin &&
             touched.end <= access.range.end;
    };
    std::vector<Use> dropped;  // destroyed last: a stream's end can run any Python code
    const auto kept = std::partition(uses_.begin(), uses_.end(), [&](const Use& known) {
      return known.is_pending() && !is_replaced(known);
    });
    dropped.assign(std::make_move_iterator(kept), std::make_move_iterator(uses_.end()));
    uses_.erase(kept, uses_.end());
    uses_.emplace_back().stream = stream.shared_from_this();
    uses_.back().add(work, access);
  }

  std::vector<Use> uses_;
};

}  // namespace cuore
