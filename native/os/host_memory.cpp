#include "os/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace cuore::cpu {
namespace {

// The system is asked once for each this many bytes, and as much is left free for those in between.
constexpr std::size_t kStep = 64 << 20;
constexpr std::size_t kSmallestPromise = 1 << 20;

// The number after `key` in a file of such pairs or, with no key, the file's first word.
std::optional<std::size_t> read_number(const std::string& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

struct ControlGroup {
  std::string limit, usage, statistics, reclaimable;
};

// This process's control groups and their ancestors, of either version, that have a limit.
std::vector<ControlGroup> find_limited_groups() {
  std::vector<ControlGroup> groups;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    const bool unified = line.starts_with("0::/");
    if (!unified && line.find(":memory:/") == line.npos) continue;
    for (std::string path = line.substr(line.find('/')) + "/"; !path.empty();) {
      path.resize(path.rfind('/'));
      const std::string stem = (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory") + path + "/memory.";
      ControlGroup group = unified
                               ? ControlGroup{stem + "max", stem + "current", stem + "stat", "inactive_file"}
                               : ControlGroup{stem + "limit_in_bytes", stem + "usage_in_bytes", stem + "stat",
                                              "total_inactive_file"};
      if (read_number(group.limit).value_or(SIZE_MAX) < SIZE_MAX / 4) groups.push_back(std::move(group));
    }
  }
  return groups;
}

std::size_t less(std::size_t amount, std::size_t taken) { return amount - std::min(amount, taken); }

std::size_t spare_bytes() {
  static const auto& groups = *new std::vector(find_limited_groups());
  std::size_t spare = read_number("/proc/meminfo", "MemAvailable:").value_or(SIZE_MAX / 1024) * 1024;
  for (const ControlGroup& group : groups) {
    const std::size_t used = less(read_number(group.usage).value_or(0),
                                  read_number(group.statistics, group.reclaimable).value_or(0));
    spare = std::min(spare, less(read_number(group.limit).value_or(SIZE_MAX), used));
  }
  return less(spare, kStep);
}

std::size_t untouched_bytes(Range memory) {
  const auto page = static_cast<Address>(sysconf(_SC_PAGESIZE));
  std::array<unsigned char, 4096> resident;
  std::size_t untouched = 0;
  for (Address at = memory.begin / page * page; at < memory.end; at += resident.size() * page) {
    const std::size_t pages = std::min<std::size_t>(resident.size(), (memory.end - at + page - 1) / page);
    if (mincore(reinterpret_cast<void*>(at), pages * page, resident.data()) != 0) continue;
    for (std::size_t index = 0; index < pages; ++index) untouched += resident[index] & 1 ? 0 : page;
  }
  return untouched;
}

std::atomic<std::size_t> unasked_bytes = 0;

// Whether it is time to ask the system. After a refusal it stays so.
bool is_due(std::size_t bytes) { return (unasked_bytes += bytes) >= kStep; }

bool verdict(bool fits) {
  unasked_bytes = fits ? 0 : kStep;
  return fits;
}

struct Promises {
  std::mutex mutex;
  std::map<Address, Address> ends;

  // Never destroyed: memory is still freed while the process exits.
  static Promises& instance() {
    static Promises* const promises = new Promises;
    return *promises;
  }

  bool leave_room_for(std::size_t bytes) const {
    const std::size_t spare = spare_bytes();
    std::size_t promised = 0, untouched = 0;
    for (const auto& [begin, end] : ends) promised += end - begin;
    if (bytes <= less(spare, promised)) return true;
    for (const auto& [begin, end] : ends) untouched += untouched_bytes({begin, end});
    return bytes <= less(spare, untouched);
  }
};

}  // namespace

bool host_can_spare(std::size_t bytes) { return !is_due(bytes) || verdict(bytes <= spare_bytes()); }

bool promise_memory(Range memory) {
  const std::size_t bytes = memory.end - memory.begin;
  if (bytes < kSmallestPromise) return host_can_spare(bytes);
  Promises& promises = Promises::instance();
  const std::lock_guard lock(promises.mutex);
  if (is_due(bytes) && !verdict(promises.leave_room_for(bytes))) return false;
  promises.ends[memory.begin] = memory.end;
  return true;
}

void withdraw_promise(Range memory) {
  if (memory.end - memory.begin < kSmallestPromise) return;
  Promises& promises = Promises::instance();
  const std::lock_guard lock(promises.mutex);
  promises.ends.erase(memory.begin);
}

}  // namespace cuore::cpu
