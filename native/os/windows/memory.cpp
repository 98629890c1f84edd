#include "os/memory.h"

#include <malloc.h>

#include <algorithm>

#include "os/mapping.h"
#include "os/shared_file.h"
#include "os/windows/system.h"

namespace cuore::os {
namespace {

using cpu::execution::round_up;

constexpr std::size_t kPage = 4096;
// A reservation cannot be split, or have a file put in it, without being given up for a moment. So they lie
// here, far from where Windows places anything of its own accord, and no other thread takes the addresses.
constexpr Range kRemote{std::uintptr_t{0x30} << 40, std::uintptr_t{0x50} << 40};

}  // namespace

std::size_t page_size() { return kPage; }

void* allocate_aligned(std::size_t size, std::size_t alignment) {
  return _aligned_malloc(size, std::min(alignment, kPage));
}

void free_aligned(void* memory) { _aligned_free(memory); }

// Large pages need a privilege that users lack.
void prefer_huge_pages(void*, std::size_t) {}

std::byte* map_guarded(std::size_t size) {
  void* const base = VirtualAlloc(nullptr, size + 2 * kPage, MEM_RESERVE, PAGE_NOACCESS);
  return base ? static_cast<std::byte*>(base) + kPage : nullptr;
}

void unmap_guarded(std::byte* memory, std::size_t) { VirtualFree(memory - kPage, 0, MEM_RELEASE); }

bool commit(void* memory, std::size_t size) {
  return size == 0 || VirtualAlloc(memory, size, MEM_COMMIT, PAGE_READWRITE);
}

bool map_at(Range range) {
  return VirtualAlloc(pointer(range.begin), range.end - range.begin, MEM_RESERVE | MEM_COMMIT,
                      PAGE_READWRITE);
}

void unmap(Range range) { VirtualFree(pointer(range.begin), 0, MEM_RELEASE); }

std::uintptr_t reserve_at(std::uintptr_t address, std::size_t size) {
  if (address < kRemote.begin || address >= kRemote.end || size > kRemote.end - address) return 0;
  return VirtualAlloc(pointer(address), size, MEM_RESERVE, PAGE_NOACCESS) ? address : 0;
}

// A gap is filled from its top, so the addresses just after a reservation are the last to be taken.
std::uintptr_t reserve_anywhere(std::size_t size, std::size_t alignment, std::size_t room) {
  const std::size_t total = size + alignment + room;
  for (std::uintptr_t at = kRemote.begin; at < kRemote.end;) {
    const MEMORY_BASIC_INFORMATION region = region_at(at);
    const std::uintptr_t end = std::min(end_of(region), kRemote.end);
    if (end <= at) break;
    if (region.State == MEM_FREE && end - at >= total)
      if (const auto reserved = reserve_at(round_up(end - total, alignment), size)) return reserved;
    at = end;
  }
  SetLastError(ERROR_NOT_ENOUGH_MEMORY);
  return 0;
}

// Windows releases only whole reservations, so what lies outside the range is reserved again.
void release(Range reserved) {
  for (std::uintptr_t at = reserved.begin; at < reserved.end;) {
    const MEMORY_BASIC_INFORMATION region = region_at(at);
    const Range whole{reinterpret_cast<std::uintptr_t>(region.AllocationBase), end_of(region)};
    if (region.State == MEM_RESERVE && VirtualFree(region.AllocationBase, 0, MEM_RELEASE)) {
      if (whole.begin < reserved.begin) reserve_at(whole.begin, reserved.begin - whole.begin);
      if (whole.end > reserved.end) reserve_at(reserved.end, whole.end - reserved.end);
    }
    at = std::max(whole.end, at + kPage);
  }
}

void protect(Range range, Protection protection) {
  const DWORD wanted = protection == Protection::None   ? PAGE_NOACCESS
                       : protection == Protection::Read ? PAGE_READONLY
                                                        : PAGE_READWRITE;
  DWORD before;
  if (!VirtualProtect(pointer(range.begin), range.end - range.begin, wanted, &before)) throw_last_error();
}

bool is_mapped(std::uintptr_t address) { return region_at(address).State & (MEM_COMMIT | MEM_RESERVE); }

std::size_t available_bytes() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  return GlobalMemoryStatusEx(&status) ? status.ullAvailPageFile : SIZE_MAX;
}

// Windows does not overcommit: a page counts as soon as it is granted.
std::size_t uncounted_bytes(Range) { return 0; }

}  // namespace cuore::os
