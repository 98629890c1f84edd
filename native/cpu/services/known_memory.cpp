#include "cpu/services/known_memory.h"

#include <iterator>
#include <map>
#include <mutex>
#include <new>
#include <shared_mutex>

#include "os/threads.h"
namespace cuore::cpu {
namespace {

// Ranges overlap, so the address space is cut wherever one begins or ends. A look-up is then one search.
class Coverage {
 public:
  void add(Range range) {
    const auto first = cut(range.begin), last = cut(range.end);
    ++first->second.edges;
    ++last->second.edges;
    for (auto piece = first; piece != last; ++piece) ++piece->second.depth;
  }

  void remove(Range range) {
    const auto first = pieces_.find(range.begin), last = pieces_.find(range.end);
    if (first == pieces_.end() || last == pieces_.end()) return;
    for (auto piece = first; piece != last; ++piece)
      if (piece->second.depth == 0) return;
    for (auto piece = first; piece != last; ++piece) --piece->second.depth;
    if (--first->second.edges == 0) pieces_.erase(first);
    if (--last->second.edges == 0) pieces_.erase(last);
  }

  std::optional<Range> find(std::uintptr_t address, std::size_t size) const {
    auto next = pieces_.upper_bound(address);
    if (next == pieces_.begin() || !covered_before(next)) return std::nullopt;
    // Neighbours are taken in, so that a registered view does not chop up the array around it.
    auto first = std::prev(next);
    for (int n = 0; n < kNeighbours && first != pieces_.begin() && covered_before(first); ++n) --first;
    for (int n = 0; next->second.depth != 0 && (n < kNeighbours || next->first - address < size); ++n) ++next;
    if (next->first - address < size) return std::nullopt;
    return Range{first->first, next->first};
  }

 private:
  // From its key to the next one. The last piece has depth 0.
  struct Piece {
    std::size_t depth;  // ranges that cover it
    std::size_t edges;  // ranges that begin or end at its key
  };
  using Pieces = std::map<std::uintptr_t, Piece>;
  static constexpr int kNeighbours = 4;

  static bool covered_before(Pieces::const_iterator piece) { return std::prev(piece)->second.depth != 0; }

  Pieces::iterator cut(std::uintptr_t address) {
    const auto next = pieces_.upper_bound(address);
    const std::size_t depth = next == pieces_.begin() ? 0 : std::prev(next)->second.depth;
    return pieces_.try_emplace(next, address, Piece{depth, 0});
  }

  Pieces pieces_;
};

struct KnownMemory {
  std::shared_mutex mutex;
  Coverage coverage;
};

// Never destroyed: buffers are still freed while the process exits.
KnownMemory& known() {
  static KnownMemory* const instance = [] {
    // A write lock belongs to a thread id, which a forked child does not share, so the child makes a new one.
    os::at_fork([] { known().mutex.lock(); }, [] { known().mutex.unlock(); },
                [] { new (&known().mutex) std::shared_mutex; });
    return new KnownMemory;
  }();
  return *instance;
}

}  // namespace

void remember_memory(Range range) {
  if (range.begin >= range.end) return;
  const std::unique_lock lock(known().mutex);
  known().coverage.add(range);
}

void forget_memory(Range range) {
  if (range.begin >= range.end) return;
  const std::unique_lock lock(known().mutex);
  known().coverage.remove(range);
}

std::optional<Range> find_known_memory(std::uintptr_t address, std::size_t size) {
  const std::shared_lock lock(known().mutex);
  return known().coverage.find(address, size);
}

bool is_known_memory(std::uintptr_t address) { return find_known_memory(address, 1).has_value(); }

}  // namespace cuore::cpu
