// Memory that has a descriptor and no path, so that it can be mapped twice or handed to another process.
#pragma once

#include <cstddef>

namespace cuore::cpu {

// The caller owns the descriptor. The size is sealed, so no peer can cut the pages from under a mapping, and
// the name is random, so that it identifies the file. Throws std::system_error.
int create_shared_file(std::size_t size);

// Throws the std::system_error for `errno`.
[[noreturn]] void throw_errno();

}  // namespace cuore::cpu
