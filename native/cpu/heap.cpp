#include "cpu/heap.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "check/check.h"
#include "cpu/host_memory.h"

namespace cuore::cpu {
namespace {

constexpr std::size_t kAlignment = 256, kHugePage = 2 << 20;

}  // namespace

Address Heap::allocate(std::size_t size) {
  if (size > capacity_) return 0;
  const bool huge = size >= 2 * kHugePage;
  // Kernels that load whole vectors may read up to the next multiple of the alignment, as they can on a GPU.
  const std::size_t padded = (size + kAlignment - 1) / kAlignment * kAlignment;
  void* memory = nullptr;
  if ((used_ += size) > capacity_ || posix_memalign(&memory, huge ? kHugePage : kAlignment, padded) != 0) {
    used_ -= size;
    return 0;
  }
  const auto address = reinterpret_cast<Address>(memory);
  if (!promise_memory({address, address + size})) {
    std::free(memory);
    used_ -= size;
    return 0;
  }
  if (huge) madvise(memory, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  remember_memory({address, address + size});
  if (check::is_on()) check::note_allocation({address, address + size});
  return address;
}

void Heap::free(Range memory) {
  forget_memory(memory);
  withdraw_promise(memory);
  const auto release = [memory] { std::free(reinterpret_cast<void*>(memory.begin)); };
  if (check::is_on())
    check::note_free(memory, release);
  else
    release();
  used_ -= memory.end - memory.begin;
}

bool is_mapped(Address address) {
  static const auto page = static_cast<Address>(sysconf(_SC_PAGESIZE));
  unsigned char resident;
  return mincore(reinterpret_cast<void*>(address / page * page), 1, &resident) == 0;
}

}  // namespace cuore::cpu
