#include "os/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "os/shared_file.h"

namespace cuore::os {
namespace {

constexpr int kReserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

bool map_exactly(std::uintptr_t address, std::size_t size, int protection, int flags) {
  void* const base = mmap(pointer(address), size, protection, flags, -1, 0);
  if (base == pointer(address)) return true;
  if (base != MAP_FAILED) munmap(base, size);
  return false;
}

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

}  // namespace

std::size_t page_size() {
  static const auto size = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  return size;
}

void* allocate_aligned(std::size_t size, std::size_t alignment) {
  void* memory;
  return posix_memalign(&memory, alignment, size) == 0 ? memory : nullptr;
}

void free_aligned(void* memory) { std::free(memory); }

void prefer_huge_pages(void* memory, std::size_t size) { madvise(memory, size, MADV_HUGEPAGE); }

std::byte* map_guarded(std::size_t size) {
  void* const base = mmap(nullptr, size + 2 * page_size(), PROT_NONE, kReserved, -1, 0);
  if (base == MAP_FAILED) return nullptr;
  std::byte* const memory = static_cast<std::byte*>(base) + page_size();
  if (mprotect(memory, size, PROT_READ | PROT_WRITE) == 0) return memory;
  unmap_guarded(memory, size);
  return nullptr;
}

void unmap_guarded(std::byte* memory, std::size_t size) {
  munmap(memory - page_size(), size + 2 * page_size());
}

bool commit(void*, std::size_t) { return true; }

bool map_at(Range range) {
  return map_exactly(range.begin, range.end - range.begin, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS);
}

void unmap(Range range) { munmap(pointer(range.begin), range.end - range.begin); }

std::uintptr_t reserve_at(std::uintptr_t address, std::size_t size) {
  return map_exactly(address, size, PROT_NONE, kReserved) ? address : 0;
}

// Linux fills a gap from its top, so the addresses just after a reservation are the last to be taken.
std::uintptr_t reserve_anywhere(std::size_t size, std::size_t alignment, std::size_t room) {
  const std::size_t total = size + alignment + room;
  void* const base = total < size ? MAP_FAILED : mmap(nullptr, total, PROT_NONE, kReserved, -1, 0);
  if (base == MAP_FAILED) return 0;
  const auto first = reinterpret_cast<std::uintptr_t>(base),
             begin = (first + alignment - 1) / alignment * alignment;
  if (begin != first) munmap(base, begin - first);
  munmap(pointer(begin + size), first + total - begin - size);
  return begin;
}

void release(Range reserved) { unmap(reserved); }

void protect(Range range, Protection protection) {
  static_assert(PROT_READ == static_cast<int>(Protection::Read) &&
                (PROT_READ | PROT_WRITE) == static_cast<int>(Protection::ReadWrite));
  if (mprotect(pointer(range.begin), range.end - range.begin, static_cast<int>(protection)) != 0)
    throw_last_error();
}

bool is_mapped(std::uintptr_t address) {
  unsigned char resident;
  return mincore(pointer(address / page_size() * page_size()), 1, &resident) == 0;
}

std::size_t available_bytes() {
  static const auto& groups = *new std::vector(find_limited_groups());
  std::size_t spare = read_number("/proc/meminfo", "MemAvailable:").value_or(SIZE_MAX / 1024) * 1024;
  for (const ControlGroup& group : groups) {
    const std::size_t used = less(read_number(group.usage).value_or(0),
                                  read_number(group.statistics, group.reclaimable).value_or(0));
    spare = std::min(spare, less(read_number(group.limit).value_or(SIZE_MAX), used));
  }
  return spare;
}

// A page counts once it has been touched.
std::size_t uncounted_bytes(Range memory) {
  const std::size_t page = page_size();
  std::array<unsigned char, 4096> resident;
  std::size_t untouched = 0;
  for (std::uintptr_t at = memory.begin / page * page; at < memory.end; at += resident.size() * page) {
    const std::size_t pages = std::min<std::size_t>(resident.size(), (memory.end - at + page - 1) / page);
    if (mincore(pointer(at), pages * page, resident.data()) != 0) continue;
    for (std::size_t index = 0; index < pages; ++index) untouched += resident[index] & 1 ? 0 : page;
  }
  return untouched;
}

}  // namespace cuore::os
