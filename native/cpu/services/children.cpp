#include "cpu/services/children.h"

#include <algorithm>
#include <bit>

namespace cuore::cpu::execution {
namespace {

constexpr std::size_t kBufferAlignment = 64;
constexpr std::uint64_t kPendingLaunchLimit = 4;  // cudaLimitDevRuntimePendingLaunchCount

struct BufferPool {
  std::mutex mutex;
  std::map<std::size_t, std::vector<std::uintptr_t>> spare;  // by capacity
};

BufferPool& buffer_pool() {
  static BufferPool& instance = *new BufferPool;
  return instance;
}

std::size_t capacity_for(std::size_t size) { return std::bit_ceil(std::max(size, kBufferAlignment)); }

std::shared_ptr<Family> family_of(const Grid& grid) {
  if (grid.launch.descent) return grid.launch.descent->family;
  ModuleQueries* const queries = ModuleQueries::of(grid.kernel);
  if (!queries)
    throw Fault{.kind = FaultKind::Trap, .cause = "device-runtime", .text = "its module is unloaded"};
  const auto limit = queries->ask({RuntimeCall::DeviceGetLimit, {kPendingLaunchLimit}});
  if (limit.has_failed) throw Fault{.kind = FaultKind::Trap, .cause = "device-runtime", .text = limit.text};
  return std::shared_ptr<Family>(new Family{grid.launch, *queries, limit.values[0]});
}

// A child may store wherever its root may.
Outcome run_child(const Child& child, const std::atomic<bool>& cancelled) {
  GridLaunch launch = child.descent.family->root;
  launch.kernel = child.kernel;
  std::ranges::copy(child.grid, launch.grid);
  std::ranges::copy(child.cluster, launch.cluster);
  launch.dynamic_shared_bytes = child.dynamic_shared_bytes;
  launch.parameters = reinterpret_cast<const std::byte*>(child.parameters.data());
  launch.cooperative = false;
  launch.explicit_cluster = child.has_cluster;
  launch.descent = &child.descent;
  const RunningAt at(child.position);
  return run_without_children(launch, cancelled);
}

}  // namespace

ParameterBuffer::ParameterBuffer(std::size_t size) {
  const std::size_t capacity = capacity_for(size);
  const std::lock_guard lock(buffer_pool().mutex);
  std::vector<std::uintptr_t>& spare = buffer_pool().spare[capacity];
  if (spare.empty()) {
    spare.push_back(
        reinterpret_cast<std::uintptr_t>(operator new(capacity, std::align_val_t{kBufferAlignment})));
    remember_memory({spare.back(), spare.back() + capacity});
  }
  range_ = {spare.back(), spare.back() + std::max<std::size_t>(size, 1)};
  spare.pop_back();
}

ParameterBuffer::~ParameterBuffer() {
  const std::lock_guard lock(buffer_pool().mutex);
  buffer_pool().spare[capacity_for(range_.end - range_.begin)].push_back(range_.begin);
}

Children& Children::of(Grid& grid) {
  Children* known = grid.children.load(std::memory_order_acquire);
  if (known) return *known;
  std::unique_ptr<Children> made(new Children(family_of(grid), grid.position));
  return grid.children.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

std::size_t Children::add(Child child) {
  waiting_.push_back(std::move(child));
  changed_.notify_one();
  return added_++;
}

// To a tool the children are the nodes of a graph, within their parent's place in its stream.
Child Children::take_waiting() {
  Child child = std::move(waiting_.front());
  waiting_.pop_front();
  if (position_) {
    const RunningAt at(position_);
    child.position = positions_.emplace_back(position_->observer.graph_node(positions_, child.dependencies));
  }
  return child;
}

std::optional<Child> Children::take() {
  if (!waiting_.empty()) return take_waiting();
  if (tails_.empty()) return std::nullopt;
  Child tail = std::move(tails_.front());
  tails_.pop_front();
  tail.position = position_;  // which is ordered with all those nodes
  is_at_tails_ = true;
  return tail;
}

void Children::start_early(Grid& parent) {
  const std::lock_guard lock(mutex);
  if (waiting_.empty() || early_run_.valid()) return;
  try {
    early_run_ = std::async(std::launch::async, [&] { parent.attempt([&] { run_early(parent); }); });
  } catch (const std::system_error&) {
    throw std::bad_alloc();  // No thread could be started.
  }
}

void Children::run_early(Grid& parent) {
  current_partition = parent.partition;
  for (;;) {
    std::unique_lock lock(mutex);
    changed_.wait(lock, [&] { return has_parent_ended_ || !waiting_.empty(); });
    if (has_parent_ended_) return;
    const Child child = take_waiting();
    lock.unlock();
    Outcome outcome = run_child(child, is_early_run_cancelled_);
    if (!outcome.fault && outcome.children)
      outcome.fault = run_descendants(std::move(outcome.children), is_early_run_cancelled_);
    if (outcome.fault) return parent.fail(std::move(*outcome.fault));
  }
}

void Children::end_early_run(Grid& parent) {
  if (!early_run_.valid()) return;
  {
    const std::lock_guard lock(mutex);
    has_parent_ended_ = true;
  }
  changed_.notify_one();
  while (early_run_.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    if (!parent.failed && !parent.cancelled) continue;
    is_early_run_cancelled_ = true;
    interrupt_kernels();
  }
}

// Nesting has no limit but that on pending launches, and a chain of tail launches has none at all, so this
// does not recurse.
std::optional<Fault> run_descendants(std::unique_ptr<Children> children,
                                     const std::atomic<bool>& cancelled) try {
  struct Parent {
    std::unique_ptr<Children> children;
    PendingSlot slot;
  };
  const std::shared_ptr<Family> family = children->family;  // outlives every slot
  std::vector<Parent> parents;
  parents.push_back({std::move(children), nullptr});
  while (!parents.empty()) {
    Children& siblings = *parents.back().children;
    siblings.unlaunched.clear();
    std::optional<Child> child = siblings.take();
    if (!child || (siblings.is_at_tails() && siblings.is_exhausted())) parents.pop_back();
    if (!child) continue;
    Outcome outcome = run_child(*child, cancelled);
    if (outcome.fault) return std::move(outcome.fault);
    if (outcome.children) parents.push_back({std::move(outcome.children), std::move(child->slot)});
  }
  return std::nullopt;
} catch (const std::bad_alloc&) {
  return Fault{FaultKind::OutOfMemory, "host-memory"};
}

}  // namespace cuore::cpu::execution
