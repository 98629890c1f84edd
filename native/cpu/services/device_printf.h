// printf in kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "cpu/executor/arena.h"

namespace cuore::cpu::execution {

// The size of the device's printf buffer, from 1 MiB to 1 GiB. No text is lost, so this bounds
// only a single field, and no field that a GPU could print is cut short.
int longest_text(int device);
void note_printf_use(int device);
void reset_printf(int device);

// Reads at addresses that a thread gave to `function`, and throws `Fault` if they are bad.
struct KernelReader {
  const Block& block;
  std::uint32_t site, thread;
  const char* function;
  int longest_text;

  // Copies up to `size` bytes; with `until_null`, only those before a null. Returns their number.
  std::size_t read(std::uintptr_t address, char* into, std::size_t size, bool until_null) const;
  std::string string(std::uintptr_t address, std::size_t limit = std::string::npos) const;
};

// Appends the text to `out`. Returns what CUDA's printf does: the number of arguments, or -1 for a null
// format.
int format_printf(const KernelReader& reader, std::uintptr_t format, std::uintptr_t arguments,
                  std::string& out);

// One thread's way to stdout. It holds an unfinished line back, so that other threads do not print into it.
class LineBuffer {
 public:
  void write(std::string_view text);
  void flush();

 private:
  std::string unfinished_;
};

}  // namespace cuore::cpu::execution
