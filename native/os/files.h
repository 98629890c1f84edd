// Output that must reach the process's own streams and files. Paths and text are UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace cuore::os {

// Each call's text stays in one piece.
void write_error(std::string_view text);

// Both throw std::system_error. The first adds to a file that exists, by one write, so that processes can
// share it.
void append_to_file(const std::string& path, std::string_view text);
void write_file(const std::string& path, std::string_view text);

}  // namespace cuore::os
