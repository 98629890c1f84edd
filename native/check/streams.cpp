#include "check/streams.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

namespace cuore::check {
namespace {

// For each stream, the serial number of the latest work that is known to have ended.
using Progress = std::map<std::uint64_t, std::uint64_t>;
constexpr std::uint64_t kEveryStream = 0;

bool covers(const Progress& progress, std::uint64_t stream, std::uint64_t serial) {
  return std::ranges::any_of(std::array{stream, kEveryStream}, [&](std::uint64_t key) {
    const auto found = progress.find(key);
    return found != progress.end() && found->second >= serial;
  });
}

void join(Progress& into, const Progress& from) {
  for (const auto& [stream, serial] : from) into[stream] = std::max(into[stream], serial);
}

struct Books {
  struct Stream {
    StreamId id;
    Progress progress;
  };

  std::mutex mutex;
  std::map<std::uint64_t, Stream> streams;
  Progress host;  // all the host's threads count as one
  std::uint64_t serial = 0;

  // Takes on what the stream's next work waits for without being told to.
  Progress& advance(StreamId id) {
    Progress& progress = streams.try_emplace(id.stream, Stream{id, {}}).first->second.progress;
    join(progress, host);
    if (id.kind == StreamId::Kind::NonBlocking) return progress;
    const auto partner =
        id.kind == StreamId::Kind::Legacy ? StreamId::Kind::Blocking : StreamId::Kind::Legacy;
    for (const auto& [_, other] : streams)
      if (other.id.device == id.device && other.id.kind == partner) join(progress, other.progress);
    return progress;
  }

  // Once the host has waited for everything, one number says all.
  void compact() {
    for (const auto& [_, stream] : streams)
      for (const auto& [key, latest] : stream.progress)
        if (!covers(host, key, latest)) return;
    streams.clear();
    host = {{kEveryStream, serial}};
  }
};

Books& books() {
  static Books& instance = *new Books;
  return instance;
}

thread_local Ticket running;

}  // namespace

struct Moment {
  // A node of a graph, or of a body within the node before it.
  struct Step {
    std::uint64_t run;
    std::vector<bool> ancestors;  // as long as the node's index
  };

  std::uint64_t stream, serial;
  Progress progress;
  std::vector<Step> path{};
};

Ticket enqueue(StreamId stream) {
  const std::lock_guard lock(books().mutex);
  Progress& progress = books().advance(stream);
  progress[stream.stream] = ++books().serial;
  return std::make_shared<const Moment>(Moment{stream.stream, books().serial, progress});
}

void stream_waits(StreamId stream, const Ticket& event) {
  const std::lock_guard lock(books().mutex);
  if (event) join(books().advance(stream), event->progress);
}

void host_waited(const Ticket& event) {
  const std::lock_guard lock(books().mutex);
  if (event) join(books().host, event->progress);
  books().compact();
}

void host_waited_for_device(const void* device) {
  const std::lock_guard lock(books().mutex);
  for (const auto& [_, stream] : books().streams)
    if (stream.id.device == device) join(books().host, stream.progress);
  books().compact();
}

void forget_streams() {
  const std::lock_guard lock(books().mutex);
  books().streams.clear();
  books().host = {{kEveryStream, books().serial}};
}

bool precedes(const Ticket& earlier, const Ticket& later) {
  if (!earlier || !later) return true;
  for (std::size_t level = 0; level < std::min(earlier->path.size(), later->path.size()); ++level) {
    const Moment::Step &first = earlier->path[level], &second = later->path[level];
    if (first.run != second.run) break;
    const std::size_t node = first.ancestors.size();
    if (node != second.ancestors.size()) return node < second.ancestors.size() && second.ancestors[node];
  }
  return covers(later->progress, earlier->stream, earlier->serial);
}

Ticket GraphRun::next_node(std::span<const std::size_t> dependencies) {
  static std::atomic<std::uint64_t> runs = 0;
  if (!running) return nullptr;
  Moment::Step step{nodes_.empty() ? ++runs : nodes_[0]->path.back().run, std::vector<bool>(nodes_.size())};
  for (const std::size_t node : dependencies) {
    step.ancestors[node] = true;
    for (std::size_t earlier = 0; earlier < node; ++earlier)
      if (nodes_[node]->path.back().ancestors[earlier]) step.ancestors[earlier] = true;
  }
  Moment moment = *running;
  moment.path.push_back(std::move(step));
  return nodes_.emplace_back(std::make_shared<const Moment>(std::move(moment)));
}

Running::Running(Ticket ticket) : outer_(std::exchange(running, std::move(ticket))) {}
Running::~Running() { running = std::move(outer_); }
const Ticket& running_ticket() { return running; }

}  // namespace cuore::check
