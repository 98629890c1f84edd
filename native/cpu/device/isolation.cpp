#include "cpu/device/isolation.h"

#include <atomic>

#include "os/memory.h"

namespace cuore::cpu {
namespace {

// Below where Linux puts executables and mappings, and above AddressSanitizer's shadow memory.
constexpr Address kFirst = Address{0x20} << 40, kSpan = Address{0x10} << 40;
// A GPU maps memory in large pages, so a load a little outside an allocation does not fault there. This is
// also a multiple of every page size.
constexpr std::size_t kMargin = 64 << 10;

std::atomic<bool> is_on = false;
std::atomic<Address> taken = 0;

constexpr std::size_t round_up(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }
constexpr std::size_t mapped_size(std::size_t size) { return round_up(size, kMargin) + 2 * kMargin; }

}  // namespace

void isolate_allocations() { is_on = true; }

void* map_isolated(std::size_t size, std::size_t alignment) {
  if (!is_on) return nullptr;
  const std::size_t length = mapped_size(size), slack = alignment > kMargin ? alignment : 0;
  const Address offset = taken.fetch_add(length + slack) % kSpan;
  if (offset + length + slack > kSpan) return nullptr;
  const Address address = round_up(kFirst + offset + kMargin, alignment);
  const Address first = address - kMargin;
  return os::map_at({first, first + length}) ? reinterpret_cast<void*>(address) : nullptr;
}

void unmap_isolated(Range memory) {
  const Address first = memory.begin - kMargin;
  os::unmap({first, first + mapped_size(memory.end - memory.begin)});
}

bool is_isolated_address(Address address) { return is_on && address - kFirst < kSpan; }

}  // namespace cuore::cpu
