// The process's own life: noticing Ctrl-C, and how the process ends.
#pragma once

#include <cstdint>
#include <string>

namespace cuore {

// Puts a counter in front of the present handler of SIGINT, which still runs. It does nothing where the
// signal is ignored or ends the process. Call it again to get back in front of a handler that was set anew.
void watch_interrupts();
// How many times SIGINT has come while it was watched.
unsigned interrupt_count();

// Turns an exit status of 0 into 1. Every exit handler still runs, and buffered output is still written.
void fail_at_exit();
// Ends the process as Ctrl-C would, if it is still there after `seconds`.
void end_process_after(double seconds);

namespace os {

unsigned process_id();
// The ID with the start time, since IDs are used again.
std::uint64_t this_process();
bool is_alive(std::uint64_t process);

// Empty if it is not set.
std::string environment_variable(const char* name);

}  // namespace os
}  // namespace cuore
