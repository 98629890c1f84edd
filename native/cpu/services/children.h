// The grids that a grid launches, and the order in which they run.
//
// CUDA promises no concurrency between a parent and its children, or among children. So they run once their
// parent has ended, one at a time in the order of their launches, each with all its descendants. The tail
// launches come last. Only for a parent that spins do its children start early, on another thread.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "cpu/executor/grid.h"
#include "cpu/services/module_queries.h"

namespace cuore::cpu::execution {

// A grid that the host launched, with all its descendants.
struct Family {
  const GridLaunch& root;
  ModuleQueries& queries;
  const std::uint64_t most_pending;
  std::atomic<std::uint64_t> pending = 0;
  std::atomic<std::uint64_t> handles = 0;  // counts the streams and events
};

// One of the family's pending launches. A grid holds it until it is complete, which is when all that it has
// launched is, or until only its last tail launch is left.
struct GiveBack {
  void operator()(Family* family) const { --family->pending; }
};
using PendingSlot = std::unique_ptr<Family, GiveBack>;

struct Child {
  struct alignas(16) Chunk {
    std::byte bytes[16];
  };

  Descent descent;  // before `slot`, whose family it keeps
  PendingSlot slot{};
  const KernelImage* kernel = nullptr;
  Coordinates grid{}, cluster{1, 1, 1};
  std::uint32_t dynamic_shared_bytes = 0;
  bool has_cluster = false;
  std::vector<Chunk> parameters{};
  std::vector<std::size_t> dependencies{};  // the earlier children that it follows, by their numbers
  StreamPosition position{};                // for a tool; set when it is due
};

// Memory that a thread fills with a launch's arguments. It comes from a pool that is never freed, so a kernel
// that keeps the address can harm nothing else.
class ParameterBuffer {
 public:
  explicit ParameterBuffer(std::size_t size);
  ParameterBuffer(const ParameterBuffer&) = delete;
  ~ParameterBuffer();

  Range range() const { return range_; }

 private:
  Range range_;
};

// Made by a grid's first call of the device runtime.
class Children {
 public:
  // Throws `Fault`.
  static Children& of(Grid& grid);

  const std::shared_ptr<Family> family;

  // The state of the device runtime, which is the grid's own. `mutex` guards it.
  using Dependencies = std::vector<std::size_t>;
  using Thread = std::pair<Coordinates, std::uint32_t>;  // a block, and a thread's index or `kWholeBlock`
  static constexpr std::uint32_t kWholeBlock = ~0u;
  struct Unlaunched {
    std::unique_ptr<ParameterBuffer> buffer;
    Child child;
  };
  std::mutex mutex;
  std::map<std::uint64_t, Dependencies> streams, events;
  std::map<Thread, Dependencies> default_streams;
  std::map<Thread, std::uint64_t> last_errors;
  std::map<std::uintptr_t, Unlaunched> unlaunched;

  // These need `mutex` held. The first returns the child's number.
  std::size_t add(Child child);
  void add_tail(Child child) { tails_.push_back(std::move(child)); }

  // Has another thread run the children, while `parent` runs too.
  void start_early(Grid& parent);
  // Waits for the child that this thread is running, if any. Its fault becomes the parent's.
  void end_early_run(Grid& parent);

  // The next child to run, once the parent has ended.
  std::optional<Child> take();
  bool is_exhausted() const { return waiting_.empty() && tails_.empty(); }
  // Whether the child that `take` gave last was a tail launch.
  bool is_at_tails() const { return is_at_tails_; }

 private:
  Children(std::shared_ptr<Family> family, StreamPosition position)
      : family(std::move(family)), position_(std::move(position)) {}

  Child take_waiting();
  void run_early(Grid& parent);

  const StreamPosition position_;
  std::deque<Child> waiting_, tails_;
  std::size_t added_ = 0;
  std::vector<StreamPosition> positions_;
  bool is_at_tails_ = false;

  std::future<void> early_run_;
  std::condition_variable changed_;
  bool has_parent_ended_ = false;
  std::atomic<bool> is_early_run_cancelled_ = false;
};

// A grid's own run. A fault may be `Reported`.
struct Outcome {
  std::optional<Fault> fault;
  std::unique_ptr<Children> children;
};
Outcome run_without_children(const GridLaunch& launch, const std::atomic<bool>& cancelled);

// Runs all the descendants of a grid that has ended, and returns the first fault.
std::optional<Fault> run_descendants(std::unique_ptr<Children> children, const std::atomic<bool>& cancelled);

}  // namespace cuore::cpu::execution
