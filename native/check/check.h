// The checker, as the CPU device sees it. Everything here is thread-safe, and is called only if `is_on()`.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "cpu/executor.h"

namespace cuore::check {

using cpu::Range;

// The status of a synchronisation while findings wait to be taken. No CUresult has this value.
inline constexpr int kFindingsStatus = 10'000;

struct Options {
  bool same_value_races = false;
  double patience_seconds = 3;  // for which every thread may spin, with memory unchanged
};

inline std::atomic<bool> switched_on = false, findings_wait = false;
inline bool is_on() { return switched_on.load(std::memory_order_relaxed); }

void start(const Options& options);
// Forgets all but the findings.
void stop();
Options options();

// A JSON list, which backends/cpu/checking/reports.py reads.
std::string take_findings();
std::size_t shadow_bytes();

// Fills new memory with a pattern by which to recognise bytes that nothing wrote, not even the host.
void note_allocation(Range memory);
// Calls `release` once the memory has been out of use for long enough to catch stale pointers.
void note_free(Range memory, std::function<void()> release);
void release_freed_memory();

// The order between streams is told as the host enqueues work, so it does not depend on timing.
struct Moment;
using Ticket = std::shared_ptr<const Moment>;

struct StreamId {
  enum class Kind { Legacy, Blocking, NonBlocking };
  const void* device;
  std::uint64_t stream;  // not 0, and never used for another
  Kind kind;
};

// The place of the stream's next piece of work, or of an event recorded there.
Ticket enqueue(StreamId stream);
void stream_waits(StreamId stream, const Ticket& event);
void host_waited(const Ticket& event);
void host_waited_for_device(const void* device);

// Work that this thread runs while one of these exists has the ticket's place. Work without a ticket counts
// as ordered with everything.
class Running {
 public:
  explicit Running(Ticket ticket);
  Running(const Running&) = delete;
  ~Running();

 private:
  Ticket outer_;
};

// The places of a graph's nodes, within that of the running work.
class GraphRun {
 public:
  // `dependencies` are earlier nodes, by the order of these calls.
  Ticket next_node(std::span<const std::size_t> dependencies);

 private:
  std::vector<Ticket> nodes_;
};

// To be called just before the bytes move. A fill has an empty source.
void note_transfer(Range to, Range from);

}  // namespace cuore::check
