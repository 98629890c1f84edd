#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <new>
#include <utility>

namespace cuore::cpu::execution {

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

// Whole pages, away from the C heap and with an inaccessible page on either side. Untouched ones cost
// nothing.
class Mapping {
 public:
  Mapping() = default;
  explicit Mapping(std::size_t size) : size_(round_up(size, page())) {
    void* base =
        mmap(nullptr, size_ + 2 * page(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED) throw std::bad_alloc();
    data_ = static_cast<std::byte*>(base) + page();
    if (mprotect(data_, size_, PROT_READ | PROT_WRITE) != 0) {
      unmap();
      throw std::bad_alloc();
    }
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping() { unmap(); }

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  static std::size_t page() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }
  void unmap() {
    if (data_) munmap(data_ - page(), size_ + 2 * page());
  }

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace cuore::cpu::execution
