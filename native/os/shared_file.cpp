#include "os/shared_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

namespace cuore::cpu {

void throw_errno() { throw std::system_error(errno, std::generic_category()); }

int create_shared_file(std::size_t size) {
  unsigned long long random[2];
  if (getrandom(random, sizeof random, 0) != sizeof random) throw_errno();
  char name[40];
  std::snprintf(name, sizeof name, "cuore-%016llx%016llx", random[0], random[1]);
  const int file = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (file < 0) throw_errno();
  if (fchmod(file, S_IRUSR | S_IWUSR) != 0 || ftruncate(file, static_cast<off_t>(size)) != 0 ||
      fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    const std::system_error error(errno, std::generic_category());
    close(file);
    throw error;
  }
  return file;
}

}  // namespace cuore::cpu
