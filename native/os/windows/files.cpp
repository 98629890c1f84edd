#include "os/files.h"

#include "os/shared_file.h"
#include "os/windows/system.h"

namespace cuore::os {
namespace {

bool write_all(HANDLE file, std::string_view text) {
  for (DWORD written; !text.empty(); text.remove_prefix(written))
    if (!WriteFile(file, text.data(), static_cast<DWORD>(text.size()), &written, nullptr) || !written)
      return false;
  return true;
}

void write_to(const std::string& path, std::string_view text, DWORD access, DWORD disposition) {
  const HANDLE file =
      CreateFileW(widen(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                  nullptr, disposition, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (file == INVALID_HANDLE_VALUE) throw_last_error();
  const OwnedHandle closed(file);
  if (!write_all(file, text)) throw_last_error();
}

}  // namespace

std::wstring widen(std::string_view utf8) {
  const auto size = static_cast<int>(utf8.size());
  std::wstring wide(utf8.size(), L'\0');
  wide.resize(
      static_cast<std::size_t>(MultiByteToWideChar(CP_UTF8, 0, utf8.data(), size, wide.data(), size)));
  return wide;
}

// Python's C library need not be ours, and only the system's handle follows its redirections.
void write_error(std::string_view text) {
  const HANDLE stream = GetStdHandle(STD_ERROR_HANDLE);
  DWORD mode, written;
  if (!GetConsoleMode(stream, &mode)) return void(write_all(stream, text));
  const std::wstring wide = widen(text);  // A console would read bytes by its code page.
  WriteConsoleW(stream, wide.data(), static_cast<DWORD>(wide.size()), &written, nullptr);
}

void append_to_file(const std::string& path, std::string_view text) {
  write_to(path, text, FILE_APPEND_DATA, OPEN_EXISTING);
}

void write_file(const std::string& path, std::string_view text) {
  write_to(path, text, GENERIC_WRITE, CREATE_ALWAYS);
}

}  // namespace cuore::os
