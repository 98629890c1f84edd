// A shared file is a section of the page file. Its name is in the session's own namespace, and the default
// access list lets only the same user open it.
#include "os/shared_file.h"

#include <algorithm>
#include <cstdio>
#include <random>
#include <system_error>
#include <thread>

#include "os/memory.h"
#include "os/windows/system.h"

namespace cuore::os {
namespace {

void* map_view(int file, std::size_t size, void* address) {
  return MapViewOfFileEx(LongToHandle(file), FILE_MAP_READ | FILE_MAP_WRITE, 0, 0, size, address);
}

std::errc portable(DWORD error) {
  switch (error) {
    case ERROR_NOT_ENOUGH_MEMORY:
    case ERROR_OUTOFMEMORY:
    case ERROR_COMMITMENT_LIMIT:
    case ERROR_NO_SYSTEM_RESOURCES:
      return std::errc::not_enough_memory;
    case ERROR_DISK_FULL:
      return std::errc::no_space_on_device;
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
      return std::errc::no_such_file_or_directory;
    case ERROR_ACCESS_DENIED:
    case ERROR_SHARING_VIOLATION:
      return std::errc::permission_denied;
    case ERROR_INVALID_HANDLE:
      return std::errc::bad_file_descriptor;
    case ERROR_INVALID_ADDRESS:
    case ERROR_INVALID_PARAMETER:
      return std::errc::invalid_argument;
    default:
      return std::errc::io_error;
  }
}

}  // namespace

void throw_last_error() { throw std::system_error(std::make_error_code(portable(GetLastError()))); }

int create_shared_file(std::size_t size) {
  std::random_device random;
  char name[48];
  std::snprintf(name, sizeof name, "Local\\cuore-%08x%08x%08x%08x", random(), random(), random(), random());
  const HANDLE section = CreateFileMappingA(INVALID_HANDLE_VALUE, nullptr, PAGE_READWRITE | SEC_RESERVE,
                                            static_cast<DWORD>(size >> 32), static_cast<DWORD>(size), name);
  if (!section) throw_last_error();
  return HandleToLong(section);
}

void close_shared_file(int file) { CloseHandle(LongToHandle(file)); }

void* map_shared_file(int file, std::size_t size) {
  void* const memory = map_view(file, size, nullptr);
  if (!memory) throw_last_error();
  return memory;
}

void unmap_shared_file(void* memory, std::size_t) { UnmapViewOfFile(memory); }

void map_over_reserved(Range range, int file) {
  const std::size_t size = range.end - range.begin;
  release(range);
  void* const view = map_view(file, size, pointer(range.begin));
  if (view && commit(view, size)) return protect(range, Protection::None);
  const std::errc error = portable(GetLastError());
  if (view) UnmapViewOfFile(view);
  reserve_at(range.begin, size);
  throw std::system_error(std::make_error_code(error));
}

void unmap_to_reserved(Range range) {
  if (!UnmapViewOfFile(pointer(range.begin)) || !reserve_at(range.begin, range.end - range.begin))
    throw_last_error();
}

// A view cannot take the place of the heap's pages. Only the stand-in C libraries ask for it.
int move_into_shared_file(Range) {
  throw std::system_error(std::make_error_code(std::errc::function_not_supported));
}
bool make_private(Range) { return true; }

// WaitOnAddress does not reach other processes, so this polls. Sleep would last a whole tick of 15 ms.
void wait_for_change(std::atomic<std::uint32_t>& word, std::uint32_t seen, std::chrono::nanoseconds timeout) {
  using namespace std::chrono_literals;
  constexpr DWORD kHighResolution = 2;
  for (int spin = 0; spin < 100; ++spin, std::this_thread::yield())
    if (word != seen) return;
  const OwnedHandle timer(CreateWaitableTimerExW(nullptr, nullptr, kHighResolution, TIMER_ALL_ACCESS));
  LARGE_INTEGER due;
  due.QuadPart = -1 - std::min<std::chrono::nanoseconds>(timeout, 500us).count() / 100;
  if (timer && SetWaitableTimer(timer.get(), &due, 0, nullptr, nullptr, FALSE))
    WaitForSingleObject(timer.get(), INFINITE);
  else
    Sleep(1);
}

void announce_change(std::atomic<std::uint32_t>&) {}

}  // namespace cuore::os
