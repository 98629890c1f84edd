#include "check/reporting/findings.h"

#include <map>
#include <mutex>
#include <tuple>

#include "check/reporting/journal.h"

namespace cuore::check {
namespace {

struct Log {
  // A kind, a cause, and the kernel and site of each party.
  using Key =
      std::tuple<std::string_view, std::string_view, std::size_t, std::uint32_t, std::size_t, std::uint32_t>;

  std::mutex mutex;
  std::vector<Record> records;
  std::map<Key, std::size_t> indices;
  std::uint64_t dropped = 0;
};

Log& log() {
  static Log& instance = *new Log;
  return instance;
}

Record::Thread identify(const Party& party) {
  const Operation& operation = *party.operation;
  const std::uint32_t warp = warp_of(party.epoch) - operation.first_warp;
  std::uint32_t cluster = warp / operation.cluster_warps,
                rank = warp % operation.cluster_warps / operation.block_warps;
  std::uint32_t index = warp % operation.block_warps * cpu::kWarpSize + lane_of(party.epoch);
  Dim3 block, thread;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::uint32_t width = operation.cluster[axis], clusters = operation.grid[axis] / width;
    block[axis] = cluster % clusters * width + rank % width;
    thread[axis] = index % operation.block[axis];
    cluster /= clusters, rank /= width, index /= operation.block[axis];
  }
  const std::uint32_t site = site_of(party.epoch);
  return {operation.is_transfer,
          std::string(operation.notes),
          site == kLastSite ? std::nullopt : std::optional(site),
          block,
          thread,
          party.threads};
}

}  // namespace

void report(const Finding& finding, const std::function<Location()>& locate) {
  const auto kernel = [](const Party& party) { return party.operation ? party.operation->identity : 0; };
  const Log::Key key{finding.kind,          finding.cause,
                     kernel(finding.party), site_of(finding.party.epoch),
                     kernel(finding.other), site_of(finding.other.epoch)};
  const std::lock_guard lock(log().mutex);
  if (const auto known = log().indices.find(key); known != log().indices.end()) {
    ++log().records[known->second].count;
    return;
  }
  if (log().records.size() == kMostFindings) return void(++log().dropped);
  Record record{finding.kind, finding.cause, {identify(finding.party)}, {}};
  if (finding.other.operation) record.parties.push_back(identify(finding.other));
  for (const Party& party : finding.more) record.parties.push_back(identify(party));
  if (locate) record.location = locate();
  log_record(record);
  log().records.push_back(std::move(record));
  log().indices[key] = log().records.size() - 1;
  report_pending = true;
}

std::uint64_t take_dropped() {
  const std::lock_guard lock(log().mutex);
  return std::exchange(log().dropped, 0);
}

std::vector<Record> take_findings() {
  const std::lock_guard lock(log().mutex);
  log().indices.clear();
  report_pending = false;
  return std::exchange(log().records, {});
}

}  // namespace cuore::check
