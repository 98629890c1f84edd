#include "os/process.h"

#include <signal.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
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

}  // namespace cuore
