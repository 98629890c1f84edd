// What std::thread leaves out.
#pragma once

#include <cstddef>

namespace cuore::os {

// How many processors this process may run on.
unsigned usable_cores();

// For debuggers and profilers. At most 15 characters.
void name_this_thread(const char* name);

// Runs `function` on a new thread with that much stack, and waits for it. Gives 0, or an `errno` value.
int run_on_new_thread(std::size_t stack_bytes, void* (*function)(void*), void* argument);

// As pthread_atfork. Any may be null. Windows has no fork.
void at_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

}  // namespace cuore::os
