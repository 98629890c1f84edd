#include "check/happens_before/pinned_sources.h"

#include "check/reporting/findings.h"

namespace cuore::check {
namespace {

std::size_t hash_of(Range part) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(part.begin), part.end - part.begin});
}

Operation host_side(const char* name) {
  Operation operation;
  operation.is_transfer = true;
  operation.notes = name;
  operation.identity = std::hash<std::string_view>()(name);
  return operation;
}

}  // namespace

void PinnedSources::add(Range memory) {
  const std::lock_guard lock(mutex_);
  pinned_[memory.begin] = memory.end;
}

void PinnedSources::remove(Range memory) {
  const std::lock_guard lock(mutex_);
  if (pinned_.erase(memory.begin) == 0) return;
  std::erase_if(copies_, [&](const Copy& copy) {
    return copy.source.begin >= memory.begin && copy.source.begin < memory.end;
  });
}

void PinnedSources::clear() {
  const std::lock_guard lock(mutex_);
  pinned_.clear();
  copies_.clear();
  host_code_.clear();
}

void PinnedSources::copy_enqueued(StreamId stream, Range source) {
  const std::lock_guard lock(mutex_);
  const auto after = pinned_.upper_bound(source.begin);
  if (!host_code_.empty() || after == pinned_.begin() || std::prev(after)->second < source.end) return;
  Copy& copy = copies_.emplace_back(Copy{order_.enqueued(stream), source, mark_history(), {}});
  for_each_page(source, [&](Range part) { copy.hashes.push_back(hash_of(part)); });
}

void PinnedSources::host_code_enqueued(StreamId stream) {
  const std::lock_guard lock(mutex_);
  copies_.clear();
  host_code_[stream.serial] = order_.enqueued(stream);
}

void PinnedSources::host_waited() {
  const std::lock_guard lock(mutex_);
  std::erase_if(host_code_, [&](const auto& entry) { return order_.has_host_waited(entry.second); });
  std::erase_if(copies_, [&](const Copy& copy) {
    if (!order_.has_host_waited(copy.position)) return false;
    compare(copy);
    return true;
  });
}

void PinnedSources::compare(const Copy& copy) {
  static const Operation &host = *new Operation(host_side("host")),
                         &transfer = *new Operation(host_side("copy"));
  auto hash = copy.hashes.begin();
  bool is_reported = false;
  for_each_page(copy.source, [&](Range part) {
    if (is_reported || *hash++ == hash_of(part) || may_be_written_since(copy.enqueued, part)) return;
    is_reported = true;
    report({"race", "host", {&host, epoch_of(0, 0, 0)}, {&transfer, epoch_of(0, 0, 1)}},
           [&] { return locate_allocation(part.begin); });
  });
}

}  // namespace cuore::check
