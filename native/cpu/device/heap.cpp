#include "cpu/device/heap.h"
#include "cpu/executor/executor.h"

#include "cpu/device/isolation.h"
#include "cpu/sharing/shared_pool.h"
#include "os/host_memory.h"
#include "os/memory.h"
#include "observer.h"

namespace cuore::cpu {
namespace {

constexpr std::size_t kAlignment = 256, kHugePage = 2 << 20;
const auto kPage = os::page_size();

Address take_block(std::size_t size, Handle pool) {
  // Kernels that load whole vectors may read up to the next multiple of the alignment, as they can on a GPU.
  const std::size_t unit = pool ? kAlignment : kPage, padded = (size + unit - 1) / unit * unit;
  if (pool > kHeapPool) return take_from_pool(pool, padded);
  const bool huge = size >= 2 * kHugePage;
  const std::size_t alignment = huge ? kHugePage : unit;
  void* memory = map_isolated(padded, alignment);
  if (!memory) memory = os::allocate_aligned(padded, alignment);
  if (memory && huge) os::prefer_huge_pages(memory, size / kHugePage * kHugePage);
  return reinterpret_cast<Address>(memory);
}

void release_block(Range memory) {
  if (release_shared(memory.begin)) return;
  is_isolated_address(memory.begin) ? unmap_isolated(memory)
                                    : os::free_aligned(reinterpret_cast<void*>(memory.begin));
}

}  // namespace

Address Heap::allocate(std::size_t size, Handle pool) {
  if (size > capacity_) return 0;
  const Address address = (used_ += size) > capacity_ ? 0 : take_block(size, pool);
  if (!address || !promise_memory({address, address + size})) {
    if (address) release_block({address, address + size});
    used_ -= size;
    return 0;
  }
  remember_memory({address, address + size});
  if (Observer* const observer = active_observer()) observer->allocated({address, address + size});
  return address;
}

void Heap::free(Range memory) {
  forget_memory(memory);
  withdraw_promise(memory);
  const auto release = [memory] { release_block(memory); };
  if (Observer* const observer = active_observer())
    observer->freed(memory, release);
  else
    release();
  used_ -= memory.end - memory.begin;
}

}  // namespace cuore::cpu
