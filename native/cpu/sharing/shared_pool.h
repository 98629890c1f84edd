// Memory of the CPU device that other processes can map. All of it is thread-safe.
#pragma once

#include "device.h"

namespace cuore::cpu {

// Maps all of a shared file as a pool. Its handle is its first address, so a block's offset in the file is
// the block's address less the handle. As on a GPU, such a pool keeps its pages until it ends. Throws
// std::system_error.
Handle open_shared_pool(int file, std::size_t size);
// The pool ends with its last block.
void close_shared_pool(Handle pool);

// 0 if the pool has no room. `size` is a multiple of the heap's alignment.
Address take_from_pool(Handle pool, std::size_t size);

// Moves whole pages of the C heap into a shared file, where they keep their address and contents. Nothing may
// be writing to them. Returns the file, which lasts until `release_shared`. Throws std::system_error.
int share_pages(Range pages);

// Gives a block back to its pool and returns true, or else makes sure that it is private again, for the C
// heap.
bool release_shared(Address block);

}  // namespace cuore::cpu
