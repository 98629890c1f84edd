// What a checked kernel tells the checker. cuore/simt/checking/tables.py mirrors it.
//
// Checked code calls `Services::access` with the index of one of these sites. The lanes' host addresses are
// in `Context::addresses`, and values travel lane after lane at the start of `Context::data`. The checker
// carries out loads and stores itself, so that judging and doing are one step; a refused load gives zero. It
// returns the lanes that it admitted, which for an atomic are those that may go ahead.
#pragma once

#include <cstdint>

#include "cpu/abi.h"

namespace cuore::check {

using cpu::Space;

enum class Event : std::uint8_t {
  Load,
  Store,
  Atomic,
  AtomicDone,  // the admitted lanes have made their updates
  Fence,
  WarpSync,     // the values are the lanes' member masks
  Wait,         // names a place where the scheduler holds threads; never called
  ClusterWait,  // has just ended
};

// `Volatile` also stands for atomics that name no order. Code written with those commonly has no fence on the
// reading side, so they acquire by themselves.
enum class Order : std::uint8_t { Weak, Volatile, Relaxed, Acquire, Release, AcquireRelease };
enum class Scope : std::uint8_t { Block, Cluster, Device };

struct Site {
  enum Flag : std::uint8_t {
    kOriginVaries = 1,  // there is an origin for each lane, not one for all
    kReturns = 2,       // an atomic whose old value is used
    kOverwrites = 4,    // an atomic that needs no old value
    kAligned = 8,       // a barrier that all threads must reach at the same instruction
    kScalar = 16,       // a load from one address, whose value goes only where that of lane 0 would
    kInPlace = 32,      // the kernel moves the data itself
    kOwnLoad = 64,      // a plain load, which the kernel makes itself if every lane is admitted
    kReadsSlack = 128,  // may read unwritten shared memory, and then discards the value
  };

  Event event;
  Space space;
  std::uint8_t size, element_bytes;
  Order order;
  Scope scope;
  std::uint8_t flags;
  std::uint8_t computed;  // a bit for each loaded element that is used for more than being stored again

  bool is_strong() const { return order != Order::Weak; }
  bool writes() const { return event != Event::Load; }
};

// An origin says where a pointer came from. It is the address that the kernel was given or loaded, or
// kVariableTag | index << 32 | the offset of a local variable. Anything else means that it is not known.
inline constexpr std::size_t kOriginsOffset = 2048;  // in `Context::data`
inline constexpr std::uint64_t kVariableTag = 0x7fc5ull << 48;

struct Variable {
  std::uint32_t offset, size;  // dynamic shared memory has size 0
  Space space;
  std::uint8_t padding[3];
};

struct Tables {
  const Site* sites;
  const Variable* variables;
  const std::uint32_t* waits;  // the site of each resume point
  const char* notes;           // JSON that comes back with each finding
  std::uint32_t site_count, variable_count;
};

}  // namespace cuore::check
