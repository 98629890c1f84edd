// Freed blocks, kept for the next allocation on the same stream. The GIL guards it.
#pragma once

#include <vector>

#include "device.h"

namespace cuore {

class StreamState;
struct Pool;

// A block is reused only on the stream that freed it, so reuse needs no event. The driver cannot see these
// blocks when another library runs short, so few are kept: the rest go to the pool, which it can reclaim.
class BlockCache {
 public:
  static inline bool is_enabled = true;

  // 0 if there is no block of just that size.
  Address take(Pool& pool, const StreamState& stream, std::size_t size);
  // Frees `memory` in the order of `stream`: here if it is worth keeping, or else to its pool.
  void put(Pool& pool, StreamState& stream, Range memory);

  // These hand blocks to their pools, in stream order.
  void release(const StreamState& stream);
  // With `wait`, the frees are over on return, so that the pool can give the memory to the system.
  void release(const Pool& pool, bool wait);
  void release_all();

  bool holds(Address address) const;

 private:
  struct Block {
    Pool* pool;
    StreamState* stream;
    Range memory;
  };

  template <class Predicate>
  void release_if(Predicate is_chosen, bool even_if_capturing);
  bool is_over_budget() const;

  std::vector<Block> blocks_;  // oldest first; a pool or a stream takes its own out before it ends
  std::size_t bytes_ = 0;
};

}  // namespace cuore
