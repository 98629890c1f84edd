#include "check/happens_before/vector_clock.h"

#include <algorithm>
#include <bit>

namespace cuore::check {

struct VectorClock::Node {
  std::uint32_t prefix;  // a leaf's warp, or the bits above `bit` that a branch's warps share
  std::uint32_t bit;     // 0 in a leaf
};

namespace {

using Node = VectorClock::Node;
using Tree = std::shared_ptr<const Node>;

struct Leaf : Node {
  LaneClocks clocks;
};

struct Branch : Node {
  std::array<Tree, 2> sides;
};

const LaneClocks& clocks(const Node& node) { return static_cast<const Leaf&>(node).clocks; }
const std::array<Tree, 2>& sides(const Node& node) { return static_cast<const Branch&>(node).sides; }
std::uint32_t above(std::uint32_t key, std::uint32_t bit) { return key & ~(2 * bit - 1); }

Tree branch(Node head, std::array<Tree, 2> children) {
  return std::make_shared<const Branch>(Branch{head, std::move(children)});
}

// Returns one of its arguments wherever it can, which keeps trees shared and later joins short.
Tree joined(const Tree& a, const Tree& b) {
  if (a == b) return a;
  if (a->bit == b->bit && a->prefix == b->prefix) {
    if (a->bit == 0) {
      LaneClocks latest;
      for (unsigned lane = 0; lane < 32; ++lane) latest[lane] = std::max(clocks(*a)[lane], clocks(*b)[lane]);
      if (latest == clocks(*b)) return b;
      return latest == clocks(*a) ? a : std::make_shared<const Leaf>(Leaf{*a, latest});
    }
    std::array both{joined(sides(*a)[0], sides(*b)[0]), joined(sides(*a)[1], sides(*b)[1])};
    return both == sides(*b) ? b : both == sides(*a) ? a : branch(*a, std::move(both));
  }
  const Tree &wide = a->bit > b->bit ? a : b, &narrow = a->bit > b->bit ? b : a;
  if (wide->bit != narrow->bit && above(narrow->prefix, wide->bit) == wide->prefix) {
    const bool side = narrow->prefix & wide->bit;
    Tree grown = joined(narrow, sides(*wide)[side]);
    if (grown == sides(*wide)[side]) return wide;
    const Tree& kept = sides(*wide)[!side];
    return branch(*wide, side ? std::array{kept, std::move(grown)} : std::array{std::move(grown), kept});
  }
  const std::uint32_t bit = std::bit_floor(a->prefix ^ b->prefix);
  return branch({above(a->prefix, bit), bit}, a->prefix & bit ? std::array{b, a} : std::array{a, b});
}

}  // namespace

VectorClock::VectorClock(std::uint32_t warp, const LaneClocks& clocks)
    : root_(std::make_shared<const Leaf>(Leaf{{warp, 0}, clocks})) {}

Clock VectorClock::of(std::uint32_t warp, unsigned lane) const {
  const Node* node = root_.get();
  if (!node) return 0;
  while (node->bit != 0) node = sides(*node)[(warp & node->bit) != 0].get();
  return node->prefix == warp ? clocks(*node)[lane] : 0;
}

void VectorClock::join(const VectorClock& other) {
  if (other.root_ && other.root_ != root_) root_ = root_ ? joined(root_, other.root_) : other.root_;
}

}  // namespace cuore::check
