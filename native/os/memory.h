// Pages and addresses, as the system gives them. All of it is thread-safe.
#pragma once

#include <cstddef>
#include <cstdint>

#include "range.h"

namespace cuore::os {

enum class Protection { None = 0, Read = 1, ReadWrite = 3 };  // as CUmemAccess_flags

inline void* pointer(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

std::size_t page_size();

// From the C heap, or null. An alignment beyond a page is kept only where huge pages would gain by it.
void* allocate_aligned(std::size_t size, std::size_t alignment);
void free_aligned(void* memory);
void prefer_huge_pages(void* memory, std::size_t size);

// Zeroed pages with an inaccessible one on either side, or null. They may be touched once they are committed.
std::byte* map_guarded(std::size_t size);
void unmap_guarded(std::byte* memory, std::size_t size);
// Windows counts committed pages against its page file, touched or not. Linux has no such step.
[[nodiscard]] bool commit(void* memory, std::size_t size);

// Zeroed pages at exactly those addresses, unless they are taken.
bool map_at(Range range);
void unmap(Range range);

// Addresses with no access. Both give 0 if there are none. The second leaves `room` bytes free after them.
std::uintptr_t reserve_at(std::uintptr_t address, std::size_t size);
std::uintptr_t reserve_anywhere(std::size_t size, std::size_t alignment, std::size_t room);
void release(Range reserved);
// Throws std::system_error.
void protect(Range range, Protection protection);

// Whether `address` lies in any memory of this process.
bool is_mapped(std::uintptr_t address);

// How much more this process may touch.
std::size_t available_bytes();
// How much of `memory` is granted, and not yet subtracted from `available_bytes`.
std::size_t uncounted_bytes(Range memory);

}  // namespace cuore::os
