// Collects what the checker finds, as facts. Python puts them into words.
#pragma once

#include <functional>
#include <span>

#include "check/objects.h"
#include "check/operations.h"

namespace cuore::check {

// One thread at one site, and how many it stands for.
struct Party {
  const Operation* operation = nullptr;
  Stamp stamp = 0;
  std::uint64_t threads = 1;
};

struct Finding {
  const char* kind;
  const char* cause;
  Party party, other = {};
  std::span<const Party> more = {};
};

// Only counts a repeat at the same sites, and then does not call `locate`.
void report(const Finding& finding, const std::function<Location()>& locate = {});

}  // namespace cuore::check
