#pragma once

#include <cstddef>
#include <new>
#include <utility>

#include "os/memory.h"

namespace cuore::cpu::execution {

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

// Whole pages, away from the C heap and with an inaccessible page on either side. Untouched ones take no
// memory.
class Mapping {
 public:
  Mapping() = default;
  explicit Mapping(std::size_t size) : Mapping(sparse(size)) { commit(0, size_); }
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(committed_, other.committed_);
    return *this;
  }
  ~Mapping() {
    if (data_) os::unmap_guarded(data_, size_);
  }

  // One of which only the parts given to `commit` may be touched.
  static Mapping sparse(std::size_t size) {
    Mapping made;
    made.size_ = round_up(size, os::page_size());
    made.data_ = os::map_guarded(made.size_);
    if (!made.data_) throw std::bad_alloc();
    return made;
  }

  void commit(std::size_t begin, std::size_t end) {
    if (end <= committed_) return;
    if (!os::commit(data_ + begin, end - begin)) throw std::bad_alloc();
    if (begin <= committed_) committed_ = end;
  }

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::size_t committed_ = 0;  // from the start, without a gap
};

}  // namespace cuore::cpu::execution
