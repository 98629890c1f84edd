#include "os/shared_file.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstring>
#include <system_error>

#include "os/memory.h"

namespace cuore::os {
namespace {

bool map_over(Range range, int protection, int flags, int file) {
  return mmap(pointer(range.begin), range.end - range.begin, protection, flags | MAP_FIXED, file, 0) !=
         MAP_FAILED;
}

}  // namespace

void throw_last_error() { throw std::system_error(errno, std::generic_category()); }

int create_shared_file(std::size_t size) {
  unsigned long long random[2];
  if (getrandom(random, sizeof random, 0) != sizeof random) throw_last_error();
  char name[40];
  std::snprintf(name, sizeof name, "cuore-%016llx%016llx", random[0], random[1]);
  const int file = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (file < 0) throw_last_error();
  if (fchmod(file, S_IRUSR | S_IWUSR) != 0 || ftruncate(file, static_cast<off_t>(size)) != 0 ||
      fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    const std::system_error error(errno, std::generic_category());
    close(file);
    throw error;
  }
  return file;
}

void close_shared_file(int file) { close(file); }

void* map_shared_file(int file, std::size_t size) {
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
  if (memory == MAP_FAILED) throw_last_error();
  madvise(memory, size, MADV_DONTDUMP);  // A core dump would touch every page.
  return memory;
}

void unmap_shared_file(void* memory, std::size_t size) { munmap(memory, size); }

void map_over_reserved(Range range, int file) {
  if (!map_over(range, PROT_NONE, MAP_SHARED, file)) throw_last_error();
}

void unmap_to_reserved(Range range) {
  if (!map_over(range, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1)) throw_last_error();
}

int move_into_shared_file(Range pages) {
  const std::size_t size = pages.end - pages.begin;
  const int file = create_shared_file(size);
  void* const copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (copy != MAP_FAILED) std::memcpy(copy, pointer(pages.begin), size);
  if (copy == MAP_FAILED ||
      mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pointer(pages.begin)) == MAP_FAILED) {
    const std::system_error error(errno, std::generic_category());
    if (copy != MAP_FAILED) munmap(copy, size);
    close(file);
    throw error;
  }
  return file;
}

bool make_private(Range pages) {
  return map_over(pages, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

void wait_for_change(std::atomic<std::uint32_t>& word, std::uint32_t seen, std::chrono::nanoseconds timeout) {
  const timespec left{timeout.count() / 1'000'000'000, timeout.count() % 1'000'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT, seen, &left, nullptr, 0);
}

void announce_change(std::atomic<std::uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace cuore::os
