#include "check/happens_before/stream_order.h"

#include <algorithm>
#include <array>
#include <vector>

namespace cuore::check {
namespace {

constexpr std::uint64_t kEveryChain = 0;

const Observer* the_order = nullptr;

struct Position : PositionRecord {
  // A node of a graph, or of a body within the node of the step before.
  struct Step {
    std::uint64_t run;            // tells one run of a graph from another
    std::vector<bool> ancestors;  // by node; its length is this node's index
  };

  std::uint64_t chain, serial;
  StreamClock clock;
  std::vector<Step> path{};
};

// Null for work that was enqueued under no tool, or under another.
const Position* own(const StreamPosition& position) {
  return position && &position->observer == the_order ? static_cast<const Position*>(position.get())
                                                      : nullptr;
}

bool covers(const StreamClock& clock, std::uint64_t chain, std::uint64_t serial) {
  return std::ranges::any_of(std::array{chain, kEveryChain}, [&](std::uint64_t key) {
    const auto found = clock.find(key);
    return found != clock.end() && found->second >= serial;
  });
}

void join(StreamClock& into, const StreamClock& from) {
  for (const auto& [chain, serial] : from) into[chain] = std::max(into[chain], serial);
}

}  // namespace

StreamOrder::StreamOrder(std::string_view name) : Observer(name) { the_order = this; }

// Adds what the stream's next work follows implicitly: all that the host has waited for and, between the
// legacy stream and the blocking ones, the other side's earlier work.
StreamOrder::Stream& StreamOrder::advance(StreamId id) {
  using Kind = StreamId::Kind;
  const auto [place, is_new] = streams_.try_emplace(id.serial, Stream{id, {}});
  Stream& stream = place->second;
  join(stream.clock, host_);
  if (id.kind == Kind::NonBlocking) return stream;
  if (is_new) (id.kind == Kind::Legacy ? legacy_ : blocking_).push_back(&stream);
  for (const Stream* other : id.kind == Kind::Legacy ? blocking_ : legacy_)
    if (other->id.device == id.device) join(stream.clock, other->clock);
  return stream;
}

// A stream keeps its own chain while it can, so there are never more chains than streams. A new one is named
// by the serial number of its first work.
void StreamOrder::choose_chain(Stream& stream) {
  if (stream.keeps_chain) return;
  const auto follows_all_of = [&](std::uint64_t chain) {
    const auto end = open_chain_ends_.find(chain);
    return end != open_chain_ends_.end() && covers(stream.clock, chain, end->second);
  };
  if (follows_all_of(stream.chain)) return;
  for (const auto& [chain, _] : stream.clock)
    if (follows_all_of(chain)) return void(stream.chain = chain);
  // A stream that many others wait for would otherwise lose a chain to each, and its clock would list them
  // all.
  stream.keeps_chain = stream.chain != 0;
  stream.chain = serial_ + 1;
}

void StreamOrder::start_afresh() {
  streams_.clear();
  legacy_.clear();
  blocking_.clear();
  open_chain_ends_.clear();
  host_ = {{kEveryChain, serial_}};
}

// Once the host has waited for every stream, one entry replaces them all, so the clocks stay small.
void StreamOrder::compact() {
  for (const auto& [_, stream] : streams_)
    for (const auto& [key, latest] : stream.clock)
      if (!covers(host_, key, latest)) return;
  start_afresh();
}

StreamPosition StreamOrder::enqueued(StreamId id) {
  const std::lock_guard lock(mutex_);
  Stream& stream = advance(id);
  choose_chain(stream);
  stream.clock[stream.chain] = ++serial_;
  if (!stream.keeps_chain) open_chain_ends_[stream.chain] = serial_;
  return std::make_shared<const Position>(Position{{*this}, stream.chain, serial_, stream.clock});
}

void StreamOrder::stream_waits(StreamId stream, const StreamPosition& event) {
  const std::lock_guard lock(mutex_);
  if (const Position* const position = own(event)) join(advance(stream).clock, position->clock);
}

void StreamOrder::host_waited(const StreamPosition& event) {
  const std::lock_guard lock(mutex_);
  if (const Position* const position = own(event)) join(host_, position->clock);
  compact();
}

void StreamOrder::host_waited_for_device(const void* device) {
  const std::lock_guard lock(mutex_);
  for (const auto& [_, stream] : streams_)
    if (stream.id.device == device) join(host_, stream.clock);
  compact();
}

bool StreamOrder::has_host_waited(const StreamPosition& work) {
  const std::lock_guard lock(mutex_);
  return covers(host_, own(work)->chain, own(work)->serial);
}

void StreamOrder::forget_streams() {
  const std::lock_guard lock(mutex_);
  start_afresh();
}

StreamPosition StreamOrder::graph_node(std::span<const StreamPosition> earlier_nodes,
                                       std::span<const std::size_t> dependencies) {
  static std::atomic<std::uint64_t> runs = 0;
  const Position* const graph = own(RunningAt::current());
  if (!graph) return nullptr;
  const auto step_of = [&](std::size_t node) -> auto& { return own(earlier_nodes[node])->path.back(); };
  Position::Step step{earlier_nodes.empty() ? ++runs : step_of(0).run,
                      std::vector<bool>(earlier_nodes.size())};
  for (const std::size_t node : dependencies) {
    step.ancestors[node] = true;
    const std::vector<bool>& inherited = step_of(node).ancestors;
    for (std::size_t earlier = 0; earlier < node; ++earlier)
      if (inherited[earlier]) step.ancestors[earlier] = true;
  }
  Position position = *graph;
  position.path.push_back(std::move(step));
  return std::make_shared<const Position>(std::move(position));
}

bool precedes(const StreamPosition& first, const StreamPosition& second) {
  const Position *const earlier = own(first), *const later = own(second);
  if (!earlier || !later) return true;
  for (std::size_t level = 0; level < std::min(earlier->path.size(), later->path.size()); ++level) {
    const Position::Step &from = earlier->path[level], &to = later->path[level];
    if (from.run != to.run) break;
    const std::size_t node = from.ancestors.size();
    if (node != to.ancestors.size()) return node < to.ancestors.size() && to.ancestors[node];
  }
  return covers(later->clock, earlier->chain, earlier->serial);
}

}  // namespace cuore::check
