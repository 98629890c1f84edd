#include "cpu/services/device_printf.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "os/thread_state.h"

namespace cuore::cpu::execution {
namespace {

struct PrintfBuffer {
  std::atomic<std::size_t> bytes = kDefaultPrintfBytes;
  std::atomic<bool> is_used = false;
};
PrintfBuffer buffers[kMostDevices];

// An unfinished line that grows beyond this is written as it is.
constexpr std::size_t kLongestHeldLine = 1 << 20;
// CUDA prints the conversions after this many arguments as they stand.
constexpr int kMostArguments = 32;

[[gnu::no_sanitize("address", "thread", "undefined")]] void copy_bytes(std::uintptr_t address, char* into,
                                                                       std::size_t size, bool until_null,
                                                                       volatile std::size_t& copied) {
  for (std::size_t index = 0; index < size; ++index) {
    into[index] = *reinterpret_cast<const volatile char*>(address + index);
    if (until_null && into[index] == '\0') return;
    copied = index + 1;
  }
}

// MinGW's C library lays a whole field out on the stack.
template <class Function>
void with_stack_for(int field_bytes, Function function) {
  if (field_bytes <= 4096) return function();
  const auto call = [](void* given) noexcept { (*static_cast<Function*>(given))(); };
  NativeStack().call(2 * static_cast<std::size_t>(field_bytes) + (256 << 10), call, &function);
}

// Works through one format: %[flags][width][.precision][size]type.
class Formatter {
 public:
  Formatter(const KernelReader& reader, std::string_view format, std::uintptr_t arguments, std::string& out)
      : reader_(reader), rest_(format), arguments_(arguments), out_(out) {}

  int run() {
    while (!rest_.empty()) {
      out_ += take(rest_.find('%'));
      const std::string_view from = rest_;
      if (accept('%') && !convert()) out_ += from.substr(0, from.size() - rest_.size());
    }
    return count_;
  }

 private:
  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view take_any(std::string_view characters) { return take(rest_.find_first_not_of(characters)); }
  bool accept(char character) { return rest_.starts_with(character) && !take(1).empty(); }

  // Arguments are promoted as in C, and each is aligned to its size.
  template <class Value>
  Value argument() {
    char bytes[sizeof(Value)];
    offset_ = round_up(offset_, sizeof bytes);
    offset_ += reader_.read(arguments_ + offset_, bytes, sizeof bytes, false);
    ++count_;
    Value value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
  }

  // Nothing stands for `*`.
  std::optional<int> take_number() {
    if (accept('*')) return std::nullopt;
    int number = 0;
    for (const char digit : take_any("0123456789"))
      number = static_cast<int>(std::min<long long>(number * 10LL + (digit - '0'), reader_.longest_text));
    return number;
  }
  int resolve(std::optional<int> number) {
    return number ? *number : std::clamp(argument<int>(), -reader_.longest_text, reader_.longest_text);
  }

  // Returns false for what is no conversion, which takes no argument.
  bool convert() {
    const std::string flags(take_any("#0- +"));
    const auto width_field = take_number();
    const auto precision_field = accept('.') ? take_number() : -1;
    const std::string_view size = take_any("hljztL");
    if (rest_.empty()) return false;
    const char type = take(1)[0];
    if (type == '%') {
      out_ += '%';
      return true;
    }
    const auto is = [&](std::string_view types) { return types.find(type) != std::string_view::npos; };
    if (!is("diouxXcpsfFeEgGaA") || count_ >= kMostArguments) return false;

    const int width = resolve(width_field), precision = resolve(precision_field);
    const auto print = [&](std::string_view length, auto value) {
      append('%' + flags + "*.*" + std::string(length) + type, width, precision, value);
    };
    if (type == 's')
      print("", string_argument(precision).c_str());
    else if (type == 'p')
      print("", argument<void*>());
    else if (type == 'c')
      print("", argument<int>());
    else if (is("fFeEgGaA"))
      print("", argument<double>());
    else if (size.empty() || size == "h" || size == "hh" || (size == "l" && sizeof(long) == sizeof(int)))
      print(size, argument<int>());
    else
      print("ll", argument<long long>());
    return true;
  }

  std::string string_argument(int precision) {
    const auto address = argument<std::uintptr_t>();
    return address == 0 ? "(null)"
                        : reader_.string(address, precision < 0 ? reader_.longest_text : precision);
  }

  template <class Value>
  void append(const std::string& conversion, int width, int precision, Value value) {
    const std::size_t start = out_.size();
    for (std::size_t room = 32;;) {
      out_.resize(start + room);
      int printed = 0;
      with_stack_for(std::max(std::abs(width), precision), [&] {
        printed = std::snprintf(&out_[start], room + 1, conversion.c_str(), width, precision, value);
      });
      const auto needed = static_cast<std::size_t>(std::max(printed, 0));
      if (needed <= room) return out_.resize(start + needed);
      room = needed;
    }
  }

  const KernelReader& reader_;
  std::string_view rest_;
  const std::uintptr_t arguments_;
  std::string& out_;
  std::size_t offset_ = 0;
  int count_ = 0;
};

}  // namespace

int longest_text(int device) {
  return static_cast<int>(std::clamp<std::size_t>(buffers[device].bytes, 1 << 20, 1 << 30));
}
void note_printf_use(int device) { buffers[device].is_used.store(true, std::memory_order_relaxed); }
void reset_printf(int device) { buffers[device].is_used = false; }

std::size_t KernelReader::read(std::uintptr_t address, char* into, std::size_t size, bool until_null) const {
  volatile std::size_t copied = 0;
  if (block.host->fault_guard.touch([&] { copy_bytes(address, into, size, until_null, copied); }))
    throw Fault{.kind = FaultKind::IllegalAddress,
                .cause = until_null ? "bad-string" : "bad-arguments",
                .address = address + copied,
                .text = function,
                .place = block.place(thread, site)};
  return copied;
}

std::string KernelReader::string(std::uintptr_t address, std::size_t limit) const {
  limit = std::min<std::size_t>(limit, longest_text);
  std::string text;
  char piece[256];
  for (std::size_t size = sizeof piece; size == sizeof piece;) {
    size = read(address + text.size(), piece, std::min(sizeof piece, limit - text.size()), true);
    text.append(piece, size);
  }
  return text;
}

int format_printf(const KernelReader& reader, std::uintptr_t format, std::uintptr_t arguments,
                  std::string& out) {
  if (format == 0) return -1;
  return Formatter(reader, reader.string(format), arguments, out).run();
}

namespace {

// More than this is printed early, where a GPU would lose it.
constexpr std::size_t kMostHeldBytes = 64 << 20;
std::atomic<void (*)()> print_held = nullptr;

struct HeldText {
  std::mutex mutex;
  std::string text;
  std::uint64_t takes = 0;
};
// Never destroyed: kernels may still print while the process exits.
HeldText* held = new HeldText;
std::atomic<bool> is_any_held = false;

// A GPU's driver prints by itself a while after the kernel, so text follows what the host prints at once.
void print_later(std::uint64_t takes) {
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  std::unique_lock lock(held->mutex);
  if (held->takes != takes) return;
  lock.unlock();
  print_held.load()();
}

// Printing may run any code, so a kernel's own thread never does it.
void emit(std::string_view text) try {
  if (text.empty()) return;
  std::unique_lock lock(held->mutex);
  held->text += text;
  if (!is_any_held.exchange(true)) std::thread(print_later, held->takes).detach();
  if (held->text.size() < kMostHeldBytes) return;
  lock.unlock();
  std::thread(print_held.load()).join();
} catch (const std::system_error&) {  // There is no thread to be had, so the next wait prints it.
}

}  // namespace

void LineBuffer::write(std::string_view text) {
  const std::size_t before = unfinished_.size(), last_break = text.rfind('\n');
  unfinished_ += text;
  if (last_break == std::string_view::npos && unfinished_.size() < kLongestHeldLine) return;
  const std::size_t size =
      last_break == std::string_view::npos ? unfinished_.size() : before + last_break + 1;
  emit({unfinished_.data(), size});
  unfinished_.erase(0, size);
}

void LineBuffer::flush() {
  emit(unfinished_);
  unfinished_.clear();
}

}  // namespace cuore::cpu::execution

bool cuore::cpu::set_printf_bytes(int device, std::size_t bytes) {
  if (execution::buffers[device].is_used) return false;
  execution::buffers[device].bytes = bytes;
  return true;
}

void cuore::cpu::on_printf_overdue(void (*print)()) { execution::print_held = print; }

bool cuore::cpu::holds_printf() { return execution::is_any_held; }

std::string cuore::cpu::take_printf() {
  const std::lock_guard lock(execution::held->mutex);
  ++execution::held->takes;
  execution::is_any_held = false;
  return std::exchange(execution::held->text, {});
}

void cuore::cpu::forget_printf() {
  execution::held = new execution::HeldText;
  execution::is_any_held = false;
}
