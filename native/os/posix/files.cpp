#include "os/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "os/shared_file.h"

namespace cuore::os {

void write_error(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

void append_to_file(const std::string& path, std::string_view text) {
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0) throw_last_error();
  const int error = write(file, text.data(), text.size()) < 0 ? errno : 0;
  close(file);
  if (error) throw std::system_error(error, std::generic_category());
}

void write_file(const std::string& path, std::string_view text) {
  if (!(std::ofstream(path) << text).flush()) throw_last_error();
}

}  // namespace cuore::os
