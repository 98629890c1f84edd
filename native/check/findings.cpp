#include "check/findings.h"

#include <map>
#include <mutex>
#include <tuple>

#include "check/streams.h"

namespace cuore::check {
namespace {

struct Log {
  struct Entry {
    std::string json;
    std::uint64_t count;
  };
  // A kind, a cause, and the kernel and site of each party.
  using Key =
      std::tuple<std::string_view, std::string_view, std::size_t, std::uint32_t, std::size_t, std::uint32_t>;

  std::mutex mutex;
  std::vector<Entry> entries;
  std::map<Key, std::size_t> indices;
  Options options;
};

Log& log() {
  static Log& instance = *new Log;
  return instance;
}

template <class Number>
std::string field(const char* name, Number value) {
  return std::string(",\"") + name + "\":" + std::to_string(value);
}

std::string triple(const char* name, const Dim3& value) {
  return std::string(",\"") + name + "\":[" + std::to_string(value[0]) + ',' + std::to_string(value[1]) +
         ',' + std::to_string(value[2]) + ']';
}

std::string to_json(const Party& party) {
  const Operation& operation = *party.operation;
  const std::uint32_t warp = warp_of(party.stamp) - operation.first_warp;
  std::uint32_t team = warp / operation.team_warps,
                rank = warp % operation.team_warps / operation.block_warps;
  std::uint32_t index = warp % operation.block_warps * cpu::kWarpSize + lane_of(party.stamp);
  Dim3 block, thread;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::uint32_t width = operation.cluster[axis], teams = operation.grid[axis] / width;
    block[axis] = team % teams * width + rank % width;
    thread[axis] = index % operation.block[axis];
    team /= teams, rank /= width, index /= operation.block[axis];
  }
  const auto site = site_of(party.stamp) == kLastSite ? -1 : static_cast<int>(site_of(party.stamp));
  return "{\"notes\":" + operation.notes + field("site", site) + triple("block", block) +
         triple("thread", thread) + field("threads", party.threads) + '}';
}

std::string to_json(const Location& location) {
  const Object& object = location.object;
  return "{\"kind\":" + std::to_string(static_cast<int>(object.kind)) + field("address", location.address) +
         field("offset", static_cast<std::intptr_t>(location.address - object.range.begin)) +
         field("size", object.range.end - object.range.begin) + field("variable", object.variable) +
         field("parameter", object.parameter) + '}';
}

}  // namespace

void report(const Finding& finding, const std::function<Location()>& locate) {
  const auto kernel = [](const Party& party) { return party.operation ? party.operation->identity : 0; };
  const Log::Key key{finding.kind,          finding.cause,
                     kernel(finding.party), site_of(finding.party.stamp),
                     kernel(finding.other), site_of(finding.other.stamp)};
  const std::lock_guard lock(log().mutex);
  if (const auto known = log().indices.find(key); known != log().indices.end()) {
    ++log().entries[known->second].count;
    return;
  }
  std::string json = std::string("{\"kind\":\"") + finding.kind + "\",\"cause\":\"" + finding.cause +
                     "\",\"parties\":[" + to_json(finding.party);
  if (finding.other.operation) json += ',' + to_json(finding.other);
  for (const Party& party : finding.more) json += ',' + to_json(party);
  json += "],\"location\":" + (locate ? to_json(locate()) : "null");
  log().entries.push_back({std::move(json), 1});
  log().indices[key] = log().entries.size() - 1;
  findings_wait = true;
}

std::string take_findings() {
  const std::lock_guard lock(log().mutex);
  std::string json;
  for (const Log::Entry& entry : log().entries)
    json += (json.empty() ? "" : ",") + entry.json + field("count", entry.count) + '}';
  log().entries.clear();
  log().indices.clear();
  findings_wait = false;
  return '[' + json + ']';
}

void start(const Options& options) {
  const std::lock_guard lock(log().mutex);
  log().options = options;
  switched_on = true;
}

void stop() {
  switched_on = false;
  forget_allocations();
  forget_operations();
  forget_streams();
}

Options options() {
  const std::lock_guard lock(log().mutex);
  return log().options;
}

}  // namespace cuore::check
