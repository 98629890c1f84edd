#include "cpu/sharing/shared_pool.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <unordered_map>

#include "os/memory.h"
#include "os/shared_file.h"

namespace cuore::cpu {
namespace {

// First fit, which keeps the pages that have been touched few.
struct SharedPool {
  std::size_t size;
  std::map<Address, std::size_t> gaps;
  std::unordered_map<Address, std::size_t> blocks{};
  bool is_closed = false;

  Address take(std::size_t bytes) {
    const auto gap = std::ranges::find_if(gaps, [&](const auto& each) { return each.second >= bytes; });
    if (gap == gaps.end() || !os::commit(os::pointer(gap->first), bytes)) return 0;
    const auto [address, room] = *gap;
    gaps.erase(gap);
    if (room > bytes) gaps[address + bytes] = room - bytes;
    blocks[address] = bytes;
    return address;
  }

  void give_back(Address block) {
    const auto gap = gaps.emplace(block, blocks.extract(block).mapped()).first;
    join_next(gap);
    if (gap != gaps.begin()) join_next(std::prev(gap));
  }

 private:
  void join_next(decltype(gaps)::iterator gap) {
    if (const auto next = gaps.extract(gap->first + gap->second)) gap->second += next.mapped();
  }
};

struct SharedPages {
  std::size_t size;
  int file;
};

struct Registry {
  std::mutex mutex;
  std::map<Handle, SharedPool> pools;
  std::unordered_map<Address, SharedPages> pages;

  void end_if_unused(decltype(pools)::iterator pool) {
    if (!pool->second.is_closed || !pool->second.blocks.empty()) return;
    os::unmap_shared_file(os::pointer(pool->first), pool->second.size);
    pools.erase(pool);
  }
};

// Null until something is shared, and then never destroyed: buffers are still freed while the process exits.
std::atomic<Registry*> the_registry = nullptr;

Registry& registry() {
  static Registry* const instance = the_registry = new Registry;
  return *instance;
}

}  // namespace

Handle open_shared_pool(int file, std::size_t size) {
  const auto pool = reinterpret_cast<Handle>(os::map_shared_file(file, size));
  const std::lock_guard lock(registry().mutex);
  registry().pools.emplace(pool, SharedPool{size, {{pool, size}}});
  return pool;
}

void close_shared_pool(Handle handle) {
  const std::lock_guard lock(registry().mutex);
  const auto pool = registry().pools.find(handle);
  if (pool == registry().pools.end()) return;
  pool->second.is_closed = true;
  registry().end_if_unused(pool);
}

Address take_from_pool(Handle handle, std::size_t size) {
  const std::lock_guard lock(registry().mutex);
  const auto pool = registry().pools.find(handle);
  return pool == registry().pools.end() ? 0 : pool->second.take(size);
}

int share_pages(Range pages) {
  const std::lock_guard lock(registry().mutex);
  if (const auto known = registry().pages.find(pages.begin); known != registry().pages.end())
    return known->second.file;
  const int file = os::move_into_shared_file(pages);
  registry().pages[pages.begin] = {pages.end - pages.begin, file};
  return file;
}

bool release_shared(Address block) {
  Registry* const all = the_registry.load(std::memory_order_acquire);
  if (!all) [[likely]]
    return false;
  const std::lock_guard lock(all->mutex);
  if (const auto pages = all->pages.extract(block)) {
    os::close_shared_file(pages.mapped().file);
    // Should this fail, the pages are kept from the C heap, whose contents a peer must never see.
    return !os::make_private({block, block + pages.mapped().size});
  }
  auto pool = all->pools.upper_bound(block);
  if (pool == all->pools.begin() || !(--pool)->second.blocks.contains(block)) return false;
  pool->second.give_back(block);
  all->end_if_unused(pool);
  return true;
}

}  // namespace cuore::cpu
