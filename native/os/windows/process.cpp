#include "os/process.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "os/windows/system.h"

namespace cuore {
namespace {

using Handler = void (*)(int);

constexpr char kPythonsLibrary[] = "ucrtbase";

std::atomic<unsigned> interrupts = 0;
std::atomic<Handler> next_handler = nullptr;

// Python's C library turns Ctrl-C into SIGINT, and need not be the one that we are linked with.
Handler set_interrupt_handler(Handler handler) {
  static const auto set = os::find_function<Handler(int, Handler)>(kPythonsLibrary, "signal");
  return set ? set(SIGINT, handler) : SIG_DFL;
}

// A handler is removed when it runs, and Python's puts only itself back.
void count_interrupt(int signal) {
  ++interrupts;
  next_handler.load()(signal);
  watch_interrupts();
}

// The low half of a start time is in units of 100 ns, which is enough to tell two owners of an ID apart.
std::uint64_t identify(HANDLE process, DWORD id) {
  FILETIME started{}, unused;
  GetProcessTimes(process, &started, &unused, &unused, &unused);
  return std::uint64_t{started.dwLowDateTime} << 32 | id;
}

}  // namespace

void watch_interrupts() {
  const Handler present = set_interrupt_handler(SIG_GET);
  if (present == SIG_IGN || present == SIG_DFL || present == count_interrupt) return;
  // A handler other than the first may have been put in front of ours, and would then be called in a circle.
  if (next_handler && next_handler != present) return;
  next_handler = present;
  set_interrupt_handler(count_interrupt);
}

unsigned interrupt_count() { return interrupts; }

// A library's exit handlers run as it is unloaded, which is after the program's own. They are not given the
// status, so one that the system does not tell is taken for 0.
void fail_at_exit() {
  static std::once_flag once;
  std::call_once(once, [] {
    std::atexit([] {
      DWORD status = 0;
      GetExitCodeProcess(GetCurrentProcess(), &status);
      if (status != 0 && status != STILL_ACTIVE) return;
      if (const auto flush = os::find_function<int()>(kPythonsLibrary, "_flushall")) flush();
      TerminateProcess(GetCurrentProcess(), EXIT_FAILURE);
    });
  });
}

void end_process_after(double seconds) {
  std::thread([seconds] {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    TerminateProcess(GetCurrentProcess(), STATUS_CONTROL_C_EXIT);
  }).detach();
}

unsigned os::process_id() { return GetCurrentProcessId(); }

std::uint64_t os::this_process() {
  static const std::uint64_t known = identify(GetCurrentProcess(), GetCurrentProcessId());
  return known;
}

bool os::is_alive(std::uint64_t process) {
  const auto id = static_cast<DWORD>(process);
  const OwnedHandle opened(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION | SYNCHRONIZE, FALSE, id));
  if (!opened) return GetLastError() == ERROR_ACCESS_DENIED;
  return WaitForSingleObject(opened.get(), 0) == WAIT_TIMEOUT && identify(opened.get(), id) == process;
}

// `getenv` would read our C library's copy, which Python does not update.
std::string os::environment_variable(const char* name) {
  std::string value(GetEnvironmentVariableA(name, nullptr, 0), '\0');
  const DWORD size = GetEnvironmentVariableA(name, value.data(), static_cast<DWORD>(value.size()));
  value.resize(size < value.size() ? size : 0);
  return value;
}

}  // namespace cuore
