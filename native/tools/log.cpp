#include "tools/log.h"

#include <cstdio>
#include <system_error>

#include "os/files.h"
#include "os/process.h"

namespace cuore::tools {

Fields& Fields::raw(std::string_view name, std::string_view json) {
  text_.append(text_.empty() ? "\"" : ",\"").append(name).append("\":").append(json);
  return *this;
}

Fields& Fields::string(std::string_view name, std::string_view value) {
  std::string quoted(1, '"');
  for (const char each : value) {
    char escape[8];
    if (static_cast<unsigned char>(each) >= ' ' && each != '"' && each != '\\')
      quoted += each;
    else
      quoted.append(escape, static_cast<std::size_t>(std::snprintf(escape, sizeof escape, "\\u%04x", each)));
  }
  return raw(name, quoted + '"');
}

void Log::open(const std::string& path) {
  const std::lock_guard lock(mutex_);
  path_ = path;
}

// The file is opened for each entry, since a program may close descriptors that it did not open.
void Log::append(std::string_view event, Fields fields) {
  const std::lock_guard lock(mutex_);
  if (path_.empty()) return;
  try {
    os::append_to_file(path_,
                       fields.string("event", event).number("process", os::process_id()).json() + '\n');
  } catch (const std::system_error& error) {
    os::write_error("cuore: cannot write to " + path_ + ": " + error.code().message() + '\n');
    path_.clear();
  }
}

}  // namespace cuore::tools
