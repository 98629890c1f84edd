#include "cpu/sharing/shared_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <system_error>
#include <unordered_map>

#include "cpu/sharing/address_space.h"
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
    if (gap == gaps.end()) return 0;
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
    munmap(pointer(pool->first), pool->second.size);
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
  void* const base = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  if (base == MAP_FAILED) throw_errno();
  madvise(base, size, MADV_DONTDUMP);  // A core dump would touch every page.
  const auto pool = reinterpret_cast<Handle>(base);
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
  const std::size_t size = pages.end - pages.begin;
  const int file = create_shared_file(size);
  void* const copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (copy != MAP_FAILED) std::memcpy(copy, pointer(pages.begin), size);
  if (copy == MAP_FAILED ||
      mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pointer(pages.begin)) == MAP_FAILED) {
    const std::system_error error(errno, std::generic_category());
    if (copy != MAP_FAILED) munmap(copy, size);
    close(file);
    throw error;
  }
  registry().pages[pages.begin] = {size, file};
  return file;
}

bool release_shared(Address block) {
  Registry* const all = the_registry.load(std::memory_order_acquire);
  if (!all) [[likely]]
    return false;
  const std::lock_guard lock(all->mutex);
  if (const auto pages = all->pages.extract(block)) {
    close(pages.mapped().file);
    // Should this fail, the pages are kept from the C heap, whose contents a peer must never see.
    return mmap(pointer(block), pages.mapped().size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED;
  }
  auto pool = all->pools.upper_bound(block);
  if (pool == all->pools.begin() || !(--pool)->second.blocks.contains(block)) return false;
  pool->second.give_back(block);
  all->end_if_unused(pool);
  return true;
}

}  // namespace cuore::cpu
