#include "os/process.h"

#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

namespace cuore {
namespace {

std::atomic<unsigned> interrupts = 0;
std::atomic<void (*)(int)> next_handler = nullptr;

void count_interrupt(int signal) {
  ++interrupts;
  next_handler.load()(signal);
}

constexpr unsigned kPidBits = 22;

// A process's ID with its start time, since IDs are used again. 0 if it has ended, even if it is not yet
// reaped.
std::uint64_t identify(std::uint64_t pid) {
  char text[1024];
  std::snprintf(text, sizeof text, "/proc/%u/stat", static_cast<unsigned>(pid));
  std::FILE* const stat = std::fopen(text, "re");
  if (!stat) return errno == ENOENT || errno == ESRCH ? 0 : pid;
  text[std::fread(text, 1, sizeof text - 1, stat)] = '\0';
  std::fclose(stat);
  const char* const after_name = std::strrchr(text, ')');
  char state = 0;
  unsigned long long started = 0;
  if (!after_name ||
      std::sscanf(after_name,
                  ") %c %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %llu", &state,
                  &started) != 2)
    return 0;
  return state == 'Z' || state == 'X' ? 0 : pid | started << kPidBits;
}

}  // namespace

void watch_interrupts() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const auto present = action.sa_handler;
  if (action.sa_flags & SA_SIGINFO || present == SIG_IGN || present == SIG_DFL || present == count_interrupt)
    return;
  // A handler other than the first may have been put in front of ours, and would then be called in a circle.
  if (next_handler && next_handler != present) return;
  next_handler = present;
  action.sa_handler = count_interrupt;
  sigaction(SIGINT, &action, nullptr);
}

unsigned interrupt_count() { return interrupts; }

// glibc lets an exit handler call `exit`: the remaining handlers run, and the last status given holds.
void fail_at_exit() {
  static std::once_flag once;
  std::call_once(once, [] {
    on_exit(
        [](int status, void*) {
          if (status == 0) std::exit(EXIT_FAILURE);
        },
        nullptr);
  });
}

void end_process_after(double seconds) {
  std::thread([seconds] {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    signal(SIGINT, SIG_DFL);
    kill(getpid(), SIGINT);
  }).detach();
}

unsigned os::process_id() { return static_cast<unsigned>(getpid()); }

// Where a start time could not be read, the ID alone decides.
bool os::is_alive(std::uint64_t process) {
  const std::uint64_t pid = process % (1 << kPidBits), found = identify(pid);
  return found == process || (found && (found == pid || process == pid));
}

std::uint64_t os::this_process() {
  static std::atomic<std::uint64_t> known = 0;
  const auto pid = static_cast<std::uint64_t>(getpid());
  if (known % (1 << kPidBits) != pid) known = std::max(identify(pid), pid);
  return known;
}

std::string os::environment_variable(const char* name) {
  const char* const value = std::getenv(name);
  return value ? value : "";
}

}  // namespace cuore
