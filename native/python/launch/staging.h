// Copies a launch's host arrays to a GPU, and back.
#pragma once

#include "python/launch/arguments.h"

namespace cuore {

class Staging {
 public:
  // Enqueues copies of the pageable arrays, and points the packed arguments at them. Arrays that overlap
  // share one copy; pinned and managed ones pass in place.
  Staging(Arguments& arguments, const std::shared_ptr<StreamState>& stream, const std::string& kernel);

  // Enqueues the copies back, for the arrays that the kernel may have written.
  void copy_back();

 private:
  struct Staged {
    HostArray array;
    Address copy;
  };

  void copy_elements_back(const Staged& staged);
  void copy(Address to, Address from, std::size_t size);

  StreamState& stream_;
  std::vector<Staged> staged_;
  std::vector<std::shared_ptr<Allocation>> allocations_;
};

}  // namespace cuore
