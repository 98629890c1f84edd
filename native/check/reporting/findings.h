// Collects what the checker finds, as facts. Python puts them into words.
#pragma once

#include <functional>
#include <span>

#include "check/objects.h"
#include "check/happens_before/operations.h"

namespace cuore::check {

// One thread at one site, and how many it stands for.
struct Party {
  const Operation* operation = nullptr;
  Epoch epoch = 0;
  std::uint64_t threads = 1;
};

struct Finding {
  const char* kind;
  const char* cause;
  Party party, other = {};
  std::span<const Party> more = {};
};

// Beyond this many that have not been taken, findings at new sites are only counted.
inline constexpr std::size_t kMostFindings = 1000;

// A repeat at the same sites is only counted, without calling `locate`.
void report(const Finding& finding, const std::function<Location()>& locate = {});

// A finding as it is kept, without references to operations, which may be forgotten first.
struct Record {
  struct Thread {
    bool is_transfer;
    std::string notes;
    std::optional<std::uint32_t> site;  // empty if an epoch had no room for it
    Dim3 block, thread;
    std::uint64_t threads;
  };

  const char* kind;
  const char* cause;
  std::vector<Thread> parties;
  std::optional<Location> location;
  std::uint64_t count = 1;
};

// Those since the last call, in order of their first occurrence.
std::vector<Record> take_findings();
// How many occurrences there was no room for since the last call.
std::uint64_t take_dropped();

}  // namespace cuore::check
