// Memory that has no path, so that it can be mapped twice or handed to another process. A `file` is a
// descriptor, or on Windows a section's handle, which also fits an int. Failures are std::system_error.
#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "range.h"

namespace cuore::os {

// The caller owns the file. The size is sealed, so no peer can cut the pages from under a mapping, and the
// name is random, so that it identifies the file.
int create_shared_file(std::size_t size);
void close_shared_file(int file);

// All of a file, for reading and writing. Its pages may be touched once they are committed.
void* map_shared_file(int file, std::size_t size);
void unmap_shared_file(void* memory, std::size_t size);

// Puts all of a file in the place of reserved addresses, with no access; and reserves them again.
void map_over_reserved(Range range, int file);
void unmap_to_reserved(Range range);

// Moves whole pages of the C heap into a new file, where they keep their address and contents.
int move_into_shared_file(Range pages);
// Undoes that, but for the contents. False if the pages are still shared.
bool make_private(Range pages);

// For a word in a shared file. The wait ends when the word is no longer `seen`, and may end sooner.
void wait_for_change(std::atomic<std::uint32_t>& word, std::uint32_t seen, std::chrono::nanoseconds timeout);
void announce_change(std::atomic<std::uint32_t>& word);

// Throws the std::system_error for this thread's last failed call of the system.
[[noreturn]] void throw_last_error();

}  // namespace cuore::os
