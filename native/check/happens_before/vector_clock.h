// Vector clocks over the threads of any number of launches.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

namespace cuore::check {

using Clock = std::uint32_t;
using LaneClocks = std::array<Clock, 32>;

// For some warps, the time before which each lane's accesses are known to have happened.
//
// It is an immutable Patricia tree (Okasaki and Gill, "Fast Mergeable Integer Maps"). A copy is free and a
// join visits only what differs, so a counter that a million blocks pass through costs each a logarithm.
class VectorClock {
 public:
  VectorClock() = default;
  VectorClock(std::uint32_t warp, const LaneClocks& clocks);

  Clock of(std::uint32_t warp, unsigned lane) const;
  void join(const VectorClock& other);

  explicit operator bool() const { return root_ != nullptr; }
  // Identity: equal contents may compare unequal.
  bool operator==(const VectorClock&) const = default;

  struct Node;

 private:
  std::shared_ptr<const Node> root_;
};

}  // namespace cuore::check
