// What generated code shares with the counter and the tracer. cuore/simt/profiling/tables.py mirrors it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/abi.h"

namespace cuore::tools {

// Where in `Context::data` a tool keeps the eight bytes that its generated code reads. No service goes so
// far.
inline constexpr std::size_t kToolWordOffset = 4088;

// A point at which a warp shows one address for each lane. Its sites access memory at fixed offsets from
// those.
struct Probe {
  std::uint32_t first_site, site_count;
  cpu::Space space;
};

// Accesses that always cost the same. The offset is reduced to what matters in the probe's space.
struct ProbeSite {
  cpu::AccessKind kind;
  std::uint8_t size, offset;
  std::uint8_t pairs;  // whether `Sharing::Pairs` applies
};

struct CounterTables {
  const Probe* probes;
  const ProbeSite* sites;
  const char* notes;  // JSON, for the report
  std::uint64_t id;   // a hash of the notes
  std::uint32_t site_count, block_count;
};

// The last pattern of addresses whose hash led here. While a probe sees that pattern again, generated code
// only adds to `hits`. Otherwise it calls the counter, with the site `probe << kPatternBits | slot`, and sets
// `tag`.
inline constexpr unsigned kPatternBits = 12;
struct PatternSlot {
  std::uint64_t hits;
  std::uint64_t key;                  // probe << 32 | lanes; 0 in an unused slot
  std::uint64_t begin, size;          // where the first address may be, for the pattern to cost the same
  std::uint32_t tag[cpu::kWarpSize];  // addresses, counted from the first one's sector or word
  std::uint32_t pattern;              // the counter's own index
};

// How often a basic block ran. These follow the slots in the memory that the tool's word points to.
struct BlockCount {
  std::uint64_t warps, threads, bulk_bytes;
  std::uint64_t splits;  // runs after which its lanes went both ways
};

// The tracer's word. Its calls have the site `step << kValueBits | count`, with `count` words in
// `Context::data`.
struct Watched {
  std::uint32_t warp, lanes;
};
inline constexpr unsigned kValueBits = 4;

}  // namespace cuore::tools
